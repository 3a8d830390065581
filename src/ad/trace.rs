//! Makes a task fail when it writes an infinity or a NaN, with the line that first computed one. Each float
//! is followed by the number of the line to blame if it is not finite.
//!
//! ```text
//! a = x[i]      // line 4    =>   a = x[i]; r = sqrt(a); y[i] = r
//! y[i] = sqrt(a) // line 5        assert is_finite(r), line = if is_finite(a) { 5 } else { 4 }
//! ```

use rustc_hash::FxHashMap;

use crate::{
    ir::{
        Binary, Builder, ComponentSet, Failure, Op, Source, Task, Type, Value, Variable, prepend,
        rewrite,
    },
    opt::{clean_up, remove_variables},
};

/// Makes the task fail when it writes a value that is not finite to an `active` component. Each
/// float is followed by the number of the line to blame if it is not finite.
pub fn trace_non_finite(task: &mut Task, active: &[ComponentSet]) {
    let mut lines: Vec<Source> = Vec::new();
    task.body
        .walk(&mut |stmt| lines.extend((!lines.contains(&stmt.source)).then_some(stmt.source)));
    // Values that pass through the ends of a block fall back on the latest blame.
    let latest = Variable(task.types.len() as u32);
    task.types.push(Type::I32);
    let mut blames = FxHashMap::<Value, Value>::default();
    // A value in a log may belong to an arm of a selection that was not taken.
    let is_log = Vec::from_iter(task.slots.iter().map(|slot| slot.is_log));

    rewrite(task, |b, stmt| {
        if stmt.op == Op::Custom {
            return stmt.operands[..stmt.results.len()].into();
        }
        let blame =
            |b: &mut Builder, value| blames.get(&value).copied().unwrap_or_else(|| b.get(latest));
        let results = b.push(stmt.clone());
        if let Some(component) = stmt.op.written()
            && !is_log[component.slot]
            && active[component.slot].contains(component.index)
        {
            let (culprit, finite) = (blame(b, stmt.value()), b.is_finite(stmt.value()));
            let is_meant = b.binary_with(Binary::Lt, culprit, 0);
            let fine = b.binary(Binary::Or, finite, is_meant);
            b.assert(fine, Failure::NotFinite(lines.clone()), &[culprit]);
        }
        let Some(&result) =
            results.first().filter(|&&r| stmt.blocks.is_empty() && b.ty(r).is_float())
        else {
            return results;
        };
        let line = lines.iter().position(|&line| line == stmt.source).unwrap_or_default();
        // A constant infinity is meant, as the start of a search for a minimum is.
        let mut culprit = b.int(if matches!(stmt.op, Op::Const(_)) { -1 } else { line as i32 });
        if let (Op::Select, &[condition, then, otherwise]) = (&stmt.op, &stmt.operands[..]) {
            let (then, otherwise) = (blame(b, then), blame(b, otherwise));
            culprit = b.select(condition, then, otherwise);
        } else {
            for &operand in stmt.operands.iter().rev() {
                if b.ty(operand).is_float() {
                    let (finite, inherited) = (b.is_finite(operand), blame(b, operand));
                    let is_meant = b.binary_with(Binary::Lt, inherited, 0);
                    let blameless = b.binary(Binary::Or, finite, is_meant);
                    culprit = b.select(blameless, culprit, inherited);
                }
            }
        }
        let (finite, before) = (b.is_finite(result), b.get(latest));
        let after = b.select(finite, before, culprit);
        b.set(latest, after);
        blames.insert(result, culprit);
        results
    });
    prepend(task, |b| {
        let nobody = b.int(-1);
        b.set(latest, nobody);
    });
    remove_variables(task);
    clean_up(task);
}
