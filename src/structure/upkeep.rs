//! Carries out, after a task, what it activated and deactivated.

use super::{BoundTask, addresses::Addresses, allocation::release};
use crate::{
    fields::{Node, Part, Placement, Registry, StorageId},
    ir::{Binary, Constant, Source, Unary},
};

/// Brings the flags of a sparse node up to date with what was asked of it. A pointer node's cells
/// become active only if it `has_allocated` for this task.
pub fn commit(registry: &Registry, node: &Node, has_allocated: bool, at: Source) -> BoundTask {
    let [active, doomed] = [Part::Active, Part::Doomed].map(|part| node.part(part));
    let settle = |this: &mut Addresses, flag: &[_], is_wanted| {
        let is_doomed = this.load(doomed, 0, flag);
        let no = this.b.bool(false);
        let is_active = this.b.select(is_doomed, no, is_wanted);
        this.store(active, 0, flag, is_active);
        this.store(doomed, 0, flag, no);
    };
    Addresses::upkeep(registry, at, |this| {
        if node.is_pointer() {
            let (params, entry) = this.visit(Placement::entries(node));
            let block = this.load(node.part(Part::Table), 0, &entry.indices);
            let is_present = this.b.binary_with(Binary::Ne, block, 0);
            let is_wanted = if has_allocated { is_present } else { this.load(active, 0, &[block]) };
            this.when(is_present, |this| settle(this, &[block], is_wanted));
            return params;
        }
        let (params, cell) = this.visit(Placement::cells_of(node));
        let wanted = node.part(Part::Wanted);
        let [was_active, is_wanted] =
            [active, wanted].map(|flags| this.load(flags, 0, &cell.indices));
        let (is_wanted, no) =
            (this.b.binary(Binary::Or, was_active, is_wanted), this.b.bool(false));
        settle(this, &cell.indices, is_wanted);
        this.store(wanted, 0, &cell.indices, no);
        params
    })
}

/// Clears all that lies in the inactive cells of `node`, deactivates the ancestors that this leaves
/// empty, and takes back the blocks.
pub fn clear_inactive(registry: &Registry, node: &Node, at: Source) -> Vec<BoundTask> {
    let below: Vec<_> = node.subtree().into_iter().filter(Node::is_sparse).collect();
    let mut tasks: Vec<_> = below[1..].iter().map(|n| follow_parent(registry, n, at)).collect();
    for (storage, home) in fields_under(registry, node) {
        tasks.push(zero_inactive(registry, storage, &home, at));
    }
    let above = node.path().skip(1).filter(Node::is_sparse);
    let emptied: Vec<_> = above.take_while(|above| only_holds_nodes(registry, above)).collect();
    tasks.extend(emptied.iter().flat_map(|above| follow_children(registry, above, at)));
    let pointers = below.iter().rev().chain(&emptied).filter(|node| node.is_pointer());
    tasks.extend(pointers.flat_map(|pointer| release(registry, pointer, at)));
    tasks
}

/// The storages of values in the cells of `node`, each with the node whose cells it has.
fn fields_under(registry: &Registry, node: &Node) -> Vec<(StorageId, Node)> {
    let values =
        node.storages().into_iter().filter(|(part, _)| matches!(part, Part::Cells | Part::Lengths));
    let homes = values.filter_map(|(_, storage)| Some((storage, registry.node(storage)?)));
    homes.filter(|(_, home)| home.is_under(node)).collect()
}

/// Whether every field under `node` has a sparse node further down.
fn only_holds_nodes(registry: &Registry, node: &Node) -> bool {
    fields_under(registry, node).iter().all(|(_, home)| home.switch().as_ref() != Some(node))
}

fn switch_above(node: &Node) -> Option<Node> {
    node.parent()?.switch()
}

fn follow_parent(registry: &Registry, node: &Node, at: Source) -> BoundTask {
    let parent = switch_above(node).expect("the node lies under a sparse one");
    Addresses::upkeep(registry, at, |this| {
        let (params, cell) = this.visit(Placement::cells_of(node));
        let flag = this.flag(node, &cell.position, &parent);
        let in_active = this.load(parent.part(Part::Active), 0, &flag);
        let was_active = this.load(node.part(Part::Active), 0, &cell.indices);
        let is_active = this.b.binary(Binary::And, was_active, in_active);
        this.store(node.part(Part::Active), 0, &cell.indices, is_active);
        params
    })
}

/// Leaves active just those cells of `node` that have an active one below them.
fn follow_children(registry: &Registry, node: &Node, at: Source) -> Vec<BoundTask> {
    let active = node.part(Part::Active);
    let mut tasks = vec![Addresses::upkeep(registry, at, |this| {
        let (params, cell) = this.visit(Placement::cells_of(node));
        let no = this.b.bool(false);
        this.store(active, 0, &cell.indices, no);
        params
    })];
    let is_child = |below: &Node| below.is_sparse() && switch_above(below).as_ref() == Some(node);
    for child in node.subtree().into_iter().filter(is_child) {
        tasks.push(Addresses::upkeep(registry, at, |this| {
            let (params, cell) = this.visit(Placement::cells_of(&child));
            let is_active = this.load(child.part(Part::Active), 0, &cell.indices);
            this.when(is_active, |this| {
                let (flag, yes) = (this.flag(&child, &cell.position, node), this.b.bool(true));
                this.store(active, 0, &flag, yes);
            });
            params
        }));
    }
    tasks
}

fn zero_inactive(registry: &Registry, storage: StorageId, home: &Node, at: Source) -> BoundTask {
    Addresses::upkeep(registry, at, |this| {
        let (params, cell) = this.visit(Placement::cells_of(home));
        let is_active = this.is_active(home, &cell.position);
        let is_inactive = this.b.unary(Unary::Not, is_active);
        this.when(is_inactive, |this| {
            for (index, &ty) in registry.buffer_layout(storage).types().iter().enumerate() {
                let zero = this.b.constant(Constant::from_i64(ty, 0));
                this.store(storage, index, &cell.indices, zero);
            }
        });
        params
    })
}
