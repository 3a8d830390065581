//! The linear maps of a problem: its operator or a Jacobian of that, and its preconditioner.

use super::{
    multigrid::{AlgebraicCycle, Cycle},
    space::{Map, VectorSpace},
};
use crate::{
    error::Result,
    plan::{Contents, Work},
    tape::{Function, Jacobian},
};

#[derive(Clone, Copy)]
pub enum Linear<'a> {
    Plain(&'a Function),
    Tangent(&'a Jacobian),
    Adjoint(&'a Jacobian),
    Multigrid(&'a Cycle),
    /// The product with multigrid's own copy of a matrix.
    Sliced(&'a AlgebraicCycle),
    /// A map with a vector added to its diagonal.
    Shifted(&'a Linear<'a>, &'a VectorSpace, &'a Contents),
}

impl Linear<'_> {
    pub fn apply(self, work: &mut Work, vector: Contents) -> Result<Contents> {
        match self {
            Self::Plain(function) => function.apply(work, vector),
            Self::Tangent(jacobian) => jacobian.apply(work.engine, vector),
            Self::Adjoint(jacobian) => jacobian.apply_transposed(work.engine, vector),
            Self::Multigrid(cycle) => cycle.apply(work, vector),
            Self::Sliced(cycle) => cycle.multiply(work, vector),
            Self::Shifted(map, space, diagonal) => {
                let shift = space.multiply(work, diagonal, &vector)?;
                let image = map.apply(work, vector)?;
                space.add(work, &image, 1.0, &shift)
            }
        }
    }

    /// Estimates `|A| |x|` from so many products with random signs.
    pub fn sample_terms(
        self,
        work: &mut Work,
        space: &VectorSpace,
        x: &Contents,
        samples: u64,
    ) -> Result<Contents> {
        // The terms of a stencil, each times a number between -1 and 1, sum to a third on average.
        let (mut sum, weight) = (None, 3.0 / samples as f64);
        for seed in 1..=samples {
            let noise = space.noise(work, x, -1.0, seed)?;
            let image = self.apply(work, noise)?;
            sum = space.map(work, Map::AddMagnitudes, [&sum, &image], &[weight])?;
        }
        Ok(sum)
    }
}

#[derive(Clone, Copy)]
pub struct Maps<'a> {
    /// `A`, in the form that solutions are judged by, so that a transpose is never assumed.
    pub exact: Linear<'a>,
    /// The same map, in the form that is quickest to iterate with.
    pub quick: Linear<'a>,
    pub preconditioner: Option<Linear<'a>>,
    /// `|A|`, if `A` is a matrix.
    pub magnitudes: Option<Linear<'a>>,
    /// Whether `A` is the transpose of the system's Jacobian, and may differ from that.
    pub is_transposed: bool,
}

impl Maps<'_> {
    /// `|A| |x|`: in each row, the size of the terms that `A x` sums. Without a matrix it is
    /// estimated from so many samples.
    pub fn terms(
        &self,
        work: &mut Work,
        space: &VectorSpace,
        x: &Contents,
        samples: u64,
    ) -> Result<Contents> {
        if let Some(magnitudes) = self.magnitudes {
            let x = space.map(work, Map::AddMagnitudes, [x, x], &[0.0])?;
            return magnitudes.apply(work, x);
        }
        self.quick.sample_terms(work, space, x, samples)
    }
}
