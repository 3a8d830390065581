//! Reads the scene of a trajectory.

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;

use crate::common::numbers::Steps;
use crate::common::{Source, Training};
use crate::robot::reward::{Term, TermTable};
use crate::robot::setup::{LengthTable, MAX_NUMBERS, Setup, WorldTable};

/// One motion of a robot, from its start.
#[derive(Clone, Debug, PartialEq)]
pub struct TrajectoryScene {
    pub setup: Setup,
    pub reward: Vec<Term>,
    pub steps: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TrajectoryFile {
    model: Spanned<String>,
    #[serde(default)]
    world: WorldTable,
    trajectory: TrajectoryTable,
    reward: Spanned<Vec<TermTable>>,
    #[serde(default)]
    training: LengthTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct TrajectoryTable {
    steps: Spanned<Steps>,
}

impl TrajectoryScene {
    /// The length of a state, as iLQR sees it: the robot's, and then the remembered controls.
    pub fn state_size(&self) -> usize {
        self.setup.state_size() + self.remembered_controls()
    }

    /// The length of a change of that state.
    pub fn tangent_size(&self) -> usize {
        self.setup.tangent_size() + self.remembered_controls()
    }

    /// The controls of the step before are part of the state if the reward depends on them.
    pub fn remembered_controls(&self) -> usize {
        if self.reward.iter().any(Term::needs_earlier_controls) { self.setup.controls() } else { 0 }
    }

    /// The rows and the columns of a step's Jacobian: the next state and the reward's residuals, by
    /// the state and the controls.
    pub fn jacobian_shape(&self) -> [usize; 2] {
        let residuals = self.reward.iter().map(|term| term.quantity.entries.len()).sum();
        [residuals, self.setup.controls()].map(|more: usize| self.tangent_size() + more)
    }
}

pub fn parse(source: &Source) -> Result<(TrajectoryScene, Training)> {
    let TrajectoryFile { model, world, trajectory, reward, training } = source.parse()?;
    let setup = Setup::load_actuated(source, &model, world)?;
    let (reward, steps) = (Term::load_all(source, &setup, &reward)?, trajectory.steps.as_ref().0);
    let scene = TrajectoryScene { setup, reward, steps };
    let most = MAX_NUMBERS / scene.jacobian_shape().iter().product::<usize>();
    if steps > most {
        let message = format!("a trajectory of this robot may have {most} steps");
        return Err(source.error(&trajectory.steps, message));
    }
    Ok((scene, training.into()))
}
