//! The classes `Tape` and `Derivative`.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use costate::{Error, Seed, dynamic::DynField};
use numpy::IntoPyArray;
use pyo3::{
    exceptions::PyKeyboardInterrupt,
    prelude::*,
    types::{IntoPyDict, PyDict},
};

use crate::{
    arrays::{Array, readable},
    errors::{argument_error, is_pending, to_error},
    field::{Field, Fields, listed, require_distinct},
    host::{Host, Keeper},
    scopes::{self, Open},
};

/// A seed, and the fields that hold those of its arrays that are on a card.
#[derive(Default)]
pub struct HeldSeed {
    pub seed: Seed,
    held: Vec<Keeper>,
}

impl HeldSeed {
    /// From a `Derivative`, or a dictionary from fields to arrays or other fields.
    fn of(given: &Bound<PyAny>) -> PyResult<Self> {
        if let Ok(derivative) = given.cast::<Derivative>() {
            return Ok(Self { seed: Seed::from(&*derivative.get().inner), held: Vec::new() });
        }
        let refusal =
            |_| argument_error("a seed is a dictionary from fields to arrays, or a `Derivative`");
        let given = given.cast::<PyDict>().map_err(refusal)?;
        let (fields, values): (Vec<Py<Field>>, _) = (given.keys().extract()?, given.values());
        require_distinct(&fields)?;
        let mut pairs = fields.iter().zip(values);
        pairs.try_fold(Self::default(), |seed, (field, values)| seed.and(field.get(), &values))
    }

    pub fn and(mut self, field: &Field, values: &Bound<PyAny>) -> PyResult<Self> {
        let py = values.py();
        if !field.ty().is_float() {
            return Err(field.wrong_type("floats"));
        }
        let scratch;
        let source = match values.cast::<Field>() {
            Ok(source) if source.get().element() == field.element() => source.get(),
            Ok(source) => return Err(source.get().wrong_type(field.element())),
            Err(_) => match field.accept(values)? {
                Array::Host(array) => {
                    self.seed = by_float!(field.ty(), T => self.seed.and(field.of::<T>()?, &readable::<T>(&array)?.as_array()));
                    return Ok(self);
                }
                Array::Cuda(_) => {
                    let (name, handle) = (&field.name, field.handle());
                    scratch = Field::owned(py, &field.host, name, |rt| {
                        rt.dyn_field_like(name, &handle, handle.element_type())
                    })?;
                    scratch.write_from(values).map(|()| &scratch)?
                }
            },
        };
        self.held.push(source.keeper());
        self.and_field(field, source.handle())
    }

    /// The caller keeps `source`, which has the elements of `field`.
    pub fn and_field(mut self, field: &Field, source: DynField) -> PyResult<Self> {
        self.seed = by_float!(field.ty(), T => {
            self.seed.and_field(field.of::<T>()?, source.of().ok_or_else(|| field.wrong_type("floats"))?)
        });
        Ok(self)
    }
}

/// A tape that is given up once one of its sweeps has been interrupted.
pub struct GuardedTape {
    tape: costate::Tape,
    is_spoilt: AtomicBool,
}

impl GuardedTape {
    pub fn new(tape: costate::Tape) -> Self {
        Self { tape, is_spoilt: AtomicBool::new(false) }
    }

    pub fn sweep<R>(
        &self,
        sweep: impl FnOnce(&costate::Tape) -> costate::Result<R>,
    ) -> costate::Result<R> {
        if self.is_spoilt.load(Relaxed) {
            return Err(Error::InvalidArgument(
                "a sweep of this tape was interrupted; record again".into(),
            ));
        }
        let outcome = sweep(&self.tape);
        self.is_spoilt.store(outcome.is_err() && is_pending(), Relaxed);
        outcome
    }
}

