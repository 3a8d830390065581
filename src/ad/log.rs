//! Logs the values that an adjoint task could not load again. An adjoint sees memory as it was before the
//! launch, so it cannot repeat a `fetch_add`, or a load that may follow the task's own write.
//!
//! The pass gives two tasks. One runs, and logs those values. The other reads the log, and is differentiated.
//!
//! ```text
//! k = fetch_add(n[], 1)   =>   to run:            k = fetch_add(n[], 1); log[0, i] = k; y[k] += x[i]
//! y[k] += x[i]                 to differentiate:  k = log[0, i]; y[k] += x[i]
//! ```
//!
//! A logged load of a float keeps its address, as `Op::Logged`, so its adjoint still reaches that element.
//!
//! The results of a sum over many passes are logged too, as `Op::LoggedResult`. That spares the adjoint the loop, and lets
//! a device add the terms in any order. So is a load from a shared array that may change afterwards, and the
//! index that a long search ends with, as that of the closest triangle.
//!
//! The log is an ordinary slot, with a row for each logged value and a column for each iteration. If its
//! size depends on the data, the task reports the size that it needed. If that was more than it had, the tape
//! undoes the launch, and runs it again with a larger log.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::{Access, Accesses, Nests, Ranges},
    ir::{
        AccessKind, Arrangement, Binary, Block, Builder, Component, Extent, Layout, Op, Reduction,
        Scratch, Stmt, Task, Type, Value, Values, Variable, append, prepend, rewrite,
    },
    opt::{clean_up, remove_variables},
};

/// The entries that a log starts with if its loops give no small bound.
const FIRST_CAPACITY: usize = 16;
/// A search whose pass has fewer statements is repeated, and not logged.
const LONG_SEARCH: usize = 100;

pub struct Logged {
    /// Does what the task did, and fills the log.
    pub writer: Task,
    /// Stands for the task in the reverse pass, with the log in place of those loads.
    pub reader: Task,
    pub log: usize,
    /// The slot in which the writer leaves the length that each axis of the log needs, unless
    /// that is known to be enough.
    pub demand: Option<usize>,
}

/// `None` if nothing needs logging. `capacity` is the demand of an earlier launch, if any.
pub fn log_values(task: &Task, capacity: Option<&[usize]>) -> Option<Logged> {
    let (logged, mut types) = (logged_values(task), Vec::new());
    types.extend(logged.iter().map(|&value| task.ty(value)));
    if logged.is_empty() {
        return None;
    }
    types.sort_unstable();
    types.dedup();
    let entries = most_entries(&task.body, &logged, &Ranges::of(task));
    let known = [entries].into_iter().chain(task.domain.iter().map(|axis| axis.known_len()));
    let shape: Vec<_> = (known.clone().enumerate())
        .map(|(axis, len)| len.unwrap_or(capacity.map_or(FIRST_CAPACITY, |lens| lens[axis])))
        .collect();

    let mut base = task.clone();
    let axes = shape.iter().map(|&len| Extent { start: 0, len }).collect();
    let log = add_log(&mut base, axes, types.clone());
    let demand = known.clone().any(|len| len.is_none()).then(|| {
        let lens = vec![Type::I32; shape.len()];
        base.add_slot(Arc::new(Layout::new(Vec::new(), lens, Arrangement::Interleaved)))
    });
    let column = |builder: &Builder, value: Value| Component {
        slot: log,
        index: types.partition_point(|&ty| ty < builder.ty(value)),
    };

    let writer = with_cursor(&base, &logged, demand, |builder, stmt, places| {
        let results = builder.push(stmt);
        for (&value, place) in results.iter().zip(places) {
            let Some(place) = place else { continue };
            let (store, mut fits) = (Op::Store(column(builder, value)), builder.bool(true));
            for (&index, &len) in place.iter().zip(&shape).filter(|_| demand.is_some()) {
                let inside = builder.binary_with(Binary::Lt, index, len as f64);
                fits = builder.binary(Binary::And, fits, inside);
            }
            builder.when(fits, |builder| builder.write(store, place, value));
        }
        results
    });
    let reader = with_cursor(&base, &logged, None, |builder, stmt, places| {
        if stmt.op.access().is_none() {
            builder.push(stmt.clone());
        }
        let recall = |(&result, place): (&Value, &Option<Vec<Value>>)| {
            let Some(place) = place else { return result };
            let ty = builder.ty(result);
            let value = builder.load(column(builder, result), place, ty);
            match stmt.op {
                Op::Load(component) if ty.is_float() => {
                    builder.emit(Op::Logged(component), &[stmt.indices(), &[value]].concat(), ty)
                }
                Op::Loop | Op::Recall(_) => builder.emit(Op::LoggedResult, &[result, value], ty),
                _ => value,
            }
        };
        stmt.results.iter().zip(places).map(recall).collect()
    });
    Some(Logged { writer, reader, log, demand })
}

