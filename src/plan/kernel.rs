//! A kernel is recorded once, and bound to storages for each set of fields that it is given.

use std::{
    cell::{OnceCell, RefCell},
    rc::Rc,
};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::step::{Components, Step};
use crate::{
    dsl::{self, Draft, Given, KEY_ARGUMENTS, SlotSource},
    error::{Error, Result},
    fields::{FieldRef, Registry, StorageId},
    ir::{
        Component, ComponentSet, Extent, MAX_RANK, Op, Source, StructureOp, Task, Value, Values,
        rewrite,
    },
    structure::BoundTask,
};

/// A kernel without the types of its parameters.
pub struct Recorded {
    pub name: Rc<str>,
    pub draft: Draft,
    /// It draws random numbers, and so needs their key.
    pub is_random: bool,
    bindings: RefCell<Bindings>,
    without_captures: OnceCell<Rc<Recorded>>,
    scalars_used: OnceCell<Vec<usize>>,
}

#[derive(Default)]
struct Bindings {
    /// The registry's, when the storages were last found alive.
    generation: u64,
    by_fields: FxHashMap<SmallVec<[Given; 4]>, Rc<BoundKernel>>,
}

pub struct BoundKernel {
    storages: Vec<StorageId>,
    pub steps: Vec<Rc<Step>>,
    /// The writes that folding has removed.
    pub folded: Components,
}

impl Recorded {
    pub fn new(name: &str, draft: Draft) -> Result<Self> {
        if let Some(at) = dsl::first_nonlinear_rule(&draft.task) {
            let reason = "the tangent of a custom rule must be linear in the change of the input: \
                          a sum of such changes, each times a factor that depends on none";
            return Err(Error::InvalidKernel { kernel: name.into(), at, reason: reason.into() });
        }
        Ok(Self::of(name.into(), draft))
    }

    fn of(name: Rc<str>, draft: Draft) -> Self {
        let (bindings, without_captures, scalars_used) = Default::default();
        let is_random =
            draft.task.body.any(|stmt| matches!(stmt.op, Op::Argument(..KEY_ARGUMENTS)));
        Self { name, draft, is_random, bindings, without_captures, scalars_used }
    }

    /// The same kernel, with slot `k` as field argument `k`.
    pub fn without_captures(self: &Rc<Self>) -> Rc<Self> {
        let slots = (0..).zip(&self.draft.slots).map(|(k, &(_, at))| (SlotSource::Argument(k), at));
        if slots.clone().eq(self.draft.slots.iter().copied()) {
            return self.clone();
        }
        let new = || {
            Self::of(
                self.name.clone(),
                Draft { task: self.draft.task.clone(), slots: slots.collect() },
            )
        };
        self.without_captures.get_or_init(|| new().into()).clone()
    }

    /// By slot: one more than the last component that the kernel names.
    pub fn scalars_used(&self) -> &[usize] {
        self.scalars_used.get_or_init(|| {
            let mut counts = vec![1; self.draft.slots.len()];
            self.draft.task.body.walk(&mut |stmt| {
                let component = match stmt.op {
                    Op::Structure(component, _) => Some(component),
                    _ => stmt.op.access().map(|(component, _)| component),
                };
                if let Some(Component { slot, index }) = component {
                    counts[slot] = counts[slot].max(index + 1);
                }
            });
            counts
        })
    }

    #[inline]
    pub fn bind(
        &self,
        registry: &mut Registry,
        given: &[Given],
        at: Source,
    ) -> Result<Rc<BoundKernel>> {
        let known = match &*self.bindings.borrow() {
            known if known.generation != registry.generation() => None,
            known => known.by_fields.get(given).cloned(),
        };
        known.map_or_else(|| self.bind_anew(registry, given, at), Ok)
    }

    fn bind_anew(
        &self,
        registry: &mut Registry,
        given: &[Given],
        at: Source,
    ) -> Result<Rc<BoundKernel>> {
        // All editions of a storage share one binding.
        if given.iter().any(|given| given.field().edition != 0) {
            let mut plain = SmallVec::<[Given; 4]>::from_slice(given);
            for field in plain.iter_mut().map(Given::field_mut) {
                registry.layout(*field, at).map_err(|error| error.in_kernel(&self.name))?;
                field.edition = 0;
            }
            return self.bind(registry, &plain, at);
        }
        let Bindings { generation, by_fields } = &mut *self.bindings.borrow_mut();
        if std::mem::replace(generation, registry.generation()) != registry.generation() {
            let is_valid = self.draft.slots.iter().all(|(source, _)| match *source {
                SlotSource::Captured(field) => registry.is_valid(field),
                SlotSource::Argument(_) => true,
            });
            let is_live = |&storage: &StorageId| registry.is_live(storage);
            by_fields.retain(|_, bound| is_valid && bound.storages.iter().all(is_live));
        }
        if let Some(bound) = by_fields.get(given) {
            return Ok(bound.clone());
        }
        let mut binder = Binder {
            registry,
            kernel: &self.name,
            task: self.draft.task.clone(),
            storages: Vec::new(),
        };
        binder.bind(&self.draft, given, at).map_err(|error| error.in_kernel(&self.name))?;
        let Binder { task, storages, .. } = binder;
        let mut folded = Components::default();
        task.body.walk(&mut |stmt| {
            if let Some(written) = stmt.op.written() {
                folded.entry(storages[written.slot]).or_default().insert(written.index);
            }
        });
        let steps =
            Step::all_of(&self.name, BoundTask { task, storages: storages.clone() }, registry)?;
        for (storage, &writes) in
            steps.iter().flat_map(|step| step.storages.iter().zip(&step.writes))
        {
            folded.entry(*storage).and_modify(|set| *set = set.without(writes));
        }
        folded.retain(|_, set| *set != ComponentSet::EMPTY);
        let bound = Rc::new(BoundKernel { storages, steps, folded });
        by_fields.insert(given.into(), bound.clone());
        Ok(bound)
    }
}

