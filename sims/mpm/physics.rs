//! The moving least squares material point method (Hu et al., 2018), in `D` dimensions, for
//! particles of unit mass and volume.

use std::f64::consts::TAU;

use costate::prelude::*;

use super::scene::{Material, Model, Robot, WALL};
use crate::common::{Parameter, table};

pub struct Body<T: Real, const D: usize> {
    pub x: Field<Vector<T, D>>,
    /// How far each muscle is driven, from -1 to 1.
    pub activation: Field<T>,
    pub parameters: Vec<Parameter<T>>,
    pub loss: Field<T>,
    pub reset: Kernel,
    /// Sets the activations, given the time.
    pub actuate: Kernel<Expr<T>>,
    pub advance: Kernel,
    pub measure: Kernel,
}

impl<T: Real, const D: usize> Body<T, D> {
    pub fn new(rt: &Runtime, robot: &Robot<D>) -> costate::Result<Self> {
        let (particles, muscles) = (robot.particle_count(), robot.muscle_count());
        let (cells, dt) = (robot.world.grid.as_ref().0, robot.world.time_step.0);
        let (dx, gravity) = (1.0 / cells as f64, -robot.world.gravity.0 * Vector::unit(1));
        let (waves, frequency) = (robot.muscles.waves.0, robot.muscles.frequency.0);
        let fibre = vector::<T, D>(robot.muscles.direction.as_ref().0).normalized();

        let start = robot.blocks.iter().flat_map(|block| block.particles().flatten());
        let start = table::<Vector<T, D>>(rt, "start", start.map(T::of))?;
        // Passive particles belong to one more muscle, which is never driven.
        let muscle_of = robot.blocks.iter().flat_map(|block| {
            std::iter::repeat_n(block.muscle.unwrap_or(muscles) as i32, block.len())
        });
        let muscle_of = table::<i32>(rt, "muscle", muscle_of)?;
        let activation = rt.field::<T>("activation", [muscles + 1])?;
        let weights = Parameter::<T>::new(rt, "weights", [waves, muscles], 0.01)?;
        let bias = Parameter::<T>::new(rt, "bias", [muscles], 0.0)?;

        // Each particle has a position, a velocity, the velocity's gradient and its deformation.
        let (x, v, c, f) = rt.tree(|root| {
            let each = || root.dense([particles]).apart();
            (
                each().place::<Vector<T, D>>("position"),
                each().place::<Vector<T, D>>("velocity"),
                each().place::<Matrix<T, D, D>>("velocity gradient"),
                each().place::<Matrix<T, D, D>>("deformation"),
            )
        })?;
        let (momentum, mass) = rt.tree(|root| {
            let grid = root.dense([cells; D]);
            (grid.place::<Vector<T, D>>("momentum"), grid.place::<T>("mass"))
        })?;
        let velocity = rt.field::<Vector<T, D>>("node velocity", [cells; D])?;
        let loss = rt.field::<T>("loss", [])?;

        let reset = rt.kernel("reset", || {
            parallel(particles, |p| {
                x.set(p, start.at(p));
                v.set(p, Vector::zero());
                c.set(p, Matrix::zero());
                f.set(p, Matrix::identity());
            });
            parallel(muscles, |m| activation.set(m, 0.0));
        })?;

        let actuate = rt.kernel("actuate", |time: Expr<T>| {
            parallel(muscles, |m| {
                let drive = var::<T>(bias.field.at(m));
                repeat(waves, |j| {
                    let phase = frequency * time + TAU / waves as f64 * j.cast();
                    drive.add(weights.field.at((j, m)) * phase.sin());
                });
                activation.set(m, drive.get().tanh());
            });
        })?;

        let advance = rt.kernel("advance", || {
            parallel([cells; D], |node| {
                momentum.set(node, Vector::zero());
                mass.set(node, 0.0);
            });

            // Particles deform, and hand their mass and momentum to the nodes around them.
            parallel(particles, |p| {
                let deformation = f.at(p) + dt * c.at(p) * f.at(p);
                f.set(p, deformation);
                let along = deformation * fibre;
                let tension = robot.muscles.strength.0 * activation.at(muscle_of.at(p));
                let stress = kirchhoff(&robot.material, deformation) + tension * along.outer(along);
                let (own, affine) = (v.at(p), c.at(p) - 4.0 * dt / (dx * dx) * stress);
                for Neighbour { node, weight, arm } in stencil(x.at(p), dx) {
                    momentum.add(node, weight * (own + affine * arm));
                    mass.add(node, weight);
                }
            });

            // Nodes fall, and stop altogether if they move into a wall.
            parallel([cells; D], |node| {
                let free = momentum.at(node) / (mass.at(node) + 1e-10) + dt * gravity;
                let blocked = Vector::<bool, D>::from_fn(|k| {
                    node[k].lt(WALL) & free[k].lt(0.0) | node[k].ge(cells - WALL) & free[k].gt(0.0)
                });
                velocity.set(node, select(blocked.any(), Vector::zero(), free));
            });

            // Particles take the nodes' velocity, and move.
            parallel(particles, |p| {
                let (mut mean, mut moment) = (Vector::zero(), Matrix::zero());
                for Neighbour { node, weight, arm } in stencil(x.at(p), dx) {
                    let share = weight * velocity.at(node);
                    mean += share;
                    moment += share.outer(arm);
                }
                assert(mean.norm().lt(dx / dt), "particle {} crossed a whole cell in one step", p);
                v.set(p, mean);
                c.set(p, 4.0 / (dx * dx) * moment);
                x.add(p, dt * mean);
            });
        })?;

        let measure = rt.kernel("measure", || {
            loss.set((), 0.0);
            parallel(particles, |p| loss.add((), -x.at(p).x() / particles));
        })?;

        let parameters = vec![weights, bias];
        Ok(Self { x, activation, parameters, loss, reset, actuate, advance, measure })
    }
}

