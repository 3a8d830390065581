//! Sources and receivers, which lie anywhere between the cells.

use costate::prelude::*;
use ndarray::{Array3, Array4, ArrayRef2};

use super::grid::Grid;

/// The cells along an axis that cubic interpolation takes. Linear weights would muffle the shorter
/// waves, and an inversion would bend the model to make up for that.
const TAPS: usize = 4;

/// Indices into the model, which need not be whole. In two dimensions the last is not used.
pub type Point = [f64; 3];
/// By shot, and then by number. Where shots have fewer points than others, some are missing.
pub type Layout = ArrayRef2<Option<Point>>;

/// The points of some shots on a device, each as a box of cells with their weights.
pub struct Points<T: Real> {
    grid: Grid,
    /// With one row, all shots share it.
    rows: usize,
    pub count: usize,
    /// The box's length on each axis: 1 if no point lies between cells.
    taps: Vec<usize>,
    /// By row, point and axis: where the box starts in the whole grid, and the weights along it.
    corners: Field<i32>,
    weights: Field<T>,
}

impl<T: Real> Points<T> {
    /// Room for any `rows` rows of a layout.
    pub fn new(
        rt: &Runtime,
        name: &str,
        grid: &Grid,
        layout: &Layout,
        rows: usize,
    ) -> Result<Self> {
        let (count, axes) = (layout.ncols(), grid.shape.len());
        let is_on_cells = |axis: usize| layout.iter().flatten().all(|at| at[axis].fract() == 0.0);
        Ok(Self {
            grid: grid.clone(),
            rows,
            count,
            taps: grid.axes().map(|axis| if is_on_cells(axis) { 1 } else { TAPS }).collect(),
            corners: rt.field(&format!("cells of the {name}"), [rows, count, axes])?,
            weights: rt.field(&format!("weights of the {name}"), [rows, count, axes, TAPS])?,
        })
    }

    /// Places these rows of the layout. Any further rows get the weight zero, as missing points do.
    pub fn write(&self, rt: &Runtime, layout: &Layout, rows: &[usize]) -> Result<()> {
        let mut corners = Array3::zeros([self.rows, self.count, self.taps.len()]);
        let mut weights = Array4::zeros([self.rows, self.count, self.taps.len(), TAPS]);
        for (row, &shot) in rows.iter().enumerate() {
            for (number, point) in layout.row(shot).iter().enumerate() {
                let Some(point) = point else { continue };
                for axis in self.grid.axes() {
                    let (corner, own) = self.interpolate(axis, point[axis]);
                    corners[[row, number, axis]] = corner as i32;
                    (0..TAPS).for_each(|k| weights[[row, number, axis, k]] = T::of(own[k]));
                }
            }
        }
        rt.write(self.corners, &corners)?;
        rt.write(self.weights, &weights)
    }

    /// The first cell of a box, and its weights. None but zero weights fall on the rim.
    fn interpolate(&self, axis: usize, index: f64) -> (usize, [f64; TAPS]) {
        let (x, inside) = (index + self.grid.model(axis).start as f64, self.grid.interior(axis));
        if self.taps[axis] == 1 {
            return (x as usize, [f64::from(inside.contains(&(x as usize))), 0.0, 0.0, 0.0]);
        }
        // Beyond a free surface the wavefield is its own mirror image, with the sign turned.
        let surfaces = [inside.start - 1, inside.end];
        let reach = self.grid.boundaries[axis].map(|side| 2 * usize::from(side.is_free()));
        let first = (x as usize).saturating_sub(1);
        let first = first.clamp(inside.start - reach[0], inside.end + reach[1] - TAPS);
        let mut weights = [0, 1, 2, 3].map(|k| {
            let factor = |other| (x - (first + other) as f64) / (k as f64 - other as f64);
            (0..TAPS).filter(|&other| other != k).map(factor).product::<f64>()
        });
        for (k, cell) in (first..first + TAPS).enumerate().filter(|(_, c)| !inside.contains(c)) {
            let image = 2 * surfaces[usize::from(cell >= inside.end)] - cell;
            weights[image - first] -= weights[k];
            weights[k] = 0.0;
        }
        (first, weights)
    }

    /// In a kernel: the cells of a point, each with the shot as its first index, and their weights.
    pub fn cells(&self, shot: Expr<i32>, number: Expr<i32>) -> Vec<(Vec<Expr<i32>>, Expr<T>)> {
        let row = if self.rows == 1 { 0.into() } else { shot };
        let mut cells = vec![(vec![shot], Expr::from(1.0))];
        for (axis, &taps) in self.taps.iter().enumerate() {
            let corner = self.corners.at((row, number, axis));
            let extend = |(cell, weight): &(Vec<_>, Expr<T>), k: usize| {
                let own = self.weights.at((row, number, axis, k));
                ([&cell[..], &[corner + k]].concat(), *weight * own)
            };
            cells = cells.iter().flat_map(|cell| (0..taps).map(|k| extend(cell, k))).collect();
        }
        cells
    }

    /// In a kernel: the value of a wavefield at a point.
    pub fn sample(&self, wavefield: Field<T>, shot: Expr<i32>, number: Expr<i32>) -> Expr<T> {
        let cells = self.cells(shot, number).into_iter();
        cells.fold(Expr::zero(), |sum, (cell, weight)| sum + weight * wavefield.at(&cell[..]))
    }
}
