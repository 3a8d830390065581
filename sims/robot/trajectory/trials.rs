//! Rollouts under a feedback law, with a world for each step length of a line search.

use costate::prelude::*;

use super::scene::TrajectoryScene;
use crate::common::Parameter;
use crate::robot::reward::Reward;
use crate::robot::robots::{Robots, Row, row, set_row};

/// World k goes 2⁻ᵏ of the way.
const STEP_LENGTHS: usize = 8;
/// Controls that start at exactly zero would leave a symmetric robot at a stationary point.
const START_DEVIATION: f64 = 0.01;

pub struct Trials<T: Real> {
    pub scene: TrajectoryScene,
    pub robots: Robots<T>,
    /// The present controls: steps × actuators.
    pub controls: Parameter<T>,
    /// The state before each step that the feedback steers towards.
    pub reference: Field<T>,
    /// For each step and control: its gains on the change of state, and then its own change.
    pub gains: Field<T>,
    /// The controls that each world applied: steps × worlds × actuators.
    pub applied: Field<T>,
    /// The states of the first world, like `reference`.
    pub visited: Field<T>,
    /// Minus the sum of each world's rewards.
    pub costs: Field<T>,
    reward: Reward<T>,
    steer: Kernel<(Expr<i32>, Expr<bool>)>,
    score: Kernel<Expr<i32>>,
}

impl<T: Real> Trials<T> {
    pub fn new(rt: &Runtime, scene: &TrajectoryScene) -> Result<Self> {
        let &TrajectoryScene { ref setup, steps, .. } = scene;
        let (actuators, size, tangent) =
            (setup.controls(), scene.state_size(), scene.tangent_size());
        let robots = Robots::<T>::new(rt, setup, STEP_LENGTHS, Vec::new())?;
        let reward = Reward::new(&robots, &scene.reward)?;
        let controls = Parameter::<T>::new(rt, "ctrl", [steps, actuators], START_DEVIATION)?;
        let reference = rt.field::<T>("reference states", [steps, size])?;
        let visited = rt.field::<T>("visited states", [steps, size])?;
        let gains = rt.field::<T>("gains", [steps, actuators, tangent + 1])?;
        let applied = rt.field::<T>("applied controls", [steps, STEP_LENGTHS, actuators])?;
        let costs = rt.field::<T>("costs", [STEP_LENGTHS])?;

        let steer = rt.kernel("steer", |step: Expr<i32>, has_feedback: Expr<bool>| {
            parallel(STEP_LENGTHS, |world| {
                reward.begin_step(&robots, world);
                let state = full_state(scene, &robots, world);
                when(world.eq(0), || set_row(visited, step, state.iter().copied()));
                let mut inputs = robots.difference(&row(reference, step, size), &state);
                inputs.push(Expr::<T>::from(0.5).powf(world.cast::<T>()));
                for (k, [low, high]) in setup.control_ranges(f64::INFINITY).into_iter().enumerate()
                {
                    let terms = inputs.iter().enumerate().map(|(j, &x)| gains.at((step, k, j)) * x);
                    let change = select::<T>(has_feedback, terms.sum::<Expr<T>>(), 0.0);
                    let control = (controls.field.at((step, k)) + change).clamp(low, high);
                    robots.worlds.ctrl.set((world, k), control);
                    applied.set((step, world, k), control);
                }
            });
        })?;
        let score = rt.kernel("score", |step: Expr<i32>| {
            parallel(STEP_LENGTHS, |world| {
                let is_last = step.eq(steps as i32 - 1);
                costs.add(world, -reward.total(&robots, world, is_last));
            });
        })?;
        let (scene, controls) = (scene.clone(), controls.unreported());
        Ok(Self {
            scene,
            robots,
            controls,
            reference,
            gains,
            applied,
            visited,
            costs,
            reward,
            steer,
            score,
        })
    }

    /// Without feedback, all worlds apply the present controls.
    pub fn run(
        &self,
        has_feedback: bool,
        watch: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        self.robots.reset.launch(())?;
        self.robots.rt.fill(self.costs, 0.0)?;
        for step in 0..self.scene.steps {
            watch(step)?;
            self.robots.derive(self.reward.needs_before)?;
            self.steer.launch((step as i32, has_feedback))?;
            self.robots.advance()?;
            self.robots.derive(self.reward.needs_after)?;
            self.score.launch(step as i32)?;
        }
        watch(self.scene.steps)
    }
}

/// In a kernel: a world's state, and then the controls that the scene remembers.
pub fn full_state<T: Real>(
    scene: &TrajectoryScene,
    robots: &Robots<T>,
    world: Expr<i32>,
) -> Row<T> {
    [robots.state(world), row(robots.worlds.ctrl, world, scene.remembered_controls())].concat()
}
