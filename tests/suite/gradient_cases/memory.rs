//! Fields that are overwritten, and the tape.

use costate::prelude::*;

use super::assert_case;
use crate::support::*;

conformance! {
    fn sparse_grid(rt: &Runtime) -> Result<()> {
        let (x, loss) = (field_of(rt, "x", &[3.25, 3.6, 40.2])?, rt.field::<f64>("loss", [])?);
        let mass = rt.tree(|root| root.bitmasked([64]).place::<f64>("mass"))?;
        let rollout = rt.kernel("rollout", || {
            parallel(3, |i| {
                let below = x.at(i).floor();
                mass.add(below.cast::<i32>(), below + 1.0 - x.at(i));
                mass.add(below.cast::<i32>() + 1, x.at(i) - below);
            });
            parallel_over(mass, |cell| loss.add((), mass.at(cell).cos()));
        })?;
        let expected =
            (2.745243873957548, [0.16148353512022828, 0.16148353512022828, 0.5186867601044568]);
        assert_case(rt, &[x], loss, expected, || rollout.launch(()))
    }

    fn state_updated_in_place(rt: &Runtime) -> Result<()> {
        let (x, v) = (field_of(rt, "x", &[0.9, -0.4])?, field_of(rt, "v", &[0.2, 0.5])?);
        let loss = rt.field::<f64>("loss", [])?;
        let swing = rt.kernel("swing", || {
            parallel(2, |i| {
                v.add(i, -0.4 * x.at(i).sin());
                x.add(i, 0.1 * v.at(i));
            });
        })?;
        let measure = sum_into(rt, loss, 2, |i| x.at(i).squared())?;
        let expected = (
            0.2597980176405565,
            [0.11363712464618199, -0.410326190304772, -0.2897206392019382, 0.3989223056961161],
        );
        assert_case(rt, &[x, v], loss, expected, || {
            (0..10).try_for_each(|_| swing.launch(()))?;
            measure.launch(())
        })
    }

    fn scratch_grid_reused(rt: &Runtime) -> Result<()> {
        let start = field_of(rt, "start", &[0.7, -1.1, 0.4])?;
        let (x, grid) = (rt.field::<f64>("x", [4, 3])?, rt.field::<f64>("grid", [2])?);
        let cell = field_of(rt, "cell", &[0, 1, 0])?;
        let loss = rt.field::<f64>("loss", [])?;
        let begin = rt.kernel("begin", || parallel(3, |i| x.set((0, i), start.at(i))))?;
        let clear = rt.kernel("clear", || parallel(2, |c| grid.set(c, 0.0)))?;
        let scatter = rt.kernel("scatter", |t: Expr<i32>| {
            parallel(3, |i| grid.add(cell.at(i), x.at((t, i)).squared()));
        })?;
        let gather = rt.kernel("gather", |t: Expr<i32>| {
            parallel(3, |i| x.set((t + 1, i), x.at((t, i)) + 0.5 * grid.at(cell.at(i)).sin()));
        })?;
        let measure = sum_into(rt, loss, 3, |i| x.at((3, i)).squared())?;
        let expected =
            (2.528227917035296, [-7.009144482741938, -0.09979445066348627, -4.866435255391143]);
        assert_case(rt, &[start], loss, expected, || {
            begin.launch(())?;
            for t in 0..3 {
                clear.launch(())?;
                scatter.launch(t)?;
                gather.launch(t)?;
            }
            measure.launch(())
        })
    }

    fn field_multiplied_in_place(rt: &Runtime) -> Result<()> {
        let (v, damping) = (field_of(rt, "v", &[1.5, -2.0])?, scalar_of(rt, "damping", 0.8)?);
        let loss = rt.field::<f64>("loss", [])?;
        let damp = rt.kernel("damp", || parallel(2, |i| v.set(i, v.at(i) * damping.at(()))))?;
        let measure = sum_into(rt, loss, 2, |i| v.at(i))?;
        let expected = (-0.256, [0.5120000000000001, 0.5120000000000001, -0.96]);
        assert_case(rt, &[v, damping], loss, expected, || {
            (0..3).try_for_each(|_| damp.launch(()))?;
            measure.launch(())
        })
    }

    fn control_written_by_host(rt: &Runtime) -> Result<()> {
        let (x, u) = (rt.field::<f64>("x", [4, 2])?, rt.field::<f64>("u", [1])?);
        let loss = rt.field::<f64>("loss", [])?;
        let advance = rt.kernel("advance", |t: Expr<i32>| {
            parallel(2, |i| x.set((t + 1, i), x.at((t, i)) + u.at(0) * x.at((t, i)).sin()));
        })?;
        let measure = sum_into(rt, loss, 2, |i| x.at((3, i)).squared())?;
        rt.set(x, (0, 0), 0.6)?;
        rt.set(x, (0, 1), -0.3)?;
        // The later rows are overwritten, so their initial values do not matter.
        let expected = (
            0.11078994918281805,
            [1.0154146823515078, -0.03883560846770788, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
        );
        assert_case(rt, &[x], loss, expected, || {
            for (t, control) in [0.5, -1.0, 2.0].into_iter().enumerate() {
                rt.set(u, 0, control)?;
                advance.launch(t)?;
            }
            measure.launch(())
        })
    }

    fn intermediate_without_gradient(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[0.5, 1.2])?;
        let loss = rt.field::<f64>("loss", [])?;
        let force = rt.field::<f64>("force", [2])?;
        let push = rt.kernel("push", || parallel(2, |i| force.set(i, x.at(i).sin())))?;
        let measure = sum_into(rt, loss, 2, |i| force.at(i) * x.at(i))?;
        let expected = (1.358159672462773, [0.9182168195493894, 1.3668683913392345]);
        assert_case(rt, &[x], loss, expected, || {
            push.launch(())?;
            measure.launch(())
        })
    }

    fn second_backward_pass(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[0.5, 1.2])?;
        let loss = rt.field::<f64>("loss", [])?;
        let y = rt.field::<f64>("y", [2])?;
        let square = rt.kernel("square", || parallel(2, |i| y.set(i, x.at(i).squared())))?;
        let measure = sum_into(rt, loss, 2, |i| y.at(i).sin())?;
        let expected = (1.2388623074462093, [0.9689124217106447, 0.3130169009715493]);
        (0..2).try_for_each(|_| {
            rt.fill(loss, 0.0)?;
            assert_case(rt, &[x], loss, expected, || {
                square.launch(())?;
                measure.launch(())
            })
        })
    }

    fn same_field_in_and_out(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[0.8, -1.3])?;
        let loss = rt.field::<f64>("loss", [])?;
        let map = rt.kernel("map", |source: Field<f64>, target: Field<f64>| {
            parallel(2, |i| target.set(i, source.at(i) * source.at(i).sin()));
        })?;
        let measure = sum_into(rt, loss, 2, |i| x.at(i))?;
        let expected = (1.8265105137619693, [1.2747214583772553, -1.3113066626291565]);
        assert_case(rt, &[x], loss, expected, || {
            map.launch((x, x))?;
            measure.launch(())
        })
    }

    fn serial_recurrence(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[0.9, 1.4, -0.7, 1.1])?;
        let loss = rt.field::<f64>("loss", [])?;
        let y = field_of(rt, "y", &[1.0, 0.0, 0.0, 0.0, 0.0])?;
        let recur = rt.kernel("recur", |n: Expr<i32>| {
            repeat(Expr::from(1)..n, |i| y.set(i, x.at(i - 1) * y.at(i - 1).sin()));
        })?;
        let measure = sum_into(rt, loss, 5, |i| y.at(i).squared())?;
        let expected = (
            3.185104551619459,
            [3.693186829950812, 1.9409254518507493, -1.8470095114559328, 0.6489458855244736],
        );
        assert_case(rt, &[x], loss, expected, || {
            recur.launch(5)?;
            measure.launch(())
        })
    }
}
