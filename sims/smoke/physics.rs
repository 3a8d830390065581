//! Stable fluids (Stam, 1999) on a staggered grid. Lengths are in cells, and times in steps.

use costate::physics::{Edge, sample};
use costate::prelude::*;
use ndarray::Array2;

use super::Chamber;
use super::pressure::Projection;
use crate::common::Parameter;

/// The untrained forces are not quite zero: still air sits on the kinks of the interpolation.
const FIRST_FORCES: f64 = 0.02;

pub struct Air<T: Real> {
    /// Across and upwards.
    pub forces: [Parameter<T>; 2],
    pub velocity: [Field<T>; 2],
    pub density: Field<T>,
    pub loss: Field<T>,
    pub reset: Kernel,
    /// Takes the time, in keyframes.
    pub blow: Kernel<Expr<T>>,
    pub projection: Projection<T>,
    pub carry: Kernel,
    pub measure: Kernel,
}

impl<T: Real> Air<T> {
    pub fn new(rt: &Runtime, chamber: &Chamber) -> Result<Self> {
        let &Chamber { cells: cells @ [width, height], knots, .. } = chamber;
        let picture = |name: &str, values: &Array2<f64>| -> Result<Field<T>> {
            let field = rt.field(name, cells)?;
            rt.write(field, &values.mapv(T::of)).map(|()| field)
        };
        let (start, target) =
            (picture("start", &chamber.start)?, picture("target", &chamber.target)?);
        let faces = |names: [&str; 2]| -> Result<[Field<T>; 2]> {
            Ok([rt.field(names[0], [width + 1, height])?, rt.field(names[1], [width, height + 1])?])
        };
        let (velocity, moved) = (faces(["u", "v"])?, faces(["moved u", "moved v"])?);
        let (density, carried) =
            (rt.field::<T>("density", cells)?, rt.field::<T>("carried", cells)?);
        let loss = rt.field::<T>("loss", [])?;
        let forces: [Parameter<T>; 2] = [
            Parameter::new(rt, "force_across", knots, FIRST_FORCES)?,
            Parameter::new(rt, "force_up", knots, FIRST_FORCES)?,
        ];

        // A cell's centre is at its own coordinates, and its lower faces are half a cell before it.
        let half_along = |axis: usize| Vector::<T, 2>::unit(axis) * 0.5;
        let wind = |axis: usize, at: Vector<T, 2>| {
            sample(velocity[axis], at + half_along(axis), Edge::Clamp)
        };
        let origin = |at: Vector<T, 2>| at - Vector::from_fn(|axis| wind(axis, at));
        let inner_faces = [[1..width, 0..height], [0..width, 1..height]];

        let reset = rt.kernel("reset", || {
            parallel(cells, |cell| density.set(cell, start.at(cell)));
            velocity.iter().for_each(|&part| parallel_over(part, |face| part.set(face, 0.0)));
        })?;
        let in_cells = chamber.time_step.powi(2) * height as f64;
        let blow = rt.kernel("blow", |time: Expr<T>| {
            for axis in 0..2 {
                parallel(inner_faces[axis].clone(), |face| {
                    let at = vector(face).cast::<T>() - half_along(axis);
                    let knot =
                        |a: usize| (at[a] + 0.5) * ((knots[a + 1] - 1) as f64 / cells[a] as f64);
                    let mut force =
                        sample(forces[axis].field, vector([time, knot(0), knot(1)]), Edge::Clamp);
                    if axis == 1 {
                        force += 0.5
                            * chamber.buoyancy
                            * (density.at(face) + density.at((face[0], face[1] - 1)));
                    }
                    moved[axis].set(face, wind(axis, origin(at)) + in_cells * force);
                });
            }
            for (part, moved) in velocity.into_iter().zip(moved) {
                parallel_over(part, |face| part.set(face, moved.at(face)));
            }
        })?;
        let carry = rt.kernel("carry", || {
            parallel(cells, |cell| {
                carried.set(cell, sample(density, origin(vector(cell).cast::<T>()), Edge::Clamp));
            });
            parallel(cells, |cell| density.set(cell, carried.at(cell)));
        })?;
        let measure = rt.kernel("measure", || {
            loss.set((), 0.0);
            parallel(cells, |cell| {
                loss.add((), (density.at(cell) - target.at(cell)).squared() / (width * height));
            });
            let weight = chamber.effort / knots.iter().product::<usize>() as f64;
            for force in forces.iter().map(|force| force.field) {
                parallel(knots, |knot| loss.add((), weight * force.at(knot).squared()));
            }
        })?;
        let projection = Projection::new(rt, velocity, cells, chamber.tolerance)?;
        Ok(Self { forces, velocity, density, loss, reset, blow, projection, carry, measure })
    }
}
