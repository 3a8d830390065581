//! The fields and the kernels of one level of smoothed aggregation.
//!
//! With the level's matrix `A`, its diagonal blocks `D`, the largest eigenvalue `ρ` of `D⁻¹ A` and the tentative
//! prolongator `T`, the prolongator is `P = (1 - 4 / (3 ρ) D⁻¹ A) T`, and the coarser matrix is `Pᵀ A P`.
//!
//! One step of Jacobi's method cannot free a node from an aggregate that only soft material links it to. So on a long
//! mesh, further steps lower the energy of the columns of `P`, as after Mandel, Brezina and Vaněk (1999). They keep its
//! pattern, and what it makes of the modes.
//!
//! A cycle is bound by memory, so it reads `A` and `P` as `f32`. The coarser matrix comes from the whole `A`, since
//! its slow modes are what is left when large entries cancel.

use std::{f64::consts::PI, iter::zip};

use ndarray::Array3;

use super::sliced::{
    BlockScalars, LANES, Sliced, SlicedRow, Tables, block_product, positions, transposed,
};
use crate::{
    fields::StorageId,
    plan::{Contents, Plan, Work},
    prelude::*,
    solve::{
        pattern::Pattern,
        unknowns::Unknowns,
        workspace::{Array, Workspace, with_arguments},
    },
};

/// A pivot is at least so many roundoffs of its diagonal entry.
pub const LEAST_PIVOT: f64 = 200.0;
/// The steps of the power method, and the factor by which its estimate is raised. The smoother stays stable
/// if the result is still a tenth too small.
const POWER_STEPS: usize = 10;
const POWER_MARGIN: f64 = 1.1;
/// The smoother damps the eigenvalues from this share of `ρ` upwards.
const SMOOTHED: f64 = 0.125;
/// The steps that lower the energy of a prolongator, and the share of `ρ` from which they damp. More gain nothing.
const ENERGY_STEPS: usize = 2;
const ENERGY_DAMPED: f64 = 0.3;
/// A W-cycle lengthens each of its two corrections by this factor, since they fall short in the slow modes. Below 2,
/// the cycle stays definite.
const OVER_CORRECTION: f64 = 1.4;

/// The equation `matrix x = right_side` of a level.
#[derive(Clone, Copy)]
pub struct LevelFields<T> {
    pub matrix: Sliced<T>,
    pub right_side: Unknowns<T>,
    pub x: Unknowns<T>,
}

/// The patterns that lead from a level to the next.
pub struct Coarsening {
    pub tentative: Pattern,
    pub prolongator: Pattern,
    pub restrictor: Pattern,
    /// That of `A P`.
    pub image: Pattern,
    pub coarse: Pattern,
}

impl Coarsening {
    pub fn of(matrix: &Pattern) -> Self {
        let (tentative, aggregates) = matrix.aggregates();
        let prolongator = matrix.times(&tentative, aggregates);
        let (restrictor, image) =
            (prolongator.transposed(aggregates), matrix.times(&prolongator, aggregates));
        let coarse = restrictor.times(&image, aggregates);
        Self { tentative, prolongator, restrictor, image, coarse }
    }
}

/// A matrix whose values the host computes.
pub struct HostMatrix {
    pub pattern: Pattern,
    pub values: Array,
}

impl HostMatrix {
    /// The blocks are indexed by entry, row and column.
    pub fn upload(&self, work: &mut Work, blocks: &Array3<f64>) -> Result<(StorageId, Contents)> {
        let mut slots = vec![0.0; self.values.layout.cells()];
        let places = positions(&self.pattern, blocks.dim().1 * blocks.dim().2);
        zip(places, blocks).for_each(|(place, &value)| slots[place] = value);
        Ok((self.values.storage, self.values.upload(work.engine, &slots)?))
    }
}

