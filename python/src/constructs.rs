//! The branches, loops and other constructs that the package's tracer records, with callbacks for their bodies.

use std::{cell::Cell, ops::Range};

use costate::{
    Source, Var, break_loop,
    dynamic::{self, DynExpr, ElementType, ScalarType, intern},
    var, when,
};
use pyo3::prelude::*;

use crate::{
    dtype::DType,
    errors::{FirstFailure, Raise, argument_error, exception},
    expr::Expr,
    field::Field,
};

#[derive(Clone, Copy)]
struct Trace {
    /// The type of a float that meets no other.
    float: ScalarType,
    has_met_f64: bool,
}

thread_local! {
    static TRACE: Cell<Option<Trace>> = const { Cell::new(None) };
    static HAS_DRAWN: Cell<bool> = const { Cell::new(false) };
}

/// Also says whether `work` records or launches a kernel that draws random numbers.
pub fn drawing<R>(work: impl FnOnce() -> R) -> (R, bool) {
    let outer = HAS_DRAWN.replace(false);
    let result = work();
    (result, HAS_DRAWN.replace(outer))
}

pub fn note_drawing() {
    HAS_DRAWN.set(true);
}

/// Runs the body of a kernel.
pub fn tracing<R>(float: ScalarType, body: impl FnOnce() -> R) -> R {
    struct Ending;

    impl Drop for Ending {
        fn drop(&mut self) {
            TRACE.set(None);
        }
    }

    TRACE.set(Some(Trace { float, has_met_f64: false }));
    let _ending = Ending;
    body()
}

#[inline]
pub fn is_tracing() -> bool {
    TRACE.get().is_some()
}

/// The library's statements panic outside a kernel.
pub fn require_tracing() -> PyResult<()> {
    let refusal = || exception("KernelError", "this call belongs inside a kernel".into());
    is_tracing().then_some(()).ok_or_else(refusal)
}

pub fn kernels_float() -> ScalarType {
    TRACE.get().map_or(ScalarType::F64, |trace| trace.float)
}

pub fn note_type(ty: ScalarType) {
    if ty == ScalarType::F64 {
        TRACE.set(TRACE.get().map(|trace| Trace { has_met_f64: true, ..trace }));
    }
}

/// Whether the kernel has met an `f64` so far.
#[pyfunction]
pub fn is_wide() -> bool {
    TRACE.get().is_some_and(|trace| trace.has_met_f64)
}

/// Attributes what follows to a line.
#[pyfunction]
pub fn locate(file: &str, line: u32) -> PyResult<()> {
    require_tracing().map(|()| _ = Source::attribute_to(Some(Source { file: intern(file), line })))
}

/// The type that holds both values, if there is one.
#[pyfunction]
pub fn common_type(a: Expr, b: Expr) -> PyResult<Option<DType>> {
    let shape = if a.shape.is_empty() { &b.shape } else { &a.shape };
    if !b.shape.is_empty() && b.shape != *shape {
        return Ok(None);
    }
    Ok(Some(DType { element: ElementType::new(Expr::common_type([&a, &b]), shape).raise()? }))
}

fn scalars_of(values: &[Expr]) -> PyResult<Vec<DynExpr>> {
    let settled = values.iter().map(Expr::settled).collect::<PyResult<Vec<_>>>()?;
    Ok(settled.into_iter().flat_map(|value| value.scalars).collect())
}

/// The scalars must be as many as those of `like`.
fn shaped_like(like: &[Expr], mut scalars: &[DynExpr]) -> Vec<Expr> {
    let mut take = |count| scalars.split_off(..count).expect("each value has its scalars").to_vec();
    like.iter().map(|value| Expr::new(&value.shape, take(value.scalars.len()))).collect()
}

/// `join` gives two lists of the values that leave the arms, with the same types and shapes.
#[pyfunction]
pub fn branch(
    condition: Expr,
    then: &Bound<PyAny>,
    otherwise: &Bound<PyAny>,
    join: &Bound<PyAny>,
) -> PyResult<Vec<Expr>> {
    require_tracing()?;
    let (failure, mut like) = (FirstFailure::default(), Vec::new());
    let arm = |body: &Bound<PyAny>| drop(failure.run(|| body.call0()));
    let pairs = || {
        let (a, b): (Vec<Expr>, Vec<Expr>) = join.call0()?.extract()?;
        let pairs =
            Vec::from_iter(scalars_of(&a)?.into_iter().zip(scalars_of(&b)?).map(Into::into));
        like = a;
        Ok(pairs)
    };
    let join = || failure.run(pairs).unwrap_or_default();
    let results = dynamic::branch(condition.truth()?, || arm(then), || arm(otherwise), join);
    failure.finish(()).map(|()| shaped_like(&like, &results))
}

