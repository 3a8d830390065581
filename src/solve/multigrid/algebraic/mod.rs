//! Smoothed aggregation, as the preconditioner of conjugate gradients for a sparse matrix.
//!
//! A coarser level has a node for each aggregate of adjacent nodes. Its unknowns are the amplitudes there of the
//! *modes*, which span the near-null space: the constants, or the rigid motions of a solid. The work has three stages:
//!
//! | depends on | is found | where |
//! |---|---|---|
//! | the pattern | the aggregates, and the patterns of all levels | on the host, once |
//! | the modes and the fixed unknowns | the tentative prolongators | on the host, when those change |
//! | the values | the smoothers, the prolongators and the coarser matrices | on the device, for each new matrix |
//!
//! Coarsening ends at the first level that the host can factorise cheaply. Coarser aggregates would join parts of
//! a body that only soft material links, and so miss the slow modes in which those move against each other.

mod envelope;
mod graph;
mod level;
mod modes;
mod sliced;

use std::{cell::RefCell, iter::zip, rc::Rc};

use ndarray::Array3;

use self::{
    envelope::{Envelope, EnvelopeFactors},
    level::{AlgebraicLevel, Coarsening, LEAST_PIVOT, LevelFields},
    sliced::{Sliced, Tables, positions},
};
use crate::{
    engine::Version,
    fields::StorageId,
    plan::{Contents, Plan, Work},
    prelude::*,
    solve::{
        pattern::Pattern,
        space::{Map, VectorSpace},
        unknowns::Unknowns,
        workspace::{Array, Workspace},
    },
    tape::Function,
};

/// With fewer unknowns, or fewer steps across the mesh, the iterations that it saves do not repay its set-up.
const LEAST_UNKNOWNS: usize = 2048;
const LEAST_DEPTH: usize = 20;
/// A mesh with so many steps across is *long*: it can hold parts too slender for the aggregates. Its prolongators get
/// a lower energy, and its second level a W-cycle.
const LEAST_LONG_DEPTH: usize = 300;
/// It pays if most rows sum to less than their size over this, as they do unless a mass term dominates.
const LEAST_GAIN: f64 = 400.0;
/// The length of the kernels grows with the cube of the unknowns at a node.
pub const MOST_WIDTH: usize = 8;
/// The most products for the coarsest factors: for each scalar of the matrix, and in all.
const MOST_PRODUCTS: [f64; 2] = [30.0, 2e8];
/// The share by which the diagonal of the coarsest matrix is raised. The smoother's matrix is rounded to `f32`, and so leaks
/// into a null space and out of it. The coarsest solve amplifies that leak, of about 10⁻¹⁴, by up to the inverse of this.
const COARSEST_SHIFT: f64 = 1e-11;
/// Of the smoother: on the finest level, and on the others, where it costs little.
const DEGREES: [usize; 2] = [2, 3];
/// The sizes of the rows must be within this factor of one, for the entries that matter to fit in `f32`.
const RANGE: f64 = 1e30;

/// Where a solve has what the hierarchy is built from.
pub struct MatrixStorages {
    pub values: StorageId,
    /// Without any, the modes are the constants of each component.
    pub modes: Vec<StorageId>,
    /// Zero for each fixed unknown, and one for the others.
    pub free: Option<StorageId>,
}

/// The fields and the kernels for one pattern.
pub struct Hierarchy {
    _workspace: Workspace,
    tables: RefCell<Tables>,
    is_connected: bool,
    is_long: bool,
    /// The kernel `import` makes the finest matrix from these two, without the fixed rows and columns.
    pub values: Array,
    free: StorageId,
    import: Plan,
    levels: Vec<AlgebraicLevel>,
    coarsest: Coarsest,
    tentatives: RefCell<Option<Tentatives>>,
}

struct Coarsest {
    pattern: Pattern,
    envelope: Envelope,
    values: Array,
    right_side: Array,
    x: StorageId,
}

struct Tentatives {
    /// The free unknowns and the modes that they were made from.
    sources: Vec<Contents>,
    /// With the constraints of the prolongators.
    matrices: Vec<(StorageId, Contents)>,
}

/// The cycle for the values of one matrix.
pub struct AlgebraicCycle {
    hierarchy: Rc<Hierarchy>,
    coefficients: Vec<(StorageId, Contents)>,
    factors: Rc<EnvelopeFactors>,
}

