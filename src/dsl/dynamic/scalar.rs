//! Scalar types as values, and expressions that carry theirs.

use std::fmt;

use crate::{
    dsl::{
        Expr, Scalar,
        recorder::{Term, apply},
    },
    ir::{Op, Type},
};

/// Which [`Scalar`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "each is the Rust type of its name")]
pub enum ScalarType {
    Bool,
    I32,
    U32,
    I64,
    F32,
    F64,
}

impl ScalarType {
    /// That of `T`.
    #[inline]
    pub fn of<T: Scalar>() -> Self {
        Self::from_ir(T::TYPE)
    }

    /// Whether it is `f32` or `f64`.
    pub fn is_float(self) -> bool {
        self.ir().is_float()
    }

    #[inline]
    pub(crate) fn from_ir(ty: Type) -> Self {
        match ty {
            Type::Bool => Self::Bool,
            Type::I32 => Self::I32,
            Type::U32 => Self::U32,
            Type::I64 => Self::I64,
            Type::F32 => Self::F32,
            Type::F64 => Self::F64,
            Type::U8 | Type::U16 => unreachable!("only compact storage has these units"),
        }
    }

    #[inline]
    pub(crate) fn ir(self) -> Type {
        match self {
            Self::Bool => Type::Bool,
            Self::I32 => Type::I32,
            Self::U32 => Type::U32,
            Self::I64 => Type::I64,
            Self::F32 => Type::F32,
            Self::F64 => Type::F64,
        }
    }
}

impl fmt::Display for ScalarType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ir().fmt(f)
    }
}

/// An [`Expr`] of any type.
#[derive(Clone, Copy, Debug)]
pub struct DynExpr {
    pub(super) term: Term,
    pub(super) ty: ScalarType,
}

impl<T: Scalar> From<Expr<T>> for DynExpr {
    #[inline]
    fn from(expr: Expr<T>) -> Self {
        Self { term: expr.term, ty: ScalarType::of::<T>() }
    }
}

impl DynExpr {
    /// A constant.
    #[inline]
    pub fn of<T: Scalar>(value: T) -> Self {
        Self { term: Term::Const(value.constant()), ty: ScalarType::of::<T>() }
    }

    /// Its type.
    pub fn ty(self) -> ScalarType {
        self.ty
    }

    /// The expression itself if its type is `T`, and otherwise its [`cast`](Expr::cast).
    #[track_caller]
    pub fn cast<T: Scalar>(self) -> Expr<T> {
        let is_same = self.ty.ir() == T::TYPE;
        Expr::new(if is_same { self.term } else { apply(Op::Cast, &[self.term], T::TYPE) })
    }
}
