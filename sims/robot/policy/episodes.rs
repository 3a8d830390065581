//! The actor's episodes in a batch of worlds, each of which starts again on its own.

use costate::prelude::*;

use super::network::Perceptron;
use super::scene::{HealthyRange, PolicyScene};
use super::statistics::Statistics;
use crate::robot::quantity::Derived;
use crate::robot::reward::Reward;
use crate::robot::robots::{Robots, Row, row, set_row};

/// An actuator that has no `ctrlrange` is driven between minus and plus this.
const UNLIMITED_CONTROL: f64 = 1.0;

/// What happened in some consecutive control steps. The first two axes are the step and the world.
#[derive(Clone, Copy)]
pub struct Window<T> {
    /// The normalised observations that the actor was given.
    pub seen: Field<T>,
    /// The actor's outputs.
    pub actions: Field<T>,
    /// What is added to those, before they are squashed into the ranges of the controls.
    pub noise: Field<T>,
    /// The normalised observations after the step, before any new episode began.
    pub reached: Field<T>,
    /// The reward, without the alive bonus.
    pub reward: Field<T>,
    /// One well within the healthy ranges, zero outside them, and continuous across their margins.
    pub survival: Field<T>,
    /// Whether the step was the last of its episode.
    pub ended: Field<bool>,
    /// How much of an episode the step counts for. A last step counts for all that was left.
    pub share: Field<T>,
}

pub struct Episodes<T: Real> {
    pub robots: Robots<T>,
    pub window: Window<T>,
    /// The steps that each world's episode has had.
    pub age: Field<T>,
    /// Starts an episode in each world, with a random age up to the one given.
    pub begin: Kernel<Expr<T>>,
    act: Kernel<Expr<i32>>,
    conclude: Kernel<(Expr<i32>, Expr<T>)>,
    /// What is derived before a step, and after it.
    needs: [Derived; 2],
}

impl<T: Real> Episodes<T> {
    pub fn new(
        rt: &Runtime,
        scene: &PolicyScene,
        actor: &Perceptron<T>,
        statistics: &Statistics<T>,
    ) -> Result<Self> {
        let (worlds, horizon) = (scene.learning.worlds.0, scene.learning.horizon.0);
        let (inputs, controls) = (scene.inputs(), scene.setup.controls());
        let robots = Robots::<T>::new(rt, &scene.setup, worlds, Vec::new())?;
        let (reward, actor) = (Reward::new(&robots, &scene.reward)?, actor.evaluation(rt, worlds)?);
        let window = Window {
            seen: rt.field("seen", [horizon, worlds, inputs])?,
            actions: rt.field("actions", [horizon, worlds, controls])?,
            noise: rt.field("noise", [horizon, worlds, controls])?,
            reached: rt.field("reached", [horizon, worlds, inputs])?,
            reward: rt.field("reward", [horizon, worlds])?,
            survival: rt.field("survival", [horizon, worlds])?,
            share: rt.field("share", [horizon, worlds])?,
            ended: rt.field("ended", [horizon, worlds])?,
        };
        let (age, ctrl) = (rt.field::<T>("age", [worlds])?, robots.worlds.ctrl);
        let observe = |world| {
            let values =
                scene.observations.iter().flat_map(|quantity| robots.read(quantity, world));
            Row::from_iter(values.enumerate().map(|(k, value)| statistics.normalised(k, value)))
        };

        let begin = rt.kernel("begin episodes", |oldest: Expr<T>| {
            parallel(worlds, |world| {
                start_episode(scene, &robots, world);
                age.set(world, (oldest * random::<T>()).floor());
            });
        })?;
        let act = rt.kernel("act", |step: Expr<i32>| {
            parallel(worlds, |world| {
                reward.begin_step(&robots, world);
                for (k, value) in observe(world).into_iter().enumerate() {
                    actor.input().set((world, k), value);
                    window.seen.set((step, world, k), stop_gradient(value));
                }
            });
            actor.apply();
            parallel(worlds, |world| {
                let ranges = scene.setup.control_ranges(UNLIMITED_CONTROL);
                for (k, [low, high]) in ranges.into_iter().enumerate() {
                    let action = actor.output().at((world, k));
                    window.actions.set((step, world, k), stop_gradient(action));
                    let squashed = (action + window.noise.at((step, world, k))).tanh();
                    ctrl.set((world, k), 0.5 * (low + high) + 0.5 * (high - low) * squashed);
                }
            });
        })?;
        let conclude = rt.kernel("conclude step", |step: Expr<i32>, decay: Expr<T>| {
            parallel(worlds, |world| {
                let chances = scene.healthy.iter().flat_map(|range| chances(range, &robots, world));
                let survival = chances.fold(Expr::<T>::from(1.0), |all, chance| all * chance);
                let new_age = age.at(world) + 1.0;
                let ends = survival.le(0.0) | new_age.ge(scene.steps as f64);
                window.reward.set([step, world], reward.total(&robots, world, false.into()));
                window.survival.set([step, world], survival);
                window.ended.set([step, world], ends);
                let counted = select::<T>(ends, scene.steps as f64 - age.at(world), 1.0);
                window.share.set([step, world], counted / scene.steps);
                for (k, value) in observe(world).into_iter().enumerate() {
                    window.reached.set((step, world, k), value);
                }

                let factor = decay * stop_gradient(survival);
                let damped = |values: Row<T>| values.into_iter().map(move |x| damp(x, factor));
                robots.set_state(world, &Row::from_iter(damped(robots.state(world))));
                set_row(ctrl, world, damped(row(ctrl, world, controls)));
                age.set(world, select::<T>(ends, 0.0, new_age));
                when(ends, || start_episode(scene, &robots, world));
            });
        })?;

        let observed = scene.observations.iter().map(|quantity| quantity.needs());
        let checked = scene.healthy.iter().map(|range| range.quantity.needs());
        let needs = [
            observed.clone().fold(reward.needs_before, Derived::max),
            observed.chain(checked).fold(reward.needs_after, Derived::max),
        ];
        Ok(Self { robots, window, age, begin, act, conclude, needs })
    }

