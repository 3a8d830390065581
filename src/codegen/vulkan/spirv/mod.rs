//! Writes a compute shader in SPIR-V: typed values, structured control flow and memory by address.

mod arithmetic;
mod functions;
mod memory;
mod subgroup;

use std::cell::RefCell;

use rspirv::{
    binary::Assemble,
    dr::{Builder, InsertPoint, Instruction, Operand},
    spirv::{
        self, BuiltIn, Capability, Decoration, ExecutionMode, LoopControl, MemoryAccess, Op,
        SelectionControl, StorageClass, Word,
    },
};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::memory::Pointer;
use crate::{
    codegen::vulkan::driver::FloatModes,
    ir::{Constant, Source, Type},
    lower::gpu::Capabilities,
};

/// A scalar. SPIR-V keeps the sign of an integer in the operations, so `i32` and `u32` share a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpirvValue {
    id: Word,
    pub ty: Type,
}

/// A mutable scalar of one invocation, which the driver turns into a register, or of a workgroup.
#[derive(Clone, Copy)]
pub struct SpirvVariable {
    id: Word,
    ty: Type,
    class: StorageClass,
}

/// Every method takes `&self`, so that calls can nest as formulas do.
pub struct Writer<'a> {
    pub capabilities: &'a Capabilities,
    /// The module has Vulkan's memory model. In the older one, only accesses that pass by the caches could be
    /// shown to other invocations.
    has_memory_model: bool,
    state: RefCell<ModuleState>,
    main: Word,
    glsl: Word,
}

#[derive(Default)]
struct ModuleState {
    builder: Builder,
    /// Types and constants, each declared once.
    declared: FxHashMap<(Op, Option<Word>, Vec<Operand>), Word>,
    blocks: FxHashMap<(Word, bool), Word>,
    capabilities: FxHashSet<Capability>,
    inputs: Vec<(BuiltIn, Word)>,
    interface: Vec<Word>,
    locals: Vec<Instruction>,
    files: FxHashMap<&'static str, Word>,
    line: Option<Source>,
}

fn built<T>(outcome: Result<T, rspirv::dr::Error>) -> T {
    outcome.expect("the writer always has an open block")
}

fn ids(words: &[Word]) -> Vec<Operand> {
    words.iter().map(|&id| Operand::IdRef(id)).collect()
}

/// A string in SPIR-V ends at a zero, and an instruction holds less than 256 KiB.
fn literal(text: &str) -> String {
    text.chars().filter(|&c| c != '\0').take(1024).collect()
}

impl<'a> Writer<'a> {
    pub fn new(capabilities: &'a Capabilities, name: &str, has_memory_model: bool) -> Self {
        // The default builder would hand out the number 0, which is no id.
        let mut state = ModuleState { builder: Builder::new(), ..ModuleState::default() };
        state.builder.set_version(1, 5);
        let (main, glsl) = (state.builder.id(), state.builder.ext_inst_import("GLSL.std.450"));
        state.builder.name(main, literal(name));
        state.builder.memory_model(
            spirv::AddressingModel::PhysicalStorageBuffer64,
            if has_memory_model { spirv::MemoryModel::Vulkan } else { spirv::MemoryModel::GLSL450 },
        );
        let writer = Self { capabilities, has_memory_model, state: state.into(), main, glsl };
        if has_memory_model {
            writer.require(Capability::VulkanMemoryModel);
            writer.require(Capability::VulkanMemoryModelDeviceScope);
        }
        writer.require(Capability::Shader);
        writer.require(Capability::Int64);
        writer.require(Capability::PhysicalStorageBufferAddresses);
        let void = writer.declare(Op::TypeVoid, None, Vec::new());
        let signature = writer.declare(Op::TypeFunction, None, ids(&[void]));
        let control = spirv::FunctionControl::NONE;
        built(writer.build(|b| b.begin_function(void, Some(main), control, signature)));
        built(writer.build(|b| b.begin_block(None)));
        writer
    }

