//! The reference back end: it walks the IR, one iteration at a time, and shares no lowering with
//! the others.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
    time::Instant,
};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    Arena, Backend, Batch, BatchReport, BufferId, Command, Fault, Foreign, Launch, Names,
    ProgramId, Stripes, fill_in, host,
};
use crate::{
    analysis::Summation,
    compile::{Machine, compile_for_interpreter},
    error::{Error, Result},
    ir::{
        Binary, Block, Bound, Component, Constant, Failure, Op, Reduction, Stmt, Task, Type, Value,
        eval,
    },
};

#[derive(Default)]
pub struct Interpreter {
    buffers: Arena<Bytes>,
    programs: Arena<Task>,
    report: BatchReport,
}

enum Bytes {
    Own(Vec<u8>),
    Adopted(*mut [u8]),
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match *self {
            Self::Own(ref bytes) => bytes,
            // SAFETY: the caller of `adopt` has vouched for it.
            Self::Adopted(bytes) => unsafe { &*bytes },
        }
    }
}

impl DerefMut for Bytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        match *self {
            Self::Own(ref mut bytes) => bytes,
            // SAFETY: as above; this is only for commands that write.
            Self::Adopted(bytes) => unsafe { &mut *bytes },
        }
    }
}

impl Backend for Interpreter {
    fn allocate(&mut self, bytes: usize) -> Result<BufferId> {
        // Not zeros, so that tests notice a read of memory that nothing wrote.
        Ok(BufferId::whole(self.buffers.insert(Bytes::Own(host::filled(0x7b, bytes)?))))
    }

    unsafe fn adopt(&mut self, memory: Foreign, bytes: usize) -> Result<BufferId, String> {
        let adopted = std::ptr::slice_from_raw_parts_mut(memory.in_host()?, bytes);
        Ok(BufferId::whole(self.buffers.insert(Bytes::Adopted(adopted))))
    }

    fn release(&mut self, buffer: BufferId) {
        self.buffers.remove(buffer.allocation);
    }

    fn machine(&self) -> Machine {
        Machine {
            has_subgroups: false,
            processor: None,
            threads: 1,
            summation: Summation { in_registers: false, in_f64: true, by_lanes: false },
        }
    }

    fn free_memory(&self) -> usize {
        host::free_memory()
    }

    fn load(&mut self, task: &Task, names: Names) -> Result<ProgramId> {
        let task = compile_for_interpreter(task.clone())
            .map_err(|refusal| Error::refused(&names.kernel, refusal))?;
        Ok(ProgramId(self.programs.insert(task)))
    }

    fn unload(&mut self, programs: &[ProgramId]) {
        programs.iter().for_each(|program| drop(self.programs.remove(program.0)));
    }

    fn prefers_recomputing(&self) -> bool {
        true
    }

    fn is_repeatable(&self) -> bool {
        true
    }