pub(super) fn add_log(task: &mut Task, axes: Vec<Extent>, types: Vec<Type>) -> usize {
    let log = task.add_slot(Arc::new(Layout::new(axes, types, Arrangement::Planar)));
    task.slots[log].is_log = true;
    log
}

pub(super) fn logged_values(task: &Task) -> FxHashSet<Value> {
    let (unrepeatable, mut numbers, mut values) = (unrepeatable(task), 0.., FxHashSet::default());
    task.body.walk(&mut |stmt| {
        if stmt.op.access().and_then(|_| numbers.next()).is_some_and(|n| unrepeatable.contains(&n))
        {
            values.insert(stmt.result());
        }
    });
    let changing = changing_arrays(&task.body);
    task.body.walk(&mut |stmt| {
        values.extend(
            matches!(stmt.op, Op::Recall(array) if changing.contains(&array))
                .then(|| stmt.result()),
        );
    });
    if let Some(nests) = Nests::of(task) {
        values.extend(nests.logged_nests().flat_map(|nest| &nest.outermost.stmt.results));
    }
    if task.known_iterations().is_some() {
        values.extend(search_results(task));
    }
    values
}

/// The results in use of each loop that ends on a condition, writes nothing, and gives only integers and booleans.
/// A search inside another loop is left out, since its log could be long.
fn search_results(task: &Task) -> Vec<Value> {
    fn outermost_loops<'a>(block: &'a Block, loops: &mut Vec<&'a Stmt>) {
        for stmt in &block.stmts {
            match stmt.op {
                Op::Loop => loops.push(stmt),
                Op::If => stmt.blocks.iter().for_each(|arm| outermost_loops(arm, loops)),
                _ => {}
            }
        }
    }
    let mut searches = Vec::new();
    outermost_loops(&task.body, &mut searches);
    searches.retain(|search| {
        let pass = &search.blocks[0];
        let decides =
            |stmt: &Stmt| stmt.results.contains(&pass.yields[0]) && stmt.inputs().next().is_some();
        pass.stmts.iter().any(decides)
            && pass.size() >= LONG_SEARCH
            && !pass.any(|stmt| stmt.op.written().is_some() || stmt.op.array_access().is_some())
    });
    if searches.is_empty() {
        return Vec::new();
    }

    let mut used = FxHashSet::<Value>::default();
    task.body.walk(&mut |stmt| {
        used.extend(stmt.operands.iter().chain(stmt.blocks.iter().flat_map(|block| &block.yields)));
    });
    let in_use =
        |search: &Stmt| Vec::from_iter(search.results.iter().copied().filter(|k| used.contains(k)));
    let are_discrete = |results: &Vec<Value>| !results.iter().any(|&k| task.ty(k).is_float());
    searches.into_iter().map(in_use).filter(are_discrete).flatten().collect()
}

/// The shared arrays that may be written after they have been read. An adjoint fills any other array again, in
/// the block that declares it, and finds it unchanged wherever it needs it.
fn changing_arrays(block: &Block) -> FxHashSet<Scratch> {
    // By array: the first statement of the block to use it, the first to read it, and the last to write it.
    let mut uses = FxHashMap::<Scratch, (usize, Option<usize>, Option<usize>)>::default();
    for (position, stmt) in block.stmts.iter().enumerate() {
        stmt.walk(&mut |inner| {
            let Some((array, touch)) = inner.op.array_access().filter(|(array, _)| array.is_shared)
            else {
                return;
            };
            let (_, read, written) = uses.entry(array).or_insert((position, None, None));
            match touch {
                AccessKind::Load => _ = read.get_or_insert(position),
                _ => *written = Some(position),
            }
        });
    }
    let mut changing = FxHashSet::default();
    for (array, (first, read, written)) in uses {
        // The declaration clears the array in a statement of its own, so one that also reads encloses that.
        let is_changing = match read.zip(written) {
            Some((read, _)) if read == first => block.stmts[first]
                .blocks
                .iter()
                .any(|inner| changing_arrays(inner).contains(&array)),
            Some((read, written)) => read <= written,
            None => false,
        };
        changing.extend(is_changing.then_some(array));
    }
    changing
}

