//! Minima of energies and roots of residuals, with Jacobians that are assembled.

use costate::{
    Graph, Inputs,
    ndarray::Array2,
    physics::{Lame, Material},
    prelude::*,
    solve::{Assembly, Operator, Solver, Term},
};

use super::{N, Ring, methods};
use crate::support::*;

fn links() -> impl Iterator<Item = [usize; 2]> {
    (0..N).map(|i| [i, (i + 1) % N])
}

/// Springs around the ring, and at each node a well with a hump in its middle.
fn wells<T: Real>(rt: &Runtime, ring: &Ring<T>) -> Result<Assembly<T>> {
    let springs = Term::<T>::energy(links(), |i, [a, b]| 0.1 * ring.k.at(i).exp() * (a - b).cosh());
    let wells = Term::<T>::nodal_energy(|i, x| (x * x - 1.0).squared() - 0.2 * ring.b.at(i) * x);
    Assembly::new(rt, "wells", N, [springs, wells])
}

conformance! {
    fn a_minimum_is_found_from_a_maximum_and_is_right_to_second_order(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { k, x, .. } = &Ring::<f64>::new(rt)?;
        let (energy, mut solver) = (wells(rt, ring)?, Solver::conjugate_gradients(rt, x)?);
        solver.set_fixed(field_of(rt, "is fixed", &Vec::from_iter((0..N).map(|i| f64::from(i == 3))))?, k)?;
        solver.minimise(&energy, x)?;
        let slopes = rt.field_like("slopes", &x)?;
        energy.apply(x, slopes)?;
        assert_eq!(rt.get(x, 3)?, rt.get(k, 3)?);
        for i in (0..N).filter(|&i| i != 3) {
            assert!(rt.get(slopes, i)?.abs() < 1e-9 && rt.get(x, i)?.abs() > 0.6, "{}", rt.read(x)?);
        }
        ring.assert_derivatives(rt, || solver.minimise(&energy, x))
    }

    fn an_assembled_jacobian_need_not_be_symmetric(rt: &Runtime) -> Result<()> {
        let ring @ &Ring { k, b, x, .. } = &Ring::<f64>::new(rt)?;
        let residual = Term::<f64>::residual(links(), |i, [own, next]| {
            let flux = k.at(i).exp() * (own.sinh() - 0.3 * next);
            [flux + own - b.at(i), -flux]
        });
        let system = Assembly::new(rt, "drift", N, [residual])?;
        for method in methods().skip(1).chain([Solver::gmres as _]) {
            let solver = method(rt, x)?;
            ring.assert_derivatives(rt, || solver.find_root(&system, x))?;
        }
        let solver = Solver::conjugate_gradients(rt, x)?;
        assert_refused(solver.find_root(&system, x), &["symmetric"]);
        assert_refused(solver.minimise(&system, x), &["no energy"]);
        Ok(())
    }
}

#[test]
fn a_jacobian_that_is_wrong_changes_no_derivative() -> Result<()> {
    let rt = &Runtime::new(Device::interpreter())?;
    let ring @ &Ring { k, b, x, .. } = &Ring::<f64>::new(rt)?;
    let term = Term::<f64>::from_kernels(
        [],
        |x, to| parallel(N, |i| to.add(i, k.at(i).exp() * x.at(i).sinh() - b.at(i))),
        |x, matrix| parallel(N, |i| matrix.add(i, i, 1.05 * k.at(i).exp() * x.at(i).cosh())),
    );
    let (system, solver) = (Assembly::new(rt, "rough", N, [term])?, Solver::bicgstab(rt, x)?);
    ring.assert_derivatives(rt, || solver.find_root(&system, x))
}

