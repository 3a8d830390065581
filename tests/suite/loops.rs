//! Rollouts that repeat their launches, which are planned once and fused.

use costate::{Error, Phase, ndarray::Array, prelude::*};

use crate::support::{
    assert_close, assert_refused, assert_repeats, contents, field_of, line, printed_lines,
};

/// Beads on a ring, driven through a grid in the manner of a particle method.
struct Beads {
    x: Field<f32>,
    v: Field<f32>,
    gain: Field<f32>,
    loss: Field<f32>,
    clear: Kernel,
    scatter: Kernel,
    solve: Kernel<Expr<f32>>,
    gather: Kernel<Expr<i32>>,
    measure: Kernel,
}

impl Beads {
    fn new(rt: &Runtime) -> Result<Self> {
        let (x, v) = (rt.field::<f32>("x", [12])?, rt.field::<f32>("v", [12])?);
        let (sum, flow) = (rt.field::<f32>("sum", [8])?, rt.field::<f32>("flow", [8])?);
        let (gain, loss) = (rt.field::<f32>("gain", [8])?, rt.field::<f32>("loss", [])?);
        rt.write(x, &Array::linspace(0.1, 2.0, 12))?;
        rt.write(gain, &Array::linspace(0.01, 0.02, 8))?;
        Ok(Self {
            clear: rt.kernel("clear", || parallel(8, |k| sum.set(k, 0.0)))?,
            scatter: rt.kernel("scatter", || {
                parallel(12, |p| sum.add(p % 8, x.at(p).sin() + 0.1 * v.at(p)))
            })?,
            solve: rt.kernel("solve", |drive: Expr<f32>| {
                parallel(8, |k| flow.set(k, (gain.at(k) * sum.at(k) + drive).tanh()));
            })?,
            gather: rt.kernel("gather", |step: Expr<i32>| {
                parallel(12, |p| {
                    v.set(p, flow.at((p + step) % 8) * (1.0 + 0.01 * random::<f32>()));
                    x.add(p, 0.01 * v.at(p));
                });
            })?,
            measure: rt.kernel("measure", || parallel(12, |p| loss.add((), x.at(p) * v.at(p))))?,
            x,
            v,
            gain,
            loss,
        })
    }

    fn record(&self, rt: &Runtime, steps: i32, between: impl Fn() -> Result<()>) -> Result<Tape> {
        rt.record(&[&self.gain], || {
            for step in 0..steps {
                self.clear.launch(())?;
                self.scatter.launch(())?;
                self.solve.launch(0.1 * f64::from(step).sin())?;
                self.gather.launch(step)?;
                between()?;
            }
            self.measure.launch(())
        })
    }
}

