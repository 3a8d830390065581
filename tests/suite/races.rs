//! The check for races at run time: it misses none, invents none, and leaves loops parallel.

use costate::{ndarray::Array, prelude::*};
use proptest::{array::uniform3, collection::vec};

use crate::support::*;

fn is_all_parallel(rt: &Runtime, kernel: &str) -> Result<bool> {
    let own: Vec<_> = rt.listings()?.into_iter().filter(|found| found.kernel == kernel).collect();
    Ok(!own.is_empty() && own.iter().all(|listing| listing.ir.contains("parallel [")))
}

conformance! {
    fn a_launch_is_refused_exactly_if_it_races(rt: &Runtime) -> Result<()> {
        const N: usize = 5;
        let (x, seen) = (rt.field::<f32>("x", [24])?, rt.field::<f32>("seen", [N])?);
        let at = rt.field::<i32>("at", [N, 5])?;
        // Where an index depends on what the loop has written, the check runs in order.
        let kernels = [false, true].map(|writes_indices| {
            let visit = |i: Expr<i32>| {
                when(Expr::from(writes_indices), || at.set((i, 3 + (at.at((i, 0)) & 1)), 1));
                let first = if writes_indices { at.at((i, 3 + (i & 1))).min(0) } else { 0.into() };
                let [read, set, add] = [0, 1, 2].map(|k| at.at((i, k)) + first);
                when(read.ge(0), || seen.set(i, x.at(read)));
                when(set.ge(0), || x.set(set, i.cast::<f32>()));
                when(add.ge(0), || x.add(add, 1.0));
            };
            rt.kernel(if writes_indices { "in order" } else { "visit" }, || parallel(N, visit))
        });
        let kernels = kernels.into_iter().collect::<Result<Vec<_>>>()?;
        for_all(100, vec(uniform3(-8..16), N), |visits| {
            rt.write(at, &Array::from_shape_fn([N, 5], |(i, k)| *visits[i].get(k).unwrap_or(&0)))?;
            let clash = |a: &[i32; 3], b: &[i32; 3]| {
                [(0, 1), (0, 2), (1, 1), (1, 2)].iter().any(|&(k, l)| a[k] >= 0 && a[k] == b[l])
            };
            let races = (0..N).any(|i| (0..N).any(|j| i != j && clash(&visits[i], &visits[j])));
            for kernel in &kernels {
                let outcome = kernel.launch(()).and_then(|()| rt.synchronise());
                assert_eq!(matches!(outcome, Err(Error::Race { .. })), races, "{outcome:?}");
            }
            Ok(())
        });
        assert!(is_all_parallel(rt, "visit")? && !is_all_parallel(rt, "in order")?);
        Ok(())
    }

    fn a_permutation_runs_in_parallel_both_ways(rt: &Runtime) -> Result<()> {
        const N: usize = 30_011;
        let places: Vec<_> = (0..N as i32).map(|i| i * 7919 % N as i32).collect();
        let (order, loss) = (field_of(rt, "order", &places)?, rt.field::<f32>("loss", [])?);
        let (x, y) = (rt.field::<Vec2>("x", [N])?, rt.field::<Vec2>("y", [N])?);
        let permute = rt.kernel("permute", || parallel(N, |i| y.set(order.at(i), x.at(i))))?;
        let measure = sum_into(rt, loss, N, |i| y.at(i).y() * i.cast::<f32>())?;
        let tape = rt.record(&[&x], || permute.launch(()).and(measure.launch(())))?;
        let slopes = Array::from_iter(places.iter().flat_map(|&place| [0.0, place as f32]));
        assert!(tape.gradient(loss)?.read(x)?.iter().eq(&slopes));
        assert!(is_all_parallel(rt, "permute")?);

        rt.set(order, N - 1, 0)?;
        assert_refused(permute.launch(()).and_then(|()| rt.synchronise()), &["`y`", "element [0]"]);
        rt.set(order, N - 1, -1)?;
        assert_refused(permute.launch(()).and_then(|()| rt.synchronise()), &["`y`", "index -1"]);
        Ok(())
    }

    fn sparse_stores_are_checked_in_parallel(rt: &Runtime) -> Result<()> {
        let x = rt.tree(|root| root.pointer([1024]).dense([8]).place::<f32>("x"))?;
        let at = field_of(rt, "at", &Vec::from_iter((0..300).map(|i| i * 20)))?;
        // Each iteration reads a cell of an absent block too, and the pool has to grow.
        let spread = |i| x.set(at.at(i), x.at(at.at(i) / 40 * 40 + 10) + 1.0);
        let spread = rt.kernel("spread", || parallel(300, spread))?;
        spread.launch(())?;
        assert_eq!(rt.read(x)?.sum(), 300.0);
        let checked = rt.listings()?.into_iter().filter(|found| found.ir.contains(" else race "));
        assert_eq!(checked.map(|found| found.ir.contains("parallel [")).min(), Some(true));
        rt.set(at, 7, 50)?;
        assert_refused(spread.launch(()).and_then(|()| rt.synchronise()), &["`x`", "element [50]"]);
        Ok(())
    }

    fn a_rival_that_is_always_out_of_bounds_is_reported(rt: &Runtime) -> Result<()> {
        let (x, at) = (rt.field::<f32>("x", [4])?, field_of(rt, "at", &[2, 0, 1])?);
        let stray = rt.kernel("stray", || parallel(3, |i| x.set(at.at(i), x.at(4))))?;
        assert_refused(stray.launch(()).and_then(|()| rt.synchronise()), &["`x`", "index 4"]);
        Ok(())
    }

    fn coloured_updates_are_differentiated_in_f64(rt: &Runtime) -> Result<()> {
        let (x, loss) = (rt.field::<f64>("x", [40, 50])?, rt.field::<f64>("loss", [])?);
        let ends = Array::from_shape_fn([2, 25], |(colour, k)| (2 * k + colour) as i32 % 49);
        let (edges, rate) = (rt.field::<i32>("edges", [2, 25])?, scalar_of(rt, "rate", 0.3)?);
        rt.write(edges, &ends)?;
        scramble(rt, x, 1)?;
        let relax = rt.kernel("relax", |colour: Expr<i32>| {
            parallel((1..39, 1..49), |[i, j]| {
                let around = || x.at((i - 1, j)) + x.at((i + 1, j)) + x.at((i, j - 1)) * x.at((i, j + 1));
                when(((i + j) % 2).eq(colour), || x.add((i, j), rate.at(()) * around().sin()));
            });
            parallel((40, 24), |[i, k]| {
                let a = edges.at((colour, k));
                let pull = rate.at(()) * (x.at((i, a + 1)) - x.at((i, a))).tanh();
                x.add((i, a), pull);
                x.add((i, a + 1), -pull);
            });
        })?;
        let measure = sum_into(rt, loss, 50, |j| x.at((20, j)).squared())?;
        let rollout = || [0, 1, 0].into_iter().try_for_each(|c| relax.launch(c)).and(measure.launch(()));
        assert_consistent(rt, &[&rate, &x], loss, rollout)?;
        assert!(is_all_parallel(rt, "relax")?);
        Ok(())
    }
}
