//! The optimisers behind one face: an iteration, and the memory that a checkpoint keeps.

use std::rc::Rc;

use anyhow::{Result, ensure};
use costate::optim::{
    Adam, GradientDescent, Minimiser, Objective, Optimiser, Ranks, Schedule, Visit,
};
use costate::{Field, Runtime};
use ndarray::{Array1, Axis, arr0};

use super::arrays::{self, Arrays};
use super::stall::Stall;
use super::training::Method;
use super::{Algorithm, Parameter, Simulation, Training};

/// The names in a checkpoint of the points that a minimiser remembers.
const VISITS: [&str; 3] = ["points", "gradients", "losses"];

pub struct Stepper {
    rt: Runtime,
    ranks: Ranks,
    simulation: Rc<dyn Simulation<f32>>,
    parameters: Vec<Parameter<f32>>,
    schedule: Schedule,
    kind: Kind,
}

enum Kind {
    Adam(Adam<f32>),
    Descent(GradientDescent<f32>),
    Search(Minimiser<'static, f32>),
    Own(Box<dyn Algorithm<f32>>),
}

impl Stepper {
    pub fn new(
        rt: &Runtime,
        ranks: &Ranks,
        simulation: Rc<dyn Simulation<f32>>,
        training: Training,
    ) -> costate::Result<Self> {
        let (parameters, schedule) = (simulation.parameters(), training.schedule());
        let fields: Vec<_> = parameters.iter().map(|p| p.field).collect();
        let objective = || objective(rt, ranks, simulation.clone());
        let mut kind = match (simulation.clone().algorithm(training)?, training.method) {
            (Some(algorithm), _) => Kind::Own(algorithm),
            (_, Method::Adam) => Kind::Adam(Adam::new(rt, &[&fields], 0.0)?),
            (_, Method::GradientDescent) => {
                Kind::Descent(GradientDescent::new(rt, &[&fields], 0.0)?)
            }
            (_, Method::LBfgs) => Kind::Search(Minimiser::lbfgs(objective()?)),
            (_, Method::NewtonCg) => Kind::Search(Minimiser::newton_cg(objective()?)),
        };
        for Parameter { field, bounds, .. } in &parameters {
            match &mut kind {
                Kind::Adam(adam) => adam.bound(field, bounds.clone())?,
                Kind::Descent(descent) => descent.bound(field, bounds.clone())?,
                Kind::Search(minimiser) => minimiser.bound(field, bounds.clone())?,
                Kind::Own(_) => {}
            }
        }
        match &mut kind {
            Kind::Adam(adam) => adam.clip = training.clip,
            Kind::Descent(descent) => descent.clip = training.clip,
            Kind::Search(minimiser) => minimiser.first_step = training.first_step,
            Kind::Own(_) => {}
        }
        Ok(Self { rt: rt.clone(), ranks: ranks.clone(), simulation, parameters, schedule, kind })
    }

    /// Whether an iteration's loss is that of the weights after it, rather than before it.
    pub fn measures_after(&self) -> bool {
        matches!(self.kind, Kind::Search(_) | Kind::Own(_))
    }

    /// Does the iteration after `done` others, and gives its loss, unless no step lowers that. A
    /// search's first iteration only measures where it starts.
    pub fn iterate(&mut self, done: usize, seed: u64) -> costate::Result<Option<f32>> {
        let optimiser: &mut dyn Optimiser = match &mut self.kind {
            Kind::Adam(adam) => adam,
            Kind::Descent(descent) => descent,
            Kind::Own(algorithm) => return algorithm.iterate(done, seed),
            Kind::Search(minimiser) => {
                if !(minimiser.visits().is_empty() || minimiser.step()?) {
                    let here = minimiser.present()?.clone();
                    let objective = &objective(&self.rt, &self.ranks, self.simulation.clone())?;
                    let stall = Stall { objective, parameters: &self.parameters, here: &here };
                    let Some(lower) = stall.way_out()? else { return Ok(None) };
                    // The pair tells the search the curvature along the valley.
                    minimiser.resume([here, lower])?;
                }
                return Ok(Some(minimiser.present()?.loss));
            }
        };
        let fields: Vec<_> = self.parameters.iter().map(|p| p.field).collect();
        let differentiate = |batch| -> costate::Result<_> {
            let rollout = || self.simulation.run_batch(batch, &mut |_| Ok(()));
            let gradient = self.rt.record(&[&fields], rollout)?.gradient(self.simulation.loss())?;
            Ok((self.rt.read(self.simulation.loss())?, gradient))
        };
        let (mut loss, mut gradient) = differentiate(0)?;
        for batch in 1..self.simulation.batches() {
            let (own_loss, own_gradient) = differentiate(batch)?;
            (loss, gradient) = (loss + own_loss, gradient.plus(&own_gradient)?);
        }
        optimiser.set_rate(self.schedule.rate(done));
        optimiser.step(&self.ranks.sum_gradient(&self.rt, &[&fields], gradient)?)?;
        self.ranks.sum(&mut loss)?;
        Ok(Some(loss.sum()))
    }

    /// Whether the simulation trains by an algorithm of its own.
    pub fn is_own(&self) -> bool {
        matches!(self.kind, Kind::Own(_))
    }

