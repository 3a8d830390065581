//! Fields that the host fills once.

use costate::{ndarray::ArrayD, prelude::*};

/// A field with one axis, from the scalars of its elements in order.
pub fn table<E: Element>(
    rt: &Runtime,
    name: &str,
    scalars: impl IntoIterator<Item = E::Scalar>,
) -> Result<Field<E>> {
    let scalars = Vec::from_iter(scalars);
    let len = scalars.len() / E::SHAPE.iter().product::<usize>();
    let field = rt.field(name, [len])?;
    let array = ArrayD::from_shape_vec([&[len], E::SHAPE].concat(), scalars);
    rt.write(field, &array.expect("the scalars make whole elements"))?;
    Ok(field)
}

/// A table of numbers of cells or vertices.
pub fn indices<E: Element<Scalar = i32>>(
    rt: &Runtime,
    name: &str,
    numbers: &[usize],
) -> Result<Field<E>> {
    table(rt, name, numbers.iter().map(|&number| number as i32))
}

/// A table of the first `D` coordinates of points.
pub fn points<T: Real, const D: usize>(
    rt: &Runtime,
    name: &str,
    points: &[[f64; 3]],
) -> Result<Field<Vector<T, D>>> {
    const { assert!(D >= 1 && D <= 3, "a mesh has one to three coordinates") };
    table(rt, name, points.iter().flat_map(|point| &point[..D]).map(|&x| T::of(x)))
}
