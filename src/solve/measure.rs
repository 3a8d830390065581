//! Measures an operator before it is solved with, or finds its scales in the cache.
//!
//! The measurements are a function of the operator and its coefficients alone. So the cache saves
//! work and changes no result, and a replay repeats a solve bit for bit.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use super::{
    linear::{Linear, Maps},
    multigrid::{Cycle, Multigrid},
    reductions::Reduction,
    report::NOT_FINITE,
    scales::{CachedScales, Floating, Scales, ScalesCache},
    space::{Map, VectorSpace, power_of_two},
    system::System,
};
use crate::{
    dsl::KEY_ARGUMENTS,
    engine::Version,
    error::Result,
    plan::{Action, Contents, Work},
};

/// The products from which the sizes of the rows are estimated, without a matrix.
const SAMPLES: u64 = 8;
/// The estimates are noisy, so rows within this factor of the typical size count as alike.
const ALIKE: f64 = 8.0;
/// Among millions of rows, the noise takes a few further below the typical size. Scaling those would slow
/// the iteration. They are put down to noise if they are at most this share, and within this factor.
const STRAYS: [f64; 2] = [1e-4, 64.0];
const CONSTANT: &str =
    "the operator does not take zero to zero; move its constant term to the right-hand side";
const NOT_LINEAR: &str = "the operator is not linear; use `find_root`";

impl Scales {
    pub fn measure(
        work: &mut Work,
        system: &System,
        name: &'static str,
        maps: Maps,
    ) -> Result<Rc<Self>> {
        Self::measure_with(work, system, name, maps, system.multigrid.as_ref(), None)
    }

    pub fn measure_with(
        work: &mut Work,
        system: &System,
        name: &'static str,
        maps: Maps,
        multigrid: Option<&Multigrid>,
        earlier: Option<&Cycle>,
    ) -> Result<Rc<Self>> {
        let (space, ones) = (&system.space, system.space.fill(work, 1.0)?);
        let rows = maps.terms(work, space, &ones, SAMPLES)?;
        let typical = space.geometric_mean(work, &rows)?;
        if !typical.is_finite() {
            return Err(system.reporter.failure(name, NOT_FINITE));
        }
        let typical = power_of_two(typical);
        let sizes = space.map(work, Map::Snap, [&rows, &None], &[typical, 1.0])?;
        let diagonal = space.map(work, Map::Snap, [&rows, &None], &[typical, ALIKE])?;
        let strays = space.add(work, &diagonal, -typical, &ones)?;
        space.request(work, &ones, &[Reduction::Ratio(&sizes), Reduction::Ratio(&diagonal)])?;
        [&strays, &diagonal].iter().try_for_each(|x| space.request(work, x, &[Reduction::Norm]))?;
        let spread = (space.rms(work, &sizes)? * space.ratio(work, &ones, &sizes)?.rms).max(1.0);
        let are_rows_alike = space.rms(work, &strays)? <= STRAYS[0].sqrt() * typical
            && space.norm(work, &diagonal)?.largest <= typical
            && space.ratio(work, &ones, &diagonal)?.largest * typical <= STRAYS[1];
        let row_weights = space.reciprocal(work, 1.0, &diagonal)?;
        let mut equilibration = row_weights.clone();
        if maps.preconditioner.is_none() && system.is_iterative() && !system.is_symmetric() {
            let columns = column_sizes(work, space, maps.exact, &row_weights)?;
            let both = space.multiply(work, &diagonal, &columns)?;
            equilibration = space.reciprocal(work, 1.0, &both)?;
        }
        let multigrid = match (multigrid, maps.quick) {
            (Some(multigrid), Linear::Plain(operator)) => {
                multigrid.cycle_for(work, space, operator, &sizes, earlier)?
            }
            _ => None,
        };
        let is_connected = multigrid.as_ref().is_some_and(Cycle::is_connected);
        Ok(Rc::new(Self {
            multigrid,
            spread,
            row_weights,
            equilibration,
            are_rows_alike,
            floating: Floating::find(work, system, maps.quick, [&rows, &sizes], is_connected)?,
            rows,
            sizes,
            typical,
            condition: Cell::default(),
            defects: RefCell::default(),
        }))
    }
}

