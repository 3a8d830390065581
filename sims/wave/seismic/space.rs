//! Coordinates: depth first, as in the arrays, and by name in a scene.

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;

use crate::common::Source;
use crate::common::numbers::Number;
use crate::wave::grid::{Boundary, Grid};
use crate::wave::points::Point;

/// A coordinate within this share of a cell is the cell's. That covers the rounding of `float32`.
const SNAP: f64 = 1e-4;

/// A point or a displacement, as a scene writes it.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { x = 100, z = 20 }")]
pub struct Place {
    x: Option<Number>,
    y: Option<Number>,
    z: Option<Number>,
    /// Serde would otherwise take a list too, in the order of these fields and not of the axes.
    #[serde(flatten)]
    _only_a_table: Nothing,
}

#[derive(Clone, Copy, Deserialize)]
struct Nothing {}

/// A grid, and where its first cell lies.
#[derive(Clone, Debug, PartialEq)]
pub struct Space {
    pub grid: Grid,
    pub origin: Point,
}

/// The names of the axes of a model of two or three dimensions.
pub fn axis_names(dimensions: usize) -> &'static [&'static str] {
    if dimensions == 2 { &["z", "x"] } else { &["z", "y", "x"] }
}

/// A displacement in the order of the axes. What it leaves out is zero.
pub fn displacement(source: &Source, place: &Spanned<Place>, dimensions: usize) -> Result<Point> {
    let Place { x, y, z, .. } = *place.as_ref();
    let ordered = match (dimensions, y) {
        (2, Some(_)) => return Err(source.error(place, "a model of two axes has `x` and `z` only")),
        (2, None) => [z, x, None],
        _ => [z, y, x],
    };
    Ok(ordered.map(|coordinate| coordinate.unwrap_or_default().0))
}

/// A point in the order of the axes.
pub fn position(source: &Source, place: &Spanned<Place>, dimensions: usize) -> Result<Point> {
    let Place { x, y, z, .. } = *place.as_ref();
    let needed = [("x", x), ("z", z), ("y", y)];
    let point = displacement(source, place, dimensions)?;
    match needed[..dimensions].iter().find(|(_, coordinate)| coordinate.is_none()) {
        Some((name, _)) => Err(source.error(place, format!("missing field `{name}`"))),
        None => Ok(point),
    }
}

impl Space {
    pub fn dimensions(&self) -> usize {
        self.grid.shape.len()
    }

    /// The coordinate of an index, which need not be whole.
    pub fn coordinate(&self, axis: usize, index: f64) -> f64 {
        self.origin[axis] + index * self.grid.spacing[axis]
    }

    /// The indices of a point.
    pub fn indices(&self, mut point: Point) -> Point {
        for axis in self.grid.axes() {
            let index = (point[axis] - self.origin[axis]) / self.grid.spacing[axis];
            point[axis] = if (index - index.round()).abs() < SNAP { index.round() } else { index };
        }
        point
    }

    pub fn contains(&self, indices: Point) -> bool {
        self.grid.axes().all(|axis| (0.0..=self.last(axis)).contains(&indices[axis]))
    }

    /// Why no source or receiver can be at these indices, if none can.
    pub fn objection(&self, indices: Point) -> Option<String> {
        let is_on_surface = |axis: usize| {
            let mut sides = [0.0, self.last(axis)].into_iter().zip(self.grid.boundaries[axis]);
            sides.any(|(edge, side)| side == Boundary::Free(0) && indices[axis] == edge)
        };
        let list = |describe: &dyn Fn(usize, &str) -> String| {
            let names = axis_names(self.dimensions()).iter().enumerate();
            names.map(|(axis, name)| describe(axis, name)).collect::<Vec<_>>().join(", ")
        };
        // Single precision hides the rounding of the way to indices and back.
        let shown = |axis, index| self.coordinate(axis, index) as f32;
        let reason = if !self.contains(indices) {
            let span =
                |k, name: &str| format!("{name} = {} to {}", shown(k, 0.0), shown(k, self.last(k)));
            format!("is outside the model, which has {}", list(&span))
        } else if self.grid.axes().any(is_on_surface) {
            "is on a free surface, where the pressure is always zero: move it inside".into()
        } else {
            return None;
        };
        Some(format!(
            "at {} {reason}",
            list(&|k, name| format!("{name} = {}", shown(k, indices[k])))
        ))
    }

    fn last(&self, axis: usize) -> f64 {
        (self.grid.shape[axis] - 1) as f64
    }
}
