//! Tiles a contraction. Each workgroup computes a tile of the results, and each thread keeps some rows and
//! columns of that in registers. The operands for a few passes, a *step*, are staged in workgroup memory, so
//! each is computed once for a whole row or column of the tile.
//!
//! ```text
//! parallel i, j:                      parallel tile, thread:
//!   s = loop k: + a[i, k] * w[k, j]     for each step:
//!   y[i, j] = f(s)                =>      stage the operands that were fetched; barrier
//!                                         fetch those of the next step
//!                                         for each pass: sums += rows of a * columns of w
//!                                       for each row of a thread's sums:
//!                                         hand it over through workgroup memory, to adjacent lanes
//!                                         y[i, j] = f(s)
//! ```
//!
//! Where a branch leaves a product out, one of its operands is staged as zero. The other may be infinite, so
//! a sum that comes out as a NaN is computed again by the original loops.

use std::{cell::RefCell, ptr};

use super::{
    capabilities::Capabilities,
    tiling::{PADDING, Tiling},
};
use crate::{
    analysis::{AxisSet, Contraction, Nests},
    ir::{
        Axis, Binary, Block, Builder, Copier, Extent, GpuOp, Op, Space, Stmt, Task, Type, Value,
        ValueMap, Values, Variable, WorkgroupArray,
    },
    lower::formula::{Formulas, Num},
    opt::{remove_variables, simplify_integers},
};

pub fn is_tiled(task: &Task, device: &Capabilities) -> bool {
    with_tiling(task, device, |_, _, _| ()).is_some()
}

/// The accumulates have been routed.
pub fn tile_contraction(task: &mut Task, device: &Capabilities) {
    let tiled = with_tiling(task, device, |nests, contraction, tiling| {
        let (mut tiled, mut b) = (task.clone(), Builder::new(task.types.clone()));
        b.source = contraction.nest.outermost.stmt.source;
        let indices = Values::from_iter([Type::I32; 2].map(|ty| b.fresh(ty)));
        let f = &Formulas::new(&mut b, contraction.ty);
        let tiler = Tiler::new(f, nests, contraction, tiling, [0, 1].map(|k| f.num(indices[k])));
        tiler.finish(&tiler.sum());
        let lens = [tiler.tiles.iter().product(), tiling.group_size()];
        tiled.domain = lens.map(|len| Axis::over(Extent { start: 0, len })).into();
        b.finish(&mut tiled, indices);
        tiled
    });
    if let Some(tiled) = tiled {
        *task = tiled;
        remove_variables(task);
        simplify_integers(task);
    }
}

fn with_tiling<T>(
    task: &Task,
    device: &Capabilities,
    then: impl FnOnce(&Nests, &Contraction, Tiling) -> T,
) -> Option<T> {
    // Prints are sorted by iteration, and a task with barriers has workgroups already.
    let is_fixed = |stmt: &Stmt| matches!(stmt.op, Op::Print(_) | Op::Gpu(GpuOp::WorkgroupBarrier));
    let mut nests = Nests::of(task).filter(|_| !task.body.any(is_fixed))?;
    nests.copies = device.sequence.map_or(1, |shape| shape.groups as usize);
    let longest = nests.longest_nest()?;
    let contraction = nests.contraction(&longest).filter(|_| nests.may_reorder(&longest))?;
    Some(then(&nests, &contraction, Tiling::choose(&nests, &contraction, device)?))
}

