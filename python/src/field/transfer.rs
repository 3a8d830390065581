//! Moves whole arrays into and out of fields. One that is on the runtime's card stays there.

use costate::dynamic::{DynField, ScalarType};
use numpy::IntoPyArray;
use pyo3::{prelude::*, types::PyCapsule};

use super::{Field, owner_of};
use crate::{
    arrays::{Array, numpy, readable},
    cuda::{self, Buffer, Card, Region, Tensor},
    errors::{Raise, argument_error, exception},
    scopes::is_recording,
};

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
        let py = given.py();
        if let Ok(source) = given.cast::<Self>() {
            return self.copy_from(py, source.get());
        }
        self.write_array(py, &self.accept(given)?)
    }

    pub fn write_array(&self, py: Python, array: &Array) -> PyResult<()> {
        if let Array::Cuda(tensor) = array
            && self.pass_through_port(py, self, tensor.region, false)?
        {
            return Ok(());
        }
        by_type!(self.ty(), T => {
            let (field, values) = (self.of::<T>()?, readable::<T>(&array.on_host()?)?);
            let values = values.as_array();
            self.host.run(py, |rt| rt.write(field, &values))
        })
    }

    pub fn read_into(&self, out: &Bound<PyAny>) -> PyResult<()> {
        self.read_like_into(self, out)
    }

    /// Reads `source`, which is like this field, and may be too short-lived for a port of its own.
    pub fn read_like_into(&self, source: &Self, out: &Bound<PyAny>) -> PyResult<()> {
        let py = out.py();
        if !out.is_instance_of::<PyCapsule>() && !out.hasattr("__dlpack__")?
            || out.is_instance_of::<Self>()
        {
            return Err(argument_error("`out` must be an array"));
        }
        match self.accept(out)? {
            Array::Host(array) => {
                numpy(py)?.call_method1("copyto", (array, source.to_numpy(py)?)).map(drop)
            }
            Array::Cuda(tensor) if !tensor.is_writable => Err(argument_error("`out` is read-only")),
            Array::Cuda(tensor) => {
                self.fill_region(py, source, self.card_of(&tensor)?, tensor.region)
            }
        }
    }

    pub fn export<'py>(&self, py: Python<'py>, card: &Card) -> PyResult<Bound<'py, PyCapsule>> {
        let (shape, size) = (self.array_shape(), by_type!(self.ty(), T => size_of::<T>()));
        let buffer =
            Buffer::new(card, shape.iter().fold(size, |bytes, &len| bytes.saturating_mul(len)))
                .raise()?;
        self.fill_region(py, self, card, buffer.region)?;
        cuda::export(py, buffer, self.ty(), &shape)
    }

    /// The region has the bytes of this field's array, and outlives the call.
    fn fill_region(&self, py: Python, source: &Self, card: &Card, region: Region) -> PyResult<()> {
        if self.pass_through_port(py, source, region, true)? {
            return Ok(());
        }
        // SAFETY: what `read` gives is row-major, and has the shape and the type of the region.
        unsafe { card.upload(source.to_numpy(py)?.cast()?, region) }.raise()
    }

    /// Copies between `field` and a region with the bytes of its array, by a launch. It says whether it could:
    /// a port has neither booleans nor an offset, and a loan cannot begin in a recording.
    fn pass_through_port(
        &self,
        py: Python,
        field: &Self,
        region: Region,
        is_outward: bool,
    ) -> PyResult<bool> {
        let is_plain =
            self.ty() != ScalarType::Bool && self.ranges.iter().all(|range| range.start == 0);
        let Some(card) = self.host.cuda.as_ref().filter(|_| is_plain && !is_recording(&self.host))
        else {
            return Ok(false);
        };
        let port = self.port(py)?;
        by_number!(self.ty(), T => {
            let (own, port) = (field.of::<T>()?, port.of::<T>().ok_or_else(|| self.wrong_type(self.ty()))?);
            let (from, to) = if is_outward { (own, port) } else { (port, own) };
            self.host.run(py, |rt| {
                // An optimiser records with no `with` block.
                if rt.is_recording()? {
                    return Ok(false);
                }
                // SAFETY: the caller keeps the region, whose producer has been waited for.
                unsafe { card.with_memory(region, is_outward, |memory| rt.lend(port, memory, || rt.copy(from, to))) }?;
                Ok(true)
            })
        }, else Ok(false))
    }

    fn port(&self, py: Python) -> PyResult<DynField> {
        if let Some((port, _)) = self.port.get() {
            return Ok(*port);
        }
        let shape = &self.array_shape()[..self.ranges.len()];
        let port =
            self.host.run(py, |rt| rt.dyn_external_field(&self.name, shape, self.element()))?;
        let made = (port, owner_of(&self.host, &[port]));
        Ok(self.port.get_or_init(|| made).0)
    }
}
