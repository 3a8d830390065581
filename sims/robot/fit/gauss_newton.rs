//! Damped Gauss-Newton steps for the constants, and for the starting state of each segment.
//!
//! One batch Jacobian gives the derivatives of all segments. A starting state affects only its own
//! segment, so these are eliminated, and a small system in the constants is left. The loss jumps
//! wherever a contact begins a step earlier or later, so each segment tries several dampings for its
//! own state and keeps the best. One that meets a jump then does not hold up the others. To leave a
//! local minimum, it also tries its recorded state, and the state in which the segment before it ends.

use std::rc::Rc;

use costate::prelude::*;
use nalgebra::{DMatrix, DVector};
use ndarray::{Array2, Ix2};

use super::shooting::Shooting;
use crate::common::{Algorithm, note};
use crate::robot::robots::unless_blown_up;

/// Those of a segment's state, in units of its own curvatures. The first serves to eliminate it.
const DAMPINGS: [f64; 4] = [1e-6, 1e-3, 1e-1, 1e3];
/// The shares of the constants' step that are tried, until one lowers the loss.
const SHARES: [f64; 4] = [1.0, 0.4, 0.1, 0.0];
/// The most that a logarithm changes in a step.
const LONGEST_STEP: f64 = 0.4;
/// A smaller relative fall in the loss is none.
const TOLERANCE: f64 = 1e-4;
/// A hidden friction is tried at this multiple of the one that hides it.
const ABOVE_HIDING: f64 = 1.05;

pub struct GaussNewton<T: Real> {
    shooting: Rc<Shooting<T>>,
    /// The constants that the user has been told have no effect.
    reported: Vec<bool>,
}

/// The values of all that is estimated.
#[derive(Clone)]
struct Estimate {
    logarithms: DVector<f64>,
    corrections: Array2<f64>,
}

/// A segment's normal equations, weighted as its share in the logarithm of the loss.
struct NormalEquations {
    /// By its state, and then by the logarithms.
    gradient: DVector<f64>,
    hessian: DMatrix<f64>,
    states: usize,
}

impl NormalEquations {
    /// The state's step if the constants stay, in the last column, and its changes with their steps.
    fn state_steps(&self, damping: f64) -> DMatrix<f64> {
        let (states, constants) = (self.states, self.gradient.len() - self.states);
        let mut right =
            self.hessian.view((0, states), (states, constants)).insert_column(constants, 0.0);
        right.set_column(constants, &self.gradient.rows(0, states));
        -solve(self.hessian.view((0, 0), (states, states)).into_owned(), damping, &right)
    }
}

/// Solves with a diagonal that is raised by `damping` times itself. An unknown without effect gets zero.
fn solve(mut hessian: DMatrix<f64>, damping: f64, right: &DMatrix<f64>) -> DMatrix<f64> {
    let diagonal =
        hessian.map_diagonal(|entry| if entry > 0.0 { entry * (1.0 + damping) } else { 1.0 });
    hessian.set_diagonal(&diagonal);
    hessian.cholesky().map_or(right * 0.0, |factors| factors.solve(right))
}

impl<T: Real> GaussNewton<T> {
    pub fn new(shooting: Rc<Shooting<T>>) -> Self {
        Self { reported: vec![false; shooting.logarithms.len()], shooting }
    }

    fn estimate(&self) -> Result<Estimate> {
        let (shooting, rt) = (&self.shooting, &self.shooting.robots.rt);
        let logarithms = shooting.logarithms.iter().map(|p| rt.get(p.field, ()).map(T::as_f64));
        let corrections = rt.read(shooting.corrections.field)?.mapv(T::as_f64);
        Ok(Estimate {
            logarithms: logarithms.collect::<Result<Vec<_>>>()?.into(),
            corrections: corrections.into_dimensionality::<Ix2>().expect("it has two axes"),
        })
    }

    fn set_estimate(&self, estimate: &Estimate) -> Result<()> {
        let (shooting, rt) = (&self.shooting, &self.shooting.robots.rt);
        for (parameter, &value) in shooting.logarithms.iter().zip(&estimate.logarithms) {
            rt.fill(parameter.field, T::of(value))?;
        }
        rt.write(shooting.corrections.field, &estimate.corrections.mapv(T::of))
    }

    /// The error of each segment.
    fn errors(&self, estimate: &Estimate) -> Result<Vec<f64>> {
        self.set_estimate(estimate)?;
        self.shooting.run()?;
        Ok(self.shooting.robots.rt.read(self.shooting.errors)?.into_iter().map(T::as_f64).collect())
    }

    fn linearise(&self, estimate: &Estimate) -> Result<Vec<NormalEquations>> {
        let (shooting, rt) = (&self.shooting, &self.shooting.robots.rt);
        self.set_estimate(estimate)?;
        let tape = rt.record(&[&shooting.variables], || shooting.run())?;
        let jacobians = tape.batch_jacobian(shooting.residuals, shooting.variables)?;
        let (residuals, errors) = (rt.read(shooting.residuals)?, rt.read(shooting.errors)?);
        let segments = jacobians.outer_iter().zip(residuals.outer_iter()).zip(errors);
        let equations = segments.map(|((jacobian, residuals), error)| {
            let (rows, columns) = jacobian.dim();
            let jacobian = DMatrix::from_fn(rows, columns, |i, j| jacobian[[i, j]].as_f64());
            let residuals = DVector::from_iterator(rows, residuals.iter().map(|r| r.as_f64()));
            NormalEquations {
                gradient: jacobian.tr_mul(&residuals) / error.as_f64(),
                hessian: jacobian.tr_mul(&jacobian) / error.as_f64(),
                states: shooting.scene.setup.tangent_size(),
            }
        });
        Ok(equations.collect())
    }