/// A recorded rollout, from `with rt.record(x, v) as tape:`.
///
/// Its derivatives are those of the fields' final values, with respect to the values that the parameters had at the
/// start. They can be taken any number of times, whatever has happened to the fields since. A *seed* is a dictionary
/// from fields to arrays or to other fields, or a `Derivative`.
#[pyclass(frozen, module = "costate")]
pub struct Tape {
    host: Arc<Host>,
    parameters: Fields,
    recorded: OnceLock<GuardedTape>,
}

impl Tape {
    pub fn new(host: Arc<Host>, parameters: Fields) -> Self {
        Self { host, parameters, recorded: OnceLock::new() }
    }

    fn recorded(&self) -> PyResult<&GuardedTape> {
        let reason =
            "this tape is not finished; use it after its `with` block has ended without an error";
        self.recorded.get().ok_or_else(|| argument_error(reason))
    }

    fn sweep<R: Send>(
        &self,
        py: Python,
        sweep: impl FnOnce(&costate::Tape) -> costate::Result<R> + Send,
    ) -> PyResult<R> {
        let recorded = self.recorded()?;
        self.host.run(py, |_| recorded.sweep(sweep))
    }

    fn derivative(&self, py: Python, inner: costate::Derivative, fields: &Fields) -> Derivative {
        let fields = fields.0.iter().map(|field| field.clone_ref(py)).collect();
        Derivative { host: self.host.clone(), inner: Arc::new(inner), fields }
    }

    fn jacobians<'py>(
        &self,
        py: Python<'py>,
        output: &Field,
        parameter: &Field,
        is_batch: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        by_float!(output.ty(), T => {
            let (output, parameter) = (output.of::<T>()?, parameter.of::<T>()?);
            let all = self.sweep(py, |tape| match is_batch {
                true => tape.batch_jacobian(output, parameter).map(|all| all.into_dyn()),
                false => tape.jacobian(output, parameter).map(|all| all.into_dyn()),
            });
            Ok(all?.into_pyarray(py).into_any())
        })
    }
}

fn seeds_of(given: &[Bound<PyAny>]) -> PyResult<(Vec<Seed>, Vec<Vec<Keeper>>)> {
    given.iter().map(|seed| HeldSeed::of(seed).map(|seed| (seed.seed, seed.held))).collect()
}

/// Begins a recording on this thread's stack of scopes.
pub fn begin_recording(
    py: Python,
    host: &Arc<Host>,
    owner: usize,
    parameters: &[DynField],
) -> PyResult<()> {
    host.run(py, |rt| {
        scopes::move_loans_to_copies(host)?;
        rt.open_recording(&listed(parameters))
            .map(|open| scopes::push(host, owner, Open::Recording(open)))
    })
}

/// After an exception of the rollout it only puts the fields back.
pub fn end_recording(
    py: Python,
    host: &Host,
    owner: usize,
    raised: Option<PyErr>,
) -> PyResult<Option<costate::Tape>> {
    let has_failed = raised.is_some();
    // What was launched still runs, for what it prints, unless the user has asked to stop.
    if let Some(raised) = raised.filter(|raised| raised.is_instance_of::<PyKeyboardInterrupt>(py)) {
        to_error(py, raised);
    }
    host.run(py, |_| match scopes::pop(owner)? {
        Open::Recording(open) if has_failed => Ok(open.finish(Err(Error::Interrupted)).ok()),
        Open::Recording(open) => open.finish(Ok(())).map(Some),
        _ => Ok(None),
    })
}

