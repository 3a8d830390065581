//! What the scenes of all tasks have: the model, the `[world]` table, and names of its elements.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use costate_robots::Model;
use costate_robots::model::Integrator;
use serde::Deserialize;
use toml::Spanned;

use crate::common::numbers::{Count, Positive};
use crate::common::{Source, Training};

/// The most numbers that a scene may ask for in one field.
pub const MAX_NUMBERS: usize = 1 << 28;
/// An error lists no more of a model's names.
const MAX_LISTED: usize = 20;

/// A model, and how it is stepped.
#[derive(Clone, Debug)]
pub struct Setup {
    pub model: Rc<Model>,
    /// The time steps in one control step.
    pub substeps: usize,
    /// Where the robot starts, if not as its file places it.
    pub keyframe: Option<usize>,
    pub smoothing: Option<f64>,
    /// The model as text, since models cannot be compared.
    description: Rc<[u8]>,
}

impl PartialEq for Setup {
    fn eq(&self, other: &Self) -> bool {
        let key = |Self { model, substeps, keyframe, smoothing, description }: &Self| {
            let stepping = (model.options.timestep, model.options.integrator, *substeps);
            (description.clone(), model.actuators().len(), stepping, *keyframe, *smoothing)
        };
        key(self) == key(other)
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct WorldTable {
    substeps: Option<Count<1, 1000>>,
    time_step: Option<Positive>,
    integrator: Option<IntegratorName>,
    keyframe: Option<Spanned<String>>,
    smoothing: Option<Positive>,
    #[serde(default)]
    motors: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum IntegratorName {
    #[serde(alias = "Euler")]
    Euler,
    ImplicitFast,
    #[serde(alias = "RK4")]
    Rk4,
}

/// The `[training]` table of a task whose algorithm finds its own steps.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct LengthTable {
    iterations: Option<Count<1, 1_000_000>>,
}

impl From<LengthTable> for Training {
    fn from(table: LengthTable) -> Self {
        Self::of_length(table.iterations.map(|count| count.0))
    }
}

impl Setup {
    pub fn load(source: &Source, file: &Spanned<String>, world: WorldTable) -> Result<Self> {
        let (mut model, description) = source.decode(file, |bytes| {
            let model = match source.path(file) {
                Some(path) => Model::load(path)?,
                None => Model::parse(str::from_utf8(bytes)?)?,
            };
            Ok((model, bytes.into()))
        })?;
        note_other_files(source, file, &model)?;
        if world.motors {
            model.add_motors();
        }
        if model.dofs().is_empty() {
            return Err(source.error(file, "the model has no joints"));
        }
        let options = &mut model.options;
        options.timestep = world.time_step.map_or(options.timestep, |step| step.0);
        options.integrator = match world.integrator {
            None => options.integrator,
            Some(IntegratorName::Euler) => Integrator::Euler,
            Some(IntegratorName::ImplicitFast) => Integrator::ImplicitFast,
            Some(IntegratorName::Rk4) => Integrator::Rk4,
        };
        let keyframe = world.keyframe.map(|name| {
            let names = model.keyframes().iter().map(|keyframe| &keyframe.name);
            find("keyframe", names, name.as_ref()).map_err(|error| source.error(&name, error))
        });
        Ok(Self {
            keyframe: keyframe.transpose()?,
            model: Rc::new(model),
            substeps: world.substeps.map_or(1, |count| count.0),
            smoothing: world.smoothing.map(|distance| distance.0),
            description,
        })
    }

    /// As [`load`](Self::load), for a task that needs actuators.
    pub fn load_actuated(
        source: &Source,
        file: &Spanned<String>,
        world: WorldTable,
    ) -> Result<Self> {
        let setup = Self::load(source, file, world)?;
        let complaint = "the model has no actuators, so there is nothing to control; \
            `motors = true` in [world] drives each joint that has an `effort`";
        if setup.controls() > 0 { Ok(setup) } else { Err(source.error(file, complaint)) }
    }

    /// The length of a control step, in seconds.
    pub fn interval(&self) -> f64 {
        self.model.options.timestep * self.substeps as f64
    }

    /// The length of `ctrl`.
    pub fn controls(&self) -> usize {
        self.model.actuators().len()
    }

    /// The length of a state: `qpos`, `qvel` and `act`.
    pub fn state_size(&self) -> usize {
        self.model.qpos0().len() + self.model.dofs().len() + self.model.activations()
    }

    /// The length of a change of state, in which a rotation takes three numbers.
    pub fn tangent_size(&self) -> usize {
        2 * self.model.dofs().len() + self.model.activations()
    }

    /// The least and the greatest value of each control, with `unlimited` for those that have none.
    pub fn control_ranges(&self, unlimited: f64) -> Vec<[f64; 2]> {
        let ranges = self.model.actuators().iter().map(|actuator| actuator.ctrlrange);
        ranges.map(|range| range.unwrap_or([-unlimited, unlimited])).collect()
    }

    /// The state that the robot starts in.
    pub fn start(&self) -> Vec<f64> {
        let mut state = match self.keyframe.map(|number| &self.model.keyframes()[number]) {
            Some(keyframe) => [&keyframe.qpos[..], &keyframe.qvel, &keyframe.act].concat(),
            None => self.model.qpos0().to_vec(),
        };
        state.resize(self.state_size(), 0.0);
        state
    }
}

/// Has `source` read the model's includes and meshes too, so that `--resume` notices a change in them.
fn note_other_files(source: &Source, file: &Spanned<String>, model: &Model) -> Result<()> {
    let named = |path: &Path| Spanned::new(file.span(), path.display().to_string());
    let folder = source.path(&named(Path::new(""))).unwrap_or_default();
    let from_scene = |path: &PathBuf| named(path.strip_prefix(&folder).unwrap_or(path));
    model.files().iter().try_for_each(|path| source.read(&from_scene(path)).map(drop))
}

/// The number of the element that has this name, among the `names` of all of its `kind`.
pub fn find<'a>(
    kind: &str,
    names: impl Iterator<Item = &'a String> + Clone,
    wanted: &str,
) -> Result<usize> {
    if wanted.is_empty() {
        bail!("expected the name of a {kind}");
    }
    names.clone().position(|name| name == wanted).with_context(|| {
        let known: Vec<_> = names.filter(|name| !name.is_empty()).collect();
        let more = if known.len() > MAX_LISTED { " and more" } else { "" };
        let listed = &known[..known.len().min(MAX_LISTED)];
        format!("the model has no {kind} named {wanted:?}; it has {listed:?}{more}")
    })
}
