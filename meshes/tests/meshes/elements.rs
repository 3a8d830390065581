//! Finite elements, against closed forms.

use approx::assert_relative_eq;
use costate::optim::check_gradient;
use costate::prelude::*;
use costate::solve::{Assembly, Solver};
use costate_meshes::{CellKind, CellKind::*, FunctionSpace, Mesh, QuadraturePoint, Region, Sample};

use crate::support::{assert_refused, back_ends, runtime};

fn integrate<const D: usize, const N: usize>(
    rt: &Runtime,
    region: &Region<f64, D>,
    integrands: impl Fn(&QuadraturePoint<f64, D>) -> [Expr<f64>; N],
) -> Result<Vec<f64>> {
    let sums = rt.field::<Vector<f64, N>>("sums", [])?;
    let add = || region.for_each_point(|at| sums.add((), at.weight * vector(integrands(at))));
    rt.kernel("integrate", add)?.launch(())?;
    Ok(rt.read(sums)?.into_iter().collect())
}

/// The unit square or cube, with cells that are not affine, and turned inside out.
fn warped(kind: CellKind, cells: usize) -> Result<Mesh> {
    let axes = kind.dimension();
    let grid = Mesh::grid(kind, &vec![cells; axes], &vec![1.0; axes])?;
    let bulge = |x: f64, other: f64| x + 0.3 * x * (1.0 - x) * (other - 0.3);
    Ok(grid.mapped(|[x, y, z]| [1.0 - bulge(x, y), bulge(y, x + z), bulge(z, x)])?)
}

#[test]
fn quadrature_is_exact_up_to_its_degree() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    for kind in [Line, Triangle, Quadrilateral, Tetrahedron, Hexahedron] {
        let axes = kind.dimension();
        let mesh = Mesh::grid(kind, &vec![1; axes], &vec![1.0; axes])?;
        let space = FunctionSpace::<f64, 3>::new(&rt, &mesh, 1)?;
        for degree in [0, 1, 2, 3, 4, 5, 6, 9] {
            let region = space.region_with_quadrature(&mesh, degree)?;
            let found = integrate(&rt, &region, |at| [at.position[axes - 1].powi(degree as i32)])?;
            assert_relative_eq!(found[0], 1.0 / (degree + 1) as f64, max_relative = 1e-14);
        }
    }
    Ok(())
}

/// The flux of the position through a boundary is the volume times the dimension, also if that is curved.
#[test]
fn normals_point_outwards_and_satisfy_the_divergence_theorem() -> Result<()> {
    fn check<const D: usize>(kind: CellKind) -> Result<()> {
        let (rt, mesh) = (Runtime::new(Device::interpreter())?, warped(kind, 2)?);
        let space = FunctionSpace::<f64, D>::new(&rt, &mesh, 2)?;
        let x = space.positions();
        let swell = || {
            parallel_over(x, |node| {
                x.set(node, x.at(node) * (1.0 + 0.2 * x.at(node).norm_squared()))
            })
        };
        rt.kernel("swell", swell)?.launch(())?;
        let (inside, boundary) = (space.region(&mesh)?, space.region(&mesh.boundary())?);
        let volume = integrate(&rt, &inside, |at| [at.sample(x).gradient.trace()])?[0];
        let flux = integrate(&rt, &boundary, |at| [at.position.dot(at.normal)])?[0];
        assert!(volume > 1.2 * D as f64);
        assert_relative_eq!(flux, volume, max_relative = 1e-12);
        Ok(())
    }
    [Triangle, Quadrilateral].into_iter().try_for_each(check::<2>)?;
    [Tetrahedron, Hexahedron].into_iter().try_for_each(check::<3>)
}

