//! `<compiler>`, `<option>` and its flags. Where a file repeats them, the last value counts.

use super::{attributes::Attributes, xml::Element};
use crate::{
    Model,
    error::Result,
    model::{Cone, FrictionMix, Integrator, Limit, Options, Softness},
};

pub struct Compiler<'a> {
    /// The file's unit of angle, in radians.
    pub angle: f64,
    pub eulerseq: &'a str,
    autolimits: bool,
    pub boundmass: f64,
    pub boundinertia: f64,
    pub settotalmass: Option<f64>,
    pub balanceinertia: bool,
    pub inertiafromgeom: Option<bool>,
    pub inertiagrouprange: [f64; 2],
    pub strippath: bool,
    pub meshdir: &'a str,
    pub fitaabb: bool,
    pub discardvisual: bool,
    pub fusestatic: bool,
    pub alignfree: bool,
    /// An element that changes how the length ranges of muscles are found.
    pub lengthrange: Option<&'a Element>,
}

impl<'a> Compiler<'a> {
    pub fn read(root: &'a Element) -> Result<Self> {
        let given = merged(root.all("compiler"), root);
        given.ignore(&["texturedir", "usethread", "conflict", "passthrough"]);
        given.ignore(&["saveinertial", "savecompiled", "savecanonical"]);
        given.refuse_unless("coordinate", "local")?;
        let eulerseq = given.text("eulerseq").unwrap_or("xyz");
        let is_sequence = eulerseq.len() == 3 && eulerseq.chars().all(|it| "xyzXYZ".contains(it));
        given.element.ensure(is_sequence, "`eulerseq` must be three of x, y, z, X, Y and Z")?;
        let mut lengthrange = None;
        for element in root.all("compiler").flat_map(|compiler| compiler.all("lengthrange")) {
            Attributes::of(element).refuse_unless("useexisting", "true")?;
            element.ignore();
            lengthrange = Some(element);
        }
        let degree = 1f64.to_radians();
        Ok(Self {
            angle: given.keyword("angle", &[("degree", degree), ("radian", 1.0)], degree)?,
            eulerseq,
            autolimits: given.boolean("autolimits", true)?,
            boundmass: given.non_negative("boundmass", 0.0)?,
            boundinertia: given.non_negative("boundinertia", 0.0)?,
            settotalmass: given.optional_number("settotalmass")?.filter(|&mass| mass > 0.0),
            balanceinertia: given.boolean("balanceinertia", false)?,
            inertiafromgeom: given.boolean_or_auto("inertiafromgeom")?,
            inertiagrouprange: given.array("inertiagrouprange")?.unwrap_or([0.0, 5.0]),
            strippath: given.boolean("strippath", false)?,
            meshdir: given.text("meshdir").or(given.text("assetdir")).unwrap_or_default(),
            fitaabb: given.boolean("fitaabb", false)?,
            discardvisual: given.boolean("discardvisual", false)?,
            fusestatic: given.boolean("fusestatic", false)?,
            alignfree: given.boolean("alignfree", false)?,
            lengthrange,
        })
    }

    /// The attribute `{prefix}range`, if `{prefix}limited` puts it in force.
    pub fn range(&self, given: &Attributes, prefix: &str) -> Result<Option<[f64; 2]>> {
        let range = given.array(&format!("{prefix}range"))?.unwrap_or_default();
        self.in_force(given, prefix, range)
    }

    pub fn in_force(
        &self,
        given: &Attributes,
        prefix: &str,
        range: [f64; 2],
    ) -> Result<Option<[f64; 2]>> {
        let limited = given.boolean_or_auto(&format!("{prefix}limited"))?;
        given.element.ensure(
            self.autolimits || limited.is_some() || range == [0.0; 2],
            format!("`{prefix}range` needs `{prefix}limited`, since `autolimits` is false"),
        )?;
        let rises = range[0] < range[1];
        given.element.ensure(
            rises || limited != Some(true),
            format!("the first number of `{prefix}range` must be less than the second"),
        )?;
        Ok(limited.unwrap_or(rises).then_some(range))
    }

    /// The limit of a joint or a tendon, whose range is given in multiples of `unit`.
    pub fn limit(&self, given: &Attributes, unit: f64) -> Result<Option<Limit>> {
        let margin = given.number("margin", 0.0)?;
        let softness = given.softness("solreflimit", "solimplimit")?;
        let range = self.range(given, "")?.map(|range| range.map(|end| end * unit));
        Ok(range.map(|range| Limit { range, margin, softness }))
    }
}

/// What is enabled.
pub struct Flags {
    pub contact: bool,
    pub filterparent: bool,
    pub actuation: bool,
    pub clampctrl: bool,
    equality: bool,
    frictionloss: bool,
    limit: bool,
    spring: bool,
    damper: bool,
    gravity: bool,
    sensor: bool,
}

