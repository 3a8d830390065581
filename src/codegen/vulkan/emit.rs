//! Translates a lowered task to a compute shader, statement by statement.
//!
//! Long blocks are not cut into segments. NVIDIA's driver compiles those no faster, and crashes on some.

use std::mem::{replace, take};

use rspirv::spirv::{BuiltIn, Scope, Word};
use rustc_hash::FxHashMap;

use super::{
    driver::FloatModes,
    interface::{PUSHED, record},
    spirv::{Pointer, SpirvValue, SpirvVariable, Writer},
};
use crate::{
    codegen::Names,
    compile::GpuKernel,
    ir::{
        Address, Binary, Block, Function, GpuOp, Input, Op, Scratch, Space, Stmt, Task, Type, Value,
    },
    lower::gpu::Capabilities,
};

pub struct Module {
    pub words: Vec<u32>,
    /// Its lanes exchange values, and count on all of them being there. Asking for that makes Intel's
    /// driver compile for 32 lanes, however few registers that leaves to each.
    pub needs_full_subgroups: bool,
}

pub fn emit(
    kernel: &GpuKernel,
    names: &Names,
    device: &Capabilities,
    modes: [FloatModes; 2],
) -> Module {
    let w = Writer::new(device, &names.kernel, kernel.geometry.is_in_sequence);
    Shader::new(&w, kernel, names).block(&kernel.task.body);
    let needs_full_subgroups = w.uses_subgroups();
    Module { words: w.finish(kernel.geometry.group_size, modes), needs_full_subgroups }
}

struct Shader<'a> {
    w: &'a Writer<'a>,
    kernel: &'a GpuKernel,
    /// That of the kernel, or the function that is being written.
    task: &'a Task,
    functions: FxHashMap<&'a Function, Word>,
    pushed: [SpirvValue; PUSHED],
    slots: Vec<Pointer>,
    values: Vec<Option<SpirvValue>>,
    /// Both are by id.
    private_arrays: FxHashMap<u32, SpirvVariable>,
    workgroup_arrays: Vec<SpirvVariable>,
}

/// Where a memory operation goes.
enum AccessTarget {
    Device(Pointer),
    /// An array, and the number of the first element.
    Workgroup(SpirvVariable, SpirvValue),
}

impl<'a> Shader<'a> {
    fn new(w: &'a Writer, kernel: &'a GpuKernel, names: &Names) -> Self {
        let (task, arrays) = (&kernel.task, kernel.geometry.arrays.iter());
        let mut this = Self {
            w,
            kernel,
            task,
            functions: FxHashMap::default(),
            pushed: w.pushed(),
            slots: Vec::new(),
            values: vec![None; task.types.len()],
            private_arrays: FxHashMap::default(),
            workgroup_arrays: arrays.map(|array| w.workgroup_array(array.ty, array.len)).collect(),
        };
        for (number, slot) in task.slots.iter().enumerate() {
            let address = this.parameter(record::SLOTS + number, 0, Type::I64);
            let dual = if slot.binding.dual { ".dual" } else { "" };
            let adjoint = if slot.binding.adjoint { ".adjoint" } else { "" };
            let field = names.slots.get(number).map_or("", String::as_str);
            w.name(address, &format!("{field}{adjoint}{dual}"));
            this.slots.push(Pointer::new(address).constant(!kernel.is_written[number]));
        }
        task.body.walk(&mut |stmt| {
            if let Op::Argument(number) = stmt.op {
                let word = record::SLOTS + task.slots.len() + number;
                this.define(&stmt.results, [this.parameter(word, 0, task.ty(stmt.result()))]);
            }
        });
        this
    }

    /// What lies at a byte of a word of the record.
    fn parameter(&self, word: usize, byte: i64, ty: Type) -> SpirvValue {
        self.w.load(Pointer::new(self.pushed[0]).constant(true).plus(8 * word as i64 + byte), ty)
    }

    fn all(&self, values: &[Value]) -> Vec<SpirvValue> {
        let get = |value: &Value| self.values[value.index()].expect("a value precedes its uses");
        values.iter().map(get).collect()
    }

    fn define(&mut self, values: &[Value], emitted: impl IntoIterator<Item = SpirvValue>) {
        values.iter().zip(emitted).for_each(|(value, val)| self.values[value.index()] = Some(val));
    }

