//! The storages of a runtime: their layouts, their fields' names and the trees that own them.
//!
//! A tree is *live* until it is freed. Its entries stay longer, for as long as anything holds a lease
//! on it: a tape still compiles and runs kernels on the fields that it recorded. Then the tree is
//! *forgotten*, and its storages read as ones that are no longer live and have no node or name.

mod declaration;
mod homes;
mod lease;
mod names;
mod placement;
mod tree;

use std::{
    hash::{Hash, Hasher},
    ops::Range,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use rustc_hash::FxHashMap;

pub use declaration::Declaration;
pub use lease::{Lease, Leases};
pub use placement::{Digit, Placement, TALLY_RADIX};
pub use tree::{Capacity, HIGH, Kind, MARKED, Node, NodeData, Part, VACANT};

use crate::{
    error::{Error, Result},
    ir::{ComponentSet, Layout, Source, Type},
};
use lease::WeakLease;
use names::{HeldName, Name};

/// The cells of one SNode. Numbers are never reused, so a stale one is always detected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StorageId(u64);

/// A storage's own values, or those of one of its adjoint and dual SNodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StorageKey {
    pub storage: StorageId,
    pub adjoint: bool,
    pub dual: bool,
}

/// As one word, since a key is looked up for each operand of each launch.
impl Hash for StorageKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(4 * self.storage.0 + 2 * u64::from(self.adjoint) + u64::from(self.dual));
    }
}

impl StorageId {
    pub fn primal(self) -> StorageKey {
        StorageKey { storage: self, adjoint: false, dual: false }
    }

    /// Where an analysis keeps the shadows of the values, or of their tangents.
    pub fn shadows(self, dual: bool) -> StorageKey {
        StorageKey { storage: self, adjoint: true, dual }
    }
}

/// An untyped field: the components of a storage's cells from `first` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldRef {
    runtime: u32,
    pub name: Name,
    pub storage: StorageId,
    pub first: usize,
    /// Zero, but in a handle from [`Registry::issue`]: that is valid until its storage is reissued.
    pub edition: u32,
}

impl std::hash::Hash for FieldRef {
    /// Each launch hashes its fields, and these two tell nearly all apart.
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.storage, self.first).hash(state);
    }
}

impl FieldRef {
    /// The components of the same storage from another one on.
    pub fn moved_to(self, first: usize) -> Self {
        Self { first, ..self }
    }

    /// The same components of a mirror.
    pub fn in_storage(self, storage: StorageId) -> Self {
        Self { storage, edition: 0, ..self }
    }
}

#[derive(Clone)]
struct Storage {
    /// `None` once freed, and for the storages that only tasks know of.
    layout: Option<Arc<Layout>>,
    /// The first storage of the same tree.
    tree: StorageId,
    /// The first component and the name of each field.
    fields: Vec<(usize, HeldName)>,
    home: Option<(Node, Part)>,
    /// The registry's `count` when it was made, or last reissued.
    birth: u64,
    edition: u32,
    /// No other iteration touches an element that one stores to, whatever the indices say.
    has_sole_stores: bool,
}

struct Tree {
    members: Vec<StorageId>,
    declared: Rc<[Declaration]>,
    lease: WeakLease,
    /// The registry's own, until the tree is freed.
    own_lease: Option<Lease>,
}

pub struct Registry {
    runtime: u32,
    count: u64,
    generation: u64,
    storages: FxHashMap<StorageId, Storage>,
    /// By their first storages.
    trees: FxHashMap<StorageId, Tree>,
    structure: Vec<StorageId>,
    scratch_copies: FxHashMap<StorageId, StorageId>,
    leases: Leases<StorageId>,
}

impl Registry {
    pub fn new() -> Self {
        static RUNTIMES: AtomicU32 = AtomicU32::new(0);
        Self {
            runtime: RUNTIMES.fetch_add(1, Ordering::Relaxed),
            count: 0,
            generation: 0,
            storages: FxHashMap::default(),
            trees: FxHashMap::default(),
            structure: Vec::new(),
            scratch_copies: FxHashMap::default(),
            leases: Leases::new(),
        }
    }

