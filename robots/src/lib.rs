//! Robots from MJCF and URDF files, with MuJoCo's physics and gradients through contact.

mod actuation;
mod batch;
mod calibration;
mod collision;
mod constraint;
mod coordinates;
mod dynamics;
mod error;
mod fluid;
mod forward;
mod inertia;
mod integrate;
mod kinematics;
mod load;
pub mod model;
mod motion;
mod packed;
mod parameters;
mod sensors;
mod spatial;
mod symmetric;
mod table;
mod tendon;
mod transition;
mod worlds;

pub use error::Error;
pub use model::Model;
pub use parameters::Parameter;
pub use sensors::Sensors;
pub use transition::Transition;
pub use worlds::{Settings, Worlds};

#[cfg(doctest)]
#[doc = include_str!("../../docs/robots.md")]
struct Manual;
