//! Translates a lowered task to LLVM's IR, statement by statement.

use std::sync::Arc;

use inkwell::{
    IntPredicate::*,
    values::{FunctionValue, InstructionOpcode::*},
};
use rustc_hash::FxHashMap;

use super::{
    context::RecordContext,
    gpu::{PtxEmitter, StateSpace},
};
use crate::{
    analysis::{BlockPart, LONG_ON_GPU, parts_of},
    codegen::{
        cuda::{
            logs::start_of,
            record::{HeaderField, IS_REPLAY},
        },
        llvm::{Local, Val},
    },
    compile::GpuKernel,
    ir::{
        Address, Block, Function, GpuOp, Input, Op, Scratch, Space, Stmt, Task, Type, Unary, Value,
    },
    lower::gpu::log::LogKind,
};

pub fn emit<'ctx>(g: &PtxEmitter<'_, 'ctx>, kernel: &GpuKernel, frame: RecordContext<'ctx>) {
    let GpuKernel { task, geometry, .. } = kernel;
    let buffers = task.slots.len() + usize::from(geometry.checkpoints.is_some());
    let mut body = TaskEmitter {
        g,
        task,
        frame,
        values: vec![None; task.types.len()],
        buffers: (0..buffers).map(|number| g.load_address(frame.operand(g, number))).collect(),
        subroutines: FxHashMap::default(),
        private_arrays: FxHashMap::default(),
        shared_arrays: geometry.arrays.iter().map(|array| g.shared_memory(array.bytes())).collect(),
    };
    task.body.walk(&mut |stmt| {
        if let Op::Argument(number) = stmt.op {
            let (ty, address) = (task.ty(stmt.result()), frame.operand(g, buffers + number));
            body.define(&stmt.results, [g.loaded(g.load(g.memory_type(ty), address, 8), ty)]);
        }
    });
    frame.await_turn(g);
    body.block(&task.body, &[]);
}

struct TaskEmitter<'a, 'ctx> {
    g: &'a PtxEmitter<'a, 'ctx>,
    task: &'a Task,
    frame: RecordContext<'ctx>,
    values: Vec<Option<Val<'ctx>>>,
    /// That of each slot, and then the workspace.
    buffers: Vec<Val<'ctx>>,
    subroutines: FxHashMap<Arc<Function>, FunctionValue<'ctx>>,
    /// Both are by id.
    private_arrays: FxHashMap<u32, Val<'ctx>>,
    shared_arrays: Vec<Val<'ctx>>,
}

