//! Runs the sweeps behind a derivative, and makes sure that what they give is finite and meant.

mod batches;

use std::sync::Arc;

use super::{
    Derivative, Guarded, Seed, Snapshot, located::Located, refusals::Outputs, session::Session,
    tape_state::TapeState,
};
use crate::{
    ad::Products,
    compile::Mode,
    engine::State,
    error::{Error, Result},
    fields::{Part, StorageKey},
    ir::{ComponentSet, Source},
    plan::{Action, Operation},
    tape::{Rollout, Sweep},
};

const NO_PARAMETER: &str = "it is not among the parameters of the recording";

/// What a sweep starts from, and which fields' derivatives it is after.
pub struct Request<'a> {
    pub direction: Option<&'a Seed>,
    pub weights: Option<&'a Seed>,
    pub results: &'a [Located],
    pub at: Source,
}

impl TapeState {
    pub(super) fn differentiate(&self, request: &Request) -> Result<Derivative> {
        let (session, at) = (&mut *self.runtime.session()?, request.at);
        let outputs = &self.admit(session, request)?;
        if let Some(direction) = request.direction
            && let Some(factor) = self.scale_for(session, direction, at)?
        {
            let longer = Request { direction: Some(&direction.times(factor)), ..*request };
            match self.sweeps_for(session, &longer, outputs) {
                // The direction as it was given may not overflow.
                Err(Error::NotFinite { culprit: None, .. }) => {}
                outcome => return outcome?.scaled(session, factor.recip(), at),
            }
        }
        self.sweeps_for(session, request, outputs)
    }

    /// Refuses a request that the rollout cannot answer. Gives the fields whose final values it is about.
    fn admit(&self, session: &mut Session, request: &Request) -> Result<Vec<Located>> {
        let at = request.at;
        session.frames.refuse_in_any("a derivative of a tape", at)?;
        let moved = request.direction.map(|seed| seed.fields(session, at)).transpose()?;
        for field in moved.iter().flatten() {
            session.check_among(field, &self.parameters, NO_PARAMETER)?;
        }
        let weighted = request.weights.map(|seed| seed.fields(session, at)).transpose()?;
        let outputs = weighted.as_deref().unwrap_or(request.results);
        for output in outputs {
            let registry = &session.engine.registry;
            self.leftovers.refuse(output.storage(), output.component_set(), registry)?;
            self.require_recorded(session, output, weighted.is_some())?;
        }
        for parameter in moved.as_ref().filter(|_| weighted.is_none()).unwrap_or(&self.parameters) {
            self.refuse_overwritten(session, parameter, outputs)?;
        }
        Ok(outputs.into())
    }

    fn sweeps_for(
        &self,
        session: &mut Session,
        request: &Request,
        outputs: &[Located],
    ) -> Result<Derivative> {
        let (adjoints, tangents) = (request.weights.is_some(), request.direction.is_some());
        let plain = Mode { adjoints, tangents, ..Mode::REVERSE };
        let attempt = |session: &mut Session, request: &Request| match self
            .plain_sweep(session, request, outputs, plain)
        {
            Err(failure @ (Error::NotFinite { .. } | Error::NotDifferentiable { .. })) => {
                self.recover(session, request, outputs, plain, failure)
            }
            outcome => outcome,
        };
        let results = attempt(session, request)?;
        if let Some(weights) = request.weights {
            self.refuse_cancellation(session, &results, |session, factor| {
                attempt(session, &Request { weights: Some(&weights.times(factor)), ..*request })
            })?;
        }
        Ok(self.derivative(session, results))
    }

    /// The fast way, which fails at the first sign of trouble.
    fn plain_sweep(
        &self,
        session: &mut Session,
        request: &Request,
        outputs: &[Located],
        mode: Mode,
    ) -> Result<Snapshot> {
        self.queue_checks_of_values(session, outputs, request.at)?;
        self.checked_sweep(session, request, mode)
    }

