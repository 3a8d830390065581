//! Parallel loops whose iterations are groups of threads that share arrays and exchange values.

use std::marker::PhantomData;

use super::{
    Domain, Element, Expr, Indices, IntoValue, Number, Span,
    aggregate::{assemble, scalar_count, terms},
    control::parallel_axes,
    local::check_index,
    recorder::{Recorder, RegionId, RegionKind, locate, recorder},
    scalar::Scalar,
};
use crate::ir::{
    Constant, Exchange, MAX_RANK, MAX_SHARED_BYTES, MAX_THREADS, Op, Reduction, SUBGROUP_SIZE,
    Scratch, Threads, Type,
};

/// Runs `body` on so many `threads` for each index of `groups`. That number is a multiple of 32, up to 1,024.
///
/// For fields, each thread is an iteration of a [`parallel`](super::parallel) loop. Beyond that, the threads of
/// one [`Workgroup`] can share arrays and exchange values.
///
/// ```
/// # use costate::prelude::*;
/// # let rt = Runtime::new(Device::interpreter())?;
/// let x = rt.field::<i32>("x", [3, 64])?;
/// let reverse_rows = rt.kernel("reverse rows", || {
///     workgroups(3, 64, |row, group| {
///         let (t, tile) = (group.thread(), group.array::<i32>([64]));
///         tile.set(t, t + 100 * row);
///         group.barrier();
///         x.set((row, t), tile.at(63 - t));
///     })
/// })?;
/// reverse_rows.launch(())?;
/// assert_eq!(rt.get(x, (2, 0))?, 263);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn workgroups<D: Domain>(groups: D, threads: usize, body: impl Fn(D::Index, Workgroup)) {
    locate();
    let mut axes = groups.axes();
    let fits = threads.is_multiple_of(SUBGROUP_SIZE) && (1..=MAX_THREADS).contains(&threads);
    if !fits || axes.len() >= MAX_RANK {
        let reason = format!(
            "workgroups have up to {} axes, and a multiple of {SUBGROUP_SIZE} threads up to {MAX_THREADS}; \
             here they have {} axes and {threads} threads",
            MAX_RANK - 1,
            axes.len()
        );
        return recorder(|recorder| recorder.refuse(reason));
    }
    axes.push(threads.ends());
    parallel_axes(&axes, &|indices| {
        let (&thread, group) = indices.split_last().expect("the threads are an axis");
        body(D::index(group), Workgroup { thread, threads });
    });
}

/// The threads of one iteration of [`workgroups`]. Each 32 adjacent ones are a *subgroup*, and its *lanes*.
///
/// All threads must come to each call of a method other than [`thread`](Self::thread) and
/// [`lane`](Self::lane). So a branch or a loop around the call may not depend on the thread.
#[derive(Clone, Copy, Debug)]
pub struct Workgroup {
    thread: Expr<i32>,
    threads: usize,
}

impl Workgroup {
    /// The number of this thread in its workgroup.
    pub fn thread(self) -> Expr<i32> {
        self.thread
    }

    /// The number of this thread in its subgroup.
    #[track_caller]
    pub fn lane(self) -> Expr<i32> {
        self.thread % SUBGROUP_SIZE as i32
    }

    /// A new array of zeros, which the threads share. All arrays of a loop may take 32 KiB together.
    #[track_caller]
    pub fn array<E: Element<Scalar: Number>>(self, shape: impl AsRef<[usize]>) -> SharedArray<E> {
        let (shape, ty) = (shape.as_ref(), E::Scalar::TYPE);
        let len = shape.iter().fold(1, |len: usize, &axis| len.saturating_mul(axis));
        recorder(|recorder| {
            let threads = self.join(recorder);
            let fits = (1..=MAX_SHARED_BYTES).contains(&len) && shape.len() <= MAX_RANK;
            if !fits {
                recorder.refuse(format!(
                    "a shared array has up to {MAX_RANK} axes and from 1 to {MAX_SHARED_BYTES} bytes, \
                     but this one has the shape {shape:?}"
                ));
            }
            let shape = if fits { shape } else { &[] };
            let array = SharedArray {
                first: recorder.builder.types().len() as u32,
                shape: std::array::from_fn(|axis| shape.get(axis).copied().unwrap_or(1)),
                rank: shape.len(),
                home: recorder.region(),
                element: PhantomData,
            };
            // Each component has an array of its own, which shares its number with its zero.
            let zero =
                |k| (array.component(k), recorder.builder.constant(Constant { ty, bits: 0 }));
            let zeros = Vec::from_iter((0..scalar_count::<E>()).map(zero));
            threads.fill(&mut recorder.builder, &zeros);
            array
        })
    }

    /// Waits for all threads. Each then sees what the others have written to shared arrays.
    #[track_caller]
    pub fn barrier(self) {
        recorder(|recorder| {
            self.join(recorder);
            recorder.builder.effect(Op::Barrier, &[]);
        });
    }

    /// The sum of the values of this subgroup's lanes.
    #[track_caller]
    pub fn subgroup_sum<E: Element<Scalar: Number>>(self, value: impl IntoValue<E>) -> E::Value {
        self.exchange::<E>(Exchange::Sum, value.into_value(), None)
    }

