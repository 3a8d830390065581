//! The two networks, and the episodes in which they learn.

use costate::prelude::*;

use super::episodes::Episodes;
use super::network::Perceptron;
use super::scene::PolicyScene;
use super::statistics::Statistics;
use crate::common::Parameter;

pub struct Agent<T: Real> {
    pub scene: PolicyScene,
    pub actor: Perceptron<T>,
    pub critic: Perceptron<T>,
    pub statistics: Statistics<T>,
    pub episodes: Episodes<T>,
}

impl<T: Real> Agent<T> {
    pub fn new(rt: &Runtime, scene: &PolicyScene) -> Result<Self> {
        let (inputs, learning) = (scene.inputs(), &scene.learning);
        let actor = Perceptron::new(rt, "", [inputs, scene.setup.controls()], &learning.actor)?;
        let critic = Perceptron::new(rt, "critic_", [inputs, 1], &learning.critic)?;
        let statistics = Statistics::new(rt, inputs)?;
        let episodes = Episodes::new(rt, scene, &actor, &statistics)?;
        Ok(Self { scene: scene.clone(), actor, critic, statistics, episodes })
    }

    pub fn parameters(&self) -> Vec<Parameter<T>> {
        let networks = self.actor.parameters.iter().chain(&self.critic.parameters).cloned();
        networks.chain(self.statistics.clone().parameters()).map(Parameter::unreported).collect()
    }
}