/// Gives a draft one slot for each storage, however many of its fields lie there.
struct Binder<'a> {
    registry: &'a Registry,
    kernel: &'a str,
    task: Task,
    storages: Vec<StorageId>,
}

impl Binder<'_> {
    fn first_component(&mut self, field: FieldRef, at: Source) -> Result<Component> {
        let layout = self.registry.layout(field, at)?;
        let slot =
            self.storages.iter().position(|&known| known == field.storage).unwrap_or_else(|| {
                self.storages.push(field.storage);
                self.task.add_slot(layout.clone())
            });
        if self.registry.has_sole_stores(field.storage) {
            self.task.slots[slot].sole_stores = ComponentSet::ALL;
        }
        Ok(Component { slot, index: field.first })
    }

    fn bind(&mut self, draft: &Draft, given: &[Given], launch: Source) -> Result<()> {
        let (mut arguments, mut stand_ins) = (Vec::new(), FxHashMap::default());
        for &given in given {
            match given {
                Given::Field(field) => arguments.push(field),
                Given::Scalar(number, field) => {
                    stand_ins.insert(number, self.first_component(field, launch)?);
                }
            }
        }
        let firsts = draft.slots.iter().map(|&(source, at)| match source {
            SlotSource::Captured(field) => self.first_component(field, at),
            SlotSource::Argument(number) => self.first_component(arguments[number], launch),
        });
        let firsts = firsts.collect::<Result<Vec<_>>>()?;
        let layouts: Vec<_> = self.task.slots.iter().map(|slot| slot.layout.clone()).collect();
        let extent =
            |slot: usize, axis: usize| layouts[firsts[slot].slot].axes().get(axis).copied();
        let absent = absent_indices(&self.task, |slot, axis| extent(slot, axis).is_none());
        let registry = self.registry;
        let list_of = |&storage: &StorageId| registry.node(storage)?.list();
        let is_list: Vec<_> = self.storages.iter().map(|s| list_of(s).is_some()).collect();

        let mut mismatch = None;
        rewrite(&mut self.task, |builder, mut stmt| {
            if let Op::Edge { slot, axis, upper } = stmt.op {
                let range = extent(slot, axis).unwrap_or(Extent { start: 0, len: 1 }).coordinates();
                return Values::from_slice(&[builder.int(if upper {
                    range.end
                } else {
                    range.start
                })]);
            }
            if let Some(component) = stmt.op.component_mut() {
                let first = firsts[component.slot];
                *component = Component { slot: first.slot, index: first.index + component.index };
            } else if let Op::Argument(number) = stmt.op
                && let Some(&cell) = stand_ins.get(&number)
            {
                (stmt.op, stmt.source) = (Op::Load(cell), launch);
            }
            if let Some(&mut component) = stmt.op.component_mut() {
                let names_list = match stmt.op {
                    Op::Structure(_, StructureOp::Length | StructureOp::Append)
                        if !is_list[component.slot] =>
                    {
                        return builder.push(stmt);
                    }
                    Op::Structure(
                        _,
                        StructureOp::Length | StructureOp::Append | StructureOp::Deactivate,
                    ) => is_list[component.slot],
                    _ => false,
                };
                let rank = layouts[component.slot].axes().len() - usize::from(names_list);
                let mut count = stmt.indices().len();
                // A `Cell` has an index for every axis that a field could have.
                let is_cell = count == MAX_RANK;
                while is_cell && count > 0 && absent.contains(&stmt.operands[count - 1]) {
                    count -= 1;
                    stmt.operands.remove(count);
                }
                if count != rank {
                    mismatch.get_or_insert((component, names_list, rank, count, stmt.source));
                }
            }
            builder.push(stmt)
        });
        mismatch.map_or(Ok(()), |(component, names_list, rank, count, at)| {
            let name = self.registry.name(self.storages[component.slot], component.index);
            let reason = match names_list {
                true => format!("a list of field `{name}` is named by {rank} indices, not {count}"),
                false => {
                    format!("field `{name}` has {rank} axes, but is used with {count} indices")
                }
            };
            Err(Error::InvalidKernel { kernel: self.kernel.into(), at, reason })
        })
    }
}

/// The indices of `parallel_over` along the axes that its field does not have.
fn absent_indices(task: &Task, is_absent: impl Fn(usize, usize) -> bool) -> FxHashSet<Value> {
    let mut absent = FxHashSet::default();
    task.body.walk(&mut |stmt| match stmt.op {
        Op::Edge { slot, axis, .. } if is_absent(slot, axis) => drop(absent.insert(stmt.result())),
        Op::Parallel => {
            let axes = stmt.operands.chunks(2).zip(&stmt.blocks[0].params);
            let found: Values =
                axes.filter(|(ends, _)| absent.contains(&ends[1])).map(|(_, &i)| i).collect();
            absent.extend(found);
        }
        _ => {}
    });
    absent
}
