//! How the force of each kind of constraint depends on its error.

use costate::prelude::*;

use crate::{
    batch::map_all,
    symmetric::{Symmetric, add_scaled, dot},
};

/// The zone in which a limit or a contact has no force.
pub const SLACK: i32 = 0;
/// The zone in which the force is minus the weight times the error.
const HOLDING: i32 = 1;
/// Dry friction has these two zones besides, and an elliptic cone the first.
const SLIDING: i32 = 2;
const SLIDING_BACK: i32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Equality,
    /// Its one coefficient is the largest force.
    DryFriction,
    /// A limit, or a contact without friction. A weight of zero switches it off.
    Unilateral,
    /// Two unilateral rows for each coefficient of friction. The zone has a bit for each row.
    Pyramid,
    Ellipse {
        impratio: f64,
    },
}

#[derive(Clone, Debug)]
pub struct Law<V> {
    pub kind: Kind,
    pub weight: V,
    pub coefficients: Vec<V>,
}

impl<V: Copy> Law<V> {
    pub fn map<W>(&self, function: &mut impl FnMut(V) -> W) -> Law<W> {
        let weight = function(self.weight);
        Law { kind: self.kind, weight, coefficients: map_all(&self.coefficients, function) }
    }
}

/// A force, and its derivative by the error, negated.
pub struct Response<T> {
    pub force: Vec<Expr<T>>,
    pub stiffness: Symmetric<Expr<T>>,
}

impl<T: Real> Law<Expr<T>> {
    pub fn zone(&self, error: &[Expr<T>]) -> Expr<i32> {
        let pick = |condition, then: Expr<i32>, or: Expr<i32>| select::<i32>(condition, then, or);
        let [slack, holding, sliding, back] =
            [SLACK, HOLDING, SLIDING, SLIDING_BACK].map(Expr::from);
        match self.kind {
            Kind::Equality => holding,
            Kind::DryFriction => {
                let (force, most) = (-self.weight * error[0], self.coefficients[0]);
                pick(force.ge(most), back, pick(force.le(-most), sliding, holding))
            }
            Kind::Unilateral => pick((self.weight * error[0]).lt(0.0), holding, slack),
            Kind::Pyramid => {
                let bit = |(k, edge): (usize, Vec<_>)| dot(&edge, error).lt(0.0).cast::<i32>() << k;
                self.edges().into_iter().enumerate().map(bit).sum()
            }
            Kind::Ellipse { impratio } => {
                let (slope, tangential) = (self.slope(impratio), self.scaled_slip(error).1.sqrt());
                let holds = (slope.squared() * error[0] + tangential).le(0.0);
                pick(error[0].ge(tangential), slack, pick(holds, holding, sliding))
            }
        }
    }

    /// Whether the force is not linear in the error within this zone.
    pub fn is_curved(&self, zone: Expr<i32>) -> Expr<bool> {
        match self.kind {
            Kind::Ellipse { .. } => zone.eq(SLIDING),
            _ => false.into(),
        }
    }

    /// The response that holds in `zone`, also where rounding has put the error just outside it.
    pub fn respond(&self, zone: Expr<i32>, error: &[Expr<T>]) -> Response<T> {
        let weight_if = |condition| select::<T>(condition, self.weight, 0.0);
        let linear = |weight: Expr<T>, offset: Expr<T>| Response {
            force: vec![offset - weight * error[0]],
            stiffness: Symmetric::from_fn(1, |_, _| weight),
        };
        match self.kind {
            Kind::Equality | Kind::Unilateral => linear(weight_if(zone.eq(HOLDING)), Expr::zero()),
            Kind::DryFriction => {
                let sign = zone.eq(SLIDING_BACK).cast::<T>() - zone.eq(SLIDING).cast::<T>();
                linear(weight_if(zone.eq(HOLDING)), sign * self.coefficients[0])
            }
            Kind::Pyramid => {
                let mut force = vec![Expr::zero(); error.len()];
                let mut stiffness = Symmetric::zero(error.len());
                for (k, edge) in self.edges().iter().enumerate() {
                    let weight = weight_if((zone & (1 << k)).ne(0));
                    add_scaled(&mut force, -weight * dot(edge, error), edge);
                    stiffness.add_outer(weight, edge);
                }
                Response { force, stiffness }
            }
            Kind::Ellipse { impratio } => self.respond_elliptically(impratio, zone, error),
        }
    }

    /// The edges of the pyramid, in the frame of the contact.
    fn edges(&self) -> Vec<Vec<Expr<T>>> {
        let edge = |direction: usize, coefficient| {
            let mut edge = vec![Expr::zero(); self.coefficients.len() + 1];
            (edge[0], edge[direction + 1]) = (1.0.into(), coefficient);
            edge
        };
        let both = |(k, &friction): (usize, &Expr<T>)| [edge(k, friction), edge(k, -friction)];
        self.coefficients.iter().enumerate().flat_map(both).collect()
    }

    /// The slope of the cone, in coordinates that give all directions the same weight.
    fn slope(&self, impratio: f64) -> Expr<T> {
        self.coefficients[0] * impratio.sqrt().recip()
    }

    /// Each tangential error times its coefficient, and the sum of their squares.
    fn scaled_slip(&self, error: &[Expr<T>]) -> (Vec<Expr<T>>, Expr<T>) {
        let slip = Vec::from_iter(self.coefficients.iter().zip(&error[1..]).map(|(&a, &b)| a * b));
        let square = dot(&slip, &slip);
        (slip, square)
    }

    /// While it slides, the cost is `weight * (error[0] - |slip|)² / (2 + 2 * slope²)`.
    fn respond_elliptically(
        &self,
        impratio: f64,
        zone: Expr<i32>,
        error: &[Expr<T>],
    ) -> Response<T> {
        let (slope, (slip, square)) = (self.slope(impratio), self.scaled_slip(error));
        let slides = zone.eq(SLIDING) & square.gt(0.0);
        let length = select::<T>(slides, square, 1.0).sqrt();
        let (inverse_length, depth) = (1.0 / length, length - error[0]);
        let sliding = select::<T>(slides, self.weight / (1.0 + slope.squared()), 0.0);
        let holding = select::<T>(zone.eq(HOLDING), self.weight, 0.0);

        let heading = (self.coefficients.iter().zip(slip))
            .map(|(&friction, slip)| friction * slip * inverse_length);
        let heading = Vec::from_iter([Expr::zero()].into_iter().chain(heading));
        let mut normal = Vec::from_iter(heading.iter().map(|&entry| -entry));
        normal[0] = 1.0.into();
        let curvature = sliding * depth * inverse_length;

        let (mut force, mut stiffness) = (Vec::new(), Symmetric::zero(error.len()));
        stiffness.add_outer(sliding, &normal);
        stiffness.add_outer(-curvature, &heading);
        for k in 0..error.len() {
            let (held, bent) = match k.checked_sub(1).map(|k| self.coefficients[k].squared()) {
                Some(friction) => (holding * friction / slope.squared(), curvature * friction),
                None => (holding, Expr::zero()),
            };
            force.push(sliding * depth * normal[k] - held * error[k]);
            *stiffness.at_mut(k, k) += held + bent;
        }
        Response { force, stiffness }
    }
}
