//! Robots from MJCF and URDF files, with MuJoCo's physics and gradients through contact.

mod actuation;
mod collision;
mod fluid;
mod kinematics;
pub mod model;
mod motion;
mod parameters;
mod spatial;
mod symmetric;
mod tendon;

pub use model::Model;
pub use parameters::Parameter;
