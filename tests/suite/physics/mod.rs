//! The building blocks in `costate::physics`, against known values and at their awkward points.

/// Makes a conformance test for each precision from each `fn name<T: Real>(rt)`.
macro_rules! in_both_precisions {
    ($($name:ident),*) => {$(
        mod $name {
            conformance! {
                fn in_f32(rt: &Runtime) -> Result<()> {
                    super::$name::<f32>(rt)
                }

                fn in_f64(rt: &Runtime) -> Result<()> {
                    super::$name::<f64>(rt)
                }
            }
        }
    )*};
}

mod contact;
mod geometry;
mod grids;
mod materials;
mod network;
mod probe;
mod products;
mod small_solves;
mod weights;
