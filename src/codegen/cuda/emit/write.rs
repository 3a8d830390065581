//! Stores and accumulates. They are held back as long as that cannot be noticed, so that the loads
//! after them need not wait, neighbours become one vector, and lanes compare addresses once.

use std::collections::BTreeMap;

use inkwell::{IntPredicate::*, values::InstructionOpcode::*};

use super::{
    address::{Address, Root, VECTOR_BYTES},
    gpu::{Gpu, Space},
    task::Function,
    warp::{Runs, Terms},
};
use crate::{
    codegen::{
        cuda::{
            plan::{Plan, Route},
            target::Target,
        },
        llvm::{Local, Val},
    },
    ir::{Arrangement, Binary, Component, ComponentSet, Op, Reduction, Stmt, Type},
};

/// The values that may wait at once. Each takes a register. It is a multiple of three cells.
const MAX_WAITING: usize = 36;

pub struct Writes<'ctx> {
    waiting: Vec<Group<'ctx>>,
    /// By the statement that they stand for.
    totals: Vec<(*const Stmt, Total<'ctx>)>,
    /// The block's copy of each shared slot.
    copies: BTreeMap<usize, Val<'ctx>>,
}

/// Writes of one kind around one root.
struct Group<'ctx> {
    root: Root<'ctx>,
    /// `None` for stores.
    how: Option<Reduction>,
    ty: Type,
    components: ComponentSet,
    values: Terms<'ctx>,
}

/// A thread's part of a sum whose element is the same throughout the launch.
#[derive(Clone, Copy)]
struct Total<'ctx> {
    component: Component,
    how: Reduction,
    value: Local<'ctx>,
    /// In bytes; negative until there is a term, since till then the index is unchecked.
    offset: Local<'ctx>,
}

impl<'ctx> Writes<'ctx> {
    pub fn new(g: &Gpu<'_, 'ctx>, plan: &Plan) -> Self {
        let copy = |&slot: &usize| (slot, g.shared_memory(plan.task.layout(slot).bytes()));
        let mut totals = Vec::new();
        plan.task.body.walk(&mut |stmt| {
            if let Op::Accumulate(component, how) = stmt.op
                && plan.routes[&component] == Route::Total
            {
                let identity = g.identity(how, plan.task.component_type(component));
                let (value, offset) = (g.local_from(identity), g.local_from(g.i64(-1)));
                totals.push((std::ptr::from_ref(stmt), Total { component, how, value, offset }));
            }
        });
        Self { waiting: Vec::new(), totals, copies: plan.shared_slots.iter().map(copy).collect() }
    }
}

