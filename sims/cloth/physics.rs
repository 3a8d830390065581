//! Springs and dashpots under implicit Euler, after Baraff and Witkin (1998).
//!
//! The new velocity `v` solves `m (v - v₀) = h f(x + h v, v)`. Each of Newton's steps assembles the
//! imbalance of that and its slope, a sparse matrix of 3 by 3 blocks, and solves for a change of `v`.

use costate::prelude::*;
use costate::solve::{Solver, SparseMatrix};

use super::{Sheet, contact::Obstacles};
use crate::common::{Observed, Parameter, table};

type Vectors<T> = Field<Vector<T, 3>>;

pub struct Cloth<T: Real> {
    /// The logarithms of the stiffness and of the damping.
    pub parameters: [Parameter<T>; 2],
    pub x: Vectors<T>,
    pub loss: Field<T>,
    pub observed: Observed<T>,
    pub reset: Kernel,
    /// The kernels use its fields.
    _obstacles: Option<Obstacles<T>>,
    newton_steps: usize,
    slope: SparseMatrix<Vector<T, 3>>,
    imbalance: Vectors<T>,
    change: Vectors<T>,
    solver: Solver<Vector<T, 3>>,
    assemble: Kernel,
    correct: Kernel,
    commit: Kernel,
}

impl<T: Real> Cloth<T> {
    pub fn new(rt: &Runtime, sheet: &Sheet) -> Result<Self> {
        let &Sheet { ref world, ref fabric, ref material, drag, .. } = sheet;
        let (count, springs, h) = (sheet.is_pinned.len(), &fabric.springs, world.time_step.0);
        let mass: Field<T> = table(rt, "mass", fabric.masses.iter().map(|&mass| T::of(mass)))?;
        let obstacles = sheet.obstacles.as_ref().map(|all| Obstacles::new(rt, all, count, h));
        let obstacles = obstacles.transpose()?;
        let start: Vectors<T> = table(rt, "start", sheet.start.iter().map(|&x| T::of(x)))?;
        let is_free = sheet.is_pinned.iter().map(|&is_pinned| T::of(f64::from(!is_pinned)));
        let freedom: Field<T> = table(rt, "freedom", is_free)?;
        let ends = springs.iter().flat_map(|spring| spring.ends.map(|end| end as i32));
        let ends: Field<Vector<i32, 2>> = table(rt, "ends", ends)?;
        let rest: Field<T> = table(rt, "rest", springs.iter().map(|spring| T::of(spring.rest)))?;
        let weight: Field<T> =
            table(rt, "weight", springs.iter().map(|spring| T::of(spring.weight)))?;

        let vectors = |name: &str| -> Result<Vectors<T>> { rt.field(name, [count]) };
        let (x, v, old_v) = (vectors("x")?, vectors("v")?, vectors("old v")?);
        let (imbalance, change) = (vectors("imbalance")?, vectors("change")?);
        let entries = springs.iter().map(|spring| spring.ends).flat_map(|[a, b]| [[a, b], [b, a]]);
        let slope = SparseMatrix::<Vector<T, 3>>::new(rt, "slope", count, entries)?;
        let loss = rt.field::<T>("loss", [])?;
        let parameters: [Parameter<T>; 2] = [
            Parameter::logarithm(rt, "stiffness", &material.stiffness)?,
            Parameter::logarithm(rt, "damping", &material.damping)?,
        ];

        let reset = rt.kernel("reset", || {
            loss.set((), 0.0);
            parallel(count, |i| {
                x.set(i, start.at(i));
                [v, old_v].iter().for_each(|velocity| velocity.set(i, Vector::zero()));
                obstacles.iter().for_each(|all| all.find_plane(i, start.at(i), None));
            });
        })?;
        // A pinned particle is held out of its row and its column, which keeps the symmetry.
        let assemble = rt.kernel("assemble", || {
            let [stiffness, damping] = parameters.each_ref().map(|log| log.field.at(()).exp());
            parallel(count, |i| {
                let gained = h * (vector::<T, 3>(world.gravity.0) - drag * v.at(i));
                let (push, resistance) = (obstacles.as_ref())
                    .map_or((Vector::zero(), Matrix::zero()), |all| all.force(i, v.at(i)));
                let impulse = mass.at(i) * (old_v.at(i) + gained - v.at(i)) + h * push;
                let inertia = Matrix::<T, 3, 3>::identity() * (mass.at(i) * (1.0 + h * drag));
                imbalance.set(i, freedom.at(i) * impulse);
                slope.add(i, i, inertia + h * resistance);
                change.set(i, Vector::zero());
            });
            parallel(springs.len(), |s| {
                let [a, b] = ends.at(s).entries();
                let parting = v.at(b) - v.at(a);
                let offset = x.at(b) - x.at(a) + h * parting;
                let length = offset.norm();
                assert(length.gt(0.0) & length.is_finite(), "a spring's length became {}", length);
                let (along, [k, c]) =
                    (offset / length, [stiffness, damping].map(|x| x * weight.at(s)));
                let impulse = h * (k * (length - rest.at(s)) + c * parting.dot(along)) * along;
                // Sideways a compressed spring has a negative stiffness, which the solver cannot use.
                let sideways = h * h * k * (1.0 - rest.at(s) / length).max(0.0);
                let block = along.outer(along) * (h * h * k + h * c - sideways)
                    + Matrix::<T, 3, 3>::identity() * sideways;
                for (this, other, pull) in [(a, b, impulse), (b, a, -impulse)] {
                    imbalance.add(this, freedom.at(this) * pull);
                    slope.add(this, this, block);
                    slope.add(this, other, block * -(freedom.at(a) * freedom.at(b)));
                }
            });
        })?;
        let correct = rt.kernel("correct", || parallel(count, |i| v.add(i, change.at(i))))?;
        let commit = rt.kernel("commit", || {
            parallel(count, |i| {
                x.add(i, h * v.at(i));
                old_v.set(i, v.at(i));
                obstacles.iter().for_each(|all| all.find_plane(i, x.at(i), Some(v.at(i))));
            });
        })?;

        let mut solver = Solver::conjugate_gradients(rt, change)?;
        solver.tolerance = T::epsilon().as_f64().powf(0.72);
        let observed = Observed::new(rt, &sheet.observations, x, loss)?;
        let newton_steps = world.newton_steps.0;
        Ok(Self {
            parameters,
            x,
            loss,
            observed,
            reset,
            _obstacles: obstacles,
            newton_steps,
            slope,
            imbalance,
            change,
            solver,
            assemble,
            correct,
            commit,
        })
    }

    pub fn advance(&self) -> Result<()> {
        for _ in 0..self.newton_steps {
            self.slope.clear()?;
            self.assemble.launch(())?;
            self.solver.solve(&self.slope, self.imbalance, self.change)?;
            self.correct.launch(())?;
        }
        self.commit.launch(())
    }
}
