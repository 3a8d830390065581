//! Reads a scene of soft bodies and liquid, and checks that its tables fit together.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;

use super::parts::{Drawing, Kind, Part};
use super::substances::{Liquid, Solid};
use crate::common::numbers::{Coordinates, Count, NonNegative, Number, Positive, Steps};
use crate::common::{ObservationTable, Observations, Source, Training};

const MAX_MATERIALS: usize = 32;

/// Soft bodies and liquid in `D` dimensions, their world, and what is to be learnt of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Setup<const D: usize> {
    pub(super) world: World,
    /// `[material]`, which has no name, and then those under `[materials]`.
    pub(super) solids: Vec<(Option<String>, Solid)>,
    pub(super) liquid: Option<Liquid>,
    pub(super) muscles: Option<Muscles<D>>,
    pub(super) parts: Vec<Part<D>>,
    pub(super) observations: Option<Observations>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct World {
    pub dimensions: Count<2, 3>,
    pub grid: Spanned<Count<8, 4096>>,
    #[serde(default)]
    pub sparse: bool,
    pub time_step: Positive,
    pub steps: Steps,
    pub gravity: Number,
    /// Of the walls. Without it they are sticky.
    pub friction: Option<NonNegative>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Muscles<const D: usize> {
    pub strength: Positive,
    pub direction: Spanned<Coordinates<D>>,
    pub waves: Count<1, 256>,
    pub frequency: Number,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File<const D: usize> {
    world: World,
    material: Option<Spanned<Solid>>,
    #[serde(default)]
    materials: BTreeMap<String, Spanned<Solid>>,
    liquid: Option<Spanned<Liquid>>,
    bodies: Drawing<D>,
    muscles: Option<Spanned<Muscles<D>>>,
    observations: Option<Spanned<ObservationTable>>,
    training: Training,
}

/// The scene's number of dimensions, which says how to read the rest.
pub fn dimensions(source: &Source) -> Result<usize> {
    #[derive(Deserialize)]
    struct Heading {
        world: World,
    }
    Ok(source.parse::<Heading>()?.world.dimensions.0)
}

pub fn parse<const D: usize>(source: &Source) -> Result<(Setup<D>, Training)> {
    let File::<D> { world, material, materials, liquid, bodies, muscles, observations, training } =
        source.parse()?;
    if D == 3 && world.cells() > if world.sparse { 1024 } else { 256 } {
        return Err(source.error(
            &world.grid,
            "a side may have 4096 cells in 2D, and 256 in 3D, or 1024 with `sparse = true`",
        ));
    }
    if let Some(Muscles { direction, .. }) = muscles.as_ref().map(Spanned::as_ref)
        && direction.as_ref().0.iter().all(|part| part.abs() < 1e-12)
    {
        return Err(source.error(direction, "a direction cannot be zero"));
    }

    let parts = bodies.fill(source, world.cells())?;
    let first = |is_wanted: &dyn Fn(&Part<D>) -> bool| {
        bodies.parts.as_ref().get(parts.iter().position(is_wanted)?)
    };
    let is_unknown = |name: &String| !materials.contains_key(name);
    if let Some(part) = first(&|part| part.material.as_ref().is_some_and(is_unknown)) {
        let message = format!("its `material` is not among [materials]: {:?}", materials.keys());
        return Err(source.error(part, message));
    }
    let kind = if materials.is_empty() { "solid" } else { "solid and without a `material`" };
    let plain = first(&|part| part.kind != Kind::Liquid && part.material.is_none());
    let mut solids =
        Vec::from_iter(used(source, material, "material", kind, plain)?.map(|solid| (None, solid)));
    for (name, table) in materials {
        let is_word =
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        if !is_word {
            return Err(source.error(&table, "a material's name is letters, digits, `_` and `-`"));
        }
        if solids.len() == MAX_MATERIALS {
            return Err(source.error(&table, format!("a scene may have {MAX_MATERIALS} materials")));
        }
        let user = first(&|part| part.material.as_ref() == Some(&name));
        let solid = used(source, Some(table), &format!("materials.{name}"), "made of it", user)?;
        solids.extend(solid.map(|solid| (Some(name), solid)));
    }
    let liquid =
        used(source, liquid, "liquid", "liquid", first(&|part| part.kind == Kind::Liquid))?;
    let muscles =
        used(source, muscles, "muscles", "a muscle", first(&|part| part.kind == Kind::Muscle))?;

    let unknowns = solids.iter().flat_map(|(_, solid)| solid.unknowns());
    let unknowns: Vec<_> = unknowns.chain(liquid.into_iter().flat_map(Liquid::unknowns)).collect();
    if unknowns.is_empty() && muscles.is_none() {
        let message =
            "no part is a muscle and no constant has a `guess`, so nothing can be trained";
        return Err(source.error(&bodies.parts, message));
    }
    if observations.is_none() && muscles.is_none() {
        return Err(
            source.error(&bodies.parts, "to find a constant, add [observations] of these parts")
        );
    }
    let has_truth = muscles.is_none() && unknowns.iter().all(|unknown| unknown.truth.is_some());
    let mut setup = Setup { world, solids, liquid, muscles, parts, observations: None };
    let (steps, frame) = (setup.world.steps.0, [setup.particle_count(), D]);
    let load = |table| Observations::load(source, table, steps, &frame, has_truth);
    setup.observations = observations.as_ref().map(load).transpose()?;
    Ok((setup, training))
}

/// A table that the scene must have if, and only if, some part is of the `kind` that it describes.
fn used<T, P>(
    source: &Source,
    table: Option<Spanned<T>>,
    name: &str,
    kind: &str,
    first_user: Option<&Spanned<P>>,
) -> Result<Option<T>> {
    match (table, first_user) {
        (Some(table), None) => {
            Err(source.error(&table, format!("no part is {kind}, so [{name}] does nothing")))
        }
        (None, Some(part)) => {
            Err(source.error(part, format!("this part is {kind}, so add [{name}]")))
        }
        (table, _) => Ok(table.map(Spanned::into_inner)),
    }
}

impl World {
    /// Along each side.
    pub fn cells(&self) -> usize {
        self.grid.as_ref().0
    }

    pub fn dx(&self) -> f64 {
        1.0 / self.cells() as f64
    }
}

impl<const D: usize> Setup<D> {
    /// The number of particles.
    pub fn particle_count(&self) -> usize {
        self.parts.iter().map(|part| part.particles.len()).sum()
    }

    /// The number of muscles.
    pub fn muscle_count(&self) -> usize {
        self.parts.iter().filter(|part| part.kind == Kind::Muscle).count()
    }

    /// Each part, with the number of its muscle. Other parts belong to one more muscle, which is
    /// never driven.
    pub(super) fn numbered_parts(&self) -> impl Iterator<Item = (&Part<D>, usize)> {
        let (mut numbers, idle) = (0.., self.muscle_count());
        self.parts.iter().map(move |part| match part.kind {
            Kind::Muscle => (part, numbers.next().unwrap_or(idle)),
            _ => (part, idle),
        })
    }

    /// The number among `solids` of a part's material; zero for a liquid.
    pub(super) fn solid_of(&self, part: &Part<D>) -> usize {
        self.solids.iter().position(|(name, _)| *name == part.material).unwrap_or_default()
    }

    /// The mass of each particle of a part, where one of the liquid has 1.
    pub(super) fn density_of(&self, part: &Part<D>) -> f64 {
        if part.kind == Kind::Liquid { 1.0 } else { self.solids[self.solid_of(part)].1.density }
    }

    /// The particles whose centre should move to the right: all but the liquid.
    pub(super) fn runners(&self) -> impl Iterator<Item = [f64; D]> {
        let solids = self.parts.iter().filter(|part| part.kind != Kind::Liquid);
        solids.flat_map(|part| part.particles.iter().map(|particle| particle.at))
    }
}
