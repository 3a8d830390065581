//! A hash grid, which finds the points near a place without looking at all the others.

use crate::{
    Source,
    dsl::precondition,
    prelude::*,
    primitives::{Scan, ScratchTree},
};

/// Points further out than this many cells share the outermost ones.
const FURTHEST_CELL: i32 = 1 << 29;
/// A query visits the square or the cube of twice as many cells.
const MOST_CELLS_IN_RADIUS: f64 = 16.0;
const FEWEST_BUCKETS: usize = 16;
/// A query tests this many entries at a time. Their places in the batch fit in one integer.
const BATCH: i32 = 1 << BATCH_BITS;
const BATCH_BITS: i32 = 3;

/// Sorts points into cells, for queries of their neighbours in kernels. Space is unbounded, or
/// [periodic](Self::periodic): the cells share a table of buckets by a hash of their coordinates.
///
/// ```
/// # use costate::{ndarray::array, physics::HashGrid, prelude::*};
/// # let rt = Runtime::new(Device::interpreter())?;
/// let (x, near) = (rt.field::<Vec2>("x", [3])?, rt.field::<i32>("near", [3])?);
/// rt.write(x, &array![[-0.05, 0.0], [0.02, 0.0], [7.0, -3.0]])?;
/// let grid = HashGrid::new(&rt, x, 0.1)?;
/// let count = rt.kernel("count", || {
///     parallel(3, |i| grid.neighbours(x.at(i), 0.1, |j, _| when(j.ne(i), || near.add(i, 1))));
/// })?;
/// grid.build()?;
/// count.launch(())?;
/// assert_eq!(rt.read(near)?, array![1, 1, 0].into_dyn());
/// # Ok::<(), costate::Error>(())
/// ```
#[derive(Debug)]
pub struct HashGrid<T: Real, const D: usize> {
    workspace: ScratchTree,
    table: Table<T, D>,
    count: Kernel,
    enter: Kernel,
    scan: Scan<i32>,
}

/// All that a query reads.
#[derive(Clone, Copy, Debug)]
struct Table<T: Real, const D: usize> {
    positions: Field<Vector<T, D>>,
    len: usize,
    spacing: f64,
    axes: [GridAxis; D],
    /// A power of two.
    buckets: usize,
    /// The first entry of each bucket, and the end of the last.
    starts: Field<i32>,
    /// By entry. The cell tells apart the points of cells that share a bucket.
    points: Field<i32>,
    cells: Field<Vector<i32, D>>,
    /// The first entry whose point has left its cell, or `len`, as of the start of the present loop.
    first_stale: Field<i32>,
}

#[derive(Clone, Copy, Debug)]
struct GridAxis {
    /// That of a cell.
    width: f64,
    period: Option<Period>,
}

#[derive(Clone, Copy, Debug)]
struct Period {
    length: f64,
    cells: i32,
}

impl<T: Real, const D: usize> HashGrid<T, D> {
    /// A grid for the points in `positions`, a field of one axis, with cells of side `spacing`.
    /// The usual radius of a query is the best spacing. A query before the first build is an error.
    #[track_caller]
    pub fn new(rt: &Runtime, positions: Field<Vector<T, D>>, spacing: f64) -> Result<Self> {
        Self::periodic(rt, positions, spacing, [f64::INFINITY; D])
    }

    /// As [`new`](Self::new), for a space that repeats along each axis whose period is finite. A query
    /// then sees the nearest image of each point, and its radius is at most half of each period. The
    /// positions need not be wrapped into one period.
    #[track_caller]
    pub fn periodic(
        rt: &Runtime,
        positions: Field<Vector<T, D>>,
        spacing: f64,
        periods: [f64; D],
    ) -> Result<Self> {
        const { assert!(D > 0, "a hash grid has an axis") };
        let &[len, _] = &rt.shape(&positions)?[..] else {
            let field = positions.untyped(Source::caller())?.name.to_string();
            let reason = "the points of a hash grid lie along one axis".into();
            return Err(Error::InvalidField { field, reason });
        };
        if !(spacing > 0.0 && T::of(spacing).is_normal() && T::of(spacing.recip()).is_normal()) {
            let reason =
                format!("the spacing of a hash grid must be positive and finite, not {spacing}");
            return Err(Error::InvalidArgument(reason));
        }
        let mut axes = [GridAxis { width: spacing, period: None }; D];
        for (axis, length) in axes.iter_mut().zip(periods).filter(|(_, len)| *len != f64::INFINITY)
        {
            let cells = (length / spacing).floor().max(1.0);
            if !(length > 0.0 && T::of(length.recip()).is_normal() && cells <= FURTHEST_CELL.into())
            {
                let reason = format!(
                    "the period of a hash grid must be positive, and infinite or at most 2²⁹ times its \
                     spacing, not {length}"
                );
                return Err(Error::InvalidArgument(reason));
            }
            let period = Some(Period { length, cells: cells as i32 });
            *axis = GridAxis { width: length / cells, period };
        }
        let buckets = len.next_power_of_two().clamp(FEWEST_BUCKETS, 1 << 29);
        let table = rt.declare_tree(|root| {
            let starts = root.dense([buckets + 1]).place("grid");
            let (points, cells) =
                (root.dense([len]).place("grid"), root.dense([len]).place("grid"));
            let first_stale = root.dense([1]).place("grid");
            Table { positions, len, spacing, axes, buckets, starts, points, cells, first_stale }
        })?;
        let workspace = ScratchTree::new(rt, len, table.starts);
        workspace.vouch_for_stores(&[&table.points, &table.cells])?;
        // Each bucket counts in the place after its own. Filling it moves that from its start to its end.
        let locate = |i: Expr<i32>| {
            let point = positions.range(0).start + i;
            let cell = table.cell_of(positions.at(point));
            (point, cell, table.bucket_of(cell) + 1)
        };
        let count = rt.kernel("count in cells", || {
            parallel(buckets + 1, |bucket| table.starts.set(bucket, 0));
            parallel(len, |i| table.starts.add(locate(i).2, 1));
        })?;
        let enter = rt.kernel("enter in cells", || {
            parallel(len, |i| {
                let (point, cell, counter) = locate(i);
                let entry = table.starts.fetch_add(counter, 1);
                table.points.set(entry, point);
                table.cells.set(entry, cell);
            });
        })?;
        Ok(Self { workspace, table, count, enter, scan: Scan::new(rt, buckets + 1)? })
    }

