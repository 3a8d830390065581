//! The result of a sweep.

mod arithmetic;

use std::sync::{Arc, Weak};

use ndarray::ArrayD;

use super::{
    Guarded, Runtime, Snapshot,
    located::Located,
    rewinds::Start,
    session::{Mirror, Session},
};
use crate::{
    dsl::{AnyElement, AnyField, Field, Scalar},
    engine::State,
    error::Result,
    fields::{Node, Part, StorageId},
    ir::Source,
    plan::{Action, Operation},
};

/// The result of a sweep: an array for each parameter, or for each output of a [`jvp`](crate::Tape::jvp). It
/// stays on the device, and outlives its tape.
pub struct Derivative {
    pub(super) runtime: Runtime,
    /// Tells the session which derivative a mirror shows, and whether that has been dropped.
    pub(super) identity: Arc<()>,
    pub(super) results: Snapshot,
    /// The initial values of the parameters that the rollout wrote to.
    pub(super) overwritten: Snapshot,
    /// The number of its tape.
    pub(super) recording: u64,
}

impl Derivative {
    /// The array for `field`, in that field's shape. It has zeros for the cells that were inactive.
    #[track_caller]
    pub fn read<E: AnyElement>(&self, field: Field<E>) -> Result<ArrayD<E::Scalar>> {
        let session = &mut *self.runtime.session()?;
        let (field, result) = self.find(session, &field, Source::caller())?;
        session.synchronise()?;
        session.download(&field.plain(), &*result.hold()?)
    }

    /// The array for `field`, as a field that kernels can read. Each derivative has its own.
    ///
    /// Once this derivative has been dropped, the next that is asked for the same `field` may take
    /// the memory over, and using this handle is then an [`Error::FreedField`](crate::Error). So give
    /// it to a kernel as an argument, and the kernel serves every derivative.
    #[track_caller]
    pub fn field<E: AnyElement>(&self, field: Field<E>) -> Result<Field<E>> {
        let session = &mut *self.runtime.session()?;
        let located = session.locate(&field, Source::caller())?;
        let mirror = self.show(session, &located)?;
        Ok(field.counterpart(session.engine.registry.issue(mirror.field)))
    }

    /// A second handle to the same derivative.
    pub(super) fn share(&self) -> Self {
        Self {
            runtime: self.runtime.clone(),
            identity: self.identity.clone(),
            results: self.results.clone(),
            overwritten: self.overwritten.clone(),
            recording: self.recording,
        }
    }

    /// The fields that it has arrays for.
    pub(super) fn fields(&self) -> impl Iterator<Item = &Located> {
        self.results.0.iter().map(|(field, _)| field)
    }

    /// Puts the array for `field` into this derivative's mirror of it, and gives that mirror.
    pub(super) fn show(&self, session: &mut Session, field: &Located) -> Result<Located> {
        let (field, result) = self.find(session, field, field.at)?;
        let (mirror, result) = (self.mirror(session, &field)?, result.hold()?);
        let version = |storage: StorageId| result.get(storage.primal()).cloned();
        for (from, to) in session.counterparts(&field, &mirror) {
            session.perform(Action::Assign(to, version(from)))?;
        }
        if session.engine.registry.branch(field.storage()).is_some() {
            // A sweep leaves terms in the inactive cells, which must read as zeros.
            session.perform(Action::Assign(mirror.storage(), None))?;
            let raw = session.mirror(&mirror, Mirror::Staging);
            for known in self.fields().filter(|known| known.storage() == field.storage()) {
                let [raw, clean] = [&raw, &mirror].map(|of| known.in_storage_of(of));
                session.pass_through(&raw, version(field.storage()), Operation::Copy, &clean)?;
            }
        }
        Ok(mirror)
    }

