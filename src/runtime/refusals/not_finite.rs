//! Refuses outputs that are not finite, or that depend on state that became NaN, and finds the
//! launch, the line and the element where that began.

use super::Outputs;
use crate::{
    ad::{Blame, BlameSite, Question, Sites},
    compile::Analysis,
    engine::State,
    error::{Culprit, Error, Result},
    fields::StorageId,
    ir::{AccessKind, ComponentSet, Source},
    plan::{Action, RolledPlan},
    runtime::{session::Session, tape_state::TapeState},
    tape::Replay,
};

struct Search<'a> {
    session: &'a mut Session,
    actions: &'a RolledPlan,
    initial: &'a State,
    analysis: Analysis,
    outputs: &'a Outputs<'a>,
}

/// A scalar in the buffer of a storage.
#[derive(Clone, Copy)]
struct StoredScalar {
    storage: StorageId,
    component: usize,
    cell: usize,
}

/// The worst that a replay has found in the outputs.
struct Finding {
    output: String,
    blame: Blame,
    /// `None` if nonsense steered a launch, and was followed no further.
    scalar: Option<StoredScalar>,
}

/// The position of a launch among the actions, and a line of it.
type LaunchLine = (usize, Source);

impl TapeState {
    pub(in crate::runtime) fn refuse_not_finite(
        &self,
        session: &mut Session,
        outputs: &Outputs,
        watches_all: bool,
    ) -> Result<()> {
        let (rollout, analysis) = (self.rollout.borrow(), Analysis::Blame { watches_all });
        let (actions, initial) = (&rollout.plan, rollout.sweep.initial());
        let mut search = Search { session, actions, initial, analysis, outputs };
        // The earliest launch has the greatest label, and wins.
        let Some(finding) = search.ask(|at| Question::Label(actions.len() - at))? else {
            return Ok(());
        };
        let (origin, mut culprit) = match (finding.blame.answer(), finding.scalar) {
            (0, Some(scalar)) => search.explain_contents(scalar, None)?,
            (label, _) => search.explain_launch(actions.len() - label.max(1))?,
        };
        let origin = origin.map(|(position, at)| {
            let kernel = actions.get(position).name();
            let own = actions
                .counted(0..position + 1)
                .filter(|(action, _)| starts_launch(action) && action.name() == kernel);
            culprit.launch = own.map(|(_, count)| count).sum::<usize>().saturating_sub(1);
            (kernel.to_string(), at)
        });
        Err(Error::NotFinite { field: finding.output, origin, culprit: Some(culprit.into()) })
    }
}

