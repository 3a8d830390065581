//! The value and the gradient of a field at a point, for scalars and vectors alike.

use costate::{Aggregate, prelude::*, solve::Unknown};

/// A field of the nodes, as the shape functions interpolate it at a point.
#[derive(Clone, Copy)]
pub struct Sample<V: Nodal, const D: usize> {
    /// An `Expr` for a field of scalars, and a `Vector` for one of vectors.
    pub value: V,
    /// A `Vector` for a field of scalars, and for one of vectors a `Matrix` with a row for each component.
    /// On a cell of fewer than `D` dimensions it is the gradient along that cell.
    pub gradient: V::Gradient<D>,
}

/// The value and the gradient of one scalar function.
pub type Jet<T, const D: usize> = (Expr<T>, Vector<T, D>);

/// The value of a node in a kernel: an [`Expr`] or a [`Vector`] of `f32` or `f64`.
pub trait Nodal: Aggregate {
    /// `f32` or `f64`.
    type Scalar: Real;
    /// The element of a field of such values.
    type Element: Unknown<Scalar = Self::Scalar, Value = Self>;
    /// The type of [`Sample::gradient`].
    type Gradient<const D: usize>: Aggregate;

    #[doc(hidden)]
    const WIDTH: usize;

    #[doc(hidden)]
    fn component<const D: usize>(sample: Sample<Self, D>, k: usize) -> Jet<Self::Scalar, D>;

    #[doc(hidden)]
    fn compose<const D: usize>(
        component: impl Fn(usize) -> Jet<Self::Scalar, D>,
    ) -> Sample<Self, D>;

    #[doc(hidden)]
    fn block(
        entry: impl Fn(usize, usize) -> Expr<Self::Scalar>,
    ) -> <<Self::Element as Unknown>::Block as Element>::Value;
}

impl<T: Real> Nodal for Expr<T> {
    type Scalar = T;
    type Element = T;
    type Gradient<const D: usize> = Vector<T, D>;
    const WIDTH: usize = 1;

    fn component<const D: usize>(sample: Sample<Self, D>, _: usize) -> Jet<T, D> {
        (sample.value, sample.gradient)
    }

    fn compose<const D: usize>(component: impl Fn(usize) -> Jet<T, D>) -> Sample<Self, D> {
        let (value, gradient) = component(0);
        Sample { value, gradient }
    }

    fn block(entry: impl Fn(usize, usize) -> Expr<T>) -> Expr<T> {
        entry(0, 0)
    }
}

impl<T: Real, const N: usize> Nodal for Vector<T, N> {
    type Scalar = T;
    type Element = Self;
    type Gradient<const D: usize> = Matrix<T, N, D>;
    const WIDTH: usize = N;

    fn component<const D: usize>(sample: Sample<Self, D>, k: usize) -> Jet<T, D> {
        (sample.value[k], sample.gradient.row(k))
    }

    fn compose<const D: usize>(component: impl Fn(usize) -> Jet<T, D>) -> Sample<Self, D> {
        let all: [_; N] = std::array::from_fn(component);
        let gradient = Matrix::from_fn(|k, axis| all[k].1[axis]);
        Sample { value: Vector::from_fn(|k| all[k].0), gradient }
    }

    fn block(entry: impl Fn(usize, usize) -> Expr<T>) -> Matrix<T, N, N> {
        Matrix::from_fn(entry)
    }
}

impl<T: Real, V: Nodal<Scalar = T>, const D: usize> Sample<V, D> {
    pub(super) fn zero() -> Self {
        V::compose(|_| (Expr::zero(), Vector::zero()))
    }

    /// Component `k`, taken as a linear function, at a shape function.
    pub(super) fn apply(self, k: usize, shape: Jet<T, D>) -> Expr<T> {
        let (value, gradient) = V::component(self, k);
        value * shape.0 + gradient.dot(shape.1)
    }

    /// The derivatives of `function` by the value and by the gradient.
    #[track_caller]
    pub(super) fn differentiate(self, function: impl Fn(Self) -> Expr<T>) -> Self {
        let of_pair = |(value, gradient)| function(Self { value, gradient });
        let (value, gradient) = gradient((self.value, self.gradient), of_pair);
        Self { value, gradient }
    }
}

impl<V: Nodal, const D: usize> std::fmt::Debug for Sample<V, D> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sample").finish_non_exhaustive()
    }
}
