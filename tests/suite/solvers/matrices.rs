//! Algebraic multigrid and fixed unknowns, on an elastic sheet; and matrices that are not definite.

use costate::{
    Graph, Inputs,
    ndarray::{Array2, ArrayD},
    prelude::*,
    solve::{Operator, Preconditioned, Solver, SparseMatrix},
};

use super::{N, Ring, methods};
use crate::support::*;

/// A lattice of springs along the sides and the diagonals of square cells. Its left side is held, and its right
/// side is pulled down.
struct Sheet<T: Real> {
    stiffness: Field<T>,
    load: Field<Vector<T, 2>>,
    held: Field<Vector<T, 2>>,
    x: Field<Vector<T, 2>>,
    matrix: SparseMatrix<Vector<T, 2>>,
    assemble: Kernel,
    solver: Solver<Vector<T, 2>>,
}

impl<T: Real> Sheet<T> {
    /// It is twice as long as it is high, and `stiffness` takes places in units of its height.
    fn new(rt: &Runtime, height: usize, stiffness: impl Fn(f64, f64) -> f64) -> Result<Self> {
        let (cells, nodes) = ([2 * height, height], (2 * height + 1) * (height + 1));
        let offsets = [0, 1, height + 1, height + 2];
        let firsts = (0..nodes - height - 1).filter(|node| node % (height + 1) < height);
        let entries =
            firsts.flat_map(|n| (0..16).map(move |k| [n + offsets[k / 4], n + offsets[k % 4]]));
        let matrix = SparseMatrix::new(rt, "K", nodes, entries)?;
        let middle = |index: usize| (index as f64 + 0.5) / height as f64;
        let values = Array2::from_shape_fn(cells, |(i, j)| T::of(stiffness(middle(i), middle(j))));
        let stiffness = rt.field::<T>("stiffness", cells)?;
        rt.write(stiffness, &values)?;
        let assemble = rt.kernel("assemble", || {
            parallel(cells, |[i, j]| {
                for (a, b) in (0..4).flat_map(|a| (0..a).map(move |b| (a, b))) {
                    let along = vector::<T, 2>(
                        [2, 1].map(|bit| (a / bit % 2) as f64 - (b / bit % 2) as f64),
                    );
                    let block = stiffness.at((i, j)) * along.outer(along);
                    let [a, b] = [a, b].map(|corner| i * (height + 1) + j + offsets[corner]);
                    for (row, column, sign) in
                        [(a, a, 1.0), (b, b, 1.0), (a, b, -1.0), (b, a, -1.0)]
                    {
                        matrix.add(row, column, block * sign);
                    }
                }
            });
        })?;
        let field = |name, value: &dyn Fn([usize; 2], usize) -> f64| {
            let place = |node| [node / (height + 1), node % (height + 1)];
            let field = rt.field::<Vector<T, 2>>(name, [nodes])?;
            let values =
                Array2::from_shape_fn((nodes, 2), |(node, axis)| T::of(value(place(node), axis)));
            rt.write(field, &values).map(|()| field)
        };
        let load = field("load", &|[i, _], axis| -f64::from(i == 2 * height && axis == 1))?;
        let (x, held) = (field("x", &|_, _| 0.0)?, field("held", &|[_, j], _| 0.01 * j as f64)?);
        let mut solver = Solver::conjugate_gradients(rt, x)?;
        solver.set_fixed(field("is held", &|[i, _], _| f64::from(i == 0))?, held)?;
        solver.set_rigid_modes(field("positions", &|place, axis| 1e3 + place[axis] as f64)?)?;
        Ok(Self { stiffness, load, held, x, matrix, assemble, solver })
    }

    fn solve(&self, rt: &Runtime) -> Result<()> {
        self.matrix.clear().and(self.assemble.launch(())).and(rt.fill(self.x, [0.0; 2]))?;
        self.solver.solve(&self.matrix, self.load, self.x)
    }

    /// The solution by Jacobi's preconditioner, and its iterations.
    fn plain_solution(&self, rt: &Runtime) -> Result<(ArrayD<T>, usize)> {
        let jacobi = |from, to| self.matrix.preconditioner().unwrap().apply(from, to);
        rt.fill(self.x, [0.0; 2])?;
        self.solver.solve(&Preconditioned(&self.matrix, &jacobi), self.load, self.x)?;
        Ok((rt.read(self.x)?, self.solver.iterations()))
    }
}

/// Two chords, two posts and a diagonal, in a void that is a billion times as soft.
fn truss(x: f64, y: f64) -> f64 {
    let distances = [y, 1.0 - y, 2.0 - x, (x - 1.0).abs(), (y - x % 1.0).abs()];
    if distances.iter().any(|&distance| distance < 0.08) { 2e11 } else { 200.0 }
}

