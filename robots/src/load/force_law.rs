//! An actuator's gain, bias and dynamics, from `<general>` or from one of its shortcuts.
//!
//! These do not inherit attribute by attribute. `<general>` starts from whatever its class holds. A
//! shortcut starts from the nearest class that holds the same shortcut, or a `<general>` with the same
//! type of gain.

use std::f64::consts::FRAC_PI_4;

use super::{
    attributes::Attributes,
    defaults::{DefaultClass, is_actuator},
    xml::Element,
};
use crate::{
    error::Result,
    model::{Bias, Dynamics, Gain},
};

#[derive(Clone, Copy)]
pub struct ForceLaw<'a> {
    /// The tag that it was last written with.
    tag: &'a str,
    pub dyntype: Option<Dynamics>,
    pub gaintype: Gain,
    pub biastype: Bias,
    pub dynprm: [f64; 10],
    pub gainprm: [f64; 10],
    /// A positive third entry of a position servo is a damping ratio.
    pub biasprm: [f64; 10],
    pub inheritrange: f64,
}

const MOTOR: ForceLaw = ForceLaw {
    tag: "motor",
    dyntype: None,
    gaintype: Gain::Fixed,
    biastype: Bias::None,
    dynprm: [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
    gainprm: [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
    biasprm: [0.0; 10],
    inheritrange: 0.0,
};

const MUSCLE: ForceLaw = ForceLaw {
    dynprm: [0.01, 0.04, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
    gainprm: [0.75, 1.05, -1.0, 200.0, 0.5, 1.6, 1.5, 1.3, 1.2, 0.0],
    ..MOTOR
};

impl<'a> ForceLaw<'a> {
    pub fn read(element: &'a Element, class: &DefaultClass<'a>) -> Result<Self> {
        let mut inherited = Vec::new();
        for level in class {
            let outer = inherited.len();
            for default in level.iter().filter(|default| is_actuator(default)) {
                let law = Self::read_over(default, &inherited)?;
                inherited.truncate(outer);
                inherited.push(law);
            }
        }
        Self::read_over(element, &inherited)
    }

    /// Whether its force is proportional to the difference between its input and its length.
    pub fn is_position_servo(&self) -> bool {
        (self.gaintype, self.biastype) == (Gain::Fixed, Bias::Affine)
            && self.gainprm[0] == -self.biasprm[1]
    }

    fn read_over(element: &'a Element, inherited: &[Self]) -> Result<Self> {
        let (given, tag) = (Attributes::of(element), element.tag.as_str());
        let (gaintype, plain) = match tag {
            "general" => return inherited.last().unwrap_or(&MOTOR).read_general(&given),
            "damper" => (Gain::Affine, MOTOR),
            "muscle" => (Gain::Muscle, MUSCLE),
            _ => (Gain::Fixed, MOTOR),
        };
        let is_like =
            |law: &&Self| law.tag == tag || (law.tag, law.gaintype) == ("general", gaintype);
        let base = *inherited.iter().rfind(is_like).unwrap_or(&plain);
        let mut law = Self { tag, gaintype, ..MOTOR };
        match tag {
            "motor" => {}
            "position" => {
                law.read_servo(&given, &base)?;
                let is_filtered = base.dyntype == Some(Dynamics::FilterExact);
                let timeconst = if is_filtered { base.dynprm[0] } else { 0.0 };
                let timeconst = given.non_negative("timeconst", timeconst)?;
                if timeconst > 0.0 {
                    (law.dyntype, law.dynprm[0]) = (Some(Dynamics::FilterExact), timeconst);
                }
            }
            "intvelocity" => {
                law.read_servo(&given, &base)?;
                law.dyntype = Some(Dynamics::Integrator);
            }
            "velocity" => {
                let kv = given.number("kv", base.gainprm[0])?;
                (law.gainprm[0], law.biastype, law.biasprm[2]) = (kv, Bias::Affine, -kv);
            }
            "damper" => {
                (law.gainprm[0], law.gainprm[2]) =
                    (0.0, -given.non_negative("kv", -base.gainprm[2])?);
            }
            "cylinder" => {
                (law.dyntype, law.biastype) = (Some(Dynamics::Filter), Bias::Affine);
                law.dynprm[0] = given.number("timeconst", base.dynprm[0])?;
                let area = given.number("area", base.gainprm[0])?;
                let diameter = given.optional_number("diameter")?;
                law.gainprm[0] = diameter.map_or(area, |diameter| FRAC_PI_4 * diameter * diameter);
                law.biasprm[..3].copy_from_slice(&base.biasprm[..3]);
                given.overlay("bias", &mut law.biasprm[..3])?;
            }
            "muscle" => {
                (law.dyntype, law.biastype) = (Some(Dynamics::Muscle), Bias::Muscle);
                (law.dynprm, law.gainprm) = (base.dynprm, base.gainprm);
                given.overlay("timeconst", &mut law.dynprm[..2])?;
                law.dynprm[2] = given.non_negative("tausmooth", law.dynprm[2])?;
                given.overlay("range", &mut law.gainprm[..2])?;
                let names = ["force", "scale", "lmin", "lmax", "vmax", "fpmax", "fvmax"];
                for (name, entry) in names.into_iter().zip(&mut law.gainprm[2..]) {
                    *entry = given.number(name, *entry)?;
                }
                law.biasprm = law.gainprm;
            }
            _ => return Err(element.unknown()),
        }
        Ok(law)
    }

    fn read_servo(&mut self, given: &Attributes, base: &Self) -> Result<()> {
        let kp = given.number("kp", base.gainprm[0])?;
        let damping = match (given.text("kv"), given.text("dampratio")) {
            (None, None) => base.biasprm[2],
            (Some(_), None) => -given.non_negative("kv", 0.0)?,
            (None, Some(_)) => given.non_negative("dampratio", 0.0)?,
            _ => return Err(given.element.invalid("`kv` and `dampratio` exclude each other")),
        };
        (self.gainprm[0], self.biastype) = (kp, Bias::Affine);
        (self.biasprm[1], self.biasprm[2]) = (-kp, damping);
        self.inheritrange = given.number("inheritrange", base.inheritrange)?;
        Ok(())
    }

    fn read_general(&self, given: &Attributes) -> Result<Self> {
        let dynamics = [
            ("none", None),
            ("integrator", Some(Dynamics::Integrator)),
            ("filter", Some(Dynamics::Filter)),
            ("filterexact", Some(Dynamics::FilterExact)),
            ("muscle", Some(Dynamics::Muscle)),
        ];
        let gains = [("fixed", Gain::Fixed), ("affine", Gain::Affine), ("muscle", Gain::Muscle)];
        let biases = [("none", Bias::None), ("affine", Bias::Affine), ("muscle", Bias::Muscle)];
        Ok(Self {
            tag: "general",
            dyntype: given.keyword("dyntype", &dynamics, self.dyntype)?,
            gaintype: given.keyword("gaintype", &gains, self.gaintype)?,
            biastype: given.keyword("biastype", &biases, self.biastype)?,
            dynprm: given.padded("dynprm", self.dynprm)?,
            gainprm: given.padded("gainprm", self.gainprm)?,
            biasprm: given.padded("biasprm", self.biasprm)?,
            inheritrange: given.number("inheritrange", self.inheritrange)?,
        })
    }
}
