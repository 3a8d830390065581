//! Tasks, their slots, and the blocks and statements that they are made of.

use std::{cell::Cell, fmt, panic::Location, sync::Arc};

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::{Component, ComponentSet, Extent, Format, Layout, Op, Type};

/// An SSA value: an index into its task's `types`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub type Values = SmallVec<[Value; 4]>;

/// A line of the user's program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// The file, as the compiler names it.
    pub file: &'static str,
    /// The line, counted from one.
    pub line: u32,
}

thread_local! {
    static ATTRIBUTED: Cell<Option<Source>> = const { Cell::new(None) };
}

impl Source {
    /// Attributes what this thread does from now on to `line`, in place of the Rust line that calls. A binding
    /// names the lines of its own language in this way. `None` ends that. It gives the setting that held before.
    #[inline]
    pub fn attribute_to(line: Option<Self>) -> Option<Self> {
        ATTRIBUTED.replace(line)
    }

    #[track_caller]
    #[inline]
    pub(crate) fn caller() -> Self {
        let location = Location::caller();
        ATTRIBUTED.get().unwrap_or(Self { file: location.file(), line: location.line() })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stmt {
    pub op: Op,
    pub operands: Values,
    pub blocks: Vec<Block>,
    pub results: Values,
    pub source: Source,
}

impl Stmt {
    /// The coordinates of a memory operation.
    pub fn indices(&self) -> &[Value] {
        match self.op {
            Op::Load(_) | Op::Structure(..) => &self.operands,
            _ => &self.operands[..self.operands.len() - 1],
        }
    }

    /// The value that a memory operation writes.
    pub fn value(&self) -> Value {
        self.operands[self.operands.len() - 1]
    }

    pub fn result(&self) -> Value {
        self.results[0]
    }

    /// Visits the statement and all that are nested in it, in program order.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Stmt)) {
        visit(self);
        for block in &self.blocks {
            block.walk(visit);
        }
    }

    /// Whether the statement, or one that is nested in it, passes the test.
    pub fn any(&self, test: impl Fn(&Stmt) -> bool) -> bool {
        let mut found = false;
        self.walk(&mut |stmt| found |= test(stmt));
        found
    }

    /// Its operands and its captures.
    pub fn inputs(&self) -> impl Iterator<Item = Value> + use<> {
        let captures = if self.blocks.is_empty() { Vec::new() } else { self.captures() };
        self.operands.clone().into_iter().chain(captures)
    }

    /// The values that the statement's blocks use from outside it, in ascending order.
    pub fn captures(&self) -> Vec<Value> {
        let (mut used, mut defined) = (Vec::new(), FxHashSet::default());
        self.walk(&mut |stmt| {
            if !std::ptr::eq(stmt, self) {
                used.extend(&stmt.operands);
            }
            defined.extend(stmt.results.iter().copied());
            for block in &stmt.blocks {
                used.extend(&block.yields);
                defined.extend(block.params.iter().copied());
            }
        });
        used.retain(|value| !defined.contains(value));
        used.sort_unstable();
        used.dedup();
        used
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    pub params: Values,
    pub stmts: Vec<Stmt>,
    pub yields: Values,
}

impl Block {
    /// Visits every statement, nested ones too, in program order.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Stmt)) {
        for stmt in &self.stmts {
            stmt.walk(visit);
        }
    }

    pub fn any(&self, test: impl Fn(&Stmt) -> bool) -> bool {
        self.stmts.iter().any(|stmt| stmt.any(&test))
    }

    /// One more than the greatest id of an array that it uses.
    pub fn array_ids(&self) -> u32 {
        let mut count = 0;
        self.walk(&mut |stmt| {
            count = stmt.op.array_access().map_or(count, |(array, _)| count.max(array.id + 1))
        });
        count
    }

    /// The number of its statements, nested ones too.
    pub fn size(&self) -> usize {
        let mut size = 0;
        self.walk(&mut |_| size += 1);
        size
    }

    /// The components that its statements, nested ones too, change.
    pub fn written(&self) -> FxHashSet<Component> {
        let mut written = FxHashSet::default();
        self.walk(&mut |stmt| written.extend(stmt.op.written()));
        written
    }
}

/// One end of an axis of a parallel domain: something that a launch can find without running code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bound {
    Const(i32),
    Argument(usize),
    /// A component of a slot of rank zero, which the task does not write.
    Cell(Component),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub start: Bound,
    pub end: Bound,
}

