//! Branches, loops and parallel loops.

use std::ops::{Index, Range, RangeInclusive, RangeTo, RangeToInclusive};

use super::{
    Aggregate, Element, Expr, Field, Vector, assert,
    jumps::Stretches,
    local::Variables,
    recorder::{Jumps, Recorder, RegionKind, locate, recorder},
};
use crate::ir::{Binary, MAX_RANK, Op, StructureOp, Type, Values};

/// Runs `then` where the condition holds.
#[track_caller]
pub fn when(condition: Expr<bool>, then: impl Fn()) {
    if_else(condition, then, || ());
}

/// Runs one of two branches, and gives its value.
#[track_caller]
pub fn if_else<A: Aggregate>(
    condition: Expr<bool>,
    then: impl Fn() -> A,
    otherwise: impl Fn() -> A,
) -> A {
    let (condition, result) =
        recorder(|recorder| (recorder.value(condition.term), Variables::zeroed::<A>(recorder)));
    let arm = |body: &dyn Fn() -> A| {
        recorder(|recorder| {
            recorder.builder.open();
            recorder.enter(RegionKind::Branch);
        });
        result.set(body());
        recorder(|recorder| {
            (recorder.leave(), recorder.builder.close(Values::new(), Values::new()))
        })
    };
    let ((then_left, then), (otherwise_left, otherwise)) = (arm(&then), arm(&otherwise));
    recorder(|recorder| {
        recorder.builder.branch(condition, then, otherwise);
        if then_left || otherwise_left {
            guard_the_rest(recorder);
        }
    });
    result.get()
}

/// A range of indices: `n` for `0..n`, or `a..b`, `a..=b`, `..b` or `..=b`. Its ends are numbers or
/// expressions. Rust wants one type for both ends of a range, so [`span`] serves for one of each.
pub trait Span {
    /// The first index and the one past the last.
    fn ends(self) -> Range<Expr<i32>>;
}

impl<I: Into<Expr<i32>>> Span for I {
    fn ends(self) -> Range<Expr<i32>> {
        Expr::zero()..self.into()
    }
}

impl<I: Into<Expr<i32>>> Span for Range<I> {
    fn ends(self) -> Range<Expr<i32>> {
        self.start.into()..self.end.into()
    }
}

impl<I: Into<Expr<i32>>> Span for RangeInclusive<I> {
    fn ends(self) -> Range<Expr<i32>> {
        let (first, last) = self.into_inner();
        let last: Expr<i32> = last.into();
        let has_end = last.lt(i32::MAX);
        if has_end.constant() != Some(true) {
            assert(has_end, "an inclusive range must end below `i32::MAX`", ());
        }
        span(first, last + 1)
    }
}

impl<I: Into<Expr<i32>>> Span for RangeTo<I> {
    fn ends(self) -> Range<Expr<i32>> {
        self.end.ends()
    }
}

impl<I: Into<Expr<i32>>> Span for RangeToInclusive<I> {
    fn ends(self) -> Range<Expr<i32>> {
        (Expr::zero()..=self.end.into()).ends()
    }
}

/// The range `start..end`, where each end may be a number or an expression.
///
/// ```
/// # use costate::prelude::*;
/// # let rt = Runtime::new(Device::interpreter())?;
/// let x = rt.field::<i32>("x", [8])?;
/// let mark = rt.kernel("mark", |n: Expr<i32>| parallel(span(1, n - 1), |i| x.set(i, 1)))?;
/// mark.launch(5)?;
/// assert_eq!(rt.read(x)?.sum(), 3);
/// # Ok::<(), Error>(())
/// ```
pub fn span(start: impl Into<Expr<i32>>, end: impl Into<Expr<i32>>) -> Range<Expr<i32>> {
    start.into()..end.into()
}

