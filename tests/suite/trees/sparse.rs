//! Pointer and bitmasked nodes: activation, its gradients, and memory.

use costate::{
    Format,
    ndarray::{arr0, array},
    optim::{Adam, GradientDescent, Objective},
    prelude::*,
};

use crate::support::*;

fn line_of<E: Element>(rt: &Runtime, name: &str) -> Result<Field<E>> {
    rt.tree(|root| root.pointer([64]).offset([-32]).dense([2]).place(name))
}

/// A million cells along each of three axes.
fn vast<E: Element>(rt: &Runtime, name: &str) -> Result<Field<E>> {
    rt.tree(|root| {
        let blocks = (0..6).fold(root, |node, _| node.pointer([8; 3]));
        blocks.dense([4; 3]).offset([-(1 << 19); 3]).place(name)
    })
}

conformance! {
    fn a_pool_that_has_long_been_large_enough_can_still_grow(rt: &Runtime) -> Result<()> {
        let x = rt.tree(|root| root.pointer([16]).pointer([16]).dense([2]).place::<f32>("x"))?;
        let (rate, loss) = (scalar_of(rt, "rate", 2.0f32)?, rt.field::<f32>("loss", [])?);
        let spread = rt.kernel("spread", |count: Expr<i32>| {
            parallel(count, |i| x.add(2 * i, rate.at(())));
            parallel_over(x, |cell| loss.add((), x.at(cell).squared()));
        })?;
        // The host stops waiting for the demand after some steps, and the last but one outgrows the pool.
        let rollout = |most| {
            let mut counts = [1; 12].into_iter().chain([most, 1]);
            counts.try_for_each(|count| rt.deactivate_all(&x).and(spread.launch(count)))
        };
        for (most, is_recorded) in [(1, false), (7, false), (7, true), (40, true), (200, false)] {
            rt.set(loss, (), 0.0)?;
            let terms = f64::from(13 + most);
            if is_recorded {
                assert_slopes(&rt.record(&[&rate], || rollout(most))?, loss, rate, &[4.0 * terms])?;
            } else {
                rollout(most)?;
            }
            assert_eq!(f64::from(rt.get(loss, ())?), 4.0 * terms);
        }
        assert_refused(rollout(257).and_then(|()| rt.synchronise()), &["`x`", "index 512"]);
        Ok(())
    }

    // Rounding loses the term 2, which another order of the sum would keep.
    fn a_place_that_a_long_sum_gives_has_its_block(rt: &Runtime) -> Result<()> {
        for len in [16, 4096] {
            let term = |k: usize| [1e8, 8.0, -1e8, -8.0, 1e8, 2.0, -1e8, 1.0].get(k).copied().unwrap_or(0.0);
            let terms = field_of::<f32>(rt, "terms", &Vec::from_iter((0..len).map(term)))?;
            let x = rt.tree(|root| root.pointer([64]).dense([1]).place::<Vector<f32, 4>>("x"))?;
            let other = rt.field::<f32>("other", [512])?;
            let write = rt.kernel("write", || parallel(1, |_| {
                let sums = var(Vector::<f32, 4>::zero());
                repeat(len, |k| sums.set(sums.get() + terms.at(k) * vector([1.0, 2.0, 4.0, 8.0])));
                x.set(sums.get().x().cast::<i32>(), sums.get());
                // This loop is split off, and the rest of the task must still keep its order.
                repeat(512, |j| other.set(j, 1.0));
            }))?;
            write.launch(())?;
            assert_eq!(rt.get(x.component(3), 1)?, 8.0);
        }
        Ok(())
    }

    fn a_cell_that_is_read_while_inactive_has_no_gradient(rt: &Runtime) -> Result<()> {
        let masked = rt.tree(|root| root.bitmasked([128]).offset([-64]).place::<f32>("masked"))?;
        for (x, active) in [(line_of::<f32>(rt, "x")?, &[60, 61][..]), (masked, &[61])] {
            let loss = rt.field::<f32>("loss", [])?;
            rt.set(x, -3, 0.5)?;
            let measure = sum_into(rt, loss, 128, |i| 2.0 * x.at(i - 64))?;
            // The cell gets a value, but had none to start from.
            let bump = rt.kernel("bump", || x.add(40, 1.0))?;
            let tape = rt.record(&[&x], || bump.launch(()).and_then(|()| measure.launch(())))?;
            assert_eq!(rt.get(loss, ())?, 3.0);
            let expected = Vec::from_iter((0..128).map(|k| if active.contains(&k) { 2.0 } else { 0.0 }));
            let gradient = tape.gradient(loss)?;
            assert_close(&gradient.read(x)?, &expected, 0.0);
            assert_eq!(rt.get(gradient.field(x)?, 40)?, 0.0);
            let ones = gradient.read(x)?.mapv(|_| 1.0);
            let change = tape.jvp(&Seed::new(x, &ones), &[&loss])?.read(loss)?;
            assert_eq!(change.sum(), 2.0 * active.len() as f32);
        }
        Ok(())
    }

    fn a_cell_that_is_deactivated_later_keeps_the_gradient_of_its_uses(rt: &Runtime) -> Result<()> {
        let (x, loss) = (line_of::<f32>(rt, "x")?, rt.field::<f32>("loss", [])?);
        rt.set(x, 7, 3.0)?;
        let rollout = rt.kernel("rollout", || {
            loss.set((), x.at(7).squared());
            x.deactivate(7);
            // This takes the block that has just been given back.
            x.add(-20, 1.0);
            loss.add((), 5.0 * (x.at(7) + x.at(-19) + x.at(-20)));
        })?;
        let tape = rt.record(&[&x], || rollout.launch(()))?;
        assert_eq!((rt.get(loss, ())?, rt.is_active(&x, 7)?), (14.0, false));
        let (cells, slopes) = rt.read_active(tape.gradient(loss)?.field(x)?)?;
        assert_eq!((cells, slopes), (array![[6], [7]], array![0.0, 6.0].into_dyn()));
        Ok(())
    }

    fn a_vacant_block_is_not_visited_when_its_cell_has_another(rt: &Runtime) -> Result<()> {
        let x = rt.tree(|root| root.pointer([4]).bitmasked([2]).dense([2]).place::<f32>("x"))?;
        let visits = rt.field::<i32>("visits", [])?;
        let rollout = rt.kernel("rollout", || {
            parallel(2, |i| x.set(4 * i, 1.0));
            parallel_over(x, |cell| x.deactivate(cell));
            x.set(0, 1.0);
            parallel_over(x, |_| visits.add((), 1));
        })?;
        rollout.launch(())?;
        assert_eq!(rt.get(visits, ())?, 2);
        Ok(())
    }

    fn serial_code_sees_its_own_changes(rt: &Runtime) -> Result<()> {
        let (x, seen) = (line_of::<f32>(rt, "x")?, rt.field::<bool>("seen", [4])?);
        rt.kernel("toggle", || {
            seen.set(0, x.is_active(5));
            x.activate(5);
            seen.set(1, x.is_active(4));
            x.deactivate(4);
            seen.set(2, x.is_active(5));
            when(!x.is_active(9), || x.set(9, 1.0));
            seen.set(3, x.is_active(9));
        })?
        .launch(())?;
        assert_eq!(contents(rt, seen)?, [false, true, false, true]);
        Ok(())
    }

    fn pools_grow_within_a_recording_and_drop_no_write(rt: &Runtime) -> Result<()> {
        let x = rt.tree(|root| root.pointer([64]).pointer([64]).dense([256]).place::<f32>("x"))?;
        let (p, loss) = (scalar_of(rt, "p", 0.5f32)?, rt.field::<f32>("loss", [])?);
        let spread = rt.kernel("spread", |count: Expr<i32>| {
            parallel(count, |i| x.add(i * 997, p.at(())));
            parallel_over(x, |cell| loss.add((), x.at(cell).squared()));
        })?;
        let counts = [3, 30, 300, 1000];
        let tape = rt.record(&[&p], || counts.iter().try_for_each(|&count| spread.launch(count)))?;
        assert_eq!(rt.read_active(x)?.1.len(), 1000 * 256);
        // After each launch, a cell holds p times the number of launches that have reached it.
        let reached = |i, launches: usize| counts[..launches].iter().filter(|&&count| i < count).count();
        let squares: usize = (1..=4).flat_map(|n| (0..1000).map(move |i| reached(i, n).pow(2))).sum();
        assert_eq!(rt.get(loss, ())?, 0.25 * squares as f32);
        assert_slopes(&tape, loss, p, &[squares as f64])
    }

    fn a_sparse_parameter_is_optimised_where_it_is_active(rt: &Runtime) -> Result<()> {
        let (x, loss) = (line_of::<f32>(rt, "x")?, rt.field::<f32>("loss", [])?);
        rt.set(x, -9, 3.0)?;
        let rollout = rt.kernel("rollout", || {
            loss.set((), 0.0);
            parallel_over(x, |cell| loss.add((), (x.at(cell) - 1.0).squared()));
            x.deactivate(-9);
            x.set(30, 8.0);
        })?;
        let optimisers: [&mut dyn Optimiser; 2] =
            [&mut Adam::new(rt, &[&x], 0.5)?, &mut GradientDescent::new(rt, &[&x], 0.25)?];
        for (optimiser, expected) in optimisers.into_iter().zip([[0.5, 2.5], [0.75, 1.75]]) {
            optimiser.step(&rt.record(&[&x], || rollout.launch(()))?.gradient(loss)?)?;
            let (cells, values) = rt.read_active(x)?;
            assert_eq!(cells, array![[-10], [-9]]);
            assert_close(&values, &expected, 1e-6);
        }
        Ok(())
    }

    fn compact_cells_can_be_sparse(rt: &Runtime) -> Result<()> {
        let x = rt.tree(|root| root.pointer([4096]).dense([512]).place_as::<f32>("x", Format::F16))?;
        let (p, loss) = (scalar_of(rt, "p", 0.1f32)?, rt.field::<f32>("loss", [])?);
        let rollout = rt.kernel("rollout", || {
            parallel(400, |i| x.add(i / 2 * 999, p.at(())));
            parallel_over(x, |cell| loss.add((), x.at(cell)));
        })?;
        let tape = rt.record(&[&p], || rollout.launch(()))?;
        // The nearest `f16` to 0.2.
        assert_eq!(rt.get(x, 199 * 999)?, 0.199_951_17);
        assert_eq!(tape.gradient(loss)?.read(p)?, arr0(400.0).into_dyn());
        Ok(())
    }
}

