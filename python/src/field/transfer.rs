//! Moves whole arrays into and out of fields.
//!
//! An array on the runtime's card stays there: it is lent to a *port*, an external field, and a launch copies it. The
//! end of a loan waits for the device, so the arrays of one call are all lent at once.

use std::sync::OnceLock;

use costate::dynamic::{DynField, ScalarType};
use numpy::IntoPyArray;
use pyo3::{prelude::*, types::PyCapsule};

use super::{Field, owner_of};
use crate::{
    arrays::{Array, numpy, readable},
    cuda::{self, Buffer, Card, Loans, Region, Tensor},
    errors::{Raise, argument_error, exception},
    host::{Host, Keeper},
    scopes::is_recording,
};

/// An external field like some other, which is made at its first use.
#[derive(Default)]
pub struct Port(OnceLock<(DynField, Keeper)>);

impl Port {
    /// `None` if no array can pass this way: a port has neither booleans nor an offset, and a loan cannot begin in
    /// a recording.
    pub fn open(&self, py: Python, like: &Field) -> PyResult<Option<DynField>> {
        let is_plain =
            like.ty() != ScalarType::Bool && like.ranges.iter().all(|range| range.start == 0);
        // An optimiser records with no `with` block.
        if !is_plain
            || is_recording(&like.host)
            || like.host.run(py, costate::Runtime::is_recording)?
        {
            return Ok(None);
        }
        if self.0.get().is_none() {
            let shape = &like.array_shape()[..like.ranges.len()];
            let port =
                like.host.run(py, |rt| rt.dyn_external_field(&like.name, shape, like.element()))?;
            let _ = self.0.set((port, owner_of(&like.host, &[port])));
        }
        Ok(self.0.get().map(|&(port, _)| port))
    }
}

/// Copies between fields of one runtime and regions of its card.
#[derive(Default)]
struct Copies {
    fields: Vec<DynField>,
    ports: Vec<(DynField, Region)>,
}

impl Copies {
    /// Says whether the port of `like` can serve `field`.
    fn add(&mut self, py: Python, like: &Field, field: &Field, region: Region) -> PyResult<bool> {
        let Some(port) = like.port.open(py, like)? else { return Ok(false) };
        self.fields.push(field.handle());
        self.ports.push((port, region));
        Ok(true)
    }

    /// Queues the copies. They have been made once the loans have ended.
    ///
    /// # Safety
    ///
    /// As for `Loans::open`.
    unsafe fn start(&self, py: Python, host: &Host, is_outward: bool) -> PyResult<Loans> {
        let copy = |(&field, &(port, _)): (&DynField, &(DynField, Region))| {
            let pair = if is_outward { [field, port] } else { [port, field] };
            by_type!(field.element_type().scalar(), T => {
                let [from, to] = pair.map(|field| field.of::<T>().expect("they are alike"));
                host.rt.copy(from, to)
            })
        };
        if self.ports.is_empty() {
            return Ok(Loans::default());
        }
        host.run(py, |_| {
            // SAFETY: the caller vouches for the regions.
            let mut loans = unsafe { Loans::open(host, &self.ports, is_outward) }?;
            self.fields.iter().zip(&self.ports).try_for_each(copy)?;
            loans.withdraw().map(|()| loans)
        })
    }

    /// # Safety
    ///
    /// As for `start`, during the call.
    unsafe fn read(&self, py: Python, host: &Host) -> PyResult<()> {
        let _turn = host.take_turn(py)?;
        // SAFETY: the caller vouches for the regions.
        unsafe { self.start(py, host, true) }?.wait(py, host)
    }
}

/// Writes that the card may not have made yet.
#[must_use]
pub struct PendingWrites<'py> {
    loans: Loans,
    /// They keep the memory, and are dropped after the loans.
    _tensors: Vec<Tensor<'py>>,
}

impl PendingWrites<'_> {
    pub fn wait(self, py: Python, host: &Host) -> PyResult<()> {
        self.loans.wait(py, host)
    }
}

