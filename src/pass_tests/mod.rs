//! Tests each pass from text to text. `tests/passes/NAME.ir` is the input of the test `NAME`, and
//! `NAME.out` what the pass must make of it. `UPDATE_EXPECT=1` writes the outputs anew.

use std::{fs, path::Path};

use expect_test::expect_file;

use crate::{
    ad::{self, Products},
    ir::{ComponentSet, Task, verify},
    lower, opt,
};

fn check(name: &str, pass: impl FnOnce(Task) -> Vec<Task>) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/passes").join(name);
    let input: Task = fs::read_to_string(path.with_extension("ir")).unwrap().parse().unwrap();
    assert_eq!(verify(&input), Ok(()));
    let outputs = Vec::from_iter(pass(input).iter().map(|output| {
        let text = output.to_string();
        assert_eq!(verify(output), Ok(()), "in\n{text}");
        assert_eq!(
            text.parse::<Task>().map(|again| again.to_string()),
            Ok(text.clone()),
            "in\n{text}"
        );
        text
    }));
    expect_file![path.with_extension("out")].assert_eq(&outputs.join("\n"));
}

/// Every float has a derivative.
fn floats(task: &Task) -> Vec<ComponentSet> {
    task.slots.iter().map(|slot| slot.layout.floats()).collect()
}

fn tasks_of(helpers: Vec<lower::Helper>) -> Vec<Task> {
    let mut tasks = Vec::from_iter(helpers.into_iter().map(|helper| helper.task));
    tasks.iter_mut().for_each(|task| drop(lower::remove_unused_slots(task)));
    tasks
}

fn with_tickets(mut task: Task) -> Vec<Task> {
    let helpers = lower::take_tickets(&mut task, 2, Default::default()).unwrap();
    [tasks_of(helpers), vec![task]].concat()
}