    /// A storage without a layout yet, in `tree` or else in a tree of its own.
    pub fn reserve(&mut self, tree: Option<StorageId>) -> StorageId {
        let (id, birth) = (StorageId(self.count), self.count);
        self.count += 1;
        let tree = tree.unwrap_or(id);
        let new_tree = || {
            let (own, (members, declared)) = (self.leases.grant(tree), Default::default());
            Tree { members, declared, lease: own.downgrade(), own_lease: Some(own) }
        };
        self.trees.entry(tree).or_insert_with(new_tree).members.push(id);
        let (layout, fields, home) = Default::default();
        let storage =
            Storage { layout, tree, fields, home, birth, edition: 1, has_sole_stores: false };
        self.storages.insert(id, storage);
        id
    }

    /// Lengthens `storages` to `count` with ones that only tasks know of, and that go with `leases`.
    pub fn lease_up_to(
        &mut self,
        count: usize,
        storages: &mut Vec<StorageId>,
        leases: &mut Vec<Lease>,
    ) {
        while storages.len() < count {
            let storage = self.reserve(None);
            storages.push(storage);
            leases.extend(self.tree_mut(storage).own_lease.take());
        }
    }

    /// Keeps the trees of `storages` from being forgotten.
    pub fn lease(&self, storages: impl IntoIterator<Item = StorageId>) -> Vec<Lease> {
        let lease = |storage| self.trees[&self.storages.get(&storage)?.tree].lease.upgrade();
        storages.into_iter().filter_map(lease).collect()
    }

    /// Forgets the trees whose last leases have ended, and gives their storages.
    pub fn forget_expired(&mut self) -> Vec<StorageId> {
        let trees = self.leases.take_expired().into_iter().filter_map(|id| self.trees.remove(&id));
        let storages: Vec<_> = trees.flat_map(|tree| tree.members).collect();
        for storage in &storages {
            self.storages.remove(storage);
            self.scratch_copies.remove(storage);
        }
        storages
    }

    pub fn add_field(&mut self, storage: StorageId, first: usize, name: &str) -> FieldRef {
        let held = HeldName::new(name);
        let field = FieldRef { runtime: self.runtime, name: held.name, storage, first, edition: 0 };
        self.entry(storage).fields.push((first, held));
        field
    }

    fn entry(&mut self, storage: StorageId) -> &mut Storage {
        self.storages.get_mut(&storage).expect("the storage is live or leased")
    }

    fn tree_mut(&mut self, member: StorageId) -> &mut Tree {
        self.trees.get_mut(&self.storages[&member].tree).expect("a tree goes with its storages")
    }

    fn live_layout(&self, storage: StorageId) -> Option<&Arc<Layout>> {
        self.storages.get(&storage)?.layout.as_ref()
    }

    /// A new storage with the names, the tree and the node of `original`.
    pub fn mirror(&mut self, original: StorageId, layout: Arc<Layout>) -> StorageId {
        let Storage { layout: own, tree, fields, home, .. } = self.storages[&original].clone();
        let mirror = self.reserve(Some(tree));
        let entry = self.entry(mirror);
        (entry.layout, entry.fields, entry.home) = (own.and(Some(layout)), fields, home);
        mirror
    }

    /// For a storage that only the library's own kernels write, without races.
    pub fn vouch_for_stores(&mut self, storage: StorageId) {
        self.entry(storage).has_sole_stores = true;
    }

    pub fn has_sole_stores(&self, storage: StorageId) -> bool {
        self.storages[&storage].has_sole_stores
    }

    /// A handle to `field` that stops working when its storage is reissued.
    pub fn issue(&self, field: FieldRef) -> FieldRef {
        FieldRef { edition: self.storages[&field.storage].edition, ..field }
    }

