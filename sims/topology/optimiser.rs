//! Moving asymptotes, with their memory in fields that a checkpoint keeps.

use costate::optim::{Asymptotes, MovingAsymptotes, Objective};
use costate::prelude::*;
use ndarray::Array1;

use crate::common::Algorithm;

pub struct Designer<T: Real> {
    rt: Runtime,
    optimiser: MovingAsymptotes<'static, T>,
    /// These hold zeros until the first step.
    distances: Field<T>,
    step: Field<T>,
}

impl<T: Real> Designer<T> {
    /// `analyse` computes the compliance and the excess of volume from the design.
    pub fn new(
        rt: &Runtime,
        [design, compliance, excess]: [Field<T>; 3],
        move_limit: f64,
        analyse: impl Fn() -> Result<()> + 'static,
    ) -> Result<Self> {
        let mut optimiser =
            MovingAsymptotes::new(Objective::new(rt, &[&design], compliance, analyse)?, excess);
        optimiser.bound(&design, 0.0..=1.0)?;
        optimiser.move_limit = move_limit;
        let cells = [rt.shape(&design)?.iter().product()];
        Ok(Self {
            rt: rt.clone(),
            optimiser,
            distances: rt.field("distances", cells)?,
            step: rt.field("step", cells)?,
        })
    }
}

impl<T: Real> Algorithm<T> for Designer<T> {
    /// The compliance before the step stands for that after it.
    fn iterate(&mut self, _: usize, _: u64) -> Result<Option<T>> {
        let read = |field| self.rt.read(field).map(Array1::from_iter);
        let known = Asymptotes { distances: read(self.distances)?, step: read(self.step)? };
        self.optimiser.asymptotes = Some(known).filter(|known| known.distances.sum() > T::zero());
        let loss = self.optimiser.step()?.loss;
        if let Some(Asymptotes { distances, step }) = &self.optimiser.asymptotes {
            self.rt.write(self.distances, distances)?;
            self.rt.write(self.step, step)?;
        }
        Ok(Some(loss))
    }

    fn memory(&self) -> Vec<(String, Field<T>)> {
        vec![("distances".into(), self.distances), ("step".into(), self.step)]
    }

    fn is_constrained(&self) -> bool {
        true
    }
}
