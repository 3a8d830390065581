//! Programs at the edge: each is right, or is refused with its cause.

use costate::{optim::GradientDescent, prelude::*};

use crate::support::*;

conformance! {
    /// Rows far longer than any padding, so that a lane that strays reads unmapped memory.
    fn a_guarded_neighbour_is_not_read_by_the_lanes_that_are_off(rt: &Runtime) -> Result<()> {
        let (grid, out) = (rt.field::<f32>("grid", [4, 1 << 20])?, rt.field::<f32>("out", [15])?);
        let rows = field_of(rt, "rows", &[0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2])?;
        (0..4).try_for_each(|row| rt.set(grid, (row, 7), row * row))?;
        let differences = rt.kernel("differences", || {
            parallel(15, |p| {
                let row = rows.at(p);
                let here = grid.at((row, 7));
                let below = if_else(row.ge(1), || grid.at((row - 1, 7)), || here);
                let above = if_else(row.lt(3), || grid.at((row + 1, 7)), || here);
                out.set(p, above - below);
            });
        })?;
        differences.launch(())?;
        assert_eq!(rt.read(out)?.into_iter().take(4).collect::<Vec<_>>(), [1.0, 4.0, 8.0, 5.0]);
        Ok(())
    }

    fn a_rule_that_adds_to_its_output_keeps_the_old_derivative(rt: &Runtime) -> Result<()> {
        let (x, y) = (scalar_of(rt, "x", 1.0f32)?, rt.field::<f32>("y", [])?);
        let add = rt.kernel("add", |from: Field<f32>, to: Field<f32>, factor: Expr<f32>| {
            to.add((), factor * from.at(()));
        })?;
        let tangent = |changes: &costate::Changes| {
            add.launch((changes.of_input(x)?, changes.of_output(y)?, 2.0))
        };
        let tape = rt.record(&[&x], || {
            add.launch((x, y, 5.0))?;
            rt.custom_rule(&[&x], &[&y], || add.launch((x, y, 2.0)), tangent)
        })?;
        assert_slopes(&tape, y, x, &[7.0])?;

        let z = rt.field::<f32>("z", [])?;
        let reads_unlisted = rt.record(&[&x], || {
            add.launch((x, z, 5.0))?;
            rt.custom_rule(&[&x], &[&y], || rt.fill(y, rt.get(x, ())? + rt.get(z, ())?), tangent)
        });
        assert_refused(reads_unlisted, &["`z`", "cut its derivative"]);
        Ok(())
    }

    fn a_loss_from_after_the_recording_is_refused(rt: &Runtime) -> Result<()> {
        let x = scalar_of(rt, "x", 1.0f32)?;
        let [late, folded] = rt.tree(|root| {
            let cell = root.dense([]);
            ["late", "folded"].map(|name| cell.place::<f32>(name))
        })?;
        let never = rt.kernel("never", || when(false.into(), || folded.add((), x.at(()))))?;
        let tape = rt.record(&[&x], || never.launch(()))?;
        rt.copy(x, late)?;
        let one = costate::ndarray::arr0(1.0);
        let (along, both) = (Seed::new(x, &one), Seed::new(x, &one).and(late, &one));
        for outcome in [tape.gradient(late), tape.vjp(&both), tape.jvp(&along, &[&late])] {
            assert_refused(outcome, &["`late`", "inside `record`"]);
        }
        assert_slopes(&tape, folded, x, &[0.0])?;
        assert_slopes(&tape, x, x, &[1.0])
    }

    fn two_optimisers_keep_each_others_steps(rt: &Runtime) -> Result<()> {
        let (v, k) = (scalar_of(rt, "v", 2.0f32)?, scalar_of(rt, "k", 3.0f32)?);
        let scale = rt.kernel("scale", || v.set((), v.at(()) * k.at(())))?;
        let gradient = rt.record(&[&v, &k], || scale.launch(()))?.gradient(v)?;
        GradientDescent::new(rt, &[&v], 0.5)?.step(&gradient)?;
        GradientDescent::new(rt, &[&k], 0.25)?.step(&gradient)?;
        assert_eq!([rt.get(v, ())?, rt.get(k, ())?], [0.5, 2.5]);
        Ok(())
    }

    fn sizes_past_the_limits_are_refused(rt: &Runtime) -> Result<()> {
        assert_refused(rt.field::<f32>("void", [1 << 29, 1 << 29, 1 << 29, 0]), &["`void`"]);
        let x = rt.field::<f32>("x", [1 << 15])?;
        assert_refused(rt.record(&[&x], || Ok(()))?.jacobian(x, x), &["`jvp`"]);
        rt.kernel("long", || repeat(-1..i32::MAX, |_| x.add(0, 1.0)))?.launch(())?;
        assert_refused(rt.synchronise(), &["2^31"]);
        let wrapping = || parallel(5, |i| when((i % 4).eq(0), || x.set(i * (1 << 30), i.cast::<f32>())));
        rt.kernel("wrapping", wrapping)?.launch(())?;
        assert_refused(rt.synchronise(), &["race"]);
        assert_usable(rt)
    }
}
