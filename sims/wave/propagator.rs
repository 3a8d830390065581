//! The acoustic wave equation, by leapfrog in time and differences of the fourth order in space.

use std::cell::Cell;
use std::iter::once;

use costate::prelude::*;
use ndarray::{ArrayD, ArrayRef3, Axis, Dimension, Slice};

use super::grid::{Boundary, CURVATURE, Grid, RIM, beside, parallel_box};
use super::pml::{Pml, Waves};
use super::points::Points;

/// The fastest wave shrinks by e to this power as it crosses a sponge and comes back. More drag
/// would reflect more than it absorbs.
const ABSORPTION: f64 = 2.0;
/// The pressure that is drawn strongest, for a source of strength 1, in two dimensions and in three.
const LOUD: [f64; 2] = [0.08, 0.008];

pub struct Settings<'a> {
    pub grid: &'a Grid,
    /// How many propagate at once, each on a grid of its own.
    pub shots: usize,
    pub time_step: f64,
    pub steps: usize,
    /// The greatest velocity, and the lowest frequency, that the boundaries should absorb.
    pub fastest: f64,
    pub frequency: f64,
}

/// Solves ü / v² − ∇²u = s / h², where s is the strength of the sources in a cell, and h the spacing
/// of the first axis.
pub struct Propagator<T: Real> {
    grid: Grid,
    pub steps: usize,
    /// The pressure after the even steps, and after the odd ones. The first axis counts the shots.
    levels: [Field<T>; 2],
    /// By shot, source and step.
    strengths: Field<T>,
    reset: Kernel,
    /// Replaces the level before by the next, given the present one and the number of the step.
    advance: Kernel<(Field<T>, Field<T>, Expr<i32>)>,
    /// For pictures: the steps that have been taken, and the greatest strength in the first shot.
    step: Cell<usize>,
    peak: Cell<f64>,
}

impl<T: Real> Propagator<T> {
    /// `velocity` gives that of a cell of the model, in a kernel.
    pub fn new(
        rt: &Runtime,
        settings: &Settings,
        sources: &Points<T>,
        velocity: impl Fn(&[Expr<i32>]) -> Expr<T>,
    ) -> Result<Self> {
        let &Settings { grid, shots, time_step, steps, fastest, frequency } = settings;
        let shape = [vec![shots], grid.padded()].concat();
        let levels = [rt.field::<T>("even pressure", &shape)?, rt.field("odd pressure", &shape)?];
        let strengths = rt.field::<T>("strengths", [shots, sources.count, steps])?;
        let gain = rt.field::<T>("gain", grid.padded())?;
        let waves = Waves { distance: fastest * time_step, frequency: frequency * time_step };
        let layers = grid.axes().map(|axis| Pml::<T>::new(rt, grid, axis, waves, levels[0]));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        let inertia = sponge::<T>(rt, grid, waves.distance / grid.spacing[0])?;

        let reset = rt.kernel("reset", || {
            let state = levels.into_iter().chain(layers.iter().flatten().flat_map(Pml::memories));
            parallel_box(shape.iter().map(|&cells| 0..cells), |cell| {
                state.clone().for_each(|field| field.set(cell, 0.0));
            });
            // The boundaries carry on with the velocity of the nearest cell of the model.
            parallel_box(shape[1..].iter().map(|&cells| 0..cells), |cell| {
                let nearest =
                    |k: usize| (cell[k] - grid.model(k).start).clamp(0, grid.shape[k] - 1);
                let nearest: Vec<_> = grid.axes().map(nearest).collect();
                let courant = time_step / grid.spacing[0] * velocity(&nearest);
                let is_stable = courant.abs().lt(1.0005 * grid.max_courant());
                assert(is_stable, "a wave crosses {} cells a step", courant);
                let share = inertia.map_or(1.0.into(), |inertia| 0.5 * (1.0 + inertia.at(cell)));
                gain.set(cell, share * courant.squared());
            });
        })?;

        let advance = rt.kernel("advance", |other: Field<T>, u: Field<T>, step: Expr<i32>| {
            let interior = || once(0..shots).chain(grid.axes().map(|axis| grid.interior(axis)));
            if layers.iter().any(Option::is_some) {
                parallel_box(interior(), |cell| {
                    layers.iter().flatten().for_each(|layer| layer.remember_slope(u, cell));
                });
            }
            parallel_box(interior(), |cell| {
                let laplacian = grid.axes().fold(Expr::<T>::zero(), |sum, axis| {
                    let (plain, layer) = (curvature(grid, u, cell, axis), layers[axis].as_ref());
                    sum + grid.weight(axis) * layer.map_or(plain, |pml| pml.stretch(plain, cell))
                });
                let inertia = inertia.map_or(1.0.into(), |inertia| inertia.at(&cell[1..]));
                let coasting = u.at(cell) + inertia * (u.at(cell) - other.at(cell));
                other.set(cell, coasting + gain.at(&cell[1..]) * laplacian);
            });
            parallel([shots, sources.count], |[shot, source]| {
                let strength = strengths.at((shot, source, step));
                for (cell, weight) in sources.cells(shot, source) {
                    other.add(&cell[..], weight * strength * gain.at(&cell[1..]));
                }
            });
        })?;

        let (grid, step, peak) = (grid.clone(), Cell::new(0), Cell::new(0.0));
        Ok(Self { grid, steps, levels, strengths, reset, advance, step, peak })
    }

