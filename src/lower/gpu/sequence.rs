//! Joins lowered tasks into a *sequence*: one kernel that works through a table of commands. Each command is a
//! launch of one of the tasks, a copy or a clear. A barrier between two costs far less than a launch does.
//!
//! ```text
//! task 0: write s0, f(argument 0)        for each record of the table:
//! task 1: write s1, g(read s0)     =>      barrier
//!                                          if its task is 0: write global record[1], f(record[2])
//!                                          if its task is 1: write global record[2], g(read global record[1])
//!                                          otherwise: copy or clear
//! ```

use std::{collections::BTreeMap, ops::Range};

use super::{
    capabilities::Capabilities,
    geometry::Geometry,
    location::argument_from,
    shape::{SequenceShape, Spread},
    subgroup::input,
};
use crate::{
    ir::{
        Binary, Builder, Copier, GpuOp, Input, Op, Scratch, Space, Stmt, Task, Type, ValueMap,
        Values, WorkgroupArray,
    },
    lower::formula::{Formulas, Num},
};

/// The first argument of a sequence counts the others, which are its records. This is the first word of a
/// record. The operands of a task are the address of each slot, and then its arguments.
/// Those of a transfer are its source (zero to clear), its target, its bytes, and then the bytes of a plane and
/// of a member as in a [`Partition`](super::Partition).
pub struct RecordHead {
    /// The number of the task in the sequence, or the number of tasks for a transfer.
    pub task: u8,
    pub operands: u16,
    pub prints: bool,
    pub tag: u32,
}

impl RecordHead {
    const OPERANDS: i64 = 8;
    const PRINTS: i64 = 24;
    const TAG: i64 = 32;

    pub fn word(self) -> u64 {
        u64::from(self.task)
            | u64::from(self.operands) << Self::OPERANDS
            | u64::from(self.prints) << Self::PRINTS
            | u64::from(self.tag) << Self::TAG
    }
}

/// Fills `joined`, and gives its arrays in workgroup memory. The tasks have been lowered for this shape.
pub fn join_in_sequence(
    joined: &mut Task,
    tasks: &[(Task, Geometry)],
    shape: SequenceShape,
    device: &Capabilities,
) -> Vec<WorkgroupArray> {
    let table = WorkgroupArray { id: 0, len: shape.table_words as u32, ty: Type::I64 };
    let overlays = overlays_for(tasks);
    let mut builder = Builder::new(Vec::new());
    let f = &Formulas::of_integers(&mut builder);
    let (zero, words) = (f.int(Type::U32, 0), f.emit(Op::Argument(0), &[], Type::U32));
    let (local, size) = (input(f, Input::LocalThread), f.int(Type::U32, shape.group_size.into()));
    f.step_by([local, words, size], |word| {
        let offset = (word * 8).cast(Type::I64);
        let value = f.emit(GpuOp::Read(Space::Arguments.at(8)), &[offset], Type::I64);
        f.effect(GpuOp::Write(Space::Workgroup(table).at(0)), &[offset, value]);
    });

    let lanes = i64::from(device.lanes.expect("a device that runs sequences has subgroups"));
    // Vulkan does not promise that the lanes of a subgroup are adjacent threads.
    let thread = input(f, Input::Subgroup) * lanes + input(f, Input::Lane);
    let (position, first_serial) = (f.variable(zero), input(f, Input::Serial));
    f.repeat(f.bool(true), || {
        f.effect(GpuOp::WorkgroupBarrier, &[]);
        let start = f.get(position);
        let record = (start * 8).cast(Type::I64);
        let head = f.emit(GpuOp::Read(Space::Workgroup(table).at(0)), &[record], Type::I64);
        let command =
            Command { f, shape, table, record, head, serial: first_serial + start, thread };
        dispatch(f, head.cast(Type::U32) & 0xff, 0..tasks.len() + 1, &|number| {
            match tasks.get(number) {
                Some((task, geometry)) => {
                    let first_private = tasks[..number].iter().map(|(t, _)| t.body.array_ids());
                    command.run(task, geometry, &overlays, first_private.sum())
                }
                None => command.transfer(),
            }
            // Lanes with no iteration would otherwise go on to the next record alone. The results of such a
            // split subgroup are wrong on an H100, although each part comes to the barrier.
            f.effect(GpuOp::SubgroupBarrier, &[]);
        });
        f.set(position, start + (head.cast(Type::U32) >> RecordHead::OPERANDS & 0xffff) + 1);
        f.get(position).lt(words)
    });
    builder.finish(joined, Values::new());
    [table].into_iter().chain(overlays).collect()
}

