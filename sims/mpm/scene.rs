//! Reads a soft robot from its scene file, and fills its boxes with particles.

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;

use crate::common::numbers::{Coordinates, Count, NonNegative, Number, Positive, Steps};
use crate::common::{Source, Training};

/// The thickness of the walls, in cells.
pub const WALL: usize = 3;
const MAX_NODES: usize = 1 << 24;
const MAX_PARTICLES: usize = 2_000_000;
const MAX_BOXES: usize = 10_000;

/// A soft robot in `D` dimensions, its world and its controller.
#[derive(Clone, Debug, PartialEq)]
pub struct Robot<const D: usize> {
    pub(super) world: World,
    pub(super) material: Material,
    pub(super) muscles: Muscles<D>,
    pub(super) blocks: Vec<Block<D>>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct World {
    pub dimensions: Count<2, 3>,
    pub grid: Spanned<Count<8, 4096>>,
    pub time_step: Positive,
    pub steps: Steps,
    pub gravity: Number,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Material {
    pub model: Spanned<Model>,
    pub mu: Positive,
    pub lambda: NonNegative,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Model {
    Corotated,
    NeoHookean,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Muscles<const D: usize> {
    pub strength: Positive,
    pub direction: Spanned<Coordinates<D>>,
    pub waves: Count<1, 256>,
    pub frequency: Number,
}

/// A box of evenly spaced particles.
#[derive(Clone, Debug, PartialEq)]
pub struct Block<const D: usize> {
    pub corner: [f64; D],
    pub size: [f64; D],
    pub counts: [usize; D],
    /// Which muscle the box is, if any.
    pub muscle: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File<const D: usize> {
    world: World,
    material: Material,
    robot: Drawing<D>,
    muscles: Muscles<D>,
    training: Training,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Drawing<const D: usize> {
    origin: Coordinates<D>,
    particles_per_cell: Count<1, 8>,
    #[serde(default)]
    whole_cells: bool,
    boxes: Spanned<Vec<Part<D>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Part<const D: usize> {
    corner: Spanned<Coordinates<D>>,
    size: Spanned<Coordinates<D>>,
    #[serde(default)]
    muscle: bool,
}

/// The scene's number of dimensions, which says how to read the rest.
pub fn dimensions(source: &Source) -> Result<usize> {
    #[derive(Deserialize)]
    struct Heading {
        world: World,
    }
    Ok(source.parse::<Heading>()?.world.dimensions.0)
}

pub fn parse<const D: usize>(source: &Source) -> Result<(Robot<D>, Training)> {
    let File::<D> { world, material, robot: drawing, muscles, training } = source.parse()?;
    let grid = world.grid.as_ref().0;
    if (grid as u64).pow(D as u32) > MAX_NODES as u64 {
        let message = format!("a grid may have {MAX_NODES} nodes: 4096 a side in 2D, 256 in 3D");
        return Err(source.error(&world.grid, message));
    }
    if D == 3 && *material.model.as_ref() == Model::Corotated {
        return Err(source.error(&material.model, "in 3D the model must be \"neo-hookean\""));
    }
    if muscles.direction.as_ref().0.iter().all(|part| part.abs() < 1e-12) {
        return Err(source.error(&muscles.direction, "a direction cannot be zero"));
    }
    if drawing.boxes.as_ref().len() > MAX_BOXES {
        return Err(source.error(&drawing.boxes, format!("more than {MAX_BOXES} boxes")));
    }

    let (mut blocks, mut particles, mut muscle_count) = (Vec::new(), 0, 0);
    for part in drawing.boxes.as_ref() {
        let block = drawing.block(source, part, grid, part.muscle.then_some(muscle_count))?;
        muscle_count += usize::from(part.muscle);
        particles += block.len();
        if particles > MAX_PARTICLES {
            let message =
                format!("this box makes {particles} particles, of {MAX_PARTICLES} allowed");
            return Err(source.error(&part.size, message));
        }
        blocks.push(block);
    }
    if muscle_count == 0 {
        return Err(source.error(&drawing.boxes, "no box is a muscle, so nothing can be trained"));
    }
    Ok((Robot { world, material, muscles, blocks }, training))
}

impl<const D: usize> Drawing<D> {
    fn block(
        &self,
        source: &Source,
        part: &Part<D>,
        grid: usize,
        muscle: Option<usize>,
    ) -> Result<Block<D>> {
        // Decimal fractions are inexact, and a side of exactly three cells should count as three.
        const SLACK: f64 = 1e-9;
        let corner: [f64; D] =
            std::array::from_fn(|k| self.origin.0[k] + part.corner.as_ref().0[k]);
        let size = part.size.as_ref().0;
        let counts = size.map(|side| {
            let cells = side * grid as f64 + SLACK;
            let cells = if self.whole_cells { cells.floor() } else { cells };
            (cells * self.particles_per_cell.0 as f64) as usize
        });
        // A particle reaches nodes up to one and a half cells away.
        let (least, most) = (1.0 / grid as f64, 1.0 - 2.0 / grid as f64);
        for (k, axis) in "xyz".chars().enumerate().take(D) {
            let (low, high) = (corner[k], corner[k] + size[k]);
            if counts[k] == 0 {
                let message = format!("the box is too thin along {axis} to hold a particle");
                return Err(source.error(&part.size, message));
            }
            if low < least - SLACK || high > most + SLACK {
                let message = format!(
                    "the box is outside the grid: it spans {axis} = {low:.4} to {high:.4}, and \
                     must stay within {least:.4} to {most:.4}"
                );
                return Err(source.error(&part.corner, message));
            }
        }
        Ok(Block { corner, size, counts, muscle })
    }
}

impl<const D: usize> Robot<D> {
    /// The number of particles.
    pub fn particle_count(&self) -> usize {
        self.blocks.iter().map(Block::len).sum()
    }

    /// The number of muscles.
    pub fn muscle_count(&self) -> usize {
        self.blocks.iter().filter(|block| block.muscle.is_some()).count()
    }
}

impl<const D: usize> Block<D> {
    pub fn len(&self) -> usize {
        self.counts.iter().product()
    }

    /// Each particle's place in the box's lattice.
    pub fn lattice(&self) -> impl Iterator<Item = [usize; D]> + use<D> {
        let places = ndarray::indices(&self.counts[..]).into_iter();
        places.map(|place| std::array::from_fn(|k| place[k]))
    }

    pub fn spacing(&self) -> [f64; D] {
        std::array::from_fn(|k| self.size[k] / self.counts[k] as f64)
    }

    pub fn particles(&self) -> impl Iterator<Item = [f64; D]> {
        let spacing = self.spacing();
        self.lattice().map(move |place| {
            std::array::from_fn(|k| self.corner[k] + (place[k] as f64 + 0.5) * spacing[k])
        })
    }
}