    /// Takes a control step, and notes it as step `step` of the window. The derivatives of all later
    /// steps by the new state are multiplied by `decay`, and by the survival.
    pub fn step(&self, step: usize, decay: f64) -> Result<()> {
        self.robots.derive(self.needs[0])?;
        self.act.launch(step as i32)?;
        self.robots.advance()?;
        self.robots.derive(self.needs[1])?;
        self.conclude.launch((step as i32, decay))
    }
}

impl<T: Real> Window<T> {
    /// In a kernel: the reward of a step as the task counts it, with all of the alive bonus or none.
    pub fn score(self, scene: &PolicyScene, at: [Expr<i32>; 2]) -> Expr<T> {
        self.reward.at(at) + select::<T>(self.survival.at(at).gt(0.0), scene.alive_bonus, 0.0)
    }
}

fn start_episode<T: Real>(scene: &PolicyScene, robots: &Robots<T>, world: Expr<i32>) {
    let (setup, dofs) = (&scene.setup, scene.setup.model.dofs().len());
    let most = |entry: usize| scene.start_noise.get(entry / dofs).copied().unwrap_or(0.0);
    let noise = (0..setup.tangent_size()).map(|entry| most(entry) * (2.0 * random::<T>() - 1.0));
    let start = Row::from_iter(setup.start().into_iter().map(Expr::from));
    robots.worlds.reset_world(world, setup.keyframe);
    robots.set_state(world, &robots.displaced(&start, &Row::from_iter(noise)));
}

/// The chance of surviving each bound of a range, for each entry of its quantity.
fn chances<T: Real>(range: &HealthyRange, robots: &Robots<T>, world: Expr<i32>) -> Row<T> {
    let distances = robots.read(&range.quantity, world).into_iter().flat_map(|value| {
        [range.above.map(|bound| value - bound), range.below.map(|bound| bound - value)]
    });
    let chance = |distance: Expr<T>| match range.margin > 0.0 {
        true => 1.0 - (1.0 - distance / range.margin).clamp(0.0, 1.0).squared(),
        false => select::<T>(distance.gt(0.0), 1.0, 0.0),
    };
    distances.flatten().map(chance).collect()
}

/// The same value, with its derivatives multiplied by `factor`.
fn damp<T: Real>(value: Expr<T>, factor: Expr<T>) -> Expr<T> {
    let held = stop_gradient(value);
    held + factor * (value - held)
}
