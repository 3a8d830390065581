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
    cuda::{self, Buffer, Card, Region, Tensor},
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

/// Runs `work` while each port lives in its region of the runtime's card.
///
/// # Safety
///
/// The regions are valid during the call, have the bytes of their ports, and all work on them has ended.
pub unsafe fn with_ports(
    host: &Host,
    ports: &[(DynField, Region)],
    is_writable: bool,
    work: &mut dyn FnMut() -> costate::Result<()>,
) -> costate::Result<()> {
    let (Some(card), Some((&(port, region), others))) = (&host.cuda, ports.split_first()) else {
        return work();
    };
    by_number!(port.element_type().scalar(), T => {
        let port = port.of::<T>().expect("these are its scalars");
        // SAFETY: the caller vouches for all the regions.
        unsafe {
            card.with_memory(region, is_writable, |memory| {
                host.rt.lend(port, memory, || with_ports(host, others, is_writable, work))
            })
        }
    }, else unreachable!("a port holds numbers"))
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

    /// # Safety
    ///
    /// As for `with_ports`.
    unsafe fn run(&self, py: Python, host: &Host, is_outward: bool) -> PyResult<()> {
        let copy = |(&field, &(port, _)): (&DynField, &(DynField, Region))| {
            let pair = if is_outward { [field, port] } else { [port, field] };
            by_type!(field.element_type().scalar(), T => {
                let [from, to] = pair.map(|field| field.of::<T>().expect("they are alike"));
                host.rt.copy(from, to)
            })
        };
        let copy_all = || self.fields.iter().zip(&self.ports).try_for_each(copy);
        if self.ports.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller vouches for the regions.
        host.run(py, |_| unsafe { with_ports(host, &self.ports, is_outward, &mut { copy_all }) })
    }
}

/// Writes an array or another field to each field.
pub fn write_all<'a, 'py: 'a>(
    py: Python<'py>,
    host: &Host,
    pairs: impl IntoIterator<Item = (&'a Field, &'a Bound<'py, PyAny>)>,
) -> PyResult<()> {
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
    // SAFETY: `accept` has checked each tensor and waited for its producer, and `tensors` keeps them.
    unsafe { copies.run(py, host, false) }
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
    // SAFETY: as in `write_all`.
    unsafe { copies.run(py, host, true) }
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
        write_all(given.py(), &self.host, [(self, given)])
    }

    pub fn export<'py>(&self, py: Python<'py>, card: &Card) -> PyResult<Bound<'py, PyCapsule>> {
        let (shape, size) = (self.array_shape(), by_type!(self.ty(), T => size_of::<T>()));
        let buffer =
            Buffer::new(card, shape.iter().fold(size, |bytes, &len| bytes.saturating_mul(len)))
                .raise()?;
        let mut copies = Copies::default();
        match copies.add(py, self, self, buffer.region)? {
            // SAFETY: the buffer is new, and has the bytes of the field's array.
            true => unsafe { copies.run(py, &self.host, true) }?,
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
