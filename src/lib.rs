//! Differentiable physics.
