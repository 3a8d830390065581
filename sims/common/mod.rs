//! What the simulations share: the command line, scene files, training, outputs and pictures.
//!
//! A new simulation implements [`Scene`] and [`Simulation`], and its binary calls [`main`].

mod arrays;
mod checkpoint;
mod command;
mod folder;
pub mod numbers;
pub mod picture;
mod plot;
mod run;
mod simulation;
mod source;
mod trainer;

pub use command::main;
pub use simulation::{Parameter, Scene, Simulation, table};
pub use source::Source;
pub use trainer::Training;
