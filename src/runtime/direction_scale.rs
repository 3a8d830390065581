//! Scales a direction up to the size of the parameters.
//!
//! Along a direction of one metre, at a distance of 10¹² m, each tangent is 10¹² times smaller than its
//! value, and may underflow in `f32`. Derivatives are linear in the direction, and scaling by a power
//! of two rounds nothing. So the sweep takes a longer direction, and its result is scaled back.

use std::sync::Arc;

use super::{
    Seed,
    located::Located,
    session::{Mirror, Session},
    tape_state::TapeState,
};
use crate::{
    engine::State,
    error::Result,
    fields::StorageKey,
    ir::{Arrangement, Layout, Source, Type},
    plan::Operation,
};

/// A direction is left as it is unless it is this much smaller than a parameter of at least this size.
const LARGE: f64 = (1 << 20) as f64;

impl TapeState {
    /// Whether some direction may need scaling.
    pub(super) fn has_large_parameter(&self, session: &mut Session) -> Result<bool> {
        let rollout = self.rollout.borrow();
        for field in self.parameters.iter().filter(|field| field.element.0 == Type::F32) {
            if session.largest(session.excerpt(rollout.sweep.initial(), field), field)? >= LARGE {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The power of two to multiply `direction` by, if it needs one.
    pub(super) fn scale_for(
        &self,
        session: &mut Session,
        direction: &Seed,
        at: Source,
    ) -> Result<Option<f64>> {
        let (rollout, mut ratio) = (self.rollout.borrow(), 0f64);
        let initial = rollout.sweep.initial();
        for field in
            direction.fields(session, at)?.iter().filter(|field| field.element.0 == Type::F32)
        {
            let size = session.largest(session.excerpt(initial, field), field)?;
            if size < LARGE {
                continue;
            }
            let (mut tangents, mirror) =
                (session.structure(initial), session.mirror(field, Mirror::Seed));
            direction.write_to(session, initial, &mut tangents, false, at)?;
            let version =
                tangents.take(StorageKey { storage: field.storage(), adjoint: false, dual: true });
            tangents.set(mirror.storage().primal(), version);
            let own = size / session.largest(tangents, &mirror)?;
            ratio = if own.is_finite() { ratio.max(own) } else { ratio };
        }
        Ok((ratio >= LARGE).then(|| ratio.log2().floor().min(100.0).exp2()))
    }
}

impl Session {
    /// The largest magnitude in a field of `f32`, as `state` has it.
    fn largest(&mut self, mut state: State, field: &Located) -> Result<f64> {
        let layout = Arc::new(Layout::new(Vec::new(), vec![Type::F32], Arrangement::Interleaved));
        let scalar = Located {
            field: field.field.moved_to(0),
            layout,
            element: (Type::F32, &[]),
            at: field.at,
        };
        let scalar = self.mirror(&scalar, Mirror::Scalar);
        self.run_builtin_on(&mut state, Operation::Largest(scalar.field), field, &[])?;
        Ok(self.image(&state, scalar.storage(), &scalar.layout)?.scalar(0, 0).to_f64())
    }
}
