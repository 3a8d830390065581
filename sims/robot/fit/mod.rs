//! A fit: the constants of a model, from a recording of its motion.

mod constants;
mod gauss_newton;
mod player;
mod recording;
mod scene;
mod segments;
mod shooting;

use std::rc::Rc;

use costate::prelude::*;
use ndarray::Axis;

use super::robots::Robots;
use super::task::RobotTask;
use crate::common::{Algorithm, Parameter, Training};
use gauss_newton::GaussNewton;
use player::Player;
use scene::Data;
pub use scene::{FitScene, parse};
use shooting::Shooting;

/// Its loss is that of the segments. What it shows is the whole first trial, in one simulation.
pub struct Fit<T: Real> {
    shooting: Rc<Shooting<T>>,
    player: Player<T>,
    place_player: Kernel,
}

impl<T: Real> Fit<T> {
    pub fn new(rt: &Runtime, scene: &FitScene) -> Result<Self> {
        let player = Player::new(rt, scene)?;
        let recording = match scene.data {
            Data::Recorded(ref recording) => recording.clone(),
            Data::Simulated { steps, noise, seed } => {
                Rc::new(player.record(scene, steps, noise, seed)?)
            }
        };
        let shooting = Rc::new(Shooting::new(rt, scene, recording, player.logarithms.clone())?);
        let place = || player.robots.set_state(0.into(), &shooting.first_start());
        let place_player = rt.kernel("place the player", place)?;
        Ok(Self { shooting, player, place_player })
    }
}

impl<T: Real> RobotTask<T> for Fit<T> {
    fn shown(&self) -> &Robots<T> {
        &self.player.robots
    }

    fn parameters(&self) -> Vec<Parameter<T>> {
        self.shooting.logarithms.iter().chain([&self.shooting.corrections]).cloned().collect()
    }

    fn loss(&self) -> Field<T> {
        self.shooting.loss
    }

    fn steps(&self) -> usize {
        self.shooting.recording.steps()
    }

    fn rollout(&self, watch: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
        self.shooting.run()?;
        self.player.cue.launch(())?;
        self.place_player.launch(())?;
        self.player.play(self.shooting.recording.ctrl.index_axis(Axis(0), 0), watch)
    }

    fn describe(&self, loss: f64) -> String {
        format!("a typical segment is off by {:.3}% of the recording's spread", 100.0 * loss.sqrt())
    }

    fn algorithm(&self, _training: Training) -> Result<Box<dyn Algorithm<T>>> {
        Ok(Box::new(GaussNewton::new(self.shooting.clone())))
    }
}
