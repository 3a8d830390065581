//! Gives the minimum or the maximum of a long loop a derivative that needs none of its partial results. The
//! adjoint would otherwise replay the loop from checkpoints, on one thread for each result.
//!
//! The extremum has the derivative of the mean of the terms that equal it, and that mean is a plain sum.
//!
//! ```text
//! m = loop k from a: max(m, x[k])   =>   top = stop_gradient(loop k from a: max(m, x[k]))
//!                                        sum, ties = over a and each x[k] that equals top
//!                                        m = top, with the derivative of sum / ties
//! ```

use rustc_hash::FxHashMap;

use super::activity::Activity;
use crate::{
    analysis::{Nests, ReductionNest, partial_results},
    ir::{
        Binary, Builder, ComponentSet, Constant, Copier, Op, Reduction, Stmt, Task, Type, Unary,
        Value, Values, Variable, edited,
    },
    opt::{clean_up, remove_variables},
};

pub fn share_long_extrema(task: &mut Task, active: &[ComponentSet]) {
    let Some((nests, Ok(activity))) =
        Nests::of(task).map(|nests| (nests, Activity::of_task(task, active)))
    else {
        return;
    };
    let is_active = |nest: &ReductionNest| {
        nest.outermost.stmt.results.iter().any(|&result| activity.value(result))
    };
    let found = nests.reduction_nests().filter(is_active);
    let found = Vec::from_iter(
        found.filter_map(|nest| Some((nest.outermost.stmt, terms_of(task, &nest)?))),
    );
    if found.is_empty() {
        return;
    }
    let edit = |c: &mut Copier, stmt: &Stmt| {
        c.copy(stmt);
        for (_, terms) in found.iter().filter(|(nest, _)| std::ptr::eq(*nest, stmt)) {
            share(c, stmt, terms);
        }
    };
    *task = edited(task, &edit);
    remove_variables(task);
    clean_up(task);
}

/// By the value that a `min` or a `max` gives: the number of the nest's result, and the term that it takes in.
type Terms = FxHashMap<Value, (usize, Value)>;

/// `None` unless the nest has no effect, and gives only extrema of floats whose ties are shared.
fn terms_of(task: &Task, nest: &ReductionNest) -> Option<Terms> {
    let (body, mut terms) = (&nest.outermost.stmt.blocks[0], Terms::default());
    let mut suits = body.written().is_empty() && !body.any(|stmt| stmt.op.needs_workgroup());
    for (k, &how) in nest.reductions.iter().enumerate() {
        let partial = partial_results(body, k + 1, how);
        suits &= how != Reduction::Add && task.ty(body.params[k + 1]).is_float();
        body.walk(&mut |stmt| {
            // With two partial results to choose from, a branch could drop a term that has been taken in.
            suits &= stmt.op != Op::If
                || stmt.captures().iter().filter(|value| partial.contains(value)).count() <= 1;
            if stmt.blocks.is_empty() && stmt.results.iter().any(|result| partial.contains(result))
            {
                suits &= stmt.op == Op::Binary(how.operation());
                let term = stmt.operands.iter().find(|operand| !partial.contains(operand));
                terms.extend(term.map(|&term| (stmt.result(), (k, term))));
            }
        });
    }
    (suits && !terms.is_empty()).then_some(terms)
}

/// Follows the copy of a nest with the sums, and binds its results anew.
fn share(c: &mut Copier, nest: &Stmt, terms: &Terms) {
    let extrema = Values::from_iter(
        c.map.all(&nest.results).into_iter().map(|value| c.b.unary(Unary::StopGradient, value)),
    );
    let declare = |b: &mut Builder, ty| {
        let (variable, zero) = (b.variable(ty), b.constant(Constant::from_i64(ty, 0)));
        b.set(variable, zero);
        variable
    };
    let totals = Vec::from_iter(
        extrema.iter().map(|&extremum| [c.b.ty(extremum), Type::I32].map(|ty| declare(c.b, ty))),
    );
    let take_in = |b: &mut Builder, k: usize, term: Value| {
        let (ties, zero) = (b.binary(Binary::Eq, term, extrema[k]), b.number(0.0, term));
        for (total, part) in
            totals[k].into_iter().zip([b.select(ties, term, zero), b.cast(ties, Type::I32)])
        {
            add_to(b, total, part);
        }
    };
    (0..extrema.len()).for_each(|k| take_in(c.b, k, c.map.get(nest.operands[k + 1])));
    let edit = |c: &mut Copier, stmt: &Stmt| {
        c.copy_if_pure(stmt);
        if let Some(&(k, term)) = stmt.results.first().and_then(|result| terms.get(result)) {
            take_in(c.b, k, c.map.get(term));
        }
    };
    Copier::new(c.b, c.map.clone(), &edit).copy(nest);

    for ((&result, extremum), [sum, ties]) in nest.results.iter().zip(extrema).zip(totals) {
        let (ty, b) = (c.b.ty(extremum), &mut *c.b);
        // Nothing ties with a NaN.
        let (sum, ties) = (b.get(sum), b.get(ties));
        let ties = b.binary_with(Binary::Max, ties, 1);
        let (ties, one) = (b.cast(ties, ty), b.number(1.0, sum));
        let weight = b.binary(Binary::Div, one, ties);
        let (change, shared) = (b.fresh(ty), b.fresh(ty));
        b.open();
        let tangent = b.binary(Binary::Mul, weight, change);
        let rule = b.close(Values::from_slice(&[change]), Values::from_slice(&[tangent]));
        b.nest(Op::Custom, &[extremum, sum], vec![rule], Values::from_slice(&[shared]));
        c.map.bind(&[result], &[shared]);
    }
}

fn add_to(b: &mut Builder, total: Variable, term: Value) {
    let so_far = b.get(total);
    let sum = b.binary(Binary::Add, so_far, term);
    b.set(total, sum);
}