#[pymethods]
impl Tape {
    fn __enter__<'py>(this: Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
        let tape = this.get();
        if tape.recorded.get().is_some() {
            return Err(argument_error("a tape is recorded once; call `record` for another"));
        }
        begin_recording(this.py(), &tape.host, this.as_ptr() as usize, &tape.parameters.handles())?;
        Ok(this)
    }

    fn __exit__(
        this: &Bound<Self>,
        _kind: &Bound<PyAny>,
        value: Option<Bound<PyAny>>,
        _traceback: &Bound<PyAny>,
    ) -> PyResult<()> {
        let tape = end_recording(
            this.py(),
            &this.get().host,
            this.as_ptr() as usize,
            value.map(PyErr::from_value),
        )?;
        tape.into_iter().for_each(|tape| _ = this.get().recorded.set(GuardedTape::new(tape)));
        Ok(())
    }

    /// The gradient of a field of one scalar, for every parameter.
    fn gradient(&self, py: Python, loss: &Field) -> PyResult<Derivative> {
        let found = by_float!(loss.ty(), T => {
            let loss = loss.typed::<T>()?;
            self.sweep(py, |tape| tape.gradient(loss))?
        });
        Ok(self.derivative(py, found, &self.parameters))
    }

    /// The gradient of the sum of some fields' final values, each scalar times its weight in the seed.
    fn vjp(&self, weights: &Bound<PyAny>) -> PyResult<Derivative> {
        let (py, weights) = (weights.py(), HeldSeed::of(weights)?);
        Ok(self.derivative(py, self.sweep(py, |tape| tape.vjp(&weights.seed))?, &self.parameters))
    }

    /// How fast the final values of `outputs` change as the parameters move along a seed.
    fn jvp(&self, direction: &Bound<PyAny>, outputs: Fields) -> PyResult<Derivative> {
        let (py, direction, handles) =
            (direction.py(), HeldSeed::of(direction)?, outputs.handles());
        Ok(self.derivative(
            py,
            self.sweep(py, |tape| tape.jvp(&direction.seed, &listed(&handles)))?,
            &outputs,
        ))
    }

    /// The Hessian of `loss` times a seed, for every parameter.
    fn hvp(&self, loss: &Field, direction: &Bound<PyAny>) -> PyResult<Derivative> {
        let (py, direction) = (direction.py(), HeldSeed::of(direction)?);
        let found = by_float!(loss.ty(), T => {
            let loss = loss.typed::<T>()?;
            self.sweep(py, |tape| tape.hvp(loss, &direction.seed))?
        });
        Ok(self.derivative(py, found, &self.parameters))
    }

    /// As `hvp`, for the sum of some fields' final values, each scalar times its weight in the seed `weights`.
    fn weighted_hvp(
        &self,
        weights: &Bound<PyAny>,
        direction: &Bound<PyAny>,
    ) -> PyResult<Derivative> {
        let (py, weights, direction) =
            (weights.py(), HeldSeed::of(weights)?, HeldSeed::of(direction)?);
        let found = self.sweep(py, |tape| tape.weighted_hvp(&weights.seed, &direction.seed))?;
        Ok(self.derivative(py, found, &self.parameters))
    }

    /// The `vjp` for each seed. Where it can, one sweep takes many of them.
    fn vjp_many(&self, py: Python, weights: Vec<Bound<PyAny>>) -> PyResult<Vec<Derivative>> {
        let (seeds, _held) = seeds_of(&weights)?;
        let all = self.sweep(py, |tape| tape.vjp_many(&seeds))?;
        Ok(all.into_iter().map(|found| self.derivative(py, found, &self.parameters)).collect())
    }

    /// The `jvp` for each seed. Where it can, one sweep takes many of them.
    fn jvp_many(
        &self,
        py: Python,
        directions: Vec<Bound<PyAny>>,
        outputs: Fields,
    ) -> PyResult<Vec<Derivative>> {
        let ((seeds, _held), handles) = (seeds_of(&directions)?, outputs.handles());
        let all = self.sweep(py, |tape| tape.jvp_many(&seeds, &listed(&handles)))?;
        Ok(all.into_iter().map(|found| self.derivative(py, found, &outputs)).collect())
    }

    /// The derivatives of the scalars of `output`, a row each, by those of `parameter`, a column each.
    fn jacobian<'py>(
        &self,
        py: Python<'py>,
        output: &Field,
        parameter: &Field,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.jacobians(py, output, parameter, false)
    }

    /// A Jacobian for each member of a batch, which the first axis of both fields counts.
    fn batch_jacobian<'py>(
        &self,
        py: Python<'py>,
        output: &Field,
        parameter: &Field,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.jacobians(py, output, parameter, true)
    }

    /// Puts all fields back as they were when the recording began, and by default the random numbers too.
    #[pyo3(signature = (*, random = true))]
    fn rewind(&self, py: Python, random: bool) -> PyResult<()> {
        let tape = &self.recorded()?.tape;
        self.host.run(py, |_| if random { tape.rewind() } else { tape.rewind_fields() })
    }

    /// What the recording and its gradients have stored and replayed so far.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let stats = self.recorded()?.tape.stats();
        [
            ("launches", stats.launches),
            ("replayed_launches", stats.replayed_launches),
            ("checkpoints", stats.checkpoints),
            ("stored_bytes", stats.stored_bytes),
            ("bytes_without_replay", stats.bytes_without_replay),
        ]
        .into_py_dict(py)
    }

    fn __repr__(&self) -> String {
        match self.recorded.get() {
            Some(recorded) => format!(
                "<Tape of {} launches for {}>",
                recorded.tape.stats().launches,
                names(&self.parameters.0)
            ),
            None => format!("<Tape for {}, not finished>", names(&self.parameters.0)),
        }
    }
}

