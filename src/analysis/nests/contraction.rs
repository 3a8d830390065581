//! Recognises a *contraction*: a nest that sums products, in which one factor is the same along some axes of
//! the domain and the other along others. A matrix product is one, and so is a convolution.
//!
//! ```text
//! parallel b, i, j:                                   rows: i    columns: j    batch: b
//!   s = loop k from 0 { s + f(a[b, i, k]) * w[k, j] }    operands: f(a[b, i, k]) and w[k, j]
//! ```
//!
//! The *side* of the rows is that of the operands which do not depend on the columns, and the other way round.

use super::{AxisSet, Guard, Nests, Placed, ReductionNest};
use crate::ir::{Binary, Block, Op, Reduction, Stmt, Type, Unary, Value};

/// With fewer rows or columns, an operand is not used often enough to be worth keeping.
const LEAST_REUSE: usize = 8;
const MAX_PRODUCTS: usize = 16;

/// The arrays have the side of the rows first.
pub struct Contraction<'n, 'a> {
    pub nest: &'n ReductionNest<'n, 'a>,
    pub ty: Type,
    /// The rows and the columns, of which the last axis of the domain is one.
    pub axes: [AxisSet; 2],
    pub operands: [Vec<Value>; 2],
    pub products: Vec<Product<'a>>,
    /// The branches that the products stand in. Each depends on one side at most.
    pub guards: Vec<Guard>,
}

pub struct Product<'a> {
    pub stmt: &'a Stmt,
    /// The number of the result that it is a term of.
    pub sum: usize,
    /// The number of an operand on each side.
    pub factors: [usize; 2],
    pub is_negated: bool,
}

struct Term<'a> {
    stmt: &'a Stmt,
    sum: usize,
    factors: [Value; 2],
    is_negated: bool,
    guards: Vec<Guard>,
}

impl<'a> Nests<'a> {
    pub fn contraction<'n>(&self, nest: &'n ReductionNest<'n, 'a>) -> Option<Contraction<'n, 'a>> {
        let (stmt, mut terms) = (nest.outermost.stmt, Vec::new());
        let ty = self.task.ty(*stmt.results.first()?);
        let is_plain = ty.is_float()
            && stmt.results.iter().all(|&result| self.task.ty(result) == ty)
            && nest.reductions.iter().all(|&how| how == Reduction::Add)
            && stmt.blocks[0].written().is_empty();
        for (sum, &next) in stmt.blocks[0].yields[1..].iter().enumerate().filter(|_| is_plain) {
            let mut finder =
                TermFinder { nests: self, loops: nest.loops, sum, terms: &mut terms, arm: None };
            finder.collect(next, false, &nest.outermost.guards)?;
        }
        let (first, last_axis) = (terms.first()?, self.domain() ^ self.domain() >> 1);
        let [a, b] = first.factors.map(|factor| self.dependence(&[factor]) & self.domain());
        let axes = if b & !a & last_axis != 0 { [a & !b, b & !a] } else { [b & !a, a & !b] };
        let guards = first.guards.clone();
        if axes[1] & last_axis == 0
            || axes.iter().any(|&axes| self.size(axes) < LEAST_REUSE)
            || terms.iter().any(|term| term.guards != guards)
        {
            return None;
        }

        let (operands, products) = Default::default();
        let mut found = Contraction { nest, ty, axes, operands, products, guards };
        for Term { stmt, sum, factors: [a, b], is_negated, .. } in terms {
            let fits =
                |pair: &[Value; 2]| (0..2).all(|side| found.is_on(self, side, &[pair[side]]));
            let pair = [[a, b], [b, a]].into_iter().find(fits)?;
            let factors = [0, 1].map(|side| number_in(&mut found.operands[side], pair[side]));
            found.products.push(Product { stmt, sum, factors, is_negated });
        }
        (found.has_separate_sides(self) && self.can_run_first(found.nest.outermost))
            .then_some(found)
    }
}

impl Contraction<'_, '_> {
    /// Whether the values can be computed without knowing the other side's indices.
    pub fn is_on(&self, nests: &Nests, side: usize, values: &[Value]) -> bool {
        nests.dependence(values) & self.axes[1 - side] == 0
    }

    fn sees_all_guards(&self, nests: &Nests, side: usize) -> bool {
        self.guards.iter().all(|&(condition, _)| self.is_on(nests, side, &[condition]))
    }

