//! The memory operations of a task, and which of them can meet at an element.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{
    affine::{Difference, Forms, gcd},
    range::{Interval, Ranges},
    variance::Variance,
    window::{Conditions, Window},
};
use crate::ir::{
    AccessKind, Block, Component, Constant, Op, Reduction, Source, Task, Value, Values,
};

/// For a larger class of accesses, it pays to look at all members at once first.
const MAX_COMPARED_IN_PAIRS: usize = 16;

#[derive(Clone)]
pub struct Access {
    /// Its place among the task's accesses, in program order. Rules of `Custom` count too.
    pub number: usize,
    pub component: Component,
    pub touch: AccessKind,
    pub indices: Values,
    pub source: Source,
    /// What it writes, if that is a constant.
    pub constant: Option<Constant>,
    /// The way down to it: the number of a statement, that of one of its blocks, and so on.
    pub path: Vec<usize>,
    /// How much of `path` leads to the outermost loop around it.
    loop_depth: Option<usize>,
    window: Window,
    /// It has the indices of a store that its slot vouches for.
    is_sole: bool,
    /// The number of its class in `Accesses::classes`.
    class: usize,
}

impl Access {
    pub fn writes(&self) -> bool {
        self.touch != AccessKind::Load
    }

    /// The path to its block.
    pub fn block(&self) -> &[usize] {
        &self.path[..self.path.len() - 1]
    }

    /// Whether two iterations may do these to one element, in either order.
    pub fn commutes_with(&self, other: &Self) -> bool {
        let as_reduction = |touch| match touch {
            AccessKind::FetchAdd => AccessKind::Accumulate(Reduction::Add),
            other => other,
        };
        as_reduction(self.touch) == as_reduction(other.touch)
            && (self.touch != AccessKind::Store
                || self.constant.is_some_and(|c| Some(c) == other.constant))
    }

    /// Whether one iteration can run this and then `other`.
    pub fn can_precede(&self, other: &Self) -> bool {
        let same_loop = |depth| other.path.starts_with(&self.path[..depth]);
        self.number < other.number || self.loop_depth.is_some_and(same_loop)
    }
}

/// How far apart, along each axis of the domain, two iterations can be if they meet.
pub type Distances = SmallVec<[usize; 4]>;

pub struct Accesses {
    by_component: BTreeMap<Component, Vec<Access>>,
    /// Accesses of different classes never meet, as those to `x[i, 0]` and `x[i, 1]`, or to `x[2 * i]` and
    /// `x[2 * j + 1]`. An unrolled kernel has too many accesses to compare them all in pairs. Each class has
    /// the positions of its members among the accesses to their component.
    classes: Vec<Vec<usize>>,
    /// By class: the indices that all its members share keep iterations apart, as `i` does in `x[i, p[k]]`.
    is_private: Vec<bool>,
    forms: Forms,
    /// By slot.
    is_race_free: Vec<bool>,
}

impl Accesses {
    pub fn of(task: &Task) -> Self {
        Self::collect(task, true)
    }

    /// As if every iteration made every access, for a pass that moves them out of branches.
    pub fn unconditional(task: &Task) -> Self {
        Self::collect(task, false)
    }

    fn collect(task: &Task, heeds_conditions: bool) -> Self {
        let forms = Forms::of(task);
        let conditions = heeds_conditions.then(|| Conditions::of(task, &forms.ranges));
        let mut collector = Collector { conditions, ..Collector::default() };
        let domain: Window = task.domain.iter().copied().map(Interval::of_axis).collect();
        collector.block(&task.body, None, &domain);
        let mut classes = Vec::new();
        for (component, group) in &mut collector.by_component {
            classify(group, &forms, &mut classes);
            if task.slots[component.slot].sole_stores.contains(component.index) {
                let stores = group.iter().filter(|access| access.touch == AccessKind::Store);
                let stored: FxHashSet<_> = stores.map(|store| store.indices.clone()).collect();
                group
                    .iter_mut()
                    .for_each(|access| access.is_sole = stored.contains(&access.indices));
            }
        }
        let is_race_free = task.slots.iter().map(|slot| slot.is_race_free).collect();
        let (by_component, is_private) = (collector.by_component, Vec::new());
        let mut this = Self { by_component, classes, is_private, forms, is_race_free };
        let mut is_private = vec![false; this.classes.len()];
        for group in this.groups() {
            for (position, access) in group.iter().enumerate() {
                let class = &this.classes[access.class];
                if class.len() > MAX_COMPARED_IN_PAIRS && class[0] == position {
                    is_private[access.class] = this.has_private_class(access, &domain);
                }
            }
        }
        this.is_private = is_private;
        this
    }

    fn has_private_class(&self, access: &Access, domain: &Window) -> bool {
        let is_shared = |&axis: &usize| {
            self.near(access).all(|other| other.indices[axis] == access.indices[axis])
        };
        let indices =
            (0..access.indices.len()).filter(is_shared).map(|axis| access.indices[axis]).collect();
        let common = Access { indices, window: domain.clone(), is_sole: false, ..access.clone() };
        self.reach(&common, &common).is_none()
    }

    /// The accesses to each component, in program order.
    pub fn groups(&self) -> impl Iterator<Item = &[Access]> {
        self.by_component.values().map(Vec::as_slice)
    }

