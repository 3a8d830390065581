//! Turns the bodies of the file into those of the model: fuses, aligns, scales and numbers them.

use std::collections::HashSet;

use super::{
    bodies::BodyDraft,
    document::Document,
    limits,
    mass::{MassProperties, NEGLIGIBLE},
    names::Names,
    orientation::Transform,
};
use crate::{
    Model,
    error::Result,
    inertia::is_simple,
    model::{Body, Geom, JointKind, Shape, Site},
};

/// MuJoCo's least mass and moment of inertia for a body that has a joint.
const LEAST_INERTIA: f64 = 1e-15;

pub fn arrange<'a>(
    mut bodies: Vec<BodyDraft<'a>>,
    document: &Document,
) -> Result<Vec<BodyDraft<'a>>> {
    if document.compiler.fusestatic {
        bodies = fuse_static(bodies, document);
    }
    let parents: HashSet<usize> = bodies.iter().map(|body| body.parent).collect();
    for (number, body) in bodies.iter_mut().enumerate() {
        if body.joints.iter().any(|joint| joint.aligns) && !parents.contains(&number) {
            let inertial = body.mass.frame;
            body.transform *= inertial;
            body.move_contents(inertial.inverse());
            body.mass.frame = Transform::identity();
        }
    }
    check_moving_masses(&bodies)?;
    let total: f64 = bodies.iter().map(|body| body.mass.mass).sum();
    if let Some(wanted) = document.compiler.settotalmass.filter(|_| total > 0.0) {
        bodies.iter_mut().for_each(|body| body.mass = body.mass.scaled(wanted / total));
    }
    Ok(bodies)
}

/// Merges each body without joints into its parent, unless something could tell the difference.
fn fuse_static<'a>(bodies: Vec<BodyDraft<'a>>, document: &Document) -> Vec<BodyDraft<'a>> {
    let referenced = document.references(&["body", "body1", "body2", "target"], &["body", "xbody"]);
    let sensors = document.root.section("sensor");
    let load_cells = sensors.filter(|sensor| matches!(sensor.tag.as_str(), "force" | "torque"));
    let load_cells: HashSet<&str> = load_cells.filter_map(|sensor| sensor.peek("site")).collect();
    let options = &document.physics.options;
    let is_in_fluid = options.density > 0.0 || options.viscosity > 0.0;
    let stays = |body: &BodyDraft, parent: &BodyDraft| {
        !body.joints.is_empty()
            || body.is_mocap
            || !body.may_fuse
            || referenced.contains(body.name.as_str())
            || body.sites.iter().any(|(_, site)| load_cells.contains(site.name.as_str()))
            || (body.mass.mass > 0.0 && (is_in_fluid || body.gravcomp != parent.gravcomp))
            || (document.compiler.inertiafromgeom == Some(true)
                && (body.is_adjusted || parent.is_adjusted))
    };

    let mut kept: Vec<BodyDraft> = Vec::new();
    // For each body of the file, the kept body that it is part of, and its pose in that.
    let mut hosts: Vec<(usize, Transform)> = Vec::new();
    for mut body in bodies {
        if let Some(&(host, pose)) = hosts.get(body.parent) {
            (body.parent, body.transform) = (host, pose * body.transform);
        }
        match kept.get_mut(body.parent).filter(|host| !stays(&body, host)) {
            Some(host) => {
                hosts.push((body.parent, body.transform));
                body.move_contents(body.transform);
                if body.parent != 0 && body.mass.mass > NEGLIGIBLE {
                    host.mass = MassProperties::combined(&[host.mass, body.mass]);
                }
                host.geoms.append(&mut body.geoms);
                host.sites.append(&mut body.sites);
            }
            None => {
                hosts.push((kept.len(), Transform::identity()));
                kept.push(body);
            }
        }
    }
    kept
}

/// A body with a joint needs mass and inertia: its own, or those of a body that is fixed to it.
fn check_moving_masses(bodies: &[BodyDraft]) -> Result<()> {
    let mut has_inertia = vec![false; bodies.len()];
    for (number, body) in bodies.iter().enumerate().rev() {
        has_inertia[number] |= body.mass.mass.min(body.mass.moments.min()) >= LEAST_INERTIA;
        if body.joints.is_empty() {
            has_inertia[body.parent] |= has_inertia[number];
        } else {
            let reason = "a body with a joint needs a positive mass and inertia";
            body.element.ensure(has_inertia[number], reason)?;
        }
    }
    Ok(())
}

pub fn add_to(model: &mut Model, names: &mut Names, bodies: &[BodyDraft]) -> Result<()> {
    names.add_world();
    for (number, body) in bodies.iter().enumerate() {
        names.add("body", body.element, number)?;
        model.bodies.push(Body {
            name: body.name.clone(),
            parent: body.parent,
            placement: body.transform.into(),
            inertial: body.mass.frame.into(),
            mass: body.mass.mass,
            inertia: body.mass.moments.into(),
            gravcomp: body.gravcomp,
            joints: model.joints.len()..model.joints.len(),
            last_dof: model.bodies.get(body.parent).and_then(|parent| parent.last_dof),
        });
        for joint in &body.joints {
            names.add("joint", joint.element, model.joints.len())?;
            joint.add_to(model, number)?;
        }
        for draft in &body.geoms {
            let is_moving_plane = draft.geom.shape == Shape::Plane && body.moves;
            draft.element.ensure(!is_moving_plane, "a plane cannot be part of a moving body")?;
            names.add("geom", draft.element, model.geoms.len())?;
            model.geoms.push(Geom { body: number, ..draft.geom.clone() });
            limits::GEOMS.check(model.geoms.len(), &draft.element.location)?;
        }
        for (element, site) in &body.sites {
            names.add("site", element, model.sites.len())?;
            model.sites.push(Site { body: number, ..site.clone() });
        }
    }
    refuse_unsimplified(model, bodies)
}

/// MuJoCo's shortcuts for a simple body change its physics unless it is free, and here they are always taken.
fn refuse_unsimplified(model: &Model, bodies: &[BodyDraft]) -> Result<()> {
    for (number, body) in bodies.iter().enumerate().filter(|(_, body)| !body.may_be_simple) {
        let is_constrained = body.joints.iter().any(|draft| draft.joint.kind != JointKind::Free);
        if is_constrained && is_simple(model, number) {
            return Err(body.element.unsupported("simple=\"false\" on a body that is simple"));
        }
    }
    Ok(())
}
