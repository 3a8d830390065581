//! Emits kernels: one for a task, one for transfers, and one that runs a sequence of either.

mod address;
mod gpu;
mod report;
mod task;
mod transfer;
mod warp;
mod write;

use inkwell::{
    IntPredicate::*, attributes::AttributeLoc, context::Context, module::Module,
    values::InstructionOpcode::*,
};

use self::gpu::{Gpu, Space};
use super::{
    plan::Plan,
    record::{DEPENDS, Field, HEADER_WORDS, LENGTH_MASK, SEQUENCE_HEADER_WORDS, TABLE_WORDS},
    target::Target,
};
use crate::{
    codegen::llvm::{Emitter, Val, built},
    ir::Type,
};

/// LLVM's number for the calling convention of a kernel.
const PTX_KERNEL: u32 = 71;
/// From this many iterations on, the threads that run at once count for more than their latency.
const FILLS_CARD: usize = 1 << 19;
/// A task of up to this many statements is not short of registers.
const LIGHT: usize = 256;

#[derive(Clone, Copy)]
pub enum Work<'a> {
    Task(&'a Plan),
    /// A copy or a clear.
    Transfer,
}

/// What the code of one command starts from.
#[derive(Clone, Copy)]
struct Frame<'ctx> {
    record: Val<'ctx>,
    logs: Val<'ctx>,
    /// This thread's first iteration, and the distance to its next.
    first: Val<'ctx>,
    step: Val<'ctx>,
    /// The kernel may have started early, and has yet to wait for the one ahead.
    is_early: bool,
}

impl<'ctx> Frame<'ctx> {
    fn field(&self, g: &Gpu<'_, 'ctx>, field: Field) -> Val<'ctx> {
        g.load(g.scalar_type(Type::I32), g.offset_by(self.record, 4 * field as i64), 4)
    }

    /// The address of a word after the header.
    fn operand(&self, g: &Gpu<'_, 'ctx>, number: usize) -> Val<'ctx> {
        g.offset_by(self.record, 8 * (HEADER_WORDS + number) as i64)
    }

    /// Comes after reading the record, and before touching any buffer.
    fn await_turn(&self, g: &Gpu) {
        if self.is_early {
            g.instruction("griddepcontrol.wait;", &[]);
            g.instruction("griddepcontrol.launch_dependents;", &[]);
        }
    }
}

/// The most threads in a block of a kernel, and the blocks that a multiprocessor must have the
/// registers for. Left to itself, the assembler spills to fit more in than pays.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub threads: usize,
    blocks: Option<usize>,
}

impl Bounds {
    /// As many threads as can each have all the registers that a thread may.
    pub const SEQUENCE: Self = Self { threads: 256, blocks: Some(1) };

    pub fn of(work: Work) -> Self {
        let (threads, blocks) = match work {
            // The fewer blocks, the fewer copies to add up.
            Work::Task(plan) if !plan.shared_slots.is_empty() => (512, Some(1)),
            Work::Task(plan) if plan.iterations.is_some_and(|count| count >= FILLS_CARD) => {
                let is_wide = plan.task.types.contains(&Type::F64);
                if plan.size <= LIGHT { (256, None) } else { (128, (!is_wide).then_some(4)) }
            }
            _ => (128, None),
        };
        Self { threads, blocks }
    }
}

pub fn add_kernel<'ctx>(
    context: &'ctx Context,
    module: &Module<'ctx>,
    target: Target,
    name: &str,
    work: Work,
) {
    let g = &begin_kernel(context, module, target, name, Bounds::of(work));
    let (parameters, threads) = (g.function.get_params(), g.register("ntid.x"));
    let frame = Frame {
        record: parameters[0],
        logs: parameters[1],
        first: g.op(Add, g.op(Mul, g.register("ctaid.x"), threads), g.register("tid.x")),
        step: g.op(Mul, g.register("nctaid.x"), threads),
        is_early: target == Target::Hopper,
    };
    match work {
        Work::Task(plan) => task::emit(g, plan, frame),
        Work::Transfer => transfer::emit(g, frame),
    }
    built(g.builder.build_return(None));
}

/// A kernel of one block that does a run of records, each a transfer or one of the numbered `tasks`.
pub fn add_sequence<'ctx>(
    context: &'ctx Context,
    module: &Module<'ctx>,
    target: Target,
    name: &str,
    tasks: &[(u32, &Plan)],
) {
    let g = &begin_kernel(context, module, target, name, Bounds::SEQUENCE);
    let (header, logs) = (g.function.get_params()[0], g.function.get_params()[1]);
    let words = g.load(g.scalar_type(Type::I32), header, 8);
    let (records, copy) =
        (g.offset_by(header, 8 * SEQUENCE_HEADER_WORDS as i64), g.shared_memory(8 * TABLE_WORDS));
    g.count(g.register("tid.x"), words, g.register("ntid.x"), |word| {
        let value = g.load(g.scalar_type(Type::I64), g.element(records, word, 8), 8);
        g.store(g.element(copy, word, 8), value, 8);
    });
    g.block_barrier();

    let (first, step, position) = (g.register("tid.x"), g.register("ntid.x"), g.local(g.i32(0)));
    let next = g.fall_into(g.block());
    let end = g.begin_if(g.compare(ULT, g.get(position), words));
    let record = g.element(copy, g.get(position), 8);
    let frame = Frame { record, logs, first, step, is_early: false };
    let (program, shape) = (frame.field(g, Field::Program), frame.field(g, Field::Shape));
    g.set(position, g.op(Add, g.get(position), g.op(And, shape, g.i32(LENGTH_MASK.into()))));
    g.when(g.has_bits(shape, DEPENDS), || g.block_barrier());
    for &(number, plan) in tasks {
        let other = g.begin_if(g.compare(EQ, program, g.i32(number.into())));
        task::emit(g, plan, frame);
        g.leave(next, other);
    }
    transfer::emit(g, frame);
    g.leave(next, end);
    built(g.builder.build_return(None));
}

/// A kernel takes the address of its record, and that of the logs.
fn begin_kernel<'a, 'ctx>(
    context: &'ctx Context,
    module: &'a Module<'ctx>,
    target: Target,
    name: &str,
    bounds: Bounds,
) -> Gpu<'a, 'ctx> {
    let pointer = context.ptr_type(Space::Global.into()).into();
    let function =
        module.add_function(name, context.void_type().fn_type(&[pointer; 2], false), None);
    function.set_call_conventions(PTX_KERNEL);
    for (key, value) in [("nvvm.maxntid", Some(bounds.threads)), ("nvvm.minctasm", bounds.blocks)] {
        let Some(value) = value else { continue };
        // LLVM 19 reads these from the module's metadata, and counts threads along each axis.
        if cfg!(feature = "llvm-19") {
            let key = context.metadata_string(&key.replace("nvvm.", "").replace("ntid", "ntidx"));
            let kernel = function.as_global_value().as_pointer_value();
            let value = context.i32_type().const_int(value as u64, false);
            let note = context.metadata_node(&[kernel.into(), key.into(), value.into()]);
            module.add_global_metadata("nvvm.annotations", &note).expect("the note is a node");
        } else {
            let attribute = context.create_string_attribute(key, &value.to_string());
            function.add_attribute(AttributeLoc::Function, attribute);
        }
    }
    Gpu::new(Emitter::new(context, module, function), target)
}
