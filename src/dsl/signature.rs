//! The parameters of a kernel's closure, and the arguments that a launch gives for them.
//!
//! Compiled code reads its arguments unchecked, so a launch must supply exactly what the closure
//! declared. The traits that do either are private to this crate, and seal the public ones.

use smallvec::SmallVec;

use super::{
    Aggregate, AnyField, Element, Expr, Field, IntoValue, Matrix, Scalar, Vector,
    aggregate::{assemble, scalar_count},
    field::Referent,
    recorder::{Term, recorder},
};
use crate::{
    error::{Error, Result},
    fields::FieldRef,
    ir::{Op, Source, Type},
};

/// What a kernel's closure can take: an `Expr`, a `Vector`, a `Matrix`, a `Field` or a group of those.
pub(crate) trait KernelParameter {
    fn declare() -> Self;
}

pub(super) fn declare_field() -> Referent {
    recorder(|recorder| {
        recorder.field_arguments += 1;
        Referent::Argument {
            kernel: recorder.region(),
            number: recorder.field_arguments - 1,
            first: 0,
        }
    })
}

pub(super) fn declare_scalar(ty: Type) -> Term {
    recorder(|recorder| {
        recorder.scalar_arguments += 1;
        recorder.emit(Op::Argument(recorder.scalar_arguments - 1), &[], ty)
    })
}

impl<E: Element> KernelParameter for Field<E> {
    fn declare() -> Self {
        Field::new(declare_field(), E::SHAPE)
    }
}

impl<E: Element, const N: usize> KernelParameter for [Field<E>; N] {
    fn declare() -> Self {
        std::array::from_fn(|_| Field::declare())
    }
}

/// A closure that can be recorded as a kernel. It takes up to eight parameters, each an [`Expr`],
/// a [`Vector`], a [`Matrix`], a [`Field`] or an array of fields, with its type written out.
#[diagnostic::on_unimplemented(
    message = "this closure cannot be recorded as a kernel",
    note = "write out the type of each parameter, as in `|dt: Expr<f32>, x: Field<Vec2>|`; a plain `f32` is not one",
    note = "it takes at most eight parameters, and returns nothing"
)]
#[expect(private_bounds, reason = "it seals the trait")]
pub trait KernelBody<Marker>: Record<Marker> {
    /// `()`, the one parameter, or a tuple of them.
    type Parameters;
}

pub(crate) trait Record<Marker> {
    /// Declares the parameters, and calls the closure with them.
    fn record(self);
}

/// A field that is given at launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Given {
    Field(FieldRef),
    /// A field of rank zero in place of the scalar argument with this number.
    Scalar(usize, FieldRef),
}

impl Given {
    pub fn field(mut self) -> FieldRef {
        *self.field_mut()
    }

    pub fn field_mut(&mut self) -> &mut FieldRef {
        let (Self::Field(field) | Self::Scalar(_, field)) = self;
        field
    }
}

/// The arguments of one launch.
pub struct Supplied {
    pub scalars: SmallVec<[u64; 4]>,
    pub fields: SmallVec<[Given; 4]>,
    pub at: Source,
}

impl Supplied {
    /// It starts with so many scalars, all zero.
    #[track_caller]
    #[inline]
    pub fn new(scalars: usize) -> Self {
        let scalars = SmallVec::from_buf_and_len(Default::default(), scalars);
        Self { scalars, fields: SmallVec::new(), at: Source::caller() }
    }

    pub fn value(&mut self, value: impl Aggregate) -> Result<()> {
        let mut outcome = Ok(());
        value.visit(&mut |term| {
            if let Err(error) = self.term(term) {
                outcome = Err(error);
            }
        });
        outcome
    }

    #[inline]
    pub(super) fn term(&mut self, term: Term) -> Result<()> {
        let reason = match term {
            Term::Const(constant) => {
                self.scalars.push(constant.bits);
                return Ok(());
            }
            Term::Invalid(reason) => reason,
            Term::Value { .. } => "a value of a kernel is used outside it",
        };
        Err(Error::InvalidArgument(format!("{}: {reason}", self.at)))
    }

    fn value_in<E: Element>(&mut self, field: Field<E>) -> Result<()> {
        (0..scalar_count::<E>()).try_for_each(|k| self.scalar_in(&field.component(k)))
    }

    pub(super) fn scalar_in(&mut self, field: &dyn AnyField) -> Result<()> {
        self.fields.push(Given::Scalar(self.scalars.len(), field.untyped(self.at)?));
        self.scalars.push(0);
        Ok(())
    }
}

