//! The kernel that is being recorded on this thread, and the scopes of its values.

use std::{
    cell::RefCell,
    sync::atomic::{AtomicU64, Ordering},
};

use super::jumps::Stretches;
use crate::{
    error::{Error, Result},
    fields::FieldRef,
    ir::{Binary, Builder, Constant, Op, Source, Stmt, Task, Type, Value, Values, Variable, eval},
};

/// The first arguments of every kernel are the key of its random numbers.
pub const KEY_ARGUMENTS: usize = 2;

/// An untyped expression.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum Term {
    Const(Constant),
    Value {
        value: Value,
        region: RegionId,
    },
    /// Using it is an error, for this reason.
    Invalid(&'static str),
}

pub const OUTSIDE_KERNEL: Term = Term::Invalid("this value was computed outside any kernel");

/// Unique in the process, so that a value of another kernel is never taken for one of this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegionId(u64);

/// The variables that `break_loop` and `continue_loop` clear.
#[derive(Clone, Copy)]
pub struct Jumps {
    /// Another pass follows. A parallel loop has none.
    pub again: Option<Variable>,
    /// The rest of this pass runs.
    pub alive: Variable,
}

#[derive(Clone, Copy)]
pub enum RegionKind {
    Kernel,
    Parallel(Jumps),
    Loop(Jumps),
    Branch,
    /// A function of its inputs, with no effects: an energy, a derivative rule, or that of a call.
    Pure,
}

pub struct Region {
    pub id: RegionId,
    pub kind: RegionKind,
    /// What follows the jumps that may have left the region.
    pub stretches: Option<Stretches>,
}

/// Where the storage of a slot comes from. Components count from the field's first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SlotSource {
    Captured(FieldRef),
    Argument(usize),
}

/// Which random number comes next.
#[derive(Clone, Copy)]
pub struct RandomStream {
    pub task: u32,
    pub iteration: Value,
    pub draws: Variable,
    pub region: RegionId,
}

/// A recorded kernel: one serial block that holds the parallel loops, with its slots unbound.
pub struct Draft {
    pub task: Task,
    /// Each with the line that first uses it.
    pub slots: Vec<(SlotSource, Source)>,
}

pub struct Recorder {
    pub builder: Builder,
    pub regions: Vec<Region>,
    /// That of the serial code, then that of the open parallel loop.
    pub streams: Vec<RandomStream>,
    pub scalar_arguments: usize,
    pub field_arguments: usize,
    pub tasks: u32,
    pub preconditions: Preconditions,
    slots: Vec<(SlotSource, Source)>,
    fault: Option<(Source, String)>,
}

