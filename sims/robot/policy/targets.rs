//! What the actor and the critic are fitted to, after a window. `actor_critic.rs` has the method.

use costate::prelude::*;

use super::agent::Agent;
use crate::robot::robots::Row;

/// A slope is clipped at this multiple of the typical one.
const SLOPE_CLIP: f64 = 4.0;
/// No target lies further out, since the squashing there leaves hardly any slope to come back by.
const LARGEST_ACTION: f64 = 2.5;

pub struct Targets<T: Real> {
    /// Steps × worlds × controls.
    pub actor: Field<T>,
    /// Steps × worlds × 1.
    pub critic: Field<T>,
    /// The sum whose slopes by the actions are those of their returns.
    pub objective: Field<T>,
    /// The sum of the rewards, and the number of episodes, of all windows since it was cleared.
    pub tally: Field<Vector<T, 2>>,
    /// Evaluates the critic, and sets the objective. It ends the recording of a window.
    pub appraise: Kernel,
    /// Takes the objective's slopes by the actions.
    pub set_actor: Kernel<Field<T>>,
    /// Also adds to the tally.
    pub set_critic: Kernel,
}

impl<T: Real> Targets<T> {
    pub fn new(agent: &Agent<T>) -> Result<Self> {
        let Agent { scene, episodes, statistics, .. } = agent;
        let (rt, window, learning) = (&episodes.robots.rt, episodes.window, &scene.learning);
        let (worlds, horizon) = (learning.worlds.0, learning.horizon.0);
        let (discount, bonus) = (learning.discount.0, scene.alive_bonus);
        let objective = rt.field::<T>("objective", [])?;
        let tally = rt.field::<Vector<T, 2>>("tally", [])?;
        let critic = rt.field::<T>("critic's targets", [horizon, worlds, 1])?;
        let actor = rt.field::<T>("actor's targets", [horizon, worlds, scene.setup.controls()])?;
        let network = agent.critic.evaluation(rt, horizon * worlds)?;

        // A value sums about this many rewards. Early in training they mostly cancel, so the critic's
        // unit counts only the root of their number.
        let counted_steps = (1.0 / (1.0 - discount)).min(scene.steps as f64);
        let value_unit = || counted_steps.sqrt() * statistics.reward_size();
        let value = |[step, world]: [Expr<i32>; 2]| {
            value_unit() * network.output().at((step * worlds + world, 0))
        };
        let is_cut = |at: [Expr<i32>; 2]| window.ended.at(at) | at[0].eq(horizon as i32 - 1);

        let appraise = rt.kernel("appraise", || {
            parallel([horizon, worlds, scene.inputs()], |[step, world, k]| {
                network
                    .input()
                    .set([step * worlds + world, k], window.reached.at([step, world, k]));
            });
            network.apply();
            objective.set((), 0.0);
            parallel([horizon, worlds], |at| {
                let (survival, future) = (window.survival.at(at), discount * value(at));
                let share = select::<T>(is_cut(at), 1.0, 1.0 - learning.actor_lambda.0);
                // While values are negative, an early end must not look like a gain.
                let at_stake = stop_gradient(bonus + future).max(0.0);
                let later = survival * at_stake + stop_gradient(survival) * share * future;
                objective.add((), window.reward.at(at) + later);
            });
        })?;
        let set_critic = rt.kernel("critic's targets", || {
            parallel(worlds, |world| {
                let (next, counts) = (var(Expr::<T>::zero()), var(Vector::<T, 2>::zero()));
                repeat(horizon, |back| {
                    let at = [horizon as i32 - 1 - back, world];
                    let lambda = select::<T>(is_cut(at), 0.0, learning.critic_lambda.0);
                    let future = discount * ((1.0 - lambda) * value(at) + lambda * next.get());
                    next.set(window.reward.at(at) + window.survival.at(at) * (bonus + future));
                    critic.set((at[0], world, 0), next.get() / value_unit());
                    counts.add(vector([window.score(scene, at), window.share.at(at)]));
                });
                tally.add((), counts.get());
            });
        })?;

        let set_actor = actor_kernel(agent, actor)?;
        Ok(Self { actor, critic, objective, tally, appraise, set_actor, set_critic })
    }
}

/// Sets `targets` to the actions, moved along their clipped slopes.
fn actor_kernel<T: Real>(agent: &Agent<T>, targets: Field<T>) -> Result<Kernel<Field<T>>> {
    let (rt, window, learning) =
        (&agent.episodes.robots.rt, agent.episodes.window, &agent.scene.learning);
    let (worlds, horizon, controls) =
        (learning.worlds.0, learning.horizon.0, agent.scene.setup.controls());
    let mean_root = rt.field::<T>("mean root of the slopes' norms", [])?;
    rt.kernel("actor's targets", |slopes: Field<T>| {
        let slope = |[step, world]: [Expr<i32>; 2]| {
            let entries = Row::from_iter((0..controls).map(|k| slopes.at((step, world, k))));
            let norm = entries.iter().map(|entry| entry.squared()).sum::<Expr<T>>().sqrt();
            (entries, norm.min(T::max_value()))
        };
        // The square of the mean root is a typical norm, which a few huge ones hardly move.
        mean_root.set((), 0.0);
        parallel([horizon, worlds], |at| {
            mean_root.add((), slope(at).1.sqrt() / (horizon * worlds));
        });
        parallel([horizon, worlds], |at @ [step, world]| {
            let (entries, norm) = slope(at);
            let typical = mean_root.at(()).squared().max(T::min_positive_value().sqrt());
            let factor = learning.action_step.0 / typical.max(norm / SLOPE_CLIP);
            for (k, entry) in entries.into_iter().enumerate() {
                let target = window.actions.at((step, world, k)) + factor * entry;
                targets.set((step, world, k), target.clamp(-LARGEST_ACTION, LARGEST_ACTION));
            }
        });
    })
}