    /// Makes a storage count as a new one. Unlike a new one, it keeps the kernels that are bound to it.
    pub fn reissue(&mut self, storage: StorageId) {
        let birth = self.count;
        self.count += 1;
        self.generation += 1;
        let entry = self.entry(storage);
        (entry.birth, entry.edition) = (birth, entry.edition.checked_add(1).unwrap_or(1));
    }

    /// Counts the times that handles became invalid, so that kernels know when to check theirs again.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// The number of storages ever made or reissued.
    pub fn count(&self) -> usize {
        self.count as usize
    }

    /// Those of the first `count` storages that hold fields.
    pub fn live_before(&self, count: usize) -> Vec<StorageId> {
        let is_wanted =
            |storage: &Storage| storage.layout.is_some() && storage.birth < count as u64;
        self.storages.iter().filter(|(_, storage)| is_wanted(storage)).map(|(&id, _)| id).collect()
    }

    /// Frees the tree of `storage`, and gives all the storages that it had.
    pub fn free_tree(&mut self, storage: StorageId) -> Vec<StorageId> {
        let Some(tree) = self.storages.get(&storage).map(|entry| entry.tree) else {
            return Vec::new();
        };
        self.generation += 1;
        self.structure.retain(|part| self.storages[part].tree != tree);
        self.tree_mut(storage).own_lease = None;
        let mut members = self.trees[&tree].members.clone();
        members.retain(|&member| self.entry(member).layout.take().is_some());
        members
    }

    /// The layout of a field, used at `at`, that belongs to this runtime and has not been freed.
    pub fn layout(&self, field: FieldRef, at: Source) -> Result<&Arc<Layout>> {
        let name = || field.name.to_string();
        if field.runtime != self.runtime {
            return Err(Error::ForeignField { kernel: None, field: name(), at });
        }
        let layout = self.live_layout(field.storage).filter(|_| self.is_valid(field));
        layout.ok_or_else(|| Error::FreedField { kernel: None, field: name(), at })
    }

    /// Whether a handle of this runtime still works.
    pub fn is_valid(&self, field: FieldRef) -> bool {
        let entry = self.storages.get(&field.storage);
        entry.is_some_and(|entry| {
            entry.layout.is_some() && [0, entry.edition].contains(&field.edition)
        })
    }

    /// The components that belong to fields of floats.
    pub fn floats(&self, storage: StorageId) -> ComponentSet {
        self.live_layout(storage).map_or(ComponentSet::EMPTY, |layout| layout.floats())
    }

    pub fn is_live(&self, storage: StorageId) -> bool {
        self.live_layout(storage).is_some()
    }

    /// How the tree of a live storage was declared.
    pub fn declaration(&self, storage: StorageId) -> Rc<[Declaration]> {
        self.trees[&self.storages[&storage].tree].declared.clone()
    }

    fn fields(&self, storage: StorageId) -> &[(usize, HeldName)] {
        self.storages.get(&storage).map_or(&[], |entry| &entry.fields)
    }

    /// The name and the components of each field that has any.
    pub fn fields_of(&self, storage: StorageId) -> impl Iterator<Item = (String, Range<usize>)> {
        let fields = self.fields(storage);
        let last = self.live_layout(storage).map_or(0, |layout| layout.types().len());
        let ends = fields.iter().skip(1).map(|&(first, _)| first).chain([last]);
        let fields = fields
            .iter()
            .zip(ends)
            .map(|((first, name), end)| (name.text.to_string(), *first..end));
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
        let name = HeldName::new(&self.fields_of(storage).find(holds)?.0).name;
        let ty = self.logical_layout(storage).types()[first];
        Some((FieldRef { runtime: self.runtime, name, storage, first, edition: 0 }, ty))
    }

    /// The name of the field that holds a component.
    pub fn name(&self, storage: StorageId, component: usize) -> String {
        let holder = self.fields(storage).iter().rfind(|(first, _)| *first <= component);
        holder.map_or("(internal)".into(), |(_, name)| name.text.to_string())
    }
}
