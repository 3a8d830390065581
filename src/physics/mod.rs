//! Building blocks for simulations, written with the public API alone.

mod contact;
mod convolution;
mod decompositions;
mod distances;
mod materials;
mod neighbours;
mod network;
mod products;
mod quaternion;
mod sampling;
mod splines;
mod weights;

pub use contact::{Impact, SoftContact, collide};
pub use convolution::{Convolution, Padding};
pub use decompositions::{
    Cholesky, Lu, Polar, Svd, SymmetricEigen, cholesky, lu, map_eigenvalues, map_singular_values,
    polar, svd, symmetric_eigen,
};
pub use distances::SignedDistance;
pub use materials::{Lame, Material};
pub use neighbours::HashGrid;
pub use network::{Layer, Network};
pub use products::{Factor, batched_matmul, matmul, transposed};
pub use quaternion::Quaternion;
pub use sampling::{Edge, sample};
pub use splines::{Spline, StencilNode};
pub use weights::{load_weights, save_weights};