/// Any level but the coarsest.
pub struct AlgebraicLevel {
    pub right_side: StorageId,
    pub x: StorageId,
    /// Where a kernel that reads all of `x` leaves its result.
    next: StorageId,
    pub matrix: StorageId,
    pub tentative: HostMatrix,
    /// If the energy of the prolongator is lowered: for each of its rows, an orthonormal basis of the coarser modes there.
    pub constraints: Option<HostMatrix>,
    /// What a cycle reads of the results of [`set_up`](Self::set_up).
    pub coefficients: Vec<StorageId>,
    /// The two sums whose quotient estimates `ρ`.
    sums: StorageId,
    /// Rounds the matrix, inverts its diagonal, and starts the power method.
    prepare: Plan,
    power_step: Plan,
    coarsen: Plan,
    /// The first step of the smoother, from zero; and all its steps.
    first_step: Plan,
    steps: Vec<Plan>,
    multiply: Plan,
    pub restrict: Plan,
    pub interpolate: Plan,
    /// They scale `x` between the two halves of a W-cycle, and after them.
    pub over_correct: [Plan; 2],
}

impl AlgebraicLevel {
    /// The smoother is a polynomial of this `degree`.
    pub fn new<T: Real>(
        workspace: &mut Workspace,
        tables: &mut Tables,
        [fine, coarse]: [LevelFields<T>; 2],
        patterns: &Coarsening,
        degree: usize,
        lowers_energy: bool,
    ) -> Result<Self> {
        let LevelFields { matrix, right_side, x } = fine;
        let (width, modes) = (x.width, coarse.x.width);
        let tentative = Sliced::<T>::new(workspace, tables, &patterns.tentative, [width, modes])?;
        let image = Sliced::<T>::new(workspace, tables, &patterns.image, [width, modes])?;
        let mut transfer =
            |pattern, block| Sliced::<T, f32>::new(workspace, tables, pattern, block);
        let prolongator = transfer(&patterns.prolongator, [width, modes])?;
        let restrictor = transfer(&patterns.restrictor, [modes, width])?;
        let rounded = matrix.twin::<f32>(workspace, matrix.block)?;
        let mut twin = |block| prolongator.twin::<T>(workspace, block);
        let descent = match lowers_energy {
            true => Some([twin([width, modes])?, twin([modes; 2])?]),
            false => None,
        };
        let next = workspace.vector_like("multigrid", x)?;
        let inverses: Field<T> =
            workspace.field("multigrid", &[matrix.rows.div_ceil(LANES), width * width, LANES])?;
        let sums = workspace.field::<Vector<T, 2>>("multigrid", &[])?;

        let radius = || {
            let [above, below] = sums.at(()).entries();
            select::<T>(below.ne(0.0), POWER_MARGIN * above / below, 1.0)
        };
        let divide = |row: SlicedRow, block: &[Expr<T>]| {
            let inverse = (0..width * width).map(|k| inverses.at((row.slice, k, row.lane)));
            block_product(&Vec::from_iter(inverse), block, width)
        };
        let plus = |a: BlockScalars<T>, factor: Expr<T>, b: BlockScalars<T>| -> BlockScalars<T> {
            zip(a, b).map(|(a, b)| a + factor * b).collect()
        };
        let residual =
            |row: SlicedRow, image| plus(right_side.at(row.number), (-1.0).into(), image);

        let prepare = workspace.plan("multigrid: prepare", || {
            rounded.copy_from(&matrix);
            matrix.each_row(|row| {
                let (inverse, noise) = invert(matrix.entry(row, row.number), width);
                (0..)
                    .zip(inverse)
                    .for_each(|(k, value)| inverses.set((row.slice, k, row.lane), value));
                x.set(row.number, noise);
            });
        })?;
        let power_step = workspace.plan("multigrid: power method", || {
            rounded.each_product(x, |row, image| {
                let divided = divide(row, &image);
                let dot = |other: &[Expr<T>]| block_product(&image, other, width)[0];
                sums.add((), [dot(&divided), dot(&x.at(row.number))]);
                next.set(row.number, divided);
            });
        })?;
        let coarsen = workspace.plan("multigrid: coarsen", || {
            prolongator.fill(|row, column, _| {
                let rough = divide(row, &matrix.product_entry(&tentative, row, column));
                plus(tentative.entry(row, column), -4.0 / 3.0 * POWER_MARGIN / radius(), rough)
            });
            if let Some([slope, basis]) = &descent {
                for step in 0..ENERGY_STEPS {
                    slope.fill(|row, column, _| {
                        divide(row, &matrix.product_entry(&prolongator, row, column))
                    });
                    let factor = -chebyshev_weight(step, ENERGY_STEPS, ENERGY_DAMPED) / radius();
                    prolongator.add_orthogonal_part(factor, slope, basis);
                }
            }
            restrictor.fill(|row, column, _| {
                transposed(&prolongator.entry(SlicedRow::numbered(column), row.number), modes)
            });
            image.fill(|row, column, _| matrix.product_entry(&prolongator, row, column));
            coarse.matrix.fill(|row, column, _| restrictor.product_entry(&image, row, column));
        })?;

        let weight = |step| chebyshev_weight(step, degree, SMOOTHED);
        let first_step = workspace.plan("multigrid: smooth", || {
            matrix.each_row(|row| {
                let step = divide(row, &right_side.at(row.number));
                x.set(
                    row.number,
                    step.into_iter().map(|step| weight(0) / radius() * step).collect(),
                );
            });
        })?;
        let smooth = workspace.rt.kernel("multigrid: smooth", |weight: Expr<T>| {
            rounded.each_product(x, |row, image| {
                let step = divide(row, &residual(row, image));
                next.set(row.number, plus(x.at(row.number), weight / radius(), step));
            });
        })?;
        let steps = (0..degree).map(|step| workspace.capture(|| smooth.launch(weight(step))));
        let restrict = workspace.plan("multigrid: restrict", || {
            rounded.each_product(x, |row, image| next.set(row.number, residual(row, image)));
            restrictor.each_product(next, |row, load| coarse.right_side.set(row.number, load));
        })?;
        let interpolate = workspace.plan("multigrid: interpolate", || {
            prolongator.each_product(coarse.x, |row, correction| {
                x.set(row.number, plus(x.at(row.number), 1.0.into(), correction));
            });
        })?;
        let multiply = workspace.plan("multigrid: multiply", || {
            matrix.each_product(x, |row, image| next.set(row.number, image));
        })?;
        let scale = workspace.rt.kernel("multigrid: scale", |factor: Expr<T>| {
            matrix.each_row(|row| {
                x.set(row.number, x.at(row.number).into_iter().map(|x| factor * x).collect());
            });
        })?;
        // Two cycles B with these factors give (2 ω - ω² B A) B, as two corrections with the weight ω would.
        let [between, after] = [(2.0 - OVER_CORRECTION).recip(), 2.0 - OVER_CORRECTION]
            .map(|factor| workspace.capture(|| scale.launch(T::of(OVER_CORRECTION * factor))));

        let on_host = |pattern: &Pattern, matrix: &Sliced<T>| {
            let values = workspace.array(&matrix.values);
            values.map(|values| HostMatrix { pattern: pattern.clone(), values })
        };
        let kept: [&dyn AnyField; _] =
            [&rounded.values, &inverses, &sums, &prolongator.values, &restrictor.values];
        Ok(Self {
            right_side: workspace.storage(&right_side)?,
            x: workspace.storage(&x)?,
            next: workspace.storage(&next)?,
            matrix: workspace.storage(&matrix.values)?,
            tentative: on_host(&patterns.tentative, &tentative)?,
            constraints: descent
                .map(|[_, basis]| on_host(&patterns.prolongator, &basis))
                .transpose()?,
            coefficients: kept
                .iter()
                .map(|&field| workspace.storage(field))
                .collect::<Result<_>>()?,
            sums: workspace.storage(&sums)?,
            prepare: with_arguments(&prepare, T::TYPE, &[], 0),
            power_step,
            coarsen,
            first_step,
            steps: steps.collect::<Result<_>>()?,
            multiply,
            restrict,
            interpolate,
            over_correct: [between?, after?],
        })
    }

