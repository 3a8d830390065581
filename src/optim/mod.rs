//! Optimisers, and a check of gradients against finite differences.
//!
//! [`Adam`] and [`GradientDescent`] step on the device, in a loop of your own or in
//! [`Objective::descend`]. A [`Minimiser`] runs L-BFGS or Newton-CG on an [`Objective`], which is a
//! rollout seen as a plain function of an array. [`Ranks`] shares either among the processes of a job.
//! [`MovingAsymptotes`] lowers an objective under constraints.

mod asymptotes;
mod check;
mod descent;
mod directions;
mod line_search;
mod minimiser;
mod objective;
mod parameters;
mod ranks;
mod remainders;
mod schedule;
mod subproblem;

pub use argmin;
pub use asymptotes::{Asymptotes, Measurement, MovingAsymptotes};
pub use check::{GradientCheck, check_gradient};
pub use descent::{Adam, GradientDescent, Optimiser};
pub use minimiser::{Minimiser, Visit};
pub use objective::{Objective, Progress};
pub use parameters::Parameter;
pub use ranks::Ranks;
pub use schedule::Schedule;

use crate::{Error, Result};

fn require(holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::InvalidArgument(rule.into())) }
}
