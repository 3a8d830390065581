//! Refuses a gradient that rounding has spoilt, where a solve has warned of that.
//!
//! Under a large common offset, the adjoints of a matrix's actions are large and cancel in the kernel
//! that assembled them. No estimate within the solve can tell what is left. So the sweep is repeated
//! with its weights scaled, which changes nothing but the rounding, and the results are compared.

use crate::{
    error::{Error, Result},
    ir::{ComponentSet, Source},
    plan::Action,
    runtime::{Snapshot, session::Session, tape_state::TapeState},
};

/// Each repetition is one sample of the rounding, and one alone may be small by chance.
const FACTORS: [f64; 2] = [0.731, 1.377];
/// The difference of two results, which is √2 times the error of each, may be this part of them.
const LIMIT: f64 = 0.02;

impl TapeState {
    /// `repeat` gives the results of the sweep again, with its weights multiplied by a factor.
    pub(in crate::runtime) fn refuse_cancellation(
        &self,
        session: &mut Session,
        results: &Snapshot,
        repeat: impl Fn(&mut Session, f64) -> Result<Snapshot>,
    ) -> Result<()> {
        let Some(at) = self.doubtful_solve() else { return Ok(()) };
        for factor in FACTORS {
            for ((field, first), (_, again)) in results.0.iter().zip(&repeat(session, factor)?.0) {
                let (first, again) = (&*first.hold()?, &*again.hold()?);
                let [values, others] = [first, again]
                    .map(|state| session.image(state, field.storage(), &field.layout));
                let (values, others, mut size, mut difference) = (values?, others?, 0.0, 0.0);
                session.for_each_scalar(first, field, |_, component, cell| {
                    let value = values.scalar(component, cell).to_f64();
                    size = value.hypot(size);
                    difference = (others.scalar(component, cell).to_f64() / factor - value)
                        .hypot(difference);
                })?;
                if difference > LIMIT * size {
                    let reason = format!(
                        "rounding changes the derivative by `{}` by {:.0}%, because the solution has a \
                         large common offset; solve for the difference from that offset, take \
                         differences first in the operator, or use `f64`",
                        session.name(field),
                        100.0 * difference / size
                    );
                    return Err(Error::NotDifferentiable { kernel: "solve".into(), at, reason });
                }
            }
        }
        Ok(())
    }

    fn doubtful_solve(&self) -> Option<Source> {
        let rollout = self.rollout.borrow();
        let is_active =
            |storage| rollout.active.get(storage).is_some_and(|&set| set != ComponentSet::EMPTY);
        rollout.plan.bodies().find_map(|action| match action {
            Action::Invert(equation) if equation.coefficients.iter().any(is_active) => {
                equation.method.doubts_adjoints()
            }
            _ => None,
        })
    }
}
