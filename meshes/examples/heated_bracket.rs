//! Heat flow and linear elasticity on a Gmsh mesh that has the physical groups `left` and `right`. The left
//! side is cold and clamped; heat enters on the right, and a load pulls that side down.
//!
//! ```sh
//! cargo run --release --example heated_bracket -- bracket.msh 2 bracket.vtk    # elements of degree 2
//! ```

use costate::prelude::*;
use costate::solve::{Assembly, Solver};
use costate_meshes::{FunctionSpace, Mesh, Sample};

/// The Lamé parameters.
const MU: f64 = 1.0;
const LAMBDA: f64 = 1.5;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let usage = || Error::InvalidArgument("usage: heated_bracket MESH DEGREE OUTPUT".into());
    let [input, degree, output] = &arguments[..] else { return Err(usage()) };
    let (mesh, degree) = (Mesh::read(input)?, degree.parse().map_err(|_| usage())?);
    match mesh.kind().dimension() {
        2 => solve::<2>(&mesh, degree, output),
        _ => solve::<3>(&mesh, degree, output),
    }
}

fn solve<const D: usize>(mesh: &Mesh, degree: usize, output: &str) -> Result<()> {
    let rt = Runtime::new(Device::best())?;
    let space = FunctionSpace::<f64, D>::new(&rt, mesh, degree)?;
    let (left, nodes) = (mesh.group("left")?, space.nodes().len());
    let (inside, right) = (space.region(mesh)?, space.region(&mesh.group("right")?)?);

    let (heat, is_cold) = (space.field::<f64>("temperature")?, space.field::<f64>("is cold")?);
    let terms = [
        inside.weak_form::<Expr<f64>>(|_, u, v| u.gradient.dot(v.gradient) - v.value),
        right.weak_form::<Expr<f64>>(|_, _, v| -v.value),
    ];
    space.fill_on(&left, is_cold, 1.0)?;
    let mut solver = Solver::conjugate_gradients(&rt, heat)?;
    solver.set_fixed(is_cold, heat)?;
    solver.find_root(&Assembly::new(&rt, "conduction", nodes, terms)?, heat)?;

    let (u, is_held) = (space.field::<Vector<f64, D>>("displacement")?, space.field("is held")?);
    let terms = [
        inside.energy(|_, u: Sample<Vector<f64, D>, D>| {
            let strain = 0.5 * (u.gradient + u.gradient.transpose());
            MU * strain.norm_squared() + 0.5 * LAMBDA * strain.trace().squared()
        }),
        right.energy(|_, u: Sample<Vector<f64, D>, D>| 0.01 * u.value.y()),
    ];
    space.fill_on(&left, is_held, [1.0; D])?;
    let mut solver = Solver::conjugate_gradients(&rt, u)?;
    solver.set_fixed(is_held, u)?;
    solver.set_rigid_modes(space.positions())?;
    solver.minimise(&Assembly::new(&rt, "elasticity", nodes, terms)?, u)?;

    let (heat, u) = (space.read_at_vertices(heat)?, space.read_at_vertices(u)?);
    Ok(mesh.write_vtk(output, &[("temperature", heat.view()), ("displacement", u.view())], &[])?)
}
