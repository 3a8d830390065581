//! Search directions: that of L-BFGS, and Newton's by argmin's conjugate gradients.
//!
//! argmin's own drivers cannot keep to bounds, step back from a rollout that blows up, or pass on a
//! device's error. So its solver is stepped from here, and the line search is ours.

use std::collections::VecDeque;

use argmin::{
    core::{Error as Failure, IterState, Operator, Problem, Solver, State},
    solver::conjugategradient::ConjugateGradient,
};
use ndarray::{Array1, aview1};

use crate::{Error, Result};

/// The steps whose curvature L-BFGS remembers.
pub const MEMORY: usize = 10;
/// The most Hessian-vector products for one direction of Newton's method.
const MAX_PRODUCTS: usize = 50;

type Point = Vec<f64>;

/// L-BFGS's estimate of the inverse Hessian. It works in place, since with many parameters the
/// passes over them cost more than a cheap rollout does.
pub struct Curvature {
    /// The oldest is in front.
    secants: VecDeque<Secant>,
}

/// A step, the change of the gradient along it, and their product.
struct Secant {
    step: Array1<f64>,
    change: Array1<f64>,
    product: f64,
}

impl Curvature {
    pub fn new() -> Self {
        Self { secants: VecDeque::new() }
    }

    /// The step to the least point of the estimate, by the two-loop recursion.
    pub fn direction(&self, gradient: &Array1<f64>) -> Array1<f64> {
        let (mut direction, mut weights) = (-gradient, Vec::new());
        for Secant { step, change, product } in self.secants.iter().rev() {
            let weight = step.dot(&direction) / product;
            direction.scaled_add(-weight, change);
            weights.push(weight);
        }
        if let Some(Secant { change, product, .. }) = self.secants.back() {
            direction *= product / change.dot(change);
        }
        for (Secant { step, change, product }, weight) in
            self.secants.iter().zip(weights.iter().rev())
        {
            let correction = weight - change.dot(&direction) / product;
            direction.scaled_add(correction, step);
        }
        direction
    }

    /// Takes in a step and the change of the gradient along it, and says whether it has. A step
    /// along which the loss is not convex is left out, since it would turn later directions uphill.
    pub fn learn(&mut self, step: Array1<f64>, change: Array1<f64>) -> bool {
        let product = step.dot(&change);
        if product > 0.0 {
            if self.secants.len() == MEMORY {
                self.secants.pop_front();
            }
            self.secants.push_back(Secant { step, change, product });
        }
        product > 0.0
    }
}

/// Newton's step, by conjugate gradients up to a residual of `tolerance` times the gradient's norm,
/// or up to a direction in which the loss is not convex. If the first is such, there is no step.
pub fn newton(
    gradient: &Array1<f64>,
    tolerance: f64,
    product: impl Fn(&Array1<f64>) -> Result<Array1<f64>>,
) -> Result<Option<Array1<f64>>> {
    let mut problem = Problem::new(Hessian(product));
    let mut solver = ConjugateGradient::<Point, f64>::new((-gradient).to_vec());
    let origin = IterState::<_, _, _, _, Point, _>::new().param(vec![0.0; gradient.len()]);
    let (mut state, mut step) = (solver.init(&mut problem, origin).map_err(own)?.0, None);
    for _ in 0..MAX_PRODUCTS {
        state = match solver.next_iter(&mut problem, state) {
            Err(failure) if failure.is::<NotConvex>() => break,
            outcome => outcome.map_err(own)?.0,
        };
        step = state.get_param().cloned();
        // The solver's cost is the residual's squared norm.
        if state.get_cost() <= tolerance * tolerance * gradient.dot(gradient) {
            break;
        }
    }
    Ok(step.map(Array1::from))
}

struct Hessian<F>(F);

#[derive(Debug, thiserror::Error)]
#[error("the loss is not convex along this direction")]
struct NotConvex;

impl<F: Fn(&Array1<f64>) -> Result<Array1<f64>>> Operator for Hessian<F> {
    type Param = Point;
    type Output = Point;

    fn apply(&self, direction: &Point) -> Result<Point, Failure> {
        // A direction of size one keeps the sweep within the range of `f32`.
        let size = direction.iter().fold(0.0, |size, x| x.abs().max(size));
        if size == 0.0 {
            return Ok(direction.clone());
        }
        let unit = &aview1(direction) / size;
        let product = (self.0)(&unit)?;
        if unit.dot(&product) > 0.0 { Ok((product * size).to_vec()) } else { Err(NotConvex.into()) }
    }
}

/// Our own error, if that is what argmin passed on.
fn own(failure: Failure) -> Error {
    failure.downcast().unwrap_or_else(|other| Error::InvalidArgument(other.to_string()))
}
