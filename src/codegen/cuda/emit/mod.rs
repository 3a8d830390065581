//! Emits kernels: one for each task, and one for transfers.

mod context;
mod gpu;
mod task;
mod transfer;

use inkwell::{
    attributes::AttributeLoc, context::Context, module::Module, values::InstructionOpcode::*,
};

use self::{
    context::RecordContext,
    gpu::{PtxEmitter, StateSpace},
};
use super::target::PtxTarget;
use crate::{codegen::llvm::Emitter, compile::GpuKernel, ir::Type};

/// LLVM's number for the calling convention of a kernel.
const PTX_KERNEL: u32 = 71;

#[derive(Clone, Copy)]
pub enum KernelKind<'a> {
    Task(&'a GpuKernel),
    /// A copy or a clear.
    Transfer,
}

/// The most threads in a block of a kernel, and the blocks that a multiprocessor must have the
/// registers for. Left to itself, the assembler spills to fit more in than pays.
#[derive(Clone, Copy)]
pub struct LaunchBounds {
    pub threads: usize,
    blocks: Option<usize>,
}

impl LaunchBounds {
    pub fn of(work: KernelKind) -> Self {
        let KernelKind::Task(GpuKernel { task, geometry, .. }) = work else {
            return Self { threads: 128, blocks: None };
        };
        let blocks = match geometry.copies.is_empty() {
            _ if geometry.is_in_sequence => Some(1),
            _ if geometry.has_own_groups => Some((512 / geometry.group_size as usize).max(1)),
            false => Some(1),
            true => {
                (geometry.is_short_of_registers && !task.types.contains(&Type::F64)).then_some(4)
            }
        };
        Self { threads: geometry.group_size as usize, blocks }
    }
}

pub fn add_kernel<'ctx>(
    context: &'ctx Context,
    module: &Module<'ctx>,
    target: PtxTarget,
    name: &str,
    work: KernelKind,
) {
    let kernel = begin_kernel(context, module, name, LaunchBounds::of(work));
    let g = &kernel;
    let (parameters, threads) = (g.function.get_params(), g.register("ntid.x"));
    let frame = RecordContext {
        record: parameters[0],
        logs: parameters[1],
        first: g.op(Add, g.op(Mul, g.register("ctaid.x"), threads), g.register("tid.x")),
        step: g.op(Mul, g.register("nctaid.x"), threads),
        is_early: target == PtxTarget::Hopper,
    };
    match work {
        KernelKind::Task(lowered) => task::emit(g, lowered, frame),
        KernelKind::Transfer => transfer::emit(g, frame),
    }
    kernel.finish(&[]);
}

/// A kernel takes the address of its record, and that of the logs.
fn begin_kernel<'a, 'ctx>(
    context: &'ctx Context,
    module: &'a Module<'ctx>,
    name: &str,
    bounds: LaunchBounds,
) -> PtxEmitter<'a, 'ctx> {
    let pointer = context.ptr_type(StateSpace::Global.into()).into();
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
    PtxEmitter(Emitter::new(context, module, function))
}
