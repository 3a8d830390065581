//! Actuators: their transmissions and ranges.

use super::{
    attributes::Attributes,
    defaults::{MAIN_CLASS, is_actuator},
    document::Document,
    force_law::ForceLaw,
    joints::is_scalar,
    limits,
    names::Names,
    xml::Element,
};
use crate::{
    Model,
    error::Result,
    model::{Activation, Actuator, Bias, Dynamics, Gain, Transmission},
};

pub fn add_to(model: &mut Model, names: &mut Names, document: &Document) -> Result<()> {
    for element in document.root.section("actuator") {
        let class = document.defaults.class(element, MAIN_CLASS)?;
        let law = ForceLaw::read(element, class)?;
        let defaults = class.iter().flatten().copied().filter(|default| is_actuator(default));
        let given = Attributes::layered(defaults.chain([element]), element);
        let mut actuator = read(&given, &law, model, names, document)?;
        add_rotor(&given, &actuator, model)?;
        let physics = &document.physics;
        let group = given.integer("group", 0)? as f64;
        if !physics.flags.actuation || physics.actuatorgroupdisable.contains(&group) {
            disable(&mut actuator, element)?;
        }
        // MuJoCo still clamps the zero force of an actuator whose group is disabled.
        actuator.forcerange.take_if(|_| !physics.flags.actuation);
        actuator.ctrlrange.take_if(|_| !physics.flags.clampctrl);
        names.add("actuator", element, model.actuators.len())?;
        model.actuators.push(actuator);
        limits::ACTUATORS.check(model.actuators.len(), &element.location)?;
    }
    Ok(())
}

fn read(
    given: &Attributes,
    law: &ForceLaw,
    model: &Model,
    names: &Names,
    document: &Document,
) -> Result<Actuator> {
    let (element, compiler) = (given.element, &document.compiler);
    given.ignore(&["user", "nsample", "interp", "input", "cranklength"]);
    given.refuse_nonzero(&["delay"])?;
    let actdim = given.integer("actdim", -1)?;
    if actdim != -1 && actdim != i64::from(law.dyntype.is_some()) {
        return Err(element.unsupported("an `actdim` other than that of its `dyntype`"));
    }
    let transmission = read_transmission(given, names)?;
    let range = |prefix| -> Result<_> {
        let mut range = given.array(&format!("{prefix}range"))?.unwrap_or_default();
        let heir = if law.dyntype == Some(Dynamics::Integrator) { "act" } else { "ctrl" };
        if prefix == heir && law.inheritrange > 0.0 && law.is_position_servo() {
            element
                .ensure(range == [0.0; 2], format!("`inheritrange` excludes `{prefix}range`"))?;
            let reason = "`inheritrange` needs a hinge, a slide or a tendon that has limits";
            let [low, high] =
                target_range(transmission, model).ok_or_else(|| element.invalid(reason))?;
            let (middle, half) = (low.midpoint(high), law.inheritrange * (high - low) / 2.0);
            range = [middle - half, middle + half];
        }
        Ok((range, compiler.in_force(given, prefix, range)?))
    };
    let ((written_ctrlrange, mut ctrlrange), (_, actrange)) = (range("ctrl")?, range("act")?);
    if element.tag == "damper" {
        let [low, high] = *ctrlrange.insert(written_ctrlrange);
        element.ensure(0.0 <= low && low < high, "it needs a `ctrlrange` that is not negative")?;
    }
    element.ensure(actrange.is_none() || law.dyntype.is_some(), "`actrange` needs a `dyntype`")?;
    let actearly = given.boolean("actearly", false)?;
    let lengthrange = given.array("lengthrange")?.filter(|[short, long]| short < long);
    let is_muscle = law.gaintype == Gain::Muscle || law.biastype == Bias::Muscle;
    if let Some(search) = compiler.lengthrange.filter(|_| is_muscle && lengthrange.is_none()) {
        return Err(search.unsupported("changing the search for a muscle's `lengthrange`"));
    }
    Ok(Actuator {
        name: given.name(),
        location: element.location.clone(),
        transmission,
        gear: given.padded("gear", [1.0, 0.0, 0.0, 0.0, 0.0, 0.0])?,
        ctrlrange,
        forcerange: compiler.range(given, "force")?,
        activation: law.dyntype.map(|dyntype| Activation {
            index: model.activations(),
            dyntype,
            dynprm: std::array::from_fn(|k| law.dynprm[k]),
            actrange,
            actearly,
        }),
        gaintype: law.gaintype,
        gainprm: law.gainprm,
        biastype: law.biastype,
        biasprm: law.biasprm,
        lengthrange,
    })
}

fn read_transmission(given: &Attributes, names: &Names) -> Result<Transmission> {
    for name in ["cranksite", "slidersite", "refsite", "body"] {
        if given.text(name).is_some() {
            return Err(given.element.unsupported(format!("a transmission with `{name}`")));
        }
    }
    let targets = [
        names.optional("joint", given, "joint")?.map(Transmission::Joint),
        names.optional("joint", given, "jointinparent")?.map(Transmission::JointInParent),
        names.optional("tendon", given, "tendon")?.map(Transmission::Tendon),
        names.optional("site", given, "site")?.map(Transmission::Site),
    ];
    match Vec::from_iter(targets.into_iter().flatten())[..] {
        [transmission] => Ok(transmission),
        _ => Err(given
            .element
            .invalid("it needs one of `joint`, `jointinparent`, `tendon` and `site`")),
    }
}

fn target_range(transmission: Transmission, model: &Model) -> Option<[f64; 2]> {
    let limit = match transmission {
        Transmission::Joint(joint) | Transmission::JointInParent(joint) => {
            model.joints[joint].limit.filter(|_| is_scalar(model.joints[joint].kind))
        }
        Transmission::Tendon(tendon) => model.tendons[tendon].limit,
        Transmission::Site(_) => None,
    };
    limit.map(|limit| limit.range)
}

/// Adds an actuator's own damping and armature to its joint, as they are felt through its gear.
fn add_rotor(given: &Attributes, actuator: &Actuator, model: &mut Model) -> Result<()> {
    match actuator.transmission {
        Transmission::Joint(joint) | Transmission::JointInParent(joint)
            if is_scalar(model.joints[joint].kind) =>
        {
            let (dof, ratio) = (&mut model.dofs[model.joints[joint].dofs.start], actuator.gear[0]);
            dof.damping += given.damping()? * ratio * ratio;
            dof.armature += given.non_negative("armature", 0.0)? * ratio * ratio;
            Ok(())
        }
        _ => given.refuse_nonzero(&["damping", "armature"]),
    }
}

fn disable(actuator: &mut Actuator, element: &Element) -> Result<()> {
    if actuator.activation.is_some() {
        return Err(element.unsupported("disabling an actuator that has an activation"));
    }
    (actuator.gaintype, actuator.gainprm) = (Gain::Fixed, [0.0; 10]);
    (actuator.biastype, actuator.biasprm) = (Bias::None, [0.0; 10]);
    Ok(())
}
