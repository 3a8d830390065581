//! Estimates how many terms one launch adds to an element of an `f32` field.
//!
//! The rounding error of a running sum grows with its length: a million equal terms are 1% off in
//! `f32`. The engine uses these estimates to find the sums that need more precision.
//!
//! An add runs once for each value of the *counters* around it, which are the indices of the
//! parallel loop and of the inner loops. If its indices are arithmetic on the counters, its terms
//! spread evenly over the elements that those indices can name. If they are loaded from memory, as
//! in `table[material[i]]`, nothing is known, and the shape of the task has to serve as a guide.

use rustc_hash::FxHashMap;

use super::{Ranges, range::Interval};
use crate::ir::{Binary, Block, Component, Op, Reduction, Source, Stmt, Task, Type, Unary, Value};

/// A plain `f32` sum of this many terms is off by less than 10⁻⁴, even if they are all equal.
pub const SHORT_SUM: usize = 1 << 12;
/// The length that is assumed for a loop whose bounds are only known at the launch.
const LONG_LOOP: usize = 1 << 20;
/// A sum in `f64` costs next to nothing for this many elements, so it is used when in doubt.
const FEW_ELEMENTS: usize = 256;

/// One statement that adds to an `f32` component.
pub struct Add {
    /// It tells the statement from all others.
    pub stmt: *const Stmt,
    pub component: Component,
    pub source: Source,
    pub indexing: Indexing,
    /// Those of the parallel loop.
    pub iterations: usize,
    /// How often it runs in one iteration.
    pub passes: usize,
    /// The number of elements that its terms can go to.
    pub spread: usize,
    /// The number of elements that a copy must hold to be sure of having all of those.
    pub reach: usize,
    /// The length of a loop around it is not known, and has been assumed.
    is_guess: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Indexing {
    /// All terms go to one element.
    Fixed,
    /// The indices are arithmetic on the counters.
    Regular,
    /// The indices depend on data.
    Irregular,
}

impl Add {
    pub fn terms(&self) -> usize {
        self.iterations.saturating_mul(self.passes)
    }

    /// The terms that the busiest element is known to get.
    pub fn least_per_element(&self) -> usize {
        if self.is_guess { 0 } else { self.terms() / self.spread }
    }

    /// The most terms that one element may get.
    pub fn most_per_element(&self) -> usize {
        match self.indexing {
            Indexing::Irregular => self.terms(),
            _ => self.terms() / self.spread,
        }
    }

    /// Whether some element probably gets a long sum. `siblings` counts the statements that add to
    /// the same component, this one included.
    pub fn is_long(&self, siblings: usize) -> bool {
        let mean = self.terms() / self.spread;
        // One look-up for each iteration is a table, of which one entry may serve most iterations.
        // Several are a stencil, a mesh or a list of neighbours, which share their terms out evenly.
        let crowd = if siblings == 1 && self.passes == 1 { 2 } else { 16 };
        let is_uneven = self.indexing == Indexing::Irregular
            && (self.iterations / self.spread >= crowd || mean > SHORT_SUM / 4);
        self.terms() > SHORT_SUM.max(self.reach) && (mean > SHORT_SUM || is_uneven)
    }
}

/// All the statements of `task` that add to an `f32` component.
pub fn adds_in(task: &Task) -> Vec<Add> {
    let mut survey = AddFinder { task, ranges: Ranges::of(task), values: FxHashMap::default() };
    let mut counters = Vec::new();
    for (&index, axis) in task.body.params.iter().zip(&task.domain) {
        survey.declare_counter(index);
        counters.push((index, axis.known_len()));
    }
    survey.follow(&task.body);
    let mut adds = Vec::new();
    survey.collect(&task.body, &mut counters, &survey.indexed_extents(), &mut adds);
    adds
}

/// How a value changes during a launch.
#[derive(Clone, Default)]
struct Variation {
    /// The counters that it depends on, in ascending order.
    counters: Vec<Value>,
    /// It differs between iterations or passes in a way that depends on data.
    is_irregular: bool,
    /// It depends on memory, so the host cannot compute it.
    is_loaded: bool,
    /// It is `a * counter + b`, where `a` and `b` do not change during the launch.
    is_linear: bool,
}

impl Variation {
    fn varies(&self) -> bool {
        self.is_irregular || !self.counters.is_empty()
    }
}

struct AddFinder<'a> {
    task: &'a Task,
    ranges: Ranges,
    values: FxHashMap<Value, Variation>,
}