impl<'ctx> Function<'_, 'ctx> {
    pub fn store(&mut self, component: Component, stmt: &Stmt) {
        self.hold(component, stmt, None, self.value(stmt.value()));
    }

    pub fn accumulate(&mut self, component: Component, how: Reduction, stmt: &Stmt) {
        let (g, ty) = (self.g, self.plan.task.component_type(component));
        let term = self.value(stmt.value());
        let total = self.writes.totals.iter().find(|(of, _)| std::ptr::eq(*of, stmt));
        if let Some(&(_, total)) = total {
            let Address { root, displacement } = self.address(component, stmt.indices());
            g.set(total.offset, g.op(Add, self.offset_of(&root), g.i64(displacement)));
            g.set(total.value, g.binary(how.operation(), ty, g.get(total.value), term));
        } else if self.plan.routes[&component] == Route::Plain {
            let old = self.load(component, stmt.indices());
            self.hold(component, stmt, None, g.binary(how.operation(), ty, old, term));
        } else {
            self.hold(component, stmt, Some(how), term);
        }
    }

    /// The task is serial.
    pub fn fetch_add(&mut self, component: Component, stmt: &Stmt) -> Val<'ctx> {
        let (old, term) = (self.load(component, stmt.indices()), self.value(stmt.value()));
        let sum = self.g.binary(Binary::Add, self.plan.task.component_type(component), old, term);
        self.hold(component, stmt, None, sum);
        old
    }

    fn hold(
        &mut self,
        component: Component,
        stmt: &Stmt,
        how: Option<Reduction>,
        value: Val<'ctx>,
    ) {
        let (g, ty) = (self.g, self.plan.task.component_type(component));
        let address = self.address(component, stmt.indices());
        self.settle(component, &address, how);
        let Address { root, displacement } = address;
        let is_own = |group: &Group<'ctx>| group.root == root && (group.how, group.ty) == (how, ty);
        let vector = |at: i64| at.div_euclid(VECTOR_BYTES as i64);
        let joins_vector = (self.writes.waiting.iter().filter(|group| is_own(group)))
            .any(|group| group.values.keys().any(|&at| vector(at) == vector(displacement)));
        let waiting: usize = self.writes.waiting.iter().map(|group| group.values.len()).sum();
        // A small task has the registers to itself, and nothing else to hide its latency.
        let room = if self.plan.is_small() { 2 * MAX_WAITING } else { MAX_WAITING };
        if waiting >= room && !joins_vector {
            self.flush();
        }

        let groups = &mut self.writes.waiting;
        let number = groups.iter().position(is_own).unwrap_or_else(|| {
            let (components, values) = Default::default();
            groups.push(Group { root, how, ty, components, values });
            groups.len() - 1
        });
        let group = &mut groups[number];
        group.components.insert(component.index);
        let value = match (how, group.values.get(&displacement)) {
            (Some(how), Some(&earlier)) => g.binary(how.operation(), ty, earlier, value),
            _ => value,
        };
        group.values.insert(displacement, value);
    }

    /// Does the writes that wait, if one might have to precede an access. `how` is that of an atomic.
    pub fn settle(
        &mut self,
        component: Component,
        address: &Address<'ctx>,
        how: Option<Reduction>,
    ) {
        let conflicts = |group: &Group<'ctx>| {
            group.root.slot == component.slot
                && group.components.contains(component.index)
                && (how.is_none() || how != group.how)
                && (group.root != address.root || group.values.contains_key(&address.displacement))
        };
        if self.writes.waiting.iter().any(conflicts) {
            self.flush();
        }
    }

    /// Does all the writes that wait.
    pub fn flush(&mut self) {
        for mut group in std::mem::take(&mut self.writes.waiting) {
            let (g, offset) = (self.g, self.offset_of(&group.root));
            let mut terms = std::mem::take(&mut group.values);
            let write = |terms: &Terms<'ctx>| self.write_group(&group, offset, terms);
            let Root { slot, stride, ref bases } = group.root;
            // Lanes differ in the innermost index, and so in every address that has it.
            let innermost = self.plan.task.body.params.last().map(|&index| self.value(index));
            let can_repeat = !bases.contains(&innermost);
            let is_stencil = matches!(bases.last(), Some(Some(_)))
                && terms.keys().any(|at| terms.contains_key(&(at - stride as i64)));
            let Some(how) = group.how.filter(|_| can_repeat || is_stencil) else {
                write(&terms);
                continue;
            };
            let mut runs = Runs::new(g, self.key(slot, offset), how, group.ty);
            if can_repeat {
                runs.gather(&mut terms);
            }
            let common = is_stencil.then(|| runs.hand_on(&mut terms, stride as i64));
            for (terms, is_due) in [(terms, runs.is_first)].into_iter().chain(common) {
                g.when(is_due, || write(&terms));
            }
        }
    }

    /// An integer that is as distinct as the offsets into a slot are.
    fn key(&self, slot: usize, offset: Val<'ctx>) -> Val<'ctx> {
        let is_small = self.plan.task.layout(slot).bytes() <= u32::MAX as usize;
        if is_small { self.g.cast(offset, Type::I64, Type::I32) } else { offset }
    }

    /// Where the writes to a slot go.
    fn destination(&self, slot: usize) -> (Space, Val<'ctx>) {
        let copy = self.writes.copies.get(&slot);
        copy.map_or((Space::Global, self.buffers[slot]), |&copy| (Space::Shared, copy))
    }

    fn write_group(&self, group: &Group<'ctx>, offset: Val<'ctx>, values: &Terms<'ctx>) {
        let (g, Group { root, how, ty, .. }) = (self.g, group);
        let (space, buffer) = self.destination(root.slot);
        let has_vectors = how.is_none_or(|how| {
            (how, *ty, space, g.target)
                == (Reduction::Add, Type::F32, Space::Global, Target::Hopper)
        });
        let layout = self.plan.task.layout(root.slot);
        let last = layout.types().len() - 1;
        let is_padding = |at: i64| {
            layout.arrangement() == Arrangement::Interleaved
                && at.rem_euclid(root.stride as i64) as usize
                    >= layout.offset(last) + layout.types()[last].size()
        };
        let scalar = |at: i64| {
            let value = values.get(&at).map(|&value| g.stored(value, *ty));
            value.or_else(|| is_padding(at).then(|| g.memory_type(*ty).const_zero()))
        };
        let mut next = i64::MIN;
        for &at in values.keys() {
            if at < next {
                continue;
            }
            let piece = |bytes: usize| {
                let scalars = (0..bytes as i64).step_by(ty.size()).map(|k| scalar(at + k));
                let fits = has_vectors && bytes >= ty.size() && self.alignment(root, at) >= bytes;
                (fits || bytes == ty.size()).then(|| scalars.collect::<Option<Vec<_>>>())?
            };
            let scalars =
                [16, 8, 4, 2, 1].into_iter().find_map(piece).expect("one scalar is a piece");
            let (address, bytes) =
                (g.offset_by(g.offset(buffer, offset), at), scalars.len() * ty.size());
            match (how, &scalars[..]) {
                (Some(how), _) => g.reduce_into((space, address), (*how, *ty), &scalars),
                (None, &[single]) => g.store(address, single, bytes),
                (None, _) => g.store(address, g.pack(&scalars), bytes),
            }
            next = at + bytes as i64;
        }
    }

    /// Calls `visit` with the type and the two addresses of each scalar of the shared slots.
    fn for_each_shared(&self, visit: impl Fn(Type, Val<'ctx>, Val<'ctx>)) {
        let g = self.g;
        for (&slot, &copy) in &self.writes.copies {
            let layout = self.plan.task.layout(slot);
            let ty = layout.types()[0];
            let scalars = g.i32((layout.bytes() / ty.size()) as i64);
            g.count(g.register("tid.x"), scalars, g.register("ntid.x"), |number| {
                let [own, common] =
                    [copy, self.buffers[slot]].map(|start| g.element(start, number, ty.size()));
                visit(ty, own, common);
            });
        }
    }

    pub fn clear_copies(&self) {
        let g = self.g;
        self.for_each_shared(|ty, own, _| g.store(own, g.scalar_type(ty).const_zero(), ty.size()));
        if !self.writes.copies.is_empty() {
            g.block_barrier();
        }
    }

    /// Adds the thread's totals and the block's copies to memory. All threads come here.
    pub fn finish_sums(&self) {
        let g = self.g;
        if !self.writes.totals.is_empty() {
            g.instruction("bar.warp.sync -1;", &[]);
        }
        for &(_, Total { component, how, value, offset }) in &self.writes.totals {
            let (ty, offset) = (self.plan.task.component_type(component), g.get(offset));
            let (space, buffer) = self.destination(component.slot);
            g.when(g.compare(SGE, offset, g.i64(0)), || {
                let mut runs = Runs::new(g, g.i32(0), how, ty);
                let mut sum = Terms::from([(0, g.get(value))]);
                runs.gather(&mut sum);
                g.when(runs.is_first, || {
                    g.reduce_into((space, g.offset(buffer, offset)), (how, ty), &[sum[&0]]);
                });
            });
        }
        if !self.writes.copies.is_empty() {
            g.block_barrier();
        }
        self.for_each_shared(|ty, own, common| {
            let sum = g.load(g.scalar_type(ty), own, ty.size());
            g.when(g.cast(sum, ty, Type::Bool), || {
                g.reduce_into((Space::Global, common), (Reduction::Add, ty), &[sum]);
            });
        });
    }
}

