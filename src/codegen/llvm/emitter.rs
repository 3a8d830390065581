//! A terse layer over inkwell's builder, in which one call serves scalars and vectors.

use inkwell::{
    AddressSpace, FloatPredicate, IntPredicate,
    attributes::{Attribute, AttributeLoc},
    basic_block::BasicBlock,
    builder::{Builder, BuilderError},
    context::Context,
    intrinsics::Intrinsic,
    module::{Linkage, Module},
    types::{BasicType, BasicTypeEnum, VectorType},
    values::{
        BasicValue, BasicValueEnum, CallSiteValue, FunctionValue, InstructionOpcode, PointerValue,
    },
};

use crate::ir::{Constant, Type};

pub type Val<'ctx> = BasicValueEnum<'ctx>;

/// A mutable variable. LLVM turns these into SSA values, which spares writing phi nodes.
#[derive(Clone, Copy)]
pub struct Local<'ctx> {
    pub address: PointerValue<'ctx>,
    ty: BasicTypeEnum<'ctx>,
}

pub struct Emitter<'a, 'ctx> {
    pub context: &'ctx Context,
    pub module: &'a Module<'ctx>,
    pub function: FunctionValue<'ctx>,
    pub builder: Builder<'ctx>,
    /// At the end of the entry block, where variables are declared.
    prologue: Builder<'ctx>,
}

/// The builder fails only if it has no position, or is given types that the verifier excludes.
pub fn built<T>(outcome: Result<T, BuilderError>) -> T {
    outcome.expect("the instruction is well formed")
}

impl<'a, 'ctx> Emitter<'a, 'ctx> {
    /// Starts the body of `function`.
    pub fn new(
        context: &'ctx Context,
        module: &'a Module<'ctx>,
        function: FunctionValue<'ctx>,
    ) -> Self {
        // A function that may unwind gets unwind tables. On Windows their relocations abort the
        // loader whenever it happens to map the sections of an object out of order.
        let nounwind = Attribute::get_named_enum_kind_id("nounwind");
        function.add_attribute(AttributeLoc::Function, context.create_enum_attribute(nounwind, 0));
        let (builder, prologue) = (context.create_builder(), context.create_builder());
        let [entry, start] =
            ["entry", "start"].map(|name| context.append_basic_block(function, name));
        prologue.position_at_end(entry);
        prologue.position_before(&built(prologue.build_unconditional_branch(start)));
        builder.position_at_end(start);
        Self { context, module, function, builder, prologue }
    }

