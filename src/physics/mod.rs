//! Building blocks for simulations, written with the public API alone.

mod decompositions;

pub use decompositions::{
    Polar, Svd, SymmetricEigen, map_eigenvalues, map_singular_values, polar, svd, symmetric_eigen,
};
