//! The paths of tendons: their lengths, and where they pull.

use costate::prelude::*;

use super::wrap::{Obstacle, Route};
use crate::{
    Parameter,
    kinematics::Kinematics,
    model::{TendonPath, Waypoint},
    motion::Length,
    spatial::Spatial,
};

/// A straight part of a spatial tendon. The route is the shortest, so only these change in length.
struct Strand<T> {
    /// The body of a site, and that of the site or the obstacle at the other end.
    bodies: [usize; 2],
    /// On each body, the force of a unit push in the tendon, about the origin of the body's tree.
    forces: [Spatial<T>; 2],
}

/// The length of each tendon. Constant positions need no kernel.
pub fn lengths<T: Real>(kinematics: &Kinematics<T>, qpos: &[Expr<T>]) -> Vec<Length<T>> {
    let model = kinematics.model();
    let length = |path: &TendonPath| {
        let (mut value, mut jacobian) = (Expr::zero(), vec![Expr::zero(); model.dofs.len()]);
        match path {
            TendonPath::Fixed(terms) => {
                for &(joint, coefficient) in terms {
                    let joint = &model.joints[joint];
                    value += coefficient * qpos[joint.coordinates.start];
                    jacobian[joint.dofs.start] += coefficient;
                }
            }
            TendonPath::Spatial(waypoints) => {
                let strands;
                (value, strands) = trace(kinematics, waypoints);
                for (Strand { bodies, forces }, end) in
                    strands.iter().flat_map(|it| [(it, 0), (it, 1)])
                {
                    let moves_other = |dof| model.dofs_above(bodies[1 - end]).any(|it| it == dof);
                    for dof in model.dofs_above(bodies[end]).take_while(|&dof| !moves_other(dof)) {
                        jacobian[dof] += kinematics.axes[dof].dot(forces[end]);
                    }
                }
            }
        }
        Length { value, jacobian }
    };
    model.tendons.iter().map(|tendon| length(&tendon.path)).collect()
}

/// Adds what a push in a tendon does to each body. A fixed tendon acts through joints, and adds nothing.
pub fn add_body_forces<T: Real>(
    kinematics: &Kinematics<T>,
    tendon: usize,
    push: Expr<T>,
    on_bodies: &mut [Spatial<T>],
) {
    let TendonPath::Spatial(waypoints) = &kinematics.model().tendons[tendon].path else { return };
    for Strand { bodies, forces } in trace(kinematics, waypoints).1 {
        bodies.into_iter().zip(forces).for_each(|(body, force)| on_bodies[body] += force * push);
    }
}

/// The length of a spatial tendon, and its strands between different bodies.
fn trace<T: Real>(kinematics: &Kinematics<T>, waypoints: &[Waypoint]) -> (Expr<T>, Vec<Strand<T>>) {
    let model = kinematics.model();
    let (mut length, mut strands, mut scale) = (Expr::zero(), Vec::new(), 1.0);
    for first in 0..waypoints.len() {
        let (sites, obstacle) = match waypoints[first..] {
            [Waypoint::Site(start), Waypoint::Site(end), ..] => ([start, end], None),
            [Waypoint::Site(start), Waypoint::Geom { geom, sidesite }, Waypoint::Site(end), ..] => {
                ([start, end], Some((geom, sidesite)))
            }
            [Waypoint::Pulley { divisor }, ..] => {
                scale = 1.0 / divisor;
                continue;
            }
            _ => continue,
        };
        let bodies = sites.map(|site| model.sites[site].body);
        let middle = obstacle.map_or(bodies[1], |(geom, _)| model.geoms[geom].body);
        let position = |site: usize| {
            let site = &model.sites[site];
            let position = kinematics.relative_pose(site.body, &site.placement).position;
            kinematics.rebased(position, site.body, middle)
        };
        let ends = sites.map(position);
        let route = match obstacle {
            None => Route::straight(ends),
            Some((number, sidesite)) => {
                let geom = &model.geoms[number];
                let obstacle = Obstacle {
                    shape: geom.shape,
                    pose: kinematics.relative_pose(geom.body, &geom.placement),
                    radius: kinematics.parameters.scalar(Parameter::GeomSize, number),
                };
                obstacle.route(ends, sidesite.map(position))
            }
        };
        length += scale * route.length;

        let outwards = [-route.directions[0], route.directions[1]].map(|along| along * scale);
        for end in (0..2).filter(|&end| bodies[end] != middle) {
            let line = |body| {
                Spatial::force_at(outwards[end], kinematics.rebased(ends[end], middle, body))
            };
            strands.push(Strand {
                bodies: [bodies[end], middle],
                forces: [line(bodies[end]), -line(middle)],
            });
        }
    }
    (length, strands)
}