/// Writes an array or another field to each field. The caller keeps its turn at the runtime while the result lives.
pub fn start_writes<'a, 'py: 'a>(
    py: Python<'py>,
    host: &Host,
    pairs: impl IntoIterator<Item = (&'a Field, &'a Bound<'py, PyAny>)>,
) -> PyResult<PendingWrites<'py>> {
    let (mut copies, mut tensors) = (Copies::default(), Vec::new());
    for (field, given) in pairs {
        if let Ok(source) = given.cast::<Field>() {
            field.copy_from(py, source.get())?;
            continue;
        }
        match field.accept(given)? {
            Array::Cuda(tensor) if copies.add(py, field, field, tensor.region)? => {
                tensors.push(tensor)
            }
            array => by_type!(field.ty(), T => {
                let (field, values) = (field.of::<T>()?, readable::<T>(&array.on_host()?)?);
                let values = values.as_array();
                host.run(py, |rt| rt.write(field, &values))?
            }),
        }
    }
    // SAFETY: `accept` has checked each tensor and waited for its producer, and the result keeps them.
    let loans = unsafe { copies.start(py, host, false) }?;
    Ok(PendingWrites { loans, _tensors: tensors })
}

/// Reads each `source` into its `out`. It is like the field before it, and may be too short-lived for a port.
pub fn read_all<'a, 'py: 'a>(
    py: Python<'py>,
    host: &Host,
    triples: impl IntoIterator<Item = (&'a Field, &'a Field, &'a Bound<'py, PyAny>)>,
) -> PyResult<()> {
    let (mut copies, mut tensors) = (Copies::default(), Vec::new());
    for (like, source, out) in triples {
        if !out.is_instance_of::<PyCapsule>() && !out.hasattr("__dlpack__")?
            || out.is_instance_of::<Field>()
        {
            return Err(argument_error("`out` must be an array"));
        }
        match like.accept(out)? {
            Array::Host(array) => {
                _ = numpy(py)?.call_method1("copyto", (array, source.to_numpy(py)?))?
            }
            Array::Cuda(tensor) if !tensor.is_writable => {
                return Err(argument_error("`out` is read-only"));
            }
            Array::Cuda(tensor) if copies.add(py, like, source, tensor.region)? => {
                tensors.push(tensor)
            }
            Array::Cuda(tensor) => source.upload(py, like.card_of(&tensor)?, tensor.region)?,
        }
    }
    // SAFETY: `accept` has checked each tensor and waited for its producer, and `tensors` keeps them.
    unsafe { copies.read(py, host) }
}

impl Field {
    /// An array that suits this field.
    pub fn accept<'py>(&self, given: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        let array = Array::of(given, self.ty())?;
        array.check(&self.name, self.ty(), &self.array_shape())?;
        if let Array::Cuda(tensor) = &array {
            self.card_of(tensor)?;
        }
        Ok(array)
    }

    pub fn card_of(&self, tensor: &Tensor) -> PyResult<&Card> {
        self.host.cuda.as_ref().filter(|card| card.number == tensor.card_number).ok_or_else(|| {
            let (name, own, other) = (&self.name, self.host.rt.device(), tensor.card_number);
            exception(
                "DeviceError",
                format!("field `{name}` is on {own}, but the array is on cuda:{other}"),
            )
        })
    }

    pub fn to_numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        by_type!(self.ty(), T => {
            let field = self.of::<T>()?;
            Ok(self.host.run(py, |rt| rt.read(field))?.into_pyarray(py).into_any())
        })
    }

    pub fn write_from(&self, given: &Bound<PyAny>) -> PyResult<()> {
        let (py, host) = (given.py(), &self.host);
        let _turn = host.take_turn(py)?;
        start_writes(py, host, [(self, given)])?.wait(py, host)
    }

    pub fn export<'py>(&self, py: Python<'py>, card: &Card) -> PyResult<Bound<'py, PyCapsule>> {
        let (shape, size) = (self.array_shape(), by_type!(self.ty(), T => size_of::<T>()));
        let buffer =
            Buffer::new(card, shape.iter().fold(size, |bytes, &len| bytes.saturating_mul(len)))
                .raise()?;
        let mut copies = Copies::default();
        match copies.add(py, self, self, buffer.region)? {
            // SAFETY: the buffer is new, and has the bytes of the field's array.
            true => unsafe { copies.read(py, &self.host) }?,
            false => self.upload(py, card, buffer.region)?,
        }
        cuda::export(py, buffer, self.ty(), &shape)
    }

    /// Fills a region with the bytes of its array, by way of the host.
    fn upload(&self, py: Python, card: &Card, region: Region) -> PyResult<()> {
        // SAFETY: what `read` gives is row-major, and has the shape and the type of the region.
        unsafe { card.upload(self.to_numpy(py)?.cast()?, region) }.raise()
    }
}
