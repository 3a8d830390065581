//! The moving least squares material point method (Hu et al., 2018), in `D` dimensions, for
//! particles of unit volume.

use std::iter::repeat_n;

use costate::physics::{Spline, StencilNode};
use costate::prelude::*;

use super::grid::Grid;
use super::muscles::Rhythm;
use super::parts::Kind;
use super::scene::Setup;
use super::substances::solid_stress;
use crate::common::{Parameter, table};

pub struct Continuum<T: Real, const D: usize> {
    pub x: Field<Vector<T, D>>,
    pub rhythm: Option<Rhythm<T, D>>,
    pub parameters: Vec<Parameter<T>>,
    pub loss: Field<T>,
    /// Returns to the start, with a loss of zero.
    pub reset: Kernel,
    /// Takes the mean x of the solid particles from the loss.
    pub reward_progress: Kernel,
    grid: Grid<T, D>,
    to_grid: Kernel,
    to_particles: Kernel,
}

impl<T: Real, const D: usize> Continuum<T, D> {
    pub fn new(rt: &Runtime, setup: &Setup<D>) -> Result<Self> {
        let (particles, dx, dt) =
            (setup.particle_count(), setup.world.dx(), setup.world.time_step.0);
        let each_part = || setup.parts.iter().flat_map(|part| repeat_n(part, part.particles.len()));
        let start = setup.parts.iter().flat_map(|part| &part.particles).flat_map(|p| p.at);
        let start = table::<Vector<T, D>>(rt, "start", start.map(T::of))?;
        let launch = each_part().flat_map(|part| part.velocity).map(T::of);
        let launch = table::<Vector<T, D>>(rt, "starting velocity", launch)?;
        let liquids = table::<bool>(rt, "is liquid", each_part().map(|p| p.kind == Kind::Liquid))?;
        let is_liquid = |p: Expr<i32>| match (setup.solids.first(), setup.liquid) {
            (Some(_), Some(_)) => liquids.at(p),
            (_, liquid) => liquid.is_some().into(),
        };
        let solids = table::<i32>(rt, "solid", each_part().map(|p| setup.solid_of(p) as i32))?;
        // Only the ratios of masses matter. The grid takes a node for empty by its mass, so the lightest is one.
        let lightest =
            setup.parts.iter().map(|part| setup.density_of(part)).fold(f64::MAX, f64::min);
        let are_alike = setup.parts.iter().all(|part| setup.density_of(part) == lightest);
        let masses = each_part().map(|part| T::of(setup.density_of(part) / lightest));
        let masses = (!are_alike).then(|| table::<T>(rt, "particle mass", masses)).transpose()?;

        let mut parameters = Vec::new();
        let rhythm = setup.muscles.as_ref().map(|own| Rhythm::new(rt, setup, own, &mut parameters));
        let rhythm = rhythm.transpose()?;
        let solid = solid_stress(rt, &setup.solids, &mut parameters)?;
        let liquid = setup.liquid.map(|liquid| liquid.stress(rt, &mut parameters)).transpose()?;

        // Each particle has a position, a velocity, the velocity's gradient and its deformation.
        let (x, v, c, f) = rt.tree(|root| {
            let each = || root.dense([particles]).apart();
            (
                each().place::<Vector<T, D>>("position"),
                each().place::<Vector<T, D>>("velocity"),
                each().place::<Matrix<T, D, D>>("velocity gradient"),
                each().place::<Matrix<T, D, D>>("deformation"),
            )
        })?;
        let grid @ Grid { momentum, mass, velocity, .. } = Grid::new(rt, &setup.world)?;
        let loss = rt.field::<T>("loss", [])?;

        let reset = rt.kernel("reset", || {
            loss.set((), 0.0);
            parallel(particles, |p| {
                x.set(p, start.at(p));
                v.set(p, launch.at(p));
                c.set(p, Matrix::zero());
                f.set(p, Matrix::identity());
            });
            if let Some(Rhythm { activation, .. }) = rhythm {
                parallel_over(activation, |muscle| activation.set(muscle, 0.0));
            }
        })?;

        // Particles deform, and hand their mass and momentum to the nodes around them.
        let to_grid = rt.kernel("to grid", || {
            parallel(particles, |p| {
                let strained = f.at(p) + dt * c.at(p) * f.at(p);
                // A liquid remembers only its volume. Its shear would grow until no digits were left.
                let relaxed =
                    Matrix::from_diagonal(Vector::splat(1).with(0, strained.determinant()));
                let deformation = select(is_liquid(p), relaxed, strained);
                f.set(p, deformation);

                let of_liquid =
                    liquid.as_ref().map_or(Matrix::zero(), |of| of(deformation, c.at(p)));
                let of_solid = solid(deformation, solids.at(p));
                let active =
                    rhythm.as_ref().map_or(Matrix::zero(), |own| own.stress(p, deformation));
                let stress = select(is_liquid(p), of_liquid, of_solid + active);
                let (own, affine) = (v.at(p), c.at(p) - 4.0 * dt / (dx * dx) * stress);
                for StencilNode { node, weight, arm, .. } in Spline::Quadratic.stencil(x.at(p), dx)
                {
                    let share = masses.map_or(weight, |masses| weight * masses.at(p));
                    momentum.add(node, share * (own + affine * arm));
                    mass.add(node, share);
                }
            });
        })?;

        // Particles take the nodes' velocity, and move.
        let to_particles = rt.kernel("to particles", || {
            parallel(particles, |p| {
                let (mut mean, mut moment) = (Vector::zero(), Matrix::zero());
                for StencilNode { node, weight, arm, .. } in Spline::Quadratic.stencil(x.at(p), dx)
                {
                    let share = weight * velocity.at(node);
                    mean += share;
                    moment += share.outer(arm);
                }
                assert(mean.norm().lt(dx / dt), "particle {} crossed a whole cell in one step", p);
                v.set(p, mean);
                c.set(p, 4.0 / (dx * dx) * moment);
                x.add(p, dt * mean);
            });
        })?;

        let runners = setup.runners().count();
        let reward_progress = rt.kernel("reward progress", || {
            parallel(particles, |p| when(!is_liquid(p), || loss.add((), -x.at(p).x() / runners)));
        })?;

        Ok(Self {
            x,
            rhythm,
            parameters,
            loss,
            reset,
            reward_progress,
            grid,
            to_grid,
            to_particles,
        })
    }

    pub fn advance(&self, time: f64) -> Result<()> {
        self.rhythm.iter().try_for_each(|rhythm| rhythm.actuate.launch(time))?;
        self.grid.clear()?;
        self.to_grid.launch(())?;
        self.grid.update.launch(())?;
        self.to_particles.launch(())
    }
}
