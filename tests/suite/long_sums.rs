//! Derivatives in `f32` that are sums of very many terms, within a launch and across launches.
//!
//! The terms are equal or nearly so, which is the worst case for rounding.

use costate::{
    ndarray::{Array1, arr0, aview1},
    prelude::*,
};
use proptest::{
    prelude::*,
    test_runner::{Config, TestRunner},
};

use crate::{harness::seeded, support::*};

const TOLERANCE: f64 = 2e-4;

/// The interpreter and lavapipe take a hundred times as long for a term.
fn is_slow(rt: &Runtime) -> bool {
    rt.device() == Device::interpreter() || is_lavapipe(rt)
}

#[track_caller]
fn assert_relative<'a>(found: impl IntoIterator<Item = &'a f32>, expected: &[f64]) {
    let found: Vec<_> = found.into_iter().map(|&value| f64::from(value)).collect();
    approx::assert_relative_eq!(found[..], expected, max_relative = TOLERANCE);
}

/// How an iteration finds its entry of the table.
#[derive(Clone, Copy, Debug)]
enum Lookup {
    Fixed,
    Remainder,
    Quotient,
    /// Nine of ten iterations use the first entry.
    Loaded,
    ByArgument,
}

/// `loss += weight * table[entry]`, in nested repetitions.
#[derive(Clone, Debug)]
struct Sum {
    lookup: Lookup,
    entries: usize,
    launches: usize,
    iterations: usize,
    passes: usize,
    /// The entry is read ahead of the inner loop.
    is_hoisted: bool,
    bounds_are_arguments: bool,
    /// The table is computed from the parameter inside the recording.
    is_derived: bool,
    weight: f32,
}

impl Sum {
    /// Sums of about `terms` terms, which launches, iterations and passes share at random.
    fn any(terms: f64, longest_loop: f64) -> impl Strategy<Value = Self> {
        use Lookup::*;
        let lookups = prop::sample::select(&[Fixed, Remainder, Quotient, Loaded, ByArgument][..]);
        let shares = [0.0..1.0f64, 0.0..1.0, 0.0..1.0].prop_map(|shares| shares.map(|s| s.powi(3)));
        (lookups, 1..40usize, shares, any::<[bool; 3]>(), -12..12).prop_map(
            move |(
                lookup,
                entries,
                shares,
                [is_hoisted, bounds_are_arguments, is_derived],
                power,
            )| {
                let count = |k: usize| terms.powf(shares[k] / shares.iter().sum::<f64>());
                let (launches, passes) = (count(0).min(terms.sqrt()), count(1).min(longest_loop));
                let iterations = (terms / launches.floor() / passes.floor()).min(2e7);
                Self {
                    lookup,
                    entries,
                    launches: launches as usize,
                    iterations: iterations.ceil() as usize,
                    passes: passes as usize,
                    is_hoisted,
                    bounds_are_arguments,
                    is_derived,
                    weight: 0.7 * 10f32.powi(power),
                }
            },
        )
    }

    fn entry(&self, i: usize) -> usize {
        match self.lookup {
            Lookup::Fixed => 0,
            Lookup::Remainder | Lookup::ByArgument => i % self.entries,
            Lookup::Quotient => i / self.iterations.div_ceil(self.entries),
            Lookup::Loaded if i % 10 == 9 => i / 10 % self.entries,
            Lookup::Loaded => 0,
        }
    }

    /// Checks a gradient and a `jvp`, and gives the larger relative error.
    fn check(&self, rt: &Runtime) -> Result<f64> {
        let &Self { entries, iterations, passes, weight, .. } = self;
        let parameter = field_of(rt, "parameter", &vec![1.0f32; entries])?;
        let table = if self.is_derived { rt.field("table", [entries])? } else { parameter };
        let chosen = Vec::from_iter((0..iterations).map(|i| self.entry(i) as i32));
        let (choice, loss) = (field_of(rt, "choice", &chosen)?, rt.field::<f32>("loss", [])?);
        let step = rt.kernel("step", |n: Expr<i32>, m: Expr<i32>, len: Expr<i32>| {
            let [n, m] = match self.bounds_are_arguments {
                true => [n, m],
                false => [iterations, passes].map(|bound| Expr::from(bound as i32)),
            };
            parallel(n, |i| {
                let read = || match self.lookup {
                    Lookup::Fixed => table.at(0),
                    Lookup::Remainder => table.at(i % entries as i32),
                    Lookup::Quotient => table.at(i / iterations.div_ceil(entries) as i32),
                    Lookup::Loaded => table.at(choice.at(i)),
                    Lookup::ByArgument => table.at(i % len),
                };
                let (hoisted, total) = (read(), var::<f32>(0.0));
                repeat(m, |_| {
                    total.add(f64::from(weight) * if self.is_hoisted { hoisted } else { read() })
                });
                loss.add((), total.get());
            });
        })?;
        let tape = rt.record(&[&parameter], || {
            if self.is_derived {
                rt.copy(parameter, table)?;
            }
            let bounds = (iterations as i32, passes as i32, entries as i32);
            (0..self.launches).try_for_each(|_| step.launch(bounds))
        })?;

        let mut exact = vec![0.0; entries];
        let each = f64::from(weight) * (self.launches * passes) as f64;
        chosen.iter().for_each(|&entry| exact[entry as usize] += each);
        let gradient = tape.gradient(loss)?.read(parameter)?;
        let slope =
            tape.jvp(&Seed::new(parameter, &Array1::ones(entries)), &[&loss])?.read(loss)?;
        let pairs =
            gradient.iter().zip(exact.clone()).chain(slope.iter().zip([exact.iter().sum()]));
        let error = |(&found, exact): (&f32, f64)| match f64::from(found) - exact {
            0.0 => 0.0,
            difference => (difference / exact).abs(),
        };
        Ok(pairs.map(error).fold(0.0, f64::max))
    }
}