/// What a launch can give for the parameters `P`: a number for an `Expr`, an array for a `Vector`
/// or a `Matrix`, a field for a `Field`, and a tuple for several.
///
/// A field of rank zero can stand in for a number or an array, which makes the argument something
/// to differentiate with respect to.
///
/// It cannot be implemented for other types:
///
/// ```compile_fail,E0277
/// struct Nothing;
/// impl costate::Argument<costate::Mat3> for Nothing {}
/// ```
#[diagnostic::on_unimplemented(
    message = "a launch cannot give `{Self}` for the parameters `{P}`",
    note = "give `()` for none, the argument itself for one, and a tuple for several"
)]
#[expect(private_bounds, reason = "it seals the trait")]
pub trait Argument<P>: Supply<P> {}

impl<P, A: Supply<P>> Argument<P> for A {}

pub(crate) trait Supply<P> {
    /// Appends what `P::declare` has asked for, in the same order.
    fn supply(self, supplied: &mut Supplied) -> Result<()>;
}

impl<E: Element> Supply<Field<E>> for Field<E> {
    fn supply(self, supplied: &mut Supplied) -> Result<()> {
        supplied.fields.push(Given::Field(self.untyped(supplied.at)?));
        Ok(())
    }
}

impl<E: Element, const N: usize> Supply<Self> for [Field<E>; N] {
    fn supply(self, supplied: &mut Supplied) -> Result<()> {
        self.into_iter().try_for_each(|field| Supply::<Field<E>>::supply(field, supplied))
    }
}

macro_rules! value_parameters {
    ($([$($size:ident)*] $value:ty, $element:ty, $bound:path;)*) => {$(
        impl<T: Scalar, $(const $size: usize),*> KernelParameter for $value {
            fn declare() -> Self {
                assemble(|_, ty| declare_scalar(ty))
            }
        }

        impl<T: Scalar, X: $bound, $(const $size: usize),*> Supply<$value> for X {
            fn supply(self, supplied: &mut Supplied) -> Result<()> {
                supplied.value(IntoValue::<$element>::into_value(self))
            }
        }

        impl<T: Scalar, $(const $size: usize),*> Supply<$value> for Field<$element> {
            fn supply(self, supplied: &mut Supplied) -> Result<()> {
                supplied.value_in(self)
            }
        }
    )*};
}

value_parameters! {
    [] Expr<T>, T, Into<Expr<T>>;
    [N] Vector<T, N>, Vector<T, N>, IntoValue<Vector<T, N>>;
    [R C] Matrix<T, R, C>, Matrix<T, R, C>, IntoValue<Matrix<T, R, C>>;
}

impl<Body: Fn(P), P: KernelParameter> KernelBody<(P,)> for Body {
    type Parameters = P;
}

impl<Body: Fn(P), P: KernelParameter> Record<(P,)> for Body {
    fn record(self) {
        self(P::declare());
    }
}

macro_rules! signatures {
    ($(($($parameter:ident $argument:ident $number:tt),*))*) => {$(
        impl<Body: Fn($($parameter),*), $($parameter: KernelParameter),*> KernelBody<($($parameter,)*)>
            for Body
        {
            type Parameters = ($($parameter,)*);
        }

        impl<Body: Fn($($parameter),*), $($parameter: KernelParameter),*> Record<($($parameter,)*)> for Body {
            fn record(self) {
                self($($parameter::declare()),*);
            }
        }

        #[allow(clippy::unused_unit, reason = "the empty tuple has no members")]
        impl<$($parameter: KernelParameter),*> KernelParameter for ($($parameter,)*) {
            fn declare() -> Self {
                ($($parameter::declare(),)*)
            }
        }

        impl<$($parameter, $argument: Supply<$parameter>),*> Supply<($($parameter,)*)>
            for ($($argument,)*)
        {
            fn supply(self, _supplied: &mut Supplied) -> Result<()> {
                $(self.$number.supply(_supplied)?;)*
                Ok(())
            }
        }
    )*};
}

signatures! {
    ()
    (A S 0, B T 1)
    (A S 0, B T 1, C U 2)
    (A S 0, B T 1, C U 2, D V 3)
    (A S 0, B T 1, C U 2, D V 3, E W 4)
    (A S 0, B T 1, C U 2, D V 3, E W 4, F X 5)
    (A S 0, B T 1, C U 2, D V 3, E W 4, F X 5, G Y 6)
    (A S 0, B T 1, C U 2, D V 3, E W 4, F X 5, G Y 6, H Z 7)
}
