//! MINRES and GMRES, which minimise the residual over a Krylov space, and so need no definite operator.
//!
//! Their vectors stay on the device. Their scalars go through rotations on the host, which therefore waits in
//! each iteration.

use std::iter::zip;

use super::{
    krylov::{KrylovProblem, Outcome, Preconditioner},
    reductions::Reduction,
};
use crate::{
    error::Result,
    plan::{Contents, Work},
};

/// GMRES restarts after so many iterations, at first and at most. The number doubles when it gains too little.
const RESTART: [usize; 2] = [32, 256];
/// The share of the residual that a cycle may leave before the next is longer, and before GMRES has stagnated.
const SLOW: [f64; 2] = [0.25, 0.999];

/// A correction that one of the methods is working out.
pub struct MinimalResidual {
    pub correction: Contents,
    pub residual: Contents,
    method: MethodState,
}

enum MethodState {
    Minres(Box<Lanczos>),
    Gmres { restart: usize },
}

/// The recurrences of Paige and Saunders (1975). A pair has the older of two things first.
struct Lanczos {
    /// The last vectors before they are preconditioned and normalised, and their lengths.
    vectors: [Contents; 2],
    lengths: [f64; 2],
    preconditioned: Contents,
    directions: [Contents; 2],
    /// The cosine and the sine of the last rotation.
    rotation: [f64; 2],
    /// What the rotations so far make of the next column of the tridiagonal matrix.
    column: [f64; 2],
    /// The length of the residual, in the norm of the preconditioner.
    left: f64,
}

fn precondition(work: &mut Work, problem: &impl KrylovProblem, x: &Contents) -> Result<Contents> {
    match problem.preconditioner() {
        Preconditioner::Given(map) => map.apply(work, x.clone()),
        Preconditioner::Diagonal(diagonal, _) => problem.space().multiply(work, diagonal, x),
    }
}

impl MinimalResidual {
    pub fn minres(
        work: &mut Work,
        problem: &impl KrylovProblem,
        residual: Contents,
    ) -> Result<Self> {
        let preconditioned = precondition(work, problem, &residual)?;
        let length = problem.space().dot(work, &residual, &preconditioned)?.sqrt();
        let lanczos = Lanczos {
            vectors: [None, residual.clone()],
            lengths: [1.0, length],
            preconditioned,
            directions: [None, None],
            rotation: [-1.0, 0.0],
            column: [0.0; 2],
            left: length,
        };
        Ok(Self { correction: None, residual, method: MethodState::Minres(lanczos.into()) })
    }

    pub fn gmres(residual: Contents) -> Self {
        Self { correction: None, residual, method: MethodState::Gmres { restart: RESTART[0] } }
    }

    /// Iterates until the root mean square of the residual over `scale` is at most `goal`, and counts the
    /// iterations off `budget`.
    pub fn advance(
        &mut self,
        work: &mut Work,
        problem: &impl KrylovProblem,
        (scale, goal): (&Contents, f64),
        budget: &mut usize,
    ) -> Result<Outcome> {
        let (space, mut is_stuck) = (problem.space(), false);
        loop {
            let left = space.ratio(work, &self.residual, scale)?.rms;
            match left {
                _ if left.is_nan() => return Ok(Outcome::Diverged),
                _ if left <= goal => return Ok(Outcome::Reached),
                _ if is_stuck => return Ok(Outcome::BrokeDown),
                _ if *budget == 0 => return Ok(Outcome::OutOfIterations),
                _ => {}
            }
            let step = match &mut self.method {
                MethodState::Minres(lanczos) => {
                    *budget -= 1;
                    let step = lanczos.step(work, problem, &mut self.residual)?;
                    is_stuck = step.is_none() || lanczos.lengths[1] == 0.0;
                    step
                }
                MethodState::Gmres { restart } => {
                    let reduction = (goal / left).clamp(space.roundoff, 0.5);
                    let (step, iterations, share) = gmres_cycle(
                        work,
                        problem,
                        &self.residual,
                        reduction,
                        (*restart).min(*budget),
                    )?;
                    *budget -= iterations;
                    is_stuck = share > SLOW[1] && (*restart == RESTART[1] || iterations < *restart);
                    if share > SLOW[0].max(reduction) {
                        *restart = (2 * *restart).min(RESTART[1]);
                    }
                    let image = problem.operator().apply(work, step.clone())?;
                    let residual = space.add(work, &self.residual, -1.0, &image)?;
                    self.residual = problem.project(work, residual)?;
                    step
                }
            };
            self.correction = space.add(work, &self.correction, 1.0, &step)?;
        }
    }
}

