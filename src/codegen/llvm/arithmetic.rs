//! Lowers arithmetic to the meaning that `ir::eval` gives it. No input yields poison or a trap, so
//! lanes that are switched off may hold anything.

use inkwell::{
    AtomicOrdering, AtomicRMWBinOp, FloatPredicate, IntPredicate,
    llvm_sys::core::LLVMBuildAtomicRMW,
    types::BasicTypeEnum,
    values::{AsValueRef, InstructionOpcode::*},
};

use super::{Emitter, Val, built};
use crate::ir::{Binary, Constant, Op, Reduction, Type, Unary};

impl<'ctx> Emitter<'_, 'ctx> {
    /// The operands are all scalars or all vectors, but for the condition of a select. The last of
    /// them has type `from`.
    pub fn arithmetic(&self, op: &Op, operands: &[Val<'ctx>], from: Type, to: Type) -> Val<'ctx> {
        match (op, operands) {
            (&Op::Const(constant), _) => self.constant(constant),
            (&Op::Unary(op), &[a]) => self.unary(op, from, a),
            (&Op::Binary(op), &[a, b]) => self.binary(op, from, a, b),
            (Op::Fma, _) => self.intrinsic("llvm.fma", operands),
            (Op::Select, &[condition, a, b]) => self.select(condition, a, b),
            (Op::Cast, &[a]) => self.cast(a, from, to),
            (Op::Bitcast, &[a]) => self.convert(BitCast, a, self.type_like(to, a)),
            _ => unreachable!("{op:?} is no arithmetic"),
        }
    }

    fn number(&self, ty: Type, value: f64, like: Val<'ctx>) -> Val<'ctx> {
        self.constant_like(Constant::from_f64(ty, value), like)
    }

    /// The type of a 16-bit float, or of a vector of them.
    fn half_like(&self, like: Val<'ctx>) -> BasicTypeEnum<'ctx> {
        let scalar = self.context.f16_type().into();
        self.lanes(like).map_or(scalar, |lanes| self.vector_type(scalar, lanes))
    }

    pub fn unary(&self, op: Unary, ty: Type, a: Val<'ctx>) -> Val<'ctx> {
        let zero_is_poison = self.constant(Constant::bool(false));
        match op {
            Unary::Neg if ty.is_float() => match a {
                Val::VectorValue(a) => built(self.builder.build_float_neg(a, "")).into(),
                _ => built(self.builder.build_float_neg(a.into_float_value(), "")).into(),
            },
            Unary::Neg => self.op(Sub, a.get_type().const_zero(), a),
            Unary::Not => self.op(Xor, a, self.constant_like(Constant::from_i64(ty, -1), a)),
            Unary::Abs if ty.is_float() => self.intrinsic("llvm.fabs", &[a]),
            Unary::Abs if ty == Type::U32 => a,
            Unary::Abs => self.intrinsic("llvm.abs", &[a, zero_is_poison]),
            Unary::TrailingZeros => self.intrinsic("llvm.cttz", &[a, zero_is_poison]),
            Unary::FromHalf => {
                let bits = self.cast(a, ty, Type::U16);
                let half = self.convert(BitCast, bits, self.half_like(a));
                let float = self.convert(FPExt, half, self.type_like(Type::F32, a));
                self.convert(BitCast, float, a.get_type())
            }
            Unary::ToHalf => {
                let float = self.convert(BitCast, a, self.type_like(Type::F32, a));
                let half = self.convert(FPTrunc, float, self.half_like(a));
                self.cast(self.convert(BitCast, half, self.type_like(Type::U16, a)), Type::U16, ty)
            }
            Unary::Floor => self.intrinsic("llvm.floor", &[a]),
            Unary::Ceil => self.intrinsic("llvm.ceil", &[a]),
            Unary::Round => self.intrinsic("llvm.roundeven", &[a]),
            Unary::Sqrt => self.intrinsic("llvm.sqrt", &[a]),
            _ => unreachable!("{op:?} has been lowered"),
        }
    }

    pub fn binary(&self, op: Binary, ty: Type, a: Val<'ctx>, b: Val<'ctx>) -> Val<'ctx> {
        if ty.is_float() { self.float_binary(op, a, b) } else { self.integer_binary(op, ty, a, b) }
    }

    fn float_binary(&self, op: Binary, a: Val<'ctx>, b: Val<'ctx>) -> Val<'ctx> {
        match op {
            Binary::Add => self.op(FAdd, a, b),
            Binary::Sub => self.op(FSub, a, b),
            Binary::Mul => self.op(FMul, a, b),
            Binary::Div => self.op(FDiv, a, b),
            Binary::MulOrZero => {
                let zero = a.get_type().const_zero();
                let [has_a, has_b] =
                    [a, b].map(|x| self.compare_floats(FloatPredicate::UNE, x, zero));
                self.select(self.op(And, has_a, has_b), self.op(FMul, a, b), zero)
            }
            Binary::Min => self.intrinsic("llvm.minnum", &[a, b]),
            Binary::Max => self.intrinsic("llvm.maxnum", &[a, b]),
            Binary::Eq => self.compare_floats(FloatPredicate::OEQ, a, b),
            Binary::Ne => self.compare_floats(FloatPredicate::UNE, a, b),
            Binary::Lt => self.compare_floats(FloatPredicate::OLT, a, b),
            Binary::Le => self.compare_floats(FloatPredicate::OLE, a, b),
            _ => unreachable!("{op:?} has been lowered"),
        }
    }

    fn integer_binary(&self, op: Binary, ty: Type, a: Val<'ctx>, b: Val<'ctx>) -> Val<'ctx> {
        fn by_sign<T>(ty: Type, signed: T, unsigned: T) -> T {
            if ty == Type::U32 { unsigned } else { signed }
        }
        let count = || self.op(And, b, self.number(ty, (8 * ty.size() - 1) as f64, b));
        match op {
            Binary::Add => self.op(Add, a, b),
            Binary::Sub => self.op(Sub, a, b),
            Binary::Mul => self.op(Mul, a, b),
            Binary::Div | Binary::Rem => self.divide(op, ty, a, b),
            Binary::Min => self.intrinsic(by_sign(ty, "llvm.smin", "llvm.umin"), &[a, b]),
            Binary::Max => self.intrinsic(by_sign(ty, "llvm.smax", "llvm.umax"), &[a, b]),
            Binary::And => self.op(And, a, b),
            Binary::Or => self.op(Or, a, b),
            Binary::Xor => self.op(Xor, a, b),
            Binary::Shl => self.op(Shl, a, count()),
            Binary::Shr => self.op(by_sign(ty, AShr, LShr), a, count()),
            Binary::Eq => self.compare(IntPredicate::EQ, a, b),
            Binary::Ne => self.compare(IntPredicate::NE, a, b),
            Binary::Lt => self.compare(by_sign(ty, IntPredicate::SLT, IntPredicate::ULT), a, b),
            Binary::Le => self.compare(by_sign(ty, IntPredicate::SLE, IntPredicate::ULE), a, b),
            _ => unreachable!("{op:?} takes floats"),
        }
    }

    /// The machine's division traps on 0, and on -1 under the least integer; it gets 1 instead.
    fn divide(&self, op: Binary, ty: Type, a: Val<'ctx>, b: Val<'ctx>) -> Val<'ctx> {
        let number = |value| self.number(ty, value, b);
        let equals = |value| self.compare(IntPredicate::EQ, b, number(value));
        if ty == Type::U32 {
            return self.op(
                if op == Binary::Div { UDiv } else { URem },
                a,
                self.select(equals(0.0), number(1.0), b),
            );
        }
        let divisor = self.select(self.op(Or, equals(0.0), equals(-1.0)), number(1.0), b);
        if op == Binary::Rem {
            return self.op(SRem, a, divisor);
        }
        self.select(equals(-1.0), self.unary(Unary::Neg, ty, a), self.op(SDiv, a, divisor))
    }

    pub fn cast(&self, a: Val<'ctx>, from: Type, to: Type) -> Val<'ctx> {
        let is_unsigned = matches!(from, Type::Bool | Type::U8 | Type::U16 | Type::U32);
        let opcode = match (from.is_float(), to.is_float()) {
            _ if to == Type::Bool => {
                return self.binary(Binary::Ne, from, a, a.get_type().const_zero());
            }
            (true, false) => return self.saturate(a, from, to),
            (true, true) if to == Type::F64 => FPExt,
            (true, true) => FPTrunc,
            (false, true) if is_unsigned => UIToFP,
            (false, true) => SIToFP,
            _ if from != Type::Bool && to.size() < from.size() => Trunc,
            _ if is_unsigned => ZExt,
            _ => SExt,
        };
        self.convert(opcode, a, self.type_like(to, a))
    }

    /// Written out, because LLVM's saturating intrinsics work on one lane at a time.
    fn saturate(&self, a: Val<'ctx>, from: Type, to: Type) -> Val<'ctx> {
        let [least, greatest] =
            [f64::NEG_INFINITY, f64::INFINITY].map(|end| Constant::from_f64(to, end));
        let [low, high] =
            [least.to_f64(), greatest.to_f64() + 1.0].map(|end| self.number(from, end, a));
        let raised = self.select(self.compare_floats(FloatPredicate::OGT, a, low), a, low);
        let plain = self.convert(
            if to == Type::U32 { FPToUI } else { FPToSI },
            raised,
            self.type_like(to, a),
        );
        let capped = self.select(
            self.compare_floats(FloatPredicate::OGE, a, high),
            self.constant_like(greatest, a),
            plain,
        );
        self.select(
            self.compare_floats(FloatPredicate::ORD, a, a),
            capped,
            plain.get_type().const_zero(),
        )
    }

    /// A value as memory holds it: a `bool` takes a word.
    pub fn stored(&self, value: Val<'ctx>, ty: Type) -> Val<'ctx> {
        if ty == Type::Bool { self.cast(value, ty, Type::U32) } else { value }
    }

    pub fn loaded(&self, value: Val<'ctx>, ty: Type) -> Val<'ctx> {
        if ty == Type::Bool { self.cast(value, Type::U32, ty) } else { value }
    }

    pub fn memory_type(&self, ty: Type) -> BasicTypeEnum<'ctx> {
        self.scalar_type(if ty == Type::Bool { Type::U32 } else { ty })
    }

    /// The value that a reduction leaves any other alone with.
    pub fn identity(&self, how: Reduction, ty: Type) -> Val<'ctx> {
        self.constant(how.identity(ty))
    }

    /// Combines a scalar with memory, indivisibly, and gives what was there.
    pub fn atomic(
        &self,
        how: Reduction,
        ty: Type,
        pointer: Val<'ctx>,
        value: Val<'ctx>,
    ) -> Val<'ctx> {
        let op = match (how, ty) {
            (Reduction::Add, _) if ty.is_float() => AtomicRMWBinOp::FAdd,
            (Reduction::Min, _) if ty.is_float() => AtomicRMWBinOp::FMin,
            (Reduction::Max, _) if ty.is_float() => AtomicRMWBinOp::FMax,
            (Reduction::Add, _) => AtomicRMWBinOp::Add,
            (Reduction::Min, Type::U32) => AtomicRMWBinOp::UMin,
            (Reduction::Max, Type::U32) => AtomicRMWBinOp::UMax,
            (Reduction::Min, _) => AtomicRMWBinOp::Min,
            (Reduction::Max, _) => AtomicRMWBinOp::Max,
            (Reduction::And, _) => AtomicRMWBinOp::And,
            (Reduction::Or, _) => AtomicRMWBinOp::Or,
        };
        let (pointer, value) = (pointer.as_value_ref(), value.as_value_ref());
        let ordering = AtomicOrdering::Monotonic.into();
        // SAFETY: the builder has a position, and both values belong to its context. inkwell's own
        // call takes integers only.
        unsafe {
            Val::new(LLVMBuildAtomicRMW(
                self.builder.as_mut_ptr(),
                op.into(),
                pointer,
                value,
                ordering,
                0,
            ))
        }
    }
}
