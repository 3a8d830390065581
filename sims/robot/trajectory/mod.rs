//! A trajectory: the controls for each step of one motion.

mod ilqr;
mod riccati;
mod scene;
mod trials;

use std::rc::Rc;

use costate::prelude::*;

use super::robots::Robots;
use super::task::RobotTask;
use crate::common::{Algorithm, Parameter, Training};
use ilqr::Ilqr;
pub use scene::{TrajectoryScene, parse};
use trials::Trials;

pub struct Trajectory<T: Real> {
    trials: Rc<Trials<T>>,
    loss: Field<T>,
    measure: Kernel,
}

impl<T: Real> Trajectory<T> {
    pub fn new(rt: &Runtime, scene: &TrajectoryScene) -> Result<Self> {
        let (trials, loss) = (Rc::new(Trials::<T>::new(rt, scene)?), rt.field::<T>("loss", [])?);
        let measure = rt.kernel("measure", || loss.set((), trials.costs.at(0)))?;
        Ok(Self { trials, loss, measure })
    }
}

impl<T: Real> RobotTask<T> for Trajectory<T> {
    fn shown(&self) -> &Robots<T> {
        &self.trials.robots
    }

    fn parameters(&self) -> Vec<Parameter<T>> {
        vec![self.trials.controls.clone()]
    }

    fn loss(&self) -> Field<T> {
        self.loss
    }

    fn steps(&self) -> usize {
        self.trials.scene.steps
    }

    fn rollout(&self, watch: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
        self.trials.run(false, watch)?;
        self.measure.launch(())
    }

    fn describe(&self, _loss: f64) -> String {
        format!("which is minus the sum of {} rewards", self.steps())
    }

    fn algorithm(&self, _training: Training) -> Result<Box<dyn Algorithm<T>>> {
        Ok(Box::new(Ilqr::new(self.trials.clone())?))
    }
}
