//! Differentiable physics.

mod ir;
