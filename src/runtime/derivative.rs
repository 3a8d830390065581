//! Derivatives of a recorded rollout: what they start from, how they are swept, and their results.

use std::cell::RefCell;

use ndarray::{Array2, ArrayD, ArrayRef, Dimension};
use rustc_hash::FxHashMap;

use super::{
    Runtime, Snapshot,
    builtin::Operation,
    rule::Leftovers,
    session::{Located, Mirror, Session},
    transfer::pack,
};
use crate::{
    ad::Products,
    dsl::{AnyField, Element, Field, Real, Scalar},
    engine::{State, Version},
    error::{Error, Result},
    fields::{StorageId, StorageKey},
    ir::{Constant, Source},
    tape::{Action, Arguments, Mode, Rollout, Sweep, TapeStats},
};

const NO_PARAMETER: &str = "it is not among the parameters of the recording";

/// An array for each of some fields: the direction of a [`Tape::jvp`] or a [`Tape::hvp`], or the
/// weights of a [`Tape::vjp`]. Other fields count as zero.
#[derive(Default)]
pub struct Seed(Vec<(Box<dyn AnyField>, Vec<usize>, Vec<Constant>)>);

impl Seed {
    /// A seed for one field, from an array of its [`shape`](Runtime::shape).
    pub fn new<E: Element<Scalar: Real>>(
        field: Field<E>,
        values: &ArrayRef<E::Scalar, impl Dimension>,
    ) -> Self {
        Self::default().and(field, values)
    }

    /// The seed with one more field.
    pub fn and<E: Element<Scalar: Real>>(
        mut self,
        field: Field<E>,
        values: &ArrayRef<E::Scalar, impl Dimension>,
    ) -> Self {
        let scalars = values.iter().map(|value| value.constant()).collect();
        self.0.push((Box::new(field), values.shape().to_vec(), scalars));
        self
    }

    fn fields(&self, session: &Session, at: Source) -> Result<Vec<Located>> {
        self.0.iter().map(|(field, ..)| session.locate(&**field, at)).collect()
    }

    /// Puts the arrays into the adjoints of their fields, or else into the duals.
    fn plant(
        &self,
        session: &mut Session,
        state: &mut State,
        adjoint: bool,
        at: Source,
    ) -> Result<()> {
        let mut storages = FxHashMap::<StorageId, Vec<u8>>::default();
        for (field, (_, shape, scalars)) in self.fields(session, at)?.iter().zip(&self.0) {
            session.check_shape(field, shape)?;
            let bytes =
                storages.entry(field.storage()).or_insert_with(|| vec![0; field.layout.bytes()]);
            pack(field, scalars.iter().copied(), bytes);
        }
        for (storage, bytes) in storages {
            let version = Version::new(session.engine.queue.upload(bytes)?);
            state.set(StorageKey { storage, adjoint, dual: !adjoint }, Some(version));
        }
        Ok(())
    }
}

/// A recorded rollout, from [`Runtime::record`].
///
/// It holds on to all that it needs, so its derivatives can be taken any number of times, and are
/// those of the rollout as recorded whatever happens to the fields in between. Taking one changes no
/// field. A derivative that is not finite is an error.
pub struct Tape {
    runtime: Runtime,
    parameters: Vec<Located>,
    origin: Origin,
    leftovers: Leftovers,
    rollout: RefCell<Rollout>,
}

/// What a recording starts from, beside the contents of the fields.
pub(super) struct Origin {
    /// The number of storages that existed.
    pub storages: usize,
    pub random_state: u64,
}

/// What a sweep starts from, and which fields' derivatives it is after.
struct Request<'a> {
    direction: Option<&'a Seed>,
    weights: Option<&'a Seed>,
    results: &'a [Located],
    at: Source,
}

impl Tape {
    pub(super) fn new(
        runtime: Runtime,
        parameters: Vec<Located>,
        origin: Origin,
        leftovers: Leftovers,
        rollout: Rollout,
    ) -> Self {
        Self { runtime, parameters, origin, leftovers, rollout: rollout.into() }
    }

    /// The gradient of the final value of `loss`, a field of one element, for every parameter.
    #[track_caller]
    pub fn gradient<T: Real>(&self, loss: Field<T>) -> Result<Derivative> {
        self.vjp(&self.unit_weight(loss)?)
    }

    /// The gradient of the sum of the fields' final values, each scalar times its weight.
    #[track_caller]
    pub fn vjp(&self, weights: &Seed) -> Result<Derivative> {
        let (results, at) = (&self.parameters, Source::caller());
        self.differentiate(&Request { direction: None, weights: Some(weights), results, at })
    }

    /// How fast the final values of `outputs` change as the parameters move along `direction`.
    #[track_caller]
    pub fn jvp(&self, direction: &Seed, outputs: &[&dyn AnyField]) -> Result<Derivative> {
        let at = Source::caller();
        let results = &self.runtime.session().locate_floats(outputs, at)?;
        self.differentiate(&Request { direction: Some(direction), weights: None, results, at })
    }

