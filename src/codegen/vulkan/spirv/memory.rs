//! Loads, stores and atomics at device addresses.

use rspirv::{
    dr::{Builder, Operand},
    spirv::{Capability, Decoration, MemoryAccess, Op, Scope, StorageClass, Word},
};

use super::{SpirvValue, SpirvVariable, Writer, built, ids};
use crate::ir::{Binary, Reduction, Type};

/// An address, with a constant part that drivers fold into the access.
#[derive(Clone, Copy)]
pub struct Pointer {
    address: SpirvValue,
    offset: i64,
    /// Nothing writes there during the dispatch.
    is_constant: bool,
    /// Barriers order its accesses with those of other invocations.
    is_shared: bool,
}

impl Pointer {
    pub fn new(address: SpirvValue) -> Self {
        Self { address, offset: 0, is_constant: false, is_shared: false }
    }

    pub fn shared(self, is_shared: bool) -> Self {
        Self { is_shared, ..self }
    }

    fn access(self) -> Option<MemoryAccess> {
        let mut access = MemoryAccess::ALIGNED;
        access.set(MemoryAccess::NON_PRIVATE_POINTER, self.is_shared);
        Some(access)
    }

    pub fn constant(self, is_constant: bool) -> Self {
        Self { is_constant, ..self }
    }

    pub fn plus(self, bytes: i64) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// A `bool` takes a word.
fn stored(ty: Type) -> Type {
    if ty == Type::Bool { Type::U32 } else { ty }
}

fn integer_atomic(how: Reduction, ty: Type) -> Op {
    match (how, ty) {
        (Reduction::Add, _) => Op::AtomicIAdd,
        (Reduction::Min, Type::U32) => Op::AtomicUMin,
        (Reduction::Max, Type::U32) => Op::AtomicUMax,
        (Reduction::Min, _) => Op::AtomicSMin,
        (Reduction::Max, _) => Op::AtomicSMax,
        (Reduction::And, _) => Op::AtomicAnd,
        (Reduction::Or, _) => Op::AtomicOr,
    }
}

impl Writer<'_> {
    /// `pointer`, moved on by an `i64` of bytes.
    pub fn advance(&self, pointer: Pointer, bytes: SpirvValue) -> Pointer {
        Pointer { address: self.add(pointer.address, bytes), ..pointer }
    }

    /// A block whose members, of `bytes` each, follow one another.
    fn block_type(&self, members: &[Word], bytes: u32, is_constant: bool) -> Word {
        self.build(|b| {
            let id = b.id();
            b.type_struct_id(Some(id), members.iter().copied());
            b.decorate(id, Decoration::Block, []);
            for member in 0..members.len() as u32 {
                b.member_decorate(id, member, Decoration::Offset, [(member * bytes).into()]);
                if is_constant {
                    b.member_decorate(id, member, Decoration::NonWritable, []);
                }
            }
            id
        })
    }

    /// The push constants, which are `N` addresses.
    pub fn pushed<const N: usize>(&self) -> [SpirvValue; N] {
        let (class, address) = (StorageClass::PushConstant, self.scalar_type(Type::I64));
        let block = self.global(class, self.block_type(&[address; N], 8, false));
        std::array::from_fn(|member| {
            let path = ids(&[block, self.word(member as u32).id]);
            let id = self.instruction(Op::AccessChain, self.pointer_type(class, address), path);
            self.op(Op::Load, Type::I64, &[SpirvValue { id, ty: Type::I64 }])
        })
    }

    fn typed(&self, pointer: Pointer, pointee: Word) -> Word {
        let (class, key) = (StorageClass::PhysicalStorageBuffer, (pointee, pointer.is_constant));
        let known = self.state.borrow().blocks.get(&key).copied();
        let block = known.unwrap_or_else(|| self.block_type(&[pointee], 0, pointer.is_constant));
        self.state.borrow_mut().blocks.insert(key, block);
        let address = ids(&[self.binary_with(Binary::Add, pointer.address, pointer.offset).id]);
        let block = self.instruction(Op::ConvertUToPtr, self.pointer_type(class, block), address);
        let path = ids(&[block, self.word(0).id]);
        self.instruction(Op::AccessChain, self.pointer_type(class, pointee), path)
    }

    pub fn load(&self, pointer: Pointer, ty: Type) -> SpirvValue {
        self.load_vector(pointer, ty, 1)[0]
    }

    /// Loads 1, 2 or 4 scalars, which are aligned to their whole size.
    pub fn load_vector(&self, pointer: Pointer, ty: Type, len: usize) -> Vec<SpirvValue> {
        let vector = self.vector_type(stored(ty), len);
        let (from, alignment) = (self.typed(pointer, vector), (len * ty.size()) as u32);
        let id =
            built(self.build(|b| b.load(vector, None, from, pointer.access(), [alignment.into()])));
        let scalar = |index| match len {
            1 => SpirvValue { id, ty: stored(ty) },
            _ => self.extract(id, stored(ty), index),
        };
        (0..len).map(|index| self.cast(scalar(index), ty)).collect()
    }