fn difference<T: Real>(found: &ArrayD<T>, expected: &ArrayD<T>) -> f64 {
    ((found - expected).pow2().sum() / expected.pow2().sum()).as_f64().sqrt()
}

#[cfg(feature = "cpu")]
#[test]
fn the_iterations_on_a_truss_in_a_void_do_not_grow_with_the_mesh() -> Result<()> {
    let rt = Runtime::new(Device::cpu())?;
    let coarse = Sheet::<f64>::new(&rt, 24, truss)?;
    coarse.solve(&rt)?;
    let (few, x) = (coarse.solver.iterations(), rt.read(coarse.x)?);
    let (expected, many) = coarse.plain_solution(&rt)?;
    assert!(difference(&x, &expected) < 1e-9 && 10 * few < many, "{few} {many}");
    // The second sheet is long enough for a W-cycle.
    for height in [120, 160] {
        let fine = Sheet::<f64>::new(&rt, height, truss)?;
        fine.solve(&rt)?;
        assert!(fine.solver.iterations() < 2 * few, "{few} {:?}", fine.solver.report());
    }
    Ok(())
}

#[cfg(feature = "cpu")]
#[test]
fn multigrid_serves_single_precision_a_negative_matrix_and_a_graph() -> Result<()> {
    let rt = Runtime::new(Device::cpu())?;
    let sheet = Sheet::<f32>::new(&rt, 24, |x, _| -1e6 * (1.0 + x))?;
    let graph = rt.graph(|interface| interface.field("x", &sheet.x).and(sheet.solve(&rt)))?;
    sheet.solve(&rt)?;
    let (x, few) = (rt.read(sheet.x)?, sheet.solver.iterations());
    let (expected, many) = sheet.plain_solution(&rt)?;
    assert!(difference(&x, &expected) < 1e-3 && 5 * few < many, "{few} {many}");

    let folder = tempfile::tempdir().unwrap();
    graph.save(folder.path().join("sheet"), &[&sheet.stiffness, &sheet.load, &sheet.held])?;
    let opened = Graph::open(&rt, folder.path().join("sheet"))?;
    opened.run(&Inputs::new())?;
    assert_eq!(rt.read(opened.field::<Vec2>("x")?)?, x);
    Ok(())
}

#[cfg(feature = "cpu")]
#[test]
fn a_free_body_takes_few_iterations_at_any_stiffness() -> Result<()> {
    let (rt, height) = (Runtime::new(Device::cpu())?, 40);
    let mut sheet = Sheet::<f64>::new(&rt, height, |_, _| 1.0)?;
    let nodes = rt.shape(&sheet.x)?[0];
    let field = |value: &dyn Fn(f64, f64) -> [f64; 2]| {
        let at = |node| value((node / (height + 1)) as f64, (node % (height + 1)) as f64);
        let field = rt.field_like("motion", &sheet.x)?;
        rt.write(field, &Array2::from(Vec::from_iter((0..nodes).map(at)))).map(|()| field)
    };
    let motions = [field(&|_, _| [1.0, 0.0])?, field(&|_, _| [0.0, 1.0])?, field(&|x, y| [-y, x])?];
    sheet.solver = Solver::conjugate_gradients(&rt, sheet.x)?;
    sheet.solver.set_rigid_modes(field(&|x, y| [x, y])?)?;
    sheet.solver.set_null_space(&motions)?;
    // How the matrix rounds to `f32` differs from one to the next.
    for stiffness in (10..20).map(|k| 1e10 * f64::from(k)) {
        let layers = |(i, _)| stiffness * [1.0, 0.3][i % 2];
        rt.write(sheet.stiffness, &Array2::from_shape_fn((2 * height, height), layers))?;
        sheet.solve(&rt)?;
        assert!(sheet.solver.iterations() < 30, "{stiffness}: {:?}", sheet.solver.report());
    }
    Ok(())
}

