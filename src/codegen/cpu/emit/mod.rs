//! Emits a task as explicit vector code: a lane for each iteration along the last axis, and a mask
//! for the lanes that are on. Code runs only while some lane is, so a uniform value is always that
//! of a real iteration.

mod address;
mod call;
mod control;
mod domain;
mod load;
mod prefetch;
mod report;
mod scratch;
mod subroutines;
mod table;
mod transpose;
mod write;

use inkwell::{
    IntPredicate,
    attributes::AttributeLoc,
    basic_block::BasicBlock,
    context::Context,
    module::Module,
    values::{FunctionValue, InstructionOpcode::*},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    private::CopyView,
    strategy::{Class, CpuStrategy, wrapped_indices},
    target::Target,
};
use crate::{
    analysis::{BlockPart, LONG_ON_CPU, Offsets, parts_of},
    codegen::{
        cpu::groups::group_writes,
        llvm::{Emitter, Local, Val, built},
    },
    ir::{Block, Constant, Op, Source, Stmt, Type, Value, Values},
};

/// A body up to this size gets special cases: a copy without a mask for all but the last vector of
/// a row, and a short cut for scattered cells that turn out adjacent. In a larger one they would
/// save too little to be worth the time to compile.
const MAX_SMALL_STATEMENTS: usize = 400;

/// The generated function. It gives zero, or one more than the number of the site that failed.
///
/// - `buffers`: one for each slot.
/// - `bounds`: the start and the end of each axis, for this thread.
/// - `copies`: this thread's view of each private slot.
/// - `workspace`: `CallingConvention::workspace_bytes`, aligned; the values of a site are left at its start.
/// - `printer`: a pointer to a `Printer`.
pub type Entry = unsafe extern "C" fn(
    buffers: *const *mut u8,
    arguments: *const u64,
    bounds: *const [i32; 2],
    copies: *mut CopyView,
    workspace: *mut u8,
    printer: *mut Printer,
) -> u32;

/// The start of a larger structure, which the function is given back with the number of a site.
pub type Printer = unsafe extern "C" fn(*mut std::ffi::c_void, u32);

/// An assert or a print.
pub struct Site {
    pub op: Op,
    pub at: Source,
    pub types: Vec<Type>,
}

/// What the caller of a generated function must know.
#[derive(Default)]
pub struct CallingConvention {
    pub sites: Vec<Site>,
    pub workspace_bytes: usize,
}

pub fn emit<'ctx>(
    context: &'ctx Context,
    strategy: &CpuStrategy,
    target: &Target,
) -> (Module<'ctx>, FunctionValue<'ctx>, CallingConvention) {
    let module = context.create_module("task");
    let pointer = context.ptr_type(Default::default()).into();
    let function =
        module.add_function("task", context.i32_type().fn_type(&[pointer; 6], false), None);
    let bits = target.vector_bits.to_string();
    for (key, value) in [
        ("prefer-vector-width", &*bits),
        ("min-legal-vector-width", &bits),
        ("probe-stack", "inline-asm"),
    ] {
        function.add_attribute(AttributeLoc::Function, context.create_string_attribute(key, value));
    }
    let (e, params) = (Emitter::new(context, &module, function), function.get_params());
    let interface = VectorEmitter::new(e, strategy, target, [0, 1, 4].map(|k| params[k])).finish();
    (module, function, interface)
}

struct VectorEmitter<'a, 'ctx> {
    e: Emitter<'a, 'ctx>,
    strategy: &'a CpuStrategy,
    target: &'a Target,
    offsets: Offsets,
    /// A scalar unless the value's class is varying: for a consecutive one, that of the first lane.
    values: Vec<Option<Val<'ctx>>>,
    /// `None` where all lanes are on.
    mask: Option<Val<'ctx>>,
    /// The conditions whose values are known in the loop that is being emitted.
    decided: Option<&'a FxHashMap<Value, bool>>,
    is_small: bool,
    /// The distinct cells that it gathers or scatters, and those of them whose indices do more than wrap around.
    scattered_cells: usize,
    irregular_cells: usize,
    /// The slots and the bases at which it gathers or scatters more than one, each with the least and
    /// the greatest offset along the last axis.
    stencils: FxHashMap<(usize, Values), [i32; 2]>,
    streams: prefetch::Streams,
    /// The iterations of this thread after the present vector, if threads share out the last axis.
    iterations_left: Option<Val<'ctx>>,
    buffers: Vec<Val<'ctx>>,
    arguments: Val<'ctx>,
    workspace: Val<'ctx>,
    subroutines: call::Subroutines<'ctx>,
    /// Where the workspace of each of those starts in this one.
    lent_workspaces: FxHashMap<FunctionValue<'ctx>, usize>,
    shares_accesses: bool,
    shared_accesses: FxHashMap<subroutines::SharedAccess, FunctionValue<'ctx>>,
    accesses_seen: usize,
    loaded: load::LoadedCells<'ctx>,
    totals: Vec<write::LaneTotal<'ctx>>,
    carries: Vec<write::Carry<'ctx>>,
    copies: Vec<write::CopyState<'ctx>>,
    arrays: FxHashMap<u32, usize>,
    status: Local<'ctx>,
    exit: BasicBlock<'ctx>,
    interface: CallingConvention,
}