    /// The next wait fails if the rollout has ended with a NaN, or with an output that is not finite.
    fn queue_checks_of_values(
        &self,
        session: &mut Session,
        outputs: &[Located],
        at: Source,
    ) -> Result<()> {
        for output in outputs {
            queue_check(session, Operation::CheckFinite, output, &self.end)?;
        }
        // In smooth arithmetic, a NaN that the outputs depend on reaches them.
        let Rollout { steps, plan, .. } = &*self.rollout.borrow();
        if !steps.iter().any(|step| step.can_hide_nan())
            && !plan.bodies().any(|action| matches!(action, Action::Solve(_)))
        {
            return Ok(());
        }
        // The sweep watches for a hidden NaN only in the values that have a derivative.
        let mut state = self.rollout.borrow().written.clone();
        for (&storage, &active) in &self.rollout.borrow().active {
            state
                .entry(storage)
                .and_modify(|written| *written = written.union(active))
                .or_insert(active);
        }
        for (storage, components) in state {
            let floats = session.engine.registry.floats(storage).intersection(components);
            if floats != ComponentSet::EMPTY
                && let Some(first) = session.scalar_field(storage, 0, at)
            {
                queue_check(session, Operation::CheckForNan(floats), &first, &self.end)?;
            }
        }
        Ok(())
    }

    /// The failure may come from a NaN or a singular point that the outputs do not depend on.
    fn recover(
        &self,
        session: &mut Session,
        request: &Request,
        outputs: &[Located],
        plain: Mode,
        failure: Error,
    ) -> Result<Snapshot> {
        let (all_outputs, all_parameters) =
            (Seed::irregular(outputs), Seed::irregular(&self.parameters));
        let is_scalar = |field: &Located| field.shape().iter().all(|&len| len == 1);
        let used = Outputs {
            weights: request.weights.unwrap_or(&all_outputs),
            allows_infinity: !plain.adjoints && !outputs.iter().all(is_scalar),
            at: request.at,
        };
        match self.refuse_not_finite(session, &used, true) {
            // A comparison may be meant to mask missing data, unless that depends on the parameters.
            Err(Error::NotFinite { culprit: Some(culprit), .. }) if culprit.is_data => {
                self.refuse_not_finite(session, &used, false)?
            }
            outcome => outcome?,
        }

        let guarded = Mode { products: Products::Guarded, ..plain };
        let refusal = match failure {
            Error::NotFinite { .. } => match self.guarded_sweep(session, request, outputs, guarded)
            {
                Err(refusal @ Error::NotDifferentiable { .. }) => refusal,
                outcome => return outcome,
            },
            refusal => refusal,
        };
        let moving = request.direction.filter(|_| !plain.adjoints).unwrap_or(&all_parameters);
        let direction = request.direction.filter(|_| plain.adjoints);
        // If the analysis itself fails, the refusal stands.
        if !self.avoids_singular_points(session, &used, moving, direction).unwrap_or(false) {
            let is_fused = self.rollout.borrow().fused.is_some();
            return if is_fused {
                self.guarded_sweep(session, request, outputs, guarded)
            } else {
                Err(refusal)
            };
        }
        let ignoring = Mode { ignores_singular_points: true, ..guarded };
        self.guarded_sweep(session, request, outputs, ignoring)
    }

    fn guarded_sweep(
        &self,
        session: &mut Session,
        request: &Request,
        outputs: &[Located],
        mode: Mode,
    ) -> Result<Snapshot> {
        let results = self.traced_sweep(session, request, mode)?;
        if !mode.tangents {
            // Guarded adjoints take any product of zero and infinity for zero. Tangents tell
            // whether that was right: they stay infinite where it hid a limit.
            let direction = Some(&Seed::irregular(&self.parameters));
            let forward = Request { direction, weights: None, results: outputs, at: request.at };
            self.traced_sweep(session, &forward, Mode { adjoints: false, tangents: true, ..mode })?;
        }
        Ok(results)
    }

    /// Whether the rollout changed the field's values, or which of its cells are active.
    pub(super) fn was_written(&self, session: &Session, field: &Located) -> bool {
        let written = &self.rollout.borrow().written;
        let structure = session.engine.registry.branch(field.storage()).map(|b| b.storages());
        let mut structure =
            structure.into_iter().flatten().filter(|(part, _)| *part != Part::Cells);
        written.get(&field.storage()).is_some_and(|set| set.intersects(field.component_set()))
            || structure
                .any(|(_, part)| written.get(&part).is_some_and(|&set| set != ComponentSet::EMPTY))
    }

