//! One equation, as a tape holds it.

use std::{cell::Cell, rc::Rc};

use serde::{Deserialize, Serialize};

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

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Goal {
    /// Of a linear system, which alone has a right-hand side.
    Solution,
    Root,
    /// Of an energy, whose gradient is the operator.
    Minimum,
}

/// The Jacobian of an [`Assembly`](super::Assembly), as a matrix.
pub struct AssembledJacobian {
    /// Computes the values of the matrix at its argument.
    pub assemble: Function,
    pub product: Function,
}

pub struct System {
    pub goal: Goal,
    pub tolerance: f64,
    pub max_iterations: usize,
    pub space: Rc<VectorSpace>,
    pub corrector: Corrector,
    pub multigrid: Option<Multigrid>,
    pub operator: Function,
    pub preconditioner: Option<Function>,
    /// For a matrix, the product with the magnitudes of its entries.
    pub magnitudes: Option<Function>,
    pub assembled: Option<AssembledJacobian>,
    /// Gives terms whose sum is the energy.
    pub energies: Option<Function>,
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
    Minres,
    Gmres,
    #[cfg(feature = "direct")]
    Direct(super::direct::Direct),
}

impl System {
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        let assembled = self.assembled.iter().flat_map(|both| [&both.assemble, &both.product]);
        let optional = self.preconditioner.iter().chain(&self.energies).chain(assembled);
        [&self.operator, &self.projection].into_iter().chain(optional)
    }

    /// The Jacobian at `point`. One that is assembled is then ready too.
    pub fn linearise(&self, work: &mut Work, point: Contents) -> Result<Jacobian> {
        self.assemble(work, &point)?;
        self.operator.jacobian(work, point)
    }

    /// Computes the matrix of the Jacobian at `point`, if it has one.
    pub fn assemble(&self, work: &mut Work, point: &Contents) -> Result<()> {
        self.assembled
            .iter()
            .try_for_each(|both| both.assemble.apply(work, point.clone()).map(drop))
    }

    /// The Jacobian as plain launches, if there are such.
    pub fn plain_jacobian(&self) -> Option<&Function> {
        let product = self.assembled.as_ref().map(|assembled| &assembled.product);
        product.or(self.right_side.map(|_| &self.operator))
    }

    /// The maps of a problem whose operator is the Jacobian, in the form `exact`.
    pub fn maps<'a>(&'a self, exact: Linear<'a>) -> Maps<'a> {
        Maps {
            exact,
            quick: self.plain_jacobian().map_or(exact, Linear::Plain),
            preconditioner: self.preconditioner.as_ref().map(Linear::Plain),
            magnitudes: self.magnitudes.as_ref().map(Linear::Plain),
            is_transposed: false,
        }
    }

    pub fn project(&self, work: &mut Work, vector: Contents) -> Result<Contents> {
        if self.null_space.is_empty() { Ok(vector) } else { self.projection.apply(work, vector) }
    }

    pub fn is_symmetric(&self) -> bool {
        match &self.corrector {
            Corrector::Krylov(krylov) => krylov.needs_symmetry(),
            other => matches!(other, Corrector::Minres),
        }
    }

    pub fn is_iterative(&self) -> bool {
        matches!(self.corrector, Corrector::Krylov(_) | Corrector::Minres | Corrector::Gmres)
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