conformance! {
    fn random_sums_keep_their_digits(rt: &Runtime) -> Result<()> {
        let digits = setting("COSTATE_DIGITS", if is_slow(rt) { 5 } else { 7 });
        // lavapipe cuts a loop short after 65,535 passes.
        let sums = Sum::any(10f64.powi(digits as i32), if is_lavapipe(rt) { 1e4 } else { 1e9 });
        let config = Config { max_shrink_iters: 0, ..seeded(setting("COSTATE_PROGRAMS", 6)) };
        let worst = std::cell::Cell::new(0.0f64);
        let outcome = TestRunner::new(config).run(&sums, |sum| {
            let error = sum.check(&Runtime::new(rt.device())?)?;
            worst.set(worst.get().max(error));
            prop_assert!(error < TOLERANCE, "the relative error is {error:e}");
            Ok(())
        });
        println!("{}: the largest relative error is {:.1e}", rt.device(), worst.get());
        outcome.unwrap_or_else(|failure| panic!("{failure}"));
        Ok(())
    }

    fn a_table_under_many_particles_is_right_in_every_mode(rt: &Runtime) -> Result<()> {
        let (n, steps) = if is_slow(rt) { (20_000, 5) } else { (100_000, 1000) };
        let table = field_of(rt, "table", &[1.0f32, 2.0])?;
        let material = field_of(rt, "material", &Vec::from_iter((0..n).map(|i| i % 4 / 3)))?;
        let (x, loss) = (rt.field::<f32>("x", [n as usize])?, rt.field::<f32>("loss", [])?);
        let step = rt.kernel("step", || {
            parallel(n, |i| x.add(i, 1e-3 * table.at(material.at(i)).squared()));
        })?;
        let mean = sum_into(rt, loss, n as usize, |i| x.at(i) / n as f64)?;
        let tape = rt.record(&[&table], || {
            (0..steps).try_for_each(|_| step.launch(()))?;
            mean.launch(())
        })?;
        let curvature = [0.75, 0.25].map(|share| 2e-3 * share * steps as f64);
        assert_relative(&tape.gradient(loss)?.read(table)?, &[curvature[0], 2.0 * curvature[1]]);
        let along = Seed::new(table, &aview1(&[1.0, 1.0]));
        assert_relative(&tape.hvp(loss, &along)?.read(table)?, &curvature);
        assert_relative(&tape.jvp(&along, &[&loss])?.read(loss)?, &[curvature[0] + 2.0 * curvature[1]]);
        Ok(())
    }

    fn a_parameter_that_shares_its_cell_with_the_state_survives_many_launches(rt: &Runtime) -> Result<()> {
        let steps = if is_slow(rt) { 3000 } else { 300_000 };
        let (x, rate) = rt.tree(|root| {
            let cell = root.dense([3]);
            (cell.place::<f32>("x"), cell.place::<f32>("rate"))
        })?;
        let (gain, loss) = (scalar_of(rt, "gain", 1.0f32)?, rt.field::<f32>("loss", [])?);
        let start = rt.kernel("start", || parallel(3, |i| rate.set(i, 2.0 * gain.at(()))))?;
        let step = rt.kernel("step", || parallel(3, |i| x.add(i, 0.1 * rate.at(i))))?;
        let measure = sum_into(rt, loss, 3, |i| x.at(i))?;
        let tape = rt.record(&[&gain, &x], || {
            start.launch(())?;
            (0..steps).try_for_each(|_| step.launch(()))?;
            measure.launch(())
        })?;
        let (gradient, exact) = (tape.gradient(loss)?, 0.6 * steps as f64);
        assert_relative(&gradient.read(gain)?, &[exact]);
        assert_relative(&gradient.read(x)?, &[1.0; 3]);
        assert_relative(&tape.jvp(&Seed::new(gain, &arr0(1.0)), &[&loss])?.read(loss)?, &[exact]);
        Ok(())
    }

    fn a_histogram_counts_past_the_digits_of_f32(rt: &Runtime) -> Result<()> {
        let n = if is_slow(rt) { 30_000 } else { 40_000_000 };
        let counts = field_of(rt, "counts", &[16_777_216.0f32, 0.0])?;
        rt.kernel("count", || parallel(n, |i| counts.add(i % 2, 1.0)))?.launch(())?;
        assert_eq!(contents(rt, counts)?, [16_777_216.0 + (n / 2) as f32, (n / 2) as f32]);
        Ok(())
    }
}
