//! Sparse matrices of blocks in the sliced ELLPACK format, as kernels see them.
//!
//! A *slice* is 32 consecutive rows, padded with zeros to the longest of them. A *slot* holds one entry of each of
//! its rows, with the row as the last axis. So the lanes of a vector, or the threads of a warp, read adjacent
//! numbers and loop equally often.

use std::{iter::zip, marker::PhantomData};

use crate::{
    fields::StorageId,
    plan::{Contents, Work},
    prelude::*,
    solve::{
        pattern::Pattern,
        unknowns::Unknowns,
        workspace::{Array, Workspace},
    },
};

pub const LANES: usize = 32;
/// The slots that a product takes in each pass, where some row has more than `LONG_ROW`.
const UNROLLED: usize = 4;
const LONG_ROW: usize = 16;
/// With fewer threads than this, a GPU spends a product waiting for loads. Several threads then share each row.
const BUSY_THREADS: usize = 1 << 17;
const MOST_THREADS_OF_ROW: usize = 16;

/// The scalars of a block, row by row; a vector is a block of one column.
pub type BlockScalars<T> = Vec<Expr<T>>;

/// Some of the slots of a row: the place of the first, and the distance from each to the next.
type SlotStride = (Expr<i32>, usize);

fn all_slots() -> SlotStride {
    (0.into(), 1)
}

/// The product of two blocks that meet along an axis of length `inner`.
pub fn block_product<T: Real>(
    left: &[Expr<T>],
    right: &[Expr<T>],
    inner: usize,
) -> BlockScalars<T> {
    let columns = right.len() / inner;
    let entry = |row: &[Expr<T>], column: usize| {
        zip(row, right[column..].iter().step_by(columns)).map(|(&a, &b)| a * b).sum()
    };
    left.chunks(inner).flat_map(|row| (0..columns).map(move |column| entry(row, column))).collect()
}

/// The transpose of a block with so many `columns`.
pub fn transposed<T: Real>(block: &[Expr<T>], columns: usize) -> BlockScalars<T> {
    (0..columns).flat_map(|column| block[column..].iter().step_by(columns).copied()).collect()
}

/// The sum of the blocks that `terms` gives to its argument, in any loops and branches.
fn block_sum<T: Real>(scalars: usize, terms: impl Fn(&dyn Fn(BlockScalars<T>))) -> BlockScalars<T> {
    let sums: Vec<_> = (0..scalars).map(|_| var::<T>(0.0)).collect();
    terms(&|block| zip(&sums, block).for_each(|(sum, term)| sum.set(sum.get() + term)));
    sums.iter().map(|sum| sum.get()).collect()
}

/// Fields of indices, whose contents stay on the host until a solve needs them.
#[derive(Default)]
pub struct Tables {
    waiting: Vec<(Array, Vec<i32>)>,
    uploaded: Vec<(StorageId, Contents)>,
}

impl Tables {
    pub fn add(
        &mut self,
        workspace: &mut Workspace,
        shape: &[usize],
        indices: impl IntoIterator<Item = usize>,
    ) -> Result<Field<i32>> {
        let field = workspace.field("multigrid", shape)?;
        let indices = indices.into_iter().map(|index| index as i32).collect();
        self.waiting.push((workspace.array(&field)?, indices));
        Ok(field)
    }

    pub fn load(&mut self, work: &mut Work) -> Result<()> {
        while let Some((array, indices)) = self.waiting.last() {
            self.uploaded.push((array.storage, array.upload_indices(work.engine, indices)?));
            self.waiting.pop();
        }
        work.put_all(&self.uploaded);
        Ok(())
    }
}

/// For each slice its first slot, and then the number of slots. Every slice has at least one.
fn slot_starts(pattern: &Pattern) -> Vec<usize> {
    let mut starts = vec![0];
    for first in (0..pattern.rows()).step_by(LANES) {
        let rows = first..pattern.rows().min(first + LANES);
        let longest = rows.fold(1, |longest, row| pattern.row(row).len().max(longest));
        starts.push(starts[starts.len() - 1] + longest);
    }
    starts
}

/// Where a matrix with this pattern has each of its scalars: entry by entry, and so many `scalars` in each.
pub fn positions(pattern: &Pattern, scalars: usize) -> impl Iterator<Item = usize> {
    let starts = slot_starts(pattern);
    (0..pattern.rows()).flat_map(move |row| {
        let first = starts[row / LANES] * scalars;
        (first..first + pattern.row(row).len() * scalars).map(move |k| k * LANES + row % LANES)
    })
}

#[derive(Clone, Copy)]
pub struct SlicedRow {
    pub number: Expr<i32>,
    pub slice: Expr<i32>,
    pub lane: Expr<i32>,
}

impl SlicedRow {
    fn in_slice(slice: Expr<i32>, lane: Expr<i32>) -> Self {
        Self { number: slice * LANES + lane, slice, lane }
    }

    pub fn numbered(number: Expr<i32>) -> Self {
        Self { number, slice: number >> LANES.ilog2() as i32, lane: number & (LANES as i32 - 1) }
    }
}

