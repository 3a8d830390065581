//! The tests of the package, in one binary.

mod bvh;
mod elements;
mod files;
mod gmsh;
mod graphs;
mod support;
mod topology;
