//! Accumulates into a temporary of a wider type, and rounds to the field's type once, after the launch.
//! Otherwise a sum would depend on the order of its terms, and lose the small ones once it is large.
//!
//! An `f32` sum that `analysis::long_sums` has selected uses `f64`. A compact component, such as a half or a
//! fixed-point number, uses the type that kernels see. Two helper tasks copy the cells that the launch can reach
//! in and back. The copy back fails if a fixed-point sum is out of range.
//!
//! ```text
//! parallel i: w[k[i]] += t   =>   parallel j: wide[j] = f64(w[j])
//!                                 parallel i: wide[k[i]] += f64(t)
//!                                 parallel j: w[j] = f32(wide[j])
//! ```

use std::sync::Arc;

use super::Reach;
use crate::ir::{
    AccessKind, Arrangement, Axis, Binary, Builder, Component, ComponentSet, Failure, Layout, Op,
    Source, Task, Type, Unary, Value, Values, rewrite,
};

/// Saturation has no slope, and an adjoint could not tell afterwards which sums had met it.
const OVERFLOW: &str = "the terms that iterations add to an element of a fixed-point field come to \
                        {}, which is outside the range of its format";

/// The two tasks around one whose slot has been widened. Each copies from its first slot to its second.
pub struct Widened {
    pub slot: usize,
    pub copy_in: Task,
    pub copy_back: Task,
    /// Present if their bounds are arguments, and not constants.
    pub reach: Option<Reach>,
}

/// Widens each slot that has `long` components, or in whose compact components the task accumulates.
pub fn widen_sums(task: &mut Task, long: &[ComponentSet]) -> Vec<Widened> {
    long.iter().enumerate().filter_map(|(slot, &long)| widen(task, slot, long)).collect()
}

fn widen(task: &mut Task, slot: usize, long: ComponentSet) -> Option<Widened> {
    let (mut used, mut written, mut first) = (ComponentSet::EMPTY, ComponentSet::EMPTY, None);
    task.body.walk(&mut |stmt| {
        let Some((component, touch)) = stmt.op.access().filter(|(c, _)| c.slot == slot) else {
            return;
        };
        used.insert(component.index);
        written = written.union(stmt.op.written().map(|c| c.index).into_iter().collect());
        let is_narrow = task.format(component).is_some() || long.contains(component.index);
        if !matches!(touch, AccessKind::Load | AccessKind::Store) && is_narrow {
            first.get_or_insert(stmt.source);
        }
    });
    let source = first?;
    task.bound_cells().filter(|cell| cell.slot == slot).for_each(|cell| used.insert(cell.index));
    let (own, wide) = (task.layout(slot).clone(), widen_layout(task.layout(slot), long));
    task.slots[slot].layout = wide.clone();
    rewrite(task, |b, stmt| match stmt.op {
        Op::Accumulate(to, _) if to.slot == slot && long.contains(to.index) => {
            let term = b.cast(stmt.value(), Type::F64);
            b.write(stmt.op.clone(), stmt.indices(), term);
            Values::new()
        }
        _ => b.push(stmt),
    });
    let (domain, reach) = Reach::of(task, slot);
    Some(Widened {
        slot,
        copy_in: copy([&own, &wide], used, domain.clone(), source),
        copy_back: copy([&wide, &own], written, domain, source),
        reach,
    })
}

/// The same cells without formats, and with an `f64` for each of the `long` components.
fn widen_layout(layout: &Arc<Layout>, long: ComponentSet) -> Arc<Layout> {
    if long == ComponentSet::EMPTY {
        return layout.plain();
    }
    let types = layout.types().iter().enumerate();
    let types = types.map(|(k, &ty)| if long.contains(k) { Type::F64 } else { ty }).collect();
    // The components of a tiled layout must all have one type.
    let arrangement = match layout.arrangement() {
        Arrangement::Tiled => Arrangement::Interleaved,
        other => other,
    };
    Arc::new(Layout::new(layout.axes().to_vec(), types, arrangement))
}

/// From the first layout to the second.
fn copy(
    layouts: [&Arc<Layout>; 2],
    components: ComponentSet,
    domain: Vec<Axis>,
    source: Source,
) -> Task {
    let (mut task, mut b) = (Task::default(), Builder::new(Vec::new()));
    let [from, to] = layouts.map(|layout| task.add_slot(layout.clone()));
    task.domain = domain;
    let indices: Values = task.domain.iter().map(|_| b.fresh(Type::I32)).collect();
    b.source = source;
    for (index, &ty) in layouts[0].types().iter().enumerate() {
        if components.contains(index) {
            let value = b.load(Component { slot: from, index }, &indices, ty);
            let wanted = layouts[1].types()[index];
            let value = if wanted == ty { value } else { b.cast(value, wanted) };
            refuse_overflow(&mut b, value, layouts[1], index);
            b.write(Op::Store(Component { slot: to, index }), &indices, value);
        }
    }
    b.finish(&mut task, indices);
    task
}

fn refuse_overflow(b: &mut Builder, sum: Value, layout: &Layout, component: usize) {
    let Some(format) = layout.format(component) else { return };
    let Some(steps) = format.steps() else { return };
    let rounded = b.emit(Op::Quantise(format), &[sum], b.ty(sum));
    let error = b.binary(Binary::Sub, sum, rounded);
    let error = b.unary(Unary::Abs, error);
    let fits = b.binary_with(Binary::Le, error, steps.step);
    b.assert(fits, Failure::Message(OVERFLOW.into()), &[sum]);
}
