//! The matrices `A` and `B` of a step, for a whole batch.

use costate::{
    Owner,
    ndarray::{Array3, s},
    prelude::*,
};

use crate::{
    Worlds,
    forward::Equations,
    integrate::{advanced, write_state},
};

/// The derivatives of each world's next state.
///
/// A change of state has `2 * dofs + activations` entries: a displacement as [`Model::difference`](crate::Model::difference)
/// gives it, and the changes of `qvel` and of `act`.
#[derive(Clone, Debug)]
pub struct Transition<T> {
    /// By the state: `[worlds, next state, state]`.
    pub a: Array3<T>,
    /// By the controls: `[worlds, next state, actuators]`.
    pub b: Array3<T>,
}

pub(crate) struct Lineariser<T> {
    /// A change of the state and the controls, which stays zero.
    change: Field<T>,
    /// The change of the next state that follows from it.
    response: Field<T>,
    perturb: Kernel<()>,
    measure: Kernel<()>,
    states: usize,
    _owner: Owner,
}

impl<T: Real> Lineariser<T> {
    pub fn new(worlds: &Worlds<T>) -> Result<Self> {
        let (rt, Equations { model, batch, inputs, .. }) =
            (&worlds.owner.rt, &worlds.forward.equations);
        let (states, controls) =
            (2 * model.dofs.len() + model.activations(), model.actuators.len());
        let mut owner = Owner::new(rt);
        let change = owner.adopt(rt.field("change of state", [batch.worlds, states + controls])?);
        let response = owner.adopt(rt.field("change of next state", [batch.worlds, states])?);
        let perturb = rt.kernel("robot: perturb", || {
            batch.for_each(|world| {
                let (state, change) =
                    (inputs.state(model, world), world.read(change, states + controls));
                write_state(&worlds.forward, world, &advanced(model, &state, &change, 1.0.into()));
                for (k, &amount) in change[states..].iter().enumerate() {
                    inputs.ctrl.add((world.number, k), amount);
                }
            });
        })?;
        let measure = rt.kernel("robot: measure", || {
            batch.for_each(|world| {
                let state = inputs.state(model, world);
                let fixed = Vec::from_iter(state.qpos.iter().map(|&entry| stop_gradient(entry)));
                let displacement = model.difference(&fixed, &state.qpos);
                world.write(response, &[displacement, state.qvel, state.act].concat());
            });
        })?;
        Ok(Self { change, response, perturb, measure, states, _owner: owner })
    }

    pub fn run(&self, worlds: &Worlds<T>, steps: usize) -> Result<Transition<T>> {
        let tape = worlds.owner.rt.record(&[&self.change], || {
            self.perturb.launch(())?;
            worlds.advance(steps)?;
            self.measure.launch(())
        })?;
        tape.rewind()?;
        let both = tape.batch_jacobian(self.response, self.change)?;
        let (a, b) = (both.slice(s![.., .., ..self.states]), both.slice(s![.., .., self.states..]));
        Ok(Transition { a: a.to_owned(), b: b.to_owned() })
    }
}
