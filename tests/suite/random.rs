//! Random numbers: their distribution, their independence and their seeds.

use costate::{ndarray::Axis, prelude::*};

use crate::support::*;

const N: usize = 4001;

/// Draws in two tasks, twice in a row, and in the passes of a loop.
fn draws<T: Real>(rt: &Runtime) -> Result<(Field<T>, Kernel)> {
    let x = rt.field::<T>("x", [5, N])?;
    let draw = rt.kernel("draw", || {
        parallel(N, |i| {
            x.set((0, i), random());
            x.set((1, i), random());
            repeat(2..4, |k| x.set((k, i), random()));
        });
        parallel(N, |i| x.set((4, i), random()));
    })?;
    Ok((x, draw))
}

fn check_uniform<T: Real>(rt: &Runtime) -> Result<()> {
    let (x, draw) = draws::<T>(rt)?;
    let sample = || draw.launch(()).and_then(|()| rt.read(x)).map(|all| all.mapv(T::as_f64) - 0.5);
    let both = costate::ndarray::concatenate![Axis(0), sample()?, sample()?];
    assert!(both.iter().all(|value| (-0.5..0.5).contains(value)));
    for (j, a) in both.outer_iter().enumerate() {
        assert_close(&a.mean(), &[0.0], 0.02);
        for (k, b) in both.outer_iter().enumerate() {
            assert_close(&(12.0 * &a * b).mean(), &[f64::from(j == k)], 0.07);
        }
    }
    Ok(())
}

conformance! {
    fn f32_draws_are_uniform_and_uncorrelated(rt: &Runtime) -> Result<()> {
        check_uniform::<f32>(rt)
    }

    fn f64_draws_are_uniform_and_uncorrelated(rt: &Runtime) -> Result<()> {
        check_uniform::<f64>(rt)
    }

    fn normal_draws_have_the_right_moments(rt: &Runtime) -> Result<()> {
        let x = rt.tree(|root| root.dense([150, 151]).offset([-70, 3]).place::<f32>("x"))?;
        rt.kernel("draw", || parallel_over(x, |cell| x.set(cell, random_normal())))?.launch(())?;
        let x = rt.read(x)?.mapv(f64::from);
        assert_close(&[1, 2, 4].map(|power| x.powi(power).mean().unwrap()), &[0.0, 1.0, 3.0], 0.05);
        Ok(())
    }

    fn a_seed_gives_the_same_numbers_on_every_device(rt: &Runtime) -> Result<()> {
        let sample = |rt: &Runtime, seed| {
            let (x, draw) = draws::<f32>(rt)?;
            rt.seed(seed);
            draw.launch(())?;
            rt.read(x)
        };
        let first = sample(rt, 7)?;
        assert_ne!(sample(rt, 8)?, first);
        assert_eq!(sample(rt, 7)?, first);
        assert_eq!(sample(&Runtime::new(Device::interpreter())?, 7)?, first);
        Ok(())
    }

    fn draws_that_steer_a_loop_are_replayed_in_f64(rt: &Runtime) -> Result<()> {
        let (x, loss) = (rt.field::<f64>("x", [11])?, rt.field::<f64>("loss", [])?);
        let wander = rt.kernel("wander", || {
            parallel(11, |i| {
                let y = var(x.at(i));
                repeat_while(
                    || random::<f64>().lt(0.7),
                    || y.set((y.get() + random_normal()).sin()),
                );
                x.set(i, y.get());
                loss.add((), y.get());
            });
        })?;
        scramble(rt, x, 0)?;
        rt.set_memory_budget(Some(1300));
        assert_consistent(rt, &[&x], loss, || (0..20).try_for_each(|_| wander.launch(())))
    }
}
