//! Short ways to make fields, and to compare values and derivatives.

use std::sync::mpsc::{Receiver, channel};

use approx::assert_relative_eq;
use costate::{
    ndarray::{ArrayD, aview1},
    prelude::*,
};
use proptest::{
    strategy::Strategy,
    test_runner::{Config, TestCaseError, TestRunner},
};

/// A field of one axis that holds `values`.
pub fn field_of<T: Scalar>(rt: &Runtime, name: &str, values: &[T]) -> Result<Field<T>> {
    let field = rt.field(name, [values.len()])?;
    rt.write(field, &aview1(values))?;
    Ok(field)
}

/// A field of rank zero that holds `value`.
pub fn scalar_of<T: Scalar>(rt: &Runtime, name: &str, value: T) -> Result<Field<T>> {
    let field = rt.field(name, [])?;
    rt.write(field, &costate::ndarray::arr0(value))?;
    Ok(field)
}

/// The scalars of a field, in row-major order.
#[track_caller]
pub fn contents<E: Element>(rt: &Runtime, field: Field<E>) -> Result<Vec<E::Scalar>> {
    Ok(rt.read(field)?.into_iter().collect())
}

/// A kernel that adds `term(i)` to `loss` for each `i` below `n`.
pub fn sum_into<T: Real>(
    rt: &Runtime,
    loss: Field<T>,
    n: usize,
    term: impl Fn(Expr<i32>) -> Expr<T>,
) -> Result<Kernel> {
    rt.kernel("sum", || parallel(n, |i| loss.add((), term(i))))
}

/// `tolerance` is relative, and absolute for values below one.
#[track_caller]
pub fn assert_close<'a, T: Real>(
    found: impl IntoIterator<Item = &'a T>,
    expected: &[f64],
    tolerance: f64,
) {
    let found: Vec<_> = found.into_iter().map(|value| value.as_f64()).collect();
    assert_relative_eq!(found[..], expected, epsilon = tolerance, max_relative = tolerance);
}

/// Checks the gradient of `loss` for `parameter`, by a reverse sweep and by forward ones.
#[track_caller]
pub fn assert_slopes<T: Real>(
    tape: &Tape,
    loss: Field<T>,
    parameter: Field<impl Element<Scalar = T>>,
    expected: &[f64],
) -> Result<()> {
    let tolerance = T::epsilon().as_f64().powf(0.7);
    let reverse = tape.gradient(loss)?.read(parameter)?;
    assert_close(&reverse, expected, tolerance);
    let forward = (0..reverse.len()).map(|k| {
        let unit = (0..reverse.len()).map(|j| T::of(f64::from(j == k))).collect();
        let unit = ArrayD::from_shape_vec(reverse.shape(), unit).unwrap();
        Ok(tape.jvp(&Seed::new(parameter, &unit), &[&loss])?.read(loss)?.sum())
    });
    assert_close(&forward.collect::<Result<Vec<_>>>()?, expected, tolerance);
    Ok(())
}

/// Checks `property` on the same `cases` values in every run, and shrinks one that fails.
#[track_caller]
pub fn for_all<S: Strategy>(cases: u32, values: S, property: impl Fn(S::Value) -> Result<()>) {
    let config = Config { max_shrink_iters: 100, ..crate::harness::seeded(cases) };
    let outcome = TestRunner::new(config).run(&values, |value| {
        property(value).map_err(|error| TestCaseError::fail(error.to_string()))
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

/// Gives the scalars of a field irregular values between -1 and 1, which differ with `salt`.
pub fn scramble<T: Real>(
    rt: &Runtime,
    field: Field<impl Element<Scalar = T>>,
    salt: u32,
) -> Result<ArrayD<T>> {
    let mut phase = f64::from(salt);
    let values = ArrayD::from_shape_simple_fn(rt.shape(&field)?, || {
        phase += 1.0;
        T::of((phase * phase).sin())
    });
    rt.write(field, &values)?;
    Ok(values)
}

/// Checks that reverse mode, forward mode and finite differences agree, on a slope that is not zero.
#[track_caller]
pub fn assert_consistent(
    rt: &Runtime,
    parameters: &[&dyn costate::optim::Parameter<f64>],
    loss: Field<f64>,
    rollout: impl Fn() -> Result<()>,
) -> Result<()> {
    let check = costate::optim::check_gradient(rt, parameters, loss, rollout)?;
    assert!(check.error() < 1e-6 && check.reverse[0] != 0.0, "{check}");
    Ok(())
}

/// Checks that `outcome` is an error whose message has all the `phrases`, and gives it.
#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, phrases: &[&str]) -> Error {
    let Err(error) = outcome else { panic!("expected an error with {phrases:?}") };
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "{phrase:?} is not in: {error}");
    }
    error
}

/// The last line before this call that has `code` in it, as an error names it.
#[track_caller]
pub fn line(code: &str) -> String {
    let caller = std::panic::Location::caller();
    let workspace = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let text = std::fs::read_to_string(workspace.join(caller.file())).unwrap();
    let mut lines: Vec<_> = text.lines().take(caller.line() as usize).collect();
    let last = lines.len() - 1;
    lines[last] = &lines[last][..caller.column() as usize];
    let found = lines.iter().rposition(|line| line.contains(code)).expect("no such line");
    format!("{}:{}", caller.file(), found + 1)
}

/// Checks that the runtime can still record and differentiate.
pub fn assert_usable(rt: &Runtime) -> Result<()> {
    let (x, loss) = (scalar_of(rt, "x", 3.0f32)?, rt.field::<f32>("loss", [])?);
    let square = rt.kernel("square", || loss.set((), x.at(()).squared()))?;
    assert_eq!(rt.record(&[&x], || square.launch(()))?.gradient(loss)?.read(x)?.sum(), 6.0);
    Ok(())
}

/// The lines that kernels print from now on.
pub fn printed_lines(rt: &Runtime) -> Receiver<String> {
    let (sender, lines) = channel();
    rt.on_print(move |line| sender.send(line.into()).unwrap());
    lines
}

/// Vulkan lets a device treat subnormal numbers as zero.
pub fn keeps_subnormals(rt: &Runtime) -> bool {
    !rt.device().to_string().starts_with("vulkan")
}

/// Whether the runtime is on Mesa's software driver, which cuts long loops short.
pub fn is_lavapipe(rt: &Runtime) -> bool {
    Device::list().iter().any(|info| info.device == rt.device() && info.name.contains("llvmpipe"))
}

/// Two runs give the same bits; on a GPU, the same to a thousandth of the largest value.
#[track_caller]
pub fn assert_repeats(rt: &Runtime, found: &ArrayD<f32>, expected: &ArrayD<f32>) {
    if rt.device() == Device::interpreter() || rt.device().to_string().starts_with("cpu") {
        return assert_eq!(found.mapv(f32::to_bits), expected.mapv(f32::to_bits));
    }
    let largest = expected.fold(0.0, |largest, value| value.abs().max(largest));
    let [found, expected] = [found, expected].map(|all| Vec::from_iter(all.iter().copied()));
    approx::assert_abs_diff_eq!(found[..], expected[..], epsilon = 1e-3 * largest);
}

/// A number from the environment.
pub fn setting(name: &str, default: u32) -> u32 {
    std::env::var(name).map_or(default, |text| text.parse().expect("the setting is a whole number"))
}
