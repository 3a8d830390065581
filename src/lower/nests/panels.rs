//! Keeps the large operand of a contraction in a CPU's cache. It is packed into *panels*, each with the columns
//! for one row of lanes, and the iterations that use the same few panels run together.
//!
//! ```text
//! parallel i, j:                         parallel p, k, lane: t[p, k, lane] = w[k, 32 p + lane]
//!   loop k: + a[i, k] * w[k, j]     =>   parallel block, i, p in the block, lane:
//!                                          loop k: + a[i, k] * t[p, k, lane]
//! ```

use rustc_hash::FxHashMap;

use super::Temporaries;
use crate::{
    analysis::Nests,
    ir::{
        Arrangement, Axis, Binary, Builder, Component, Copier, Extent, Layout, MAX_RANK, Op, Stmt,
        Task, Type, Value, ValueMap, Values,
    },
    opt::simplify_integers,
};

const WIDTH: usize = 32;
/// An operand of this size stays in a core's cache as it is.
const CACHED_BYTES: usize = 256 << 10;
const BLOCK_BYTES: usize = CACHED_BYTES / 2;
/// A first axis of this length is enough for the threads.
const LEAST_PARTS: usize = 16;
/// The rows that make a copy of the columns pay.
const LEAST_ROWS: usize = 64;

/// Gives the tasks that must run before `task`.
pub fn pack_panels(task: &mut Task, new: &mut Temporaries) -> Vec<Task> {
    let Some(nests) = Nests::of(task).filter(|_| task.domain.len() + 3 <= MAX_RANK) else {
        return Vec::new();
    };
    let (loads, bytes) = large_operands(&nests);
    let Some(columns) = nests.members(nests.domain()).next_back().filter(|_| bytes > CACHED_BYTES)
    else {
        return Vec::new();
    };
    let columns = nests.axes[columns];
    let panels = columns.extent.len.div_ceil(WIDTH);
    let most = (BLOCK_BYTES * panels / bytes).max(1);
    let per_block = (1..=most).rfind(|&count| panels.is_multiple_of(count)).unwrap_or(1);
    let extent = |len| Extent { start: 0, len };

    let mut packed = FxHashMap::default();
    for &(load, from, axis) in &loads {
        let mut extents = task.layout(from.slot).axes().to_vec();
        extents.remove(axis);
        let extents = [&[extent(panels)], &extents[..], &[extent(WIDTH)]].concat();
        let layout = Layout::new(extents, vec![task.component_type(from)], Arrangement::Planar);
        let slot = new.add(layout, task.slots[from.slot].binding.adjoint);
        packed.insert(load.result(), (Component { slot, index: 0 }, axis));
    }
    let base = new.empty_part_of(task);
    let pack = |&(load, from, axis): &(&Stmt, Component, usize)| {
        let (mut copy, mut b, (to, _)) =
            (base.clone(), Builder::new(Vec::new()), packed[&load.result()]);
        b.source = load.source;
        copy.domain = copy.layout(to.slot).axes().iter().copied().map(Axis::over).collect();
        let indices = Values::from_iter(copy.domain.iter().map(|_| b.fresh(Type::I32)));
        let mut original = Values::from_slice(&indices[1..indices.len() - 1]);
        for_column(
            &mut b,
            [indices[0], indices[indices.len() - 1]],
            columns.extent,
            |b, column| {
                original.insert(axis, column);
                let value = b.load(from, &original, task.component_type(from));
                b.write(Op::Store(to), &indices, value);
            },
        );
        b.finish(&mut copy, indices);
        simplify_integers(&mut copy);
        copy
    };
    let copies = loads.iter().map(pack).collect();

    let (mut blocked, mut b) = (base.clone(), Builder::new(task.types.clone()));
    b.source = loads[0].0.source;
    let [block, within, lane] = [(); 3].map(|()| b.fresh(Type::I32));
    let first = b.binary_with(Binary::Mul, block, per_block as f64);
    let panel = b.binary(Binary::Add, first, within);
    let edit = |c: &mut Copier, stmt: &Stmt| match stmt
        .results
        .first()
        .and_then(|result| packed.get(result))
    {
        Some(&(from, axis)) => {
            let mut indices = c.map.all(&stmt.operands);
            indices.remove(axis);
            let value =
                c.b.load(from, &[&[panel], &indices[..], &[lane]].concat(), task.ty(stmt.result()));
            c.map.bind(&stmt.results, &[value]);
        }
        None => c.copy(stmt),
    };
    for_column(&mut b, [panel, lane], columns.extent, |b, column| {
        let mut map = ValueMap::default();
        map.bind(&[columns.index], &[column]);
        Copier::new(b, map, &edit).statements(&task.body);
    });
    let (rank, axis) = (task.domain.len() - 1, |len| Axis::over(extent(len)));
    blocked.domain =
        [&[axis(panels / per_block)], &task.domain[..rank], &[axis(per_block), axis(WIDTH)]]
            .concat();
    b.finish(&mut blocked, [&[block], &task.body.params[..rank], &[within, lane]].concat().into());
    blocked.mark_race_free();
    simplify_integers(&mut blocked);
    *task = blocked;
    copies
}