/// Runs `body` for each index in order. Unlike a Rust loop it is not unrolled, and its length may
/// be known only at run time.
#[track_caller]
pub fn repeat(span: impl Span, body: impl Fn(Expr<i32>)) {
    locate();
    let Range { start, end } = span.ends();
    let passes = end.max(start) - start;
    assert(passes.ge(0), "a loop has 2^31 passes or more", ());
    let (limit, counter, jumps) = recorder(|recorder| {
        let limit = recorder.value(passes.term);
        let counter = recorder.builder.open_loop(&[])[0];
        let jumps = Jumps { again: Some(flag(recorder)), alive: flag(recorder) };
        recorder.enter(RegionKind::Loop(jumps));
        (limit, counter, jumps)
    });
    body(start + Expr::new(recorder(|recorder| recorder.term(counter))));
    recorder(|recorder| {
        recorder.leave();
        let builder = &mut recorder.builder;
        let again = jumps.again.map(|again| builder.get(again));
        let body = builder.close(Values::from_slice(&[counter]), again.into_iter().collect());
        builder.nest(Op::Loop, &[limit], vec![body], Values::new());
    });
}

/// Runs `body` for as long as `condition` holds. It is an error if that is 2³¹ times.
#[track_caller]
pub fn repeat_while(condition: impl Fn() -> Expr<bool>, body: impl Fn()) {
    repeat(i32::MAX, |pass| {
        assert(pass.ne(i32::MAX - 1), "a loop is still running after 2^31 passes", ());
        when(!condition(), break_loop);
        body();
    });
}

/// Leaves the innermost [`repeat`] or [`repeat_while`].
#[track_caller]
pub fn break_loop() {
    recorder(|recorder| match innermost_loop(recorder).and_then(|jumps| jumps.again) {
        Some(again) => {
            let no = recorder.builder.bool(false);
            recorder.builder.set(again, no);
            skip_the_rest(recorder);
        }
        None => recorder.refuse("`break_loop` belongs inside `repeat` or `repeat_while`"),
    });
}

/// Skips the rest of this pass of the innermost loop, which may be a parallel one.
#[track_caller]
pub fn continue_loop() {
    recorder(skip_the_rest);
}

fn flag(recorder: &mut Recorder) -> crate::ir::Variable {
    let yes = recorder.builder.bool(true);
    recorder.declare(yes)
}

fn innermost_loop(recorder: &Recorder) -> Option<Jumps> {
    let mut kinds = recorder.regions.iter().rev().map(|region| region.kind);
    match kinds.find(|kind| !matches!(kind, RegionKind::Branch)) {
        Some(RegionKind::Loop(jumps) | RegionKind::Parallel(jumps)) => Some(jumps),
        _ => None,
    }
}

fn skip_the_rest(recorder: &mut Recorder) {
    let Some(jumps) = innermost_loop(recorder) else {
        return recorder.refuse("`continue_loop` belongs inside a loop");
    };
    let no = recorder.builder.bool(false);
    recorder.builder.set(jumps.alive, no);
    guard_the_rest(recorder);
}

/// Makes what follows, to the end of the open block, depend on no jump having been taken.
fn guard_the_rest(recorder: &mut Recorder) {
    let Some(jumps) = innermost_loop(recorder) else { return };
    let Recorder { builder, regions, .. } = recorder;
    let region = regions.last_mut().expect("a region is open");
    region.stretches.get_or_insert_with(|| Stretches::new(builder, jumps.alive)).open(builder);
}

/// The indices of a parallel loop: a [`Span`], or an array or a tuple with one for each axis.
pub trait Domain {
    /// What the body takes: an `Expr<i32>` for a span, else an array of them.
    type Index;

    #[doc(hidden)]
    fn axes(self) -> Vec<Range<Expr<i32>>>;

    #[doc(hidden)]
    fn index(indices: &[Expr<i32>]) -> Self::Index;
}

impl<S: Span> Domain for S {
    type Index = Expr<i32>;

    fn axes(self) -> Vec<Range<Expr<i32>>> {
        vec![self.ends()]
    }

    fn index(indices: &[Expr<i32>]) -> Expr<i32> {
        indices[0]
    }
}

macro_rules! domains {
    ($([$($generics:tt)*] $ty:ty, $rank:tt, |$domain:pat_param| $axes:expr;)*) => {$(
        impl<$($generics)*> Domain for $ty {
            type Index = [Expr<i32>; $rank];

            fn axes(self) -> Vec<Range<Expr<i32>>> {
                let $domain = self;
                $axes.into()
            }

            fn index(indices: &[Expr<i32>]) -> Self::Index {
                std::array::from_fn(|axis| indices[axis])
            }
        }
    )*};
}

domains! {
    [S: Span, const N: usize] [S; N], N, |spans| spans.map(Span::ends);
}

