//! Geometric multigrid, for an operator on a grid.
//!
//! It needs nothing but the operator's products. Probes find the sizes of its rows, and the stencil of `Pᵀ A P` on
//! each coarser grid, where `P` interpolates (Galerkin's coarsening). So any coefficients, masks and boundary
//! conditions carry over. A V-cycle takes one step of Jacobi's method on the way down and one on the way up, which
//! makes it symmetric and definite as the operator is.

mod level;

use std::array::from_fn;

use self::level::{Level, Nodal};
use crate::{
    fields::StorageId,
    ir::{Extent, Type},
    plan::{Action, Contents, NamedAfter, Plan, Work},
    prelude::*,
    solve::{
        reductions::Reduction,
        space::{Map, VectorSpace},
        unknowns::Unknowns,
        workspace::{Array, Workspace, with_arguments},
    },
    tape::Function,
};

/// On a smaller grid, the iterations that it saves do not repay its compiling.
const LEAST_NODES: usize = 1 << 13;
/// The stencils grow with the square of the unknowns at a node.
const MOST_WIDTH: usize = 3;
/// Along each axis of the coarsest grid.
const FEWEST_NODES: usize = 3;
/// It pays if it is likely to divide the condition number by this.
const LEAST_GAIN: f64 = 100.0;
/// A row that sums to more than this share of its size holds its unknown in place, and takes no part in slow modes.
const HELD_SHARE: f64 = 0.25;

/// The fields and the kernels for a solver's grid. The finest level works on the ends of the solver.
pub struct Grids {
    _workspace: Workspace,
    levels: Vec<LevelPlans>,
    colours: usize,
    rank: usize,
    /// These are for the finest level.
    smooth_first: Plan,
    mode: Plan,
    /// Of `x`, and of `image`.
    masks: [Plan; 2],
    /// These are for the second.
    randomise: Plan,
    compare: Plan,
    mismatches: Array,
    gaps: Array,
}

/// See [`Level`]. The two transfers are between it and the next finer one.
struct LevelPlans {
    x: StorageId,
    residual: StorageId,
    correction: StorageId,
    sizes: StorageId,
    /// The weights, and the stencil if there is one.
    coefficients: Vec<StorageId>,
    multiply: Plan,
    smooth_last: Plan,
    restrict: Plan,
    interpolate: Plan,
    probe: Plan,
    weigh: Plan,
}

/// The cycle for one operator.
pub struct GridCycle {
    function: Function,
    coefficients: Vec<(StorageId, Contents)>,
    /// The operator's argument.
    borrowed: StorageId,
    /// A chain of entries is known to lead from each unknown to every other.
    pub is_connected: bool,
}

impl Grids {
    /// `None` if the unknowns are not on a grid that could gain from it.
    pub fn new<T: Real>(rt: &Runtime, ends: [Unknowns<T>; 4]) -> Result<Option<Self>> {
        let workspace = Workspace::new(rt);
        let layout = workspace.array(&ends[0])?.layout;
        match *layout.axes() {
            _ if layout.cells() < LEAST_NODES || ends[0].width > MOST_WIDTH => Ok(None),
            [a, b] => Self::on_grid::<T, 2, 3>(workspace, ends, [a, b]).map(Some),
            [a, b, c] => Self::on_grid::<T, 3, 4>(workspace, ends, [a, b, c]).map(Some),
            _ => Ok(None),
        }
    }

