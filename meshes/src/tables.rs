//! Fields that the host fills once.

use costate::{ndarray::ArrayD, prelude::*};

/// A field with one axis, from the scalars of its elements in order. An empty one has one element of
/// zeros, since a field cannot have none.
pub fn table<E: Element>(
    rt: &Runtime,
    name: &str,
    scalars: impl IntoIterator<Item = E::Scalar>,
) -> Result<Field<E>> {
    let (mut scalars, width) = (Vec::from_iter(scalars), E::SHAPE.iter().product::<usize>());
    let len = (scalars.len() / width).max(1);
    scalars.resize(len * width, E::Scalar::default());
    let field = rt.field(name, [len])?;
    let array = ArrayD::from_shape_vec([&[len], E::SHAPE].concat(), scalars);
    rt.write(field, &array.expect("the length was made to fit"))?;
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
