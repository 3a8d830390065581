//! Short ways to make fields, and to compare values and derivatives.

use approx::assert_relative_eq;
use costate::{
    ndarray::{ArrayD, aview1},
    prelude::*,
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