    fn listing(&mut self, program: ProgramId) -> Result<String> {
        Ok(self.programs[program.0].to_string())
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        for command in &batch.commands {
            let start = Instant::now();
            match command {
                Command::Launch(launch) => self.launch(batch, launch),
                &Command::Copy { from, to, bytes } => {
                    let copied =
                        self.buffers[from.0.allocation][from.0.offset + from.1..][..bytes].to_vec();
                    self.buffers[to.0.allocation][to.0.offset + to.1..][..bytes]
                        .copy_from_slice(&copied);
                }
                &Command::Clear { buffer, bytes } => {
                    self.buffers[buffer.allocation][buffer.offset..][..bytes].fill(0)
                }
                Command::Upload { buffer, data } => {
                    self.buffers[buffer.allocation][..data.len()].copy_from_slice(data);
                }
            }
            self.report.durations.extend(batch.is_timed.then(|| start.elapsed()));
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<BatchReport> {
        Ok(std::mem::take(&mut self.report))
    }

    fn write(
        &mut self,
        buffer: BufferId,
        stripes: Stripes,
        fill: &mut dyn FnMut(&mut [u8], usize),
    ) -> Result<()> {
        fill(&mut self.buffers[buffer.allocation][stripes.span()], stripes.pitch);
        Ok(())
    }

    fn read(
        &mut self,
        buffer: BufferId,
        stripes: Stripes,
        take: &mut dyn FnMut(&[u8], usize),
    ) -> Result<()> {
        take(&self.buffers[buffer.allocation][stripes.span()], stripes.pitch);
        Ok(())
    }
}

impl Interpreter {
    fn launch(&mut self, batch: &Batch, launch: &Launch) {
        let task = &self.programs[launch.program.0];
        let mut run = Interpretation {
            task,
            launch,
            slots: &batch.buffers[launch.buffers.clone()],
            arguments: &batch.arguments[launch.arguments.clone()],
            buffers: &mut self.buffers,
            printed: &mut self.report.printed,
            values: vec![Constant::bool(false); task.types.len()],
            scratch: FxHashMap::default(),
            lost: FxHashMap::default(),
        };
        if let Err(fault) = run.iterate(0) {
            self.report.fault.get_or_insert(fault);
        }
    }
}

type Constants = SmallVec<[Constant; 4]>;

struct Interpretation<'a> {
    task: &'a Task,
    launch: &'a Launch,
    slots: &'a [BufferId],
    arguments: &'a [u64],
    buffers: &'a mut Arena<Bytes>,
    printed: &'a mut Vec<String>,
    values: Vec<Constant>,
    scratch: FxHashMap<(u32, i64), Constant>,
    /// What rounding has dropped from each `f32` sum that all iterations share.
    lost: FxHashMap<Component, f64>,
}

impl Interpretation<'_> {
    /// Runs the iterations over the axes from `axis` on.
    fn iterate(&mut self, axis: usize) -> Result<(), Fault> {
        let Some(bounds) = self.task.domain.get(axis) else {
            return self.block(&self.task.body, &[]).map(drop);
        };
        for index in self.bound(bounds.start)..self.bound(bounds.end) {
            self.values[self.task.body.params[axis].index()] = Constant::from_i64(Type::I32, index);
            self.iterate(axis + 1)?;
        }
        Ok(())
    }

    fn bound(&self, bound: Bound) -> i64 {
        match bound {
            Bound::Const(value) => value.into(),
            Bound::Argument(index) => {
                Constant { ty: Type::I32, bits: self.arguments[index] }.to_i64()
            }
            Bound::Cell(cell) => self.read(cell, 0).to_i64(),
        }
    }

    fn get(&self, values: &[Value]) -> Constants {
        values.iter().map(|value| self.values[value.index()]).collect()
    }

    fn set(&mut self, values: &[Value], constants: &[Constant]) {
        for (value, &constant) in values.iter().zip(constants) {
            self.values[value.index()] = constant;
        }
    }

    fn block(&mut self, block: &Block, arguments: &[Constant]) -> Result<Constants, Fault> {
        self.set(&block.params, arguments);
        for stmt in &block.stmts {
            let results = self.stmt(stmt, &self.get(&stmt.operands))?;
            self.set(&stmt.results, &results);
        }
        Ok(self.get(&block.yields))
    }

    fn stmt(&mut self, stmt: &Stmt, operands: &[Constant]) -> Result<Constants, Fault> {
        let one = |constant| Constants::from_slice(&[constant]);
        if let Some((component, _)) = stmt.op.access() {
            return self.access(stmt, component, operands).map(one);
        }
        match &stmt.op {
            Op::If => return self.block(&stmt.blocks[usize::from(!operands[0].is_true())], &[]),
            Op::Loop => return self.repeat(&stmt.blocks[0], operands),
            Op::Custom => return Ok(operands.into()),
            Op::Call(callee) => return self.call(callee, operands),
            Op::Recall(array) => {
                let held = self.scratch.get(&(array.id, operands[0].to_i64())).copied();
                return Ok(one(
                    held.unwrap_or(Constant { ty: self.task.ty(stmt.result()), bits: 0 })
                ));
            }
            &Op::Argument(index) => {
                return Ok(one(Constant {
                    ty: self.task.ty(stmt.result()),
                    bits: self.arguments[index],
                }));
            }
            Op::Stash(array) => {
                _ = self.scratch.insert((array.id, operands[0].to_i64()), operands[1])
            }
            Op::Print(text) => {
                self.printed.extend((!self.launch.is_replay).then(|| fill_in(text, operands)))
            }
            Op::Assert(_) if operands[0].is_true() => {}
            Op::Assert(failure) => return Err(self.fault(stmt, failure.clone(), &operands[1..])),
            op => {
                let result = eval::evaluate(op, operands, self.task.ty(stmt.result()));
                return result
                    .map(one)
                    .ok_or_else(|| self.fault(stmt, Failure::DivisionByZero, &[]));
            }
        }
        Ok(Constants::new())
    }

