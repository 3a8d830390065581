//! The closures that the user's program is inside, such as those of `record` and `detached`. They decide what
//! becomes of an action, and which calls are refused.

use super::{leftovers::Leftovers, tangent::Tangent};
use crate::{
    error::{Error, Result},
    fields::StorageId,
    ir::{ComponentSet, Source},
    plan::Plan,
    tape::{Recording, RuleInputs},
};

pub enum Frame {
    Recording(Box<Recording>, Leftovers),
    /// Actions are added to the plan, and not performed.
    Capture(Purpose, Plan),
    /// What launches read is held constant.
    Detached,
    /// A part of the rule for launches at this line. It lies inside a recording.
    Rule(Source, RulePart),
}

/// What a plan is captured for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Graph,
    /// The operator of a solver.
    Operator,
    /// The body of one call of a graph.
    Call,
}

pub enum RulePart {
    Value(RuleInputs),
    Tangent(Tangent),
    /// The launches that give the outputs their derivatives.
    Joining,
}

/// The innermost is last.
#[derive(Default)]
pub struct Frames(pub Vec<Frame>);

/// Where an action goes.
pub enum Destination<'a> {
    Device,
    Plan(&'a mut Plan),
    Tape(&'a mut Recording, &'a mut Leftovers, Option<(Source, &'a mut RulePart)>),
}

impl Frame {
    pub fn capture(purpose: Purpose) -> Self {
        Self::Capture(purpose, Plan::default())
    }

    pub fn into_plan(self) -> Plan {
        let Self::Capture(_, plan) = self else { unreachable!("frames end in the reverse order") };
        plan
    }
}

impl Frames {
    #[inline]
    pub fn destination(&mut self) -> Destination<'_> {
        let mut rule = None;
        for frame in self.0.iter_mut().rev() {
            match frame {
                Frame::Capture(_, plan) => return Destination::Plan(plan),
                Frame::Recording(recording, leftovers) => {
                    return Destination::Tape(recording, leftovers, rule);
                }
                Frame::Rule(at, part) => rule = Some((*at, part)),
                Frame::Detached => {}
            }
        }
        Destination::Device
    }

    /// No frame can lie outside it.
    #[inline]
    pub fn recording(&mut self) -> Option<&mut Recording> {
        match self.0.first_mut() {
            Some(Frame::Recording(recording, _)) => Some(recording),
            _ => None,
        }
    }

    /// The recording, if launches go straight to it with nothing to check.
    #[inline]
    pub fn plain_recording(&mut self) -> Option<&mut Recording> {
        match &mut self.0[..] {
            [Frame::Recording(recording, leftovers)] if leftovers.is_empty() => Some(recording),
            _ => None,
        }
    }

    pub fn is_recording(&self) -> bool {
        matches!(self.0.first(), Some(Frame::Recording(..)))
    }

    pub fn rule(&self) -> Option<&RulePart> {
        self.0
            .iter()
            .find_map(|frame| if let Frame::Rule(_, part) = frame { Some(part) } else { None })
    }

    /// A graph or an operator runs later, and is detached only if that run is.
    #[inline]
    pub fn is_detached(&self) -> bool {
        let runs_later =
            |frame: &&Frame| matches!(frame, Frame::Capture(Purpose::Graph | Purpose::Operator, _));
        self.0
            .iter()
            .rev()
            .take_while(|frame| !runs_later(frame))
            .any(|frame| matches!(frame, Frame::Detached))
    }

    /// Whether the actions performed now may be differentiated.
    #[inline]
    pub fn is_differentiable(&self) -> bool {
        self.0.iter().any(|frame| matches!(frame, Frame::Recording(..) | Frame::Capture(..)))
    }

    #[inline]
    pub fn captures(&self, wanted: Purpose) -> bool {
        self.0.iter().any(|frame| matches!(frame, Frame::Capture(purpose, _) if *purpose == wanted))
    }

    /// Whether actions must be grouped by call now.
    #[inline]
    pub fn expects_call(&self) -> bool {
        self.captures(Purpose::Graph) && !self.captures(Purpose::Call)
    }

    /// The components of a storage whose derivatives would be lost if the host read them now.
    pub fn withheld(&self, storage: StorageId) -> ComponentSet {
        let Some(Frame::Recording(recording, _)) = self.0.first() else {
            return ComponentSet::EMPTY;
        };
        match self.rule() {
            Some(RulePart::Value(inputs)) => recording
                .active(storage)
                .without(inputs.allowed.get(&storage).copied().unwrap_or_default()),
            _ if self.is_detached() => ComponentSet::EMPTY,
            _ => recording.active(storage),
        }
    }

    pub fn refuse_in_graph(&self, what: &str) -> Result<()> {
        if !self.captures(Purpose::Graph) {
            return Ok(());
        }
        Err(Error::InvalidArgument(format!(
            "{what} cannot be part of a graph, which holds launches, solves, `fill`, `set`, `copy` and \
             the operations on sparse cells; do it before or after the graph runs"
        )))
    }

    pub fn refuse_in_operator(&self, what: &str, at: Source) -> Result<()> {
        if !self.captures(Purpose::Operator) {
            return Ok(());
        }
        Err(Error::InvalidArgument(format!(
            "{at}: {what} cannot be part of a solver's operator, which is a fixed sequence of launches"
        )))
    }

    /// Refuses a call that can be part of no operator, graph or recording.
    pub fn refuse_in_any(&self, what: &str, at: Source) -> Result<()> {
        self.refuse_in_operator(what, at)?;
        self.refuse_in_graph(what)?;
        if !self.is_recording() {
            return Ok(());
        }
        Err(Error::InvalidArgument(format!(
            "{at}: {what} cannot be part of a recording; for second derivatives use `Tape::hvp`, \
             or `gradient` inside a kernel"
        )))
    }
}