    /// The Hessian of `loss` times `direction`, for every parameter.
    #[track_caller]
    pub fn hvp<T: Real>(&self, loss: Field<T>, direction: &Seed) -> Result<Derivative> {
        if let Some(at) = self.rollout.borrow().first_rule {
            let reason =
                "a custom rule for a group of launches gives first derivatives only".into();
            return Err(Error::NotDifferentiable { kernel: "rule".into(), at, reason });
        }
        let (weights, results, at) = (self.unit_weight(loss)?, &self.parameters, Source::caller());
        self.differentiate(&Request {
            direction: Some(direction),
            weights: Some(&weights),
            results,
            at,
        })
    }

    /// The derivatives of the scalars of `output`, a row each, by those of `parameter`, a column
    /// each. It takes a sweep for each row or for each column, whichever are fewer.
    #[track_caller]
    pub fn jacobian<T: Real>(
        &self,
        output: Field<impl Element<Scalar = T>>,
        parameter: Field<impl Element<Scalar = T>>,
    ) -> Result<Array2<T>> {
        let shapes = [self.runtime.shape(&output)?, self.runtime.shape(&parameter)?];
        let [rows, columns] = shapes.each_ref().map(|shape| shape.iter().product::<usize>());
        let (mut jacobian, by_rows) = (Array2::zeros((rows, columns)), rows <= columns);
        let axis = usize::from(!by_rows);
        for (k, mut line) in jacobian.axis_iter_mut(ndarray::Axis(axis)).enumerate() {
            let mut unit = ArrayD::zeros(shapes[axis].clone());
            unit.iter_mut().nth(k).into_iter().for_each(|entry| *entry = T::one());
            let slopes = match by_rows {
                true => self.vjp(&Seed::new(output, &unit))?.read(parameter)?,
                false => self.jvp(&Seed::new(parameter, &unit), &[&output])?.read(output)?,
            };
            line.assign(&slopes.flatten());
        }
        Ok(jacobian)
    }

    /// Puts all fields, and the random numbers, back as they were when the recording began.
    #[track_caller]
    pub fn rewind(&self) -> Result<()> {
        let (session, rollout) = (&mut *self.runtime.session(), self.rollout.borrow());
        session.refuse_in_recording("rewinding a tape", Source::caller())?;
        for storage in session.engine.registry.live_before(self.origin.storages) {
            session
                .state
                .set(storage.primal(), rollout.sweep.initial().get(storage.primal()).cloned());
        }
        session.random_state = self.origin.random_state;
        Ok(())
    }

    /// What the recording and its gradients have stored and replayed so far.
    pub fn stats(&self) -> TapeStats {
        self.rollout.borrow().sweep.stats()
    }

    #[track_caller]
    fn unit_weight<T: Real>(&self, loss: Field<T>) -> Result<Seed> {
        let session = self.runtime.session();
        let located = session.locate(&loss, Source::caller())?;
        if located.layout.cells() != 1 {
            return Err(session
                .invalid(&located, "a loss has one element; sum it in a kernel, or use `vjp`"));
        }
        Ok(Seed::new(loss, &ArrayD::ones(located.shape())))
    }

    /// Most sweeps are finite. One that is not may only have met a NaN that nothing uses, so it is
    /// run again with guarded products, and if that does not help, a third time to find the cause.
    fn differentiate(&self, request: &Request) -> Result<Derivative> {
        let session = &mut *self.runtime.session();
        session.refuse_in_recording("a derivative of a tape", request.at)?;
        for field in request
            .direction
            .map(|seed| seed.fields(session, request.at))
            .transpose()?
            .iter()
            .flatten()
        {
            session.check_among(field, &self.parameters, NO_PARAMETER)?;
        }
        let weighted = request.weights.map(|seed| seed.fields(session, request.at)).transpose()?;
        for output in weighted.as_deref().unwrap_or(request.results) {
            let registry = &session.engine.registry;
            self.leftovers.refuse(output.storage(), output.component_set(), registry)?;
        }
        let (adjoints, tangents) = (request.weights.is_some(), request.direction.is_some());
        let plain = Mode { adjoints, tangents, ..Mode::REVERSE };
        let guarded = Mode { products: Products::Guarded, ..plain };
        let mut culprit = String::new();
        for mode in [plain, guarded] {
            let results = self.sweep(session, request, mode)?;
            match first_not_finite(session, &results)? {
                None => return Ok(self.derivative(results)),
                Some(name) => culprit = name,
            }
        }
        let traced = self.sweep(session, request, Mode { traced: true, ..guarded });
        match traced.and_then(|_| session.engine.synchronise()) {
            Err(Error::NotFinite { origin, .. }) => {
                Err(Error::NotFinite { field: culprit, origin })
            }
            outcome => outcome.and(Err(Error::NotFinite { field: culprit, origin: None })),
        }
    }

