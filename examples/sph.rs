//! Finds the throw that lands a blob of water in a cup: smoothed-particle hydrodynamics on a hash grid.

use std::ops::ControlFlow::Continue;

use costate::{
    optim::{Minimiser, Objective},
    physics::{HashGrid, SignedDistance},
    prelude::*,
};

const SIDE: usize = 12;
const COUNT: usize = SIDE * SIDE;
const GAP: f64 = 0.02;
const RADIUS: f64 = 2.0 * GAP;
/// That of a square lattice with this gap.
const REST_DENSITY: f64 = 3.1875;
const STIFFNESS: f64 = 2000.0;
/// With much less the splash is chaotic, and its gradient a poor guide.
const VISCOSITY: f64 = 100.0;
const DT: f64 = 1.5e-3;
const STEPS: usize = 600;
/// The cup's walls, and its height.
const CUP: [f32; 3] = [1.0, 1.5, 0.3];

/// Falls from one at a particle to zero at the radius, so that neighbours come and go smoothly.
fn nearness(offset: Vec2) -> Expr<f32> {
    1.0 - offset.norm_squared() / (RADIUS * RADIUS)
}

fn scenery(point: Vec2) -> SignedDistance<f32, 2> {
    let wall = |x| SignedDistance::capsule(point, [vector([x, 0.0]), vector([x, CUP[2]])], 0.03);
    SignedDistance::half_space(point, Vec2::unit(1)).union(wall(CUP[0])).union(wall(CUP[1]))
}

fn main() -> Result<()> {
    let rt = Runtime::new(Device::best())?;
    let vectors = |name| rt.field::<Vec2>(name, [COUNT]);
    let (x, v, push) = (vectors("x")?, vectors("v")?, vectors("push")?);
    let pressure = rt.field::<f32>("pressure", [COUNT])?;
    let (throw, loss) = (rt.field::<Vec2>("throw", [])?, rt.field::<f32>("loss", [])?);
    let grid = HashGrid::new(&rt, x, RADIUS)?;

    let release = rt.kernel("release", || {
        parallel(COUNT, |i| {
            x.set(i, vector([0.0, 0.6]) + GAP * vector([i % SIDE, i / SIDE]).cast::<f32>());
            v.set(i, throw.at(()));
        });
    })?;
    let advance = rt.kernel("advance", || {
        parallel(COUNT, |i| {
            let density = var::<f32>(0.0);
            grid.neighbours(x.at(i), RADIUS, |_, offset| density.add(nearness(offset).powi(3)));
            pressure.set(i, STIFFNESS * (density.get() / REST_DENSITY - 1.0).max(0.0));
        });
        parallel(COUNT, |i| {
            let SignedDistance { distance, normal } = scenery(x.at(i));
            push.set(i, vector([0.0, -9.8]) - 5e4 * distance.min(0.0) * normal);
            grid.neighbours(x.at(i), RADIUS, |j, offset| {
                let repulsion = (pressure.at(i) + pressure.at(j)) / RADIUS * offset;
                let drag = VISCOSITY * (v.at(j) - v.at(i));
                push.add(i, nearness(offset).squared() * (drag - repulsion));
            });
        });
        parallel(COUNT, |i| {
            v.add(i, DT * push.at(i));
            x.add(i, DT * v.at(i));
        });
    })?;
    let measure = rt.kernel("measure", || {
        let bottom = vector([(CUP[0] + CUP[1]) / 2.0, 0.0]);
        loss.set((), 0.0);
        parallel(COUNT, |i| loss.add((), (x.at(i) - bottom).norm_squared() / COUNT));
    })?;
    let rollout = || {
        release.launch(())?;
        (0..STEPS).try_for_each(|_| grid.build().and_then(|()| advance.launch(())))?;
        measure.launch(())
    };
    let report = || {
        rollout()?;
        let places = rt.read(x)?;
        let inside = places
            .rows()
            .into_iter()
            .filter(|at| CUP[0] < at[0] && at[0] < CUP[1] && at[1] < CUP[2]);
        println!(
            "thrown at {:.2}, {} of {COUNT} drops land in the cup",
            rt.read(throw)?,
            inside.count()
        );
        Ok(())
    };

    // The search is local: from a throw as flat as [1, 2], the water stays behind the near wall.
    rt.set(throw, (), [0.5, 3.0])?;
    report()?;
    let mut minimiser = Minimiser::lbfgs(Objective::new(&rt, &[&throw], loss, rollout)?);
    minimiser.run(5, |progress| {
        println!("{}: the loss is {:.4}", progress.iterations, progress.loss);
        Ok(Continue(()))
    })?;
    report()
}
