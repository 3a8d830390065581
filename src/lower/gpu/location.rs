//! Splits the address of an access into a part that varies, its *base*, and a constant displacement.
//! Accesses with one base are at known distances from each other, so they can share vectors and atomics.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{
    ir::{Arrangement, Binary, Component, Layout, Op, Stmt, Task, Type, Value, ValueMap},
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
    /// A power of two, up to `VECTOR_BYTES`, that is sure to divide its offset.
    alignment: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Location {
    pub base: Base,
    /// In bytes.
    pub displacement: i64,
}

impl Base {
    /// The bytes from the start of the buffer, as an `i64`. `map` has the indices.
    pub fn offset<'b>(&self, f: &'b Formulas<'b>, layout: &Layout, map: &ValueMap) -> Num<'b> {
        let term = |(axis, &index): (usize, &Option<Value>)| {
            let step = layout.cells_per_step(axis) * self.stride;
            Some(f.num(map.get(index?)).cast(Type::I64) * step as i64)
        };
        let terms = self.indices.iter().enumerate().filter_map(term);
        terms.fold(f.int(Type::I64, 0), |sum, term| sum + term)
    }

    /// A power of two, up to `VECTOR_BYTES`, that is sure to divide an address.
    pub fn alignment(&self, displacement: i64) -> usize {
        1 << (displacement as usize | self.alignment).trailing_zeros()
    }

    /// Whether a displacement lies in the unused bytes at the end of a cell.
    pub fn is_padding(&self, layout: &Layout, displacement: i64) -> bool {
        let last = layout.types().len() - 1;
        layout.arrangement() == Arrangement::Interleaved
            && displacement.rem_euclid(self.stride as i64) as usize
                >= layout.offset(last) + layout.types()[last].size()
    }
}

/// What is known of the integers of a task.
pub struct Locator<'a> {
    task: &'a Task,
    /// Those that are constants, or another value plus a constant.
    sums: FxHashMap<Value, (Option<Value>, i64)>,
    /// How many of the lowest bits are zero, as two are in `4 * i`.
    trailing_zeros: FxHashMap<Value, u32>,
}

impl<'a> Locator<'a> {
    pub fn new(task: &'a Task) -> Self {
        let mut this =
            Self { task, sums: FxHashMap::default(), trailing_zeros: FxHashMap::default() };
        task.body.walk(&mut |stmt| this.note(stmt));
        this
    }

    fn note(&mut self, stmt: &Stmt) {
        let zeros = |k: usize| self.trailing_zeros(stmt.operands[k]);
        let zeros = match stmt.op {
            Op::Const(constant) => {
                self.sums.insert(stmt.result(), (None, constant.to_i64()));
                constant.to_i64().trailing_zeros()
            }
            Op::Binary(Binary::Add | Binary::Sub) => zeros(0).min(zeros(1)),
            Op::Binary(Binary::Mul) => zeros(0) + zeros(1),
            Op::Binary(Binary::And) => zeros(0).max(zeros(1)),
            _ => return,
        };
        self.trailing_zeros.insert(stmt.result(), zeros);
        if let (Op::Binary(Binary::Add), [base, offset]) = (&stmt.op, &stmt.operands[..])
            && let Some(&(None, offset)) = self.sums.get(offset)
        {
            self.sums.insert(stmt.result(), (Some(*base), offset));
        }
    }

    fn trailing_zeros(&self, value: Value) -> u32 {
        self.trailing_zeros.get(&value).map_or(0, |&zeros| zeros.min(VECTOR_BYTES.ilog2()))
    }

    pub fn is_constant(&self, value: Value) -> bool {
        matches!(self.sums.get(&value), Some((None, _)))
    }

    /// The indices are within bounds.
    pub fn locate(&self, component: Component, indices: &[Value]) -> Location {
        let layout = self.task.layout(component.slot);
        let (stride, mut bases) = (layout.stride(component.index), SmallVec::new());
        let (mut displacement, mut steps) = (layout.offset(component.index) as i64, VECTOR_BYTES);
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
            steps |= base.map_or(0, |base| (step as usize) << self.trailing_zeros(base));
            bases.push(base);
        }
        let (slot, alignment) = (component.slot, 1 << steps.trailing_zeros());
        Location { base: Base { slot, stride, indices: bases, alignment }, displacement }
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
