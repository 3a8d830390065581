//! Translates URDF to MJCF, with the meaning that MuJoCo gives it.
//!
//! Each link becomes a body, placed by the joint that leads to it. The new elements keep the lines and
//! the tags of those they come from, so errors speak of the user's file.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use super::{
    attributes::Attributes,
    limits,
    mass::symmetric,
    orientation::{Rotation, Vec3, direction, euler, turn_z_to},
    xml::Element,
};
use crate::error::Result;

/// What other programs keep in URDF files, and MuJoCo passes over.
const FOREIGN_TAGS: [&str; 11] = [
    "gazebo",
    "transmission",
    "ros2_control",
    "sensor",
    "material",
    "contact",
    "collision_checking",
    "self_collision_checking",
    "calibration",
    "safety_controller",
    "hardwareInterface",
];

pub fn translate(mut robot: Element, folder: &Path) -> Result<Element> {
    let mut root = from(&robot, "mujoco");
    root.children = take_settings(&mut robot)?;
    Attributes::of(&robot).ignore(&["name", "version"]);
    for element in robot.descendants() {
        if element.tag.starts_with("xacro:") {
            return Err(element.unsupported("a macro that `xacro` has not yet expanded"));
        }
        if element.tag.contains(':') || FOREIGN_TAGS.contains(&element.tag.as_str()) {
            element.ignore();
        }
    }
    let mut translation = Translation {
        robot: &robot,
        folder,
        geom_names: HashSet::new(),
        assets: from(&robot, "asset"),
        mesh_names: HashMap::new(),
        equalities: from(&robot, "equality"),
    };
    let worldbody = translation.worldbody()?;
    root.children.extend([translation.assets, worldbody, translation.equalities]);
    robot.refuse_unread()?;
    Ok(root)
}

/// URDF's defaults for the compiler, and then the contents of the file's own `<mujoco>`.
fn take_settings(robot: &mut Element) -> Result<Vec<Element>> {
    let defaults = from(robot, "compiler").with("fusestatic", "true").with("discardvisual", "true");
    let mut settings = vec![defaults];
    for element in robot.children.extract_if(.., |it| it.tag == "mujoco").flat_map(|it| it.children)
    {
        match element.tag.as_str() {
            "compiler" | "option" | "size" | "visual" | "statistic" => settings.push(element),
            _ => return Err(element.unsupported("this element, which MuJoCo skips in URDF")),
        }
    }
    settings.push(from(robot, "compiler").with("angle", "radian"));
    Ok(settings)
}

struct Translation<'a> {
    robot: &'a Element,
    folder: &'a Path,
    geom_names: HashSet<&'a str>,
    assets: Element,
    /// By the file and the scale.
    mesh_names: HashMap<(&'a str, Option<&'a str>), String>,
    equalities: Element,
}

impl<'a> Translation<'a> {
    fn worldbody(&mut self) -> Result<Element> {
        let links = Vec::from_iter(self.robot.all("link"));
        let mut numbers = HashMap::new();
        for (number, link) in links.iter().enumerate() {
            let name = Attributes::of(link).required_text("name")?;
            let is_new = numbers.insert(name, number).is_none();
            link.ensure(is_new, format!("another link is called `{name}` too"))?;
        }
        let (mut joints, mut children) = (vec![None; links.len()], vec![Vec::new(); links.len()]);
        for joint in self.robot.all("joint") {
            let [parent, child] = ["parent", "child"].map(|tag| {
                let name = required(joint, tag)?.required_text("link")?;
                let unknown = || joint.invalid(format!("there is no link called `{name}`"));
                numbers.get(name).copied().ok_or_else(unknown)
            });
            let (parent, child) = (parent?, child?);
            joint.ensure(joints[child].replace(joint).is_none(), "its child has another parent")?;
            children[parent].push(child);
        }

        let roots = Vec::from_iter((0..links.len()).filter(|&link| joints[link].is_none()));
        let mut pending = Vec::from_iter(roots.iter().map(|&root| (root, 1)));
        let mut parents_first = Vec::new();
        while let Some((link, depth)) = pending.pop() {
            limits::DEPTH.check(depth, &links[link].location)?;
            parents_first.push(link);
            pending.extend(children[link].iter().map(|&child| (child, depth + 1)));
        }
        let mut bodies = Vec::new();
        for (link, &joint) in links.iter().zip(&joints) {
            bodies.push(Some(self.body(link, joint)?));
        }
        for &link in parents_first.iter().rev() {
            let inner = Vec::from_iter(children[link].iter().filter_map(|&it| bodies[it].take()));
            if let Some(body) = &mut bodies[link] {
                body.children.extend(inner);
            }
        }

        let mut world = from(self.robot, "worldbody");
        for body in roots.iter().filter_map(|&root| bodies[root].take()) {
            match body.peek("name") {
                Some("world") => world.children.extend(body.children),
                _ => world.children.push(body),
            }
        }
        match bodies.iter().flatten().next() {
            Some(unreached) => Err(unreached.invalid("the joints above it form a loop")),
            None => Ok(world),
        }
    }

