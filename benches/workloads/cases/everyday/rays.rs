//! Volume rendering.

use costate::{
    physics::{Edge, sample},
    prelude::*,
};

use super::super::{inputs::randomise, workload::Workload};

/// n × n rays march through 64³ densities in 96 steps. The gradient is by the densities.
pub fn rays(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    const STEPS: usize = 96;
    let (density, loss) = (rt.field::<f32>("density", [64; 3])?, rt.field::<f32>("loss", [])?);
    randomise(rt, density, 1, 0.0..4.0)?;
    let render = rt.kernel("render", || {
        parallel([n, n], |pixel| {
            let across = (vector(pixel).cast::<f32>() + Vec2::splat(0.5)) / n - Vec2::splat(0.5);
            let direction = vector([across.x(), across.y(), 1.5.into()]).normalized();
            let (light, shade) = (var::<f32>(1.0), var::<f32>(0.0));
            repeat(STEPS, |k| {
                let distance = 1.0 + 1.2 / STEPS as f64 * k.cast::<f32>();
                let point: Vec3 = vector([0.5, 0.5, -1.0]) + distance * direction;
                let passes =
                    (-1.2 / STEPS as f64 * sample(density, 63.0 * point, Edge::Zero)).exp();
                shade.add(light.get() * (1.0 - passes) * point.z());
                light.set(light.get() * passes);
            });
            loss.add((), (shade.get() - 0.5).squared());
        });
    })?;
    Workload::gradient(rt, &[density], loss, move || render.launch(()))?.restoring(&[&loss])
}
