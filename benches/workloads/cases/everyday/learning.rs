//! Networks: dense layers, convolutions inside a rollout, and attention.

use costate::{physics::Layer, prelude::*};

use super::super::{inputs::randomise, workload::Workload};

/// A batch of n through 64 → 256 → 256 → 256 → 16. The gradient is by the weights.
pub fn mlp(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    let (widths, loss) = ([64, 256, 256, 256, 16], rt.field::<f32>("loss", [])?);
    let mut values = vec![rt.field::<f32>("input", [n, 64])?];
    randomise(rt, values[0], 1, -1.0..1.0)?;
    let mut weights = Vec::new();
    for k in 0..4 {
        weights.push(rt.field::<f32>(&format!("w{k}"), [widths[k], widths[k + 1]])?);
        randomise(rt, weights[k], 2 + k as u32, -0.1..0.1)?;
        values.push(rt.field(&format!("h{k}"), [n, widths[k + 1]])?);
    }
    let apply = rt.kernel("apply", || {
        for k in 0..4 {
            Layer { weights: weights[k], bias: None }.apply(values[k], values[k + 1], |x| x.tanh());
        }
        loss.set((), 0.0);
        parallel([n, 16], |at| loss.add((), values[4].at(at).squared()));
    })?;
    Workload::gradient(rt, &weights, loss, move || apply.launch(()))
}

/// A neural cellular automaton on a periodic n × n grid, 8 steps. Each has two 3 × 3 convolutions,
/// from 16 channels to 32 and back, in plain loops. The gradient is by the weights.
pub fn cnn(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    let (state, hidden) = (rt.field::<f32>("state", [n, n, 16])?, rt.field("hidden", [n, n, 32])?);
    let (w1, w2) = (rt.field::<f32>("w1", [3, 3, 16, 32])?, rt.field("w2", [3, 3, 32, 16])?);
    let loss = rt.field::<f32>("loss", [])?;
    randomise(rt, state, 1, -1.0..1.0)?;
    randomise(rt, w1, 2, -0.1..0.1)?;
    randomise(rt, w2, 3, -0.1..0.1)?;
    let convolve = |image: Field<f32>, weights: Field<f32>, channels: usize, at: [Expr<i32>; 3]| {
        let ([i, j, unit], sum) = (at, var::<f32>(0.0));
        let wrap = |k: Expr<i32>| k.rem_euclid(n as i32);
        repeat(3, |p| {
            repeat(3, |q| {
                repeat(channels, |c| {
                    let pixel = image.at([wrap(i + p - 1), wrap(j + q - 1), c]);
                    sum.add(weights.at([p, q, c, unit]) * pixel);
                });
            });
        });
        sum.get()
    };
    let step = rt.kernel("step", || {
        parallel([n, n, 32], |at| hidden.set(at, convolve(state, w1, 16, at).tanh()));
        parallel([n, n, 16], |at| state.add(at, 0.1 * convolve(hidden, w2, 32, at)));
    })?;
    let measure =
        rt.kernel("measure", || parallel([n, n, 16], |at| loss.add((), state.at(at).squared())))?;
    Workload::gradient(rt, &[w1, w2], loss, move || {
        (0..8).try_for_each(|_| step.launch(()))?;
        measure.launch(())
    })?
    .restoring(&[&state, &loss])
}

/// One head of attention over n tokens of 64 features, in plain loops. The gradient is by the
/// queries, the keys and the values.
pub fn attention(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    const WIDTH: usize = 64;
    let tokens = |name| rt.field::<f32>(name, [n, WIDTH]);
    let (queries, keys, values) = (tokens("queries")?, tokens("keys")?, tokens("values")?);
    let (scores, loss) = (rt.field::<f32>("scores", [n, n])?, rt.field::<f32>("loss", [])?);
    let (top, total) = (rt.field::<f32>("top", [n])?, rt.field::<f32>("total", [n])?);
    randomise(rt, queries, 1, -2.0..2.0)?;
    randomise(rt, keys, 2, -2.0..2.0)?;
    randomise(rt, values, 3, -1.0..1.0)?;
    let attend = rt.kernel("attend", || {
        parallel([n, n], |[i, j]| {
            let dot = var::<f32>(0.0);
            repeat(WIDTH, |c| dot.add(queries.at([i, c]) * keys.at([j, c])));
            scores.set([i, j], dot.get() / (WIDTH as f64).sqrt());
        });
        parallel(n, |i| {
            let (most, sum) = (var::<f32>(f64::NEG_INFINITY), var::<f32>(0.0));
            repeat(n, |j| most.set(most.get().max(scores.at([i, j]))));
            repeat(n, |j| sum.add((scores.at([i, j]) - most.get()).exp()));
            top.set(i, most.get());
            total.set(i, sum.get());
        });
        parallel([n, n], |[i, j]| {
            scores.set([i, j], (scores.at([i, j]) - top.at(i)).exp() / total.at(i));
        });
        parallel([n, WIDTH], |[i, c]| {
            let mix = var::<f32>(0.0);
            repeat(n, |j| mix.add(scores.at([i, j]) * values.at([j, c])));
            loss.add((), mix.get().squared());
        });
    })?;
    Workload::gradient(rt, &[queries, keys, values], loss, move || attend.launch(()))?
        .restoring(&[&loss])
}
