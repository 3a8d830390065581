//! Fixed and spatial tendons.

use super::{
    attributes::Attributes, defaults::MAIN_CLASS, document::Document, joints::ensure_scalar,
    names::Names, xml::Element,
};
use crate::{
    Model,
    error::Result,
    model::{Shape, Tendon, TendonPath, Waypoint},
};

pub fn add_to(model: &mut Model, names: &mut Names, document: &Document) -> Result<()> {
    for element in document.root.section("tendon") {
        let path = match element.tag.as_str() {
            "fixed" => TendonPath::Fixed(read_joints(element, model, names)?),
            "spatial" => TendonPath::Spatial(read_waypoints(element, model, names)?),
            _ => return Err(element.unknown()),
        };
        let given = document.defaults.apply(element, "tendon", MAIN_CLASS)?;
        given.ignore(&["user", "group", "width", "material", "rgba", "tensionref"]);
        given.refuse_nonzero(&["armature", "springyield"])?;
        if document.compiler.range(&given, "actuatorfrc")?.is_some() {
            return Err(element.unsupported("a limit on the actuators' force on a tendon"));
        }
        let springlength = match given.list("springlength")?[..] {
            [] | [-1.0] | [-1.0, -1.0] => None,
            [length] => Some([length; 2]),
            [short, long] if short <= long => Some([short, long]),
            _ => return Err(element.invalid("`springlength` must be one number, or two in order")),
        };
        names.add("tendon", element, model.tendons.len())?;
        model.tendons.push(Tendon {
            name: given.name(),
            location: element.location.clone(),
            path,
            stiffness: given.linear_coefficient("stiffness")?,
            springlength,
            damping: given.damping()?,
            frictionloss: given.non_negative("frictionloss", 0.0)?,
            friction_softness: given.softness("solreffriction", "solimpfriction")?,
            limit: document.compiler.limit(&given, 1.0)?,
        });
    }
    Ok(())
}

fn read_joints(tendon: &Element, model: &Model, names: &Names) -> Result<Vec<(usize, f64)>> {
    tendon.ensure(!tendon.children.is_empty(), "it has no joint")?;
    let term = |element| {
        let given = Attributes::of(element);
        let joint = names.required("joint", &given, "joint")?;
        ensure_scalar(model, joint, element)?;
        Ok((joint, given.required_number("coef")?))
    };
    tendon.all("joint").map(term).collect()
}

fn read_waypoints(tendon: &Element, model: &Model, names: &Names) -> Result<Vec<Waypoint>> {
    let mut path = Vec::new();
    for element in &tendon.children {
        let given = Attributes::of(element);
        given.refuse_nonzero(&["capstan"])?;
        path.push(match element.tag.as_str() {
            "site" => Waypoint::Site(names.required("site", &given, "site")?),
            "geom" if matches!(path.last(), Some(Waypoint::Geom { .. })) => {
                return Err(element.unsupported("a chain of geoms with no site between them"));
            }
            "geom" => {
                let geom = names.required("geom", &given, "geom")?;
                let is_round = matches!(model.geoms[geom].shape, Shape::Sphere | Shape::Cylinder);
                element.ensure(is_round, "a tendon wraps only around spheres and cylinders")?;
                Waypoint::Geom { geom, sidesite: names.optional("site", &given, "sidesite")? }
            }
            "pulley" => {
                given.required_text("divisor")?;
                Waypoint::Pulley { divisor: given.positive("divisor", 1.0)? }
            }
            _ => return Err(element.unknown()),
        });
    }
    let is_pulley = |waypoint: &Waypoint| matches!(waypoint, Waypoint::Pulley { .. });
    let branches = path.split(is_pulley).skip(usize::from(path.first().is_some_and(is_pulley)));
    for branch in branches {
        let is_anchored = matches!(branch, [Waypoint::Site(_), .., Waypoint::Site(_)]);
        tendon.ensure(is_anchored, "each branch must start at one site and end at another")?;
    }
    Ok(path)
}
