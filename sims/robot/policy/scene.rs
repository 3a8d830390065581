//! Reads the scene of a policy.

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;

use crate::common::numbers::{Count, NonNegative, Number, Positive, Steps};
use crate::common::{Source, Training};
use crate::robot::quantity::Quantity;
use crate::robot::reward::{Term, TermTable};
use crate::robot::setup::{MAX_NUMBERS, Setup, WorldTable};

const MAX_LAYERS: usize = 8;

/// Episodes of a robot, and how to learn from them.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyScene {
    pub setup: Setup,
    pub reward: Vec<Term>,
    /// The most control steps in an episode.
    pub steps: usize,
    pub observations: Vec<Quantity>,
    pub healthy: Vec<HealthyRange>,
    /// The reward for each step that ends healthy.
    pub alive_bonus: f64,
    /// The most that each position and each velocity is off at the start of an episode.
    pub start_noise: [f64; 2],
    pub learning: Learning,
}

/// An episode ends when an entry of the quantity leaves its bounds.
#[derive(Clone, Debug, PartialEq)]
pub struct HealthyRange {
    pub quantity: Quantity,
    pub above: Option<f64>,
    pub below: Option<f64>,
    /// Within this distance of a bound, training takes survival to be ever less likely.
    pub margin: f64,
}

/// The `[learning]` table. `actor_critic.rs` says what its numbers do.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Learning {
    pub worlds: Count<1, 65_536>,
    pub horizon: Count<1, 1024>,
    pub actor: Vec<Count<1, 1024>>,
    pub critic: Vec<Count<1, 1024>>,
    pub discount: Fraction,
    pub actor_lambda: Fraction,
    pub critic_lambda: Fraction,
    pub exploration: Positive,
    pub final_exploration: Positive,
    pub action_step: Positive,
    pub minibatches: Count<1, 256>,
    pub critic_passes: Count<1, 64>,
}

impl Default for Learning {
    fn default() -> Self {
        Self {
            worlds: Count(64),
            horizon: Count(16),
            actor: vec![Count(64), Count(64)],
            critic: vec![Count(128), Count(64)],
            discount: Fraction(0.99),
            actor_lambda: Fraction(0.8),
            critic_lambda: Fraction(0.95),
            exploration: Positive(0.5),
            final_exploration: Positive(0.2),
            action_step: Positive(0.4),
            minibatches: Count(4),
            critic_passes: Count(2),
        }
    }
}

/// A number from 0 to 1.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(try_from = "Number")]
pub struct Fraction(pub f64);

impl TryFrom<Number> for Fraction {
    type Error = &'static str;

    fn try_from(Number(value): Number) -> Result<Self, Self::Error> {
        (0.0..=1.0).contains(&value).then_some(Self(value)).ok_or("expected a number from 0 to 1")
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyFile {
    model: Spanned<String>,
    #[serde(default)]
    world: WorldTable,
    policy: PolicyTable,
    reward: Spanned<Vec<TermTable>>,
    learning: Option<Spanned<Learning>>,
    training: Spanned<Training>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct PolicyTable {
    steps: Steps,
    observations: Spanned<Vec<ObservationKeys>>,
    #[serde(default)]
    healthy: Vec<HealthyKeys>,
    #[serde(default)]
    alive_bonus: Number,
    #[serde(default)]
    position_noise: NonNegative,
    #[serde(default)]
    velocity_noise: NonNegative,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { of = \"qvel\" }")]
struct ObservationKeys {
    of: Spanned<String>,
    clip: Option<Positive>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { of = \"qpos[2]\", above = 0.3 }")]
struct HealthyKeys {
    of: Spanned<String>,
    above: Option<Number>,
    below: Option<Number>,
    #[serde(default)]
    margin: NonNegative,
}

impl PolicyScene {
    /// How many numbers the policy observes.
    pub fn inputs(&self) -> usize {
        self.observations.iter().map(|quantity| quantity.entries.len()).sum()
    }
}

pub fn parse(source: &Source) -> Result<(PolicyScene, Training)> {
    let PolicyFile { model, world, policy, reward, learning, training } = source.parse()?;
    let setup = Setup::load_actuated(source, &model, world)?;
    if !training.as_ref().is_adam() {
        return Err(source.error(&training, "a policy is trained with optimiser = \"adam\""));
    }
    let mut flags = reward.as_ref().iter().filter_map(|term| term.is_final.as_ref());
    if let Some(flag) = flags.find(|flag| *flag.as_ref()) {
        return Err(source.error(flag, "`final` is for trajectories: a policy has no clock"));
    }
    if policy.observations.as_ref().is_empty() {
        return Err(source.error(&policy.observations, "a policy must observe something"));
    }
    let observations = (policy.observations.as_ref().iter())
        .map(|keys| Quantity::load(source, &setup.model, &keys.of, keys.clip));
    let healthy = policy.healthy.iter().map(|keys| healthy_range(source, &setup, keys));
    let scene = PolicyScene {
        reward: Term::load_all(source, &setup, &reward)?,
        steps: policy.steps.0,
        observations: observations.collect::<Result<_>>()?,
        healthy: healthy.collect::<Result<_>>()?,
        alive_bonus: policy.alive_bonus.0,
        start_noise: [policy.position_noise.0, policy.velocity_noise.0],
        learning: learning.as_ref().map(|table| table.as_ref().clone()).unwrap_or_default(),
        setup,
    };
    if let Some((table, complaint)) = learning.zip(complaint(&scene)) {
        return Err(source.error(&table, complaint));
    }
    Ok((scene, training.into_inner()))
}

fn healthy_range(source: &Source, setup: &Setup, keys: &HealthyKeys) -> Result<HealthyRange> {
    let [above, below] = [keys.above, keys.below].map(|bound| bound.map(|bound| bound.0));
    let (quantity, margin) = (Quantity::load(source, &setup.model, &keys.of, None)?, keys.margin.0);
    match (above, below) {
        (None, None) => Err(source.error(&keys.of, "give `above`, `below` or both")),
        (Some(above), Some(below)) if above + margin >= below - margin => {
            Err(source.error(&keys.of, "nothing lies between these bounds and their margins"))
        }
        _ => Ok(HealthyRange { quantity, above, below, margin }),
    }
}

/// What is wrong with the `[learning]` table as a whole, if anything.
fn complaint(scene: &PolicyScene) -> Option<String> {
    let Learning { worlds, horizon, actor, critic, minibatches, .. } = &scene.learning;
    let (samples, units) = (worlds.0 * horizon.0, actor.iter().chain(critic).map(|units| units.0));
    if actor.len().max(critic.len()) > MAX_LAYERS {
        Some(format!("a network may have {MAX_LAYERS} hidden layers"))
    } else if samples < minibatches.0 {
        Some(format!("`worlds` × `horizon` is {samples}, which is fewer than the `minibatches`"))
    } else if samples * units.fold(scene.inputs(), usize::max) > MAX_NUMBERS {
        Some(format!("`worlds` × `horizon` × the widest layer may be at most {MAX_NUMBERS}"))
    } else {
        None
    }
}
