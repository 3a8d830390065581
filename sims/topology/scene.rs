//! Reads a design problem from its scene file.

use std::ops::Range;

use anyhow::Result;
use nalgebra::DMatrix;
use ndarray::{Array1, Array2, ArrayD, Slice, s};
use serde::Deserialize;
use toml::Spanned;

use crate::common::numbers::{Count, Number, Positive};
use crate::common::{Source, Training};

const MAX_CELLS: usize = 1 << 23;
/// The filter's radius, in cells.
const MAX_RADIUS: f64 = 32.0;

/// A box of cells, its supports and loads, and the share of it that may be filled.
#[derive(Clone, Debug, PartialEq)]
pub struct DesignProblem {
    pub(super) cells: Vec<usize>,
    pub(super) cell_size: f64,
    pub(super) young_modulus: f64,
    pub(super) poisson_ratio: f64,
    pub(super) volume: f64,
    pub(super) penalty: f64,
    pub(super) filter_radius: f64,
    pub(super) void_stiffness: f64,
    pub(super) tolerance: f64,
    pub(super) move_limit: f64,
    /// For the cells that are not designed: whether they are solid.
    pub(super) given: ArrayD<Option<bool>>,
    /// These two are by node, in row-major order, and then by axis.
    pub(super) is_held: Array1<bool>,
    pub(super) forces: Array1<f64>,
}

impl DesignProblem {
    /// The density of the designed cells at which the part has its whole volume.
    pub(super) fn uniform_design(&self) -> f64 {
        let count = |wanted| self.given.iter().filter(|&&given| given == wanted).count() as f64;
        (self.volume * self.given.len() as f64 - count(Some(true))) / count(None)
    }
}

