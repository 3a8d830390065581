//! Decides how a task is spread over workgroups, and how each of its accumulates reaches memory.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    abilities::Abilities,
    rounding::{correct_rounding, split_fmas},
};
use crate::{
    codegen::{
        Names,
        lower::{lower, make_plain},
        sharing::{Sharing, sharing_of},
    },
    error::{Error, Result},
    ir::{
        Arrangement, Block, Bound, Component, Op, Reduction, Source, Stmt, Task, Touch, Type, Value,
    },
    opt::{Ranges, serialise},
};

/// The passes that a loop of unknown length is taken to make, in estimates of cost.
const TYPICAL_PASSES: u64 = 64;
/// lavapipe follows branches 80 deep, and the emitter adds a few.
const CAPPED_DEPTH: usize = 72;
/// More loop checkpoints than this go to the workspace.
const MAX_LOCAL_CHECKPOINTS: usize = 1 << 10;
/// Fewer groups run at once, where more would need a larger workspace.
const WORKSPACE_BYTES: usize = 128 << 20;
/// The most values that one print or assertion can show.
pub const MAX_SHOWN: usize = 500;

/// How a write reaches memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// No other invocation writes the element.
    Plain,
    /// The terms for one element are combined in a register, and written when all tiles are done.
    Total,
    /// Neighbouring lanes are likely to share the element, so each run of them adds once.
    Runs,
    /// Four lanes trade values, so that one instruction adds to all the components of a cell.
    Quads,
    Atomic,
}

/// Device memory with a row for each loop checkpoint, and in it eight bytes for each invocation.
pub struct Workspace {
    /// By the id of an array.
    pub first_rows: FxHashMap<u32, usize>,
    pub row_bytes: usize,
    pub bytes: usize,
}

pub struct Plan {
    /// Lowered, and serial unless its iterations can run in any order.
    pub task: Task,
    pub names: Names,
    /// By access, in program order.
    pub routes: Vec<Route>,
    /// By slot.
    pub is_written: Vec<bool>,
    /// The type of each argument that the task reads.
    pub arguments: Vec<Option<Type>>,
    pub prints: bool,
    /// A workgroup runs a tile of this many consecutive iterations.
    pub group_size: u32,
    /// Present if each workgroup runs several tiles in turn.
    pub most_groups: Option<u32>,
    pub workspace: Option<Workspace>,
    /// Roughly, the instructions of one iteration.
    pub cost: u64,
}

impl Plan {
    pub fn new(mut task: Task, names: Names, abilities: &Abilities) -> Result<Self> {
        make_plain(&mut task);
        // The order of fetching adds must be the same in a replay.
        let fetches = task.body.any(|stmt| matches!(stmt.op, Op::FetchAdd(_)));
        let sharing = sharing_of(&task).filter(|_| !fetches).unwrap_or_else(|| {
            serialise(&mut task);
            sharing_of(&task).expect("a serial task has no races")
        });
        let mut router = Router::new(&task, abilities, sharing);
        router.block(&task.body, true, 0).map_err(|(at, reason)| Error::InvalidKernel {
            kernel: names.kernel.clone(),
            at,
            reason,
        })?;
        let routes = router.routes;

        split_fmas(&mut task, abilities);
        lower(&mut task);
        correct_rounding(&mut task, abilities);

        let (mut is_written, mut arguments) = (vec![false; task.slots.len()], Vec::new());
        let mut read_argument = |number: usize, ty| {
            arguments.resize(arguments.len().max(number + 1), None);
            arguments[number] = Some(ty);
        };
        for bound in task.domain.iter().flat_map(|axis| [axis.start, axis.end]) {
            if let Bound::Argument(number) = bound {
                read_argument(number, Type::I32);
            }
        }
        task.body.walk(&mut |stmt| match stmt.op {
            Op::Argument(number) => read_argument(number, task.ty(stmt.result())),
            _ => stmt.op.written().into_iter().for_each(|to| is_written[to.slot] = true),
        });
        let cost = cost_of(&task.body, &Ranges::of(&task));
        let (mut first_rows, mut rows) = (FxHashMap::default(), 0usize);
        task.body.walk(&mut |stmt| {
            if let Op::Stash(array) | Op::Recall(array) = stmt.op
                && *first_rows.entry(array.id).or_insert(rows) == rows
            {
                rows += array.len as usize;
            }
        });
        let spilled = (rows > MAX_LOCAL_CHECKPOINTS).then_some(rows);
        let (group_size, most_groups) = shape(&task, &routes, spilled, abilities);
        let workspace = spilled.map(|rows: usize| {
            let tiles = || task.known_iterations().unwrap_or(1).div_ceil(group_size as usize);
            let groups = most_groups.map_or_else(tiles, |most| most as usize);
            let row_bytes = 8 * groups * group_size as usize;
            Workspace { first_rows, row_bytes, bytes: rows * row_bytes }
        });
        Ok(Self {
            prints: task.body.any(|stmt| matches!(stmt.op, Op::Print(_))),
            task,
            names,
            routes,
            is_written,
            arguments,
            group_size,
            most_groups,
            workspace,
            cost,
        })
    }
}

