//! The storages of a runtime: their layouts, their fields' names and the trees that own them.

mod declaration;
mod homes;
mod names;
mod placement;
mod tree;

use std::{
    cell::RefCell,
    ops::Range,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use rustc_hash::FxHashMap;

pub use declaration::Declaration;
pub use names::kept_text;
pub use placement::{Digit, Placement, TALLY_RADIX};
pub use tree::{Capacity, HIGH, Kind, MARKED, Node, NodeData, Part, VACANT};

use crate::{
    error::{Error, Result},
    ir::{ComponentSet, Layout, Source, Type},
};
use names::Name;

/// The cells of one SNode. Numbers are never reused, so a stale one is always detected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StorageId(u32);

/// A storage's own values, or those of one of its adjoint and dual SNodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StorageKey {
    pub storage: StorageId,
    pub adjoint: bool,
    pub dual: bool,
}

impl StorageId {
    pub fn primal(self) -> StorageKey {
        StorageKey { storage: self, adjoint: false, dual: false }
    }
}

/// An untyped field: the components of a storage's cells from `first` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FieldRef {
    runtime: u32,
    pub name: Name,
    pub storage: StorageId,
    pub first: usize,
}

impl FieldRef {
    /// The components of the same storage from another one on.
    pub fn moved_to(self, first: usize) -> Self {
        Self { first, ..self }
    }
}

#[derive(Clone)]
struct Storage {
    /// `None` once freed, and for the storages that only tasks know of.
    layout: Option<Arc<Layout>>,
    /// The first storage of the same tree.
    tree: StorageId,
    /// The first component and the name of each field.
    fields: Vec<(usize, Name)>,
    home: Option<(Node, Part)>,
    /// In the first storage of a tree: how that was declared.
    declared: Rc<[Declaration]>,
}

/// A claim on a storage that only tasks know of. Its contents go when the last clone does.
#[derive(Clone)]
pub struct Lease(#[expect(dead_code, reason = "it is held for its drop")] Rc<Claim>);

struct Claim {
    storage: StorageId,
    expired: Rc<RefCell<Vec<StorageId>>>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.expired.borrow_mut().push(self.storage);
    }
}

pub struct Registry {
    runtime: u32,
    storages: Vec<Storage>,
    structure: Vec<StorageId>,
    understudies: FxHashMap<StorageId, StorageId>,
    expired: Rc<RefCell<Vec<StorageId>>>,
}

impl Registry {
    pub fn new() -> Self {
        static RUNTIMES: AtomicU32 = AtomicU32::new(0);
        Self {
            runtime: RUNTIMES.fetch_add(1, Ordering::Relaxed),
            storages: Vec::new(),
            structure: Vec::new(),
            understudies: FxHashMap::default(),
            expired: Rc::default(),
        }
    }

    /// A storage without a layout yet, in `tree` or else in a tree of its own.
    pub fn reserve(&mut self, tree: Option<StorageId>) -> StorageId {
        let id = StorageId(self.storages.len() as u32);
        let (layout, fields, home, declared) = Default::default();
        self.storages.push(Storage { layout, tree: tree.unwrap_or(id), fields, home, declared });
        id
    }

    /// Lengthens `storages` to `count` with leased ones.
    pub fn lease_up_to(
        &mut self,
        count: usize,
        storages: &mut Vec<StorageId>,
        leases: &mut Vec<Lease>,
    ) {
        while storages.len() < count {
            let storage = self.reserve(None);
            storages.push(storage);
            leases.push(Lease(Rc::new(Claim { storage, expired: self.expired.clone() })));
        }
    }

    /// The storages whose leases have ended since the last call.
    pub fn take_expired(&self) -> Vec<StorageId> {
        self.expired.take()
    }

    pub fn add_field(&mut self, storage: StorageId, first: usize, name: &str) -> FieldRef {
        let name = Name::new(name);
        self.storages[storage.0 as usize].fields.push((first, name));
        FieldRef { runtime: self.runtime, name, storage, first }
    }

