//! Rust's operators on scalars, vectors and matrices.

use std::{iter::Sum, ops::*};

use super::{Expr, Integer, Matrix, Number, Real, Vector};
use crate::ir::{Binary, Unary};

macro_rules! scalar_operators {
    ($bound:ident: $($trait:ident $method:ident $op:ident),*) => {$(
        impl<T: $bound, R: Into<Expr<T>>> $trait<R> for Expr<T> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: R) -> Self {
                self.binary(Binary::$op, other.into())
            }
        }
    )*};
}

scalar_operators!(Number: Add add Add, Sub sub Sub, Mul mul Mul, Div div Div);
scalar_operators!(Integer: Rem rem Rem, Shl shl Shl, Shr shr Shr);
scalar_operators!(Integer: BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

macro_rules! logical_operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<R: Into<Self>> $trait<R> for Expr<bool> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: R) -> Self {
                self.binary(Binary::$op, other.into())
            }
        }
    )*};
}

logical_operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

// On the left stand only `f64` and `i32`: a second type of literal would break inference.
macro_rules! number_on_the_left {
    ($number:ty, $bound:ident: $($trait:ident $method:ident),*) => {$(
        impl<T: $bound> $trait<Expr<T>> for $number {
            type Output = Expr<T>;

            #[track_caller]
            fn $method(self, other: Expr<T>) -> Expr<T> {
                Expr::<T>::from(self).$method(other)
            }
        }
    )*};
}

number_on_the_left!(f64, Real: Add add, Sub sub, Mul mul, Div div);
number_on_the_left!(i32, Integer: Add add, Sub sub, Mul mul, Div div, Rem rem);

macro_rules! unary_operators {
    ($([$($generics:tt)*] $trait:ident $method:ident for $ty:ty;)*) => {$(
        impl<$($generics)*> $trait for $ty {
            type Output = Self;

            #[track_caller]
            fn $method(self) -> Self {
                self.unary(Unary::$trait)
            }
        }
    )*};
}

unary_operators! {
    [T: Number] Neg neg for Expr<T>;
    [T: Integer] Not not for Expr<T>;
    [] Not not for Expr<bool>;
}

/// `a op= b` wherever `a op b` gives the type of `a`, and sums of iterators.
macro_rules! derived_operators {
    ($generics:tt $ty:ty) => {
        derived_operators!($generics $ty: AddAssign add_assign Add add);
        derived_operators!($generics $ty: SubAssign sub_assign Sub sub);
        derived_operators!($generics $ty: MulAssign mul_assign Mul mul);
        derived_operators!($generics $ty: DivAssign div_assign Div div);
        derived_operators!($generics $ty: Sum);
    };
    ([$($generics:tt)*] $ty:ty: Sum) => {
        impl<$($generics)*> Sum for $ty {
            fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
                terms.fold(Self::zero(), |total, term| total + term)
            }
        }
    };
    ([$($generics:tt)*] $ty:ty: $assign:ident $assign_method:ident $trait:ident $method:ident) => {
        impl<$($generics)*, Other> $assign<Other> for $ty
        where
            Self: $trait<Other, Output = Self>,
        {
            #[track_caller]
            fn $assign_method(&mut self, other: Other) {
                *self = (*self).$method(other);
            }
        }
    };
}

derived_operators!([T: Number] Expr<T>);
derived_operators!([T: Number, const N: usize] Vector<T, N>);
derived_operators!([T: Number, const R: usize, const C: usize] Matrix<T, R, C>);

/// The operators of a vector space, entry by entry.
macro_rules! entrywise_operators {
    ($sizes:tt $ty:ty) => {
        entrywise_operators!($sizes $ty: pairs Add add);
        entrywise_operators!($sizes $ty: pairs Sub sub);
        entrywise_operators!($sizes $ty: scalar Mul mul);
        entrywise_operators!($sizes $ty: scalar Div div);
        entrywise_operators!($sizes $ty: scaled_by Number Expr<T>);
        entrywise_operators!($sizes $ty: scaled_by Real f64);
        entrywise_operators!($sizes $ty: negated);
    };
    ([$($size:ident)*] $ty:ty: pairs $trait:ident $method:ident) => {
        impl<T: Number, $(const $size: usize),*> $trait for $ty {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: Self) -> Self {
                self.zip_with(other, |a, b| a.$method(b))
            }
        }
    };
    ([$($size:ident)*] $ty:ty: scalar $trait:ident $method:ident) => {
        impl<T: Number, S: Into<Expr<T>>, $(const $size: usize),*> $trait<S> for $ty {
            type Output = Self;

            #[track_caller]
            fn $method(self, scalar: S) -> Self {
                let scalar = scalar.into();
                self.map(|entry| entry.$method(scalar))
            }
        }
    };
    ([$($size:ident)*] $ty:ty: scaled_by $bound:ident $scalar:ty) => {
        impl<T: $bound, $(const $size: usize),*> Mul<$ty> for $scalar {
            type Output = $ty;

            #[track_caller]
            fn mul(self, other: $ty) -> $ty {
                other * self
            }
        }
    };
    ([$($size:ident)*] $ty:ty: negated) => {
        impl<T: Number, $(const $size: usize),*> Neg for $ty {
            type Output = Self;

            #[track_caller]
            fn neg(self) -> Self {
                self.map(Expr::neg)
            }
        }
    };
}

entrywise_operators!([N] Vector<T, N>);
entrywise_operators!([N] Vector<T, N>: scalar Add add);
entrywise_operators!([N] Vector<T, N>: scalar Sub sub);
entrywise_operators!([R C] Matrix<T, R, C>);

impl<T: Number, const R: usize, const C: usize> Mul<Vector<T, C>> for Matrix<T, R, C> {
    type Output = Vector<T, R>;

    #[track_caller]
    fn mul(self, vector: Vector<T, C>) -> Vector<T, R> {
        Vector::from_fn(|row| self.row(row).dot(vector))
    }
}

impl<T: Number, const R: usize, const K: usize, const C: usize> Mul<Matrix<T, K, C>>
    for Matrix<T, R, K>
{
    type Output = Matrix<T, R, C>;

    #[track_caller]
    fn mul(self, other: Matrix<T, K, C>) -> Matrix<T, R, C> {
        Matrix::from_fn(|row, column| self.row(row).dot(other.column(column)))
    }
}
