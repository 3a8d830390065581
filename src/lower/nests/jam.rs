//! Unroll-and-jam: one iteration does the work of several along an outer axis, in one loop. They share what
//! does not depend on that axis, and their sums do not wait for each other. On a CPU this makes the usual
//! register tile of a matrix product, whose other side is the vector's lanes.
//!
//! ```text
//! parallel i in 0..5, j:                parallel h in 0..2, j:
//!   loop k: s += a[i, k] * w[k, j]  =>    loop k: v = w[k, j]; s0 += a[2 h, k] * v; s1 += a[2 h + 1, k] * v
//!                                       parallel i in 4..5, j: as before
//! ```

use crate::{
    analysis::{Nests, ReductionNest, Variances},
    ir::{
        Axis, Binary, Block, Bound, Builder, Extent, Layout, Op, Stmt, Task, Type, Value, ValueMap,
        Values,
    },
    opt::simplify_integers,
};

const MAX_COPIES: usize = 8;
/// The most statements in the innermost loop, and in the whole task, once they have been copied.
const MAX_STATEMENTS: [usize; 2] = [96, 1024];

/// Gives a task for the iterations that are left over, if any are.
pub fn unroll_and_jam(task: &mut Task, vector_registers: usize) -> Option<Task> {
    let (nests, variances) = (Nests::of(task)?, Variances::of(task));
    let nest = nests.longest_nest()?;
    let (axis, copies) = choose(&nests, &nest, &variances, vector_registers)?;
    jam(task, axis, copies, Spacing::Adjacent)
}

/// Where the iterations that become one lie along their axis.
#[derive(Clone, Copy)]
pub(super) enum Spacing {
    Adjacent,
    /// As far apart as they can be, by a multiple of a cache line's cells.
    Apart,
}

/// Makes one iteration of `copies` along an axis of constant bounds. Gives a task for those that are left over.
pub(super) fn jam(task: &mut Task, axis: usize, copies: usize, spacing: Spacing) -> Option<Task> {
    let Bound::Const(start) = task.domain[axis].start else { return None };
    let (len, variances) = (task.domain[axis].known_len()?, Variances::of(task));
    let (count, stride, distance) = match spacing {
        Spacing::Adjacent => (len / copies, copies, 1),
        Spacing::Apart => {
            let count = len / copies / Layout::ALIGNMENT * Layout::ALIGNMENT;
            (count, 1, count)
        }
    };
    let (mut rest, done) = (task.clone(), count * copies);
    rest.domain[axis] = Axis::over(Extent { start: start + done as i32, len: len - done });

    let (mut b, mut indices) = (Builder::new(task.types.clone()), task.body.params.clone());
    b.source = task.body.stmts.last()?.source;
    let own = std::mem::replace(&mut indices[axis], b.fresh(Type::I32));
    let first = b.binary_with(Binary::Mul, indices[axis], stride as f64);
    let maps = Vec::from_iter((0..copies).map(|copy| {
        let mut map = ValueMap::default();
        map.bind(&[own], &[b.binary_with(Binary::Add, first, start + (copy * distance) as i32)]);
        map
    }));
    let varies = |value| variances.varies_along(axis, value);
    Jammer { b: &mut b, maps, varies: &varies }.statements(&task.body);
    b.finish(task, indices);
    task.domain[axis] = Axis::over(Extent { start: 0, len: count });
    task.mark_race_free();
    simplify_integers(task);
    (done < len).then_some(rest)
}