    /// The module, for workgroups of `group_size` invocations.
    pub fn finish(self, group_size: u32, modes: [FloatModes; 2]) -> Vec<u32> {
        self.set_float_modes(modes);
        let ModuleState { mut builder, interface, locals, .. } = self.state.into_inner();
        built(builder.ret());
        built(builder.end_function());
        builder.entry_point(spirv::ExecutionModel::GLCompute, self.main, "main", interface);
        builder.execution_mode(self.main, ExecutionMode::LocalSize, [group_size, 1, 1]);
        let mut module = builder.module();
        module.functions[0].blocks[0].instructions.splice(..0, locals);
        module.assemble()
    }

    /// Without these, a driver may assume that no value is infinite or NaN.
    fn set_float_modes(&self, modes: [FloatModes; 2]) {
        for (ty, floats) in [Type::F32, Type::F64].into_iter().zip(modes) {
            if ty == Type::F64 && !self.state.borrow().capabilities.contains(&Capability::Float64) {
                continue;
            }
            let set = |capability, mode| {
                self.require(capability);
                self.build(|b| b.execution_mode(self.main, mode, [8 * ty.size() as u32]));
            };
            set(Capability::SignedZeroInfNanPreserve, ExecutionMode::SignedZeroInfNanPreserve);
            if floats.keeps_subnormals {
                set(Capability::DenormPreserve, ExecutionMode::DenormPreserve);
            }
            if floats.rounds_to_even {
                set(Capability::RoundingModeRTE, ExecutionMode::RoundingModeRTE);
            }
        }
    }

    fn build<T>(&self, action: impl FnOnce(&mut Builder) -> T) -> T {
        action(&mut self.state.borrow_mut().builder)
    }

    /// Says whether the capability is new to the module.
    fn require(&self, capability: Capability) -> bool {
        let is_new = self.state.borrow_mut().capabilities.insert(capability);
        if is_new {
            self.build(|b| b.capability(capability));
        }
        is_new
    }

    fn declare(&self, op: Op, ty: Option<Word>, operands: Vec<Operand>) -> Word {
        let ModuleState { builder, declared, .. } = &mut *self.state.borrow_mut();
        *declared.entry((op, ty, operands)).or_insert_with_key(|(.., operands)| {
            let id = builder.id();
            let instruction = Instruction::new(op, ty, Some(id), operands.clone());
            builder.insert_types_global_values(InsertPoint::End, instruction);
            id
        })
    }

    fn scalar_type(&self, ty: Type) -> Word {
        match ty {
            Type::F64 => _ = self.require(Capability::Float64),
            Type::U16 => _ = self.require(Capability::StorageBuffer16BitAccess),
            Type::U8 => _ = self.require(Capability::StorageBuffer8BitAccess),
            _ => {}
        }
        let width = Operand::LiteralBit32(8 * ty.size() as u32);
        match ty {
            Type::Bool => self.declare(Op::TypeBool, None, Vec::new()),
            Type::F32 | Type::F64 => self.declare(Op::TypeFloat, None, vec![width]),
            _ => self.declare(Op::TypeInt, None, vec![width, Operand::LiteralBit32(0)]),
        }
    }

    /// With a `len` of one, the scalar type.
    fn vector_type(&self, ty: Type, len: usize) -> Word {
        let scalar = self.scalar_type(ty);
        if len == 1 {
            return scalar;
        }
        let operands = vec![Operand::IdRef(scalar), Operand::LiteralBit32(len as u32)];
        self.declare(Op::TypeVector, None, operands)
    }

    fn pointer_type(&self, class: StorageClass, pointee: Word) -> Word {
        self.declare(Op::TypePointer, None, vec![class.into(), Operand::IdRef(pointee)])
    }

