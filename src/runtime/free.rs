//! Frees fields, and all that a session keeps for them.

use super::{Runtime, located::Located, session::Session};
use crate::{dsl::AnyField, error::Result, fields::StorageId, ir::Source};

impl Runtime {
    /// Frees the whole tree of `field`. Using any of its fields is an error from then on; a tape
    /// that recorded them keeps what it needs.
    #[track_caller]
    pub fn free(&self, field: &dyn AnyField) -> Result<()> {
        let session = &mut *self.session()?;
        let field = session.locate(field, Source::caller())?;
        session.synchronise()?;
        if field.field.edition == 0 {
            session.free_tree(field.storage());
        } else {
            // The field of a derivative lies in the tree of its parameter, which must stay.
            session.reissue(&field);
            session
                .companions(&field)
                .into_iter()
                .for_each(|storage| session.state.remove(storage));
        }
        session.engine.queue.release_idle()
    }
}

impl Session {
    pub(super) fn free_tree(&mut self, member: StorageId) {
        self.catch_up();
        for storage in self.engine.registry.free_tree(member) {
            self.state.remove(storage);
            self.shown.remove(&storage);
            self.tables.remove(&storage);
            self.rewinds.forget(storage);
        }
        self.mirrors.retain(|&(original, _), _| self.engine.registry.is_live(original));
        self.drop_invalid_bindings();
    }

    /// Makes the handles that were issued for a mirror invalid.
    pub(super) fn reissue(&mut self, mirror: &Located) {
        self.companions(mirror)
            .into_iter()
            .for_each(|storage| self.engine.registry.reissue(storage));
        self.drop_invalid_bindings();
    }

    fn drop_invalid_bindings(&mut self) {
        let registry = &self.engine.registry;
        self.builtins.retain(|builtin, _| builtin.fields().all(|field| registry.is_valid(field)));
    }

    /// Does nothing during a recording, whose waiting launches may still use the fields.
    pub(super) fn free_discarded(&mut self) {
        if !self.frames.is_recording() {
            std::mem::take(&mut self.discarded).into_iter().for_each(|tree| self.free_tree(tree));
            self.forget_expired();
        }
    }

    /// Lets go of the storages that no kernel, tape or queued launch refers to any more.
    pub(super) fn forget_expired(&mut self) {
        let forgotten = self.engine.registry.forget_expired();
        forgotten.into_iter().for_each(|storage| self.state.remove(storage));
    }
}