    /// Whether that may raise the loss to meet a constraint.
    pub fn is_constrained(&self) -> bool {
        matches!(&self.kind, Kind::Own(algorithm) if algorithm.is_constrained())
    }

    /// The loss where a search stands.
    pub fn present_loss(&self) -> Option<f32> {
        let Kind::Search(minimiser) = &self.kind else { return None };
        minimiser.visits().last().map(|visit| visit.loss)
    }

    /// Whether a search stands where the gradient does not predict the loss. It takes all ranks.
    pub fn is_in_chaos(&self) -> costate::Result<bool> {
        let Kind::Search(minimiser) = &self.kind else { return Ok(false) };
        let Some(here) = minimiser.visits().last() else { return Ok(false) };
        let objective = &objective(&self.rt, &self.ranks, self.simulation.clone())?;
        Stall { objective, parameters: &self.parameters, here }.is_chaotic()
    }

    /// Forgets the earlier iterations, since the loss has become another function.
    pub fn start_afresh(&mut self) -> costate::Result<()> {
        match &mut self.kind {
            Kind::Adam(adam) => {
                adam.steps = 0;
                adam.moments().iter().try_for_each(|&moment| self.rt.fill(moment, 0.0))
            }
            Kind::Descent(_) | Kind::Own(_) => Ok(()),
            Kind::Search(minimiser) => minimiser.resume([]),
        }
    }

    /// What the optimiser remembers of earlier iterations.
    pub fn memory(&self) -> Result<Arrays> {
        let mut memory = Arrays::new();
        match &self.kind {
            Kind::Adam(adam) => {
                memory.insert("steps".into(), arr0(adam.steps as f32).into_dyn());
                for (name, field) in moments(&self.parameters, adam) {
                    memory.insert(name, self.rt.read(field)?);
                }
            }
            Kind::Descent(_) => {}
            Kind::Own(algorithm) => {
                for (name, field) in algorithm.memory() {
                    memory.insert(name, self.rt.read(field)?);
                }
            }
            Kind::Search(minimiser) => {
                let visits = minimiser.visits().iter();
                let rows = |row: fn(&Visit<f32>) -> &Array1<f32>| {
                    let rows: Vec<_> = visits.clone().map(|visit| row(visit).view()).collect();
                    ndarray::stack(Axis(0), &rows).map(|rows| rows.into_dyn())
                };
                let losses = Array1::from_iter(visits.clone().map(|visit| visit.loss)).into_dyn();
                let arrays = [rows(|visit| &visit.point)?, rows(|visit| &visit.gradient)?, losses];
                memory.extend(VISITS.map(String::from).into_iter().zip(arrays));
            }
        }
        Ok(memory)
    }

    /// Restores a memory, unless it is of another kind of optimiser.
    pub fn set_memory(&mut self, memory: &Arrays) -> Result<()> {
        let has_fields = match self.kind {
            Kind::Adam(_) => memory.contains_key("steps"),
            Kind::Own(_) => !memory.is_empty(),
            _ => false,
        };
        if has_fields {
            arrays::check(memory, &self.memory()?)?;
        }
        match (&mut self.kind, memory.get("steps"), VISITS.map(|name| memory.get(name))) {
            (Kind::Adam(adam), Some(steps), _) => {
                adam.steps = steps.sum() as u32;
                for (name, field) in moments(&self.parameters, adam) {
                    self.rt.write(field, &memory[&name])?;
                }
            }
            (Kind::Own(algorithm), ..) if has_fields => {
                for (name, field) in algorithm.memory() {
                    self.rt.write(field, &memory[&name])?;
                }
            }
            (Kind::Search(minimiser), _, [Some(points), Some(gradients), Some(losses)]) => {
                let is_whole = points.ndim() == 2 && points.shape() == gradients.shape();
                ensure!(is_whole, "the optimiser's `points` and `gradients` do not match");
                let rows = points.outer_iter().zip(gradients.outer_iter()).zip(losses);
                minimiser.resume(rows.map(|((point, gradient), &loss)| Visit {
                    point: point.flatten().into_owned(),
                    loss,
                    gradient: gradient.flatten().into_owned(),
                }))?;
            }
            _ => {}
        }
        Ok(())
    }
}

fn objective(
    rt: &Runtime,
    ranks: &Ranks,
    simulation: Rc<dyn Simulation<f32>>,
) -> costate::Result<Objective<'static, f32>> {
    let fields: Vec<_> = simulation.parameters().iter().map(|p| p.field).collect();
    let (loss, batches) = (simulation.loss(), simulation.batches());
    let run = move |batch| simulation.run_batch(batch, &mut |_| Ok(()));
    Ok(Objective::sum(rt, &[&fields], loss, batches, run)?.across(ranks))
}

fn moments(parameters: &[Parameter<f32>], adam: &Adam<f32>) -> Vec<(String, Field<f32>)> {
    let names = parameters.iter().flat_map(|parameter| {
        ["mean", "mean_square"].map(|moment| format!("{moment}/{}", parameter.name))
    });
    names.zip(adam.moments().iter().copied()).collect()
}
