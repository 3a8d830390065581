//! Readies the atomic minima, maxima and `fetch_add`s of values with a derivative.
//!
//! A minimum or maximum stays as it is if helper tasks can find its winners (`lower::extrema`); forward and
//! reverse mode then weigh each term by its `Op::Share`. Any other such update becomes a plain load and
//! store, which is quicker where the element is the iteration's own. If it is not, the task becomes serial.
//!
//! ```text
//! parallel i: atomic_max(m[i], x[i])      =>   parallel i: m[i] = max(m[i], x[i])
//! parallel i: y[i] = fetch_add(s[], x[i])   =>   loop i: y[i] = s[]; s[] = y[i] + x[i]
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::{Access, Accesses, Variance, Variances, WriteIndependence},
    ir::{
        AccessKind, Binary, Builder, Component, ComponentSet, Constant, Op, Reduction, SerialCause,
        Task, Type, Value, Values, Variable, prepend, rewrite,
    },
    opt::{optimise, remove_variables, serialise},
};

const FETCH: &str = "iterations `fetch_add` to one float, which has a derivative";
const EXTREMUM: &str = "this minimum or maximum has a derivative, and its terms depend on what the loop \
                        has written, or its element is also used in another way";

fn is_ordered(touch: AccessKind) -> bool {
    use {AccessKind::*, Reduction::*};
    matches!(touch, Accumulate(Min | Max) | FetchAdd)
}

/// Leaves no `fetch_add` on an `active` component, and only minima and maxima that can have shares.
pub fn fix_order(task: &mut Task, active: &[ComponentSet]) {
    let is_active = |of: Component| active[of.slot].contains(of.index);
    let is_update = |op: &Op| op.access().is_some_and(|(of, how)| is_active(of) && is_ordered(how));
    if !task.body.any(|stmt| is_update(&stmt.op)) {
        return;
    }
    let (shared, cause) = plan(task, is_active);
    let (mut ties, mut variables) = (FxHashMap::default(), Vec::new());
    let mut has_changed = false;
    rewrite(task, |builder, stmt| {
        let (component, op) = match stmt.op {
            Op::Accumulate(to, how) if is_update(&stmt.op) && !shared.contains(&to) => {
                (to, how.operation())
            }
            Op::FetchAdd(to) if is_active(to) => (to, Binary::Add),
            _ => return builder.push(stmt),
        };
        has_changed = true;
        let (at, value) = (stmt.indices(), stmt.value());
        let old = builder.load(component, at, builder.ty(value));
        let new = if op == Binary::Add {
            builder.binary(op, old, value)
        } else {
            let ties = ties.entry((component, Values::from_slice(at)));
            ties.or_insert_with(|| Ties::new(builder, at, &mut variables)).reduce(
                builder,
                op,
                at,
                [old, value],
            )
        };
        builder.write(Op::Store(component), at, new);
        stmt.results.iter().map(|_| old).collect::<Values>()
    });
    if !has_changed {
        return;
    }
    if let Some(cause) = cause {
        serialise(task, cause);
    }
    prepend(task, |builder| {
        for (variable, ty) in variables {
            let zero = builder.constant(Constant::from_i64(ty, 0));
            builder.set(variable, zero);
        }
    });
    remove_variables(task);
    optimise(task);
}

/// The components whose updates get shares, and why the task must become serial, if it must.
fn plan(
    task: &Task,
    is_active: impl Fn(Component) -> bool,
) -> (FxHashSet<Component>, Option<SerialCause>) {
    let (accesses, variances) = (Accesses::of(task), Variances::of(task));
    let known = WriteIndependence::of(task, &accesses);
    let with_tickets = known.with_tickets(task, &accesses).ok().filter(|_| !task.domain.is_empty());
    let known = with_tickets.map_or(known, |(known, _)| known);
    let mut shared = FxHashSet::default();
    for group in accesses.groups().filter(|group| is_active(group[0].component)) {
        let updates: Vec<_> = group.iter().filter(|access| is_ordered(access.touch)).collect();
        let is_private = updates.iter().all(|update| accesses.is_exclusive(update));
        // `Ties` follows one element for each tuple of indices.
        let has_one_name = |a: &&Access| {
            a.indices.iter().all(|&index| variances.get(index) < Variance::PerPass)
                && updates.iter().all(|b| a.indices == b.indices || !accesses.can_coincide(a, b))
        };
        let lacks_share = |a: &&&Access| {
            a.touch == AccessKind::FetchAdd
                || !known.updates[a.number]
                || group.iter().any(|b| b.touch != a.touch && accesses.can_coincide(a, b))
        };
        match updates.iter().find(lacks_share) {
            _ if is_private && updates.iter().all(has_one_name) => {}
            None => _ = shared.insert(group[0].component),
            Some(_) if is_private => {}
            Some(update) => {
                let reason = if update.touch == AccessKind::FetchAdd { FETCH } else { EXTREMUM };
                return (FxHashSet::default(), Some(SerialCause { at: update.source, reason }));
            }
        }
    }
    (shared, None)
}

/// Counts the values that have tied with the element that a reduction updated last. If each new one
/// just took half of the derivative, the last two of a uniform field would have three quarters.
struct Ties {
    count: Variable,
    element: Vec<Variable>,
}

impl Ties {
    /// Adds its variables, which must start at zero, to `variables`.
    fn new(b: &mut Builder, at: &[Value], variables: &mut Vec<(Variable, Type)>) -> Self {
        let mut declare = |b: &mut Builder, ty| {
            let variable = b.variable(ty);
            variables.push((variable, ty));
            variable
        };
        let element = at.iter().map(|&index| declare(b, b.ty(index))).collect();
        Self { count: declare(b, Type::I32), element }
    }

    /// The minimum or the maximum. At a tie it is a weighted mean, which keeps all shares equal.
    fn reduce(&self, b: &mut Builder, op: Binary, at: &[Value], [old, new]: [Value; 2]) -> Value {
        let (mut count, zero) = (b.get(self.count), b.int(0));
        for (&variable, &index) in self.element.iter().zip(at) {
            let last = b.get(variable);
            let is_same = b.binary(Binary::Eq, last, index);
            count = b.select(is_same, count, zero);
            b.set(variable, index);
        }
        let best = b.binary(op, old, new);
        let [old_is_best, new_is_best] = [old, new].map(|x| b.binary(Binary::Eq, x, best));
        let both_are_best = b.binary(Binary::And, old_is_best, new_is_best);
        let is_finite = b.is_finite(best);
        let is_tie = b.binary(Binary::And, both_are_best, is_finite);

        let raised = b.binary_with(Binary::Add, count, 1);
        let kept = b.select(old_is_best, count, zero);
        let next = b.select(is_tie, raised, kept);
        b.set(self.count, next);

        let parties = b.binary_with(Binary::Add, count, 2);
        let parties = b.cast(parties, b.ty(old));
        // Unless a selection hides it, a product is fused into the difference, which is then not zero.
        let nothing = b.number(0.0, old);
        let [tied_old, tied_new] = [old, new].map(|x| b.select(is_tie, x, nothing));
        let gap = b.binary(Binary::Sub, tied_new, tied_old);
        let step = b.binary(Binary::Div, gap, parties);
        let mean = b.binary(Binary::Add, tied_old, step);
        b.select(is_tie, mean, best)
    }
}
