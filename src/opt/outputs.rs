//! Turns an update in place into one that reads one buffer and fills another. A tape that needs the old
//! contents can then keep the old buffer, with no copy. An update that leaves out a thin rim copies that.
//!
//! ```text
//! parallel i in 1..31:   =>   parallel i in 0..32:
//!   x[i] = sin(x[i])            new[i] = if 1 <= i < 31 { sin(x[i]) } else { x[i] }
//! ```

use std::ops::Range;

use crate::{
    analysis::{Access, Accesses, Nests},
    ir::{
        AccessKind, Axis, Binary, Bound, Builder, Component, Op, Stmt, Task, Threads, Value,
        Values, rewrite,
    },
};

/// A domain is widened to its field only if that adds at most this share of iterations.
const MAX_RIM: f64 = 0.25;

/// Gives each `wanted` slot that the task updates throughout a second slot, with the same binding, for its
/// writes. An update that leaves out a rim, as a stencil does, is made to copy that.
pub fn separate_outputs(task: &mut Task, is_wanted: impl Fn(usize) -> bool) {
    // The helpers that find shares work in place.
    if !(0..task.slots.len()).any(&is_wanted)
        || task.body.any(|stmt| matches!(stmt.op, Op::Share(..)))
    {
        return;
    }
    let accesses = Accesses::of(task);
    let whole = |slot: usize| {
        let axes = task.layout(slot).axes().iter().zip(iterated_axes(task, slot));
        Vec::from_iter(
            axes.filter(|(_, is_iterated)| *is_iterated).map(|(axis, _)| axis.coordinates()),
        )
    };
    let Some(domain) = task.domain.iter().map(known_range).collect::<Option<Vec<_>>>() else {
        return;
    };
    // No one wants the old contents of a slot that only serves checks.
    let mut slots: Vec<_> = (0..task.slots.len())
        .filter(|&slot| {
            is_wanted(slot)
                && !task.slots[slot].bookkeeping
                && !task.slots[slot].is_log
                && is_updated_cell_by_cell(task, &accesses, slot)
        })
        .collect();
    let mut shapes = slots.iter().map(|&slot| whole(slot));
    let Some(shape) = shapes
        .clone()
        .find(|shape| *shape == domain)
        .or_else(|| shapes.find(|shape| has_thin_rim(shape, &domain)).filter(|_| can_widen(task)))
    else {
        return;
    };
    slots.retain(|&slot| whole(slot) == shape);

    let outputs: Vec<_> = slots.iter().map(|&slot| task.add_mirror(slot, |_| ())).collect();
    let iterated = Vec::from_iter((0..task.slots.len()).map(|slot| iterated_axes(task, slot)));
    let (indices, mut stores) = (task.body.params.clone(), Vec::new());
    let own_cell = |builder: &mut Builder, slot: usize| {
        let mut indices = indices.iter().copied();
        let index = |&is_iterated: &bool| {
            is_iterated.then(|| indices.next()).flatten().unwrap_or_else(|| builder.int(0))
        };
        Values::from_iter(iterated[slot].iter().map(index))
    };
    rewrite(task, |builder, stmt| {
        let Some(component) = stmt.op.written().filter(|component| slots.contains(&component.slot))
        else {
            return builder.push(stmt);
        };
        let mut value = stmt.value();
        if let Op::Accumulate(_, how) = stmt.op {
            let old = builder.load(component, stmt.indices(), builder.ty(value));
            value = builder.binary(how.operation(), old, value);
        }
        stores.push((component, value));
        Values::new()
    });

    let (mut builder, body) =
        (Builder::new(std::mem::take(&mut task.types)), std::mem::take(&mut task.body));
    builder.source = body.stmts.last().map_or(builder.source, |stmt| stmt.source);
    let values = stores.iter().map(|&(_, value)| value).collect();
    let old = |builder: &mut Builder| {
        let load = |&(component, like): &(Component, Value)| {
            let cell = own_cell(builder, component.slot);
            builder.load(component, &cell, builder.ty(like))
        };
        stores.iter().map(load).collect()
    };
    let values = match shape == domain {
        true => inline_all(&mut builder, body.stmts, values),
        false => with_rim(&mut builder, (body.stmts, values), &indices, &domain, old),
    };
    for (&(component, _), value) in stores.iter().zip(values) {
        let slot = outputs[slots.partition_point(|&slot| slot < component.slot)];
        let cell = own_cell(&mut builder, component.slot);
        builder.write(Op::Store(Component { slot, ..component }), &cell, value);
    }
    builder.finish(task, indices.clone());
    task.domain = shape
        .iter()
        .map(|ends| Axis { start: Bound::Const(ends.start), end: Bound::Const(ends.end) })
        .collect();
}

