//! Reads a spring robot from its scene file.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;
use ndarray::Array3;
use rand::SeedableRng;
use rand_distr::{Distribution, StandardUniform};
use rand_pcg::Pcg64;
use serde::Deserialize;
use toml::Spanned;

use crate::common::numbers::{Coordinates, Count, NonNegative, Number, Positive, Steps};
use crate::common::{Source, Training};

const MAX_MASSES: usize = 10_000;
const MAX_SPRINGS: usize = 50_000;
/// How far a batch shifts each mass along each axis, as a share of the shortest spring.
const JITTER: f64 = 0.05;

/// A spring robot, its world and its controller.
#[derive(Clone, Debug, PartialEq)]
pub struct Robot {
    pub(super) world: World,
    pub(super) controller: Controller,
    /// Where each mass starts.
    pub(super) masses: Vec<[f64; 2]>,
    pub(super) springs: Vec<Spring>,
    /// The mass whose final x is the reward.
    pub(super) leader: usize,
    pub(super) pitch: f64,
    /// The first copy of this rank, and the size of the batch over all ranks.
    pub(super) part: Option<(usize, usize)>,
}

impl Robot {
    /// The copies on all ranks, where this one has `copies`.
    pub(super) fn batch(&self, copies: usize) -> usize {
        self.part.map_or(copies, |(_, batch)| batch)
    }