    fn block(&mut self, block: &'a Block) {
        for stmt in &block.stmts {
            if !matches!(stmt.op, Op::Const(_)) {
                self.w.at(stmt.source);
            }
            let results = self.stmt(stmt, &self.all(&stmt.operands));
            self.define(&stmt.results, results);
        }
    }

    fn stmt(&mut self, stmt: &'a Stmt, operands: &[SpirvValue]) -> Vec<SpirvValue> {
        let (w, task) = (self.w, self.task);
        let ty = || task.ty(stmt.result());
        vec![match stmt.op {
            Op::Argument(_) => return Vec::new(),
            Op::If | Op::Loop => return self.control_flow(stmt, operands),
            Op::Call(ref callee) => return self.call(callee, operands),
            Op::Stash(array) => {
                w.set(self.private(array, operands[1].ty, operands[0]), operands[1]);
                return Vec::new();
            }
            Op::Recall(array) => w.get(self.private(array, ty(), operands[0])),
            Op::Gpu(op @ (GpuOp::Read(at) | GpuOp::Write(at) | GpuOp::Atomic(at, _))) => {
                return self.access(op, self.target(at, operands[0]), &operands[1..], stmt);
            }
            Op::Gpu(op @ (GpuOp::SubgroupBarrier | GpuOp::WorkgroupBarrier)) => {
                w.barrier(if op == GpuOp::SubgroupBarrier {
                    Scope::Subgroup
                } else {
                    Scope::Workgroup
                });
                return Vec::new();
            }
            Op::Gpu(GpuOp::NoLimit) => {
                w.select(operands[0], w.int(Type::I32, i32::MAX.into()), w.int(Type::I32, 0))
            }
            Op::Gpu(GpuOp::Input(input)) => self.input(input),
            // In SPIR-V, the lanes that take part are always those that are there.
            Op::Gpu(GpuOp::ActiveLanes) => w.ballot(w.bool(true), ty()),
            Op::Gpu(GpuOp::Ballot) => w.ballot(operands[1], ty()),
            Op::Gpu(GpuOp::Any) => w.any_lane(operands[1]),
            Op::Gpu(GpuOp::Shuffle) => w.shuffle(operands[1], operands[2]),
            ref op => w.arithmetic(op, operands, ty()),
        }]
    }

    fn call(&mut self, callee: &'a Function, arguments: &[SpirvValue]) -> Vec<SpirvValue> {
        let (w, body) = (self.w, &callee.body);
        let results = Vec::from_iter(body.yields.iter().map(|&result| callee.ty(result)));
        let function = self.functions.get(callee).copied().unwrap_or_else(|| {
            let values = replace(&mut self.values, vec![None; callee.types.len()]);
            let (task, arrays) = (replace(&mut self.task, callee), take(&mut self.private_arrays));
            let function = w.function(arguments, &results, |params| {
                self.define(&body.params, params.iter().copied());
                self.block(body);
                self.all(&body.yields)
            });
            (self.task, self.values, self.private_arrays) = (task, values, arrays);
            function
        });
        self.functions.insert(callee, function);
        w.call(function, arguments, &results)
    }

    fn input(&self, input: Input) -> SpirvValue {
        let (w, size) = (self.w, self.w.word(self.kernel.geometry.group_size));
        match input {
            Input::Thread => w.coordinate(BuiltIn::GlobalInvocationId),
            Input::Threads => w.binary(Binary::Mul, w.coordinate(BuiltIn::NumWorkgroups), size),
            Input::LocalThread => w.coordinate(BuiltIn::LocalInvocationId),
            Input::GroupSize => size,
            Input::Workgroup => w.coordinate(BuiltIn::WorkgroupId),
            Input::Subgroup => w.subgroup_input(BuiltIn::SubgroupId),
            Input::Lane => w.subgroup_input(BuiltIn::SubgroupLocalInvocationId),
            Input::Program => self.parameter(record::IDENTITY, 0, Type::U32),
            Input::Tag => self.parameter(record::IDENTITY, 4, Type::U32),
            Input::Serial => self.parameter(record::SERIAL, 0, Type::U32),
            Input::Prints => w.cast(self.parameter(record::PRINTS, 0, Type::I64), Type::Bool),
            Input::SliceStart => self.parameter(record::FIRST, 0, Type::I64),
            Input::SliceEnd => self.parameter(record::END, 0, Type::I64),
        }
    }

    fn private(&mut self, array: Scratch, ty: Type, position: SpirvValue) -> SpirvVariable {
        let w = self.w;
        w.element(
            *self.private_arrays.entry(array.id).or_insert_with(|| w.array(ty, array.len)),
            position,
        )
    }

