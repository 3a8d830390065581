//! Hands the iterations to the threads. They are numbered in row-major order, so that adjacent lanes differ
//! along the last axis. The result is a serial task, which every thread runs.
//!
//! ```text
//! parallel i in 0..m, j in 0..n:   =>   for k in thread, thread + threads, .. below m * n:
//!   body(i, j)                            body(k / n, k % n)
//! ```
//!
//! If the body needs all the lanes of its subgroup, a thread past the last iteration cannot skip it. It then
//! takes the indices of the last iteration, and is not live.

use super::{
    capabilities::Capabilities,
    geometry::Geometry,
    shape::Spread,
    subgroup::{input, needs_all_lanes},
};
use crate::{
    ir::{
        Axis, Binary, Block, Bound, Builder, GpuOp, Input, Op, Space, Task, Type, Value, Values,
        rewrite,
    },
    lower::formula::{Formulas, Num},
};

pub fn distribute_iterations(task: &mut Task, geometry: &Geometry, device: &Capabilities) {
    let (mut builder, body) = (Builder::new(task.types.clone()), std::mem::take(&mut task.body));
    let f = &Formulas::of_integers(&mut builder);
    let ty = if geometry.iterations.is_some_and(|n| n < 1 << 30) { Type::U32 } else { Type::I64 };
    let bound = |bound| match bound {
        Bound::Cell(cell) => {
            let at = Space::Slot(cell.slot).at(task.layout(cell.slot).offset(cell.index) as i64);
            f.emit(GpuOp::Read(at), &[f.int(Type::I64, 0)], Type::I32)
        }
        other => f.num(f.build(|b| b.bound(other))),
    };
    let start_and_len = |axis: &Axis| {
        let [start, end] = [axis.start, axis.end].map(bound);
        (start, (end.binary(Binary::Max, start) - start).cast(Type::U32).cast(ty))
    };
    let axes: Vec<_> = geometry.domain.iter().map(start_and_len).collect();
    let mut ends = [f.int(ty, 0), axes.iter().fold(f.int(ty, 1), |count, &(_, len)| count * len)];
    if device.runs_slices && task.bound_cells().next().is_none() && !axes.is_empty() {
        ends = [Input::SliceStart, Input::SliceEnd].map(|end| input(f, end).cast(ty));
    }
    let is_padded = task.domain != geometry.domain;
    let row = task.domain.last().filter(|_| is_padded).map(|own| [own.start, own.end].map(bound));
    let keeps_all_lanes = body.stmts.iter().any(|stmt| needs_all_lanes(stmt, device));
    let earlier = match device.sequence.map(|shape| shape.spread) {
        Some(Spread::Members { .. }) => input(f, Input::Workgroup).cast(ty) * ends[1],
        _ => f.int(ty, 0),
    };
    let mut pass =
        Iterations { f, axes, earlier, end: ends[1], row, keeps_all_lanes, stand_ins: None };

    // Where all lanes must stay together, the loop counts by the first thread of the workgroup.
    let [thread, threads] = [Input::Thread, Input::Threads].map(|which| input(f, which).cast(ty));
    // A sequence numbers the threads by their subgroups, so there it can count by the first lane.
    let by_lanes = geometry.is_in_sequence && !geometry.has_own_groups;
    let own = input(f, if by_lanes { Input::Lane } else { Input::LocalThread });
    let own = if keeps_all_lanes { own.cast(ty) } else { f.int(ty, 0) };
    let first = ends[0] + thread - own;
    // Vulkan does not promise that the lanes of a subgroup are adjacent threads.
    let own = match device.lanes.filter(|_| geometry.has_own_groups) {
        Some(lanes) => {
            (input(f, Input::Subgroup) * i64::from(lanes) + input(f, Input::Lane)).cast(ty)
        }
        None => own,
    };
    match geometry.most_groups {
        Some(_) => f.step_by([first, ends[1], threads], |number| pass.run(number + own, body)),
        None => f.when(first.lt(ends[1]), || pass.run(first + own, body)),
    }

    let [is_live, iteration] = pass.stand_ins.expect("the body has been placed");
    builder.finish(task, Values::new());
    task.domain.clear();
    rewrite(task, |b, stmt| match stmt.op {
        Op::Gpu(GpuOp::IsLive) => Values::from_slice(&[is_live]),
        Op::Gpu(GpuOp::Iteration) => Values::from_slice(&[iteration]),
        _ => b.push(stmt),
    });
}

struct Iterations<'b> {
    f: &'b Formulas<'b>,
    /// The start and the length of each.
    axes: Vec<(Num<'b>, Num<'b>)>,
    /// The iterations of the members that other workgroups take, before those of this one.
    earlier: Num<'b>,
    end: Num<'b>,
    /// The task's own start and end along the last axis, if that has been padded.
    row: Option<[Num<'b>; 2]>,
    keeps_all_lanes: bool,
    /// For `IsLive` and `Iteration`.
    stand_ins: Option<[Value; 2]>,
}

impl<'b> Iterations<'b> {
    fn run(&mut self, number: Num<'b>, body: Block) {
        let (f, mut rest, mut is_real) = (self.f, number, self.f.bool(true));
        if self.keeps_all_lanes {
            (rest, is_real) = (number.binary(Binary::Min, self.end - 1), number.lt(self.end));
        }
        for (axis, (&(start, len), &param)) in self.axes.iter().zip(&body.params).enumerate().rev()
        {
            let outer = if axis == 0 { f.int(rest.ty(), 0) } else { rest / len };
            let mut index = (rest - outer * len).cast(Type::I32) + start;
            rest = outer;
            if let Some([start, end]) = self.row.take() {
                is_real = is_real & !index.lt(start) & index.lt(end);
                if self.keeps_all_lanes {
                    index = index.binary(Binary::Max, start).binary(Binary::Min, end - 1);
                }
            }
            f.build(|b| b.nest(Op::Cast, &[index.value], Vec::new(), Values::from_slice(&[param])));
        }
        let iteration =
            (self.earlier + number).binary(Binary::Min, i64::from(u32::MAX)).cast(Type::U32);
        let (enters, is_live) =
            if self.keeps_all_lanes { (f.bool(true), is_real) } else { (is_real, f.bool(true)) };
        self.stand_ins = Some([is_live.value, iteration.value]);
        f.when(enters, || f.build(|b| body.stmts.into_iter().for_each(|stmt| drop(b.push(stmt)))));
    }
}
