//! Backward slices: the statements that some values are computed by.

use rustc_hash::FxHashSet;

use super::Nests;
use crate::ir::{Binary, Binding, Op, Stmt, Value};

#[derive(Default)]
pub struct Slice<'a> {
    /// A loop stands for all that is in it. A branch does not: what its arms compute is listed too.
    pub stmts: Vec<&'a Stmt>,
    /// The values at which it was cut, in ascending order.
    pub cut: Vec<Value>,
    /// It needs a value that a loop carries or has checkpointed.
    pub is_carried: bool,
    /// It needs the result of a branch.
    has_branch: bool,
}

impl<'a> Nests<'a> {
    /// The slice of `values`, up to those that `is_cut` accepts.
    pub fn slice(&self, values: &[Value], is_cut: impl Fn(Value, &Stmt) -> bool) -> Slice<'a> {
        let (mut slice, mut wanted, mut seen) =
            (Slice::default(), values.to_vec(), FxHashSet::default());
        while let Some(value) = wanted.pop() {
            if !seen.insert(value) {
                continue;
            }
            match self.definition(value) {
                None => slice.is_carried |= self.axis_of(value).is_none(),
                Some(stmt) if is_cut(value, stmt) => slice.cut.push(value),
                Some(stmt) if stmt.op == Op::If => {
                    let k = stmt.results.iter().position(|&result| result == value);
                    wanted.extend(
                        k.iter().flat_map(|&k| stmt.blocks.iter().map(move |arm| arm.yields[k])),
                    );
                    wanted.push(stmt.operands[0]);
                    slice.has_branch = true;
                }
                Some(stmt) => {
                    seen.extend(stmt.results.iter().copied());
                    slice.is_carried |= stmt.any(|inner| matches!(inner.op, Op::Recall(_)));
                    slice.stmts.push(stmt);
                    wanted.extend(stmt.inputs());
                }
            }
        }
        slice.cut.sort_unstable();
        slice
    }

    /// Whether the values can be computed outside the branches that they stand in, with no check failing.
    pub fn is_speculatable(&self, values: &[Value]) -> bool {
        let can_fail = |stmt: &Stmt| match stmt.op {
            Op::Binary(Binary::Div | Binary::Rem) if self.task.ty(stmt.result()).is_integer() => {
                self.accesses.ranges().get(stmt.operands[1]).contains(0)
            }
            Op::Load(_) => !self.is_in_bounds(stmt) || !self.is_repeatable(stmt),
            Op::Loop => true,
            Op::Call(ref callee) => callee.body.reaches(|inner| inner.op == Op::Loop),
            _ => false,
        };
        let slice = self.slice(values, |_, _| false);
        !slice.is_carried && !slice.has_branch && !slice.any(can_fail)
    }

    /// Whether the value is computed from a slot whose binding passes the test.
    pub fn loads_from(&self, value: Value, test: impl Fn(Binding) -> bool) -> bool {
        let is_wanted = |stmt: &Stmt| matches!(stmt.op, Op::Load(from) if test(self.task.slots[from.slot].binding));
        self.slice(&[value], |_, _| false).any(is_wanted)
    }
}

impl Slice<'_> {
    pub fn any(&self, test: impl Fn(&Stmt) -> bool) -> bool {
        self.stmts.iter().any(|stmt| stmt.any(&test))
    }

    /// Roughly, its instructions. A loop counts as one pass.
    pub fn size(&self) -> usize {
        let mut size = 0;
        for stmt in &self.stmts {
            stmt.walk(&mut |inner| size += usize::from(!matches!(inner.op, Op::Const(_))));
        }
        size
    }
}
