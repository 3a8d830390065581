//! Finds the unknowns that an operator fixes only up to a constant, such as the pressure in a closed
//! box or in a sealed pocket. An iterative method solves such a system if it is consistent, but the
//! random loads of the estimates have to be made consistent too.
//!
//! A row is *grounded* if its entries do not sum to zero. The unknowns that no chain of entries links
//! to a grounded row form the *floating* components of the operator's graph.

use super::{
    linear::Linear,
    scales::{Floating, ROUNDOFFS_IN_A_SUM},
    space::{Map, VectorSpace},
    system::System,
};
use crate::{
    error::Result,
    plan::{Contents, Work},
};

/// The products between two looks at whether a flood fill has ended.
const BATCH: usize = 16;

impl Floating {
    /// `rows` has the size of each row, and `sizes` the same with no zeros. If the graph `is_connected`, no
    /// flood fill is needed, which takes as many products as the graph is wide.
    pub fn find(
        work: &mut Work,
        system: &System,
        operator: Linear,
        [rows, sizes]: [&Contents; 2],
        is_connected: bool,
    ) -> Result<Self> {
        let (space, rounding) = (&system.space, ROUNDOFFS_IN_A_SUM * system.space.roundoff);
        let ones = space.fill(work, 1.0)?;
        let sums = operator.apply(work, ones.clone())?;
        let balanced = space.map(work, Map::IsBelow, [&sums, rows], &[rounding])?;
        if !system.is_iterative() || space.rms(work, &balanced)? == 0.0 {
            return Ok(Self::default());
        }
        let not_linked_to = |work: &mut Work, reached: Contents| match is_connected {
            true => Ok(if space.rms(work, &reached)? > 0.0 { None } else { ones.clone() }),
            false => flood_fill(work, space, operator, reached),
        };
        let grounded = space.add(work, &ones, -1.0, &balanced)?;
        let unreached = not_linked_to(work, grounded)?;
        if space.rms(work, &unreached)? == 0.0 {
            return Ok(Self::default());
        }

        // The largest of some random numbers picks one of the unknowns.
        let noise = space.noise(work, &unreached, 0.0, 0)?;
        let highest = space.norm(work, &noise)?.largest;
        let below =
            space.map(work, Map::IsBelow, [&noise, &ones], &[highest * (1.0 - rounding)])?;
        let picked = space.add(work, &ones, -1.0, &below)?;
        let others = not_linked_to(work, picked)?;
        let others = space.multiply(work, &others, &unreached)?;
        if space.rms(work, &others)? > 0.0 {
            return Ok(Self { single: None, several: unreached });
        }

        let undeclared = system.project(work, unreached.clone())?;
        let image = operator.apply(work, unreached.clone())?;
        if space.norm(work, &undeclared)?.largest < 1e-3
            || space.ratio(work, &image, sizes)?.largest > rounding
        {
            return Ok(Self::default());
        }
        // What is left must be rounding, of either sign, and no weak spring to the ground.
        let scatter = space.centre(work, &image, &unreached)?;
        let is_rounding = space.rms(work, &scatter)? >= 0.9 * space.rms(work, &image)?;
        Ok(Self { single: unreached.filter(|_| is_rounding), several: None })
    }
}

/// Ones for the unknowns that a flood fill from the ones in `reached` does not get to.
fn flood_fill(
    work: &mut Work,
    space: &VectorSpace,
    operator: Linear,
    mut reached: Contents,
) -> Result<Contents> {
    let ones = space.fill(work, 1.0)?;
    let mut seed = 0;
    loop {
        let before = reached.clone();
        for _ in 0..BATCH {
            seed += 1;
            let noise = space.noise(work, &reached, 0.5, seed)?;
            let image = operator.apply(work, noise)?;
            reached = space.map(work, Map::Either, [&reached, &image], &[])?;
        }
        let gained = space.add(work, &reached, -1.0, &before)?;
        if space.rms(work, &gained)? == 0.0 {
            return space.add(work, &ones, -1.0, &reached);
        }
    }
}