    pub fn constant(&self, Constant { ty, bits }: Constant) -> SpirvValue {
        let (op, operands) = match ty {
            Type::Bool if bits == 0 => (Op::ConstantFalse, Vec::new()),
            Type::Bool => (Op::ConstantTrue, Vec::new()),
            Type::I64 | Type::F64 => (Op::Constant, vec![Operand::LiteralBit64(bits)]),
            _ => (Op::Constant, vec![Operand::LiteralBit32(bits as u32)]),
        };
        SpirvValue { id: self.declare(op, Some(self.scalar_type(ty)), operands), ty }
    }

    pub fn int(&self, ty: Type, value: i64) -> SpirvValue {
        self.constant(Constant::from_i64(ty, value))
    }

    pub fn word(&self, value: u32) -> SpirvValue {
        self.int(Type::U32, value.into())
    }

    pub fn bool(&self, value: bool) -> SpirvValue {
        self.constant(Constant::bool(value))
    }

    fn instruction(&self, op: Op, ty: Word, operands: Vec<Operand>) -> Word {
        self.build(|b| {
            let id = b.id();
            let instruction = Instruction::new(op, Some(ty), Some(id), operands);
            built(b.insert_into_block(InsertPoint::End, instruction));
            id
        })
    }

    fn op(&self, op: Op, ty: Type, operands: &[SpirvValue]) -> SpirvValue {
        let operands = operands.iter().map(|operand| Operand::IdRef(operand.id)).collect();
        SpirvValue { id: self.instruction(op, self.scalar_type(ty), operands), ty }
    }

    fn extract(&self, vector: Word, ty: Type, index: usize) -> SpirvValue {
        let operands = vec![Operand::IdRef(vector), Operand::LiteralBit32(index as u32)];
        SpirvValue {
            id: self.instruction(Op::CompositeExtract, self.scalar_type(ty), operands),
            ty,
        }
    }

    fn global(&self, class: StorageClass, pointee: Word) -> Word {
        let ty = self.pointer_type(class, pointee);
        let ModuleState { builder, interface, .. } = &mut *self.state.borrow_mut();
        let id = builder.id();
        let variable = Instruction::new(Op::Variable, Some(ty), Some(id), vec![class.into()]);
        builder.insert_types_global_values(InsertPoint::End, variable);
        interface.push(id);
        id
    }

    /// A built-in vector of `len` words.
    fn input(&self, which: BuiltIn, len: usize) -> Word {
        let ty = self.vector_type(Type::U32, len);
        let known = self.state.borrow().inputs.iter().find(|input| input.0 == which).copied();
        let (_, variable) = known.unwrap_or_else(|| {
            let variable = self.global(StorageClass::Input, ty);
            self.build(|b| b.decorate(variable, Decoration::BuiltIn, [which.into()]));
            self.state.borrow_mut().inputs.push((which, variable));
            (which, variable)
        });
        self.instruction(Op::Load, ty, ids(&[variable]))
    }

    /// The first coordinate of a built-in such as `WorkgroupId`.
    pub fn coordinate(&self, which: BuiltIn) -> SpirvValue {
        self.extract(self.input(which, 3), Type::U32, 0)
    }

    pub fn name(&self, value: SpirvValue, name: &str) {
        self.build(|b| b.name(value.id, literal(name)));
    }

    /// Attributes what follows to a line of the user's program.
    pub fn at(&self, source: Source) {
        let ModuleState { builder, files, line, .. } = &mut *self.state.borrow_mut();
        if line.replace(source) != Some(source) && source.line > 0 {
            let file = files.entry(source.file);
            let file = *file.or_insert_with(|| builder.string(literal(source.file)));
            builder.line(file, source.line, 0);
        }
    }

    fn variable(&self, pointee: Word) -> Word {
        let class = StorageClass::Function;
        let (ty, id) = (self.pointer_type(class, pointee), self.build(Builder::id));
        let variable = Instruction::new(Op::Variable, Some(ty), Some(id), vec![class.into()]);
        self.state.borrow_mut().locals.push(variable);
        id
    }

    /// A local with no value yet.
    pub fn unset(&self, ty: Type) -> SpirvVariable {
        SpirvVariable { id: self.variable(self.scalar_type(ty)), ty, class: StorageClass::Function }
    }