    /// If the result is not finite, the sweep is run once more to find the cause.
    fn traced_sweep(
        &self,
        session: &mut Session,
        request: &Request,
        mode: Mode,
    ) -> Result<Snapshot> {
        let outcome = self.checked_sweep(session, request, mode);
        let Err(Error::NotFinite { field, .. }) = outcome else { return outcome };
        let origin = match self.checked_sweep(session, request, Mode { traced: true, ..mode }) {
            Err(Error::NotFinite { origin, .. }) => origin,
            outcome => outcome.map(|_| None)?,
        };
        Err(Error::NotFinite { field, origin, culprit: None })
    }

    /// Waits for a sweep, and refuses the first of its results that is not finite.
    fn checked_sweep(
        &self,
        session: &mut Session,
        request: &Request,
        mode: Mode,
    ) -> Result<Snapshot> {
        let checked = self.sweep(session, request, mode).and_then(|results| {
            let check = |session: &mut Session, results: &[(Located, Arc<Guarded<State>>)]| {
                for (field, state) in results {
                    queue_check(session, Operation::CheckFinite, field, &*state.hold()?)?;
                }
                session.engine.synchronise()
            };
            match check(session, &results.0) {
                Err(Error::NotFinite { origin, culprit, .. }) => {
                    // One wait has served all the results. Only now does it matter which is at fault.
                    let at_fault = results.0.chunks(1).find(|one| check(session, one).is_err());
                    let at_fault = at_fault.unwrap_or(&results.0).first();
                    let field = at_fault.map(|(field, _)| session.name(field)).unwrap_or_default();
                    return Err(Error::NotFinite { field, origin, culprit });
                }
                outcome => outcome?,
            }
            Ok(results)
        });
        // No fault of a sweep that ended early may be left for the next wait to find.
        session.engine.synchronise().and(checked)
    }

    fn sweep(&self, session: &mut Session, request: &Request, mode: Mode) -> Result<Snapshot> {
        let Rollout { plan, fused, sweep: recorded, .. } = &mut *self.rollout.borrow_mut();
        // The sweeps that look into a failure must name the user's kernels.
        let plan = fused.as_ref().filter(|_| mode.products == Products::Plain).unwrap_or(plan);
        let second_order = (mode.adjoints && mode.tangents).then(|| plan.to_second_order());
        let plan = second_order.as_deref().unwrap_or(plan);
        let (mut state, mut own) = (State::default(), None);
        if mode != Mode::REVERSE {
            state = recorded.initial().clone();
            if let Some(direction) = request.direction {
                direction.write_to(session, recorded.initial(), &mut state, false, request.at)?;
            }
            recorded.make_room(mode);
            let sweep = own.insert(Sweep::new(mode, state.clone(), recorded.budget()));
            sweep.extend(&mut session.engine, &mut state, plan, true, true)?;
        }
        let mut structure = session.structure(if own.is_some() { &state } else { &self.end });
        if let Some(weights) = request.weights {
            state = State::default();
            weights.write_to(session, &structure, &mut state, true, request.at)?;
            structure = session.structure(recorded.initial());
            own.as_mut().unwrap_or(recorded).reverse(&mut session.engine, plan, &mut state)?;
        }
        let result = |field: &Located| {
            let key = StorageKey {
                storage: field.storage(),
                adjoint: mode.adjoints,
                dual: mode.tangents,
            };
            let mut result = session.excerpt(&structure, field);
            result.set(field.storage().primal(), state.get(key).cloned());
            (field.plain(), self.runtime.guard(result).into())
        };
        Ok(Snapshot(request.results.iter().map(result).collect()))
    }

    fn derivative(&self, session: &Session, results: Snapshot) -> Derivative {
        let rollout = self.rollout.borrow();
        let initial = |field: &Located| {
            (
                field.clone(),
                self.runtime.guard(session.excerpt(rollout.sweep.initial(), field)).into(),
            )
        };
        let overwritten = Snapshot(
            self.parameters
                .iter()
                .filter(|field| self.was_written(session, field))
                .map(initial)
                .collect(),
        );
        Derivative {
            runtime: self.runtime.clone(),
            identity: Default::default(),
            results,
            overwritten,
            recording: self.number,
        }
    }
}

/// Queues a check of what the field holds in `state`.
fn queue_check(
    session: &mut Session,
    check: Operation,
    field: &Located,
    state: &State,
) -> Result<()> {
    if state.get(field.storage().primal()).is_none() {
        return Ok(());
    }
    session.run_builtin_on(&mut session.excerpt(state, field), check, field, &[])
}