/// It computes in `T`, and stores its values as `S`.
#[derive(Clone, Copy)]
pub struct Sliced<T, S = T> {
    pub rows: usize,
    /// The rows and the columns of a block.
    pub block: [usize; 2],
    longest_row: usize,
    /// In a product with a vector.
    threads_of_row: usize,
    starts: Field<i32>,
    /// By slot.
    slices: Field<i32>,
    /// By row, without the padding.
    lengths: Field<i32>,
    /// By slot and lane. The padding repeats a row's last column.
    columns: Field<i32>,
    /// By slot, scalar of the block, and lane.
    pub values: Field<S>,
    arithmetic: PhantomData<T>,
}

impl<T: Real, S: Real> Sliced<T, S> {
    pub fn new(
        workspace: &mut Workspace,
        tables: &mut Tables,
        pattern: &Pattern,
        block: [usize; 2],
    ) -> Result<Self> {
        let starts = slot_starts(pattern);
        let (count, slots) = (starts.len() - 1, starts[starts.len() - 1]);
        let row = |number| if number < pattern.rows() { pattern.row(number) } else { &[] };
        let (mut slices, mut columns) = (Vec::new(), vec![0; slots * LANES]);
        for (slice, ends) in starts.windows(2).enumerate() {
            slices.resize(ends[1], slice);
            for lane in 0..LANES {
                let own = row(slice * LANES + lane);
                for (slot, &column) in
                    zip(ends[0]..ends[1], own.iter().chain(own.last().into_iter().cycle()))
                {
                    columns[slot * LANES + lane] = column;
                }
            }
        }
        let lengths = (0..count * LANES).map(|number| row(number).len());
        let longest_row = lengths.clone().fold(1, usize::max);
        let spare_threads =
            if workspace.is_on_gpu()? { BUSY_THREADS / (count * LANES).max(1) } else { 1 };
        Ok(Self {
            rows: pattern.rows(),
            block,
            longest_row,
            threads_of_row: spare_threads.min(longest_row / 2).clamp(1, MOST_THREADS_OF_ROW),
            starts: tables.add(workspace, &[count + 1], starts)?,
            slices: tables.add(workspace, &[slots], slices)?,
            lengths: tables.add(workspace, &[count * LANES], lengths)?,
            columns: tables.add(workspace, &[slots, LANES], columns)?,
            values: workspace.field("multigrid", &[slots, block[0] * block[1], LANES])?,
            arithmetic: PhantomData,
        })
    }

    /// Another matrix with the same pattern.
    pub fn twin<R: Real>(
        &self,
        workspace: &mut Workspace,
        block: [usize; 2],
    ) -> Result<Sliced<T, R>> {
        let &Self { rows, longest_row, threads_of_row, starts, slices, lengths, columns, .. } =
            self;
        let slots = workspace.rt.shape(&slices)?[0];
        let values = workspace.field("multigrid", &[slots, block[0] * block[1], LANES])?;
        Ok(Sliced {
            rows,
            block,
            longest_row,
            threads_of_row,
            starts,
            slices,
            lengths,
            columns,
            values,
            arithmetic: PhantomData,
        })
    }

    pub fn each_row(&self, body: impl Fn(SlicedRow)) {
        self.each_row_after(|_| Vec::new(), |row, _| body(row));
    }

    /// Gives `body` each row, and that row of the product with `x`.
    pub fn each_product(&self, x: Unknowns<T>, body: impl Fn(SlicedRow, BlockScalars<T>)) {
        let parts = self.threads_of_row;
        if parts == 1 {
            return self.each_row_after(|row| self.row_times(row, all_slots(), x), body);
        }
        workgroups(self.rows.div_ceil(LANES), parts * LANES, |slice, group| {
            let (thread, sums) = (group.thread(), group.array::<T>([self.block[0], parts * LANES]));
            let row = SlicedRow::in_slice(slice, group.lane());
            let own = self.row_times(row, (thread / LANES, parts), x);
            (0..).zip(own).for_each(|(k, sum)| sums.set((k, thread), sum));
            group.barrier();
            let row = SlicedRow::in_slice(slice, thread);
            let total = |k| (0..parts).map(|part| sums.at((k, thread + part * LANES))).sum();
            when(thread.lt(LANES) & row.number.lt(self.rows), || {
                body(row, (0..self.block[0]).map(total).collect());
            });
        });
    }

    /// `first` also runs for the rows that pad the last slice, which spares its loads a mask.
    fn each_row_after(
        &self,
        first: impl Fn(SlicedRow) -> BlockScalars<T>,
        body: impl Fn(SlicedRow, BlockScalars<T>),
    ) {
        parallel([self.rows.div_ceil(LANES), LANES], |[slice, lane]| {
            let row = SlicedRow::in_slice(slice, lane);
            let result = first(row);
            when(row.number.lt(self.rows), || body(row, result.clone()));
        });
    }

    /// Sets each entry to what `entry` gives for its row, its column and its place in the row.
    pub fn fill(&self, entry: impl Fn(SlicedRow, Expr<i32>, Expr<i32>) -> BlockScalars<T>) {
        self.set_slots(|row, slot| {
            let place = slot - self.starts.at(row.slice);
            block_sum(self.scalars(), |add| {
                let column = self.columns.at((slot, row.lane));
                when(place.lt(self.lengths.at(row.number)), || add(entry(row, column, place)));
            })
        });
    }