/// The Kirchhoff stress of a material under the deformation gradient `f`.
fn kirchhoff<T: Real, const D: usize>(material: &Material, f: Matrix<T, D, D>) -> Matrix<T, D, D> {
    let (mu, lambda) = (material.mu.0, material.lambda.0);
    let (identity, j) = (Matrix::identity(), f.determinant());
    match material.model.as_ref() {
        Model::NeoHookean => mu * (f * f.transpose() - identity) + lambda * j.ln() * identity,
        Model::Corotated => {
            // In the plane, the nearest rotation to a matrix is along the sum with its cofactors.
            let sum = f + f.cofactors();
            let rotation = sum / sum.column(0).norm();
            2.0 * mu * (f - rotation) * f.transpose() + lambda * (j - 1.0) * j * identity
        }
    }
}

/// A node near a particle.
struct Neighbour<T, const D: usize> {
    node: Vector<i32, D>,
    /// The node's share of the particle.
    weight: Expr<T>,
    /// The way from the particle to the node.
    arm: Vector<T, D>,
}

/// The `3^D` nodes that a quadratic B-spline around `x` reaches.
fn stencil<T: Real, const D: usize>(
    x: Vector<T, D>,
    dx: f64,
) -> impl Iterator<Item = Neighbour<T, D>> {
    let in_cells = x * (1.0 / dx);
    let first = (in_cells - 0.5).floor();
    let spline = (in_cells - first).entries().map(|d| {
        [0.5 * (1.5 - d).squared(), 0.75 - (d - 1.0).squared(), 0.5 * (d - 0.5).squared()]
    });
    ndarray::indices(&[3; D][..]).into_iter().map(move |offset| {
        let step = Vector::<i32, D>::from_fn(|k| offset[k].into());
        Neighbour {
            node: first.cast() + step,
            weight: Vector::<T, D>::from_fn(|k| spline[k][offset[k]]).product(),
            arm: dx * (step.cast() - (in_cells - first)),
        }
    })
}