    /// Starts another function of the module, with parameters like `arguments`. It is never inlined.
    pub fn subroutine(&self, arguments: &[Val<'ctx>], results: &[BasicTypeEnum<'ctx>]) -> Self {
        let params = Vec::from_iter(arguments.iter().map(|argument| argument.get_type().into()));
        let signature = match results {
            [] => self.context.void_type().fn_type(&params, false),
            _ => self.context.struct_type(results, false).fn_type(&params, false),
        };
        let function = self.module.add_function("subroutine", signature, Some(Linkage::Internal));
        let is_for_kernel = |attribute: &Attribute| {
            attribute.is_string() && attribute.get_string_kind_id().to_bytes().starts_with(b"nvvm.")
        };
        let mut attributes = self.function.attributes(AttributeLoc::Function);
        attributes.retain(|attribute| !is_for_kernel(attribute));
        // The lanes of a GPU may exchange values in it.
        attributes.extend(["noinline", "convergent"].map(|name| {
            self.context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), 0)
        }));
        attributes.into_iter().for_each(|own| function.add_attribute(AttributeLoc::Function, own));
        Self::new(self.context, self.module, function)
    }

    /// Ends a subroutine.
    pub fn return_values(&self, values: &[Val<'ctx>]) {
        built(match values {
            [] => self.builder.build_return(None),
            _ => self.builder.build_aggregate_return(values),
        });
    }

    pub fn call_subroutine(
        &self,
        callee: FunctionValue<'ctx>,
        arguments: &[Val<'ctx>],
    ) -> Vec<Val<'ctx>> {
        let arguments: Vec<_> = arguments.iter().map(|&argument| argument.into()).collect();
        let results = built(self.builder.build_call(callee, &arguments, "")).try_as_basic_value();
        let Some(Val::StructValue(results)) = results.basic() else { return Vec::new() };
        let result = |k| built(self.builder.build_extract_value(results, k, ""));
        (0..results.get_type().count_fields()).map(result).collect()
    }

    pub fn scalar_type(&self, ty: Type) -> BasicTypeEnum<'ctx> {
        match ty {
            Type::Bool => self.context.bool_type().into(),
            Type::I32 | Type::U32 => self.context.i32_type().into(),
            Type::U8 => self.context.i8_type().into(),
            Type::U16 => self.context.i16_type().into(),
            Type::I64 => self.context.i64_type().into(),
            Type::F32 => self.context.f32_type().into(),
            Type::F64 => self.context.f64_type().into(),
        }
    }

    pub fn pointer_type(&self) -> BasicTypeEnum<'ctx> {
        self.context.ptr_type(AddressSpace::default()).into()
    }

    pub fn vector_type(&self, element: BasicTypeEnum<'ctx>, lanes: usize) -> BasicTypeEnum<'ctx> {
        match element {
            BasicTypeEnum::FloatType(ty) => ty.vec_type(lanes as u32).into(),
            other => other.into_int_type().vec_type(lanes as u32).into(),
        }
    }

    /// `None` for a scalar.
    pub fn lanes(&self, value: Val<'ctx>) -> Option<usize> {
        value.is_vector_value().then(|| value.into_vector_value().get_type().get_size() as usize)
    }

    /// `ty`, with as many lanes as `like`.
    pub fn type_like(&self, ty: Type, like: Val<'ctx>) -> BasicTypeEnum<'ctx> {
        let scalar = self.scalar_type(ty);
        self.lanes(like).map_or(scalar, |lanes| self.vector_type(scalar, lanes))
    }

    pub fn constant(&self, constant: Constant) -> Val<'ctx> {
        match self.scalar_type(constant.ty) {
            BasicTypeEnum::FloatType(ty) => ty.const_float(constant.to_f64()).into(),
            other => other.into_int_type().const_int(constant.bits, false).into(),
        }
    }

    pub fn int(&self, ty: Type, value: i64) -> Val<'ctx> {
        self.constant(Constant::from_i64(ty, value))
    }

    /// The constant, in as many lanes as `like` has.
    pub fn constant_like(&self, constant: Constant, like: Val<'ctx>) -> Val<'ctx> {
        let scalar = self.constant(constant);
        self.lanes(like).map_or(scalar, |lanes| self.constants(vec![scalar; lanes]))
    }

    pub fn constants(&self, elements: impl IntoIterator<Item = Val<'ctx>>) -> Val<'ctx> {
        VectorType::const_vector(&Vec::from_iter(elements)).into()
    }

    pub fn op(&self, opcode: InstructionOpcode, a: Val<'ctx>, b: Val<'ctx>) -> Val<'ctx> {
        built(self.builder.build_binop(opcode, a, b, ""))
    }

    pub fn convert(
        &self,
        opcode: InstructionOpcode,
        value: Val<'ctx>,
        to: BasicTypeEnum<'ctx>,
    ) -> Val<'ctx> {
        if value.get_type() == to {
            value
        } else {
            built(self.builder.build_cast(opcode, value, to, ""))
        }
    }

    pub fn compare(&self, predicate: IntPredicate, a: Val<'ctx>, b: Val<'ctx>) -> Val<'ctx> {
        let builder = &self.builder;
        match a {
            Val::VectorValue(a) => {
                built(builder.build_int_compare(predicate, a, b.into_vector_value(), "")).into()
            }
            _ => built(builder.build_int_compare(
                predicate,
                a.into_int_value(),
                b.into_int_value(),
                "",
            ))
            .into(),
        }
    }

    pub fn compare_floats(
        &self,
        predicate: FloatPredicate,
        a: Val<'ctx>,
        b: Val<'ctx>,
    ) -> Val<'ctx> {
        let builder = &self.builder;
        match a {
            Val::VectorValue(a) => {
                built(builder.build_float_compare(predicate, a, b.into_vector_value(), "")).into()
            }
            _ => built(builder.build_float_compare(
                predicate,
                a.into_float_value(),
                b.into_float_value(),
                "",
            ))
            .into(),
        }
    }

    pub fn differ(&self, a: Val<'ctx>, b: Val<'ctx>) -> Val<'ctx> {
        let (a, b) = (a.into_pointer_value(), b.into_pointer_value());
        built(self.builder.build_int_compare(IntPredicate::NE, a, b, "")).into()
    }

    pub fn select(&self, condition: Val<'ctx>, then: Val<'ctx>, otherwise: Val<'ctx>) -> Val<'ctx> {
        built(match condition {
            Val::VectorValue(mask) => self.builder.build_select(mask, then, otherwise, ""),
            _ => self.builder.build_select(condition.into_int_value(), then, otherwise, ""),
        })
    }

    /// Calls the intrinsic `name`, in its overload for `types`.
    pub fn call(
        &self,
        name: &str,
        types: &[BasicTypeEnum<'ctx>],
        arguments: &[Val<'ctx>],
    ) -> CallSiteValue<'ctx> {
        let callee =
            Intrinsic::find(name).and_then(|found| found.get_declaration(self.module, types));
        let arguments: Vec<_> = arguments.iter().map(|&argument| argument.into()).collect();
        built(self.builder.build_call(callee.expect("LLVM has the intrinsic"), &arguments, ""))
    }

    /// The result of an intrinsic that is overloaded on the type of its first argument.
    pub fn intrinsic(&self, name: &str, arguments: &[Val<'ctx>]) -> Val<'ctx> {
        self.call(name, &[arguments[0].get_type()], arguments).try_as_basic_value().unwrap_basic()
    }

    /// Lane `k` of the result is lane `picks[k]` of `a` followed by `b`.
    pub fn shuffle(
        &self,
        a: Val<'ctx>,
        b: Val<'ctx>,
        picks: impl IntoIterator<Item = usize>,
    ) -> Val<'ctx> {
        let picks = self.constants(picks.into_iter().map(|pick| self.int(Type::I32, pick as i64)));
        let [a, b, picks] = [a, b, picks].map(Val::into_vector_value);
        built(self.builder.build_shuffle_vector(a, b, picks, "")).into()
    }

    pub fn extract(&self, vector: Val<'ctx>, lane: Val<'ctx>) -> Val<'ctx> {
        built(self.builder.build_extract_element(
            vector.into_vector_value(),
            lane.into_int_value(),
            "",
        ))
    }

    pub fn pack(&self, scalars: &[Val<'ctx>]) -> Val<'ctx> {
        let empty =
            self.vector_type(scalars[0].get_type(), scalars.len()).into_vector_type().get_poison();
        let insert = |vector, (lane, &scalar): (i64, &Val<'ctx>)| {
            built(self.builder.build_insert_element(
                vector,
                scalar,
                self.int(Type::I32, lane).into_int_value(),
                "",
            ))
        };
        (0..).zip(scalars).fold(empty, insert).into()
    }

    pub fn splat(&self, scalar: Val<'ctx>, lanes: usize) -> Val<'ctx> {
        let single = self.pack(&[scalar]);
        self.shuffle(single, single, std::iter::repeat_n(0, lanes))
    }

    /// `pointer` plus a signed number of bytes.
    pub fn offset(&self, pointer: Val<'ctx>, bytes: Val<'ctx>) -> Val<'ctx> {
        let (pointer, bytes) = (pointer.into_pointer_value(), [bytes.into_int_value()]);
        // SAFETY: one index into `i8` is valid for any pointer; nothing is dereferenced here.
        built(unsafe { self.builder.build_gep(self.context.i8_type(), pointer, &bytes, "") }).into()
    }

    pub fn offset_by(&self, pointer: Val<'ctx>, bytes: i64) -> Val<'ctx> {
        if bytes == 0 { pointer } else { self.offset(pointer, self.int(Type::I64, bytes)) }
    }

    pub fn load(&self, ty: BasicTypeEnum<'ctx>, pointer: Val<'ctx>, alignment: usize) -> Val<'ctx> {
        let value = built(self.builder.build_load(ty, pointer.into_pointer_value(), ""));
        let aligned = value.as_instruction_value().map(|load| load.set_alignment(alignment as u32));
        assert!(matches!(aligned, Some(Ok(()))), "the alignment is a power of two");
        value
    }

    pub fn store(&self, pointer: Val<'ctx>, value: Val<'ctx>, alignment: usize) {
        let store = built(self.builder.build_store(pointer.into_pointer_value(), value));
        store.set_alignment(alignment as u32).expect("the alignment is a power of two");
    }

    /// A variable, which holds `initial`, a constant, from the start of the function.
    pub fn local(&self, initial: Val<'ctx>) -> Local<'ctx> {
        let ty = initial.get_type();
        let address = built(self.prologue.build_alloca(ty, ""));
        built(self.prologue.build_store(address, initial));
        Local { address, ty }
    }

    /// A variable that holds `value` from here on.
    pub fn local_from(&self, value: Val<'ctx>) -> Local<'ctx> {
        let local = self.local(value.get_type().const_zero());
        self.set(local, value);
        local
    }

    /// Stack memory for `len` values of `ty`.
    pub fn array(&self, ty: BasicTypeEnum<'ctx>, len: usize) -> Val<'ctx> {
        built(self.prologue.build_alloca(ty.array_type(len as u32), "")).into()
    }

    pub fn get(&self, local: Local<'ctx>) -> Val<'ctx> {
        built(self.builder.build_load(local.ty, local.address, ""))
    }

    pub fn set(&self, local: Local<'ctx>, value: Val<'ctx>) {
        built(self.builder.build_store(local.address, value));
    }

    pub fn block(&self) -> BasicBlock<'ctx> {
        self.context.append_basic_block(self.function, "")
    }

    pub fn enter(&self, block: BasicBlock<'ctx>) {
        self.builder.position_at_end(block);
    }

    pub fn jump(&self, to: BasicBlock<'ctx>) {
        built(self.builder.build_unconditional_branch(to));
    }

    /// Carries on in a new block where `condition` holds, and gives the block that runs otherwise.
    pub fn begin_if(&self, condition: Val<'ctx>) -> BasicBlock<'ctx> {
        let (then, otherwise) = (self.block(), self.block());
        built(self.builder.build_conditional_branch(condition.into_int_value(), then, otherwise));
        self.enter(then);
        otherwise
    }

    /// Jumps to `block`, and carries on there.
    pub fn fall_into(&self, block: BasicBlock<'ctx>) -> BasicBlock<'ctx> {
        self.jump(block);
        self.enter(block);
        block
    }

    /// Jumps to `to`, and carries on in `next`.
    pub fn leave(&self, to: BasicBlock<'ctx>, next: BasicBlock<'ctx>) {
        self.jump(to);
        self.enter(next);
    }

    /// Tells the code generator that `condition` nearly always holds.
    pub fn likely(&self, condition: Val<'ctx>) -> Val<'ctx> {
        self.intrinsic("llvm.expect", &[condition, self.constant(Constant::bool(true))])
    }
}
