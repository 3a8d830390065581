//! From a design to its compliance: a density filter, stiffnesses by a power law (SIMP), and linear elasticity.
//!
//! The solve is in `f64` whatever the type of the design, since solid is a billion times as stiff as void.

use std::array::from_fn;

use costate::prelude::*;
use costate::solve::{Solver, SparseMatrix};
use ndarray::{Array1, ArrayD, Dimension, indices};

use super::element::{is_upper, stiffness};
use super::scene::DesignProblem;
use crate::common::{Parameter, table};

type Index<const D: usize> = [Expr<i32>; D];

/// The fields and the kernels that take a design to its compliance.
pub struct Structure<T: Real, const D: usize> {
    /// A number from 0 to 1 for each cell.
    pub design: Parameter<T>,
    /// The filtered design.
    pub density: Field<f64>,
    /// By node, in row-major order.
    pub displacement: Field<Vector<f64, D>>,
    /// The work of the loads.
    pub compliance: Field<T>,
    /// The share of the domain that is filled, less the share that may be.
    pub excess: Field<T>,
    /// It finds the displacement.
    pub solver: Solver<Vector<f64, D>>,
    matrix: SparseMatrix<Vector<f64, D>>,
    forces: Field<Vector<f64, D>>,
    assemble: Kernel,
    measure: Kernel,
}

/// The coordinates of the point with this row-major number.
fn unravel<const D: usize>(number: Expr<i32>, shape: [usize; D]) -> Index<D> {
    from_fn(|axis| number / shape[axis + 1..].iter().product::<usize>() % shape[axis])
}

/// The nearest cell, and whether that is the same.
fn clamped<const D: usize>(cell: Index<D>, cells: [usize; D]) -> (Index<D>, Expr<bool>) {
    let nearest: Index<D> = from_fn(|axis| cell[axis].clamp(0, cells[axis] - 1));
    (nearest, Vector::<bool, D>::from_fn(|axis| nearest[axis].eq(cell[axis])).all())
}

/// The offsets of at most `reach` along each axis, in row-major order.
fn offsets<const D: usize>(reach: [usize; D]) -> Vec<[i32; D]> {
    let all = indices(&reach.map(|reach| 2 * reach + 1)[..]).into_iter();
    all.map(|at| from_fn(|axis| at[axis] as i32 - reach[axis] as i32)).collect()
}

/// The entries of the stiffness matrix in the order of its values: the row, the column, and the number of the
/// column's node among the row's neighbours.
fn links<const D: usize>(nodes: [usize; D]) -> impl Iterator<Item = [usize; 3]> {
    let offsets = offsets([1; D]);
    indices(&nodes[..]).into_iter().enumerate().flat_map(move |(row, node)| {
        let link = |(number, offset): (usize, &[i32; D])| {
            let column = (0..D).try_fold(0, |column, axis| {
                let at = node.slice()[axis].checked_add_signed(offset[axis] as isize)?;
                (at < nodes[axis]).then_some(column * nodes[axis] + at)
            });
            Some([row, column?, number])
        };
        Vec::from_iter(offsets.iter().enumerate().filter_map(link))
    })
}

