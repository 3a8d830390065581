//! Workgroups: shared arrays, barriers and the exchanges of subgroups.

use costate::{Graph, Inputs, ndarray::ArrayD, prelude::*};
use proptest::prelude::*;

use crate::support::*;

const GROUPS: usize = 3;
const THREADS: usize = 64;

/// Sets `y` from `x`. Both have an element for each thread.
type Program<'a> = &'a dyn Fn(Field<f64>, Field<f64>);

/// The value of `y`, its tangent, and then the gradient and a Hessian product of a loss.
fn results(rt: &Runtime, program: Program) -> Result<[ArrayD<f64>; 4]> {
    let (x, y) =
        (rt.field::<f64>("x", [GROUPS, THREADS])?, rt.field::<f64>("y", [GROUPS, THREADS])?);
    let (loss, direction) = (rt.field::<f64>("loss", [])?, Seed::new(x, &scramble(rt, x, 1)?));
    scramble(rt, x, 2)?;
    let compute = rt.kernel("compute", || {
        program(x, y);
        parallel([GROUPS, THREADS], |[g, t]| {
            loss.add((), (y.at((g, t)) + 0.1 * t.cast::<f64>()).sin())
        });
    })?;
    let tape = rt.record(&[&x], || compute.launch(()))?;
    let (gradient, product) = (tape.gradient(loss)?, tape.hvp(loss, &direction)?);
    Ok([rt.read(y)?, tape.jvp(&direction, &[&y])?.read(y)?, gradient.read(x)?, product.read(x)?])
}

/// Checks a program with workgroups against one with plain loops.
#[track_caller]
fn assert_same(rt: &Runtime, grouped: Program, plain: Program) -> Result<()> {
    let expected = results(&Runtime::new(Device::interpreter())?, plain)?;
    for (found, expected) in results(rt, grouped)?.iter().zip(expected) {
        assert!(expected.iter().any(|&value| value != 0.0));
        assert_close(found, &Vec::from_iter(expected), 1e-9);
    }
    Ok(())
}

fn sum(range: impl costate::Span, term: impl Fn(Expr<i32>) -> Expr<f64>) -> Expr<f64> {
    let total = var::<f64>(0.0);
    repeat(range, |k| total.add(term(k)));
    total.get()
}

/// What the threads of a workgroup do to one value each.
#[derive(Clone, Copy, Debug)]
enum Operation {
    Sum,
    Scan,
    /// From the lane with this multiple of its own number, plus three.
    Shuffle(i32),
    Vote,
    /// Through a new array, from the thread with this multiple of its own number.
    Read(i32),
    /// Into a new array, at the remainder by this number.
    Add(i32),
    /// Through the array that the whole program uses, from the next thread.
    Rotate,
}

impl Operation {
    fn any() -> impl Strategy<Value = Self> {
        use Operation::*;
        let plain = prop::sample::select(&[Sum, Scan, Vote, Rotate][..]);
        prop_oneof![plain, (0..4).prop_map(Shuffle), (0..4).prop_map(Read), (1..7).prop_map(Add)]
    }

    fn by_group(self, group: Workgroup, common: SharedArray<f64>, value: Expr<f64>) -> Expr<f64> {
        let (t, threads) = (group.thread(), THREADS as i32);
        match self {
            Self::Sum => group.subgroup_sum::<f64>(value),
            Self::Scan => group.subgroup_scan::<f64>(value),
            Self::Shuffle(step) => group.shuffle::<f64>(value, t * step + 3),
            Self::Vote => {
                select::<f64>((group.ballot(value.gt(0.0)) >> 5 & 1).eq(1), value, -value)
            }
            Self::Read(step) => {
                let array = group.array::<f64>([THREADS]);
                array.set(t, value);
                group.barrier();
                array.at(t * step % threads)
            }
            Self::Add(bins) => {
                let array = group.array::<f64>([THREADS]);
                array.add(t % bins, value);
                group.barrier();
                array.at((t + 1) % bins)
            }
            Self::Rotate => {
                group.barrier();
                common.set(t, value * common.at(t).cos());
                group.barrier();
                common.at((t + 1) % threads)
            }
        }
    }

