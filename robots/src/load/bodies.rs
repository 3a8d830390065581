//! The bodies as the file has them, each with its joints, geoms, sites and inertia.

use super::{
    attributes::Attributes,
    defaults::MAIN_CLASS,
    document::Document,
    geoms::{GeomDraft, GeomReader, read_site},
    joints::JointDraft,
    mass::{MassProperties, NEGLIGIBLE, symmetric},
    orientation::{ORIENTATIONS, Transform, Vec3, read_transform, transform_of},
    settings::Compiler,
    xml::Element,
};
use crate::{
    error::Result,
    model::{Placement, Site},
};

pub struct BodyDraft<'a> {
    pub element: &'a Element,
    pub name: String,
    pub parent: usize,
    /// In the frame of the parent.
    pub transform: Transform,
    pub mass: MassProperties,
    /// Whether the compiler's bounds or its balancing have changed the mass or the inertia.
    pub is_adjusted: bool,
    /// Whether it or an ancestor has a joint.
    pub moves: bool,
    pub is_mocap: bool,
    pub may_fuse: bool,
    pub may_be_simple: bool,
    pub gravcomp: f64,
    pub joints: Vec<JointDraft<'a>>,
    pub geoms: Vec<GeomDraft<'a>>,
    pub sites: Vec<(&'a Element, Site)>,
}

impl<'a> BodyDraft<'a> {
    fn empty(element: &'a Element, name: String, parent: usize) -> Self {
        Self {
            element,
            name,
            parent,
            transform: Transform::identity(),
            mass: MassProperties::default(),
            is_adjusted: false,
            moves: false,
            is_mocap: false,
            may_fuse: true,
            may_be_simple: true,
            gravcomp: 0.0,
            joints: Vec::new(),
            geoms: Vec::new(),
            sites: Vec::new(),
        }
    }

    /// Expresses its mass, geoms and sites in another frame, in which its own is at `pose`.
    pub fn move_contents(&mut self, pose: Transform) {
        let shift =
            |placement: &mut Placement| *placement = (pose * transform_of(*placement)).into();
        self.geoms.iter_mut().for_each(|draft| shift(&mut draft.geom.placement));
        self.sites.iter_mut().for_each(|(_, site)| shift(&mut site.placement));
        self.mass = self.mass.moved(pose);
    }
}

/// An element of a body, with what the `<frame>`s around it add.
#[derive(Clone, Copy)]
struct Member<'a> {
    element: &'a Element,
    frame: Transform,
    class: &'a str,
}

/// The world, and then each body before its children.
pub fn read<'a>(
    document: &Document<'a>,
    geoms: &mut GeomReader<'a, '_>,
) -> Result<Vec<BodyDraft<'a>>> {
    let (mut bodies, mut pending) = (Vec::new(), Vec::new());
    let mut body = BodyDraft::empty(document.root, "world".into(), 0);
    let mut members = flatten(document.root.section("worldbody"), MAIN_CLASS, document)?;
    loop {
        fill(&mut body, &members, bodies.is_empty(), document, geoms)?;
        let children = members.into_iter().filter(|member| member.element.tag == "body");
        pending.extend(children.rev().map(|child| (child, bodies.len())));
        bodies.push(body);

        let Some((Member { element, frame, class }, parent)) = pending.pop() else { break };
        let given = Attributes::of(element);
        given.ignore(&["user", "sleep"]);
        let is_allowed = |name| given.keyword(name, &[("auto", true), ("false", false)], true);
        let own_transform = read_transform(&given, &document.compiler)?;
        body = BodyDraft {
            transform: frame * own_transform,
            // MuJoCo gives a body with no inertia this inertial frame, which sensors and applied forces use.
            mass: MassProperties { frame: own_transform, ..Default::default() },
            moves: bodies[parent].moves,
            is_mocap: given.boolean("mocap", false)?,
            may_fuse: is_allowed("fuse")?,
            may_be_simple: is_allowed("simple")?,
            gravcomp: given.number("gravcomp", 0.0)?,
            ..BodyDraft::empty(element, given.name(), parent)
        };
        let class = document.defaults.name(element, "childclass", class)?;
        members = flatten(element.children.iter(), class, document)?;
    }
    Ok(bodies)
}

/// Replaces each `<frame>` by its contents.
fn flatten<'a>(
    elements: impl Iterator<Item = &'a Element>,
    class: &'a str,
    document: &Document<'a>,
) -> Result<Vec<Member<'a>>> {
    let frame = Transform::identity();
    let mut pending = Vec::from_iter(elements.map(|element| Member { element, frame, class }));
    pending.reverse();
    let mut members = Vec::new();
    while let Some(member) = pending.pop() {
        match member.element.tag.as_str() {
            "frame" => {
                let given = Attributes::of(member.element);
                given.ignore(&["name"]);
                let frame = member.frame * read_transform(&given, &document.compiler)?;
                let class = document.defaults.name(member.element, "childclass", member.class)?;
                let children = member.element.children.iter().rev();
                pending.extend(children.map(|element| Member { element, frame, class }));
            }
            "camera" | "light" => member.element.ignore(),
            "body" | "inertial" | "joint" | "freejoint" | "geom" | "site" => members.push(member),
            _ => return Err(member.element.unknown()),
        }
    }
    Ok(members)
}

