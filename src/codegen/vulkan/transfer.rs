//! Copies and clears as tasks. A transfer command would name its buffers, and so tie a recorded
//! command buffer to them.

use std::sync::Arc;

use crate::ir::{
    Arrangement, Axis, Bound, Builder, Component, Constant, Extent, Layout, Op, Task, Type, Values,
};

/// The most bytes that one launch moves.
pub const MAX_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Transfer {
    /// Else it clears.
    pub copies: bool,
    /// What one iteration moves: 4 or 16.
    pub unit_bytes: usize,
}

impl Transfer {
    /// Its argument is the number of units, its first slot the target and its second the source.
    pub fn task(self) -> Task {
        let extent = Extent { start: 0, len: MAX_BYTES / self.unit_bytes };
        let types = vec![Type::U32; self.unit_bytes / 4];
        let layout = Arc::new(Layout::new(vec![extent], types, Arrangement::Interleaved));
        let domain = vec![Axis { start: Bound::Const(0), end: Bound::Argument(0) }];
        let (mut task, mut builder) =
            (Task { domain, ..Task::default() }, Builder::new(Vec::new()));
        let (to, from) =
            (task.add_slot(layout.clone()), self.copies.then(|| task.add_slot(layout)));
        let unit = builder.fresh(Type::I32);
        for index in 0..self.unit_bytes / 4 {
            let word = match from {
                Some(slot) => builder.load(Component { slot, index }, &[unit], Type::U32),
                None => builder.constant(Constant::from_i64(Type::U32, 0)),
            };
            builder.write(Op::Store(Component { slot: to, index }), &[unit], word);
        }
        builder.finish(&mut task, Values::from_slice(&[unit]));
        task
    }
}
