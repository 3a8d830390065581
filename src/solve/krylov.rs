//! Runs conjugate gradients or BiCGSTAB, whose vectors and scalars all stay on the device.
//!
//! The device also decides when the weighted residual is small enough, and changes nothing from then
//! on. The host launches as many iterations as it expects to be needed before it looks. It may then set
//! another goal, with other weights, and the iteration goes on from where it stopped.

use super::{
    linear::Linear,
    recurrences::{ENTRIES, Entry, IterationPart, Recurrence},
    space::VectorSpace,
};
use crate::{
    error::Result,
    fields::StorageId,
    plan::{Contents, NamedAfter, Plan, Work},
};

/// The iterations between two projections. They double up to this, and later are an eighth of all so far.
const UNPROJECTED: usize = 4;
/// The noise in the shadow residual, relative to the residual.
const SHADOW_NOISE: f64 = 0.02;

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Reached,
    /// The run cannot go on, but its correction is of use.
    BrokeDown,
    Diverged,
    /// Conjugate gradients have met a direction whose curvature has the wrong sign.
    Indefinite,
    OutOfIterations,
}

pub enum Preconditioner<'a> {
    Given(Linear<'a>),
    /// The product with a vector, and a number that may stand in for all its scalars.
    Diagonal(&'a Contents, Option<f64>),
}

/// What an iteration needs of the system that it solves.
pub trait KrylovProblem {
    fn space(&self) -> &VectorSpace;
    /// Weights that make the rows alike in size.
    fn row_weights(&self) -> Contents;
    fn operator(&self) -> Linear<'_>;
    fn preconditioner(&self) -> Preconditioner<'_>;
    /// The sign that the operator must have along every direction, or zero.
    fn curvature_sign(&self) -> f64;
    /// Whether `project` does anything.
    fn is_singular(&self) -> bool;
    /// Takes out of a residual the part that no correction can remove.
    fn project(&self, work: &mut Work, residual: Contents) -> Result<Contents>;
}

pub struct Krylov(pub Recurrence);

/// One iteration on a problem: plans, and between them the maps that are no plans, each with its ends.
struct Iteration<'a> {
    before_maps: Vec<(Plan, Linear<'a>, [StorageId; 2])>,
    last: Plan,
}

impl Krylov {
    pub fn needs_symmetry(&self) -> bool {
        self.0.shadow.is_none()
    }

    /// Starts a run from a correction of zero. Each `attempt` has another shadow residual.
    pub fn start(
        &self,
        work: &mut Work,
        problem: &impl KrylovProblem,
        residual: Contents,
        attempt: u64,
    ) -> Result<()> {
        self.0.cleared.iter().for_each(|&storage| work.put(storage, None));
        if let Some([shadow_storage, metric_storage]) = self.0.shadow {
            let space = problem.space();
            // Rows of different sizes need weights, unless it is the columns that make them differ.
            let metric = match attempt % 2 {
                0 => problem.row_weights(),
                _ => space.fill(work, 1.0)?,
            };
            let weighted = space.multiply(work, &metric, &residual)?;
            let factor = space.rms(work, &weighted)?.recip();
            let metric = space.scale(work, factor, &metric)?;
            // The usual shadow is the residual, which breaks down when that has few entries.
            let noise = space.noise(work, &metric, -1.0, attempt)?;
            let shadow = space.multiply(work, &metric, &residual)?;
            let shadow = space.multiply(work, &metric, &shadow)?;
            let shadow = space.add(work, &shadow, SHADOW_NOISE, &noise)?;
            work.put(shadow_storage, shadow);
            work.put(metric_storage, metric);
        }
        work.put(self.0.residual, residual);
        Ok(())
    }

    /// The residual, as the method's recurrence has it.
    pub fn residual(&self, work: &Work) -> Contents {
        work.get(self.0.residual)
    }

    pub fn correction(&self, work: &Work) -> Contents {
        work.get(self.0.correction)
    }

    /// Iterates until the root mean square of the residual times `weights` has fallen from one to
    /// `goal`, and counts the iterations off `budget`.
    pub fn advance(
        &self,
        work: &mut Work,
        problem: &impl KrylovProblem,
        (weights, goal): (Contents, f64),
        budget: &mut usize,
    ) -> Result<Outcome> {
        let (method, space) = (&self.0, problem.space());
        let (mut prime, mut parts) = (&Plan::default(), &method.iteration);
        let mut status = [0.0; ENTRIES];
        status[Entry::Squares as usize] = space.size;
        status[Entry::Goal as usize] = space.size * goal * goal;
        status[Entry::CurvatureSign as usize] = problem.curvature_sign();
        if let Preconditioner::Diagonal(_, Some(scale)) = problem.preconditioner()
            && let Some(scaled) = &method.scaled
        {
            (prime, parts, status[Entry::Scale as usize]) = (&scaled.0, &scaled.1, scale);
        }
        let (iteration, argument) = (self.assemble(work, problem, parts)?, method.ends[0]);
        let status = method.status.upload(work.engine, &status)?;
        work.put(method.status.storage, status);
        work.put(method.weights, weights);
        let direction = work.take(method.kept_argument);
        work.put(argument, direction);
        work.run(prime)?;

        // The host waits in each algebraic cycle anyway, so an iteration past the goal would be pure loss.
        let waits = matches!(problem.operator(), Linear::Sliced(_));
        let (mut launched, mut batch, mut next_projection) = (0, 1, 1);
        loop {
            for _ in 0..batch.min(*budget - launched) {
                if launched == next_projection && problem.is_singular() {
                    // Rounding adds a part in the null space, which no step can take away.
                    let residual = work.take(method.residual);
                    let residual = problem.project(work, residual)?;
                    work.put(method.residual, residual);
                    work.run(prime)?;
                    next_projection += (launched / 8).max(launched.min(UNPROJECTED));
                }
                iteration.run(work)?;
                launched += 1;
            }
            let status = method.status.read(work.engine, &work.get(method.status.storage))?;
            let entry = |entry: Entry| status[entry as usize];
            let outcome = match entry(Entry::Squares) {
                _ if entry(Entry::IsBroken) < 0.0 => Outcome::Indefinite,
                _ if entry(Entry::IsBroken) != 0.0 => Outcome::BrokeDown,
                squares if squares.is_nan() => Outcome::Diverged,
                squares if squares <= entry(Entry::Goal) => Outcome::Reached,
                _ if launched == *budget => Outcome::OutOfIterations,
                _ if waits => continue,
                squares => {
                    batch =
                        next_batch(launched, space.size / squares, squares / entry(Entry::Goal));
                    continue;
                }
            };
            let direction = work.take(argument);
            if entry(Entry::Pending) != 0.0 {
                let correction = work.take(method.correction);
                let correction = space.add(work, &correction, entry(Entry::Pending), &direction)?;
                work.put(method.correction, correction);
            }
            work.put(method.kept_argument, direction);
            *budget -= entry(Entry::Iterations) as usize;
            return Ok(outcome);
        }
    }

    /// Puts the problem's maps among the method's kernels, and fuses the launches that meet.
    fn assemble<'a>(
        &self,
        work: &mut Work,
        problem: &'a impl KrylovProblem,
        parts: &[IterationPart],
    ) -> Result<Iteration<'a>> {
        let [p, q, r, z] = self.0.ends;
        let mut iteration = Iteration { before_maps: Vec::new(), last: Plan::default() };
        // A fault in a fused launch names one kernel, so no two of the user's may share one.
        let mut ends_with_users = false;
        for part in parts {
            let (map, ends) = match (part, problem.preconditioner()) {
                (IterationPart::Multiply, _) => (problem.operator(), [p, q]),
                (IterationPart::Precondition, Preconditioner::Given(map)) => (map, [r, z]),
                (own, preconditioner) => {
                    if let Preconditioner::Diagonal(diagonal, _) = preconditioner {
                        work.put(self.0.diagonal, diagonal.clone());
                    }
                    let plan =
                        if let IterationPart::Own(plan) = own { plan } else { &self.0.by_diagonal };
                    let length = iteration.last.0.len();
                    iteration.last.append_fused(plan, NamedAfter::First, &work.engine.registry)?;
                    ends_with_users &= iteration.last.0.len() == length;
                    continue;
                }
            };
            match map {
                Linear::Plain(function) if ends_with_users => {
                    iteration.last.0.extend_from_slice(&function.plan.0);
                }
                Linear::Plain(function) => {
                    let registry = &work.engine.registry;
                    iteration.last.append_fused(&function.plan, NamedAfter::Second, registry)?;
                }
                _ => iteration.before_maps.push((std::mem::take(&mut iteration.last), map, ends)),
            }
            ends_with_users = true;
        }
        Ok(iteration)
    }
}

impl Iteration<'_> {
    fn run(&self, work: &mut Work) -> Result<()> {
        for (plan, map, [from, to]) in &self.before_maps {
            work.run(plan)?;
            let image = map.apply(work, work.get(*from))?;
            work.put(*to, image);
        }
        work.run(&self.last)
    }
}

/// The iterations to launch before the next look, when those `launched` so far have divided the squares by
/// `gained`, and must still divide them by `wanted`.
///
/// An iteration past the goal changes nothing, but still applies the operator. So a batch stays short of
/// what the rate so far predicts. It is a power of two, since a GPU is quicker at lists that it has seen.
fn next_batch(launched: usize, gained: f64, wanted: f64) -> usize {
    let predicted = launched as f64 * wanted.ln() / gained.ln().max(0.0);
    let batch = ((0.75 * predicted) as usize).clamp((launched / 16).max(1), launched);
    1 << batch.ilog2()
}
