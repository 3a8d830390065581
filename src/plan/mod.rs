//! A sequence of launches as data, and the one executor that runs it.
//!
//! Tapes, graphs, rules for launches and the operators of solvers all hold a [`Plan`].

mod action;
mod equation;
mod executor;
mod fusion;
mod keeping;
mod kernel;
mod loop_fusion;
mod operation;
mod programs;
mod reroll;
mod rolled;
mod speculation;
mod step;

pub use self::{
    action::{Action, Arguments, Call, Callee, Closure, Plan, Use},
    equation::{Contents, Equation, Method, Work},
    executor::Executor,
    fusion::NamedAfter,
    keeping::LaunchCounts,
    kernel::Recorded,
    operation::{Builtin, Operation},
    programs::{AnalysisProgram, Batched, GrowingLog, SweepPrograms},
    reroll::Reroller,
    rolled::{Loop, Passes, Piece, RolledPlan},
    speculation::{Postponed, waits_to_spare},
    step::{Components, Step},
};
