//! The `[bodies]` table: fills boxes, masks and meshes with particles, or reads them from a file.

use anyhow::Result;
use costate_meshes::Mesh;
use ndarray::{ArrayD, Dimension};
use serde::Deserialize;
use toml::Spanned;

use super::mesh;
use crate::common::numbers::{Coordinates, Count};
use crate::common::{Source, resample};

const MAX_PARTS: usize = 10_000;
const MAX_PARTICLES: usize = 2_000_000;
/// Of the places in the boxes around all masks and meshes.
const MAX_PLACES: usize = 1 << 26;
/// Decimal fractions are inexact, and a side of exactly three cells should count as three.
const SLACK: f64 = 1e-9;

/// Particles of one kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Part<const D: usize> {
    pub particles: Vec<Particle<D>>,
    /// The distance between neighbours.
    pub spacing: f64,
    pub velocity: [f64; D],
    pub kind: Kind,
    /// Its table under `[materials]`, if it names one.
    pub material: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Particle<const D: usize> {
    pub at: [f64; D],
    /// The axis along which the surface is nearest, going upwards. Pictures are shaded by it.
    pub facing: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Passive,
    Muscle,
    Liquid,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Drawing<const D: usize> {
    origin: Option<Coordinates<D>>,
    particles_per_cell: Count<1, 8>,
    #[serde(default)]
    whole_cells: bool,
    pub parts: Spanned<Vec<Spanned<PartKeys<D>>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct PartKeys<const D: usize> {
    corner: Option<Spanned<Coordinates<D>>>,
    size: Option<Spanned<Coordinates<D>>>,
    mask: Option<Spanned<String>>,
    mesh: Option<Spanned<String>>,
    points: Option<Spanned<String>>,
    velocity: Option<Coordinates<D>>,
    material: Option<String>,
    #[serde(default)]
    muscle: bool,
    #[serde(default)]
    liquid: bool,
}

/// Reads the parts of a drawing one by one, within the limits for all of them.
struct Filler<'a, const D: usize> {
    source: &'a Source,
    drawing: &'a Drawing<D>,
    grid: usize,
    particles: usize,
    places: usize,
}

impl<const D: usize> Drawing<D> {
    pub fn fill(&self, source: &Source, grid: usize) -> Result<Vec<Part<D>>> {
        if !(1..=MAX_PARTS).contains(&self.parts.as_ref().len()) {
            return Err(source.error(&self.parts, format!("expected from 1 to {MAX_PARTS} parts")));
        }
        let mut filler = Filler { source, drawing: self, grid, particles: 0, places: 0 };
        self.parts.as_ref().iter().map(|part| filler.part(part)).collect()
    }
}

impl<const D: usize> Filler<'_, D> {
    fn part(&mut self, part: &Spanned<PartKeys<D>>) -> Result<Part<D>> {
        let keys @ PartKeys { corner, size, mask, mesh, points, .. } = part.as_ref();
        let kind = match (keys.muscle, keys.liquid) {
            (false, false) => Kind::Passive,
            (true, false) => Kind::Muscle,
            (false, true) => Kind::Liquid,
            (true, true) => return Err(self.source.error(part, "a liquid cannot be a muscle")),
        };
        if keys.liquid && keys.material.is_some() {
            return Err(self
                .source
                .error(part, "a liquid has no `material`: it is that of [liquid]"));
        }
        let (particles, spacing) = match (corner, size, [mask, mesh], points) {
            (None, None, [None, None], Some(file)) => self.points(file)?,
            (Some(corner), Some(size), [None, _] | [_, None], None) => {
                self.lattice(keys, corner, size)?
            }
            _ => {
                let message = "a part is either `points`, or a `corner` and a `size` with at most \
                               one `mask` or `mesh`";
                return Err(self.source.error(part, message));
            }
        };
        let velocity = keys.velocity.map_or([0.0; D], |velocity| velocity.0);
        Ok(Part { particles, spacing, velocity, kind, material: keys.material.clone() })
    }

    fn points(&mut self, file: &Spanned<String>) -> Result<(Vec<Particle<D>>, f64)> {
        let points = self.source.array(file, &[None, Some(D)])?;
        self.count(file, points.len() / D)?;
        let particles: Vec<_> = (points.outer_iter())
            .map(|point| Particle {
                at: self.placed(std::array::from_fn(|k| point[k])),
                facing: D - 1,
            })
            .collect();
        let extreme = |pick: fn(f64, f64) -> f64| {
            std::array::from_fn(|k| particles.iter().map(|p| p.at[k]).fold(f64::NAN, pick))
        };
        self.keep_inside(file, extreme(f64::min), extreme(f64::max))?;
        Ok((particles, 1.0 / (self.grid * self.drawing.particles_per_cell.0) as f64))
    }

    fn lattice(
        &mut self,
        keys: &PartKeys<D>,
        corner: &Spanned<Coordinates<D>>,
        size: &Spanned<Coordinates<D>>,
    ) -> Result<(Vec<Particle<D>>, f64)> {
        let (low, sides) = (self.placed(corner.as_ref().0), size.as_ref().0);
        let counts = sides.map(|side| {
            let cells = side * self.grid as f64 + SLACK;
            let cells = if self.drawing.whole_cells { cells.floor() } else { cells };
            (cells * self.drawing.particles_per_cell.0 as f64) as usize
        });
        if let Some((_, axis)) = counts.iter().zip("xyz".chars()).find(|(count, _)| **count == 0) {
            let message = format!("the box is too thin along {axis} to hold a particle");
            return Err(self.source.error(size, message));
        }
        self.keep_inside(corner, low, std::array::from_fn(|k| low[k] + sides[k]))?;

        let filled = self.filled(keys, size, counts)?;
        let spacing: [f64; D] = std::array::from_fn(|k| sides[k] / counts[k] as f64);
        let particle = |place: &[usize]| {
            let depth = |k: usize| {
                let mut beyond: [usize; D] = std::array::from_fn(|k| place[k]);
                let is_filled = |_: &usize| {
                    beyond[k] += 1;
                    filled.get(&beyond[..]) == Some(&true)
                };
                (0..4).take_while(is_filled).count()
            };
            let at = std::array::from_fn(|k| low[k] + (place[k] as f64 + 0.5) * spacing[k]);
            Particle { at, facing: (0..D).min_by_key(|&k| depth(k)).unwrap_or_default() }
        };
        let places = filled.indexed_iter().filter(|(_, is_filled)| **is_filled);
        let particles = places.map(|(place, _)| particle(place.slice())).collect();
        Ok((particles, spacing.into_iter().fold(0.0, f64::max)))
    }

    /// Which places of a box's lattice hold a particle.
    fn filled(
        &mut self,
        keys: &PartKeys<D>,
        size: &Spanned<Coordinates<D>>,
        counts: [usize; D],
    ) -> Result<ArrayD<bool>> {
        let Some(file) = keys.mask.as_ref().or(keys.mesh.as_ref()) else {
            self.count(size, counts.iter().product())?;
            return Ok(ArrayD::from_elem(&counts[..], true));
        };
        self.places += counts.iter().product::<usize>();
        if self.places > MAX_PLACES {
            let message = format!("the boxes of masks and meshes may span {MAX_PLACES} particles");
            return Err(self.source.error(size, message));
        }
        let filled = match (&keys.mask, size.as_ref().0.as_slice(), counts.as_slice()) {
            (Some(_), ..) => {
                let cover = resample(&self.source.mask(file)?, [counts[0], counts[1]]);
                ArrayD::from_shape_fn(&counts[..], |place| cover[[place[0], place[1]]] >= 0.5)
            }
            (None, &[x, y, z], &[i, j, k]) => {
                let fill = |bytes: &[u8]| mesh::inside(&Mesh::parse(bytes)?, [x, y, z], [i, j, k]);
                self.source.decode(file, fill)?.into_dyn()
            }
            _ => {
                return Err(self
                    .source
                    .error(file, "a mesh needs 3 dimensions; in 2, use a `mask`"));
            }
        };
        self.count(file, filled.iter().filter(|&&is_filled| is_filled).count())?;
        Ok(filled)
    }

    fn placed(&self, point: [f64; D]) -> [f64; D] {
        std::array::from_fn(|k| self.drawing.origin.map_or(0.0, |origin| origin.0[k]) + point[k])
    }

    fn count<T>(&mut self, key: &Spanned<T>, particles: usize) -> Result<()> {
        self.particles += particles;
        let message = match (particles, self.particles) {
            (0, _) => {
                "this makes no particle: the shape is empty, or thinner than their spacing".into()
            }
            (_, ..=MAX_PARTICLES) => return Ok(()),
            (_, total) => format!("this makes {total} particles, of {MAX_PARTICLES} allowed"),
        };
        Err(self.source.error(key, message))
    }

    fn keep_inside<T>(&self, key: &Spanned<T>, low: [f64; D], high: [f64; D]) -> Result<()> {
        // A particle reaches nodes up to one and a half cells away.
        let (least, most) = (1.0 / self.grid as f64, 1.0 - 2.0 / self.grid as f64);
        for ((low, high), axis) in low.into_iter().zip(high).zip("xyz".chars()) {
            if low < least - SLACK || high > most + SLACK {
                let message = format!(
                    "the part is outside the grid: it spans {axis} = {low:.4} to {high:.4}, and \
                     must stay within {least:.4} to {most:.4}"
                );
                return Err(self.source.error(key, message));
            }
        }
        Ok(())
    }
}
