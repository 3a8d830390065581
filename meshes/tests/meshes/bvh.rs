//! Queries of a hierarchy, against the closed forms for a cube.

use approx::assert_abs_diff_eq;
use costate::{Phase, ndarray::ArrayD, optim::check_gradient, physics::SignedDistance, prelude::*};
use costate_meshes::{Bvh, CellKind, Mesh};

use crate::support::{assert_refused, back_ends, runtime, scattered, vectors};

/// The cube from -1/2 to 1/2.
fn cube(cells: usize) -> Mesh {
    let solid = Mesh::grid(CellKind::Hexahedron, &[cells; 3], &[1.0; 3]).unwrap();
    solid.triangles().compacted().mapped(|x| x.map(|x| x - 0.5)).unwrap()
}

fn for_points<T: Real, const N: usize>(
    rt: &Runtime,
    points: &[[f64; 3]],
    query: impl Fn(Vector<T, 3>) -> [Expr<T>; N],
) -> Result<ArrayD<f64>> {
    let (points, results) =
        (vectors(rt, points), rt.field::<Vector<T, N>>("results", [points.len()])?);
    rt.kernel("query", || parallel_over(points, |i| results.set(i, query(points.at(i)))))?
        .launch(())?;
    Ok(rt.read(results)?.mapv(T::as_f64))
}

fn hierarchy<T: Real>(rt: &Runtime, mesh: &Mesh) -> Bvh<T> {
    Bvh::new(rt, mesh, mesh.positions(rt, "vertices").unwrap()).unwrap()
}

fn largest(errors: ArrayD<f64>) -> f64 {
    errors.fold(0.0, |most, x| if x.is_nan() { f64::INFINITY } else { x.abs().max(most) })
}

#[test]
fn distances_are_right_in_single_precision_at_any_scale_and_inside_out() -> Result<()> {
    let rt = runtime();
    let on_faces = scattered(200).into_iter().map(|[x, y, _]| [0.4 * x, 0.4 * y, 0.5]);
    let points = Vec::from_iter(scattered(2000).into_iter().chain(on_faces));
    for (cells, size, shift) in [(1, 1.0, 0.0), (9, -1e-10, 0.0), (20, 1e11, 8.0)] {
        let place = |x: [f64; 3]| x.map(|x| size * (x + shift));
        let bvh = hierarchy::<f32>(&rt, &cube(cells).mapped(place)?);
        let errors =
            for_points(&rt, &Vec::from_iter(points.iter().copied().map(place)), |point| {
                let exact = SignedDistance::cuboid(point / size - shift, Vector::splat(0.5));
                let (signed, closest) =
                    (bvh.signed_distance(point), bvh.closest_point(point, f64::INFINITY));
                let near = bvh.closest_point(point, 0.1 * size.abs());
                [
                    signed.distance / size.abs() - exact.distance,
                    1.0 - signed.normal.dot(exact.normal) * size.signum(),
                    (point - closest.position).norm() / size.abs() - exact.distance.abs(),
                    near.distance / size.abs() - exact.distance.abs().min(0.1),
                ]
            })?;
        assert_abs_diff_eq!(largest(errors), 0.0, epsilon = 1e-5);
    }
    Ok(())
}

#[test]
fn a_surface_with_holes_and_slivers_still_has_an_inside() -> Result<()> {
    let (rt, whole) = (runtime(), cube(12));
    let holed = whole.filter(|cell| cell % 23 != 0 && whole.centre(cell)[2] > -0.499);
    let mut vertices = whole.vertices().to_vec();
    vertices.extend([[0.5, 0.0, 0.0], [0.5, 0.1, 0.1], [0.5, 0.2, 0.2]]);
    let sliver = [1, 2, 3].map(|k| vertices.len() - k);
    let bvh = hierarchy::<f32>(&rt, &Mesh::surface(vertices, holed.cells().chain([&sliver[..]]))?);
    let errors = for_points(&rt, &scattered(3000), |point| {
        let exact = SignedDistance::cuboid(point, Vector::splat(0.5)).distance;
        let signed = bvh.signed_distance(point);
        [
            select::<f32>(exact.abs().gt(0.08), signed.distance.sign() - exact.sign(), 0.0),
            signed.normal.norm() - 1.0,
        ]
    })?;
    assert_abs_diff_eq!(largest(errors), 0.0, epsilon = 1e-5);
    Ok(())
}

#[test]
fn no_ray_slips_through_an_edge_or_a_vertex() -> Result<()> {
    let (rt, turned) = (runtime(), nalgebra::Rotation3::from_euler_angles(0.3, 0.7, 1.1));
    for mesh in [cube(16), cube(16).mapped(|x| (turned * nalgebra::Vector3::from(x)).into())?] {
        let (bvh, edges) = (hierarchy::<f32>(&rt, &mesh), mesh.edges());
        let middles = (0..edges.cells().len()).map(|edge| edges.centre(edge));
        let errors =
            for_points(&rt, &Vec::from_iter(middles.chain(mesh.vertices().to_vec())), |aim| {
                let (outwards, inwards) = (
                    bvh.cast_ray(Vector::zero(), aim, f64::INFINITY),
                    bvh.cast_ray(3.0 * aim, -aim, 9.0),
                );
                let short = bvh.cast_ray(Vector::zero(), aim, 0.4);
                [
                    outwards.distance - aim.norm(),
                    (inwards.position - aim).norm(),
                    short.found.cast::<f32>() + short.distance - 0.4,
                    bvh.cast_ray(1.1 * aim, aim, f64::INFINITY).found.cast(),
                ]
            })?;
        assert_abs_diff_eq!(largest(errors), 0.0, epsilon = 1e-5);
    }
    Ok(())
}