fn fill<'a>(
    body: &mut BodyDraft<'a>,
    members: &[Member<'a>],
    is_world: bool,
    document: &Document<'a>,
    geoms: &mut GeomReader<'a, '_>,
) -> Result<()> {
    let Document { compiler, defaults, .. } = document;
    let mut inertial = None;
    for &Member { element, frame, class } in members {
        match element.tag.as_str() {
            "inertial" | "joint" | "freejoint" if is_world => {
                return Err(element.invalid("the world can have no joint and no inertia"));
            }
            "inertial" => {
                let is_first =
                    inertial.replace(read_inertial(element, compiler)?.moved(frame)).is_none();
                element.ensure(is_first, "its body already has one")?;
            }
            "joint" => {
                let given = defaults.apply(element, "joint", class)?;
                body.joints.push(JointDraft::read(&given, frame, compiler)?);
            }
            "freejoint" => {
                body.joints.push(JointDraft::read(&Attributes::of(element), frame, compiler)?);
            }
            "site" => {
                let given = defaults.apply(element, "site", class)?;
                body.sites.push((element, read_site(&given, frame, document)?));
            }
            _ => {}
        }
    }
    body.moves |= !body.joints.is_empty();
    let is_fixed_on_top = body.parent == 0 && !body.moves;
    let reason = "a mocap body must be a child of the world, with no joint";
    body.element.ensure(!body.is_mocap || is_fixed_on_top, reason)?;

    let is_inferred = !is_world && compiler.inertiafromgeom.unwrap_or(inertial.is_none());
    let mass_matters = is_inferred && (body.moves || compiler.settotalmass.is_some());
    for member in members.iter().filter(|member| member.element.tag == "geom") {
        let given = defaults.apply(member.element, "geom", member.class)?;
        body.geoms.push(geoms.read(&given, member.frame, mass_matters)?);
    }
    if !is_world {
        let parts = body.geoms.iter().filter(|_| is_inferred).map(|geom| geom.mass);
        body.mass = MassProperties::sum(parts).or(inertial).unwrap_or(body.mass);
        adjust_mass(body, compiler)?;
    }
    body.geoms.retain(|geom| !(geom.is_visual && compiler.discardvisual));
    Ok(())
}

fn read_inertial(element: &Element, compiler: &Compiler) -> Result<MassProperties> {
    let given = Attributes::of(element);
    given.required_text("pos")?;
    let (mass, frame) = (given.required_number("mass")?, read_transform(&given, compiler)?);
    let Some(entries) = given.array("fullinertia")? else {
        let moments = given.array::<3>("diaginertia")?.unwrap_or_default().into();
        return Ok(MassProperties { mass, moments, frame });
    };
    for other in ORIENTATIONS.iter().chain(&["diaginertia"]) {
        element.ensure(given.text(other).is_none(), format!("`fullinertia` excludes `{other}`"))?;
    }

    Ok(MassProperties::from_tensor(mass, frame.translation.vector, symmetric(entries)))
}

fn adjust_mass(body: &mut BodyDraft, compiler: &Compiler) -> Result<()> {
    let MassProperties { mass, moments, frame } = body.mass;
    let numbers = [&[mass], moments.as_slice(), frame.translation.vector.as_slice()].concat();
    let is_finite = numbers.iter().all(|number| number.is_finite());
    body.element.ensure(is_finite, "its mass or its inertia overflows")?;
    let is_negative = (mass < 0.0 && compiler.boundmass == 0.0)
        || (moments.min() < -NEGLIGIBLE * moments.max() && compiler.boundinertia == 0.0);
    body.element.ensure(!is_negative, "its mass or a moment of its inertia is negative")?;
    let mut bounded = moments.map(|moment| moment.max(compiler.boundinertia));
    if 2.0 * bounded.max() > bounded.sum() * (1.0 + 1e-12) {
        let reason = "one moment of its inertia exceeds the sum of the other two; \
            correct it, or set `balanceinertia` in <compiler>";
        body.element.ensure(compiler.balanceinertia, reason)?;
        bounded = Vec3::repeat(bounded.mean());
    }
    body.is_adjusted = mass < compiler.boundmass || bounded != moments;
    body.mass = MassProperties { mass: mass.max(compiler.boundmass), moments: bounded, frame };
    Ok(())
}
