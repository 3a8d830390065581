//! Variables and arrays that belong to one iteration of a kernel.

use std::marker::PhantomData;

use super::{
    Aggregate, Element, Expr, IntoValue,
    aggregate::{assemble, scalar_count, terms},
    assert,
    recorder::{OUTSIDE_KERNEL, Recorder, RegionId, Term, recorder, try_recorder},
    select,
};
use crate::ir::{Constant, Op, Variable};

/// Every access with a run-time index touches each entry, so longer arrays belong in fields.
const MAX_ARRAY_SCALARS: usize = 1024;

/// Consecutively numbered variables, and the region that declared them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Variables {
    first: u32,
    home: RegionId,
}

impl Variables {
    pub fn declare(recorder: &mut Recorder, initial: &[Term]) -> Self {
        let initial = recorder.values(initial);
        let first = recorder.builder.types().len() as u32;
        for value in initial {
            recorder.declare(value);
        }
        Self { first, home: recorder.region() }
    }

    /// Variables for an `A`, set to zero.
    pub fn zeroed<A: Aggregate>(recorder: &mut Recorder) -> Self {
        let zero: A = assemble(|_, ty| Term::Const(Constant { ty, bits: 0 }));
        Self::declare(recorder, &terms(zero))
    }

    fn skip(self, count: usize) -> Self {
        Self { first: self.first + count as u32, ..self }
    }

    fn nth(self, recorder: &mut Recorder, k: usize) -> Option<Variable> {
        if !recorder.is_open(self.home) {
            recorder.refuse("a variable is used outside the branch, loop or kernel that made it");
            return None;
        }
        Some(Variable(self.skip(k).first))
    }

    #[track_caller]
    pub fn get<A: Aggregate>(self) -> A {
        let values = try_recorder(|recorder| {
            assemble(|k, ty| match self.nth(recorder, k) {
                Some(variable) => recorder.emit(Op::Get(variable), &[], ty),
                None => OUTSIDE_KERNEL,
            })
        });
        values.unwrap_or_else(|| assemble(|_, _| OUTSIDE_KERNEL))
    }

    #[track_caller]
    pub fn set(self, value: impl Aggregate) {
        recorder(|recorder| {
            for (k, term) in terms(value).into_iter().enumerate() {
                let value = recorder.value(term);
                if let Some(variable) = self.nth(recorder, k) {
                    recorder.assign(variable, self.home, value);
                }
            }
        });
    }
}

/// A variable of a kernel, made by [`var`]: the way to carry a value around a loop or out of a
/// branch.
#[derive(Clone, Copy, Debug)]
pub struct Var<E> {
    variables: Variables,
    element: PhantomData<E>,
}

/// A new variable: `var(x.at(i))`, or `var::<f32>(0.0)` from a plain number.
///
/// ```
/// # use costate::prelude::*;
/// fn factorial(n: Expr<i32>) -> Expr<i32> {
///     let product = var::<i32>(1);
///     repeat(n, |k| product.set(product.get() * (k + 1)));
///     product.get()
/// }
/// ```
#[track_caller]
pub fn var<E: Element>(initial: impl IntoValue<E>) -> Var<E> {
    let initial = terms(initial.into_value());
    let variables = recorder(|recorder| Variables::declare(recorder, &initial));
    Var { variables, element: PhantomData }
}

impl<E: Element> Var<E> {
    /// The value at this point.
    #[track_caller]
    pub fn get(self) -> E::Value {
        self.variables.get()
    }

    /// Replaces the value.
    #[track_caller]
    pub fn set(self, value: impl IntoValue<E>) {
        self.variables.set(value.into_value());
    }

    /// Adds to the value.
    #[track_caller]
    pub fn add(self, amount: impl IntoValue<E>)
    where
        E::Value: std::ops::Add<Output = E::Value>,
    {
        self.set(self.get() + amount.into_value());
    }
}

/// Variables that are chosen by a run-time index, made by [`local_array`].
#[derive(Clone, Copy, Debug)]
pub struct LocalArray<E> {
    first: Var<E>,
    len: usize,
}

/// A new array of `len` copies of `initial`, with at most 1,024 scalars in all.
#[track_caller]
pub fn local_array<E: Element>(len: usize, initial: impl IntoValue<E>) -> LocalArray<E> {
    let initial = terms(initial.into_value());
    recorder(|recorder| {
        let fits = len.saturating_mul(initial.len()) <= MAX_ARRAY_SCALARS;
        if !fits {
            recorder.refuse(format!(
                "a local array holds at most {MAX_ARRAY_SCALARS} scalars; use a field with a row \
                 for each iteration"
            ));
        }
        let len = if fits { len } else { 0 };
        let variables = Variables::declare(recorder, &initial.repeat(len));
        LocalArray { first: Var { variables, element: PhantomData }, len }
    })
}

impl<E: Element> LocalArray<E> {
    fn entry(self, k: usize) -> Var<E> {
        Var { variables: self.first.variables.skip(k * scalar_count::<E>()), ..self.first }
    }

    /// The entry at `index`.
    #[track_caller]
    pub fn at(self, index: impl Into<Expr<i32>>) -> E::Value {
        let index = check_index(index.into(), self.len);
        pick::<E>(index, self.len, |k| self.entry(k).get())
    }

    /// Replaces the entry at `index`.
    #[track_caller]
    pub fn set(self, index: impl Into<Expr<i32>>, value: impl IntoValue<E>) {
        let (index, value) = (check_index(index.into(), self.len), value.into_value());
        for (k, entry) in (0..self.len).map(|k| (k, self.entry(k))) {
            if index.eq(k).constant() != Some(false) {
                entry.set(select::<E>(index.eq(k), value, entry.get()));
            }
        }
    }
}

#[track_caller]
pub(super) fn check_index(index: Expr<i32>, len: usize) -> Expr<i32> {
    let inside = index.ge(0) & index.lt(len);
    if inside.constant() != Some(true) {
        assert(
            inside,
            &format!("index {{}} is outside 0..{len}, the range of a local or shared array"),
            index,
        );
    }
    index
}

/// `entry(index)`, for an index below `len`.
pub(super) fn pick<E: Element>(
    index: Expr<i32>,
    len: usize,
    entry: impl Fn(usize) -> E::Value,
) -> E::Value {
    let possible = (0..len).filter(|&k| index.eq(k).constant() != Some(false));
    let zero = assemble(|_, ty| Term::Const(Constant { ty, bits: 0 }));
    possible.fold(zero, |others, k| select::<E>(index.eq(k), entry(k), others))
}