#[test]
fn memory_follows_the_active_blocks() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let (x, p) = (vast::<f32>(&rt, "x")?, scalar_of(&rt, "p", 2.0f32)?);
    let hop = rt.kernel("hop", |step: Expr<i32>| {
        parallel_over(x, |cell| x.deactivate(cell));
        parallel(3, |i| x.add([step * 9973 - 500_000, i * 100_000, (-7).into()], p.at(())));
    })?;
    let bytes_after = |steps| -> Result<usize> {
        (0..steps).try_for_each(|step| hop.launch(step))?;
        hop.launch(0).and_then(|()| rt.bytes(&x))
    };
    let (early, late) = (bytes_after(2)?, bytes_after(25)?);
    assert!(early == late && late < 1 << 20, "{early} bytes, and then {late}");
    assert_eq!(rt.get(x, [-500_000, 200_000, -7])?, 2.0);
    assert_eq!(rt.read_active(x)?.0.dim(), (3 * 64, 3));
    assert_refused(rt.read(x), &["field `x`", "use `read_active`"]);
    Ok(())
}

#[test]
fn a_pool_that_cannot_grow_is_an_error_and_loses_nothing() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let x = rt.tree(|root| root.pointer([1, 1 << 19]).dense([1 << 22, 1]).place::<f32>("x"))?;
    let fill = rt.kernel("fill", |count: Expr<i32>| parallel(count, |i| x.add((5, i), 1.0)))?;
    fill.launch(1)?;
    assert!(matches!(fill.launch(1 << 19), Err(Error::OutOfMemory { .. })));
    fill.launch(2)?;
    assert_eq!([0, 1, 2].map(|i| rt.get(x, [5, i])), [2.0, 1.0, 0.0].map(Ok));
    Ok(())
}