/// The loads that give a contraction its columns, each with the axis of those in its field; and their bytes.
fn large_operands<'a>(nests: &Nests<'a>) -> (Vec<(&'a Stmt, Component, usize)>, usize) {
    let (task, mut loads, mut bytes) = (nests.task, Vec::new(), 0);
    let Some(nest) = nests.longest_nest() else {
        return (loads, 0);
    };
    let Some(contraction) = nests.contraction(&nest) else { return (loads, 0) };
    let (column, last) = (task.body.params[task.domain.len() - 1], 1 << (task.domain.len() - 1));
    let (rows, written) = (nests.size(contraction.axes[0]), task.body.written());
    for load in nests.slice(&contraction.operands[1], |_, _| false).stmts {
        let Op::Load(from) = load.op else { continue };
        let moves = |k: &usize| nests.dependence(&[load.operands[*k]]) & last != 0;
        let [axis] = (0..load.operands.len()).filter(moves).collect::<Vec<_>>()[..] else {
            continue;
        };
        let (cells, used) =
            (task.layout(from.slot).cells(), nests.size(nests.dependence(&load.operands)));
        if load.operands[axis] == column
            && load.operands.len() < MAX_RANK
            && nests.is_in_bounds(load)
            && !written.contains(&from)
            && rows >= LEAST_ROWS * cells.div_ceil(used)
            && nests.size(last) >= 4 * WIDTH
            // A long sum of few results is cut into blocks of passes instead.
            && nests.size(nest.loops) <= 4 * nests.size(contraction.axes[0] | contraction.axes[1]).isqrt()
        {
            loads.push((load, from, axis));
            bytes += nests.size(nest.loops | last) * contraction.ty.size();
        }
    }
    (loads, bytes)
}

/// Appends what `visit` does with the column of a panel and a lane, if there is one.
fn for_column(
    b: &mut Builder,
    [panel, lane]: [Value; 2],
    columns: Extent,
    visit: impl FnOnce(&mut Builder, Value),
) {
    let first = b.binary_with(Binary::Mul, panel, WIDTH as f64);
    let position = b.binary(Binary::Add, first, lane);
    let (column, exists) = (
        b.binary_with(Binary::Add, position, columns.start),
        b.binary_with(Binary::Lt, position, columns.len as f64),
    );
    b.when(exists, |b| visit(b, column));
}

/// A CPU's threads share out the first axis. If that is short, this puts a longer one ahead of it.
pub fn lead_with_long_axis(task: &mut Task) {
    let Some(nests) = Nests::of(task).filter(|nests| nests.reduction_nests().next().is_some())
    else {
        return;
    };
    let outer = nests.axes[..task.domain.len().saturating_sub(1)]
        .iter()
        .map(|axis| axis.extent.len.min(LEAST_PARTS));
    if let Some((axis, _)) = outer.enumerate().min_by_key(|&(_, len)| std::cmp::Reverse(len)) {
        task.domain[..=axis].rotate_right(1);
        task.body.params[..=axis].rotate_right(1);
    }
}