    /// From the matrix and the tentative prolongator, finds the smoother, the transfers and the coarser matrix.
    pub fn set_up(&self, work: &mut Work) -> Result<()> {
        self.set_up_smoother(work)?;
        work.run(&self.coarsen)
    }

    pub fn set_up_smoother(&self, work: &mut Work) -> Result<()> {
        work.run(&self.prepare)?;
        for _ in 0..POWER_STEPS {
            work.put(self.sums, None);
            self.advance(work, &self.power_step)?;
        }
        Ok(())
    }

    pub fn smooth_from_zero(&self, work: &mut Work) -> Result<()> {
        work.run(&self.first_step)?;
        self.steps[1..].iter().try_for_each(|step| self.advance(work, step))
    }

    pub fn smooth(&self, work: &mut Work) -> Result<()> {
        self.steps.iter().try_for_each(|step| self.advance(work, step))
    }

    pub fn multiply(&self, work: &mut Work, x: Contents) -> Result<Contents> {
        work.put(self.x, x);
        work.run(&self.multiply)?;
        work.put(self.x, None);
        Ok(work.take(self.next))
    }

    /// Runs a plan that computes `next`, and exchanges that with `x`.
    fn advance(&self, work: &mut Work, plan: &Plan) -> Result<()> {
        work.run(plan)?;
        let [x, next] = [self.x, self.next].map(|storage| work.take(storage));
        work.put(self.x, next);
        work.put(self.next, x);
        Ok(())
    }
}

