//! What the passes that split helper tasks off a task build them with.
//!
//! A helper has the slots of its task, under the same numbers. The slots that such a pass adds are
//! temporaries: they start with arbitrary contents, and last for one launch.

use std::sync::Arc;

use smallvec::SmallVec;

use super::formula::{Formulas, Num};
use crate::{
    analysis::Written,
    ir::{
        Arrangement, Axis, Block, Bound, Builder, Component, ComponentSet, Extent, Layout, Op,
        Source, Task, Type, Value, Values,
    },
    opt::{remove_variables, simplify_integers},
};

pub struct Helper {
    pub task: Task,
    /// If present, it gives the task's arguments. Otherwise those are the launch's own.
    pub reach: Option<Reach>,
    /// The slot in which it has completed a [`Room`](super::Room), which the host must look at before
    /// the next task runs.
    pub demand: Option<usize>,
}

impl From<Task> for Helper {
    fn from(task: Task) -> Self {
        Self { task, reach: None, demand: None }
    }
}

/// The cells of a slot that a launch can reach, as its arguments decide.
#[derive(Clone)]
pub struct Reach {
    cells: Arc<Written>,
    layout: Arc<Layout>,
}

impl Reach {
    /// A domain that covers the cells, and `Self` if its bounds are arguments.
    pub(super) fn of(task: &Task, slot: usize) -> (Vec<Axis>, Option<Self>) {
        let cells = Written::or_read(task, slot).into();
        let this = Self { cells, layout: task.layout(slot).clone() };
        let fixed = (!this.cells.varies()).then(|| this.arguments(&[]));
        let bound =
            |k| fixed.as_ref().map_or(Bound::Argument(k), |ends| Bound::Const(ends[k] as i32));
        let axes = 0..this.layout.axes().len();
        let domain = axes.map(|k| Axis { start: bound(2 * k), end: bound(2 * k + 1) }).collect();
        (domain, fixed.is_none().then_some(this))
    }

    /// The start and the end of each axis, given the arguments of the launch.
    pub fn arguments(&self, of_launch: &[u64]) -> SmallVec<[u64; 8]> {
        let axes = self.cells.evaluate(of_launch).into_iter().zip(self.layout.axes());
        let ends = axes.flat_map(|([first, last], extent)| {
            let all = extent.coordinates();
            [first, last + 1].map(|end| end.clamp(all.start.into(), all.end.into()) as i32)
        });
        ends.map(|end| u64::from(end as u32)).collect()
    }
}

/// One component of a slot, for formulas.
#[derive(Clone, Copy)]
pub(super) struct Array {
    pub component: Component,
    pub ty: Type,
}

impl Array {
    pub fn of(task: &Task, component: Component) -> Self {
        Self { component, ty: task.component_type(component) }
    }

    /// The components of a new temporary. No two iterations may store to one of its elements.
    pub fn temporaries<const N: usize>(
        task: &mut Task,
        axes: Vec<Extent>,
        types: [Type; N],
    ) -> [Self; N] {
        let slot = task.add_slot(Layout::new(axes, types.into(), Arrangement::Interleaved).into());
        task.slots[slot].sole_stores = ComponentSet::ALL;
        std::array::from_fn(|index| Self::of(task, Component { slot, index }))
    }

    pub fn temporary(task: &mut Task, shape: &[usize], ty: Type) -> Self {
        Self::temporaries(task, extents(shape), [ty])[0]
    }

    pub fn at<'b>(self, f: &'b Formulas<'b>, indices: &[Num]) -> Num<'b> {
        f.emit(Op::Load(self.component), indices, self.ty)
    }

    pub fn set<'b>(self, f: &Formulas, indices: &[Num<'b>], value: Num<'b>) {
        f.effect(Op::Store(self.component), &[indices, &[value]].concat());
    }

    /// Adds to an element that the iteration has to itself, and gives what that held.
    pub fn advance<'b>(self, f: &'b Formulas<'b>, indices: &[Num<'b>], by: Num<'b>) -> Num<'b> {
        let old = self.at(f, indices);
        self.set(f, indices, old + by);
        old
    }
}

pub(super) fn extents(shape: &[usize]) -> Vec<Extent> {
    shape.iter().map(|&len| Extent { start: 0, len }).collect()
}

/// A task with the slots of `like`, which runs `body` for each index of `domain`.
pub(super) fn helper_task(
    like: &Task,
    domain: Vec<Axis>,
    source: Source,
    body: impl for<'b> FnOnce(&'b Formulas<'b>, &[Num<'b>]),
) -> Task {
    let mut task = Task { domain, slots: like.slots.clone(), ..Task::default() };
    let mut builder = Builder::new(Vec::new());
    builder.source = source;
    let params: Values = task.domain.iter().map(|_| builder.fresh(Type::I32)).collect();
    let f = &Formulas::of_integers(&mut builder);
    body(f, &nums(f, &params));
    builder.finish(&mut task, params);
    remove_variables(&mut task);
    simplify_integers(&mut task);
    task
}

pub(super) fn nums<'b>(f: &'b Formulas<'b>, values: &[Value]) -> Vec<Num<'b>> {
    values.iter().map(|&value| f.num(value)).collect()
}

/// A serial loop over `first` and the next numbers, `count` in all.
pub(super) fn for_each<'b>(
    f: &'b Formulas<'b>,
    [first, count]: [Num<'b>; 2],
    body: impl FnOnce(Num<'b>),
) {
    let params = f.build(|b| b.open_loop(&[]));
    body(first + f.num(params[0]));
    f.build(|b| b.close_loop(count.value, &[], params, &[]));
}

/// The line of the first statement that passes the test.
pub(super) fn first_source(block: &Block, test: impl Fn(&Op) -> bool) -> Option<Source> {
    let mut first = None;
    block.walk(&mut |stmt| first = first.or(test(&stmt.op).then_some(stmt.source)));
    first
}
