//! The tests of the package, in one binary.

mod files;
mod gmsh;
mod support;
mod topology;