    /// Whether each operand, condition and check in the nest can be computed on one side alone.
    fn has_separate_sides(&self, nests: &Nests) -> bool {
        let conditions = Vec::from_iter(self.guards.iter().map(|guard| guard.0));
        let mut asserts = nests.placed.iter().filter(|placed| {
            placed.loops & self.nest.loops != 0 && matches!(placed.stmt.op, Op::Assert(_))
        });
        let is_separate = |side: usize| {
            let own = conditions.iter().copied().filter(|&c| self.is_on(nests, side, &[c]));
            let values = Vec::from_iter(own.chain(self.operands[side].iter().copied()));
            let slice = nests.slice(&values, |_, _| false);
            !slice.is_carried
                && (self.sees_all_guards(nests, side) || nests.is_speculatable(&values))
                && !slice.any(|stmt| stmt.op == Op::Loop)
        };
        let has_other_loop = self.nest.innermost.blocks[0].any(|stmt| stmt.op == Op::Loop);
        conditions.iter().all(|&c| (0..2).any(|side| self.is_on(nests, side, &[c])))
            && !has_other_loop
            && (0..2).all(is_separate)
            && asserts.all(|placed| (0..2).any(|side| self.can_check(nests, side, placed)))
    }

    /// Whether a side can make an assert of the nest.
    pub fn can_check(&self, nests: &Nests, side: usize, assert: &Placed) -> bool {
        let values = assert.inputs();
        self.is_on(nests, side, &values)
            && !nests.slice(&values, |_, _| false).any(|stmt| stmt.op == Op::Loop)
    }
}

fn number_in(values: &mut Vec<Value>, value: Value) -> usize {
    values.iter().position(|&known| known == value).unwrap_or_else(|| {
        values.push(value);
        values.len() - 1
    })
}

struct TermFinder<'f, 'a> {
    nests: &'f Nests<'a>,
    loops: AxisSet,
    sum: usize,
    terms: &'f mut Vec<Term<'a>>,
    /// The innermost that is being searched.
    arm: Option<&'a Block>,
}

impl TermFinder<'_, '_> {
    /// `None` unless the value is a sum of products and of what the loops carry.
    fn collect(&mut self, value: Value, is_negated: bool, guards: &[Guard]) -> Option<()> {
        let Some(stmt) = self.nests.definition(value) else { return Some(()) };
        let k = stmt.results.iter().position(|&result| result == value)?;
        match (&stmt.op, &stmt.operands[..]) {
            (Op::Const(constant), _) => (constant.to_f64() == 0.0).then_some(()),
            // A term from before a branch is computed whether the branch takes it or not.
            _ if self.arm.is_some_and(|arm| !arm.any(|own| std::ptr::eq(own, stmt))) => None,
            _ if !self.nests.is_in_loop(value) || self.terms.len() >= MAX_PRODUCTS => None,
            (Op::Unary(Unary::Neg), &[a]) => self.collect(a, !is_negated, guards),
            (&Op::Binary(op @ (Binary::Add | Binary::Sub)), &[a, b]) => {
                self.collect(b, is_negated ^ (op == Binary::Sub), guards)?;
                self.collect(a, is_negated, guards)
            }
            (Op::Binary(Binary::Mul) | Op::Fma, &[a, b, ref rest @ ..]) => {
                let (sum, guards) = (self.sum, guards.to_vec());
                self.terms.push(Term {
                    stmt,
                    sum,
                    factors: [a, b],
                    is_negated,
                    guards: guards.clone(),
                });
                rest.iter().try_for_each(|&addend| self.collect(addend, is_negated, &guards))
            }
            (Op::If, &[condition]) => {
                stmt.blocks.iter().zip([true, false]).try_for_each(|(arm, holds)| {
                    let guards = [guards, &[(condition, holds)]].concat();
                    let outer = self.arm.replace(arm);
                    self.collect(arm.yields[k], is_negated, &guards)?;
                    self.arm = outer;
                    Some(())
                })
            }
            (Op::Loop, operands) if self.nests.is_loop_of(stmt, self.loops) => {
                self.collect(stmt.blocks[0].yields[k + 1], is_negated, guards)?;
                self.collect(operands[k + 1], is_negated, guards)
            }
            _ => None,
        }
    }
}
