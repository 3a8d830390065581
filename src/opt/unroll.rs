//! Unrolls short loops of a known length.
//!
//! ```text
//! s = loop k in 0..2 from 0 { s + x[i + k] }   =>   s = (0 + x[i]) + x[i + 1]
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use super::clean_up;
use crate::{
    analysis::{Nests, Placed},
    ir::{Block, Op, Reduction, Stmt, Task, ValueMap, Values, rewrite},
};

/// The cells of a stencil, and the statements that its loops may become.
const MOST_CELLS: usize = 27;
const MOST_STATEMENTS: usize = 400;

/// Unrolls the loops that go through the few cells around an iteration's own. The passes that know stencils look
/// for indices with constant offsets.
pub fn unroll_stencils(task: &mut Task) {
    let Some(nests) = Nests::of(task) else { return };
    let mut counters = FxHashSet::default();
    // The ties in a long minimum or maximum share its derivative evenly only while it is a loop.
    let extrema = Vec::from_iter(
        nests
            .reduction_nests()
            .filter(|nest| nest.reductions.iter().any(|&how| how != Reduction::Add)),
    );
    let is_extremum = |placed| extrema.iter().any(|nest| std::ptr::eq(nest.outermost, placed));
    for outermost in nests.placed.iter().filter(|&placed| placed.loops == 0 && !is_extremum(placed))
    {
        let loops = loops_of_stencil(&nests, outermost).unwrap_or_default();
        counters.extend(loops.into_iter().map(|axis| nests.axes[axis].index));
    }
    if !counters.is_empty() {
        unroll_where(task, |body, _| counters.contains(&body.params[0]));
        clean_up(task);
    }
}

/// The axes of a nest's loops, if it is that of a stencil.
fn loops_of_stencil(nests: &Nests, Placed { stmt: nest, .. }: &Placed) -> Option<Vec<usize>> {
    let mut loops = Vec::new();
    nest.walk(&mut |stmt| loops.extend((stmt.op == Op::Loop).then(|| nests.axis_of_loop(stmt))));
    let loops = loops.into_iter().collect::<Option<Vec<_>>>()?;
    let axes = loops.iter().fold(0, |all, axis| all | 1 << axis);
    let is_shifted = |stmt: &Stmt| {
        let indices = stmt.op.access().map_or(&[][..], |_| stmt.indices());
        let mut dependences = indices.iter().map(|&index| nests.dependence(&[index]));
        dependences.any(|own| own & axes != 0 && own & nests.domain() != 0)
    };
    let cells = nests.size(axes);
    let is_small = cells <= MOST_CELLS && cells * nest.blocks.first()?.size() <= MOST_STATEMENTS;
    (is_small && nest.any(is_shifted) && !nest.any(|stmt| stmt.op.needs_workgroup()))
        .then_some(loops)
}

/// `is_wanted` gets the body of each loop of a known length, after those within it, and the number of its passes.
pub fn unroll_where(task: &mut Task, is_wanted: impl Fn(&Block, usize) -> bool) {
    let mut constants = FxHashMap::default();
    rewrite(task, |b, stmt| {
        if let Op::Const(constant) = stmt.op {
            constants.insert(stmt.result(), constant);
        }
        let (Op::Loop, [body]) = (&stmt.op, &stmt.blocks[..]) else { return b.push(stmt) };
        let never_breaks = constants.get(&body.yields[0]).is_some_and(|again| again.is_true());
        let passes = constants.get(&stmt.operands[0]).map(|limit| limit.to_i64().max(0) as usize);
        let Some(passes) = passes.filter(|&passes| never_breaks && is_wanted(body, passes)) else {
            return b.push(stmt);
        };
        (0..passes).fold(Values::from_slice(&stmt.operands[1..]), |carried, pass| {
            let mut map = ValueMap::default();
            map.bind(&body.params, &[&[b.int(pass as i32)], &carried[..]].concat());
            b.inline(body, &mut map, |_| true)[1..].into()
        })
    });
}