#[test]
fn a_barrier_is_not_crossed_and_an_energy_without_a_minimum_is_refused() -> Result<()> {
    let rt = &Runtime::new(Device::interpreter())?;
    let x = field_of(rt, "x", &[1.0f32])?;
    let solver = Solver::conjugate_gradients(rt, x)?;
    let minimise = |energy: fn(Expr<f32>) -> Expr<f32>| {
        let energy = Assembly::new(rt, "energy", 1, [Term::<f32>::nodal_energy(|_, x| energy(x))])?;
        rt.fill(x, 1.0).and(solver.minimise(&energy, x)).and(rt.get(x, 0))
    };
    // The slope is zero at -1 too, which is where Newton's first step leads.
    assert_close(
        &[1e4 * minimise(|x| 0.5 * (x + 1.0).squared() - 1e-4 * x.ln())?],
        &[0.9999],
        1e-4,
    );
    assert_refused(minimise(|x| -x.squared()), &["Newton"]);
    assert_refused(minimise(|x| x), &["Newton"]);
    let outside = Term::<f32>::energy([[0, 1]], |_, [a, b]| a * b);
    assert_refused(Assembly::new(rt, "energy", 1, [outside]), &["node 1"]);
    Ok(())
}

#[test]
fn a_huge_step_from_near_an_inflection_does_not_leave_the_well() -> Result<()> {
    let rt = &Runtime::new(Device::interpreter())?;
    let x = rt.field::<f64>("x", [1])?;
    let solver = Solver::conjugate_gradients(rt, x)?;
    let gaussian = Term::<f64>::nodal_energy(|_, x| -(-x * x).exp());
    for (start, well) in [(0.7, gaussian), (1.35, Term::<f64>::nodal_energy(|_, x| -x.cos()))] {
        let energy = Assembly::new(rt, "well", 1, [well])?;
        rt.fill(x, start).and(solver.minimise(&energy, x))?;
        assert!(rt.get(x, 0)?.abs() < 1e-8, "{start} leads to {}", rt.read(x)?);
    }
    Ok(())
}

#[test]
fn a_minimisation_ends_when_its_linear_solves_keep_running_out() -> Result<()> {
    let rt = &Runtime::new(Device::interpreter())?;
    let x = rt.field::<f64>("x", [40])?;
    let springs = Term::<f64>::energy((0..39).map(|i| [i, i + 1]), |_, [a, b]| (a - b).squared());
    let load = Term::<f64>::nodal_energy(|i, x| select::<f64>(i.eq(0), x, 0.0));
    let unsupported = Assembly::new(rt, "chain", 40, [springs, load])?;
    let mut solver = Solver::conjugate_gradients(rt, x)?;
    solver.max_iterations = 20;
    assert_refused(solver.minimise(&unsupported, x), &["rigid motion"]);
    Ok(())
}

#[test]
fn a_linear_assembly_is_solved_with_its_matrix_and_any_other_is_refused() -> Result<()> {
    let rt = &Runtime::new(Device::interpreter())?;
    let ring @ &Ring { k, b, x, .. } = &Ring::<f64>::new(rt)?;
    let springs = |i, [p, q]: [Expr<f64>; 2]| k.at(i).exp() * (p - q).squared() + p * p;
    let linear = Assembly::new(rt, "springs", N, [Term::<f64>::energy(links(), springs)])?;
    let curved = Assembly::new(rt, "curved", N, [Term::<f64>::nodal_energy(|_, x| x.cosh())])?;
    let solvers = [
        Solver::conjugate_gradients(rt, x)?,
        Solver::gmres(rt, x)?,
        #[cfg(feature = "direct")]
        Solver::direct(rt, x)?,
    ];
    for solver in solvers {
        ring.assert_derivatives(rt, || solver.solve(&linear, b, x))?;
        assert_refused(solver.solve(&curved, b, x), &[]);
    }
    Ok(())
}

#[test]
fn a_graph_saves_a_minimisation() -> Result<()> {
    let rt = &Runtime::new(Device::interpreter())?;
    let ring = Ring::<f32>::new(rt)?;
    let (energy, solver) = (wells(rt, &ring)?, Solver::conjugate_gradients(rt, ring.x)?);
    let graph =
        rt.graph(|interface| interface.field("x", &ring.x).and(solver.minimise(&energy, ring.x)))?;
    let folder = tempfile::tempdir().unwrap();
    graph.save(folder.path().join("wells"), &[&ring.k, &ring.b])?;
    let opened = Graph::open(rt, folder.path().join("wells"))?;
    opened.run(&Inputs::new()).and(solver.minimise(&energy, ring.x))?;
    assert_eq!(rt.read(opened.field::<f32>("x")?)?, rt.read(ring.x)?);
    Ok(())
}

