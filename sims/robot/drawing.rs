//! A picture of the first world of a batch.

use std::f32::consts::{PI, TAU};

use costate::prelude::*;
use costate_robots::Model;
use costate_robots::model::{Geom, JointKind, Shape as GeomShape};
use nalgebra::{Matrix3, Vector3};

use super::robots::Robots;
use super::setup::Setup;
use crate::common::picture::{Colour, Point, Shape, Stage};

/// An animation of this many seconds plays at the robot's own pace.
const FILMED_SECONDS: f64 = 3.0;
/// The corners around a round geom.
const SIDES: usize = 12;

/// The ground is the first plane, which is taken to be level.
pub fn stage(model: &Model) -> Stage {
    let floor = model.geoms().iter().find(|geom| geom.shape == GeomShape::Plane);
    Stage::Solid { ground: floor.map_or(0.0, |floor| floor.placement.pos[2] as f32) }
}

/// How many of so many control steps an animation should show.
pub fn filmed_steps(setup: &Setup, steps: usize) -> usize {
    steps.min((FILMED_SECONDS / setup.interval()).ceil() as usize)
}

pub fn shapes<T: Real>(robots: &Robots<T>) -> Result<Vec<Shape>> {
    robots.sensors.update_poses()?;
    let (places, turns) =
        (robots.rt.read(robots.sensors.geom_xpos)?, robots.rt.read(robots.sensors.geom_xmat)?);
    let model = &robots.setup.model;
    let visible = model.geoms().iter().enumerate().filter(|(_, geom)| geom.rgba[3] > 0.0);
    let shapes = visible.flat_map(|(number, geom)| {
        let place = Vector3::from_fn(|i, _| places[[0, number, i]].as_f64() as f32);
        let turn = Matrix3::from_fn(|i, j| turns[[0, number, i, j]].as_f64() as f32);
        geom_shapes(model, geom, |point| upright(place + turn * Vector3::from(point)))
    });
    Ok(shapes.collect())
}

/// The point on the ground below the centre of mass of a robot that can roam, and otherwise zero.
pub fn focus<T: Real>(robots: &Robots<T>) -> Result<Point> {
    let model = &robots.setup.model;
    let can_roam = model.joints().iter().any(|joint| {
        matches!(joint.kind, JointKind::Free | JointKind::Slide) && joint.limit.is_none()
    });
    if !can_roam {
        return Ok([0.0; 3]);
    }
    robots.sensors.update_poses()?;
    let centres = robots.rt.read(robots.sensors.xipos)?;
    let moving = model.bodies().iter().enumerate().filter(|(_, body)| body.last_dof.is_some());
    let mass: f64 = moving.clone().map(|(_, body)| body.mass).sum();
    let [x, y] = [0, 1].map(|axis| {
        let moments = moving.clone().map(|(k, body)| body.mass * centres[[0, k, axis]].as_f64());
        (moments.sum::<f64>() / mass) as f32
    });
    Ok(upright(Vector3::new(x, y, 0.0)))
}

/// A model has z upwards, and a picture y.
fn upright(point: Vector3<f32>) -> Point {
    [point[0], point[2], -point[1]]
}

/// `place` takes a point from the geom's frame into the picture's.
fn geom_shapes(model: &Model, geom: &Geom, place: impl Fn(Point) -> Point) -> Vec<Shape> {
    let colour = Colour([0, 1, 2].map(|channel| (255.0 * geom.rgba[channel]) as u8));
    let [x, y, z] = geom.size.map(|size| size as f32);
    let capsule = |half: f32| {
        let ends = [-half, half].map(|end| place([0.0, 0.0, end]));
        vec![Shape::Capsule { ends, radius: x, colour }]
    };
    let prism = |radius: f32| [[0.0, -1.0], [radius, -1.0], [radius, 1.0], [0.0, 1.0]];
    let triangles = match geom.shape {
        GeomShape::Plane => Vec::new(),
        GeomShape::Sphere => return capsule(0.0),
        GeomShape::Capsule => return capsule(y),
        GeomShape::Cylinder => revolved(&prism(1.0), SIDES, [x, x, y]),
        GeomShape::Box => revolved(&prism(2f32.sqrt()), 4, [x, y, z]),
        GeomShape::Ellipsoid => {
            let angles = (0..=SIDES / 2).map(|k| 2.0 * PI * k as f32 / SIDES as f32);
            revolved(&Vec::from_iter(angles.map(|a| [a.sin(), a.cos()])), SIDES, [x, y, z])
        }
        GeomShape::Mesh(number) => {
            let mesh = &model.meshes()[number];
            let corner = |vertex: usize| mesh.vertices[vertex].map(|entry| entry as f32);
            mesh.triangles.iter().map(|triangle| triangle.map(corner)).collect()
        }
    };
    let placed = triangles.into_iter().map(|corners| corners.map(&place));
    placed.map(|corners| Shape::Triangle { corners, colour }).collect()
}

/// The surface that a profile of radii and heights sweeps around z, stretched by `scale`.
fn revolved(profile: &[[f32; 2]], sides: usize, scale: [f32; 3]) -> Vec<[Point; 3]> {
    let corner = |[radius, height]: [f32; 2], side: usize| {
        let (sin, cos) = (TAU * (side as f32 + 0.5) / sides as f32).sin_cos();
        [scale[0] * radius * cos, scale[1] * radius * sin, scale[2] * height]
    };
    let mut triangles = Vec::new();
    for &[lower, upper] in profile.array_windows() {
        for side in 0..sides {
            for (edge, tip, at) in [(lower, upper, side), (upper, lower, side + 1)] {
                // An edge on the axis has no length.
                if edge[0] > 1e-6 {
                    triangles.push([corner(edge, side), corner(edge, side + 1), corner(tip, at)]);
                }
            }
        }
    }
    triangles
}
