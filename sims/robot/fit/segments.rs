//! A recording on the device, cut into segments. Steps that are left over in a trial are not used.

use costate::prelude::*;
use ndarray::{Array2, Array3, ArrayD, Axis, concatenate};

use super::recording::Recording;
use crate::robot::robots::{Robots, Row};

/// The first axis of each field counts the segments of all trials, in order.
pub struct Segments<T> {
    pub in_a_trial: usize,
    /// The whole state at the start of each, with guesses for what was not recorded.
    pub starts: Field<T>,
    /// Segments × steps × actuators.
    pub ctrl: Field<T>,
    /// Segments × frames × entries: `qpos`, and then `qvel` if it was recorded.
    states: Field<T>,
    recorded_entries: usize,
}

impl<T: Real> Segments<T> {
    /// `robots` has a world for each segment of `length` steps.
    pub fn new(robots: &Robots<T>, recording: &Recording, length: usize) -> Result<Self> {
        let (rt, setup, in_a_trial) = (&robots.rt, &robots.setup, recording.steps() / length);
        let cut = |array: &Array3<f64>, frames: usize| {
            let shape = (robots.count, frames, array.dim().2);
            Array3::from_shape_fn(shape, |(segment, frame, entry)| {
                array[[segment / in_a_trial, segment % in_a_trial * length + frame, entry]]
            })
        };
        let upload = |name, array: ArrayD<f64>| -> Result<Field<T>> {
            let field = rt.field::<T>(name, array.shape())?;
            rt.write(field, &array.mapv(T::of)).map(|()| field)
        };

        let mut states = cut(&recording.qpos, length + 1);
        if let Some(qvel) = &recording.qvel {
            states = concatenate![Axis(2), states, cut(qvel, length + 1)];
        }
        let (recorded_entries, start) = (states.dim().2, setup.start());
        let starts = Array2::from_shape_fn((robots.count, start.len()), |(segment, entry)| {
            *states.get([segment, 0, entry]).unwrap_or(&start[entry])
        });
        let segments = Self {
            in_a_trial,
            starts: upload("recorded starts", starts.into_dyn())?,
            ctrl: upload("recorded controls", cut(&recording.ctrl, length).into_dyn())?,
            states: upload("recorded states", states.into_dyn())?,
            recorded_entries,
        };
        if recording.qvel.is_none() {
            rt.kernel("guess velocities", || segments.guess_velocities(robots))?.launch(())?;
        }
        Ok(segments)
    }

    /// In a kernel: as much of a state as was recorded.
    pub fn state(&self, segment: Expr<i32>, frame: Expr<i32>) -> Row<T> {
        (0..self.recorded_entries).map(|k| self.states.at((segment, frame, k))).collect()
    }

    fn guess_velocities(&self, robots: &Robots<T>) {
        parallel(robots.count, |segment| {
            let [from, to] = [0, 1].map(|frame| self.state(segment, frame.into()));
            for (k, change) in robots.difference(&from, &to).into_iter().enumerate() {
                self.starts.set((segment, from.len() + k), change / robots.setup.interval());
            }
        });
    }
}