    fn body(&mut self, link: &'a Element, joint: Option<&'a Element>) -> Result<Element> {
        let name = Attributes::of(link).required_text("name")?;
        let mut body = from(link, "body").with("name", name);
        if let Some(joint) = joint {
            body = placed(body, joint)?;
            body.children = self.joints(joint)?;
        }
        for element in &link.children {
            match element.tag.as_str() {
                "inertial" if name == "world" => element.ignore(),
                "inertial" => body.children.push(inertial(element)?),
                "collision" => body.children.push(self.geom(element)?),
                "visual" => {
                    // What is wrong with a shape that is only seen is no reason to refuse a robot.
                    body.children.extend(self.visual(element).ok());
                    element.ignore();
                }
                _ => {}
            }
        }
        Ok(body)
    }

    fn joints(&mut self, joint: &Element) -> Result<Vec<Element>> {
        let given = Attributes::of(joint);
        given.ignore(&["dont_collapse"]);
        let name = given.required_text("name")?;
        let (dynamics, limit) = (optional(joint, "dynamics"), optional(joint, "limit"));
        limit.ignore(&["velocity", "acceleration", "deceleration", "jerk"]);
        dynamics.ignore(&["D", "K", "mu_coulomb", "mu_viscous"]);
        let axis = optional(joint, "axis").array("xyz")?.map_or(Vec3::x(), Vec3::from);
        let (damping, friction) =
            (dynamics.number("damping", 0.0)?, dynamics.number("friction", 0.0)?);
        let ends = limit.optional_number("lower")?.zip(limit.optional_number("upper")?);
        let effort = limit.number("effort", 0.0)?.abs();
        let part = |kind, suffix, axis: Vec3| {
            let part = from(joint, "joint").with("name", format!("{name}{suffix}"));
            part.with("type", kind)
                .with_numbers("axis", axis.as_slice())
                .with_numbers("damping", &[damping])
                .with_numbers("frictionloss", &[friction])
        };

        let kind = given.required_text("type")?;
        let (first, others) = match kind {
            "fixed" => {
                joint.all("mimic").for_each(Element::ignore);
                return Ok(Vec::new());
            }
            "revolute" | "continuous" => (part("hinge", "", axis), Vec::new()),
            "prismatic" => (part("slide", "", axis), Vec::new()),
            "spherical" => (part("ball", "", axis), Vec::new()),
            "floating" => (part("free", "", axis), Vec::new()),
            "planar" => {
                let turn = turn_z_to(direction(axis, joint, "axis")?);
                let others =
                    vec![part("slide", "_TY", turn * Vec3::y()), part("hinge", "_RZ", axis)];
                (part("slide", "_TX", turn * Vec3::x()), others)
            }
            _ => return Err(joint.unsupported(format!("type=\"{kind}\""))),
        };
        let (lower, upper) = ends.filter(|_| kind != "continuous").unwrap_or_default();
        let first = first
            .with_numbers("range", &[lower, upper])
            .with("limited", (lower < upper).to_string())
            .with_numbers("actuatorfrcrange", &[-effort, effort])
            .with("actuatorfrclimited", (effort > 0.0).to_string());
        for mimic in joint.all("mimic") {
            let given = Attributes::of(mimic);
            let polycoef = [given.number("offset", 0.0)?, given.number("multiplier", 1.0)?];
            let equality = from(mimic, "joint").with("joint1", name);
            let equality = equality.with("joint2", given.required_text("joint")?);
            self.equalities.children.push(equality.with_numbers("polycoef", &polycoef));
        }
        Ok([first].into_iter().chain(others).collect())
    }

    fn visual(&mut self, visual: &'a Element) -> Result<Element> {
        let geom = self.geom(visual)?.with("contype", "0").with("conaffinity", "0");
        let geom = geom.with("group", "1").with("density", "0");
        let material = optional(visual, "material").element;
        let shared =
            self.robot.all("material").filter(|it| it.peek("name") == material.peek("name"));
        let colour = [material].into_iter().chain(shared).find_map(|it| it.all("color").next());
        let rgba = colour.map(|colour| Attributes::of(colour).array::<4>("rgba"));
        Ok(match rgba {
            Some(Ok(Some(rgba))) => geom.with_numbers("rgba", &rgba),
            _ => geom,
        })
    }