    pub fn local(&self, initial: SpirvValue) -> SpirvVariable {
        let local = self.unset(initial.ty);
        self.set(local, initial);
        local
    }

    /// An array of `len` locals, to be taken apart with `element`.
    pub fn array(&self, ty: Type, len: u32) -> SpirvVariable {
        let operands = ids(&[self.scalar_type(ty), self.word(len).id]);
        let id = self.variable(self.declare(Op::TypeArray, None, operands));
        SpirvVariable { id, ty, class: StorageClass::Function }
    }

    /// The same in the memory of the workgroup.
    pub fn workgroup_array(&self, ty: Type, len: u32) -> SpirvVariable {
        let (class, operands) =
            (StorageClass::Workgroup, ids(&[self.scalar_type(ty), self.word(len).id]));
        SpirvVariable {
            id: self.global(class, self.declare(Op::TypeArray, None, operands)),
            ty,
            class,
        }
    }

    pub fn element(&self, array: SpirvVariable, position: SpirvValue) -> SpirvVariable {
        let ty = self.pointer_type(array.class, self.scalar_type(array.ty));
        SpirvVariable {
            id: self.instruction(Op::AccessChain, ty, ids(&[array.id, position.id])),
            ..array
        }
    }

    pub fn get(&self, variable: SpirvVariable) -> SpirvValue {
        let (ty, access) = (self.scalar_type(variable.ty), self.access_to(variable));
        let id = built(self.build(|b| b.load(ty, None, variable.id, access, [])));
        SpirvValue { id, ty: variable.ty }
    }

    pub fn set(&self, variable: SpirvVariable, value: SpirvValue) {
        let access = self.access_to(variable);
        built(self.build(|b| b.store(variable.id, value.id, access, [])));
    }

    fn access_to(&self, variable: SpirvVariable) -> Option<MemoryAccess> {
        (self.has_memory_model && variable.class == StorageClass::Workgroup)
            .then_some(MemoryAccess::NON_PRIVATE_POINTER)
    }

    fn labels<const N: usize>(&self) -> [Word; N] {
        std::array::from_fn(|_| self.build(Builder::id))
    }

    fn begin(&self, label: Word) {
        built(self.build(|b| b.begin_block(Some(label))));
        self.state.borrow_mut().line = None;
    }

    /// Ends the open block with a jump to `target`, and begins `next`.
    fn leave(&self, target: Word, next: Word) {
        built(self.build(|b| b.branch(target)));
        self.begin(next);
    }

    /// `arm` is called with `true` and then with `false`, to write the two arms.
    pub fn branch(&self, condition: SpirvValue, mut arm: impl FnMut(bool)) {
        let [then, otherwise, merge] = self.labels();
        built(self.build(|b| b.selection_merge(merge, SelectionControl::NONE)));
        built(self.build(|b| b.branch_conditional(condition.id, then, otherwise, [])));
        self.begin(then);
        arm(true);
        self.leave(merge, otherwise);
        arm(false);
        self.leave(merge, merge);
    }

    pub fn when(&self, condition: SpirvValue, body: impl FnOnce()) {
        let [then, merge] = self.labels();
        built(self.build(|b| b.selection_merge(merge, SelectionControl::NONE)));
        built(self.build(|b| b.branch_conditional(condition.id, then, merge, [])));
        self.begin(then);
        body();
        self.leave(merge, merge);
    }

    pub fn repeat_while(&self, condition: impl FnOnce() -> SpirvValue, body: impl FnOnce()) {
        let [header, test, pass, again, merge] = self.labels();
        self.leave(header, header);
        built(self.build(|b| b.loop_merge(merge, again, LoopControl::NONE, [])));
        self.leave(test, test);
        let condition = condition();
        built(self.build(|b| b.branch_conditional(condition.id, pass, merge, [])));
        self.begin(pass);
        body();
        self.leave(again, again);
        self.leave(header, merge);
    }
}