/// Workgroups need their domain as it is. Beside a long nest a copy costs next to nothing, whereas a branch
/// around the nest could keep it from being tiled.
fn can_widen(task: &Task) -> bool {
    Threads::of(task).is_none()
        && Nests::of(task).is_none_or(|nests| nests.reduction_nests().next().is_none())
}

/// Whether the domain would have an axis for each of the slot's. It may leave out those whose only coordinate is zero.
fn iterated_axes(task: &Task, slot: usize) -> Vec<bool> {
    let axes = task.layout(slot).axes();
    axes.iter()
        .map(|axis| axes.len() == task.domain.len() || axis.coordinates() != (0..1))
        .collect()
}

fn known_range(axis: &Axis) -> Option<Range<i32>> {
    match (axis.start, axis.end) {
        (Bound::Const(start), Bound::Const(end)) => Some(start..end),
        _ => None,
    }
}

fn has_thin_rim(shape: &[Range<i32>], domain: &[Range<i32>]) -> bool {
    let cells =
        |ranges: &[Range<i32>]| ranges.iter().map(|range| range.len() as f64).product::<f64>();
    let contains = shape
        .iter()
        .zip(domain)
        .all(|(outer, inner)| outer.start <= inner.start && inner.end <= outer.end);
    contains && cells(shape) <= (1.0 + MAX_RIM) * cells(domain)
}

/// Whether each iteration writes every component of its own cell, once and whatever happens, after
/// all its reads of it.
fn is_updated_cell_by_cell(task: &Task, accesses: &Accesses, slot: usize) -> bool {
    let groups: Vec<_> =
        accesses.groups().filter(|group| group[0].component.slot == slot).collect();
    let is_own_cell = |indices: &[Value]| {
        let (iterated, others): (Vec<_>, Vec<_>) = indices
            .iter()
            .zip(iterated_axes(task, slot))
            .partition(|(_, is_iterated)| *is_iterated);
        iterated.iter().map(|(index, _)| *index).eq(&task.body.params)
            && others.iter().all(|(index, _)| accesses.ranges().get(**index).single() == Some(0))
    };
    let ends_in_one_write = |group: &&[Access]| {
        let (last, earlier) = (&group[group.len() - 1], &group[..group.len() - 1]);
        matches!(last.touch, AccessKind::Store | AccessKind::Accumulate(_))
            && last.path.len() == 1
            && is_own_cell(&last.indices)
            && !earlier.iter().any(Access::writes)
    };
    !task.domain.is_empty()
        && groups.len() == task.layout(slot).types().len()
        && groups.iter().all(ends_in_one_write)
}

fn inline_all(builder: &mut Builder, stmts: Vec<Stmt>, values: Values) -> Values {
    stmts.into_iter().for_each(|stmt| drop(builder.push(stmt)));
    values
}

/// The values of the body inside `domain`, and the `old` contents outside it.
fn with_rim(
    builder: &mut Builder,
    (stmts, values): (Vec<Stmt>, Values),
    indices: &[Value],
    domain: &[Range<i32>],
    old: impl FnOnce(&mut Builder) -> Values,
) -> Values {
    let mut is_inside = builder.bool(true);
    for (&index, ends) in indices.iter().zip(domain) {
        let start = builder.int(ends.start);
        for holds in [
            builder.binary(Binary::Le, start, index),
            builder.binary_with(Binary::Lt, index, ends.end),
        ] {
            is_inside = builder.binary(Binary::And, is_inside, holds);
        }
    }
    builder.open();
    let values = inline_all(builder, stmts, values);
    let inside = builder.close(Values::new(), values);
    builder.open();
    let old = old(builder);
    let outside = builder.close(Values::new(), old);
    builder.branch(is_inside, inside, outside)
}
