//! Takes the derivatives for many seeds in few sweeps.
//!
//! A batched sweep is the plain one, and fails as that does at the first sign of trouble. Each seed then
//! gets the sweeps of its own that find out whether the trouble matters.

use super::{Request, queue_check};
use crate::{
    compile::Mode,
    engine::State,
    error::{Error, Result},
    fields::{StorageId, StorageKey},
    ir::{ComponentSet, Source},
    plan::Operation,
    runtime::{
        Derivative, Seed, Snapshot, located::Located, session::Session, tape_state::TapeState,
    },
    tape::{Stacker, can_batch, sweep_tangents},
};

/// Fewer seeds than this would leave most lanes idle.
const LEAST_WIDTH: usize = 4;
const MOST_WIDTH: usize = 256;
/// For all the derivatives of one sweep. Those of larger fields fill the device one at a time.
const MOST_BYTES: usize = 32 << 20;

impl TapeState {
    /// The requests are all for tangents or all for adjoints, and have the same results.
    pub(in crate::runtime) fn differentiate_all(
        &self,
        requests: &[Request],
    ) -> Result<Vec<Derivative>> {
        let sweeps = requests.len().div_ceil(self.widest_batch()?.clamp(1, MOST_WIDTH));
        let (width, mut all) = (requests.len().div_ceil(sweeps.max(1)).max(1), Vec::new());
        let mut is_batched = width >= LEAST_WIDTH;
        for batch in requests.chunks(width) {
            if is_batched {
                match self.differentiate_batch(batch, width) {
                    Ok(Some(derivatives)) => {
                        all.extend(derivatives);
                        continue;
                    }
                    Ok(None) | Err(Error::NotFinite { .. } | Error::NotDifferentiable { .. }) => {}
                    Err(other) => return Err(other),
                }
                is_batched = false;
            }
            for request in batch {
                all.push(self.differentiate(request)?);
            }
        }
        Ok(all)
    }

    /// Zero if a derivative has a tree, which cannot get another axis.
    fn widest_batch(&self) -> Result<usize> {
        let (session, rollout) = (self.runtime.session()?, self.rollout.borrow());
        let (registry, mut bytes) = (&session.engine.registry, 0usize);
        for (&storage, _) in rollout.active.iter().filter(|(_, set)| **set != ComponentSet::EMPTY) {
            if registry.node(storage).is_some() {
                return Ok(0);
            } else if let Some(field) = session.scalar_field(storage, 0, Source::caller()) {
                bytes = bytes.saturating_add(field.layout.plain().bytes());
            }
        }
        Ok(MOST_BYTES / bytes.max(1))
    }

    /// `None` if the seeds must be taken one by one.
    fn differentiate_batch(
        &self,
        batch: &[Request],
        width: usize,
    ) -> Result<Option<Vec<Derivative>>> {
        let session = &mut *self.runtime.session()?;
        let adjoints = batch[0].weights.is_some();
        let mode = Mode { adjoints, tangents: !adjoints, ..Mode::REVERSE };
        let (mut outputs, mut seeded) = (Vec::new(), Vec::new());
        for request in batch {
            let fields = seed_of(request).fields(session, request.at)?;
            let known = |field: &Located| seeded.contains(&(field.field, field.components()));
            if outputs.is_empty() || !fields.iter().all(known) {
                outputs.extend(self.admit(session, request)?);
                seeded.extend(fields.iter().map(|field| (field.field, field.components())));
            }
        }
        let rollout = self.rollout.borrow();
        let (plan, sweep) = (rollout.swept(), &rollout.sweep);
        let is_in_tree = |storage| session.engine.registry.node(storage).is_some();
        if seeded.iter().any(|(field, _)| is_in_tree(field.storage))
            || batch[0].results.iter().any(|field| is_in_tree(field.storage()))
            || adjoints && !sweep.has_kept_all(plan)
            || !adjoints && self.has_large_parameter(session)?
            || !can_batch(&mut session.engine, plan, mode, width)?
        {
            return Ok(None);
        }
        let results = self
            .queue_checks_of_values(session, &outputs, batch[0].at)
            .and_then(|()| self.sweep_batch(session, batch, (mode, width)));
        let results = session.engine.synchronise().and(results)?;
        Ok(Some(results.into_iter().map(|results| self.derivative(session, results)).collect()))
    }

    /// Queues the sweep, and a check that its results are finite.
    fn sweep_batch(
        &self,
        session: &mut Session,
        batch: &[Request],
        (mode, width): (Mode, usize),
    ) -> Result<Vec<Snapshot>> {
        let rollout = self.rollout.borrow();
        let (plan, sweep) = (rollout.swept(), &rollout.sweep);
        let key = |storage: StorageId| StorageKey {
            storage,
            adjoint: mode.adjoints,
            dual: mode.tangents,
        };
        let mut state = if mode.adjoints { State::default() } else { sweep.initial().clone() };
        let (mut stacker, no_trees) = (Stacker::new(width), State::default());
        for (number, request) in batch.iter().enumerate() {
            let (seed, mut own) = (seed_of(request), State::default());
            seed.write_to(session, &no_trees, &mut own, mode.adjoints, request.at)?;
            for field in seed.fields(session, request.at)? {
                let (key, layout) = (key(field.storage()), field.layout.plain());
                let both = [own.take(key), state.take(key)];
                state.set(key, stacker.insert(&mut session.engine, &layout, both, number)?);
            }
        }
        match mode.adjoints {
            true => sweep.reverse_batch(&mut session.engine, plan, &mut state, width)?,
            false => sweep_tangents(&mut session.engine, &mut state, plan, (mode, width))?,
        }

        let mut all = Vec::new();
        for (number, request) in batch.iter().enumerate() {
            let mut results = Vec::new();
            for field in request.results.iter().map(|field| field.plain()) {
                let batched = state.get(key(field.storage())).cloned();
                let own = stacker.extract(&mut session.engine, &field.layout, batched, number)?;
                let mut result = State::default();
                result.set(field.storage().primal(), own);
                queue_check(session, Operation::CheckFinite, &field, &result)?;
                results.push((field, self.runtime.guard(result).into()));
            }
            all.push(Snapshot(results));
        }
        Ok(all)
    }
}

fn seed_of<'a>(request: &Request<'a>) -> &'a Seed {
    request.weights.or(request.direction).expect("a sweep starts from a seed")
}
