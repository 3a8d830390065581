//! Times a loss and its gradient: `cargo bench --bench meshes -- [DEVICE] [CASE...] [--profile]`.
//! `benches/peers/meshes_with_warp.py` has the same cases in Warp.

#[path = "../examples/falling_body/body.rs"]
mod body;

use std::{f64::consts::TAU, time::Instant};

use costate::{physics::SignedDistance, prelude::*};
use costate_meshes::{Bvh, CellKind, Mesh};

const QUERIES: usize = 1_000_000;
const STEPS: usize = 10;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let rt = Runtime::new(arguments.next().map_or(Ok(Device::best()), |name| name.parse())?)?;
    let cases = Vec::from_iter(arguments);
    let is_wanted = |case: &str| cases.is_empty() || cases.iter().any(|name| name == case);
    for case in ["closest", "signed", "rays"].into_iter().filter(|case| is_wanted(case)) {
        queries(&rt, case)?;
    }
    if is_wanted("rollout") { rollout(&rt) } else { Ok(()) }
}

/// Prints the better of two runs after a first, the loss, and the norm of each parameter's gradient.
fn time<A: Element<Scalar = f32>, B: Element<Scalar = f32>>(
    rt: &Runtime,
    case: &str,
    (first, second): (Field<A>, Field<B>),
    loss: Field<f32>,
    rollout: impl Fn() -> Result<()>,
) -> Result<()> {
    let evaluate = || rt.record(&[&first, &second], &rollout)?.gradient(loss);
    let (gradient, mut best) = (evaluate()?, f64::INFINITY);
    let norms = [gradient.read(first)?, gradient.read(second)?].map(|g| g.pow2().sum().sqrt());
    for _ in 0..2 {
        let start = Instant::now();
        evaluate().and_then(|_| rt.synchronise())?;
        best = best.min(start.elapsed().as_secs_f64());
    }
    println!("{case}: {best:.4} s, loss {:e}, gradients {norms:?}", rt.get(loss, ())?);
    if std::env::args().any(|argument| argument == "--profile") {
        println!("{}", rt.profile(|| evaluate().map(drop))?);
    }
    Ok(())
}

/// A bent and bumpy torus of 65,536 triangles.
fn torus() -> Result<Mesh> {
    let (n, m) = (256, 128);
    let vertex = |k: usize| {
        let (a, b) = (TAU * (k / m) as f64 / n as f64, TAU * (k % m) as f64 / m as f64);
        let tube = 0.25 + 0.05 * (5.0 * a).sin() * (3.0 * b).cos();
        let ring = 0.6 + tube * b.cos();
        [ring * a.cos(), tube * b.sin() + 0.15 * (3.0 * a).sin(), ring * a.sin()]
    };
    let face =
        |k: usize| [(0, 0), (0, 1), (1, 1), (1, 0)].map(|(i, j)| (k / m + i) % n * m + (k + j) % m);
    Ok(Mesh::surface((0..n * m).map(vertex).collect(), (0..n * m).map(face))?)
}

/// The points fill the torus's box in no order. The gradient is by them and by the vertices.
fn queries(rt: &Runtime, case: &str) -> Result<()> {
    let scatter = |k: usize| {
        let steps = [0.819_172_513_4, 0.671_043_606_7, 0.549_700_477_9];
        let [x, y, z] = steps.map(|step: f64| 2.0 * (step * k as f64).fract() - 1.0);
        [x, 0.5 * y, z]
    };
    let (mesh, cloud) =
        (torus()?, Mesh::new(CellKind::Point, (1..=QUERIES).map(scatter).collect(), vec![])?);
    let (vertices, points) = (mesh.positions(rt, "vertices")?, cloud.positions(rt, "points")?);
    let (bvh, loss) = (Bvh::<f32>::new(rt, &mesh, vertices)?, rt.field::<f32>("loss", [])?);
    let query = |point: Vec3| match case {
        "closest" => (bvh.closest_point(point, f64::INFINITY).position - point).norm_squared(),
        "signed" => bvh.signed_distance(point).distance,
        _ => bvh.cast_ray(point, vector([point.z(), point.x(), point.y()]), 3.0).distance,
    };
    let measure = rt.kernel(case, || {
        loss.set((), 0.0);
        parallel(QUERIES, |k| loss.add((), query(points.at(k)) / QUERIES));
    })?;
    time(rt, case, (points, vertices), loss, || bvh.refit().and_then(|()| measure.launch(())))
}

/// A block of 24,960 tetrahedra bounces on a slope. The gradient is by its stiffness and its velocity.
fn rollout(rt: &Runtime) -> Result<()> {
    let mesh = Mesh::grid(CellKind::Tetrahedron, &[20, 13, 16], &[0.2, 0.13, 0.16])?;
    let slope =
        |point| SignedDistance::half_space(point, vector::<f32, 3>([0.1, 1.0, 0.0]).normalized());
    let body = body::Body::new(rt, &mesh, slope)?;
    let (velocity, loss) = (rt.field::<Vec3>("velocity", [])?, rt.field::<f32>("loss", [])?);
    let (u, nodes) = (body.displacement, body.space.nodes().len());
    let measure = rt.kernel("measure", || {
        loss.set((), 0.0);
        parallel(nodes, |node| loss.add((), u.at(node).norm_squared() / nodes));
    })?;
    rt.fill(body.log_stiffness, 1e5f32.ln())?;
    rt.fill(velocity, [0.0, -1.0, 0.0])?;
    time(rt, "rollout", (body.log_stiffness, velocity), loss, || {
        body.reset.launch(velocity)?;
        (0..STEPS).try_for_each(|_| body.advance())?;
        measure.launch(())
    })
}