impl Flags {
    /// Removes what is disabled, but for contacts and actuators, whose readers do that.
    pub fn apply(&self, model: &mut Model) {
        let keep = |value: &mut f64, enabled: bool| *value = if enabled { *value } else { 0.0 };
        for joint in &mut model.joints {
            keep(&mut joint.stiffness, self.spring);
            joint.limit.take_if(|_| !self.limit);
            joint.actuatorfrcrange.take_if(|_| !self.actuation);
        }
        for dof in &mut model.dofs {
            keep(&mut dof.damping, self.damper);
            keep(&mut dof.frictionloss, self.frictionloss);
        }
        for tendon in &mut model.tendons {
            keep(&mut tendon.stiffness, self.spring);
            keep(&mut tendon.damping, self.damper);
            keep(&mut tendon.frictionloss, self.frictionloss);
            tendon.limit.take_if(|_| !self.limit);
        }
        let passive = self.spring || self.damper;
        model.bodies.iter_mut().for_each(|body| keep(&mut body.gravcomp, passive));
        keep(&mut model.options.density, passive);
        keep(&mut model.options.viscosity, passive);
        model.options.gravity.iter_mut().for_each(|entry| keep(entry, self.gravity));
        model.equalities.retain(|_| self.equality);
        model.sensors.retain(|_| self.sensor);
    }
}

/// The parameters that all contacts get under the flag `override`.
#[derive(Clone, Copy)]
pub struct ContactOverride {
    pub margin: f64,
    pub softness: Softness,
    pub friction: [f64; 5],
}

pub const DEFAULT_PAIR_FRICTION: [f64; 5] = [1.0, 1.0, 0.005, 0.0001, 0.0001];

#[derive(Clone, Copy)]
pub enum SoftnessMix {
    Average,
    Series,
}

/// All that `<option>` holds.
pub struct Physics {
    pub options: Options,
    pub flags: Flags,
    pub fricmix: FrictionMix,
    pub solmix: SoftnessMix,
    pub contact_override: Option<ContactOverride>,
    pub actuatorgroupdisable: Vec<f64>,
}

impl Physics {
    pub fn read(root: &Element) -> Result<Self> {
        let given = merged(root.all("option"), root);
        let flags = merged(root.all("option").flat_map(|option| option.all("flag")), root);
        // The constraints are always solved to convergence.
        given.ignore(&["solver", "jacobian", "iterations", "tolerance", "noslip_tolerance"]);
        given.ignore(&["ls_iterations", "ls_tolerance", "ccd_iterations", "ccd_tolerance"]);
        given.ignore(&["magnetic", "sleep_tolerance", "sdf_iterations", "sdf_initpoints"]);
        given.refuse_nonzero(&["noslip_iterations"])?;
        flags.ignore(&["warmstart", "midphase", "island", "autoreset", "energy", "fwdinv"]);
        flags.ignore(&["invdiscrete", "primalnoslip"]);
        for name in ["sleep", "diagexact", "ipc", "speculative"] {
            flags.refuse_unless(name, "disable")?;
        }
        // These only change the collider for general convex shapes, which is never used here.
        flags.ignore(&["nativeccd", "multiccd"]);
        let flag =
            |name, default| flags.keyword(name, &[("enable", true), ("disable", false)], default);
        let constraint = flag("constraint", true)?;
        let contact_override = ContactOverride {
            margin: given.number("o_margin", 0.0)?,
            softness: given.softness("o_solref", "o_solimp")?,
            friction: given.padded("o_friction", DEFAULT_PAIR_FRICTION)?,
        };
        let integrators = [
            ("Euler", Integrator::Euler),
            ("implicitfast", Integrator::ImplicitFast),
            ("RK4", Integrator::Rk4),
        ];
        let cones = [("pyramidal", Cone::Pyramidal), ("elliptic", Cone::Elliptic)];
        let fricmixes = [
            ("max", FrictionMix::Max),
            ("geometric", FrictionMix::Geometric),
            ("min", FrictionMix::Min),
        ];
        let solmixes = [("average", SoftnessMix::Average), ("series", SoftnessMix::Series)];
        Ok(Self {
            options: Options {
                timestep: given.positive("timestep", 0.002)?,
                integrator: given.keyword("integrator", &integrators, Integrator::Euler)?,
                cone: given.keyword("cone", &cones, Cone::Pyramidal)?,
                impratio: given.positive("impratio", 1.0)?,
                gravity: given.array("gravity")?.unwrap_or([0.0, 0.0, -9.81]),
                wind: given.array("wind")?.unwrap_or_default(),
                density: given.non_negative("density", 0.0)?,
                viscosity: given.non_negative("viscosity", 0.0)?,
                refsafe: flag("refsafe", true)?,
                eulerdamp: flag("eulerdamp", true)?,
            },
            flags: Flags {
                contact: flag("contact", true)? && constraint,
                equality: flag("equality", true)? && constraint,
                frictionloss: flag("frictionloss", true)? && constraint,
                limit: flag("limit", true)? && constraint,
                filterparent: flag("filterparent", true)?,
                actuation: flag("actuation", true)?,
                clampctrl: flag("clampctrl", true)?,
                spring: flag("spring", true)?,
                damper: flag("damper", true)?,
                gravity: flag("gravity", true)?,
                sensor: flag("sensor", true)?,
            },
            fricmix: given.keyword("fricmix", &fricmixes, FrictionMix::Max)?,
            solmix: given.keyword("solmix", &solmixes, SoftnessMix::Average)?,
            contact_override: flag("override", false)?.then_some(contact_override),
            actuatorgroupdisable: given.list("actuatorgroupdisable")?,
        })
    }
}

/// The attributes of an element that a file may repeat or leave out.
pub fn merged<'a>(repeats: impl Iterator<Item = &'a Element>, root: &'a Element) -> Attributes<'a> {
    let layers = Vec::from_iter(repeats);
    let last = layers.last().copied().unwrap_or(root);
    Attributes::layered(layers, last)
}