    fn on_grid<T: Real, const D: usize, const N: usize>(
        mut own: Workspace,
        ends: [Unknowns<T>; 4],
        axes: [Extent; D],
    ) -> Result<Self> {
        let workspace = &mut own;
        let nodal = |unknowns| Nodal::<T, D, N>::Fine(unknowns, from_fn(|axis| axes[axis].start));
        let mut vector = || workspace.vector_like("multigrid", ends[0]).map(nodal);
        let (weights, sizes, [x, image, residual, correction]) =
            (vector()?, vector()?, ends.map(nodal));
        let (nodes, width) = (axes.map(|axis| axis.len), ends[0].width);
        let mut levels = vec![Level {
            nodes,
            width,
            x,
            image,
            residual,
            correction,
            weights,
            sizes,
            stencil: None,
        }];
        while let Some(last) =
            levels.last().filter(|last| last.nodes.iter().any(|&len| len > FEWEST_NODES))
        {
            levels.push(last.coarser(workspace)?);
        }
        let (mismatches, gaps) =
            (workspace.field::<T>("multigrid", &[])?, workspace.field("multigrid", &[])?);
        let (finest, second) = (&levels[0], &levels[1]);
        let plans = |number: usize| {
            LevelPlans::of(workspace, &levels[number], levels[..number].last(), gaps)
        };
        Ok(Self {
            levels: (0..levels.len()).map(plans).collect::<Result<_>>()?,
            colours: finest.colours(),
            rank: D,
            smooth_first: finest
                .plan(workspace, "smooth", |scalar, node| finest.smooth_first(scalar, node))?,
            mode: finest.mode(workspace)?,
            masks: [finest.mask(workspace, x)?, finest.mask(workspace, image)?],
            randomise: second.randomise(workspace)?,
            compare: second.compare(workspace, mismatches)?,
            mismatches: workspace.array(&mismatches)?,
            gaps: workspace.array(&gaps)?,
            _workspace: own,
        })
    }

    /// `None` if it would not pay, or if the operator reaches past a node's neighbours. `sizes` are those of its rows.
    pub fn cycle_for(
        &self,
        work: &mut Work,
        space: &VectorSpace,
        operator: &Function,
        sizes: &Contents,
    ) -> Result<Option<GridCycle>> {
        let is_exact = |action: &Action| matches!(action, Action::Launch(..) | Action::Assign(..));
        if !operator.plan.0.iter().all(is_exact) || !self.would_pay(work, space, operator, sizes)? {
            return Ok(None);
        }
        // The operator's own scratch aside, the state of the solve stays as it is.
        let work =
            &mut Work { engine: work.engine, state: work.state.clone(), is_replay: work.is_replay };
        for number in 0..self.levels.len() {
            self.probe(work, number, &operator.plan)?;
            if number == 1 && !self.is_stencil_right(work, &operator.plan)? {
                return Ok(None);
            }
        }
        let (finest, mut plan) = (&self.levels[0], self.smooth_first.clone());
        let multiply = |number: usize| {
            if number == 0 { &operator.plan } else { &self.levels[number].multiply }
        };
        for (number, coarser) in self.levels[1..].iter().enumerate() {
            plan.0.extend(multiply(number).0.iter().chain(&coarser.restrict.0).cloned());
        }
        for (number, level) in self.levels.iter().enumerate().rev() {
            plan.0.extend_from_slice(&multiply(number).0);
            plan.append_fused(&level.smooth_last, NamedAfter::First, &work.engine.registry)?;
            plan.0.extend_from_slice(&level.interpolate.0);
        }
        let coefficients = self.levels.iter().flat_map(|level| &level.coefficients);
        let gaps = work.get(self.gaps.storage);
        let is_connected = self.gaps.read(work.engine, &gaps)? == [0.0];
        Ok(Some(GridCycle {
            is_connected,
            function: Function {
                plan,
                input: finest.residual,
                output: finest.correction,
                ..*operator
            },
            coefficients: coefficients.map(|&storage| (storage, work.get(storage))).collect(),
            borrowed: finest.x,
        }))
    }

    /// The coarse grids deal with the smoothest mode. A mode that is rough along one axis alone is left to the
    /// smoother, which is slow on it if the operator hardly couples nodes along that axis.
    fn would_pay(
        &self,
        work: &mut Work,
        space: &VectorSpace,
        operator: &Function,
        sizes: &Contents,
    ) -> Result<bool> {
        let (inverse, mut pairs) = (space.reciprocal(work, 1.0, sizes)?, Vec::new());
        let ones = space.fill(work, 1.0)?;
        let sums = operator.apply(work, ones)?;
        let is_free = space.map(work, Map::IsBelow, [&sums, sizes], &[HELD_SHARE])?;
        for rough_axis in 0..=self.rank {
            work.run(&with_number(&self.mode, rough_axis))?;
            let mode = work.take(operator.input);
            let mode = space.multiply(work, &mode, &is_free)?;
            let image = operator.apply(work, mode.clone())?;
            let image = space.multiply(work, &image, &inverse)?;
            space.request(work, &mode, &[Reduction::Dot(&image)])?;
            pairs.push((mode, image));
        }
        let stiffnesses =
            pairs.iter().map(|(mode, image)| space.dot(work, mode, image).map(f64::abs));
        let stiffnesses = stiffnesses.collect::<Result<Vec<_>>>()?;
        let (rough, smooth) = (&stiffnesses[..self.rank], stiffnesses[self.rank]);
        Ok(rough.iter().all(|&rough| rough > LEAST_GAIN * smooth))
    }

