//! What the instruction builder needs besides for a GPU: PTX instructions, registers and spaces.

use std::ops::Deref;

use inkwell::{
    AddressSpace,
    IntPredicate::*,
    attributes::{Attribute, AttributeLoc},
    module::Linkage,
    types::BasicTypeEnum,
    values::InstructionOpcode::*,
};

use crate::{
    codegen::llvm::{Emitter, Val, built},
    ir::{Reduction, Type},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StateSpace {
    Global = 1,
    Shared = 3,
    Local = 5,
}

impl From<StateSpace> for AddressSpace {
    fn from(space: StateSpace) -> Self {
        Self::from(space as u16)
    }
}

pub struct PtxEmitter<'a, 'ctx>(pub Emitter<'a, 'ctx>);

impl<'a, 'ctx> Deref for PtxEmitter<'a, 'ctx> {
    type Target = Emitter<'a, 'ctx>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'ctx> PtxEmitter<'_, 'ctx> {
    /// Ends a kernel or a subroutine.
    pub fn finish(self, results: &[Val<'ctx>]) {
        self.return_values(results);
        self.0.outline_segments(StateSpace::Local.into());
    }

    pub fn i32(&self, value: i64) -> Val<'ctx> {
        self.int(Type::I32, value)
    }

    pub fn i64(&self, value: i64) -> Val<'ctx> {
        self.int(Type::I64, value)
    }

    pub fn has_bits(&self, word: Val<'ctx>, bits: u32) -> Val<'ctx> {
        self.compare(NE, self.op(And, word, self.i32(bits.into())), self.i32(0))
    }

    /// A special register, such as `tid.x`.
    pub fn register(&self, name: &str) -> Val<'ctx> {
        self.nvvm(&format!("read.ptx.sreg.{name}"), &[])
    }

    /// The result of one of NVIDIA's intrinsics.
    pub fn nvvm(&self, name: &str, arguments: &[Val<'ctx>]) -> Val<'ctx> {
        self.call(&format!("llvm.nvvm.{name}"), &[], arguments).try_as_basic_value().unwrap_basic()
    }

    /// PTX that touches memory, in which `$k` is operand `k`.
    pub fn instruction(&self, text: &str, operands: &[Val<'ctx>]) {
        let classes = [(Type::I32, "r"), (Type::F32, "f"), (Type::F64, "d")];
        let class = |ty: BasicTypeEnum| {
            classes.iter().find(|(of, _)| self.scalar_type(*of) == ty).map_or("l", |found| found.1)
        };
        let mut constraints = Vec::from_iter(operands.iter().map(|x| class(x.get_type())));
        constraints.push("~{memory}");
        let types: Vec<_> = operands.iter().map(|operand| operand.get_type().into()).collect();
        let signature = self.context.void_type().fn_type(&types, false);
        let (text, constraints) = (text.into(), constraints.join(","));
        let callee =
            self.context.create_inline_asm(signature, text, constraints, true, false, None, false);
        let operands: Vec<_> = operands.iter().map(|&operand| operand.into()).collect();
        let call = built(self.builder.build_indirect_call(signature, callee, &operands, ""));
        let convergent = Attribute::get_named_enum_kind_id("convergent");
        call.add_attribute(
            AttributeLoc::Function,
            self.context.create_enum_attribute(convergent, 0),
        );
    }

    /// Combines adjacent scalars with memory, each indivisibly.
    pub fn reduce_into(
        &self,
        (space, address): (StateSpace, Val<'ctx>),
        (how, ty): (Reduction, Type),
        values: &[Val<'ctx>],
    ) {
        let operation = match (how, ty) {
            (Reduction::Min | Reduction::Max, Type::F32 | Type::F64) => {
                // The card has no such instruction; LLVM makes a loop of it.
                self.atomic(how, ty, address, values[0]);
                return;
            }
            (Reduction::Add, _) => "add",
            (Reduction::Min, _) => "min",
            (Reduction::Max, _) => "max",
            (Reduction::And, _) => "and",
            (Reduction::Or, _) => "or",
        };
        let suffix = match ty {
            _ if matches!(how, Reduction::And | Reduction::Or) => "b32",
            Type::F32 => "f32",
            Type::F64 => "f64",
            Type::I32 => "s32",
            Type::I64 if how == Reduction::Add => "u64",
            Type::I64 => "s64",
            _ => "u32",
        };
        let space = if space == StateSpace::Shared { "shared" } else { "global" };
        let operands = match values.len() {
            1 => format!("{suffix} [$0], $1"),
            2 => format!("v2.{suffix} [$0], {{$1, $2}}"),
            _ => format!("v4.{suffix} [$0], {{$1, $2, $3, $4}}"),
        };
        let text = format!("red.{space}.{operation}.{operands};");
        self.instruction(&text, &[&[address], values].concat());
    }

    pub fn warp_barrier(&self) {
        self.instruction("bar.warp.sync -1;", &[]);
    }

    /// Waits for all threads of the block, whose warps need not arrive whole.
    pub fn block_barrier(&self) {
        self.instruction("barrier.sync 0;", &[]);
    }

    pub fn shared_memory(&self, bytes: usize) -> Val<'ctx> {
        let ty = self.context.i8_type().array_type(bytes as u32);
        let global = self.module.add_global(ty, Some(StateSpace::Shared.into()), "shared");
        global.set_initializer(&ty.get_undef());
        global.set_linkage(Linkage::Internal);
        global.set_alignment(16);
        global.as_pointer_value().into()
    }

    pub fn global_pointer(&self, address: Val<'ctx>) -> Val<'ctx> {
        self.convert(IntToPtr, address, self.context.ptr_type(StateSpace::Global.into()).into())
    }

    /// Loads the address of a buffer.
    pub fn load_address(&self, from: Val<'ctx>) -> Val<'ctx> {
        self.load(self.context.ptr_type(StateSpace::Global.into()).into(), from, 8)
    }

    /// The address of the element with an unsigned number, in an array of elements of `size` bytes.
    pub fn element(&self, array: Val<'ctx>, number: Val<'ctx>, size: usize) -> Val<'ctx> {
        let number = self.convert(ZExt, number, self.scalar_type(Type::I64));
        self.offset(array, self.op(Mul, number, self.i64(size as i64)))
    }

    pub fn when(&self, condition: Val<'ctx>, then: impl FnOnce()) {
        let after = self.begin_if(condition);
        then();
        self.fall_into(after);
    }

    /// A loop over `first`, `first + step` and so on, below `end`.
    pub fn count(
        &self,
        first: Val<'ctx>,
        end: Val<'ctx>,
        step: Val<'ctx>,
        body: impl FnOnce(Val<'ctx>),
    ) {
        let [first, step] = [first, step].map(|value| self.convert(ZExt, value, end.get_type()));
        let counter = self.local_from(first);
        let head = self.fall_into(self.block());
        let number = self.get(counter);
        let after = self.begin_if(self.compare(ULT, number, end));
        body(number);
        self.set(counter, self.op(Add, number, step));
        self.leave(head, after);
    }
}
