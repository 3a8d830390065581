//! The numbers of a robot that a scene can name: `qpos[2:]`, `qvel(knee)`, `xpos(torso)[2]`.
//!
//! A quantity is one of MuJoCo's arrays, flattened. A name in round brackets picks the entries of
//! one element, and an index or a slice in square brackets picks among those, as in NumPy.

use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use costate_robots::Model;
use toml::Spanned;

use super::setup::find;
use crate::common::Source;
use crate::common::numbers::Positive;

/// One of MuJoCo's arrays.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DataArray {
    Qpos,
    Qvel,
    Act,
    Ctrl,
    Xpos,
    Xquat,
    Xipos,
    GeomXpos,
    SiteXpos,
    Sensordata,
    Cinert,
    Cvel,
    QfrcActuator,
    CfrcExt,
}

const ARRAYS: [(&str, DataArray); 14] = [
    ("qpos", DataArray::Qpos),
    ("qvel", DataArray::Qvel),
    ("act", DataArray::Act),
    ("ctrl", DataArray::Ctrl),
    ("xpos", DataArray::Xpos),
    ("xquat", DataArray::Xquat),
    ("xipos", DataArray::Xipos),
    ("geom_xpos", DataArray::GeomXpos),
    ("site_xpos", DataArray::SiteXpos),
    ("sensordata", DataArray::Sensordata),
    ("cinert", DataArray::Cinert),
    ("cvel", DataArray::Cvel),
    ("qfrc_actuator", DataArray::QfrcActuator),
    ("cfrc_ext", DataArray::CfrcExt),
];

/// What must be computed from the state before a quantity can be read. Each includes those above.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Derived {
    #[default]
    Nothing,
    Poses,
    Sensors,
}

/// Some consecutive entries of an array.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantity {
    pub array: DataArray,
    pub entries: Range<usize>,
    /// The greatest magnitude: entries beyond it count as if they were at it.
    pub clip: Option<f64>,
}

impl Quantity {
    pub fn load(
        source: &Source,
        model: &Model,
        text: &Spanned<String>,
        clip: Option<Positive>,
    ) -> Result<Self> {
        let (array, entries) =
            parse(model, text.as_ref()).map_err(|error| source.error(text, error))?;
        Ok(Self { array, entries, clip: clip.map(|clip| clip.0) })
    }

    pub fn needs(&self) -> Derived {
        use DataArray::*;
        match self.array {
            Qpos | Qvel | Act | Ctrl => Derived::Nothing,
            Xpos | Xquat | Xipos | GeomXpos | SiteXpos => Derived::Poses,
            Sensordata | Cinert | Cvel | QfrcActuator | CfrcExt => Derived::Sensors,
        }
    }
}

fn parse(model: &Model, text: &str) -> Result<(DataArray, Range<usize>)> {
    let (text, slice) = bracketed(text.trim(), ['[', ']']);
    let (word, name) = bracketed(text, ['(', ')']);
    let Some(&(_, array)) = ARRAYS.iter().find(|(known, _)| word.eq_ignore_ascii_case(known))
    else {
        let known = ARRAYS.map(|(name, _)| name).join(", ");
        bail!("expected a quantity such as qpos[2:] or xpos(torso)[2], of one of {known}");
    };
    let (kind, elements) = elements(model, array);
    let whole = match name {
        Some(name) => elements[find(kind, elements.iter().map(|(name, _)| *name), name)?].1.clone(),
        None => 0..elements.iter().map(|(_, entries)| entries.end).max().unwrap_or(0),
    };
    let part = slice.map_or(Ok(0..whole.len()), |slice| part(slice, whole.len()))?;
    ensure!(!part.is_empty(), "this quantity has no entries");
    Ok((array, whole.start + part.start..whole.start + part.end))
}

/// The text before the brackets that end it, and what they hold.
fn bracketed(text: &str, [open, close]: [char; 2]) -> (&str, Option<&str>) {
    match text.strip_suffix(close).and_then(|rest| rest.rsplit_once(open)) {
        Some((before, inside)) => (before.trim_end(), Some(inside.trim())),
        None => (text, None),
    }
}

/// What an index or a slice picks of so many entries. Negative numbers count from the end.
fn part(slice: &str, length: usize) -> Result<Range<usize>> {
    let beyond = || anyhow!("[{slice}] is out of range, since the length is {length}");
    let bound = |text: &str, default: usize| match text.trim() {
        "" => Ok(default),
        text => {
            let index: isize = text.parse().context("expected an index or a slice such as 2:5")?;
            let from = if index < 0 { length } else { 0 };
            from.checked_add_signed(index).ok_or_else(beyond)
        }
    };
    let part = match slice.split_once(':') {
        Some((first, end)) => bound(first, 0)?..bound(end, length)?,
        None => bound(slice, length).map(|index| index..index + 1)?,
    };
    if part.end <= length { Ok(part) } else { Err(beyond()) }
}

/// The kind of element that an array is about, and the name and the entries of each.
fn elements(model: &Model, array: DataArray) -> (&'static str, Vec<(&String, Range<usize>)>) {
    fn evenly<'a>(
        names: impl Iterator<Item = &'a String>,
        width: usize,
    ) -> Vec<(&'a String, Range<usize>)> {
        names.enumerate().map(|(k, name)| (name, k * width..(k + 1) * width)).collect()
    }
    let bodies = |width| ("body", evenly(model.bodies().iter().map(|body| &body.name), width));
    let (joints, actuators) = (model.joints().iter(), model.actuators().iter());
    use DataArray::*;
    match array {
        Qpos => ("joint", joints.map(|joint| (&joint.name, joint.coordinates.clone())).collect()),
        Qvel | QfrcActuator => {
            ("joint", joints.map(|joint| (&joint.name, joint.dofs.clone())).collect())
        }
        Act => {
            let activated = actuators.filter(|actuator| actuator.activation.is_some());
            ("actuator with an activation", evenly(activated.map(|actuator| &actuator.name), 1))
        }
        Ctrl => ("actuator", evenly(actuators.map(|actuator| &actuator.name), 1)),
        Xpos | Xipos => bodies(3),
        Xquat => bodies(4),
        Cvel | CfrcExt => bodies(6),
        Cinert => bodies(10),
        GeomXpos => ("geom", evenly(model.geoms().iter().map(|geom| &geom.name), 3)),
        SiteXpos => ("site", evenly(model.sites().iter().map(|site| &site.name), 3)),
        Sensordata => {
            let sensors = model.sensors().iter();
            ("sensor", sensors.map(|sensor| (&sensor.name, sensor.entries.clone())).collect())
        }
    }
}
