//! The memory operations of a task, and which of them can meet at an element.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    affine::{Forms, Variance},
    range::{Interval, Ranges},
};
use crate::ir::{Block, Component, Constant, Op, Reduction, Source, Task, Touch, Value, Values};

pub struct Access {
    /// Its place among the task's accesses, in program order. Rules of `Custom` count too.
    pub number: usize,
    pub component: Component,
    pub touch: Touch,
    pub indices: Values,
    pub source: Source,
    /// What it writes, if that is a constant.
    pub constant: Option<Constant>,
    /// The way down to it: the number of a statement, that of one of its blocks, and so on.
    pub path: Vec<usize>,
    /// How much of `path` leads to the outermost loop around it.
    loop_depth: Option<usize>,
}

impl Access {
    pub fn writes(&self) -> bool {
        self.touch != Touch::Load
    }

    /// Whether two iterations may do these to one element, in either order.
    pub fn commutes_with(&self, other: &Self) -> bool {
        let as_reduction = |touch| match touch {
            Touch::FetchAdd => Touch::Accumulate(Reduction::Add),
            other => other,
        };
        as_reduction(self.touch) == as_reduction(other.touch)
            && (self.touch != Touch::Store
                || self.constant.is_some_and(|c| Some(c) == other.constant))
    }

    /// Whether one iteration can run this and then `other`.
    pub fn can_precede(&self, other: &Self) -> bool {
        let same_loop = |depth| other.path.starts_with(&self.path[..depth]);
        self.number < other.number || self.loop_depth.is_some_and(same_loop)
    }
}

/// How far apart, along each axis of the domain, two iterations can be if they meet.
pub type Reach = SmallVec<[usize; 4]>;

pub struct Accesses {
    by_component: BTreeMap<Component, Vec<Access>>,
    forms: Forms,
    /// The distance between the first and the last iteration of each axis.
    spans: SmallVec<[i128; 4]>,
}

impl Accesses {
    pub fn of(task: &Task) -> Self {
        let mut collector = Collector::default();
        collector.block(&task.body, None);
        let span = |&axis| Interval::of_axis(axis).high - Interval::of_axis(axis).low;
        Self {
            by_component: collector.by_component,
            forms: Forms::of(task),
            spans: task.domain.iter().map(span).collect(),
        }
    }

    /// The accesses to each component, in program order.
    pub fn groups(&self) -> impl Iterator<Item = &[Access]> {
        self.by_component.values().map(Vec::as_slice)
    }

    pub fn ranges(&self) -> &Ranges {
        &self.forms.ranges
    }

    /// Whether the access goes to the same element throughout a launch.
    pub fn is_fixed(&self, access: &Access) -> bool {
        access.indices.iter().all(|&index| self.forms.variance(index) == Variance::Never)
    }

    /// Whether two accesses to a component, by one iteration, can be to the same element.
    pub fn can_coincide(&self, a: &Access, b: &Access) -> bool {
        a.indices.iter().zip(&b.indices).all(|(&a, &b)| {
            let difference = self.forms.difference(a, b, Variance::PerIteration);
            !difference.indivisible && difference.rest.contains(0)
        })
    }

    /// `None` if two different iterations cannot meet through these accesses to a component.
    pub fn reach(&self, a: &Access, b: &Access) -> Option<Reach> {
        let pairs = a.indices.iter().zip(&b.indices);
        let differences: SmallVec<[_; 4]> =
            pairs.map(|(&a, &b)| self.forms.difference(a, b, Variance::Never)).collect();
        let mut reach = self.spans.clone();
        // In `n * i + j`, pinning `i` pins `j` in the next round.
        for _ in 0..self.spans.len() {
            for difference in &differences {
                let without = |left_out: Option<usize>, reach: &[i128]| {
                    let others =
                        difference.distances.iter().filter(|term| Some(term.0) != left_out);
                    let slack =
                        others.map(|&(axis, factor)| factor.abs() * reach[axis]).sum::<i128>();
                    difference.rest + Interval { low: -slack, high: slack }
                };
                if difference.indivisible || !without(None, &reach).contains(0) {
                    return None;
                }
                for &(axis, factor) in &difference.distances {
                    let furthest = without(Some(axis), &reach).magnitude() / factor.abs();
                    reach[axis] = reach[axis].min(furthest);
                }
            }
        }
        reach.iter().any(|&apart| apart > 0).then(|| reach.iter().map(|&r| r as usize).collect())
    }

    /// Whether no other iteration touches the element of `access`, which is in `group`.
    pub fn is_exclusive(&self, access: &Access, group: &[Access]) -> bool {
        group.iter().all(|other| self.reach(access, other).is_none())
    }

    /// The pairs of accesses that would be a race if two iterations met there, and might.
    pub fn possible_races(&self) -> impl Iterator<Item = (&Access, &Access)> {
        let pairs = self.groups().flat_map(|group| {
            group.iter().enumerate().flat_map(move |(k, a)| group[k..].iter().map(move |b| (a, b)))
        });
        pairs.filter(|(a, b)| !a.commutes_with(b) && self.reach(a, b).is_some())
    }
}

#[derive(Default)]
struct Collector {
    by_component: BTreeMap<Component, Vec<Access>>,
    constants: FxHashMap<Value, Constant>,
    path: Vec<usize>,
    count: usize,
}

impl Collector {
    fn block(&mut self, block: &Block, loop_depth: Option<usize>) {
        for (position, stmt) in block.stmts.iter().enumerate() {
            self.path.push(position);
            if let Op::Const(constant) = stmt.op {
                self.constants.insert(stmt.result(), constant);
            }
            if let Some((component, touch)) = stmt.op.access() {
                let written = stmt.op.written().map(|_| stmt.value());
                self.by_component.entry(component).or_default().push(Access {
                    number: self.count,
                    component,
                    touch,
                    indices: stmt.indices().into(),
                    source: stmt.source,
                    constant: written.and_then(|value| self.constants.get(&value).copied()),
                    path: self.path.clone(),
                    loop_depth,
                });
                self.count += 1;
            }
            let loop_depth = loop_depth.or((stmt.op == Op::Loop).then_some(self.path.len()));
            for (number, nested) in stmt.blocks.iter().enumerate() {
                self.path.push(number);
                self.block(nested, loop_depth);
                self.path.pop();
            }
            self.path.pop();
        }
    }
}