type Positions<T> = Field<Vector<T, 3>>;

/// A step of implicit Euler in which a cube of soft rubber, 0.2 m wide, hits a sloping floor at 3 m/s.
fn soft_cube<T: Real>(rt: &Runtime) -> Result<(Assembly<Vector<T, 3>>, Positions<T>)> {
    const SIDE: usize = 7;
    let (nodes, strides, dt) = (SIDE.pow(3), [SIDE * SIDE, SIDE, 1], 1.0 / 30.0);
    let place = |node: usize, axis: usize| node / strides[axis] % SIDE;
    let start =
        Array2::from_shape_fn((nodes, 3), |(i, axis)| T::of(0.2 * place(i, axis) as f64 / 6.0));
    let [rest, x] = ["rest", "x"].map(|name| rt.field::<Vector<T, 3>>(name, [nodes]).unwrap());
    rt.write(rest, &start).and(rt.write(x, &start))?;
    let paths =
        [[0, 1], [0, 2], [1, 0], [1, 2], [2, 0], [2, 1]].map(|axes| axes.map(|axis| strides[axis]));
    let firsts = (0..nodes).filter(|&node| (0..3).all(|axis| place(node, axis) < SIDE - 1));
    let cells =
        Vec::from_iter(firsts.flat_map(|i| paths.map(|[a, b]| [i, i + a, i + a + b, i + 57])));
    let corners = rt.field::<Vector<i32, 4>>("corners", [cells.len()])?;
    rt.write(corners, &Array2::from(cells.clone()).mapv(|node| node as i32))?;

    let edges = |x: [Vector<T, 3>; 4]| Matrix::from_columns([1, 2, 3].map(|k| x[k] - x[0]));
    let strain = Term::<Vector<T, 3>>::energy(cells, |cell, x| {
        let at_rest = edges(corners.at(cell).entries().map(|node| rest.at(node)));
        let rubber = Material::StableNeoHookean(Lame::from_young(2e3, 0.4));
        rubber.energy(edges(x) * at_rest.inverse()) * at_rest.determinant().abs() / 6.0
    });
    let inertia_and_floor = Term::<Vector<T, 3>>::nodal_energy(|i, x| {
        let lag = x - rest.at(i) + vector::<T, 3>([0.0, 3.0 * dt, 0.0]);
        4.0 / (nodes as f64 * dt * dt) * lag.norm_squared()
            + 1e6 / 49.0 * (x.y() + 0.3 * x.x()).min(0.0).squared()
    });
    Ok((Assembly::new(rt, "cube", nodes, [strain, inertia_and_floor])?, x))
}

#[cfg(feature = "cpu")]
#[test]
fn a_soft_cube_that_hits_a_floor_has_its_root_found_in_every_way() -> Result<()> {
    let rt = &Runtime::new(Device::cpu())?;
    let (cube, x) = soft_cube::<f64>(rt)?;
    let (start, solver, slopes) =
        (rt.read(x)?, Solver::conjugate_gradients(rt, x)?, rt.field_like("slopes", &x)?);
    solver.minimise(&cube, x).and(cube.apply(x, slopes))?;
    assert!(rt.read(slopes)?.iter().all(|slope| slope.abs() < 1e-8));
    let expected = contents(rt, x)?;

    let without_matrix = |from, to| cube.apply(from, to);
    rt.write(x, &start).and(solver.find_root(&cube, x))?;
    assert_close(&rt.read(x)?, &expected, 1e-8);
    rt.write(x, &start).and(solver.find_root(&without_matrix, x))?;
    assert_close(&rt.read(x)?, &expected, 1e-8);

    let (cube, x) = soft_cube::<f32>(rt)?;
    Solver::conjugate_gradients(rt, x)?.minimise(&cube, x)?;
    assert_close(&rt.read(x)?, &expected, 1e-4);
    Ok(())
}