    /// Adds `factor` times `change`, less its part in the span of `basis`. Both are twins of this matrix, and the
    /// blocks of a row of `basis`, one above another, have orthonormal columns.
    pub fn add_orthogonal_part(&self, factor: Expr<T>, change: &Sliced<T>, basis: &Sliced<T>) {
        let inner = self.block[1];
        self.set_slots(|row, own| {
            let coordinates = block_sum(self.scalars(), |add| {
                self.each_slot(row, all_slots(), 1, |slot, _| {
                    add(block_product(&change.at(slot, row), &basis.at(slot, row), inner));
                });
            });
            let part = block_product(&coordinates, &transposed(&basis.at(own, row), inner), inner);
            let rest = zip(change.at(own, row), part).map(|(whole, part)| whole - part);
            zip(self.at(own, row), rest).map(|(old, rest)| old + factor * rest).collect()
        });
    }

    /// Sets the block of each row in each of its slots, the padding included.
    fn set_slots(&self, block: impl Fn(SlicedRow, Expr<i32>) -> BlockScalars<T>) {
        parallel([self.slices.range(0), span(0, LANES)], |[slot, lane]| {
            let block = block(SlicedRow::in_slice(self.slices.at(slot), lane), slot);
            (0..)
                .zip(block)
                .for_each(|(k, value)| self.values.set((slot, k, lane), value.cast::<S>()));
        });
    }

    pub fn copy_from(&self, twin: &Sliced<T, impl Real>) {
        parallel_over(self.values, |cell| self.values.set(cell, twin.values.at(cell).cast::<S>()));
    }

    /// The entry in this row and column, or zeros.
    pub fn entry(&self, row: SlicedRow, column: Expr<i32>) -> BlockScalars<T> {
        block_sum(self.scalars(), |add| self.with_entry(row, column, add))
    }

    /// The terms in some slots of one row of the product with `x`.
    fn row_times(&self, row: SlicedRow, slots: SlotStride, x: Unknowns<T>) -> BlockScalars<T> {
        // A coarse level has few rows and long ones, so its threads wait for their loads unless several are under way.
        let unrolled =
            if self.longest_row > LONG_ROW.max(UNROLLED * slots.1) { UNROLLED } else { 1 };
        block_sum(self.block[0], |add| {
            self.each_slot(row, slots, unrolled, |slot, column| {
                add(block_product(&self.at(slot, row), &x.at(column), self.block[1]));
            });
        })
    }

    /// One entry of the product with `right`.
    pub fn product_entry(
        &self,
        right: &Sliced<T, impl Real>,
        row: SlicedRow,
        column: Expr<i32>,
    ) -> BlockScalars<T> {
        block_sum(self.block[0] * right.block[1], |add| {
            self.each_slot(row, all_slots(), 1, |slot, inner| {
                right.with_entry(SlicedRow::numbered(inner), column, &|block| {
                    add(block_product(&self.at(slot, row), &block, self.block[1]));
                });
            });
        })
    }

    fn scalars(&self) -> usize {
        self.block[0] * self.block[1]
    }

    fn at(&self, slot: Expr<i32>, row: SlicedRow) -> BlockScalars<T> {
        (0..self.scalars()).map(|k| self.values.at((slot, k, row.lane)).cast()).collect()
    }

    /// Gives `body` slots of a row, and the column there, so many in each pass of the loop.
    fn each_slot(
        &self,
        row: SlicedRow,
        (skipped, stride): SlotStride,
        unrolled: usize,
        body: impl Fn(Expr<i32>, Expr<i32>),
    ) {
        let first = self.starts.at(row.slice) + skipped;
        let count = (self.starts.at(row.slice + 1) - first + (stride - 1)) / stride;
        let visit = |k: Expr<i32>| {
            let slot = first + k * stride;
            body(slot, self.columns.at((slot, row.lane)));
        };
        let passes = if unrolled > 1 { count / unrolled } else { 0.into() };
        repeat(passes, |pass| (0..unrolled).for_each(|k| visit(pass * unrolled + k)));
        repeat(passes * unrolled..count, visit);
    }

    /// Gives `body` an entry if it exists, which a binary search finds out.
    fn with_entry(&self, row: SlicedRow, column: Expr<i32>, body: &dyn Fn(BlockScalars<T>)) {
        let (mut slot, length) = (self.starts.at(row.slice), self.lengths.at(row.number));
        let (last, mut found) = (slot + length.max(1) - 1, self.columns.at((slot, row.lane)));
        for bit in (0..self.longest_row.next_power_of_two().ilog2()).rev() {
            let next = (slot + (1 << bit)).min(last);
            let there = self.columns.at((next, row.lane));
            slot = select::<i32>(there.le(column), next, slot);
            found = select::<i32>(there.le(column), there, found);
        }
        when(length.gt(0) & found.eq(column), || body(self.at(slot, row)));
    }
}
