//! The kernels of conjugate gradients and of BiCGSTAB.
//!
//! An iteration is bound by memory on a large system and by launches on a small one. So each kernel does all
//! that it can in one pass, and each inner product is a kernel of its own that follows the operator or the
//! preconditioner, with which it is fused.

use super::{
    unknowns::{Coordinate, Unknowns, each, each_and_once},
    workspace::{Array, Workspace},
};
use crate::{fields::StorageId, plan::Plan, prelude::*};

/// Conjugate gradients measure the residual in each of the first so many iterations, and then in one of
/// so many. That spares a pass over the weights.
const MEASURED: [i32; 2] = [128, 4];

/// The scalars through which the host and the device agree on when to stop.
#[derive(Clone, Copy)]
pub enum Entry {
    /// Those that have been made.
    Iterations,
    /// The squared length of the weighted residual, and that at which to stop.
    Squares,
    Goal,
    /// One after a breakdown, and minus one after a curvature of the wrong sign.
    IsBroken,
    /// The correction still lacks this multiple of the operator's argument.
    Pending,
    /// What the preconditioner multiplies by, if that is all it does.
    Scale,
    /// The sign that conjugate gradients expect of each curvature, or zero.
    CurvatureSign,
}

pub const ENTRIES: usize = 7;

/// A part of an iteration.
pub enum IterationPart {
    Own(Plan),
    Precondition,
    Multiply,
}

/// The fields and the kernels of a method.
pub struct Recurrence {
    pub iteration: Vec<IterationPart>,
    /// A shorter iteration for a preconditioner that multiplies by a number, and what must come before it
    /// whenever the residual has been changed from outside.
    pub scaled: Option<(Plan, Vec<IterationPart>)>,
    /// Preconditions with the vector in `diagonal`.
    pub by_diagonal: Plan,
    pub diagonal: StorageId,
    /// The operator takes the first to the second, and the preconditioner the third to the fourth.
    pub ends: [StorageId; 4],
    pub residual: StorageId,
    pub correction: StorageId,
    /// The residual is multiplied by these before it is compared with the goal.
    pub weights: StorageId,
    /// Where the operator's argument is kept while others apply the operator.
    pub kept_argument: StorageId,
    /// BiCGSTAB's shadow residual, and the weights of its inner products.
    pub shadow: Option<[StorageId; 2]>,
    /// What a run starts with as zeros.
    pub cleared: Vec<StorageId>,
    pub status: Array,
}

/// The fields of a method while its kernels are being recorded.
struct MethodBuilder<'a, T: Real> {
    workspace: &'a mut Workspace,
    ends: [Unknowns<T>; 4],
    status: Status<T>,
    cleared: Vec<StorageId>,
}

impl<'a, T: Real> MethodBuilder<'a, T> {
    fn new(workspace: &'a mut Workspace, ends: [Unknowns<T>; 4]) -> Result<Self> {
        let status = Status(workspace.field("status", &[])?);
        Ok(Self { workspace, ends, status, cleared: Vec::new() })
    }

    fn vector(&mut self, name: &str) -> Result<Unknowns<T>> {
        let field = self.workspace.vector_like(name, self.ends[0])?;
        self.cleared.push(self.workspace.storage(&field)?);
        Ok(field)
    }

    /// Scalars in one field, which one command clears.
    fn scalars<const N: usize>(&mut self, name: &str) -> Result<[Field<T>; N]> {
        let field = self.workspace.field::<Vector<T, N>>(name, &[])?;
        self.cleared.push(self.workspace.storage(&field)?);
        Ok(std::array::from_fn(|k| field.component(k)))
    }

    fn own(&self, name: &str, body: impl Fn()) -> Result<IterationPart> {
        self.workspace.plan(name, body).map(IterationPart::Own)
    }

    fn finish(
        mut self,
        iteration: Vec<IterationPart>,
        [residual, correction, weights]: [Unknowns<T>; 3],
        shadow: Option<[Unknowns<T>; 2]>,
    ) -> Result<Recurrence> {
        let (kept, diagonal) = (self.vector("kept argument")?, self.vector("diagonal")?);
        let (workspace, [p, q, r, z]) = (&*self.workspace, self.ends);
        let storage = |vector: Unknowns<T>| workspace.storage(&vector);
        let by_diagonal = || each(r, |at| at.set(z, at.of(r) * at.of(diagonal)));
        Ok(Recurrence {
            iteration,
            scaled: None,
            by_diagonal: workspace.plan("solve: precondition", by_diagonal)?,
            diagonal: storage(diagonal)?,
            ends: [storage(p)?, storage(q)?, storage(r)?, storage(z)?],
            residual: storage(residual)?,
            correction: storage(correction)?,
            weights: storage(weights)?,
            kept_argument: storage(kept)?,
            shadow: shadow.map(|[a, b]| Ok::<_, Error>([storage(a)?, storage(b)?])).transpose()?,
            status: workspace.array(&self.status.0)?,
            cleared: self.cleared,
        })
    }
}

