//! What a tape keeps: versions of fields, or the values that are cheaper.

use costate::prelude::*;

use crate::support::*;

const SIDE: usize = 48;
const BORDER: i32 = 6;
const STEPS: usize = 32;
/// Those of one field.
const BYTES: usize = SIDE * SIDE * size_of::<f32>();

/// A wave with an absorbing border, whose state is three fields.
struct Wave {
    levels: [Field<f32>; 2],
    speed: Field<f32>,
    decay: Field<f32>,
    loss: Field<f32>,
    step: Kernel<(Field<f32>, Field<f32>)>,
}

impl Wave {
    fn new(rt: &Runtime) -> Result<Self> {
        let [a, b, memory, speed] =
            ["a", "b", "memory", "speed"].map(|name| rt.field(name, [SIDE; 2]).unwrap());
        let (decay, loss) = (scalar_of(rt, "decay", 0.5f32)?, rt.field::<f32>("loss", [])?);
        scramble(rt, a, 1)?;
        rt.fill(speed, 0.1)?;
        let step = rt.kernel("step", |u: Field<f32>, next: Field<f32>| {
            parallel([1..SIDE - 1, 1..SIDE - 1], |at @ [i, j]| {
                let around =
                    u.at([i - 1, j]) + u.at([i + 1, j]) + u.at([i, j - 1]) + u.at([i, j + 1]);
                let curve = var::<f32>(around - 4.0 * u.at(at));
                when(j.lt(BORDER) | j.ge(SIDE as i32 - BORDER), || {
                    memory.set(at, decay.at(()) * memory.at(at) - 0.25 * curve.get());
                    curve.add(memory.at(at));
                });
                next.set(at, 2.0 * u.at(at) - next.at(at) + speed.at(at) * curve.get());
            });
            parallel(SIDE, |i| loss.add((), u.at((i, 7)).squared()));
        })?;
        Ok(Self { levels: [a, b], speed, decay, loss, step })
    }

    /// The fields that the tape keeps for each step, once its gradient has been checked against forward mode.
    fn fields_kept(&self, rt: &Runtime, parameter: Field<f32>) -> Result<f64> {
        let record = |steps: usize| {
            rt.record(&[&parameter], || {
                (0..steps).try_for_each(|t| {
                    self.step.launch((self.levels[t % 2], self.levels[1 - t % 2]))
                })
            })
        };
        let [short, long] = [record(STEPS)?, record(2 * STEPS)?];
        let direction = rt.read(parameter)?.mapv(|_| 1.0f32);
        let forward =
            short.jvp(&Seed::new(parameter, &direction), &[&self.loss])?.read(self.loss)?.sum();
        assert_close(&[short.gradient(self.loss)?.read(parameter)?.sum()], &[forward.into()], 1e-3);
        let bytes = long.stats().bytes_without_replay - short.stats().bytes_without_replay;
        Ok(bytes as f64 / (STEPS * BYTES) as f64)
    }
}

conformance! {
    fn a_wave_keeps_only_its_laplacian(rt: &Runtime) -> Result<()> {
        let wave = Wave::new(rt)?;
        assert!((0.9..1.0).contains(&wave.fields_kept(rt, wave.speed)?));
        Ok(())
    }

    fn a_value_of_the_border_is_kept_only_there(rt: &Runtime) -> Result<()> {
        let wave = Wave::new(rt)?;
        assert!((0.15..0.25).contains(&wave.fields_kept(rt, wave.decay)?));
        Ok(())
    }

    fn a_nan_that_a_maximum_hides_is_refused_where_values_are_saved(rt: &Runtime) -> Result<()> {
        let [a, b, c, k] = ["a", "b", "c", "k"].map(|name| rt.field::<f32>(name, [256]).unwrap());
        let loss = rt.field::<f32>("loss", [])?;
        rt.fill(k, 0.5)?;
        let step = rt.kernel("step", || {
            parallel(256, |i| {
                let sum = (a.at(i) - 1.0).sqrt().max(0.0) + b.at(i) + c.at(i);
                [a, b, c].iter().for_each(|field| field.set(i, k.at(i) * sum + 0.25));
                loss.add((), sum);
            });
        })?;
        let tape = rt.record(&[&k], || (0..8).try_for_each(|_| step.launch(())))?;
        assert_refused(tape.gradient(loss), &[&line("sqrt")]);
        Ok(())
    }
}
