//! Decides how a task's sums reach memory, and which of its loops are unrolled.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    codegen::{
        lower::{lower, make_plain},
        sharing::{Sharing, sharing_of},
    },
    ir::{
        Axis, Block, Bound, Component, Constant, Op, Reduction, Source, Stmt, Task, Touch, Type,
        Value,
    },
    opt::serialise,
};

/// The most statements that a loop may become.
const MAX_UNROLLED: usize = 2048;
/// With more fixed sums than this, the registers are better spent otherwise.
const MAX_TOTALS: usize = 32;
/// For a block's own copies of slots.
const MAX_SHARED_BYTES: usize = 32 << 10;
/// A slot is summed in each block first if its scalars get this many terms each, and all of them
/// together the second number.
const CROWDED: [usize; 2] = [1 << 10, 1 << 14];
/// The passes that a loop of unknown length is taken to make.
const TYPICAL_PASSES: usize = 16;
/// A row of this many iterations is worth padding.
const LONG_ROW: i32 = 200;
/// Up to this many iterations, one block does a command sooner than a launch would.
pub const SMALL: usize = 512;
/// An assert or a print reports no more values than this.
pub const MAX_REPORTED: usize = 1024;

/// How the accumulates of a component are done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    /// By a load and a store: the element is the iteration's own.
    Plain,
    /// In a register for all of a thread's iterations, and then atomically.
    Total,
    Atomic,
}

/// An assert or a print.
pub struct Site {
    pub op: Op,
    pub at: Source,
    pub types: Vec<Type>,
}

pub struct Plan {
    /// Lowered, and serial unless its iterations can run in any order.
    pub task: Task,
    /// The indices that threads are given along the last axis, if that has idle ones at its ends.
    pub padded: Option<Range<i32>>,
    /// With the idle ones.
    pub iterations: Option<usize>,
    pub routes: BTreeMap<Component, Route>,
    /// The slots of which each block adds to a copy in shared memory.
    pub shared_slots: Vec<usize>,
    /// By slot.
    pub writes: Vec<bool>,
    pub loads: BTreeSet<Component>,
    /// The passes of each loop that is unrolled, by its counter.
    pub unrolled: FxHashMap<Value, usize>,
    /// Its statements, once those loops are unrolled.
    pub size: usize,
    /// In program order.
    pub sites: Vec<Site>,
}

impl Plan {
    pub fn new(mut task: Task) -> Self {
        make_plain(&mut task);
        // A replay must hand out the same tickets as the first run, or adjoints would go astray.
        let fetches = task.body.any(|stmt| matches!(stmt.op, Op::FetchAdd(_)));
        let sharing = sharing_of(&task).filter(|_| !fetches).unwrap_or_else(|| {
            serialise(&mut task);
            Vec::new()
        });
        let routes = routes(&task, &sharing);
        lower(&mut task);

        let (mut writes, mut loads) = (vec![false; task.slots.len()], BTreeSet::new());
        let (mut sites, mut constants) = (Vec::new(), FxHashMap::default());
        task.body.walk(&mut |stmt| match stmt.op {
            Op::Const(constant) => _ = constants.insert(stmt.result(), constant),
            Op::Load(component) => _ = loads.insert(component),
            Op::Assert(_) | Op::Print(_) => {
                let types = reported(stmt).iter().map(|&value| task.ty(value)).collect();
                sites.push(Site { op: stmt.op.clone(), at: stmt.source, types });
            }
            _ => stmt.op.written().into_iter().for_each(|written| writes[written.slot] = true),
        });
        let mut survey =
            Survey { constants, terms: vec![0; task.slots.len()], ..Survey::default() };
        let size = survey.block(&task.body, task.known_iterations().unwrap_or(1 << 20));
        let shared_slots = shared_slots(&task, &routes, &survey);
        let padded = padded(&task);
        let iterations = task.known_iterations().map(|count| {
            let len = task.domain.last().and_then(|axis| axis.known_len()).unwrap_or(1);
            padded.as_ref().map_or(count, |padded| (count / len).saturating_mul(padded.len()))
        });
        Self {
            task,
            padded,
            iterations,
            routes,
            shared_slots,
            writes,
            loads,
            unrolled: survey.unrolled,
            size,
            sites,
        }
    }

    pub fn is_small(&self) -> bool {
        self.iterations.is_some_and(|iterations| iterations <= SMALL)
    }

    /// Whether each thread or block has sums to add to memory after its last iteration.
    pub fn ends_with_sums(&self) -> bool {
        !self.shared_slots.is_empty() || self.routes.values().any(|&route| route == Route::Total)
    }