    /// Linearises, after raising any friction that a larger one hides until it has an effect.
    fn linearise_visible(&mut self, estimate: &mut Estimate) -> Result<Vec<NormalEquations>> {
        let (scene, before) = (&self.shooting.scene, estimate.logarithms.clone());
        loop {
            let (segments, mut has_raised) = (self.linearise(estimate)?, false);
            let mut idle = Vec::new();
            for (k, constant) in scene.constants.iter().enumerate() {
                let entry = scene.setup.tangent_size() + k;
                if self.reported[k] || segments.iter().any(|s| s.hessian[(entry, entry)] > 0.0) {
                    continue;
                }
                let hiding =
                    constant.hidden_below(&scene.setup.model, estimate.logarithms[k].exp());
                let raised = hiding.map(|other| ABOVE_HIDING * other);
                match raised.filter(|&raised| raised <= constant.unknown.bounds[1]) {
                    Some(raised) => (estimate.logarithms[k], has_raised) = (raised.ln(), true),
                    None => idle.push(k),
                }
            }
            for k in idle {
                (estimate.logarithms[k], self.reported[k]) = (before[k], true);
                let name = &scene.constants[k].name;
                note(&format!(
                    "The recorded motion does not depend on {name}, so it cannot be found."
                ));
            }
            if !has_raised {
                return Ok(segments);
            }
        }
    }

    /// The step of the logarithms, with the states eliminated. One that it would take past a bound stays.
    fn constants_step(&self, estimate: &Estimate, segments: &[NormalEquations]) -> DVector<f64> {
        let constants = estimate.logarithms.len();
        let (mut hessian, mut gradient) =
            (DMatrix::zeros(constants, constants), DMatrix::zeros(constants, 1));
        for segment in segments {
            let (rows, states) = (segment.hessian.rows(segment.states, constants), segment.states);
            let through_state = rows.columns(0, states) * segment.state_steps(DAMPINGS[0]);
            hessian += rows.columns(states, constants) + through_state.columns(0, constants);
            gradient += segment.gradient.rows(states, constants) + through_state.column(constants);
        }
        for (k, [least, most]) in self.bounds().enumerate() {
            let (value, slope) = (T::of(estimate.logarithms[k]), gradient[k]);
            if (value <= T::of(least) && slope > 0.0) || (value >= T::of(most) && slope < 0.0) {
                hessian.row_mut(k).fill(0.0);
                hessian.column_mut(k).fill(0.0);
                gradient[k] = 0.0;
            }
        }
        let steps = (-6..=12).map(|power| -solve(hessian.clone(), 10f64.powi(power), &gradient));
        let short = steps.into_iter().find(|step| step.amax() <= LONGEST_STEP);
        short.map_or(DVector::zeros(constants), |step| step.column(0).into())
    }

    /// Those of the logarithms.
    fn bounds(&self) -> impl Iterator<Item = [f64; 2]> {
        self.shooting.scene.constants.iter().map(|constant| constant.unknown.bounds.map(f64::ln))
    }

    /// Moves the logarithms by `step`, and each state as suits it best. It gives the errors too.
    fn try_step(
        &self,
        from: &Estimate,
        segments: &[NormalEquations],
        step: DVector<f64>,
    ) -> Result<(Estimate, Vec<f64>)> {
        let mut best = (from.clone(), vec![f64::INFINITY; segments.len()]);
        for ((value, change), [least, most]) in
            best.0.logarithms.iter_mut().zip(&step).zip(self.bounds())
        {
            *value = (*value + change).clamp(least, most);
        }
        let step = (&best.0.logarithms - &from.logarithms).push(1.0);
        for damping in DAMPINGS {
            let mut trial = Estimate { logarithms: best.0.logarithms.clone(), ..from.clone() };
            for (mut correction, segment) in trial.corrections.outer_iter_mut().zip(segments) {
                correction += &ndarray::aview1((segment.state_steps(damping) * &step).as_slice());
            }
            self.keep_better(&mut best, &trial)?;
        }
        let recorded = Estimate { corrections: &from.corrections * 0.0, ..best.0.clone() };
        self.keep_better(&mut best, &recorded)?;
        if unless_blown_up(self.errors(&best.0))?.is_some() {
            self.shooting.join.launch(())?;
            self.keep_better(&mut best, &self.estimate()?)?;
        }
        Ok(best)
    }

    /// Takes the state of each segment from `trial`, if its error is lower than the best so far.
    fn keep_better(
        &self,
        (best, least): &mut (Estimate, Vec<f64>),
        trial: &Estimate,
    ) -> Result<()> {
        let errors = unless_blown_up(self.errors(trial))?.unwrap_or_default();
        for (segment, error) in errors.into_iter().enumerate() {
            if error < least[segment] {
                least[segment] = error;
                best.corrections.row_mut(segment).assign(&trial.corrections.row(segment));
            }
        }
        Ok(())
    }
}

impl<T: Real> Algorithm<T> for GaussNewton<T> {
    fn iterate(&mut self, _done: usize, _seed: u64) -> Result<Option<T>> {
        let present = self.estimate()?;
        let enough = (1.0 - TOLERANCE) * geometric_mean(&self.errors(&present)?);
        let mut from = present.clone();
        let segments = self.linearise_visible(&mut from)?;
        let step = self.constants_step(&from, &segments);
        for share in SHARES {
            let (estimate, errors) = self.try_step(&from, &segments, share * &step)?;
            if geometric_mean(&errors) < enough {
                return self.set_estimate(&estimate).map(|()| Some(T::of(geometric_mean(&errors))));
            }
        }
        self.set_estimate(&present).map(|()| None)
    }
}

fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}