    fn geom(&mut self, source: &'a Element) -> Result<Element> {
        let mut geom = placed(from(source, "geom"), source)?;
        // Names of shapes need not be unique in URDF.
        if let Some(name) =
            Attributes::of(source).text("name").filter(|it| self.geom_names.insert(it))
        {
            geom = geom.with("name", name);
        }
        let geometry = required(source, "geometry")?.element;
        let shape = geometry.children.first().ok_or_else(|| geometry.invalid("it has no shape"))?;
        let (given, geom) = (Attributes::of(shape), geom.with("type", &shape.tag));
        let size = match shape.tag.as_str() {
            "sphere" => vec![given.required_number("radius")?],
            "cylinder" | "capsule" => {
                vec![given.required_number("radius")?, given.required_number("length")? / 2.0]
            }
            "box" => given.require("size", given.array::<3>("size")?)?.map(|it| it / 2.0).to_vec(),
            "mesh" => return Ok(geom.with("mesh", self.mesh(&given)?)),
            _ => return Err(shape.unknown()),
        };
        given
            .element
            .ensure(source.tag != "visual" || size.iter().all(|&it| it > 0.0), "it is flat")?;
        Ok(geom.with_numbers("size", &size))
    }

    /// The name of the asset for a `<mesh>`.
    fn mesh(&mut self, given: &Attributes<'a>) -> Result<&str> {
        let (file, scale) = (given.required_text("filename")?, given.text("scale"));
        Ok(self.mesh_names.entry((file, scale)).or_insert_with(|| {
            let name = self.assets.children.len().to_string();
            let mesh = from(given.element, "mesh").with("name", &name);
            let mesh = mesh.with("file", resolve_url(file, self.folder));
            self.assets.children.push(mesh.with("scale", scale.unwrap_or_default()));
            name
        }))
    }
}

/// Finds `package://NAME/PATH` without ROS: in the nearest folder, from the file's own upwards, that
/// holds `NAME/PATH` or `PATH`.
fn resolve_url(url: &str, folder: &Path) -> String {
    let Some(in_package) = url.strip_prefix("package://") else {
        return url.strip_prefix("file://").unwrap_or(url).into();
    };
    let path = in_package.split_once('/').map_or(in_package, |(_, path)| path);
    let folder = folder.join(".").canonicalize().unwrap_or_default();
    let mut candidates = folder.ancestors().flat_map(|it| [it.join(in_package), it.join(path)]);
    candidates.find(|it| it.is_file()).map_or(in_package.into(), |it| it.display().to_string())
}

fn inertial(source: &Element) -> Result<Element> {
    source.mark_read();
    let (mass, tensor) = (required(source, "mass")?, required(source, "inertia")?);
    let [xx, yy, zz, xy, xz, yz] =
        ["ixx", "iyy", "izz", "ixy", "ixz", "iyz"].map(|it| tensor.required_number(it));
    let (pos, turn) = read_origin(source)?;
    let turn = turn.to_rotation_matrix();
    let tensor = turn * symmetric([xx?, yy?, zz?, xy?, xz?, yz?]) * turn.transpose();
    let entries = [(0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2)].map(|at| tensor[at]);
    Ok(from(source, "inertial")
        .with_numbers("pos", &pos)
        .with_numbers("mass", &[mass.required_number("value")?])
        .with_numbers("fullinertia", &entries))
}

fn read_origin(source: &Element) -> Result<([f64; 3], Rotation)> {
    let origin = optional(source, "origin");
    Ok((
        origin.array("xyz")?.unwrap_or_default(),
        euler(origin.array("rpy")?.unwrap_or_default(), "XYZ"),
    ))
}

/// Gives a new element the `<origin>` of `source`.
fn placed(element: Element, source: &Element) -> Result<Element> {
    let (pos, turn) = read_origin(source)?;
    Ok(element.with_numbers("pos", &pos).with_numbers("quat", &[turn.w, turn.i, turn.j, turn.k]))
}

/// A new element that stands for `source`.
fn from(source: &Element, tag: &str) -> Element {
    let mut element = Element::new(tag, source.location.clone());
    element.written_tag.clone_from(&source.tag);
    element
}

/// The attributes of a child, which are none if it is missing.
fn optional<'a>(parent: &'a Element, tag: &str) -> Attributes<'a> {
    let child = parent.children.iter().find(|child| child.tag == tag);
    Attributes::layered(child, child.unwrap_or(parent))
}

fn required<'a>(parent: &'a Element, tag: &str) -> Result<Attributes<'a>> {
    let child = optional(parent, tag);
    parent.ensure(!child.layers.is_empty(), format!("<{tag}> is missing"))?;
    Ok(child)
}
