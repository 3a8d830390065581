//! Short-horizon actor-critic (Xu et al., ICLR 2022).
//!
//! All worlds run for a window of `horizon` steps, and one reverse sweep gives the slope of the return
//! by the action of each step in each world. The critic, a network that learns the value V of a state,
//! stands in for the rewards after the window. Three changes suit the method to stiff contact:
//!
//! - The return is a λ-return, G = r + γ p ((1 − λ) V + λ G′), where V and G′ belong to the next state
//!   and p is its survival. So the adjoint of the state decays by γ λ p in each step, and the critic's
//!   slope makes up for that. The critic also knows what the sweep cannot see: the jumps in the return
//!   where a contact begins or an episode ends. An `actor_lambda` of one gives the original method.
//! - The slopes have heavy tails, so each is clipped on its own before they are combined.
//! - The actor is fitted to targets, which are its actions moved along those slopes. A single step of
//!   that regression follows the policy gradient, and further steps stay near the old policy.
//!
//! The critic is fitted to the λ-returns for `critic_lambda`, which is TD(λ).

use std::rc::Rc;

use costate::optim::Schedule;
use costate::prelude::*;

use super::agent::Agent;
use super::network::Regression;
use super::targets::Targets;
use crate::common::{Algorithm, Training, note};
use crate::robot::robots::{row, set_row};

/// Training ends once this many windows in a row have blown up.
const MAX_FAILURES: usize = 3;

pub struct ActorCritic<T: Real> {
    agent: Rc<Agent<T>>,
    /// The windows of an iteration, which together are as long as the longest episode.
    windows: usize,
    rates: Schedule,
    exploration: Schedule,
    actor: Regression<T>,
    critic: Regression<T>,
    targets: Targets<T>,
    /// Each world's state and controls between iterations.
    parked: Field<T>,
    park: Kernel,
    unpark: Kernel,
    explore: Kernel<Expr<T>>,
    update_statistics: Kernel,
}

impl<T: Real> ActorCritic<T> {
    pub fn new(agent: Rc<Agent<T>>, training: Training) -> Result<Self> {
        let Agent { scene, episodes, statistics, .. } = &*agent;
        let (robots, window, learning) = (&episodes.robots, episodes.window, &scene.learning);
        let (rt, worlds, horizon) = (&robots.rt, robots.count, learning.horizon.0);
        let (controls, state_size) = (scene.setup.controls(), scene.setup.state_size());
        let targets = Targets::new(&agent)?;
        let parked = rt.field::<T>("parked states", [worlds, state_size + controls])?;
        let explore = rt.kernel("explore", |deviation: Expr<T>| {
            parallel_over(window.noise, |at| {
                window.noise.set(at, deviation * random_normal::<T>())
            });
        })?;
        let park = rt.kernel("park", || {
            parallel(worlds, |world| {
                let ctrl = row(robots.worlds.ctrl, world, controls);
                set_row(parked, world, robots.state(world).into_iter().chain(ctrl));
            });
        })?;
        let unpark = rt.kernel("unpark", || {
            parallel(worlds, |world| {
                let mut state = row(parked, world, state_size + controls);
                set_row(robots.worlds.ctrl, world, state.split_off(state_size));
                robots.set_state(world, &state);
            });
        })?;
        let regression = |network, targets| -> Result<_> {
            let minibatches = learning.minibatches.0;
            let mut regression = Regression::new(rt, network, [window.seen, targets], minibatches)?;
            regression.adam.clip = training.clip;
            Ok(regression)
        };
        let [first, last] = [learning.exploration.0, learning.final_exploration.0];
        Ok(Self {
            windows: scene.steps.div_ceil(horizon),
            rates: training.schedule(),
            exploration: Schedule::cosine(first, last, training.length()),
            actor: regression(&agent.actor, targets.actor)?,
            critic: regression(&agent.critic, targets.critic)?,
            update_statistics: statistics.updater(rt, window.seen, |at| window.score(scene, at))?,
            targets,
            parked,
            park,
            unpark,
            explore,
            agent: agent.clone(),
        })
    }

    /// Runs a window, and sets the targets of both networks. If it fails, it has changed no weight.
    fn run_window(&self, exploration: f64) -> Result<()> {
        let Agent { scene, episodes, .. } = &*self.agent;
        let (learning, noise) = (&scene.learning, episodes.window.noise);
        let decay = learning.discount.0 * learning.actor_lambda.0;
        self.explore.launch(exploration)?;
        // The noise is added to the actions, so it has their slopes.
        let tape = episodes.robots.rt.record(&[&noise], || {
            (0..learning.horizon.0).try_for_each(|step| episodes.step(step, decay))?;
            self.targets.appraise.launch(())
        })?;
        self.targets.set_actor.launch(tape.gradient(self.targets.objective)?.field(noise)?)?;
        self.targets.set_critic.launch(())
    }

    /// Random ages keep the worlds from all being in the same part of their episodes.
    fn begin_episodes(&self) -> Result<()> {
        self.agent.episodes.begin.launch(self.agent.scene.steps as f64)
    }
}

impl<T: Real> Algorithm<T> for ActorCritic<T> {
    /// The loss is minus the iteration's reward for each episode that it has had.
    fn iterate(&mut self, done: usize, seed: u64) -> Result<Option<T>> {
        let agent = self.agent.clone();
        let (robots, learning) = (&agent.episodes.robots, &agent.scene.learning);
        // An iteration starts from nothing but its number and the memory, so a run can resume.
        robots.rt.seed(seed.rotate_left(32) ^ done as u64);
        robots.rt.fill(self.targets.tally, [0.0; 2])?;
        robots.reset.launch(())?;
        if done == 0 { self.begin_episodes() } else { self.unpark.launch(()) }?;
        let (steps, passes) =
            (done * self.windows * learning.minibatches.0, learning.critic_passes.0);
        for (regression, steps) in [(&mut self.actor, steps), (&mut self.critic, steps * passes)] {
            regression.adam.steps = steps.try_into().unwrap_or(u32::MAX);
            regression.adam.rate = self.rates.rate(done);
        }

        let mut failures = 0;
        for _ in 0..self.windows {
            match self.run_window(self.exploration.rate(done)) {
                Ok(()) => failures = 0,
                Err(error) if error.is_blow_up() => {
                    failures += 1;
                    if failures == MAX_FAILURES.min(self.windows) {
                        return Err(error);
                    }
                    note(&format!("A world blew up, so all episodes start again: {error}"));
                    self.begin_episodes()?;
                    continue;
                }
                Err(error) => return Err(error),
            }
            self.actor.pass()?;
            (0..passes).try_for_each(|_| self.critic.pass())?;
            self.update_statistics.launch(())?;
        }
        self.park.launch(())?;
        let tally = robots.rt.read(self.targets.tally)?;
        Ok(Some(-tally[0] / tally[1]))
    }

    fn memory(&self) -> Vec<(String, Field<T>)> {
        let worlds = [("states".into(), self.parked), ("ages".into(), self.agent.episodes.age)];
        self.actor.memory().chain(self.critic.memory()).chain(worlds).collect()
    }
}
