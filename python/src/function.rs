//! A rollout as a pure function of arrays, with its derivatives: what PyTorch and JAX are given.
//!
//! Results are NumPy's, unless the caller supplies arrays for them. Arrays on a card come as capsules, with the
//! stream that their owner has been working on.

use std::sync::Arc;

use costate::dynamic::DynField;
use pyo3::prelude::*;

use crate::{
    arrays::Array,
    constructs::drawing,
    cuda::{Loans, Region, Tensor},
    errors::{argument_error, exception},
    field::{Field, Fields, Port, listed, read_all, require_distinct, start_writes},
    host::{Host, PinnedLine},
    runtime::Runtime,
    tape::{Derivative, GuardedTape, HeldSeed, begin_recording, end_recording},
};

/// An array or `None` for each of some fields.
type Arrays<'py> = Vec<Option<Bound<'py, PyAny>>>;

/// Fields, each with a port for its seed.
struct Side(Vec<(Py<Field>, Port)>);

impl Side {
    fn new(fields: Fields) -> PyResult<Self> {
        require_distinct(&fields.0)?;
        Ok(Self(fields.0.into_iter().map(|field| (field, Port::default())).collect()))
    }

    fn fields(&self) -> impl Iterator<Item = &Field> {
        self.0.iter().map(|(field, _)| field.get())
    }

    fn chosen(&self, is_chosen: &[bool]) -> Vec<DynField> {
        self.fields()
            .zip(is_chosen)
            .filter(|(_, is_chosen)| **is_chosen)
            .map(|(field, _)| field.handle())
            .collect()
    }

    /// An array on the card is added to `lent`, and the sweep reads it where it lies.
    fn seed<'py>(
        &self,
        arrays: &Arrays<'py>,
        lent: &mut Vec<(DynField, Tensor<'py>)>,
    ) -> PyResult<HeldSeed> {
        let mut seed = HeldSeed::default();
        for ((field, port), array) in self.0.iter().zip(arrays) {
            let (field, Some(array)) = (field.get(), array) else { continue };
            if let Array::Cuda(tensor) = field.accept(array)?
                && let Some(port) = port.open(array.py(), field)?
            {
                lent.push((port, tensor));
                seed = seed.and_field(field, port)?;
            } else {
                seed = seed.and(field, array)?;
            }
        }
        Ok(seed)
    }
}

/// The fields that are the inputs and the outputs of a rollout.
#[pyclass(frozen, module = "costate._native")]
pub struct Function {
    host: Arc<Host>,
    inputs: Side,
    outputs: Side,
}

impl Function {
    fn wait_for(&self, py: Python, stream: Option<usize>) -> PyResult<()> {
        match self.host.cuda.as_ref().zip(stream) {
            Some((card, stream)) => self.host.run(py, |_| card.wait_for(stream)),
            None => Ok(()),
        }
    }
}

#[pymethods]
impl Function {
    #[new]
    fn new(inputs: Fields, outputs: Fields) -> PyResult<Self> {
        let Some(host) = outputs.0.first().map(|field| field.get().host.clone()) else {
            return Err(argument_error("a function needs at least one output"));
        };
        if let Some(other) =
            inputs.0.iter().chain(&outputs.0).find(|field| !Arc::ptr_eq(&field.get().host, &host))
        {
            let message = format!("field `{}` belongs to another runtime", other.get().name);
            return Err(exception("FieldError", message));
        }
        Ok(Self { host, inputs: Side::new(inputs)?, outputs: Side::new(outputs)? })
    }

    #[getter]
    fn runtime(&self) -> Runtime {
        Runtime(self.host.clone())
    }

    #[getter]
    fn inputs(&self) -> Vec<&Py<Field>> {
        self.inputs.0.iter().map(|(field, _)| field).collect()
    }

    #[getter]
    fn outputs(&self) -> Vec<&Py<Field>> {
        self.outputs.0.iter().map(|(field, _)| field).collect()
    }