impl<'a> Search<'a> {
    fn replay(&self) -> Replay<'a> {
        Replay::new(self.actions, self.analysis, self.initial.clone())
    }

    /// Replays the rollout with a question for the launch at each position.
    fn ask(&mut self, question: impl Fn(usize) -> Question) -> Result<Option<Finding>> {
        let (mut replay, session) = (self.replay(), &mut *self.session);
        for position in 0..self.actions.len() {
            replay.advance(&mut session.engine, position, question(position))?;
        }
        let Outputs { weights, allows_infinity, at } = *self.outputs;
        let (fields, verdict) =
            (weights.fields(session, at)?, replay.verdict(&mut session.engine)?);
        let mut worst = fields.first().filter(|_| verdict != 0).map(|first| Finding {
            output: session.name(first),
            blame: Blame(verdict),
            scalar: None,
        });
        for (k, field) in fields.iter().enumerate() {
            let (storage, output) = (field.storage(), session.name(field));
            let values = session.image(&replay.state, storage, &field.layout)?;
            let shadows = session.shadows(&replay.state, field, false)?;
            weights.for_each_nonzero(session, &replay.state, (k, field), |component, cell| {
                let value = values.scalar(component, cell).to_f64();
                let blame = Blame(shadows.scalar(component, cell).to_i64() as i32);
                let is_wrong =
                    blame.is_hidden() || value.is_nan() || value.is_infinite() && !allows_infinity;
                if is_wrong && worst.as_ref().is_none_or(|worst| blame > worst.blame) {
                    let scalar = Some(StoredScalar { storage, component, cell });
                    worst = Some(Finding { output: output.clone(), blame, scalar });
                }
            })?;
        }
        Ok(worst)
    }

    /// The answer to a question for one launch. It is zero if this device does not repeat its sums
    /// exactly, and the replay went another way.
    fn ask_launch(&mut self, position: usize, question: Question) -> Result<usize> {
        let finding = self.ask(|at| if at == position { question } else { Question::Label(0) })?;
        Ok(finding.map_or(0, |finding| finding.blame.answer()))
    }

    fn explain_launch(&mut self, position: usize) -> Result<(Option<LaunchLine>, Culprit)> {
        let Action::Launch(step, _) = &*self.actions.get(position) else {
            unreachable!("only launches give labels")
        };
        let (sites, answer) = (Sites::of(&step.task), self.ask_launch(position, Question::Sites)?);
        let [operation, access] = sites.decode(answer);
        let operation = operation.unwrap_or(sites.last());
        let (origin, is_data) = ((position, operation.at), operation.is_argument);
        let mut culprit = Culprit { is_data, ..Culprit::default() };
        if let Some(BlameSite { access: Some((to, touch)), .. }) = access
            && let Some(cell) = self.ask_launch(position, Question::Cell(answer))?.checked_sub(1)
        {
            let scalar =
                StoredScalar { storage: step.storages[to.slot], component: to.index, cell };
            if touch == AccessKind::Load {
                return self.explain_contents(scalar, Some(origin));
            }
            let mut replay = self.replay();
            // The cells of a sparse field become active only with the launch's later actions.
            let end =
                (position + 1..self.actions.len()).find(|&at| starts_launch(&self.actions.get(at)));
            for position in 0..end.unwrap_or(self.actions.len()) {
                replay.advance(&mut self.session.engine, position, Question::Label(0))?;
            }
            culprit.element = self.element(&replay.state, scalar)?;
        }
        Ok((Some(origin), culprit))
    }

    /// No operation has been blamed for the scalar that `reader` loads, or that the rollout ends with.
    /// So it came in with the data, or a kernel stored a constant there, or a sum overflowed.
    fn explain_contents(
        &mut self,
        scalar: StoredScalar,
        reader: Option<LaunchLine>,
    ) -> Result<(Option<LaunchLine>, Culprit)> {
        let place = (scalar.storage, ComponentSet::from_iter([scalar.component]));
        let (mut replay, mut writer) = (self.replay(), None);
        let end = reader.map_or(self.actions.len(), |(position, _)| position);
        for (position, action) in self.actions.iter().take(end).enumerate() {
            let write = match &*action {
                Action::Launch(step, _) => {
                    step.first_access(place, |touch| touch != AccessKind::Load)
                }
                Action::Assign(storage, _) if *storage == scalar.storage => writer.take().and(None),
                _ => None,
            };
            let before = write.map(|_| replay.state.only([scalar.storage]));
            replay.advance(&mut self.session.engine, position, Question::Label(0))?;
            if let Some((at, before)) = write.zip(before)
                && self.is_finite(&replay, &before, scalar)?
            {
                let stays = self.is_finite(&replay, &replay.state, scalar)?;
                writer = (!stays).then_some((position, at));
            }
        }
        let element = self.element(&replay.state, scalar)?;
        Ok((writer.or(reader), Culprit { element, is_data: writer.is_none(), launch: 0 }))
    }

    fn is_finite(&mut self, replay: &Replay, state: &State, scalar: StoredScalar) -> Result<bool> {
        let StoredScalar { storage, component, cell } = scalar;
        let Some((version, layout)) = state.get(storage.primal()).zip(replay.layout(storage))
        else {
            return Ok(true);
        };
        Ok(self.session.engine.read_scalar(version, layout, component, cell)?.to_f64().is_finite())
    }

    /// The name of the scalar's field and its coordinates, unless the field is gone or internal.
    fn element(
        &mut self,
        state: &State,
        scalar: StoredScalar,
    ) -> Result<Option<(String, Vec<i32>)>> {
        let found = self.session.scalar_field(scalar.storage, scalar.component, self.outputs.at);
        let Some(field) = found else { return Ok(None) };
        let node = self.session.engine.registry.node(scalar.storage);
        let (axes, mut position) = (field.layout.axes(), None);
        match node {
            Some(node) => self.session.for_each_active(state, &node, &field, &mut |at, cell| {
                if cell == scalar.cell {
                    position = Some(at.to_vec());
                }
            })?,
            None => {
                let along = |axis| scalar.cell / field.layout.cells_per_step(axis) % axes[axis].len;
                position = Some((0..axes.len()).map(along).collect());
            }
        }
        Ok(position.map(|position| {
            let coordinates = position.iter().zip(axes).map(|(&at, axis)| axis.start + at as i32);
            (self.session.name(&field), coordinates.collect())
        }))
    }
}

fn starts_launch(action: &Action) -> bool {
    matches!(action, Action::Launch(step, _) if step.is_first)
}
