//! Gathers and scatters as calls, for a task that has very many. Written out, each takes dozens of
//! instructions, which would be slow to compile and would not fit the processor's cache of code.

use rustc_hash::FxHashSet;

use super::VectorEmitter;
use crate::{
    codegen::{
        cpu::strategy::{Class, CpuStrategy, WriteRoute},
        llvm::Val,
    },
    ir::{AccessKind, Type},
};

/// Up to this many distinct cells, a task has its gathers and scatters written out.
const MAX_INLINE_CELLS: usize = 256;

/// What tells the subroutines of accesses apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SharedAccess {
    pub touch: AccessKind,
    pub route: WriteRoute,
    pub ty: Type,
    /// That of the lanes' offsets.
    pub offset_type: Type,
}

/// Whether the task has so many gathers and scatters that they are made through subroutines.
pub fn shares_accesses(strategy: &CpuStrategy) -> bool {
    let mut cells = FxHashSet::default();
    strategy.task.body.walk(&mut |stmt| {
        if let Some((component, _)) = stmt.op.access()
            && let [outer @ .., last] = stmt.indices()
            && (strategy.class(*last) == Class::Varying
                || outer.iter().any(|&index| strategy.class(index) != Class::Uniform))
        {
            cells.insert((component.slot, stmt.indices()));
        }
    });
    cells.len() > MAX_INLINE_CELLS
}

impl<'ctx> VectorEmitter<'_, 'ctx> {
    /// The scalar of each lane's cell, in an array that starts at `start`.
    pub(super) fn gather_by_call(
        &mut self,
        (slot, ty): (usize, Type),
        start: Val<'ctx>,
        (cells, stride): (Val<'ctx>, usize),
    ) -> Val<'ctx> {
        let (touch, route, offset_type) =
            (AccessKind::Load, WriteRoute::Direct, self.offset_type(slot));
        let arguments = [start, self.offsets_of(slot, cells, stride)];
        self.call_shared(SharedAccess { touch, route, ty, offset_type }, &arguments, |this, own| {
            let (e, offsets) = (&this.e, this.stacked_offsets(slot, own[1]));
            let load = |lane| {
                let address = this.lane_address(own[0], offsets, e.int(Type::I32, lane as i64));
                e.load(e.memory_type(ty), address, ty.size())
            };
            vec![e.pack(&Vec::from_iter((0..this.strategy.lanes).map(load)))]
        })[0]
    }

    /// Calls the subroutine for `access`. If there is none yet, `body` emits it from its parameters.
    pub(super) fn call_shared(
        &mut self,
        access: SharedAccess,
        arguments: &[Val<'ctx>],
        body: impl FnOnce(&mut Self, &[Val<'ctx>]) -> Vec<Val<'ctx>>,
    ) -> Vec<Val<'ctx>> {
        if !self.shared_accesses.contains_key(&access) {
            let vector = self.e.vector_type(self.e.memory_type(access.ty), self.strategy.lanes);
            let results = Vec::from_iter((access.touch == AccessKind::Load).then_some(vector));
            let callee = self.e.subroutine(arguments, &results);
            let (caller, mask) = (std::mem::replace(&mut self.e, callee), self.mask.take());
            let results = body(self, &self.e.function.get_params());
            self.mask = mask;
            let callee = std::mem::replace(&mut self.e, caller);
            callee.return_values(&results);
            self.shared_accesses.insert(access, callee.function);
        }
        self.e.call_subroutine(self.shared_accesses[&access], arguments)
    }
}