fn names(fields: &[Py<Field>]) -> String {
    Vec::from_iter(fields.iter().map(|field| &*field.get().name)).join(", ")
}

/// The result of a sweep, on the device. `derivative[x]` reads its array for the field `x`.
///
/// It can be added to another, multiplied by a number, given to an optimiser, and used as a seed.
#[pyclass(frozen, module = "costate")]
pub struct Derivative {
    pub host: Arc<Host>,
    pub inner: Arc<costate::Derivative>,
    pub fields: Vec<Py<Field>>,
}

impl Derivative {
    fn with(
        &self,
        py: Python,
        make: impl FnOnce() -> costate::Result<costate::Derivative> + Send,
    ) -> PyResult<Self> {
        let (inner, fields) =
            (self.host.run(py, |_| make())?, self.fields.iter().map(|field| field.clone_ref(py)));
        Ok(Self { host: self.host.clone(), inner: Arc::new(inner), fields: fields.collect() })
    }
}

#[pymethods]
impl Derivative {
    /// Its array for `field`, as a field: for kernels, and for DLPack, which keeps it on the device.
    pub fn field(&self, py: Python, field: &Field) -> PyResult<Field> {
        let handle = by_type!(field.ty(), T => {
            let field = field.of::<T>()?;
            self.host.run(py, |_| self.inner.field(field))?.into()
        });
        let keeper = Arc::new((self.inner.clone(), field.keeper()));
        Ok(field.counterpart(format!("derivative for {}", field.name), handle, keeper))
    }

    pub fn __getitem__<'py>(&self, py: Python<'py>, field: &Field) -> PyResult<Bound<'py, PyAny>> {
        by_type!(field.ty(), T => {
            let field = field.of::<T>()?;
            Ok(self.host.run(py, |_| self.inner.read(field))?.into_pyarray(py).into_any())
        })
    }

    /// Gives a parameter its initial value again, if the rollout overwrote it.
    fn rewind(&self, py: Python, parameter: &Field) -> PyResult<()> {
        let handle = parameter.handle();
        self.host.run(py, |_| self.inner.rewind(&handle))
    }

    fn __add__(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.with(py, || self.inner.plus(&other.inner))
    }

    fn __mul__(&self, py: Python, factor: f64) -> PyResult<Self> {
        self.with(py, || self.inner.times(factor))
    }

    fn __rmul__(&self, py: Python, factor: f64) -> PyResult<Self> {
        self.__mul__(py, factor)
    }

    fn __repr__(&self) -> String {
        format!("<Derivative for {}>", names(&self.fields))
    }
}
