//! Scalar expressions and their mathematics.

use std::marker::PhantomData;

use super::{
    Integer, Number, Real, Scalar, if_else,
    recorder::{Term, apply},
    select, vector,
};
use crate::ir::{Binary, Constant, Op, Type, Unary};

/// A scalar that a kernel computes.
///
/// Operators take plain numbers on either side. Types never mix without a [`cast`](Self::cast).
/// Operations on constants need no kernel:
///
/// ```
/// # use costate::prelude::*;
/// let root = (2.0 * Expr::<f32>::from(8.0)).sqrt();
/// assert_eq!(root.constant(), Some(4.0));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Expr<T> {
    pub(super) term: Term,
    ty: PhantomData<T>,
}

impl<T: Scalar> Expr<T> {
    pub(super) fn new(term: Term) -> Self {
        Self { term, ty: PhantomData }
    }

    /// The value, if it is known while the kernel is recorded.
    pub fn constant(self) -> Option<T> {
        match self.term {
            Term::Const(constant) => Some(T::from_constant(constant)),
            _ => None,
        }
    }

    /// Converts as Rust's `as` does; a number is `true` unless it is zero.
    #[track_caller]
    pub fn cast<U: Scalar>(self) -> Expr<U> {
        Expr::new(apply(Op::Cast, &[self.term], U::TYPE))
    }

    /// The same bits, in a type of the same size.
    #[track_caller]
    pub(crate) fn bitcast<U: Scalar>(self) -> Expr<U> {
        Expr::new(apply(Op::Bitcast, &[self.term], U::TYPE))
    }

    #[track_caller]
    pub(super) fn unary(self, op: Unary) -> Self {
        Self::new(apply(Op::Unary(op), &[self.term], T::TYPE))
    }

    #[track_caller]
    pub(super) fn binary<U: Scalar>(self, op: Binary, other: Self) -> Expr<U> {
        Expr::new(apply(Op::Binary(op), &[self.term, other.term], U::TYPE))
    }
}

impl<T: Real, U: Real> From<U> for Expr<T> {
    fn from(value: U) -> Self {
        Self::new(Term::Const(Constant::from_f64(T::TYPE, value.as_f64())))
    }
}

impl From<bool> for Expr<bool> {
    fn from(value: bool) -> Self {
        Self::new(Term::Const(Constant::bool(value)))
    }
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl<T: Number> From<$integer> for Expr<T> {
            fn from(value: $integer) -> Self {
                let constant = Constant::from_i64(T::TYPE, value as i64);
                if T::TYPE.is_integer() && i128::from(constant.to_i64()) != value as i128 {
                    return Self::new(Term::Invalid("an integer does not fit the type it is used in"));
                }
                Self::new(Term::Const(constant))
            }
        }
    )*};
}

from_integers!(i32, u32, i64, usize);

macro_rules! unary_methods {
    ($($(#[$doc:meta])* $name:ident: $op:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self) -> Self {
            self.unary(Unary::$op)
        }
    )*};
}

macro_rules! binary_methods {
    ($($(#[$doc:meta])* $name:ident: $op:ident -> $result:ty;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self, other: impl Into<Self>) -> $result {
            self.binary(Binary::$op, other.into())
        }
    )*};
}

impl<T: Scalar> Expr<T> {
    binary_methods! {
        /// `self == other`.
        eq: Eq -> Expr<bool>;
        /// `self != other`.
        ne: Ne -> Expr<bool>;
    }
}

impl<T: Number> Expr<T> {
    /// The constant 0.
    pub fn zero() -> Self {
        0.into()
    }

    unary_methods! {
        /// The absolute value. Its slope at zero is 1.
        abs: Abs;
    }

    binary_methods! {
        /// `self < other`.
        lt: Lt -> Expr<bool>;
        /// `self <= other`.
        le: Le -> Expr<bool>;
        /// The lesser value, ignoring a NaN. Values that tie share the derivative evenly.
        min: Min -> Self;
        /// The greater value, ignoring a NaN. Values that tie share the derivative evenly.
        max: Max -> Self;
    }

    /// `self > other`.
    #[track_caller]
    pub fn gt(self, other: impl Into<Self>) -> Expr<bool> {
        other.into().lt(self)
    }

    /// `self >= other`.
    #[track_caller]
    pub fn ge(self, other: impl Into<Self>) -> Expr<bool> {
        other.into().le(self)
    }

    /// The nearest value between `low` and `high`. On a bound, the derivative is that of `self`.
    #[track_caller]
    pub fn clamp(self, low: impl Into<Self>, high: impl Into<Self>) -> Self {
        self.binary::<T>(Binary::AtLeast, low.into()).binary(Binary::AtMost, high.into())
    }

    /// `self * self`.
    #[track_caller]
    pub fn squared(self) -> Self {
        self * self
    }
}