conformance! {
    fn a_loop_gives_what_its_launches_give_one_by_one(rt: &Runtime) -> Result<()> {
        let beads = Beads::new(rt)?;
        let direction = Seed::new(beads.gain, &Array::linspace(1.0f32, 2.0, 8));
        let observe = |tape: Tape| {
            let values = [rt.read(beads.x)?, rt.read(beads.v)?];
            let derivatives = [
                tape.gradient(beads.loss)?.read(beads.gain)?,
                tape.jvp(&direction, &[&beads.v])?.read(beads.v)?,
                tape.hvp(beads.loss, &direction)?.read(beads.gain)?,
            ];
            tape.rewind().map(|()| (values, derivatives))
        };
        let expected = observe(beads.record(rt, 60, || rt.synchronise())?)?;
        let found = observe(beads.record(rt, 60, || Ok(()))?)?;
        (0..2).for_each(|k| assert_repeats(rt, &found.0[k], &expected.0[k]));
        for (found, expected) in found.1.iter().zip(&expected.1) {
            assert_close(found, &Vec::from_iter(expected.iter().map(|&value| value.into())), 1e-4);
        }
        assert!(rt.listings()?.iter().any(|listing| listing.kernel == "gather + scatter"));
        Ok(())
    }

    fn the_gradient_of_a_loop_does_not_depend_on_the_budget(rt: &Runtime) -> Result<()> {
        let (beads, mut gradients) = (Beads::new(rt)?, Vec::new());
        // Long enough for the sum in the adjoint of `gain` to be compensated.
        for budget in [None, Some(200_000), Some(20_000)] {
            rt.set_memory_budget(budget);
            let tape = beads.record(rt, 1500, || Ok(()))?;
            gradients.push(tape.gradient(beads.loss)?.read(beads.gain)?);
            assert_eq!(tape.stats().launches, 6001);
            assert_eq!(tape.stats().replayed_launches > 0, budget.is_some());
            tape.rewind()?;
        }
        gradients.iter().for_each(|gradient| assert_repeats(rt, gradient, &gradients[0]));
        Ok(())
    }

    fn a_large_output_is_recomputed_though_a_clear_is_fused_with_its_launch(rt: &Runtime) -> Result<()> {
        if !rt.device().to_string().starts_with("cpu") {
            return Ok(());
        }
        const CELLS: usize = 1 << 18;
        let (sum, flow) = (rt.field::<f32>("sum", [CELLS])?, rt.field::<f32>("flow", [CELLS])?);
        let x = field_of(rt, "x", &[0.9f32])?;
        let advance = rt.kernel("advance", || {
            parallel(CELLS, |k| sum.set(k, 0.0));
            parallel(1, |p| sum.add(p + 5, x.at(p)));
            parallel(CELLS, |k| flow.set(k, sum.at(k).sin()));
            parallel(1, |p| x.set(p, x.at(p) * flow.at(p + 5) + 0.5));
        })?;
        let tape = rt.record(&[&x], || (0..16).try_for_each(|_| advance.launch(())))?;
        let step = |(x, slope): (f64, f64), _| (x * x.sin() + 0.5, slope * (x.sin() + x * x.cos()));
        let (_, slope) = (0..16).fold((0.9, 1.0), step);
        assert_close(&tape.gradient(x)?.read(x)?.mapv(|found| f64::from(found) / slope), &[1.0], 1e-2);
        assert!(tape.stats().stored_bytes < 22 * 4 * CELLS, "{:?}", tape.stats());
        Ok(())
    }

    fn a_profile_counts_fused_launches_for_their_kernels(rt: &Runtime) -> Result<()> {
        let beads = Beads::new(rt)?;
        let profile = rt.profile(|| beads.record(rt, 20, || Ok(())).map(drop))?;
        for kernel in ["clear", "scatter", "solve", "gather"] {
            let row = profile.rows.iter().find(|row| row.kernel == kernel && row.phase == Phase::Forward);
            assert_eq!(row.map(|row| row.launches), Some(20), "{profile}");
        }
        Ok(())
    }

    fn the_loops_of_one_launch_are_fused(rt: &Runtime) -> Result<()> {
        let (x, y) = (field_of(rt, "x", &[1.0f32, 2.0])?, rt.field::<f32>("y", [2])?);
        let loss = rt.field::<f32>("loss", [])?;
        let measure = rt.kernel("measure", || {
            parallel(2, |i| y.set(i, x.at(i).squared()));
            parallel(2, |i| loss.add((), x.at(i) * y.at(i)));
        })?;
        let tape = rt.record(&[&x], || measure.launch(()))?;
        assert_eq!(contents(rt, y)?, [1.0, 4.0]);
        assert_close(&tape.gradient(loss)?.read(x)?, &[3.0, 12.0], 0.0);
        assert_eq!(rt.listings()?.iter().filter(|listing| listing.kernel == "measure").count(), 2);
        Ok(())
    }

    fn the_launch_that_fails_first_is_named_though_it_is_fused(rt: &Runtime) -> Result<()> {
        let (x, y) = (rt.field::<f32>("x", [16])?, rt.field::<f32>("y", [16])?);
        let (table, lines) = (rt.field::<f32>("table", [25])?, printed_lines(rt));
        // In the same pass, `late` fails in an earlier iteration than `early` does.
        let early = rt.kernel("early", |step: Expr<i32>| parallel(16, |i| x.add(i, table.at(i + step))))?;
        let late = rt.kernel("late", |step: Expr<i32>| parallel(16, |i| y.add(i, x.at(i) * table.at(15 - i + step))))?;
        let report = rt.kernel("report", |step: Expr<i32>| when(step.eq(3), || print("step {}", step)))?;
        let outcome = rt.record(&[&table], || {
            (0..20).try_for_each(|step| [&early, &late, &report].iter().try_for_each(|kernel| kernel.launch(step)))
        });
        let error = assert_refused(outcome, &["`early`", &line("let early =")]);
        assert!(matches!(error, Error::OutOfBounds { index: 25, .. }), "{error}");
        assert_eq!(Vec::from_iter(lines.try_iter()), ["step 3"]);
        Ok(())
    }

    fn fusing_loses_no_error(rt: &Runtime) -> Result<()> {
        let [x, y, probe] = ["x", "y", "probe"].map(|name| rt.field::<f32>(name, [8]).unwrap());
        let table = rt.field::<f32>("table", [8])?;
        let advance = rt.kernel("advance", || {
            parallel(8, |i| x.add(i, 1.0));
            parallel(8, |i| y.add(i, x.at(i)));
        })?;
        let sample = rt.kernel("sample", |shift: Expr<i32>| parallel(8, |i| probe.set(i, table.at(i + shift))))?;
        let record = |bad_step| {
            rt.record(&[&x], || {
                (0..20).try_for_each(|step| advance.launch(()).and_then(|()| sample.launch(i32::from(step == bad_step))))
            })
        };
        // Nothing reads what the bad launch stores.
        assert_refused(record(10), &["`sample`"]);
        // It comes before the recording.
        sample.launch(1)?;
        assert_refused(record(-1), &["`sample`"]);
        record(-1).map(drop)
    }

    fn a_singular_point_is_blamed_on_its_own_kernel_though_it_is_fused(rt: &Runtime) -> Result<()> {
        let (x, y) = (rt.field::<f32>("x", [4])?, rt.field::<f32>("y", [4])?);
        rt.fill(x, 10.0)?;
        let fall = rt.kernel("fall", || parallel(4, |i| x.add(i, -1.0)))?;
        let bend = rt.kernel("bend", || parallel(4, |i| y.add(i, vector([x.at(i), x.at(i)]).normalized().x())))?;
        let outcome = rt
            .record(&[&x], || (0..20).try_for_each(|_| fall.launch(()).and_then(|()| bend.launch(()))))
            .and_then(|tape| tape.vjp(&Seed::new(y, &Array::<f32, _>::ones(4))));
        assert_refused(outcome, &["`bend`"]);
        Ok(())
    }
}
