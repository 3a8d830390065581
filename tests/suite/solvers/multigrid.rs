//! Conjugate gradients on grids that are large enough for multigrid.

use costate::{
    ndarray::{ArrayD, IxDyn},
    prelude::*,
    solve::{Solver, Unknown},
};

use crate::support::*;

/// What lies past the ends of the grid.
#[derive(Clone, Copy, PartialEq)]
enum Beyond {
    Zeros,
    Nothing,
    OtherEnd,
}

/// Diffusion with the conductivities `k`, times `scale`. A cell that does not conduct has an empty row, and one
/// with a negative conductivity is held at its right-hand side.
struct Diffusion<T: Real> {
    k: Field<T>,
    b: Field<T>,
    x: Field<T>,
    operator: Kernel<(Field<T>, Field<T>)>,
}

impl<T: Real> Diffusion<T> {
    fn new<const D: usize>(
        rt: &Runtime,
        shape: [usize; D],
        (beyond, scale): (Beyond, [f64; D]),
        conductivity: impl Fn(&[f64]) -> f64,
    ) -> Result<Self> {
        let [k, b, x] = ["k", "b", "x"].map(|name| rt.field::<T>(name, shape).unwrap());
        let place =
            |at: IxDyn| Vec::from_iter((0..D).map(|a| (at[a] as f64 + 0.5) / shape[a] as f64));
        let conductivities =
            ArrayD::from_shape_fn(&shape[..], |at| T::of(conductivity(&place(at))));
        rt.write(k, &conductivities)?;
        // The load sums to zero over any region that is symmetric about the middle.
        let load = ArrayD::from_shape_fn(&shape[..], |at| T::of(place(at)[0] - 0.5));
        rt.write(b, &(load * conductivities.mapv(|k| T::of(f64::from(k != T::zero())))))?;
        let operator = rt.kernel("diffuse", |u: Field<T>, image: Field<T>| {
            parallel(shape, |at| {
                let (own, mut sum) = (k.at(at), Expr::<T>::zero());
                for (axis, step) in (0..D).flat_map(|axis| [(axis, -1), (axis, 1)]) {
                    let mut next = at;
                    next[axis] = (at[axis] + step).rem_euclid(shape[axis] as i32);
                    let is_inside = next[axis].eq(at[axis] + step) | (beyond == Beyond::OtherEnd);
                    let (other, is_held) = (k.at(next), k.at(next).lt(0.0));
                    let link = select::<T>(is_held, own, own.min(other));
                    let inner = link * (u.at(at) - select::<T>(is_held, 0.0, u.at(next)));
                    let outer = own * u.at(at) * f64::from(beyond == Beyond::Zeros);
                    sum += scale[axis] * select::<T>(is_inside, inner, outer);
                }
                image.set(at, select::<T>(own.lt(0.0), scale[0] * u.at(at), sum));
            });
        })?;
        Ok(Self { k, b, x, operator })
    }

    fn iterations(&self, rt: &Runtime) -> Result<usize> {
        checked_solve(rt, &self.operator, [self.b, self.x])
    }
}

/// Solves, checks the residual, and gives the iterations.
fn checked_solve<T: Real, E: Unknown<Scalar = T>>(
    rt: &Runtime,
    operator: &Kernel<(Field<E>, Field<E>)>,
    [b, x]: [Field<E>; 2],
) -> Result<usize> {
    let (solver, shape) = (Solver::conjugate_gradients(rt, x)?, rt.shape(&x)?);
    let image = rt.field::<E>("image", &shape[..shape.len() - E::SHAPE.len()])?;
    solver.solve(operator, b, x)?;
    operator.launch((x, image))?;
    let squares =
        |values: ArrayD<T>| values.iter().map(|value| value.as_f64().powi(2)).sum::<f64>();
    let residual = (squares(rt.read(image)? - rt.read(b)?) / squares(rt.read(b)?)).sqrt();
    assert!(residual < 1e5 * T::epsilon().as_f64() + 1e-8, "the residual is {residual}");
    Ok(solver.iterations())
}

fn radius(at: &[f64]) -> f64 {
    at.iter().map(|x| (x - 0.5).powi(2)).sum::<f64>().sqrt()
}

