//! Keyframes.

use super::{
    attributes::Attributes, bodies::BodyDraft, joints::is_scalar, limits, names::Names,
    orientation::unit_quaternion, settings::merged, xml::Element,
};
use crate::{
    Model,
    error::Result,
    model::{Keyframe, Placement},
};

pub fn read(
    root: &Element,
    model: &Model,
    names: &mut Names,
    bodies: &[BodyDraft],
) -> Result<Vec<Keyframe>> {
    let initial = Keyframe {
        name: String::new(),
        time: 0.0,
        qpos: model.qpos0.clone(),
        qvel: vec![0.0; model.dofs.len()],
        act: vec![0.0; model.activations()],
        ctrl: vec![0.0; model.actuators.len()],
    };
    let mocap = bodies.iter().filter(|body| body.is_mocap).map(|body| body.transform.into());
    let mocap: Vec<Placement> = mocap.collect();
    let mut keyframes = Vec::new();
    for element in root.all("keyframe").flat_map(|section| section.all("key")) {
        limits::KEYFRAMES.check(keyframes.len() + 1, &element.location)?;
        names.add("key", element, keyframes.len())?;
        let given = Attributes::of(element);
        let mut key =
            Keyframe { name: given.name(), time: given.number("time", 0.0)?, ..initial.clone() };
        given.overlay("qpos", &mut key.qpos)?;
        given.overlay("qvel", &mut key.qvel)?;
        given.overlay("act", &mut key.act)?;
        given.overlay("ctrl", &mut key.ctrl)?;
        for joint in model.joints.iter().filter(|joint| !is_scalar(joint.kind)) {
            key.qpos[..joint.coordinates.end].last_chunk_mut().map(normalise);
        }
        refuse_moved_mocap(&given, &mocap)?;
        keyframes.push(key);
    }
    let size = merged(root.all("size"), root);
    let count = size.integer("nkey", 0)?.max(0) as usize;
    limits::KEYFRAMES.check(count, &size.element.location)?;
    keyframes.resize(count.max(keyframes.len()), initial);
    Ok(keyframes)
}

fn normalise(quat: &mut [f64; 4]) {
    let unit = unit_quaternion(*quat).unwrap_or_default();
    *quat = [unit.w, unit.i, unit.j, unit.k];
}

/// Mocap bodies are static here. A keyframe may repeat their poses, to the six digits that MuJoCo saves.
fn refuse_moved_mocap(given: &Attributes, mocap: &[Placement]) -> Result<()> {
    let positions = Vec::from_iter(mocap.iter().flat_map(|placement| placement.pos));
    let quats = Vec::from_iter(mocap.iter().flat_map(|placement| placement.quat));
    for (name, fixed) in [("mpos", positions), ("mquat", quats)] {
        let mut moved = fixed.clone();
        given.overlay(name, &mut moved)?;
        if name == "mquat" {
            moved.as_chunks_mut().0.iter_mut().for_each(normalise);
        }
        if moved.iter().zip(fixed).any(|(moved, fixed)| (moved - fixed).abs() > 1e-6) {
            return Err(given.element.unsupported(format!("an `{name}` that moves a mocap body")));
        }
    }
    Ok(())
}