/// A quarter of a disc as one triangle of the second order, whose arc is a parabola.
#[test]
fn a_file_of_the_second_order_gives_curved_elements() -> Result<()> {
    let file = "$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n6\n1 0.5 0 0\n2 0.75 0.75 0\n3 0 0.5 0\n\
                4 0 0 0\n5 1 0 0\n6 0 1 0\n$EndNodes\n$Elements\n1\n1 9 0 4 5 6 1 2 3\n$EndElements\n";
    let (rt, mesh) = (Runtime::new(Device::interpreter())?, Mesh::parse(file.as_bytes())?);
    for (degree, area) in [(1, 0.5), (2, 0.5 + 1.0 / 3.0)] {
        let space = FunctionSpace::<f64, 2>::new(&rt, &mesh, degree)?;
        assert_relative_eq!(
            integrate(&rt, &space.region(&mesh)?, |_| [1.0.into()])?[0],
            area,
            epsilon = 1e-14
        );
    }
    Ok(())
}

/// The top of a box is a dome, `z = 1 + x (1 - x) + y (1 - y)`, which the 20 nodes of its hexahedron hold exactly.
#[test]
fn a_serendipity_element_keeps_its_curved_faces() -> Result<()> {
    let places = "000 200 220 020 002 202 222 022 100 010 001 210 201 120 221 021 102 012 212 122";
    let dome = |[x, y, z]: [f64; 3]| [x, y, z * (1.0 + x * (1.0 - x) + y * (1.0 - y))];
    let (mut nodes, mut tags) = (String::new(), String::new());
    for (tag, place) in (1..).zip(places.split(' ')) {
        let [x, y, z] = dome([0, 1, 2].map(|axis| f64::from(place.as_bytes()[axis] - b'0') / 2.0));
        nodes += &format!("{tag} {x} {y} {z}\n");
        tags += &format!(" {tag}");
    }
    let file = format!(
        "$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n20\n{nodes}$EndNodes\n$Elements\n1\n1 17 0{tags}\n$EndElements"
    );
    let (rt, mesh) = (Runtime::new(Device::interpreter())?, Mesh::parse(file.as_bytes())?);
    let space = FunctionSpace::<f64, 3>::new(&rt, &mesh, 2)?;
    let volume = integrate(&rt, &space.region(&mesh)?, |_| [1.0.into()])?[0];
    assert_relative_eq!(volume, 4.0 / 3.0, epsilon = 1e-14);
    Ok(())
}

#[test]
fn the_ends_of_a_line_face_outwards_and_a_flat_shell_keeps_its_side() -> Result<()> {
    let (rt, line) = (Runtime::new(Device::interpreter())?, warped(Line, 3)?);
    let space = FunctionSpace::<f64, 1>::new(&rt, &line, 2)?;
    let ends = space.region(&line.boundary())?;
    assert_eq!(integrate(&rt, &ends, |at| [at.normal[0], at.position.dot(at.normal)])?, [0.0, 1.0]);

    let clockwise = warped(Triangle, 1)?;
    let shell = FunctionSpace::<f64, 3>::new(&rt, &clockwise, 1)?;
    assert_relative_eq!(integrate(&rt, &shell.region(&clockwise)?, |at| [at.normal.z()])?[0], -1.0);
    Ok(())
}

/// The errors of the value and of the gradient, for Poisson's equation with the solution `exp(x) cos(2y)`.
fn poisson_errors<const D: usize>(mesh: &Mesh, degree: usize) -> Result<Vec<f64>> {
    let rt = runtime();
    let space = FunctionSpace::<f64, D>::new(&rt, mesh, degree)?;
    let exact = |x: Vector<f64, D>| x[0].exp() * (2.0 * x[1]).cos();
    let (inside, boundary) = (space.region(mesh)?, space.region(&mesh.boundary())?);
    let terms = [
        inside.weak_form::<Expr<f64>>(|at, u, v| {
            u.gradient.dot(v.gradient) - 3.0 * exact(at.position) * v.value
        }),
        boundary.weak_form::<Expr<f64>>(|at, u, v| {
            (u.value - exact(at.position) - gradient(at.position, exact).dot(at.normal)) * v.value
        }),
    ];
    let (u, system) =
        (space.field::<f64>("u")?, Assembly::new(&rt, "Poisson", space.nodes().len(), terms)?);
    Solver::conjugate_gradients(&rt, u)?.find_root(&system, u)?;
    integrate(&rt, &space.region_with_quadrature(mesh, 2 * degree + 2)?, |at| {
        let (u, slope) = (at.sample(u), gradient(at.position, exact));
        [(u.value - exact(at.position)).squared(), (u.gradient - slope).norm_squared()]
    })
}