impl Hierarchy {
    /// For so many `modes`. `None` if the pattern could not gain from it.
    pub fn new<T: Real>(
        rt: &Runtime,
        pattern: &Pattern,
        like: Unknowns<T>,
        modes: usize,
    ) -> Result<Option<Self>> {
        let width = like.width;
        if pattern.rows() * width < LEAST_UNKNOWNS || width.max(modes) > MOST_WIDTH {
            return Ok(None);
        }
        let traversal = pattern.traverse();
        if traversal.depth < LEAST_DEPTH {
            return Ok(None);
        }
        let is_long = traversal.depth >= LEAST_LONG_DEPTH;
        let (mut workspace, mut tables) = (Workspace::new(rt), Tables::default());
        let mut fine = LevelFields {
            matrix: Sliced::new(&mut workspace, &mut tables, pattern, [width; 2])?,
            right_side: workspace.vector_like("multigrid", like)?,
            x: workspace.vector_like("multigrid", like)?,
        };
        let values = workspace.vector::<T>("multigrid", pattern.columns.len(), width * width)?;
        let free = workspace.vector_like("multigrid", like)?;
        let starts = tables.add(&mut workspace, &[pattern.rows() + 1], pattern.starts.clone())?;
        let import = workspace.plan("multigrid: import", || {
            fine.matrix.fill(|row, column, place| {
                let mask = sliced::block_product(&free.at(row.number), &free.at(column), 1);
                let block = zip(mask, values.at(starts.at(row.number) + place));
                block.map(|(mask, value)| select::<T>(mask.ne(0.0), value, 0.0)).collect()
            });
        })?;

        let scalars = (pattern.columns.len() * width * width) as f64;
        let affordable = (MOST_PRODUCTS[0] * scalars).min(MOST_PRODUCTS[1]);
        let (mut levels, mut patterns) = (Vec::new(), Coarsening::of(pattern));
        let envelope = loop {
            let nodes = patterns.coarse.rows();
            let coarse = LevelFields {
                matrix: Sliced::new(&mut workspace, &mut tables, &patterns.coarse, [modes; 2])?,
                right_side: workspace.vector("multigrid", nodes, modes)?,
                x: workspace.vector("multigrid", nodes, modes)?,
            };
            let degree = DEGREES[levels.len().min(1)];
            levels.push(AlgebraicLevel::new(
                &mut workspace,
                &mut tables,
                [fine, coarse],
                &patterns,
                degree,
                is_long,
            )?);
            fine = coarse;
            let envelope = Envelope::new(&patterns.coarse, modes);
            if envelope.products() <= affordable || patterns.coarse.columns.len() == nodes {
                break envelope;
            }
            patterns = Coarsening::of(&patterns.coarse);
        };
        Ok(Some(Self {
            tables: tables.into(),
            is_connected: traversal.components == 1,
            is_long,
            values: workspace.array(&values)?,
            free: workspace.storage(&free)?,
            import,
            levels,
            coarsest: Coarsest {
                pattern: patterns.coarse,
                envelope,
                values: workspace.array(&fine.matrix.values)?,
                right_side: workspace.array(&fine.right_side)?,
                x: workspace.storage(&fine.x)?,
            },
            tentatives: RefCell::default(),
            _workspace: workspace,
        }))
    }

    pub fn would_pay(
        work: &mut Work,
        space: &VectorSpace,
        operator: &Function,
        sizes: &Contents,
    ) -> Result<bool> {
        let ones = space.fill(work, 1.0)?;
        let sums = operator.apply(work, ones.clone())?;
        let is_stiff = space.map(work, Map::IsBelow, [&sums, sizes], &[LEAST_GAIN.recip()])?;
        let extreme =
            space.norm(work, sizes)?.largest.max(space.ratio(work, &ones, sizes)?.largest);
        Ok(space.rms(work, &is_stiff)?.powi(2) > 0.5 && extreme < RANGE)
    }

    /// The transfers and the coarser levels of an `earlier` cycle are kept. They take most of the set-up, and the
    /// cycle is definite whatever matrix they were made for.
    pub fn cycle_for(
        self: &Rc<Self>,
        work: &mut Work,
        space: &VectorSpace,
        matrix: &MatrixStorages,
        earlier: Option<&AlgebraicCycle>,
    ) -> Result<AlgebraicCycle> {
        // The scratch of the set-up is freed with this state.
        let work =
            &mut Work { engine: work.engine, state: work.state.clone(), is_replay: work.is_replay };
        self.tables.borrow_mut().load(work)?;
        match earlier {
            Some(earlier) => earlier.load(work).map(drop)?,
            None => self.load_tentatives(work, space, matrix)?,
        }
        let free = match matrix.free {
            Some(free) => work.get(free),
            None => space.fill(work, 1.0)?,
        };
        work.put(self.free, free);
        work.put(self.values.storage, work.get(matrix.values));
        work.run(&self.import)?;
        let factors = if let Some(earlier) = earlier {
            self.levels[0].set_up_smoother(work)?;
            earlier.factors.clone()
        } else {
            self.levels.iter().try_for_each(|level| level.set_up(work))?;
            self.coarsest.factorise(work, LEAST_PIVOT * space.roundoff)?.into()
        };
        let coefficients = self.levels.iter().flat_map(|level| &level.coefficients);
        let coefficients = coefficients.chain([&self.levels[0].matrix]);
        Ok(AlgebraicCycle {
            hierarchy: self.clone(),
            coefficients: coefficients.map(|&storage| (storage, work.get(storage))).collect(),
            factors,
        })
    }

