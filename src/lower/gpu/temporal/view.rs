//! A tile as one thread of a blocked task sees it: where the cells of its strip lie in the grid, in each buffer
//! and in workgroup memory.

use super::{
    roles::{Period, PeriodOperand},
    shape::BlockShape,
};
use crate::{
    analysis::Interval,
    ir::{Address, Binary, GpuOp, Layout, Space, Type, Variable, WorkgroupArray},
    lower::formula::{Formulas, Num},
};

/// The values of a thread: by component, and then by cell.
pub type Strip<T> = Vec<Vec<T>>;

pub fn map_strip<T: Copy, U>(strip: &Strip<T>, change: impl Fn(T) -> U) -> Strip<U> {
    strip.iter().map(|cells| cells.iter().copied().map(&change).collect()).collect()
}

pub fn clamp(index: Num, Interval { low, high }: Interval) -> Num {
    index.binary(Binary::Max, low as i64).binary(Binary::Min, high as i64)
}

fn is_within(index: Num, Interval { low, high }: Interval) -> Num {
    !index.lt(low as i64) & !index.gt(high as i64)
}

/// The address of a component at some indices, in the buffer that starts at `buffer`.
pub fn address_in<'b>(
    buffer: Num<'b>,
    layout: &Layout,
    component: usize,
    indices: &[Num<'b>],
) -> Num<'b> {
    let terms = indices.iter().zip(layout.axes()).enumerate().map(|(axis, (&index, extent))| {
        let step = layout.cells_per_step(axis) * layout.stride(component);
        (index - i64::from(extent.start)).cast(Type::I64) * step as i64
    });
    terms.reduce(|sum, term| sum + term).map_or(buffer, |sum| buffer + sum)
        + layout.offset(component) as i64
}