thread_local! {
    static CURRENT: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

/// Records what `body` does.
#[track_caller]
pub fn record(name: &str, body: impl FnOnce()) -> Result<Draft> {
    /// Puts the enclosing recorder back, also if `body` panics.
    struct Enclosing(Option<Recorder>);
    impl Drop for Enclosing {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }

    let _enclosing = Enclosing(CURRENT.replace(Some(Recorder::new(Source::caller()))));
    body();
    let mut recorder = CURRENT.take().expect("the recorder stays until its kernel ends");
    if recorder.regions.len() > 1 {
        recorder.refuse("a panic was caught that had left a branch or a loop unfinished");
    }
    if let Some((at, reason)) = recorder.fault {
        return Err(Error::InvalidKernel { kernel: name.into(), at, reason });
    }
    let mut task = Task::default();
    recorder.builder.finish(&mut task, Values::new());
    recorder.preconditions.finish(&mut task.body.stmts);
    Ok(Draft { task, slots: recorder.slots })
}

/// Runs `action` on the recorder, if there is one, on behalf of the caller's line.
#[track_caller]
pub fn try_recorder<R>(action: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    let caller = Source::caller();
    CURRENT.with_borrow_mut(|recorder| {
        let recorder = recorder.as_mut()?;
        if is_users(caller.file) {
            recorder.builder.source = caller;
        }
        Some(action(recorder))
    })
}

/// `track_caller` stops at the closures of the builder and of the physics library, and in `core`
/// for a function that is passed by name. The user's last line still holds for those.
fn is_users(file: &str) -> bool {
    let root = &file!()[..file!().len() - "dsl/recorder.rs".len()];
    let is_ours = |path: &str| path.starts_with("dsl") || path.starts_with("physics");
    !file.strip_prefix(root).is_some_and(is_ours) && !file.ends_with("core/src/ops/function.rs")
}

/// As `try_recorder`, for statements: outside a kernel one would be lost without a trace.
#[track_caller]
pub fn recorder<R>(action: impl FnOnce(&mut Recorder) -> R) -> R {
    try_recorder(action).expect("this call belongs inside the closure given to `Runtime::kernel`")
}

/// Refuses a launch or a write from inside a kernel's closure: it would happen once, on recording.
pub fn refuse_host_call(at: Source) -> Result<()> {
    let reason = "launches and host writes do not belong inside a kernel";
    match try_recorder(|recorder| recorder.refuse(reason)) {
        Some(()) => Err(Error::InvalidArgument(format!("{at}: {reason}"))),
        None => Ok(()),
    }
}

/// Notes the caller's line, for the operations that follow.
#[track_caller]
pub fn locate() {
    try_recorder(|_| ());
}

/// Applies an arithmetic operation. On constants it needs no kernel.
#[track_caller]
pub fn apply(op: Op, operands: &[Term], ty: Type) -> Term {
    let constants = operands.iter().map(|term| match term {
        Term::Const(constant) => Some(*constant),
        _ => None,
    });
    let constants: Option<Vec<_>> = constants.collect();
    if let Some(result) = constants.and_then(|constants| eval::evaluate(&op, &constants, ty)) {
        locate();
        return Term::Const(result);
    }
    // The optimiser would find this zero too. Finding it now lets Rust code that builds a sparse
    // matrix see which entries are zero.
    let is_zero = |term: &Term| matches!(term, Term::Const(constant) if constant.to_f64() == 0.0);
    let vanishes = op == Op::Binary(Binary::Mul) && operands.iter().any(is_zero);
    try_recorder(|recorder| {
        let operands = recorder.values(operands);
        match vanishes {
            true => Term::Const(Constant { ty, bits: 0 }),
            false => recorder.emit(op, &operands, ty),
        }
    })
    .unwrap_or(OUTSIDE_KERNEL)
}

impl Recorder {
    fn new(source: Source) -> Self {
        let mut recorder = Self {
            builder: Builder::new(Vec::new()),
            regions: vec![Region::new(RegionKind::Kernel)],
            streams: Vec::new(),
            scalar_arguments: KEY_ARGUMENTS,
            field_arguments: 0,
            tasks: 0,
            preconditions: Preconditions::default(),
            slots: Vec::new(),
            fault: None,
        };
        recorder.builder.source = source;
        let iteration = recorder.builder.int(0);
        recorder.start_stream(iteration);
        recorder
    }

    /// Refuses the kernel. Recording goes on, with stand-ins, so that the user's code can end.
    pub fn refuse(&mut self, reason: impl Into<String>) {
        self.fault.get_or_insert((self.builder.source, reason.into()));
    }

    pub fn region(&self) -> RegionId {
        self.regions[self.regions.len() - 1].id
    }

    pub fn is_open(&self, region: RegionId) -> bool {
        self.regions.iter().any(|open| open.id == region)
    }

    pub fn term(&self, value: Value) -> Term {
        Term::Value { value, region: self.region() }
    }

    pub fn terms(&self, values: &[Value]) -> Vec<Term> {
        values.iter().map(|&value| self.term(value)).collect()
    }

    pub fn emit(&mut self, op: Op, operands: &[Value], ty: Type) -> Term {
        let value = self.builder.emit(op, operands, ty);
        self.term(value)
    }

    pub fn value(&mut self, term: Term) -> Value {
        let reason = match term {
            Term::Const(constant) => return self.builder.constant(constant),
            Term::Value { value, region } if self.is_open(region) => return value,
            Term::Value { .. } => {
                "a value is used outside the branch, loop or kernel that computed it; \
                 carry it out in a `var` or a field"
            }
            Term::Invalid(reason) => reason,
        };
        self.refuse(reason);
        self.builder.int(0)
    }

    pub fn values(&mut self, terms: &[Term]) -> Values {
        terms.iter().map(|&term| self.value(term)).collect()
    }

    pub fn slot(&mut self, source: SlotSource) -> usize {
        self.slots.iter().position(|(known, _)| *known == source).unwrap_or_else(|| {
            self.slots.push((source, self.builder.source));
            self.slots.len() - 1
        })
    }

    /// Refuses an effect inside an energy, a derivative rule or a call.
    pub fn permit_effect(&mut self) {
        if self.regions.iter().any(|region| matches!(region.kind, RegionKind::Pure)) {
            self.refuse(
                "a `call`, an energy or a derivative rule may not write to fields or print",
            );
        }
    }

    /// Sets a variable that was declared in `home`.
    pub fn assign(&mut self, variable: Variable, home: RegionId, value: Value) {
        let between = self.regions.iter().rev().take_while(|region| region.id != home);
        let barrier = between.map(|region| region.kind).find_map(|kind| match kind {
            RegionKind::Parallel(_) => Some(
                "a variable from outside a parallel loop is set inside it, where the iterations \
                 would race; add into a field instead",
            ),
            RegionKind::Pure => Some(
                "a `call`, an energy or a derivative rule may not set variables from outside it, or \
                 draw random numbers",
            ),
            _ => None,
        });
        if let Some(reason) = barrier {
            self.refuse(reason);
        }
        self.builder.set(variable, value);
    }

    pub fn declare(&mut self, initial: Value) -> Variable {
        let variable = self.builder.variable(self.builder.ty(initial));
        self.builder.set(variable, initial);
        variable
    }

    pub fn start_stream(&mut self, iteration: Value) {
        let none = self.builder.constant(Constant::from_i64(Type::U32, 0));
        let (draws, region) = (self.declare(none), self.region());
        self.streams.push(RandomStream { task: self.tasks, iteration, draws, region });
        self.tasks += 1;
    }

    /// Starts a region, in a block that the caller has opened.
    pub fn enter(&mut self, kind: RegionKind) {
        self.regions.push(Region::new(kind));
    }

    /// Ends the innermost region, but not its block, and says whether a jump may have left it.
    pub fn leave(&mut self) -> bool {
        let region = self.regions.pop().expect("a region is open");
        region.stretches.map(|stretches| stretches.close(&mut self.builder)).is_some()
    }
}

impl Region {
    fn new(kind: RegionKind) -> Self {
        static REGIONS: AtomicU64 = AtomicU64::new(0);
        Self { id: RegionId(REGIONS.fetch_add(1, Ordering::Relaxed)), kind, stretches: None }
    }
}

/// The checks of whole fields that [`precondition`](super::precondition) has recorded.
#[derive(Default)]
pub struct Preconditions {
    /// The outermost regions that have a check ahead of them, each with the slot that tells it apart.
    pub checked: Vec<(RegionId, usize)>,
    /// Checks that follow the first serial statement with blocks, from a position in the kernel on.
    pub trailing: Vec<(usize, Vec<Stmt>)>,
}

impl Preconditions {
    /// Puts the trailing checks among the statements of the finished kernel.
    pub fn finish(self, kernel: &mut Vec<Stmt>) {
        for (start, check) in self.trailing.into_iter().rev() {
            let is_serial = |stmt: &Stmt| matches!(stmt.op, Op::Loop | Op::If);
            let end =
                kernel[start..].iter().position(is_serial).map_or(kernel.len(), |k| start + k + 1);
            kernel.splice(end..end, check);
        }
    }
}
