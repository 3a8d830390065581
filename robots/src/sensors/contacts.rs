//! The forces of contacts, summed for each body and for the zone of each touch sensor.

use std::collections::{BTreeMap, BTreeSet};

use costate::{Owner, prelude::*};

use super::poses::Poses;
use crate::{
    Model,
    batch::{Batch, World},
    forward::Forward,
    model::{SensorKind, Shape},
    spatial::{Pose, Spatial, Vector3, scaled},
    table::table,
};

pub struct ContactSums<T: Real> {
    poses: Poses<T>,
    geom_bodies: Field<i32>,
    site_bodies: Field<i32>,
    site_sizes: Field<Vector3<T>>,
    /// The sites of the touch sensors, by their shapes.
    zones: Vec<(Shape, Field<i32>)>,
    /// For each body, the spatial force about its own frame's origin.
    on_bodies: Field<T>,
    /// For each site, the normal force.
    on_sites: Field<T>,
}

impl<T: Real> ContactSums<T> {
    pub fn new(owner: &mut Owner, model: &Model, batch: Batch, poses: Poses<T>) -> Result<Self> {
        let mut by_shape = BTreeMap::<_, BTreeSet<_>>::new();
        for site in touch_sites(model) {
            by_shape.entry(model.sites[site].shape).or_default().insert(site as i32);
        }
        let mut zones = Vec::new();
        for (shape, sites) in by_shape {
            zones.push((shape, table(owner, "sites of touch sensors", &Vec::from_iter(sites))?));
        }
        let geom_bodies = Vec::from_iter(model.geoms.iter().map(|geom| geom.body as i32));
        let site_bodies = Vec::from_iter(model.sites.iter().map(|site| site.body as i32));
        let site_sizes = Vec::from_iter(model.sites.iter().flat_map(|site| site.size.map(T::of)));
        Ok(Self {
            poses,
            geom_bodies: table(owner, "bodies of the geoms", &geom_bodies)?,
            site_bodies: table(owner, "bodies of the sites", &site_bodies)?,
            site_sizes: table(owner, "sizes of the sites", &site_sizes)?,
            zones,
            on_bodies: batch.field(
                owner,
                "contact forces on the bodies",
                6 * model.bodies.len(),
            )?,
            on_sites: batch.field(owner, "contact forces on the sites", model.sites.len())?,
        })
    }

    /// At the top level of a kernel: sums the forces that the solver has found. The poses must be up to date.
    pub fn sum(&self, forward: &Forward<T>) {
        let (equations, model) = (&forward.equations, &forward.equations.model);
        equations.batch.for_each(|world| {
            world.rows(self.on_bodies).write(&vec![Expr::zero(); 6 * model.bodies.len()]);
            touch_sites(model).for_each(|site| world.rows(self.on_sites).set(site, 0.0));
        });
        equations.batch.for_each(|world| {
            equations.contacts_of(world, Expr::zero()).for_each_pair(|pair| {
                let bodies = pair.geoms().map(|geom| self.geom_bodies.at(geom));
                let acceleration = |link| forward.derivative.acceleration(world, link);
                pair.for_each_force(acceleration, |contact, force| {
                    for (body, force) in bodies.into_iter().zip([-force, force]) {
                        let origin = self.poses.xpos.at((world.number, body));
                        let force = force.force_about(origin - contact.point);
                        world.rows(self.on_bodies).skip(body * 6).add(&force.entries());
                    }
                    let normal = contact.frame.row(0);
                    self.press(world, bodies, contact.point, normal, normal.dot(force.linear));
                });
            });
        });
    }

    /// Adds a normal force to each zone on the two bodies that the contact's normal meets on its way
    /// out of the body. A soft contact's point itself may have sunk through the zone.
    fn press(
        &self,
        world: World,
        bodies: [Expr<i32>; 2],
        point: Vector3<T>,
        normal: Vector3<T>,
        force: Expr<T>,
    ) {
        for &(shape, sites) in &self.zones {
            repeat(sites.range(0), |k| {
                let (site, at) = (sites.at(k), (world.number, sites.at(k)));
                let [on_first, on_second] = bodies.map(|body| body.eq(self.site_bodies.at(site)));
                let is_met = (on_first | on_second).and_then(|| {
                    let Poses { site_xpos, site_xmat, .. } = self.poses;
                    let pose = Pose { position: site_xpos.at(at), rotation: site_xmat.at(at) };
                    let outwards = normal * select::<T>(on_second, -1.0, 1.0);
                    let ray = [pose.unapply(point), pose.rotation.transpose() * outwards];
                    meets(stop_gradient(ray), shape, self.site_sizes.at(site))
                });
                when(is_met, || world.rows(self.on_sites).skip(site).add(&[force]));
            });
        }
    }

    /// The spatial force on a body, about its own frame's origin.
    pub fn on_body(&self, world: World, body: usize) -> Spatial<T> {
        Spatial::from_fn(|k| world.rows(self.on_bodies).at(6 * body + k))
    }

    /// The normal force on the site of a touch sensor.
    pub fn on_site(&self, world: World, site: usize) -> Expr<T> {
        world.rows(self.on_sites).at(site)
    }
}

fn touch_sites(model: &Model) -> impl Iterator<Item = usize> {
    model.sensors.iter().filter_map(|sensor| match sensor.kind {
        SensorKind::Touch(site) => Some(site),
        _ => None,
    })
}

/// Whether a ray meets a shape about the origin.
fn meets<T: Real>(
    [start, direction]: [Vector3<T>; 2],
    shape: Shape,
    size: Vector3<T>,
) -> Expr<bool> {
    // Each solid is an ellipsoid in its first coordinates, cut by slabs in the others.
    let meets = |start: Vector3<T>, size: Vector3<T>, round_axes: usize| {
        let [start, direction] =
            [start, direction].map(|it| it.zip_with(size, |it, size| it / size));
        let (mut enters, mut leaves) = (Expr::zero(), Expr::from(f64::INFINITY));
        for k in round_axes..3 {
            let crossings = [-1.0, 1.0].map(|bound| (bound - start[k]) / direction[k]);
            enters = enters.max(crossings[0].min(crossings[1]));
            leaves = leaves.min(crossings[0].max(crossings[1]));
        }
        let round = Vector3::from_fn(|k| i32::from(k < round_axes).into());
        let (start, direction) = (scaled(start, round), scaled(direction, round));
        let nearest = -start.dot(direction) / direction.norm_squared().max(T::min_positive_value());
        enters.le(leaves)
            & (start + direction * nearest.clamp(enters, leaves)).norm_squared().le(1.0)
    };
    let ball = |height: Expr<T>| meets(start - Vector::unit(2) * height, Vector::splat(size[0]), 3);
    let cylinder = || meets(start, vector([size[0], size[0], size[1]]), 2);
    match shape {
        Shape::Sphere => ball(Expr::zero()),
        Shape::Capsule => cylinder() | ball(size[1]) | ball(-size[1]),
        Shape::Ellipsoid => meets(start, size, 3),
        Shape::Cylinder => cylinder(),
        Shape::Box => meets(start, size, 0),
        Shape::Plane | Shape::Mesh(_) => unreachable!("the loader refuses such a site"),
    }
}
