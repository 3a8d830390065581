//! Combines terms within a warp before they go to memory.
//!
//! It works on whichever lanes happen to be there together, so it may stand in any branch.

use std::collections::BTreeMap;

use inkwell::{IntPredicate::*, values::InstructionOpcode::*};

use super::gpu::Gpu;
use crate::{
    codegen::llvm::Val,
    ir::{Reduction, Type, Unary},
};

/// Terms for the addresses around a key, by their distance from it.
pub type Terms<'ctx> = BTreeMap<i64, Val<'ctx>>;

/// The lanes of a warp, in runs of adjacent ones that have the same key.
pub struct Runs<'a, 'ctx> {
    g: &'a Gpu<'a, 'ctx>,
    how: Reduction,
    ty: Type,
    key: Val<'ctx>,
    lane: Val<'ctx>,
    /// A bit for each lane that takes part, and for each of those that is not the first of its run.
    present: Val<'ctx>,
    followers: Val<'ctx>,
    /// The first lane of a run writes for all of it.
    pub is_first: Val<'ctx>,
}

impl<'a, 'ctx> Runs<'a, 'ctx> {
    /// Each lane is a run of its own. The key is an integer.
    pub fn new(g: &'a Gpu<'a, 'ctx>, key: Val<'ctx>, how: Reduction, ty: Type) -> Self {
        let (lane, present) = (g.register("laneid"), g.nvvm("activemask", &[]));
        Self { g, how, ty, key, lane, present, followers: g.i32(0), is_first: g.int(Type::Bool, 1) }
    }

    /// Joins the lanes into runs, and gives the first of each the terms of all.
    pub fn gather(&mut self, terms: &mut Terms<'ctx>) {
        let (g, one) = (self.g, self.g.i32(1));
        let has_neighbour = g.has_bits(g.op(LShr, g.op(Shl, self.present, one), self.lane), 1);
        let is_same = g.compare(EQ, self.key, self.exchange("up", self.key, one));
        let follows = g.op(And, has_neighbour, is_same);
        self.followers = g.nvvm("vote.ballot.sync", &[self.present, follows]);
        self.is_first = g.unary(Unary::Not, Type::Bool, follows);
        let above = g.op(LShr, g.op(LShr, self.followers, self.lane), one);
        let rest = g.unary(Unary::TrailingZeros, Type::U32, g.unary(Unary::Not, Type::U32, above));

        let sums: Vec<_> = terms.values().map(|&term| g.local_from(term)).collect();
        let reach = g.local_from(one);
        let head = g.fall_into(g.block());
        let distance = g.get(reach);
        let is_within = g.compare(ULE, distance, rest);
        let after = g.begin_if(g.nvvm("vote.any.sync", &[self.present, is_within]));
        for &sum in &sums {
            let own = g.get(sum);
            g.set(sum, self.combine(is_within, own, self.exchange("down", own, distance)));
        }
        g.set(reach, g.op(Shl, distance, one));
        g.leave(head, after);
        terms.values_mut().zip(sums).for_each(|(term, sum)| *term = g.get(sum));
    }

    /// Where the next run's key is `step` more, their stencils overlap: hands it the terms that they
    /// have in common. Takes those out of `terms`, and gives them with whether they are still due.
    pub fn hand_on(&self, terms: &mut Terms<'ctx>, step: i64) -> (Terms<'ctx>, Val<'ctx>) {
        let (g, zero, one) = (self.g, self.g.i32(0), self.g.i32(1));
        let firsts = g.op(Xor, self.present, self.followers);
        let below = g.op(And, firsts, g.op(Sub, g.op(Shl, one, self.lane), one));
        let leading_zeros = g.intrinsic("llvm.ctlz", &[below, g.int(Type::Bool, 0)]);
        let previous = g.op(Sub, g.i32(31), leading_zeros);
        let apart = g.op(Sub, self.key, self.exchange("idx", self.key, previous));
        let is_next = g.compare(EQ, apart, g.convert(Trunc, g.i64(step), apart.get_type()));
        let takes = g.op(And, g.op(And, self.is_first, is_next), g.compare(NE, below, zero));
        let takers = g.nvvm("vote.ballot.sync", &[self.present, takes]);
        let above = g.op(And, firsts, g.op(Shl, g.i32(-2), self.lane));
        let next = g.op(And, above, g.op(Sub, zero, above));
        let keeps = g.compare(EQ, g.op(And, takers, next), zero);

        let mut common = Terms::new();
        for at in Vec::from_iter(terms.keys().rev().copied()) {
            let Some(&lower) = terms.get(&(at - step)) else { continue };
            let term = terms.remove(&at).expect("only higher terms have been taken");
            terms.insert(
                at - step,
                self.combine(takes, lower, self.exchange("idx", term, previous)),
            );
            common.insert(at, term);
        }
        (common, g.op(And, self.is_first, keeps))
    }

    fn combine(&self, condition: Val<'ctx>, own: Val<'ctx>, other: Val<'ctx>) -> Val<'ctx> {
        self.g.select(condition, self.g.binary(self.how.operation(), self.ty, own, other), own)
    }

    /// The value of the lane that is `number` lower (`up`) or higher (`down`), or has it (`idx`).
    fn exchange(&self, mode: &str, value: Val<'ctx>, number: Val<'ctx>) -> Val<'ctx> {
        let (g, name) = (self.g, format!("shfl.sync.{mode}.i32"));
        let edge = g.i32(if mode == "up" { 0 } else { 31 });
        let shuffle = |word| g.nvvm(&name, &[self.present, word, number, edge]);
        let (ty, word) = (value.get_type(), g.scalar_type(Type::I32));
        let moved = if ty == word || ty == g.scalar_type(Type::F32) {
            shuffle(g.convert(BitCast, value, word))
        } else {
            let halves = g.convert(BitCast, value, g.vector_type(word, 2));
            g.pack(&[0, 1].map(|half| shuffle(g.extract(halves, g.i32(half)))))
        };
        g.convert(BitCast, moved, ty)
    }
}