/// The same for linear elasticity with μ = λ = 1, and a displacement that is given on the boundary.
fn elasticity_errors<const D: usize>(mesh: &Mesh, degree: usize) -> Result<Vec<f64>> {
    let rt = runtime();
    let space = FunctionSpace::<f64, D>::new(&rt, mesh, degree)?;
    // The gradient of a harmonic function is in balance without a load.
    let exact = |x: Vector<f64, D>| gradient(x, |x| x[0].exp() * x[1].cos());
    let strain_energy = space.region(mesh)?.energy(|_, u: Sample<Vector<f64, D>, D>| {
        0.25 * (u.gradient + u.gradient.transpose()).norm_squared()
            + 0.5 * u.gradient.trace().squared()
    });
    let (u, held, is_held) = (space.field("u")?, space.field("held")?, space.field("is held")?);
    let x = space.positions();
    rt.kernel("hold", || parallel_over(x, |node| Field::set(held, node, exact(x.at(node)))))?
        .launch(())?;
    space.fill_on(&mesh.boundary(), is_held, [1.0; D])?;
    let mut solver = Solver::<Vector<f64, D>>::conjugate_gradients(&rt, u)?;
    solver.set_fixed(is_held, held)?;
    solver.minimise(&Assembly::new(&rt, "elasticity", space.nodes().len(), [strain_energy])?, u)?;
    integrate(&rt, &space.region_with_quadrature(mesh, 2 * degree + 2)?, |at| {
        let (u, slope) = (at.sample(u), gradient(at.position, |x| exact(x)[0]));
        [(u.value - exact(at.position)).norm_squared(), (u.gradient.row(0) - slope).norm_squared()]
    })
}

fn assert_orders(
    errors: fn(&Mesh, usize) -> Result<Vec<f64>>,
    kind: CellKind,
    degree: usize,
) -> Result<()> {
    let cells = if kind.dimension() == 2 { 12 } else { 8 / degree };
    let (coarse, fine) =
        (errors(&warped(kind, cells)?, degree)?, errors(&warped(kind, 2 * cells)?, degree)?);
    let orders = [0, 1].map(|k| 0.5 * (coarse[k] / fine[k]).log2());
    println!("{kind:?} of degree {degree}: {orders:.2?}");
    assert_relative_eq!(orders[..], [degree as f64 + 1.0, degree as f64], epsilon = 0.15);
    Ok(())
}

#[test]
fn errors_fall_at_the_orders_of_theory() -> Result<()> {
    assert_orders(poisson_errors::<2>, Triangle, 2)?;
    assert_orders(poisson_errors::<3>, Hexahedron, 1)?;
    assert_orders(elasticity_errors::<2>, Quadrilateral, 2)?;
    assert_orders(elasticity_errors::<3>, Tetrahedron, 1)
}

#[test]
#[ignore = "it compiles the kernels of 16 problems at two sizes"]
fn errors_fall_at_the_orders_of_theory_for_every_element() -> Result<()> {
    for (kind, degree) in [Triangle, Quadrilateral, Tetrahedron, Hexahedron]
        .map(|kind| [(kind, 1), (kind, 2)])
        .concat()
    {
        let is_plane = kind.dimension() == 2;
        assert_orders(
            if is_plane { poisson_errors::<2> } else { poisson_errors::<3> },
            kind,
            degree,
        )?;
        assert_orders(
            if is_plane { elasticity_errors::<2> } else { elasticity_errors::<3> },
            kind,
            degree,
        )?;
    }
    Ok(())
}