struct Tiler<'t, 'b> {
    f: &'b Formulas<'b>,
    nests: &'t Nests<'t>,
    contraction: &'t Contraction<'t, 't>,
    tiling: Tiling,
    thread: Num<'b>,
    /// Their numbers in the batch, along the rows and along the columns.
    tiles: [usize; 3],
    /// The first row and the first column of this tile.
    corner: [Num<'b>; 2],
    /// It has the indices of the batch.
    map: ValueMap,
    arrays: RefCell<Vec<WorkgroupArray>>,
}

impl<'t, 'b> Tiler<'t, 'b> {
    fn new(
        f: &'b Formulas<'b>,
        nests: &'t Nests<'t>,
        contraction: &'t Contraction<'t, 't>,
        tiling: Tiling,
        [tile, thread]: [Num<'b>; 2],
    ) -> Self {
        let batch = nests.domain() & !contraction.axes[0] & !contraction.axes[1];
        let [rows, columns] =
            [0, 1].map(|side| nests.size(contraction.axes[side]).div_ceil(tiling.side(side)));
        let tiles = [nests.size(batch), rows, columns];
        let place = f.build(|b| b.coordinates(tile.value, &tiles));
        let corner = [0, 1].map(|side| f.num(place[side + 1]) * tiling.side(side) as i64);
        let (map, arrays) = Default::default();
        let mut this = Self { f, nests, contraction, tiling, thread, tiles, corner, map, arrays };
        this.map = this.bind(ValueMap::default(), batch, f.num(place[0]));
        this
    }

    /// Adds the indices along some axes of the point with a row-major number, or else of the last point.
    fn bind(&self, mut map: ValueMap, axes: AxisSet, number: Num<'b>) -> ValueMap {
        let (f, all) =
            (self.f, Vec::from_iter(self.nests.members(axes).map(|axis| self.nests.axes[axis])));
        let number = number.binary(Binary::Min, self.nests.size(axes) as i64 - 1);
        let lens = Vec::from_iter(all.iter().map(|axis| axis.extent.len));
        for (axis, position) in all.iter().zip(f.build(|b| b.coordinates(number.value, &lens))) {
            map.bind(&[axis.index], &[(f.num(position) + i64::from(axis.extent.start)).value]);
        }
        map
    }

    fn allocate(&self, len: usize) -> WorkgroupArray {
        let mut arrays = self.arrays.borrow_mut();
        let array =
            WorkgroupArray { id: arrays.len() as u32, len: len as u32, ty: self.contraction.ty };
        arrays.push(array);
        array
    }

    fn offset(&self, element: Num<'b>) -> Num<'b> {
        (element * self.contraction.ty.size() as i64).cast(Type::U32).cast(Type::I64)
    }

    /// The adjacent rows or columns of a thread, which make one vector.
    fn width(&self, side: usize) -> usize {
        self.tiling.per_thread[side].min(16 / self.contraction.ty.size())
    }

    /// The thread's place among those along a side.
    fn place(&self, side: usize) -> Num<'b> {
        let columns = self.tiling.threads[1] as i64;
        if side == 0 { self.thread / columns } else { self.thread.binary(Binary::Rem, columns) }
    }

    /// Element `first + thread` of a matrix with rows of `len`, as its row and its column.
    fn share(&self, first: usize, len: usize) -> [Num<'b>; 2] {
        let (first, len) = (first as i64, len as i64);
        [self.thread / len + first / len, self.thread.binary(Binary::Rem, len) + first % len]
    }

    /// The passes within a step, and the rows or columns within the tile, that this thread stages.
    fn staged_by_thread(&self, side: usize) -> Vec<[Num<'b>; 2]> {
        let (nests, contraction) = (self.nests, self.contraction);
        let (depth, len) = (self.tiling.depth, self.tiling.side(side));
        let loads = nests.slice(&contraction.operands[side], |_, _| false).stmts;
        let [along_passes, along_side] =
            [contraction.nest.loops, contraction.axes[side]].map(|axes| {
                let last = nests.members(axes).next_back().expect("it has an axis");
                loads.iter().map(|load| nests.stride(load, last)).fold(0, usize::saturating_add)
            });
        // In a small tile, several threads stage the same element.
        let element = |first| match along_passes < along_side {
            true => match self.share(first, depth) {
                [position, pass] => [pass, position.binary(Binary::Rem, len as i64)],
            },
            false => match self.share(first, len) {
                [pass, position] => [pass.binary(Binary::Rem, depth as i64), position],
            },
        };
        (0..depth * len).step_by(self.tiling.group_size()).map(element).collect()
    }

    /// Computes the operands of one side, for a pass and a row or column.
    fn fetch(&self, side: usize, pass: Num<'b>, position: Num<'b>) -> Vec<Num<'b>> {
        let Self { f, nests, contraction, .. } = *self;
        let (loops, zero) = (contraction.nest.loops, f.int(contraction.ty, 0));
        let map = self.bind(self.map.clone(), contraction.axes[side], position);
        let map = self.bind(map, contraction.axes[1 - side], f.int(Type::I32, 0));
        let map = self.bind(map, loops, pass);
        let operands: Vec<Variable> =
            contraction.operands[side].iter().map(|_| f.variable(zero)).collect();
        let edit = |c: &mut Copier, stmt: &Stmt| {
            for product in contraction.products.iter().filter(|product| ptr::eq(product.stmt, stmt))
            {
                let number = product.factors[side];
                c.b.set(operands[number], c.map.get(contraction.operands[side][number]));
            }
            let is_guard = |condition| contraction.guards.iter().any(|guard| guard.0 == condition);
            let is_checked = || {
                let mut placed = nests.placed.iter().filter(|placed| placed.loops & loops != 0);
                placed.any(|placed| {
                    ptr::eq(placed.stmt, stmt) && contraction.can_check(nests, side, placed)
                })
            };
            match stmt.op {
                _ if nests.is_loop_of(stmt, loops) => c.flatten(stmt),
                Op::If
                    if is_guard(stmt.operands[0])
                        && !contraction.is_on(nests, side, &stmt.operands) =>
                {
                    c.flatten(stmt);
                }
                Op::Assert(_) if is_checked() => c.copy(stmt),
                _ => c.copy_if_pure(stmt),
            }
        };
        f.build(|b| Copier::new(b, map, &edit).statements(&nests.task.body));
        let is_real = pass.lt(nests.size(loops) as i64);
        operands.into_iter().map(|operand| is_real.select(f.get(operand), zero)).collect()
    }

