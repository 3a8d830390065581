//! Rollouts that are long enough for a GPU to run many of their commands in one launch. A profile launches each
//! on its own, and is the reference.

use costate::{ndarray::ArrayD, prelude::*};
use proptest::prelude::*;

use crate::support::*;

/// Checks that `run` gives the same arrays under a profile as without.
fn assert_same_unfused(
    rt: &Runtime,
    tolerance: f32,
    run: impl Fn() -> Result<Vec<ArrayD<f32>>>,
) -> Result<()> {
    let (fused, mut unfused) = (run()?, Vec::new());
    rt.profile(|| run().map(|arrays| unfused = arrays))?;
    for (number, (found, expected)) in fused.iter().zip(&unfused).enumerate() {
        let largest = |array: &ArrayD<f32>| array.fold(0.0, |most, value| value.abs().max(most));
        let (error, size) = (largest(&(found - expected)), largest(expected));
        let is_right = error <= tolerance * size && size > 0.0 && found.sum().is_finite();
        assert!(is_right, "array {number} is off by {error} of {size}");
    }
    Ok(())
}

#[derive(Clone, Copy, Debug)]
enum Edge {
    /// The loop leaves out the rim.
    Skipped,
    /// A branch does.
    Guarded,
    Clamped,
}

/// An explicit scheme on a batch of grids.
#[derive(Clone, Debug)]
struct Scheme {
    shape: [usize; 3],
    offsets: Vec<[i32; 2]>,
    edge: Edge,
    /// The new level is made from the one before the last, in its place.
    is_leapfrog: bool,
    is_linear: bool,
    /// A second loop then damps it, by a table.
    is_damped: bool,
    steps: usize,
}

impl Scheme {
    fn any() -> impl Strategy<Value = Self> {
        let offsets = prop::collection::vec([-2..=2, -1..=1], 1..4);
        let edge = prop::sample::select(&[Edge::Skipped, Edge::Guarded, Edge::Clamped][..]);
        ((1..3usize, 25..70usize, 25..70usize), offsets, edge, any::<[bool; 3]>(), 27..40usize)
            .prop_map(|(shape, offsets, edge, [is_leapfrog, is_linear, is_damped], steps)| Self {
                shape: shape.into(),
                offsets,
                edge,
                is_leapfrog,
                is_linear,
                is_damped,
                steps,
            })
    }

    fn step(&self, [speed, table]: [Field<f32>; 2], [u, next]: [Field<f32>; 2], gain: Expr<f32>) {
        let [shots, rows, columns] = self.shape.map(|len| len as i32);
        let rim = if let Edge::Skipped = self.edge { 2 } else { 0 };
        parallel([0..shots, rim..rows - rim, rim..columns - rim], |cell @ [shot, i, j]| {
            let beside = |&[di, dj]: &[i32; 2]| match self.edge {
                Edge::Clamped => {
                    u.at([shot, (i + di).max(0).min(rows - 1), (j + dj).max(1).min(columns - 2)])
                }
                _ => u.at([shot, i + di, j + dj]),
            };
            let update = || {
                let sum = self
                    .offsets
                    .iter()
                    .map(beside)
                    .fold(Expr::zero(), |sum, term| sum + 0.1 * term);
                let change = gain * speed.at(cell) * if self.is_linear { sum } else { sum.sin() };
                let before = if self.is_leapfrog { 0.2 * next.at(cell) } else { Expr::zero() };
                next.set(cell, u.at(cell) - before + change);
            };
            match self.edge {
                Edge::Guarded => {
                    when(i.ge(2) & i.lt(rows - 2) & j.ge(2) & j.lt(columns - 2), update)
                }
                _ => update(),
            }
        });
        if self.is_damped {
            parallel_over(next, |cell| {
                next.set(
                    cell,
                    next.at(cell) * (1.0 - 0.1 * table.at(cell.coordinates::<3>().y().min(7))),
                )
            });
        }
    }

    fn check(&self, rt: &Runtime) -> Result<()> {
        let [a, b, speed] =
            ["a", "b", "speed"].map(|name| rt.field::<f32>(name, self.shape).unwrap());
        let table = rt.field::<f32>("table", [8])?;
        let weights = scramble(rt, table, 1).and(scramble(rt, speed, 2))?;
        let step = rt.kernel("step", |u, next, gain| self.step([speed, table], [u, next], gain))?;
        let rollout = || {
            let levels =
                [a, b].into_iter().cycle().zip([b, a].into_iter().cycle()).take(self.steps);
            levels
                .zip(0..)
                .try_for_each(|((u, next), t)| step.launch((u, next, 1.0 / f64::from(1 + t % 3))))
        };
        let reset = || scramble(rt, a, 3).and(scramble(rt, b, 4));
        assert_same_unfused(rt, 1e-5, || {
            let values =
                reset().and_then(|_| rollout()).and_then(|()| Ok([rt.read(a)?, rt.read(b)?]))?;
            let tape = reset().and_then(|_| rt.record(&[&speed, &a], rollout))?;
            let slopes = tape.vjp(&Seed::new(b, &weights))?;
            Ok([values, [rt.read(a)?, rt.read(b)?], [slopes.read(speed)?, slopes.read(a)?]]
                .concat())
        })
    }
}