fn span_of((start, stop): &(Expr, Expr)) -> PyResult<Range<costate::Expr<i32>>> {
    let end = |end: &Expr| match end.ty().is_float() || !end.shape.is_empty() {
        true => {
            Err(argument_error("the ends of a range must be integers; convert them with `int`"))
        }
        false if end.is_literal => end.scalar(),
        false => Ok(end.narrowed()?[0]),
    };
    Ok(end(start)?..end(stop)?)
}

#[pyfunction]
pub fn repeat(span: (Expr, Expr), body: &Bound<PyAny>) -> PyResult<()> {
    require_tracing()?;
    let failure = FirstFailure::default();
    costate::repeat(span_of(&span)?, |index| {
        drop(failure.run(|| body.call1((Expr::from(index),))))
    });
    failure.finish(())
}

/// Only `break_when` ends it.
#[pyfunction]
pub fn repeat_while(body: &Bound<PyAny>) -> PyResult<()> {
    require_tracing()?;
    let failure = FirstFailure::default();
    costate::repeat_while(|| true.into(), || drop(failure.run(|| body.call0())));
    failure.finish(())
}

#[pyfunction]
pub fn break_when(condition: Expr) -> PyResult<()> {
    require_tracing().and(condition.truth()).map(|condition| when(condition, break_loop))
}

#[pyfunction]
pub fn parallel(spans: Vec<(Expr, Expr)>, body: &Bound<PyAny>) -> PyResult<()> {
    require_tracing()?;
    let (axes, failure) =
        (spans.iter().map(span_of).collect::<PyResult<Vec<_>>>()?, FirstFailure::default());
    dynamic::parallel_axes(&axes, &|indices| {
        failure.run(|| body.call1((Vec::from_iter(indices.iter().copied().map(Expr::from)),)));
    });
    failure.finish(())
}

#[pyfunction]
pub fn parallel_over(field: &Field, body: &Bound<PyAny>) -> PyResult<()> {
    let failure = FirstFailure::default();
    let visit = |cell: costate::Cell| {
        let indices = Vec::from_iter((0..field.ranges.len()).map(|axis| Expr::from(cell[axis])));
        failure.run(|| body.call1((indices,)));
    };
    by_type!(field.ty(), T => costate::parallel_over(field.in_kernel::<T>()?.component(0), visit));
    failure.finish(())
}

#[derive(Clone, Copy)]
enum ScalarVariable {
    Bool(Var<bool>),
    I32(Var<i32>),
    U32(Var<u32>),
    I64(Var<i64>),
    F32(Var<f32>),
    F64(Var<f64>),
}

/// Evaluates `$body` for the `Var` in `$variable`.
macro_rules! with_var {
    ($variable:expr, $var:ident => $body:expr) => {
        match $variable {
            ScalarVariable::Bool($var) => $body,
            ScalarVariable::I32($var) => $body,
            ScalarVariable::U32($var) => $body,
            ScalarVariable::I64($var) => $body,
            ScalarVariable::F32($var) => $body,
            ScalarVariable::F64($var) => $body,
        }
    };
}

/// Carries a value around a loop.
#[pyclass(frozen, module = "costate._native")]
pub struct Variable {
    element: ElementType,
    scalars: Vec<ScalarVariable>,
}

#[pymethods]
impl Variable {
    #[new]
    fn new(initial: Expr) -> PyResult<Self> {
        require_tracing()?;
        let declare = |scalar: DynExpr| match scalar.ty() {
            ScalarType::Bool => ScalarVariable::Bool(var(scalar.cast::<bool>())),
            ScalarType::I32 => ScalarVariable::I32(var(scalar.cast::<i32>())),
            ScalarType::U32 => ScalarVariable::U32(var(scalar.cast::<u32>())),
            ScalarType::I64 => ScalarVariable::I64(var(scalar.cast::<i64>())),
            ScalarType::F32 => ScalarVariable::F32(var(scalar.cast::<f32>())),
            ScalarType::F64 => ScalarVariable::F64(var(scalar.cast::<f64>())),
        };
        let scalars = initial.settled()?.scalars.into_iter().map(declare).collect();
        Ok(Self { element: initial.element()?, scalars })
    }

    fn get(&self) -> Expr {
        let scalars = self.scalars.iter().map(|variable| with_var!(variable, v => v.get().into()));
        Expr::new(self.element.shape(), scalars.collect())
    }

