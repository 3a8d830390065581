//! The fields and the kernels of a solver, which serve all its solves.

use std::{rc::Rc, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    krylov::Krylov,
    multigrid::Multigrid,
    recurrences::Recurrence,
    report::Report,
    scales::ScalesCache,
    space::VectorSpace,
    unknowns::{Unknowns, each},
    workspace::Workspace,
};
use crate::{Source, dsl::FieldPart, ir::Type, prelude::*};

/// Saved graphs hold these names.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Algorithm {
    ConjugateGradients,
    Bicgstab,
    Direct,
}

/// Launches a kernel that changes its first vector by its second.
pub type UpdateKernel = Box<dyn Fn(FieldPart, FieldPart) -> Result<()>>;

pub struct Workings {
    pub algorithm: Algorithm,
    pub workspace: Workspace,
    pub space: Rc<VectorSpace>,
    /// `None` for the direct method.
    pub krylov: Option<Rc<Krylov>>,
    pub multigrid: Option<Rc<Multigrid>>,
    /// The operator takes the first to the second, and the preconditioner the third to the fourth.
    pub ends: [FieldPart; 4],
    pub right_side: FieldPart,
    /// The field in which the space leaves its results.
    pub result: FieldPart,
    pub subtract: UpdateKernel,
    /// Takes out the part along a vector of length one.
    pub remove_part: UpdateKernel,
    pub report: Arc<Mutex<Report>>,
    pub cache: Rc<ScalesCache>,
}

impl Workings {
    /// `like` is a field of floats. The lock of the runtime must be held.
    pub fn new(rt: &Runtime, algorithm: Algorithm, like: FieldPart, at: Source) -> Result<Self> {
        rt.locate(&like, at)?;
        match like.ty {
            Type::F64 => Self::of_type::<f64>(rt, algorithm, Unknowns::placed(like)),
            _ => Self::of_type::<f32>(rt, algorithm, Unknowns::placed(like)),
        }
    }

    fn of_type<T: Real>(rt: &Runtime, algorithm: Algorithm, like: Unknowns<T>) -> Result<Self> {
        let (mut workspace, name) = (Workspace::new(rt), like.part()?.field.name);
        let mut vector = |role: &str| workspace.vector_like(&format!("{name}: {role}"), like);
        let ends @ [p, q, r, z] = [vector("from")?, vector("to")?, vector("from")?, vector("to")?];
        let (right_side, result) = (vector("right-hand side")?, vector("result")?);
        let part = workspace.field::<T>("part", &[])?;
        let update = |name, body: &dyn Fn(Unknowns<T>, Unknowns<T>)| -> Result<UpdateKernel> {
            let whole = |first| Unknowns { first, ..like };
            let kernel = rt.kernel(name, |[x, y]: [Field<T>; 2]| body(whole(x), whole(y)))?;
            Ok(Box::new(move |x, y| {
                kernel.launch([x, y].map(|part| Field::<T>::placed(part.field)))
            }))
        };
        let subtract = update("solve: subtract", &|x, y| each(x, |at| at.add(x, -at.of(y))))?;
        let remove_part = update("solve: project", &|x, unit| {
            part.set((), 0.0);
            each(x, |at| part.add((), at.of(x) * at.of(unit)));
            each(x, |at| at.add(x, -part.at(()) * at.of(unit)));
        })?;
        let space = Rc::new(VectorSpace::new(&mut workspace, result)?);
        let krylov = match algorithm {
            Algorithm::ConjugateGradients => {
                Some(Krylov(Recurrence::conjugate_gradients(&mut workspace, ends)?).into())
            }
            Algorithm::Bicgstab => Some(Krylov(Recurrence::bicgstab(&mut workspace, ends)?).into()),
            Algorithm::Direct => None,
        };
        let multigrid = match algorithm {
            Algorithm::ConjugateGradients => Multigrid::new(&mut workspace, ends)?.map(Rc::new),
            _ => None,
        };
        Ok(Self {
            algorithm,
            multigrid,
            workspace,
            space,
            krylov,
            ends: [p.part()?, q.part()?, r.part()?, z.part()?],
            right_side: right_side.part()?,
            result: result.part()?,
            subtract,
            remove_part,
            report: Arc::default(),
            cache: Rc::default(),
        })
    }

    /// The parameters of the operator, of the preconditioner and of the magnitudes.
    pub fn parameters(&self) -> [[FieldPart; 2]; 3] {
        let [p, q, r, z] = self.ends;
        [[p, q], [r, z], [p, q]]
    }
}
