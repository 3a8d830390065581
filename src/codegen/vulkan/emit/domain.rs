//! Hands the iterations of a dispatch to its invocations, and gives each its indices.

use rspirv::spirv::BuiltIn;

use super::{
    Shader,
    runs::{NO_CELL, Runs},
};
use crate::{
    codegen::vulkan::{interface::record, routes::Route, spirv::Val},
    ir::{Binary, Bound, Type},
};

impl Shader<'_> {
    /// An invocation past the last iteration takes that one's indices, and is off from the start.
    pub(super) fn for_each_iteration(&mut self, body: impl FnOnce(&mut Self)) {
        let (w, plan) = (self.w, self.plan);
        if plan.task.domain.is_empty() {
            return body(self);
        }
        let is_narrow = plan.task.known_iterations().is_some_and(|count| count <= 1 << 30);
        let ty = if is_narrow { Type::U32 } else { Type::I64 };
        let axes: Vec<_> = (plan.task.domain.iter())
            .map(|axis| {
                let [start, end] = [axis.start, axis.end].map(|bound| self.bound(bound));
                let len = w.binary(Binary::Sub, w.binary(Binary::Max, start, end), start);
                (start, w.cast(w.cast(len, Type::U32), ty))
            })
            .collect();
        let [first, mut end] = [record::FIRST, record::END]
            .map(|place| w.load(self.record.plus(8 * place as i64), ty));
        if plan.task.bound_cells().next().is_some() {
            end = axes.iter().fold(w.int(ty, 1), |all, axis| w.binary(Binary::Mul, all, axis.1));
        }

        let tiles = |count| {
            w.binary_with(Binary::Mul, w.cast(w.coordinate(count), ty), plan.group_size.into())
        };
        let tile = w.local(w.add(first, tiles(BuiltIn::WorkgroupId)));
        let run_tile = || {
            let own = w.add(w.get(tile), w.cast(w.coordinate(BuiltIn::LocalInvocationId), ty));
            w.set(self.reporter.is_on, w.binary(Binary::Lt, own, end));
            w.set(self.reporter.iteration, w.cast(own, Type::U32));
            let number = w.binary(Binary::Min, own, w.binary_with(Binary::Sub, end, 1));
            self.set_indices(number, &axes);
            if plan.routes.contains(&Route::AlongAxis) {
                let row = w.cast(w.binary(Binary::Div, number, axes[axes.len() - 1].1), Type::U32);
                let row = w.binary_with(Binary::And, row, NO_CELL - 1);
                let key = w.select(self.is_on(), row, w.int(Type::U32, NO_CELL));
                self.along_axis = Some(Runs::new(w, key, true));
            }
            body(self);
        };
        if plan.most_groups.is_none() {
            return run_tile();
        }
        w.repeat_while(
            || w.binary(Binary::Lt, w.get(tile), end),
            || {
                run_tile();
                w.set(tile, w.add(w.get(tile), tiles(BuiltIn::NumWorkgroups)));
            },
        );
    }

    fn bound(&self, bound: Bound) -> Val {
        match bound {
            Bound::Const(value) => self.w.int(Type::I32, value.into()),
            Bound::Argument(number) => {
                self.arguments[number].expect("the plan lists each argument")
            }
            Bound::Cell(cell) => {
                let offset = self.plan.task.layout(cell.slot).offset(cell.index);
                self.w.load(self.slots[cell.slot].plus(offset as i64), Type::I32)
            }
        }
    }

    /// `axes` has the start and the length of each.
    fn set_indices(&mut self, mut number: Val, axes: &[(Val, Val)]) {
        let w = self.w;
        for (axis, &(start, len)) in axes.iter().enumerate().rev() {
            let mut position = number;
            if axis > 0 {
                number = w.binary(Binary::Div, position, len);
                position = w.binary(Binary::Sub, position, w.binary(Binary::Mul, number, len));
            }
            self.define(
                self.plan.task.body.params[axis],
                w.add(start, w.cast(position, Type::I32)),
            );
        }
    }
}
