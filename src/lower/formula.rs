//! Values with operators that append IR, so that formulas read as formulas.

use std::{cell::RefCell, ops};

use crate::ir::{Binary, Builder, Constant, Op, Type, Unary, Value, Values, Variable};

/// A builder that many [`Num`]s share.
pub struct Formulas<'b> {
    builder: RefCell<&'b mut Builder>,
    /// The type of the literals that are floats.
    float: Type,
}

impl<'b> Formulas<'b> {
    pub fn new(builder: &'b mut Builder, float: Type) -> Self {
        Self { builder: RefCell::new(builder), float }
    }

    pub fn num(&'b self, value: Value) -> Num<'b> {
        Num { formulas: self, value }
    }

    pub fn build<T>(&self, append: impl FnOnce(&mut Builder) -> T) -> T {
        append(&mut self.builder.borrow_mut())
    }

    pub fn constant(&'b self, constant: Constant) -> Num<'b> {
        self.num(self.build(|b| b.constant(constant)))
    }

    pub fn int(&'b self, ty: Type, value: i64) -> Num<'b> {
        self.constant(Constant::from_i64(ty, value))
    }

    /// For formulas whose literals are all integers.
    pub fn of_integers(builder: &'b mut Builder) -> Self {
        Self::new(builder, Type::F32)
    }

    pub fn bool(&'b self, value: bool) -> Num<'b> {
        self.constant(Constant::bool(value))
    }

    pub fn emit(&'b self, op: impl Into<Op>, operands: &[Num], ty: Type) -> Num<'b> {
        let operands: Values = operands.iter().map(|operand| operand.value).collect();
        self.num(self.build(|b| b.emit(op.into(), &operands, ty)))
    }

    pub fn effect(&self, op: impl Into<Op>, operands: &[Num]) {
        let operands: Values = operands.iter().map(|operand| operand.value).collect();
        self.build(|b| b.effect(op.into(), &operands));
    }

    pub fn variable(&self, initial: Num) -> Variable {
        let variable = self.build(|b| b.variable(b.ty(initial.value)));
        self.set(variable, initial);
        variable
    }

    pub fn get(&'b self, variable: Variable) -> Num<'b> {
        self.num(self.build(|b| b.get(variable)))
    }

    pub fn set(&self, variable: Variable, value: Num) {
        self.build(|b| b.set(variable, value.value));
    }

    pub fn when(&self, condition: Num, then: impl FnOnce()) {
        self.build(Builder::open);
        then();
        self.build(|b| {
            let then = b.close(Values::new(), Values::new());
            b.branch(condition.value, then, Default::default());
        });
    }

    /// A loop that runs if `starts` holds, and again for as long as `body` says so.
    pub fn repeat(&'b self, starts: Num<'b>, body: impl FnOnce() -> Num<'b>) {
        let limit = self.emit(crate::ir::GpuOp::NoLimit, &[starts], Type::I32);
        let (params, again) = (self.build(|b| b.open_loop(&[])), body());
        self.build(|b| {
            let body = b.close(params, Values::from_slice(&[again.value]));
            b.nest(Op::Loop, &[limit.value], vec![body], Values::new());
        });
    }

    /// A loop of so many passes, whose body is given its counter.
    pub fn count(&'b self, passes: Num<'b>, body: impl FnOnce(Num<'b>)) {
        let params = self.build(|b| b.open_loop(&[]));
        body(self.num(params[0]));
        self.build(|b| b.close_loop(passes.value, &[], params, &[]));
    }

    /// A loop over `first`, `first + step` and so on, below `end`.
    pub fn step_by(&'b self, [first, end, step]: [Num<'b>; 3], body: impl FnOnce(Num<'b>)) {
        let number = self.variable(first);
        self.repeat(first.lt(end), || {
            body(self.get(number));
            self.set(number, self.get(number) + step);
            self.get(number).lt(end)
        });
    }
}

/// A float, a word or a condition.
#[derive(Clone, Copy)]
pub struct Num<'b> {
    formulas: &'b Formulas<'b>,
    pub value: Value,
}

/// A value, or a literal: an `f64` stands for a float. An `i64` stands for an integer of the other
/// operand's type, or else of the floats' size.
pub trait FormulaOperand<'b>: Copy {
    fn beside(self, other: Num<'b>) -> Num<'b>;
}

impl<'b> FormulaOperand<'b> for Num<'b> {
    fn beside(self, _: Num<'b>) -> Num<'b> {
        self
    }
}

impl<'b> FormulaOperand<'b> for f64 {
    fn beside(self, other: Num<'b>) -> Num<'b> {
        other.formulas.constant(Constant::from_f64(other.float_type(), self))
    }
}

impl<'b> FormulaOperand<'b> for i64 {
    fn beside(self, other: Num<'b>) -> Num<'b> {
        let word = if other.float_type() == Type::F32 { Type::I32 } else { Type::I64 };
        other.formulas.int(if other.ty().is_integer() { other.ty() } else { word }, self)
    }
}

impl<'b> Num<'b> {
    pub fn ty(self) -> Type {
        self.formulas.build(|b| b.ty(self.value))
    }

    /// The type of the literals that are floats.
    pub fn float_type(self) -> Type {
        self.formulas.float
    }

    fn append(self, statement: impl FnOnce(&mut Builder) -> Value) -> Self {
        self.formulas.num(self.formulas.build(statement))
    }

    pub fn unary(self, op: Unary) -> Self {
        self.append(|b| b.unary(op, self.value))
    }

    pub fn binary(self, op: Binary, other: impl FormulaOperand<'b>) -> Self {
        let other = other.beside(self);
        self.append(|b| b.binary(op, self.value, other.value))
    }

    pub fn abs(self) -> Self {
        self.unary(Unary::Abs)
    }

    pub fn sqrt(self) -> Self {
        self.unary(Unary::Sqrt)
    }

    pub fn round(self) -> Self {
        self.unary(Unary::Round)
    }

    pub fn eq(self, other: impl FormulaOperand<'b>) -> Self {
        self.binary(Binary::Eq, other)
    }

    pub fn ne(self, other: impl FormulaOperand<'b>) -> Self {
        self.binary(Binary::Ne, other)
    }

    pub fn lt(self, other: impl FormulaOperand<'b>) -> Self {
        self.binary(Binary::Lt, other)
    }

    pub fn gt(self, other: impl FormulaOperand<'b>) -> Self {
        other.beside(self).lt(self)
    }

    /// `self * factor + term` with one rounding.
    pub fn fma(self, factor: impl FormulaOperand<'b>, term: impl FormulaOperand<'b>) -> Self {
        let (factor, term) = (factor.beside(self), term.beside(self));
        self.append(|b| b.fma(self.value, factor.value, term.value))
    }

    pub fn select(self, then: impl FormulaOperand<'b>, otherwise: impl FormulaOperand<'b>) -> Self {
        let (then, otherwise) = (then.beside(self), otherwise.beside(self));
        self.append(|b| b.select(self.value, then.value, otherwise.value))
    }

    /// As `select`, but what `then` appends is run only where the condition holds.
    pub fn branch<const N: usize>(
        self,
        then: impl FnOnce() -> [Self; N],
        otherwise: [Self; N],
    ) -> [Self; N] {
        let yields = |nums: [Self; N]| nums.iter().map(|num| num.value).collect();
        self.formulas.builder.borrow_mut().open();
        let then = then();
        let mut builder = self.formulas.builder.borrow_mut();
        let then = builder.close(Values::new(), yields(then));
        builder.open();
        let otherwise = builder.close(Values::new(), yields(otherwise));
        let results = builder.branch(self.value, then, otherwise);
        std::array::from_fn(|i| self.formulas.num(results[i]))
    }

    pub fn cast(self, ty: Type) -> Self {
        self.append(|b| b.cast(self.value, ty))
    }

    pub fn bitcast(self, ty: Type) -> Self {
        self.append(|b| b.emit(Op::Bitcast, &[self.value], ty))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<'b, T: FormulaOperand<'b>> ops::$name<T> for Num<'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);

impl ops::Neg for Num<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl ops::Not for Num<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}
