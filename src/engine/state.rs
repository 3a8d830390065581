//! A version of every storage. A clone is a snapshot, and copies nothing until one side writes.

use std::collections::hash_map::{Entry, VacantEntry};

use rustc_hash::FxHashMap;

use super::{Operand, Queue, Version};
use crate::{
    codegen::BufferId,
    error::Result,
    fields::{StorageId, StorageKey},
};

/// A storage that is absent holds zeros, and is allocated when it is first used.
#[derive(Clone, Default)]
pub struct State(FxHashMap<StorageKey, Version>);

impl State {
    pub fn get(&self, key: StorageKey) -> Option<&Version> {
        self.0.get(&key)
    }

    pub fn set(&mut self, key: StorageKey, version: Option<Version>) {
        match version {
            Some(version) => self.0.insert(key, version),
            None => self.0.remove(&key),
        };
    }

    /// The number of storages that may hold other than zeros.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn take(&mut self, key: StorageKey) -> Option<Version> {
        self.0.remove(&key)
    }

    /// Whether the two share all their versions, and so have the same contents.
    pub fn is(&self, other: &Self) -> bool {
        let is_shared = |(&key, version)| other.get(key).is_some_and(|own| own.is(version));
        self.0.len() == other.0.len() && self.0.iter().all(is_shared)
    }

    /// The values of some of the storages.
    pub fn only(&self, storages: impl IntoIterator<Item = StorageId>) -> Self {
        let keys = storages.into_iter().map(StorageId::primal);
        Self(keys.filter_map(|key| Some((key, self.get(key)?.clone()))).collect())
    }

    /// Lets go of a storage's contents, and of those of its derivatives.
    pub fn remove(&mut self, storage: StorageId) {
        self.0.remove(&storage.primal());
        self.remove_derivatives(storage);
    }

    pub fn remove_derivatives(&mut self, storage: StorageId) {
        for (adjoint, dual) in [(true, false), (false, true), (true, true)] {
            self.0.remove(&StorageKey { storage, adjoint, dual });
        }
    }

    #[inline]
    pub fn current(
        &mut self,
        queue: &mut Queue,
        key: StorageKey,
        bytes: usize,
    ) -> Result<&mut Version> {
        Ok(match self.0.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => insert_zeros(entry, queue, bytes)?,
        })
    }

    /// The buffer in which a launch may write `operand` without anyone else seeing it.
    #[inline]
    pub fn writable(
        &mut self,
        queue: &mut Queue,
        operand: &Operand,
        arguments: &[u64],
    ) -> Result<BufferId> {
        // A launch that fails leaves its outputs unwritten, and a stray integer could be the length of a later loop.
        if operand.footprint.replaces
            && let Entry::Vacant(entry) = self.0.entry(operand.key)
            && operand.layout.types().iter().all(|ty| ty.is_float())
        {
            entry.insert(Version::new(queue.buffer(operand.bytes)?));
        }
        let version = self.current(queue, operand.key, operand.bytes)?;
        // Making it whole may turn others into patches of it, so that comes before asking who shares it.
        let buffer = version.buffer(queue, operand.bytes)?;
        if version.is_writable() {
            return Ok(buffer);
        }
        *version = match operand.footprint.replaces {
            true => Version::new(queue.buffer(operand.bytes)?),
            false => version.writable_successor(queue, operand.changed(arguments))?,
        };
        version.buffer(queue, operand.bytes)
    }
}

#[cold]
fn insert_zeros<'a>(
    entry: VacantEntry<'a, StorageKey, Version>,
    queue: &mut Queue,
    bytes: usize,
) -> Result<&'a mut Version> {
    Ok(entry.insert(Version::new(queue.zeros(bytes)?)))
}