    /// The sum of the values of the lanes up to this one, and of its own.
    #[track_caller]
    pub fn subgroup_scan<E: Element<Scalar: Number>>(self, value: impl IntoValue<E>) -> E::Value {
        self.exchange::<E>(Exchange::Prefix, value.into_value(), None)
    }

    /// The value that another lane has, whose number is taken modulo 32. It is a broadcast if all lanes name
    /// the same one.
    #[track_caller]
    pub fn shuffle<E: Element<Scalar: Number>>(
        self,
        value: impl IntoValue<E>,
        lane: impl Into<Expr<i32>>,
    ) -> E::Value {
        self.exchange::<E>(Exchange::Shuffle, value.into_value(), Some(lane.into()))
    }

    /// A bit for each lane, from the lowest on, which is set if the condition holds there.
    #[track_caller]
    pub fn ballot(self, condition: Expr<bool>) -> Expr<u32> {
        Expr::new(recorder(|recorder| {
            self.join(recorder);
            let condition = recorder.value(condition.term);
            recorder.emit(Op::Exchange(Exchange::Ballot), &[condition], Type::U32)
        }))
    }

    /// Whether the condition holds in some lane of this subgroup.
    #[track_caller]
    pub fn any(self, condition: Expr<bool>) -> Expr<bool> {
        self.ballot(condition).cast()
    }

    /// Whether the condition holds in every lane of this subgroup.
    #[track_caller]
    pub fn all(self, condition: Expr<bool>) -> Expr<bool> {
        !self.any(!condition)
    }

    #[track_caller]
    fn exchange<E: Element>(
        self,
        how: Exchange,
        value: E::Value,
        lane: Option<Expr<i32>>,
    ) -> E::Value {
        let scalars = terms(value);
        recorder(|recorder| {
            self.join(recorder);
            assemble(|k, ty| {
                let operands =
                    Vec::from_iter([scalars[k]].into_iter().chain(lane.map(|lane| lane.term)));
                let operands = recorder.values(&operands);
                recorder.emit(Op::Exchange(how), &operands, ty)
            })
        })
    }

    /// Refuses the kernel unless the threads can work together here.
    fn join(self, recorder: &mut Recorder) -> Threads {
        refuse_if_pure(recorder);
        Threads { index: recorder.value(self.thread.term), count: self.threads }
    }
}

/// An array that the threads of a workgroup share, made by [`Workgroup::array`].
///
/// Between two barriers, the rule on races is that for fields: threads may meet at an element only if all read
/// it, all add to it, or all set it to the same constant.
#[derive(Clone, Copy, Debug)]
pub struct SharedArray<E> {
    /// The number of the first component's array.
    first: u32,
    shape: [usize; MAX_RANK],
    rank: usize,
    home: RegionId,
    element: PhantomData<E>,
}

impl<E: Element<Scalar: Number>> SharedArray<E> {
    /// The element at `indices`.
    #[track_caller]
    pub fn at(self, indices: impl Indices) -> E::Value {
        let position = self.position(indices);
        recorder(|recorder| {
            let position = recorder.value(position.term);
            assemble(|k, ty| recorder.emit(Op::Recall(self.component(k)), &[position], ty))
        })
    }

    /// Replaces the element at `indices`.
    #[track_caller]
    pub fn set(self, indices: impl Indices, value: impl IntoValue<E>) {
        self.write(indices, value, Op::Stash);
    }

    /// Adds to the element at `indices`. Any number of threads may add to the same one.
    #[track_caller]
    pub fn add(self, indices: impl Indices, amount: impl IntoValue<E>) {
        self.write(indices, amount, |array| Op::Combine(array, Reduction::Add));
    }

    #[track_caller]
    fn write(self, indices: impl Indices, value: impl IntoValue<E>, op: fn(Scratch) -> Op) {
        let (position, scalars) = (self.position(indices), terms(value.into_value()));
        recorder(|recorder| {
            for (k, scalar) in scalars.into_iter().enumerate() {
                let operands = recorder.values(&[position.term, scalar]);
                recorder.builder.effect(op(self.component(k)), &operands);
            }
        });
    }

    fn component(self, k: usize) -> Scratch {
        Scratch {
            id: self.first + k as u32,
            len: self.shape.iter().product::<usize>() as u32,
            is_shared: true,
        }
    }

    /// The row-major number of an element, whose indices are checked.
    #[track_caller]
    fn position(self, indices: impl Indices) -> Expr<i32> {
        let indices = indices.indices();
        recorder(|recorder| {
            refuse_if_pure(recorder);
            if !recorder.is_open(self.home) {
                recorder
                    .refuse("a shared array is used outside the branch or the loop that made it");
            } else if indices.len() != self.rank {
                let (rank, count) = (self.rank, indices.len());
                recorder.refuse(format!(
                    "a shared array has {rank} axes, but is used with {count} indices"
                ));
            }
        });
        let mut position = Expr::zero();
        for (index, len) in indices.into_iter().zip(self.shape) {
            position = position * len as i32 + check_index(index, len);
        }
        position
    }
}

/// A derivative rule runs later than it is recorded, when an array may hold something else.
fn refuse_if_pure(recorder: &mut Recorder) {
    if recorder.regions.iter().any(|region| matches!(region.kind, RegionKind::Pure)) {
        recorder.refuse(
            "an energy, a function or a derivative rule may not use its workgroup; pass it the values that it needs",
        );
    }
}
