//! Restricts a task to the [members](super::members) of a batch that one workgroup of a sequence takes. In the
//! example each takes 8.
//!
//! ```text
//! parallel r in 0..100, j:                parallel s in 0..8, j:
//!   y[r, j] = f(x[r, j])             =>     r = 8 * workgroup + s
//!                                           if r < 100 { y[r, j] = f(x[r, j]) }
//!
//! parallel k:                             parallel k:
//!   dw[k] += sum over r of x[r, k]   =>     dw[k] += sum over s in 0..8 of x[8 * workgroup + s, k]
//! ```

use super::{
    capabilities::Capabilities,
    members::{BufferUse, MemberIndex, Members},
    shape::Spread,
};
use crate::{
    analysis::Sharing,
    ir::{
        Axis, Binary, Block, Builder, Copier, Extent, GpuOp, Input, Stmt, Task, Type, Value,
        ValueMap, Values,
    },
};

/// Gives the sharing of each access of the result. `sharing` has that of the task's own.
pub fn restrict_to_members(
    task: &mut Task,
    sharing: &[Sharing],
    device: &Capabilities,
) -> Vec<Sharing> {
    let mut sharing = sharing.to_vec();
    let Some(shape) = device.sequence else { return sharing };
    let Spread::Members { count, per_group } = shape.spread else { return sharing };
    let members = Members::of(task).into_iter().find(|members| members.count == count);
    let Members { uses, index, .. } = members.expect("the task was chosen for its members");

    // Other workgroups add to these elements too, in this command or in another.
    let mut accesses = sharing.iter_mut();
    task.body.walk(&mut |stmt| {
        if let Some((component, _)) = stmt.op.access()
            && let Some(own) = accesses.next()
            && uses[component.slot] == BufferUse::Added
            && *own != Sharing::Fixed
        {
            *own = Sharing::Anywhere;
        }
    });

    let pass = Restriction { index, per_group, groups: shape.groups as usize };
    let (mut b, mut params) = (Builder::new(task.types.clone()), task.body.params.clone());
    match pass.index.sum {
        None => {
            params[0] = b.fresh(Type::I32);
            task.domain[0] = Axis::over(Extent { start: 0, len: per_group });
            pass.for_member(&mut b, params[0], &task.body, ValueMap::default(), &[]);
        }
        Some(position) => {
            let mut map = ValueMap::default();
            if pass.index.uses_first_axis {
                map.bind(&[params.remove(0)], &[b.int(0)]);
                task.domain.remove(0);
            }
            let edit = |c: &mut Copier, stmt: &Stmt| match std::ptr::eq(
                stmt,
                &task.body.stmts[position],
            ) {
                true => pass.shorten(c, stmt),
                false => c.copy(stmt),
            };
            Copier::new(&mut b, map, &edit).statements(&task.body);
        }
    }
    b.finish(task, params);
    sharing
}

struct Restriction {
    index: MemberIndex,
    per_group: usize,
    groups: usize,
}

impl Restriction {
    /// Appends a copy of a block for the workgroup's member with this `number`, and gives what it yields. If
    /// the task has no such member, that is `otherwise`.
    fn for_member(
        &self,
        b: &mut Builder,
        number: Value,
        block: &Block,
        mut map: ValueMap,
        otherwise: &[Value],
    ) -> Values {
        // The clamps tell the analysis of ranges what it knew of the original index.
        let clamp = |b: &mut Builder, value, [least, end]: [i32; 2]| {
            let value = b.binary_with(Binary::Max, value, least);
            b.binary_with(Binary::Min, value, end - 1)
        };
        let group = b.emit(GpuOp::Input(Input::Workgroup).into(), &[], Type::U32);
        let group = b.cast(group, Type::I32);
        let group = clamp(b, group, [0, self.groups as i32]);
        let first = b.binary_with(Binary::Mul, group, self.per_group as f64);
        let (unclamped, range) = (b.binary(Binary::Add, first, number), &self.index.range);
        let is_whole = range.start == 0 && range.len() == self.groups * self.per_group;
        let member =
            if is_whole { unclamped } else { clamp(b, unclamped, [range.start, range.end]) };

        map.bind(&[self.index.value], &[member]);
        let edit = |c: &mut Copier, stmt: &Stmt| {
            if stmt.results[..] != [self.index.value] {
                c.copy(stmt);
            }
        };
        let copy = |b: &mut Builder| {
            let yields = Copier::new(b, map, &edit).statements(block);
            Values::from_slice(&yields[yields.len() - otherwise.len()..])
        };
        if is_whole {
            return copy(b);
        }
        let exists = b.binary(Binary::Eq, member, unclamped);
        b.open();
        let yields = copy(b);
        let then = b.close(Values::new(), yields);
        b.branch(exists, then, Block { yields: otherwise.into(), ..Block::default() })
    }

    /// Appends the loop that sums over the members, for those of the workgroup alone.
    fn shorten(&self, c: &mut Copier, sum: &Stmt) {
        let (body, initial) = (&sum.blocks[0], c.map.all(&sum.operands[1..]));
        let params = c.b.open_loop(&initial);
        c.map.bind(&body.params, &params);
        let next = self.for_member(c.b, params[0], body, c.map.clone(), &params[1..]);
        let results = c.b.close_counted_loop(self.per_group, &initial, params, &next);
        c.map.bind(&sum.results, &results);
    }
}