    fn set(&self, value: Expr) -> PyResult<()> {
        fn assign<T: costate::Scalar>(variable: Var<T>, value: DynExpr) {
            variable.set(value.cast::<T>());
        }
        require_tracing()?;
        for (&variable, scalar) in self.scalars.iter().zip(value.conform(self.element)?.scalars) {
            with_var!(variable, v => assign(v, scalar));
        }
        Ok(())
    }
}

/// Calls a function from a list of values to another, and notes the shapes of that in `output`.
fn call_on_scalars(
    function: &Bound<PyAny>,
    input: Vec<Expr>,
    output: &mut Vec<Expr>,
) -> PyResult<Vec<DynExpr>> {
    *output = function.call1((input,))?.extract()?;
    scalars_of(output)
}

#[pyfunction]
pub fn call(input: Vec<Expr>, function: &Bound<PyAny>) -> PyResult<Vec<Expr>> {
    require_tracing()?;
    let (failure, mut output) = (FirstFailure::default(), Vec::new());
    let results = dynamic::call(&scalars_of(&input)?, |given| {
        failure
            .run(|| call_on_scalars(function, shaped_like(&input, given), &mut output))
            .unwrap_or_default()
    });
    failure.finish(()).map(|()| shaped_like(&output, &results))
}

fn floats(values: &[Expr]) -> PyResult<Vec<DynExpr>> {
    scalars_of(&values.iter().map(Expr::float).collect::<PyResult<Vec<_>>>()?)
}

#[pyfunction]
pub fn gradient(input: Vec<Expr>, energy: &Bound<PyAny>) -> PyResult<Vec<Expr>> {
    require_tracing()?;
    let failure = FirstFailure::default();
    let evaluate = |given: &[DynExpr]| match floats(&[energy
        .call1((shaped_like(&input, given),))?
        .extract()?])?[..]
    {
        [scalar] => Ok(scalar),
        _ => Err(argument_error("an energy must be a scalar")),
    };
    let energy = |given: &[DynExpr]| failure.run(|| evaluate(given)).unwrap_or(DynExpr::of(0f32));
    let results = dynamic::gradient(&floats(&input)?, energy);
    failure.finish(shaped_like(&input, &results))
}

#[pyfunction]
pub fn custom_rule(
    input: Vec<Expr>,
    value: &Bound<PyAny>,
    tangent: &Bound<PyAny>,
) -> PyResult<Vec<Expr>> {
    require_tracing()?;
    let (failure, output) = (FirstFailure::default(), std::cell::RefCell::new(Vec::new()));
    let value = |given: &[DynExpr]| {
        let scalars =
            || call_on_scalars(value, shaped_like(&input, given), &mut output.borrow_mut());
        failure.run(scalars).unwrap_or_default()
    };
    let changes = |results: &[DynExpr], changes: &[DynExpr]| {
        let results = shaped_like(&output.borrow(), results);
        let found: Vec<Expr> =
            tangent.call1((results.clone(), shaped_like(&input, changes)))?.extract()?;
        let conformed =
            found.iter().zip(&results).map(|(change, result)| change.conform(result.element()?));
        scalars_of(&conformed.collect::<PyResult<Vec<_>>>()?)
    };
    let results = dynamic::custom_rule(&floats(&input)?, value, |results, given| {
        failure.run(|| changes(results, given)).unwrap_or_default()
    });
    failure.finish(()).map(|()| shaped_like(&output.borrow(), &results))
}

/// Prints a text with a `{}` for each scalar.
#[pyfunction]
pub fn report(text: &str, values: Vec<Expr>) -> PyResult<()> {
    require_tracing().and(scalars_of(&values)).map(|scalars| dynamic::print(text, &scalars))
}

/// Ends the launch unless the condition holds. In the tangent of a rule, it may refuse the derivative instead.
#[pyfunction]
#[pyo3(signature = (condition, text, values, is_of_derivative = false))]
pub fn check(
    condition: Expr,
    text: &str,
    values: Vec<Expr>,
    is_of_derivative: bool,
) -> PyResult<()> {
    require_tracing()?;
    match is_of_derivative {
        true => costate::refuse_derivative_unless(condition.truth()?, intern(text)),
        false => dynamic::assert(condition.truth()?, text, &scalars_of(&values)?),
    }
    Ok(())
}

#[pyfunction]
pub fn random(is_normal: bool) -> PyResult<Expr> {
    require_tracing()?;
    note_drawing();
    Ok(by_float!(kernels_float(), T => match is_normal {
        true => costate::random_normal::<T>().into(),
        false => costate::random::<T>().into(),
    }))
}
