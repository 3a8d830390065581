//! Drops the divisions and bit extractions of indices that their ranges make needless, as in
//! `(4 * b + k) / 4`, and turns the others into shifts and masks where that is exact.

use super::simplify::Simplifier;
use crate::{
    analysis::{Interval, gcd},
    ir::{Binary, Constant, Op, Type, Value},
};

/// Sums share their parts, so without a limit a walk of them could take very long.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum DivisionResult {
    Quotient,
    Remainder,
}

impl Simplifier {
    pub(super) fn fold_division(&mut self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let right = self.integer(b).filter(|_| self.ty(a) == Type::I32)?;
        let part = if matches!(op, Binary::Div | Binary::Shr) {
            DivisionResult::Quotient
        } else {
            DivisionResult::Remainder
        };
        match op {
            // As a product it is part of the linear forms that analyses know.
            Binary::Shl => Some(self.with(Binary::Mul, a, 1 << (right & 31))),
            Binary::Shr if (1..31).contains(&right) => self.floored(part, a, 1 << right),
            Binary::And if is_power_of_two(right + 1) => self.floored(part, a, right + 1),
            Binary::Div | Binary::Rem if right > 0 => {
                let Interval { low, high } = self.range(a);
                if low / i128::from(right) == high / i128::from(right) {
                    return Some(self.given_quotient(part, a, right, low as i64 / right));
                }
                (low >= 0).then(|| self.euclidean(part, a, right))?
            }
            _ => None,
        }
    }

    /// Recognises `div_euclid` and `rem_euclid`, which correct a negative remainder.
    pub(super) fn fold_euclidean(&mut self, [condition, a, b]: [Value; 3]) -> Option<Value> {
        let [remainder, zero] = self.operands_of(Binary::Lt, condition)?;
        let [dividend, divisor] = self.operands_of(Binary::Rem, remainder)?;
        let [uncorrected, correction] = self.operands_of(Binary::Add, a)?;
        let by = self.integer(divisor).filter(|&by| by > 0 && self.ty(divisor) == Type::I32)?;
        let part = match self.integer(correction)? {
            _ if self.integer(zero) != Some(0) || uncorrected != b => return None,
            -1 if self.operands_of(Binary::Div, b) == Some([dividend, divisor]) => {
                DivisionResult::Quotient
            }
            step if step == by && b == remainder => DivisionResult::Remainder,
            _ => return None,
        };
        self.euclidean(part, dividend, by)
    }

    fn euclidean(&mut self, part: DivisionResult, a: Value, by: i64) -> Option<Value> {
        if is_power_of_two(by) {
            return Some(self.divide(part, a, by));
        }
        // A multiple of the divisor lifts a small dividend above zero, which gives its remainder a known range.
        let Interval { low, high } = self.range(a);
        let lift = (-low as i64 + by - 1) / by * by;
        let can_lift = part == DivisionResult::Remainder
            && low < 0
            && Interval::ANY.contains(high + i128::from(lift));
        self.floored(part, a, by).or_else(|| {
            let lifted = can_lift.then(|| self.with(Binary::Add, a, lift))?;
            Some(self.with(Binary::Rem, lifted, by))
        })
    }

    /// A simpler way to a part of the division that rounds down, if there is one.
    fn floored(&mut self, part: DivisionResult, a: Value, by: i64) -> Option<Value> {
        let range = self.range(a);
        let [least, most] = [range.low, range.high].map(|end| (end as i64).div_euclid(by));
        if least == most {
            return Some(self.given_quotient(part, a, by, least));
        }
        let (multiples, rest) = self.split(a, by, 0);
        // Low bits are right even if a sum wraps.
        let is_exact = part == DivisionResult::Remainder && is_power_of_two(by)
            || range != Interval::ANY && self.range(rest) != Interval::ANY;
        let can_divide = is_power_of_two(by) || self.range(rest).low >= 0;
        if self.integer(multiples) == Some(0) || !is_exact || !can_divide {
            return None;
        }
        let of_rest = self.divide(part, rest, by);
        Some(if part == DivisionResult::Quotient {
            self.binary(Binary::Add, multiples, of_rest)
        } else {
            of_rest
        })
    }

    fn given_quotient(&mut self, part: DivisionResult, a: Value, by: i64, quotient: i64) -> Value {
        match part {
            DivisionResult::Quotient => self.int(quotient),
            DivisionResult::Remainder => self.with(Binary::Sub, a, quotient * by),
        }
    }

    /// Rounds down, if `by` is a power of two or `a` is not negative.
    fn divide(&mut self, part: DivisionResult, a: Value, by: i64) -> Value {
        match (part, is_power_of_two(by)) {
            (DivisionResult::Quotient, true) => self.with(Binary::Shr, a, by.ilog2().into()),
            (DivisionResult::Remainder, true) => self.with(Binary::And, a, by - 1),
            (DivisionResult::Quotient, false) => self.with(Binary::Div, a, by),
            (DivisionResult::Remainder, false) => self.with(Binary::Rem, a, by),
        }
    }

    /// `q` and `r` such that `value` is `by * q + r`, with the terms that `by` divides in `q`.
    fn split(&mut self, value: Value, by: i64, depth: usize) -> (Value, Value) {
        let (zero, definition) = (self.int(0), self.definition(value));
        match definition.map(|(op, operands)| (op.clone(), operands.to_vec())) {
            _ if by == 1 => (value, zero),
            Some((Op::Const(constant), _)) => {
                let number = constant.to_i64();
                (self.int(number.div_euclid(by)), self.int(number.rem_euclid(by)))
            }
            _ if depth == MAX_DEPTH => (zero, value),
            Some((Op::Binary(op @ (Binary::Add | Binary::Sub)), terms)) => {
                let [a, b] = [0, 1].map(|k| self.split(terms[k], by, depth + 1));
                (self.binary(op, a.0, b.0), self.binary(op, a.1, b.1))
            }
            Some((Op::Binary(Binary::Mul), factors))
                if let Some(factor) = self.integer(factors[1]) =>
            {
                let common = gcd(by.into(), factor.into()) as i64;
                let (multiples, rest) = self.split(factors[0], by / common, depth + 1);
                (
                    self.with(Binary::Mul, multiples, factor / common),
                    self.with(Binary::Mul, rest, factor),
                )
            }
            _ => (zero, value),
        }
    }

    fn integer(&self, value: Value) -> Option<i64> {
        self.as_constant(value).map(Constant::to_i64)
    }

    fn int(&mut self, number: i64) -> Value {
        self.constant(Constant::from_i64(Type::I32, number))
    }

    fn with(&mut self, op: Binary, a: Value, number: i64) -> Value {
        let b = self.int(number);
        self.binary(op, a, b)
    }
}

fn is_power_of_two(number: i64) -> bool {
    (1..=1 << 30).contains(&number) && number.count_ones() == 1
}
