//! Where the sources and the receivers of each shot are.

use anyhow::{Context, Result, bail, ensure};
use ndarray::{Array2, ArrayD, Axis};
use serde::Deserialize;
use toml::Spanned;

use super::space::{Place, Space, axis_names, displacement, position};
use crate::common::numbers::Count;
use crate::common::{Npy, Source};
use crate::wave::points::Point;

/// The most sources, and the most receivers, of all shots together.
const MAX_POINTS: usize = 1 << 22;

/// By shot, and then by number.
type Points = Array2<Option<Point>>;

/// The sources, or the receivers.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { first = .., step = .., count = .. }")]
pub struct PointTable {
    first: Option<Spanned<Place>>,
    step: Option<Spanned<Place>>,
    count: Option<Count<1, MAX_POINTS>>,
    line_step: Option<Spanned<Place>>,
    lines: Option<Count<1, MAX_POINTS>>,
    positions: Option<Spanned<Vec<Spanned<Place>>>>,
    file: Option<Spanned<String>>,
    indices: Option<Spanned<String>>,
    #[serde(default)]
    from_source: bool,
}

/// What a table gives, as coordinates.
enum Given {
    List(Vec<Option<Point>>),
    ByShot(Points),
}

/// The indices of the sources. Each one of a list is a shot.
pub fn sources(source: &Source, table: &Spanned<PointTable>, space: &Space) -> Result<Points> {
    if table.as_ref().from_source {
        return Err(source.error(table, "only receivers can be placed `from_source`"));
    }
    let coordinates = match read(source, table, space, "source")? {
        Given::List(list) => Array2::from_shape_vec([list.len(), 1], list)?,
        Given::ByShot(points) => points,
    };
    let points = coordinates.mapv(|point| Some(space.indices(point?)));
    if let Some(shot) = points.outer_iter().position(|shot| shot.iter().all(Option::is_none)) {
        return Err(source.error(table, format!("shot {shot} has no source")));
    }
    check(&points, space, "source").map_err(|error| source.error(table, error))?;
    Ok(points)
}

/// The indices of the receivers. A list serves every shot.
pub fn receivers(
    source: &Source,
    table: &Spanned<PointTable>,
    space: &Space,
    sources: &Points,
) -> Result<Points> {
    let (shots, from_source) = (sources.nrows(), table.as_ref().from_source);
    let mut points = match read(source, table, space, "receiver")? {
        Given::List(list) if list.len().saturating_mul(shots) > MAX_POINTS => {
            return Err(source.error(table, format!("a survey may have {MAX_POINTS} traces")));
        }
        Given::List(list) => Array2::from_shape_fn([shots, list.len()], |(_, k)| list[k]),
        Given::ByShot(points) if points.nrows() == shots => points,
        Given::ByShot(points) => {
            let message =
                format!("these are of {} shots, but the sources of {shots}", points.nrows());
            return Err(source.error(table, message));
        }
    };
    for (mut receivers, sources) in points.outer_iter_mut().zip(sources.outer_iter()) {
        let first_source = sources.iter().flatten().next().filter(|_| from_source);
        receivers.mapv_inplace(|point| {
            let Some(from) = first_source else { return Some(space.indices(point?)) };
            // Depths are not offsets. A spread that moves may well reach beyond the model.
            let mut point = point?;
            (1..space.dimensions()).for_each(|k| point[k] += space.coordinate(k, from[k]));
            let indices = space.indices(point);
            space.contains([0.0, indices[1], indices[2]]).then_some(indices)
        });
    }
    if points.iter().all(Option::is_none) {
        return Err(source.error(table, "no receiver is inside the model"));
    }
    check(&points, space, "receiver").map_err(|error| source.error(table, error))?;
    Ok(points)
}

fn check(points: &Points, space: &Space, kind: &str) -> Result<()> {
    for ((shot, number), point) in points.indexed_iter() {
        if let Some(objection) = point.and_then(|point| space.objection(point)) {
            bail!("in shot {shot}, {kind} {number} {objection}");
        }
    }
    Ok(())
}

