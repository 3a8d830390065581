//! The extension module `costate._native`.
//!
//! It converts Python's values, picks the library's generic code by the types that it finds, and releases the GIL
//! around each call. The package beside it walks the syntax of a kernel, and calls `constructs` and `expr`.

#[macro_use]
mod dtype;

mod arrays;
mod blocks;
mod constructs;
mod cuda;
mod errors;
mod expr;
mod field;
mod function;
mod graph;
mod guards;
mod host;
mod kernel;
mod meshes;
mod networks;
mod optim;
mod ordering;
mod robots;
mod runtime;
mod scopes;
mod solve;
mod tape;
mod tree;

use pyo3::prelude::*;

// Tracing keeps its state by thread, but nothing else has been tried without the GIL.
#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::{
        blocks::block,
        constructs::{
            Variable, branch, break_when, call, check, common_type, custom_rule, gradient, is_wide,
            locate, parallel, parallel_over, random, repeat, repeat_while, report,
        },
        dtype::DType,
        errors::Cause,
        expr::{Expr, functions::apply},
        field::Field,
        function::{Function, Linearisation, Origin},
        graph::Graph,
        kernel::Kernel,
        meshes::{Bvh, FunctionSpace, Mesh, QuadraturePoint, Region},
        networks::{Network, convolve, load_weights, matmul, save_weights},
        optim::{Descent, Minimiser, MovingAsymptotes, Objective, Schedule},
        ordering::{HashGrid, Scan, Sort},
        robots::{Model, Sensors, Worlds},
        runtime::{Runtime, Snapshot, devices},
        scopes::Scope,
        solve::{Assembly, RecordedAssembly, Solver, SparseMatrix, Term},
        tape::{Derivative, Tape},
        tree::Node,
    };
}
