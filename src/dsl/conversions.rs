//! Converts vectors and matrices to and from those of other libraries.

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::{Element, Expr, Matrix, Scalar, Vector, recorder::Term};
use crate::error::{Error, Result};

/// A [`Vector`] or a [`Matrix`] of two to four entries a side, which [`mint`] has a type for.
///
/// ```
/// # use costate::{interop::Mint, prelude::*};
/// let side = Vec2::from_mint(glam::vec2(3.0, 4.0));
/// assert_eq!(side.norm().constant(), Some(5.0));
/// ```
pub trait Mint: Element {
    /// For a matrix, the one that is made of columns.
    type Mint;

    /// A constant in a kernel, or an argument of `launch`, `set` or `fill`.
    fn from_mint(value: impl Into<Self::Mint>) -> Self;

    /// The array of a field with one axis. For more, reshape it.
    fn to_array(elements: impl IntoIterator<Item: Into<Self::Mint>>) -> ArrayD<Self::Scalar> {
        let scalars = elements.into_iter().flat_map(|element| Self::scalars_of(element.into()));
        let scalars: Vec<_> = scalars.collect();
        let len = scalars.len() / Self::SHAPE.iter().product::<usize>();
        ArrayD::from_shape_vec([&[len], Self::SHAPE].concat(), scalars)
            .expect("each element has the scalars of its shape")
    }

    /// The elements of a field's array, in row-major order.
    fn from_array<X: From<Self::Mint>>(
        array: &ArrayRef<Self::Scalar, impl Dimension>,
    ) -> Result<Vec<X>> {
        if !array.shape().ends_with(Self::SHAPE) {
            let (found, wanted) = (array.shape(), Self::SHAPE);
            return Err(Error::InvalidArgument(format!(
                "an array of the shape {found:?} does not hold elements of the shape {wanted:?}"
            )));
        }
        let scalars: Vec<_> = array.iter().copied().collect();
        let elements = scalars.chunks(Self::SHAPE.iter().product());
        Ok(elements.map(|scalars| Self::of_scalars(scalars).into()).collect())
    }

    /// In row-major order.
    #[doc(hidden)]
    fn scalars_of(value: Self::Mint) -> impl Iterator<Item = Self::Scalar>;

    #[doc(hidden)]
    fn of_scalars(scalars: &[Self::Scalar]) -> Self::Mint;
}

fn constants<T: Scalar, const N: usize>(entries: [T; N]) -> Vector<T, N> {
    Vector(entries.map(|entry| Expr::new(Term::Const(entry.constant()))))
}

macro_rules! vectors {
    ($($mint:ident $len:literal)*) => {$(
        impl<T: Scalar> Mint for Vector<T, $len> {
            type Mint = mint::$mint<T>;

            fn from_mint(value: impl Into<Self::Mint>) -> Self {
                let entries: [T; $len] = value.into().into();
                constants(entries)
            }

            fn scalars_of(value: Self::Mint) -> impl Iterator<Item = T> {
                Into::<[T; $len]>::into(value).into_iter()
            }

            fn of_scalars(scalars: &[T]) -> Self::Mint {
                mint::$mint::from_slice(scalars)
            }
        }
    )*};
}

vectors!(Vector2 2 Vector3 3 Vector4 4);

macro_rules! matrices {
    ($($mint:ident $rows:literal $columns:literal)*) => {$(
        impl<T: Scalar> Mint for Matrix<T, $rows, $columns> {
            type Mint = mint::$mint<T>;

            fn from_mint(value: impl Into<Self::Mint>) -> Self {
                let columns: [[T; $rows]; $columns] = value.into().into();
                Self::from_columns(columns.map(constants))
            }

            fn scalars_of(value: Self::Mint) -> impl Iterator<Item = T> {
                let columns: [[T; $rows]; $columns] = value.into();
                (0..$rows).flat_map(move |row| columns.map(|column| column[row]))
            }

            fn of_scalars(scalars: &[T]) -> Self::Mint {
                let column = |column| std::array::from_fn(|row| scalars[row * $columns + column]);
                let columns: [[T; $rows]; $columns] = std::array::from_fn(column);
                columns.into()
            }
        }
    )*};
}

matrices! {
    ColumnMatrix2 2 2 ColumnMatrix2x3 2 3 ColumnMatrix2x4 2 4
    ColumnMatrix3x2 3 2 ColumnMatrix3 3 3 ColumnMatrix3x4 3 4
    ColumnMatrix4x2 4 2 ColumnMatrix4x3 4 3 ColumnMatrix4 4 4
}
