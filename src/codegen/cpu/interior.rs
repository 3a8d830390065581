//! Finds the iterations of a stencil that lie clear of its borders. They get a loop of their own, which needs
//! neither the tests of the indices nor their masks.

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Interval, Region, Regions},
    ir::{Extent, Op, Task, Value},
};

/// A second copy of a longer body would take too long to compile.
const MAX_STATEMENTS: usize = 2000;
/// An interior spans at least so many vectors along the last axis.
const LEAST_VECTORS: usize = 3;
/// It holds at least this share of the iterations.
const LEAST_SHARE: f64 = 0.4;

pub struct Interior {
    pub bounds: Vec<Extent>,
    /// The conditions of branches that have one value throughout it.
    pub decided: FxHashMap<Value, bool>,
}

impl Interior {
    pub fn of(task: &Task, lanes: usize) -> Option<Self> {
        let iterations = task.known_iterations().filter(|&count| count > 1)?;
        if task.body.size() > MAX_STATEMENTS {
            return None;
        }
        let (regions, unshifted) = (Regions::of(task), vec![0; task.domain.len()]);
        let bounds = regions.interior([(&task.body, &unshifted[..])], &regions.domain().bounds());
        let inside = Region(bounds.iter().map(|&axis| vec![Interval::of_extent(axis)]).collect());
        let mut decided = FxHashMap::default();
        task.body.walk(&mut |stmt| {
            if let (Op::If, &[condition]) = (&stmt.op, &stmt.operands[..]) {
                decided.extend(regions.decide(condition, &inside).map(|holds| (condition, holds)));
            }
        });
        let is_large = bounds.last()?.len >= LEAST_VECTORS * lanes
            && inside.iterations() as f64 >= LEAST_SHARE * iterations as f64;
        (is_large && !decided.is_empty()).then_some(Self { bounds, decided })
    }
}