    fn target(
        &self,
        Address { memory, displacement }: Address,
        offset: SpirvValue,
    ) -> AccessTarget {
        let w = self.w;
        let start = match memory {
            Space::Slot(slot) => self.slots[slot],
            Space::Global => {
                let pointer = Pointer::new(offset).shared(self.kernel.geometry.is_in_sequence);
                return AccessTarget::Device(pointer.plus(displacement));
            }
            Space::Arguments => {
                Pointer::new(self.pushed[0]).plus(8 * (record::SLOTS + self.slots.len()) as i64)
            }
            Space::Workspace => Pointer::new(self.parameter(record::WORKSPACE, 0, Type::I64)),
            Space::Prints => Pointer::new(self.parameter(record::PRINTS, 0, Type::I64)),
            Space::Counters => Pointer::new(self.pushed[1]),
            Space::Faults => Pointer::new(self.pushed[2]),
            Space::Workgroup(array) => {
                let shift = array.ty.size().ilog2().into();
                let first = w.binary_with(Binary::Shr, offset, shift);
                let first =
                    w.binary_with(Binary::Add, w.cast(first, Type::U32), displacement >> shift);
                return AccessTarget::Workgroup(self.workgroup_arrays[array.id as usize], first);
            }
        };
        AccessTarget::Device(w.advance(start, offset).plus(displacement))
    }

    /// SPIR-V has vectors only for the loads and stores of device memory.
    fn access(
        &self,
        op: GpuOp,
        target: AccessTarget,
        values: &[SpirvValue],
        stmt: &Stmt,
    ) -> Vec<SpirvValue> {
        let (w, values) = (self.w, (0..).zip(values.iter().copied()));
        let element = |array, first, k| w.element(array, w.binary_with(Binary::Add, first, k));
        match (op, target) {
            (GpuOp::Read(_), AccessTarget::Device(from)) => {
                w.load_vector(from, self.kernel.task.ty(stmt.result()), stmt.results.len())
            }
            (GpuOp::Read(_), AccessTarget::Workgroup(array, first)) => {
                (0..stmt.results.len() as i64).map(|k| w.get(element(array, first, k))).collect()
            }
            (GpuOp::Atomic(_, how), AccessTarget::Device(to)) => {
                values.map(|(k, x)| w.atomic(how, to.plus(k * x.ty.size() as i64), x)).collect()
            }
            (GpuOp::Atomic(_, how), AccessTarget::Workgroup(array, first)) => values
                .map(|(k, x)| w.atomic_in_workgroup(how, element(array, first, k), x))
                .collect(),
            (_, AccessTarget::Device(to)) => {
                w.store(to, &Vec::from_iter(values.map(|(_, x)| x)));
                Vec::new()
            }
            (_, AccessTarget::Workgroup(array, first)) => {
                values.for_each(|(k, x)| w.set(element(array, first, k), x));
                Vec::new()
            }
        }
    }

    fn control_flow(&mut self, stmt: &'a Stmt, operands: &[SpirvValue]) -> Vec<SpirvValue> {
        let (w, task) = (self.w, self.task);
        let results: Vec<_> = stmt.results.iter().map(|&result| w.unset(task.ty(result))).collect();
        if let [body] = &stmt.blocks[..] {
            let (counter, again) = (w.local(w.int(Type::I32, 0)), w.local(w.bool(true)));
            results.iter().zip(&operands[1..]).for_each(|(&local, &initial)| w.set(local, initial));
            let goes_on = || w.and(w.get(again), w.binary(Binary::Lt, w.get(counter), operands[0]));
            w.repeat_while(goes_on, || {
                self.define(&body.params, [counter].iter().chain(&results).map(|&own| w.get(own)));
                self.nested(body, &[&[again], &results[..]].concat());
                w.set(counter, w.binary_with(Binary::Add, w.get(counter), 1));
            });
        } else {
            w.branch(operands[0], |is_taken| {
                self.nested(&stmt.blocks[usize::from(!is_taken)], &results)
            });
        }
        results.iter().map(|&local| w.get(local)).collect()
    }

    /// Emits a block, and puts what it yields in `locals`.
    fn nested(&mut self, block: &'a Block, locals: &[SpirvVariable]) {
        self.block(block);
        locals
            .iter()
            .zip(self.all(&block.yields))
            .for_each(|(&local, value)| self.w.set(local, value));
    }
}
