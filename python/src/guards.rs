//! What a kernel has taken from Python while it was recorded, checked again at each launch.

use pyo3::{
    PyTraverseError, PyVisit, ffi,
    prelude::*,
    sync::PyOnceLock,
    types::{PyDict, PyString},
};

enum Place {
    /// A variable of an enclosing function.
    Cell,
    Global(Py<PyString>),
    /// No global has this name, so it stands for one of Python's own functions.
    Builtin(Py<PyString>),
    Attribute(Py<PyString>),
    /// The entries of a list, a dictionary or an array, which are compared with a copy.
    Contents,
}

pub struct Guard {
    owner: Py<PyAny>,
    place: Place,
    value: Py<PyAny>,
}

impl Guard {
    /// From the package's `Guard`.
    pub fn of(guard: &Bound<PyAny>) -> PyResult<Self> {
        let (owner, name) = (guard.getattr("owner")?, guard.getattr("name")?.extract::<String>()?);
        let name = PyString::intern(guard.py(), &name).unbind();
        let place = match &*guard.getattr("kind")?.extract::<String>()? {
            "cell" => Place::Cell,
            "global" => Place::Global(name),
            "builtin" => Place::Builtin(name),
            "attribute" => Place::Attribute(name),
            _ => Place::Contents,
        };
        Ok(Self { owner: owner.unbind(), place, value: guard.getattr("value")?.unbind() })
    }

    #[inline]
    pub fn all_hold(py: Python, guards: &[Self]) -> PyResult<bool> {
        for guard in guards {
            if !guard.holds(py)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline]
    fn holds(&self, py: Python) -> PyResult<bool> {
        let owner = self.owner.bind(py);
        let present = match &self.place {
            Place::Cell => contents_of_cell(owner).ok(),
            Place::Global(name) => owner.cast::<PyDict>()?.get_item(name)?,
            Place::Builtin(name) => return Ok(!owner.cast::<PyDict>()?.contains(name)?),
            Place::Attribute(name) => owner.getattr_opt(name)?,
            Place::Contents => Some(owner.clone()),
        };
        present.map_or(Ok(false), |present| is_same(&present, &self.value))
    }

    pub fn traverse(&self, visit: &PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.owner).and(visit.call(&self.value))
    }
}

/// Whether a kernel would record the same with either.
#[inline]
pub fn is_same(present: &Bound<PyAny>, recorded: &Py<PyAny>) -> PyResult<bool> {
    static SAME: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if present.is(recorded) {
        return Ok(true);
    }
    let same = SAME.import(present.py(), "costate._tracing.guards", "is_same")?;
    same.call1((present, recorded))?.is_truthy()
}

/// `cell.cell_contents`, without the search for that name, which would be most of the time of a launch.
#[inline]
fn contents_of_cell<'py>(cell: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    static GETTER: PyOnceLock<(Py<PyAny>, ffi::descrgetfunc)> = PyOnceLock::new();
    let py = cell.py();
    let (descriptor, get) = GETTER.get_or_try_init(py, || {
        let descriptor = py.import("types")?.getattr("CellType")?.getattr("cell_contents")?;
        // SAFETY: the type of a descriptor has this slot, which holds such a function.
        let get = unsafe {
            let slot =
                ffi::PyType_GetSlot(descriptor.get_type().as_type_ptr(), ffi::Py_tp_descr_get);
            std::mem::transmute::<*mut std::ffi::c_void, ffi::descrgetfunc>(slot)
        };
        PyResult::Ok((descriptor.unbind(), get))
    })?;
    // SAFETY: the descriptor checks the type of its object, and gives a new reference or null.
    unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            get(descriptor.as_ptr(), cell.as_ptr(), std::ptr::null_mut()),
        )
    }
}