    fn load_tentatives(
        &self,
        work: &mut Work,
        space: &VectorSpace,
        matrix: &MatrixStorages,
    ) -> Result<()> {
        let sources = Vec::from_iter(matrix.free.iter().chain(&matrix.modes).map(|&s| work.get(s)));
        let is_current = |known: &Tentatives| {
            known.sources.len() == sources.len()
                && zip(&known.sources, &sources)
                    .all(|(a, b)| Version::are_same(a.as_ref(), b.as_ref()))
        };
        let tentatives = match self.tentatives.take().filter(is_current) {
            Some(known) => known,
            None => Tentatives { matrices: self.make_tentatives(work, space, matrix)?, sources },
        };
        work.put_all(&tentatives.matrices);
        self.tentatives.replace(Some(tentatives));
        Ok(())
    }

    fn make_tentatives(
        &self,
        work: &mut Work,
        space: &VectorSpace,
        matrix: &MatrixStorages,
    ) -> Result<Vec<(StorageId, Contents)>> {
        let mut read = |&storage: &StorageId| space.result.read(work.engine, &work.get(storage));
        let free = matrix.free.as_ref().map(&mut read).transpose()?;
        let given = matrix.modes.iter().map(read).collect::<Result<Vec<_>>>()?;
        let (nodes, width) = (space.result.layout.cells(), space.result.layout.types().len());
        let shape = (nodes, width, self.coarsest.width());
        let mut modes = Array3::from_shape_fn(shape, |(node, scalar, mode)| {
            let k = node * width + scalar;
            let value = given.get(mode).map_or(f64::from(scalar == mode), |vector| vector[k]);
            free.as_ref().map_or(value, |free| free[k] * value)
        });
        let mut matrices = Vec::new();
        for AlgebraicLevel { tentative, constraints, .. } in &self.levels {
            let (blocks, coarse) = modes::tentative(&modes, &tentative.pattern);
            matrices.push(tentative.upload(work, &blocks)?);
            if let Some(constraints) = constraints {
                let bases = modes::row_bases(&coarse, &constraints.pattern);
                matrices.push(constraints.upload(work, &bases)?);
            }
            modes = coarse;
        }
        Ok(matrices)
    }
}

impl Coarsest {
    fn width(&self) -> usize {
        self.right_side.layout.types().len()
    }

    fn factorise(&self, work: &mut Work, least_pivot: f64) -> Result<EnvelopeFactors> {
        let values = &self.values.read(work.engine, &work.get(self.values.storage))?;
        let (pattern, width) = (&self.pattern, self.width());
        let indices = (0..pattern.rows()).flat_map(|row| {
            pattern.row(row).iter().flat_map(move |column| {
                (0..width * width)
                    .map(move |k| [row * width + k / width, column * width + k % width])
            })
        });
        let entries = zip(indices, positions(pattern, width * width).map(|place| values[place]));
        let shifted = |([row, column], value): ([usize; 2], f64)| {
            ([row, column], if row == column { value * (1.0 + COARSEST_SHIFT) } else { value })
        };
        Ok(self.envelope.factorise(entries.map(shifted), least_pivot))
    }
}

impl AlgebraicCycle {
    pub fn is_connected(&self) -> bool {
        self.hierarchy.is_connected
    }

    pub fn apply(&self, work: &mut Work, residual: Contents) -> Result<Contents> {
        let finest = self.load(work)?;
        work.put(finest.right_side, residual);
        self.descend(work, 0)?;
        // While it is shared, conjugate gradients would have to copy the residual to update it.
        work.put(finest.right_side, None);
        Ok(work.take(finest.x))
    }

    /// The product with the matrix, whose sliced copy is quicker than its compressed rows.
    pub fn multiply(&self, work: &mut Work, x: Contents) -> Result<Contents> {
        self.load(work)?.multiply(work, x)
    }

    /// Gives the finest level.
    fn load(&self, work: &mut Work) -> Result<&AlgebraicLevel> {
        self.hierarchy.tables.borrow_mut().load(work)?;
        work.put_all(&self.coefficients);
        Ok(&self.hierarchy.levels[0])
    }

    /// Sets the `x` of a level to an approximate solution for its right-hand side.
    fn descend(&self, work: &mut Work, number: usize) -> Result<()> {
        let Some(level) = self.hierarchy.levels.get(number) else {
            let Coarsest { envelope, right_side, x, .. } = &self.hierarchy.coarsest;
            let load = right_side.read(work.engine, &work.get(right_side.storage))?;
            let solution = right_side.upload(work.engine, &envelope.solve(&self.factors, &load))?;
            work.put(*x, solution);
            return Ok(());
        };
        let correct_and_smooth = |work: &mut Work| {
            work.run(&level.restrict)?;
            self.descend(work, number + 1)?;
            work.run(&level.interpolate)?;
            level.smooth(work)
        };
        level.smooth_from_zero(work)?;
        correct_and_smooth(work)?;
        if number == 1 && self.hierarchy.is_long {
            let [between, after] = &level.over_correct;
            work.run(between)?;
            level.smooth(work)?;
            correct_and_smooth(work)?;
            work.run(after)?;
        }
        Ok(())
    }
}
