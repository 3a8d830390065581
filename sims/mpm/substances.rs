//! The solids and the liquid, whose constants a scene gives or asks to have found.

use costate::physics::{Lame, Material};
use costate::prelude::*;
use serde::Deserialize;
use serde::de::value::{F64Deserializer, MapAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, Visitor};

use crate::common::numbers::{LARGEST, NonNegative, Positive};
use crate::common::{Parameter, Unknown};

/// Poisson's ratio is sought up to this, unless the scene gives bounds. At a half no time step is short enough.
const HIGHEST_RATIO: f64 = 0.49;

/// The `[material]` table, or one under `[materials]`.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(try_from = "SolidKeys")]
pub struct Solid {
    model: Model,
    moduli: [Constant; 2],
    /// Whether those are Young's modulus and Poisson's ratio, rather than `mu` and `lambda`.
    has_ratio: bool,
    /// The mass of a particle.
    pub density: f64,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum Model {
    Corotated,
    #[serde(alias = "neo-Hookean")]
    NeoHookean,
    #[serde(alias = "stable-neo-Hookean")]
    StableNeoHookean,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct SolidKeys {
    model: Model,
    mu: Option<Constant>,
    lambda: Option<Constant>,
    stiffness: Option<Constant>,
    poisson: Option<Constant>,
    density: Option<Positive>,
}

/// The `[liquid]` table.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Liquid {
    bulk_modulus: Constant,
    viscosity: Constant,
}

/// A scene writes a number, or a table with a `guess`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Constant {
    Given(f64),
    Sought(Unknown),
}

/// In a kernel, the Kirchhoff stress under a deformation, given something more of the particle.
pub type Stress<T, const D: usize, More> = Box<dyn Fn(Matrix<T, D, D>, More) -> Matrix<T, D, D>>;

/// The stress of the solid with a given number, or none if there is no solid. The constants that are sought
/// are added to `parameters`. Each model is computed once, with the constants of the particle's solid.
pub fn solid_stress<T: Real, const D: usize>(
    rt: &Runtime,
    solids: &[(Option<String>, Solid)],
    parameters: &mut Vec<Parameter<T>>,
) -> Result<Stress<T, D, Expr<i32>>> {
    let mut placed = Vec::new();
    for (name, solid) in solids {
        let prefix = name.as_ref().map(|name| format!("{name}.")).unwrap_or_default();
        let keys = if solid.has_ratio { ["stiffness", "poisson"] } else { ["mu", "lambda"] };
        let mut place =
            |k: usize| solid.moduli[k].place(rt, &format!("{prefix}{}", keys[k]), parameters);
        placed.push((*solid, [place(0)?, place(1)?]));
    }
    Ok(Box::new(move |f, number| {
        let moduli = placed.iter().map(|(solid, [first, second])| solid.lame([first(), second()]));
        let [mu, lambda] =
            pick(number, moduli.map(|lame| vector([lame.mu, lame.lambda]))).entries();
        let under = |material: fn(Lame<T>) -> Material<T>| {
            material(Lame { mu, lambda }).kirchhoff_stress(f)
        };
        let stresses =
            [Material::Corotated, Material::NeoHookean, Material::StableNeoHookean].map(under);
        pick(number, placed.iter().map(|(solid, _)| stresses[solid.model as usize]))
    }))
}

/// In a kernel: the option with a given number, or zero if there is none at all.
fn pick<E>(number: Expr<i32>, options: impl Iterator<Item = E>) -> E
where
    E: Element<Value = E> + costate::IntoValue<E> + std::iter::Sum,
{
    let chosen = options
        .zip(0..)
        .reduce(|(so_far, _), (option, k)| (select::<E>(number.eq(k), option, so_far), k));
    chosen.map(|(option, _)| option).into_iter().sum()
}

impl Solid {
    pub fn unknowns(self) -> impl Iterator<Item = Unknown> {
        self.moduli.into_iter().filter_map(Constant::unknown)
    }

    /// The speed of the fastest wave.
    pub fn sound(self) -> f64 {
        let Lame { mu, lambda } = self.lame::<f64>(self.moduli.map(|c| c.greatest().into()));
        (lambda + 2.0 * mu).constant().unwrap_or_default().sqrt()
    }

