//! Finds the *members* of a batch in a task, such as the robots of a population. One index counts them, and
//! each iteration keeps to the rows of its own member. So each workgroup can take a few members through many
//! launches, without waiting for any other.
//!
//! ```text
//! parallel r, j:                         members: r
//!   y[r, j] = sum of x[r, k] * w[k, j]   x and y are divided; w is only read
//!
//! parallel k, j:                         members: r
//!   dw[k, j] += sum of x[r, k] * g[r, j] x and g are divided; dw is only added to
//! ```

use std::ops::Range;

use crate::{
    analysis::{Ranges, is_running_sum},
    ir::{AccessKind, Arrangement, Binary, Bound, Layout, Op, Reduction, Stmt, Task, Value},
};

/// Byte `b` of a buffer belongs to member `b % plane_bytes / member_bytes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    pub member_bytes: usize,
    pub plane_bytes: usize,
}

impl Partition {
    fn along(layout: &Layout, axis: usize) -> Option<Self> {
        let member_bytes = layout.cells_per_step(axis) * layout.stride(0);
        let plane_bytes = member_bytes * layout.axes()[axis].len;
        let is_regular = match layout.arrangement() {
            Arrangement::Planar => (0..layout.types().len()).all(|k| {
                layout.stride(k) == layout.stride(0) && layout.offset(k).is_multiple_of(plane_bytes)
            }),
            _ => true,
        };
        let has_whole_words = plane_bytes > 0 && member_bytes.is_multiple_of(4);
        (is_regular && has_whole_words && layout.axes()[axis].start == 0)
            .then_some(Self { member_bytes, plane_bytes })
    }
}

/// What the members together do to a buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BufferUse {
    /// Each keeps to its own bytes.
    Divided {
        partition: Partition,
        is_written: bool,
    },
    Read,
    /// They add to it, with atomics.
    Added,
}

impl BufferUse {
    /// What both amount to; `None` if a member might have to wait for another in between.
    pub fn and(self, other: Self) -> Option<Self> {
        use BufferUse::*;
        match (self, other) {
            (Divided { partition, is_written }, Divided { partition: same, is_written: later })
                if partition == same =>
            {
                Some(Divided { partition, is_written: is_written || later })
            }
            (
                Read | Divided { is_written: false, .. },
                Read | Divided { is_written: false, .. },
            ) => Some(Read),
            (Added, Added) => Some(Added),
            _ => None,
        }
    }
}

pub struct Members {
    /// As many as the divided fields have rows.
    pub count: usize,
    /// By slot.
    pub uses: Vec<BufferUse>,
    pub(super) index: MemberIndex,
}

/// The value that counts the members.
pub(super) struct MemberIndex {
    pub value: Value,
    pub range: Range<i32>,
    /// The position in the body of the loop that sums over the members. `None` if the domain counts them.
    pub sum: Option<usize>,
    /// The first axis of the domain takes part in counting them.
    pub uses_first_axis: bool,
}

impl Members {
    /// The ways in which a task can be seen as a batch. Its iterations run in any order.
    pub fn of(task: &Task) -> Vec<Self> {
        if task.slots.iter().any(|slot| slot.layout.packing().is_some()) {
            return Vec::new();
        }
        let indices = first_axis(task).into_iter().chain(summed_index(task));
        indices.filter_map(|index| Self::counted_by(task, index)).collect()
    }

    /// One more than the last member that the task visits.
    pub fn end(&self) -> usize {
        self.index.range.end as usize
    }

    /// The iterations of the task that a workgroup with so many members runs.
    pub fn iterations(&self, task: &Task, members: usize) -> usize {
        let axes = task.domain.iter().skip(self.index.uses_first_axis.into());
        let others: usize = axes.filter_map(|axis| axis.known_len()).product();
        if self.index.sum.is_some() { others } else { others.saturating_mul(members) }
    }

