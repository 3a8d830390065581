//! How the worlds of a batch are shared out among iterations, and how kernels pass values on.
//!
//! One iteration simulates one world. Working fields have the shape `[blocks, rows, lanes]`: adjacent worlds
//! lie side by side, as vector units and GPUs want them, and the rows of a world stay close together.

use std::cell::RefCell;

use costate::{Owner, prelude::*};

/// The `f32` in a cache line, and in the widest vector of a CPU.
const LANES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub worlds: usize,
}

/// The world of this iteration.
#[derive(Clone, Copy)]
pub struct World {
    pub number: Expr<i32>,
    block: Expr<i32>,
    lane: Expr<i32>,
}

impl Batch {
    fn shape(self) -> [usize; 2] {
        let lanes = self.worlds.min(LANES);
        [self.worlds.div_ceil(lanes), lanes]
    }

    pub fn field<T: Scalar>(self, owner: &mut Owner, name: &str, rows: usize) -> Result<Field<T>> {
        let [blocks, lanes] = self.shape();
        Ok(owner.adopt(owner.rt.field(name, [blocks, rows, lanes])?))
    }

    pub fn for_each(self, body: impl Fn(World)) {
        let [blocks, lanes] = self.shape();
        parallel([blocks, lanes], |[block, lane]| {
            let world = World { number: block * lanes + lane, block, lane };
            match blocks * lanes == self.worlds {
                true => body(world),
                false => when(world.number.lt(self.worlds), || body(world)),
            }
        });
    }
}

impl World {
    /// This world's part of a working field.
    pub fn rows<T>(self, field: Field<T>) -> Rows<T> {
        Rows { field, world: self, first: Expr::zero() }
    }

    /// This world's row of a field of the shape `[worlds, len]`.
    pub fn read<T: Scalar>(self, field: Field<T>, len: usize) -> Vec<Expr<T>> {
        (0..len).map(|k| field.at((self.number, k))).collect()
    }

    pub fn write<T: Scalar>(self, field: Field<T>, values: &[Expr<T>]) {
        for (k, &value) in values.iter().enumerate() {
            field.set((self.number, k), value);
        }
    }
}

/// The rows of one world in a working field, from some row on.
#[derive(Clone, Copy)]
pub struct Rows<T> {
    field: Field<T>,
    world: World,
    first: Expr<i32>,
}

impl<T: Number> Rows<T> {
    pub fn skip(self, rows: impl Into<Expr<i32>>) -> Self {
        Self { first: self.first + rows, ..self }
    }

    fn cell(self, row: impl Into<Expr<i32>>) -> [Expr<i32>; 3] {
        [self.world.block, self.first + row, self.world.lane]
    }

    pub fn at(self, row: impl Into<Expr<i32>>) -> Expr<T> {
        self.field.at(self.cell(row))
    }

    pub fn set(self, row: impl Into<Expr<i32>>, value: impl Into<Expr<T>>) {
        self.field.set(self.cell(row), value.into());
    }

    pub fn read(self, len: usize) -> Vec<Expr<T>> {
        (0..len).map(|row| self.at(row)).collect()
    }

    pub fn write(self, values: &[Expr<T>]) {
        values.iter().enumerate().for_each(|(row, &value)| self.set(row, value));
    }

    pub fn add(self, values: &[Expr<T>]) {
        values.iter().enumerate().for_each(|(row, &value)| self.field.add(self.cell(row), value));
    }

    pub fn load(self, stored: Stored<T>) -> Expr<T> {
        match stored {
            Stored::Constant(value) => value,
            Stored::Row(row) => self.at(row),
        }
    }
}

/// A value that one kernel leaves for others. A constant stays one, and takes no memory.
#[derive(Clone, Copy, Debug)]
pub enum Stored<T> {
    Constant(Expr<T>),
    Row(usize),
}

/// Gives each value that is stored the next row.
pub struct Writer<T> {
    pub rows: Rows<T>,
    used: usize,
}

impl<T: Number> Writer<T> {
    pub fn store(&mut self, value: Expr<T>) -> Stored<T> {
        if value.constant().is_some() {
            return Stored::Constant(value);
        }
        self.rows.set(self.used, value);
        self.used += 1;
        Stored::Row(self.used - 1)
    }
}

/// A working field whose rows were chosen as its kernel was recorded, and what lies in them.
pub struct Output<T, Layout> {
    pub field: Field<T>,
    pub layout: Layout,
    pub rows: usize,
}

/// Makes an [`Output`]. Its size is known only once its kernel has been recorded, so that kernel
/// takes the field as an argument.
pub struct OutputBuilder<Layout> {
    reserved: usize,
    written: RefCell<Option<(Layout, usize)>>,
}

impl<Layout> OutputBuilder<Layout> {
    /// The first `reserved` rows are left to the caller.
    pub fn new(reserved: usize) -> Self {
        Self { reserved, written: RefCell::new(None) }
    }

    pub fn write<T: Number>(&self, rows: Rows<T>, store: impl FnOnce(&mut Writer<T>) -> Layout) {
        let mut writer = Writer { rows, used: self.reserved };
        let layout = store(&mut writer);
        self.written.replace(Some((layout, writer.used)));
    }

    pub fn finish<T: Number>(
        self,
        owner: &mut Owner,
        batch: Batch,
        name: &str,
    ) -> Result<Output<T, Layout>> {
        let (layout, rows) = self.written.into_inner().expect("the kernel has been recorded");
        Ok(Output { field: batch.field(owner, name, rows)?, layout, rows })
    }
}

/// The function applied to each value, in order.
pub fn map_all<V: Copy, W>(values: &[V], function: &mut impl FnMut(V) -> W) -> Vec<W> {
    values.iter().map(|&value| function(value)).collect()
}
