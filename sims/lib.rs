//! Simulations that train with costate. Each has a folder and a binary, and [`common`] holds what
//! they share.

pub mod cloth;
pub mod common;
pub mod mass_spring;
pub mod mpm;
pub mod rigid_body;
pub mod robot;
pub mod smoke;
pub mod topology;
pub mod wave;
