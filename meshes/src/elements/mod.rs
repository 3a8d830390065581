//! Isoparametric Lagrange elements of degree 1 and 2.
//!
//! A `space` numbers the nodes. A `region` is some cells with a `quadrature` rule, and evaluates the
//! geometry and the fields at each `point` of that. `forms` turns a user's integrand into a term of a
//! [`costate::solve::Assembly`].

mod forms;
mod point;
mod quadrature;
mod region;
mod sample;
mod space;

pub use point::QuadraturePoint;
pub use region::Region;
pub use sample::{Nodal, Sample};
pub use space::FunctionSpace;
