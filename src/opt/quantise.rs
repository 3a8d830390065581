//! Rounds a value explicitly before it is stored to a compact field. Later passes may replace a load by the
//! value that was stored, or recompute it in an adjoint, and must get the bits that memory would give.
//!
//! ```text
//! x[i] = a      =>   q = quantise a to f16
//! y[i] = x[i]        x[i] = q
//!                    y[i] = x[i]
//! ```

use rustc_hash::FxHashSet;

use crate::{
    analysis::{Access, Accesses},
    ir::{
        AccessKind, Binary, Builder, Failure, Format, Op, Reduction, Stmt, Task, Value, Values,
        rewrite,
    },
};

const NAN: &str = "a NaN is stored in a fixed-point field, which has no such value";
const FETCH: &str = "iterations that may meet cannot `fetch_add` to compact floats; store this \
                     field as `f32`, or use `add`";

/// An update of an element that the iteration has to itself becomes a load and a store. Where
/// iterations may meet, updates stay as they are: the engine combines those at full width.
pub fn quantise_writes(task: &mut Task) {
    if task.slots.iter().all(|slot| slot.layout.packing().is_none()) {
        return;
    }
    let (accesses, slots) = (Accesses::of(task), task.slots.clone());
    let is_shared = |group: &&[Access]| {
        let mut updates =
            group.iter().filter(|a| !matches!(a.touch, AccessKind::Load | AccessKind::Store));
        task.format(group[0].component).is_some()
            && updates.any(|update| !accesses.is_exclusive(update))
    };
    let shared: FxHashSet<_> =
        accesses.groups().filter(is_shared).map(|group| group[0].component).collect();
    rewrite(task, |b, stmt| {
        let Some((component, touch)) = stmt.op.access() else { return b.push(stmt) };
        let Some(format) = slots[component.slot].layout.format(component.index) else {
            return b.push(stmt);
        };
        let operation = match touch {
            AccessKind::Store => return with_quantised_value(b, stmt, format),
            _ if shared.contains(&component) => return shared_access(b, stmt, format),
            AccessKind::Load => return b.push(stmt),
            AccessKind::Accumulate(how) => how.operation(),
            AccessKind::FetchAdd => Binary::Add,
        };
        let old = b.load(component, stmt.indices(), b.ty(stmt.value()));
        let new = b.binary(operation, old, stmt.value());
        let new = quantised(b, new, format);
        b.write(Op::Store(component), stmt.indices(), new);
        stmt.results.iter().map(|_| old).collect()
    });
}

fn shared_access(b: &mut Builder, stmt: Stmt, format: Format) -> Values {
    match stmt.op {
        Op::Accumulate(_, Reduction::Add) => return b.push(stmt),
        // The extreme is one of the terms, so each can be rounded. A NaN among them is ignored.
        Op::Accumulate(..) => {
            let (term, is_number) = (stmt.value(), is_number(b, stmt.value()));
            let rounded = b.emit(Op::Quantise(format), &[term], b.ty(term));
            let term = b.select(is_number, rounded, term);
            b.write(stmt.op.clone(), stmt.indices(), term);
            return Values::new();
        }
        Op::FetchAdd(_) if b.ty(stmt.value()).is_float() => {
            let never = b.bool(false);
            b.assert(never, Failure::Message(FETCH.into()), &[]);
        }
        _ => {}
    }
    let seen = b.push(stmt)[0];
    Values::from_slice(&[b.emit(Op::Quantise(format), &[seen], b.ty(seen))])
}

fn with_quantised_value(b: &mut Builder, stmt: Stmt, format: Format) -> Values {
    let value = quantised(b, stmt.value(), format);
    b.write(stmt.op.clone(), stmt.indices(), value);
    Values::new()
}

fn quantised(b: &mut Builder, value: Value, format: Format) -> Value {
    if format.steps().is_some() {
        let is_number = is_number(b, value);
        b.assert(is_number, Failure::Message(NAN.into()), &[]);
    }
    b.emit(Op::Quantise(format), &[value], b.ty(value))
}

fn is_number(b: &mut Builder, value: Value) -> Value {
    b.binary(Binary::Eq, value, value)
}
