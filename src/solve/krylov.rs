//! Conjugate gradients and BiCGSTAB, whose vectors and scalars all stay on the device.
//!
//! The device also decides when the residual is small enough, and takes steps of zero from then on.
//! The host only looks now and then, to stop launching.

use super::{
    Unknown,
    system::{Correction, Linear, System},
    workspace::{Array, Workspace, each},
};
use crate::{
    fields::StorageId,
    prelude::*,
    tape::{Contents, Procedure, Work},
};

/// The iterations between two looks. They double up to this, and later are an eighth of all so far.
const BATCH: usize = 4;

pub struct Krylov {
    pub needs_symmetry: bool,
    iteration: Vec<Stage>,
    residual: StorageId,
    correction: StorageId,
    /// What a run starts with as noise, and as zeros.
    shadow: Option<StorageId>,
    cleared: Vec<StorageId>,
    status: Array,
}

enum Stage {
    Launch(Procedure),
    /// From the one storage to the other.
    Operator([StorageId; 2]),
    Preconditioner([StorageId; 2]),
}

/// The fields of a method while its kernels are being recorded.
struct Draft<'a, E: Unknown> {
    workspace: &'a mut Workspace,
    like: Field<E>,
    cleared: Vec<StorageId>,
}

impl<T: Real, E: Unknown<Scalar = T>> Draft<'_, E> {
    fn vector(&mut self, name: &str) -> Result<Field<E>> {
        let field = self.workspace.field_like(name, self.like)?;
        self.cleared.push(self.workspace.storage(field)?);
        Ok(field)
    }

    fn scalar(&mut self, name: &str) -> Result<Field<T>> {
        let field = self.workspace.field(name, &[])?;
        self.cleared.push(self.workspace.storage(field)?);
        Ok(field)
    }

    fn launch(&self, name: &str, body: impl Fn()) -> Result<Stage> {
        self.workspace.procedure(name, body).map(Stage::Launch)
    }

    fn ends(&self, from: Field<E>, to: Field<E>) -> Result<[StorageId; 2]> {
        Ok([self.workspace.storage(from)?, self.workspace.storage(to)?])
    }

    fn finish(
        self,
        iteration: Vec<Stage>,
        [residual, correction]: [Field<E>; 2],
        shadow: Option<Field<E>>,
        status: Status<T>,
    ) -> Result<Krylov> {
        let [residual, correction] = self.ends(residual, correction)?;
        Ok(Krylov {
            needs_symmetry: shadow.is_none(),
            iteration,
            residual,
            correction,
            shadow: shadow.map(|shadow| self.workspace.storage(shadow)).transpose()?,
            status: self.workspace.array(status.0)?,
            cleared: self.cleared,
        })
    }
}

/// The iterations made, the residual's squared length, and that at which to stop.
#[derive(Clone, Copy)]
struct Status<T: Real>(Field<Vector<T, 3>>);

impl<T: Real> Status<T> {
    fn is_running(self) -> Expr<bool> {
        self.0.at(()).y().gt(self.0.at(()).z())
    }

    /// The quotient, or zero once there is no step to take.
    fn ratio(self, above: Field<T>, below: Field<T>) -> Expr<T> {
        select::<T>(self.is_running() & below.at(()).ne(0.0), above.at(()) / below.at(()), 0.0)
    }

    fn end_iteration(self, squares: Field<T>) {
        when(self.is_running(), || {
            self.0.component(0).add((), 1.0);
            self.0.component(1).set((), squares.at(()));
        });
    }
}

impl Krylov {
    /// The operator takes `p` to `q`, and the preconditioner `r` to `z`.
    pub fn conjugate_gradients<T: Real, E: Unknown<Scalar = T>>(
        workspace: &mut Workspace,
        [p, q, r, z]: [Field<E>; 4],
    ) -> Result<Self> {
        let status = Status::<T>(workspace.field("status", &[])?);
        let cleared = vec![workspace.storage(p)?];
        let mut draft = Draft { workspace, like: p, cleared };
        let x = draft.vector("correction")?;
        let (rz, last_rz) = (draft.scalar("r z")?, draft.scalar("last r z")?);
        let (pq, rr) = (draft.scalar("p q")?, draft.scalar("r r")?);
        let iteration = vec![
            Stage::Preconditioner(draft.ends(r, z)?),
            draft.launch("cg: turn", || {
                each(r, |at| rz.add((), at.of(r) * at.of(z)));
                each(r, |at| at.set(p, at.of(z) + status.ratio(rz, last_rz) * at.of(p)));
            })?,
            Stage::Operator(draft.ends(p, q)?),
            draft.launch("cg: step", || {
                each(r, |at| pq.add((), at.of(p) * at.of(q)));
                each(r, |at| {
                    let left = at.of(r) - status.ratio(rz, pq) * at.of(q);
                    at.set(x, at.of(x) + status.ratio(rz, pq) * at.of(p));
                    at.set(r, left);
                    rr.add((), left.squared());
                });
                status.end_iteration(rr);
                last_rz.set((), rz.at(()));
                [rz, pq, rr].iter().for_each(|sum| sum.set((), 0.0));
            })?,
        ];
        draft.finish(iteration, [r, x], None, status)
    }

