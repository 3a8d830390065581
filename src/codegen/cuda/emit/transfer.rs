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

/// The spans of the record take the blocks in turn, and each gets equally many.
pub fn emit<'ctx>(g: &PtxEmitter<'_, 'ctx>, frame: RecordContext<'ctx>) {
    let int = |value: usize| g.int(Type::I32, value as i64);
    let words = g.op(And, frame.field(g, HeaderField::Shape), int(LENGTH_MASK as usize));
    let spans = g.op(UDiv, g.op(Sub, words, int(HEADER_WORDS)), int(SPAN_WORDS));
    let [block, blocks, threads] = ["ctaid.x", "nctaid.x", "ntid.x"].map(|name| g.register(name));
    let [start, step] = [block, blocks].map(|count| g.op(Mul, g.op(UDiv, count, spans), threads));
    let own = g.convert(ZExt, g.op(URem, block, spans), g.scalar_type(Type::I64));
    let span = g.element(frame.operand(g, 0), own, 8 * SPAN_WORDS);
    emit_span(
        g,
        RecordContext { first: g.op(Add, start, g.register("tid.x")), step, ..frame },
        span,
    );
}

fn emit_span<'ctx>(g: &PtxEmitter<'_, 'ctx>, frame: RecordContext<'ctx>, span: Val<'ctx>) {
    let [from, to] = [0, 8].map(|byte| g.load_address(g.offset_by(span, byte)));
    let [source, destination, bytes] =
        [0, 8, 16].map(|byte| g.load(g.scalar_type(Type::I64), g.offset_by(span, byte), 8));
    frame.await_turn(g);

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
