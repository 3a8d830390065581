//! Keeps the accesses of a thread whose check has failed inside their fields, since that thread runs on.
//!
//! Each index that needs a check is clamped, which changes nothing if the check passes. The cells of a
//! stencil share one clamp, as they share their checks, so their addresses still differ by constants.
//!
//! ```text
//! x[k - 1] + x[k + 1]   =>   c = min(unsigned(k - 1), len - 3)
//!                            x[c] + x[c + 2]
//! ```

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Offsets, ProvedIndices},
    ir::{Binary, Block, Builder, Constant, Extent, Op, Stmt, Task, Type, Value},
};

/// The checks have been inserted, and no loop has been unrolled since.
pub fn clamp_indices(task: &mut Task) {
    let (proved, offsets) = (ProvedIndices::of(task), Offsets::of(task));
    let mut pass = Clamper { b: Builder::new(task.types.clone()), task, proved, offsets };
    pass.statements(&task.body);
    let (builder, params) = (pass.b, task.body.params.clone());
    builder.finish(task, params);
}

struct Clamper<'a> {
    b: Builder,
    task: &'a Task,
    proved: ProvedIndices,
    offsets: Offsets,
}

impl Clamper<'_> {
    /// The number, the base, the offset and the extent of each index that may be out of bounds.
    fn unproved(&self, stmt: &Stmt) -> Vec<(usize, Value, i32, Extent)> {
        let axes = stmt.op.access().map(|(component, _)| self.task.layout(component.slot).axes());
        let indices = stmt.operands.iter().zip(axes.unwrap_or_default()).enumerate();
        let unproved =
            indices.filter(|&(_, (&index, &extent))| !self.proved.is_within(index, extent));
        let split = |(axis, (&index, &extent))| {
            let (base, offset) = self.offsets.split(index);
            (axis, base, offset, extent)
        };
        unproved.map(split).collect()
    }

    fn statements(&mut self, block: &Block) {
        let mut spans = FxHashMap::default();
        for (_, base, offset, extent) in block.stmts.iter().flat_map(|stmt| self.unproved(stmt)) {
            let [least, greatest] = spans.entry((base, extent)).or_insert([offset; 2]);
            (*least, *greatest) = (offset.min(*least), offset.max(*greatest));
        }
        for stmt in &block.stmts {
            self.b.source = stmt.source;
            if stmt.op.access().is_some_and(|(to, _)| self.task.layout(to.slot).cells() == 0) {
                self.skip(stmt);
                continue;
            }
            let mut operands = stmt.operands.clone();
            for (axis, base, offset, extent) in self.unproved(stmt) {
                operands[axis] = self.clamp((base, offset), spans[&(base, extent)], extent);
            }
            let mut clamp_nested = |nested: &Block| {
                self.b.open();
                self.statements(nested);
                self.b.close(nested.params.clone(), nested.yields.clone())
            };
            let blocks = stmt.blocks.iter().map(&mut clamp_nested).collect();
            self.b.source = stmt.source;
            self.b.nest(stmt.op.clone(), &operands, blocks, stmt.results.clone());
        }
    }

    /// A field without cells has nothing to clamp to, and the check of its access always fails.
    fn skip(&mut self, access: &Stmt) {
        for &result in &access.results {
            let zero = Op::Const(Constant::from_i64(self.task.ty(result), 0));
            self.b.nest(zero, &[], Vec::new(), access.results.clone());
        }
    }

    fn clamp(&mut self, (base, offset): (Value, i32), span: [i32; 2], extent: Extent) -> Value {
        // A stencil that is wider than its field always fails, and has no place that suits all its cells.
        let fits = ((span[1] - span[0]) as usize) < extent.len;
        let [least, greatest] = if fits { span } else { [offset; 2] };
        let b = &mut self.b;
        let position = b.binary_with(Binary::Add, base, least - extent.start);
        let position = b.cast(position, Type::U32);
        let last = extent.len - 1 - (greatest - least) as usize;
        let position = b.binary_with(Binary::Min, position, last as f64);
        let position = b.cast(position, Type::I32);
        b.binary_with(Binary::Add, position, extent.start + (offset - least))
    }
}
