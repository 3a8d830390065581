//! Nested and sparse SNode trees.

mod layouts;
mod lists;
mod model;
mod plan;
mod random;
mod sparse;
mod structs;
mod subject;