impl Lanczos {
    /// Gives the step of one iteration, and updates the `residual` for it.
    fn step(
        &mut self,
        work: &mut Work,
        problem: &impl KrylovProblem,
        residual: &mut Contents,
    ) -> Result<Contents> {
        let (space, [older, old], [older_length, length]) =
            (problem.space(), &self.vectors, self.lengths);
        let unit = space.scale(work, length.recip(), &self.preconditioned)?;
        let image = problem.operator().apply(work, unit.clone())?;
        let next = space.add(work, &image, -length / older_length, older)?;
        let diagonal = space.dot(work, &unit, &next)?;
        let next = space.add(work, &next, -diagonal / length, old)?;
        let next = problem.project(work, next)?;
        let preconditioned = precondition(work, problem, &next)?;
        let next_length = space.dot(work, &next, &preconditioned)?.sqrt();

        let ([cos, sin], [far, near]) = (self.rotation, self.column);
        let (near, below) = (cos * near + sin * diagonal, sin * near - cos * diagonal);
        let pivot = below.hypot(next_length);
        if pivot == 0.0 {
            return Ok(None);
        }
        self.column = [sin * next_length, -cos * next_length];
        let [cos, sin] = [below / pivot, next_length / pivot];
        let amplitude = cos * self.left;
        (self.rotation, self.left) = ([cos, sin], sin * self.left);

        let direction = space.add(work, &unit, -far, &self.directions[0])?;
        let direction = space.add(work, &direction, -near, &self.directions[1])?;
        let direction = space.scale(work, pivot.recip(), &direction)?;
        let shrunk = space.scale(work, sin * sin, residual)?;
        *residual = space.add(work, &shrunk, -amplitude / pivot, &next)?;
        let step = space.scale(work, amplitude, &direction)?;
        self.directions = [self.directions[1].take(), direction];
        self.vectors = [self.vectors[1].take(), next];
        (self.lengths, self.preconditioned) = ([length, next_length], preconditioned);
        Ok(step)
    }
}

/// One cycle of GMRES (Saad and Schultz, 1986), preconditioned on the right and with the rows weighted to be alike.
/// It ends at this `reduction` of the residual. It gives the step, the iterations, and the reduction reached.
fn gmres_cycle(
    work: &mut Work,
    problem: &impl KrylovProblem,
    residual: &Contents,
    reduction: f64,
    most: usize,
) -> Result<(Contents, usize, f64)> {
    let (space, weights) = (problem.space(), problem.row_weights());
    let sizes = space.reciprocal(work, 1.0, &weights)?;
    let step_for = |work: &mut Work, weighted: &Contents| {
        let load = space.multiply(work, &sizes, weighted)?;
        precondition(work, problem, &load)
    };
    let length_of = |work: &mut Work, x: &Contents| {
        Ok::<_, crate::Error>(space.rms(work, x)? * space.size.sqrt())
    };
    let first = space.multiply(work, &weights, residual)?;
    let first_length = length_of(work, &first)?;
    let mut basis = vec![space.scale(work, first_length.recip(), &first)?];
    // The rotations make the Hessenberg matrix triangular, and act on the right-hand side too.
    let (mut rotations, mut columns, mut load) =
        (Vec::<[f64; 2]>::new(), Vec::<Vec<f64>>::new(), vec![1.0f64]);
    let mut iterations = 0;
    while iterations < most && load[columns.len()].abs() > reduction {
        let last = columns.len();
        iterations += 1;
        let step = step_for(work, &basis[last])?;
        let image = problem.operator().apply(work, step)?;
        let image = problem.project(work, image)?;
        let (mut next, mut column) = (space.multiply(work, &weights, &image)?, vec![0.0; last + 1]);
        // Classical Gram–Schmidt needs few waits, and done twice it is as accurate as the modified method.
        for _ in 0..2 {
            let whole = next.clone();
            space.request(work, &whole, &Vec::from_iter(basis.iter().map(Reduction::Dot)))?;
            for (entry, vector) in zip(&mut column, &basis) {
                let part = space.dot(work, &whole, vector)?;
                (*entry, next) = (*entry + part, space.add(work, &next, -part, vector)?);
            }
        }
        let length = length_of(work, &next)?;
        for (k, &[cos, sin]) in rotations.iter().enumerate() {
            let [above, below] = [column[k], column[k + 1]];
            (column[k], column[k + 1]) = (cos * above + sin * below, cos * below - sin * above);
        }
        let pivot = column[last].hypot(length);
        if pivot == 0.0 {
            break;
        }
        let [cos, sin] = [column[last] / pivot, length / pivot];
        column[last] = pivot;
        load.push(-sin * load[last]);
        load[last] *= cos;
        rotations.push([cos, sin]);
        columns.push(column);
        basis.push(space.scale(work, length.recip(), &next)?);
    }
    let mut sum = None;
    for (k, column) in columns.iter().enumerate().rev() {
        let amplitude = load[k] / column[k];
        zip(&mut load[..k], column).for_each(|(load, entry)| *load -= amplitude * entry);
        sum = space.add(work, &sum, amplitude * first_length, &basis[k])?;
    }
    Ok((step_for(work, &sum)?, iterations, load[columns.len()].abs()))
}