    /// Stores 1, 2 or 4 scalars of one type, which are aligned to their whole size.
    pub fn store(&self, pointer: Pointer, values: &[SpirvValue]) {
        let ty = stored(values[0].ty);
        let vector = self.vector_type(ty, values.len());
        let scalars: Vec<_> = values.iter().map(|&value| self.cast(value, ty).id).collect();
        let id = match scalars[..] {
            [only] => only,
            _ => self.instruction(Op::CompositeConstruct, vector, ids(&scalars)),
        };
        let (to, alignment) = (self.typed(pointer, vector), (values.len() * ty.size()) as u32);
        built(self.build(|b| b.store(to, id, pointer.access(), [alignment.into()])));
    }

    fn atomic_op(&self, op: Op, pointer: Pointer, ty: Type, values: &[SpirvValue]) -> SpirvValue {
        self.atomic_in(Scope::Device, op, self.typed(pointer, self.scalar_type(ty)), ty, values)
    }

    /// An atomic instruction that orders no other access.
    fn atomic_in(
        &self,
        scope: Scope,
        op: Op,
        to: Word,
        ty: Type,
        values: &[SpirvValue],
    ) -> SpirvValue {
        if ty == Type::I64 {
            self.require(Capability::Int64Atomics);
        }
        let (scope, relaxed) = (self.word(scope as u32).id, self.word(0).id);
        let mut operands = vec![Operand::IdRef(to), Operand::IdScope(scope)];
        let orderings = if op == Op::AtomicCompareExchange { 2 } else { 1 };
        operands.extend(std::iter::repeat_n(Operand::IdMemorySemantics(relaxed), orderings));
        operands.extend(values.iter().map(|value| Operand::IdRef(value.id)));
        SpirvValue { id: self.instruction(op, self.scalar_type(ty), operands), ty }
    }

    /// Combines a number with an element of an array in workgroup memory, indivisibly. Floats are only added.
    pub fn atomic_in_workgroup(
        &self,
        how: Reduction,
        element: SpirvVariable,
        term: SpirvValue,
    ) -> SpirvValue {
        let op =
            if term.ty.is_float() { self.float_add(term.ty) } else { integer_atomic(how, term.ty) };
        self.atomic_in(Scope::Workgroup, op, element.id, term.ty, &[term])
    }

    /// Combines a number with memory, indivisibly, and gives what was there.
    pub fn atomic(&self, how: Reduction, pointer: Pointer, value: SpirvValue) -> SpirvValue {
        let op = match (how, value.ty) {
            (Reduction::Add, ty)
                if ty.is_float() && self.capabilities.floats(ty).adds_atomically =>
            {
                self.float_add(ty)
            }
            (_, Type::F32 | Type::F64) => return self.swap_until_done(how, pointer, value),
            _ => integer_atomic(how, value.ty),
        };
        self.atomic_op(op, pointer, value.ty, &[value])
    }

    /// The instruction, once the module has asked for it.
    fn float_add(&self, ty: Type) -> Op {
        let [own, other] = match ty {
            Type::F32 => [Capability::AtomicFloat32AddEXT, Capability::AtomicFloat64AddEXT],
            _ => [Capability::AtomicFloat64AddEXT, Capability::AtomicFloat32AddEXT],
        };
        if self.require(own) && !self.state.borrow().capabilities.contains(&other) {
            self.build(|b: &mut Builder| b.extension("SPV_EXT_shader_atomic_float_add"));
        }
        Op::AtomicFAddEXT
    }

    /// Compares bits, since a NaN would never equal itself.
    fn swap_until_done(&self, how: Reduction, pointer: Pointer, value: SpirvValue) -> SpirvValue {
        let bits = if value.ty == Type::F32 { Type::U32 } else { Type::I64 };
        let (seen, again) = (
            self.local(self.atomic_op(Op::AtomicLoad, pointer, bits, &[])),
            self.local(self.bool(true)),
        );
        self.repeat_while(
            || self.get(again),
            || {
                let old = self.get(seen);
                let new = self.binary(how.operation(), self.bitcast(old, value.ty), value);
                let new = self.bitcast(new, bits);
                self.when(self.binary(Binary::Ne, new, old), || {
                    let op = Op::AtomicCompareExchange;
                    self.set(seen, self.atomic_op(op, pointer, bits, &[new, old]));
                });
                self.set(again, self.binary(Binary::Ne, self.get(seen), old));
            },
        );
        self.bitcast(self.get(seen), value.ty)
    }
}
