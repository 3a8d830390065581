//! Makes the checks of indices and divisors explicit, so that an access or a division is safe once the
//! asserts before it have passed. Of indices that differ by constants, it checks only the outer two.
//!
//! ```text
//! x[k] + x[k + 1] + x[k + 2]   =>   assert k in 0..len; assert k + 2 in 0..len
//!                                   x[k] + x[k + 1] + x[k + 2]
//! ```

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Offsets, ProvedIndices, Ranges},
    ir::{Binary, Block, Builder, Extent, Failure, Layout, Op, Task, Type, Value},
};

/// Checks divisions, and the indices of the slots whose layouts are `wanted`.
pub fn insert_checks(task: &mut Task, wanted: fn(&Layout) -> bool) {
    let mut checker = Checker {
        builder: Builder::new(task.types.clone()),
        ranges: Ranges::of(task),
        proved: ProvedIndices::of(task),
        offsets: Offsets::of(task),
        checked: FxHashMap::default(),
        wanted,
        task,
    };
    checker.statements(&task.body);
    let (builder, params) = (checker.builder, task.body.params.clone());
    builder.finish(task, params);
}

struct Checker<'a> {
    builder: Builder,
    task: &'a Task,
    ranges: Ranges,
    proved: ProvedIndices,
    offsets: Offsets,
    /// For a base and an extent: the least and the greatest offset that are known to be inside.
    checked: FxHashMap<(Value, Extent), [i32; 2]>,
    wanted: fn(&Layout) -> bool,
}

impl Checker<'_> {
    /// Of all the indices `base + offset` in a block, only the two extremes are checked, ahead of
    /// the first of them: a stencil of 27 cells costs six checks.
    fn statements(&mut self, block: &Block) {
        let mut extremes = FxHashMap::<(Value, Extent), [_; 2]>::default();
        for stmt in &block.stmts {
            let Some((component, _)) = stmt.op.access() else { continue };
            let layout = self.task.layout(component.slot);
            for (axis, (&index, &extent)) in stmt.indices().iter().zip(layout.axes()).enumerate() {
                if (self.wanted)(layout) && !self.proved.is_within(index, extent) {
                    let (base, offset) = self.offsets.split(index);
                    let user = (offset, Failure::OutOfBounds { component, axis }, stmt.source);
                    let [least, greatest] =
                        extremes.entry((base, extent)).or_insert([user.clone(), user.clone()]);
                    if offset < least.0 {
                        *least = user;
                    } else if offset > greatest.0 {
                        *greatest = user;
                    }
                }
            }
        }

        let mut known_outside = Vec::new();
        for stmt in &block.stmts {
            let axes =
                stmt.op.access().map(|(component, _)| self.task.layout(component.slot).axes());
            for (&index, &extent) in stmt.operands.iter().zip(axes.unwrap_or_default()) {
                let key = (self.offsets.split(index).0, extent);
                for (offset, failure, source) in extremes.remove(&key).into_iter().flatten() {
                    let known = self.checked.entry(key).or_insert([i32::MAX, i32::MIN]);
                    if !(known[0]..=known[1]).contains(&offset) {
                        known_outside.push((key, *known));
                        *known = [known[0].min(offset), known[1].max(offset)];
                        self.builder.source = source;
                        self.check_index(key, offset, failure);
                    }
                }
            }
            self.builder.source = stmt.source;
            if let (Op::Binary(Binary::Div | Binary::Rem), &[_, divisor]) =
                (&stmt.op, &stmt.operands[..])
                && self.task.ty(divisor).is_integer()
                && self.ranges.get(divisor).contains(0)
            {
                let is_nonzero = self.builder.binary_with(Binary::Ne, divisor, 0);
                self.builder.assert(is_nonzero, Failure::DivisionByZero, &[]);
            }
            let mut check_nested = |nested: &Block| {
                self.builder.open();
                self.statements(nested);
                self.builder.close(nested.params.clone(), nested.yields.clone())
            };
            let blocks = stmt.blocks.iter().map(&mut check_nested).collect();
            self.builder.source = stmt.source;
            self.builder.nest(stmt.op.clone(), &stmt.operands, blocks, stmt.results.clone());
        }
        self.checked.extend(known_outside.into_iter().rev());
    }

    fn check_index(&mut self, (base, extent): (Value, Extent), offset: i32, failure: Failure) {
        let b = &mut self.builder;
        let index = b.binary_with(Binary::Add, base, offset);
        let position = b.binary_with(Binary::Add, base, offset - extent.start);
        let position = b.cast(position, Type::U32);
        let is_inside = b.binary_with(Binary::Lt, position, extent.len as f64);
        b.assert(is_inside, failure, &[index]);
    }
}
