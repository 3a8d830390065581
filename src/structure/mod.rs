//! Rewrites tasks on nested and sparse fields into tasks on plain arrays: pools of blocks, tables and
//! flags. Differentiation, the tape and the back ends then need to know nothing of trees.
//!
//! The structure stands still while a task of the user's runs. Tasks before it find the blocks that
//! it will write and allocate them, and tasks after it carry out what it activated and deactivated.

mod addresses;
mod allocation;
mod expand;
mod lower;
mod marking;
mod neighbours;
mod order;
mod ranking;
mod stencil;
mod upkeep;
mod visit;

use crate::{
    fields::{Kind, Node, Registry, StorageId},
    ir::{Op, Refusal, Source, StructureOp, Task},
};
pub use expand::expand_structure;
pub use lower::{lower_tree_accesses, lower_tree_loop};

/// A task, with the storage of each of its slots.
#[derive(Clone, Default)]
pub struct BoundTask {
    pub task: Task,
    pub storages: Vec<StorageId>,
}

/// The tasks that must run before and after one of the user's. They are ready to be loaded.
#[derive(Default)]
pub struct StructureTasks {
    pub before: Vec<BoundTask>,
    pub after: Vec<BoundTask>,
}

impl StructureTasks {
    pub fn of(main: &BoundTask, registry: &mut Registry) -> Result<Self, Refusal> {
        let [activated, deactivated] = [StructureOp::Activate, StructureOp::Deactivate]
            .map(|operation| main.nodes_of(operation, registry));
        let mut tasks = Self::default();
        let Some(at) = activated.iter().chain(&deactivated).map(|(_, at)| *at).next() else {
            return Ok(tasks);
        };
        order::check_order(main, registry)?;

        let activated = outermost_first(activated.iter().flat_map(|(node, _)| node.path()));
        let pointers: Vec<_> = activated.iter().filter(|node| node.is_pointer()).cloned().collect();
        for done in 0..pointers.len() {
            let pointer = &pointers[done];
            tasks.before.push(ranking::clear_marks(registry, pointer, at));
            tasks.before.extend(marking::mark_blocks(main, registry, &pointers[done..])?);
            tasks.before.extend(allocation::allocate(registry, pointer, at));
        }

        let deactivated = outermost_first(deactivated.iter().flat_map(|(node, _)| node.switch()));
        let waits = |node: &Node| node.kind != Kind::Bitmasked || main.observes(node, registry);
        let changed = activated.into_iter().filter(waits).chain(deactivated.iter().cloned());
        for node in outermost_first(changed) {
            tasks.after.push(upkeep::commit(registry, &node, pointers.contains(&node), at));
        }
        for node in &deactivated {
            tasks.after.extend(upkeep::clear_inactive(registry, node, at));
        }
        Ok(tasks)
    }
}

impl BoundTask {
    fn take(task: &mut Task, storages: &mut Vec<StorageId>) -> Self {
        Self { task: std::mem::take(task), storages: std::mem::take(storages) }
    }

    /// The node and the line of each operation with this operation.
    fn nodes_of(&self, operation: StructureOp, registry: &Registry) -> Vec<(Node, Source)> {
        let mut nodes = Vec::new();
        self.task.body.walk(&mut |stmt| match stmt.op {
            Op::Structure(component, found) if found == operation => {
                let node = registry.node(self.storages[component.slot]);
                nodes.extend(node.map(|node| (node, stmt.source)));
            }
            _ => {}
        });
        nodes
    }

    /// Whether the task looks at which cells of `node` are active.
    fn observes(&self, node: &Node, registry: &Registry) -> bool {
        let looks = [StructureOp::Visit, StructureOp::IsActive]
            .map(|operation| self.nodes_of(operation, registry));
        looks.iter().flatten().any(|(seen, _)| seen.switch().as_ref() == Some(node))
    }
}

/// The sparse ones among `nodes`, each once, and after its ancestors.
fn outermost_first(nodes: impl Iterator<Item = Node>) -> Vec<Node> {
    let mut distinct = Vec::new();
    for node in nodes.filter(Node::is_sparse) {
        if !distinct.contains(&node) {
            distinct.push(node);
        }
    }
    // The lengths of lists can be needed to find their chunks, and may lie in any other pool.
    distinct.sort_by_key(|node| (node.kind == Kind::Chunks, node.path().count()));
    distinct
}
