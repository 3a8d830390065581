//! Python's operators, entry by entry.

use costate::{
    Integer, Number, Real,
    dynamic::{DynExpr, ScalarType},
    select,
};
use pyo3::prelude::*;

use super::Expr;
use crate::errors::argument_error;

/// A whole power up to this one is a product.
const MOST_MULTIPLIED_POWER: i64 = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    Mod,
    Pow,
    Atan2,
    Hypot,
    Min,
    Max,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Eq,
    Ne,
    Lt,
    Le,
}

impl Operator {
    pub fn of(self, a: &Expr, b: &Expr) -> PyResult<Expr> {
        use Operator::*;
        let whole = b.scalars[0].cast::<f64>().constant().filter(|power| power.fract() == 0.0);
        let whole = whole.filter(|power| power.abs() <= MOST_MULTIPLIED_POWER as f64);
        if let Some(power) = whole.filter(|_| self == Pow && b.is_literal && b.shape.is_empty()) {
            if a.ty().is_float() || b.ty().is_float() || power < 0.0 {
                let a = a.float()?;
                return Ok(
                    a.map(|x| by_float!(a.ty(), T => x.cast::<T>().powi(power as i32).into()))
                );
            }
            let one = Expr::integer(1).broadcast(&a.shape)?;
            return (0..power as usize).try_fold(one, |product, _| Mul.of(&product, a));
        }
        let mut operands = aligned(&[a.clone(), b.clone()])?;
        for operand in &mut operands {
            if matches!(self, Div | Pow | Atan2 | Hypot) {
                *operand = operand.float()?;
            } else if !matches!(self, And | Or | Xor | Eq | Ne) {
                *operand = operand.numeric()?;
            }
        }
        let (a, b, ty) = (&operands[0], &operands[1], operands[0].ty());
        let entry = |(x, y): (&DynExpr, &DynExpr)| {
            by_number!(ty, T => self.on_numbers::<T>(x.cast(), y.cast()), else None).or_else(|| {
                match ty {
                    ScalarType::Bool => self.on_booleans(x.cast(), y.cast()),
                    _ => by_integer!(ty, T => self.on_integers::<T>(x.cast(), y.cast()), else {
                        by_float!(ty, T => self.on_floats::<T>(x.cast(), y.cast()))
                    }),
                }
            })
        };
        let scalars: Option<Vec<_>> = a.scalars.iter().zip(&b.scalars).map(entry).collect();
        let refusal =
            || argument_error(format!("the operator `{self:?}` takes no {}", a.settled_type()));
        Ok(a.with_scalars(&a.shape, scalars.ok_or_else(refusal)?))
    }

    fn on_numbers<T: Number>(self, x: costate::Expr<T>, y: costate::Expr<T>) -> Option<DynExpr> {
        Some(match self {
            Self::Add => (x + y).into(),
            Self::Sub => (x - y).into(),
            Self::Mul => (x * y).into(),
            Self::Div => (x / y).into(),
            Self::Min => x.min(y).into(),
            Self::Max => x.max(y).into(),
            Self::Eq => x.eq(y).into(),
            Self::Ne => x.ne(y).into(),
            Self::Lt => x.lt(y).into(),
            Self::Le => x.le(y).into(),
            _ => return None,
        })
    }

    fn on_floats<T: Real>(self, x: costate::Expr<T>, y: costate::Expr<T>) -> Option<DynExpr> {
        // The division may have rounded up to a whole number, which the sign of the remainder shows.
        let divide = || {
            let quotient = (x / y).floor();
            let rest = x - y * quotient;
            let is_rounded_up = select::<bool>(y.gt(0.0), rest.lt(0.0), rest.gt(0.0));
            [(quotient - 1.0, quotient), (rest + y, rest)]
                .map(|(mended, found)| select::<T>(is_rounded_up, mended, found))
        };
        let result = match self {
            Self::FloorDiv => divide()[0],
            Self::Mod => divide()[1],
            Self::Pow if y.constant() == Some(T::of(0.5)) => x.sqrt(),
            Self::Pow => x.powf(y),
            Self::Atan2 => x.atan2(y),
            Self::Hypot => x.hypot(y),
            _ => return None,
        };
        Some(result.into())
    }

    fn on_integers<T: Integer>(self, x: costate::Expr<T>, y: costate::Expr<T>) -> Option<DynExpr> {
        // Python rounds a quotient down, and the device towards zero.
        let is_rounded_up = || match y.gt(0).constant() {
            Some(true) => (x % y).lt(0),
            _ => select::<bool>(y.gt(0), (x % y).lt(0), (x % y).gt(0)),
        };
        let result = match self {
            Self::FloorDiv => select::<T>(is_rounded_up(), x / y - 1, x / y),
            Self::Mod => select::<T>(is_rounded_up(), x % y + y, x % y),
            Self::And => x & y,
            Self::Or => x | y,
            Self::Xor => x ^ y,
            Self::Shl => x << y,
            Self::Shr => x >> y,
            _ => return None,
        };
        Some(result.into())
    }

    fn on_booleans(self, x: costate::Expr<bool>, y: costate::Expr<bool>) -> Option<DynExpr> {
        let result = match self {
            Self::And => x & y,
            Self::Or => x | y,
            Self::Xor | Self::Ne => x ^ y,
            Self::Eq => x.eq(y),
            _ => return None,
        };
        Some(result.into())
    }
}

/// The values in one type and one shape.
pub fn aligned(values: &[Expr]) -> PyResult<Vec<Expr>> {
    let shape = values.iter().map(|value| &value.shape).find(|shape| !shape.is_empty());
    let shape = shape.cloned().unwrap_or_default();
    Expr::promote(values)?.into_iter().map(|value| value.broadcast(&shape)).collect()
}

impl Expr {
    /// A `bool` counts as 0 or 1.
    pub(super) fn numeric(&self) -> PyResult<Self> {
        match self.ty() {
            ScalarType::Bool if self.is_literal => Ok(self.converted(ScalarType::I64)),
            ScalarType::Bool => self.cast(ScalarType::I32),
            _ => Ok(self.clone()),
        }
    }

    pub fn select(condition: &Self, then: &Self, otherwise: &Self) -> PyResult<Self> {
        let mut arms = aligned(&[then.clone(), otherwise.clone()])?;
        if !condition.is_literal {
            let ty = Self::common_type(&arms);
            arms = arms.iter().map(|arm| arm.cast(ty)).collect::<PyResult<_>>()?;
        }
        let shape = if arms[0].shape.is_empty() { &condition.shape } else { &arms[0].shape };
        let [condition, then, otherwise] =
            [condition, &arms[0], &arms[1]].map(|value| value.clone().broadcast(shape));
        let (condition, then, otherwise) = (condition?, then?, otherwise?);
        let entry = |k: usize| {
            let [condition, a, b] = [&condition, &then, &otherwise].map(|value| value.scalars[k]);
            by_type!(a.ty(), T => select::<T>(condition.cast(), a.cast::<T>(), b.cast::<T>()).into())
        };
        Ok(then.with_scalars(shape, (0..then.scalars.len()).map(entry)))
    }

    /// Combines all entries.
    pub fn reduce(&self, operator: Operator) -> PyResult<Self> {
        let entry = |&scalar: &DynExpr| self.with_scalars(&[], [scalar]);
        let mut others = self.scalars[1..].iter().map(entry);
        others.try_fold(entry(&self.scalars[0]), |so_far, next| operator.of(&so_far, &next))
    }
}
