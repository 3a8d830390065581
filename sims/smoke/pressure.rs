//! Takes the divergence out of a velocity on a staggered grid, in a closed box.

use std::f64::consts::PI;

use costate::physics::{matmul, transposed};
use costate::prelude::*;
use costate::solve::{Preconditioned, Solver};
use ndarray::Array2;

type Operator<T> = Kernel<(Field<T>, Field<T>)>;

pub struct Projection<T: Real> {
    inflow: Field<T>,
    pressure: Field<T>,
    solver: Solver<T>,
    laplacian: Operator<T>,
    by_cosines: Operator<T>,
    find_inflow: Kernel,
    push: Kernel,
}

impl<T: Real> Projection<T> {
    /// Element `[i, j]` of each part of the velocity is on the lower face of that cell. The faces on
    /// the walls hold zeros.
    pub fn new(
        rt: &Runtime,
        [u, v]: [Field<T>; 2],
        cells: [usize; 2],
        tolerance: f64,
    ) -> Result<Self> {
        let [width, height] = cells;
        let (inflow, pressure) =
            (rt.field::<T>("inflow", cells)?, rt.field::<T>("pressure", cells)?);
        let find_inflow = rt.kernel("divergence", || {
            parallel(cells, |[i, j]| {
                inflow
                    .set((i, j), u.at((i, j)) - u.at((i + 1, j)) + v.at((i, j)) - v.at((i, j + 1)));
                pressure.set((i, j), 0.0);
            });
        })?;
        // Past a wall a cell finds itself, so nothing flows there.
        let laplacian = rt.kernel("laplacian", |p: Field<T>, outflow: Field<T>| {
            parallel(cells, |[i, j]| {
                let here = p.at((i, j));
                let fall = |is_inside: Expr<bool>, there: [Expr<i32>; 2]| {
                    if_else(is_inside, || here - p.at(there), Expr::zero)
                };
                let across = fall(i.gt(0), [i - 1, j]) + fall(i.lt(width - 1), [i + 1, j]);
                let up = fall(j.gt(0), [i, j - 1]) + fall(j.lt(height - 1), [i, j + 1]);
                outflow.set((i, j), across + up);
            });
        })?;
        let push = rt.kernel("push", || {
            parallel([1..width, 0..height], |[i, j]| {
                u.add((i, j), pressure.at((i - 1, j)) - pressure.at((i, j)));
            });
            parallel([0..width, 1..height], |[i, j]| {
                v.add((i, j), pressure.at((i, j - 1)) - pressure.at((i, j)));
            });
        })?;

        let mut solver = Solver::conjugate_gradients(rt, pressure)?;
        solver.tolerance = tolerance;
        rt.fill(pressure, 1.0)?;
        solver.set_null_space(&[pressure])?;
        let by_cosines = inverse_by_cosines(rt, cells)?;
        Ok(Self { inflow, pressure, solver, laplacian, by_cosines, find_inflow, push })
    }

    pub fn apply(&self) -> Result<()> {
        self.find_inflow.launch(())?;
        let operator = Preconditioned(&self.laplacian, &self.by_cosines);
        self.solver.solve(&operator, self.inflow, self.pressure)?;
        self.push.launch(())
    }
}

/// The preconditioner. Products of cosines are the Laplacian's eigenvectors in an empty box, so
/// this inverts it up to rounding.
fn inverse_by_cosines<T: Real>(rt: &Runtime, cells: [usize; 2]) -> Result<Operator<T>> {
    let constant = |name: &str, values: Array2<f64>| -> Result<Field<T>> {
        let field = rt.field(name, values.shape())?;
        rt.write(field, &values.mapv(T::of)).map(|()| field)
    };
    let angle = |axis: usize, mode: usize| PI * mode as f64 / cells[axis] as f64;
    let [modes_across, modes_up] = [0, 1].map(|axis| {
        Array2::from_shape_fn([cells[axis]; 2], |(mode, cell)| {
            let weight = if mode == 0 { 1.0 } else { 2.0 } / cells[axis] as f64;
            weight.sqrt() * (angle(axis, mode) * (cell as f64 + 0.5)).cos()
        })
    });
    let gains = Array2::from_shape_fn(cells, |(a, b)| match a + b {
        0 => 0.0,
        _ => (4.0 - 2.0 * angle(0, a).cos() - 2.0 * angle(1, b).cos()).recip(),
    });
    let (across, gains) = (constant("modes across", modes_across)?, constant("gains", gains)?);
    // Both orders, so that neighbouring iterations read neighbouring elements.
    let up_by_cell = constant("modes up, by cell", modes_up.t().to_owned())?;
    let up = constant("modes up", modes_up)?;
    let (half, spectrum) = (rt.field::<T>("half", cells)?, rt.field::<T>("spectrum", cells)?);

    rt.kernel("cosines", |from: Field<T>, to: Field<T>| {
        matmul(across, from, half, |sum, _| sum);
        matmul(half, up_by_cell, spectrum, |amplitude, mode| amplitude * gains.at(mode));
        matmul(spectrum, up, half, |sum, _| sum);
        matmul(transposed(across), half, to, |sum, _| sum);
    })
}
