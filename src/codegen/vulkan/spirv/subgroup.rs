//! Exchanges between the lanes of a subgroup, and barriers.

use rspirv::{
    dr::Operand,
    spirv::{BuiltIn, Capability, MemorySemantics, Op, Scope, Word},
};

use super::{SpirvValue, Writer, built, ids};
use crate::ir::{Binary, Type};

impl Writer<'_> {
    fn among_lanes(&self, capability: Capability, op: Op, ty: Word, rest: &[Word]) -> Word {
        self.require(Capability::GroupNonUniform);
        self.require(capability);
        let scope = Operand::IdScope(self.word(Scope::Subgroup as u32).id);
        self.instruction(op, ty, [vec![scope], ids(rest)].concat())
    }

    /// Whether the shader so far has anything to do with subgroups.
    pub fn uses_subgroups(&self) -> bool {
        self.state.borrow().capabilities.contains(&Capability::GroupNonUniform)
    }

    /// A built-in such as `SubgroupId`.
    pub fn subgroup_input(&self, which: BuiltIn) -> SpirvValue {
        self.require(Capability::GroupNonUniform);
        SpirvValue { id: self.input(which, 1), ty: Type::U32 }
    }

    /// What `lane` has for `value`.
    pub fn shuffle(&self, value: SpirvValue, lane: SpirvValue) -> SpirvValue {
        let (capability, op) = (Capability::GroupNonUniformShuffle, Op::GroupNonUniformShuffle);
        let id = self.among_lanes(capability, op, self.scalar_type(value.ty), &[value.id, lane.id]);
        SpirvValue { id, ..value }
    }

    pub fn any_lane(&self, condition: SpirvValue) -> SpirvValue {
        let (capability, ty) = (Capability::GroupNonUniformVote, self.scalar_type(Type::Bool));
        SpirvValue {
            id: self.among_lanes(capability, Op::GroupNonUniformAny, ty, &[condition.id]),
            ..condition
        }
    }

    /// An integer of type `mask`, with a bit for each lane in which `condition` holds.
    pub fn ballot(&self, condition: SpirvValue, mask: Type) -> SpirvValue {
        let (op, words) = (Op::GroupNonUniformBallot, self.vector_type(Type::U32, 4));
        let words = self.among_lanes(Capability::GroupNonUniformBallot, op, words, &[condition.id]);
        let word = |number| self.cast(self.extract(words, Type::U32, number), mask);
        if mask == Type::U32 {
            return word(0);
        }
        self.binary(Binary::Or, word(0), self.binary_with(Binary::Shl, word(1), 32))
    }

    /// Waits for all the invocations of `scope`, and then sees what they wrote to workgroup memory. Those of
    /// a workgroup also see what they wrote through shared pointers.
    pub fn barrier(&self, scope: Scope) {
        let mut ordering = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
        if self.has_memory_model {
            ordering |= MemorySemantics::MAKE_AVAILABLE | MemorySemantics::MAKE_VISIBLE;
            ordering.set(MemorySemantics::UNIFORM_MEMORY, scope == Scope::Workgroup);
        }
        let (scope, ordering) = (self.word(scope as u32), self.word(ordering.bits()));
        built(self.build(|b| b.control_barrier(scope.id, scope.id, ordering.id)));
    }
}