    /// The same for thread `t`, given the value of each and what the common array held for it.
    fn by_loops(self, t: Expr<i32>, value: impl Fn(Expr<i32>) -> [Expr<f64>; 2]) -> [Expr<f64>; 2] {
        let (first, threads, of) = (t / 32 * 32, THREADS as i32, |thread| value(thread)[0]);
        let rotated = |thread| of(thread) * value(thread)[1].cos();
        let result = match self {
            Self::Sum => sum(32, |k| of(first + k)),
            Self::Scan => sum(span(first, t + 1), of),
            Self::Shuffle(step) => of(first + (t * step + 3) % 32),
            Self::Vote => select::<f64>(of(first + 5).gt(0.0), of(t), -of(t)),
            Self::Read(step) => of(t * step % threads),
            Self::Add(bins) => {
                sum(THREADS, |k| select::<f64>((k % bins).eq((t + 1) % bins), of(k), 0.0))
            }
            Self::Rotate => return [rotated((t + 1) % threads), rotated(t)],
        };
        [result, value(t)[1]]
    }
}

conformance! {
    fn random_programs_agree_with_plain_loops_in_f64(rt: &Runtime) -> Result<()> {
        let programs = (prop::collection::vec(Operation::any(), 1..4), 1..3usize);
        for_all(setting("COSTATE_WORKGROUP_CASES", if is_lavapipe(rt) { 2 } else { 6 }), programs, |(operations, passes)| {
            let mix = |own: Expr<f64>, result: Expr<f64>| (own * result).sin() + 0.5 * result.cos();
            let grouped = |x: Field<f64>, y: Field<f64>| workgroups(GROUPS, THREADS, |g, group| {
                let (common, own) = (group.array([THREADS]), var(x.at((g, group.thread()))));
                repeat(passes, |_| for operation in &operations {
                    own.set(mix(own.get(), operation.by_group(group, common, own.get())));
                });
                y.set((g, group.thread()), own.get());
            });
            // The plain program keeps each thread's two values in a field of its own for each step.
            let reference = Runtime::new(Device::interpreter())?;
            let steps = reference.field::<Vector<f64, 2>>("steps", [passes * operations.len() + 1, GROUPS, THREADS])?;
            let expected = results(&reference, &|x, y| {
                parallel([GROUPS, THREADS], |[g, t]| steps.set((0, g, t), [x.at((g, t)), Expr::zero()]));
                for (k, operation) in operations.repeat(passes).into_iter().enumerate() {
                    parallel([GROUPS, THREADS], |[g, t]| {
                        let [result, held] = operation.by_loops(t, |thread| steps.at((k, g, thread)).entries());
                        steps.set((k + 1, g, t), [mix(steps.at((k, g, t)).x(), result), held]);
                    });
                }
                parallel([GROUPS, THREADS], |[g, t]| y.set((g, t), steps.at((passes * operations.len(), g, t)).x()));
            })?;
            for (found, expected) in results(rt, &grouped)?.iter().zip(expected) {
                assert_close(found, &Vec::from_iter(expected), 1e-7);
            }
            Ok(())
        });
        Ok(())
    }

    fn forces_from_tiles_in_f64(rt: &Runtime) -> Result<()> {
        let force = |a: Expr<f64>, b: Expr<f64>| (b - a) / (0.5 + (b - a).squared());
        assert_same(
            rt,
            &|x, y| workgroups(GROUPS, THREADS, |g, group| {
                let (t, total) = (group.thread(), var::<f64>(0.0));
                let own = x.at((g, t));
                repeat(GROUPS, |other| {
                    let tile = group.array::<f64>([THREADS]);
                    tile.set(t, x.at((other, t)));
                    group.barrier();
                    repeat(THREADS, |k| total.add(force(own, tile.at(k))));
                });
                y.set((g, t), total.get());
            }),
            &|x, y| parallel([GROUPS, THREADS], |[g, t]| {
                y.set((g, t), sum(GROUPS, |other| sum(THREADS, |k| force(x.at((g, t)), x.at((other, k))))));
            }),
        )
    }

    fn a_product_by_halving_in_f64(rt: &Runtime) -> Result<()> {
        assert_same(
            rt,
            &|x, y| workgroups(GROUPS, THREADS, |g, group| {
                let (t, factors, half) = (group.thread(), group.array::<f64>([THREADS]), var::<i32>(32));
                factors.set(t, 1.0 + 0.1 * x.at((g, t)));
                repeat_while(|| half.get().gt(0), || {
                    group.barrier();
                    when(t.lt(half.get()), || factors.set(t, factors.at(t) * factors.at(t + half.get())));
                    half.set(half.get() / 2);
                });
                group.barrier();
                when(g.ne(1), || y.set((g, t), group.subgroup_sum::<f64>(factors.at(0) / 32.0)));
            }),
            &|x, y| parallel([GROUPS, THREADS], |[g, t]| {
                when(g.ne(1), || y.set((g, t), sum(THREADS, |k| (0.1 * x.at((g, k))).ln_1p()).exp()));
            }),
        )
    }

    fn a_tile_of_vectors_is_transposed_in_a_saved_graph(rt: &Runtime) -> Result<()> {
        let (x, y) = (rt.field::<Vec2>("x", [16, 24])?, rt.field::<Vec2>("y", [24, 16])?);
        let values = scramble(rt, x, 1)?;
        let transpose = rt.kernel("transpose", |rows: Expr<i32>| workgroups((rows, 3), 64, |[i, j], group| {
            let (row, column, tile) = (group.thread() / 8, group.thread() % 8, group.array::<Vec2>([8, 9]));
            tile.set((row, column), x.at((8 * i + row, 8 * j + column)));
            group.barrier();
            y.set((8 * j + row, 8 * i + column), tile.at((column, row)));
        }))?;
        let graph = rt.graph(|interface| interface.field("y", &y).and_then(|()| transpose.launch(2)))?;
        let file = tempfile::NamedTempFile::new()?;
        graph.save(file.path(), &[&x])?;
        let opened = Graph::open(rt, file.path())?;
        opened.run(&Inputs::new())?;
        assert_eq!(rt.read(opened.field::<Vec2>("y")?)?, values.permuted_axes(&[1, 0, 2][..]));
        Ok(())
    }

    fn votes_compact_a_row(rt: &Runtime) -> Result<()> {
        let (kept, votes) = (rt.field::<i32>("kept", [64])?, rt.field::<u32>("votes", [64, 3])?);
        let compact = rt.kernel("compact", || workgroups(1, 64, |_, group| {
            let (t, counts, row) = (group.thread(), group.array::<i32>([2]), group.array::<i32>([64]));
            let is_kept = (t % 3).eq(0);
            let rank = group.subgroup_scan::<i32>(is_kept.cast::<i32>());
            when(group.lane().eq(31), || counts.set(t / 32, rank));
            group.barrier();
            when(is_kept, || row.set(rank - 1 + t / 32 * counts.at(0), t));
            group.barrier();
            kept.set(t, row.at(t));
            votes.set((t, 0), group.ballot(is_kept));
            votes.set((t, 1), group.any(t.eq(40)).cast::<u32>());
            votes.set((t, 2), group.all(t.ne(40)).cast::<u32>());
        }))?;
        compact.launch(())?;
        assert_eq!(contents(rt, kept)?, Vec::from_iter((0..64).map(|k| if k < 22 { 3 * k } else { 0 })));
        assert_eq!(contents(rt, votes)?, [[0x4924_9249, 0, 1].repeat(32), [0x9249_2492, 1, 0].repeat(32)].concat());
        Ok(())
    }

    fn the_largest_of_a_workgroup_passes_its_derivative_on(rt: &Runtime) -> Result<()> {
        let (x, top) = (rt.field::<f32>("x", [64])?, rt.field::<f32>("top", [])?);
        rt.set(x, 40, 2.0)?;
        let raise = rt.kernel("raise", || workgroups(2, 32, |g, group| {
            let total = group.subgroup_sum::<f32>(x.at(32 * g + group.thread()));
            when(group.thread().eq(0), || top.atomic_max((), total));
        }))?;
        let tape = rt.record(&[&x], || raise.launch(()))?;
        assert_slopes(&tape, top, x, &[[0.0; 32], [1.0; 32]].concat())
    }

    fn a_singular_point_is_followed_through_a_shared_array(rt: &Runtime) -> Result<()> {
        let (x, loss) = (rt.field::<f32>("x", [32])?, rt.field::<f32>("loss", [])?);
        rt.fill(x, 4.0)?;
        rt.set(x, 7, 0.0)?;
        let pick = rt.kernel("pick", |k: Expr<i32>| workgroups(1, 32, |_, group| {
            let (t, roots) = (group.thread(), group.array::<f32>([32]));
            roots.set(t, x.at(t).sqrt());
            group.barrier();
            let picked = group.shuffle::<f32>(roots.at(31 - t), 31 - k);
            when(t.eq(0), || loss.set((), picked));
        }))?;
        assert_eq!(rt.record(&[&x], || pick.launch(6))?.gradient(loss)?.read(x)?.sum(), 0.25);
        assert_refused(rt.record(&[&x], || pick.launch(7))?.gradient(loss), &[&line(".sqrt()")]);
        Ok(())
    }

    fn a_race_in_a_shared_array_is_refused_with_both_lines(rt: &Runtime) -> Result<()> {
        let (places, y) = (field_of(rt, "places", &Vec::from_iter((0..64).rev()))?, rt.field::<i32>("y", [64])?);
        let permute = |has_barrier: bool| rt.kernel("permute", || workgroups(1, 64, |_, group| {
            let (t, array) = (group.thread(), group.array::<i32>([64]));
            array.set(places.at(t), t);
            if has_barrier {
                group.barrier();
            }
            y.set(t, array.at(t));
        }))?.launch(()).and_then(|()| rt.synchronise());
        let (store, load) = (line("array.set("), line("array.at("));
        permute(true)?;
        assert_eq!(contents(rt, y)?, contents(rt, places)?);
        let error = assert_refused(permute(false), &["barrier", &store, &load]);
        assert!(matches!(error, Error::Race { .. }));
        rt.set(places, 3, 9)?;
        assert_refused(permute(true), &["[9]", "sets", &store]);
        rt.set(places, 3, 64)?;
        assert_refused(permute(true), &["index 64", &store]);
        assert_usable(rt)
    }

    fn a_race_between_two_passes_of_a_loop_is_refused(rt: &Runtime) -> Result<()> {
        let y = rt.field::<i32>("y", [32])?;
        let shift = rt.kernel("shift", |passes: Expr<i32>| workgroups(1, 32, |_, group| {
            let (t, array) = (group.thread(), group.array::<i32>([32]));
            repeat(passes, |pass| {
                array.set(t, t + pass);
                group.barrier();
                y.add(t, array.at(31 - t));
            });
        }))?;
        shift.launch(1)?;
        assert_eq!(rt.get(y, 0)?, 31);
        shift.launch(2)?;
        assert_refused(rt.synchronise(), &["race", &line("array.set("), &line("array.at(")]);
        Ok(())
    }

    fn threads_race_for_a_field_even_across_a_barrier(rt: &Runtime) -> Result<()> {
        let y = rt.field::<i32>("y", [2, 32])?;
        let swap = rt.kernel("swap", || workgroups(1, 32, |_, group| {
            let t = group.thread();
            y.set((0, t), group.subgroup_sum::<i32>(t));
            group.barrier();
            y.set((1, t), y.at((0, 31 - t)));
        }))?;
        assert_refused(swap.launch(()).and_then(|()| rt.synchronise()), &["race", "`y`"]);
        Ok(())
    }
}

