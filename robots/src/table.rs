//! Constants of a model that kernels look up by an index that is known only at run time.

use costate::{Owner, ndarray::ArrayViewD, prelude::*};

/// A field with one axis, from the scalars of its elements in order.
pub fn table<E: Element>(owner: &mut Owner, name: &str, scalars: &[E::Scalar]) -> Result<Field<E>> {
    let len = scalars.len() / E::SHAPE.iter().product::<usize>();
    let field = owner.adopt(owner.rt.field(name, [len])?);
    let values = ArrayViewD::from_shape([&[len], E::SHAPE].concat(), scalars);
    owner.rt.write(field, &values.expect("the scalars make whole elements"))?;
    Ok(field)
}
