//! A policy: a network that sets a robot's controls from what it observes.

mod actor_critic;
mod agent;
mod episodes;
mod network;
mod scene;
mod statistics;
mod targets;

use std::rc::Rc;

use costate::prelude::*;

use super::robots::Robots;
use super::task::RobotTask;
use crate::common::{Algorithm, Parameter, Training};
use actor_critic::ActorCritic;
use agent::Agent;
pub use scene::{PolicyScene, parse};

/// Its rollout is one episode in each world, with no exploration.
pub struct Policy<T: Real> {
    agent: Rc<Agent<T>>,
    loss: Field<T>,
    /// Whether a world's first episode has ended.
    is_done: Field<bool>,
    score: Kernel,
}

impl<T: Real> Policy<T> {
    pub fn new(rt: &Runtime, scene: &PolicyScene) -> Result<Self> {
        let agent = Rc::new(Agent::new(rt, scene)?);
        let (window, worlds) = (agent.episodes.window, agent.episodes.robots.count);
        let (loss, is_done) = (rt.field::<T>("loss", [])?, rt.field::<bool>("is done", [worlds])?);
        let score = rt.kernel("score", || {
            parallel(worlds, |world| {
                let at = [0.into(), world];
                when(!is_done.at(world), || loss.add((), -window.score(scene, at) / worlds));
                is_done.set(world, is_done.at(world) | window.ended.at(at));
            });
        })?;
        Ok(Self { agent, loss, is_done, score })
    }
}

impl<T: Real> RobotTask<T> for Policy<T> {
    fn shown(&self) -> &Robots<T> {
        &self.agent.episodes.robots
    }

    fn parameters(&self) -> Vec<Parameter<T>> {
        self.agent.parameters()
    }

    fn loss(&self) -> Field<T> {
        self.loss
    }

    fn steps(&self) -> usize {
        self.agent.scene.steps
    }

    fn rollout(&self, watch: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
        let (episodes, rt) = (&self.agent.episodes, &self.shown().rt);
        // All weights are measured on the same starts.
        rt.seed(0);
        rt.fill(self.loss, 0.0)?;
        rt.fill(self.is_done, false)?;
        rt.fill(episodes.window.noise, 0.0)?;
        episodes.begin.launch(0.0)?;
        for step in 0..self.steps() {
            watch(step)?;
            episodes.step(0, 1.0)?;
            self.score.launch(())?;
        }
        watch(self.steps())
    }

    fn describe(&self, loss: f64) -> String {
        format!("the mean return of {} episodes is {:.1}", self.shown().count, -loss)
    }

    fn algorithm(&self, training: Training) -> Result<Box<dyn Algorithm<T>>> {
        Ok(Box::new(ActorCritic::new(self.agent.clone(), training)?))
    }
}
