//! Turns the adjoint of a stencil from a scatter into a gather. Each iteration computes the terms that its
//! neighbours would add to its cell, and adds their sum.
//!
//! ```text
//! parallel i in 1..9:           parallel i in 0..10:
//!   g = dy[i] * k[i]       =>     left = if i < 8 { dy[i + 1] * k[i + 1] } else { 0 }
//!   dx[i - 1] += g                right = if i > 1 { dy[i - 1] * k[i - 1] } else { 0 }
//!   dx[i + 1] += g                dx[i] += left + right
//! ```
//!
//! A term cannot be computed by a neighbour if it loads what the task overwrites. Where the task overwrites a
//! whole field, it is given another buffer to write. Where it does so in a border, the iterations there
//! still scatter on a GPU, and all do on a CPU.
//!
//! For a CPU the terms are written out twice: with their branches, and without them for the largest box of cells in
//! which all branches on the indices go one way.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Processor, can_restructure};
use crate::{
    analysis::{Access, Accesses, Interval, Offsets, Region, Regions},
    ir::{
        AccessKind, Axis, Binary, Block, Builder, Component, Copier, Extent, Op, Reduction, Stmt,
        Task, Unary, Value, ValueMap, Values, Variable,
    },
    opt::{clean_up, fold_conditions, remove_dead_code, remove_variables, separate_outputs},
};

/// The operations on floats, and loads, that may be repeated to spare one shared add.
const COST_OF_ADD: usize = 16;
/// A task with more statements, or a gather with more, would take too long to compile.
const MAX_STATEMENTS: usize = 4000;
/// The share of a domain that counts as most of it.
const MOST: f64 = 0.75;

pub fn gather_stencil(task: &mut Task, processor: Processor) {
    if let Some(scatter) = Scatter::worth_gathering(task, processor) {
        *task = scatter.gather(processor);
    }
}

/// Sends the writes that would stand in the way of a gather to other buffers. A launch binds those, so this comes
/// before the task is loaded.
pub fn separate_for_gather(task: &mut Task, processor: Processor) {
    let Some(Scatter { overwritten, .. }) = Scatter::of(task) else { return };
    let mut separate = task.clone();
    separate_outputs(&mut separate, |slot| {
        overwritten.iter().any(|component| component.slot == slot)
    });
    if Scatter::worth_gathering(&separate, processor).is_some() {
        *task = separate;
    }
}

/// How far an element is from the iteration that adds to it, along each axis of the domain.
type Displacement = SmallVec<[i32; 4]>;

/// An index of a cell: that of the iteration along an axis, or the same in all iterations.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CellIndex {
    Axis(usize),
    Uniform(Value),
}

/// A component of one cell for each iteration.
type Target = (Component, Vec<CellIndex>);

struct DisplacedAdd {
    target: Target,
    displacement: Displacement,
    region: Region,
}

/// What gives the terms of all adds with one displacement.
struct Terms {
    block: Block,
    /// The box of the iterations whose terms are gathered.
    sources: Region,
}

/// A task whose adds are worth gathering.
struct Scatter<'a> {
    task: &'a Task,
    regions: Regions<'a>,
    /// The statements that give the values which all iterations share.
    uniform: Vec<&'a Stmt>,
    /// By their components and indices.
    adds: FxHashMap<(Component, Values), DisplacedAdd>,
    /// But for those that go to the iteration's own cell.
    terms: BTreeMap<Displacement, Terms>,
    /// The components that the task both loads and writes.
    overwritten: FxHashSet<Component>,
}

impl<'a> Scatter<'a> {
    fn of(task: &'a Task) -> Option<Self> {
        let suits = task.known_iterations().is_some_and(|count| count > 1)
            && task.slots.iter().any(|slot| slot.binding.adjoint)
            && task.body.size() <= MAX_STATEMENTS
            && !task.body.any(|stmt| matches!(stmt.op, Op::Loop | Op::Rescale(..)))
            && can_restructure(task);
        let (adds, terms, overwritten) = Default::default();
        let (regions, uniform) = suits.then(|| (Regions::of(task), uniform_statements(task)))?;
        let mut this = Self { task, regions, uniform, adds, terms, overwritten };
        this.find_adds();
        this.find_terms()?;
        this.find_overwritten().map(|()| this)
    }

