//! Turns loads, stores and [accumulates](super::routes) into reads and writes at byte offsets, with as few
//! trips to memory as it can.
//!
//! Adjacent loads become one vector load. A write is *held*, that is, delayed. Adjacent writes then become one
//! vector, terms for one address are added up first, and later loads need not wait. A held write is issued
//! before an access that may alias it, before a user's assert, and at the end of its block. Unless its value is
//! a constant, it is also issued before a branch or a loop, and when [`MAX_HELD`] values are waiting.
//!
//! Constants are written last. An adjoint is often read and then zeroed, and a store right after a load of the
//! same address makes a kernel three times as slow on NVIDIA's cards.
//!
//! A thread whose check has failed is no longer *live*. It writes nothing, and leaves any loop that might not
//! end. In the example, a cell has 8 bytes.
//!
//! ```text
//! a = v[i].x                a, b = read v + 8 i
//! v[i].x = 0                write x + 8 i: f(a), g(b)
//! x[i].x = f(a)        =>   write v + 8 i: 0, 0
//! b = v[i].y
//! v[i].y = 0
//! x[i].y = g(b)
//! ```

use rustc_hash::FxHashMap;

use super::{
    atomics::{GroupWriter, PlacedGroup, WriteGroup},
    capabilities::Capabilities,
    geometry::Geometry,
    location::{Location, Locator, VECTOR_BYTES, as_stored, stored_type},
    subgroup::needs_all_lanes,
};
use crate::{
    analysis::Variances,
    ir::{
        Arrangement, Block, Builder, Component, ComponentSet, Constant, Failure, GpuOp, Op,
        Reduction, Route, Space, Stmt, Task, Type, Value, ValueMap, Values,
    },
    lower::formula::{Formulas, Num},
};

/// The values that may be held at once. Each takes a register. It is a multiple of three cells.
const MAX_HELD: usize = 36;

/// Every index is within bounds, or has been clamped.
pub fn lower_accesses(task: &mut Task, geometry: &mut Geometry, device: &Capabilities) {
    let mut builder = Builder::new(task.types.clone());
    let f = &Formulas::of_integers(&mut builder);
    let mut pass = AccessLowering {
        f,
        task,
        locator: Locator::new(task),
        variances: Variances::of(task),
        map: ValueMap::default(),
        // A small launch has the registers to itself, and nothing else to hide its latency.
        most_held: if geometry.is_small() { 2 * MAX_HELD } else { MAX_HELD },
        writer: GroupWriter { f, device, geometry, lists: FxHashMap::default() },
    };
    pass.block(&task.body, true);
    let params = task.body.params.clone();
    builder.finish(task, params);
}

struct AccessLowering<'a, 'b> {
    f: &'b Formulas<'b>,
    task: &'a Task,
    locator: Locator<'a>,
    variances: Variances,
    map: ValueMap,
    most_held: usize,
    writer: GroupWriter<'a, 'b>,
}

/// What is under way in one block.
#[derive(Default)]
struct Pending<'b> {
    /// All lanes of a subgroup run the block together.
    is_converged: bool,
    /// The type of each load that stands directly in the block.
    wanted: FxHashMap<Location, Type>,
    /// The scalars that have been read since the last write. Keeping them longer would cost registers.
    fetched: FxHashMap<Location, Num<'b>>,
    held: Vec<HeldGroup<'b>>,
}

struct HeldGroup<'b> {
    group: WriteGroup<'b>,
    components: ComponentSet,
    /// Its values take no registers.
    is_constant: bool,
}