#[test]
fn a_launch_that_runs_out_of_memory_activates_nothing_later() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let x = rt.tree(|root| root.pointer([1, 1 << 15]).dense([1 << 22, 1]).place::<f32>("x"))?;
    let y = line_of::<f32>(&rt, "y")?;
    let fill = rt.kernel("fill", || {
        parallel(1 << 15, |i| {
            y.add(i % 64, 1.0);
            x.add((5, i), 1.0);
        });
    })?;
    assert!(matches!(fill.launch(()), Err(Error::OutOfMemory { .. })));
    rt.set(y, 0, 2.0)?;
    assert_eq!(rt.read_active(y)?.1, array![2.0, 0.0].into_dyn());
    assert!(fill.launch(()).is_err());
    rt.deactivate(&y, 0)?;
    assert_eq!(rt.read_active(y)?.1.len(), 0);
    Ok(())
}

#[test]
fn two_optimisers_can_step_the_fields_of_one_node() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let [a, b, sum] = rt.tree(|root| {
        let cells = root.pointer([4]);
        ["a", "b", "sum"].map(|name| cells.place::<f32>(name))
    })?;
    let loss = rt.field::<f32>("loss", [])?;
    rt.set(a, 1, 1.0)?;
    let rollout = rt.kernel("rollout", || {
        sum.set(3, a.at(1) + b.at(1));
        b.set(1, 9.0);
        loss.set((), sum.at(3));
    })?;
    let gradient = rt.record(&[&a, &b], || rollout.launch(()))?.gradient(loss)?;
    GradientDescent::new(&rt, &[&a], 0.5)?.step(&gradient)?;
    GradientDescent::new(&rt, &[&b], 0.25)?.step(&gradient)?;
    assert_eq!((rt.get(a, 1)?, rt.get(b, 1)?, rt.is_active(&a, 3)?), (0.5, -0.25, false));
    Ok(())
}