/// `name => pass` tests a pass that changes a task in place, and `name -> pass` one that gives tasks.
macro_rules! tests {
    () => {};
    ($(#[$attribute:meta])* $name:ident => $pass:expr; $($rest:tt)*) => {
        tests! {
            $(#[$attribute])* $name -> |mut task| {
                let pass: fn(&mut Task) = $pass;
                pass(&mut task);
                vec![task]
            };
            $($rest)*
        }
    };
    ($(#[$attribute:meta])* $name:ident -> $pass:expr; $($rest:tt)*) => {
        $(#[$attribute])*
        #[test]
        fn $name() {
            check(stringify!($name), $pass);
        }
        tests! { $($rest)* }
    };
}

tests! {
    remove_variables => opt::remove_variables;
    remove_dead_code => |task| opt::remove_dead_code(&mut task.body);
    clean_up => opt::clean_up;
    split_into_tasks -> opt::split_into_tasks;
    fuse_tasks -> |kernel| {
        let mut tasks = opt::split_into_tasks(kernel);
        tasks.dedup_by(|next, task| {
            let [this, that] = [&*task, next].map(|task| opt::FusionSummary::of(task, &[0, 1, 2]).unwrap());
            this.can_fuse_with(&that).then(|| opt::fuse_tasks(task, next)).is_some()
        });
        tasks
    };
    remove_stores => |task| opt::remove_stores(task, &[1]);
    speculate_interior => lower::speculate_interior;
    coarsen_threads -> |mut task| {
        let rest = lower::coarsen_threads(&mut task);
        [task].into_iter().chain(rest).collect()
    };
    batch_derivatives => |task| {
        *task = ad::with_tangents(task, &floats(task), Products::Plain).unwrap();
        assert!(ad::batch_derivatives(task, 4));
    };
    promote_elements => opt::optimise;
    promote_elements_out_of_loop => opt::optimise;
    delinearise => opt::delinearise;
    collapse_loops => opt::collapse_loops;
    interchange_axes => opt::interchange_axes;
    unroll_stencils => opt::unroll_stencils;
    pad_triangular_loops => opt::pad_triangular_loops;
    quantise_writes => opt::quantise_writes;
    hoist_rule_loads => opt::hoist_rule_loads;
    serialise => |task| opt::loop_over_axes(task, 0);
    expand_private_counters => opt::expand_private_counters;
    note_distinct_tickets => opt::note_distinct_tickets;
    guard_races -> |mut task| {
        opt::guard_races(&mut task);
        opt::take_race_checks(&mut task).into_iter().chain([task]).collect()
    };
    guard_races_in_order => opt::guard_races;
    separate_outputs => |task| opt::separate_outputs(task, |_| true);
    fold_conditions => opt::fold_conditions;

    extract_functions => |task| opt::extract_functions(task, |_| Ok(())).unwrap();
    inline_calls => |task| opt::inline_calls(task, |_| true);

    align_ties => ad::align_ties;
    align_ties_to_second_order => ad::align_ties_to_second_order;
    expand_gradients => |task| {
        ad::expand_gradients(task).unwrap();
        opt::clean_up(task);
    };
    replay_best_passes => |task| ad::replay_best_passes(task, &floats(task));
    fix_order => |task| ad::fix_order(task, &floats(task));
    log_values -> |task| ad::log_values(&task, None).map(|log| vec![log.writer, log.reader]).unwrap();
    save_values -> |mut task| {
        let (needs, bytes) = (ad::Needs::of(&task, &floats(&task)).unwrap(), task.layout(0).bytes());
        let repeated = ad::RepeatedTask { needs: &needs, storages: &[0, 1, 2], launches: 1 };
        let cut = ad::minimum_cut(&[repeated], |slot| [bytes, bytes, 0][slot]);
        ad::save_values(&mut task, &cut.saved[0]);
        vec![task.clone(), ad::adjoint_of(&task, &floats(&task), Products::Plain).unwrap()]
    };
    with_tangents -> |task| vec![ad::with_tangents(&task, &floats(&task), Products::Plain).unwrap()];
    adjoint_of -> |task| vec![ad::adjoint_of(&task, &floats(&task), Products::Plain).unwrap()];
    adjoint_of_quotient -> |task| vec![ad::adjoint_of(&task, &floats(&task), Products::Plain).unwrap()];
    adjoint_of_loop -> |task| vec![ad::adjoint_of(&task, &floats(&task), Products::Plain).unwrap()];
    adjoint_of_call -> |task| vec![ad::adjoint_of(&task, &floats(&task), Products::Plain).unwrap()];
    tangents_of_call -> |task| vec![ad::with_tangents(&task, &floats(&task), Products::Plain).unwrap()];
    watch_for_nan => |task| ad::watch_for_nan(task, &floats(task));
    trace_non_finite => |task| ad::trace_non_finite(task, &floats(task));
    ignore_singular_points => ad::ignore_singular_points;
    with_blame -> |task| vec![ad::with_blame(&task, &floats(&task), 0)];
    with_dependence -> |task| vec![ad::with_dependence(&task, &floats(&task))];
    with_overwrites -> |task| vec![ad::with_overwrites(&task, &floats(&task))];

    detach_loads => ad::detach_loads;

    take_tickets -> with_tickets;
    take_tickets_by_key -> with_tickets;
    take_extrema -> |task| {
        let mut task = ad::adjoint_of(&task, &floats(&task), Products::Plain).unwrap();
        let [before, after] = lower::take_extrema(&mut task).map(tasks_of);
        [before, vec![task], after].concat()
    };
    widen_sums -> |mut task| {
        let long = floats(&task);
        let helpers = lower::widen_sums(&mut task, &long).into_iter().flat_map(|sum| [sum.copy_in, sum.copy_back]);
        [task].into_iter().chain(helpers).collect()
    };
    remove_unused_slots => |task| drop(lower::remove_unused_slots(task));
    flatten_tiles => lower::flatten_tiles;
    simplify_integers => opt::simplify_integers;
}

#[cfg(feature = "cpu")]
tests! {
    strip_derivative_rules => lower::strip_derivative_rules;
    lower_to_units => |task| {
        lower::lower_to_units(task);
        opt::remove_dead_statements(task);
    };
    serialise_if_ordered => |task| drop(opt::serialise_if_ordered(task));
    unswitch_accesses => lower::unswitch_accesses;
    fill_lanes => |task| _ = lower::fill_lanes(task, 256);
    insert_checks => |task| lower::insert_checks(task, |_| true);
    share_math => lower::share_math;
    expand_halves => lower::expand_halves;
    expand_math => |task| {
        lower::expand_math(task);
        opt::remove_dead_statements(task);
    };
}

#[cfg(any(feature = "cuda", feature = "vulkan"))]
mod gpu;
mod nests;
mod structure;

#[test]
fn a_mistake_in_the_text_is_named_with_its_line() {
    let text = "serial {\n  v0: f32 = 1.0\n  v1: f32 = cube v0\n}";
    assert_eq!(text.parse::<Task>(), Err("line 3 cannot be read".into()));
}
