//! Takes arrays from NumPy, and from anything that speaks DLPack.

use costate::dynamic::ScalarType;
use numpy::{
    PyArrayDyn, PyArrayMethods, PyReadonlyArrayDyn, PyUntypedArray, PyUntypedArrayMethods,
};
use pyo3::{
    intern,
    prelude::*,
    sync::PyOnceLock,
    types::{IntoPyDict, PyCapsule},
};

use crate::{
    cuda::Tensor,
    dtype::numpy_name,
    errors::{Raise, argument_error, exception},
};

/// DLPack's numbers for the kinds of memory.
pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
const PINNED: i32 = 3;

/// An array of NumPy may have more axes than one of ndarray's can.
const MOST_AXES: usize = 16;

pub fn numpy(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static NUMPY: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    NUMPY
        .get_or_try_init(py, || py.import("numpy").map(Bound::unbind))
        .map(|module| module.bind(py))
}

/// Someone else's array. Nothing has been copied to make it, unless it was a list.
pub enum Array<'py> {
    Host(Bound<'py, PyUntypedArray>),
    Cuda(Tensor<'py>),
}

impl<'py> Array<'py> {
    /// Python's own numbers and lists become an array of `ty`, if that loses no fraction.
    pub fn of(given: &Bound<'py, PyAny>, ty: ScalarType) -> PyResult<Self> {
        let py = given.py();
        if let Ok(array) = given.cast::<PyUntypedArray>() {
            return Ok(Self::Host(array.clone()));
        } else if let Ok(capsule) = given.cast::<PyCapsule>() {
            return Tensor::of_capsule(capsule.clone()).map(Self::Cuda);
        }
        let array = if let Some(device) = given.getattr_opt(intern!(py, "__dlpack_device__"))? {
            match device.call0()?.extract::<(i32, i32)>()?.0 {
                CPU | PINNED => numpy(py)?.call_method1("from_dlpack", (given,))?,
                CUDA => return Tensor::of_producer(given).map(Self::Cuda),
                _ => {
                    return Err(exception(
                        "DeviceError",
                        "the array is neither on the CPU nor on CUDA".into(),
                    ));
                }
            }
        } else {
            let array = numpy(py)?.call_method1("asarray", (given,))?;
            let kind = array.getattr("dtype")?.getattr("kind")?.to_string();
            let is_whole = "iu".contains(&kind) && !ty.is_float() && ty != ScalarType::Bool;
            match is_whole || ty.is_float() && "biuf".contains(&kind) {
                true => numpy(py)?.call_method1("asarray", (given, numpy_name(ty)))?,
                false => array,
            }
        };
        Ok(Self::Host(array.cast_into()?))
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Host(array) => array.shape(),
            Self::Cuda(tensor) => &tensor.shape,
        }
    }

    /// Refuses an array that is not like that of the field with this name.
    pub fn check(&self, name: &str, ty: ScalarType, shape: &[usize]) -> PyResult<()> {
        let other_type = match self {
            Self::Host(array) if by_type!(ty, T => array.cast::<PyArrayDyn<T>>().is_ok()) => None,
            Self::Host(array) => Some(array.dtype().to_string()),
            Self::Cuda(tensor) => {
                Some(tensor.dtype.clone()).filter(|dtype| dtype != numpy_name(ty))
            }
        };
        if let Some(found) = other_type {
            let wanted = numpy_name(ty);
            let message =
                format!("field `{name}` has the dtype {wanted}, but the array has {found}");
            return Err(exception("DTypeError", message));
        }
        if self.shape() == shape {
            return Ok(());
        }
        let (field, expected, found) = (name.into(), shape.into(), self.shape().into());
        Err(costate::Error::ShapeMismatch { field, expected, found }).raise()
    }

    /// The array in the host's memory, copied there if need be.
    pub fn on_host(&self) -> PyResult<Bound<'py, PyUntypedArray>> {
        match self {
            Self::Host(array) => Ok(array.clone()),
            Self::Cuda(tensor) => tensor.download(),
        }
    }
}

/// A view that Rust may read: aligned, and with booleans that are 0 or 1.
pub fn readable<'py, T: numpy::Element>(
    array: &Bound<'py, PyUntypedArray>,
) -> PyResult<PyReadonlyArrayDyn<'py, T>> {
    let mut plain = array.clone().into_any();
    if array.ndim() > MOST_AXES {
        return Err(argument_error(format!("an array has at most {MOST_AXES} axes")));
    } else if size_of::<T>() == 1 {
        plain = plain.call_method1("view", ("uint8",))?.call_method1("astype", ("bool",))?;
    } else if !is_aligned::<T>(array) {
        plain = plain.call_method0("copy")?;
    }
    Ok(plain.cast_into::<PyArrayDyn<T>>()?.try_readonly()?)
}

pub fn start_of(array: &Bound<PyUntypedArray>) -> *mut u8 {
    // SAFETY: only the address is read, which is the same whatever the type of the scalars.
    unsafe { array.cast_unchecked::<PyArrayDyn<u8>>() }.data()
}

pub fn is_aligned<T>(array: &Bound<PyUntypedArray>) -> bool {
    let start = start_of(array) as usize;
    let is_whole = |stride: &isize| stride.unsigned_abs().is_multiple_of(size_of::<T>());
    start.is_multiple_of(align_of::<T>()) && array.strides().iter().all(is_whole)
}

/// Any numbers, rounded to `T`.
pub fn rounded<'py, T: numpy::Element + costate::Scalar>(
    given: &Bound<'py, PyAny>,
) -> PyResult<PyReadonlyArrayDyn<'py, T>> {
    let ty = ScalarType::of::<T>();
    let options = [("casting", "same_kind")].into_py_dict(given.py())?;
    let array =
        Array::of(given, ty)?.on_host()?.call_method("astype", (numpy_name(ty),), Some(&options));
    let array =
        array.map_err(|error| exception("DTypeError", error.value(given.py()).to_string()))?;
    readable(&array.cast_into()?)
}