/// The size of a workgroup, and the most of them that a dispatch has if they take turns at tiles.
fn shape(
    task: &Task,
    routes: &[Route],
    workspace_rows: Option<usize>,
    abilities: &Abilities,
) -> (u32, Option<u32>) {
    if task.domain.is_empty() {
        return (1, None);
    }
    let iterations = task.known_iterations();
    // Small groups spread a small launch over more of the device. Every device allows 128.
    let is_small = iterations.is_some_and(|count| count < 1 << 16);
    let group_size = if is_small || abilities.is_software { 64 } else { 128 };
    let group_size = abilities.lanes.map_or(group_size, |lanes| lanes.max(group_size));
    let has_totals = routes.contains(&Route::Total);
    let most_groups = if has_totals || task.bound_cells().next().is_some() {
        if abilities.is_software { 256 } else { 1024 }
    } else if iterations.is_none() {
        // Enough to fill any device; starting more takes as long as a copy does.
        1 << 14
    } else {
        u32::MAX
    };
    let with_room =
        |rows: usize| (WORKSPACE_BYTES / (8 * rows * group_size as usize)).max(1) as u32;
    let most_groups = most_groups.min(workspace_rows.map_or(u32::MAX, with_room));
    let most_groups = most_groups.min(abilities.max_groups);
    let fits = iterations.is_some_and(|count| count <= most_groups as usize * group_size as usize);
    (group_size, (!fits).then_some(most_groups))
}

/// What a value depends on: a bit for each axis of the domain, and `IRREGULAR`.
type Variance = u16;
/// Memory or control flow has a say, so invocations may differ even where no axis does.
const IRREGULAR: Variance = 1 << 15;

fn variance_of(task: &Task) -> Vec<Variance> {
    let mut variance = vec![Variance::MAX; task.types.len()];
    for (axis, index) in task.body.params.iter().enumerate() {
        variance[index.index()] = 1 << axis.min(14);
    }
    task.body.walk(&mut |stmt| {
        let inherited = stmt.operands.iter().fold(0, |all, value| all | variance[value.index()]);
        match stmt.op {
            Op::Loop => variance[stmt.blocks[0].params[0].index()] = 0,
            Op::Load(_) => variance[stmt.result().index()] = inherited | IRREGULAR,
            _ if stmt.op.is_arithmetic() => variance[stmt.result().index()] = inherited,
            _ => {}
        }
    });
    variance
}

/// Whether all invocations take the same way through an `If` or a `Loop`, if they did through
/// those around it.
fn is_uniform(stmt: &Stmt, variance: &[Variance]) -> bool {
    let again = (stmt.op == Op::Loop).then(|| stmt.blocks[0].yields[0]);
    again.iter().chain(&stmt.operands[..1]).all(|value| variance[value.index()] == 0)
}

/// Chooses the routes, and finds what the device cannot run.
struct Router<'a> {
    task: &'a Task,
    abilities: &'a Abilities,
    sharing: Vec<Sharing>,
    variance: Vec<Variance>,
    /// The components to which the task does more than add.
    observed: FxHashSet<Component>,
    routes: Vec<Route>,
}

impl<'a> Router<'a> {
    fn new(task: &'a Task, abilities: &'a Abilities, sharing: Vec<Sharing>) -> Self {
        let mut observed = FxHashSet::default();
        task.body.walk(&mut |stmt| {
            let other = stmt.op.access().filter(|(_, to)| *to != Touch::Accumulate(Reduction::Add));
            observed.extend(other.map(|(component, _)| component));
        });
        Self { task, abilities, sharing, variance: variance_of(task), observed, routes: Vec::new() }
    }