#[derive(Clone, Copy)]
struct Status<T: Real>(Field<Vector<T, ENTRIES>>);

impl<T: Real> Status<T> {
    fn entry(self, entry: Entry) -> Field<T> {
        self.0.component(entry as usize)
    }

    fn at(self, entry: Entry) -> Expr<T> {
        self.entry(entry).at(())
    }

    fn is_running(self) -> Expr<bool> {
        self.at(Entry::Squares).gt(self.at(Entry::Goal)) & self.at(Entry::IsBroken).eq(0.0)
    }

    /// The quotient, or zero once there is no step to take.
    fn ratio(self, above: Field<T>, below: Field<T>) -> Expr<T> {
        select::<T>(self.is_running(), quotient(above, below), 0.0)
    }

    /// The method breaks down if one of its `divisors` is zero, or about to underflow.
    fn count_iteration(self, divisors: [Field<T>; 2]) {
        let least = T::min_positive_value() / T::epsilon();
        let [first, second] = divisors.map(|divisor| divisor.at(()).abs().lt(least));
        self.entry(Entry::Iterations).set((), self.at(Entry::Iterations) + 1.0);
        self.entry(Entry::IsBroken).set((), select::<T>(first | second, 1.0, 0.0));
    }

    fn while_running(self, next: Expr<T>, last: Expr<T>) -> Expr<T> {
        select::<T>(self.is_running(), next, last)
    }
}

fn quotient<T: Real>(above: Field<T>, below: Field<T>) -> Expr<T> {
    select::<T>(below.at(()).ne(0.0), above.at(()) / below.at(()), 0.0)
}

impl Recurrence {
    /// The operator takes `p` to `q`, and the preconditioner `r` to `z`.
    ///
    /// No launch is spent on scalars. Every iteration of a kernel works them out for itself, and one
    /// stores them for the next kernel. So a kernel may write only those that it does not read, and a sum is
    /// cleared by the kernel before the one that adds to it.
    pub fn conjugate_gradients<T: Real>(
        workspace: &mut Workspace,
        ends @ [p, q, r, z]: [Unknowns<T>; 4],
    ) -> Result<Self> {
        use IterationPart::{Multiply, Precondition};
        let layout = workspace.array(&r)?.layout;
        let mut draft = MethodBuilder::new(workspace, ends)?;
        let (status, squares) = (draft.status, draft.status.entry(Entry::Squares));
        let (x, weights) = (draft.vector("correction")?, draft.vector("weights")?);
        let ([rz], [pq]) = (draft.scalars("r z")?, draft.scalars("p q")?);
        let [last_rz] = draft.scalars("last r z")?;
        let [this_rz, scale, runs, measures] = draft.scalars("turn")?;
        let [is_run, is_measured] = [runs, measures].map(|flag| move || flag.at(()).ne(0.0));

        // The step to the correction waits for this kernel, which reads `p` anyway.
        let turn = |preconditioned: &dyn Fn(Coordinate) -> Expr<T>| {
            let vectors = |at: Coordinate| {
                let next = preconditioned(at) + quotient(rz, last_rz) * at.of(p);
                at.set(x, at.of(x) + status.at(Entry::Pending) * at.of(p));
                at.set(p, status.while_running(next, at.of(p)));
            };
            let has_work = || status.is_running() | status.at(Entry::Pending).ne(0.0);
            each_and_once(r, &layout, has_work, vectors, || {
                let number = status.at(Entry::Iterations).cast::<i32>() + 1;
                let is_due = number.le(MEASURED[0]) | (number % MEASURED[1]).eq(0);
                runs.set((), status.is_running().cast::<T>());
                measures.set((), (status.is_running() & is_due).cast::<T>());
                this_rz.set((), rz.at(()));
                scale.set((), status.at(Entry::Scale));
                pq.set((), 0.0);
            });
        };
        let product = |is_scaled: bool| {
            let term = |at: Coordinate| pq.add((), at.of(p) * at.of(q));
            each_and_once(
                r,
                &layout,
                || true.into(),
                term,
                || {
                    when(is_measured(), || squares.set((), 0.0));
                    when(is_run() | !is_scaled, || rz.set((), 0.0));
                },
            );
        };
        let step = |is_scaled: bool| {
            let vectors = |at: Coordinate| {
                let weight = if_else(is_measured(), || at.of(weights), Expr::zero);
                let left = at.of(r) - quotient(this_rz, pq) * at.of(q);
                at.set(r, left);
                squares.add((), (weight * left).squared());
                if is_scaled {
                    rz.add((), left * (scale.at(()) * left));
                }
            };
            each_and_once(r, &layout, is_run, vectors, || {
                let pending = select::<T>(is_run(), quotient(this_rz, pq), 0.0);
                status.entry(Entry::Pending).set((), pending);
                when(is_run(), || {
                    last_rz.set((), this_rz.at(()));
                    status.count_iteration([this_rz, pq]);
                    let is_indefinite = (status.at(Entry::CurvatureSign) * pq.at(())).lt(0.0);
                    when(is_indefinite, || status.entry(Entry::IsBroken).set((), -1.0));
                });
            });
        };

        let iteration = vec![
            Precondition,
            draft.own("cg: product", || each(r, |at| rz.add((), at.of(r) * at.of(z))))?,
            draft.own("cg: turn", || turn(&|at| at.of(z)))?,
            Multiply,
            draft.own("cg: product", || product(false))?,
            draft.own("cg: step", || step(false))?,
        ];
        let scaled = |at: Coordinate| status.at(Entry::Scale) * at.of(r);
        let prime = draft.workspace.plan("cg: product", || {
            rz.set((), 0.0);
            each(r, |at| rz.add((), at.of(r) * scaled(at)));
        })?;
        let shorter = vec![
            draft.own("cg: turn", || turn(&scaled))?,
            Multiply,
            draft.own("cg: product", || product(true))?,
            draft.own("cg: step", || step(true))?,
        ];
        Ok(Self {
            scaled: Some((prime, shorter)),
            ..draft.finish(iteration, [r, x, weights], None)?
        })
    }

