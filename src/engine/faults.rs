//! Turns a check that failed on the device into an error in the user's terms.

use super::Engine;
use crate::{
    codegen::{Fault, fill_in},
    error::Error,
    fields::StorageId,
    ir::{AccessKind, Component, Failure, Reduction},
};

impl Engine {
    /// That of the field which holds a component of a slot. A temporary has no storage.
    pub(super) fn field_name(&self, storage: Option<StorageId>, component: usize) -> String {
        storage.map_or("(temporary)".into(), |storage| self.registry.name(storage, component))
    }

    pub(super) fn explain(&self, fault: &Fault) -> Error {
        let (label, at) = (&self.labels[fault.tag], fault.at);
        let kernel = label.kernel.to_string();
        let name = |of: Component| self.field_name(label.slots[of.slot].0, of.index);
        let integers: Vec<_> = fault.details.iter().map(|detail| detail.to_i64() as i32).collect();
        let conflict = |other, other_source, this| {
            format!(
                "which one {} at {other_source} and another {} at {at}",
                verb(other),
                verb(this)
            )
        };
        match &*fault.failure {
            Failure::Message(text) => {
                Error::AssertionFailed { kernel, at, message: fill_in(text, &fault.details) }
            }
            &Failure::OutOfBounds { component, axis } => {
                let range = label.slots[component.slot].1.axes()[axis].coordinates();
                Error::OutOfBounds {
                    kernel,
                    field: name(component),
                    at,
                    axis,
                    index: integers[0],
                    range,
                }
            }
            Failure::Outside { field, axis, extent } => {
                let (field, index, range) = (field.clone(), integers[0], extent.coordinates());
                Error::OutOfBounds { kernel, field, at, axis: *axis, index, range }
            }
            Failure::DivisionByZero => Error::DivisionByZero { kernel, at },
            &Failure::Race { component, this, other, other_source } => Error::Race {
                kernel,
                field: name(component),
                element: integers,
                at: Box::new([other_source, at]),
                conflict: conflict(other, other_source, this),
                way_out: way_out([this, other]),
            },
            &Failure::SharedRace { this, other, other_source } => Error::Race {
                kernel,
                field: "(shared array)".into(),
                element: integers,
                at: Box::new([other_source, at]),
                conflict: conflict(other, other_source, this),
                way_out: "put a barrier between the two, or give each thread an element of its own",
            },
            Failure::Singular(reason) => {
                Error::NotDifferentiable { kernel, at, reason: reason.to_string() }
            }
            // The sweep that asked for this check knows which field it was after.
            Failure::NotFinite(lines) => Error::NotFinite {
                field: String::new(),
                origin: integers.first().map(|&line| (kernel, lines[line as usize])),
                culprit: None,
            },
        }
    }
}

fn verb(touch: AccessKind) -> &'static str {
    match touch {
        AccessKind::Load => "reads",
        AccessKind::Store | AccessKind::Accumulate(Reduction::And | Reduction::Or) => "sets",
        AccessKind::Accumulate(Reduction::Add) | AccessKind::FetchAdd => "adds to",
        AccessKind::Accumulate(Reduction::Min) => "lowers",
        AccessKind::Accumulate(Reduction::Max) => "raises",
    }
}

fn way_out(touches: [AccessKind; 2]) -> &'static str {
    if touches.contains(&AccessKind::Load) {
        "write to a second field, split the loop in two, or use `repeat` if the order is meant"
    } else {
        "let all of them `add`, give each its own element, or split the loop in two"
    }
}
