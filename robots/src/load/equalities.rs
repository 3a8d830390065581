//! Equality constraints.

use nalgebra::Translation3;

use super::{
    attributes::Attributes,
    defaults::MAIN_CLASS,
    document::Document,
    joints::ensure_scalar,
    names::Names,
    orientation::{Transform, transform_of, unit_quaternion},
};
use crate::{
    Model,
    error::Result,
    model::{Equality, EqualityKind, Placement},
};

/// Those that are active.
pub fn read(document: &Document, model: &Model, names: &Names) -> Result<Vec<Equality>> {
    let mut equalities = Vec::new();
    for element in document.root.section("equality") {
        let given = document.defaults.apply(element, "equality", MAIN_CLASS)?;
        given.ignore(&["name"]);
        let coupled = |kind| -> Result<_> {
            let first = names.required(kind, &given, &format!("{kind}1"))?;
            let second = names.optional(kind, &given, &format!("{kind}2"))?;
            element.ensure(Some(first) != second, format!("it couples a {kind} to itself"))?;
            Ok(((first, second), given.padded("polycoef", [0.0, 1.0, 0.0, 0.0, 0.0])?))
        };
        let kind = match element.tag.as_str() {
            "connect" => {
                let (bodies, frames) = read_frames(&given, model, names)?;
                EqualityKind::Connect { bodies, anchors: frames.map(|frame| frame.pos) }
            }
            "weld" => {
                let (bodies, frames) = read_frames(&given, model, names)?;
                EqualityKind::Weld {
                    bodies,
                    frames,
                    torquescale: given.number("torquescale", 1.0)?,
                }
            }
            "joint" => {
                let (joints, polycoef) = coupled("joint")?;
                for joint in joints.1.into_iter().chain([joints.0]) {
                    ensure_scalar(model, joint, element)?;
                }
                EqualityKind::Joint { joints, polycoef }
            }
            "tendon" => {
                let (tendons, polycoef) = coupled("tendon")?;
                EqualityKind::Tendon { tendons, polycoef }
            }
            _ => return Err(element.unknown()),
        };
        let softness = given.softness("solref", "solimp")?;
        if given.boolean("active", true)? {
            equalities.push(Equality { kind, softness });
        }
    }
    Ok(equalities)
}

/// The two bodies of a `<connect>` or a `<weld>`, and the frames on them that are to coincide.
fn read_frames(
    given: &Attributes,
    model: &Model,
    names: &Names,
) -> Result<([usize; 2], [Placement; 2])> {
    if let Some(first) = names.optional("site", given, "site1")? {
        let sites = [first, names.required("site", given, "site2")?].map(|it| &model.sites[it]);
        return Ok((sites.map(|site| site.body), sites.map(|site| site.placement)));
    }
    let first = names.required("body", given, "body1")?;
    let second = names.optional("body", given, "body2")?.unwrap_or(0);
    given.element.ensure(first != second, "it joins a body to itself")?;
    let second_in_first = world_pose(model, first).inverse() * world_pose(model, second);
    let anchor = given.array::<3>("anchor")?.map(|it| Transform::from(Translation3::from(it)));
    let frames = if given.element.tag == "connect" {
        let anchor = given.require("anchor", anchor)?;
        [anchor, second_in_first.inverse() * anchor]
    } else {
        let anchor = anchor.unwrap_or_default();
        let [x, y, z, quat @ ..] = given.array::<7>("relpose")?.unwrap_or_default();
        let relpose = unit_quaternion(quat).map(|it| Transform::from_parts([x, y, z].into(), it));
        [relpose.unwrap_or(second_in_first * anchor), anchor]
    };
    Ok(([first, second], frames.map(Placement::from)))
}

/// At `qpos0`.
fn world_pose(model: &Model, mut body: usize) -> Transform {
    let mut pose = Transform::identity();
    while body != 0 {
        pose = transform_of(model.bodies[body].placement) * pose;
        body = model.bodies[body].parent;
    }
    pose
}