type List = Spanned<Vec<Number>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    domain: Domain,
    material: Material,
    design: Design,
    supports: Spanned<Vec<Support>>,
    loads: Spanned<Vec<Load>>,
    #[serde(default)]
    regions: Vec<Region>,
    #[serde(default)]
    training: Schedule,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Domain {
    cells: Spanned<Vec<Count<1, 8192>>>,
    cell_size: Option<Positive>,
    tolerance: Option<Spanned<Positive>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Material {
    young_modulus: Positive,
    poisson_ratio: Spanned<Number>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Design {
    volume: Spanned<Positive>,
    filter_radius: Spanned<Positive>,
    penalty: Option<Spanned<Positive>>,
    void_stiffness: Option<Spanned<Positive>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Support {
    from: List,
    to: Option<List>,
    axes: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Load {
    from: List,
    to: Option<List>,
    force: List,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Region {
    from: List,
    to: List,
    solid: bool,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Schedule {
    iterations: Option<Count<1, 1_000_000>>,
    move_limit: Option<Positive>,
}

/// Turns the places of a scene into nodes.
struct Grid<'a> {
    source: &'a Source,
    cells: &'a [usize],
    cell_size: f64,
    /// As in [`DesignProblem`].
    given: ArrayD<Option<bool>>,
}

impl Grid<'_> {
    fn vector(&self, list: &List) -> Result<Vec<f64>> {
        match (self.cells.len(), list.as_ref().len()) {
            (axes, found) if found == axes => Ok(list.as_ref().iter().map(|x| x.0).collect()),
            (axes, found) => {
                Err(self.source.error(list, format!("expected {axes} numbers, found {found}")))
            }
        }
    }

    fn nearest_node(&self, place: &List) -> Result<Vec<usize>> {
        let index = |(x, &cells): (f64, &usize)| {
            let index = (x / self.cell_size).round();
            (0.0..=cells as f64).contains(&index).then_some(index as usize)
        };
        let node: Option<_> = self.vector(place)?.into_iter().zip(self.cells).map(index).collect();
        node.ok_or_else(|| {
            let size =
                Vec::from_iter(self.cells.iter().map(|&len| (len as f64 * self.cell_size) as f32));
            self.source.error(place, format!("this is outside the domain, which ends at {size:?}"))
        })
    }

    /// Along each axis, the cells between two corners of a box. Its nodes include the end of each range.
    fn span(&self, from: &List, to: Option<&List>) -> Result<Vec<Range<usize>>> {
        let ends = self.nearest_node(from)?.into_iter().zip(self.nearest_node(to.unwrap_or(from))?);
        Ok(ends.map(|(a, b)| a.min(b)..a.max(b)).collect())
    }

    /// Shows `visit` the row-major number of each node of a box, and its share of the box's length, area or volume.
    fn each_node(&self, span: &[Range<usize>], mut visit: impl FnMut(usize, f64)) {
        let shape = Vec::from_iter(span.iter().map(|range| range.len() + 1));
        for at in ndarray::indices(shape) {
            let (mut number, mut share) = (0, 1.0);
            for (axis, range) in span.iter().enumerate() {
                number = number * (self.cells[axis] + 1) + range.start + at[axis];
                let adjacent = f64::from(at[axis] > 0) + f64::from(at[axis] < range.len());
                share *= if range.is_empty() { 1.0 } else { adjacent / (2 * range.len()) as f64 };
            }
            visit(number, share);
        }
    }

    /// For each node of a box, whether all the cells around it are to stay void.
    fn are_in_void(&self, span: &[Range<usize>]) -> impl Iterator<Item = bool> {
        let shape = Vec::from_iter(span.iter().map(|range| range.len() + 1));
        ndarray::indices(shape).into_iter().map(move |at| {
            let around = self.given.slice_each_axis(|axis| {
                let node = span[axis.axis.index()].start + at[axis.axis.index()];
                Slice::from(node.saturating_sub(1)..(node + 1).min(axis.len))
            });
            around.iter().all(|&cell| cell == Some(false))
        })
    }

    fn supports(&self, supports: &Spanned<Vec<Support>>, nodes: usize) -> Result<Array2<bool>> {
        let rank = self.cells.len();
        let (names, mut is_held) = (&"xyz"[..rank], Array2::from_elem((nodes, rank), false));
        // What the rigid motions do along each held axis at the corners of each support.
        let mut motions = Vec::new();
        for Support { from, to, axes } in supports.as_ref() {
            let axes: Vec<usize> = match axes {
                None => (0..rank).collect(),
                Some(given) => {
                    let found: Option<Vec<_>> = given
                        .as_ref()
                        .chars()
                        .map(|name| names.find(name.to_ascii_lowercase()))
                        .collect();
                    let wrong = || {
                        self.source
                            .error(given, format!("expected some of the letters \"{names}\""))
                    };
                    found.filter(|axes| !axes.is_empty()).ok_or_else(wrong)?
                }
            };
            let span = self.span(from, to.as_ref())?;
            if self.are_in_void(&span).all(|is_void| is_void) {
                return Err(self.source.error(from, "this support lies in a void region"));
            }
            for &axis in &axes {
                self.each_node(&span, |node, _| is_held[[node, axis]] = true);
                motions.extend((0..1 << rank).map(|corner| rigid_motions(&span, corner, axis)));
            }
        }
        let count = rank * (rank + 1) / 2;
        if motions.is_empty()
            || DMatrix::from_fn(motions.len(), count, |k, j| motions[k][j]).rank(1e-6) < count
        {
            return Err(self
                .source
                .error(supports, "the supports leave the part free to slide or to turn"));
        }
        Ok(is_held)
    }

    fn loads(&self, loads: &Spanned<Vec<Load>>, is_held: &Array2<bool>) -> Result<Array2<f64>> {
        let mut forces = Array2::zeros(is_held.dim());
        for Load { from, to, force } in loads.as_ref() {
            let (span, force) = (self.span(from, to.as_ref())?, Array1::from(self.vector(force)?));
            if self.are_in_void(&span).any(|is_void| is_void) {
                return Err(self.source.error(from, "some of this load lies in a void region"));
            }
            self.each_node(&span, |node, share| {
                forces.slice_mut(s![node, ..]).scaled_add(share, &force)
            });
        }
        match forces.iter().zip(is_held).any(|(&force, &is_held)| force != 0.0 && !is_held) {
            true => Ok(forces),
            false => Err(self.source.error(loads, "no force acts where the part is free to move")),
        }
    }

    fn add_regions(&mut self, regions: &[Region]) -> Result<()> {
        for Region { from, to, solid } in regions {
            let span = self.span(from, Some(to))?;
            if span.iter().any(Range::is_empty) {
                return Err(self.source.error(to, "the region holds no cell"));
            }
            self.given
                .slice_each_axis_mut(|axis| Slice::from(span[axis.axis.index()].clone()))
                .fill(Some(*solid));
        }
        Ok(())
    }
}

/// How far each translation and each rotation moves a corner of a box along `axis`.
fn rigid_motions(span: &[Range<usize>], corner: usize, axis: usize) -> Array1<f64> {
    let place = |k: usize| if corner >> k & 1 == 1 { span[k].end } else { span[k].start } as f64;
    let along = |k: usize| f64::from(k == axis);
    let rotations = (0..span.len())
        .flat_map(|a| (0..a).map(move |b| place(a) * along(b) - place(b) * along(a)));
    (0..span.len()).map(along).chain(rotations).collect()
}

pub fn parse(source: &Source) -> Result<(DesignProblem, Training)> {
    let File { domain, material, design, supports, loads, regions, training } = source.parse()?;
    let cells = Vec::from_iter(domain.cells.as_ref().iter().map(|count| count.0));
    if !(2..=3).contains(&cells.len()) {
        return Err(
            source.error(&domain.cells, format!("expected 2 or 3 numbers, found {}", cells.len()))
        );
    } else if cells.iter().product::<usize>() > MAX_CELLS {
        return Err(source.error(&domain.cells, format!("there may be {MAX_CELLS} cells in all")));
    }
    let poisson_ratio = material.poisson_ratio.as_ref().0;
    if !(-0.99..=0.49).contains(&poisson_ratio) {
        return Err(source.error(&material.poisson_ratio, "expected a number from -0.99 to 0.49"));
    }
    let within =
        |given: Option<&Spanned<Positive>>, default: f64, [least, most]: [f64; 2]| match given {
            Some(given) if !(least..=most).contains(&given.as_ref().0) => {
                Err(source.error(given, format!("expected a number from {least} to {most}")))
            }
            _ => Ok(given.map_or(default, |given| given.as_ref().0)),
        };
    let cell_size = domain.cell_size.map_or(1.0, |size| size.0);
    let given = ArrayD::from_elem(&cells[..], None);
    let mut grid = Grid { source, cells: &cells, cell_size, given };
    grid.add_regions(&regions)?;
    let is_held = grid.supports(&supports, cells.iter().map(|len| len + 1).product())?;
    let problem = DesignProblem {
        cell_size,
        young_modulus: material.young_modulus.0,
        poisson_ratio,
        volume: within(Some(&design.volume), 0.0, [0.001, 1.0])?,
        penalty: within(design.penalty.as_ref(), 3.0, [1.0, 10.0])?,
        filter_radius: within(Some(&design.filter_radius), 0.0, [0.0, MAX_RADIUS * cell_size])?,
        void_stiffness: within(design.void_stiffness.as_ref(), 1e-9, [0.0, 0.1])?,
        tolerance: within(domain.tolerance.as_ref(), 1e-5, [0.0, 0.01])?,
        move_limit: training.move_limit.map_or(0.2, |limit| limit.0),
        forces: grid.loads(&loads, &is_held)?.into_flat(),
        given: grid.given,
        is_held: is_held.into_flat(),
        cells,
    };
    if !(problem.uniform_design() > 0.0 && problem.uniform_design() <= 1.0) {
        let message = "the volume must be more than that of the solid regions, and no more than the void ones leave";
        return Err(source.error(&design.volume, message));
    }
    Ok((problem, Training::of_length(training.iterations.map(|count| count.0))))
}
