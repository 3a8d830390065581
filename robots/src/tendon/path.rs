//! The lengths of tendons, and their derivatives by the degrees of freedom.

use costate::prelude::*;

use super::wrap::{Obstacle, Route};
use crate::{
    Parameter,
    kinematics::Kinematics,
    model::{TendonPath, Waypoint},
    motion::Length,
    spatial::{Spatial, Vector3},
};

/// The length of each tendon. Constant positions need no kernel.
pub fn lengths<T: Real>(kinematics: &Kinematics<T>, qpos: &[Expr<T>]) -> Vec<Length<T>> {
    let model = kinematics.model();
    let length = |path: &TendonPath| {
        let jacobian = vec![Expr::zero(); model.dofs.len()];
        let mut length = Length { value: Expr::zero(), jacobian };
        match path {
            TendonPath::Fixed(terms) => {
                for &(joint, coefficient) in terms {
                    let joint = &model.joints[joint];
                    length.value += coefficient * qpos[joint.coordinates.start];
                    length.jacobian[joint.dofs.start] += coefficient;
                }
            }
            TendonPath::Spatial(waypoints) => add_spatial(kinematics, waypoints, &mut length),
        }
        length
    };
    model.tendons.iter().map(|tendon| length(&tendon.path)).collect()
}

fn add_spatial<T: Real>(kinematics: &Kinematics<T>, waypoints: &[Waypoint], sum: &mut Length<T>) {
    let model = kinematics.model();
    let mut scale = 1.0;
    for first in 0..waypoints.len() {
        let (start, obstacle, end) = match waypoints[first..] {
            [Waypoint::Site(start), Waypoint::Site(end), ..] => (start, None, end),
            [Waypoint::Site(start), Waypoint::Geom { geom, sidesite }, Waypoint::Site(end), ..] => {
                (start, Some((geom, sidesite)), end)
            }
            [Waypoint::Pulley { divisor }, ..] => {
                scale = 1.0 / divisor;
                continue;
            }
            _ => continue,
        };
        let (start_body, end_body) = (model.sites[start].body, model.sites[end].body);
        let middle_body = obstacle.map_or(end_body, |(geom, _)| model.geoms[geom].body);
        let site = |site: usize| {
            let site = &model.sites[site];
            let position = kinematics.relative_pose(site.body, &site.placement).position;
            rebased(kinematics, position, site.body, middle_body)
        };
        let ends = [site(start), site(end)];
        let route = match obstacle {
            None => Route::straight(ends),
            Some((number, sidesite)) => {
                let geom = &model.geoms[number];
                let obstacle = Obstacle {
                    shape: geom.shape,
                    pose: kinematics.relative_pose(geom.body, &geom.placement),
                    radius: kinematics.parameters.scalar(Parameter::GeomSize, number),
                };
                obstacle.route(ends, sidesite.map(site))
            }
        };
        sum.value += scale * route.length;

        // The route is the shortest, so only its straight parts change in length, each by the motion
        // of its site along it, relative to the body at its other end.
        let outwards = [-route.directions[0], route.directions[1]];
        for (k, site_body) in [start_body, end_body].into_iter().enumerate() {
            for (body, other, sign) in
                [(site_body, middle_body, 1.0), (middle_body, site_body, -1.0)]
            {
                let point = rebased(kinematics, ends[k], middle_body, body);
                let line = Spatial::force_at(outwards[k], point);
                let moves_other = |dof| model.dofs_above(other).any(|above| above == dof);
                for dof in model.dofs_above(body).take_while(|&dof| !moves_other(dof)) {
                    sum.jacobian[dof] += sign * scale * kinematics.axes[dof].dot(line);
                }
            }
        }
    }
}

/// Takes a position from the origin of the tree of the body `from` to that of the body `to`.
fn rebased<T: Real>(
    kinematics: &Kinematics<T>,
    position: Vector3<T>,
    from: usize,
    to: usize,
) -> Vector3<T> {
    position + (kinematics.frames[from].origin - kinematics.frames[to].origin)
}
