//! Splits the address of an access into a part that varies, its *base*, and a constant displacement.
//! Accesses with one base are at known distances from each other, so they can share vectors and atomics.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{
    ir::{Arrangement, Binary, Component, Layout, Op, Task, Type, Value, ValueMap},
    lower::formula::{Formulas, Num},
};

/// The widest access.
pub const VECTOR_BYTES: usize = 16;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Base {
    pub slot: usize,
    /// The bytes from one cell to the next.
    pub stride: usize,
    /// For each axis, the part of the index that is no constant.
    pub indices: SmallVec<[Option<Value>; 4]>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Location {
    pub base: Base,
    /// In bytes.
    pub displacement: i64,
}

impl Base {
    /// The bytes that each index counts for.
    fn steps(&self, layout: &Layout) -> impl Iterator<Item = (Value, usize)> {
        let step = |axis| layout.cells_per_step(axis) * self.stride;
        self.indices.iter().enumerate().filter_map(move |(axis, &index)| Some((index?, step(axis))))
    }

    /// The bytes from the start of the buffer, as an `i64`. `map` has the indices.
    pub fn offset<'b>(&self, f: &'b Formulas<'b>, layout: &Layout, map: &ValueMap) -> Num<'b> {
        let term = |(index, step)| f.num(map.get(index)).cast(Type::I64) * step as i64;
        self.steps(layout).map(term).fold(f.int(Type::I64, 0), |sum, term| sum + term)
    }

    /// A power of two, up to `VECTOR_BYTES`, that is sure to divide an address.
    pub fn alignment(&self, layout: &Layout, displacement: i64) -> usize {
        let bits = self.steps(layout).fold(displacement as usize, |all, (_, step)| all | step);
        1 << (bits | VECTOR_BYTES).trailing_zeros()
    }

    /// Whether a displacement lies in the unused bytes at the end of a cell.
    pub fn is_padding(&self, layout: &Layout, displacement: i64) -> bool {
        let last = layout.types().len() - 1;
        layout.arrangement() == Arrangement::Interleaved
            && displacement.rem_euclid(self.stride as i64) as usize
                >= layout.offset(last) + layout.types()[last].size()
    }
}

/// The values of a task that are constants, or another value plus a constant.
pub struct Locator<'a> {
    task: &'a Task,
    sums: FxHashMap<Value, (Option<Value>, i64)>,
}

impl<'a> Locator<'a> {
    pub fn new(task: &'a Task) -> Self {
        let mut sums = FxHashMap::default();
        task.body.walk(&mut |stmt| match (&stmt.op, &stmt.operands[..]) {
            (Op::Const(constant), _) => _ = sums.insert(stmt.result(), (None, constant.to_i64())),
            (Op::Binary(Binary::Add), [base, offset]) => {
                if let Some(&(None, offset)) = sums.get(offset) {
                    sums.insert(stmt.result(), (Some(*base), offset));
                }
            }
            _ => {}
        });
        Self { task, sums }
    }

    pub fn is_constant(&self, value: Value) -> bool {
        matches!(self.sums.get(&value), Some((None, _)))
    }

    /// The indices are within bounds.
    pub fn locate(&self, component: Component, indices: &[Value]) -> Location {
        let layout = self.task.layout(component.slot);
        let (stride, mut bases) = (layout.stride(component.index), SmallVec::new());
        let mut displacement = layout.offset(component.index) as i64;
        for (axis, (&index, extent)) in indices.iter().zip(layout.axes()).enumerate() {
            // The constant is left in the index if the sum could have wrapped.
            let ends = [extent.start, extent.coordinates().end];
            let cannot_wrap = |&(_, constant): &(_, i64)| {
                ends.iter().all(|&end| i32::try_from(i64::from(end) - constant).is_ok())
            };
            let (base, constant) =
                self.sums.get(&index).copied().filter(cannot_wrap).unwrap_or((Some(index), 0));
            let step = (layout.cells_per_step(axis) * stride) as i64;
            let bytes = (constant - i64::from(extent.start)).wrapping_mul(step);
            displacement = displacement.wrapping_add(bytes);
            bases.push(base);
        }
        Location { base: Base { slot: component.slot, stride, indices: bases }, displacement }
    }
}

/// A `bool` takes a word in memory.
pub fn stored_type(ty: Type) -> Type {
    if ty == Type::Bool { Type::U32 } else { ty }
}

pub fn as_stored(value: Num) -> Num {
    if value.ty() == Type::Bool { value.cast(Type::U32) } else { value }
}

/// The bits of a value as memory holds them, the low word first.
pub fn words_of(value: Num) -> SmallVec<[Num; 2]> {
    if value.ty().size() < 8 {
        return SmallVec::from_slice(&[as_stored(value).bitcast(Type::U32)]);
    }
    let bits = value.bitcast(Type::I64);
    SmallVec::from_slice(&[bits.cast(Type::U32), (bits >> 32).cast(Type::U32)])
}

/// An argument of a launch, from the `i64` that holds its bits.
pub fn argument_from(word: Num, ty: Type) -> Num {
    match ty {
        Type::F32 => word.cast(Type::U32).bitcast(ty),
        Type::F64 => word.bitcast(ty),
        _ => word.cast(ty),
    }
}
