//! The interval that each `i32` value is sure to lie in.

use std::ops::{Add, Mul};

use crate::ir::{Axis, Binary, Bound, Extent, Op, Task, Type, Unary, Value};

/// The integers from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    pub const ANY: Self = Self { low: i32::MIN as i128, high: i32::MAX as i128 };

    pub fn point(value: impl Into<i128>) -> Self {
        let value = value.into();
        Self { low: value, high: value }
    }

    /// The indices of a loop from `start` up to `end`, if it runs at all.
    pub fn counting(start: Self, end: Self) -> Self {
        Self { low: start.low, high: (end.high - 1).max(start.low) }
    }

    pub fn of_axis(axis: Axis) -> Self {
        let [start, end] = [axis.start, axis.end].map(|bound| match bound {
            Bound::Const(value) => Self::point(value),
            _ => Self::ANY,
        });
        Self::counting(start, end)
    }

    #[cfg(feature = "compiler")]
    pub fn of_extent(extent: Extent) -> Self {
        Self::of_axis(Axis::over(extent))
    }

    pub fn single(self) -> Option<i128> {
        (self.low == self.high).then_some(self.low)
    }

    pub fn contains(self, value: i128) -> bool {
        (self.low..=self.high).contains(&value)
    }

    pub fn magnitude(self) -> i128 {
        self.low.abs().max(self.high.abs())
    }

    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    pub fn intersection(self, other: Self) -> Option<Self> {
        let (low, high) = (self.low.max(other.low), self.high.min(other.high));
        (low <= high).then_some(Self { low, high })
    }

    pub fn extent(self) -> Extent {
        Extent { start: self.low as i32, len: (self.high - self.low + 1) as usize }
    }

    /// The interval of the `i32` result of `op`, given those of its operands.
    pub fn of_result(op: &Op, operands: &[Self]) -> Self {
        let exact = match (op, operands) {
            (Op::Const(constant), _) => Self::point(constant.to_i64()),
            (Op::Unary(Unary::Neg), &[a]) => a * Self::point(-1),
            (Op::Unary(Unary::Abs), &[a]) => Self { low: 0, high: a.magnitude() },
            (Op::Unary(Unary::TrailingZeros), _) => Self { low: 0, high: 32 },
            (Op::Select, &[_, a, b]) => a.hull(b),
            (&Op::Binary(op), &[a, b]) => Self::of_binary(op, a, b),
            _ => Self::ANY,
        };
        let wraps = exact.hull(Self::ANY) != Self::ANY;
        if wraps { Self::ANY } else { exact }
    }

    fn of_binary(op: Binary, a: Self, b: Self) -> Self {
        let ends = |low, high| Self { low, high };
        match (op, b.single()) {
            (Binary::Add, _) => a + b,
            (Binary::Sub, _) => a + b * Self::point(-1),
            (Binary::Mul, _) => a * b,
            (Binary::Min, _) => ends(a.low.min(b.low), a.high.min(b.high)),
            (Binary::Max, _) => ends(a.low.max(b.low), a.high.max(b.high)),
            (Binary::Div, Some(divisor @ 1..)) => ends(a.low / divisor, a.high / divisor),
            (Binary::Shr, Some(count @ 0..32)) => ends(a.low >> count, a.high >> count),
            (Binary::And, _) if a.low >= 0 && b.low >= 0 => ends(0, a.high.min(b.high)),
            (Binary::And, _) if b.low >= 0 => ends(0, b.high),
            (Binary::Rem, _) => {
                let most = (b.magnitude() - 1).max(0);
                ends(a.low.clamp(-most, 0), a.high.clamp(0, most))
            }
            _ => Self::ANY,
        }
    }
}

impl Add for Interval {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { low: self.low + other.low, high: self.high + other.high }
    }
}

impl Mul for Interval {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let times = |factor| Self::point(self.low * factor).hull(Self::point(self.high * factor));
        times(other.low).hull(times(other.high))
    }
}

/// The interval of every value of a task.
pub struct Ranges(Vec<Interval>);

impl Ranges {
    pub fn of(task: &Task) -> Self {
        let mut ranges = vec![Interval::ANY; task.types.len()];
        for (index, &axis) in task.body.params.iter().zip(&task.domain) {
            ranges[index.index()] = Interval::of_axis(axis);
        }
        task.body.walk(&mut |stmt| {
            let operands: Vec<_> =
                stmt.operands.iter().map(|value| ranges[value.index()]).collect();
            if stmt.op == Op::Loop {
                let counter = stmt.blocks[0].params[0];
                ranges[counter.index()] = Interval::counting(Interval::point(0), operands[0]);
            } else if stmt.op.is_arithmetic() && task.ty(stmt.result()) == Type::I32 {
                ranges[stmt.result().index()] = Interval::of_result(&stmt.op, &operands);
            }
        });
        Self(ranges)
    }

    pub fn get(&self, value: Value) -> Interval {
        self.0[value.index()]
    }

    /// Whether `index` is sure to be a coordinate of `extent`.
    pub fn is_within(&self, index: Value, extent: Extent) -> bool {
        let (range, coordinates) = (self.get(index), extent.coordinates());
        range.low >= coordinates.start.into() && range.high < coordinates.end.into()
    }
}