/// Steps of Jacobi's method, each with the inverse of one root as its weight, make up Chebyshev's polynomial for
/// the eigenvalues from `least` to one.
fn chebyshev_weight(step: usize, degree: usize, least: f64) -> f64 {
    let root = (PI * (step as f64 + 0.5) / degree as f64).cos();
    2.0 / (1.0 + least + (1.0 - least) * root)
}

/// The inverse of a symmetric block `D`, without its empty rows; and a random vector `v` with `vᵀ D v` about one.
fn invert<T: Real>(block: BlockScalars<T>, width: usize) -> (BlockScalars<T>, BlockScalars<T>) {
    // Elimination turns the identity beside the block into the inverse of its factor L.
    let with_identity = |(k, row): (usize, &[Expr<T>])| -> BlockScalars<T> {
        row.iter().copied().chain((0..width).map(|j| f64::from(j == k).into())).collect()
    };
    let mut rows = Vec::from_iter(block.chunks(width).enumerate().map(with_identity));
    let (mut inverse, mut noise) = (vec![Expr::zero(); block.len()], vec![Expr::zero(); width]);
    let least = LEAST_PIVOT * T::epsilon().as_f64() / 2.0;
    for k in 0..width {
        let (own, entry) = (rows[k].clone(), block[k * width + k]);
        let pivot = own[k].abs().max(least * entry.abs());
        let factor = select::<T>(entry.ne(0.0), entry.sign() / pivot, 0.0);
        for row in &mut rows[k + 1..] {
            let multiple = row[k] * factor;
            zip(row, &own).for_each(|(value, &own)| *value -= multiple * own);
        }
        let (own, amplitude) = (&own[width..], (random::<T>() - 0.5) * factor.abs().sqrt());
        zip(&mut inverse, block_product(own, own, 1)).for_each(|(sum, term)| *sum += factor * term);
        zip(&mut noise, own).for_each(|(sum, &term)| *sum += amplitude * term);
    }
    (inverse, noise)
}