    /// The mirror that already shows this derivative, or else one whose derivative has been dropped,
    /// or else a new one. Using one again spares an optimiser binding its kernels at each step.
    fn mirror(&self, session: &mut Session, field: &Located) -> Result<Located> {
        session.frames.refuse_in_graph("a derivative's field")?;
        let (shown, identity) =
            (session.shown.entry(field.storage()).or_default(), Arc::downgrade(&self.identity));
        if let Some(own) = shown.iter().position(|other| other.ptr_eq(&identity)) {
            return Ok(session.mirror(field, Mirror::Derivative(own)));
        }
        let number =
            shown.iter().position(|other| other.strong_count() == 0).unwrap_or(shown.len());
        shown.resize(shown.len().max(number + 1), Weak::new());
        shown[number] = identity;
        let mirror = session.mirror(field, Mirror::Derivative(number));
        session.reissue(&mirror);
        Ok(mirror)
    }

    /// Gives a parameter its initial value again, if the rollout overwrote it: that is the point at
    /// which the derivative was taken, and from which your own optimiser must step. If the active
    /// cells of a sparse one may have changed, it is put back as [`Runtime::restore`] does it.
    #[track_caller]
    pub fn rewind(&self, parameter: &dyn AnyField) -> Result<()> {
        let session = &mut *self.runtime.session()?;
        let (field, _) = self.find(session, parameter, Source::caller())?;
        self.put_back(session, &field)
    }

    /// Lets `update` step `parameters`, which are fields of scalars. One that the rollout overwrote is
    /// put back first, unless it has taken a step since the recording: steps add up.
    #[track_caller]
    pub(crate) fn step<T: Scalar>(
        &self,
        parameters: &[Field<T>],
        update: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let _hold = self.runtime.hold()?;
        let (mut session, at) = (self.runtime.session()?, Source::caller());
        let (mut fields, mut starts) = (Vec::new(), Vec::new());
        for parameter in parameters {
            let (field, _) = self.find(&session, parameter, at)?;
            let start = session.rewinds.start(
                &field,
                self.recording,
                self.initial(&field)?.as_ref(),
                &session.state,
            );
            if start == Start::Lost {
                let reason = "it has been overwritten since this gradient was recorded or last stepped by, so the \
                              point to step from is lost; rewind the tape that did so, or record again";
                return Err(session.invalid(&field, reason));
            }
            fields.push(field);
            starts.push(start);
        }
        for (field, _) in
            fields.iter().zip(starts).filter(|(_, start)| *start == Start::InitialValue)
        {
            self.put_back(&mut session, field)?;
        }
        drop(session);
        update()?;
        let Session { rewinds, state, .. } = &mut *self.runtime.session()?;
        fields.iter().for_each(|field| rewinds.note_step(field, state));
        Ok(())
    }

    /// The contents at the start of the recording, of a parameter that it overwrote.
    fn initial(&self, field: &Located) -> Result<Option<State>> {
        let found = self.overwritten.0.iter().find(|(known, _)| known.overlaps(field));
        found.map(|(_, saved)| Ok(saved.hold()?.clone())).transpose()
    }

    fn put_back(&self, session: &mut Session, field: &Located) -> Result<()> {
        let Some(saved) = &self.initial(field)? else { return Ok(()) };
        // Another optimiser may have stepped a field that shares the structure.
        if session.has_structure_of(saved, field) {
            return session.assign(field, saved.get(field.storage().primal()).cloned());
        }
        session.restore(field, saved)
    }

    fn find(
        &self,
        session: &Session,
        field: &dyn AnyField,
        at: Source,
    ) -> Result<(Located, &Guarded<State>)> {
        let fields: Vec<_> = self.fields().cloned().collect();
        let complaint = "this derivative has nothing for it; name it among the parameters of \
                         `record`, or the outputs of `jvp`";
        let field = session.locate_among(field, &fields, at, complaint)?;
        let found = self.results.0.iter().find(|(known, _)| known.storage() == field.storage());
        Ok((field, &found.expect("the field is among the results").1))
    }
}

impl Session {
    /// Pairs the storages of a field's structure and values with those of a `Mirror::Derivative`.
    fn counterparts(&self, field: &Located, mirror: &Located) -> Vec<(StorageId, StorageId)> {
        let branch = self.engine.registry.branch(field.storage());
        let structure =
            branch.iter().flat_map(Node::storages).filter(|(part, _)| *part != Part::Cells);
        let own = structure.map(|(_, storage)| storage).chain([field.storage()]);
        own.zip(self.companions(mirror)).collect()
    }
}
