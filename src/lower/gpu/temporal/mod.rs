//! Temporal blocking: one launch takes tiles of a grid through several *periods* of launches, such as the steps
//! of a wave equation. Between two launches the fields then stay in registers and in workgroup memory.
//!
//! The tiles overlap. A workgroup also computes a *halo* around the cells that it *owns*, in which wrong values
//! creep inwards from the edge with each step, and it stores only its own. So no workgroup waits for another.
//! Since others still read the old contents, a field that is updated in place takes turns with a second buffer.
//!
//! `stencil` finds the tasks that suit, `roles` follows the buffers through a period, `shape` chooses the tile,
//! and `emit` writes the task, with the help of `view` and `iteration`.

mod emit;
mod iteration;
mod roles;
mod shape;
mod stencil;
mod view;

pub use self::{
    emit::block_in_time,
    roles::{BlockedSlot, CarriedTile, EarlierUse, Period, PeriodLaunch},
    shape::BlockShape,
    stencil::Stencil,
};
