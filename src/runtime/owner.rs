//! Ties the life of working fields to that of whatever works with them.

use super::Runtime;
use crate::{
    dsl::{AnyField, Element, Field},
    fields::StorageId,
    ir::Source,
};

/// Frees its trees when it is dropped, without waiting for the queue.
#[derive(Debug)]
pub struct Owner {
    pub rt: Runtime,
    trees: Vec<StorageId>,
}

impl Owner {
    pub fn new(rt: &Runtime) -> Self {
        Self { rt: rt.clone(), trees: Vec::new() }
    }

    /// Takes the whole tree of a field that has just been made.
    pub fn adopt<E: Element>(&mut self, field: Field<E>) -> Field<E> {
        self.trees.extend(field.untyped(Source::caller()).map(|field| field.storage));
        field
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let session = &mut *self.rt.session();
        session.discarded.append(&mut self.trees);
        session.free_discarded();
    }
}