    /// Gives this thread's sums: by result, then by row, then by column.
    fn sum(&self) -> Vec<Num<'b>> {
        let Self { f, contraction, tiling, .. } = *self;
        let steps = self.nests.size(contraction.nest.loops).div_ceil(tiling.depth) as i64;
        let arrays = [0, 1].map(|side| {
            Vec::from_iter(
                contraction.operands[side].iter().map(|_| self.allocate(tiling.staged(side))),
            )
        });
        let staged = [0, 1].map(|side| self.staged_by_thread(side));
        let elements =
            || (0..2).flat_map(|side| staged[side].iter().map(move |&element| (side, element)));
        let fetch_step = |step: Num<'b>| {
            let fetch = |(side, [pass, position]): (usize, [Num<'b>; 2])| {
                self.fetch(side, step * tiling.depth as i64 + pass, self.corner[side] + position)
            };
            Vec::from_iter(elements().flat_map(fetch))
        };
        let fetched = Vec::from_iter(
            fetch_step(f.int(Type::I32, 0)).into_iter().map(|first| f.variable(first)),
        );
        let per_sum = tiling.per_thread[0] * tiling.per_thread[1];
        let sums = Vec::from_iter(
            (0..contraction.nest.reductions.len() * per_sum)
                .map(|_| f.variable(f.int(contraction.ty, 0))),
        );

        self.count(steps, |step| {
            // The steps take turns in the two halves of each array, so one barrier keeps them apart.
            let start = |side| (step & 1) * (tiling.staged(side) / 2) as i64;
            let targets = elements().flat_map(|(side, element)| {
                arrays[side].iter().map(move |&array| (side, element, array))
            });
            for ((side, [pass, position], array), &value) in targets.zip(&fetched) {
                let element = start(side) + pass * (tiling.side(side) + PADDING) as i64 + position;
                f.effect(
                    GpuOp::Write(Space::Workgroup(array).at(0)),
                    &[self.offset(element), f.get(value)],
                );
            }
            f.effect(GpuOp::WorkgroupBarrier, &[]);
            let next = fetch_step((step + 1).binary(Binary::Min, steps - 1));
            fetched.iter().zip(next).for_each(|(&variable, value)| f.set(variable, value));

            let offsets = [0, 1]
                .map(|side| self.offset(start(side) + self.place(side) * self.width(side) as i64));
            for pass in 0..tiling.depth {
                let own = [0, 1].map(|side| {
                    Vec::from_iter(
                        arrays[side]
                            .iter()
                            .map(|&array| self.read_own(side, array, offsets[side], pass)),
                    )
                });
                for product in &contraction.products {
                    let [rows, columns] = [0, 1].map(|side| &own[side][product.factors[side]]);
                    let pairs = rows
                        .iter()
                        .flat_map(|&row| columns.iter().map(move |&column| (row, column)));
                    for ((row, column), &sum) in pairs.zip(&sums[product.sum * per_sum..]) {
                        f.set(
                            sum,
                            if product.is_negated { -row } else { row }.fma(column, f.get(sum)),
                        );
                    }
                }
            }
        });
        sums.into_iter().map(|sum| f.get(sum)).collect()
    }

