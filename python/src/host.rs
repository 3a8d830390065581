//! The way from Python into a runtime: with the caller's line, without the GIL, and open to Ctrl-C.

use std::{
    any::Any,
    cell::{Cell, RefCell},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use costate::{Device, Source, dynamic::intern};
use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use pyo3::{
    call::PyCallArgs,
    ffi, intern,
    prelude::*,
    sync::PyOnceLock,
    types::{IntoPyDict, PyCFunction},
};

use crate::{
    constructs::is_tracing,
    errors::{Raise, exception, is_pending, take_pending, to_error},
};

/// Python's signal handlers run at most this often during a call, since each time costs the GIL.
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

/// What keeps the memory of a field allocated.
pub type Keeper = Arc<dyn Any + Send + Sync>;

/// The forks that lie between this process and the first that started a runtime.
static FORKS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_IN_HOOK: Cell<bool> = const { Cell::new(false) };
    static PINNED_LINE: Cell<Option<Source>> = const { Cell::new(None) };
    static KEPT: RefCell<Option<Vec<Keeper>>> = const { RefCell::new(None) };
}

/// A runtime, as all of its Python objects share it.
pub struct Host {
    pub rt: costate::Runtime,
    /// The library refuses other threads while one is in a closure. JAX calls from threads of its own, so
    /// here they wait.
    turn: ReentrantMutex<()>,
    pub cuda: Option<crate::cuda::Card>,
    forks: usize,
}

impl Host {
    pub fn start(py: Python, device: &str) -> PyResult<Arc<Self>> {
        static IS_WATCHING: PyOnceLock<()> = PyOnceLock::new();
        IS_WATCHING.get_or_try_init(py, || watch_for_forks(py))?;
        py.detach(|| Self::on(device.parse()?)).raise()
    }

    fn on(device: Device) -> costate::Result<Arc<Self>> {
        let rt = costate::Runtime::new(device)?;
        let mut asked = Instant::now();
        rt.interrupt_when(move || {
            if asked.elapsed() > SIGNAL_PERIOD {
                in_hook(|py| py.check_signals());
                asked = Instant::now();
            }
            is_pending()
        });
        // A notebook shows `sys.stdout`, and not the process's own.
        rt.on_print(|line| {
            in_hook(|py| py.import("builtins")?.call_method1("print", (line,)).map(drop))
        });
        Ok(Arc::new(Self {
            cuda: crate::cuda::Card::of(device)?,
            rt,
            turn: ReentrantMutex::new(()),
            forks: FORKS.load(Relaxed),
        }))
    }

    /// Keeps other threads out, between the steps of one call.
    pub fn take_turn(&self, py: Python) -> PyResult<ReentrantMutexGuard<'_, ()>> {
        // A fork has none of the runtime's threads, and would wait for them for ever.
        if self.forks != FORKS.load(Relaxed) {
            let reason = "this process was forked after the runtime had started; make another here";
            return Err(exception("DeviceError", reason.into()));
        }
        if is_tracing() {
            let reason =
                "a launch, or a read or a write of the host's, does not belong inside a kernel";
            return Err(exception("KernelError", reason.into()));
        }
        loop {
            if let Some(turn) = self.turn.try_lock() {
                return Ok(turn);
            }
            py.detach(|| drop(self.turn.try_lock_for(SIGNAL_PERIOD)));
            py.check_signals()?;
        }
    }

    /// Makes a call on behalf of the Python line that is running.
    pub fn run<R: Send>(
        &self,
        py: Python,
        call: impl FnOnce(&costate::Runtime) -> costate::Result<R> + Send,
    ) -> PyResult<R> {
        self.run_at(py, callers_line(py)?, call)
    }

    pub fn run_at<R: Send>(
        &self,
        py: Python,
        line: Source,
        call: impl FnOnce(&costate::Runtime) -> costate::Result<R> + Send,
    ) -> PyResult<R> {
        let (_turn, _line) = (self.take_turn(py)?, Attribution::to(line));
        let outcome = py.detach(|| call(&self.rt)).raise();
        // A signal may have come after the last launch.
        take_pending().map_or(outcome, Err)
    }
}

