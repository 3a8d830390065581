//! Control flow inside a kernel.

use costate::prelude::*;

use super::assert_case;
use crate::support::*;

conformance! {
    fn run_time_trip_count(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[0.9, -0.6, 1.3])?;
        let loss = rt.field::<f64>("loss", [])?;
        let n = field_of(rt, "n", &[3, 0, 5])?;
        let measure = sum_into(rt, loss, 3, |i| {
            let a = var(x.at(i));
            repeat(n.at(i), |_| a.set(a.get() * x.at(i) + 0.5));
            a.get().squared()
        })?;
        let expected = (91.796339202881, [17.3598152, -1.2, 579.7212824044401]);
        assert_case(rt, &[x], loss, expected, || measure.launch(()))
    }

    fn long_loop(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[1.0, 0.3])?;
        let loss = rt.field::<f64>("loss", [])?;
        let measure = sum_into(rt, loss, 2, |i| {
            let (q, w) = (var(x.at(i)), var::<f64>(0.0));
            repeat(5000, |_| {
                w.add(-0.001 * q.get().sin());
                q.add(0.001 * w.get());
            });
            q.get()
        })?;
        let expected = (0.05378715075138475, [-0.6578782405131631, 0.20404509436935003]);
        assert_case(rt, &[x], loss, expected, || measure.launch(()))
    }

    fn newton_while_loop(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[2.0, 27.0])?;
        let loss = rt.field::<f64>("loss", [])?;
        let measure = sum_into(rt, loss, 2, |i| {
            let r = var::<f64>(1.0);
            let residual = || r.get().powi(3) - x.at(i);
            repeat_while(
                || residual().abs().gt(1e-12),
                || r.add(-residual() / (3.0 * r.get().squared())),
            );
            r.get()
        })?;
        let expected = (4.259921049894873, [0.20998684164914552, 0.03703703703703704]);
        assert_case(rt, &[x], loss, expected, || measure.launch(()))
    }

    fn loop_with_break(rt: &Runtime) -> Result<()> {
        let density = field_of(rt, "density", &[0.3, 0.5, 0.7, 0.2])?;
        let loss = rt.field::<f64>("loss", [])?;
        let measure = sum_into(rt, loss, 2, |ray| {
            let light = var::<f64>(1.0);
            repeat(4, |j| {
                light.set(light.get() * (-(ray + 1).cast::<f64>() * density.at(j)).exp());
                when(light.get().lt(0.3), break_loop);
            });
            light.get()
        })?;
        let expected = (
            0.42502667814308526,
            [-0.6269231961377406, -0.6269231961377406, -0.22313016014842985, 0.0],
        );
        assert_case(rt, &[density], loss, expected, || measure.launch(()))
    }

    fn loop_with_continue(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[0.1, 0.9, 2.0])?;
        let loss = rt.field::<f64>("loss", [])?;
        let measure = rt.kernel("pairs", || {
            parallel(3, |i| {
                repeat(3, |j| {
                    when(j.eq(i), continue_loop);
                    loss.add((), 1.0 / (x.at(i) - x.at(j)).squared());
                });
            });
        })?;
        let expected =
            (5.331909182482086, [8.395675389998539, -4.807240796393687, -3.5884345936048527]);
        assert_case(rt, &[x], loss, expected, || measure.launch(()))
    }

    fn triangular_loops(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[0.5, -0.8, 1.1, 0.7, 1.6])?;
        let loss = rt.field::<f64>("loss", [])?;
        let measure = sum_into(rt, loss, 5, |i| {
            let s = var::<f64>(0.0);
            repeat(i, |j| repeat(j, |k| s.add(x.at(j) * x.at(k))));
            x.at(i) * s.get().sin()
        })?;
        let expected = (
            -1.1658606795492978,
            [
                0.922888576825181,
                4.968130819555025,
                0.08486928402104543,
                0.5946788666405399,
                -0.16918234906699606,
            ],
        );
        assert_case(rt, &[x], loss, expected, || measure.launch(()))
    }

    fn tanh_iterated(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[0.2, -0.05])?;
        let loss = rt.field::<f64>("loss", [])?;
        let measure = sum_into(rt, loss, 2, |i| {
            let a = var(x.at(i));
            repeat(6, |_| a.set((1.5 * a.get()).tanh()));
            a.get()
        })?;
        let expected = (0.3359238719531136, [0.4444813555375573, 6.881439305181381]);
        assert_case(rt, &[x], loss, expected, || measure.launch(()))
    }

    fn statement_before_parallel_loop(rt: &Runtime) -> Result<()> {
        let (x, p) = (field_of(rt, "x", &[0.5, 1.2])?, scalar_of(rt, "p", -0.3)?);
        let loss = rt.field::<f64>("loss", [])?;
        let measure = rt.kernel("measure", || {
            let scale = p.at(()).exp();
            parallel(2, |i| loss.add((), (scale * x.at(i)).sin()));
        })?;
        let expected =
            (1.1384273448038456, [0.6905754303659933, 0.4668657645978176, 0.9055266327003777]);
        assert_case(rt, &[x, p], loss, expected, || measure.launch(()))
    }

    fn local_vector_run_time_index(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[0.7, -1.2, 1.5])?;
        let loss = rt.field::<f64>("loss", [])?;
        let axis = field_of(rt, "axis", &[2, 0])?;
        let measure = sum_into(rt, loss, 2, |i| {
            let (v, k) = (Vector::<f64, 3>::from_fn(|j| x.at(j)), axis.at(i));
            v.with(k, v.at(k) * v.at((k + 1) % 3)).norm_squared()
        })?;
        let expected = (7.4281, [6.565999999999999, -5.975999999999999, 4.47]);
        assert_case(rt, &[x], loss, expected, || measure.launch(()))
    }
}
