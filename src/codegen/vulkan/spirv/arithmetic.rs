//! Lowers arithmetic to the meaning that `ir::eval` gives it. Every input has a defined result, so
//! an invocation that has failed a check can carry on with whatever it holds.

use rspirv::{
    dr::Operand,
    spirv::{Decoration, GlslStd450Op as Glsl, Op as Spirv},
};

use super::{SpirvValue, Writer};
use crate::ir::{Binary, Constant, GpuOp, Op, Type, Unary};

impl Writer<'_> {
    /// The result has type `to`.
    pub fn arithmetic(&self, op: &Op, operands: &[SpirvValue], to: Type) -> SpirvValue {
        match (op, operands) {
            (&Op::Const(constant), _) => self.constant(constant),
            (&Op::Unary(op), &[a]) => self.unary(op, a),
            (&Op::Binary(op), &[a, b]) => self.binary(op, a, b),
            (Op::Fma, _) => self.as_written(self.glsl(Glsl::Fma, operands)),
            (Op::Select, &[condition, a, b]) => self.select(condition, a, b),
            (Op::Cast, &[a]) => self.cast(a, to),
            (Op::Bitcast, &[a]) => self.bitcast(a, to),
            (Op::Gpu(GpuOp::CountOnes), _) => self.op(Spirv::BitCount, to, operands),
            (Op::Gpu(GpuOp::HighestBit), _) => self.glsl(Glsl::FindUMsb, operands),
            _ => unreachable!("{op:?} is no arithmetic"),
        }
    }

    /// Forbids the driver to fuse or reorder the operation: an adjoint must round as its task did.
    fn as_written(&self, result: SpirvValue) -> SpirvValue {
        self.build(|b| b.decorate(result.id, Decoration::NoContraction, []));
        result
    }

    fn glsl(&self, op: Glsl, operands: &[SpirvValue]) -> SpirvValue {
        let mut all = vec![Operand::IdRef(self.glsl), Operand::LiteralExtInstInteger(op as u32)];
        all.extend(operands.iter().map(|operand| Operand::IdRef(operand.id)));
        let ty = operands[0].ty;
        SpirvValue { id: self.instruction(Spirv::ExtInst, self.scalar_type(ty), all), ty }
    }

    pub fn number(&self, ty: Type, value: f64) -> SpirvValue {
        self.constant(Constant::from_f64(ty, value))
    }

    pub fn select(
        &self,
        condition: SpirvValue,
        then: SpirvValue,
        otherwise: SpirvValue,
    ) -> SpirvValue {
        self.op(Spirv::Select, then.ty, &[condition, then, otherwise])
    }

    pub fn not(&self, a: SpirvValue) -> SpirvValue {
        self.unary(Unary::Not, a)
    }

    pub fn and(&self, a: SpirvValue, b: SpirvValue) -> SpirvValue {
        self.binary(Binary::And, a, b)
    }

    pub fn add(&self, a: SpirvValue, b: SpirvValue) -> SpirvValue {
        self.binary(Binary::Add, a, b)
    }

    /// `a op number`.
    pub fn binary_with(&self, op: Binary, a: SpirvValue, number: i64) -> SpirvValue {
        match (op, number) {
            (Binary::Add | Binary::Sub, 0) | (Binary::Mul, 1) if a.ty.is_integer() => a,
            _ => self.binary(op, a, self.int(a.ty, number)),
        }
    }

    fn unary(&self, op: Unary, a: SpirvValue) -> SpirvValue {
        match op {
            Unary::Neg if a.ty.is_float() => self.as_written(self.op(Spirv::FNegate, a.ty, &[a])),
            Unary::Neg => self.op(Spirv::SNegate, a.ty, &[a]),
            Unary::Not if a.ty == Type::Bool => self.op(Spirv::LogicalNot, a.ty, &[a]),
            Unary::Not => self.op(Spirv::Not, a.ty, &[a]),
            Unary::Abs if a.ty.is_float() => self.glsl(Glsl::FAbs, &[a]),
            Unary::Abs if a.ty == Type::U32 => a,
            Unary::Abs => self.glsl(Glsl::SAbs, &[a]),
            Unary::TrailingZeros => self.trailing_zeros(a),
            Unary::Floor => self.glsl(Glsl::Floor, &[a]),
            Unary::Ceil => self.glsl(Glsl::Ceil, &[a]),
            Unary::Round if a.ty == Type::F64 => self.round_by_floor(a),
            Unary::Round => self.glsl(Glsl::RoundEven, &[a]),
            Unary::Sqrt => self.as_written(self.glsl(Glsl::Sqrt, &[a])),
            _ => unreachable!("{op:?} has been lowered"),
        }
    }

    /// On some processors, lavapipe's `RoundEven` leaves an `f64` above 2²⁴ as it is.
    fn round_by_floor(&self, a: SpirvValue) -> SpirvValue {
        let [zero, half, one] = [0.0, 0.5, 1.0].map(|value| self.number(a.ty, value));
        let split = |x| {
            let whole = self.unary(Unary::Floor, x);
            (whole, self.binary(Binary::Sub, x, whole))
        };
        let (whole, fraction) = split(self.unary(Unary::Abs, a));
        let is_odd = self.binary(Binary::Eq, split(self.binary(Binary::Mul, whole, half)).1, half);
        let [is_above, reaches] =
            [Binary::Lt, Binary::Le].map(|op| self.binary(op, half, fraction));
        let goes_up = self.select(is_odd, reaches, is_above);
        let size = self.select(goes_up, self.add(whole, one), whole);
        // Zeros keep their signs.
        let unless_negative = self.select(self.binary(Binary::Lt, zero, a), size, a);
        self.select(self.binary(Binary::Lt, a, zero), self.unary(Unary::Neg, size), unless_negative)
    }

    fn trailing_zeros(&self, a: SpirvValue) -> SpirvValue {
        // With no bit set, the search gives all ones.
        let of_word = |word| self.binary_with(Binary::Min, self.glsl(Glsl::FindILsb, &[word]), 32);
        let low = of_word(self.cast(a, Type::U32));
        if a.ty != Type::I64 {
            return self.cast(low, a.ty);
        }
        let high = of_word(self.cast(self.binary_with(Binary::Shr, a, 32), Type::U32));
        self.cast(
            self.select(self.binary_with(Binary::Eq, low, 32), self.add(low, high), low),
            a.ty,
        )
    }

    pub fn binary(&self, op: Binary, a: SpirvValue, b: SpirvValue) -> SpirvValue {
        match a.ty {
            Type::Bool => {
                let op = match op {
                    Binary::And => Spirv::LogicalAnd,
                    Binary::Or => Spirv::LogicalOr,
                    Binary::Eq => Spirv::LogicalEqual,
                    Binary::Ne | Binary::Xor => Spirv::LogicalNotEqual,
                    _ => unreachable!("{op:?} takes numbers"),
                };
                self.op(op, Type::Bool, &[a, b])
            }
            Type::F32 | Type::F64 => self.float_binary(op, a, b),
            _ => self.integer_binary(op, a, b),
        }
    }

    fn float_binary(&self, op: Binary, a: SpirvValue, b: SpirvValue) -> SpirvValue {
        let rounded = |op| self.as_written(self.op(op, a.ty, &[a, b]));
        let compare = |op| self.as_written(self.op(op, Type::Bool, &[a, b]));
        match op {
            Binary::Add => rounded(Spirv::FAdd),
            Binary::Sub => rounded(Spirv::FSub),
            Binary::Mul => rounded(Spirv::FMul),
            Binary::Div => rounded(Spirv::FDiv),
            Binary::MulOrZero => {
                let zero = self.number(a.ty, 0.0);
                let [has_a, has_b] = [a, b].map(|x| self.binary(Binary::Ne, x, zero));
                self.select(self.and(has_a, has_b), rounded(Spirv::FMul), zero)
            }
            Binary::Min => self.as_written(self.glsl(Glsl::NMin, &[a, b])),
            Binary::Max => self.as_written(self.glsl(Glsl::NMax, &[a, b])),
            Binary::Eq if a == b => self.not(self.is_nan(a)),
            Binary::Ne if a == b => self.is_nan(a),
            Binary::Eq => compare(Spirv::FOrdEqual),
            Binary::Ne => compare(Spirv::FUnordNotEqual),
            Binary::Lt => compare(Spirv::FOrdLessThan),
            Binary::Le => compare(Spirv::FOrdLessThanEqual),
            _ => unreachable!("{op:?} has been lowered"),
        }
    }

    /// By the bits, which no optimiser second-guesses.
    fn is_nan(&self, a: SpirvValue) -> SpirvValue {
        let (ty, magnitude) =
            if a.ty == Type::F32 { (Type::I32, i32::MAX.into()) } else { (Type::I64, i64::MAX) };
        let infinity = self.int(ty, Constant::from_f64(a.ty, f64::INFINITY).bits as i64);
        let bits = self.binary_with(Binary::And, self.bitcast(a, ty), magnitude);
        self.binary(Binary::Lt, infinity, bits)
    }

    fn integer_binary(&self, op: Binary, a: SpirvValue, b: SpirvValue) -> SpirvValue {
        fn by_sign<T>(of: SpirvValue, signed: T, unsigned: T) -> T {
            if of.ty == Type::U32 { unsigned } else { signed }
        }
        let plain = |op| self.op(op, a.ty, &[a, b]);
        let compare = |op| self.op(op, Type::Bool, &[a, b]);
        let shift = |op| {
            let count = self.binary_with(Binary::And, b, 8 * a.ty.size() as i64 - 1);
            self.op(op, a.ty, &[a, self.cast(count, Type::U32)])
        };
        match op {
            Binary::Add => plain(Spirv::IAdd),
            Binary::Sub => plain(Spirv::ISub),
            Binary::Mul => plain(Spirv::IMul),
            Binary::Div => self.divide(a, b),
            // Vulkan leaves the remainder of a negative number undefined.
            Binary::Rem => {
                let remainder = self.binary(Binary::Mul, self.divide(a, b), b);
                let remainder = self.binary(Binary::Sub, a, remainder);
                self.select(self.binary_with(Binary::Eq, b, 0), b, remainder)
            }
            Binary::Min => self.glsl(by_sign(a, Glsl::SMin, Glsl::UMin), &[a, b]),
            Binary::Max => self.glsl(by_sign(a, Glsl::SMax, Glsl::UMax), &[a, b]),
            Binary::And => plain(Spirv::BitwiseAnd),
            Binary::Or => plain(Spirv::BitwiseOr),
            Binary::Xor => plain(Spirv::BitwiseXor),
            Binary::Shl => shift(Spirv::ShiftLeftLogical),
            Binary::Shr => shift(by_sign(a, Spirv::ShiftRightArithmetic, Spirv::ShiftRightLogical)),
            Binary::Eq => compare(Spirv::IEqual),
            Binary::Ne => compare(Spirv::INotEqual),
            Binary::Lt => compare(by_sign(a, Spirv::SLessThan, Spirv::ULessThan)),
            Binary::Le => compare(by_sign(a, Spirv::SLessThanEqual, Spirv::ULessThanEqual)),
            _ => unreachable!("{op:?} takes floats"),
        }
    }

    /// Division is undefined for 0, and for -1 under the least integer; it gets 1 instead.
    fn divide(&self, a: SpirvValue, b: SpirvValue) -> SpirvValue {
        let (is_zero, one) = (self.binary_with(Binary::Eq, b, 0), self.int(a.ty, 1));
        if a.ty == Type::U32 {
            return self.op(Spirv::UDiv, a.ty, &[a, self.select(is_zero, one, b)]);
        }
        let negates = self.binary_with(Binary::Eq, b, -1);
        let divisor = self.select(self.binary(Binary::Or, is_zero, negates), one, b);
        self.select(negates, self.unary(Unary::Neg, a), self.op(Spirv::SDiv, a.ty, &[a, divisor]))
    }

    pub fn bitcast(&self, a: SpirvValue, to: Type) -> SpirvValue {
        if self.scalar_type(a.ty) == self.scalar_type(to) {
            return SpirvValue { ty: to, ..a };
        }
        self.op(Spirv::Bitcast, to, &[a])
    }

    pub fn cast(&self, a: SpirvValue, to: Type) -> SpirvValue {
        let op = match (a.ty.is_float(), to.is_float()) {
            _ if a.ty == to => return a,
            _ if a.ty == Type::Bool => return self.select(a, self.int(to, 1), self.int(to, 0)),
            _ if to == Type::Bool => return self.binary_with(Binary::Ne, a, 0),
            (true, false) => return self.saturate(a, to),
            (true, true) => return self.as_written(self.op(Spirv::FConvert, to, &[a])),
            (false, true) if a.ty == Type::U32 => Spirv::ConvertUToF,
            (false, true) => Spirv::ConvertSToF,
            _ if a.ty.size() == to.size() => return self.bitcast(a, to),
            _ if a.ty == Type::I32 => Spirv::SConvert,
            _ => Spirv::UConvert,
        };
        self.op(op, to, &[a])
    }

    /// The conversion itself is defined only for what fits.
    fn saturate(&self, a: SpirvValue, to: Type) -> SpirvValue {
        let [least, greatest] =
            [f64::NEG_INFINITY, f64::INFINITY].map(|end| Constant::from_f64(to, end));
        let [low, high] =
            [least.to_f64(), greatest.to_f64() + 1.0].map(|end| self.number(a.ty, end));
        let (is_under, is_over) =
            (self.binary(Binary::Le, a, low), self.binary(Binary::Le, high, a));
        let fits = self.and(self.binary(Binary::Lt, low, a), self.binary(Binary::Lt, a, high));
        let op = if to == Type::U32 { Spirv::ConvertFToU } else { Spirv::ConvertFToS };
        let plain = self.op(op, to, &[self.select(fits, a, self.number(a.ty, 0.0))]);
        let raised = self.select(is_under, self.constant(least), plain);
        self.select(is_over, self.constant(greatest), raised)
    }
}