    fn counted_by(task: &Task, index: MemberIndex) -> Option<Self> {
        let mut accesses = vec![Vec::new(); task.slots.len()];
        task.body.walk(&mut |stmt| {
            if let Some((component, kind)) = stmt.op.access() {
                accesses[component.slot].push((kind, stmt.indices()));
            }
        });
        let (mut count, mut uses) = (None, Vec::new());
        for (slot, accesses) in task.slots.iter().zip(accesses) {
            let only = |wanted| accesses.iter().all(|&(kind, _)| kind == wanted);
            let is_divided = |&axis: &usize| accesses.iter().all(|(_, at)| at[axis] == index.value);
            let axis = (0..slot.layout.axes().len()).find(is_divided);
            let division =
                axis.and_then(|axis| Some((axis, Partition::along(&slot.layout, axis)?)));
            uses.push(match division {
                Some((axis, partition)) if !accesses.is_empty() => {
                    count = count.or(Some(slot.layout.axes()[axis].len));
                    BufferUse::Divided { partition, is_written: !only(AccessKind::Load) }
                }
                _ if only(AccessKind::Load) => BufferUse::Read,
                _ if only(AccessKind::Accumulate(Reduction::Add)) => BufferUse::Added,
                _ => return None,
            });
        }
        Some(Self { count: count?, uses, index })
    }
}

fn first_axis(task: &Task) -> Option<MemberIndex> {
    let axis = task.domain.first()?;
    let (Bound::Const(start @ 0..), Bound::Const(end)) = (axis.start, axis.end) else {
        return None;
    };
    let value = task.body.params[0];
    (start < end).then_some(MemberIndex {
        value,
        range: start..end,
        sum: None,
        uses_first_axis: true,
    })
}

/// The counter of a loop whose sums are all that the task adds to adjoints. If the loop has been split into
/// blocks, it is `block * passes + counter` instead.
fn summed_index(task: &Task) -> Option<MemberIndex> {
    let position = task.body.stmts.iter().position(|stmt| only_adds_sums_of(task, stmt))?;
    let (sum, ranges) = (&task.body.stmts[position], Ranges::of(task));
    let passes = i32::try_from(ranges.get(sum.operands[0]).single()?).ok().filter(|&n| n > 0)?;
    let counter = sum.blocks[0].params[0];
    let in_blocks = || {
        let blocks = first_axis(task).filter(|blocks| blocks.range.start == 0)?;
        let product = only_user(task, blocks.value, Binary::Mul)?;
        let index = only_user(task, counter, Binary::Add)?;
        let is_split = ranges.get(product.operands[1]).single() == Some(passes.into())
            && std::ptr::eq(only_user(task, product.result(), Binary::Add)?, index);
        Some((index.result(), blocks.range.end.checked_mul(passes)?)).filter(|_| is_split)
    };
    let (value, end) = in_blocks().unwrap_or((counter, passes));
    let uses_first_axis = value != counter;
    // A serial task would add without atomics.
    (task.domain.len() > uses_first_axis.into()).then_some(MemberIndex {
        value,
        range: 0..end,
        sum: Some(position),
        uses_first_axis,
    })
}

/// Whether the statement is a counted loop of sums from zero, and adding those to adjoints is all that the task
/// does with them, and all that it writes or prints.
fn only_adds_sums_of(task: &Task, sum: &Stmt) -> bool {
    let (Op::Loop, [body]) = (&sum.op, &sum.blocks[..]) else { return false };
    let constant = |value: Value| {
        task.body.stmts.iter().find_map(|stmt| match stmt.op {
            Op::Const(constant) if stmt.result() == value => Some(constant.to_f64()),
            _ => None,
        })
    };
    let is_sum = |value: &Value| sum.results.contains(value);
    let does_more = |stmt: &Stmt| match stmt.op {
        Op::Accumulate(to, Reduction::Add) => {
            !task.slots[to.slot].binding.adjoint || !is_sum(&stmt.value())
        }
        Op::Print(_) => true,
        _ => stmt.op.written().is_some() || inputs_of(stmt).any(is_sum),
    };
    constant(body.yields[0]) == Some(1.0)
        && (1..body.params.len())
            .all(|k| is_running_sum(body, k) && constant(sum.operands[k]) == Some(0.0))
        && !task.body.any(does_more)
}

/// The operands of a statement, and what its blocks yield.
fn inputs_of(stmt: &Stmt) -> impl Iterator<Item = &Value> {
    stmt.operands.iter().chain(stmt.blocks.iter().flat_map(|block| &block.yields))
}

/// The one statement that uses a value, if it is this operation.
fn only_user(task: &Task, value: Value, op: Binary) -> Option<&Stmt> {
    let mut users = Vec::new();
    task.body.walk(&mut |stmt| {
        users.extend(inputs_of(stmt).filter(|&&input| input == value).map(|_| stmt));
    });
    let [only] = users[..] else { return None };
    (only.op == Op::Binary(op)).then_some(only)
}