    /// Writes the inputs, records the rollout with respect to the `active` ones, reads the outputs, and puts all
    /// fields back. An `out` that is empty asks for no output.
    fn run<'py>(
        this: &Bound<'py, Self>,
        arrays: Vec<Bound<'py, PyAny>>,
        active: Vec<bool>,
        rollout: &Bound<'py, PyAny>,
        out: Option<Vec<Bound<'py, PyAny>>>,
        stream: Option<usize>,
    ) -> PyResult<(Vec<Bound<'py, PyAny>>, Linearisation)> {
        let (py, function, owner) = (this.py(), this.get(), this.as_ptr() as usize);
        let (host, wanted) = (&function.host, function.inputs.0.len());
        if arrays.len() != wanted {
            return Err(argument_error(format!(
                "the function takes {wanted} arrays, and not {}",
                arrays.len()
            )));
        }
        let (_turn, _line) = (host.take_turn(py)?, PinnedLine::to_caller(py)?);
        function.wait_for(py, stream)?;
        let start = host.run(py, |rt| rt.record(&[], || Ok(())))?;
        let evaluate = || {
            // The wait at the end of the recording serves these too.
            let writes = start_writes(py, host, function.inputs.fields().zip(&arrays))?;
            begin_recording(py, host, owner, &function.inputs.chosen(&active))?;
            let (outcome, is_random) = drawing(|| PinnedLine::without(|| rollout.call0()));
            let raised = outcome.as_ref().err().map(|raised| raised.clone_ref(py));
            let tape = outcome
                .and(end_recording(py, host, owner, raised))?
                .ok_or_else(|| argument_error("the rollout has left a block open"))?;
            writes.wait(py, host)?;
            let outputs = function.outputs.fields();
            let results = match out {
                Some(out) => {
                    read_all(py, host, outputs.zip(&out).map(|(field, out)| (field, field, out)))?;
                    out
                }
                None => outputs.map(|field| field.to_numpy(py)).collect::<PyResult<_>>()?,
            };
            let (function, tape) = (this.clone().unbind(), GuardedTape::new(tape));
            Ok((results, Linearisation { function, tape, is_random }))
        };
        let outcome = evaluate();
        host.run(py, |_| start.rewind_fields()).and(outcome)
    }

    /// The present contents of all fields, and the present random numbers.
    fn origin(&self, py: Python) -> PyResult<Origin> {
        let tape = self.host.run(py, |rt| rt.record(&[], || Ok(())))?;
        Ok(Origin { host: self.host.clone(), tape })
    }

    fn __repr__(&self) -> String {
        let names =
            |side: &Side| Vec::from_iter(side.fields().map(|field| &*field.name)).join(", ");
        format!("<Function from ({}) to ({})>", names(&self.inputs), names(&self.outputs))
    }
}

/// The derivatives of a function at one point.
#[pyclass(frozen, module = "costate._native")]
pub struct Linearisation {
    function: Py<Function>,
    tape: GuardedTape,
    /// Whether the rollout has drawn random numbers.
    #[pyo3(get)]
    is_random: bool,
}

#[pymethods]
impl Linearisation {
    /// With a `direction` alone it is the `jvp`, with `weights` alone the `vjp`, and with both the `jvp` of that.
    /// It gives an array for each output or input that is `wanted`, and `out` has one for each of those.
    fn product<'py>(
        &self,
        py: Python<'py>,
        direction: Option<Arrays<'py>>,
        weights: Option<Arrays<'py>>,
        wanted: Vec<bool>,
        out: Option<Vec<Bound<'py, PyAny>>>,
        stream: Option<usize>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let function = self.function.get();
        let (host, side) =
            (&function.host, if weights.is_some() { &function.inputs } else { &function.outputs });
        let (_turn, _line) = (host.take_turn(py)?, PinnedLine::to_caller(py)?);
        function.wait_for(py, stream)?;
        let mut lent = Vec::new();
        let direction =
            direction.map(|arrays| function.inputs.seed(&arrays, &mut lent)).transpose()?;
        let weights =
            weights.map(|arrays| function.outputs.seed(&arrays, &mut lent)).transpose()?;
        let ports: Vec<(_, Region)> =
            lent.iter().map(|(port, tensor)| (*port, tensor.region)).collect();
        let results = side.chosen(&wanted);
        let sweep = |tape: &costate::Tape| match (&direction, &weights) {
            (Some(direction), Some(weights)) => tape.weighted_hvp(&weights.seed, &direction.seed),
            (Some(direction), None) => tape.jvp(&direction.seed, &listed(&results)),
            (None, weights) => tape.vjp(&weights.as_ref().unwrap_or(&HeldSeed::default()).seed),
        };
        let inner = host.run(py, |_| {
            // SAFETY: `accept` has checked the tensors, their stream has been waited for, and `lent` keeps them.
            let loans = unsafe { Loans::open(host, &ports, false) }?;
            let (found, ended) = (self.tape.sweep(sweep), loans.end());
            found.and_then(|found| ended.map(|()| found))
        })?;
        let derivative =
            Derivative { host: host.clone(), inner: Arc::new(inner), fields: Vec::new() };
        let fields =
            side.fields().zip(wanted).filter_map(|(field, is_wanted)| is_wanted.then_some(field));
        let Some(out) = out else {
            return fields.map(|field| derivative.__getitem__(py, field)).collect();
        };
        let shown = fields.map(|field| Ok((field, derivative.field(py, field)?)));
        let shown = shown.collect::<PyResult<Vec<_>>>()?;
        read_all(
            py,
            host,
            shown.iter().zip(&out).map(|((like, source), out)| (*like, source, out)),
        )?;
        Ok(out)
    }
}

/// The state of a runtime that a traced JAX program has closed over.
#[pyclass(frozen, module = "costate._native")]
pub struct Origin {
    host: Arc<Host>,
    /// An empty recording, which can rewind to that state.
    tape: costate::Tape,
}

#[pymethods]
impl Origin {
    /// Calls `work` in that state, and returns to the present one.
    fn visit(&self, py: Python, work: &Bound<PyAny>) -> PyResult<()> {
        let _turn = self.host.take_turn(py)?;
        let present = self.host.run(py, |rt| {
            rt.record(&[], || Ok(())).and_then(|present| self.tape.rewind().map(|()| present))
        })?;
        let outcome = work.call0();
        self.host.run(py, |_| present.rewind()).and(outcome.map(drop))
    }
}
