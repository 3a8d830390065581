//! The Rust types that stand for the scalar types of kernels.

use std::fmt::Debug;

use crate::ir::{Constant, Type};

mod sealed {
    pub trait Sealed: bytemuck::Zeroable + Send + Sync {
        /// The bytes of the values, if a buffer holds them in the same form.
        fn bytes_of(_: &[Self]) -> Option<&[u8]> {
            None
        }

        fn bytes_of_mut(_: &mut [Self]) -> Option<&mut [u8]> {
            None
        }
    }
}

/// `f32`, `f64`, `i32`, `u32`, `i64` or `bool`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a scalar: `f32`, `f64`, `i32`, `u32`, `i64` or `bool`",
    note = "for a field of vectors or matrices, use `rt.read(x)`, or one scalar: `x.component(k)`"
)]
pub trait Scalar: sealed::Sealed + Copy + Debug + Default + PartialEq + 'static {
    #[doc(hidden)]
    const TYPE: Type;
    #[doc(hidden)]
    fn constant(self) -> Constant;
    #[doc(hidden)]
    fn from_constant(constant: Constant) -> Self;
}

/// A scalar with arithmetic: any but `bool`.
pub trait Number: Scalar {}

/// `i32`, `u32` or `i64`. Arithmetic wraps, and dividing by zero is an error.
pub trait Integer: Number {}

/// `f32` or `f64`: a bound with which one source serves both precisions.
pub trait Real: Number + ndarray::NdFloat {
    /// The nearest value of this type.
    fn of(value: f64) -> Self {
        Self::from_constant(Constant::from_f64(Self::TYPE, value))
    }

    /// The same value, as an `f64`.
    fn as_f64(self) -> f64 {
        self.constant().to_f64()
    }
}

macro_rules! scalars {
    ($($rust:ty: $ty:ident, $make:ident, $read:ident, $($kind:ident)*;)*) => {$(
        impl sealed::Sealed for $rust {
            fn bytes_of(values: &[Self]) -> Option<&[u8]> {
                Some(bytemuck::cast_slice(values))
            }

            fn bytes_of_mut(values: &mut [Self]) -> Option<&mut [u8]> {
                Some(bytemuck::cast_slice_mut(values))
            }
        }
        $(impl $kind for $rust {})*
        impl Scalar for $rust {
            const TYPE: Type = Type::$ty;

            #[inline]
            fn constant(self) -> Constant {
                Constant::$make(Type::$ty, self.into())
            }

            #[inline]
            fn from_constant(constant: Constant) -> Self {
                constant.$read() as Self
            }
        }
    )*};
}

scalars! {
    f32: F32, from_f64, to_f64, Number Real;
    f64: F64, from_f64, to_f64, Number Real;
    i32: I32, from_i64, to_i64, Number Integer;
    u32: U32, from_i64, to_i64, Number Integer;
    i64: I64, from_i64, to_i64, Number Integer;
}

impl sealed::Sealed for bool {}

impl Scalar for bool {
    const TYPE: Type = Type::Bool;

    #[inline]
    fn constant(self) -> Constant {
        Constant::bool(self)
    }

    #[inline]
    fn from_constant(constant: Constant) -> Self {
        constant.is_true()
    }
}
