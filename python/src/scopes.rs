//! The `with` blocks of a runtime: recordings, detached parts and loans.
//!
//! The library's guards belong to one thread and end in order. So they lie on a stack of the thread's, and the
//! Python objects hold only their numbers.

use std::{
    cell::{Cell, RefCell},
    ops::Range,
    sync::Arc,
};

use costate::{
    Error,
    dynamic::{OpenFrame, OpenLoan, OpenRecording},
    interop::Memory,
};
use numpy::{PyArrayDyn, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::{
    arrays::{Array, is_aligned},
    errors::{argument_error, exception},
    field::Field,
    host::{Host, is_in_hook},
};

pub enum Open {
    Recording(OpenRecording),
    Detached(OpenFrame),
    Loan {
        loan: OpenLoan,
        addresses: Range<usize>,
        /// It keeps the memory, and is dropped after the loan.
        _lender: Py<PyAny>,
    },
}

struct Entry {
    open: Open,
    host: Arc<Host>,
    /// The address of the Python object.
    owner: usize,
}

thread_local! {
    static STACK: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) };
    /// The runtime whose recording is the innermost.
    static RECORDING: Cell<*const Host> = const { Cell::new(std::ptr::null()) };
}

/// Whether this thread holds the runtime for a recording.
#[inline]
pub fn is_recording(host: &Host) -> bool {
    std::ptr::eq(RECORDING.get(), host)
}

fn note_recording(stack: &[Entry]) {
    let innermost = stack.iter().rfind(|entry| matches!(entry.open, Open::Recording(_)));
    RECORDING.set(innermost.map_or(std::ptr::null(), |entry| Arc::as_ptr(&entry.host)));
}

pub fn push(host: &Arc<Host>, owner: usize, open: Open) {
    STACK.with_borrow_mut(|stack| {
        stack.push(Entry { open, host: host.clone(), owner });
        note_recording(stack);
    });
}

pub fn pop(owner: usize) -> costate::Result<Open> {
    let entry = STACK.with_borrow_mut(|stack| {
        let entry = stack.pop_if(|entry| entry.owner == owner && !is_in_hook());
        note_recording(stack);
        entry
    });
    let reason =
        "a `with` block must end on the thread that began it, and after those that began inside it";
    entry.map(|entry| entry.open).ok_or_else(|| Error::InvalidArgument(reason.into()))
}

/// Python may change an array while it is lent, and a tape must not see that.
pub fn move_loans_to_copies(host: &Host) -> costate::Result<()> {
    STACK.with_borrow(|stack| {
        stack.iter().filter(|entry| std::ptr::eq(&*entry.host, host)).try_for_each(|entry| {
            match &entry.open {
                Open::Loan { loan, .. } => loan.move_to_copy(),
                _ => Ok(()),
            }
        })
    })
}

/// A `with` block of `Runtime.detached` or `Runtime.lend`.
#[pyclass(frozen, module = "costate")]
pub struct Scope {
    pub host: Arc<Host>,
    pub loan: Option<(Py<Field>, Py<PyAny>)>,
}

impl Scope {
    fn lend(&self, owner: usize, field: &Field, given: &Bound<PyAny>) -> PyResult<()> {
        let (py, array) = (given.py(), field.accept(given)?);
        let refuse = |reason: &str| {
            Err(exception("FieldError", format!("field `{}`: {reason}", field.name)))
        };
        by_number!(field.ty(), T => {
            let (lender, start, bytes, card, is_writable) = match &array {
                Array::Cuda(tensor) => {
                    let (card, region) = (field.card_of(tensor)?, tensor.region);
                    (tensor.capsule.as_any(), region.address as usize, region.bytes, Some(card), tensor.is_writable)
                }
                Array::Host(array) if array.is_c_contiguous() && is_aligned::<T>(array) => {
                    let start = array.cast::<PyArrayDyn<T>>()?.data() as usize;
                    let is_writable = array.getattr("flags")?.getattr("writeable")?.is_truthy()?;
                    // A view makes NumPy refuse to resize the array.
                    (&array.call_method0("view")?, start, array.len() * size_of::<T>(), None, is_writable)
                }
                Array::Host(_) => return refuse("the array has gaps, is not aligned or is not in row-major order; `write` it"),
            };
            let overlaps = |entry: &Entry| {
                matches!(&entry.open, Open::Loan { addresses, .. } if addresses.start < start + bytes && start < addresses.end)
            };
            if STACK.with_borrow(|stack| stack.iter().any(overlaps)) {
                return refuse("the array is lent already");
            }
            let (field, _lender) = (field.of::<T>()?, lender.clone().unbind());
            self.host.run(py, |rt| {
                let (pointer, len) = (start as *mut T, bytes / size_of::<T>());
                // SAFETY: the entry keeps the lender, and so the memory, until the loan has ended. `pop` ends no
                // loan in a hook.
                let loan = unsafe {
                    let memory: Memory<T> = match card {
                        Some(card) => card.memory(crate::cuda::Region { address: start as u64, bytes }, is_writable),
                        None if is_writable => std::slice::from_raw_parts_mut(pointer, len).into(),
                        None => std::slice::from_raw_parts(pointer, len).into(),
                    };
                    rt.open_loan(field, memory)?
                };
                push(&self.host, owner, Open::Loan { loan, addresses: start..start + bytes, _lender });
                Ok(())
            })
        }, else Err(argument_error("only numbers can be lent")))
    }
}

#[pymethods]
impl Scope {
    fn __enter__(this: &Bound<Self>) -> PyResult<()> {
        let (py, scope, owner) = (this.py(), this.get(), this.as_ptr() as usize);
        match &scope.loan {
            Some((field, array)) => scope.lend(owner, field.get(), array.bind(py)),
            None => scope.host.run(py, |rt| {
                rt.open_detached().map(|frame| push(&scope.host, owner, Open::Detached(frame)))
            }),
        }
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(this: &Bound<Self>, _exception: &Bound<PyAny>) -> PyResult<()> {
        let owner = this.as_ptr() as usize;
        this.get().host.run(this.py(), |_| match pop(owner)? {
            Open::Loan { loan, _lender, .. } => loan.end(),
            Open::Detached(frame) => {
                drop(frame);
                Ok(())
            }
            Open::Recording(_) => Ok(()),
        })
    }
}
