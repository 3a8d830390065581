//! The solid and the liquid, whose constants a scene gives or asks to have found.

use costate::physics::{Lame, Material};
use costate::prelude::*;
use serde::Deserialize;
use serde::de::value::{F64Deserializer, MapAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, Visitor};

use crate::common::numbers::{NonNegative, Number};
use crate::common::{Parameter, Unknown};

/// The `[material]` table.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(try_from = "SolidKeys")]
pub struct Solid {
    model: Model,
    /// `mu` and `lambda`; or, with Poisson's ratio, Young's modulus and nothing.
    moduli: [Constant; 2],
    poisson: Option<f64>,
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
    poisson: Option<Number>,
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

/// In a kernel, the Kirchhoff stress under a deformation and a gradient of velocity.
pub type Stress<T, const D: usize> =
    Box<dyn Fn(Matrix<T, D, D>, Matrix<T, D, D>) -> Matrix<T, D, D>>;

impl Solid {
    pub fn unknowns(self) -> impl Iterator<Item = Unknown> {
        self.moduli.into_iter().filter_map(Constant::unknown)
    }

    /// The speed of the fastest wave.
    pub fn sound(self) -> f64 {
        let Lame { mu, lambda } = self.lame::<f64>(self.moduli.map(|c| c.greatest().into()));
        (lambda + 2.0 * mu).constant().unwrap_or_default().sqrt()
    }

    /// Adds the constants that are sought to `parameters`.
    pub fn stress<T: Real, const D: usize>(
        self,
        rt: &Runtime,
        parameters: &mut Vec<Parameter<T>>,
    ) -> Result<Stress<T, D>> {
        let name = if self.poisson.is_some() { "stiffness" } else { "mu" };
        let first = self.moduli[0].place(rt, name, parameters)?;
        let second = self.moduli[1].place(rt, "lambda", parameters)?;
        let material = match self.model {
            Model::Corotated => Material::Corotated,
            Model::NeoHookean => Material::NeoHookean,
            Model::StableNeoHookean => Material::StableNeoHookean,
        };
        Ok(Box::new(move |f, _| material(self.lame([first(), second()])).kirchhoff_stress(f)))
    }

    fn lame<T: Real>(self, [first, second]: [Expr<T>; 2]) -> Lame<T> {
        self.poisson.map_or(Lame::new(first, second), |ratio| Lame::from_young(first, ratio))
    }
}

impl TryFrom<SolidKeys> for Solid {
    type Error = &'static str;

    fn try_from(keys: SolidKeys) -> Result<Self, Self::Error> {
        let (moduli, poisson) = match (keys.mu, keys.lambda, keys.stiffness, keys.poisson) {
            (Some(mu), Some(lambda), None, None) => ([mu, lambda], None),
            (None, None, Some(young), Some(ratio)) => {
                ([young, Constant::Given(0.0)], Some(ratio.0))
            }
            _ => return Err("give either `mu` and `lambda`, or `stiffness` and `poisson`"),
        };
        if moduli[0] == Constant::Given(0.0) {
            return Err("a solid's `mu` or `stiffness` must be above zero");
        }
        if poisson.is_some_and(|ratio| !(0.0..0.5).contains(&ratio)) {
            return Err("`poisson` must be at least 0 and less than 0.5");
        }
        Ok(Self { model: keys.model, moduli, poisson })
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

    /// Adds the constants that are sought to `parameters`.
    pub fn stress<T: Real, const D: usize>(
        self,
        rt: &Runtime,
        parameters: &mut Vec<Parameter<T>>,
    ) -> Result<Stress<T, D>> {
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