#[cfg(feature = "cpu")]
#[test]
fn a_part_that_zeros_cut_off_may_float_under_multigrid() -> Result<()> {
    let (rt, nodes) = (Runtime::new(Device::cpu())?, 3000);
    let matrix = SparseMatrix::<f64>::new(
        &rt,
        "A",
        nodes,
        (1..nodes).flat_map(|i| [[i, i - 1], [i - 1, i]]),
    )?;
    let (b, x) = (rt.field::<f64>("b", [nodes])?, rt.field::<f64>("x", [nodes])?);
    let assemble = rt.kernel("assemble", || {
        matrix.add(0, 0, 1.0);
        parallel(1..nodes, |i| {
            let k = i.ne(2900).cast::<f64>();
            for (a, b, k) in [(i, i, k), (i - 1, i - 1, k), (i, i - 1, -k), (i - 1, i, -k)] {
                matrix.add(a, b, k);
            }
        });
    })?;
    assemble.launch(())?;
    [(9, 1.0), (2950, 1.0), (2960, -1.0)]
        .into_iter()
        .try_for_each(|(i, load)| rt.set(b, i, load))?;
    Solver::conjugate_gradients(&rt, x)?.solve(&matrix, b, x)?;
    assert_close(&[rt.get(x, 2000)?, rt.get(x, 2950)? - rt.get(x, 2960)?], &[10.0, 10.0], 1e-7);
    Ok(())
}

conformance! {
    fn derivatives_pass_through_multigrid_and_reach_fixed_values(rt: &Runtime) -> Result<()> {
        // The interpreter takes too long over a sheet that is large enough for multigrid.
        let is_large = rt.device() != Device::interpreter();
        let sheet = Sheet::<f64>::new(rt, if is_large { 23 } else { 2 }, |x, y| 1.0 + x * y)?;
        let loss = rt.field("loss", [])?;
        let measure = sum_into(rt, loss, 10, |i| sheet.x.at(i).norm_squared() + sheet.x.at(i).y())?;
        let rollout = || sheet.solve(rt).and(measure.launch(()));
        assert_consistent(rt, &[&sheet.stiffness, &sheet.load, &sheet.held], loss, rollout)?;
        assert!(sheet.solver.iterations() < 40, "{:?}", sheet.solver.report());
        Ok(())
    }

    fn each_method_keeps_the_fixed_unknowns_and_solves_for_the_rest(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { k, b, x, .. } = &Ring::<f64>::new(rt)?;
        let is_fixed = field_of(rt, "is fixed", &Vec::from_iter((0..N).map(|i| f64::from(i % 5 == 0))))?;
        let ((matrix, assemble), image) = (ring.matrix(rt, 0.0, 0.0)?, rt.field_like("image", &x)?);
        for method in methods().chain([Solver::minres as _, Solver::gmres as _]) {
            let mut solver = method(rt, x)?;
            solver.set_fixed(is_fixed, k)?;
            let solve = || matrix.clear().and(assemble.launch(())).and(solver.solve(&matrix, b, x));
            solve().and(matrix.apply(x, image))?;
            for i in 0..N {
                let [found, expected] = if i % 5 == 0 { [x, k] } else { [image, b] }.map(|f| rt.get(f, i));
                assert_close(&[found?], &[expected?], 1e-8);
            }
            ring.assert_derivatives(rt, solve)?;
        }
        Ok(())
    }

    fn minres_and_gmres_solve_what_is_not_definite(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { b, x, .. } = &Ring::<f64>::new(rt)?;
        for (solver, drift) in [(Solver::minres(rt, x)?, 0.0), (Solver::gmres(rt, x)?, 0.7)] {
            let operator = ring.operator(-1.7, drift);
            solver.solve(&operator, b, x)?;
            ring.assert_solved(rt, &operator)?;
            ring.assert_derivatives(rt, || solver.solve(&operator, b, x))?;
        }
        assert_refused(Solver::minres(rt, x)?.solve(&ring.operator(1.0, 0.7), b, x), &["symmetric"]);
        Ok(())
    }
}

/// Flow through a row of pipes, in SI units: the fluxes come first, and then the pressures, which have no diagonal.
#[cfg(feature = "cpu")]
#[test]
fn a_saddle_point_in_single_precision() -> Result<()> {
    let (rt, pipes) = (Runtime::new(Device::cpu())?, 40);
    let [b, x] = ["b", "x"].map(|name| rt.field::<f32>(name, [2 * pipes - 1]).unwrap());
    let darcy = rt.kernel("darcy", |x: Field<f32>, image: Field<f32>| {
        parallel(pipes, |i| image.set(i, 1e3 * x.at(i)));
        parallel(pipes - 1, |i| {
            image.add(i, x.at(i + pipes));
            image.add(i + 1, -x.at(i + pipes));
            image.add(i + pipes, x.at(i) - x.at(i + 1));
        });
    })?;
    rt.set(b, pipes + 9, 1e-3)?;
    for solver in [Solver::minres(&rt, x)?, Solver::gmres(&rt, x)?] {
        rt.fill(x, 0.0).and(solver.solve(&darcy, b, x))?;
        assert_close(&[1e3 * rt.get(x, 0)?, 1e3 * rt.get(x, pipes - 1)?], &[0.75, -0.25], 1e-3);
    }
    Ok(())
}
