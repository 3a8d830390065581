//! Refuses a parameter that is overwritten before it is read. Its derivative would be zero, since
//! it is taken by the value at the start of the recording, and that is not what anyone meant.

use crate::{
    ad::Question,
    compile::Analysis,
    error::Result,
    ir::AccessKind,
    plan::Action,
    runtime::{located::Located, session::Session, tape_state::TapeState},
    tape::Replay,
};

impl TapeState {
    pub(in crate::runtime) fn refuse_overwritten(
        &self,
        session: &mut Session,
        parameter: &Located,
        outputs: &[Located],
    ) -> Result<()> {
        let Some(writer) = self.first_writer(parameter) else { return Ok(()) };
        let is_output = outputs.iter().any(|output| output.overlaps(parameter));
        if !self.loses_initial_values(session, parameter, is_output)? {
            return Ok(());
        }
        let reason = format!(
            "it is a parameter, but {writer} overwrites it before anything reads it, so the \
             derivative by its initial value is zero; set it before `record`, or leave it out of \
             the parameters"
        );
        Err(session.invalid(parameter, reason))
    }

    /// What sets some of the parameter before any of it is read, if anything does.
    fn first_writer(&self, parameter: &Located) -> Option<String> {
        let (rollout, place) =
            (self.rollout.borrow(), (parameter.storage(), parameter.component_set()));
        rollout.written.get(&place.0).filter(|written| written.intersects(place.1))?;
        for action in rollout.plan.bodies() {
            match action {
                Action::Launch(step, _) if step.first_access(place, is_read).is_some() => break,
                Action::Launch(step, _) => {
                    if let Some(at) = step.first_access(place, |touch| touch == AccessKind::Store) {
                        return Some(format!("`{}` at {at}", step.kernel));
                    }
                }
                Action::Assign(storage, _) if *storage == place.0 => {
                    return Some("the host".into());
                }
                // The guess is read, and the derivative by it is rightly zero.
                Action::Solve(equation) if equation.unknown == place.0 => break,
                _ => {}
            }
        }
        None
    }

    /// Whether some scalars are overwritten, and none of the others is read or ends in an output. A
    /// rollout that only sets a boundary is cleared by the first launch that reads the rest.
    fn loses_initial_values(
        &self,
        session: &mut Session,
        parameter: &Located,
        is_output: bool,
    ) -> Result<bool> {
        let (rollout, place) =
            (self.rollout.borrow(), (parameter.storage(), parameter.component_set()));
        let analysis = Analysis::Overwrites(place.0, place.1);
        let mut replay = Replay::new(&rollout.plan, analysis, rollout.sweep.initial().clone());
        for (position, action) in rollout.plan.iter().enumerate() {
            let reads = match &*action {
                Action::Assign(storage, _) if *storage == place.0 => return Ok(true),
                Action::Solve(equation) if equation.unknown == place.0 => return Ok(false),
                Action::Launch(step, _) => step.first_access(place, is_read).is_some(),
                _ => false,
            };
            replay.advance(&mut session.engine, position, Question::Label(0))?;
            if reads && replay.verdict(&mut session.engine)? != 0 {
                return Ok(false);
            }
        }
        let shadows = session.shadows(&replay.state, parameter, false)?;
        let (mut some_are_lost, mut some_remain) = (false, false);
        session.for_each_scalar(&replay.state, parameter, |_, component, cell| {
            match shadows.scalar(component, cell).to_i64() {
                0 => some_remain = true,
                _ => some_are_lost = true,
            }
        })?;
        Ok(some_are_lost && !(is_output && some_remain))
    }
}

fn is_read(touch: AccessKind) -> bool {
    matches!(touch, AccessKind::Load | AccessKind::FetchAdd)
}
