//! Nested and sparse SNode trees.

mod layouts;
mod lists;
mod model;
mod neighbours;
mod plan;
mod random;
mod sparse;
mod structs;
mod subject;