    fn call(&mut self, callee: &Task, arguments: &[Constant]) -> Result<Constants, Fault> {
        let mut inner = Interpretation {
            task: callee,
            buffers: self.buffers,
            printed: self.printed,
            values: vec![Constant::bool(false); callee.types.len()],
            scratch: FxHashMap::default(),
            lost: FxHashMap::default(),
            ..*self
        };
        inner.block(&callee.body, arguments)
    }

    fn repeat(&mut self, body: &Block, operands: &[Constant]) -> Result<Constants, Fault> {
        // The first place holds the counter on the way in, and whether to go on on the way out.
        let mut state = Constants::from_slice(operands);
        for counter in 0..operands[0].to_i64() {
            state[0] = Constant::from_i64(Type::I32, counter);
            state = self.block(body, &state)?;
            if !state[0].is_true() {
                break;
            }
        }
        Ok(state[1..].into())
    }

    /// Gives what the element held before.
    fn access(
        &mut self,
        stmt: &Stmt,
        component: Component,
        operands: &[Constant],
    ) -> Result<Constant, Fault> {
        let axes = self.task.layout(component.slot).axes();
        let (indices, value) = operands.split_at(axes.len());
        for (axis, (&index, extent)) in indices.iter().zip(axes).enumerate() {
            if !extent.coordinates().contains(&(index.to_i64() as i32)) {
                return Err(self.fault(stmt, Failure::OutOfBounds { component, axis }, &[index]));
            }
        }
        let ty = self.task.component_type(component);
        let layout = self.task.layout(component.slot);
        let cell = layout.cell_at(indices.iter().map(|index| index.to_i64() as i32));
        let old = self.read(component, cell);
        let is_shared = !self.task.domain.is_empty() && axes.iter().all(|axis| axis.len == 1);
        let new = match stmt.op {
            Op::Store(_) => Some(value[0]),
            Op::Accumulate(_, Reduction::Add) if ty == Type::F32 && is_shared => {
                let lost = self.lost.entry(component).or_default();
                let sum = old.to_f64() + value[0].to_f64() + *lost;
                *lost = if (sum as f32).is_finite() { sum - f64::from(sum as f32) } else { 0.0 };
                Some(Constant::from_f64(ty, sum))
            }
            Op::Accumulate(_, how) => eval::binary(how.operation(), old, value[0]),
            Op::FetchAdd(_) => eval::binary(Binary::Add, old, value[0]),
            _ => None,
        };
        if let Some(new) = new {
            let BufferId { allocation, offset } = self.slots[component.slot];
            let buffer = &mut self.buffers[allocation][offset..];
            layout.spot(component.index, cell).write(buffer, new);
        }
        Ok(old)
    }

    fn read(&self, Component { slot, index }: Component, cell: usize) -> Constant {
        let BufferId { allocation, offset } = self.slots[slot];
        self.task.layout(slot).spot(index, cell).read(&self.buffers[allocation][offset..])
    }

    fn fault(&self, stmt: &Stmt, failure: impl Into<Arc<Failure>>, details: &[Constant]) -> Fault {
        Fault {
            tag: self.launch.tag,
            failure: failure.into(),
            at: stmt.source,
            details: details.into(),
        }
    }
}
