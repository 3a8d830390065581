//! What a solver is given.

use super::{Assembly, SparseMatrix};
use crate::prelude::*;

/// The element of a field that is solved for: `f32`, `f64`, or a [`Vector`] of one of those.
pub trait Unknown: Element<Scalar: Real> {
    /// An entry of a [`SparseMatrix`] that acts on such fields: a scalar, or a square [`Matrix`].
    type Block: Element<Scalar = Self::Scalar>;

    #[doc(hidden)]
    fn scalar(value: Self::Value, number: usize) -> Expr<Self::Scalar>;

    #[doc(hidden)]
    fn block(entry: impl Fn(usize, usize) -> Expr<Self::Scalar>)
    -> <Self::Block as Element>::Value;
}

impl<T: Real> Unknown for T {
    type Block = T;

    fn scalar(value: Expr<T>, _: usize) -> Expr<T> {
        value
    }

    fn block(entry: impl Fn(usize, usize) -> Expr<T>) -> Expr<T> {
        entry(0, 0)
    }
}

impl<T: Real, const N: usize> Unknown for Vector<T, N> {
    type Block = Matrix<T, N, N>;

    fn scalar(value: Self, number: usize) -> Expr<T> {
        value[number]
    }

    fn block(entry: impl Fn(usize, usize) -> Expr<T>) -> Matrix<T, N, N> {
        Matrix::from_fn(entry)
    }
}

/// A function from one field to another with the same coordinates: a [`SparseMatrix`], a kernel
/// that takes the two fields, or a closure that launches any kernels.
///
/// It may read any other field, and derivatives follow all of those. Its launches are noted once in
/// each solve and then repeated, so it cannot read a field on the host.
pub trait Operator<E: Unknown> {
    /// Computes `to`, which starts as zeros, from `from`.
    fn apply(&self, from: Field<E>, to: Field<E>) -> Result<()>;

    /// A linear operator that is close to the inverse of this one.
    fn preconditioner(&self) -> Option<&dyn Operator<E>> {
        None
    }

    #[doc(hidden)]
    fn matrix(&self) -> Option<&SparseMatrix<E>> {
        None
    }

    #[doc(hidden)]
    fn assembly(&self) -> Option<&Assembly<E>> {
        None
    }
}

impl<E: Unknown, F: Fn(Field<E>, Field<E>) -> Result<()>> Operator<E> for F {
    fn apply(&self, from: Field<E>, to: Field<E>) -> Result<()> {
        self(from, to)
    }
}

impl<E: Unknown> Operator<E> for Kernel<(Field<E>, Field<E>)> {
    fn apply(&self, from: Field<E>, to: Field<E>) -> Result<()> {
        self.launch((from, to))
    }
}

/// An operator, and then a linear one that is close to its inverse. The second changes only how
/// many iterations a solve takes, and is not differentiated.
#[derive(Clone, Copy)]
pub struct Preconditioned<'a, E>(pub &'a dyn Operator<E>, pub &'a dyn Operator<E>);

impl<E: Unknown> Operator<E> for Preconditioned<'_, E> {
    fn apply(&self, from: Field<E>, to: Field<E>) -> Result<()> {
        self.0.apply(from, to)
    }

    fn preconditioner(&self) -> Option<&dyn Operator<E>> {
        Some(self.1)
    }

    fn matrix(&self) -> Option<&SparseMatrix<E>> {
        self.0.matrix()
    }

    fn assembly(&self) -> Option<&Assembly<E>> {
        self.0.assembly()
    }
}