impl<T: Real> Expr<T> {
    unary_methods! {
        /// The greatest integer that is not above the value.
        floor: Floor;
        /// The least integer that is not below the value.
        ceil: Ceil;
        /// The nearest integer, ties to even.
        round: Round;
        /// The square root.
        sqrt: Sqrt;
        /// `e` to this power.
        exp: Exp;
        /// The natural logarithm.
        ln: Log;
        /// The sine of an angle in radians.
        sin: Sin;
        /// The cosine of an angle in radians.
        cos: Cos;
        /// The tangent of an angle in radians.
        tan: Tan;
        /// The arcsine, in radians.
        asin: Asin;
        /// The arccosine, in radians.
        acos: Acos;
        /// The hyperbolic tangent.
        tanh: Tanh;
        /// `ln(1 + self)`, which keeps its digits near zero.
        ln_1p: Log1p;
        /// `exp(self) - 1`, which keeps its digits near zero.
        exp_m1: Expm1;
        /// The hyperbolic sine.
        sinh: Sinh;
        /// The hyperbolic cosine.
        cosh: Cosh;
        /// The inverse hyperbolic sine.
        asinh: Asinh;
        /// The inverse hyperbolic cosine.
        acosh: Acosh;
        /// The inverse hyperbolic tangent.
        atanh: Atanh;
        /// The error function.
        erf: Erf;
        /// `1 - erf(self)`, which keeps its digits for large values.
        erfc: Erfc;
        /// The cube root, of a value of either sign.
        cbrt: Cbrt;
        /// The logistic function `1 / (1 + exp(-self))`.
        sigmoid: Sigmoid;
        /// `ln(1 + exp(self))`, a smooth `max(0)` that does not overflow.
        softplus: Softplus;
    }

    binary_methods! {
        /// The value to the power `other`.
        powf: Pow -> Self;
        /// The angle of the point `(other, self)`, in radians.
        atan2: Atan2 -> Self;
    }

    /// The length of the vector `(self, other)`, at any scale.
    #[track_caller]
    pub fn hypot(self, other: impl Into<Self>) -> Self {
        vector([self, other.into()]).norm()
    }

    /// The arctangent, in radians.
    #[track_caller]
    pub fn atan(self) -> Self {
        self.atan2(1.0)
    }

    /// The value to an integer power, by multiplication.
    #[track_caller]
    pub fn powi(self, exponent: i32) -> Self {
        let mut power = Self::from(1.0);
        for bit in (0..u32::BITS - exponent.unsigned_abs().leading_zeros()).rev() {
            power = power.squared();
            if exponent.unsigned_abs() >> bit & 1 == 1 {
                power *= self;
            }
        }
        if exponent < 0 { 1.0 / power } else { power }
    }

    /// -1, 0 or 1, as the value is negative, zero or positive.
    #[track_caller]
    pub fn sign(self) -> Self {
        self.gt(0.0).cast::<T>() - self.lt(0.0).cast::<T>()
    }

    /// Whether the value is NaN.
    #[track_caller]
    pub fn is_nan(self) -> Expr<bool> {
        self.ne(self)
    }

    /// Whether the value is neither infinite nor NaN.
    #[track_caller]
    pub fn is_finite(self) -> Expr<bool> {
        self.abs().lt(f64::INFINITY)
    }

    /// A power of two that brings this positive value close to one. It has no derivative.
    #[track_caller]
    pub(crate) fn normalising_factor(self) -> Self {
        let word = if T::TYPE == Type::F32 { Type::I32 } else { Type::I64 };
        let bits_of = |value: f64| Constant::from_f64(T::TYPE, value).bits as i64;
        let constant = |bits| Term::Const(Constant::from_i64(word, bits));
        let binary = |op, a, b| apply(Op::Binary(op), &[a, b], word);

        // The bound keeps the factor a normal number.
        let least = T::min_positive_value().as_f64();
        let bits = apply(Op::Bitcast, &[self.term], word);
        let exponent = binary(Binary::And, bits, constant(bits_of(f64::INFINITY)));
        let exponent = binary(Binary::Min, exponent, constant(bits_of(1.0 / least)));
        let negated = binary(Binary::Sub, constant(2 * bits_of(1.0)), exponent);
        Self::new(apply(Op::Bitcast, &[negated], T::TYPE))
    }
}

impl<T: Integer> Expr<T> {
    /// The quotient that leaves the remainder of [`rem_euclid`](Self::rem_euclid).
    #[track_caller]
    pub fn div_euclid(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        let quotient = self / divisor;
        let further = select(divisor.gt(0), quotient - 1, quotient + 1);
        select((self % divisor).lt(0), further, quotient)
    }

    /// The remainder that is never negative, as periodic coordinates need.
    #[track_caller]
    pub fn rem_euclid(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        let remainder = self % divisor;
        select(remainder.lt(0), remainder + divisor.abs(), remainder)
    }
}

impl Expr<bool> {
    /// `self && other()`: what `other` computes runs only where `self` holds.
    #[track_caller]
    pub fn and_then(self, other: impl Fn() -> Self) -> Self {
        if_else(self, other, || false.into())
    }

    /// `self || other()`: what `other` computes runs only where `self` does not hold.
    #[track_caller]
    pub fn or_else(self, other: impl Fn() -> Self) -> Self {
        if_else(self, || true.into(), other)
    }
}
