//! Typed handles to fields, and the accesses to them in kernels.

use std::{marker::PhantomData, ops::Range};

use super::{
    AnyElement, Cell, Element, Expr, IntoValue, Number, Scalar, Vector,
    aggregate::{assemble, terms},
    recorder::{OUTSIDE_KERNEL, Recorder, RegionId, SlotSource, recorder, try_recorder},
};
use crate::{
    error::{Error, Result},
    fields::FieldRef,
    ir::{Component, Op, Reduction, Source, Type, Values},
};

/// A handle to an n-dimensional array of elements on a device, made by
/// [`Runtime::field`](crate::Runtime::field).
///
/// These methods are for kernels. The host goes through [`Runtime`](crate::Runtime), as in
/// [`read`](crate::Runtime::read) and [`write`](crate::Runtime::write).
///
/// ```
/// # use costate::prelude::*;
/// # let rt = Runtime::new(Device::interpreter())?;
/// let x = rt.field::<Vec2>("x", [4, 3])?;
/// let place = rt.kernel("place", || {
///     parallel([4, 3], |[i, j]| x.set((i, j), [i.cast::<f32>(), j.cast()]));
/// })?;
/// place.launch(())?;
/// assert_eq!(rt.read(x)?.shape(), [4, 3, 2]);
/// assert_eq!(rt.get(x.component(1), (3, 2))?, 2.0);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Field<E> {
    pub(super) target: Referent,
    /// That of an element.
    pub(super) shape: &'static [usize],
    element: PhantomData<fn() -> E>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Referent {
    Placed(FieldRef),
    /// The components from `first` on of a field that is given at launch.
    Argument {
        kernel: RegionId,
        number: usize,
        first: usize,
    },
    /// A component that its field does not have.
    Missing,
}

impl Referent {
    /// The field that the host means by it at `at`.
    #[inline]
    pub fn placed(self, at: Source) -> Result<FieldRef> {
        match self {
            Self::Placed(field) => Ok(field),
            Self::Argument { .. } => Err(Error::InvalidArgument(format!(
                "{at}: a field that is a kernel's parameter is used outside that kernel"
            ))),
            Self::Missing => Err(Error::InvalidArgument(format!("{at}: {MISSING_COMPONENT}"))),
        }
    }
}

/// The coordinates of an element: `()`, one index, a tuple of up to eight, an array or a slice of
/// them, a vector of `i32`, or a [`Cell`].
pub trait Indices {
    /// One index for each axis.
    fn indices(self) -> Vec<Expr<i32>>;
}

macro_rules! indices {
    ($([$($generics:tt)*] $ty:ty, |$value:pat_param| $list:expr;)*) => {$(
        impl<$($generics)*> Indices for $ty {
            fn indices(self) -> Vec<Expr<i32>> {
                let $value = self;
                $list.into()
            }
        }
    )*};
}

indices! {
    [] (), |()| [];
    [] &[Expr<i32>], |slice| slice;
    [] Cell, |cell| cell.0;
    [const N: usize] Vector<i32, N>, |vector| vector.entries();
    [I: Into<Expr<i32>>] I, |index| [index.into()];
    [I: Into<Expr<i32>>, const N: usize] [I; N], |array| array.map(Into::into);
}

macro_rules! index_tuples {
    ($(($($ty:ident $index:ident)+))*) => {
        indices! { $([$($ty: Into<Expr<i32>>),+] ($($ty,)+), |($($index,)+)| [$($index.into()),+];)* }
    };
}

for_tuples_of_axes!(index_tuples);

impl<E: AnyElement> Field<E> {
    pub(super) fn new(target: Referent, shape: &'static [usize]) -> Self {
        Self { target, shape, element: PhantomData }
    }

    /// Another field, which must have the same elements.
    pub(crate) fn counterpart(self, field: FieldRef) -> Self {
        Self { target: Referent::Placed(field), ..self }
    }

    /// The field of one scalar of each element, in row-major order. It shares this one's storage.
    pub fn component(self, number: usize) -> Field<E::Scalar> {
        let exists = number < self.shape.iter().product();
        Field::new(if exists { self.target } else { Referent::Missing }, &[]).shifted(number)
    }

    /// The field that lies so many scalars further on in the cell.
    pub(crate) fn shifted(mut self, scalars: usize) -> Self {
        if let Referent::Placed(FieldRef { first, .. }) | Referent::Argument { first, .. } =
            &mut self.target
        {
            *first += scalars;
        }
        self
    }
}

impl<E: Element> Field<E> {
    pub(crate) fn placed(field: FieldRef) -> Self {
        Self::new(Referent::Placed(field), E::SHAPE)
    }

    /// The coordinates along `axis`; `0..1` along an axis that the field does not have.
    #[track_caller]
    pub fn range(self, axis: usize) -> Range<Expr<i32>> {
        let edges = try_recorder(|recorder| {
            let slot = self.component_in(recorder, 0).slot;
            [false, true].map(|upper| recorder.emit(Op::Edge { slot, axis, upper }, &[], Type::I32))
        });
        let [start, end] = edges.unwrap_or([OUTSIDE_KERNEL; 2]).map(Expr::new);
        start..end
    }

