//! Multigrid, as the preconditioner of conjugate gradients: on a `grid` for any operator, and `algebraic` for
//! a sparse matrix.

mod algebraic;
mod grid;

pub use self::{
    algebraic::{AlgebraicCycle, Hierarchy, MOST_WIDTH, MatrixStorages},
    grid::{GridCycle, Grids},
};
use std::rc::Rc;

use super::space::VectorSpace;
use crate::{
    error::Result,
    plan::{Contents, Work},
    tape::Function,
};

/// All that does not depend on the coefficients of an operator.
pub enum Multigrid {
    Grid(Rc<Grids>),
    Algebraic(Rc<Hierarchy>, MatrixStorages),
}

/// The cycle for one operator.
pub enum Cycle {
    Grid(GridCycle),
    Algebraic(AlgebraicCycle),
}

impl Multigrid {
    /// `None` if it would not pay, or does not suit the operator. `sizes` are those of its rows. The cycle
    /// of a similar operator may be given as `earlier`, to save work.
    pub fn cycle_for(
        &self,
        work: &mut Work,
        space: &VectorSpace,
        operator: &Function,
        sizes: &Contents,
        earlier: Option<&Cycle>,
    ) -> Result<Option<Cycle>> {
        Ok(match self {
            Self::Grid(grids) => grids.cycle_for(work, space, operator, sizes)?.map(Cycle::Grid),
            Self::Algebraic(hierarchy, matrix) => {
                let earlier =
                    if let Some(Cycle::Algebraic(cycle)) = earlier { Some(cycle) } else { None };
                Hierarchy::would_pay(work, space, operator, sizes)?
                    .then(|| {
                        hierarchy.cycle_for(work, space, matrix, earlier).map(Cycle::Algebraic)
                    })
                    .transpose()?
            }
        })
    }
}

impl Cycle {
    pub fn apply(&self, work: &mut Work, residual: Contents) -> Result<Contents> {
        match self {
            Self::Grid(cycle) => cycle.apply(work, residual),
            Self::Algebraic(cycle) => cycle.apply(work, residual),
        }
    }

    /// Whether a chain of entries leads from each unknown to every other. For a matrix this counts entries that
    /// are zero. If those cut a part off, the solve fails and is made again without the cycle.
    pub fn is_connected(&self) -> bool {
        match self {
            Self::Grid(cycle) => cycle.is_connected,
            Self::Algebraic(cycle) => cycle.is_connected(),
        }
    }
}
