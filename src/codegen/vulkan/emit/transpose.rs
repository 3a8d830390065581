//! Adds whole cells with scalar atomics.
//!
//! Vulkan has no atomic add of a vector, but the memory system serves the adds of one instruction
//! together if they are adjacent. So the lanes of a subgroup list their cells in the workgroup's
//! memory, and then each takes one word of the list.

use rspirv::spirv::Scope;

use super::Shader;
use crate::{
    codegen::vulkan::spirv::{Local, Val, Writer},
    ir::{Binary, Component, Reduction, Type},
};

/// The terms for a row of cells, once the lanes have combined theirs.
pub struct Combined {
    /// The first cell of the row is `distance` past this one.
    pub key: Val,
    pub distance: i64,
    /// By cell. All have the same components, in order.
    pub terms: Vec<Vec<(Component, Val)>>,
    /// Whether this lane is to add the first cell, and the others.
    pub is_due: [Val; 2],
}

impl Combined {
    /// `visit` takes the place of a cell in the row, and its terms.
    pub fn for_each_due(&self, w: &Writer, visit: impl Fn(i64, &[(Component, Val)])) {
        for (cell, terms) in (0..).zip(&self.terms) {
            w.when(self.is_due[usize::from(cell > 0)], || visit(cell, terms));
        }
    }

    /// The cells that are due in those lanes that `count` looks at.
    fn count(&self, w: &Writer, count: impl Fn(Val) -> Val) -> Val {
        let others = w.binary_with(Binary::Mul, count(self.is_due[1]), self.terms.len() as i64 - 1);
        w.add(count(self.is_due[0]), others)
    }
}

/// A subgroup's part of an array: `width` words for each of `room` cells, and then their keys.
struct List<'a> {
    w: &'a Writer<'a>,
    array: Local,
    width: i64,
    room: i64,
}

impl List<'_> {
    fn element(&self, position: Val) -> Local {
        let (w, each) = (self.w, self.room * (self.width + 1));
        w.element(self.array, w.add(w.binary_with(Binary::Mul, w.subgroup(), each), position))
    }

    fn word(&self, place: Val, word: Val) -> Local {
        self.element(self.w.add(self.w.binary_with(Binary::Mul, place, self.width), word))
    }

    fn key(&self, place: Val) -> Local {
        self.element(self.w.binary_with(Binary::Add, place, self.room * self.width))
    }
}

impl Shader<'_> {
    /// The terms of a cell lie within four words. Says whether the workgroup's memory had room.
    pub(super) fn add_transposed(&mut self, row: &Combined) -> bool {
        let (w, (first, term)) = (self.w, row.terms[0][0]);
        let layout = self.plan.task.layout(first.slot);
        let word_of =
            |to: Component| ((layout.offset(to.index) - layout.offset(first.index)) / 4) as u32;
        let taken: u32 = row.terms[0].iter().map(|&(to, _)| 1 << word_of(to)).sum();
        let (width, cells) = ((taken.ilog2() + 1).next_power_of_two(), row.terms.len() as u32);
        let len = self.plan.group_size * cells * (width + 1);
        let Some(array) = self.exchange_array(Type::U32, len) else { return false };
        let list = List { w, array, width: width.into(), room: (w.lanes() * cells).into() };

        let start = row.count(w, |is_due| w.lanes_before_with(is_due));
        let total = row.count(w, |is_due| w.lanes_with(is_due));
        w.barrier(Scope::Subgroup);
        row.for_each_due(w, |cell, terms| {
            let place = w.binary_with(Binary::Add, start, cell);
            w.set(list.key(place), w.binary_with(Binary::Add, row.key, cell));
            // With the gaps filled, the driver makes one store of these.
            for word in 0..width {
                let term = terms.iter().find(|&&(to, _)| word_of(to) == word);
                let term = term.map_or(w.word(0), |&(_, term)| w.bitcast(term, Type::U32));
                w.set(list.word(place, w.word(word)), term);
            }
        });
        w.barrier(Scope::Subgroup);

        let word = w.binary(Binary::And, w.lane(), w.word(width - 1));
        let has_word = w.binary_with(Binary::And, w.binary(Binary::Shr, w.word(taken), word), 1);
        let stride = layout.stride(first.index);
        let own = w.advance(self.slots[first.slot], word, 4);
        let own = own.plus(layout.offset(first.index) as i64 + row.distance * stride as i64);
        let done = |pass| w.binary(Binary::Mul, pass, w.word(w.lanes() / width));
        let goes_on = |pass| w.binary(Binary::Lt, done(pass), total);
        w.repeat_briefly(goes_on, |pass| {
            let place = w.add(done(pass), w.binary(Binary::Shr, w.lane(), w.word(width.ilog2())));
            w.when(w.and(w.cast(has_word, Type::Bool), w.binary(Binary::Lt, place, total)), || {
                let to = w.advance(own, w.get(list.key(place)), stride);
                w.atomic(Reduction::Add, to, w.bitcast(w.get(list.word(place, word)), term.ty));
            });
        });
        true
    }
}
