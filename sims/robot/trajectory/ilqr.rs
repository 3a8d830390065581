//! The iterative linear-quadratic regulator.
//!
//! The steps of the trajectory are the worlds of one batch, so a single batch Jacobian gives the
//! derivatives of all next states, and of all the reward's residuals. Gauss-Newton makes a quadratic
//! cost of the latter, the backward pass makes a feedback law, and a line search tries that.

use std::rc::Rc;

use costate::prelude::*;
use nalgebra::{DMatrix, DVector};
use ndarray::{Array3, ArrayView1, ArrayView2, Axis};

use super::riccati::{self, LocalModel};
use super::scene::TrajectoryScene;
use super::trials::{Trials, full_state};
use crate::common::Algorithm;
use crate::robot::reward::{Measure, Reward};
use crate::robot::robots::{Robots, Row, row, set_row, unless_blown_up};

/// Those of the backward pass, in the order that they are tried.
const DAMPINGS: [f64; 5] = [1e-6, 1e-3, 1e-1, 1e1, 1e3];
/// A damping is large enough once the best step has been halved at most this often.
const MAX_HALVINGS: usize = 3;
/// A smaller relative fall in the cost is none.
const TOLERANCE: f64 = 1e-6;
/// A norm has a kink at zero. Its curvature is taken no nearer to that than this.
const LEAST_NORM: f64 = 1e-4;

pub struct Ilqr<T: Real> {
    trials: Rc<Trials<T>>,
    /// A world for each step.
    robots: Robots<T>,
    reward: Reward<T>,
    /// The change of each step's state and controls, which stays zero.
    variables: Field<T>,
    /// The change of its next state, and its residuals.
    outcomes: Field<T>,
    place: Kernel,
    steer: Kernel,
    collect: Kernel,
}

impl<T: Real> Ilqr<T> {
    pub fn new(trials: Rc<Trials<T>>) -> Result<Self> {
        let (scene, rt) = (&trials.scene, &trials.robots.rt);
        let &TrajectoryScene { ref setup, steps, .. } = scene;
        let (controls, [rows, columns]) = (trials.controls.field, scene.jacobian_shape());
        let robots = Robots::<T>::new(rt, setup, steps, Vec::new())?;
        let reward = Reward::new(&robots, &scene.reward)?;
        let variables = rt.field::<T>("changes of the steps", [steps, columns])?;
        let outcomes = rt.field::<T>("outcomes of the steps", [steps, rows])?;

        let place = rt.kernel("place steps", || {
            parallel(steps, |step| {
                let reference = row(trials.reference, step, scene.state_size());
                let change = row(variables, step, scene.tangent_size());
                let mut state = robots.displaced(&reference, &change);
                robots.worlds.reset_world(step, setup.keyframe);
                set_row(robots.worlds.ctrl, step, state.split_off(setup.state_size()));
                robots.set_state(step, &state);
            });
        })?;
        let steer = rt.kernel("steer steps", || {
            parallel(steps, |step| {
                reward.begin_step(&robots, step);
                let changes = row(variables, step, columns).split_off(scene.tangent_size());
                let present = row(controls, step, setup.controls());
                set_row(
                    robots.worlds.ctrl,
                    step,
                    present.into_iter().zip(changes).map(|(a, b)| a + b),
                );
            });
        })?;
        let collect = rt.kernel("collect steps", || {
            parallel(steps, |step| {
                let state = full_state(scene, &robots, step);
                let fixed = Row::from_iter(state.iter().map(|&entry| stop_gradient(entry)));
                let residuals = reward.residuals(&robots, step).concat();
                set_row(
                    outcomes,
                    step,
                    robots.difference(&fixed, &state).into_iter().chain(residuals),
                );
            });
        })?;
        Ok(Self {
            trials: trials.clone(),
            robots,
            reward,
            variables,
            outcomes,
            place,
            steer,
            collect,
        })
    }

    /// Makes the controls of one world of the last trials the present ones.
    fn adopt(&self, world: usize) -> Result<()> {
        let Trials { applied, controls, .. } = &*self.trials;
        let rt = &self.robots.rt;
        rt.write(controls.field, &rt.read(*applied)?.index_axis(Axis(1), world))
    }

