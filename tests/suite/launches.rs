//! The arguments of launches, and what kernels print and assert.

use costate::prelude::*;

use crate::support::*;

conformance! {
    fn scalars_of_each_32_bit_type_arrive_whole(rt: &Runtime) -> Result<()> {
        let (x, n, bits) = (rt.field("x", [])?, rt.field("n", [])?, rt.field("bits", [])?);
        let store =
            rt.kernel("store", |a: Expr<f32>, b: Expr<i32>, c: Expr<u32>, on: Expr<bool>| {
                when(on, || {
                    x.set((), a);
                    n.set((), b);
                    bits.set((), c);
                });
            })?;
        store.launch((0.1, i32::MIN, u32::MAX, true))?;
        store.launch((1, 2usize, 3, false))?;
        let found: (f32, i32, u32) = (rt.get(x, ())?, rt.get(n, ())?, rt.get(bits, ())?);
        assert_eq!(found, (0.1, i32::MIN, u32::MAX));
        assert_refused(
            store.launch((0, 1usize << 31, 0, true)),
            &["does not fit", &line("store.launch")],
        );
        assert_refused(store.launch((0, 0, -1, true)), &["does not fit"]);
        Ok(())
    }

    fn i64_and_f64_arguments_arrive_whole(rt: &Runtime) -> Result<()> {
        let (x, n) = (rt.field::<f64>("x", [])?, rt.field::<i64>("n", [])?);
        let store = rt.kernel("store", |shift: Expr<i32>, a: Expr<f64>, b: Expr<i64>| {
            x.set((), a);
            n.set((), b + shift.cast::<i64>());
        })?;
        store.launch((-1, 0.1, i64::MAX))?;
        assert_eq!((rt.get(x, ())?, rt.get(n, ())?), (0.1, i64::MAX - 1));
        Ok(())
    }

    fn field_arguments_may_differ_in_shape_and_swap_roles(rt: &Runtime) -> Result<()> {
        let square = rt.kernel("square", |[from, to]: [Field<f32>; 2]| {
            parallel_over(to, |cell| to.set(cell, from.at(cell).squared()));
        })?;
        let (a, b) = (field_of(rt, "a", &[1.0, 2.0, -1.0])?, rt.field("b", [3])?);
        let loss = rt.field::<f32>("loss", [])?;
        let measure = sum_into(rt, loss, 3, |i| b.at(i))?;
        let tape = rt.record(&[&a], || {
            [[a, b], [b, a], [a, b]].into_iter().try_for_each(|pair| square.launch(pair))?;
            measure.launch(())
        })?;
        assert_slopes(&tape, loss, a, &[8.0, 1024.0, -8.0])?;

        let grid = rt.field::<Vec2>("grid", [2, 2])?;
        rt.fill(grid, [3.0, 0.0])?;
        square.launch([grid.component(0), grid.component(1)])?;
        assert_eq!(contents(rt, grid)?, [3.0, 9.0].repeat(4));
        Ok(())
    }

    fn a_field_in_place_of_an_argument_is_a_parameter(rt: &Runtime) -> Result<()> {
        let (x, loss) = (rt.field::<Vec2>("x", [5])?, rt.field::<f32>("loss", [])?);
        let drift = rt.kernel("drift", |dt: Expr<f32>, wind: Vec2| {
            parallel(5, |i| x.add(i, dt * wind));
        })?;
        let measure = sum_into(rt, loss, 5, |i| x.at(i).sum())?;
        let (dt, wind) = (scalar_of(rt, "dt", 0.5f32)?, rt.field::<Vec2>("wind", [])?);
        rt.fill(wind, [1.0, 2.0])?;
        let tape = rt.record(&[&dt, &wind], || {
            drift.launch((dt, wind))?;
            drift.launch((0.25, wind))?;
            drift.launch((dt, [4.0, 0.0]))?;
            measure.launch(())
        })?;
        assert_slopes(&tape, loss, dt, &[5.0 * (3.0 + 4.0)])?;
        assert_slopes(&tape, loss, wind, &[5.0 * 0.75; 2])?;
        assert_refused(drift.launch((dt, x)), &["`drift`", "`x`", "1 axes", &line("drift.launch")]);
        Ok(())
    }

    fn an_argument_keeps_its_value_when_the_kernel_writes_its_field(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[0.0f32; 3])?;
        let scale = scalar_of(rt, "scale", 2.0f32)?;
        let apply = rt.kernel("apply", |factor: Expr<f32>| {
            scale.set((), 10.0);
            parallel(3, |i| x.set(i, factor));
        })?;
        apply.launch(scale)?;
        assert_eq!(contents(rt, x)?, [2.0; 3]);
        Ok(())
    }

    fn a_long_queue_runs_in_order(rt: &Runtime) -> Result<()> {
        let hash = rt.field::<u32>("hash", [])?;
        let mix = rt.kernel("mix", |k: Expr<u32>| hash.set((), hash.at(()) * 31 + k))?;
        (0..40_000u32).try_for_each(|k| mix.launch(k))?;
        let expected = (0..40_000).fold(0u32, |hash, k| hash.wrapping_mul(31).wrapping_add(k));
        assert_eq!(rt.get(hash, ())?, expected);
        Ok(())
    }

    fn print_shows_each_kind_of_value(rt: &Runtime) -> Result<()> {
        let lines = printed_lines(rt);
        let report = rt.kernel("report", |v: Vec2, n: Expr<i32>| {
            print("100% %s \"text\"\\", ());
            print("{} and {}, {}", (v, n, n.lt(0)));
            print("{}", v.outer(v));
            parallel(37, |i| when((i % 17).eq(2), || print("at {}", i)));
        })?;
        report.launch(([0.5, -1.5], -7))?;
        rt.synchronise()?;
        let mut lines: Vec<_> = lines.try_iter().collect();
        lines[3..].sort();
        let serial =
            ["100% %s \"text\"\\", "[0.5, -1.5] and -7, true", "[[0.25, -0.75], [-0.75, 2.25]]"];
        assert_eq!(lines, [serial, ["at 19", "at 2", "at 36"]].concat());
        Ok(())
    }

    fn replays_and_sweeps_print_nothing(rt: &Runtime) -> Result<()> {
        let (lines, x) = (printed_lines(rt), field_of(rt, "x", &[0.5f32])?);
        let advance = rt.kernel("advance", |t: Expr<i32>| {
            print("step {}", t);
            x.set(0, x.at(0).sin());
        })?;
        rt.set_memory_budget(Some(1000));
        let tape = rt.record(&[&x], || (0..100).try_for_each(|t| advance.launch(t)))?;
        let direction = Seed::new(x, &costate::ndarray::array![1.0]);
        tape.gradient(x)?;
        tape.jvp(&direction, &[&x])?;
        assert!(tape.stats().replayed_launches > 0);
        assert!(lines.try_iter().eq((0..100).map(|t| format!("step {t}"))));
        Ok(())
    }

    fn a_failed_assertion_gives_its_values_and_line(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[1.0f32; 37])?;
        let inspect = rt.kernel("inspect", || {
            parallel(37, |i| assert(x.at(i).gt(0.0), "x[{}] is {}", (i, x.at(i))));
        })?;
        inspect.launch(())?;
        rt.synchronise()?;
        rt.set(x, 35, -2.5)?;
        inspect.launch(())?;
        let error = assert_refused(rt.read(x), &["`inspect`", &line("assert(x"), "x[35] is -2.5"]);
        assert!(matches!(error, Error::AssertionFailed { .. }));
        assert_eq!(rt.get(x, 35)?, -2.5);
        assert_usable(rt)
    }

    fn a_profile_counts_the_launches_of_each_phase(rt: &Runtime) -> Result<()> {
        let x = scalar_of(rt, "x", 0.5f32)?;
        let advance = rt.kernel("advance", || x.set((), x.at(()).sin()))?;
        let profile = rt.profile(|| {
            rt.record(&[&x], || (0..5).try_for_each(|_| advance.launch(())))?.gradient(x).map(drop)
        })?;
        let own = profile.rows.iter().filter(|row| row.kernel == "advance");
        let mut counts: Vec<_> = own.map(|row| (row.phase, row.launches)).collect();
        counts.sort();
        assert_eq!(counts, [(costate::Phase::Forward, 5), (costate::Phase::Adjoint, 5)]);
        Ok(())
    }
}