impl AddFinder<'_> {
    fn declare_counter(&mut self, counter: Value) {
        let variation =
            Variation { counters: vec![counter], is_linear: true, ..Variation::default() };
        self.values.insert(counter, variation);
    }

    /// What branches yield and loops carry has no entry, and is irregular.
    fn variation(&self, value: Value) -> Variation {
        let unknown = || Variation { is_irregular: true, is_loaded: true, ..Variation::default() };
        self.values.get(&value).cloned().unwrap_or_else(unknown)
    }

    fn combined(&self, values: &[Value]) -> Variation {
        let mut all = Variation::default();
        for one in values.iter().map(|&value| self.variation(value)) {
            all.counters.extend(one.counters);
            all.is_irregular |= one.is_irregular;
            all.is_loaded |= one.is_loaded;
        }
        all.counters.sort_unstable();
        all.counters.dedup();
        all
    }

    fn follow(&mut self, block: &Block) {
        block.walk(&mut |stmt| match stmt.op {
            Op::Loop => self.declare_counter(stmt.blocks[0].params[0]),
            _ if stmt.op.is_arithmetic() || matches!(stmt.op, Op::Load(_)) => {
                self.values.insert(stmt.result(), self.of_result(stmt));
            }
            _ => {}
        });
    }

    fn of_result(&self, stmt: &Stmt) -> Variation {
        use Binary::*;
        let mut result = self.combined(&stmt.operands);
        let mut varying = stmt.operands.iter().map(|&v| self.variation(v)).filter(|v| v.varies());
        let has_one_linear =
            varying.next().is_some_and(|v| v.is_linear) && varying.next().is_none();
        let is_affine = matches!(stmt.op, Op::Binary(Add | Sub | Mul) | Op::Unary(Unary::Neg));
        let divides_evenly = matches!(stmt.op, Op::Binary(Div | Rem | Shl | Shr | And))
            && self.ranges.get(stmt.operands[1]).single().is_some();
        result.is_irregular |= result.varies() && !is_affine && !divides_evenly;
        result.is_loaded |= matches!(stmt.op, Op::Load(_));
        result.is_linear = is_affine && has_one_linear;
        result
    }

    /// A counter that indexes a field cannot run further than that field is long.
    fn indexed_extents(&self) -> FxHashMap<Value, usize> {
        let mut extents = FxHashMap::default();
        self.task.body.walk(&mut |stmt| {
            let Some((component, _)) = stmt.op.access() else { return };
            for (&index, axis) in stmt.indices().iter().zip(self.task.layout(component.slot).axes())
            {
                let variation = self.variation(index);
                if variation.is_linear {
                    let longest = extents.entry(variation.counters[0]).or_insert(0);
                    *longest = axis.len.max(*longest);
                }
            }
        });
        extents
    }

    /// `counters` has those around the block, each with its length if that is known.
    fn collect(
        &self,
        block: &Block,
        counters: &mut Vec<(Value, Option<usize>)>,
        extents: &FxHashMap<Value, usize>,
        adds: &mut Vec<Add>,
    ) {
        for stmt in &block.stmts {
            match stmt.op {
                Op::Accumulate(component, Reduction::Add)
                    if self.task.component_type(component) == Type::F32 =>
                {
                    adds.push(self.add(stmt, component, counters, extents));
                }
                Op::Loop => {
                    let limit = self.ranges.get(stmt.operands[0]).high;
                    let passes = (limit < Interval::ANY.high / 2).then_some(limit.max(0) as usize);
                    counters.push((stmt.blocks[0].params[0], passes));
                    self.collect(&stmt.blocks[0], counters, extents, adds);
                    counters.pop();
                }
                _ => stmt.blocks.iter().for_each(|arm| self.collect(arm, counters, extents, adds)),
            }
        }
    }

    fn add(
        &self,
        stmt: &Stmt,
        component: Component,
        counters: &[(Value, Option<usize>)],
        extents: &FxHashMap<Value, usize>,
    ) -> Add {
        let slot = &self.task.slots[component.slot];
        let (mut named, mut reach) = (1usize, 1usize);
        for (&index, axis) in stmt.indices().iter().zip(slot.layout.axes()) {
            let (variation, range) = (self.variation(index), self.ranges.get(index));
            let values = axis.len.min((range.high - range.low + 1) as usize);
            named = named.saturating_mul(if variation.varies() { values } else { 1 });
            let is_known = !variation.varies() && !variation.is_loaded;
            reach = reach.saturating_mul(if is_known { 1 } else { values });
        }

        let is_derivative = slot.binding.adjoint || slot.binding.dual;
        let unknown_passes = if is_derivative && reach <= FEW_ELEMENTS { LONG_LOOP } else { 1 };
        let axes = self.task.domain.len();
        let lengths = counters.iter().enumerate().map(|(depth, &(counter, known))| {
            let guess = if depth < axes { LONG_LOOP } else { unknown_passes };
            (counter, known.or(extents.get(&counter).copied()).unwrap_or(guess))
        });
        let lengths: Vec<_> = lengths.collect();
        let product = |lengths: &[(Value, usize)]| {
            lengths.iter().fold(1usize, |product, &(_, len)| product.saturating_mul(len))
        };

        let variation = self.combined(stmt.indices());
        let mut used = lengths.clone();
        used.retain(|(counter, _)| variation.is_irregular || variation.counters.contains(counter));
        Add {
            stmt,
            component,
            source: stmt.source,
            indexing: match variation {
                Variation { is_irregular: true, .. } => Indexing::Irregular,
                _ if variation.varies() => Indexing::Regular,
                _ => Indexing::Fixed,
            },
            iterations: product(&lengths[..axes]),
            passes: product(&lengths[axes..]),
            spread: named.min(product(&used)).max(1),
            reach,
            is_guess: counters.iter().any(|(c, known)| known.is_none() && !extents.contains_key(c)),
        }
    }
}
