//! Treats scalars, vectors, matrices and tuples of them alike, as lists of scalars.

use std::marker::PhantomData;

use super::{
    Expr, Scalar,
    recorder::{Term, apply},
};
use crate::ir::{Op, Type};

/// An [`Expr`], a [`Vector`](super::Vector), a [`Matrix`](super::Matrix), a struct from [`structure!`](crate::structure), or a
/// tuple or an array of those. It cannot be implemented for other types.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a value of a kernel",
    note = "use an `Expr`, a `Vector`, a `Matrix`, a `structure!`, or a tuple or an array of those"
)]
#[expect(private_bounds, reason = "it seals the trait")]
pub trait Aggregate: Flatten {}

impl<A: Flatten> Aggregate for A {}

/// The scalars of an aggregate, without their types. The IR is well typed only if `visit` and
/// `assemble` agree, so other crates can neither implement nor call them.
pub(crate) trait Flatten: Copy {
    /// Gives each scalar to `visit`, in order.
    fn visit(self, visit: &mut dyn FnMut(Term));

    /// Builds a value from the scalars that `next` makes, in order.
    fn assemble(next: &mut dyn FnMut(Type) -> Term) -> Self;

    /// How each member is printed, with a `{}` for each of its scalars.
    fn patterns() -> Vec<String>;
}

pub fn terms(value: impl Aggregate) -> Vec<Term> {
    let mut terms = Vec::new();
    value.visit(&mut |term| terms.push(term));
    terms
}

/// Builds a value whose scalar number `k` is `scalar(k, its type)`.
pub fn assemble<A: Aggregate>(mut scalar: impl FnMut(usize, Type) -> Term) -> A {
    let mut numbers = 0..;
    A::assemble(&mut |ty| scalar(numbers.next().unwrap_or_default(), ty))
}

impl<T: Scalar> Flatten for Expr<T> {
    fn visit(self, visit: &mut dyn FnMut(Term)) {
        visit(self.term);
    }

    fn assemble(next: &mut dyn FnMut(Type) -> Term) -> Self {
        Self::new(next(T::TYPE))
    }

    fn patterns() -> Vec<String> {
        vec!["{}".into()]
    }
}

impl<A: Flatten, const N: usize> Flatten for [A; N] {
    fn visit(self, visit: &mut dyn FnMut(Term)) {
        self.into_iter().for_each(|entry| entry.visit(visit));
    }

    fn assemble(next: &mut dyn FnMut(Type) -> Term) -> Self {
        std::array::from_fn(|_| A::assemble(next))
    }

    fn patterns() -> Vec<String> {
        vec![format!("[{}]", vec![A::patterns().join(", "); N].join(", "))]
    }
}

macro_rules! tuples {
    ($(($($member:ident $number:tt),*))*) => {$(
        #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple has no members")]
        impl<$($member: Flatten),*> Flatten for ($($member,)*) {
            fn visit(self, visit: &mut dyn FnMut(Term)) {
                $(self.$number.visit(visit);)*
            }

            fn assemble(next: &mut dyn FnMut(Type) -> Term) -> Self {
                ($($member::assemble(next),)*)
            }

            fn patterns() -> Vec<String> {
                let members: &[Vec<String>] = &[$($member::patterns()),*];
                members.concat()
            }
        }
    )*};
}

tuples!(() (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

/// What a field or a variable holds: a [`Scalar`], a [`Vector`](super::Vector) or a [`Matrix`](super::Matrix). It cannot be
/// implemented for other types; for a struct of your own, use [`structure!`](crate::structure).
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy)]
/// struct Mine;
/// impl costate::Element for Mine {
///     type Scalar = f32;
///     type Value = costate::Vec2;
///     const SHAPE: &[usize] = &[100];
/// }
/// # impl costate::IntoValue<Mine> for costate::Vec2 { fn into_value(self) -> Self { self } }
/// ```
#[expect(private_bounds, reason = "it seals the trait")]
pub trait Element: Sealed + Copy + 'static {
    /// The type of each entry.
    type Scalar: Scalar;
    /// The element in a kernel: `Expr<T>` for a scalar `T`, else the type itself.
    type Value: Aggregate + IntoValue<Self>;
    /// The axes that the element adds to an ndarray, after those of its field.
    const SHAPE: &[usize];
}

/// Buffers and the arguments of launches are sized by an element's `SHAPE`, which must not lie.
pub(super) trait Sealed {}

/// An [`Element`], or a [`DynElement`]: all that the host can read from a field and write to it.
#[expect(private_bounds, reason = "it seals the trait")]
pub trait AnyElement: Sealed + Copy + 'static {
    /// The type of each entry.
    type Scalar: Scalar;
}

impl<E: Element> AnyElement for E {
    type Scalar = <E as Element>::Scalar;
}

/// An element of scalars `T`, whose shape its field knows only as the program runs.
#[derive(Clone, Copy, Debug)]
pub struct DynElement<T>(PhantomData<T>);

impl<T: Scalar> Sealed for DynElement<T> {}

impl<T: Scalar> AnyElement for DynElement<T> {
    type Scalar = T;
}

pub fn scalar_count<E: Element>() -> usize {
    E::SHAPE.iter().product()
}

impl<T: Scalar> Sealed for T {}

impl<T: Scalar> Element for T {
    type Scalar = T;
    type Value = Expr<T>;
    const SHAPE: &[usize] = &[];
}

/// Can stand for an element `E`: its value in a kernel, a plain number, or an array of those.
pub trait IntoValue<E: Element> {
    /// The element, as a kernel sees it.
    fn into_value(self) -> E::Value;
}

impl<T: Scalar, X: Into<Expr<T>>> IntoValue<T> for X {
    fn into_value(self) -> Expr<T> {
        self.into()
    }
}

/// `then` where the condition holds, else `otherwise`. Both are computed, but a NaN in the one
/// that is not chosen reaches neither the result nor its derivative.
#[track_caller]
pub fn select<E: Element>(
    condition: Expr<bool>,
    then: impl IntoValue<E>,
    otherwise: impl IntoValue<E>,
) -> E::Value {
    super::recorder::locate();
    let (then, otherwise) = (terms(then.into_value()), terms(otherwise.into_value()));
    assemble(|k, ty| match condition.constant() {
        Some(true) => then[k],
        Some(false) => otherwise[k],
        None => apply(Op::Select, &[condition.term, then[k], otherwise[k]], ty),
    })
}
