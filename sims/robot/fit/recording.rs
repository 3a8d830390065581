//! A recorded motion: one or more trials, each with a frame at its start and after every control step.

use anyhow::{Result, ensure};
use costate_robots::Model;
use costate_robots::model::JointKind;
use ndarray::{Array3, ArrayView3, Axis, s};
use toml::Spanned;

use crate::common::{Npy, Source};
use crate::robot::setup::Setup;

/// A coordinate counts as varying by at least this share of the one of its kind that varies most.
const LEAST_SPREAD: f64 = 1e-2;

/// Each array is trials × frames × entries.
#[derive(Debug, PartialEq)]
pub struct Recording {
    pub qpos: Array3<f64>,
    pub qvel: Option<Array3<f64>>,
    /// Those that are applied from each frame to the next.
    pub ctrl: Array3<f64>,
}

impl Recording {
    pub fn load(
        source: &Source,
        setup: &Setup,
        qpos: &Spanned<String>,
        qvel: Option<&Spanned<String>>,
        ctrl: Option<&Spanned<String>>,
    ) -> Result<Self> {
        let qpos = source.decode(qpos, |bytes| {
            let qpos = trials(bytes, [None, None, Some(setup.model.qpos0().len())])?;
            ensure!(!qpos.is_empty(), "it is empty");
            let quaternions =
                quaternions(&setup.model).map(|first| qpos.slice(s![.., .., first..first + 4]));
            let mut norms = quaternions.flat_map(|entries| entries.pow2().sum_axis(Axis(2)));
            ensure!(
                norms.all(|norm| norm > 0.25),
                "it holds a quaternion that is far from unit length"
            );
            Ok(qpos)
        })?;
        let (count, frames, _) = qpos.dim();
        let shape = [count, frames, setup.model.dofs().len()].map(Some);
        let qvel =
            qvel.map(|file| source.decode(file, |bytes| trials(bytes, shape))).transpose()?;
        let controls = |bytes: &[u8]| {
            let ctrl = trials(bytes, [Some(count), None, Some(setup.controls())])?;
            let (rows, steps) = (ctrl.dim().1, frames - 1);
            ensure!(
                rows == steps || rows == frames,
                "it has {rows} steps, but {frames} frames need {steps}"
            );
            Ok(ctrl.slice_move(s![.., ..steps, ..]))
        };
        let ctrl = ctrl.map(|file| source.decode(file, controls)).transpose()?;
        let ctrl = ctrl.unwrap_or_else(|| Array3::zeros((count, frames - 1, 0)));
        Ok(Self::new(&setup.model, qpos, qvel, ctrl))
    }

    /// Quaternions are brought to unit length, and to the sign nearest to that of the frame before.
    pub fn new(
        model: &Model,
        mut qpos: Array3<f64>,
        qvel: Option<Array3<f64>>,
        ctrl: Array3<f64>,
    ) -> Self {
        for first in quaternions(model) {
            let mut before = ndarray::Array1::zeros(4);
            for mut quaternion in qpos.slice_mut(s![.., .., first..first + 4]).rows_mut() {
                quaternion /= quaternion.dot(&quaternion).sqrt().copysign(quaternion.dot(&before));
                before.assign(&quaternion);
            }
        }
        Self { qpos, qvel, ctrl }
    }

    pub fn trials(&self) -> usize {
        self.qpos.dim().0
    }

    /// The control steps in a trial.
    pub fn steps(&self) -> usize {
        self.qpos.dim().1 - 1
    }

    /// The standard deviation of each recorded coordinate of a change of state. Errors are measured in
    /// these, so that metres, radians and their rates compare.
    pub fn spreads(&self, model: &Model) -> Vec<f64> {
        let mut positions = deviations(self.qpos.view());
        for first in quaternions(model).rev() {
            // An angle moves a quaternion by half as much, and the three axes share it.
            let squares: f64 =
                positions[first..first + 4].iter().map(|spread| spread * spread).sum();
            positions.splice(first..first + 4, [2.0 * (squares / 3.0).sqrt(); 3]);
        }
        let velocities = self.qvel.as_ref().map(|qvel| deviations(qvel.view()));
        let floored = |spreads: Vec<f64>| {
            let widest = spreads.iter().copied().fold(0.0, f64::max);
            let least = if widest > 0.0 { LEAST_SPREAD * widest } else { 1.0 };
            spreads.into_iter().map(move |spread| spread.max(least))
        };
        [positions].into_iter().chain(velocities).flat_map(floored).collect()
    }
}

/// The standard deviation of each entry, over all trials and frames.
pub fn deviations(array: ArrayView3<f64>) -> Vec<f64> {
    array.axis_iter(Axis(2)).map(|entry| entry.std(0.0)).collect()
}

/// Where each quaternion starts in `qpos`.
fn quaternions(model: &Model) -> impl DoubleEndedIterator<Item = usize> {
    let joints = model.joints().iter();
    let turning = joints.filter(|joint| matches!(joint.kind, JointKind::Free | JointKind::Ball));
    turning.map(|joint| joint.coordinates.end - 4)
}

/// The array in a `.npy` file, which may leave out the first axis if there is one trial.
fn trials(bytes: &[u8], shape: [Option<usize>; 3]) -> Result<Array3<f64>> {
    let npy = Npy::new(bytes)?;
    let is_single = npy.shape().len() < 3 && shape[0].is_none_or(|count| count == 1);
    match is_single {
        true => npy.require_axes("frames, entries", &shape[1..])?,
        false => npy.require_axes("trials, frames, entries", &shape)?,
    }
    let array = npy.finite::<f64>()?;
    Ok(if is_single { array.insert_axis(Axis(0)) } else { array }.into_dimensionality()?)
}
