//! Reads and makes the capsules of DLPack, in the form without a version, which every library has.

use std::{
    ffi::{CStr, c_void},
    ptr::NonNull,
};

use costate::{dynamic::ScalarType, interop::cudarc::driver::result};
use numpy::PyUntypedArray;
use pyo3::{
    ffi,
    prelude::*,
    types::{IntoPyDict, PyCapsule},
};

use super::{Buffer, Card, Region, failed};
use crate::{
    arrays::{CUDA, numpy, start_of},
    errors::{Raise, argument_error, exception},
};

/// The name of a capsule that no consumer has taken.
const UNUSED: &CStr = c"dltensor";
/// DLPack's number for CUDA's default stream.
const DEFAULT_STREAM: usize = 1;
/// By DLPack's code.
const KINDS: [&str; 7] = ["int", "uint", "float", "opaque", "bfloat", "complex", "bool"];

/// `DLManagedTensor`.
#[repr(C)]
struct Managed {
    data: *mut c_void,
    device_kind: i32,
    device_number: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// A row-major array on a card. Its capsule keeps the memory allocated, and frees it as one that nobody took.
pub struct Tensor<'py> {
    pub capsule: Bound<'py, PyCapsule>,
    pub card_number: usize,
    pub region: Region,
    pub shape: Vec<usize>,
    /// As NumPy names it.
    pub dtype: String,
    pub is_writable: bool,
}

impl<'py> Tensor<'py> {
    /// It waits for the work that the producer has queued.
    pub fn of_producer(producer: &Bound<'py, PyAny>) -> PyResult<Self> {
        let py = producer.py();
        let options = [("stream", DEFAULT_STREAM)].into_py_dict(py)?;
        let tensor =
            Self::of_capsule(producer.call_method("__dlpack__", (), Some(&options))?.cast_into()?)?;
        let number = tensor.card_number;
        py.detach(|| Card::numbered(number)?.wait_for(0)).raise()?;
        // A capsule of this form cannot say that its array never changes, as those of JAX do not.
        let is_writable = !producer.get_type().module()?.to_string().starts_with("jax");
        Ok(Self { is_writable, ..tensor })
    }

    pub fn of_capsule(capsule: Bound<'py, PyCapsule>) -> PyResult<Self> {
        let pointer = capsule.pointer_checked(Some(UNUSED))?;
        // SAFETY: a capsule of this name holds such a struct, whose lists have a number for each axis.
        let (tensor, shape, strides) = unsafe {
            let tensor = pointer.cast::<Managed>().as_ref();
            let list = |start| {
                NonNull::new(start).map(|start| {
                    NonNull::slice_from_raw_parts(start, tensor.rank as usize).as_ref()
                })
            };
            (tensor, list(tensor.shape).unwrap_or_default(), list(tensor.strides))
        };
        if tensor.device_kind != CUDA {
            return Err(exception(
                "DeviceError",
                "a capsule must be on CUDA; pass the array itself".into(),
            ));
        }
        let count: i64 = shape.iter().product();
        if count > 0 && tensor.data.is_null() {
            return Err(argument_error("an array on CUDA has no memory"));
        }
        let is_packed = |(axis, &stride): (usize, &i64)| {
            shape[axis] == 1 || stride == shape[axis + 1..].iter().product::<i64>()
        };
        if count > 0 && !strides.unwrap_or_default().iter().enumerate().all(is_packed) {
            return Err(argument_error(
                "an array on CUDA must be in row-major order with no gaps; make it contiguous",
            ));
        }
        let dtype = match KINDS.get(usize::from(tensor.code)).filter(|_| tensor.lanes == 1) {
            Some(&"bool") => "bool".into(),
            kind => format!("{}{}", kind.unwrap_or(&"unknown"), tensor.bits),
        };
        let (address, bytes) = (
            tensor.data as u64 + tensor.byte_offset,
            count as usize * usize::from(tensor.bits / 8),
        );
        let shape = shape.iter().map(|&len| len as usize).collect();
        Ok(Self {
            card_number: tensor.device_number as usize,
            region: Region { address, bytes },
            shape,
            dtype,
            is_writable: true,
            capsule,
        })
    }

