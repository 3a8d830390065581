//! Meshes, their files, spatial queries and finite elements for costate.
//!
//! A [`Mesh`] lives on the host. Its edges, its boundary and its groups are meshes too, on the same
//! vertices, and a [`Relation`] says which cells of one touch which cells of another.
//! A [`Bvh`] answers spatial queries in kernels. A [`FunctionSpace`] has finite elements, and each of its
//! [`Region`]s integrates an energy density or a weak form for the solvers.

mod basis;
mod bvh;
mod cell;
mod elements;
mod error;
mod files;
mod grid;
mod mesh;
mod relation;
mod tables;
mod topology;

pub use bvh::{Bvh, SurfacePoint};
pub use cell::CellKind;
pub use elements::{FunctionSpace, Nodal, QuadraturePoint, Region, Sample};
pub use error::MeshError;
pub use mesh::Mesh;
pub use relation::{DeviceRelation, Relation};

#[cfg(doctest)]
#[doc = include_str!("../../docs/meshes.md")]
struct Manual;