impl<'a, 'ctx> VectorEmitter<'a, 'ctx> {
    fn new(
        e: Emitter<'a, 'ctx>,
        strategy: &'a CpuStrategy,
        target: &'a Target,
        [buffers, arguments, workspace]: [Val<'ctx>; 3],
    ) -> Self {
        let buffer = |number| e.load(e.pointer_type(), e.offset_by(buffers, 8 * number as i64), 8);
        let (mut widest_site, mut statements, mut scattered) = (0, 0, FxHashSet::default());
        strategy.task.body.walk(&mut |stmt| {
            statements += 1;
            if let Some((component, _)) = stmt.op.access()
                && stmt.indices().iter().any(|&index| strategy.class(index) == Class::Varying)
            {
                scattered.insert((component.slot, stmt.indices()));
            }
            if matches!(stmt.op, Op::Assert(_) | Op::Print(_)) {
                widest_site = widest_site.max(stmt.operands.len());
            }
        });
        let offsets = Offsets::of(&strategy.task);
        let mut along_last = FxHashMap::<_, Vec<i32>>::default();
        for &(slot, indices) in &scattered {
            let place = offsets.place(indices);
            along_last.entry((slot, place.bases)).or_default().extend(place.offsets.last());
        }
        let stencils = along_last.into_iter().filter(|(_, all)| all.len() > 1);
        let ends =
            |all: Vec<i32>| [i32::min, i32::max].map(|end| all.iter().copied().fold(all[0], end));
        let stencils = stencils.map(|(key, all)| (key, ends(all))).collect();
        let wrapped = wrapped_indices(strategy);
        let is_irregular =
            |index: &Value| strategy.class(*index) == Class::Varying && !wrapped.contains(index);
        let mut function = Self {
            strategy,
            target,
            streams: prefetch::streams_of(strategy, &offsets),
            offsets,
            stencils,
            iterations_left: None,
            values: vec![None; strategy.task.types.len()],
            mask: None,
            decided: None,
            is_small: statements <= MAX_SMALL_STATEMENTS,
            scattered_cells: scattered.len(),
            irregular_cells: scattered.iter().filter(|(_, at)| at.iter().any(is_irregular)).count(),
            buffers: (0..strategy.task.slots.len()).map(buffer).collect(),
            arguments,
            workspace,
            subroutines: FxHashMap::default(),
            lent_workspaces: FxHashMap::default(),
            shares_accesses: subroutines::shares_accesses(strategy),
            shared_accesses: FxHashMap::default(),
            accesses_seen: 0,
            loaded: load::LoadedCells::default(),
            totals: Vec::new(),
            carries: Vec::new(),
            copies: Vec::new(),
            arrays: FxHashMap::default(),
            status: e.local(e.int(Type::I32, 0)),
            exit: e.block(),
            interface: CallingConvention {
                sites: Vec::new(),
                workspace_bytes: (8 * widest_site).next_multiple_of(64),
            },
            e,
        };
        function.copies =
            (0..strategy.private_slots.len()).map(|k| function.open_copy(k)).collect();
        function
    }

    fn finish(mut self) -> CallingConvention {
        // Read once, ahead of the loops: LLVM cannot know that no store changes them.
        self.strategy.task.body.walk(&mut |stmt| {
            if let Op::Argument(number) = stmt.op {
                let (e, ty) = (&self.e, self.strategy.task.ty(stmt.result()));
                let bits =
                    e.load(e.memory_type(ty), e.offset_by(self.arguments, 8 * number as i64), 8);
                self.values[stmt.result().index()] = Some(e.loaded(bits, ty));
            }
        });
        self.iterate(0);
        self.e.fall_into(self.exit);
        self.flush_totals();
        self.carries.iter().for_each(|carry| self.flush_carry(carry));
        self.report_touched();
        built(self.e.builder.build_return(Some(&self.e.get(self.status))));
        self.e.outline_segments(Default::default());
        self.interface
    }

    fn block(&mut self, block: &Block) {
        let (strategy, mut routes, mut seen) = (self.strategy, Vec::new(), self.accesses_seen);
        for stmt in &block.stmts {
            routes.push(strategy.routes.get(seen).copied());
            stmt.walk(&mut |inner| seen += usize::from(inner.op.access().is_some()));
        }
        let groups =
            group_writes(&strategy.task, block, &self.offsets, |position| routes[position]);
        let mut writes = write::Writes::new(&groups);
        for BlockPart { positions, is_segment } in parts_of(block, LONG_ON_CPU) {
            if is_segment {
                self.e.start_segment();
            }
            for (position, stmt) in positions.clone().zip(&block.stmts[positions]) {
                self.accesses_seen += usize::from(stmt.op.access().is_some());
                match stmt.op {
                    Op::Store(_) | Op::Accumulate(..) => self.write(&mut writes, position),
                    _ => self.stmt(stmt),
                }
            }
            if is_segment {
                self.e.end_segment();
                self.loaded = Default::default();
            }
        }
        self.end_writes(writes);
    }

    fn stmt(&mut self, stmt: &Stmt) {
        let value = match stmt.op {
            Op::Argument(_) => return,
            Op::If => return self.branch(stmt),
            Op::Loop => return self.repeat(stmt),
            Op::Call(ref callee) => return self.call(stmt, callee),
            Op::Assert(_) => return self.assert(stmt),
            Op::Print(_) => return self.print(stmt),
            Op::Stash(array) => return self.stash(array, stmt),
            Op::Recall(array) => self.recall(array, stmt),
            Op::Load(component) => self.load(component, stmt.indices()),
            Op::FetchAdd(component) => self.fetch_add(component, stmt),
            _ => self.arithmetic(stmt),
        };
        self.define(stmt.result(), value);
    }

    fn arithmetic(&self, stmt: &Stmt) -> Val<'ctx> {
        let (task, result) = (&self.strategy.task, stmt.result());
        let operands: Vec<_> =
            stmt.operands.iter().map(|&operand| self.like(operand, result)).collect();
        let from = task.ty(*stmt.operands.last().unwrap_or(&result));
        self.e.arithmetic(&stmt.op, &operands, from, task.ty(result))
    }