impl<'b> AccessLowering<'_, 'b> {
    /// Appends the statements of the block, and gives what it yields.
    fn block(&mut self, block: &Block, is_converged: bool) -> Values {
        let mut pending = Pending { is_converged, ..Pending::default() };
        for stmt in &block.stmts {
            if let Op::Load(component) = stmt.op {
                let location = self.locator.locate(component, stmt.indices());
                pending.wanted.insert(location, self.task.ty(stmt.result()));
            }
        }
        for stmt in &block.stmts {
            self.f.build(|b| b.source = stmt.source);
            match stmt.op {
                Op::Load(component) => self.load(&mut pending, component, stmt),
                Op::Store(component) => self.hold(&mut pending, component, None, stmt),
                Op::Gpu(GpuOp::Routed(component, how, Route::Total(number))) => {
                    self.add_to_total(component, (how, number), stmt)
                }
                Op::Gpu(GpuOp::Routed(component, how, route)) => {
                    self.hold(&mut pending, component, Some((how, route)), stmt)
                }
                _ => self.copy(&mut pending, stmt),
            }
        }
        self.release(&mut pending, |_| true);
        self.map.all(&block.yields)
    }

    fn num(&self, value: Value) -> Num<'b> {
        self.f.num(self.map.get(value))
    }

    fn offset(&self, Location { base, .. }: &Location) -> Num<'b> {
        base.offset(self.f, self.task.layout(base.slot), &self.map)
    }

    /// Appends a statement that is no access itself.
    fn copy(&mut self, pending: &mut Pending<'b>, stmt: &Stmt) {
        let is_serial = self.task.domain.is_empty();
        stmt.walk(&mut |inner| match (&inner.op, inner.op.access()) {
            // Here a user could tell that the writes ahead of a failure had been dropped.
            (Op::Assert(failure), _) if is_serial || matches!(**failure, Failure::Message(_)) => {
                self.release(pending, |_| true);
            }
            (op, Some((Component { slot, .. }, _))) => {
                self.release(pending, |held| held.group.base.slot == slot);
                op.written().inspect(|_| pending.fetched.clear());
            }
            _ => {}
        });
        if !stmt.blocks.is_empty() {
            self.release(pending, |held| !held.is_constant);
        }
        let mut lower_nested = |nested: &Block| {
            self.f.build(Builder::open);
            let yields =
                self.block(nested, pending.is_converged && self.variances.is_uniform(stmt));
            self.f.build(|b| b.close(nested.params.clone(), yields))
        };
        let blocks = stmt.blocks.iter().map(&mut lower_nested).collect();
        let (op, operands, results) =
            (stmt.op.clone(), self.map.all(&stmt.operands), stmt.results.clone());
        let mut lowered = Stmt { op, operands, blocks, results, source: stmt.source };
        if stmt.op == Op::Loop && !needs_all_lanes(&lowered, self.writer.device) {
            self.leave_unless_live(&mut lowered);
        }
        if matches!(&stmt.op, Op::Call(callee) if callee.body.reaches(|inner| inner.op == Op::Loop))
        {
            lowered = self.skipped_unless_live(lowered);
        }
        self.f.build(|b| b.push(lowered));
    }

    /// The loops of a function cannot tell whether their thread is live.
    fn skipped_unless_live(&self, mut call: Stmt) -> Stmt {
        let is_live = self.f.emit(GpuOp::IsLive, &[], Type::Bool).value;
        self.f.build(|b| {
            let (inner, source) = (b.fresh_like(&call.results), call.source);
            let results = std::mem::replace(&mut call.results, inner.clone());
            let zeros = inner
                .iter()
                .map(|&like| b.constant(Constant { ty: b.ty(like), bits: 0 }))
                .collect();
            let blocks = vec![
                Block { stmts: vec![call], yields: inner, ..Block::default() },
                Block { yields: zeros, ..Block::default() },
            ];
            Stmt { op: Op::If, operands: Values::from_slice(&[is_live]), blocks, results, source }
        })
    }

    /// A thread that is not live works with arbitrary values, and might never end its loop. A loop of a
    /// fixed length that cannot fail is left as it is, so that the driver still knows its length.
    fn leave_unless_live(&self, Stmt { operands, blocks, .. }: &mut Stmt) {
        let (f, body) = (self.f, &mut blocks[0]);
        let is_live = || f.emit(GpuOp::IsLive, &[], Type::Bool);
        if !self.locator.is_constant(operands[0]) {
            operands[0] = is_live().select(f.num(operands[0]), f.int(Type::I32, 0)).value;
        }
        let can_fail = body.any(|stmt| matches!(stmt.op, Op::Assert(_)));
        if can_fail || !self.locator.is_constant(body.yields[0]) {
            f.build(Builder::open);
            body.yields[0] = (f.num(body.yields[0]) & is_live()).value;
            body.stmts.extend(f.build(|b| b.close(Values::new(), Values::new())).stmts);
        }
    }

    fn load(&mut self, pending: &mut Pending<'b>, component: Component, stmt: &Stmt) {
        let (location, ty) =
            (self.locator.locate(component, stmt.indices()), self.task.ty(stmt.result()));
        self.settle(pending, component, &location, None);
        if !pending.fetched.contains_key(&location) {
            let (first, bytes) = self.vector_around(&pending.wanted, &location, ty);
            let (offset, read) = (self.offset(&location), Space::Slot(component.slot).at(first));
            let scalars = self.f.build(|b| {
                let results = (0..bytes / ty.size()).map(|_| b.fresh(stored_type(ty))).collect();
                b.nest(GpuOp::Read(read).into(), &[offset.value], Vec::new(), results)
            });
            for (displacement, scalar) in (first..).step_by(ty.size()).zip(scalars) {
                let location = Location { displacement, ..location.clone() };
                if pending.wanted.get(&location) == Some(&ty) {
                    pending.fetched.insert(location, self.f.num(scalar));
                }
            }
        }
        let scalar = pending.fetched[&location];
        let value = if ty == Type::Bool { scalar.cast(ty) } else { scalar };
        self.map.bind(&stmt.results, &[value.value]);
    }

    /// The displacement and the size of the widest aligned vector that holds a scalar, is safe to read,
    /// and is mostly wanted.
    fn vector_around(
        &self,
        wanted: &FxHashMap<Location, Type>,
        Location { base, displacement }: &Location,
        ty: Type,
    ) -> (i64, usize) {
        let layout = self.task.layout(base.slot);
        let vector = |bytes: usize| {
            let first = displacement - displacement.rem_euclid(bytes as i64);
            let is_wanted = |&displacement: &i64| {
                wanted.get(&Location { base: base.clone(), displacement }) == Some(&ty)
            };
            let count = (first..first + bytes as i64).step_by(ty.size()).filter(is_wanted).count();
            let is_in_cell = layout.arrangement() == Arrangement::Interleaved
                && base.stride.is_multiple_of(bytes);
            let least = if is_in_cell { bytes / 2 + 1 } else { bytes };
            (base.alignment(first) >= bytes && count * ty.size() >= least).then_some((first, bytes))
        };
        self.writer.device.access_bytes(ty).find_map(vector).unwrap_or((*displacement, ty.size()))
    }

    fn add_to_total(&self, component: Component, (how, number): (Reduction, u32), stmt: &Stmt) {
        let (f, location) = (self.f, self.locator.locate(component, stmt.indices()));
        let total =
            GpuOp::Total(Space::Slot(component.slot).at(location.displacement), how, number);
        let operands = [self.offset(&location), self.num(stmt.value())];
        f.when(f.emit(GpuOp::IsLive, &[], Type::Bool), || f.effect(total, &operands));
    }

    fn hold(
        &mut self,
        pending: &mut Pending<'b>,
        component: Component,
        accumulate: Option<(Reduction, Route)>,
        stmt: &Stmt,
    ) {
        let (location, value) =
            (self.locator.locate(component, stmt.indices()), as_stored(self.num(stmt.value())));
        self.settle(pending, component, &location, accumulate.map(|(how, _)| how));
        let (Location { base, displacement }, ty) = (location, value.ty());
        let is_own = |HeldGroup { group, .. }: &HeldGroup| {
            group.base == base && (group.accumulate, group.ty) == (accumulate, ty)
        };
        let first = displacement & -(VECTOR_BYTES as i64);
        let joins_vector = (pending.held.iter().filter(|held| is_own(held)))
            .any(|held| held.group.values.range(first..first + VECTOR_BYTES as i64).count() > 0);
        let in_registers = pending.held.iter().filter(|held| !held.is_constant);
        if in_registers.map(|held| held.group.values.len()).sum::<usize>() >= self.most_held
            && !joins_vector
        {
            self.release(pending, |held| !held.is_constant);
        }

        let number = pending.held.iter().position(is_own).unwrap_or_else(|| {
            let group = WriteGroup { base, accumulate, ty, values: Default::default() };
            pending.held.push(HeldGroup {
                group,
                components: ComponentSet::EMPTY,
                is_constant: true,
            });
            pending.held.len() - 1
        });
        let held = &mut pending.held[number];
        held.components.insert(component.index);
        held.is_constant &= self.locator.is_constant(stmt.value());
        let earlier = accumulate.zip(held.group.values.get(&displacement));
        let value =
            earlier.map_or(value, |((how, _), earlier)| earlier.binary(how.operation(), value));
        held.group.values.insert(displacement, value);
    }

    /// Makes the held writes of a slot, if one of them may have to precede an access. `how` is that of
    /// an accumulate.
    fn settle(
        &mut self,
        pending: &mut Pending<'b>,
        component: Component,
        Location { base, displacement }: &Location,
        how: Option<Reduction>,
    ) {
        let is_in_slot = |held: &HeldGroup| held.group.base.slot == component.slot;
        let conflicts = |held: &HeldGroup| {
            let HeldGroup { group, components, .. } = held;
            is_in_slot(held)
                && components.contains(component.index)
                && (how.is_none() || how != group.accumulate.map(|(how, _)| how))
                && (group.base != *base || group.values.contains_key(displacement))
        };
        if pending.held.iter().any(conflicts) {
            self.release(pending, is_in_slot);
        }
    }

    /// Makes the held writes that are `due`. Constants come last, since nothing else keeps their stores
    /// apart from the loads.
    fn release(&mut self, pending: &mut Pending<'b>, due: impl Fn(&HeldGroup) -> bool) {
        let mut released: Vec<_> = pending.held.extract_if(.., |held| due(held)).collect();
        released.sort_by_key(|held| held.is_constant);
        if released.is_empty() {
            return;
        }
        let place = |HeldGroup { group, .. }| {
            let layout = self.task.layout(group.base.slot);
            PlacedGroup { offset: group.base.offset(self.f, layout, &self.map), group, layout }
        };
        let groups = released.into_iter().map(place).collect();
        pending.fetched.clear();
        self.writer.write(groups, pending.is_converged);
    }
}