impl<'ctx> Gpu<'_, 'ctx> {
    /// Combines adjacent scalars with memory, each indivisibly.
    fn reduce_into(
        &self,
        (space, address): (Space, Val<'ctx>),
        (how, ty): (Reduction, Type),
        values: &[Val<'ctx>],
    ) {
        let operation = match (how, ty) {
            (Reduction::Min | Reduction::Max, Type::F32 | Type::F64) => {
                // The card has no such instruction; LLVM makes a loop of it.
                self.atomic(how, ty, address, values[0]);
                return;
            }
            (Reduction::Add, _) => "add",
            (Reduction::Min, _) => "min",
            (Reduction::Max, _) => "max",
            (Reduction::And, _) => "and",
            (Reduction::Or, _) => "or",
        };
        let suffix = match ty {
            _ if matches!(how, Reduction::And | Reduction::Or) => "b32",
            Type::F32 => "f32",
            Type::F64 => "f64",
            Type::I32 => "s32",
            Type::I64 if how == Reduction::Add => "u64",
            Type::I64 => "s64",
            _ => "u32",
        };
        let space = if space == Space::Shared { "shared" } else { "global" };
        let operands = match values.len() {
            1 => format!("{suffix} [$0], $1"),
            2 => format!("v2.{suffix} [$0], {{$1, $2}}"),
            _ => format!("v4.{suffix} [$0], {{$1, $2, $3, $4}}"),
        };
        let text = format!("red.{space}.{operation}.{operands};");
        self.instruction(&text, &[&[address], values].concat());
    }
}
