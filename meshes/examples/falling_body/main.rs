//! Finds the stiffness of a soft body from where its nodes are after it has fallen on a mesh.
//!
//! ```sh
//! cargo run --release --example falling_body                           # a block, on a tilted box
//! cargo run --release --example falling_body -- body.msh ground.stl    # in metres, with y upwards
//! ```

mod body;

use std::ops::ControlFlow;

use costate::optim::{Minimiser, Objective};
use costate::prelude::*;
use costate_meshes::{Bvh, CellKind, Mesh};

use body::Body;

const STEPS: usize = 12;
/// Young's modulus, in pascals.
const TRUTH: f32 = 5e4;
const GUESS: f32 = 2e5;

fn main() -> Result<()> {
    let mut files = std::env::args().skip(1);
    let mesh = match files.next() {
        Some(path) => Mesh::read(path)?,
        None => Mesh::grid(CellKind::Tetrahedron, &[8, 6, 6], &[0.2, 0.15, 0.15])?,
    };
    let ground = match files.next() {
        Some(path) => Mesh::read(path)?,
        None => Mesh::grid(CellKind::Hexahedron, &[1; 3], &[2.0, 1.0, 2.0])?
            .mapped(|[x, y, z]| [x - 1.0, y - 0.2 * x - 0.81, z - 1.0])?,
    };

    let rt = Runtime::new(Device::best())?;
    let bvh = Bvh::new(&rt, &ground, ground.positions(&rt, "ground")?)?;
    let body = Body::new(&rt, &mesh, |point| bvh.signed_distance(point))?;
    let fall = || {
        body.reset.launch([0.0, -1.0, 0.0])?;
        (0..STEPS).try_for_each(|_| body.advance())
    };

    let (u, observed) = (body.displacement, body.space.field::<Vec3>("observed")?);
    rt.fill(body.log_stiffness, TRUTH.ln())?;
    fall()?;
    rt.copy(u, observed)?;

    let (loss, nodes) = (rt.field::<f32>("loss", [])?, body.space.nodes().len());
    let compare = rt.kernel("compare", || {
        loss.set((), 0.0);
        parallel_over(u, |node| {
            loss.add((), (u.at(node) - observed.at(node)).norm_squared() / nodes)
        });
    })?;
    rt.fill(body.log_stiffness, GUESS.ln())?;
    let rollout = || fall().and_then(|()| compare.launch(()));
    let mut minimiser =
        Minimiser::lbfgs(Objective::new(&rt, &[&body.log_stiffness], loss, rollout)?);
    minimiser.first_step = Some(0.5);
    minimiser.run(20, |progress| {
        let (stiffness, error) = (rt.get(body.log_stiffness, ())?.exp(), progress.loss.sqrt());
        println!("{stiffness:8.0} Pa: the nodes are off by {error:.1e} m");
        Ok(if error < 1e-5 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    println!("{TRUTH:8.0} Pa is the truth");

    fall()?;
    Ok(mesh.write_vtk("falling_body.vtk", &[("displacement", rt.read(u)?.view())], &[])?)
}
