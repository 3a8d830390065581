//! What the simulations share: the command line, scene files, training, outputs and pictures.
//!
//! A simulation has a folder, and a binary that calls [`main`]. It implements two traits:
//!
//! - [`Scene`] reads the scene file, through a [`Source`]. The types in [`numbers`] check values as
//!   they are read, and [`Source::error`] points at any other mistake. [`Source::array`],
//!   [`Source::mask`] and [`Source::read`] open the files that a scene names.
//! - [`Simulation`] runs a rollout from its [`Parameter`]s to its loss, and lists the
//!   [shapes](picture::Shape) to draw.
//!
//! To fit physical constants to a recorded motion, let the scene give an [`Unknown`] for each and an
//! [`ObservationTable`]. [`Parameter::logarithm`] and [`Observed`] then do the rest: the loss, the
//! recording of a scene that names no file, its noise, and the report of what was found.
//!
//! Data that one rollout cannot cover are a [`Dataset`], which training takes a batch at a time.
//! A simulation that trains by a method of its own gives an [`Algorithm`].

mod algorithm;
mod arrays;
mod checkpoint;
mod command;
mod dataset;
mod export;
mod folder;
mod inputs;
mod layer;
mod lock;
mod mask;
mod npy;
pub mod numbers;
mod observations;
mod options;
mod parameter;
pub mod picture;
mod plot;
mod report;
mod run;
mod signals;
mod simulation;
mod source;
mod stall;
mod start;
mod stepper;
mod trainer;
mod training;

pub use algorithm::Algorithm;
pub use command::main;
pub use dataset::Dataset;
pub use folder::{DESIGN_MESH, DESIGN_PICTURE, GATHERS, VELOCITY};
pub use inputs::resample;
pub use layer::TanhLayer;
pub use npy::Npy;
pub use observations::{ObservationTable, Observations, Observed};
pub use parameter::{Parameter, Unknown};
pub use report::note;
pub use simulation::{Scene, Simulation, assemble, table};
pub use source::Source;
pub use training::Training;
