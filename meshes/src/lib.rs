//! Meshes, their files, spatial queries and finite elements for costate.
//!
//! A [`Mesh`] lives on the host. Its edges, its boundary and its groups are meshes too, on the same
//! vertices, and a [`Relation`] says which cells of one touch which cells of another.

mod basis;
mod bvh;
mod cell;
mod error;
mod files;
mod grid;
mod mesh;
mod relation;
mod tables;
mod topology;

pub use bvh::{Bvh, SurfacePoint};
pub use cell::CellKind;
pub use error::MeshError;
pub use mesh::Mesh;
pub use relation::{DeviceRelation, Relation};
