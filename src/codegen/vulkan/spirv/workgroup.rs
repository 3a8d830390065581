//! The memory that the invocations of a workgroup share, and their barriers.

use rspirv::spirv::{BuiltIn, MemorySemantics, Op, Scope, StorageClass};

use super::{Local, Val, Writer, built, ids};
use crate::ir::Type;

impl Writer<'_> {
    /// A new array with arbitrary contents, to be taken apart with `element`.
    pub fn shared_array(&self, ty: Type, len: u32) -> Local {
        let array =
            self.declare(Op::TypeArray, None, ids(&[self.scalar_type(ty), self.word(len).id]));
        Local {
            id: self.global(StorageClass::Workgroup, array),
            ty,
            class: StorageClass::Workgroup,
        }
    }

    /// Adds to an element of a shared array, indivisibly.
    pub fn add_to_shared(&self, element: Local, term: Val) {
        let op = if term.ty.is_float() { self.float_add(term.ty) } else { Op::AtomicIAdd };
        self.atomic_in(Scope::Workgroup, op, element.id, term.ty, &[term]);
    }

    /// The number of this invocation's subgroup in its workgroup.
    pub fn subgroup(&self) -> Val {
        Val { id: self.input(BuiltIn::SubgroupId, 1), ty: Type::U32 }
    }

    /// Waits for all the invocations of `scope`, and then sees what they wrote to shared arrays.
    pub fn barrier(&self, scope: Scope) {
        let ordering = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
        let (scope, ordering) = (self.word(scope as u32), self.word(ordering.bits()));
        built(self.build(|b| b.control_barrier(scope.id, scope.id, ordering.id)));
    }
}