    pub fn download(&self) -> PyResult<Bound<'py, PyUntypedArray>> {
        let array = numpy(self.capsule.py())?.call_method1("empty", (&self.shape, &self.dtype))?;
        let array = array.cast_into::<PyUntypedArray>()?;
        Card::numbered(self.card_number).raise()?;
        // SAFETY: the new array has as many bytes as the region, and the card's context is current.
        let copied = unsafe {
            let bytes = std::slice::from_raw_parts_mut(start_of(&array), self.region.bytes);
            result::memcpy_dtoh_sync(bytes, self.region.address)
        };
        copied.map_err(failed).raise().map(|()| array)
    }
}

/// Fills a region from the host, for the fields that no loan can reach.
impl Card {
    /// # Safety
    ///
    /// The region is valid, and `array` is row-major with as many bytes.
    pub unsafe fn upload(
        &self,
        array: &Bound<PyUntypedArray>,
        region: Region,
    ) -> costate::Result<()> {
        self.context.bind_to_thread().map_err(failed)?;
        // SAFETY: the caller vouches for both.
        let copied = unsafe {
            let bytes = std::slice::from_raw_parts(start_of(array), region.bytes);
            result::memcpy_htod_sync(region.address, bytes)
        };
        copied.map_err(failed).and_then(|()| self.wait_for(0))
    }
}

/// What an exported capsule points to.
#[repr(C)]
struct Export {
    managed: Managed,
    shape: Vec<i64>,
    strides: Vec<i64>,
    buffer: Buffer,
}

/// A capsule that owns `buffer`.
pub fn export<'py>(
    py: Python<'py>,
    buffer: Buffer,
    ty: ScalarType,
    shape: &[usize],
) -> PyResult<Bound<'py, PyCapsule>> {
    unsafe extern "C" fn delete(managed: *mut Managed) {
        // SAFETY: it is the first field of a box from `export`, and DLPack calls this once.
        drop(unsafe { Box::from_raw(managed.cast::<Export>()) });
    }

    unsafe extern "C" fn delete_if_unused(capsule: *mut ffi::PyObject) {
        // SAFETY: a consumer renames the capsule as it takes over the duty to delete.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, UNUSED.as_ptr()) == 1 {
                delete(ffi::PyCapsule_GetPointer(capsule, UNUSED.as_ptr()).cast());
            }
        }
    }

    let (code, bits) = match ty {
        ScalarType::I32 => (0, 32),
        ScalarType::I64 => (0, 64),
        ScalarType::U32 => (1, 32),
        ScalarType::F32 => (2, 32),
        ScalarType::F64 => (2, 64),
        ScalarType::Bool => (6, 8),
    };
    let mut shape = Vec::from_iter(shape.iter().map(|&len| len as i64));
    let mut strides = Vec::from_iter((1..=shape.len()).map(|axis| shape[axis..].iter().product()));
    let managed = Managed {
        data: buffer.region.address as *mut c_void,
        device_kind: CUDA,
        device_number: buffer.card.number as i32,
        rank: shape.len() as i32,
        code,
        bits,
        lanes: 1,
        shape: shape.as_mut_ptr(),
        strides: strides.as_mut_ptr(),
        byte_offset: 0,
        context: std::ptr::null_mut(),
        deleter: Some(delete),
    };
    let pointer = NonNull::from(Box::leak(Box::new(Export { managed, shape, strides, buffer })));
    // SAFETY: the pointer stays valid until one of the two functions above has been called.
    unsafe {
        PyCapsule::new_with_pointer_and_destructor(
            py,
            pointer.cast(),
            UNUSED,
            Some(delete_if_unused),
        )
    }
}