/// The sizes of the columns once the rows are weighted, or one where they are close to that.
fn column_sizes(
    work: &mut Work,
    space: &VectorSpace,
    operator: Linear,
    row_weights: &Contents,
) -> Result<Contents> {
    let jacobian;
    let transposed = match operator {
        Linear::Tangent(jacobian) => Linear::Adjoint(jacobian),
        Linear::Adjoint(jacobian) => Linear::Tangent(jacobian),
        Linear::Multigrid(_) | Linear::Sliced(_) | Linear::Shifted(..) => operator,
        Linear::Plain(function) => {
            jacobian = function.jacobian(work, None)?;
            Linear::Adjoint(&jacobian)
        }
    };
    let sizes = transposed.sample_terms(work, space, row_weights, SAMPLES)?;
    space.map(work, Map::Snap, [&sizes, &None], &[1.0, ALIKE])
}

impl ScalesCache {
    /// An operator that is new is also checked for what the solver assumes of it.
    pub fn scales(
        &self,
        work: &mut Work,
        system: &System,
        name: &'static str,
        maps: Maps,
    ) -> Result<Rc<Scales>> {
        if system.right_side.is_none() {
            return Scales::measure(work, system, name, maps);
        }
        let slot = &self.0[usize::from(maps.is_transposed)];
        let actions: Vec<_> =
            system.functions().flat_map(|function| function.plan.0.iter().cloned()).collect();
        let coefficients: Vec<_> = system.coefficients.iter().map(|&c| work.get(c)).collect();
        let known = slot.take().filter(|known| {
            all_match(&known.actions, &actions, is_same_action)
                && all_match(&known.coefficients, &coefficients, is_same_contents)
        });
        let scales = match known {
            Some(known) => known.scales,
            None => {
                if system.needs_check(work) {
                    system.check(work, maps.quick, &system.operator.jacobian(work, None)?)?;
                }
                let is_matrix = maps.magnitudes.is_some() && system.assembled.is_none();
                if !work.is_replay && !is_matrix {
                    check_linearity(work, system, name)?;
                }
                Scales::measure(work, system, name, maps)?
            }
        };
        slot.replace(Some(CachedScales { actions, coefficients, scales: scales.clone() }));
        Ok(scales)
    }
}

/// A solve scales its vectors, which would change the solution if the operator were not linear.
fn check_linearity(work: &mut Work, system: &System, name: &'static str) -> Result<()> {
    let (space, operator) = (&system.space, &system.operator);
    let constant = operator.apply(work, None)?;
    let ones = space.fill(work, 1.0)?;
    let noise = space.noise(work, &ones, -1.0, 0)?;
    let scaled = space.scale(work, -0.25, &noise)?;
    let (image, scaled) = (operator.apply(work, noise)?, operator.apply(work, scaled)?);
    let difference = space.add(work, &image, 4.0, &scaled)?;
    [&image, &difference].iter().try_for_each(|x| space.request(work, x, &[Reduction::Norm]))?;
    if space.rms(work, &constant)? > 0.0 {
        return Err(system.reporter.failure(name, CONSTANT));
    }
    let allowed = system.tolerance.max(space.roundoff).sqrt() * space.rms(work, &image)?;
    match space.rms(work, &difference)? > allowed {
        true => Err(system.reporter.failure(name, NOT_LINEAR)),
        false => Ok(()),
    }
}

fn all_match<T>(these: &[T], those: &[T], is_same: fn(&T, &T) -> bool) -> bool {
    these.len() == those.len() && these.iter().zip(those).all(|(a, b)| is_same(a, b))
}

fn is_same_contents(a: &Contents, b: &Contents) -> bool {
    Version::are_same(a.as_ref(), b.as_ref())
}

fn is_same_action(a: &Action, b: &Action) -> bool {
    match (a, b) {
        (Action::Launch(a, these), Action::Launch(b, those)) => {
            Rc::ptr_eq(a, b) && these.get(KEY_ARGUMENTS..) == those.get(KEY_ARGUMENTS..)
        }
        (Action::Assign(a, these), Action::Assign(b, those)) => {
            a == b && is_same_contents(these, those)
        }
        _ => false,
    }
}
