//! The oracle's record of races and bad indices, found by noting every access.

use std::collections::BTreeSet;

use super::program::How;

/// More than a program has loads, so only stores of ever more values are left out.
const MAX_RIVALS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Race,
    OutOfBounds,
    LocalOutOfBounds,
    DivisionByZero,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Touch {
    /// With the address of its expression.
    Load(usize),
    /// With the bits that it sets.
    Write(How, u64),
}

/// A field and a cell.
type Element = (usize, usize);

#[derive(Default)]
pub struct Faults {
    /// The refusals that the program deserves.
    pub kinds: BTreeSet<Fault>,
    /// A statement is at fault, so a refusal is required.
    pub is_certain: bool,
    /// Expressions at fault. They may go unnoticed if nothing uses their values.
    blamed: BTreeSet<usize>,
    /// Those of the running parallel loop, each with its iteration.
    touches: Vec<(Element, Touch, usize)>,
    iteration: Option<usize>,
}

impl Faults {
    pub fn certain(&mut self, fault: Fault) {
        self.kinds.insert(fault);
        self.is_certain = true;
    }

    pub fn blame(&mut self, fault: Fault, site: usize) {
        self.kinds.insert(fault);
        self.blamed.insert(site);
    }

    pub fn blames(&self, site: usize) -> bool {
        self.blamed.contains(&site)
    }

    pub fn blames_any(&self) -> bool {
        !self.blamed.is_empty()
    }

    /// `element` is `None` if the access is out of bounds.
    pub fn note(&mut self, element: Option<Element>, touch: Touch) {
        match (element, touch, self.iteration) {
            (None, Touch::Load(site), _) => self.blame(Fault::OutOfBounds, site),
            (None, Touch::Write(..), _) => self.certain(Fault::OutOfBounds),
            (Some(element), _, Some(iteration)) => self.touches.push((element, touch, iteration)),
            (Some(_), _, None) => {}
        }
    }

    pub fn start_iteration(&mut self) {
        self.iteration = Some(self.iteration.map_or(0, |earlier| earlier + 1));
    }

    pub fn end_parallel_loop(&mut self) {
        self.iteration = None;
        let mut touches = std::mem::take(&mut self.touches);
        touches.sort_unstable();
        for at_element in touches.chunk_by(|a, b| a.0 == b.0) {
            let alike = at_element.chunk_by(|a, b| a.1 == b.1);
            let kinds: Vec<_> =
                alike.map(|run| (run[0].1, [run[0].2, run[run.len() - 1].2])).collect();
            for (k, &(a, [first, last])) in kinds.iter().enumerate() {
                let by_others = |kind: &&(Touch, [usize; 2])| first != last || kind.1 != [first; 2];
                for &(b, _) in kinds[k..].iter().filter(by_others).take(MAX_RIVALS) {
                    self.meet(a, b);
                }
            }
        }
    }

    /// Two iterations did these to one element. Loads sort first.
    fn meet(&mut self, a: Touch, b: Touch) {
        match (a, b) {
            (_, Touch::Load(_)) => {}
            (Touch::Load(site), _) => self.blame(Fault::Race, site),
            // Setting one value is allowed if it is a constant, and may be refused otherwise.
            (Touch::Write(How::Set, _), _) if a == b => drop(self.kinds.insert(Fault::Race)),
            _ if a == b => {}
            _ => self.certain(Fault::Race),
        }
    }
}