    /// The models of all steps around the reference.
    fn linearise(&self) -> Result<Vec<LocalModel>> {
        let (rt, scene) = (&self.robots.rt, &self.trials.scene);
        let tape = rt.record(&[&self.variables], || {
            self.place.launch(())?;
            self.robots.derive(self.reward.needs_before)?;
            self.steer.launch(())?;
            self.robots.advance()?;
            self.robots.derive(self.reward.needs_after)?;
            self.collect.launch(())
        })?;
        let jacobians = tape.batch_jacobian(self.outcomes, self.variables)?;
        let (outcomes, controls) = (rt.read(self.outcomes)?, rt.read(self.trials.controls.field)?);
        let models = jacobians.outer_iter().enumerate().map(|(step, jacobian)| {
            let [outcome, controls] =
                [&outcomes, &controls].map(|all| all.slice(ndarray::s![step, ..]));
            local_model(scene, jacobian, outcome, controls, step + 1 == scene.steps)
        });
        Ok(models.collect())
    }

    /// Tries the law for one damping. It gives the best world and its cost, unless that fails.
    fn try_law(&self, models: &[LocalModel], damping: f64) -> Result<Option<(usize, T)>> {
        let Some(gains) = riccati::gains(models, damping) else { return Ok(None) };
        let (rt, shape) = (&self.robots.rt, (gains.len(), gains[0].nrows(), gains[0].ncols()));
        let gains = Array3::from_shape_fn(shape, |(step, k, j)| T::of(gains[step][(k, j)]));
        rt.write(self.trials.gains, &gains)?;
        let costs =
            self.trials.run(true, &mut |_| Ok(())).and_then(|()| rt.read(self.trials.costs));
        let finite = unless_blown_up(costs)?
            .into_iter()
            .flatten()
            .enumerate()
            .filter(|(_, c)| c.is_finite());
        Ok(finite.min_by(|a, b| a.1.as_f64().total_cmp(&b.1.as_f64())))
    }
}

impl<T: Real> Algorithm<T> for Ilqr<T> {
    fn iterate(&mut self, _done: usize, _seed: u64) -> Result<Option<T>> {
        let (rt, trials) = (&self.robots.rt, &self.trials);
        trials.run(false, &mut |_| Ok(()))?;
        let present = rt.get(trials.costs, 0)?;
        rt.copy(trials.visited, trials.reference)?;
        // Weights from a file may lie outside the limits, which the rollout has applied.
        self.adopt(0)?;
        let (models, before) = (self.linearise()?, rt.save(&[&trials.controls.field])?);

        let mut lowest = present - T::of(TOLERANCE) * present.abs();
        let mut best = None;
        for damping in DAMPINGS {
            rt.restore(&before)?;
            let Some((world, cost)) = self.try_law(&models, damping)? else { continue };
            if cost < lowest {
                self.adopt(world)?;
                (lowest, best) = (cost, Some(rt.save(&[&trials.controls.field])?));
                if world <= MAX_HALVINGS {
                    break;
                }
            }
        }
        rt.restore(best.as_ref().unwrap_or(&before))?;
        Ok(best.map(|_| lowest))
    }
}

fn local_model<T: Real>(
    scene: &TrajectoryScene,
    jacobian: ArrayView2<T>,
    outcome: ArrayView1<T>,
    controls: ArrayView1<T>,
    is_last: bool,
) -> LocalModel {
    let (rows, columns) = jacobian.dim();
    let jacobian = DMatrix::from_fn(rows, columns, |i, j| jacobian[[i, j]].as_f64());
    let (mut gradient, mut hessian) = (DVector::zeros(columns), DMatrix::zeros(columns, columns));
    let mut end = scene.tangent_size();
    for term in &scene.reward {
        let (first, size) = (end, term.quantity.entries.len());
        end += size;
        if term.is_final && !is_last {
            continue;
        }
        let residuals = DVector::from_fn(size, |k, _| outcome[first + k].as_f64());
        let (slopes, curvature) = match term.measure {
            Measure::Sum => (DVector::repeat(size, 1.0), 0.0),
            Measure::Squares => (2.0 * residuals, 2.0),
            Measure::Norm => {
                let norm = residuals.norm().max(LEAST_NORM);
                (residuals / norm, 1.0 / norm)
            }
        };
        let block = jacobian.rows(first, size);
        gradient -= term.weight * block.tr_mul(&slopes);
        // A term that is concave has no minimum to step to, so only its slope counts.
        hessian += (-term.weight * curvature).max(0.0) * block.tr_mul(&block);
    }
    let ranges = scene.setup.control_ranges(f64::INFINITY).into_iter().zip(controls);
    let room = ranges.map(|(range, control)| range.map(|limit| limit - control.as_f64())).collect();
    let transition = jacobian.rows(0, scene.tangent_size()).into_owned();
    LocalModel { transition, gradient, hessian, room }
}
