//! Linear and non-linear solves and their derivatives, in `f64` unless a test says otherwise.

mod accuracy;
mod energies;
mod matrices;
mod multigrid;
mod random_systems;
mod roots;

use costate::{
    ndarray::{Array1, ArrayD},
    prelude::*,
    solve::{Operator, Preconditioned, Solver, SparseMatrix, Unknown},
};

use crate::support::*;

const N: usize = 12;

/// Diffusion around a ring: link `i` joins `i` to the next, and conducts `exp(k[i])`.
struct Ring<T: Real> {
    k: Field<T>,
    b: Field<T>,
    x: Field<T>,
    loss: Field<T>,
    /// Also takes the weight of the identity, and a drift that breaks the symmetry.
    diffuse: Kernel<([Field<T>; 2], Vector<T, 2>)>,
    measure: Kernel,
}

impl<T: Real> Ring<T> {
    fn new(rt: &Runtime) -> Result<Self> {
        let [k, b, x] = ["k", "b", "x"].map(|name| rt.field::<T>(name, [N]).unwrap());
        let loss = rt.field("loss", [])?;
        scramble(rt, k, 0)?;
        scramble(rt, b, 20)?;
        let diffuse = rt.kernel("diffuse", |[u, to]: [Field<T>; 2], weights: Vector<T, 2>| {
            parallel(N, |i| {
                let next = (i + 1) % N;
                let flux = k.at(i).exp() * (u.at(i) - u.at(next)) + weights.y() * u.at(i);
                to.add(i, weights.x() * u.at(i) + flux);
                to.add(next, -flux);
            });
        })?;
        let measure = sum_into(rt, loss, N, |i| (x.at(i) + i.cast::<T>()).sin())?;
        Ok(Self { k, b, x, loss, diffuse, measure })
    }

    fn operator(&self, identity: f64, drift: f64) -> impl Operator<T> {
        move |from, to| self.diffuse.launch(([from, to], [identity, drift]))
    }
}

impl Ring<f64> {
    /// Checks that `x` solves the system.
    fn assert_solved(&self, rt: &Runtime, operator: &impl Operator<f64>) -> Result<()> {
        let image = rt.field_like("image", &self.x)?;
        operator.apply(self.x, image)?;
        assert_close(&rt.read(image)?, &contents(rt, self.b)?, 1e-9);
        Ok(())
    }

    /// Checks first and second derivatives of `solve` and the loss.
    fn assert_derivatives(&self, rt: &Runtime, solve: impl Fn() -> Result<()>) -> Result<()> {
        let Self { k, b, loss, .. } = *self;
        let rollout = || solve().and_then(|()| self.measure.launch(()));
        assert_consistent(rt, &[&k, &b], loss, rollout)?;

        let (start, direction) = (rt.read(k)?, Array1::linspace(-1.0, 2.0, N).into_dyn());
        let tape_at = |step: f64| {
            rt.write(k, &(&start + step * &direction))?;
            let tape = rt.record(&[&k, &b], rollout)?;
            tape.rewind().map(|()| tape)
        };
        let (above, below) = (tape_at(1e-4)?.gradient(loss)?, tape_at(-1e-4)?.gradient(loss)?);
        let curvature = tape_at(0.0)?.hvp(loss, &Seed::new(k, &direction))?;
        for field in [k, b] {
            let expected = (above.read(field)? - below.read(field)?) / 2e-4;
            assert_close(&curvature.read(field)?, &Vec::from_iter(expected), 2e-5);
        }
        Ok(())
    }

    /// The same operator as a matrix, and the kernel that assembles it.
    fn matrix(
        &self,
        rt: &Runtime,
        identity: f64,
        drift: f64,
    ) -> Result<(SparseMatrix<f64>, Kernel)> {
        let links = (0..N).flat_map(|i| [[i, (i + 1) % N], [(i + 1) % N, i]]);
        let matrix = SparseMatrix::new(rt, "A", N, links)?;
        let assemble = rt.kernel("assemble", || {
            parallel(N, |i| {
                let (next, k) = ((i + 1) % N, self.k.at(i).exp());
                matrix.add(i, i, k + identity + drift);
                matrix.add(i, next, -k);
                matrix.add(next, i, -k - drift);
                matrix.add(next, next, k);
            });
        })?;
        Ok((matrix, assemble))
    }
}