    /// The most values that one of its sites reports.
    pub fn widest_site(&self) -> usize {
        self.sites.iter().map(|site| site.types.len()).max().unwrap_or(0)
    }
}

/// The values of an assert or a print that go to the host.
pub fn reported(stmt: &Stmt) -> &[Value] {
    let values = &stmt.operands[usize::from(matches!(stmt.op, Op::Assert(_)))..];
    &values[..values.len().min(MAX_REPORTED)]
}

/// Long rows are widened to whole warps, which then keep to whole cache lines.
fn padded(task: &Task) -> Option<Range<i32>> {
    let [_, .., Axis { start: Bound::Const(start), end: Bound::Const(end) }] = task.domain[..]
    else {
        return None;
    };
    let padded = start & -32..end.checked_add(31)? & -32;
    (end.checked_sub(start)? >= LONG_ROW && padded != (start..end)).then_some(padded)
}

fn routes(task: &Task, sharing: &[Sharing]) -> BTreeMap<Component, Route> {
    let totals = sharing.iter().filter(|&&sharing| sharing == Sharing::Fixed).count();
    let (mut routes, mut sharing) = (BTreeMap::new(), sharing.iter());
    task.body.walk(&mut |stmt| {
        let Some((component, touch)) = stmt.op.access() else { return };
        let route = match sharing.next() {
            _ if task.domain.is_empty() => Route::Plain,
            Some(Sharing::Exclusive) => Route::Plain,
            Some(Sharing::Fixed) if totals <= MAX_TOTALS => Route::Total,
            _ => Route::Atomic,
        };
        if let Touch::Accumulate(_) = touch {
            let common = routes.entry(component).or_insert(route);
            *common = if *common == route { route } else { Route::Atomic };
        }
    });
    routes
}

fn shared_slots(task: &Task, routes: &BTreeMap<Component, Route>, survey: &Survey) -> Vec<usize> {
    let mut room = MAX_SHARED_BYTES;
    let is_shared = |&slot: &usize| {
        let (layout, terms) = (task.layout(slot), survey.terms[slot]);
        let mut own = routes.iter().filter(|(component, _)| component.slot == slot);
        let is_wanted = layout.bytes() <= room
            && terms >= CROWDED[1].max(CROWDED[0] * layout.cells() * layout.types().len())
            && !survey.not_only_summed.contains(&slot)
            && task.bound_cells().all(|cell| cell.slot != slot)
            && layout.types().iter().all(|&ty| ty == layout.types()[0])
            && own.all(|(_, &route)| route != Route::Plain);
        room -= if is_wanted { layout.bytes() } else { 0 };
        is_wanted
    };
    (0..task.slots.len()).filter(is_shared).collect()
}

#[derive(Default)]
struct Survey {
    constants: FxHashMap<Value, Constant>,
    unrolled: FxHashMap<Value, usize>,
    /// By slot: roughly, the terms that a launch adds to it.
    terms: Vec<usize>,
    not_only_summed: FxHashSet<usize>,
}

impl Survey {
    /// Takes a block that runs `times` times, and gives the statements that it becomes.
    fn block(&mut self, block: &Block, times: usize) -> usize {
        block.stmts.iter().map(|stmt| self.stmt(stmt, times)).sum()
    }

    fn stmt(&mut self, stmt: &Stmt, times: usize) -> usize {
        match stmt.op.access() {
            Some((Component { slot, .. }, Touch::Accumulate(Reduction::Add))) => {
                self.terms[slot] = self.terms[slot].saturating_add(times);
            }
            Some((component, _)) => _ = self.not_only_summed.insert(component.slot),
            None => {}
        }
        let (Op::Loop, [body]) = (&stmt.op, &stmt.blocks[..]) else {
            return 1 + stmt.blocks.iter().map(|block| self.block(block, times)).sum::<usize>();
        };
        let never_breaks = self.constants.get(&body.yields[0]).is_some_and(|c| c.is_true());
        let limit = self.constants.get(&stmt.operands[0]).filter(|_| never_breaks);
        let passes = limit.map(|limit| limit.to_i64().max(0) as usize);
        let size = 1 + self.block(body, times.saturating_mul(passes.unwrap_or(TYPICAL_PASSES)));
        let passes = passes.filter(|passes| passes.saturating_mul(size) <= MAX_UNROLLED);
        self.unrolled.extend(passes.map(|passes| (body.params[0], passes)));
        size * passes.unwrap_or(1)
    }
}
