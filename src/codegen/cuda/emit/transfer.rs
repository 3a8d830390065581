//! Copies and clears. As kernels, they can be part of a graph whose buffers vary.

use inkwell::{IntPredicate::*, values::InstructionOpcode::*};

use super::{context::RecordContext, gpu::PtxEmitter};
use crate::{
    codegen::{
        cuda::record::{HEADER_WORDS, HeaderField, LENGTH_MASK, SPAN_WORDS},
        llvm::Val,
    },
    ir::Type,
};

pub fn emit<'ctx>(g: &PtxEmitter<'_, 'ctx>, frame: RecordContext<'ctx>) {
    let shape = g.convert(ZExt, frame.field(g, HeaderField::Shape), g.scalar_type(Type::I64));
    let words = g.op(Sub, g.op(And, shape, g.i64(LENGTH_MASK.into())), g.i64(HEADER_WORDS as i64));
    frame.await_turn(g);
    let [first, step] = [0, SPAN_WORDS as i64].map(|words| g.int(Type::I32, words));
    g.count(first, words, step, |word| {
        emit_span(g, frame, g.element(frame.operand(g, 0), word, 8))
    });
}

fn emit_span<'ctx>(g: &PtxEmitter<'_, 'ctx>, frame: RecordContext<'ctx>, span: Val<'ctx>) {
    let [from, to] = [0, 8].map(|byte| g.load_address(g.offset_by(span, byte)));
    let [source, destination, bytes] =
        [0, 8, 16].map(|byte| g.load(g.scalar_type(Type::I64), g.offset_by(span, byte), 8));

    // Every scalar has whole words, so there are no odd bytes.
    let misalignment = g.op(And, g.op(Or, source, destination), g.i64(15));
    let wide =
        g.select(g.compare(EQ, misalignment, g.i64(0)), g.op(And, bytes, g.i64(!15)), g.i64(0));
    let word = g.scalar_type(Type::I32);
    let parts = [(g.vector_type(word, 4), 16, g.i64(0), wide), (word, 4, wide, bytes)];
    for (ty, size, start, end) in parts {
        let pieces = g.op(UDiv, g.op(Sub, end, start), g.i64(size as i64));
        g.count(frame.first, pieces, frame.step, |piece| {
            let [from, to] = [from, to].map(|side| g.element(g.offset(side, start), piece, size));
            let value = g.local_from(ty.const_zero());
            g.when(g.compare(NE, source, g.i64(0)), || g.set(value, g.load(ty, from, size)));
            g.store(to, g.get(value), size);
        });
    }
}