type Method<E> = fn(&Runtime, Field<E>) -> Result<Solver<E>>;

fn methods<E: Unknown>() -> impl Iterator<Item = Method<E>> {
    let methods: [Method<E>; _] = [
        Solver::conjugate_gradients,
        Solver::bicgstab,
        #[cfg(feature = "direct")]
        Solver::direct,
    ];
    methods.into_iter()
}

fn constants<T: Real>(rt: &Runtime, like: Field<T>) -> Result<Field<T>> {
    let ones = rt.field_like("ones", &like)?;
    rt.fill(ones, 1.0).map(|()| ones)
}

conformance! {
    fn iterative_solves_are_right_to_second_order(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { b, x, .. } = &Ring::<f64>::new(rt)?;
        for (solver, drift) in [(Solver::conjugate_gradients(rt, x)?, 0.0), (Solver::bicgstab(rt, x)?, 0.7)] {
            let operator = ring.operator(0.3, drift);
            solver.solve(&operator, b, x)?;
            ring.assert_solved(rt, &operator)?;
            ring.assert_derivatives(rt, || solver.solve(&operator, b, x))?;
        }
        Ok(())
    }

    fn an_iteration_is_three_launches_and_a_compliance_needs_no_second_solve(rt: &Runtime) -> Result<()> {
        let &Ring { k, b, x, loss, .. } = &Ring::<f64>::new(rt)?;
        let gather = rt.kernel("gather", |u: Field<f64>, to: Field<f64>| {
            parallel(N, |i| {
                let flux = |link: Expr<i32>, j: Expr<i32>| k.at(link).exp() * (u.at(i) - u.at(j));
                let before = (i + N - 1) % N;
                to.set(i, 0.3 * u.at(i) + flux(i, (i + 1) % N) + flux(before, before));
            });
        })?;
        let solver = Solver::conjugate_gradients(rt, x)?;
        let compliance = sum_into(rt, loss, N, |i| -3.0 * b.at(i) * x.at(i))?;
        let rollout = || solver.solve(&gather, b, x).and_then(|()| compliance.launch(()));
        assert_consistent(rt, &[&k, &b], loss, rollout)?;

        rt.fill(x, 0.0)?;
        let tape = rt.record(&[&b], rollout)?;
        assert!(solver.iterations() >= N / 2);
        assert_close(&tape.gradient(loss)?.read(b)?, &Vec::from_iter(-6.0 * rt.read(x)?), 1e-9);
        assert!(solver.iterations() <= 1);

        let rows = rt.profile(|| rt.fill(x, 0.0).and_then(|()| solver.solve(&gather, b, x)))?.rows;
        let launches = |name| rows.iter().filter(|row| row.kernel == name).map(|row| row.launches).sum::<usize>();
        assert!(launches("cg: turn") >= solver.iterations() && launches("cg: step") == launches("cg: turn"));
        assert!(launches("cg: product") < N / 2, "it is fused with the operator");
        Ok(())
    }

    fn an_assembled_matrix_is_solved_by_each_method(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { b, x, .. } = &Ring::<f64>::new(rt)?;
        for (method, drift) in methods().zip([0.0, 0.7, 0.7]) {
            let (solver, (matrix, assemble)) = (method(rt, x)?, ring.matrix(rt, 0.3, drift)?);
            let solve = || {
                matrix.clear()?;
                assemble.launch(())?;
                solver.solve(&matrix, b, x)
            };
            solve()?;
            ring.assert_solved(rt, &ring.operator(0.3, drift))?;
            ring.assert_derivatives(rt, solve)?;
        }
        Ok(())
    }

    fn a_null_space_is_left_out_of_values_and_derivatives(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { b, x, k, loss, .. } = &Ring::<f64>::new(rt)?;
        let ((matrix, assemble), mean) = (ring.matrix(rt, 0.0, 0.0)?, rt.read(b)?.sum() / N as f64);
        for method in methods() {
            let mut solver = method(rt, x)?;
            let solve = |solver: &Solver<f64>| {
                matrix.clear()?;
                assemble.launch(())?;
                solver.solve(&matrix, b, x)
            };
            solver.max_iterations = 100;
            assert_refused(solve(&solver), &["does not converge", "null space"]);
            solver.set_null_space(&[constants(rt, x)?])?;
            ring.assert_derivatives(rt, || solve(&solver))?;

            solve(&solver)?;
            let image = rt.field_like("image", &x)?;
            matrix.apply(x, image)?;
            assert_close(&(rt.read(image)? + mean), &contents(rt, b)?, 1e-9);
            assert!(rt.read(x)?.sum().abs() < 1e-12);

            // The whole of this adjoint is in the null space.
            let tape = rt.record(&[&b], || solve(&solver))?;
            let slopes = tape.vjp(&Seed::new(x, &Array1::from_elem(N, 0.1)))?.read(b)?;
            assert_close(&slopes, &[0.0; N], 1e-14);

            solver.set_null_space(&[k])?;
            assert_refused(solve(&solver), &["vector 0 of the null space", "`x`"]);
            let outcome = solver.set_null_space(&[k, k]).and_then(|()| rt.get(loss, ()));
            assert_refused(outcome, &["a combination of the others"]);
        }
        Ok(())
    }

    fn a_null_space_may_move_with_the_parameters(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { k, b, x, .. } = &Ring::<f64>::new(rt)?;
        // Links skip a neighbour, which makes two rings. Each is at rest where u is exp(-k).
        let operator = rt.kernel("two rings", |u: Field<f64>, to: Field<f64>| {
            parallel(N, |i| {
                let [here, next] = [i, (i + 2) % N].map(|j| k.at(j).exp());
                let flux = here * u.at(i) - next * u.at((i + 2) % N);
                to.add(i, here * flux);
                to.add((i + 2) % N, -next * flux);
            });
        })?;
        let [both, even] = ["both", "even"].map(|name| rt.field::<f64>(name, [N]).unwrap());
        let find_rest = rt.kernel("rest", || {
            parallel(N, |i| {
                both.set(i, (-k.at(i)).exp());
                even.set(i, select::<f64>((i % 2).eq(0), (-k.at(i)).exp(), 0.0));
            });
        })?;
        let solver = std::cell::RefCell::new(Solver::conjugate_gradients(rt, x)?);
        ring.assert_derivatives(rt, || {
            find_rest.launch(())?;
            solver.borrow_mut().set_null_space(&[both, even])?;
            solver.borrow().solve(&operator, b, x)
        })
    }

    fn a_root_is_found_from_afar_and_differentiated(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { b, x, .. } = &Ring::<f64>::new(rt)?;
        // Newton's method without a line search overshoots on an arctangent.
        let react = rt.kernel("react", |u: Field<f64>, to: Field<f64>| {
            parallel(N, |i| to.add(i, u.at(i).atan() - b.at(i)));
        })?;
        for (solver, drift) in [(Solver::conjugate_gradients(rt, x)?, 0.0), (Solver::bicgstab(rt, x)?, 0.7)] {
            let residual = |from, to| ring.operator(0.0, drift).apply(from, to).and_then(|()| react.launch((from, to)));
            rt.fill(x, 10.0)?;
            solver.find_root(&residual, x)?;
            let image = rt.field_like("image", &x)?;
            residual(x, image)?;
            assert_close(&rt.read(image)?, &[0.0; N], 1e-12);
            ring.assert_derivatives(rt, || solver.find_root(&residual, x))?;

            let (root, targets) = (rt.read(x)?, rt.save(&[&b])?);
            rt.fill(b, 2.0)?;
            let error = assert_refused(solver.find_root(&residual, x), &["Newton", "`x`"]);
            assert!(matches!(error, Error::NotConverged { .. }) && rt.read(x)? == root);
            rt.restore(&targets)?;
        }
        Ok(())
    }

    fn a_solve_may_be_part_of_an_operator_or_of_a_rule(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { k, b, x, loss, .. } = &Ring::<f64>::new(rt)?;
        let (inner, outer) = (Solver::conjugate_gradients(rt, x)?, Solver::conjugate_gradients(rt, x)?);
        let operator = ring.operator(3.0, 0.0);
        let inverse = |from, to| inner.solve(&operator, from, to);
        let nested = || outer.solve(&inverse, b, x).and_then(|()| ring.measure.launch(()));
        let direct = || rt.fill(x, 0.0).and_then(|()| operator.apply(b, x)).and_then(|()| ring.measure.launch(()));
        let found = rt.record(&[&k], nested)?.gradient(loss)?.read(k)?;
        assert_close(&found, &Vec::from_iter(rt.record(&[&k], direct)?.gradient(loss)?.read(k)?), 1e-7);

        assert_consistent(rt, &[&b], loss, || {
            let value = || rt.fill(x, 0.0).and_then(|()| inverse(b, x));
            rt.custom_rule(&[&b], &[&x], value, |d| inverse(d.of_input(b)?, d.of_output(x)?))?;
            ring.measure.launch(())
        })
    }

    fn a_tape_does_not_grow_with_the_iterations_and_can_replay_solves(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { k, x, loss, .. } = &Ring::<f64>::new(rt)?;
        let (mut solver, operator) = (Solver::conjugate_gradients(rt, x)?, ring.operator(1.0, 0.0));
        scramble(rt, x, 5)?;
        let mut record = |tolerance: f64, budget: Option<usize>| {
            rt.set_memory_budget(budget);
            solver.tolerance = tolerance;
            let tape = rt.record(&[&k, &x], || {
                (0..30).try_for_each(|_| solver.solve(&operator, x, x).and_then(|()| ring.measure.launch(())))
            })?;
            let iterations = solver.iterations();
            let slopes = Vec::from_iter(tape.gradient(loss)?.read(k)?);
            tape.rewind().map(|()| (tape.stats(), iterations, slopes))
        };
        let (rough, few, _) = record(0.1, None)?;
        let (exact, many, expected) = record(1e-12, None)?;
        assert!(rough == exact && many > 2 * few, "{rough:?} in {few}, {exact:?} in {many}");
        let Err(Error::BudgetTooSmall { minimum, .. }) = record(1e-12, Some(1)) else { panic!() };
        let (tight, _, found) = record(1e-12, Some(minimum))?;
        assert!(tight.replayed_launches > 0);
        assert_close(&found, &expected, 1e-10);
        Ok(())
    }

    fn the_tolerance_is_relative_down_to_the_least_f32(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { b, x, .. } = &Ring::<f32>::new(rt)?;
        let (solver, operator) = (Solver::conjugate_gradients(rt, x)?, ring.operator(0.3, 0.0));
        let tape = rt.record(&[&b], || solver.solve(&operator, b, x))?;
        // The operator is symmetric, so with these weights the gradient is the solution.
        let (weights, expected) = (rt.read(b)?, Vec::from_iter(rt.read(x)?.mapv(f64::from)));
        for scale in [1e-35, 1e-10, 1.0, 1e30] {
            let slopes = tape.vjp(&Seed::new(x, &(&weights * scale)))?.read(b)?;
            assert_close(&(slopes / scale), &expected, 1e-4);
        }
        assert_close(&tape.vjp(&Seed::new(x, &(weights * 0.0)))?.read(b)?, &[0.0; N], 0.0);
        Ok(())
    }

    fn blocks_act_on_vectors_and_a_preconditioner_saves_iterations(rt: &Runtime) -> Result<()> {
        let [x, b] = ["x", "b"].map(|name| rt.field::<Vector<f64, 2>>(name, [N]).unwrap());
        let matrix = SparseMatrix::new(rt, "A", N, (1..N).map(|i| [0, i]).chain([[5, 2], [5, 2]]))?;
        let assemble = rt.kernel("assemble", || {
            parallel(N, |i| {
                let scale = i.cast::<f64>().exp();
                matrix.add(i, i, Matrix::from_rows([[2.0, 0.3], [-0.1, 3.0]]) * scale);
                matrix.add(0, i, [[0.0, 0.01], [0.02, 0.0]]);
            });
        })?;
        assemble.launch(())?;
        let truth = scramble(rt, x, 0)?;
        matrix.apply(x, b)?;
        assert_close(&[rt.read(b)?[[1, 0]]], &[1f64.exp() * (2.0 * truth[[1, 0]] + 0.3 * truth[[1, 1]])], 1e-14);

        let bicgstab = Solver::bicgstab(rt, x)?;
        let identity = |from, to| rt.copy(from, to);
        let count = |solver: &Solver<_>, preconditioner| {
            rt.fill(x, [0.0; 2])?;
            solver.solve(&Preconditioned(&matrix, preconditioner), b, x)?;
            assert_close(&rt.read(x)?, &Vec::from_iter(truth.clone()), 1e-4);
            Ok::<_, Error>(solver.iterations())
        };
        assert!(2 * count(&bicgstab, matrix.preconditioner().unwrap())? < count(&bicgstab, &identity)?);
        #[cfg(feature = "direct")]
        assert_eq!(count(&Solver::direct(rt, x)?, &identity)?, 1);

        let stray = rt.kernel("stray", || matrix.add(5, 3, Matrix::identity()))?;
        stray.launch(())?;
        assert_refused(rt.synchronise(), &["`stray`", &line("matrix.add"), "row 5 and column 3"]);
        Ok(())
    }

    fn an_unknown_may_have_any_dense_layout(rt: &Runtime) -> Result<()> {
        let (x, sparse) = rt.tree(|root| {
            let blocks = root.dense([2, 2]).dense([2, 3]).offset([-1, 5]);
            (blocks.place::<f64>("x"), root.pointer([4]).dense([4]).place::<f64>("sparse"))
        })?;
        let scale = rt.kernel("scale", |from: Field<f64>, to: Field<f64>| {
            parallel_over(x, |cell| to.set(cell, from.at(cell) * cell[1].cast::<f64>()));
        })?;
        let factors = Array1::linspace(5.0, 10.0, 6);
        let expected = Vec::from_iter(scramble(rt, x, 0)? / factors);
        Solver::conjugate_gradients(rt, x)?.solve(&scale, x, x)?;
        assert_close(&rt.read(x)?, &expected, 1e-9);
        assert_refused(Solver::bicgstab(rt, sparse), &["`sparse`", "must be dense"]);

        let empty = rt.field::<f64>("empty", [0])?;
        Solver::conjugate_gradients(rt, empty)?.solve(&SparseMatrix::new(rt, "A", 0, [])?, empty, empty)
    }

    fn a_solve_that_cannot_be_trusted_is_refused(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { k, b, x, loss, .. } = &Ring::<f64>::new(rt)?;
        let (mut solver, operator) = (Solver::conjugate_gradients(rt, x)?, ring.operator(0.3, 0.0));
        let outcome = solver.solve(&ring.operator(0.3, 1e-6), b, x);
        let error = assert_refused(outcome, &["`x`", &line("solver.solve")]);
        assert!(matches!(error, Error::NotSymmetric { .. }));
        let affine = |from, to| rt.copy(k, to).and_then(|()| operator.apply(from, to));
        assert_refused(solver.solve(&affine, b, x), &["symmetric linear"]);
        let peeking = |from, to| rt.read(from).and_then(|_| operator.apply(from, to));
        assert_refused(solver.solve(&peeking, b, x), &["a read on the host", "operator"]);
        assert_refused(solver.solve(&|from, to| rt.copy(to, from), b, x), &["must not write"]);
        assert_refused(solver.solve(&operator, loss, x), &["coordinates", "`loss`"]);
        assert_refused(SparseMatrix::<f64>::new(rt, "A", 3, [[0, 3]]), &["`A`", "[0, 3]"]);
        assert_refused(solver.solve(&SparseMatrix::new(rt, "A", 3, [])?, b, x), &["acts on [3]"]);
        #[cfg(feature = "direct")]
        {
            let (direct, zero) = (Solver::direct(rt, x)?, SparseMatrix::new(rt, "A", N, [])?);
            assert_refused(direct.solve(&operator, b, x), &["`SparseMatrix`"]);
            assert_refused(direct.solve(&zero, b, x), &["singular"]);
        }

        solver.max_iterations = 3;
        let error = assert_refused(solver.solve(&operator, b, x), &["after 3 iterations"]);
        assert!(matches!(error, Error::NotConverged { .. }));
        assert_eq!(rt.read(x)?, ArrayD::<f64>::zeros(vec![N]));
        // A constant is solved in one step, but the adjoint is no constant.
        rt.fill(b, 1.0)?;
        let tape = rt.record(&[&b], || solver.solve(&operator, b, x).and_then(|()| ring.measure.launch(())))?;
        assert_refused(tape.gradient(loss), &["adjoint solve", "does not converge"]);
        rt.set(b, 0, f64::NAN)?;
        assert_refused(solver.solve(&operator, b, x), &["NaN"]);
        solver.tolerance = f64::NAN;
        assert_refused(solver.solve(&operator, b, x), &["tolerance"]);
        assert_usable(rt)
    }

    fn what_an_operator_leaves_behind_has_no_derivative_to_use(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { b, x, loss, .. } = &Ring::<f64>::new(rt)?;
        let (solver, scratch) = (Solver::conjugate_gradients(rt, x)?, rt.field::<f64>("scratch", [N + 1])?);
        let double = rt.kernel("double", |from: Field<f64>, to: Field<f64>| {
            parallel(N, |i| scratch.set(i, 2.0 * from.at(i)));
            parallel(N, |i| to.set(i, scratch.at(i) + scratch.at(N)));
        })?;
        let twice = || solver.solve(&double, b, x).and_then(|()| solver.solve(&double, x, x));
        assert_consistent(rt, &[&b], loss, || twice().and_then(|()| ring.measure.launch(())))?;
        let reuse = sum_into(rt, loss, N, |i| scratch.at(i))?;
        let outcome = rt.record(&[&b], || twice().and_then(|()| reuse.launch(())));
        assert_refused(outcome, &["`double`", "`scratch`", "operator"]);

        let counting = |from, to| reuse.launch(()).and_then(|()| rt.copy(from, to));
        let tape = rt.record(&[&b], || solver.solve(&counting, b, x).and_then(|()| ring.measure.launch(())))?;
        assert_refused(tape.gradient(loss), &["`sum`", "`loss`", "operator"]);
        Ok(())
    }

    fn a_nan_that_nothing_uses_passes_through_a_solve_that_is_gone(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { b, x, loss, .. } = &Ring::<f64>::new(rt)?;
        let measure = sum_into(rt, loss, N, |i| select::<f64>(x.at(i).gt(0.0), x.at(i).sqrt(), 0.0))?;
        let rollout = || {
            Solver::conjugate_gradients(rt, x)?.solve(&ring.operator(3.0, 0.0), b, x)?;
            measure.launch(())
        };
        assert_consistent(rt, &[&b], loss, rollout)
    }
}

#[test]
fn a_constant_term_is_refused_though_the_right_side_is_zero() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let x = rt.field::<f32>("x", [1])?;
    let affine = rt.kernel("affine", |x: Field<f32>, to: Field<f32>| to.set(0, x.at(0) - 1.0))?;
    assert_refused(Solver::bicgstab(&rt, x)?.solve(&affine, x, x), &["constant term"]);
    Ok(())
}
