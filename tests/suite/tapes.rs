//! What a tape computes from a whole rollout, in `f64`.

use costate::{
    ndarray::{Array1, ArrayD, Ix1},
    prelude::*,
};

use crate::support::*;

const N: usize = 5;

/// A ring of pendulums, each pulled by the next, that is updated in place.
struct Ring {
    x: Field<f64>,
    v: Field<f64>,
    loss: Field<f64>,
    advance: Kernel,
}

impl Ring {
    fn new(rt: &Runtime) -> Result<Self> {
        let [x, v] = ["x", "v"].map(|name| rt.field::<f64>(name, [N]).unwrap());
        let loss = rt.field::<f64>("loss", [])?;
        let advance = rt.kernel("advance", || {
            parallel(N, |i| v.add(i, 0.3 * (x.at((i + 1) % N) - 2.0 * x.at(i)).sin()));
            parallel(N, |i| {
                x.add(i, 0.3 * v.at(i));
                loss.add((), x.at(i).squared());
            });
        })?;
        scramble(rt, x, 0)?;
        scramble(rt, v, 9)?;
        Ok(Self { x, v, loss, advance })
    }

    fn record(&self, rt: &Runtime, steps: usize) -> Result<Tape> {
        rt.record(&[&self.x, &self.v], || (0..steps).try_for_each(|_| self.advance.launch(())))
    }
}

fn line_of(array: ArrayD<f64>) -> Array1<f64> {
    array.into_dimensionality::<Ix1>().unwrap()
}

