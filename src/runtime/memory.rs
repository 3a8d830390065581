//! The kinds of memory that can be lent to a field.

use std::marker::PhantomData;

use ndarray::{ArrayBase, ArrayRef, ArrayView, ArrayViewMut, Data, DataMut, Dimension};

use crate::{codegen::Foreign, dsl::Number};

/// Scalars in row-major order that someone else owns, for [`Runtime::lend`](crate::Runtime::lend).
///
/// It is made with `into`, from an ndarray, a slice, a cudarc slice or a view of any of those.
/// Kernels write to it only if it comes from a mutable borrow.
#[derive(Debug)]
pub struct Memory<'a, T> {
    /// Or why it cannot be used.
    pub(super) start: Result<Foreign, String>,
    pub(super) size: Size,
    pub(super) is_writable: bool,
    borrow: PhantomData<&'a mut [T]>,
}

#[derive(Debug)]
pub(super) enum Size {
    Shape(Vec<usize>),
    /// It suits any field with this many scalars.
    Scalars(usize),
}

impl<T: Number> Memory<'_, T> {
    fn new(start: Result<Foreign, String>, size: Size, is_writable: bool) -> Self {
        Self { start, size, is_writable, borrow: PhantomData }
    }

    /// `start` is the pointer of `array`.
    fn of_array(start: *mut T, array: &ArrayRef<T, impl Dimension>, is_writable: bool) -> Self {
        let complaint = "the array has gaps or is not in row-major order; lend what \
                         `as_standard_layout` gives, or copy it with `write`";
        let start = array.is_standard_layout().then_some(Foreign::Host(start.cast()));
        Self::new(start.ok_or(complaint.into()), Size::Shape(array.shape().into()), is_writable)
    }
}

impl<'a, T: Number, D: Dimension> From<ArrayView<'a, T, D>> for Memory<'a, T> {
    fn from(view: ArrayView<'a, T, D>) -> Self {
        Self::of_array(view.as_ptr().cast_mut(), &view, false)
    }
}

impl<'a, T: Number, D: Dimension> From<ArrayViewMut<'a, T, D>> for Memory<'a, T> {
    fn from(mut view: ArrayViewMut<'a, T, D>) -> Self {
        Self::of_array(view.as_mut_ptr(), &view, true)
    }
}

impl<'a, T: Number, S: Data<Elem = T>, D: Dimension> From<&'a ArrayBase<S, D>> for Memory<'a, T> {
    fn from(array: &'a ArrayBase<S, D>) -> Self {
        array.view().into()
    }
}

impl<'a, T: Number, S: DataMut<Elem = T>, D: Dimension> From<&'a mut ArrayBase<S, D>>
    for Memory<'a, T>
{
    fn from(array: &'a mut ArrayBase<S, D>) -> Self {
        array.view_mut().into()
    }
}

impl<'a, T: Number> From<&'a [T]> for Memory<'a, T> {
    fn from(slice: &'a [T]) -> Self {
        let start = Foreign::Host(slice.as_ptr().cast_mut().cast());
        Self::new(Ok(start), Size::Scalars(slice.len()), false)
    }
}

impl<'a, T: Number> From<&'a mut [T]> for Memory<'a, T> {
    fn from(slice: &'a mut [T]) -> Self {
        Self::new(Ok(Foreign::Host(slice.as_mut_ptr().cast())), Size::Scalars(slice.len()), true)
    }
}

/// cudarc's traits are safe to implement, so only its own types are trusted.
#[cfg(feature = "cuda")]
mod cuda {
    use cudarc::driver::{
        CudaContext, CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut,
        DeviceSlice,
    };

    use super::{Foreign, Memory, Number, Size};

    impl<T: Number> Memory<'_, T> {
        /// The `len` scalars at an address of a CUDA context. Kernels write to them only if `is_writable`.
        ///
        /// # Safety
        ///
        /// All earlier work on the range has ended. Until the result is dropped, or the loan that takes it has
        /// ended, the range stays valid, and nothing else writes to it or, if `is_writable`, reads it.
        pub unsafe fn cuda(
            context: &CudaContext,
            address: u64,
            len: usize,
            is_writable: bool,
        ) -> Self {
            let start = Foreign::Cuda { context: context.cu_ctx(), address };
            Self::new(Ok(start), Size::Scalars(len), is_writable)
        }

        /// Asking cudarc for the `address` has made `stream` wait for all earlier uses of it.
        fn in_cuda(stream: &CudaStream, address: u64, len: usize, is_writable: bool) -> Self {
            let start = stream.synchronize().map_err(|error| format!("its stream failed: {error}"));
            let start =
                start.map(|()| Foreign::Cuda { context: stream.context().cu_ctx(), address });
            Self::new(start, Size::Scalars(len), is_writable)
        }
    }

    impl<'a, T: Number> From<CudaView<'a, T>> for Memory<'a, T> {
        fn from(view: CudaView<'a, T>) -> Self {
            let address = view.device_ptr(view.stream()).0;
            Self::in_cuda(view.stream(), address, view.len(), false)
        }
    }

    impl<'a, T: Number> From<CudaViewMut<'a, T>> for Memory<'a, T> {
        fn from(mut view: CudaViewMut<'a, T>) -> Self {
            let stream = view.stream().clone();
            let address = view.device_ptr_mut(&stream).0;
            Self::in_cuda(&stream, address, view.len(), true)
        }
    }

    impl<'a, T: Number> From<&'a CudaSlice<T>> for Memory<'a, T> {
        fn from(slice: &'a CudaSlice<T>) -> Self {
            slice.as_view().into()
        }
    }

    impl<'a, T: Number> From<&'a mut CudaSlice<T>> for Memory<'a, T> {
        fn from(slice: &'a mut CudaSlice<T>) -> Self {
            slice.as_view_mut().into()
        }
    }
}

#[cfg(feature = "vulkan")]
impl<T: Number> Memory<'_, T> {
    /// The `len` scalars that start `offset` bytes into a Vulkan buffer. Kernels may write to them.
    ///
    /// # Safety
    ///
    /// - The buffer was made on `device` with the usage `SHADER_DEVICE_ADDRESS`, holds that range,
    ///   and is bound to memory that was allocated with the flag `DEVICE_ADDRESS`.
    /// - All earlier work on the range has ended, and what the host wrote has been flushed.
    /// - Until the result is dropped, or the `lend` that takes it has ended, the buffer and its
    ///   memory stay alive and nothing else uses the range.
    pub unsafe fn vulkan(
        device: &crate::codegen::vulkan::VulkanDevice,
        buffer: ash::vk::Buffer,
        offset: u64,
        len: usize,
    ) -> Self {
        let start = Foreign::Vulkan { device: device.device().handle(), buffer, offset };
        Self::new(Ok(start), Size::Scalars(len), true)
    }
}