/// An array for each type, which the arrays of each task lie in one after another. The ids count from one.
fn overlays_for(tasks: &[(Task, Geometry)]) -> Vec<WorkgroupArray> {
    let mut overlays = Vec::<WorkgroupArray>::new();
    for (_, Geometry { arrays, .. }) in tasks {
        for &array in arrays {
            let len = (start_in_overlay(arrays, array) / array.ty.size()) as u32 + array.len;
            match overlays.iter_mut().find(|overlay| overlay.ty == array.ty) {
                Some(overlay) => overlay.len = overlay.len.max(len),
                None => {
                    overlays.push(WorkgroupArray { id: 1 + overlays.len() as u32, len, ..array })
                }
            }
        }
    }
    overlays
}

/// In bytes. `arrays` are all those of its task.
fn start_in_overlay(arrays: &[WorkgroupArray], array: WorkgroupArray) -> usize {
    let earlier = arrays[..array.id as usize].iter().filter(|earlier| earlier.ty == array.ty);
    earlier.map(|earlier| earlier.bytes().next_multiple_of(16)).sum()
}

/// Runs the case with this `number`, by a binary search.
fn dispatch<'b>(f: &'b Formulas<'b>, number: Num<'b>, cases: Range<usize>, case: &dyn Fn(usize)) {
    if cases.len() == 1 {
        return case(cases.start);
    }
    let middle = cases.start + cases.len() / 2;
    let is_lower = number.lt(middle as i64);
    let [lower, upper] = [cases.start..middle, middle..cases.end].map(|half| {
        f.build(Builder::open);
        dispatch(f, number, half, case);
        f.build(|b| b.close(Values::new(), Values::new()))
    });
    f.build(|b| b.branch(is_lower.value, lower, upper));
}

/// The command of one record.
struct Command<'b> {
    f: &'b Formulas<'b>,
    shape: SequenceShape,
    table: WorkgroupArray,
    /// Its offset in the table.
    record: Num<'b>,
    head: Num<'b>,
    serial: Num<'b>,
    /// The number of the thread, counted by subgroups.
    thread: Num<'b>,
}

