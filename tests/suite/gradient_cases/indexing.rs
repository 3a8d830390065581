//! Atomics and indexing.

use costate::prelude::*;

use super::assert_case;
use crate::support::*;

conformance! {
    fn atomic_max_and_min(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[0.4, -1.3, 0.9, 1.1])?;
        let loss = rt.field::<f64>("loss", [])?;
        let (high, low) = (scalar_of(rt, "high", -1e9)?, scalar_of(rt, "low", 1e9)?);
        let extremes = rt.kernel("extremes", || {
            parallel(4, |i| {
                high.atomic_max((), x.at(i).squared());
                low.atomic_min((), (-x.at(i)).exp());
            });
        })?;
        let measure = rt.kernel("measure", || loss.set((), high.at(()) * low.at(())))?;
        let expected = (0.5625521314497545, [0.0, -0.8654648176150068, 0.0, -0.5625521314497545]);
        assert_case(rt, &[x], loss, expected, || {
            extremes.launch(())?;
            measure.launch(())
        })
    }

    fn slot_from_atomic_counter(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[0.6, -0.2, 1.3, 0.9])?;
        let loss = rt.field::<f64>("loss", [])?;
        let (packed, count) = (rt.field::<f64>("packed", [8])?, rt.field::<i32>("count", [])?);
        let pack = rt.kernel("pack", || {
            parallel(4, |i| {
                when(x.at(i).gt(0.0), || packed.set(count.fetch_add((), 1), x.at(i).squared()));
            });
        })?;
        let measure = rt.kernel("measure", || {
            parallel(8, |s| when(s.lt(count.at(())), || loss.add((), packed.at(s).sin())));
        })?;
        let expected =
            (2.069465058739351, [1.1230761884135216, 0.0, -0.3091960801711923, 1.2410971793131444]);
        assert_case(rt, &[x], loss, expected, || {
            pack.launch(())?;
            measure.launch(())
        })
    }

    fn negative_coordinates(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[-1.75, 0.4])?;
        let height = rt.tree(|root| root.dense([4]).offset([-2]).place::<f64>("height"))?;
        rt.write(height, &costate::ndarray::array![0.3, -0.8, 1.2, 0.5])?;
        let loss = rt.field::<f64>("loss", [])?;
        let measure = sum_into(rt, loss, 2, |i| {
            let (x, left) = (x.at(i), x.at(i).floor());
            let c = left.cast::<i32>();
            ((left + 1.0 - x) * height.at(c) + (x - left) * height.at(c + 1)).sin()
        })?;
        let expected = (
            0.8205990159510783,
            [
                -1.0996562679032729,
                -0.424074109650424,
                0.7497656372067769,
                0.24992187906892566,
                0.36349209398607774,
                0.24232806265738516,
            ],
        );
        assert_case(rt, &[x, height], loss, expected, || measure.launch(()))
    }

    fn negative_division_and_modulo(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[0.5, -0.9, 1.4])?;
        let loss = rt.field::<f64>("loss", [])?;
        let cell = field_of(rt, "cell", &[-7, -3, -2, 5])?;
        let measure = sum_into(rt, loss, 4, |i| {
            let (quotient, remainder) = (cell.at(i).div_euclid(3), cell.at(i).rem_euclid(3));
            (x.at(remainder) * quotient.cast::<f64>() + remainder.cast::<f64>()).sin()
        })?;
        let expected =
            (-0.5971629567632103, [-0.8775825618903728, 0.32328956686350335, 0.7987051591865744]);
        assert_case(rt, &[x], loss, expected, || measure.launch(()))
    }
}
