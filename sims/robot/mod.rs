//! A robot from an MJCF or URDF file, with one of three tasks: to train a `policy`, to optimise a
//! `trajectory`, or to `fit` the model to a recording.

mod drawing;
mod fit;
mod policy;
mod quantity;
mod reward;
mod robots;
mod setup;
mod task;
mod trajectory;

use anyhow::bail;
use costate::prelude::*;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::common::{Scene, Simulation, Source, Training};

/// A robot, and what is to be found for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Task(Goal);

#[derive(Clone, Debug, PartialEq)]
enum Goal {
    Policy(policy::PolicyScene),
    Trajectory(trajectory::TrajectoryScene),
    Fit(fit::FitScene),
}

/// The tables that tell one task from another.
#[derive(Deserialize)]
struct TaskTables {
    policy: Option<IgnoredAny>,
    trajectory: Option<IgnoredAny>,
    fit: Option<IgnoredAny>,
}

impl Scene for Task {
    const NAME: &str = "robot";
    const ABOUT: &str =
        "Trains a robot's policy, optimises its trajectory, or fits its model to a recording";
    const BUNDLED: &[(&str, &str)] = &[
        ("run", include_str!("scenes/run.toml")),
        ("swing-up", include_str!("scenes/swing-up.toml")),
        ("weigh", include_str!("scenes/weigh.toml")),
    ];
    const FILES: &[(&str, &[u8])] = &[
        ("dog.xml", include_bytes!("scenes/dog.xml")),
        ("cart.xml", include_bytes!("scenes/cart.xml")),
        ("leg.xml", include_bytes!("scenes/leg.xml")),
    ];

    fn parse(source: &Source) -> anyhow::Result<(Self, Training)> {
        let TaskTables { policy, trajectory, fit } = source.parse()?;
        let (goal, training) = if policy.is_some() {
            policy::parse(source).map(|(scene, training)| (Goal::Policy(scene), training))?
        } else if trajectory.is_some() {
            trajectory::parse(source)
                .map(|(scene, training)| (Goal::Trajectory(scene), training))?
        } else if fit.is_some() {
            fit::parse(source).map(|(scene, training)| (Goal::Fit(scene), training))?
        } else {
            bail!("{} needs one of the tables [policy], [trajectory] and [fit]", source.name)
        };
        Ok((Self(goal), training))
    }

    fn build<T: Real>(&self, rt: &Runtime, _copies: usize) -> Result<Box<dyn Simulation<T>>> {
        Ok(Box::new(task::RobotSimulation(match &self.0 {
            Goal::Policy(scene) => Box::new(policy::Policy::new(rt, scene)?),
            Goal::Trajectory(scene) => Box::new(trajectory::Trajectory::new(rt, scene)?),
            Goal::Fit(scene) => Box::new(fit::Fit::new(rt, scene)?),
        })))
    }
}
