//! Reads a sheet from its scene file.

use anyhow::Result;
use costate_meshes::Mesh;
use ndarray::{Array2, Ix2};
use serde::Deserialize;
use toml::Spanned;

use super::fabric::{Fabric, Spring};
use crate::common::numbers::{Coordinates, Count, LARGEST, NonNegative, Number, Positive, Steps};
use crate::common::{ObservationTable, Observations, Source, Training, Unknown};

const MAX_SIDE: usize = 1024;
/// A box of pins grows by this share of the largest coordinate, so that it holds the particles on its sides
/// although a file has rounded them to `f32`.
const PIN_MARGIN: f64 = f32::EPSILON as f64;

/// A cloth whose material is unknown, what it can hit, and a recording of its motion.
#[derive(Clone, Debug, PartialEq)]
pub struct Sheet {
    pub(super) world: World,
    pub(super) fabric: Fabric,
    pub(super) start: Array2<f64>,
    pub(super) is_pinned: Vec<bool>,
    pub(super) drag: f64,
    pub(super) material: Material,
    /// All obstacles as one surface.
    pub(super) obstacles: Option<(Mesh, Contact)>,
    pub(super) observations: Observations,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct World {
    pub time_step: Positive,
    pub steps: Steps,
    pub gravity: Coordinates<3>,
    pub newton_steps: Count<1, 100>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Material {
    pub stiffness: Unknown,
    pub damping: Unknown,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Contact {
    pub thickness: Positive,
    pub stiffness: Positive,
    #[serde(default)]
    pub friction: NonNegative,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    world: World,
    cloth: Spanned<Cloth>,
    material: Material,
    #[serde(default)]
    obstacles: Vec<Obstacle>,
    contact: Option<Spanned<Contact>>,
    observations: Spanned<ObservationTable>,
    training: Training,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cloth {
    particles: Option<Spanned<Vec<Count<1, MAX_SIDE>>>>,
    size: Option<Spanned<Coordinates<2>>>,
    mesh: Option<Spanned<String>>,
    scale: Option<Positive>,
    offset: Option<Coordinates<3>>,
    mass: Positive,
    #[serde(default)]
    pins: Vec<Spanned<Vec<Number>>>,
    #[serde(default)]
    pin_boxes: Vec<Spanned<PinBox>>,
    start: Option<Spanned<String>>,
    shear: Option<NonNegative>,
    #[serde(default)]
    bend: NonNegative,
    #[serde(default)]
    drag: NonNegative,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct PinBox {
    corner: Coordinates<3>,
    size: Coordinates<3>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct Obstacle {
    mesh: Spanned<String>,
    scale: Option<Positive>,
    offset: Option<Coordinates<3>>,
}

pub fn parse(source: &Source) -> Result<(Sheet, Training)> {
    let File { world, cloth, material, obstacles, contact, observations, training } =
        source.parse()?;
    let (fabric, cloth) = (read_fabric(source, &cloth)?, cloth.as_ref());
    let count = fabric.places.len();
    let start = match &cloth.start {
        Some(file) => read_start(source, file, &fabric)?,
        None => {
            let offset = cloth.offset.map_or([0.0; 3], |offset| offset.0);
            Array2::from_shape_fn([count, 3], |(k, axis)| fabric.places[k][axis] + offset[axis])
        }
    };
    let is_pinned = read_pins(source, cloth, &fabric, &start)?;
    let obstacles = match (obstacles.first(), contact) {
        (None, None) => None,
        (Some(_), Some(contact)) => Some((join(source, &obstacles)?, contact.into_inner())),
        (Some(first), None) => return Err(source.error(&first.mesh, "an obstacle needs [contact]")),
        (None, Some(contact)) => {
            return Err(source.error(&contact, "there is no obstacle, so [contact] does nothing"));
        }
    };
    let has_truth = material.stiffness.truth.and(material.damping.truth).is_some();
    let observations =
        Observations::load(source, &observations, world.steps.0, &[count, 3], has_truth)?;
    let drag = cloth.drag.0;
    Ok((
        Sheet { world, fabric, start, is_pinned, drag, material, obstacles, observations },
        training,
    ))
}

fn read_fabric(source: &Source, table: &Spanned<Cloth>) -> Result<Fabric> {
    let cloth @ Cloth { mass, scale, shear, bend, .. } = table.as_ref();
    if cloth.offset.is_some() && cloth.start.is_some() {
        return Err(source.error(table, "`start` places the cloth, so `offset` does nothing"));
    }
    match (&cloth.particles, &cloth.size, &cloth.mesh) {
        (Some(particles), Some(size), None) if scale.is_none() => {
            let (counts, sides) = (source.counts(particles)?, size.as_ref().0);
            if counts[0] * counts[1] < 2 {
                return Err(source.error(particles, "a cloth needs two particles or more"));
            }
            if (0..2).any(|axis| counts[axis] > 1 && sides[axis] < 1e-9) {
                return Err(source.error(size, "expected a positive width and depth"));
            }
            Ok(Fabric::woven(counts, sides, mass.0, shear.unwrap_or_default().0, bend.0))
        }
        (None, None, Some(file)) if shear.is_none() => source.decode(file, |bytes| {
            let surface = read_surface(bytes, *scale, None)?;
            anyhow::ensure!(
                surface.vertices().len() <= MAX_SIDE * MAX_SIDE,
                "a cloth may have {} vertices",
                MAX_SIDE * MAX_SIDE
            );
            Fabric::of_mesh(&surface, mass.0, bend.0)
        }),
        _ => {
            let message = "a cloth has either `particles` and a `size`, and perhaps `shear`; or a \
                           `mesh`, and perhaps a `scale`";
            Err(source.error(table, message))
        }
    }
}

fn read_surface(
    bytes: &[u8],
    scale: Option<Positive>,
    offset: Option<Coordinates<3>>,
) -> Result<Mesh> {
    let (scale, offset) = (scale.map_or(1.0, |scale| scale.0), offset.map_or([0.0; 3], |at| at.0));
    let surface = Mesh::parse(bytes)?.triangles().compacted();
    anyhow::ensure!(surface.cells().len() > 0, "it has only points or lines");
    let surface = surface.mapped(|at| [0, 1, 2].map(|axis| scale * at[axis] + offset[axis]))?;
    match surface.vertices().as_flattened().iter().find(|x| x.abs() > LARGEST) {
        Some(coordinate) => anyhow::bail!("a vertex has the coordinate {coordinate:e}"),
        None => Ok(surface),
    }
}

fn join(source: &Source, obstacles: &[Obstacle]) -> Result<Mesh> {
    let (mut vertices, mut faces) = (Vec::new(), Vec::new());
    for Obstacle { mesh, scale, offset } in obstacles {
        let surface = source.decode(mesh, |bytes| read_surface(bytes, *scale, *offset))?;
        faces.extend(surface.cells().map(|cell| [0, 1, 2].map(|k| cell[k] + vertices.len())));
        vertices.extend(surface.vertices());
    }
    Ok(Mesh::surface(vertices, faces)?)
}

fn read_pins(
    source: &Source,
    cloth: &Cloth,
    fabric: &Fabric,
    start: &Array2<f64>,
) -> Result<Vec<bool>> {
    let (count, mut is_pinned) = (start.nrows(), vec![false; start.nrows()]);
    for pin in &cloth.pins {
        let numbers = Vec::from_iter(pin.as_ref().iter().map(|number| number.0));
        let particle = match (fabric.grid, &numbers[..]) {
            (Some([columns, rows]), &[i, j]) => {
                let exists =
                    |k: f64, count: usize| (0.0..count as f64).contains(&k) && k.fract() == 0.0;
                if !(exists(i, columns) && exists(j, rows)) {
                    let last = [columns - 1, rows - 1];
                    return Err(
                        source.error(pin, format!("the particles go from [0, 0] to {last:?}"))
                    );
                }
                i as usize * rows + j as usize
            }
            (None, [_, _, _]) => {
                let gap =
                    |k: usize| (0..3).map(|a| (start[[k, a]] - numbers[a]).powi(2)).sum::<f64>();
                (0..count).min_by(|&a, &b| gap(a).total_cmp(&gap(b))).unwrap_or_default()
            }
            (grid, _) => {
                let (expected, found) = (if grid.is_some() { 2 } else { 3 }, numbers.len());
                return Err(
                    source.error(pin, format!("expected {expected} numbers, found {found}"))
                );
            }
        };
        is_pinned[particle] = true;
    }
    let margin = PIN_MARGIN * start.fold(0.0, |most, x| x.abs().max(most));
    for table in &cloth.pin_boxes {
        let PinBox { corner: Coordinates(low), size: Coordinates(size) } = table.as_ref();
        let holds = |&k: &usize| {
            (0..3).all(|a| (low[a] - margin..=low[a] + size[a] + margin).contains(&start[[k, a]]))
        };
        let held = Vec::from_iter((0..count).filter(holds));
        if held.is_empty() {
            return Err(source.error(table, "no particle starts in this box"));
        }
        held.into_iter().for_each(|particle| is_pinned[particle] = true);
    }
    Ok(is_pinned)
}

fn read_start(source: &Source, file: &Spanned<String>, fabric: &Fabric) -> Result<Array2<f64>> {
    let shape = [Some(fabric.places.len()), Some(3)];
    let start = source.array(file, &shape)?.into_dimensionality::<Ix2>()?;
    match fabric.springs.iter().find(|Spring { ends: [a, b], .. }| start.row(*a) == start.row(*b)) {
        Some(Spring { ends: [a, b], .. }) => {
            Err(source.error(file, format!("particles {a} and {b} start at the same place")))
        }
        None => Ok(start),
    }
}
