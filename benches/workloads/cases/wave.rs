//! The five-point wave equation, differentiated with respect to the wave speeds.

use costate::prelude::*;

use super::{
    inputs::{field_from, noise},
    workload::Workload,
};

pub fn build<T: Real>(rt: &Runtime, side: usize, steps: usize) -> Result<Workload<T>> {
    let grid = |name| rt.field::<T>(name, [side, side]);
    let speed = field_from(rt, grid("speed")?, |k| 0.3 + 0.05 * noise(k))?;
    let start = field_from(rt, grid("start")?, |k| {
        let (i, j) = (k / side, k % side);
        let is_inside = [i, j].iter().all(|at| (1..side - 1).contains(at));
        if is_inside { (0.2 * i as f64).sin() * (0.3 * j as f64).sin() } else { 0.0 }
    })?;
    let (levels, loss) = ([grid("even")?, grid("odd")?], rt.field::<T>("loss", [])?);

    // Leapfrog: the next level takes the place of the one before.
    let advance = rt.kernel("advance", |before: Field<T>, u: Field<T>| {
        parallel([1..side - 1, 1..side - 1], |[i, j]| {
            let around = u.at((i - 1, j)) + u.at((i + 1, j)) + u.at((i, j - 1)) + u.at((i, j + 1));
            let laplacian = around - 4.0 * u.at((i, j));
            before
                .set((i, j), 2.0 * u.at((i, j)) - before.at((i, j)) + speed.at((i, j)) * laplacian);
        });
    })?;
    let measure = rt.kernel("measure", |u: Field<T>| {
        loss.set((), 0.0);
        parallel_over(u, |cell| loss.add((), u.at(cell).squared() / (side * side)));
    })?;

    let runtime = rt.clone();
    Workload::gradient(rt, &[speed], loss, move || {
        levels.iter().try_for_each(|&level| runtime.copy(start, level))?;
        (0..steps)
            .try_for_each(|step| advance.launch((levels[(step + 1) % 2], levels[step % 2])))?;
        measure.launch(levels[steps % 2])
    })
}