/// The numbers of the accesses that an adjoint cannot repeat.
fn unrepeatable(task: &Task) -> FxHashSet<usize> {
    let (accesses, mut numbers) = (Accesses::of(task), FxHashSet::default());
    for group in accesses.groups().filter(|group| !task.slots[group[0].component.slot].bookkeeping)
    {
        if !group.iter().any(Access::writes) {
            continue;
        }
        for access in group {
            let mut writes = accesses.near(access).filter(|other| other.writes());
            let is_unrepeatable = match access.touch {
                AccessKind::FetchAdd => true,
                AccessKind::Load => {
                    writes.any(|w| w.can_precede(access) && accesses.can_coincide(w, access))
                }
                _ => false,
            };
            if is_unrepeatable {
                numbers.insert(access.number);
            }
        }
    }
    numbers
}

/// The most entries that one run of the block logs, unless that may be far more than it needs.
fn most_entries(block: &Block, logged: &FxHashSet<Value>, ranges: &Ranges) -> Option<usize> {
    let mut total = Some(0usize);
    for stmt in &block.stmts {
        let mut entries = Some(0);
        for nested in &stmt.blocks {
            let inner = most_entries(nested, logged, ranges);
            entries = entries.zip(inner).map(|(a, b)| a.max(b));
        }
        if stmt.op == Op::Loop && entries != Some(0) {
            let passes = ranges.get(stmt.operands[0]).single().filter(|&passes| passes <= 1 << 12);
            entries = entries.zip(passes).map(|(each, passes)| each * passes.max(0) as usize);
        }
        let own = stmt.results.iter().filter(|result| logged.contains(result)).count();
        total = total.zip(entries).map(|(a, b)| a + b + own).filter(|&total| total <= 1 << 16);
    }
    total
}

/// The task with each logged statement replaced by what `replace` makes of it and its results' places in the log.
fn with_cursor(
    base: &Task,
    logged: &FxHashSet<Value>,
    demand: Option<usize>,
    replace: impl Fn(&mut Builder, Stmt, &[Option<Vec<Value>>]) -> Values,
) -> Task {
    let mut task = base.clone();
    let cursor = Variable(task.types.len() as u32);
    task.types.push(Type::I32);
    let place = |builder: &mut Builder| {
        let mut place = vec![builder.get(cursor)];
        for (&index, axis) in base.body.params.iter().zip(&base.domain) {
            let start = builder.bound(axis.start);
            place.push(builder.binary(Binary::Sub, index, start));
        }
        place
    };
    rewrite(&mut task, |builder, stmt| {
        if !stmt.results.iter().any(|result| logged.contains(result)) {
            return builder.push(stmt);
        }
        let mut take_place = || {
            let place = place(builder);
            let next = builder.binary_with(Binary::Add, place[0], 1);
            builder.set(cursor, next);
            place
        };
        let places = Vec::from_iter(
            stmt.results.iter().map(|result| logged.contains(result).then(&mut take_place)),
        );
        replace(builder, stmt, &places)
    });
    prepend(&mut task, |builder| {
        let first = builder.int(0);
        builder.set(cursor, first);
    });
    if let Some(slot) = demand {
        append(&mut task, |builder| {
            for (index, position) in place(builder).into_iter().enumerate() {
                let len = builder.binary_with(Binary::Add, position, i32::from(index > 0));
                builder.write(Op::Accumulate(Component { slot, index }, Reduction::Max), &[], len);
            }
        });
    }
    remove_variables(&mut task);
    clean_up(&mut task);
    task
}