    /// Where each copy's masses start: as drawn in the first, and shifted at random in the others.
    pub(super) fn starts(&self, copies: usize) -> Array3<f64> {
        let shortest = self.springs.iter().map(|spring| spring.length).fold(f64::MAX, f64::min);
        let mut random = Pcg64::seed_from_u64(0);
        let first = self.part.map_or(0, |(first, _)| first);
        random.advance((first * self.masses.len() * 2) as u128);
        Array3::from_shape_fn((copies, self.masses.len(), 2), |(copy, mass, axis)| {
            let draw: f64 = StandardUniform.sample(&mut random);
            let shift =
                if first + copy == 0 { 0.0 } else { JITTER * shortest * (2.0 * draw - 1.0) };
            let start = self.masses[mass][axis] + shift;
            if axis == 1 { start.max(self.world.ground.0) } else { start }
        })
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct World {
    pub time_step: Positive,
    pub steps: Steps,
    pub gravity: Number,
    pub damping: NonNegative,
    pub ground: Number,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Controller {
    pub waves: Count<1, 256>,
    pub frequency: Number,
    pub hidden: Count<1, 1024>,
    pub goal: Coordinates<2>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spring {
    pub ends: [usize; 2],
    pub length: f64,
    pub stiffness: f64,
    /// The share of its length that the controller can add or take. Zero unless it is a muscle.
    pub actuation: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    world: World,
    robot: Drawing,
    controller: Controller,
    training: Training,
}

/// A point of the lattice, or between its points.
type Place = Spanned<Coordinates<2>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Drawing {
    origin: Coordinates<2>,
    pitch: Positive,
    stiffness: Positive,
    actuation: Spanned<NonNegative>,
    leader: Place,
    #[serde(default)]
    squares: Vec<Square>,
    #[serde(default)]
    masses: Vec<Place>,
    #[serde(default)]
    springs: Vec<Link>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Square {
    corner: Place,
    #[serde(default)]
    muscles: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Link {
    from: Place,
    to: Place,
    #[serde(default)]
    muscle: bool,
    stiffness: Option<Positive>,
}

pub fn parse(source: &Source) -> Result<(Robot, Training)> {
    let File { world, robot: drawing, controller, training } = source.parse()?;
    if drawing.actuation.as_ref().0 >= 1.0 {
        return Err(source.error(&drawing.actuation, "the actuation must be less than 1"));
    }
    let (masses, springs, pitch) = (Vec::new(), Vec::new(), drawing.pitch.0);
    let mut workshop = Workshop {
        source,
        drawing: &drawing,
        robot: Robot { world, controller, masses, springs, leader: 0, pitch, part: None },
        mass_at: HashMap::new(),
        spring_between: HashMap::new(),
    };
    for square in &drawing.squares {
        workshop.add_square(square)?;
    }
    for place in &drawing.masses {
        workshop.add_mass(place, [0.0; 2])?;
    }
    for link in &drawing.springs {
        workshop.add_link(link)?;
    }
    workshop.robot.leader = workshop.find_mass(&drawing.leader)?;
    if !workshop.robot.springs.iter().any(|spring| spring.actuation > 0.0) {
        return Err(source.error(&drawing.actuation, "no muscle moves, so nothing can be trained"));
    }
    Ok((workshop.robot, training))
}

/// A robot being put together. Parts that meet share their masses and springs.
struct Workshop<'a> {
    source: &'a Source,
    drawing: &'a Drawing,
    robot: Robot,
    mass_at: HashMap<[i64; 2], usize>,
    spring_between: HashMap<[usize; 2], usize>,
}

/// Places that agree to six decimals are the same, as `0.14 + 1` and `1.14` should be.
fn key(point: [f64; 2]) -> [i64; 2] {
    point.map(|coordinate| (coordinate * 1e6).round() as i64)
}

impl Workshop<'_> {
    fn add_square(&mut self, Square { corner, muscles }: &Square) -> Result<()> {
        let a = self.add_mass(corner, [0.0, 0.0])?;
        let b = self.add_mass(corner, [0.0, 1.0])?;
        let c = self.add_mass(corner, [1.0, 0.0])?;
        let d = self.add_mass(corner, [1.0, 1.0])?;
        for ends in [[a, b], [c, d]] {
            self.add_spring(corner, ends, *muscles)?;
        }
        for ends in [[a, c], [b, d], [a, d], [b, c]] {
            self.add_spring(corner, ends, false)?;
        }
        Ok(())
    }

    fn add_link(&mut self, link: &Link) -> Result<()> {
        let ends = [self.find_mass(&link.from)?, self.find_mass(&link.to)?];
        if ends[0] == ends[1] {
            return Err(self.source.error(&link.to, "a spring must join two different masses"));
        }
        let spring = self.add_spring(&link.to, ends, link.muscle)?;
        spring.stiffness = link.stiffness.map_or(spring.stiffness, |stiffness| stiffness.0);
        Ok(())
    }

    fn add_mass(&mut self, place: &Place, shift: [f64; 2]) -> Result<usize> {
        let point = [0, 1].map(|k| place.as_ref().0[k] + shift[k]);
        let Entry::Vacant(vacant) = self.mass_at.entry(key(point)) else {
            return Ok(self.mass_at[&key(point)]);
        };
        let Robot { masses, world, pitch, .. } = &mut self.robot;
        let [x, y] = [0, 1].map(|k| self.drawing.origin.0[k] + *pitch * point[k]);
        let ground = world.ground.0;
        if y < ground - 1e-6 * *pitch {
            let message = format!("this mass starts at y = {y:.4}, below the ground at {ground}");
            return Err(self.source.error(place, message));
        }
        if masses.len() == MAX_MASSES {
            return Err(self.source.error(place, format!("more than {MAX_MASSES} masses")));
        }
        masses.push([x, y.max(ground)]);
        Ok(*vacant.insert(masses.len() - 1))
    }

    fn find_mass(&self, place: &Place) -> Result<usize> {
        let point = place.as_ref().0;
        let [i, j] = point;
        let missing = || self.source.error(place, format!("there is no mass at [{i}, {j}]"));
        self.mass_at.get(&key(point)).copied().ok_or_else(missing)
    }

    fn add_spring(
        &mut self,
        place: &Place,
        [a, b]: [usize; 2],
        muscle: bool,
    ) -> Result<&mut Spring> {
        let Robot { masses, springs, .. } = &mut self.robot;
        let ends = [a.min(b), a.max(b)];
        let number = *self.spring_between.entry(ends).or_insert_with(|| {
            let length = (masses[a][0] - masses[b][0]).hypot(masses[a][1] - masses[b][1]);
            let stiffness = self.drawing.stiffness.0;
            springs.push(Spring { ends, length, stiffness, actuation: 0.0 });
            springs.len() - 1
        });
        if number == MAX_SPRINGS {
            return Err(self.source.error(place, format!("more than {MAX_SPRINGS} springs")));
        }
        if muscle {
            springs[number].actuation = self.drawing.actuation.as_ref().0;
        }
        Ok(&mut springs[number])
    }
}
