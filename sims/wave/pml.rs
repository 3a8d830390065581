//! Convolutional perfectly matched layers, for the wave equation of second order.
//!
//! In a layer each derivative across it gains a fading memory of itself. The second derivative
//! becomes c + ζ, where c = ∂²u + ∂ψ, ψ is the memory of ∂u, and ζ that of c.

use std::f64::consts::{LN_10, PI};

use costate::prelude::*;
use ndarray::Array2;

use super::grid::{Boundary, Grid, RIM, beside};

/// The weights of a first derivative, from the nearest neighbours outwards.
const SLOPE: [f64; RIM] = [2.0 / 3.0, -1.0 / 12.0];

/// The layers at one or both ends of an axis.
pub struct Pml<T: Real> {
    axis: usize,
    /// For each side that has a layer, the model's outermost cell.
    edges: [Option<usize>; 2],
    /// For each index: the share of a memory that a step keeps, and the share of its input that it adds.
    fading: Field<Vector<T, 2>>,
    psi: Field<T>,
    zeta: Field<T>,
}

/// What the layers must absorb, in units of the time step.
#[derive(Clone, Copy)]
pub struct Waves {
    /// How far the fastest travels in a step.
    pub distance: f64,
    /// The cycles in a step, of the lowest frequency that matters.
    pub frequency: f64,
}

impl<T: Real> Pml<T> {
    /// The layers of an axis, if it has any, for wavefields like this one.
    pub fn new(
        rt: &Runtime,
        grid: &Grid,
        axis: usize,
        waves: Waves,
        wavefield: Field<T>,
    ) -> Result<Option<Self>> {
        let widths = grid.boundaries[axis].map(|side| match side {
            Boundary::Pml(width) => Some(width as f64),
            Boundary::Sponge(_) | Boundary::Free(_) => None,
        });
        if widths == [None; 2] {
            return Ok(None);
        }
        let shares = |index: usize| {
            let mut sides = grid.depths(axis, index).into_iter().zip(widths);
            let Some((depth @ 1.., Some(width))) = sides.find(|&(depth, _)| depth > 0) else {
                return [0.0; 2];
            };
            fading(
                depth as f64 / width,
                width,
                waves.distance / grid.spacing[axis],
                waves.frequency,
            )
        };
        let table = Array2::from_shape_fn([grid.padded()[axis], 2], |(i, k)| T::of(shares(i)[k]));
        let fading = rt.field(&format!("fading {axis}"), [table.nrows()])?;
        rt.write(fading, &table)?;
        let model = grid.model(axis);
        Ok(Some(Self {
            axis,
            edges: [widths[0].and(Some(model.start)), widths[1].and(Some(model.end - 1))],
            fading,
            psi: rt.field_like(&format!("psi {axis}"), &wavefield)?,
            zeta: rt.field_like(&format!("zeta {axis}"), &wavefield)?,
        }))
    }

    pub fn memories(&self) -> [Field<T>; 2] {
        [self.psi, self.zeta]
    }

    /// In a kernel: brings ψ up to date with the wavefield `u`, in a cell.
    pub fn remember_slope(&self, u: Field<T>, cell: &[Expr<i32>]) {
        when(self.depth(cell).gt(0), || {
            self.remember(self.psi, cell, self.slope(u, cell));
        });
    }

    /// In a kernel, once ψ is up to date everywhere: the second derivative as the layers change it.
    pub fn stretch(&self, curvature: Expr<T>, cell: &[Expr<i32>]) -> Expr<T> {
        let near_layer = || {
            let curvature = curvature + self.slope(self.psi, cell);
            curvature + self.remember(self.zeta, cell, curvature)
        };
        if_else(self.depth(cell).gt(-(RIM as i32)), near_layer, || curvature)
    }

    fn remember(&self, memory: Field<T>, cell: &[Expr<i32>], input: Expr<T>) -> Expr<T> {
        let [kept, added] = self.fading.at(cell[1 + self.axis]).entries();
        let updated = kept * memory.at(cell) + added * input;
        memory.set(cell, updated);
        updated
    }

    /// How many cells into a layer a cell lies. Inside the model that is zero or less.
    fn depth(&self, cell: &[Expr<i32>]) -> Expr<i32> {
        let (index, [first, last]) = (cell[1 + self.axis], self.edges);
        let depths = [first.map(|first| first as i32 - index), last.map(|last| index - last)];
        depths.into_iter().flatten().reduce(Expr::max).expect("one side has a layer")
    }

    fn slope(&self, field: Field<T>, cell: &[Expr<i32>]) -> Expr<T> {
        (1..).zip(SLOPE).fold(Expr::zero(), |sum, (by, weight)| {
            sum + weight
                * (beside(field, cell, self.axis, by) - beside(field, cell, self.axis, -by))
        })
    }
}

/// The shares that a memory keeps and adds, at a share of the depth of a layer of `width` cells.
fn fading(depth: f64, width: f64, courant: f64, frequency: f64) -> [f64; 2] {
    // The echo of a head-on wave is to be 10⁻³ for ten cells, and ten times less for each doubling.
    // A stronger layer of the same width would itself reflect.
    let digits = (3.0 + (width / 10.0).log2()).max(1.0);
    let damping = 1.5 * courant * digits * LN_10 / width * depth * depth;
    // The shift of the frequency keeps slow and grazing waves from growing in the layer.
    let shift = PI * frequency * (1.0 - depth).max(0.0);
    let kept = (-damping - shift).exp();
    [kept, damping / (damping + shift) * (kept - 1.0)]
}