/// A cantilever of a material that stiffens, under a pressure. Its first vertex belongs to no cell.
fn check_cantilever(rt: &Runtime, kind: CellKind, degree: usize) -> Result<()> {
    type Pair = Vector<f64, 2>;
    let mesh = warped(kind, 2)?.filter(|cell| cell > usize::from(kind == Triangle));
    let space = FunctionSpace::<f64, 2>::new(rt, &mesh, degree)?;
    let (stiffness, pressure) =
        (rt.field::<f64>("stiffness", [mesh.cells().len()])?, rt.field::<f64>("pressure", [])?);
    let (inside, top) =
        (space.region(&mesh)?, space.region(&mesh.boundary().within(|[_, y, _]| y > 0.99))?);
    let terms = [
        inside.energy(|at, u: Sample<Pair, 2>| {
            let square = (u.gradient + u.gradient.transpose()).norm_squared();
            stiffness.at(at.cell) * (square + square.squared())
        }),
        top.energy(|at, u: Sample<Pair, 2>| pressure.at(()) * at.normal.dot(u.value)),
    ];
    let (u, is_held, loss) =
        (space.field::<Pair>("u")?, space.field("is held")?, rt.field::<f64>("loss", [])?);
    space.fill_on(&mesh.boundary().within(|[x, ..]| x < 0.01), is_held, [1.0; 2])?;
    let (energy, mut solver) = (
        Assembly::new(rt, "beam", space.nodes().len(), terms)?,
        Solver::conjugate_gradients(rt, u)?,
    );
    solver.set_fixed(is_held, u)?;
    let measure = rt.kernel("measure", || {
        inside.for_each_point(|at| loss.add((), at.weight * at.sample(u).gradient.norm_squared()));
    })?;

    rt.fill(stiffness, 2.0)?;
    rt.fill(pressure, 0.7)?;
    let rollout = || solver.minimise(&energy, u).and_then(|()| measure.launch(()));
    let check = check_gradient(rt, &[&stiffness, &pressure, &space.positions()], loss, rollout)?;
    assert!(check.error() < 1e-6 && check.reverse[0].abs() > 1e-3, "{:?}\n{check}", rt.device());
    Ok(())
}

#[test]
fn gradients_by_material_load_and_shape_hold_on_every_back_end() -> Result<()> {
    back_ends().iter().try_for_each(|rt| check_cantilever(rt, Triangle, 1))?;
    check_cantilever(&runtime(), Quadrilateral, 2)
}

#[test]
fn misuse_is_refused() -> Result<()> {
    let (rt, mesh) = (Runtime::new(Device::interpreter())?, warped(Triangle, 2)?);
    assert_refused(FunctionSpace::<f64, 2>::new(&rt, &mesh, 3), "the degree 1 or 2, not 3");
    assert_refused(
        FunctionSpace::<f64, 2>::new(&rt, &warped(Hexahedron, 1)?, 1),
        "first 2 coordinates",
    );
    let distant = mesh.mapped(|[x, y, z]| [x + 1e6, y, z])?;
    assert_refused(FunctionSpace::<f32, 2>::new(&rt, &distant, 1), "far from the origin");
    FunctionSpace::<f64, 2>::new(&rt, &distant, 1)?;
    let sliver = Mesh::surface(vec![[0.0; 3], [1.0; 3], [2.0; 3]], [[0, 1, 2]])?;
    assert_refused(
        FunctionSpace::<f64, 3>::new(&rt, &sliver, 1),
        "cell 0: the cell at [1.0, 1.0, 1.0] has no area",
    );

    let space = FunctionSpace::<f64, 2>::new(&rt, &mesh, 1)?;
    assert_refused(space.region(&mesh.within(|_| false)), "has no cells");
    assert_refused(space.region(&warped(Quadrilateral, 2)?), "cell 0 of the part is no cell");
    let (inside, u, long) =
        (space.region(&mesh)?, space.field::<f64>("u")?, rt.field::<f64>("long", [10])?);
    assert_refused(
        integrate(&rt, &inside, |at| [at.sample(long).value]),
        "10 elements is sampled on a space of 9",
    );
    let careless = inside.weak_form::<Expr<f64>>(|_, u, v| u.value * v.value - 1.0);
    let outcome = Solver::conjugate_gradients(&rt, u)?
        .find_root(&Assembly::new(&rt, "form", 9, [careless])?, u);
    assert_refused(outcome, "a term without the test function");
    rt.set(space.positions(), 4, [3.0, 3.0])?;
    assert_refused(integrate(&rt, &inside, |_| [1.0.into()]), "turned inside out");
    Ok(())
}