impl<'ctx> TaskEmitter<'_, 'ctx> {
    fn all(&self, values: &[Value]) -> Vec<Val<'ctx>> {
        let get = |value: &Value| self.values[value.index()].expect("a value precedes its uses");
        values.iter().map(get).collect()
    }

    fn define(&mut self, values: &[Value], emitted: impl IntoIterator<Item = Val<'ctx>>) {
        values.iter().zip(emitted).for_each(|(value, val)| self.values[value.index()] = Some(val));
    }

    /// Emits a block, and puts what it yields in `locals`.
    fn block(&mut self, block: &Block, locals: &[Local<'ctx>]) {
        for BlockPart { positions, is_segment } in parts_of(block, LONG_ON_GPU) {
            if is_segment {
                self.g.start_segment();
            }
            for stmt in &block.stmts[positions] {
                let results = self.stmt(stmt, &self.all(&stmt.operands));
                self.define(&stmt.results, results);
            }
            if is_segment {
                self.g.end_segment();
            }
        }
        locals
            .iter()
            .zip(self.all(&block.yields))
            .for_each(|(&local, value)| self.g.set(local, value));
    }

    fn stmt(&mut self, stmt: &Stmt, operands: &[Val<'ctx>]) -> Vec<Val<'ctx>> {
        let (g, task) = (self.g, self.task);
        // That of the value that a write takes, or else that of the result.
        let ty = || task.ty(stmt.results.first().copied().unwrap_or_else(|| stmt.value()));
        match stmt.op {
            Op::Argument(_) => {}
            Op::If => return self.branch(stmt, operands[0]),
            Op::Loop => return self.repeat(&stmt.blocks[0], operands),
            Op::Call(ref callee) => {
                return g.call_subroutine(self.subroutine(callee, operands), operands);
            }
            Op::Stash(array) => {
                g.store(
                    self.private(array, ty(), operands[0]),
                    g.stored(operands[1], ty()),
                    ty().size(),
                );
            }
            Op::Recall(array) => {
                let address = self.private(array, ty(), operands[0]);
                return vec![g.loaded(g.load(g.memory_type(ty()), address, ty().size()), ty())];
            }
            Op::Gpu(GpuOp::Read(from)) => {
                return self.read(self.pointer(from, operands[0]).1, ty(), stmt.results.len());
            }
            Op::Gpu(GpuOp::Write(to)) => {
                let (values, (_, to)) = (&operands[1..], self.pointer(to, operands[0]));
                let vector = if values.len() == 1 { values[0] } else { g.pack(values) };
                g.store(to, vector, values.len() * ty().size());
            }
            Op::Gpu(GpuOp::Atomic(to, how)) if stmt.results.is_empty() => {
                g.reduce_into(self.pointer(to, operands[0]), (how, ty()), &operands[1..]);
            }
            Op::Gpu(GpuOp::Atomic(to, how)) => {
                return vec![g.atomic(how, ty(), self.pointer(to, operands[0]).1, operands[1])];
            }
            Op::Gpu(GpuOp::SubgroupBarrier) => g.warp_barrier(),
            Op::Gpu(GpuOp::WorkgroupBarrier) => g.block_barrier(),
            Op::Gpu(op) => return vec![self.intrinsic(op, operands)],
            ref op => {
                let from = stmt.operands.last().map_or(ty(), |&last| task.ty(last));
                return vec![g.arithmetic(op, operands, from, ty())];
            }
        }
        Vec::new()
    }

    fn intrinsic(&self, op: GpuOp, operands: &[Val<'ctx>]) -> Val<'ctx> {
        let g = self.g;
        match op {
            GpuOp::Input(input) => self.input(input),
            // `repeat` knows it by its being a `bool`.
            GpuOp::NoLimit => operands[0],
            GpuOp::ActiveLanes => g.nvvm("activemask", &[]),
            GpuOp::Ballot => g.nvvm("vote.ballot.sync", operands),
            GpuOp::Any => g.nvvm("vote.any.sync", operands),
            GpuOp::Shuffle => g.nvvm("shfl.sync.idx.i32", &[operands, &[g.i32(31)]].concat()),
            GpuOp::CountOnes => g.intrinsic("llvm.ctpop", operands),
            GpuOp::HighestBit => {
                g.op(Sub, g.i32(31), g.intrinsic("llvm.ctlz", &[operands[0], g.int(Type::Bool, 0)]))
            }
            _ => unreachable!("{op:?} has been lowered"),
        }
    }

    fn input(&self, input: Input) -> Val<'ctx> {
        let (g, frame) = (self.g, self.frame);
        match input {
            Input::Thread => frame.first,
            Input::Threads => frame.step,
            Input::LocalThread => g.register("tid.x"),
            Input::GroupSize => g.register("ntid.x"),
            Input::Workgroup => g.register("ctaid.x"),
            Input::Subgroup => g.op(LShr, g.register("tid.x"), g.i32(5)),
            Input::Lane => g.register("laneid"),
            Input::Program => frame.field(g, HeaderField::Program),
            Input::Tag => frame.field(g, HeaderField::Tag),
            Input::Serial => frame.field(g, HeaderField::Serial),
            Input::Prints => {
                let is_replay = g.has_bits(frame.field(g, HeaderField::Shape), IS_REPLAY);
                g.unary(Unary::Not, Type::Bool, is_replay)
            }
            Input::SliceStart | Input::SliceEnd => unreachable!("a launch is never sliced"),
        }
    }

    fn pointer(&self, at: Address, offset: Val<'ctx>) -> (StateSpace, Val<'ctx>) {
        let (g, logs) = (self.g, self.frame.logs);
        let plus_offset = |start| g.offset(start, offset);
        let start = match at.memory {
            Space::Slot(slot) => plus_offset(self.buffers[slot]),
            Space::Global => g.global_pointer(offset),
            Space::Arguments => plus_offset(self.frame.operand(g, self.buffers.len())),
            Space::Workspace => plus_offset(self.buffers[self.task.slots.len()]),
            Space::Workgroup(array) => plus_offset(self.shared_arrays[array.id as usize]),
            Space::Counters => plus_offset(logs),
            Space::Faults => plus_offset(g.offset_by(logs, start_of(LogKind::Faults) as i64)),
            Space::Prints => plus_offset(g.offset_by(logs, start_of(LogKind::Prints) as i64)),
        };
        let is_shared = matches!(at.memory, Space::Workgroup(_));
        let space = if is_shared { StateSpace::Shared } else { StateSpace::Global };
        (space, g.offset_by(start, at.displacement))
    }

    fn read(&self, from: Val<'ctx>, ty: Type, len: usize) -> Vec<Val<'ctx>> {
        let (g, scalar) = (self.g, self.g.scalar_type(ty));
        if len == 1 {
            return vec![g.load(scalar, from, ty.size())];
        }
        let vector = g.load(g.vector_type(scalar, len), from, len * ty.size());
        (0..len as i64).map(|k| g.extract(vector, g.i32(k))).collect()
    }

    fn private(&mut self, array: Scratch, ty: Type, position: Val<'ctx>) -> Val<'ctx> {
        let (g, arrays) = (self.g, &mut self.private_arrays);
        let new = || g.array(g.memory_type(ty), array.len as usize);
        g.element(*arrays.entry(array.id).or_insert_with(new), position, ty.size())
    }

    fn subroutine(
        &mut self,
        function: &Arc<Function>,
        arguments: &[Val<'ctx>],
    ) -> FunctionValue<'ctx> {
        if let Some(&known) = self.subroutines.get(function) {
            return known;
        }
        let results = function.body.yields.iter().map(|&y| self.g.scalar_type(function.ty(y)));
        let g = PtxEmitter(self.g.subroutine(arguments, &Vec::from_iter(results)));
        let mut inner = TaskEmitter {
            g: &g,
            task: function,
            frame: self.frame,
            values: vec![None; function.types.len()],
            buffers: Vec::new(),
            subroutines: std::mem::take(&mut self.subroutines),
            private_arrays: FxHashMap::default(),
            shared_arrays: Vec::new(),
        };
        inner.define(&function.body.params, g.function.get_params());
        inner.block(&function.body, &[]);
        let (results, emitted) = (inner.all(&function.body.yields), g.function);
        self.subroutines = inner.subroutines;
        self.subroutines.insert(function.clone(), emitted);
        g.finish(&results);
        emitted
    }

    fn branch(&mut self, stmt: &Stmt, condition: Val<'ctx>) -> Vec<Val<'ctx>> {
        let g = self.g;
        let zero = |&result: &Value| g.local(g.scalar_type(self.task.ty(result)).const_zero());
        let results: Vec<_> = stmt.results.iter().map(zero).collect();
        let (otherwise, after) = (g.begin_if(condition), g.block());
        for (arm, next) in stmt.blocks.iter().zip([otherwise, after]) {
            self.block(arm, &results);
            g.leave(after, next);
        }
        results.iter().map(|&local| g.get(local)).collect()
    }

    /// The test stands at the head. With a guard ahead of the loop instead, LLVM sinks earlier arithmetic past
    /// it, and the operands of that spill.
    fn repeat(&mut self, body: &Block, operands: &[Val<'ctx>]) -> Vec<Val<'ctx>> {
        let (g, has_limit) = (self.g, operands[0].get_type() == self.g.scalar_type(Type::I32));
        let starts = if has_limit { g.int(Type::Bool, 1) } else { operands[0] };
        let state: Vec<_> =
            [starts].iter().chain(&operands[1..]).map(|&x| g.local_from(x)).collect();
        let (again, carried, counter) = (state[0], &state[1..], g.local_from(g.i32(0)));
        let (head, mut goes_on) = (g.fall_into(g.block()), g.get(again));
        if has_limit {
            goes_on = g.op(And, goes_on, g.compare(SLT, g.get(counter), operands[0]));
        }
        let after = g.begin_if(goes_on);
        self.define(&body.params, [counter].iter().chain(carried).map(|&local| g.get(local)));
        self.block(body, &state);
        g.set(counter, g.op(Add, g.get(counter), g.i32(1)));
        g.leave(head, after);
        carried.iter().map(|&local| g.get(local)).collect()
    }
}
