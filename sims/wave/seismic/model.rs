//! The `[model]` and `[boundaries]` tables: the grid, and the velocities on it.

use std::sync::Arc;

use anyhow::Result;
use ndarray::{ArrayD, Dimension};
use serde::Deserialize;
use toml::Spanned;

use super::space::{Place, Space, axis_names, displacement, position};
use crate::common::numbers::{Coordinates, Count, NonNegative, Number, Positive};
use crate::common::{Npy, Source};
use crate::wave::grid::{Boundary, Grid};

/// The most cells, with their boundaries, in the grids of the shots that propagate at once.
pub const MAX_CELLS: usize = 1 << 28;
const MAX_PARTS: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub space: Space,
    pub bounds: [f64; 2],
    pub start: Arc<ArrayD<f64>>,
    pub truth: Option<Arc<ArrayD<f64>>>,
    /// The cells that keep their velocity, if the scene names any.
    pub fixed: Option<Arc<ArrayD<bool>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelTable {
    shape: Spanned<Vec<Count<4, 65_536>>>,
    spacing: Spanned<Spacing>,
    origin: Option<Spanned<Place>>,
    bounds: Spanned<Coordinates<2>>,
    start: Spanned<Velocities>,
    truth: Option<Spanned<Velocities>>,
    fixed: Option<Spanned<Fixed>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a positive number, or a list with one for each axis")]
enum Spacing {
    Same(Positive),
    Each(Vec<Positive>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { file = \"vp.npy\" }")]
struct Velocities {
    file: Option<Spanned<String>>,
    velocity: Option<Positive>,
    gradient: Option<Number>,
    #[serde(default)]
    layers: Vec<Layer>,
    #[serde(default)]
    bodies: Vec<Body>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Layer {
    top: Number,
    velocity: Positive,
    #[serde(default)]
    gradient: Number,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    #[serde(alias = "center")]
    centre: Spanned<Place>,
    radius: NonNegative,
    velocity: Positive,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { above = 200 }")]
struct Fixed {
    above: Option<Number>,
    file: Option<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BoundaryTable {
    pml_width: Option<Width>,
    top: Option<Side>,
    bottom: Option<Side>,
    left: Option<Side>,
    right: Option<Side>,
    front: Option<Spanned<Side>>,
    back: Option<Spanned<Side>>,
}

type Width = Count<4, 256>;

#[derive(Clone, Copy, Deserialize)]
#[serde(
    untagged,
    expecting = "expected \"pml\", \"free\", \"free-outside\", or 4 to 256 cells of PML"
)]
enum Side {
    Named(Kind),
    Pml(Width),
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    #[serde(alias = "PML")]
    Pml,
    Free,
    FreeOutside,
}

impl ModelTable {
    pub fn read(&self, source: &Source, boundaries: &BoundaryTable) -> Result<Model> {
        let space = self.space(source, boundaries)?;
        let bounds @ [least, most] = self.bounds.as_ref().0;
        if least <= 0.0 || least >= most {
            let message = "expected a positive velocity, then a greater one";
            return Err(source.error(&self.bounds, message));
        }
        let paint = |velocities| paint(source, velocities, &space, bounds).map(Arc::new);
        let fix = |fixed| fix(source, fixed, &space).map(Arc::new);
        Ok(Model {
            start: paint(&self.start)?,
            truth: self.truth.as_ref().map(paint).transpose()?,
            fixed: self.fixed.as_ref().map(fix).transpose()?,
            space,
            bounds,
        })
    }

    fn space(&self, source: &Source, boundaries: &BoundaryTable) -> Result<Space> {
        let shape: Vec<_> = self.shape.as_ref().iter().map(|cells| cells.0).collect();
        let dimensions = shape.len();
        if !(2..=3).contains(&dimensions) {
            return Err(source.error(&self.shape, "expected [nz, nx] or [nz, ny, nx]"));
        }
        let spacing = match self.spacing.as_ref() {
            Spacing::Same(spacing) => vec![spacing.0; dimensions],
            Spacing::Each(list) if list.len() == dimensions => list.iter().map(|h| h.0).collect(),
            Spacing::Each(list) => {
                let message = format!("expected {dimensions} numbers, found {}", list.len());
                return Err(source.error(&self.spacing, message));
            }
        };
        let grid = Grid { shape, spacing, boundaries: boundaries.read(source, dimensions)? };
        if grid.cells() > MAX_CELLS {
            let message = format!("with its boundaries, a model may have {MAX_CELLS} cells");
            return Err(source.error(&self.shape, message));
        }
        let origin = self.origin.as_ref().map(|origin| displacement(source, origin, dimensions));
        Ok(Space { grid, origin: origin.transpose()?.unwrap_or_default() })
    }
}

impl BoundaryTable {
    fn read(&self, source: &Source, dimensions: usize) -> Result<Vec<[Boundary; 2]>> {
        let boundary = |side: Option<Side>| match side {
            Some(Side::Named(Kind::Free)) => Boundary::Free(0),
            Some(Side::Named(Kind::FreeOutside)) => Boundary::Free(1),
            Some(Side::Pml(width)) => Boundary::Pml(width.0),
            Some(Side::Named(Kind::Pml)) | None => {
                Boundary::Pml(self.pml_width.map_or(20, |w| w.0))
            }
        };
        let along_y = [&self.front, &self.back];
        let mut sides = vec![[self.top, self.bottom], [self.left, self.right]];
        if dimensions == 3 {
            sides.insert(1, along_y.map(|side| side.as_ref().map(|side| *side.as_ref())));
        } else if let Some(side) = along_y.into_iter().flatten().next() {
            return Err(source.error(side, "a model of two axes has no `front` and no `back`"));
        }
        Ok(sides.into_iter().map(|pair| pair.map(boundary)).collect())
    }
}

/// A file with an entry for each cell.
fn open_cells<'a>(bytes: &'a [u8], space: &Space) -> Result<Npy<'a>> {
    let (npy, axes) = (Npy::new(bytes)?, axis_names(space.dimensions()).join(", "));
    npy.require_axes(&axes, &Vec::from_iter(space.grid.shape.iter().copied().map(Some)))?;
    Ok(npy)
}

fn paint(
    source: &Source,
    table: &Spanned<Velocities>,
    space: &Space,
    [least, most]: [f64; 2],
) -> Result<ArrayD<f64>> {
    let Velocities { file, velocity, gradient, layers, bodies } = table.as_ref();
    if layers.len() + bodies.len() > MAX_PARTS {
        return Err(source.error(table, format!("more than {MAX_PARTS} layers and bodies")));
    }
    let (mut model, first) = match (file, velocity, gradient) {
        (Some(file), None, None) => {
            (source.decode(file, |bytes| open_cells(bytes, space)?.finite())?, None)
        }
        (None, &Some(velocity), gradient) => {
            let (top, gradient) = (Number(space.origin[0]), gradient.unwrap_or_default());
            (ArrayD::zeros(&space.grid.shape[..]), Some(Layer { top, velocity, gradient }))
        }
        _ => {
            return Err(
                source.error(table, "give either a `file`, or a `velocity` and its `gradient`")
            );
        }
    };
    for (row, mut cells) in model.outer_iter_mut().enumerate() {
        let is_above = |layer: &&Layer| space.indices([layer.top.0, 0.0, 0.0])[0] <= row as f64;
        let above = first.iter().chain(layers).filter(is_above);
        if let Some(Layer { top, velocity, gradient }) =
            above.max_by(|a, b| a.top.0.total_cmp(&b.top.0))
        {
            cells.fill(velocity.0 + gradient.0 * (space.coordinate(0, row as f64) - top.0));
        }
    }
    for Body { centre, radius, velocity } in bodies {
        let centre = position(source, centre, space.dimensions())?;
        let [low, high] = [-radius.0, radius.0].map(|by| space.indices(centre.map(|x| x + by)));
        let range = |k: usize| {
            let end = ((high[k] + 1.0) as usize).min(space.grid.shape[k]);
            (low[k] as usize).min(end)..end
        };
        let mut around = model.slice_each_axis_mut(|each| range(each.axis.index()).into());
        for (cell, value) in around.indexed_iter_mut() {
            let offset =
                |k: usize| space.coordinate(k, (range(k).start + cell[k]) as f64) - centre[k];
            if space.grid.axes().map(|k| offset(k).powi(2)).sum::<f64>() <= radius.0.powi(2) {
                *value = velocity.0;
            }
        }
    }
    // A result is saved in single precision, and may rest on a bound.
    let bounds = least as f32..=most as f32;
    if let Some((cell, value)) = model.indexed_iter().find(|(_, v)| !bounds.contains(&(**v as f32)))
    {
        let cell = cell.slice();
        let message =
            format!("cell {cell:?} has the velocity {value}, which is outside the bounds");
        return Err(source.error(table, message));
    }
    Ok(model)
}

fn fix(source: &Source, table: &Spanned<Fixed>, space: &Space) -> Result<ArrayD<bool>> {
    let Fixed { above, file } = table.as_ref();
    let mut fixed = match file {
        Some(file) => source.decode(file, |bytes| open_cells(bytes, space)?.flags())?,
        None => ArrayD::from_elem(&space.grid.shape[..], false),
    };
    let rows = above.map_or(0.0, |depth| space.indices([depth.0, 0.0, 0.0])[0].ceil());
    fixed.outer_iter_mut().take(rows as usize).for_each(|mut row| row.fill(true));
    match fixed.iter().all(|&is_fixed| is_fixed) {
        true => Err(source.error(table, "every cell is fixed, so nothing can be found")),
        false => Ok(fixed),
    }
}