    fn find_adds(&mut self) {
        let (task, offsets) = (self.task, Offsets::of(self.task));
        let uniform = FxHashSet::from_iter(self.uniform.iter().map(|stmt| stmt.result()));
        let displaced = |stmt: &Stmt, region: &Region| {
            let Op::Accumulate(to, Reduction::Add) = stmt.op else { return None };
            let mut displacement = vec![None; task.domain.len()];
            let cell = stmt.indices().iter().map(|&index| {
                let (base, offset) = offsets.split(index);
                match task.body.params.iter().position(|&param| param == base) {
                    Some(k) => {
                        displacement[k].replace(offset).is_none().then_some(CellIndex::Axis(k))
                    }
                    None => uniform.contains(&index).then_some(CellIndex::Uniform(index)),
                }
            });
            let target = (to, cell.collect::<Option<_>>()?);
            let displacement = displacement.into_iter().collect::<Option<_>>()?;
            // The forward task has checked the indices of an adjoint, so a cell outside it gets no term.
            (task.slots[to.slot].binding.adjoint && !region.is_empty()).then(|| DisplacedAdd {
                target,
                displacement,
                region: region.clone(),
            })
        };
        self.regions.walk(&task.body, self.regions.domain(), &mut |stmt, region| {
            if let Some(add) = displaced(stmt, region) {
                let known = self.adds.entry((add.target.0, stmt.indices().into())).or_insert(add);
                known.region = known.region.join(region);
            }
        });
        // With a single displacement, iterations do not meet anyway.
        let (mut first, mut shared) = (BTreeMap::new(), Vec::new());
        for add in self.adds.values() {
            if *first.entry(&add.target).or_insert(&add.displacement) != &add.displacement {
                shared.push(add.target.clone());
            }
        }
        // Other sums for the own cell join them, which leaves the branch around them without an effect.
        let mut observed = FxHashSet::default();
        task.body.walk(&mut |stmt| {
            observed.extend(stmt.op.access().filter(|_| self.add(stmt).is_none()).map(|(to, _)| to))
        });
        self.adds.retain(|_, add| {
            shared.contains(&add.target)
                || is_zero(&add.displacement) && !observed.contains(&add.target.0)
        });
    }

    /// `None` if there are none, or they cost too much to compute again.
    fn find_terms(&mut self) -> Option<()> {
        let mut regions = BTreeMap::<&Displacement, Region>::new();
        for add in self.adds.values().filter(|add| !is_zero(&add.displacement)) {
            let all = regions.entry(&add.displacement).or_insert_with(|| add.region.clone());
            *all = all.join(&add.region);
        }
        let (mut cost, mut size) = (0, 0);
        for (displacement, region) in regions {
            let is_own =
                |stmt: &Stmt| self.add(stmt).is_some_and(|add| add.displacement == *displacement);
            let block = only_effects(&self.task.body, &is_own);
            block.walk(&mut |stmt| {
                cost += match stmt.op {
                    Op::Const(_) | Op::If => 0,
                    Op::Call(ref callee) => callee.body.size(),
                    _ => stmt.results.iter().filter(|&&x| self.task.ty(x).is_float()).count(),
                }
            });
            size += block.size();
            if cost > COST_OF_ADD * self.adds.len() || size > MAX_STATEMENTS {
                return None;
            }
            self.terms.insert(displacement.clone(), Terms { block, sources: region.hull() });
        }
        (!self.terms.is_empty()).then_some(())
    }

    /// `None` if an iteration can see its own writes, or the elements that are gathered.
    fn find_overwritten(&mut self) -> Option<()> {
        let (accesses, mut is_gathered) = (Accesses::of(self.task), Vec::new());
        self.task.body.walk(&mut |stmt| {
            is_gathered.extend(stmt.op.access().map(|_| self.add(stmt).is_some()));
        });
        let meet =
            |a: &Access, b: &Access| accesses.can_coincide(a, b) || accesses.reach(a, b).is_some();
        for write in accesses.groups().flatten().filter(|access| access.writes()) {
            let others = accesses.near(write).filter(|other| other.touch != write.touch);
            for other in others.filter(|other| meet(write, other)) {
                let is_load = other.touch == AccessKind::Load;
                if is_gathered[write.number] || is_load && write.can_precede(other) {
                    return None;
                }
                self.overwritten.extend(is_load.then_some(write.component));
            }
        }
        accesses.possible_races().next().is_none().then_some(())
    }

    fn add(&self, stmt: &Stmt) -> Option<&DisplacedAdd> {
        let Op::Accumulate(to, Reduction::Add) = stmt.op else { return None };
        self.adds.get(&(to, stmt.indices().into()))
    }

    /// Leaves the iterations whose terms load what is overwritten to scatter them. That pays only on a GPU, where
    /// the other iterations are spared their atomics.
    fn worth_gathering(task: &'a Task, processor: Processor) -> Option<Self> {
        let mut this = Self::of(task)?;
        let is_overwritten =
            |stmt: &Stmt| matches!(stmt.op, Op::Load(from) if this.overwritten.contains(&from));
        let scatters = this.terms.values().any(|terms| terms.block.any(is_overwritten));
        match processor {
            _ if !scatters => Some(this),
            Processor::Gpu { .. } => this.avoid_overwritten().then_some(this),
            Processor::Cpu { .. } => None,
        }
    }