    /// The accesses to its component that `access` might meet, itself included, in program order.
    pub fn near(&self, access: &Access) -> impl Iterator<Item = &Access> + use<'_> {
        let group = &self.by_component[&access.component];
        self.classes[access.class].iter().map(move |&position| &group[position])
    }

    /// Those of them that it might meet in another iteration.
    pub fn rivals(&self, access: &Access) -> impl Iterator<Item = &Access> + use<'_> {
        self.near(access).take(if self.is_private[access.class] { 0 } else { usize::MAX })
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
        let mut differences = self.differences(a, b, Variance::PerIteration);
        !self.lie_apart(a, b)
            && differences.all(|difference| !difference.indivisible && difference.rest.contains(0))
    }

    /// A quick test that settles most pairs of an unrolled kernel, which has very many.
    fn lie_apart(&self, a: &Access, b: &Access) -> bool {
        a.indices.iter().zip(&b.indices).any(|(&a, &b)| {
            let (a, b) = (self.ranges().get(a), self.ranges().get(b));
            a.high < b.low || b.high < a.low
        })
    }

    fn differences(
        &self,
        a: &Access,
        b: &Access,
        shared: Variance,
    ) -> impl Iterator<Item = Difference> {
        let pairs = a.indices.iter().zip(&b.indices);
        pairs.map(move |(&x, &y)| self.forms.difference([x, y], [&a.window, &b.window], shared))
    }

    /// `None` if two different iterations cannot meet at a cell through these accesses to a slot.
    pub fn reach(&self, a: &Access, b: &Access) -> Option<Distances> {
        // A sole store keeps others off its element, but not off the rest of its cell.
        if (a.is_sole || b.is_sole) && a.component == b.component || self.lie_apart(a, b) {
            return None;
        }
        let differences: SmallVec<[_; 4]> = self.differences(a, b, Variance::Never).collect();
        let between = |(&a, &b): (&Interval, &Interval)| a + b * Interval::point(-1);
        let mut apart: SmallVec<[_; 4]> = a.window.iter().zip(&b.window).map(between).collect();
        // In `n * i + j`, pinning `i` pins `j` in the next round.
        for _ in 0..apart.len() {
            for difference in &differences {
                let without = |left_out: Option<usize>, apart: &[Interval]| {
                    let others =
                        difference.distances.iter().filter(|term| Some(term.0) != left_out);
                    others.fold(difference.rest, |sum, &(axis, factor)| {
                        sum + apart[axis] * Interval::point(factor)
                    })
                };
                if difference.indivisible || !without(None, &apart).contains(0) {
                    return None;
                }
                for &(axis, factor) in &difference.distances {
                    let furthest = without(Some(axis), &apart).magnitude() / factor.abs();
                    let Interval { low, high } = apart[axis];
                    apart[axis] = Interval { low: low.max(-furthest), high: high.min(furthest) };
                    if apart[axis].low > apart[axis].high {
                        return None;
                    }
                }
            }
        }
        let reach: Distances = apart.iter().map(|apart| apart.magnitude() as usize).collect();
        reach.iter().any(|&distance| distance > 0).then_some(reach)
    }

    /// Whether no other iteration touches the element of `access`.
    pub fn is_exclusive(&self, access: &Access) -> bool {
        self.rivals(access).all(|other| self.reach(access, other).is_none())
    }

    /// The pairs of accesses that would be a race if two iterations met there, and might.
    pub fn possible_races(&self) -> impl Iterator<Item = (&Access, &Access)> {
        let open = self.groups().filter(|group| {
            !self.is_race_free[group[0].component.slot]
                && !group.iter().all(|access| access.commutes_with(&group[0]))
        });
        let pairs = open
            .flatten()
            .flat_map(|a| self.rivals(a).filter(|b| b.number >= a.number).map(move |b| (a, b)));
        pairs.filter(|(a, b)| !a.commutes_with(b) && self.reach(a, b).is_some())
    }
}

/// Puts the accesses to one component into new classes, by the remainders that their indices leave.
fn classify(group: &mut [Access], forms: &Forms, classes: &mut Vec<Vec<usize>>) {
    let step_along = |axis: usize| {
        group.iter().fold(0, |all, access| gcd(all, forms.congruence(access.indices[axis]).1))
    };
    let steps = Vec::from_iter((0..group[0].indices.len()).map(step_along));
    let mut numbers = FxHashMap::<SmallVec<[i128; 4]>, usize>::default();
    for (position, access) in group.iter_mut().enumerate() {
        let remainders = access.indices.iter().zip(&steps).map(|(&index, &step)| {
            let (constant, _) = forms.congruence(index);
            constant.checked_rem_euclid(step).unwrap_or(constant)
        });
        access.class = *numbers.entry(remainders.collect()).or_insert_with(|| {
            classes.push(Vec::new());
            classes.len() - 1
        });
        classes[access.class].push(position);
    }
}

#[derive(Default)]
struct Collector<'a> {
    conditions: Option<Conditions<'a>>,
    by_component: BTreeMap<Component, Vec<Access>>,
    constants: FxHashMap<Value, Constant>,
    path: Vec<usize>,
    count: usize,
}

impl Collector<'_> {
    fn block(&mut self, block: &Block, loop_depth: Option<usize>, window: &Window) {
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
                    window: window.clone(),
                    is_sole: false,
                    class: 0,
                });
                self.count += 1;
            }
            let loop_depth = loop_depth.or((stmt.op == Op::Loop).then_some(self.path.len()));
            for (number, nested) in stmt.blocks.iter().enumerate() {
                self.path.push(number);
                let conditions = self.conditions.as_ref().filter(|_| stmt.op == Op::If);
                let narrowed =
                    conditions.map(|known| known.narrow(window, stmt.operands[0], number == 0));
                self.block(nested, loop_depth, narrowed.as_ref().unwrap_or(window));
                self.path.pop();
            }
            self.path.pop();
        }
    }
}