    /// Queues the sorting of the points into their cells. Call it whenever they have moved, inside
    /// a recording too: a query is an error once a point has left its cell.
    pub fn build(&self) -> Result<()> {
        self.workspace.owner.rt.run_detached(|| {
            self.count.launch(())?;
            self.scan.exclusive(self.table.starts, self.table.starts)?;
            self.enter.launch(())
        })
    }

    /// In a kernel: runs `body` once for each point less than `radius` from `centre`, with its
    /// index and its position less `centre`. A point is among the neighbours of its own position.
    /// The order is the same on every run. `radius` is at most 16 times the spacing.
    ///
    /// All that `body` computes is differentiated as usual, and which points it sees is not. So let
    /// an interaction fade to zero at `radius`.
    #[track_caller]
    pub fn neighbours(
        &self,
        centre: Vector<T, D>,
        radius: impl Into<Expr<T>>,
        body: impl Fn(Expr<i32>, Vector<T, D>),
    ) {
        let (table, radius) = (self.table, radius.into());
        let message = "the radius of a query, {}, is not between 0 and 16 times the grid's spacing";
        assert(radius.ge(0.0) & radius.le(MOST_CELLS_IN_RADIUS * table.spacing), message, radius);
        let periods = table.axes.iter().filter_map(|axis| Some(axis.period?.length));
        if let Some(shortest) = periods.reduce(f64::min) {
            let message = "the radius of a query, {}, is more than half of the grid's period";
            assert(radius.le(0.5 * shortest), message, radius);
        }
        assert(table.is_built(), "a hash grid is queried before its first `build`", ());
        precondition(table.starts, || table.find_stale(), || table.refuse_stale());
        let spans = std::array::from_fn(|k| table.axes[k].cells_near(centre[k], radius));
        table.for_each_row(spans, 0, Vector::zero(), &|first, count| {
            let offset_of = |point: Expr<i32>| {
                let mut offset = table.positions.at(point) - centre;
                (0..D).for_each(|k| offset[k] = table.axes[k].shortest(offset[k]));
                offset
            };
            let is_near =
                |entry| offset_of(table.points.at(entry)).norm_squared().lt(radius.squared());
            table.for_each_entry(first, count, is_near, |entry| {
                let (cell, point) = (table.cells.at(entry), table.points.at(entry));
                let is_in_row = (0..D).fold(Expr::from(true), |all, k| {
                    let step = (cell[k] - first[k]).cast::<u32>();
                    all & if k + 1 == D { step.lt(count.cast::<u32>()) } else { step.eq(0) }
                });
                let offset = offset_of(point);
                when(is_in_row, || body(point, offset));
            });
        });
    }
}

impl GridAxis {
    /// It never falls as `x` rises, so the cells of an interval's ends enclose all of it.
    fn unwrapped_cell<T: Real>(self, x: Expr<T>) -> Expr<i32> {
        let furthest = f64::from(FURTHEST_CELL);
        (x * self.width.recip()).floor().clamp(-furthest, furthest).cast()
    }

    fn wrap(self, cell: Expr<i32>) -> Expr<i32> {
        self.period.map_or(cell, |period| cell.rem_euclid(period.cells))
    }

    fn cell_of<T: Real>(self, x: Expr<T>) -> Expr<i32> {
        self.wrap(self.unwrapped_cell(self.shortest(x)))
    }

