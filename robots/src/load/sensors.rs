//! Sensors.

use super::{attributes::Attributes, joints::ensure_scalar, names::Names, xml::Element};
use crate::{
    Model,
    error::Result,
    model::{FrameQuantity, JointKind, Object, Sensor, SensorKind},
};

pub fn add_to(model: &mut Model, names: &mut Names, root: &Element) -> Result<()> {
    for element in root.section("sensor") {
        let given = Attributes::of(element);
        // MuJoCo only stores `noise`, and adds none.
        given.ignore(&["user", "noise", "nsample", "interp"]);
        given.refuse_nonzero(&["delay", "interval"])?;
        let (kind, width) = read_kind(&given, model, names)?;
        let cutoff = Some(given.non_negative("cutoff", 0.0)?).filter(|&cutoff| cutoff > 0.0);
        let is_unit = element.tag.ends_with("quat") || element.tag.ends_with("axis");
        element.ensure(!is_unit || cutoff.is_none(), "a unit vector can have no `cutoff`")?;
        let first = model.sensors.last().map_or(0, |sensor| sensor.entries.end);
        names.add("sensor", element, model.sensors.len())?;
        model.sensors.push(Sensor {
            name: given.name(),
            location: element.location.clone(),
            kind,
            entries: first..first + width,
            cutoff,
        });
    }
    Ok(())
}

/// What a sensor measures, and its number of entries.
fn read_kind(given: &Attributes, model: &Model, names: &Names) -> Result<(SensorKind, usize)> {
    let element = given.element;
    let named = |kind| names.required(kind, given, kind);
    let scalar_joint =
        || named("joint").and_then(|it| ensure_scalar(model, it, element).map(|()| it));
    let ball_joint = || -> Result<usize> {
        let joint = named("joint")?;
        element.ensure(model.joints[joint].kind == JointKind::Ball, "it needs a ball joint")?;
        Ok(joint)
    };
    let frame = |quantity| -> Result<SensorKind> {
        let object = given.require("objtype", read_object(given, names, "objtype", "objname")?)?;
        let reference = match quantity {
            FrameQuantity::LinAcc | FrameQuantity::AngAcc => None,
            _ => read_object(given, names, "reftype", "refname")?,
        };
        Ok(SensorKind::Frame { quantity, object, reference })
    };
    Ok(match element.tag.as_str() {
        "touch" => (SensorKind::Touch(named("site")?), 1),
        "accelerometer" => (SensorKind::Accelerometer(named("site")?), 3),
        "velocimeter" => (SensorKind::Velocimeter(named("site")?), 3),
        "gyro" => (SensorKind::Gyro(named("site")?), 3),
        "force" => (SensorKind::Force(named("site")?), 3),
        "torque" => (SensorKind::Torque(named("site")?), 3),
        "jointpos" => (SensorKind::JointPos(scalar_joint()?), 1),
        "jointvel" => (SensorKind::JointVel(scalar_joint()?), 1),
        "jointactuatorfrc" => (SensorKind::JointActuatorFrc(scalar_joint()?), 1),
        "ballquat" => (SensorKind::BallQuat(ball_joint()?), 4),
        "ballangvel" => (SensorKind::BallAngVel(ball_joint()?), 3),
        "tendonpos" => (SensorKind::TendonPos(named("tendon")?), 1),
        "tendonvel" => (SensorKind::TendonVel(named("tendon")?), 1),
        "actuatorpos" => (SensorKind::ActuatorPos(named("actuator")?), 1),
        "actuatorvel" => (SensorKind::ActuatorVel(named("actuator")?), 1),
        "actuatorfrc" => (SensorKind::ActuatorFrc(named("actuator")?), 1),
        "subtreecom" => (SensorKind::SubtreeCom(named("body")?), 3),
        "subtreelinvel" => (SensorKind::SubtreeLinVel(named("body")?), 3),
        "subtreeangmom" => (SensorKind::SubtreeAngMom(named("body")?), 3),
        "framepos" => (frame(FrameQuantity::Pos)?, 3),
        "framequat" => (frame(FrameQuantity::Quat)?, 4),
        "framexaxis" => (frame(FrameQuantity::Axis(0))?, 3),
        "frameyaxis" => (frame(FrameQuantity::Axis(1))?, 3),
        "framezaxis" => (frame(FrameQuantity::Axis(2))?, 3),
        "framelinvel" => (frame(FrameQuantity::LinVel)?, 3),
        "frameangvel" => (frame(FrameQuantity::AngVel)?, 3),
        "framelinacc" => (frame(FrameQuantity::LinAcc)?, 3),
        "frameangacc" => (frame(FrameQuantity::AngAcc)?, 3),
        "clock" => (SensorKind::Clock, 1),
        _ => return Err(element.unsupported("this kind of sensor")),
    })
}

fn read_object(
    given: &Attributes,
    names: &Names,
    type_key: &str,
    name_key: &str,
) -> Result<Option<Object>> {
    type Numbered = fn(usize) -> Object;
    let types: [(&str, Option<(&str, Numbered)>); 4] = [
        ("body", Some(("body", Object::Body))),
        ("xbody", Some(("body", Object::XBody))),
        ("geom", Some(("geom", Object::Geom))),
        ("site", Some(("site", Object::Site))),
    ];
    let Some((kind, object)) = given.keyword(type_key, &types, None)? else { return Ok(None) };
    Ok(Some(object(names.required(kind, given, name_key)?)))
}