macro_rules! domain_tuples {
    ($(($($ty:ident $span:ident)+))*) => {
        domains! {$(
            [$($ty: Span),+] ($($ty,)+), { [$(stringify!($span)),+].len() },
                |($($span,)+)| [$($span.ends()),+];
        )*}
    };
}

for_tuples_of_axes!(domain_tuples);

/// Runs `body` once for each index of `domain`, in any order or at once. The loop ends before
/// what follows it in the kernel starts.
///
/// Iterations may [`add`](Field::add) into the same element. Any other meeting of two iterations
/// at an element that one of them writes is a race, and the launch is refused.
///
/// ```
/// # use costate::prelude::*;
/// # let rt = Runtime::new(Device::interpreter())?;
/// let total = rt.field::<i32>("total", [])?;
/// let add_odd = rt.kernel("add odd", || parallel(10, |i| when((i % 2).eq(1), || total.add((), i))))?;
/// add_odd.launch(())?;
/// assert_eq!(rt.get(total, ())?, 25);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn parallel<D: Domain>(domain: D, body: impl Fn(D::Index)) {
    locate();
    parallel_axes(&domain.axes(), &|indices| body(D::index(indices)));
}

/// Runs `body` once for each active cell of `field`, as [`parallel`] does.
#[track_caller]
pub fn parallel_over<E: Element>(field: Field<E>, body: impl Fn(Cell)) {
    locate();
    // The axes that the field turns out not to have are dropped when the kernel is bound.
    let axes: Vec<_> = (0..MAX_RANK).map(|axis| field.range(axis)).collect();
    parallel_axes(&axes, &|indices| {
        field.change(StructureOp::Visit, indices, 1);
        body(Cell(std::array::from_fn(|axis| indices[axis])));
    });
}

/// The coordinates of one cell of a field, as [`parallel_over`] gives them: `cell[axis]`.
#[derive(Clone, Copy, Debug)]
pub struct Cell(pub(super) [Expr<i32>; MAX_RANK]);

impl Cell {
    /// The first `N` coordinates.
    pub fn coordinates<const N: usize>(self) -> Vector<i32, N> {
        const { assert!(N <= MAX_RANK) };
        Vector::from_fn(|axis| self[axis])
    }
}

impl Index<usize> for Cell {
    type Output = Expr<i32>;

    fn index(&self, axis: usize) -> &Expr<i32> {
        &self.0[axis]
    }
}

/// As [`parallel`], with a range for each axis.
#[track_caller]
pub fn parallel_axes(axes: &[Range<Expr<i32>>], body: &dyn Fn(&[Expr<i32>])) {
    let (bounds, params, indices) = recorder(|recorder| {
        if recorder.regions.len() > 1 {
            recorder.refuse(
                "a parallel loop belongs at the top of its kernel; inside another loop or a \
                 branch use `repeat`, or move the outer loop to the host",
            );
        }
        if axes.len() > MAX_RANK {
            recorder.refuse(format!("a parallel loop has at most {MAX_RANK} axes"));
        }
        let bounds: Vec<_> =
            axes.iter().flat_map(|axis| [axis.start.term, axis.end.term]).collect();
        let bounds = recorder.values(&bounds);
        recorder.builder.open();
        let jumps = Jumps { again: None, alive: flag(recorder) };
        recorder.enter(RegionKind::Parallel(jumps));

        let builder = &mut recorder.builder;
        let params: Values = axes.iter().map(|_| builder.fresh(Type::I32)).collect();
        let mut iteration = builder.int(0);
        for (ends, &index) in bounds.chunks(2).zip(&params) {
            let len = builder.binary(Binary::Sub, ends[1], ends[0]);
            let earlier = builder.binary(Binary::Mul, iteration, len);
            iteration = builder.binary(Binary::Add, earlier, index);
        }
        recorder.start_stream(iteration);
        let indices: Vec<_> = params.iter().map(|&index| Expr::new(recorder.term(index))).collect();
        (bounds, params, indices)
    });
    body(&indices);
    recorder(|recorder| {
        recorder.leave();
        recorder.streams.pop();
        let body = recorder.builder.close(params, Values::new());
        recorder.builder.nest(Op::Parallel, &bounds, vec![body], Values::new());
    });
}