impl Axis {
    /// The axis that visits every coordinate of `extent`.
    pub fn over(extent: Extent) -> Self {
        let coordinates = extent.coordinates();
        Self { start: Bound::Const(coordinates.start), end: Bound::Const(coordinates.end) }
    }

    /// The number of iterations, if it is known before the launch.
    pub fn known_len(self) -> Option<usize> {
        match (self.start, self.end) {
            (Bound::Const(start), Bound::Const(end)) => {
                Some((i64::from(end) - i64::from(start)).max(0) as usize)
            }
            _ => None,
        }
    }
}

/// Which storage a slot stands for: that of slot `origin`, or one of its derivatives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Binding {
    pub origin: usize,
    pub adjoint: bool,
    pub dual: bool,
}

/// A buffer that is bound at launch. No two slots of a task share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub layout: Arc<Layout>,
    pub binding: Binding,
    /// The slot serves checks alone: no result depends on it.
    pub bookkeeping: bool,
    /// A launch fills it for its own adjoint, which loads only what was stored. So it has no earlier contents.
    pub is_log: bool,
    /// Iterations do not race in it, even where its indices leave that open.
    pub is_race_free: bool,
    /// No other iteration touches an element of these components that one stores to, even where the
    /// indices leave that open.
    pub sole_stores: ComponentSet,
    /// The slot whose cells this one has too, to check them for races.
    pub guards: Option<usize>,
}

/// Why a loop that was written as a parallel one runs on one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SerialCause {
    pub at: Source,
    pub reason: &'static str,
}

/// The unit of launching and of differentiation: one parallel domain, or one serial block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Task {
    /// Empty in a serial task. The body takes an index for each axis.
    pub domain: Vec<Axis>,
    pub slots: Vec<Slot>,
    /// The type of each value.
    pub types: Vec<Type>,
    pub body: Block,
    /// Present if it was parallel once.
    pub serial_cause: Option<SerialCause>,
    /// Another task repeats its arithmetic and must come to the same bits, so no sum may be reordered.
    pub keeps_sum_order: bool,
}

impl Task {
    pub fn ty(&self, value: Value) -> Type {
        self.types[value.index()]
    }

    pub fn layout(&self, slot: usize) -> &Arc<Layout> {
        &self.slots[slot].layout
    }

    /// That of the scalar which an access loads or writes.
    pub fn accessed_type(&self, access: &Stmt) -> Type {
        self.ty(access.results.first().copied().unwrap_or_else(|| access.value()))
    }

    pub fn component_type(&self, component: Component) -> Type {
        self.layout(component.slot).types()[component.index]
    }

    pub fn format(&self, component: Component) -> Option<Format> {
        self.layout(component.slot).format(component.index)
    }

    /// Adds a slot with a storage of its own.
    pub fn add_slot(&mut self, layout: Arc<Layout>) -> usize {
        let origin = self.slots.len();
        let binding = Binding { origin, adjoint: false, dual: false };
        let (bookkeeping, is_log, is_race_free, sole_stores, guards) = Default::default();
        self.slots.push(Slot {
            layout,
            binding,
            bookkeeping,
            is_log,
            is_race_free,
            sole_stores,
            guards,
        });
        origin
    }

    /// Adds a slot for a derivative of `slot`, with the same layout but for its formats.
    pub fn add_mirror(&mut self, slot: usize, derive: impl FnOnce(&mut Binding)) -> usize {
        let mut mirror = self.slots[slot].clone();
        derive(&mut mirror.binding);
        if mirror.binding.adjoint || mirror.binding.dual {
            mirror.layout = mirror.layout.plain();
        }
        self.slots.push(mirror);
        self.slots.len() - 1
    }

    /// For a pass that has shared the work of a task without races among other iterations, in a way that makes
    /// none. The new indices would seldom prove that.
    pub fn mark_race_free(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.is_race_free = true);
    }

    /// The number of iterations, if it is known before the launch.
    pub fn known_iterations(&self) -> Option<usize> {
        let mut lengths = self.domain.iter().map(|axis| axis.known_len());
        lengths.try_fold(1usize, |count, len| Some(count.saturating_mul(len?)))
    }

    /// The components that the bounds of the domain are read from.
    pub fn bound_cells(&self) -> impl Iterator<Item = Component> {
        let bounds = self.domain.iter().flat_map(|axis| [axis.start, axis.end]);
        bounds.filter_map(|bound| match bound {
            Bound::Cell(component) => Some(component),
            _ => None,
        })
    }
}
