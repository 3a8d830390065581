//! MLS-MPM of a block that hits the floor, differentiated with respect to its initial velocities.

use costate::{
    physics::{Lame, Material, Spline, StencilNode},
    prelude::*,
};

use super::{
    inputs::{field_from, noise},
    workload::Workload,
};

const MU: f64 = 100.0;
const LAMBDA: f64 = 100.0;
const GRAVITY: f64 = 9.8;
const WALL: usize = 3;
const TARGET: [f64; 3] = [0.6, 0.4, 0.5];

/// The nodes between the walls, along each axis, and how they are stored.
#[derive(Clone, Copy)]
pub enum Grid {
    Dense(usize),
    /// In a corner of 1024 along each axis.
    Sparse(usize),
}

pub fn build<T: Real, const D: usize>(
    rt: &Runtime,
    side: usize,
    storage: Grid,
    steps: usize,
) -> Result<Workload<T>> {
    let (Grid::Dense(grid) | Grid::Sparse(grid)) = storage;
    let (n, dx) = (side.pow(D as u32), 1.0 / grid as f64);
    let (dt, lame) = (0.036 * dx, Lame::<T>::new(MU, LAMBDA));
    let material = if D == 2 { Material::Corotated(lame) } else { Material::NeoHookean(lame) };
    let vectors = |name| rt.tree(|root| root.dense([n]).apart().place::<Vector<T, D>>(name));
    let matrices = |name| rt.tree(|root| root.dense([n]).apart().place::<Matrix<T, D, D>>(name));
    let (x, v, affine, f) = (vectors("x")?, vectors("v")?, matrices("affine")?, matrices("f")?);
    let (momentum, mass, velocity) = rt.tree(|root| {
        let (blocks, block) = match storage {
            Grid::Dense(_) => (root, [grid; D]),
            Grid::Sparse(_) => (root.pointer([16; D]).pointer([16; D]), [4; D]),
        };
        let (sums, velocities) = (blocks.dense(block), blocks.dense(block));
        let (momentum, mass) = (sums.place::<Vector<T, D>>("momentum"), sums.place::<T>("mass"));
        (momentum, mass, velocities.place::<Vector<T, D>>("velocity"))
    })?;
    let loss = rt.field::<T>("loss", [])?;
    let x0 = field_from(rt, vectors("x0")?, |k| {
        let (particle, axis) = (k / D, k % D);
        let site = particle / side.pow((D - 1 - axis) as u32) % side;
        [0.25, 4.0 * dx, 0.25][axis] + (site as f64 + 0.5 + 0.25 * noise(k)) * dx / 2.0
    })?;
    let v0 = field_from(rt, vectors("v0")?, |k| [0.5, -1.5, 0.25][k % D] + 0.1 * noise(500 + k))?;

    let reset = rt.kernel("reset", || {
        parallel(n, |p| {
            x.set(p, x0.at(p));
            v.set(p, v0.at(p));
            affine.set(p, Matrix::zero());
            f.set(p, Matrix::identity());
        });
    })?;
    let clear = rt.kernel("clear", || {
        parallel_over(mass, |node| {
            momentum.set(node, Vector::zero());
            mass.set(node, 0.0);
        });
    })?;
    let to_grid = rt.kernel("to_grid", || {
        parallel(n, |p| {
            f.add(p, dt * affine.at(p) * f.at(p));
            let push = affine.at(p) - 4.0 * dt / (dx * dx) * material.kirchhoff_stress(f.at(p));
            for StencilNode { node, weight, arm, .. } in Spline::Quadratic.stencil(x.at(p), dx) {
                momentum.add(node, weight * (v.at(p) + push * arm));
                mass.add(node, weight);
            }
        });
    })?;
    let on_grid = rt.kernel("on_grid", || {
        parallel_over(mass, |node| {
            let free = momentum.at(node) / (mass.at(node) + 1e-10) - dt * GRAVITY * Vector::unit(1);
            let allowed = free.zip_with(node.coordinates(), |u, at| {
                select(at.lt(WALL) & u.lt(0.0) | at.ge(grid - WALL) & u.gt(0.0), 0.0, u)
            });
            velocity.set(node, allowed);
        });
    })?;
    let to_particles = rt.kernel("to_particles", || {
        parallel(n, |p| {
            let (mut mean, mut moment) = (Vector::zero(), Matrix::zero());
            for StencilNode { node, weight, arm, .. } in Spline::Quadratic.stencil(x.at(p), dx) {
                let share = weight * velocity.at(node);
                mean += share;
                moment += share.outer(arm);
            }
            v.set(p, mean);
            affine.set(p, 4.0 / (dx * dx) * moment);
            x.add(p, dt * mean);
        });
    })?;
    let measure = rt.kernel("measure", || {
        let target = Vector::from_fn(|axis| TARGET[axis].into());
        loss.set((), 0.0);
        parallel(n, |p| loss.add((), (x.at(p) - target).norm_squared() / n));
    })?;

    let runtime = rt.clone();
    Workload::gradient(rt, &[v0], loss, move || {
        reset.launch(())?;
        for _ in 0..steps {
            match storage {
                Grid::Dense(_) => clear.launch(())?,
                Grid::Sparse(_) => runtime.deactivate_all(&mass)?,
            }
            [&to_grid, &on_grid, &to_particles].iter().try_for_each(|kernel| kernel.launch(()))?;
        }
        measure.launch(())
    })
}
