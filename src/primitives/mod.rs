//! Parallel scan and sort, written as ordinary kernels: they run on every device, give the same
//! bits each time, and can be recorded.

mod scan;
mod sort;

pub use scan::Scan;
pub use sort::Sort;

use crate::{Source, ir::SUBGROUP_SIZE as LANES, prelude::*, runtime::Owner};

/// A tree of working fields, which is freed with it. All have one axis.
#[derive(Debug)]
pub(crate) struct ScratchTree {
    pub owner: Owner,
    /// Of the fields that the owner is given.
    pub len: usize,
}

impl ScratchTree {
    pub fn new(rt: &Runtime, len: usize, member: Field<impl Element>) -> Self {
        let mut owner = Owner::new(rt);
        owner.adopt(member);
        Self { owner, len }
    }

    /// Spares the stores to some of its fields the check for races. No two iterations may meet there.
    #[track_caller]
    pub fn vouch_for_stores(&self, fields: &[&dyn AnyField]) -> Result<()> {
        let registry = &mut self.owner.rt.session()?.engine.registry;
        for field in fields {
            registry.vouch_for_stores(field.untyped(Source::caller())?.storage);
        }
        Ok(())
    }

    #[track_caller]
    fn check(&self, field: &dyn AnyField) -> Result<()> {
        let (expected, found) = (vec![self.len], self.owner.rt.shape(field)?);
        if found == expected {
            return Ok(());
        }
        let field = field.untyped(Source::caller())?.name.to_string();
        Err(Error::ShapeMismatch { field, expected, found })
    }
}

/// The coordinate of the element at `position`, counted from zero.
fn nth<E: Element>(field: Field<E>, position: Expr<i32>) -> Expr<i32> {
    field.range(0).start + position
}