    fn lame<T: Real>(self, [first, second]: [Expr<T>; 2]) -> Lame<T> {
        if self.has_ratio { Lame::from_young(first, second) } else { Lame::new(first, second) }
    }
}

impl TryFrom<SolidKeys> for Solid {
    type Error = &'static str;

    fn try_from(keys: SolidKeys) -> Result<Self, Self::Error> {
        let (moduli, has_ratio) = match (keys.mu, keys.lambda, keys.stiffness, keys.poisson) {
            (Some(mu), Some(lambda), None, None) => ([mu, lambda], false),
            (None, None, Some(young), Some(ratio)) => ([young, ratio.as_ratio()?], true),
            _ => return Err("give either `mu` and `lambda`, or `stiffness` and `poisson`"),
        };
        if moduli[0] == Constant::Given(0.0) {
            return Err("a solid's `mu` or `stiffness` must be above zero");
        }
        let density = keys.density.map_or(1.0, |density| density.0);
        Ok(Self { model: keys.model, moduli, has_ratio, density })
    }
}

impl Liquid {
    pub fn unknowns(self) -> impl Iterator<Item = Unknown> {
        [self.bulk_modulus, self.viscosity].into_iter().filter_map(Constant::unknown)
    }

    /// The speed at which pressure and shear spread over a grid with cells of `dx`.
    pub fn sound(self, dx: f64) -> f64 {
        self.bulk_modulus.greatest().sqrt() + 2.0 * self.viscosity.greatest() / dx
    }

    /// The stress, given the gradient of the velocity. The constants that are sought are added to `parameters`.
    pub fn stress<T: Real, const D: usize>(
        self,
        rt: &Runtime,
        parameters: &mut Vec<Parameter<T>>,
    ) -> Result<Stress<T, D, Matrix<T, D, D>>> {
        let bulk_modulus = self.bulk_modulus.place(rt, "bulk_modulus", parameters)?;
        let viscosity = self.viscosity.place(rt, "viscosity", parameters)?;
        Ok(Box::new(move |f, flow| {
            let pressure = Material::Fluid { bulk_modulus: bulk_modulus() }.kirchhoff_stress(f);
            pressure + viscosity() * (flow + flow.transpose())
        }))
    }
}

impl Constant {
    fn unknown(self) -> Option<Unknown> {
        if let Self::Sought(unknown) = self { Some(unknown) } else { None }
    }

    /// The constant as Poisson's ratio, with bounds that suit that.
    fn as_ratio(mut self) -> Result<Self, &'static str> {
        let mut highest = self.greatest();
        if let Self::Sought(Unknown { bounds: [_, most], .. }) = &mut self {
            if *most == LARGEST {
                *most = highest.max(HIGHEST_RATIO);
            }
            highest = highest.max(*most);
        }
        if highest < 0.5 { Ok(self) } else { Err("`poisson` must be at least 0 and less than 0.5") }
    }

    /// The greatest value that the scene mentions.
    fn greatest(self) -> f64 {
        match self {
            Self::Given(value) => value,
            Self::Sought(Unknown { guess, truth, .. }) => guess.max(truth.unwrap_or_default()),
        }
    }

    /// What reads the constant in a kernel.
    fn place<T: Real>(
        self,
        rt: &Runtime,
        name: &str,
        parameters: &mut Vec<Parameter<T>>,
    ) -> Result<impl Fn() -> Expr<T> + use<T>> {
        let sought = self.unknown().map(|unknown| Parameter::<T>::logarithm(rt, name, &unknown));
        let sought = sought.transpose()?;
        let logarithm = sought.as_ref().map(|parameter| parameter.field);
        parameters.extend(sought);
        Ok(move || logarithm.map_or(self.greatest().into(), |field| field.at(()).exp()))
    }
}

impl<'de> Deserialize<'de> for Constant {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(NumberOrTable)
    }
}

/// An untagged enum would hide what is wrong with either form.
struct NumberOrTable;

impl<'de> Visitor<'de> for NumberOrTable {
    type Value = Constant;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a number, or a table such as { guess = 30, truth = 90 }")
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Constant, E> {
        NonNegative::deserialize(F64Deserializer::new(value)).map(|value| Constant::Given(value.0))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Constant, E> {
        self.visit_f64(value as f64)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Constant, A::Error> {
        Unknown::deserialize(MapAccessDeserializer::new(table)).map(Constant::Sought)
    }
}