impl<'b> Command<'b> {
    fn operand(&self, number: usize, ty: Type) -> Num<'b> {
        let at = Space::Workgroup(self.table).at(8 * (1 + number) as i64);
        argument_from(self.f.emit(GpuOp::Read(at), &[self.record], Type::I64), ty)
    }

    /// The ids of the task's private arrays are moved up by `first_private`.
    fn run(
        &self,
        task: &Task,
        geometry: &Geometry,
        overlays: &[WorkgroupArray],
        first_private: u32,
    ) {
        let Self { f, head, thread, .. } = *self;
        let slots = Vec::from_iter((0..task.slots.len()).map(|k| self.operand(k, Type::I64).value));
        let mut stand_ins = BTreeMap::new();
        let body = f.build(|b| b.import(task));
        body.walk(&mut |stmt| {
            let stand_in = match stmt.op {
                Op::Argument(k) => self.operand(slots.len() + k, f.num(stmt.result()).ty()),
                Op::Gpu(GpuOp::Input(which)) => match which {
                    Input::Thread if geometry.has_own_groups => input(f, Input::LocalThread),
                    Input::Thread => thread,
                    Input::Threads | Input::GroupSize => {
                        f.int(Type::U32, self.shape.group_size.into())
                    }
                    Input::Tag => (head >> RecordHead::TAG).cast(Type::U32),
                    Input::Serial => self.serial,
                    Input::Prints => (head & 1 << RecordHead::PRINTS).ne(0),
                    _ => return,
                },
                _ => return,
            };
            stand_ins.insert(stmt.result(), stand_in.value);
        });

        let edit = |c: &mut Copier, stmt: &Stmt| {
            if let Some(&stand_in) = stmt.results.first().and_then(|result| stand_ins.get(result)) {
                return c.map.bind(&stmt.results, &[stand_in]);
            }
            if !stmt.blocks.is_empty() {
                return c.copy(stmt);
            }
            let mut stmt = Stmt { operands: c.map.all(&stmt.operands), ..stmt.clone() };
            match &mut stmt.op {
                Op::Gpu(GpuOp::Read(at) | GpuOp::Write(at) | GpuOp::Atomic(at, _)) => match at
                    .memory
                {
                    Space::Slot(slot) => {
                        at.memory = Space::Global;
                        stmt.operands[0] = c.b.binary(Binary::Add, slots[slot], stmt.operands[0]);
                    }
                    Space::Workgroup(array) => {
                        let overlay = overlays.iter().find(|overlay| overlay.ty == array.ty);
                        at.memory = Space::Workgroup(*overlay.expect("each type has an overlay"));
                        at.displacement += start_in_overlay(&geometry.arrays, array) as i64;
                    }
                    _ => {}
                },
                Op::Stash(Scratch { id, .. }) | Op::Recall(Scratch { id, .. }) => {
                    *id += first_private
                }
                _ => {}
            }
            c.b.push(stmt);
        };
        f.build(|b| Copier::new(b, ValueMap::default(), &edit).statements(&body));
    }

    fn transfer(&self) {
        let f = self.f;
        let [from, to, bytes, plane_bytes, member_bytes] =
            std::array::from_fn(|k| self.operand(k, Type::I64));
        let Spread::Members { per_group, .. } = self.shape.spread else {
            return self.move_bytes([from, to], [f.int(Type::I64, 0), bytes]);
        };
        let group = input(f, Input::Workgroup).cast(Type::I64);
        // The last workgroup also takes what lies beyond the members.
        let [start, end] = [group, group + 1].map(|group| {
            let own = (group * per_group as i64 * member_bytes).binary(Binary::Min, plane_bytes);
            group.lt(i64::from(self.shape.groups)).select(own, plane_bytes)
        });
        f.step_by([f.int(Type::I64, 0), bytes, plane_bytes], |plane| {
            self.move_bytes([from, to], [plane + start, (plane + end).binary(Binary::Min, bytes)]);
        });
    }

    fn move_bytes(&self, [from, to]: [Num<'b>; 2], [start, end]: [Num<'b>; 2]) {
        let (f, at) = (self.f, Space::Global.at(0));
        let is_aligned = ((from | to | start | end) & 15).eq(0);
        for (unit, suits) in [(16, is_aligned), (4, !is_aligned)] {
            let first = start + self.thread.cast(Type::I64) * unit;
            let step = f.int(Type::I64, i64::from(self.shape.group_size) * unit);
            f.step_by([first, suits.select(end, start), step], |offset| {
                let words = Vec::from_iter((0..unit / 4).map(|_| f.variable(f.int(Type::U32, 0))));
                f.when(from.ne(0), || {
                    let source = (from + offset).value;
                    let read = f.build(|b| {
                        let results = words.iter().map(|_| b.fresh(Type::U32)).collect();
                        b.nest(GpuOp::Read(at).into(), &[source], Vec::new(), results)
                    });
                    words.iter().zip(read).for_each(|(&word, value)| f.set(word, f.num(value)));
                });
                let words = words.iter().map(|&word| f.get(word));
                f.effect(GpuOp::Write(at), &Vec::from_iter([to + offset].into_iter().chain(words)));
            });
        }
    }
}
