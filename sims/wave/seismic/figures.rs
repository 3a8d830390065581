//! Pictures of a model, with depth downwards, and of a shot's traces, with time downwards.

use costate::prelude::*;
use ndarray::{Array2, ArrayD, Axis, Ix2, Zip};

use super::shots::Shots;
use super::space::{Space, axis_names};
use crate::common::picture::{Chart, Colour, Scale};
use crate::wave::points::Point;

/// The most pixels of a section, across and down, and the fewest. Within those it is to scale.
const LARGEST: [f64; 2] = [600.0, 260.0];
const SMALLEST: f64 = 130.0;
/// The most pixels along the shorter side of a cell.
const LARGEST_CELL: f64 = 8.0;
const GATHER: [usize; 2] = [260, 380];
/// The share of a gather's samples that its colour bar spans. The direct wave would hide the rest.
const CLIP: f64 = 0.98;
const SOURCE: Colour = Colour([0xff, 0x4a, 0x2a]);
const WHITE: Colour = Colour([0xff; 3]);

/// A plane of the model.
#[derive(Clone, Copy)]
pub struct Section {
    /// The axes that run across the picture and down it.
    axes: [usize; 2],
    /// In a volume, the third axis and the index on it.
    cut: Option<(usize, usize)>,
}

impl Section {
    /// The one along x through the first source of the first shot.
    pub fn through_source<T: Real>(shots: &Shots<T>) -> Self {
        let survey = shots.survey();
        let source = survey.sources.row(shots.first()).into_iter().flatten().next();
        match source.filter(|_| survey.model.space.dimensions() == 3) {
            Some(source) => Self { axes: [2, 0], cut: Some((1, source[1].round() as usize)) },
            None => Self { axes: [1, 0], cut: None },
        }
    }

    /// A flat model itself, or the three through the middle of a volume.
    pub fn through_middle(space: &Space) -> Vec<Self> {
        let cut = |axes, axis: usize| Self { axes, cut: Some((axis, space.grid.shape[axis] / 2)) };
        match space.dimensions() {
            2 => vec![Self { axes: [1, 0], cut: None }],
            _ => vec![cut([2, 0], 1), cut([1, 0], 2), cut([2, 1], 0)],
        }
    }

    pub fn plot(self, space: &Space) -> [usize; 2] {
        let sides = self.axes.map(|k| space.grid.shape[k] as f64 * space.grid.spacing[k]);
        let finest = self.axes.map(|k| space.grid.spacing[k]).into_iter().fold(f64::MAX, f64::min);
        let scale = (LARGEST[0] / sides[0]).min(LARGEST[1] / sides[1]).min(LARGEST_CELL / finest);
        sides.map(|side| (scale * side).max(SMALLEST) as usize)
    }

    fn of(self, volume: &ArrayD<f32>) -> Array2<f32> {
        let plane = self.cut.map_or(volume.view(), |(axis, at)| volume.index_axis(Axis(axis), at));
        plane.into_dimensionality::<Ix2>().expect("a section is flat").to_owned()
    }

    /// The present velocities.
    pub fn velocities<T: Real>(self, shots: &Shots<T>) -> Result<Chart> {
        let (model, modeller) = (&shots.survey().model, &shots.modeller);
        let velocity = modeller.rt.read(modeller.velocity.field)?.mapv(T::as_f64);
        let (space, other) = (&model.space, model.truth.as_deref().unwrap_or(&velocity));
        let widen = |[low, high]: [f64; 2], &v: &f64| [low.min(v), high.max(v)];
        let [low, high] = other.fold(model.start.fold([f64::MAX, 0.0], widen), widen);
        // The margin shows where an inversion has overshot.
        let margin = (0.05 * (high - low)).max(0.02 * high);

        let names = axis_names(space.dimensions());
        let scale = |axis: usize| {
            let ends =
                [-0.5, space.grid.shape[axis] as f64 - 0.5].map(|k| space.coordinate(axis, k));
            Scale::new(&format!("{} (m)", if axis == 0 { "depth" } else { names[axis] }), ends)
        };
        let [across, mut down] = self.axes.map(scale);
        down.ends.reverse();
        let title = |(axis, at): (usize, usize)| {
            format!("{} = {} m", names[axis], space.coordinate(axis, at as f64) as f32)
        };
        Ok(Chart {
            title: self.cut.map(title).unwrap_or_default(),
            plot: self.plot(space),
            axes: [across, down],
            bar: Scale::new("velocity (m/s)", [low - margin, high + margin]),
            palette: Colour::sequential,
            values: self.of(&velocity.mapv(|velocity| velocity as f32)),
            overlay: None,
            marks: Vec::new(),
        })
    }

    /// The present velocities under the first shot's wave, with its sources and receivers.
    pub fn wavefield<T: Real>(self, shots: &Shots<T>) -> Result<Chart> {
        let (survey, shot) = (shots.survey(), shots.first());
        let place = |point: &Point| self.axes.map(|k| survey.model.space.coordinate(k, point[k]));
        let receivers = survey.receivers.row(shot).into_iter().flatten();
        let sources = survey.sources.row(shot).into_iter().flatten();
        let marks = receivers.map(|point| (place(point), 1.2, WHITE));
        let marks = marks.chain(sources.map(|point| (place(point), 3.5, SOURCE))).collect();
        let loudness = shots.modeller.propagator.loudness(&shots.modeller.rt)?;
        Ok(Chart { marks, overlay: Some((WHITE, self.of(&loudness))), ..self.velocities(shots)? })
    }
}

/// The first shot's observed traces, its modelled ones and their difference, within the band.
pub fn gathers<T: Real>(shots: &Shots<T>) -> Result<Vec<Chart>> {
    let (survey, rt, shot) = (shots.survey(), &shots.modeller.rt, shots.first());
    let gather = |field: Field<T>, factor: f64| -> Result<Array2<f32>> {
        let first = rt.read(field)?.index_axis(Axis(0), 0).mapv(|x| (factor * x.as_f64()) as f32);
        let mut traces = first.into_dimensionality::<Ix2>().expect("a gather is flat");
        Zip::from(traces.rows_mut()).and(survey.data.live.row(shot)).for_each(
            |mut trace, is_live| {
                if !is_live {
                    trace.fill(f32::NAN);
                }
            },
        );
        Ok(traces.reversed_axes())
    };
    let observed = gather(shots.misfit.observed, 1.0)?;
    let modelled = gather(shots.modeller.traces, rt.get(shots.misfit.amplitudes, 0)?.as_f64())?;

    let mut sizes: Vec<_> = observed.iter().map(|x| x.abs()).filter(|&x| x > 0.0).collect();
    sizes.sort_unstable_by(f32::total_cmp);
    let clip = sizes.get((CLIP * sizes.len() as f64) as usize).map_or(1.0, |&size| f64::from(size));
    let (samples, receivers) = observed.dim();
    let chart = |(name, values): (&str, Array2<f32>)| Chart {
        title: match name {
            "observed" => format!("shot {shot}, observed"),
            _ => format!("{name} {}", shots.band()),
        },
        plot: GATHER,
        axes: [
            Scale::new("receiver", [-0.5, receivers as f64 - 0.5]),
            Scale::new("time (s)", [(samples as f64 - 0.5) * survey.dt, -0.5 * survey.dt]),
        ],
        bar: Scale::new("pressure / RMS of the data", [-clip, clip]),
        palette: Colour::diverging,
        values,
        overlay: None,
        marks: Vec::new(),
    };
    let residual = &modelled - &observed;
    Ok([("observed", observed), ("modelled", modelled), ("residual", residual)].map(chart).into())
}