    fn sweep(&self, session: &mut Session, request: &Request, mode: Mode) -> Result<Snapshot> {
        let Rollout { entries, sweep: recorded, .. } = &mut *self.rollout.borrow_mut();
        let (mut state, mut own) = (State::default(), None);
        if mode != Mode::REVERSE {
            state = recorded.initial().clone();
            if let Some(direction) = request.direction {
                direction.plant(session, &mut state, false, request.at)?;
            }
            recorded.make_room(mode);
            let sweep = own.insert(Sweep::new(mode, state.clone(), recorded.budget()));
            sweep.extend(&mut session.engine, &mut state, entries, true, true)?;
        }
        if let Some(weights) = request.weights {
            state = State::default();
            weights.plant(session, &mut state, true, request.at)?;
            own.as_mut().unwrap_or(recorded).reverse(&mut session.engine, entries, &mut state)?;
        }
        let result = |field: &Located| {
            let key = StorageKey {
                storage: field.storage(),
                adjoint: mode.adjoints,
                dual: mode.tangents,
            };
            (field.clone(), state.get(key).cloned())
        };
        Ok(Snapshot(request.results.iter().map(result).collect()))
    }

    fn derivative(&self, results: Snapshot) -> Derivative {
        let rollout = self.rollout.borrow();
        let was_written = |field: &&Located| {
            rollout
                .written
                .get(&field.storage())
                .is_some_and(|set| set.intersects(field.component_set()))
        };
        let initial = |field: &Located| {
            (field.clone(), rollout.sweep.initial().get(field.storage().primal()).cloned())
        };
        let overwritten =
            Snapshot(self.parameters.iter().filter(was_written).map(initial).collect());
        Derivative { runtime: self.runtime.clone(), results, overwritten }
    }
}

/// Synchronises, and names the first of the fields that holds an infinity or a NaN.
fn first_not_finite(session: &mut Session, results: &Snapshot) -> Result<Option<String>> {
    for (field, version) in results.0.iter().filter(|(_, version)| version.is_some()) {
        let mut state = State::default();
        state.set(field.storage().primal(), version.clone());
        for step in session.builtin_steps(Operation::CheckFinite, field)?.iter() {
            Action::Launch(step.clone(), Arguments::new())
                .perform(&mut session.engine, &mut state)?;
        }
        match session.engine.synchronise() {
            Err(Error::NotFinite { .. }) => return Ok(Some(session.name(field))),
            outcome => outcome?,
        }
    }
    session.engine.synchronise().map(|()| None)
}

/// The result of a sweep: an array for each parameter, or for each output of a [`Tape::jvp`]. It
/// stays on the device, and outlives its tape.
pub struct Derivative {
    runtime: Runtime,
    results: Snapshot,
    /// The initial values of the parameters that the rollout wrote to.
    overwritten: Snapshot,
}

impl Derivative {
    /// The array for `field`, in that field's shape.
    #[track_caller]
    pub fn read<E: Element>(&self, field: Field<E>) -> Result<ArrayD<E::Scalar>> {
        let session = &mut *self.runtime.session();
        let (field, version) = self.find(session, &field, Source::caller())?;
        session.synchronise()?;
        session.to_ndarray(&field, version.as_ref())
    }

    /// The array for `field`, as a field that kernels can read. Every derivative gives the same
    /// handle for it, which holds the values of the last to be asked.
    #[track_caller]
    pub fn field<E: Element>(&self, field: Field<E>) -> Result<Field<E>> {
        let session = &mut *self.runtime.session();
        let (field, version) = self.find(session, &field, Source::caller())?;
        let mirror = session.mirror(&field, Mirror::Derivative);
        session.perform(Action::Assign(mirror.storage(), version))?;
        Ok(Field::placed(mirror.field))
    }

    /// Gives the parameters that the rollout overwrote their initial values again: those are the
    /// point at which the derivative was taken, and from which an optimiser must step.
    #[track_caller]
    pub fn rewind_parameters(&self) -> Result<()> {
        self.runtime.restore(&self.overwritten)
    }

    fn find(
        &self,
        session: &Session,
        field: &dyn AnyField,
        at: Source,
    ) -> Result<(Located, Option<Version>)> {
        let fields: Vec<_> = self.results.0.iter().map(|(field, _)| field.clone()).collect();
        let complaint = "this derivative has nothing for it; name it among the parameters of \
                         `record`, or the outputs of `jvp`";
        let field = session.locate_among(field, &fields, at, complaint)?;
        let found = self.results.0.iter().find(|(known, _)| known.storage() == field.storage());
        Ok((field, found.and_then(|(_, version)| version.clone())))
    }
}

macro_rules! opaque_debug {
    ($($ty:ident),*) => {$(
        impl std::fmt::Debug for $ty {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($ty)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque_debug!(Derivative, Seed, Snapshot, Tape);
