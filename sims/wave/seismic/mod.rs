//! A seismic survey: shots in a section or a volume of the ground, inverted by bands and in batches.

mod bands;
mod data;
mod figures;
mod geometry;
mod misfit;
mod model;
mod modeller;
mod scene;
mod shots;
mod signature;
mod space;

use std::rc::Rc;

use costate::prelude::*;
use ndarray::ArrayD;

use crate::common::picture::{Chart, Shape, Stage};
use crate::common::{Dataset, GATHERS, Parameter, Simulation, VELOCITY};
use figures::{Section, gathers};
use modeller::Modeller;
pub use scene::{Survey, parse};
use shots::Shots;

pub struct Inversion<T: Real>(Shots<T>);

impl<T: Real> Inversion<T> {
    pub fn new(rt: &Runtime, survey: &Survey) -> Result<Self> {
        Shots::new(Modeller::new(rt, Rc::new(survey.clone()))?).map(Self)
    }
}

impl<T: Real> Simulation<T> for Inversion<T> {
    fn rollout(&self, watch: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
        self.0.modeller.run(watch)?;
        self.0.misfit.measure.launch(())
    }

    fn parameters(&self) -> Vec<Parameter<T>> {
        vec![self.0.modeller.velocity.clone()]
    }

    fn loss(&self) -> Field<T> {
        self.0.misfit.loss
    }

    fn steps(&self) -> usize {
        self.0.survey().steps()
    }

    fn time_steps(&self) -> (f64, f64) {
        let survey @ Survey { model, .. } = self.0.survey();
        (survey.time_step(), model.space.grid.longest_step(model.bounds[1]))
    }

    fn remedy(&self) -> String {
        let fastest = self.0.survey().model.bounds[1];
        format!(
            "If a velocity exceeds {fastest}, raise the upper bound. If the wavelet is far too \
             strong for the data, set `fit_amplitude`"
        )
    }

    fn describe(&self, loss: f64) -> String {
        let survey = self.0.survey();
        let bound = if survey.smoothing > 0.0 { "at most " } else { "" };
        let (share, band) = (100.0 * loss.sqrt(), self.0.band());
        let mut text = format!("the traces are off by {bound}{share:.2}% {band}");
        if self.0.is_sampled() {
            text += &format!(", in {} of the shots", survey.shots_per_iteration);
        }
        // Silence would fit as well.
        if loss > 0.98 && !survey.fits_amplitude {
            text += ". If the wavelet's sign or scale is not that of the data, set `fit_amplitude`";
        }
        text
    }

    fn state(&self, rt: &Runtime) -> Result<ArrayD<T>> {
        rt.read(self.0.modeller.traces)
    }

    fn dataset(&self) -> Option<&dyn Dataset> {
        Some(&self.0)
    }

    fn stage(&self) -> Stage {
        let plot = Section::through_source(&self.0).plot(&self.0.survey().model.space);
        Stage::Paper { size: Chart::size(plot) }
    }

    fn shapes(&self, _: &Runtime) -> Result<Vec<Shape>> {
        Ok(vec![Shape::Chart(Box::new(Section::through_source(&self.0).wavefield(&self.0)?))])
    }

    fn figures(&self, _: &Runtime) -> Result<Vec<(&'static str, Vec<Chart>)>> {
        let sections = Section::through_middle(&self.0.survey().model.space).into_iter();
        let sections =
            sections.map(|section| section.velocities(&self.0)).collect::<Result<_>>()?;
        Ok(vec![(VELOCITY, sections), (GATHERS, gathers(&self.0)?)])
    }
}