fn random_schemes(rt: &Runtime) -> Result<()> {
    for_all(setting("COSTATE_SCHEMES", 3), Scheme::any(), |scheme| scheme.check(rt));
    Ok(())
}

/// Most tiles lie in the interior. On a card, a launch of its own takes several rows a thread, with some left over.
fn a_large_wave(rt: &Runtime) -> Result<()> {
    let offsets = vec![[-1, 0], [1, 0], [0, -1], [0, 1]];
    let (shape, edge) =
        (if is_lavapipe(rt) { [1, 131, 70] } else { [1, 1027, 1030] }, Edge::Skipped);
    Scheme { shape, offsets, edge, is_leapfrog: true, is_linear: true, is_damped: false, steps: 27 }
        .check(rt)
}

/// Each member has a state, which shared weights mix. The members do not fill the last workgroup.
fn a_batch_with_shared_weights(rt: &Runtime) -> Result<()> {
    let (members, width) = (301, 16);
    let [x, hidden] = ["x", "hidden"].map(|name| rt.field::<f32>(name, [members, width]).unwrap());
    let weights = rt.field::<f32>("weights", [width, width])?;
    scramble(rt, weights, 1)?;
    let layer = costate::physics::Layer { weights, bias: None };
    let think = rt.kernel("think", || {
        parallel([members, width], |[r, unit]| {
            hidden.set((r, unit), layer.sum(unit, |k| x.at((r, k))))
        });
    })?;
    let advance = rt.kernel("advance", |dt: Expr<f32>| {
        parallel([1..members, 0..width], |[r, k]| {
            x.add((r, k / 2), dt * hidden.at((r, (k + 5) % width)))
        });
    })?;
    assert_same_unfused(rt, 1e-4, || {
        let seed = scramble(rt, x, 2)?;
        let step = |t: i32| think.launch(()).and_then(|()| advance.launch(1e-4 * f64::from(t)));
        let tape = rt.record(&[&weights, &x], || (0..70).try_for_each(step))?;
        let slopes = tape.vjp(&Seed::new(x, &seed))?;
        Ok(vec![rt.read(x)?, slopes.read(weights)?, slopes.read(x)?])
    })
}

/// A late member fails first. Of those that fail in that launch, the first is reported.
fn members_fail_and_print_in_order(rt: &Runtime) -> Result<()> {
    let (x, lines) = (rt.field::<i32>("x", [90, 12])?, printed_lines(rt));
    let count = rt.kernel("count", |t: Expr<i32>| {
        parallel([90, 12], |[r, k]| {
            when((t % 70).eq(3) & (r % 40).eq(1) & k.eq(5), || print("{} {}", (t, r)));
            let fails = t.eq(140) & r.ge(50) | t.gt(140);
            x.add((r, select(fails, 1000 * t + r, k)), 1);
        });
    })?;
    (0..150).try_for_each(|t| count.launch(t))?;
    let outcome = rt.synchronise();
    assert!(matches!(outcome, Err(Error::OutOfBounds { index: 140_050, .. })), "{outcome:?}");
    let expected = [3, 73, 143].into_iter().flat_map(|t| [1, 41, 81].map(|r| format!("{t} {r}")));
    assert_eq!(Vec::from_iter(lines.try_iter()), Vec::from_iter(expected));
    assert_eq!((rt.get(x, (49, 0))?, rt.get(x, (50, 0))?), (141, 140));
    Ok(())
}

/// A launch in which the members read each other ends each run of theirs.
fn members_wait_where_they_meet(rt: &Runtime) -> Result<()> {
    let [x, y] = ["x", "y"].map(|name| rt.field::<f32>(name, [100, 8]).unwrap());
    let own = rt.kernel("own", |from: Field<f32>, to: Field<f32>| {
        parallel([100, 8], |[r, k]| to.set((r, k), from.at((r, (k + 1) % 8)) + r.cast::<f32>()));
    })?;
    let meet = rt
        .kernel("meet", || parallel([100, 8], |[r, k]| y.set((r, k), x.at(((r + 37) % 100, k)))))?;
    assert_same_unfused(rt, 0.0, || {
        scramble(rt, x, 1)?;
        for pairs in [70, 10, 10] {
            (0..pairs).try_for_each(|_| own.launch((x, y)).and_then(|()| own.launch((y, x))))?;
            meet.launch(()).and_then(|()| rt.copy(y, x))?;
        }
        Ok(vec![rt.read(x)?])
    })
}

macro_rules! on_gpus {
    ($($name:ident)*) => {$(
        mod $name {
            on_devices! {
                $name:
                #[cfg(feature = "vulkan")]
                vulkan = costate::Device::vulkan(0);
                #[cfg(feature = "cuda")]
                #[ignore = "needs an NVIDIA GPU: make test-cuda"]
                cuda = costate::Device::cuda(0);
            }
        }
    )*};
}

on_gpus! {
    random_schemes
    a_large_wave
    a_batch_with_shared_weights
    members_fail_and_print_in_order
    members_wait_where_they_meet
}
