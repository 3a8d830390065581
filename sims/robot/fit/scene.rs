//! Reads the scene of a fit.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::Result;
use costate_robots::Parameter;
use serde::Deserialize;
use toml::Spanned;

use super::constants::{Constant, ConstantKind};
use super::recording::Recording;
use crate::common::numbers::{Count, NonNegative, Steps};
use crate::common::{Source, Training, Unknown};
use crate::robot::setup::{LengthTable, MAX_NUMBERS, Setup, WorldTable};

/// A robot with unknown constants, and a recording of its motion.
#[derive(Clone, Debug, PartialEq)]
pub struct FitScene {
    pub setup: Setup,
    pub constants: Vec<Constant>,
    pub data: Data,
    /// The control steps that are simulated from one estimated state.
    pub segment: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    Recorded(Rc<Recording>),
    /// A motion under random controls, with the true constants, stands in for a recording.
    Simulated {
        steps: usize,
        noise: f64,
        seed: u64,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FitFile {
    model: Spanned<String>,
    #[serde(default)]
    world: WorldTable,
    fit: Spanned<BTreeMap<ConstantKind, BTreeMap<Spanned<String>, Unknown>>>,
    recording: Spanned<RecordingTable>,
    #[serde(default)]
    training: LengthTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct RecordingTable {
    segment: Spanned<Steps>,
    qpos: Option<Spanned<String>>,
    qvel: Option<Spanned<String>>,
    ctrl: Option<Spanned<String>>,
    steps: Option<Steps>,
    noise: Option<NonNegative>,
    seed: Option<Count<0, 1_000_000_000>>,
}

impl FitScene {
    /// The parameters of the model that hold the constants.
    pub fn varying(&self) -> Vec<Parameter> {
        self.constants.iter().flat_map(|constant| constant.kind.parameters()).copied().collect()
    }
}

pub fn parse(source: &Source) -> Result<(FitScene, Training)> {
    let FitFile { model, world, fit, recording, training } = source.parse()?;
    let setup = Setup::load(source, &model, world)?;

    let kinds = fit.as_ref().iter();
    let mut listed =
        Vec::from_iter(kinds.flat_map(|(&kind, all)| all.iter().map(move |one| (kind, one))));
    listed.sort_by_key(|(_, (names, _))| names.span().start);
    let (mut constants, mut taken) = (Vec::new(), BTreeSet::new());
    for (kind, (names, &unknown)) in listed {
        let constant = Constant::new(&setup.model, kind, names.as_ref(), unknown)
            .map_err(|error| source.error(names, error))?;
        if !constant.elements.iter().all(|&element| taken.insert((kind, element))) {
            return Err(source.error(names, "an element is named twice for this constant"));
        }
        constants.push(constant);
    }
    if constants.is_empty() {
        return Err(source.error(&fit, "name a constant, as in mass.torso = { guess = 3 }"));
    }

    let has_truth = constants.iter().all(|constant| constant.unknown.truth.is_some());
    let data = data(source, &setup, &recording, has_truth)?;
    let (trials, steps) = match &data {
        Data::Recorded(recording) => (recording.trials(), recording.steps()),
        &Data::Simulated { steps, .. } => (1, steps),
    };
    let segment = &recording.as_ref().segment;
    if segment.as_ref().0 > steps {
        return Err(source.error(segment, format!("a trial has only {steps} steps")));
    }
    let most = MAX_NUMBERS / setup.tangent_size() / (setup.tangent_size() + constants.len());
    if trials * steps > most {
        return Err(
            source.error(&recording, format!("a recording of this robot may have {most} steps"))
        );
    }
    Ok((FitScene { setup, constants, data, segment: segment.as_ref().0 }, training.into()))
}

fn data(
    source: &Source,
    setup: &Setup,
    table: &Spanned<RecordingTable>,
    has_truth: bool,
) -> Result<Data> {
    let RecordingTable { qpos, qvel, ctrl, steps, noise, seed, .. } = table.as_ref();
    let complaint = match (qpos, steps) {
        (Some(_), _) if steps.is_some() || noise.is_some() || seed.is_some() => {
            "`steps`, `noise` and `seed` are for a simulated recording: remove them, or the files"
        }
        (Some(_), _) if ctrl.is_none() && setup.controls() > 0 => {
            "the model has actuators, so name a file of `ctrl`"
        }
        (Some(qpos), _) => {
            let recording = Recording::load(source, setup, qpos, qvel.as_ref(), ctrl.as_ref())?;
            return Ok(Data::Recorded(Rc::new(recording)));
        }
        (None, Some(steps)) if has_truth && qvel.is_none() && ctrl.is_none() => {
            let (noise, seed) = (noise.unwrap_or_default().0, seed.map_or(0, |seed| seed.0 as u64));
            return Ok(Data::Simulated { steps: steps.0, noise, seed });
        }
        (None, _) => {
            "name a file of `qpos`, or give `steps` and every `truth` to simulate a recording"
        }
    };
    Err(source.error(table, complaint))
}