    /// Finds the weights and the stencil of a level, from those of the finer ones.
    fn probe(&self, work: &mut Work, number: usize, operator: &Plan) -> Result<()> {
        let level = &self.levels[number];
        level
            .coefficients
            .iter()
            .chain([&level.sizes])
            .for_each(|&storage| work.put(storage, None));
        for colour in 0..self.colours {
            work.run(&with_number(&level.probe, colour))?;
            self.respond(work, number, operator)?;
        }
        work.run(&with_number(&level.probe, self.colours))?;
        work.run(&level.weigh)
    }

    /// Applies the operator of a level to its probe, by way of the finer one.
    fn respond(&self, work: &mut Work, number: usize, operator: &Plan) -> Result<()> {
        let Some(finer) = self.levels[..number].last() else { return work.run(operator) };
        let (level, [before, after]) = (&self.levels[number], &self.masks);
        [finer.x, finer.residual].into_iter().for_each(|storage| work.put(storage, None));
        let middle: &[_] =
            if number == 1 { &[before, operator, after] } else { &[&finer.multiply] };
        [&[&level.interpolate], middle, &[&level.restrict]]
            .concat()
            .into_iter()
            .try_for_each(|plan| work.run(plan))
    }

    fn is_stencil_right(&self, work: &mut Work, operator: &Plan) -> Result<bool> {
        let second = &self.levels[1];
        work.run(&self.randomise)?;
        self.respond(work, 1, operator)?;
        work.put(second.x, work.get(second.correction));
        work.put(self.mismatches.storage, None);
        work.run(&second.multiply)?;
        work.run(&self.compare)?;
        let count = work.take(self.mismatches.storage);
        Ok(self.mismatches.read(work.engine, &count)? == [0.0])
    }
}

fn with_number(plan: &Plan, number: usize) -> Plan {
    with_arguments(plan, Type::I32, &[number as f64], 0)
}

impl LevelPlans {
    fn of<T: Real, const D: usize, const N: usize>(
        workspace: &Workspace,
        level: &Level<T, D, N>,
        finer: Option<&Level<T, D, N>>,
        gaps: Field<T>,
    ) -> Result<Self> {
        let storage = |vector: Nodal<T, D, N>| workspace.storage(vector.field());
        let coefficients = level.stencil.map(Nodal::Coarse).into_iter().chain([level.weights]);
        let restrict = finer.map(|finer| level.restrict(workspace, finer));
        let interpolate = finer.map(|finer| level.interpolate(workspace, finer));
        Ok(Self {
            x: storage(level.x)?,
            residual: storage(level.residual)?,
            correction: storage(level.correction)?,
            sizes: storage(level.sizes)?,
            coefficients: coefficients.map(storage).collect::<Result<_>>()?,
            multiply: level.multiply(workspace)?,
            smooth_last: level.smooth_last(workspace)?,
            restrict: restrict.transpose()?.unwrap_or_default(),
            interpolate: interpolate.transpose()?.unwrap_or_default(),
            probe: level.probe(workspace, gaps)?,
            weigh: level.weigh(workspace)?,
        })
    }
}

impl GridCycle {
    pub fn apply(&self, work: &mut Work, residual: Contents) -> Result<Contents> {
        work.put_all(&self.coefficients);
        // Conjugate gradients keep their direction there.
        let direction = work.take(self.borrowed);
        let correction = self.function.apply(work, residual);
        work.put(self.borrowed, direction);
        correction
    }
}