    /// The first cell within `radius` of `x`, and how many there are. They may run past the period.
    fn cells_near<T: Real>(self, x: Expr<T>, radius: Expr<T>) -> [Expr<i32>; 2] {
        let x = self.shortest(x);
        let [low, high] = [x - radius, x + radius].map(|end| self.unwrapped_cell(end));
        let count = high - low + 1;
        [self.wrap(low), self.period.map_or(count, |period| count.min(period.cells))]
    }

    /// The offset to the nearest image.
    fn shortest<T: Real>(self, offset: Expr<T>) -> Expr<T> {
        let Some(Period { length, .. }) = self.period else { return offset };
        offset - (offset * length.recip()).round() * length
    }
}

impl<T: Real, const D: usize> Table<T, D> {
    fn is_built(&self) -> Expr<bool> {
        self.starts.at(self.buckets).eq(self.len)
    }

    /// A query would miss a point that has left its cell, and cannot tell that from what it reads.
    fn find_stale(&self) {
        self.first_stale.set(0, self.len);
        parallel(self.len, |entry| {
            when(self.is_built(), || {
                let present = self.cell_of(self.positions.at(self.points.at(entry)));
                let stays = self.cells.at(entry).zip_with(present, |a, b| a.eq(b)).all();
                when(!stays, || self.first_stale.atomic_min(0, entry));
            });
        });
    }

    fn refuse_stale(&self) {
        let message = "point {} has left its cell since the hash grid was built; call `build` \
                       between moving the points and querying them";
        let entry = self.first_stale.at(0);
        when(entry.lt(self.len), || assert(false.into(), message, self.points.at(entry)));
    }

    fn cell_of(&self, position: Vector<T, D>) -> Vector<i32, D> {
        let along = |k: usize| self.axes[k].cell_of(position[k]);
        vector::<i32, D>(std::array::from_fn(along))
    }

    /// Neighbours along the last axis get neighbouring buckets, which are read together.
    fn bucket_of(&self, cell: Vector<i32, D>) -> Expr<i32> {
        let hash = cell.entries().into_iter().reduce(|hash, coordinate| {
            let mixed = hash * 0x2c1b_3c6d;
            (mixed ^ (mixed >> 15)) * 0x297a_2d39 + coordinate
        });
        hash.unwrap_or(0.into()) & (self.buckets as i32 - 1)
    }

    /// Loops over the axes from `axis` on, whose `spans` each have a first cell and a count. `body` gets
    /// the first cell of each row along the last axis, and the row's length.
    fn for_each_row(
        &self,
        spans: [[Expr<i32>; 2]; D],
        axis: usize,
        cell: Vector<i32, D>,
        body: &dyn Fn(Vector<i32, D>, Expr<i32>),
    ) {
        let [first, count] = spans[axis];
        let moved_to = |coordinate| {
            let mut moved = cell;
            moved[axis] = coordinate;
            moved
        };
        match self.axes[axis].period {
            _ if axis + 1 < D => repeat(count, |k| {
                self.for_each_row(spans, axis + 1, moved_to(self.axes[axis].wrap(first + k)), body);
            }),
            None => body(moved_to(first), count),
            // A row that runs past the period goes on from cell zero.
            Some(Period { cells, .. }) => {
                let beyond = (first + count - cells).max(0);
                repeat(1 + beyond.min(1), |part| {
                    let either = |head, tail| select::<i32>(part.eq(0), head, tail);
                    body(moved_to(either(first, 0.into())), either(count - beyond, beyond));
                });
            }
        }
    }

    /// Loops over the entries that pass a test, in the buckets of `count` cells of a row.
    ///
    /// The entries are tested in batches, whose loads need not wait for each other. Few pass, and a loop
    /// over those alone keeps the lanes of a vector together.
    fn for_each_entry(
        &self,
        first: Vector<i32, D>,
        count: Expr<i32>,
        test: impl Fn(Expr<i32>) -> Expr<bool>,
        body: impl Fn(Expr<i32>),
    ) {
        let (buckets, len, bucket) = (self.buckets as i32, self.len as i32, self.bucket_of(first));
        // After the last bucket comes the first, and after the last entry too.
        let beyond = bucket + count.min(buckets);
        let wraps = beyond.gt(buckets).cast::<i32>();
        let (start, end) =
            (self.starts.at(bucket), self.starts.at(beyond - wraps * buckets) + wraps * len);
        let wrap = |entry: Expr<i32>| select::<i32>(entry.lt(len), entry, entry - len);
        repeat((end - start + BATCH - 1) >> BATCH_BITS, |batch| {
            let first = start + batch * BATCH;
            // The places in the batch of those that have passed, as digits from the lowest on.
            let (mut passed, mut count) = (Expr::<i32>::zero(), Expr::<i32>::zero());
            for k in (0..BATCH).rev() {
                let passes = (first + k).lt(end) & test(wrap((first + k).min(end - 1)));
                passed = select::<i32>(passes, passed * BATCH + k, passed);
                count += passes.cast::<i32>();
            }
            repeat(count, |k| body(wrap(first + ((passed >> (k * BATCH_BITS)) & (BATCH - 1)))));
        });
    }
}
