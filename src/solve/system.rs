//! One equation, as a tape holds it.

use std::{cell::Cell, rc::Rc};

use super::{
    krylov::Krylov,
    linear::{Linear, Maps},
    multigrid::Multigrid,
    reductions::Reduction,
    report::Reporter,
    scales::ScalesCache,
    space::VectorSpace,
};
use crate::{
    error::{Error, Result},
    fields::StorageId,
    plan::{Contents, Work},
    tape::{Function, Jacobian},
};

pub struct System {
    pub tolerance: f64,
    pub max_iterations: usize,
    pub space: Rc<VectorSpace>,
    pub corrector: Corrector,
    pub multigrid: Option<Rc<Multigrid>>,
    pub operator: Function,
    pub preconditioner: Option<Function>,
    /// For a matrix, the product with the magnitudes of its entries.
    pub magnitudes: Option<Function>,
    /// All that the [`functions`](Self::functions) read, beside their arguments.
    pub coefficients: Vec<StorageId>,
    /// Where the right-hand side is. Without one, the operator is not linear and its root is sought.
    pub right_side: Option<StorageId>,
    /// Orthonormal, and what takes its part out of a vector.
    pub null_space: Vec<StorageId>,
    pub projection: Function,
    pub reporter: Reporter,
    pub cache: Rc<ScalesCache>,
    /// The condition numbers of the Jacobian and of its transpose, kept for replays and derivatives.
    /// A solve inside an operator keeps none, as its coefficients may differ from run to run.
    pub conditions: Option<[Cell<Option<f64>>; 2]>,
    /// Set by the solve for the value; see `Problem::slopes_may_cancel`.
    pub slopes_may_cancel: Cell<bool>,
}

pub enum Corrector {
    Krylov(Rc<Krylov>),
    #[cfg(feature = "direct")]
    Direct(super::direct::Direct),
}

impl System {
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        [&self.operator, &self.projection].into_iter().chain(&self.preconditioner)
    }

    /// The maps of a problem whose operator is the Jacobian, in the form `exact`.
    pub fn maps<'a>(&'a self, exact: Linear<'a>) -> Maps<'a> {
        Maps {
            exact,
            quick: if self.right_side.is_some() { Linear::Plain(&self.operator) } else { exact },
            preconditioner: self.preconditioner.as_ref().map(Linear::Plain),
            magnitudes: self.magnitudes.as_ref().map(Linear::Plain),
            is_transposed: false,
        }
    }

    pub fn project(&self, work: &mut Work, vector: Contents) -> Result<Contents> {
        if self.null_space.is_empty() { Ok(vector) } else { self.projection.apply(work, vector) }
    }

    pub fn is_symmetric(&self) -> bool {
        matches!(&self.corrector, Corrector::Krylov(krylov) if krylov.needs_symmetry())
    }

    pub fn is_nonsymmetric_iteration(&self) -> bool {
        matches!(&self.corrector, Corrector::Krylov(krylov) if !krylov.needs_symmetry())
    }

    pub fn needs_check(&self, work: &Work) -> bool {
        !work.is_replay && (self.is_symmetric() || !self.null_space.is_empty())
    }

    /// Refuses an operator that lacks the symmetry or the null space that it is said to have.
    pub fn check(&self, work: &mut Work, operator: Linear, jacobian: &Jacobian) -> Result<()> {
        let (space, transposed) = (&self.space, Linear::Adjoint(jacobian));
        let (allowed, ones) = ((2.0 * space.roundoff).powf(0.6), space.fill(work, 1.0)?);
        let noise = space.noise(work, &ones, -1.0, 0)?;
        let image = operator.apply(work, noise.clone())?;
        space.request(work, &image, &[Reduction::Norm])?;
        if self.is_symmetric() {
            let mirrored = transposed.apply(work, noise)?;
            let difference = space.add(work, &image, -1.0, &mirrored)?;
            let difference = space.norm(work, &difference)?;
            let asymmetry = difference.largest / space.norm(work, &image)?.largest;
            if asymmetry > allowed {
                return Err(Error::NotSymmetric {
                    field: self.reporter.name.to_string(),
                    at: self.reporter.at,
                    asymmetry,
                });
            }
        }
        let size = space.norm(work, &image)?.largest;
        let sides =
            [operator, transposed].into_iter().take(if self.is_symmetric() { 1 } else { 2 });
        for (number, vector) in self.null_space.iter().enumerate() {
            let vector = work.get(*vector);
            let bound = allowed * size * space.norm(work, &vector)?.largest;
            for side in sides.clone() {
                let image = side.apply(work, vector.clone())?;
                let image = space.norm(work, &image)?;
                if image.largest > bound {
                    return Err(Error::InvalidArgument(format!(
                        "{}: vector {number} of the null space that is declared for field `{}` is \
                         not taken to zero by both the operator and its transpose",
                        self.reporter.at, self.reporter.name
                    )));
                }
            }
        }
        Ok(())
    }
}
