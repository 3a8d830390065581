//! Checkpointing under a memory budget. It changes no bit, but on a GPU, whose sums differ by
//! rounding from run to run.

use costate::{TapeStats, ndarray::ArrayD, prelude::*};

use crate::support::*;

const N: usize = 101;
const STEPS: usize = 60;

/// Particles on a grid, with each thing that a replay must repeat: updates in place, a scratch
/// field, random numbers, slots from a counter, a row for each step, and host writes.
struct Particles {
    rt: Runtime,
    x: Field<f32>,
    control: Field<f32>,
    loss: Field<f32>,
    advance: Kernel<Expr<i32>>,
}

impl Particles {
    fn new(rt: &Runtime) -> Result<Self> {
        let [x, packed] = ["x", "packed"].map(|name| rt.field::<f32>(name, [N]).unwrap());
        let [control, loss] = ["control", "loss"].map(|name| rt.field::<f32>(name, []).unwrap());
        let (grid, count) = (rt.field::<f32>("grid", [4])?, rt.field::<i32>("count", [])?);
        let trail = rt.field::<f32>("trail", [STEPS + 1, 4])?;
        let advance = rt.kernel("advance", |t: Expr<i32>| {
            let cell = |i| (4.0 * x.at(i)).cast::<i32>().rem_euclid(4);
            count.set((), 0);
            parallel(4, |c| grid.set(c, trail.at((t, c))));
            parallel(N, |i| {
                grid.add(cell(i), x.at(i) * random::<f32>());
                when(x.at(i).gt(0.0), || packed.set(count.fetch_add((), 1), x.at(i)));
            });
            parallel(N, |i| x.add(i, 0.05 * (grid.at(cell(i)) + control.at(())).sin()));
            parallel(4, |c| trail.set((t + 1, c), grid.at(c).tanh()));
            parallel(count.at(()), |slot| loss.add((), packed.at(slot).squared()));
        })?;
        scramble(rt, x, 0)?;
        Ok(Self { rt: rt.clone(), x, control, loss, advance })
    }

    /// Reads the loss back after every `stride` steps.
    fn record(&self, budget: Option<usize>, stride: usize) -> Result<Tape> {
        let Self { ref rt, x, control, loss, ref advance } = *self;
        let start = rt.save(&[&x, &loss])?;
        rt.seed(1);
        rt.set_memory_budget(budget);
        let tape = rt.record(&[&x], || {
            for t in 0..STEPS {
                rt.write(control, &costate::ndarray::arr0(t as f32))?;
                advance.launch(t)?;
                if (t + 1) % stride == 0 {
                    rt.detached(|| rt.get(loss, ()))?;
                }
            }
            Ok(())
        });
        rt.restore(&start)?;
        tape
    }

    fn gradient(&self, budget: Option<usize>, stride: usize) -> Result<(ArrayD<f32>, TapeStats)> {
        let tape = self.record(budget, stride)?;
        let first = tape.gradient(self.loss)?.read(self.x)?;
        let stats = tape.stats();
        assert_repeats(&self.rt, &tape.gradient(self.loss)?.read(self.x)?, &first);
        Ok((first, stats))
    }
}

#[track_caller]
fn minimum_in<T>(outcome: Result<T>) -> usize {
    match assert_refused(outcome, &["too small"]) {
        Error::BudgetTooSmall { minimum, .. } => minimum,
        error => panic!("{error}"),
    }
}

fn check_every_budget(rt: &Runtime, stride: usize) -> Result<()> {
    let particles = Particles::new(rt)?;
    let (expected, unlimited) = particles.gradient(None, usize::MAX)?;
    assert!(expected.iter().all(|&slope| slope != 0.0));
    assert_eq!((unlimited.replayed_launches, unlimited.checkpoints), (0, 1));

    let minimum = minimum_in(particles.record(Some(0), stride));
    assert_eq!(minimum_in(particles.record(Some(minimum - 1), stride)), minimum);
    let plenty = unlimited.bytes_without_replay;
    assert!(minimum < plenty / 2, "{minimum} of {plenty} bytes");
    for budget in (0..=5).map(|k| minimum + (plenty - minimum) * k * k / 25) {
        let (gradient, stats) = particles.gradient(Some(budget), stride)?;
        assert_repeats(rt, &gradient, &expected);
        assert!(stats.stored_bytes <= budget, "{stats:?} at {budget} bytes");
        assert_eq!(stats.replayed_launches > 0, budget < plenty, "{stats:?} at {budget} bytes");
    }
    Ok(())
}

conformance! {
    fn every_budget_gives_the_same_bits(rt: &Runtime) -> Result<()> {
        check_every_budget(rt, usize::MAX)
    }

    fn reads_in_the_middle_change_no_bit(rt: &Runtime) -> Result<()> {
        [1, 23].into_iter().try_for_each(|stride| check_every_budget(rt, stride))
    }

    fn forward_and_second_derivatives_replay_too(rt: &Runtime) -> Result<()> {
        let particles @ Particles { x, loss, .. } = &Particles::new(rt)?;
        let direction = Seed::new(*x, &rt.read(*x)?);
        let derivatives = |budget| {
            let tape = particles.record(budget, usize::MAX)?;
            let forward = tape.jvp(&direction, &[loss])?.read(*loss)?;
            Ok([forward, tape.hvp(*loss, &direction)?.read(*x)?, tape.gradient(*loss)?.read(*x)?])
        };
        let for_gradients = minimum_in(derivatives(Some(0)));
        let for_hessians = minimum_in(derivatives(Some(for_gradients)));
        for (found, expected) in derivatives(Some(for_hessians))?.iter().zip(derivatives(None)?) {
            assert_repeats(rt, found, &expected);
        }
        Ok(())
    }

    fn recording_changes_no_bit_of_the_values(rt: &Runtime) -> Result<()> {
        let Particles { x, advance, .. } = Particles::new(rt)?;
        let rollout = || (0..STEPS).try_for_each(|t| advance.launch(t));
        let tape = rt.record(&[&x], rollout)?;
        let recorded = rt.read(x)?;
        tape.rewind()?;
        rollout()?;
        assert_repeats(rt, &rt.read(x)?, &recorded);
        Ok(())
    }
}
