//! Indices as linear forms, and what the difference of two of them can be.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    range::{Interval, Ranges},
    variance::{Variance, Variances},
    window::Window,
};
use crate::ir::{Binary, Op, Task, Type, Unary, Value};

/// `constant + Σ coefficient * atom`, where an atom is any value that is not such a sum.
#[derive(Clone, Debug, Default)]
pub struct Form {
    pub constant: i128,
    pub terms: SmallVec<[(Value, i128); 2]>,
}

impl Form {
    pub fn constant(constant: i128) -> Self {
        Self { constant, ..Self::default() }
    }

    pub fn coefficient(&self, atom: Value) -> i128 {
        self.terms.iter().find(|term| term.0 == atom).map_or(0, |term| term.1)
    }

    /// `self + factor * other`, unless a coefficient leaves the range of `i32`, and so wraps.
    pub fn plus(mut self, factor: i128, other: &Self) -> Option<Self> {
        self.constant += factor * other.constant;
        for &(atom, coefficient) in &other.terms {
            let sum = self.coefficient(atom) + factor * coefficient;
            self.terms.retain(|term| term.0 != atom);
            self.terms.extend((sum != 0).then_some((atom, sum)));
        }
        let fits = |number| Interval::ANY.contains(number);
        (fits(self.constant) && self.terms.iter().all(|term| fits(term.1))).then_some(self)
    }
}

/// One index minus another: `rest + Σ coefficient * (distance of the iterations along an axis)`.
pub struct Difference {
    pub distances: SmallVec<[(usize, i128); 2]>,
    pub rest: Interval,
    /// No choice of the terms makes up for the constant, as in `2i + 1` against `2j`.
    pub indivisible: bool,
}

pub struct Forms {
    forms: FxHashMap<Value, Form>,
    /// The dividend, which does not wrap, and the constant divisor of each quotient.
    quotients: FxHashMap<Value, (Value, i128)>,
    variances: Variances,
    indices: Vec<Value>,
    pub ranges: Ranges,
}

impl Forms {
    pub fn of(task: &Task) -> Self {
        let mut forms = Self {
            forms: FxHashMap::default(),
            quotients: FxHashMap::default(),
            variances: Variances::of(task),
            indices: task.body.params.to_vec(),
            ranges: Ranges::of(task),
        };
        forms.analyse(task);
        forms
    }

    fn analyse(&mut self, task: &Task) {
        task.body.walk(&mut |stmt| {
            if stmt.op.is_arithmetic()
                && task.ty(stmt.result()) == Type::I32
                && let Some(form) = self.combine(&stmt.op, &stmt.operands)
            {
                self.forms.insert(stmt.result(), form);
            }
            if let (Op::Binary(Binary::Div), &[dividend, by]) = (&stmt.op, &stmt.operands[..])
                && let Some(by @ 1..) = self.ranges.get(by).single()
                && self.ranges.get(dividend) != Interval::ANY
            {
                self.quotients.insert(stmt.result(), (dividend, by));
            }
        });
    }

    fn combine(&self, op: &Op, operands: &[Value]) -> Option<Form> {
        let form = |k: usize| self.form(operands[k]);
        match op {
            Op::Const(constant) => Some(Form::constant(constant.to_i64().into())),
            Op::Unary(Unary::Neg) => Form::default().plus(-1, &form(0)),
            Op::Binary(Binary::Add) => form(0).plus(1, &form(1)),
            Op::Binary(Binary::Sub) => form(0).plus(-1, &form(1)),
            Op::Binary(Binary::Mul) if form(1).terms.is_empty() => {
                // Two products that are known to be able to differ by 2³² can be the same index.
                let range = self.ranges.get(operands[0]);
                if range.magnitude() < 1 << 30
                    && (range.high - range.low) * form(1).constant.abs() >= 1 << 32
                {
                    return None;
                }
                Form::default().plus(form(1).constant, &form(0))
            }
            _ => None,
        }
    }

    pub fn form(&self, value: Value) -> Form {
        let atom = || Form { constant: 0, terms: SmallVec::from_slice(&[(value, 1)]) };
        self.forms.get(&value).cloned().unwrap_or_else(atom)
    }

    /// A constant and a step, such that the value is the constant plus a multiple of the step.
    pub fn congruence(&self, value: Value) -> (i128, i128) {
        let Form { constant, terms } = self.form(value);
        (constant, terms.iter().fold(0, |step, term| gcd(step, term.1)))
    }

    pub fn variance(&self, value: Value) -> Variance {
        self.variances.get(value)
    }

    /// `a - b`, where the values that vary no more than `shared` are the same on both sides.
    /// Each is computed by an iteration within its window. For two quotients it is instead a
    /// difference that can be zero whenever they are equal.
    pub fn difference(
        &self,
        [a, b]: [Value; 2],
        windows: [&Window; 2],
        shared: Variance,
    ) -> Difference {
        if let [Some(&(a, by)), Some(&(b, other))] = [a, b].map(|index| self.quotients.get(&index))
            && by == other
        {
            // The quotient zero has dividends of both signs.
            let slack = Interval { low: 2 - 2 * by, high: 2 * by - 2 };
            let Difference { distances, rest, .. } = self.difference([a, b], windows, shared);
            return Difference { distances, rest: rest + slack, indivisible: false };
        }
        let (a, b) = (self.form(a), self.form(b));
        let constant = a.constant - b.constant;
        let (mut distances, mut rest, mut step) = (SmallVec::new(), Interval::point(constant), 0);
        let only_in_b = b.terms.iter().filter(|term| a.coefficient(term.0) == 0);
        for &(atom, _) in a.terms.iter().chain(only_in_b) {
            let (in_a, in_b) = (a.coefficient(atom), b.coefficient(atom));
            let axis = self.indices.iter().position(|&index| index == atom);
            let free = match axis {
                _ if self.variance(atom) <= shared => [in_a - in_b, 0],
                Some(axis) if in_a == in_b => {
                    distances.push((axis, in_a));
                    step = gcd(step, in_a);
                    continue;
                }
                _ => [in_a, -in_b],
            };
            for (coefficient, window) in free.into_iter().zip(windows) {
                let range = axis.map_or(self.ranges.get(atom), |axis| window[axis]);
                rest = rest + range * Interval::point(coefficient);
                step = gcd(step, coefficient);
            }
        }
        Difference { distances, rest, indivisible: step != 0 && constant % step != 0 }
    }
}

pub fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}