conformance! {
    fn a_solve_and_its_gradient_take_few_iterations(rt: &Runtime) -> Result<()> {
        if rt.device() == Device::interpreter() {
            return Ok(());
        }
        let wavy = |at: &[f64]| 1.0 + 0.5 * (40.0 * at[0]).sin() * (30.0 * at[1]).cos();
        let Diffusion { k, b, x, operator } = Diffusion::<f32>::new(rt, [100, 85], (Beyond::Zeros, [1.0; 2]), wavy)?;
        let (solver, loss) = (Solver::conjugate_gradients(rt, x)?, rt.field::<f32>("loss", [])?);
        let measure = rt.kernel("measure", || loss.set((), x.at((20, 30))))?;
        let tape = rt.record(&[&k], || solver.solve(&operator, b, x).and_then(|()| measure.launch(())))?;
        assert!(solver.iterations() < 25, "{:?}", solver.report());
        let gradient = tape.gradient(loss)?.read(k)?;
        assert!(solver.iterations() < 25, "{:?}", solver.report());
        // Scaling all conductivities divides the solution by the same.
        let along = (gradient.mapv(f64::from) * rt.read(k)?.mapv(f64::from)).sum();
        assert_close(&[-rt.get(loss, ())?], &[along], 1e-4);
        Ok(())
    }
}

#[cfg(feature = "cpu")]
mod on_the_cpu {
    use super::*;

    fn runtime() -> Runtime {
        Runtime::new(Device::cpu()).unwrap()
    }

    #[test]
    fn the_iterations_do_not_grow_with_the_grid() -> Result<()> {
        let rt = runtime();
        let on = |side| {
            Diffusion::<f64>::new(&rt, [side; 2], (Beyond::Zeros, [1.0; 2]), |_| 1.0)?
                .iterations(&rt)
        };
        let (small, large) = (on(128)?, on(512)?);
        assert!(small < 30 && large <= small + 4, "{small} and {large}");
        Ok(())
    }

    #[test]
    fn masks_jumps_signs_and_scales_carry_over_to_the_coarse_grids() -> Result<()> {
        let rt = runtime();
        let disc = |outside: f64| move |at: &[f64]| if radius(at) < 0.4 { 1.0 } else { outside };
        let cases = [
            (Beyond::Zeros, 1.0, -1.0),
            (Beyond::Nothing, -1.0, 0.0),
            (Beyond::Nothing, 1e-20, 1.0),
            (Beyond::Zeros, 1e20, 1e-2),
            (Beyond::Zeros, 1.0, 1e6),
        ];
        for (beyond, scale, outside) in cases {
            let problem =
                Diffusion::<f32>::new(&rt, [128; 2], (beyond, [scale; 2]), disc(outside))?;
            let iterations = problem.iterations(&rt)?;
            assert!(iterations < 30, "{iterations} with {outside} outside");
            assert!(outside != 0.0 || rt.get(problem.x, (12, 12))? == 0.0);
        }
        Ok(())
    }

    #[test]
    fn three_axes_and_vectors_have_it_too() -> Result<()> {
        let rt = runtime();
        let cube =
            Diffusion::<f32>::new(&rt, [48, 41, 44], (Beyond::Zeros, [1.0; 3]), |at| 1.0 + at[2])?;
        assert!(cube.iterations(&rt)? < 30);

        // A cantilever of springs along the edges and the diagonals, held at its first column.
        let shape = [160, 56];
        let (b, x) = (rt.field::<Vector<f64, 2>>("b", shape)?, rt.field("x", shape)?);
        rt.set(b, (159, 28), [0.0, 1.0])?;
        let springs =
            rt.kernel("springs", |u: Field<Vector<f64, 2>>, force: Field<Vector<f64, 2>>| {
                parallel(shape, |[i, j]| {
                    let mut sum = Vector::zero();
                    for [p, q] in (0..9).map(|k| [k / 3 - 1, k % 3 - 1]) {
                        let (next, along) = (
                            [(i + p).clamp(0, 159), (j + q).clamp(0, 55)],
                            vector::<f64, 2>([f64::from(p), f64::from(q)]),
                        );
                        let stretch =
                            along.dot(u.at([i, j]) - next[0].gt(0).cast::<f64>() * u.at(next));
                        sum +=
                            (next[0].eq(i + p) & next[1].eq(j + q)).cast::<f64>() * stretch * along;
                    }
                    force.set([i, j], select(i.gt(0), sum, u.at([i, j])));
                });
            })?;
        assert!(checked_solve(&rt, &springs, [b, x])? < 60);
        Ok(())
    }

    #[test]
    fn operators_that_it_does_not_suit_are_solved_without_it() -> Result<()> {
        let rt = runtime();
        for kind in [(Beyond::OtherEnd, [1.0; 2]), (Beyond::Zeros, [0.0, 1.0])] {
            let iterations =
                Diffusion::<f64>::new(&rt, [128; 2], kind, |at| 1.0 + at[1])?.iterations(&rt)?;
            assert!(iterations > 60);
        }
        Ok(())
    }
}
