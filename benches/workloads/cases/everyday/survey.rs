//! Seismic surveys: acoustic waves of fourth order in space, inside 20 absorbing cells (a
//! convolutional perfectly matched layer). The gradient is by the wave speeds.

use std::f64::consts::PI;

use costate::{ndarray::Array, prelude::*};

use super::super::{inputs::randomise, workload::Workload};

/// `shots` shots on a model of 600 × 250, 1,000 steps.
pub fn survey2d(rt: &Runtime, shots: usize) -> Result<Workload<f32>> {
    survey::<2, 3>(rt, shots, [600, 250], 1000)
}

/// One shot on a model of n³, 400 steps.
pub fn survey3d(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    survey::<3, 4>(rt, 1, [n, n, n], 400)
}

/// The fields have `N = D + 1` axes, of which the first counts the shots.
fn survey<const D: usize, const N: usize>(
    rt: &Runtime,
    shots: usize,
    model: [usize; D],
    steps: usize,
) -> Result<Workload<f32>> {
    const RIM: usize = 22;
    let (spacing, dt, frequency) = (10.0, 1e-3, 15.0);
    let shape: [usize; N] =
        std::array::from_fn(|k| if k == 0 { shots } else { model[k - 1] + 2 * RIM });
    let field = |name: &str| rt.field::<f32>(name, shape);
    let (a, b, loss) = (field("a")?, field("b")?, rt.field::<f32>("loss", [])?);
    let memories = |name| (0..D).map(|k| field(&format!("{name} {k}"))).collect::<Result<Vec<_>>>();
    let (psi, zeta) = (memories("psi")?, memories("zeta")?);
    let (speed, padded) =
        (rt.field::<f32>("speed", model)?, rt.field::<f32>("padded", &shape[1..])?);
    randomise(rt, speed, 1, 1900.0..2100.0)?;
    let decay = rt.field::<f32>("decay", [21])?;
    let profile = (0..21).map(|depth| (-110.0 * (depth as f32 / 20.0).powi(2) * dt as f32).exp());
    rt.write(decay, &Array::from_iter(profile))?;

    let place = |at: [Expr<i32>; N]| -> [Expr<i32>; D] { std::array::from_fn(|k| at[k + 1]) };
    let pad = rt.kernel("pad", || {
        parallel(std::array::from_fn::<_, D, _>(|k| shape[k + 1]), |at| {
            let inside: [_; D] =
                std::array::from_fn(|k| (at[k] - RIM as i32).max(0).min(model[k] as i32 - 1));
            padded.set(at, (speed.at(inside) * (dt / spacing)).squared());
        });
    })?;
    let step = rt.kernel("step", |u: Field<f32>, next: Field<f32>, wavelet: Expr<f32>| {
        let inner =
            || std::array::from_fn::<_, N, _>(|k| if k == 0 { 0..shots } else { 2..shape[k] - 2 });
        let beside = |f: Field<f32>, mut at: [Expr<i32>; N], k: usize, by: i32| {
            at[k + 1] += by;
            f.at(at)
        };
        let slope = |f, at, k| {
            (beside(f, at, k, 1) - beside(f, at, k, -1)) * (2.0 / 3.0)
                - (beside(f, at, k, 2) - beside(f, at, k, -2)) / 12.0
        };
        let depth = |at: [Expr<i32>; N], k: usize| {
            (RIM as i32 - at[k + 1]).max(at[k + 1] - (RIM + model[k] - 1) as i32)
        };
        parallel(inner(), |at| {
            for (k, psi) in psi.iter().enumerate() {
                when(depth(at, k).gt(0), || {
                    let keep = decay.at(depth(at, k));
                    psi.set(at, keep * psi.at(at) + (keep - 1.0) * slope(u, at, k));
                });
            }
        });
        parallel(inner(), |at| {
            let along = |k: usize| {
                let pair = |by: i32| beside(u, at, k, by) + beside(u, at, k, -by);
                let curve = pair(1) * (4.0 / 3.0) - pair(2) / 12.0 - 2.5 * u.at(at);
                if_else(
                    depth(at, k).gt(-2),
                    || {
                        let (keep, curve) =
                            (decay.at(depth(at, k).max(0)), curve + slope(psi[k], at, k));
                        zeta[k].set(at, keep * zeta[k].at(at) + (keep - 1.0) * curve);
                        curve + zeta[k].at(at)
                    },
                    || curve,
                )
            };
            let laplacian = (1..D).fold(along(0), |sum, k| sum + along(k));
            next.set(at, 2.0 * u.at(at) - next.at(at) + padded.at(place(at)) * laplacian);
        });
        // Sources and receivers lie along the first axis of the model, two cells below its top.
        let on_line = |shot: Expr<i32>, along: Expr<i32>| -> [Expr<i32>; N] {
            std::array::from_fn(|k| match k {
                0 => shot,
                1 => along + RIM as i32,
                k if k == D => (RIM as i32 + 2).into(),
                k => ((RIM + model[k - 1] / 2) as i32).into(),
            })
        };
        parallel(shots, |shot| {
            let at = on_line(shot, (shot + 1) * (model[0] / (shots + 1)) as i32);
            next.add(at, -(spacing * spacing) * padded.at(place(at)) * wavelet);
        });
        parallel([shots, model[0]], |[shot, along]| {
            loss.add((), u.at(on_line(shot, along)).squared())
        });
    })?;
    Workload::gradient(rt, &[speed], loss, move || {
        pad.launch(())?;
        (0..steps).try_for_each(|t| {
            let phase = (PI * frequency * (t as f64 * dt - 1.5 / frequency)).powi(2);
            let (u, next) = if t % 2 == 0 { (a, b) } else { (b, a) };
            step.launch((u, next, (1.0 - 2.0 * phase) * (-phase).exp()))
        })
    })?
    .restoring(&[&a, &b, &psi, &zeta, &loss])
}