/// The last point is above the edge between two triangles of a face, and the others are on it.
#[test]
fn derivatives_on_a_flat_face_are_those_of_its_plane() -> Result<()> {
    let rt = runtime();
    let bvh = hierarchy::<f32>(&rt, &cube(2));
    let points = vectors::<f32>(&rt, &[[0.1, 0.3, 0.5], [0.0, 0.0, 0.5], [0.2, 0.2, 0.9]]);
    let loss = rt.field::<f32>("loss", [])?;
    let measure = rt.kernel("measure", || {
        parallel_over(points, |i| {
            let slid = bvh.closest_point(points.at(i), 1.0).position.dot(vector([1.0, 2.0, 7.0]));
            loss.add((), slid + 3.0 * bvh.signed_distance(points.at(i)).distance);
        });
    })?;
    let slopes = rt.record(&[&points], || measure.launch(()))?.gradient(loss)?.read(points)?;
    assert_abs_diff_eq!(slopes.as_slice().unwrap(), &[1.0, 2.0, 3.0].repeat(3)[..], epsilon = 1e-5);
    Ok(())
}

#[test]
fn gradients_by_queries_and_moving_vertices_hold_on_every_back_end() -> Result<()> {
    let bent = cube(2).mapped(|[x, y, z]| [x + 0.3 * y * z, y + 0.4 * x * x, z - 0.2 * x * y])?;
    for rt in back_ends() {
        let (vertices, points) =
            (bent.positions(&rt, "vertices")?, vectors::<f64>(&rt, &scattered(12)));
        let (bvh, loss) = (Bvh::new(&rt, &bent, vertices)?, rt.field::<f64>("loss", [])?);
        let swell = rt.kernel("swell", || {
            parallel_over(vertices, |i| vertices.set(i, 1.2 * vertices.at(i)))
        })?;
        let measure = rt.kernel("measure", || {
            parallel_over(points, |i| {
                let (point, signed) = (points.at(i), bvh.signed_distance(points.at(i)));
                let hit = bvh.cast_ray(point, vector([0.1, 0.0, 0.2]) - point, f64::INFINITY);
                let closest = bvh.closest_point(point, f64::INFINITY).position;
                loss.add(
                    (),
                    signed.distance
                        + signed.normal.x()
                        + hit.distance
                        + hit.normal.y()
                        + closest.z(),
                );
            });
        })?;
        let rollout =
            || swell.launch(()).and_then(|()| bvh.refit()).and_then(|()| measure.launch(()));
        let check = check_gradient(&rt, &[&vertices, &points], loss, rollout)?;
        assert!(check.error() < 1e-6, "{:?}\n{check}", rt.device());
    }
    Ok(())
}

#[test]
fn an_adjoint_does_not_search_again() -> Result<()> {
    let rt = runtime();
    let (bvh, loss) = (hierarchy::<f32>(&rt, &cube(3)), rt.field::<f32>("loss", [])?);
    let points = vectors::<f32>(&rt, &scattered(40));
    let measure = rt.kernel("measure", || {
        parallel(40, |i| loss.add((), bvh.signed_distance(points.at(i)).distance));
    })?;
    rt.record(&[&points], || measure.launch(()))?.gradient(loss)?;
    let mut adjoints = rt.listings()?;
    adjoints.retain(|listing| listing.kernel == "measure" && listing.phase == Phase::Adjoint);
    assert!(!adjoints.is_empty() && adjoints.iter().all(|listing| !listing.ir.contains("loop")));
    Ok(())
}

#[test]
fn stale_boxes_and_senseless_queries_are_refused() -> Result<()> {
    let (rt, mesh) = (runtime(), cube(1));
    let vertices = mesh.positions::<f32, 3>(&rt, "vertices")?;
    let bvh = Bvh::new(&rt, &mesh, vertices)?;
    let distance = |point| for_points(&rt, &[point], |x| [bvh.closest_point(x, 9.0).distance]);
    rt.set(vertices, 5, [0.0, 0.0, 3.0])?;
    assert_refused(distance([0.0, 0.0, 4.0]), "vertex 5 of a `Bvh` has moved");
    bvh.refit()?;
    assert_eq!(distance([0.0, 0.0, 4.0])?.sum(), 1.0);
    let aimless = for_points(&rt, &[[0.0; 3]], |x| [bvh.cast_ray(x, x, 1.0).distance]);
    assert_refused(aimless, "a ray is cast from");
    let lost =
        for_points(&rt, &[[-1.0; 3]], |x| [bvh.closest_point(x.map(Expr::ln), 1.0).distance]);
    assert_refused(lost, "a closest point is sought from");
    assert_refused(Bvh::new(&rt, &mesh.edges(), vertices), "the mesh has 0");
    assert_refused(Bvh::new(&rt, &cube(2), vertices), "the mesh has 26 vertices");
    Ok(())
}