impl<T: Real, const D: usize> Structure<T, D> {
    /// With a uniform design.
    pub fn new(rt: &Runtime, problem: &DesignProblem) -> Result<Self> {
        let cells: [usize; D] = from_fn(|axis| problem.cells[axis]);
        let (nodes, count) = (cells.map(|len| len + 1), cells.iter().product::<usize>());
        let node_count = nodes.iter().product();
        let start = ArrayD::from_elem(&cells[..], problem.uniform_design());
        let design = Parameter::<T>::starting_at(rt, "design", start)?.within(0.0..=1.0);
        let by_cell = |name| rt.field::<f64>(name, cells);
        let (density, moduli, given) =
            (by_cell("density")?, by_cell("moduli")?, by_cell("given density")?);
        rt.write(given, &problem.given.mapv(|is_solid| is_solid.map_or(-1.0, f64::from)))?;

        let radius = problem.filter_radius / problem.cell_size;
        let weight = |offset: &[i32; D]| {
            radius - offset.iter().map(|&k| f64::from(k).powi(2)).sum::<f64>().sqrt()
        };
        let mut taps = offsets(cells.map(|len| (radius as usize).min(len - 1)));
        taps.retain(|offset| weight(offset) > 0.0);
        let tap_offsets = table::<Vector<i32, D>>(rt, "filter offsets", taps.concat())?;
        let tap_weights = table::<f64>(rt, "filter weights", taps.iter().map(weight))?;
        let filtered = |cell: Index<D>| {
            let sums = var::<Vector<f64, 2>>([0.0; 2]);
            repeat(taps.len(), |tap| {
                let (other, is_inside) =
                    clamped(from_fn(|axis| cell[axis] + tap_offsets.at(tap)[axis]), cells);
                let weight = select::<f64>(is_inside, tap_weights.at(tap), 0.0);
                sums.add([weight * design.field.at(other).cast::<f64>(), weight]);
            });
            select::<f64>(given.at(cell).lt(0.0), sums.get().x() / sums.get().y(), given.at(cell))
        };

        let neighbours = 3usize.pow(D as u32);
        let entries = links(nodes).map(|[row, column, _]| [row, column]);
        let matrix = SparseMatrix::<Vector<f64, D>>::new(rt, "stiffness", node_count, entries)?;
        let numbers = links(nodes).map(|[row, _, number]| (row * neighbours + number) as i32);
        let link_numbers = table::<i32>(rt, "links", numbers)?;
        let blocks = rt.field::<Matrix<f64, D, D>>("cell stiffness", [1 << D, 1 << D])?;
        let scale = problem.young_modulus * problem.cell_size.powi(D as i32 - 2);
        rt.write(blocks, &(scale * stiffness::<D>(problem.poisson_ratio)))?;
        // The cells that have both nodes of a link as corners each add a block.
        let entry = |link: Expr<i32>| {
            let (node, step) =
                (unravel(link / neighbours, nodes), unravel(link % neighbours, [3; D]));
            (0..1 << D).fold(Matrix::zero(), |sum, corner: usize| {
                let own: [i32; D] = from_fn(|axis| is_upper::<D>(corner, axis).into());
                let (cell, is_inside) = clamped(from_fn(|axis| node[axis] - own[axis]), cells);
                let (other, is_corner) =
                    clamped(from_fn(|axis| own[axis] + step[axis] - 1), [2; D]);
                let other = other.into_iter().fold(Expr::zero(), |number, bit| 2 * number + bit);
                let part = || moduli.at(cell) * blocks.at((corner, other));
                sum + if_else(is_inside & is_corner, part, Matrix::zero)
            })
        };
        let assemble = rt.kernel("assemble", || {
            parallel(cells, |cell| {
                let (own, void) = (filtered(cell), problem.void_stiffness);
                density.set(cell, own);
                moduli.set(cell, void + (1.0 - void) * own.powf(problem.penalty));
            });
            parallel(link_numbers.range(0), |k| matrix.values().set(k, entry(link_numbers.at(k))));
        })?;

        let by_node = |name, scalars: &Array1<f64>| {
            table::<Vector<f64, D>>(rt, name, scalars.iter().copied())
        };
        let (forces, displacement) =
            (by_node("forces", &problem.forces)?, rt.field("displacement", [node_count])?);
        let is_held = by_node("is held", &problem.is_held.mapv(f64::from))?;
        let coordinates = indices(&nodes[..])
            .into_iter()
            .flat_map(|node| from_fn::<_, D, _>(|axis| node[axis] as f64));
        let positions = by_node("positions", &coordinates.collect())?;
        let mut solver = Solver::conjugate_gradients(rt, displacement)?;
        solver.tolerance = problem.tolerance;
        solver.set_fixed(is_held, rt.field_like("held displacement", &displacement)?)?;
        solver.set_rigid_modes(positions)?;

        let sums = rt.field::<Vector<f64, 2>>("work and volume", [])?;
        let (compliance, excess) = (rt.field::<T>("compliance", [])?, rt.field::<T>("excess", [])?);
        let measure = rt.kernel("measure", || {
            sums.set((), [0.0; 2]);
            parallel(node_count, |i| {
                sums.component(0).add((), forces.at(i).dot(displacement.at(i)))
            });
            parallel(cells, |cell| sums.component(1).add((), density.at(cell)));
            compliance.set((), sums.at(()).x().cast::<T>());
            excess.set((), (sums.at(()).y() / count as f64 - problem.volume).cast::<T>());
        })?;
        Ok(Self {
            design,
            density,
            displacement,
            compliance,
            excess,
            solver,
            matrix,
            forces,
            assemble,
            measure,
        })
    }

    /// Each solve starts from rest, so that the result depends on the design alone.
    pub fn analyse(&self, rt: &Runtime) -> Result<()> {
        self.assemble.launch(())?;
        rt.fill(self.displacement, [0.0; D])?;
        self.solver.solve(&self.matrix, self.forces, self.displacement)?;
        self.measure.launch(())
    }
}
