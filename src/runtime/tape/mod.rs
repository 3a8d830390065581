//! A recorded rollout, and the derivatives that can be asked of it.

mod jacobian;

use std::rc::Weak;

use ndarray::ArrayD;
use parking_lot::Mutex;

use super::{Derivative, Guarded, Seed, sweeps::Request, tape_state::TapeState};
use crate::{
    dsl::{AnyField, Field, Real},
    error::{Error, Result},
    ir::Source,
    tape::TapeStats,
};

/// A recorded rollout, from [`Runtime::record`](crate::Runtime::record).
///
/// It holds on to all that it needs, so its derivatives can be taken any number of times, and are
/// those of the rollout as recorded whatever happens to the fields in between. Taking one changes no
/// field. A derivative that is not finite is an error, and so is one of a rollout that has blown up.
///
/// ```
/// # use costate::{ndarray::arr0, prelude::*};
/// # let rt = Runtime::new(Device::interpreter())?;
/// let x = rt.field::<f32>("x", [])?;
/// let square = rt.kernel("square", || x.set((), x.at(()).squared()))?;
/// rt.set(x, (), 3.0)?;
///
/// let tape = rt.record(&[&x], || square.launch(()))?;
/// let nudge = Seed::new(x, &arr0(0.5));
/// assert_eq!(tape.gradient(x)?.read(x)?.sum(), 6.0);
/// assert_eq!(tape.jvp(&nudge, &[&x])?.read(x)?.sum(), 3.0);
/// assert_eq!(tape.hvp(x, &nudge)?.read(x)?.sum(), 1.0);
/// # Ok::<(), Error>(())
/// ```
pub struct Tape {
    pub(super) state: Guarded<TapeState>,
    /// A copy, so that asking for them takes no turn at the runtime.
    stats: Mutex<TapeStats>,
}

impl Tape {
    pub(super) fn new(state: TapeState) -> Self {
        let stats = state.rollout.borrow().stats().into();
        Self { state: state.runtime.clone().guard(state), stats }
    }

    /// The gradient of `loss`, a field of one element, for every parameter. It is that of the value
    /// at the end of the recording, so a loss that is not computed inside it is refused.
    #[track_caller]
    pub fn gradient<T: Real>(&self, loss: Field<T>) -> Result<Derivative> {
        self.vjp(&self.unit_weight(loss)?)
    }

    /// The gradient of the sum of the fields' final values, each scalar times its weight.
    #[track_caller]
    pub fn vjp(&self, weights: &Seed) -> Result<Derivative> {
        let (results, at) = (&self.state.hold()?.parameters, Source::caller());
        self.differentiate(&Request { direction: None, weights: Some(weights), results, at })
    }

    /// How fast the final values of `outputs` change as the parameters move along `direction`.
    #[track_caller]
    pub fn jvp(&self, direction: &Seed, outputs: &[&dyn AnyField]) -> Result<Derivative> {
        let at = Source::caller();
        let results = &self.state.hold()?.runtime.session()?.locate_floats(outputs, at)?;
        self.differentiate(&Request { direction: Some(direction), weights: None, results, at })
    }

    /// The Hessian of `loss` times `direction`, for every parameter.
    #[track_caller]
    pub fn hvp<T: Real>(&self, loss: Field<T>, direction: &Seed) -> Result<Derivative> {
        self.weighted_hvp(&self.unit_weight(loss)?, direction)
    }

    /// As [`hvp`](Self::hvp), for the weighted sum that [`vjp`](Self::vjp) differentiates.
    #[track_caller]
    pub fn weighted_hvp(&self, weights: &Seed, direction: &Seed) -> Result<Derivative> {
        let tape = self.state.hold()?;
        if let Some(at) = tape.rollout.try_borrow().map_err(|_| Error::RuntimeInUse)?.first_rule {
            let reason =
                "a custom rule for a group of launches gives first derivatives only".into();
            return Err(Error::NotDifferentiable { kernel: "rule".into(), at, reason });
        }
        let (results, at) = (&tape.parameters, Source::caller());
        self.differentiate(&Request {
            direction: Some(direction),
            weights: Some(weights),
            results,
            at,
        })
    }

    /// The [`vjp`](Self::vjp) for each of `weights`. Where it can, one sweep takes many of them.
    #[track_caller]
    pub fn vjp_many(&self, weights: &[Seed]) -> Result<Vec<Derivative>> {
        let (tape, at) = (self.state.hold()?, Source::caller());
        let results = &tape.parameters;
        let request = |seed| Request { direction: None, weights: Some(seed), results, at };
        self.noting_stats(|tape| {
            tape.differentiate_all(&Vec::from_iter(weights.iter().map(request)))
        })
    }

    /// The [`jvp`](Self::jvp) for each of `directions`. Where it can, one sweep takes many of them.
    #[track_caller]
    pub fn jvp_many(
        &self,
        directions: &[Seed],
        outputs: &[&dyn AnyField],
    ) -> Result<Vec<Derivative>> {
        let at = Source::caller();
        let results = &self.state.hold()?.runtime.session()?.locate_floats(outputs, at)?;
        let request = |seed| Request { direction: Some(seed), weights: None, results, at };
        self.noting_stats(|tape| {
            tape.differentiate_all(&Vec::from_iter(directions.iter().map(request)))
        })
    }

    /// Puts all fields, and the random numbers, back as they were when the recording began.
    #[track_caller]
    pub fn rewind(&self) -> Result<()> {
        let tape = self.state.hold()?;
        self.rewind_fields()?;
        tape.runtime.session()?.random_state = tape.origin.random_state;
        Ok(())
    }

    /// Puts all fields back as they were when the recording began, and lets the random numbers run on.
    #[track_caller]
    pub fn rewind_fields(&self) -> Result<()> {
        let tape = self.state.hold()?;
        let (session, rollout) = (&mut *tape.runtime.session()?, tape.rollout.borrow());
        session.frames.refuse_in_any("rewinding a tape", Source::caller())?;
        session.return_to(rollout.sweep.initial(), tape.origin.storages);
        session.rewinds.return_before(tape.number);
        session.later_launches = Weak::new();
        Ok(())
    }

    /// What the recording and its gradients have stored and replayed so far.
    pub fn stats(&self) -> TapeStats {
        *self.stats.lock()
    }

    fn differentiate(&self, request: &Request) -> Result<Derivative> {
        self.noting_stats(|tape| tape.differentiate(request))
    }

    fn noting_stats<R>(&self, sweeps: impl FnOnce(&TapeState) -> Result<R>) -> Result<R> {
        let tape = self.state.hold()?;
        let outcome = sweeps(&tape);
        if let Ok(rollout) = tape.rollout.try_borrow() {
            *self.stats.lock() = rollout.stats();
        }
        outcome
    }

    #[track_caller]
    fn unit_weight<T: Real>(&self, loss: Field<T>) -> Result<Seed> {
        let tape = self.state.hold()?;
        let session = tape.runtime.session()?;
        let located = session.locate(&loss, Source::caller())?;
        if located.layout.cells() != 1 {
            return Err(session
                .invalid(&located, "a loss has one element; sum it in a kernel, or use `vjp`"));
        }
        Ok(Seed::new(loss, &ArrayD::ones(located.shape())))
    }
}