#[test]
fn misuse_is_refused() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let (y, count) = (rt.field::<f32>("y", [64])?, rt.field::<i32>("count", [])?);
    let launch = |threads, body: &dyn Fn(Workgroup)| {
        rt.kernel("misuse", || workgroups(1, threads, |_, group| body(group)))?.launch(())
    };
    let total =
        |group: Workgroup| y.set(group.thread(), group.subgroup_sum::<f32>(y.at(group.thread())));
    assert_refused(launch(48, &total), &["multiple of 32", "48 threads"]);
    assert_refused(
        launch(64, &|group| when(group.thread().lt(32), || total(group))),
        &["depends on the thread"],
    );
    assert_refused(
        launch(64, &|group| repeat(group.lane(), |_| total(group))),
        &["depends on the thread"],
    );
    let too_large =
        |group: Workgroup| y.set(group.thread(), group.array::<Vec3>([4096]).at(0).norm());
    assert_refused(launch(64, &too_large), &["49152 bytes"]);
    let unshaped = |group: Workgroup| y.set(0, group.array::<f32>([4, 4]).at(0));
    assert_refused(launch(64, &unshaped), &["2 axes", "1 indices"]);
    let fetches = |group: Workgroup| y.set(count.fetch_add((), 1), group.subgroup_sum::<f32>(1.0));
    assert_refused(launch(64, &fetches), &["counter"]);
    Ok(())
}
