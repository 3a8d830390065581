//! Emits the way from the position of a cell to its indices in a buffer.

use super::BoundTask;
use crate::{
    fields::{Digit, Node, Part, Placement, Registry, StorageId},
    ir::{Binary, Block, Builder, Component, ComponentSet, Op, Source, Task, Value, Values},
    opt::clean_up,
};

/// A task that is being written in terms of buffers.
pub struct Addresses<'a> {
    pub b: Builder,
    pub registry: &'a Registry,
    /// Its body and its types are with the builder.
    pub bound: BoundTask,
    pub own: Option<OwnCell>,
}

/// The cell that an iteration visits, which needs no looking up.
#[derive(Clone)]
pub struct OwnCell {
    pub placement: Placement,
    pub indices: Values,
    pub position: Values,
    /// The position of its block, if it lies in a pool.
    pub origin: Values,
}

impl<'a> Addresses<'a> {
    /// A task that keeps up the structure. No two of its iterations store to one element.
    pub fn upkeep(
        registry: &'a Registry,
        at: Source,
        build: impl FnOnce(&mut Self) -> Values,
    ) -> BoundTask {
        let (mut this, _) = Self::reopen(BoundTask::default(), registry);
        this.b.source = at;
        let params = build(&mut this);
        this.bound.task.slots.iter_mut().for_each(|slot| slot.sole_stores = ComponentSet::ALL);
        this.finish(params)
    }

    /// Starts a new body for a task, and gives the old one.
    pub fn reopen(mut bound: BoundTask, registry: &'a Registry) -> (Self, Block) {
        let b = Builder::new(std::mem::take(&mut bound.task.types));
        let body = std::mem::take(&mut bound.task.body);
        (Self { b, registry, bound, own: None }, body)
    }

    /// Values keep their numbers.
    pub fn close(mut self, params: Values) -> BoundTask {
        self.b.finish(&mut self.bound.task, params);
        self.bound
    }

    pub fn finish(self, params: Values) -> BoundTask {
        let mut bound = self.close(params);
        clean_up(&mut bound.task);
        bound
    }

    pub fn task(&self) -> &Task {
        &self.bound.task
    }

    pub fn component(&mut self, storage: StorageId, index: usize) -> Component {
        let BoundTask { task, storages } = &mut self.bound;
        let slot = storages.iter().position(|&known| known == storage).unwrap_or_else(|| {
            storages.push(storage);
            task.add_slot(self.registry.buffer_layout(storage))
        });
        Component { slot, index }
    }

    pub fn load(&mut self, storage: StorageId, index: usize, indices: &[Value]) -> Value {
        let component = self.component(storage, index);
        self.b.load(component, indices, self.task().component_type(component))
    }

    pub fn store(&mut self, storage: StorageId, index: usize, indices: &[Value], value: Value) {
        let component = self.component(storage, index);
        self.b.write(Op::Store(component), indices, value);
    }

    pub fn when(&mut self, condition: Value, then: impl FnOnce(&mut Self)) {
        self.b.open();
        then(self);
        let then = self.b.close(Values::new(), Values::new());
        self.b.branch(condition, then, Block::default());
    }

    /// The position of the cell of `ancestor` that holds the cell of `node` at `position`.
    pub fn coarsen(&mut self, node: &Node, position: &[Value], ancestor: &Node) -> Values {
        let spans = node.cells_per(ancestor);
        if let Some(own) = &self.own
            && own.placement.pool.as_ref() == Some(ancestor)
            && own.position[..] == *position
            && own.placement.node.cells_per(ancestor) == spans
        {
            return own.origin.clone();
        }
        let axes = position.iter().zip(spans).take(ancestor.shape.len());
        axes.map(|(&at, span)| quotient(&mut self.b, at, span)).collect()
    }

    /// The block of the cell of `pointer` at `position`; zero if it has none.
    pub fn block(&mut self, pointer: &Node, position: &[Value]) -> Value {
        if let Some(own) = &self.own
            && own.placement.pool.as_ref() == Some(pointer)
            && own.origin[..] == *position
        {
            return own.indices[0];
        }
        let entry = self.locate(&Placement::entries(pointer), position);
        self.load(pointer.part(Part::Table), 0, &entry)
    }

    pub fn locate(&mut self, placement: &Placement, position: &[Value]) -> Values {
        let block = placement.pool.as_ref().map(|pointer| {
            let origin = self.coarsen(&placement.node, position, pointer);
            self.block(pointer, &origin)
        });
        self.within(placement, block, position)
    }

    /// The indices of a cell whose block is known.
    pub fn within(
        &mut self,
        placement: &Placement,
        block: Option<Value>,
        position: &[Value],
    ) -> Values {
        let mut indices = Values::from_iter(block);
        match &self.own {
            Some(own)
                if own.position[..] == *position && own.placement.groups == placement.groups =>
            {
                indices
                    .extend_from_slice(&own.indices[own.indices.len() - placement.groups.len()..]);
            }
            _ => indices.extend(placement.groups.iter().map(|g| number(&mut self.b, g, position))),
        }
        indices
    }

    /// Where the flags of `switch` stand for the cell of `node`, which is under it, at `position`.
    pub fn flag(&mut self, node: &Node, position: &[Value], switch: &Node) -> Values {
        let (coarse, flags) = (self.coarsen(node, position, switch), Placement::cells_of(switch));
        // A vacant block keeps its last origin, for which the table may have another block by now.
        if let Some(own) = &self.own
            && own.placement.node == *node
            && own.position[..] == *position
            && own.placement.pool == flags.pool
        {
            let block = flags.pool.as_ref().map(|_| own.indices[0]);
            return self.within(&flags, block, &coarse);
        }
        self.locate(&flags, &coarse)
    }

    pub fn is_active(&mut self, node: &Node, position: &[Value]) -> Value {
        let Some(switch) = node.switch() else { return self.b.bool(true) };
        let flag = self.flag(node, position, &switch);
        self.load(switch.part(Part::Active), 0, &flag)
    }
}

/// The number with these digits of `position`. The terms are summed axis by axis, so that the cells
/// of a stencil share most of them.
fn number(b: &mut Builder, digits: &[Digit], position: &[Value]) -> Value {
    let mut sum = b.int(0);
    for (axis, &at) in position.iter().enumerate() {
        let (mut term, mut weight) = (b.int(0), 1);
        for digit in digits.iter().rev() {
            if digit.axis == axis {
                let steps = quotient(b, at, digit.step);
                let value = remainder(b, steps, digit.len);
                let weighted = b.binary_with(Binary::Mul, value, weight as f64);
                term = b.binary(Binary::Add, term, weighted);
            }
            weight *= digit.len;
        }
        sum = b.binary(Binary::Add, sum, term);
    }
    sum
}

/// Of a value that is not negative, here and in `remainder`.
pub fn quotient(b: &mut Builder, value: Value, divisor: usize) -> Value {
    match divisor {
        0 | 1 => value,
        _ if divisor.is_power_of_two() => b.binary_with(Binary::Shr, value, divisor.ilog2()),
        _ => b.binary_with(Binary::Div, value, divisor as f64),
    }
}

pub fn remainder(b: &mut Builder, value: Value, divisor: usize) -> Value {
    match divisor.max(1) {
        divisor if divisor.is_power_of_two() => {
            b.binary_with(Binary::And, value, (divisor - 1) as f64)
        }
        divisor => b.binary_with(Binary::Rem, value, divisor as f64),
    }
}