    /// `is_converged` says that all the lanes of a subgroup run the block together.
    fn block(
        &mut self,
        block: &Block,
        is_converged: bool,
        depth: usize,
    ) -> Result<(), (Source, String)> {
        for stmt in &block.stmts {
            let route = stmt.op.access().map(|_| self.route(stmt, is_converged));
            self.routes.extend(route);
            if let Some(reason) = self.refusal(stmt, route, depth) {
                return Err((stmt.source, reason));
            }
            for nested in &stmt.blocks {
                self.block(nested, is_converged && is_uniform(stmt, &self.variance), depth + 1)?;
            }
        }
        Ok(())
    }

    fn route(&self, stmt: &Stmt, is_converged: bool) -> Route {
        let (Op::Accumulate(component, _), Some(last_axis)) = (&stmt.op, self.task.domain.last())
        else {
            return Route::Plain;
        };
        let (layout, ty) = (self.task.layout(component.slot), self.task.ty(stmt.value()));
        let has_small_cells = i32::try_from(layout.cells()).is_ok();
        match self.sharing[self.routes.len()] {
            Sharing::Exclusive => return Route::Plain,
            Sharing::Fixed if has_small_cells => return Route::Total,
            _ => {}
        }
        let can_trade = is_converged && has_small_cells && self.abilities.lanes.is_some();
        if !can_trade || ty.size() != 4 || self.observed.contains(component) {
            return Route::Atomic;
        }
        let along_lanes = 1 << (self.task.domain.len() - 1).min(14);
        let follows_lanes = |index: &Value| self.variance[index.index()] & along_lanes != 0;
        if !stmt.indices().iter().any(follows_lanes) && last_axis.known_len() != Some(1) {
            Route::Runs
        } else if layout.arrangement() == Arrangement::Interleaved && layout.types().len() > 1 {
            Route::Quads
        } else {
            Route::Atomic
        }
    }

    fn refusal(&self, stmt: &Stmt, route: Option<Route>, depth: usize) -> Option<String> {
        let (abilities, device) = (self.abilities, &self.abilities.name);
        let is_f64 = |&value: &Value| self.task.ty(value) == Type::F64;
        if abilities.f64.is_none() && stmt.operands.iter().chain(&stmt.results).any(is_f64) {
            return Some(format!("{device} has no `f64`; use `f32`, or another device"));
        }
        let is_narrow = |(component, _)| self.task.component_type(component).size() < 4;
        if !abilities.has_narrow_storage && stmt.op.access().is_some_and(is_narrow) {
            return Some(format!("{device} cannot store 8 or 16 bits; use a plain field"));
        }
        if let Op::Accumulate(_, how) = stmt.op
            && let ty @ (Type::I64 | Type::F64) = self.task.ty(stmt.value())
            && route != Some(Route::Plain)
            && !abilities.has_64_bit_atomics
            && !(ty == Type::F64 && how == Reduction::Add && abilities.floats(ty).adds_atomically)
        {
            return Some(format!(
                "iterations accumulate into the same `{ty}`, and {device} has no 64-bit atomics; \
                 use a 32-bit field, or another device"
            ));
        }
        if abilities.caps_control_flow && depth > CAPPED_DEPTH {
            return Some(format!("{device} nests at most {CAPPED_DEPTH} branches and loops"));
        }
        let shows = matches!(stmt.op, Op::Print(_) | Op::Assert(_));
        (shows && stmt.operands.len() > MAX_SHOWN)
            .then(|| format!("on Vulkan, a message shows fewer than {MAX_SHOWN} values"))
    }
}

fn cost_of(block: &Block, ranges: &Ranges) -> u64 {
    let cost = |stmt: &Stmt| {
        let nested = stmt.blocks.iter().map(|nested| cost_of(nested, ranges));
        let nested = nested.fold(1, u64::saturating_add);
        match stmt.op {
            Op::Const(_) | Op::Argument(_) => 0,
            Op::Loop => {
                let passes = ranges.get(stmt.operands[0]).single().filter(|&n| n < i32::MAX.into());
                nested.saturating_mul(passes.map_or(TYPICAL_PASSES, |passes| passes.max(0) as u64))
            }
            _ if stmt.op.access().is_some() => 8,
            _ => nested,
        }
    };
    block.stmts.iter().map(cost).fold(1, u64::saturating_add)
}