    /// After van der Vorst (1992), preconditioned on the right. The shadow residual is noise: the
    /// usual choice, the first residual, breaks down when that has few entries.
    pub fn bicgstab<T: Real, E: Unknown<Scalar = T>>(
        workspace: &mut Workspace,
        [p, q, a, z]: [Field<E>; 4],
    ) -> Result<Self> {
        let status = Status::<T>(workspace.field("status", &[])?);
        let mut draft = Draft { workspace, like: p, cleared: Vec::new() };
        let (x, r) = (draft.vector("correction")?, draft.vector("residual")?);
        let (w, v, shadow) = (draft.vector("w")?, draft.vector("v")?, draft.vector("shadow")?);
        let (rho, sv, rr) = (draft.scalar("rho")?, draft.scalar("s v")?, draft.scalar("r r")?);
        let (qr, qq) = (draft.scalar("q r")?, draft.scalar("q q")?);
        let (omega, weight) = (draft.scalar("omega")?, draft.scalar("omega s v")?);
        let product = || -> Result<[Stage; 3]> {
            Ok([
                Stage::Preconditioner(draft.ends(a, z)?),
                draft.launch("bicgstab: copy", || each(r, |at| at.set(p, at.of(z))))?,
                Stage::Operator(draft.ends(p, q)?),
            ])
        };
        let turn = draft.launch("bicgstab: turn", || {
            each(r, |at| rho.add((), at.of(shadow) * at.of(r)));
            each(r, |at| {
                let last = at.of(w) - omega.at(()) * at.of(v);
                let next = at.of(r) + status.ratio(rho, weight) * last;
                at.set(w, next);
                at.set(a, next);
            });
        })?;
        let step = draft.launch("bicgstab: step", || {
            each(r, |at| sv.add((), at.of(shadow) * at.of(q)));
            each(r, |at| {
                let left = at.of(r) - status.ratio(rho, sv) * at.of(q);
                at.set(x, at.of(x) + status.ratio(rho, sv) * at.of(p));
                at.set(v, at.of(q));
                at.set(r, left);
                at.set(a, left);
            });
        })?;
        let stabilise = draft.launch("bicgstab: stabilise", || {
            each(r, |at| {
                qr.add((), at.of(q) * at.of(r));
                qq.add((), at.of(q).squared());
            });
            each(r, |at| {
                let left = at.of(r) - status.ratio(qr, qq) * at.of(q);
                at.set(x, at.of(x) + status.ratio(qr, qq) * at.of(p));
                at.set(r, left);
                rr.add((), left.squared());
            });
            omega.set((), status.ratio(qr, qq));
            weight.set((), omega.at(()) * sv.at(()));
            status.end_iteration(rr);
            [rho, sv, qr, qq, rr].iter().for_each(|sum| sum.set((), 0.0));
        })?;
        let stages = [turn].into_iter().chain(product()?).chain([step]).chain(product()?);
        draft.finish(stages.chain([stabilise]).collect(), [r, x], Some(shadow), status)
    }

    /// Takes a residual of length one down to `goal`, in at most `limit` iterations.
    pub fn correct(
        &self,
        work: &mut Work,
        system: &System,
        [operator, preconditioner]: [Linear; 2],
        residual: Contents,
        (goal, limit): (f64, usize),
    ) -> Result<Correction> {
        self.cleared.iter().for_each(|&storage| work.put(storage, None));
        if let Some(shadow) = self.shadow {
            let noise = system.space.noise(work)?;
            work.put(shadow, noise);
        }
        work.put(self.residual, residual);
        let status = self.status.upload(work.engine, &[0.0, 1.0, goal * goal])?;
        work.put(self.status.storage, status);
        let mut launched = 0;
        loop {
            let batch = (launched / 8).max(launched.clamp(1, BATCH)).min(limit - launched);
            (0..batch).try_for_each(|_| self.iterate(work, operator, preconditioner))?;
            launched += batch;
            let status = self.status.read(work.engine, &work.get(self.status.storage))?;
            let (iterations, has_converged) = (status[0] as usize, status[1] <= status[2]);
            if has_converged || status[1].is_nan() || launched == limit {
                return Ok(Correction {
                    step: work.take(self.correction),
                    iterations,
                    has_converged,
                });
            }
            // Rounding adds a part in the null space, which no step can take away.
            let residual = work.take(self.residual);
            let residual = system.project(work, residual)?;
            work.put(self.residual, residual);
        }
    }

    fn iterate(&self, work: &mut Work, operator: Linear, preconditioner: Linear) -> Result<()> {
        self.iteration.iter().try_for_each(|stage| {
            let (map, [from, to]) = match stage {
                Stage::Launch(procedure) => return work.run(procedure),
                Stage::Operator(ends) => (operator, *ends),
                Stage::Preconditioner(ends) => (preconditioner, *ends),
            };
            let image = map.apply(work, work.get(from))?;
            work.put(to, image);
            Ok(())
        })
    }
}