    /// Sets the strength of the sources, by shot, source and step.
    pub fn set_strengths(&self, rt: &Runtime, strengths: &ArrayRef3<f64>) -> Result<()> {
        self.peak.set(strengths.index_axis(Axis(0), 0).fold(0.0, |peak, s| s.abs().max(peak)));
        rt.write(self.strengths, &strengths.mapv(T::of))
    }

    /// Runs from rest, and shows `visit` the pressure after each number of steps, from none to all.
    pub fn run(&self, mut visit: impl FnMut(usize, Field<T>) -> Result<()>) -> Result<()> {
        self.reset.launch(())?;
        for step in 0..=self.steps {
            let (present, other) = (self.levels[step % 2], self.levels[(step + 1) % 2]);
            self.step.set(step);
            visit(step, present)?;
            if step < self.steps {
                self.advance.launch((other, present, step as i32))?;
            }
        }
        Ok(())
    }

    /// How strongly to draw the first shot's present wave in each cell of the model, from 0 to 1.
    pub fn loudness(&self, rt: &Runtime) -> Result<ArrayD<f32>> {
        let pressure = rt.read(self.levels[self.step.get() % 2])?;
        let first = pressure.index_axis(Axis(0), 0);
        let model = first.slice_each_axis(|each| Slice::from(self.grid.model(each.axis.index())));
        let loud = LOUD[self.grid.shape.len() - 2] * self.peak.get().max(f64::MIN_POSITIVE);
        // Faint ripples would change every pixel of every frame.
        Ok(model.mapv(|u| ((8.0 * (u.as_f64() / loud).abs().min(0.75)).floor() / 8.0) as f32))
    }
}

/// The second difference along an axis.
fn curvature<T: Real>(grid: &Grid, u: Field<T>, cell: &[Expr<i32>], axis: usize) -> Expr<T> {
    // Beside a free surface, the stencil's far end falls on the cell's own negative mirror image.
    let inside = grid.interior(axis);
    let ends = [inside.start, inside.end - 1].into_iter().zip(grid.boundaries[axis]);
    let surfaces = ends.filter(|&(_, side)| side.is_free());
    let centre = surfaces.fold(Expr::<T>::from(CURVATURE[0]), |centre, (end, _)| {
        select(cell[1 + axis].eq(end), CURVATURE[0] - CURVATURE[RIM], centre)
    });
    (1..).zip(&CURVATURE[1..]).fold(centre * u.at(cell), |sum, (by, &weight)| {
        sum + weight * (beside(u, cell, axis, by) + beside(u, cell, axis, -by))
    })
}

/// If there is a sponge, the share of its rate of change that each cell keeps in a step. The drag
/// grows with the square of the depth: a sudden one would reflect.
fn sponge<T: Real>(rt: &Runtime, grid: &Grid, courant: f64) -> Result<Option<Field<T>>> {
    if !grid.boundaries.as_flattened().iter().any(|side| matches!(side, Boundary::Sponge(_))) {
        return Ok(None);
    }
    let drag = |(axis, &index): (usize, &usize)| -> f64 {
        let of_side = |(depth, side): (usize, Boundary)| match side {
            Boundary::Sponge(width) => (depth as f64).powi(2) / (width.max(1) as f64).powi(3),
            Boundary::Pml(_) | Boundary::Free(_) => 0.0,
        };
        grid.depths(axis, index).into_iter().zip(grid.boundaries[axis]).map(of_side).sum()
    };
    let shares = ArrayD::from_shape_fn(grid.padded(), |cell| {
        let drag =
            1.5 * ABSORPTION * courant * cell.slice().iter().enumerate().map(drag).sum::<f64>();
        T::of((1.0 - drag) / (1.0 + drag))
    });
    let inertia = rt.field("inertia", grid.padded())?;
    rt.write(inertia, &shares)?;
    Ok(Some(inertia))
}