    fn define(&mut self, value: Value, emitted: Val<'ctx>) {
        self.values[value.index()] = Some(emitted);
    }

    /// The value as it is held.
    fn raw(&self, value: Value) -> Val<'ctx> {
        self.values[value.index()].expect("values are defined before they are used")
    }

    fn vector(&self, value: Value) -> Val<'ctx> {
        match self.strategy.class(value) {
            Class::Uniform => self.splat(self.raw(value)),
            Class::Consecutive => self.e.op(Add, self.splat(self.raw(value)), self.lane_numbers()),
            Class::Varying => self.raw(value),
        }
    }

    /// The value as a vector if `other` is held as one.
    fn like(&self, value: Value, other: Value) -> Val<'ctx> {
        if self.strategy.class(other) == Class::Varying {
            self.vector(value)
        } else {
            self.raw(value)
        }
    }

    fn splat(&self, scalar: Val<'ctx>) -> Val<'ctx> {
        self.e.splat(scalar, self.strategy.lanes)
    }

    fn lane_numbers(&self) -> Val<'ctx> {
        self.e.constants((0..self.strategy.lanes).map(|lane| self.e.int(Type::I32, lane as i64)))
    }

    /// The lanes that are on, and in which `condition` holds.
    fn masked(&self, condition: Val<'ctx>) -> Val<'ctx> {
        self.mask.map_or(condition, |mask| self.e.op(And, mask, condition))
    }

    fn full_mask(&self) -> Val<'ctx> {
        self.mask.unwrap_or_else(|| self.splat(self.e.constant(Constant::bool(true))))
    }

    /// A bit for each lane, in an `i32`.
    fn bits(&self, mask: Val<'ctx>) -> Val<'ctx> {
        let width = std::num::NonZero::new(self.strategy.lanes as u32).expect("there is a lane");
        let narrow = self.e.context.custom_width_int_type(width).expect("the width is small");
        self.e.convert(
            ZExt,
            self.e.convert(BitCast, mask, narrow.into()),
            self.e.scalar_type(Type::I32),
        )
    }

    fn any(&self, mask: Val<'ctx>) -> Val<'ctx> {
        self.e.compare(IntPredicate::NE, self.bits(mask), self.e.int(Type::I32, 0))
    }

    /// The number of the lowest of `bits`, of which one is set.
    fn lowest(&self, bits: Val<'ctx>) -> Val<'ctx> {
        self.e.intrinsic("llvm.cttz", &[bits, self.e.constant(Constant::bool(true))])
    }

    /// Emits a loop over the lanes that are on, in order.
    fn for_each_lane(&self, body: impl FnOnce(Val<'ctx>)) {
        let e = &self.e;
        let left = e.local_from(self.bits(self.full_mask()));
        let head = e.fall_into(e.block());
        let bits = e.get(left);
        body(self.lowest(bits));
        let rest = e.op(And, bits, e.op(Sub, bits, e.int(Type::I32, 1)));
        e.set(left, rest);
        e.leave(head, e.begin_if(e.compare(IntPredicate::NE, rest, e.int(Type::I32, 0))));
    }
}