conformance! {
    fn jvp_and_vjp_are_products_with_the_jacobian(rt: &Runtime) -> Result<()> {
        let ring @ Ring { x, v, loss, .. } = &Ring::new(rt)?;
        let (tape, u) = (ring.record(rt, 8)?, Array1::linspace(-1.0, 2.0, N));
        let jacobian = tape.jacobian(*x, *v)?;
        let forward = tape.jvp(&Seed::new(*v, &u), &[x, loss])?;
        assert_close(&forward.read(*x)?, &jacobian.dot(&u).to_vec(), 1e-12);
        assert_close(&tape.vjp(&Seed::new(*x, &u))?.read(*v)?, &u.dot(&jacobian).to_vec(), 1e-12);
        assert_close(&forward.read(*loss)?, &tape.jacobian(*loss, *v)?.dot(&u).to_vec(), 1e-12);

        tape.rewind()?;
        assert_consistent(rt, &[x, v], *loss, || (0..8).try_for_each(|_| ring.advance.launch(())))
    }

    fn many_seeds_share_a_sweep_and_get_what_each_gets_alone(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { x, v, loss, .. } = &Ring::new(rt)?;
        let tape = ring.record(rt, 8)?;
        let seed = |k: usize| {
            let values = Array1::from_shape_fn(N, |i| ((i * i + 3 * k) as f64).sin());
            if k.is_multiple_of(3) { Seed::new(x, &values) } else { Seed::new(v, &values).and(x, &-&values) }
        };
        let seeds = Vec::from_iter((0..7).map(seed));
        for (seed, many) in seeds.iter().zip(tape.jvp_many(&seeds, &[&x, &loss])?) {
            let alone = tape.jvp(seed, &[&x, &loss])?;
            for output in [x, loss] {
                assert_close(&many.read(output)?, &Vec::from_iter(alone.read(output)?), 1e-12);
            }
        }
        for (seed, many) in seeds.iter().zip(tape.vjp_many(&seeds)?) {
            assert_close(&many.read(v)?, &Vec::from_iter(tape.vjp(seed)?.read(v)?), 1e-12);
        }
        let adjoint_launches = |count: usize| {
            let rows = rt.profile(|| tape.vjp_many(&seeds[..count]).map(drop))?.rows;
            let adjoints = rows.iter().filter(|row| row.phase == costate::Phase::Adjoint);
            Ok::<usize, Error>(adjoints.map(|row| row.launches).sum())
        };
        assert!(adjoint_launches(7)? < 2 * adjoint_launches(1)?);
        assert!(tape.vjp_many(&[])?.is_empty());
        Ok(())
    }

    fn many_seeds_meet_singular_points_as_each_does_alone(rt: &Runtime) -> Result<()> {
        let (x, y) = (field_of(rt, "x", &[4.0f32, -1.0, 1.0, 0.25, 16.0])?, rt.field::<f32>("y", [5])?);
        let root = rt.kernel("root", || parallel(5, |i| y.set(i, select::<f32>(x.at(i).ge(0.0), x.at(i).sqrt(), 0.0))))?;
        let jacobian = || rt.record(&[&x], || root.launch(()))?.jacobian(y, x);
        assert_close(jacobian()?.diag(), &[0.25, 0.0, 0.5, 1.0, 0.125], 1e-6);
        rt.set(x, 1, 0.0)?;
        assert_refused(jacobian(), &["`root`"]);
        Ok(())
    }

    fn each_member_of_a_batch_gets_its_jacobian_unless_they_are_coupled(rt: &Runtime) -> Result<()> {
        const MEMBERS: usize = 37;
        let (narrow, wide) = (rt.field::<Vector<f32, 4>>("narrow", [MEMBERS])?, rt.field::<f32>("wide", [MEMBERS, 6])?);
        let (input, output) = (rt.field::<f32>("input", [MEMBERS, 5])?, [narrow.component(0), wide]);
        let values = scramble(rt, input, 0)?;
        let apply = rt.kernel("apply", |coupling: Expr<f32>| {
            parallel(MEMBERS, |m| {
                let leak = select::<f32>(m.eq(20), coupling, 0.0) * input.at([3.into(), Expr::from(2)]);
                let entry = |k: usize| input.at((m, k % 5)).sin() * input.at((m, (k + 1) % 5)) + leak;
                narrow.set(m, Vector::<f32, 4>::from_fn(entry));
                (0..6).for_each(|k| wide.set((m, k), entry(k)));
            });
        })?;
        let tape = rt.record(&[&input], || apply.launch(0.0))?;
        for blocks in [tape.batch_jacobian(narrow, input)?, tape.batch_jacobian(wide, input)?] {
            let expected = blocks.indexed_iter().map(|((m, row, column), _)| {
                let [a, b] = [row, row + 1].map(|k| f64::from(values[[m, k % 5]]));
                f64::from(column == row % 5) * a.cos() * b + f64::from(column == (row + 1) % 5) * a.sin()
            });
            assert_close(&blocks, &Vec::from_iter(expected), 1e-5);
        }
        let coupled = rt.record(&[&input], || apply.launch(1e-3))?;
        for field in output {
            assert_refused(coupled.batch_jacobian(field, input), &["other members of `input`"]);
        }
        assert_refused(tape.batch_jacobian(rt.field::<f32>("short", [3])?, input), &["`short`", "first axes"]);
        Ok(())
    }

    fn hvp_is_the_change_of_the_gradient(rt: &Runtime) -> Result<()> {
        let ring = Ring::new(rt)?;
        let (start, u, step) = (line_of(rt.read(ring.x)?), Array1::linspace(-1.0, 2.0, N), 1e-6);
        let tape = ring.record(rt, 8)?;
        let product = tape.hvp(ring.loss, &Seed::new(ring.x, &u))?;
        for parameter in [ring.x, ring.v] {
            let gradient_at = |step: f64| {
                tape.rewind()?;
                rt.write(ring.x, &(&start + step * &u))?;
                ring.record(rt, 8)?.gradient(ring.loss)?.read(parameter).map(line_of)
            };
            let change = (gradient_at(step)? - gradient_at(-step)?) / (2.0 * step);
            assert_close(&product.read(parameter)?, &change.to_vec(), 1e-6);
        }
        Ok(())
    }

    fn a_tape_is_of_the_rollout_as_recorded_and_changes_no_field(rt: &Runtime) -> Result<()> {
        let ring = Ring::new(rt)?;
        let (start, tape) = (rt.read(ring.x)?, ring.record(rt, 6)?);
        let end = rt.read(ring.x)?;
        let first = tape.gradient(ring.loss)?;
        let expected = line_of(first.read(ring.x)?).to_vec();
        assert_slopes(&tape, ring.loss, ring.x, &expected)?;
        assert_eq!(rt.read(ring.x)?, end);

        rt.fill(ring.v, 3.0)?;
        let later = ring.record(rt, 2)?.gradient(ring.loss)?;
        assert_ne!(later.read(ring.x)?, first.read(ring.x)?);
        assert_slopes(&tape, ring.loss, ring.x, &expected)?;
        tape.rewind()?;
        assert_eq!(rt.read(ring.x)?, start);
        drop(tape);
        assert_close(&rt.read(first.field(ring.x)?)?, &expected, 0.0);
        Ok(())
    }

    fn each_derivative_has_its_own_field(rt: &Runtime) -> Result<()> {
        let sparse = rt.tree(|root| root.pointer([2]).dense([2]).place("x"))?;
        for x in [rt.field::<f32>("x", [4])?, sparse] {
            let [square, cube, out] = ["square", "cube", "out"].map(|name| rt.field::<f32>(name, []).unwrap());
            let powers = rt.kernel("powers", || {
                square.set((), x.at(0).squared());
                cube.set((), x.at(0).powi(3));
            })?;
            let subtract = rt.kernel("subtract", |a: Field<f32>, b: Field<f32>| out.set((), a.at(0) - b.at(0)))?;
            let difference = |a, b| subtract.launch((a, b)).and_then(|()| rt.get(out, ()));
            for (value, expected) in [(3.0, -21.0), (1.0, -1.0)] {
                rt.set(x, 0, value)?;
                let tape = rt.record(&[&x], || powers.launch(()))?;
                let (first, second) = (tape.gradient(square)?, tape.gradient(cube)?);
                let (a, b) = (first.field(x)?, second.field(x)?);
                let captured = rt.kernel("captured", || out.set((), a.at(0)))?;
                tape.rewind()?;
                assert_eq!(difference(a, b)?, expected);
                drop(first);
                assert_eq!(difference(a, b)?, expected);

                let c = tape.gradient(cube)?.field(x)?;
                assert_eq!(difference(c, b)?, 0.0);
                let stale = [difference(a, b).map(drop), captured.launch(()), rt.read(a).map(drop)];
                stale.into_iter().for_each(|outcome| drop(assert_refused(outcome, &["`x`", "freed"])));
                rt.free(&c)?;
                assert_refused(rt.read(c), &["freed"]);
                assert_eq!(rt.get(x, 0)?, value);
            }
        }
        Ok(())
    }

    fn windows_chain_into_the_gradient_of_the_whole(rt: &Runtime) -> Result<()> {
        let ring @ Ring { x, v, loss, .. } = &Ring::new(rt)?;
        let whole = ring.record(rt, 12)?;
        let expected = line_of(whole.gradient(*loss)?.read(*v)?).to_vec();
        whole.rewind()?;

        let mut starts = Vec::new();
        for _ in 0..3 {
            starts.push(rt.save(&[x, v])?);
            (0..4).try_for_each(|_| ring.advance.launch(()))?;
        }
        let mut later: Option<Derivative> = None;
        for start in starts.iter().rev() {
            rt.restore(start)?;
            let weights = later.as_ref().map(Seed::from).unwrap_or_default();
            later = Some(ring.record(rt, 4)?.vjp(&weights.and(*loss, &ArrayD::ones(vec![])))?);
        }
        assert_close(&later.unwrap().read(*v)?, &expected, 1e-12);
        Ok(())
    }

    fn the_length_may_depend_on_values_read_back(rt: &Runtime) -> Result<()> {
        let x = scalar_of(rt, "x", 1.5)?;
        let square = rt.kernel("square", || x.set((), x.at(()).squared()))?;
        let tape = rt.record(&[&x], || {
            while rt.detached(|| rt.get(x, ()))? < 10.0 {
                square.launch(())?;
            }
            Ok(())
        })?;
        assert_slopes(&tape, x, x, &[8.0 * 1.5f64.powi(7)])
    }

    fn a_field_may_come_to_depend_on_the_parameters_after_a_read(rt: &Runtime) -> Result<()> {
        let (x, y) = (scalar_of(rt, "x", 2.0)?, scalar_of(rt, "y", 3.0)?);
        let square = rt.kernel("square", || y.set((), y.at(()).squared()))?;
        let scale = rt.kernel("scale", || y.set((), y.at(()) * x.at(())))?;
        let tape = rt.record(&[&x], || {
            square.launch(())?;
            assert_eq!(rt.get(y, ())?, 9.0);
            scale.launch(())?;
            square.launch(())
        })?;
        assert_slopes(&tape, y, x, &[2.0 * 81.0 * 2.0])
    }

    fn host_writes_cut_exactly_what_they_overwrite(rt: &Runtime) -> Result<()> {
        let (x, y) = (field_of(rt, "x", &[1.0, 2.0, 3.0])?, rt.field::<f64>("y", [3])?);
        let loss = rt.field::<f64>("loss", [])?;
        let measure = sum_into(rt, loss, 3, |i| x.at(i) * y.at(i))?;
        let zeros = rt.save(&[&y])?;
        let tape = rt.record(&[&x], || {
            let overwrites: [&dyn Fn() -> Result<()>; _] = [
                &|| rt.set(y, 1, 10.0),
                &|| rt.fill(y, 100.0),
                &|| rt.write(y, &Array1::from_elem(3, 1000.0)),
                &|| rt.restore(&zeros),
            ];
            overwrites.iter().try_for_each(|overwrite| {
                rt.copy(x, y)?;
                overwrite()?;
                measure.launch(())
            })
        })?;
        assert_slopes(&tape, loss, x, &[1102.0, 1110.0, 1106.0])
    }

    fn a_loss_that_no_parameter_reaches_has_a_gradient_of_zeros(rt: &Runtime) -> Result<()> {
        let (x, loss) = (field_of(rt, "x", &[1.0, 2.0])?, rt.field::<f64>("loss", [])?);
        let add_nothing = rt.kernel("add nothing", || loss.add((), 0.0 * x.at(0)))?;
        assert_slopes(&rt.record(&[&x], || add_nothing.launch(()))?, loss, x, &[0.0; 2])?;
        assert_slopes(&rt.record(&[&x], || rt.fill(loss, 1.0))?, loss, x, &[0.0; 2])
    }

    fn fields_with_a_time_axis_or_a_ring_of_rows_are_saved_by_the_row(rt: &Runtime) -> Result<()> {
        for rows in [40, 3] {
            let (u, loss) = (rt.field::<f64>("u", [rows, 9])?, rt.field::<f64>("loss", [])?);
            let advance = rt.kernel("advance", |t: Expr<i32>| {
                let [before, now, next] =
                    [t - 2, t - 1, t].map(|t| if rows < 40 { t % rows } else { t });
                parallel(1..8, |i| {
                    let pull =
                        (u.at((now, i - 1)) + u.at((now, i + 1)) - 2.0 * u.at((now, i))).sin();
                    u.set((next, i), 2.0 * u.at((now, i)) - u.at((before, i)) + 0.1 * pull);
                    loss.add((), pull.squared());
                });
            })?;
            let rollout = || (2..40).try_for_each(|t| advance.launch(t));
            scramble(rt, u, 0)?;
            assert_consistent(rt, &[&u], loss, rollout)?;
            let stored = rt.record(&[&u], rollout)?.stats().stored_bytes;
            assert!(stored < 5 * 40 * 9 * size_of::<f64>(), "{stored} bytes for {rows} rows");
        }
        Ok(())
    }
}
