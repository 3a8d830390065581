//! The sums that wait until a workgroup has run all its tiles: totals in registers, and copies of
//! crowded fields in the workgroup's memory.

use rspirv::spirv::{BuiltIn, Scope};

use super::{Shader, runs::NO_CELL};
use crate::{
    codegen::{
        groups::Place,
        vulkan::{
            routes::Route,
            spirv::{Local, Pointer, Val},
        },
    },
    ir::{Binary, Component, Op, Reduction, Type, Value},
};

/// What one invocation has for an element that is the same throughout the launch.
pub struct Total {
    key: (Component, Reduction, Place),
    cell: Local,
    value: Local,
}

impl Shader<'_> {
    pub(super) fn begin_sums(&mut self) {
        let (w, task, mut routes) = (self.w, &self.plan.task, self.plan.routes.iter());
        task.body.walk(&mut |stmt| {
            if stmt.op.access().and_then(|_| routes.next()) == Some(&Route::Total)
                && let Op::Accumulate(component, how) = stmt.op
                && let key = (component, how, self.offsets.place(stmt.indices()))
                && !self.totals.iter().any(|total| total.key == key)
            {
                let value = w.local(w.constant(how.identity(task.ty(stmt.value()))));
                self.totals.push(Total { key, cell: w.local(w.int(Type::U32, NO_CELL)), value });
            }
        });
        for &slot in &self.plan.copied {
            let (bytes, ty) = (task.layout(slot).bytes(), task.layout(slot).types()[0]);
            self.copies.insert(slot, w.shared_array(ty, (bytes / ty.size()) as u32));
        }
        self.for_each_copied(|ty, own, _| w.set(own, w.int(ty, 0)));
        self.await_copies();
    }

    pub(super) fn add_to_totals(
        &self,
        how: Reduction,
        indices: &[Value],
        cell: Val,
        terms: &[(Component, Val)],
    ) {
        let (w, is_on) = (self.w, self.is_on());
        for &(component, term) in terms {
            let key = (component, how, self.offsets.place(indices));
            let total = self.totals.iter().find(|total| total.key == key);
            let total = total.expect("each total has been declared");
            w.set_where(is_on, total.cell, cell);
            w.set_where(is_on, total.value, w.binary(how.operation(), w.get(total.value), term));
        }
    }

    pub(super) fn finish_sums(&mut self) {
        let w = self.w;
        std::mem::take(&mut self.totals).iter().for_each(|total| self.write_total(total));
        self.await_copies();
        self.for_each_copied(|_, own, common| {
            let sum = w.get(own);
            w.when(w.cast(sum, Type::Bool), || _ = w.atomic(Reduction::Add, common, sum));
        });
    }

    fn write_total(&mut self, &Total { key: (component, how, _), cell, value }: &Total) {
        let w = self.w;
        let (mut cell, mut value, mut writes) = (w.get(cell), w.get(value), w.bool(true));
        if let Some(lanes) = w.abilities.lanes
            && how == Reduction::Add
            && value.ty != Type::I64
        {
            (cell, value) = (w.least_of_lanes(cell), w.sum_of_lanes(value));
            let (subgroups, mut rank) = (self.plan.group_size / lanes, w.lane());
            // In a large launch, fewer terms in the final sum keep it accurate.
            if self.plan.most_groups.is_some()
                && (2..=lanes).contains(&subgroups)
                && let Some(cells) = self.across_subgroups(cell, w.int(Type::U32, NO_CELL))
                && let Some(values) = self.across_subgroups(value, w.int(value.ty, 0))
            {
                (cell, value) = (w.least_of_lanes(cells), w.sum_of_lanes(values));
                rank = w.coordinate(BuiltIn::LocalInvocationId);
            }
            writes = w.binary_with(Binary::Eq, rank, 0);
        }
        let writes = w.and(writes, w.binary_with(Binary::Ne, cell, NO_CELL));
        w.when(writes, || self.accumulate(how, cell, 0, &[(component, value)]));
    }

    /// Hands each of the first lanes the value of the subgroup with its number, and all other
    /// lanes `otherwise`.
    fn across_subgroups(&mut self, value: Val, otherwise: Val) -> Option<Val> {
        let (w, subgroups) = (self.w, self.plan.group_size / self.w.lanes());
        let (array, lane) = (self.exchange_array(value.ty, subgroups)?, w.lane());
        w.barrier(Scope::Workgroup);
        w.when(w.binary_with(Binary::Eq, lane, 0), || w.set(w.element(array, w.subgroup()), value));
        w.barrier(Scope::Workgroup);
        let found = w.get(w.element(array, w.binary(Binary::Min, lane, w.word(subgroups - 1))));
        Some(w.select(w.binary(Binary::Lt, lane, w.word(subgroups)), found, otherwise))
    }

    fn await_copies(&self) {
        if !self.copies.is_empty() {
            self.w.barrier(Scope::Workgroup);
        }
    }

    /// Shares the scalars of the copied slots among the invocations, and calls `visit` with the
    /// type of each, its copy and its address.
    fn for_each_copied(&self, visit: impl Fn(Type, Local, Pointer)) {
        let w = self.w;
        for (&slot, &copy) in &self.copies {
            let layout = self.plan.task.layout(slot);
            let (ty, own) = (layout.types()[0], w.coordinate(BuiltIn::LocalInvocationId));
            let scalars = (layout.bytes() / ty.size()) as i64;
            for first in (0..scalars).step_by(self.plan.group_size as usize) {
                let number = w.binary_with(Binary::Add, own, first);
                w.when(w.binary_with(Binary::Lt, number, scalars), || {
                    visit(
                        ty,
                        w.element(copy, number),
                        w.advance(self.slots[slot], number, ty.size()),
                    );
                });
            }
        }
    }
}
