//! Differentiable physics: write the plain in-place simulation, and get its gradient.
//!
//! A [`Runtime`] holds [`Field`]s and records [`Kernel`]s. [`Runtime::record`] runs a rollout of
//! launches and gives a [`Tape`], which differentiates it in reverse and forward mode.
//!
//! # Panics
//!
//! Bad input is an [`Error`]. The exception is a statement such as [`Field::set`] or [`parallel`]
//! outside the closure of a kernel: it has nothing to return an error through, and panics.

#![cfg_attr(
    not(all(feature = "cpu", feature = "cuda", feature = "vulkan")),
    allow(dead_code, unused_imports, reason = "parts of the compiler serve only some back ends")
)]

mod ad;
mod analysis;
mod codegen;
mod compile;
mod dsl;
pub mod dynamic;
mod engine;
mod error;
mod fields;
mod graph;
pub mod interop;
mod ir;
mod lower;
mod opt;
pub mod optim;
#[cfg(test)]
mod pass_tests;
pub mod physics;
mod plan;
pub mod primitives;
mod runtime;
pub mod solve;
mod structure;
mod tape;

pub use dsl::{Aggregate, Argument, Domain, Indices, IntoValue, KernelBody, Span, precondition};
pub use engine::{Listing, Phase, Profile, ProfileRow, SerialLoop};
pub use error::Culprit;
pub use graph::{Graph, Inputs, Interface};
pub use ir::Source;
pub use ndarray;
pub use prelude::*;
pub use runtime::{Changes, DeviceInfo, DeviceKind, Owner, SNode, Snapshot};
pub use tape::TapeStats;

/// All that a simulation usually needs: `use costate::prelude::*`.
pub mod prelude {
    #[doc(no_inline)]
    pub use crate::optim::Optimiser;
    pub use crate::{
        dsl::{
            AnyField, Cell, Element, Expr, Field, Integer, LocalArray, Mat2, Mat3, Matrix, Number,
            Real, Scalar, SharedArray, Var, Vec2, Vec3, Vector, Workgroup, assert, break_loop,
            call, continue_loop, custom_rule, gradient, if_else, local_array, parallel,
            parallel_over, print, random, random_normal, refuse_derivative_unless, repeat,
            repeat_while, select, span, stop_gradient, var, vector, when, workgroups,
        },
        error::{Error, Result},
        ir::Format,
        runtime::{Derivative, Device, Kernel, Runtime, Seed, Tape},
        structure,
    };
}

/// What the code of [`structure!`] names.
#[doc(hidden)]
pub mod for_macros {
    pub use crate::dsl::{Member, Structure};
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/gradients.md")]
#[doc = include_str!("../docs/optimisers.md")]
#[doc = include_str!("../docs/ranks.md")]
#[doc = include_str!("../docs/performance.md")]
#[doc = include_str!("../docs/physics.md")]
#[doc = include_str!("../docs/graphs.md")]
#[doc = include_str!("../docs/kernels.md")]
#[doc = include_str!("../docs/workgroups.md")]
#[doc = include_str!("../docs/tutorial.md")]
#[doc = include_str!("../docs/layouts.md")]
#[doc = include_str!("../docs/compact.md")]
#[doc = include_str!("../docs/solvers.md")]
#[doc = include_str!("../docs/neighbours.md")]
#[doc = include_str!("../docs/interop.md")]
struct Manual;