/// The axis along which the most vector work is shared, and the number of copies.
fn choose(
    nests: &Nests,
    nest: &ReductionNest,
    variances: &Variances,
    vector_registers: usize,
) -> Option<(usize, usize)> {
    let (task, body) = (nests.task, &nest.innermost.blocks[0]);
    let lanes = task.domain.len().checked_sub(1)?;
    let varies = |stmt: &Stmt, axis| stmt.results.iter().any(|&r| variances.varies_along(axis, r));
    let gain = |axis: usize| {
        let mut shared = 0;
        body.walk(&mut |stmt| shared += usize::from(varies(stmt, lanes) && !varies(stmt, axis)));
        let diverges =
            |stmt: &Stmt| stmt.op == Op::If && variances.varies_along(axis, stmt.operands[0]);
        let len = nests.axes[axis].extent.len.min(MAX_COPIES);
        shared * len.saturating_sub(1) * if nest.outermost.stmt.any(diverges) { 1 } else { 4 }
    };
    let axis = (0..lanes).filter(|&axis| gain(axis) > 0).max_by_key(|&axis| gain(axis))?;
    // Each sum takes two vectors, and the operands need some registers too.
    let most = ((vector_registers - 4) / (2 * nest.reductions.len().max(1)))
        .min(MAX_STATEMENTS[0] / body.size())
        .min(MAX_STATEMENTS[1] / task.body.size())
        .min(MAX_COPIES);
    let len = nests.axes[axis].extent.len;
    let copies = (most.div_ceil(2)..=most).rev().find(|&copies| len.is_multiple_of(copies));
    let copies = copies.filter(|&copies| copies > 1 && len < 8 * most).unwrap_or(most.min(len));
    let has_arrays = task.body.any(|stmt| matches!(stmt.op, Op::Stash(_) | Op::Print(_)));
    (copies > 1 && !has_arrays).then_some((axis, copies))
}

struct Jammer<'a> {
    b: &'a mut Builder,
    /// One for each copy.
    maps: Vec<ValueMap>,
    varies: &'a dyn Fn(Value) -> bool,
}

impl Jammer<'_> {
    fn statements(&mut self, block: &Block) {
        for stmt in &block.stmts {
            self.b.source = stmt.source;
            let again = stmt.blocks.first().and_then(|body| body.yields.first());
            match stmt.op {
                Op::If if !(self.varies)(stmt.operands[0]) => self.jam(stmt, 0),
                Op::Loop
                    if !again.into_iter().chain(&stmt.operands[..1]).any(|&v| (self.varies)(v)) =>
                {
                    self.jam(stmt, 1);
                }
                _ if stmt.any(|inner| inner.op.written().is_some())
                    || stmt.inputs().chain(stmt.results.iter().copied()).any(self.varies) =>
                {
                    self.maps.iter_mut().for_each(|map| self.b.copy(stmt, map, |_| true));
                }
                _ => {
                    self.b.copy(stmt, &mut self.maps[0], |_| true);
                    let results = self.maps[0].all(&stmt.results);
                    self.maps.iter_mut().for_each(|map| map.bind(&stmt.results, &results));
                }
            }
        }
    }

    /// Appends one branch or loop for all copies. The first `shared` of its blocks' parameters and yields
    /// are not for values that it carries.
    fn jam(&mut self, stmt: &Stmt, shared: usize) {
        let operands = self.gather(&stmt.operands, 1);
        let mut jam_block = |block: &Block| {
            let params = self.declare(&block.params, shared);
            self.b.open();
            self.statements(block);
            let yields = self.gather(&block.yields, shared);
            self.b.close(params, yields)
        };
        let blocks = stmt.blocks.iter().map(&mut jam_block).collect();
        let results = self.declare(&stmt.results, 0);
        self.b.source = stmt.source;
        self.b.nest(stmt.op.clone(), &operands, blocks, results);
    }

    /// The first `shared` values once, and then the others of each copy.
    fn gather(&self, values: &[Value], shared: usize) -> Values {
        let own = self.maps.iter().flat_map(|map| map.all(&values[shared..]));
        self.maps[0].all(&values[..shared]).into_iter().chain(own).collect()
    }

    /// New values, in the order of [`gather`](Self::gather).
    fn declare(&mut self, values: &[Value], shared: usize) -> Values {
        let common = self.b.fresh_like(&values[..shared]);
        for map in &mut self.maps {
            map.bind(values, &[common.clone(), self.b.fresh_like(&values[shared..])].concat());
        }
        self.gather(values, shared)
    }
}