    /// Says whether enough is left to gather.
    fn avoid_overwritten(&mut self) -> bool {
        for Terms { block, sources } in self.terms.values_mut() {
            self.regions.walk(block, self.regions.domain(), &mut |stmt, region| {
                if matches!(stmt.op, Op::Load(from) if self.overwritten.contains(&from)) {
                    *sources = sources.largest_box_outside(region);
                }
            });
        }
        self.adds.retain(|_, add| {
            let Some(terms) = self.terms.get(&add.displacement) else { return true };
            add.region = add.region.intersection(&terms.sources);
            !add.region.is_empty()
        });
        self.terms.retain(|own, _| self.adds.values().any(|add| add.displacement == *own));
        let iterations = self.regions.domain().iterations() as f64;
        let is_large = |terms: &Terms| terms.sources.iterations() as f64 >= iterations / 2.0;
        !self.terms.is_empty() && self.terms.values().all(is_large)
    }

    fn gather(&self, processor: Processor) -> Task {
        let (original, mut b) = (self.task, Builder::new(self.task.types.clone()));
        let own = self.regions.domain();
        let reached = self.adds.values().fold(own.clone(), |all, add| all.join(&add.reached()));
        let domain = reached.bounds();
        let cell = b.fresh_like(&original.body.params);
        b.source = original.body.stmts[original.body.stmts.len() - 1].source;

        let targets = BTreeSet::from_iter(self.adds.values().map(|add| &add.target));
        let sums = BTreeMap::from_iter(targets.into_iter().map(|target| {
            let sum = b.variable(original.component_type(target.0));
            let zero = b.number(0.0, Value(sum.0));
            b.set(sum, zero);
            (target, sum)
        }));

        let add_own = |c: &mut Copier, stmt: &Stmt| match self.add(stmt) {
            Some(add) if is_zero(&add.displacement) => add_to(sums[&add.target], c, stmt),
            Some(add) => {
                let is_gathered =
                    c.b.is_inside(&cell, &self.terms[&add.displacement].sources.bounds());
                let is_scattered = c.b.unary(Unary::Not, is_gathered);
                c.b.when(is_scattered, |b| b.effect(stmt.op.clone(), &c.map.all(&stmt.operands)));
            }
            None => c.copy(stmt),
        };
        self.copy_at(&mut b, (&original.body, &own.bounds()), &cell, &add_own);
        let neighbour = |b: &mut Builder, displacement: &Displacement| {
            let add_term = |c: &mut Copier, stmt: &Stmt| match self.add(stmt) {
                Some(add) => add_to(sums[&add.target], c, stmt),
                None => c.copy_if_pure(stmt),
            };
            let back = |(&index, &by): (&Value, &i32)| b.binary_with(Binary::Sub, index, by);
            let (from, terms) = (
                Values::from_iter(cell.iter().zip(displacement).map(back)),
                &self.terms[displacement],
            );
            self.copy_at(b, (&terms.block, &terms.sources.bounds()), &from, &add_term);
        };
        for group in self.groups(&domain) {
            let all =
                |b: &mut Builder| group.iter().for_each(|displacement| neighbour(b, displacement));
            if matches!(processor, Processor::Gpu { .. }) {
                all(&mut b);
                continue;
            }
            let is_interior = b.is_inside(&cell, &self.interior(&group, &domain));
            let [interior, elsewhere] = [(); 2].map(|()| {
                b.open();
                all(&mut b);
                b.close(Values::new(), Values::new())
            });
            b.branch(is_interior, interior, elsewhere);
        }

        let mut map = ValueMap::default();
        self.uniform.iter().for_each(|stmt| b.copy(stmt, &mut map, |_| true));
        for (&target @ (to, indices), &sum) in &sums {
            let indices = Values::from_iter(indices.iter().map(|&index| match index {
                CellIndex::Axis(axis) => cell[axis],
                CellIndex::Uniform(value) => map.get(value),
            }));
            let (sum, has_terms) = (b.get(sum), self.may_have_terms(&mut b, target, &cell));
            let is_inside = b.is_inside(&indices, original.layout(to.slot).axes());
            let is_wanted = b.binary(Binary::And, has_terms, is_inside);
            b.when(is_wanted, |b| b.write(Op::Accumulate(*to, Reduction::Add), &indices, sum));
        }
        let mut task =
            Task { domain: domain.into_iter().map(Axis::over).collect(), ..original.clone() };
        b.finish(&mut task, cell);
        remove_variables(&mut task);
        clean_up(&mut task);
        fold_conditions(&mut task);
        task
    }

