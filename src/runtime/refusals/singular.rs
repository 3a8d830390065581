//! Clears a rollout whose singular points are all in constants, or in values that nothing uses.

use rustc_hash::FxHashMap;

use super::Outputs;
use crate::{
    ad::{MOVING, Question, SINGULAR, shadow_layout},
    compile::Analysis,
    engine::{State, Version},
    error::Result,
    ir::{Constant, Source, Type},
    runtime::{Seed, session::Session, tape_state::TapeState},
    tape::Replay,
};

impl TapeState {
    /// Whether no singular point lies between the scalars that are `moving` and the outputs. With a
    /// `direction`, that holds for the second derivative along it.
    pub(in crate::runtime) fn avoids_singular_points(
        &self,
        session: &mut Session,
        outputs: &Outputs,
        moving: &Seed,
        direction: Option<&Seed>,
    ) -> Result<bool> {
        let rollout = self.rollout.borrow();
        let (initial, mut state) = (rollout.sweep.initial(), rollout.sweep.initial().clone());
        mark_moving(session, moving, &mut state, outputs.at)?;
        if let Some(direction) = direction {
            direction.write_to(session, initial, &mut state, false, outputs.at)?;
        }
        let analysis = Analysis::Dependence { with_tangents: direction.is_some() };
        let mut replay = Replay::new(&rollout.plan, analysis, state);
        let replayed = (0..rollout.plan.len())
            .try_for_each(|at| replay.advance(&mut session.engine, at, Question::Label(0)));
        session.engine.synchronise().and(replayed)?;

        let mut is_regular = true;
        for (k, field) in outputs.weights.fields(session, outputs.at)?.iter().enumerate() {
            for dual in [false, true] {
                let shadows = session.shadows(&replay.state, field, dual)?;
                outputs.weights.for_each_nonzero(
                    session,
                    &replay.state,
                    (k, field),
                    |c, cell| {
                        is_regular &= shadows.scalar(c, cell).to_i64() < SINGULAR.into();
                    },
                )?;
            }
        }
        Ok(is_regular)
    }
}

fn mark_moving(session: &mut Session, moving: &Seed, state: &mut State, at: Source) -> Result<()> {
    let (mut images, mark) = (FxHashMap::default(), Constant::from_i64(Type::I32, MOVING.into()));
    for (k, field) in moving.fields(session, at)?.iter().enumerate() {
        let mut image = match images.remove(&field.storage()) {
            Some(image) => image,
            None => session.blank(field.storage(), &shadow_layout(&field.layout))?,
        };
        moving.for_each_nonzero(session, state, (k, field), |component, cell| {
            image.layout.spot(component, cell).write(&mut image.bytes, mark);
        })?;
        images.insert(field.storage(), image);
    }
    for (storage, image) in images {
        let version = Version::new(session.engine.queue.upload(image.bytes)?);
        state.set(storage.shadows(false), Some(version));
    }
    Ok(())
}