#[test]
fn an_objective_and_a_check_activate_no_cell_of_a_parameter() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let (x, loss) = (line_of::<f64>(&rt, "x")?, rt.field::<f64>("loss", [])?);
    rt.set(x, 1, 3.0)?;
    let measure = rt.kernel("measure", || {
        parallel_over(x, |cell| loss.add((), (x.at(cell) - 1.0).squared()));
    })?;
    assert_consistent(&rt, &[&x], loss, || measure.launch(()))?;
    let objective = Objective::new(&rt, &[&x], loss, || measure.launch(()))?;
    let point = objective.point()?;
    assert_eq!(objective.value(&point)?, 5.0);
    objective.set_point(&(point + 1.0))?;
    assert_eq!(rt.read_active(x)?.1, array![1.0, 4.0].into_dyn());
    Ok(())
}

#[test]
fn a_snapshot_holds_the_structure_and_the_fields_that_share_it() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let (x, n) = rt.tree(|root| {
        let blocks = root.pointer([16]);
        (blocks.dense([4]).place::<f32>("x"), blocks.place::<i32>("n"))
    })?;
    rt.set(x, 9, 1.5)?;
    rt.set(n, 3, 7)?;
    let saved = rt.save(&[&x])?;
    rt.deactivate_all(&n)?;
    rt.set(x, 60, 2.5)?;
    assert_eq!((rt.get(x, 9)?, rt.get(n, 3)?), (0.0, 0));
    rt.restore(&saved)?;
    assert_eq!((rt.get(x, 9)?, rt.get(n, 3)?, rt.is_active(&x, 60)?), (1.5, 7, false));
    rt.free(&x)?;
    assert_refused(rt.get(n, 3), &["has been freed"]);
    Ok(())
}

#[test]
fn a_loop_that_could_tell_when_its_changes_show_is_refused() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let (x, n) = (line_of::<f32>(&rt, "x")?, line_of::<i32>(&rt, "n")?);
    let tests_late = rt.kernel("tests_late", || {
        parallel(4, |i| {
            x.set(i, 1.0);
            assert(x.is_active(i), "it has been written", ());
        });
    });
    assert_refused(tests_late, &["`x` is tested after", &line("x.set(i, 1.0)"), "split the loop"]);
    let writes_late = rt.kernel("writes_late", || {
        repeat(4, |i| if_else(i.eq(0), || x.deactivate(i), || x.set(i, 1.0)));
    });
    assert_refused(writes_late, &["`x` is used after", "split the loop"]);
    let chases = rt.kernel("chases", || repeat(9, |i| n.set(n.at(i), i + 1)));
    assert_refused(chases, &["sparse field `n` decides where it writes next"]);
    rt.kernel("either", || {
        parallel(4, |i| if_else(i.eq(0), || x.deactivate(i), || x.set(i, 1.0)))
    })?;
    Ok(())
}

#[test]
fn a_place_may_depend_on_what_the_same_code_wrote() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let (x, next) = (line_of::<f32>(&rt, "x")?, rt.field::<i32>("next", [64])?);
    let chase = rt.kernel("chase", || {
        repeat(5, |i| {
            next.set(i + 1, next.at(i) + 10);
            x.set(next.at(i + 1), 1.0);
        });
    })?;
    chase.launch(())?;
    assert_eq!((rt.get(next, 5)?, rt.get(x, 50)?, rt.read_active(x)?.1.len()), (50, 1.0, 10));
    Ok(())
}

#[test]
fn a_rule_for_launches_sees_no_change_in_a_cell_that_has_gone() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let x = rt.tree(|root| root.bitmasked([2]).place::<f32>("x"))?;
    let loss = rt.field::<f32>("loss", [])?;
    rt.write(x, &array![1.0, 2.0])?;
    let add = rt.kernel("add", |x: Field<f32>, to: Field<f32>| to.add((), x.at(0) + x.at(1)))?;
    let ruled = || {
        let tangent = |d: &costate::Changes| add.launch((d.of_input(x)?, d.of_output(loss)?));
        rt.custom_rule(&[&x], &[&loss], || add.launch((x, loss)), tangent)
    };
    let tape = rt.record(&[&x], || ruled().and(rt.deactivate(&x, 0)).and_then(|()| ruled()))?;
    assert_slopes(&tape, loss, x, &[1.0, 2.0])
}