pub struct TileView<'t, 'b> {
    pub f: &'b Formulas<'b>,
    pub period: &'t Period<'t>,
    pub shape: BlockShape,
    /// The indices along the axes of the batch.
    pub members: &'t [Num<'b>],
    /// The first cell of the halo, in the grid.
    pub corner: [Num<'b>; 2],
    /// The first cell of the strip, in the tile.
    pub local: [Num<'b>; 2],
    /// The whole tile lies inside each domain and each field, and no index is clamped in it.
    pub is_interior: bool,
}

impl<'b> TileView<'_, 'b> {
    /// The array that holds the words of all periods. In the device's memory each period would wait for them.
    fn table(&self) -> Address {
        let id = self.period.shared_components().len() as u32;
        let len = (self.shape.periods * self.period.words) as u32;
        Space::Workgroup(WorkgroupArray { id, len, ty: Type::I64 }).at(0)
    }

    /// Copies the words of so many periods to workgroup memory.
    pub fn fill_table(&self, thread: Num<'b>, periods: Num<'b>) {
        let (f, first) = (self.f, Space::Arguments.at(8 * self.period.header_words() as i64));
        for start in (0..self.shape.periods * self.period.words).step_by(self.shape.threads()) {
            let word = thread + start as i64;
            f.when(word.lt(periods * self.period.words as i64), || {
                let offset = (word * 8).cast(Type::U32).cast(Type::I64);
                let value = f.emit(GpuOp::Read(first), &[offset], Type::I64);
                f.effect(GpuOp::Write(self.table()), &[offset, value]);
            });
        }
    }

    /// One of the words of a period.
    pub fn word(&self, period: Num<'b>, word: usize) -> Num<'b> {
        let offset = (period * self.period.words as i64 + word as i64) * 8;
        self.f.emit(GpuOp::Read(self.table()), &[offset.cast(Type::U32).cast(Type::I64)], Type::I64)
    }

    /// `value` is given the type, the component and the cell.
    pub fn strip_of<T>(
        &self,
        operand: &PeriodOperand,
        value: impl Fn(Type, usize, usize) -> T,
    ) -> Strip<T> {
        let cells = |(component, &ty)| {
            (0..self.shape.strip).map(|cell| value(ty, component, cell)).collect()
        };
        operand.layout.types().iter().enumerate().map(cells).collect()
    }

    pub fn assign(&self, strip: &Strip<Variable>, values: Strip<Num>) {
        strip
            .iter()
            .flatten()
            .zip(values.concat())
            .for_each(|(&own, value)| self.f.set(own, value));
    }

    /// The place of a cell of the strip in the tile.
    pub fn place(&self, cell: usize) -> [Num<'b>; 2] {
        [self.local[0] + cell as i64, self.local[1]]
    }

    pub fn index(&self, cell: usize, side: usize) -> Num<'b> {
        self.corner[side] + self.place(cell)[side]
    }

    pub fn is_in(&self, cell: usize, interval: impl Fn(usize) -> Interval) -> Num<'b> {
        let along = |side| is_within(self.index(cell, side), interval(side));
        if self.is_interior { self.f.bool(true) } else { along(0) & along(1) }
    }

    pub fn is_owned(&self, cell: usize) -> Num<'b> {
        let along = |side: usize| {
            let from_halo = self.place(cell)[side] - self.shape.halo[side] as i64;
            from_halo.cast(Type::U32).lt(self.shape.owned(side) as i64)
        };
        along(0) & along(1)
    }

    /// The address of a component at the first cell of the strip, which may lie outside the buffer. Also gives
    /// the bytes from one cell of the strip to the next.
    pub fn strip_in(
        &self,
        operand: &PeriodOperand,
        buffer: Num<'b>,
        component: usize,
    ) -> (Num<'b>, i64) {
        let (layout, leading) = (operand.layout, &operand.on_grid.expect("it has a strip").leading);
        let leading = leading.iter().zip(layout.axes()).map(|(axis, extent)| {
            axis.map_or(self.f.int(Type::I32, extent.start.into()), |axis| self.members[axis])
        });
        let indices = Vec::from_iter(leading.chain([0, 1].map(|side| self.index(0, side))));
        let row = layout.cells_per_step(indices.len() - 2) * layout.stride(component);
        (address_in(buffer, layout, component, &indices), row as i64)
    }

    pub fn load(&self, operand: &PeriodOperand, buffer: Num<'b>) -> Strip<Num<'b>> {
        self.strip_of(operand, |ty, component, cell| {
            let (first, row) = self.strip_in(operand, buffer, component);
            let read =
                || [self.f.emit(GpuOp::Read(Space::Global.at(row * cell as i64)), &[first], ty)];
            self.is_in(cell, |side| operand.extent(side)).branch(read, [self.f.int(ty, 0)])[0]
        })
    }

    /// Stores the cells that the workgroup owns, unless the address of the buffer is zero.
    pub fn store(&self, operand: &PeriodOperand, buffer: Num<'b>, strip: &Strip<Variable>) {
        let f = self.f;
        let store_one = |_, component: usize, cell: usize| {
            let (first, row) = self.strip_in(operand, buffer, component);
            let write = GpuOp::Write(Space::Global.at(row * cell as i64));
            f.when(self.is_owned(cell) & self.is_in(cell, |side| operand.extent(side)), || {
                f.effect(write, &[first, f.get(strip[component][cell])]);
            });
        };
        f.when(buffer.ne(0), || drop(self.strip_of(operand, store_one)));
    }

    /// `None` if no other cell loads the component.
    pub fn array(&self, operand: usize, component: usize) -> Option<WorkgroupArray> {
        let wanted = [self.period.holder(operand), component];
        let id = self.period.shared_components().iter().position(|&own| own == wanted)? as u32;
        let ty = self.period.operands[operand].layout.types()[component];
        Some(WorkgroupArray { id, len: self.shape.array_len(self.period) as u32, ty })
    }

    /// The address in an array, and the offset, of the cell that lies so many rows and columns from a place.
    pub fn element(
        &self,
        array: WorkgroupArray,
        place: [Num<'b>; 2],
        [rows, columns]: [i64; 2],
    ) -> (Address, Num<'b>) {
        let (width, size) = (self.shape.sides[1] as i64, array.ty.size() as i64);
        let element = place[0] * width + place[1] + self.shape.padding(self.period) as i64;
        let offset = (element * size).cast(Type::U32).cast(Type::I64);
        (Space::Workgroup(array).at((rows * width + columns) * size), offset)
    }

    /// Writes the components that other cells load to workgroup memory.
    pub fn share(&self, operand: usize, strip: &Strip<Variable>) {
        let arrays = (0..strip.len()).filter_map(|k| Some((self.array(operand, k)?, &strip[k])));
        for (array, cells) in arrays {
            for (cell, &variable) in (0..).zip(cells) {
                let (to, offset) = self.element(array, self.local, [cell, 0]);
                self.f.effect(GpuOp::Write(to), &[offset, self.f.get(variable)]);
            }
        }
    }
}