    /// The element at `indices`.
    #[track_caller]
    pub fn at(self, indices: impl Indices) -> E::Value {
        let indices = indices.indices();
        let element = try_recorder(|recorder| {
            let indices = index_values(recorder, &indices);
            assemble(|k, ty| {
                let component = self.component_in(recorder, k);
                recorder.emit(Op::Load(component), &indices, ty)
            })
        });
        element.unwrap_or_else(|| assemble(|_, _| OUTSIDE_KERNEL))
    }

    /// Replaces the element at `indices`.
    #[track_caller]
    pub fn set(self, indices: impl Indices, value: impl IntoValue<E>) {
        self.write(indices, value, Op::Store);
    }

    #[track_caller]
    fn write(self, indices: impl Indices, value: impl IntoValue<E>, op: impl Fn(Component) -> Op) {
        let (indices, scalars) = (indices.indices(), terms(value.into_value()));
        recorder(|recorder| {
            recorder.permit_effect();
            let indices = index_values(recorder, &indices);
            for (k, value) in recorder.values(&scalars).into_iter().enumerate() {
                let component = self.component_in(recorder, k);
                recorder.builder.write(op(component), &indices, value);
            }
        });
    }

    pub(super) fn component_in(self, recorder: &mut Recorder, k: usize) -> Component {
        let (source, index) = match self.target {
            Referent::Placed(field) => (SlotSource::Captured(field), k),
            Referent::Argument { kernel, number, first } => {
                if !recorder.is_open(kernel) {
                    recorder.refuse("a field argument of another kernel is used in this one");
                }
                (SlotSource::Argument(number), first + k)
            }
            Referent::Missing => {
                recorder.refuse(MISSING_COMPONENT);
                (SlotSource::Argument(0), 0)
            }
        };
        Component { slot: recorder.slot(source), index }
    }
}

const MISSING_COMPONENT: &str = "`component` was given a number past the end of the element";

pub(super) fn index_values(recorder: &mut Recorder, indices: &[Expr<i32>]) -> Values {
    indices.iter().map(|index| recorder.value(index.term)).collect()
}

impl<E: Element<Scalar: Number>> Field<E> {
    /// Adds to the element at `indices`. Any number of iterations may add to the same one.
    #[track_caller]
    pub fn add(self, indices: impl Indices, amount: impl IntoValue<E>) {
        self.write(indices, amount, |component| Op::Accumulate(component, Reduction::Add));
    }

    /// Lowers the element to `value`, if that is less. Any number of iterations may do so.
    #[track_caller]
    pub fn atomic_min(self, indices: impl Indices, value: impl IntoValue<E>) {
        self.write(indices, value, |component| Op::Accumulate(component, Reduction::Min));
    }

    /// Raises the element to `value`, if that is greater. Any number of iterations may do so.
    #[track_caller]
    pub fn atomic_max(self, indices: impl Indices, value: impl IntoValue<E>) {
        self.write(indices, value, |component| Op::Accumulate(component, Reduction::Max));
    }
}

impl<T: Number> Field<T> {
    /// Adds to the element and gives what it held before: the way to hand out slots from a
    /// counter. On every device the results are those of a serial loop in row-major order.
    #[track_caller]
    pub fn fetch_add(self, indices: impl Indices, amount: impl Into<Expr<T>>) -> Expr<T> {
        let (indices, amount) = (indices.indices(), amount.into().term);
        Expr::new(recorder(|recorder| {
            recorder.permit_effect();
            let mut operands = index_values(recorder, &indices);
            operands.push(recorder.value(amount));
            let component = self.component_in(recorder, 0);
            recorder.emit(Op::FetchAdd(component), &operands, T::TYPE)
        }))
    }
}

/// A field of any element, for lists such as the parameters of a recording: `&[&x, &mass]`.
///
/// In such a list, a `Vec` of fields stands for all of them: `&[&x, &network.parameters()]`.
#[expect(private_bounds, reason = "it seals the trait")]
pub trait AnyField: SealedField + Send + Sync {
    /// The single fields that this stands for in a list.
    #[doc(hidden)]
    fn members(&self) -> Vec<&dyn AnyField>;

    /// The field, as it was used at `at`.
    #[doc(hidden)]
    fn untyped(&self, at: Source) -> Result<FieldRef>;

    /// The type and the shape of an element.
    #[doc(hidden)]
    fn element(&self) -> (Type, &'static [usize]);
}

/// The host reads and writes a storage by what `AnyField::element` says of it, which must be true.
pub(crate) trait SealedField {}

impl<E: AnyElement> SealedField for Field<E> {}
impl<E: Element> SealedField for Vec<Field<E>> {}

impl<E: AnyElement> AnyField for Field<E> {
    fn members(&self) -> Vec<&dyn AnyField> {
        vec![self]
    }

    fn untyped(&self, at: Source) -> Result<FieldRef> {
        self.target.placed(at)
    }

    fn element(&self) -> (Type, &'static [usize]) {
        (E::Scalar::TYPE, self.shape)
    }
}

impl<E: Element> AnyField for Vec<Field<E>> {
    fn members(&self) -> Vec<&dyn AnyField> {
        self.iter().map(|field| field as _).collect()
    }

    fn untyped(&self, at: Source) -> Result<FieldRef> {
        Err(Error::InvalidArgument(format!("{at}: one field is needed here, not a `Vec` of them")))
    }

    fn element(&self) -> (Type, &'static [usize]) {
        (E::Scalar::TYPE, E::SHAPE)
    }
}