    /// The staged operands for this thread's rows or columns. Its vectors lie as far apart as the threads
    /// along that side reach, so that those read adjacent memory.
    fn read_own(
        &self,
        side: usize,
        array: WorkgroupArray,
        offset: Num<'b>,
        pass: usize,
    ) -> Vec<Num<'b>> {
        let (f, tiling, width) = (self.f, self.tiling, self.width(side));
        let vector = |first: usize| {
            let element = pass * (tiling.side(side) + PADDING) + first * tiling.threads[side];
            let read = GpuOp::Read(Space::Workgroup(array).at((element * array.ty.size()) as i64));
            f.build(|b| {
                let results = (0..width).map(|_| b.fresh(array.ty)).collect();
                b.nest(read.into(), &[offset.value], Vec::new(), results)
            })
        };
        (0..tiling.per_thread[side])
            .step_by(width)
            .flat_map(vector)
            .map(|value| f.num(value))
            .collect()
    }

    /// Runs the rest of the original body for each result of the tile. Going through workgroup memory, it needs
    /// no copy of that code for each register.
    fn finish(&self, sums: &[Num<'b>]) {
        let Self { f, contraction, tiling, .. } = *self;
        let arrays = Vec::from_iter(
            contraction.nest.reductions.iter().map(|_| self.allocate(tiling.exchanged())),
        );
        let ([rows, columns], size) = (tiling.per_thread, contraction.ty.size());
        self.count(rows as i64, |own_row| {
            let first =
                self.place(0) * tiling.side(1) as i64 + self.place(1) * self.width(1) as i64;
            for (number, row) in sums.chunks(columns).enumerate() {
                f.when(own_row.eq((number % rows) as i64), || {
                    for (k, vector) in row.chunks(self.width(1)).enumerate() {
                        let displacement = k * self.width(1) * tiling.threads[1] * size;
                        let write = GpuOp::Write(
                            Space::Workgroup(arrays[number / rows]).at(displacement as i64),
                        );
                        f.effect(write, &[&[self.offset(first)], vector].concat());
                    }
                });
            }
            f.effect(GpuOp::WorkgroupBarrier, &[]);
            self.count(columns as i64, |turn| {
                let (width, len) = (self.width(0) as i64, tiling.side(1) as i64);
                let place = self.thread / len + turn * (tiling.group_size() as i64 / len);
                let row = (own_row / width * tiling.threads[0] as i64 + place) * width
                    + own_row.binary(Binary::Rem, width);
                let offset = self.offset(self.thread + turn * tiling.group_size() as i64);
                let read = |&array| {
                    f.emit(GpuOp::Read(Space::Workgroup(array).at(0)), &[offset], contraction.ty)
                        .value
                };
                let point =
                    [self.corner[0] + row, self.corner[1] + self.thread.binary(Binary::Rem, len)];
                self.finish_one(point, &Vec::from_iter(arrays.iter().map(read)));
            });
            f.effect(GpuOp::WorkgroupBarrier, &[]);
        });
    }

    fn finish_one(&self, point: [Num<'b>; 2], sums: &[Value]) {
        let Self { f, nests, contraction, .. } = *self;
        let bind = |map, side: usize| self.bind(map, contraction.axes[side], point[side]);
        let map = (0..2).fold(self.map.clone(), bind);
        let edit = |c: &mut Copier, stmt: &Stmt| {
            if !ptr::eq(stmt, contraction.nest.outermost.stmt) {
                return c.copy(stmt);
            }
            let (mut results, mut is_spoilt) = (c.map.all(&stmt.operands[1..]), c.b.bool(false));
            for (result, &sum) in results.iter_mut().zip(sums) {
                *result = c.b.binary(Binary::Add, *result, sum);
                let is_nan = c.b.binary(Binary::Ne, sum, sum);
                is_spoilt = c.b.binary(Binary::Or, is_spoilt, is_nan);
            }
            if !contraction.guards.is_empty() {
                c.b.open();
                c.b.copy(stmt, &mut c.map, |_| true);
                let again = c.b.close(Values::new(), c.map.all(&stmt.results));
                results =
                    c.b.branch(is_spoilt, again, Block { yields: results, ..Default::default() });
            }
            c.map.bind(&stmt.results, &results);
        };
        let [row_is_real, column_is_real] =
            [0, 1].map(|side| point[side].lt(nests.size(contraction.axes[side]) as i64));
        f.when(row_is_real & column_is_real, || {
            f.build(|b| Copier::new(b, map, &edit).statements(&nests.task.body));
        });
    }

    fn count(&self, passes: i64, body: impl FnOnce(Num<'b>)) {
        let f = self.f;
        let params = f.build(|b| b.open_loop(&[]));
        body(f.num(params[0]));
        f.build(|b| b.close_counted_loop(passes as usize, &[], params, &[]));
    }
}