    fn entry(&mut self, storage: StorageId) -> &mut Storage {
        &mut self.storages[storage.0 as usize]
    }

    /// A new storage with the names, the tree and the node of `original`.
    pub fn mirror(&mut self, original: StorageId, layout: Arc<Layout>) -> StorageId {
        let original = self.storages[original.0 as usize].clone();
        self.storages.push(Storage { layout: original.layout.and(Some(layout)), ..original });
        StorageId(self.storages.len() as u32 - 1)
    }

    /// The number of storages ever made.
    pub fn count(&self) -> usize {
        self.storages.len()
    }

    /// Those of the first `count` storages that hold fields.
    pub fn live_before(&self, count: usize) -> Vec<StorageId> {
        let live =
            (0..).zip(&self.storages[..count]).filter(|(_, storage)| storage.layout.is_some());
        live.map(|(id, _)| StorageId(id)).collect()
    }

    /// Frees the tree of `storage`, and gives all the storages that it had.
    pub fn free_tree(&mut self, storage: StorageId) -> Vec<StorageId> {
        let tree = self.storages[storage.0 as usize].tree;
        self.structure.retain(|part| self.storages[part.0 as usize].tree != tree);
        let members = (tree.0..).zip(&mut self.storages[tree.0 as usize..]);
        let members = members.filter(|(_, member)| member.tree == tree);
        members.filter_map(|(id, member)| member.layout.take().map(|_| StorageId(id))).collect()
    }

    /// The layout of a field, used at `at`, that belongs to this runtime and has not been freed.
    pub fn layout(&self, field: FieldRef, at: Source) -> Result<&Arc<Layout>> {
        let name = || field.name.to_string();
        if field.runtime != self.runtime {
            return Err(Error::ForeignField { kernel: None, field: name(), at });
        }
        let layout = self.storages[field.storage.0 as usize].layout.as_ref();
        layout.ok_or_else(|| Error::FreedField { kernel: None, field: name(), at })
    }

    /// The components that belong to fields of floats.
    pub fn floats(&self, storage: StorageId) -> ComponentSet {
        let layout = self.storages[storage.0 as usize].layout.as_ref();
        layout.map_or(ComponentSet::EMPTY, |layout| layout.floats())
    }

    pub fn is_live(&self, storage: StorageId) -> bool {
        self.storages[storage.0 as usize].layout.is_some()
    }

    /// How the tree of a storage was declared.
    pub fn declaration(&self, storage: StorageId) -> Rc<[Declaration]> {
        self.storages[self.storages[storage.0 as usize].tree.0 as usize].declared.clone()
    }

    /// The name and the components of each field that has any.
    pub fn fields_of(&self, storage: StorageId) -> impl Iterator<Item = (String, Range<usize>)> {
        let Storage { fields, layout, .. } = &self.storages[storage.0 as usize];
        let last = layout.as_ref().map_or(0, |layout| layout.types().len());
        let ends = fields.iter().skip(1).map(|&(first, _)| first).chain([last]);
        let fields =
            fields.iter().zip(ends).map(|(&(first, name), end)| (name.to_string(), first..end));
        fields.filter(|(_, components)| !components.is_empty())
    }

    /// A handle to `count` components from `first` on, and their type, if one field has them all.
    pub fn scalars(
        &self,
        storage: StorageId,
        first: usize,
        count: usize,
    ) -> Option<(FieldRef, Type)> {
        let holds = |(_, own): &(_, Range<usize>)| {
            own.contains(&first) && (1..=own.end - first).contains(&count)
        };
        let name = Name::new(&self.fields_of(storage).find(holds)?.0);
        let ty = self.logical_layout(storage).types()[first];
        Some((FieldRef { runtime: self.runtime, name, storage, first }, ty))
    }

    /// The name of the field that holds a component.
    pub fn name(&self, storage: StorageId, component: usize) -> String {
        let fields = &self.storages[storage.0 as usize].fields;
        let holder = fields.iter().rfind(|(first, _)| *first <= component);
        holder.map_or("(internal)".into(), |(_, name)| name.to_string())
    }
}
