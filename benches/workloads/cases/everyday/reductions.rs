//! Many iterations that update few elements. Each gradient is by the numbers that go in.

use costate::prelude::*;

use super::super::{inputs::randomise, workload::Workload};

/// A softmax of n numbers, shifted by their maximum.
pub fn softmax(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    let (x, loss) = (rt.field::<f32>("x", [n])?, rt.field::<f32>("loss", [])?);
    let (top, total) = (rt.field::<f32>("top", [])?, rt.field::<f32>("total", [])?);
    randomise(rt, x, 1, 0.0..9.0)?;
    let apply = rt.kernel("apply", || {
        parallel(n, |i| top.atomic_max((), x.at(i)));
        parallel(n, |i| total.add((), (x.at(i) - top.at(())).exp()));
        parallel(n, |i| loss.add((), x.at(i) * (x.at(i) - top.at(())).exp() / total.at(())));
    })?;
    Workload::gradient(rt, &[x], loss, move || apply.launch(()))?.restoring(&[&top, &total, &loss])
}

/// A list of those of n points that lie below the ground, filled through a counter.
pub fn contacts(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    let (y, depth) = (rt.field::<f32>("y", [n])?, rt.field::<f32>("depth", [n])?);
    let (count, loss) = (rt.field::<i32>("count", [])?, rt.field::<f32>("loss", [])?);
    randomise(rt, y, 1, -0.1..0.9)?;
    let apply = rt.kernel("apply", || {
        parallel(n, |i| when(y.at(i).lt(0.0), || depth.set(count.fetch_add((), 1), -y.at(i))));
        parallel(count.at(()), |c| loss.add((), depth.at(c).squared()));
    })?;
    Workload::gradient(rt, &[y], loss, move || apply.launch(()))?.restoring(&[&count, &loss])
}

/// Standardises the 20 columns of a table of n rows, and sums the lengths of the rows. The means
/// are summed by `add` and the variances by a loop, as users write both.
pub fn table(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    const COLUMNS: usize = 20;
    let (x, loss) = (rt.field::<f32>("x", [n, COLUMNS])?, rt.field::<f32>("loss", [])?);
    let (mean, spread) =
        (rt.field::<f32>("mean", [COLUMNS])?, rt.field::<f32>("spread", [COLUMNS])?);
    randomise(rt, x, 1, 0.0..1.0)?;
    let apply = rt.kernel("apply", || {
        parallel([n, COLUMNS], |[i, j]| mean.add(j, x.at([i, j]) / n));
        parallel(COLUMNS, |j| {
            let squares = var::<f32>(0.0);
            repeat(n, |i| squares.add((x.at([i, j]) - mean.at(j)).squared()));
            spread.set(j, (squares.get() / n).sqrt());
        });
        parallel(n, |i| {
            let squares = var::<f32>(0.0);
            repeat(COLUMNS, |j| {
                squares.add(((x.at([i, j]) - mean.at(j)) / spread.at(j)).squared())
            });
            loss.add((), squares.get().sqrt());
        });
    })?;
    Workload::gradient(rt, &[x], loss, move || apply.launch(()))?.restoring(&[&mean, &loss])
}

/// A histogram of the squares of n numbers, each shared between two of 256 bins, against a target.
pub fn histogram(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    const BINS: usize = 256;
    let (x, loss) = (rt.field::<f32>("x", [n])?, rt.field::<f32>("loss", [])?);
    let (counts, target) = (rt.field::<f32>("counts", [BINS])?, rt.field::<f32>("target", [BINS])?);
    randomise(rt, x, 1, 0.0..0.999)?;
    randomise(rt, target, 2, 0.0..2.0)?;
    let apply = rt.kernel("apply", || {
        parallel(n, |i| {
            let place = (BINS - 1) as f64 * x.at(i).squared();
            let (bin, part) = (place.floor().cast::<i32>(), place - place.floor());
            counts.add(bin, 1.0 - part);
            counts.add(bin + 1, part);
        });
        parallel(BINS, |bin| loss.add((), (counts.at(bin) * BINS / n - target.at(bin)).squared()));
    })?;
    Workload::gradient(rt, &[x], loss, move || apply.launch(()))?.restoring(&[&counts, &loss])
}
