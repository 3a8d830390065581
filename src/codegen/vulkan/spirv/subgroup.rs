//! Exchanges between the lanes of a subgroup, and between subgroups. All must arrive together.

use rspirv::{
    dr::Operand,
    spirv::{BuiltIn, Capability, GroupOperation, MemorySemantics, Op, Scope, StorageClass, Word},
};

use super::{Local, Val, Writer, built, ids};
use crate::ir::{Binary, Type};

impl Writer<'_> {
    fn among_lanes(&self, capability: Capability, op: Op, ty: Word, rest: Vec<Operand>) -> Word {
        self.require(capability);
        let scope = Operand::IdScope(self.word(Scope::Subgroup as u32).id);
        self.instruction(op, ty, [vec![scope], rest].concat())
    }

    pub fn lane(&self) -> Val {
        self.require(Capability::GroupNonUniform);
        Val { id: self.input(BuiltIn::SubgroupLocalInvocationId, 1), ty: Type::U32 }
    }

    fn exchange(&self, op: Op, value: Val, with: Val) -> Val {
        let (ty, operands) = (self.scalar_type(value.ty), ids(&[value.id, with.id]));
        Val { id: self.among_lanes(Capability::GroupNonUniformShuffle, op, ty, operands), ..value }
    }

    /// What `lane` has for `value`.
    pub fn shuffle(&self, value: Val, lane: Val) -> Val {
        self.exchange(Op::GroupNonUniformShuffle, value, lane)
    }

    /// The value of the lane whose number differs in the bits of `mask`.
    pub fn shuffle_xor(&self, value: Val, mask: u32) -> Val {
        self.exchange(Op::GroupNonUniformShuffleXor, value, self.word(mask))
    }

    fn reduce(&self, op: Op, value: Val) -> Val {
        let operands = vec![GroupOperation::Reduce.into(), Operand::IdRef(value.id)];
        let (capability, ty) = (Capability::GroupNonUniformArithmetic, self.scalar_type(value.ty));
        Val { id: self.among_lanes(capability, op, ty, operands), ..value }
    }

    pub fn sum_of_lanes(&self, value: Val) -> Val {
        let is_float = value.ty.is_float();
        self.reduce(if is_float { Op::GroupNonUniformFAdd } else { Op::GroupNonUniformIAdd }, value)
    }

    pub fn least_of_lanes(&self, word: Val) -> Val {
        self.reduce(Op::GroupNonUniformUMin, word)
    }

    /// Hands each of the first `subgroups` lanes the value of the subgroup with its number, and all
    /// other lanes `otherwise`.
    pub fn across_subgroups(&self, value: Val, otherwise: Val, subgroups: u32) -> Val {
        let (class, scalar) = (StorageClass::Workgroup, self.scalar_type(value.ty));
        let array = self.declare(Op::TypeArray, None, ids(&[scalar, self.word(subgroups).id]));
        let known = self.state.borrow().shared.get(&array).copied();
        let shared = known.unwrap_or_else(|| self.global(class, array));
        self.state.borrow_mut().shared.insert(array, shared);
        let place = |number: Val| {
            let (ty, path) = (self.pointer_type(class, scalar), ids(&[shared, number.id]));
            Local { id: self.instruction(Op::AccessChain, ty, path), ty: value.ty }
        };
        let (lane, own) =
            (self.lane(), Val { id: self.input(BuiltIn::SubgroupId, 1), ty: Type::U32 });
        self.when(self.binary_with(Binary::Eq, lane, 0), || self.set(place(own), value));
        self.barrier();
        let found = self.get(place(self.binary(Binary::Min, lane, self.word(subgroups - 1))));
        self.barrier();
        self.select(self.binary(Binary::Lt, lane, self.word(subgroups)), found, otherwise)
    }

    fn barrier(&self) {
        let ordering = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
        let (scope, ordering) = (self.word(Scope::Workgroup as u32), self.word(ordering.bits()));
        built(self.build(|b| b.control_barrier(scope.id, scope.id, ordering.id)));
    }

    /// The last lane, up to this one, in which `condition` holds. There must be one.
    pub fn last_lane_with(&self, condition: Val) -> Val {
        let (capability, mask) =
            (Capability::GroupNonUniformBallot, self.vector_type(Type::U32, 4));
        let all =
            self.among_lanes(capability, Op::GroupNonUniformBallot, mask, ids(&[condition.id]));
        let so_far = ids(&[all, self.input(BuiltIn::SubgroupLeMask, 4)]);
        let so_far = ids(&[self.instruction(Op::BitwiseAnd, mask, so_far)]);
        let (op, word) = (Op::GroupNonUniformBallotFindMSB, self.scalar_type(Type::U32));
        Val { id: self.among_lanes(capability, op, word, so_far), ty: Type::U32 }
    }
}
