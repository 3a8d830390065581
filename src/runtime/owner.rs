//! Ties the life of working fields to that of whatever works with them.

use super::Runtime;
use crate::{dsl::AnyField, fields::StorageId, ir::Source};

/// Frees the fields that it has adopted when it is dropped, without waiting for the queue. Keep one
/// in a type that makes working fields of its own.
#[derive(Debug)]
pub struct Owner {
    /// The runtime of those fields.
    pub rt: Runtime,
    trees: Vec<StorageId>,
}

impl Owner {
    /// An owner of nothing yet.
    pub fn new(rt: &Runtime) -> Self {
        Self { rt: rt.clone(), trees: Vec::new() }
    }

    /// Takes the whole tree of a field that has just been made. Users cannot name such a field when they save
    /// a graph, so the file holds its contents if the graph reads them.
    pub fn adopt<F: AnyField>(&mut self, field: F) -> F {
        let storage = field.untyped(Source::caller()).ok().map(|field| field.storage);
        self.rt.lock.defer(move |session| session.tables.extend(storage));
        self.adopt_visible(field)
    }

    /// The same for a field that users can name, whose contents are saved only if they do.
    pub fn adopt_visible<F: AnyField>(&mut self, field: F) -> F {
        self.trees.extend(field.untyped(Source::caller()).map(|field| field.storage));
        field
    }

    pub(crate) fn adopt_tree(&mut self, member: StorageId) {
        self.trees.push(member);
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let trees = std::mem::take(&mut self.trees);
        self.rt.lock.defer(|session| {
            session.discarded.extend(trees);
            session.free_discarded();
        });
    }
}