    /// Appends a test that holds for each cell which gets a term for the target, and for few that get none.
    fn may_have_terms(&self, b: &mut Builder, target: &Target, cell: &[Value]) -> Value {
        let mut by_source = BTreeMap::<&Region, Region>::new();
        for add in self.adds.values().filter(|add| add.target == *target) {
            let all = by_source.entry(&add.region).or_insert_with(|| add.reached());
            *all = all.join(&add.reached());
        }
        let least = MOST * self.regions.domain().iterations() as f64;
        let is_dense = b.bool(by_source.keys().any(|region| region.iterations() as f64 >= least));
        by_source.values().fold(is_dense, |any, reached| {
            let is_reached = reached.with_one_gap().emit_contains(b, cell);
            b.binary(Binary::Or, any, is_reached)
        })
    }

    /// Appends what the iteration with these `indices` does in a block, if it lies within the bounds.
    fn copy_at(
        &self,
        b: &mut Builder,
        (block, bounds): (&Block, &[Extent]),
        indices: &[Value],
        edit: &dyn Fn(&mut Copier, &Stmt),
    ) {
        let (mut map, runs) = (ValueMap::default(), b.is_inside(indices, bounds));
        map.bind(&self.task.body.params, indices);
        b.when(runs, |b| _ = Copier::new(b, map, edit).statements(block));
    }

    /// The displacements that share an interior. Where a border is thick, few cells are inside it along all
    /// axes, so those along each axis get their own.
    fn groups(&self, domain: &[Extent]) -> Vec<Vec<&Displacement>> {
        let cells = |axes: &[Extent]| axes.iter().map(|axis| axis.len as f64).product::<f64>();
        let all = Vec::from_iter(self.terms.keys());
        if cells(&self.interior(&all, domain)) >= MOST * cells(domain) {
            return vec![all];
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for displacement in all {
            let axes = Vec::from_iter(displacement.iter().map(|&by| by != 0));
            groups.entry(axes).or_default().push(displacement);
        }
        groups.into_values().collect()
    }

    /// The largest box of cells that no branch on the indices divides, in the terms for these displacements.
    fn interior(&self, displacements: &[&Displacement], domain: &[Extent]) -> Vec<Extent> {
        let terms = displacements.iter().map(|&shift| (&self.terms[shift].block, &shift[..]));
        self.regions.interior(terms, domain)
    }
}

impl DisplacedAdd {
    /// The cells that it adds to.
    fn reached(&self) -> Region {
        let shifted = |(runs, &by): (&Vec<Interval>, &i32)| {
            runs.iter().map(|&run| run + Interval::point(by)).collect()
        };
        Region(self.region.0.iter().zip(&self.displacement).map(shifted).collect())
    }
}

/// Adds the term of an add to a variable.
fn add_to(sum: Variable, c: &mut Copier, add: &Stmt) {
    let before = c.b.get(sum);
    let after = c.b.binary(Binary::Add, before, c.map.get(add.value()));
    c.b.set(sum, after);
}

fn is_zero(displacement: &Displacement) -> bool {
    displacement.iter().all(|&by| by == 0)
}

/// The arithmetic on constants and arguments that is safe outside its branches, in program order.
fn uniform_statements(task: &Task) -> Vec<&Stmt> {
    let (mut values, mut statements) = (FxHashSet::default(), Vec::new());
    task.body.walk(&mut |stmt| {
        let is_safe = match stmt.op {
            Op::Binary(Binary::Div | Binary::Rem) => statements.iter().any(|known: &&Stmt| {
                known.result() == stmt.operands[1]
                    && matches!(known.op, Op::Const(by) if by.to_i64() > 0)
            }),
            ref op => op.is_arithmetic(),
        };
        if is_safe && stmt.operands.iter().all(|operand| values.contains(operand)) {
            values.insert(stmt.result());
            statements.push(stmt);
        }
    });
    statements
}

/// What the `wanted` effects of a block need. Its values keep their numbers.
fn only_effects(block: &Block, is_wanted: &dyn Fn(&Stmt) -> bool) -> Block {
    fn filtered(block: &Block, is_wanted: &dyn Fn(&Stmt) -> bool) -> Block {
        let kept = block.stmts.iter().filter(|stmt| !stmt.op.has_effect() || is_wanted(stmt));
        let copy = |stmt: &Stmt| Stmt {
            op: stmt.op.clone(),
            operands: stmt.operands.clone(),
            blocks: stmt.blocks.iter().map(|nested| filtered(nested, is_wanted)).collect(),
            results: stmt.results.clone(),
            source: stmt.source,
        };
        Block {
            params: block.params.clone(),
            stmts: kept.map(copy).collect(),
            yields: block.yields.clone(),
        }
    }
    let mut block = filtered(block, is_wanted);
    remove_dead_code(&mut block);
    block
}
