//! The fields and the kernels of a solver, which serve all its solves.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    krylov::Krylov,
    multigrid::{Grids, Hierarchy},
    pattern::Pattern,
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
    Minres,
    Gmres,
    Direct,
}

/// Launches a kernel that changes its first vector by its second.
pub type UpdateKernel = Box<dyn Fn(FieldPart, FieldPart) -> Result<()>>;

pub struct Workings {
    pub algorithm: Algorithm,
    pub workspace: Workspace,
    pub space: Rc<VectorSpace>,
    /// For the methods whose scalars stay on the device.
    pub krylov: Option<Rc<Krylov>>,
    /// These two are made when a solve first could use them.
    grids: RefCell<Option<Option<Rc<Grids>>>>,
    hierarchies: RefCell<Vec<KnownHierarchy>>,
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

struct KnownHierarchy {
    pattern: Weak<Pattern>,
    modes: usize,
    hierarchy: Option<Rc<Hierarchy>>,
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
            Algorithm::Minres | Algorithm::Gmres | Algorithm::Direct => None,
        };
        Ok(Self {
            algorithm,
            grids: RefCell::default(),
            hierarchies: RefCell::default(),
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

    /// The parameters of each of a solve's [`Functions`](super::settings::Functions).
    pub fn parameters(&self) -> [[FieldPart; 2]; 6] {
        let [p, q, r, z] = self.ends;
        [[p, q], [r, z], [p, q], [p, q], [p, q], [p, q]]
    }

    /// The coarser grids, if the unknowns lie on a grid that could gain from them.
    pub fn grids(&self) -> Result<Option<Rc<Grids>>> {
        let rt = &self.workspace.rt;
        let grids = match (self.grids.take(), self.result.ty) {
            (Some(known), _) => known,
            (None, Type::F64) => {
                Grids::new::<f64>(rt, self.ends.map(Unknowns::placed))?.map(Rc::new)
            }
            (None, _) => Grids::new::<f32>(rt, self.ends.map(Unknowns::placed))?.map(Rc::new),
        };
        self.grids.replace(Some(grids.clone()));
        Ok(grids)
    }

    /// The coarser levels of matrices with this pattern, for so many modes, if those could gain from them.
    pub fn hierarchy(&self, pattern: &Arc<Pattern>, modes: usize) -> Result<Option<Rc<Hierarchy>>> {
        let (rt, all) = (&self.workspace.rt, &mut *self.hierarchies.borrow_mut());
        all.retain(|known| known.pattern.strong_count() > 0);
        let key = Arc::downgrade(pattern);
        if let Some(known) =
            all.iter().find(|known| known.pattern.ptr_eq(&key) && known.modes == modes)
        {
            return Ok(known.hierarchy.clone());
        }
        let hierarchy = match self.result.ty {
            Type::F64 => Hierarchy::new::<f64>(rt, pattern, Unknowns::placed(self.result), modes),
            _ => Hierarchy::new::<f32>(rt, pattern, Unknowns::placed(self.result), modes),
        }?
        .map(Rc::new);
        all.push(KnownHierarchy { pattern: key, modes, hierarchy: hierarchy.clone() });
        Ok(hierarchy)
    }
}