fn read(source: &Source, table: &Spanned<PointTable>, space: &Space, kind: &str) -> Result<Given> {
    let PointTable { first, step, count, line_step, lines, positions, file, indices, from_source } =
        table.as_ref();
    let dimensions = space.dimensions();
    let is_regular = step.is_some() || count.is_some() || line_step.is_some() || lines.is_some();
    let given = match (first, positions, file, indices) {
        (Some(first), None, None, None) => {
            let run = |names: &str, step: &Option<_>, count: Option<Count<1, MAX_POINTS>>| match (
                step, count,
            ) {
                (Some(step), Some(count)) => Ok((displacement(source, step, dimensions)?, count.0)),
                (None, None | Some(Count(1))) => Ok(([0.0; 3], 1)),
                _ => Err(source.error(table, format!("{names} go together"))),
            };
            let first = position(source, first, dimensions)?;
            let (step, count) = run("`step` and `count`", step, *count)?;
            let (line_step, lines) = run("`line_step` and `lines`", line_step, *lines)?;
            let point = |n: usize| {
                let [along, across] = [n % count, n / count].map(|steps| steps as f64);
                Some([0, 1, 2].map(|k| first[k] + along * step[k] + across * line_step[k]))
            };
            Given::List((0..count.saturating_mul(lines).min(MAX_POINTS + 1)).map(point).collect())
        }
        (None, Some(list), None, None) if !is_regular => {
            let point = |place| position(source, place, dimensions).map(Some);
            Given::List(list.as_ref().iter().map(point).collect::<Result<_>>()?)
        }
        (None, None, Some(file), None) if !is_regular => source.decode(file, |bytes| {
            let npy = Npy::new(bytes)?;
            npy.require_floats().context("if it counts cells, give it as `indices`; otherwise")?;
            decode(&npy, dimensions, kind, |_, coordinate| coordinate)
        })?,
        (None, None, None, Some(file)) if !is_regular && !from_source => {
            let coordinate = |axis, index| space.coordinate(axis, index);
            source.decode(file, |bytes| decode(&Npy::new(bytes)?, dimensions, kind, coordinate))?
        }
        (None, None, None, Some(_)) if *from_source => {
            return Err(source.error(table, "`indices` cannot count `from_source`"));
        }
        _ => {
            let message = "give one of `first` with its steps, `positions`, `file` and `indices`";
            return Err(source.error(table, message));
        }
    };
    match &given {
        Given::List(list) if !(1..=MAX_POINTS).contains(&list.len()) => {
            Err(source.error(table, format!("expected 1 to {MAX_POINTS} {kind}s")))
        }
        _ => Ok(given),
    }
}

/// A point with a NaN in it is missing.
fn decode(
    npy: &Npy,
    dimensions: usize,
    kind: &str,
    coordinate: impl Fn(usize, f64) -> f64,
) -> Result<Given> {
    let (names, is_by_shot) = (axis_names(dimensions).join(", "), npy.shape().len() > 2);
    match is_by_shot {
        true => {
            npy.require_axes(&format!("shot, {kind}, ({names})"), &[None, None, Some(dimensions)])
        }
        false => npy.require_axes(&format!("{kind}, ({names})"), &[None, Some(dimensions)]),
    }?;
    let count = npy.shape().iter().rev().skip(1).fold(1, |count, &n| n.saturating_mul(count));
    ensure!((1..=MAX_POINTS).contains(&count), "expected 1 to {MAX_POINTS} {kind}s");
    let numbers: ArrayD<f64> = npy.finite_or_nan()?;
    let points = numbers.map_axis(Axis(numbers.ndim() - 1), |numbers| {
        let point = [0, 1, 2].map(|k| numbers.get(k).map_or(0.0, |&number| coordinate(k, number)));
        Some(point).filter(|point| !point.iter().any(|x| x.is_nan()))
    });
    Ok(match is_by_shot {
        true => Given::ByShot(points.into_dimensionality()?),
        false => Given::List(points.into_iter().collect()),
    })
}