fn watch_for_forks(py: Python) -> PyResult<()> {
    let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? else { return Ok(()) };
    let note = PyCFunction::new_closure(py, None, None, |_, _| _ = FORKS.fetch_add(1, Relaxed))?;
    register.call((), Some(&[("after_in_child", note)].into_py_dict(py)?)).map(drop)
}

/// Runs Python code while the runtime is in the middle of something. An exception ends that call.
fn in_hook(code: impl FnOnce(Python) -> PyResult<()>) {
    if is_pending() {
        return;
    }
    let was = IS_IN_HOOK.replace(true);
    Python::try_attach(|py| code(py).map_err(|raised| to_error(py, raised)));
    IS_IN_HOOK.set(was);
}

pub fn is_in_hook() -> bool {
    IS_IN_HOOK.get()
}

/// Calls Python from a closure of the library.
pub fn call_back(
    function: &Py<PyAny>,
    arguments: impl for<'py> PyCallArgs<'py>,
) -> costate::Result<()> {
    with_python(|py| function.call1(py, arguments).map(drop))
}

pub fn with_python<R>(code: impl FnOnce(Python) -> PyResult<R>) -> costate::Result<R> {
    Python::attach(|py| code(py).map_err(|raised| to_error(py, raised)))
}

/// The library attributes all to one line, while this lives.
pub struct Attribution(Option<Source>);

impl Attribution {
    #[inline]
    pub fn to(line: Source) -> Self {
        Self(Source::attribute_to(Some(line)))
    }
}

impl Drop for Attribution {
    #[inline]
    fn drop(&mut self) {
        Source::attribute_to(self.0);
    }
}

/// While this lives, the many steps of one call share one search for the caller's line.
pub struct PinnedLine(Option<Source>);

impl PinnedLine {
    pub fn to_caller(py: Python) -> PyResult<Self> {
        callers_line(py).map(|line| Self(PINNED_LINE.replace(Some(line))))
    }

    /// Runs Python code, which has lines of its own.
    pub fn without<R>(work: impl FnOnce() -> R) -> R {
        let _pinned = Self(PINNED_LINE.take());
        work()
    }
}

impl Drop for PinnedLine {
    fn drop(&mut self) {
        PINNED_LINE.set(self.0);
    }
}

/// The innermost line of Python that is running, outside this package and the libraries of arrays.
pub fn callers_line(py: Python) -> PyResult<Source> {
    const LIBRARIES: [&str; 3] = ["torch/", "jax/", "numpy/"];
    if let Some(line) = PINNED_LINE.get() {
        return Ok(line);
    }
    static FOLDER: PyOnceLock<String> = PyOnceLock::new();
    let folder = FOLDER.get_or_try_init(py, || {
        let file = py.import("costate.errors")?.getattr("__file__")?.to_string();
        PyResult::Ok(file.trim_end_matches("errors.py").to_owned())
    })?;
    // SAFETY: the thread is attached, and the call gives a borrowed frame or null.
    let mut next = unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) };
    while let Some(frame) = next.filter(|frame| !frame.is_none()) {
        let file = frame.getattr(intern!(py, "f_code"))?.getattr(intern!(py, "co_filename"))?;
        let file = file.cast::<pyo3::types::PyString>()?.to_string_lossy();
        let installed = file.rsplit_once("-packages/").map_or("", |(_, rest)| rest);
        if !file.starts_with(folder) && !LIBRARIES.iter().any(|name| installed.starts_with(name)) {
            let line = frame.getattr(intern!(py, "f_lineno"))?.extract().unwrap_or(0);
            return Ok(Source { file: intern(&file), line });
        }
        next = Some(frame.getattr(intern!(py, "f_back"))?);
    }
    Ok(Source { file: "<costate>", line: 0 })
}

/// Notes that the graph which is being built, if any, uses a field.
#[inline]
pub fn keep(keeper: &Keeper) {
    KEPT.with_borrow_mut(|kept| {
        if let Some(kept) = kept.as_mut().filter(|all| !all.iter().any(|k| Arc::ptr_eq(k, keeper)))
        {
            kept.push(keeper.clone());
        }
    });
}

/// Also gives the keepers of the fields that `work` uses.
pub fn keeping<R>(work: impl FnOnce() -> R) -> (R, Keeper) {
    let outer = KEPT.replace(Some(Vec::new()));
    let result = work();
    (result, Arc::new(KEPT.replace(outer)))
}