    /// After van der Vorst (1992), preconditioned on the right.
    pub fn bicgstab<T: Real>(
        workspace: &mut Workspace,
        ends @ [p, q, a, z]: [Unknowns<T>; 4],
    ) -> Result<Self> {
        use IterationPart::{Multiply, Precondition};
        let mut draft = MethodBuilder::new(workspace, ends)?;
        let status = draft.status;
        let (x, r) = (draft.vector("correction")?, draft.vector("residual")?);
        let (w, v, shadow) = (draft.vector("w")?, draft.vector("v")?, draft.vector("shadow")?);
        let (weights, metric) = (draft.vector("weights")?, draft.vector("metric")?);
        let ([rho], [sv], [rr]) =
            (draft.scalars("rho")?, draft.scalars("s v")?, draft.scalars("r r")?);
        let ([qr, qq], [omega, weight]) = (draft.scalars("q")?, draft.scalars("omega")?);
        let copy = draft.workspace.plan("bicgstab: copy", || each(r, |at| at.set(p, at.of(z))))?;
        let turn = draft.own("bicgstab: turn", || {
            each(r, |at| rho.add((), at.of(shadow) * at.of(r)));
            each(r, |at| {
                let last = at.of(w) - omega.at(()) * at.of(v);
                let next = at.of(r) + status.ratio(rho, weight) * last;
                at.set(w, status.while_running(next, at.of(w)));
                at.set(a, next);
            });
        })?;
        let step = draft.own("bicgstab: step", || {
            each(r, |at| sv.add((), at.of(shadow) * at.of(q)));
            each(r, |at| {
                let left = at.of(r) - status.ratio(rho, sv) * at.of(q);
                at.set(x, at.of(x) + status.ratio(rho, sv) * at.of(p));
                at.set(v, status.while_running(at.of(q), at.of(v)));
                at.set(r, left);
                at.set(a, left);
            });
        })?;
        let stabilise = draft.own("bicgstab: stabilise", || {
            each(r, |at| {
                let [q, r] = [q, r].map(|vector| at.of(metric) * at.of(vector));
                qr.add((), q * r);
                qq.add((), q.squared());
            });
            each(r, |at| {
                let left = at.of(r) - status.ratio(qr, qq) * at.of(q);
                at.set(x, at.of(x) + status.ratio(qr, qq) * at.of(p));
                at.set(r, left);
                rr.add((), (at.of(weights) * left).squared());
            });
            when(status.is_running(), || {
                omega.set((), quotient(qr, qq));
                weight.set((), quotient(qr, qq) * sv.at(()));
                status.entry(Entry::Squares).set((), rr.at(()));
                status.count_iteration([sv, qr]);
            });
            [rho, sv, qr, qq, rr].iter().for_each(|sum| sum.set((), 0.0));
        })?;
        let apply = || [Precondition, IterationPart::Own(copy.clone()), Multiply];
        let iteration = [turn].into_iter().chain(apply()).chain([step]).chain(apply());
        draft.finish(
            iteration.chain([stabilise]).collect(),
            [r, x, weights],
            Some([shadow, metric]),
        )
    }
}
