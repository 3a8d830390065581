//! Keeps an element in a variable while no other iteration can touch it (scalar promotion).
//!
//! One load and one store are left, so an update in place becomes a pure function of the old contents.
//! An adjoint can then recompute it from those. An element that each pass of a loop updates is carried by the loop.
//!
//! ```text
//! x[i] += a          =>   old = x[i]
//! x[i] = sin(x[i])        x[i] = sin(old + a)
//! ```

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Access, Accesses},
    ir::{
        AccessKind, Binary, Block, Builder, Component, Op, Source, Stmt, Task, Type, Value, Values,
        Variable,
    },
};

struct PromotedElement {
    component: Component,
    indices: Values,
    ty: Type,
    variable: Variable,
    source: Source,
}

/// Says whether any element was promoted; the task then has variables.
pub fn promote_elements(task: &mut Task) -> bool {
    let accesses = Accesses::unconditional(task);
    let mut pass = Promoter {
        builder: Builder::new(task.types.clone()),
        elements: Vec::new(),
        owners: FxHashMap::default(),
        loads: FxHashMap::default(),
        stores: FxHashMap::default(),
    };
    let mut rescaled = Vec::new();
    task.body.walk(&mut |stmt| {
        rescaled.extend(stmt.op.written().filter(|_| matches!(stmt.op, Op::Rescale(..))));
    });
    // What still accumulates in a compact component has no rounding of its own yet.
    let is_eligible = |group: &&[Access]| {
        let is_whole =
            |access: &Access| matches!(access.touch, AccessKind::Load | AccessKind::Store);
        !task.slots[group[0].component.slot].bookkeeping
            && !rescaled.contains(&group[0].component)
            && (task.format(group[0].component).is_none() || group.iter().all(is_whole))
    };
    for group in accesses.groups().filter(is_eligible) {
        let mut by_indices = BTreeMap::<_, Vec<_>>::new();
        for access in group {
            by_indices.entry(&access.indices).or_default().push(access);
        }
        for same in by_indices.values() {
            if let Some(depth) = home_depth(task, &accesses, same) {
                pass.plan(task, same, depth);
            }
        }
    }
    if pass.elements.is_empty() {
        return false;
    }
    let body = std::mem::take(&mut task.body);
    pass.statements(body.stmts, &mut Vec::new());
    pass.builder.finish(task, body.params);
    true
}

/// If the accesses in `same` are worth promoting, the length of the path to their common block.
fn home_depth(task: &Task, accesses: &Accesses, same: &[&Access]) -> Option<usize> {
    let (first, last) = (same[0], same[same.len() - 1]);
    let shared = first.path.iter().zip(&last.path).take_while(|(a, b)| a == b).count();
    let depth = shared.min(first.path.len() - 1) / 2 * 2;
    let is_direct = |access: &&Access| access.path.len() == depth + 1;
    let axes = task.layout(first.component.slot).axes();
    let in_bounds =
        first.indices.iter().zip(axes).all(|(&i, &a)| accesses.ranges().is_within(i, a));

    let touches: Vec<_> = same.iter().map(|access| access.touch).collect();
    let is_minimal = touches.len() == 1 || touches == [AccessKind::Load, AccessKind::Store];
    let only_one_kind =
        touches.iter().all(|&touch| touch == first.touch && touch != AccessKind::Store);
    let is_carried = in_bounds && !only_one_kind && touches.contains(&AccessKind::Load);
    let outside = is_carried
        .then(|| outside_loops(&task.body, &first.path[..depth], &first.indices))
        .flatten();
    let stands_apart =
        |other: &Access| other.indices == first.indices || !accesses.can_coincide(first, other);
    let promotable = (outside.is_some() || !is_minimal)
        && !only_one_kind
        && (in_bounds || same.iter().any(is_direct))
        && accesses.near(first).all(stands_apart)
        && accesses.is_exclusive(first);
    promotable.then(|| outside.unwrap_or(depth))
}

/// The length of the `path` down to the outermost loop on it whose passes all have the same `indices`.
fn outside_loops(block: &Block, path: &[usize], indices: &[Value]) -> Option<usize> {
    let &[position, number, ref rest @ ..] = path else { return None };
    let stmt = &block.stmts[position];
    let is_invariant = |captures: Vec<Value>| indices.iter().all(|index| captures.contains(index));
    if stmt.op == Op::Loop && is_invariant(stmt.captures()) {
        return Some(0);
    }
    Some(2 + outside_loops(&stmt.blocks[number], rest, indices)?)
}

struct Promoter {
    builder: Builder,
    elements: Vec<PromotedElement>,
    /// By the path of a statement: the element that it accesses, those to load before it, and
    /// those to store after it.
    owners: FxHashMap<Vec<usize>, usize>,
    loads: FxHashMap<Vec<usize>, Vec<usize>>,
    stores: FxHashMap<Vec<usize>, Vec<usize>>,
}

impl Promoter {
    fn plan(&mut self, task: &Task, same: &[&Access], depth: usize) {
        let (first, last, number) = (same[0], same[same.len() - 1], self.elements.len());
        let ty = task.component_type(first.component);
        self.elements.push(PromotedElement {
            component: first.component,
            indices: first.indices.clone(),
            ty,
            variable: self.builder.variable(ty),
            source: first.source,
        });
        self.owners.extend(same.iter().map(|access| (access.path.clone(), number)));
        self.loads.entry(first.path[..=depth].to_vec()).or_default().push(number);
        self.stores.entry(last.path[..=depth].to_vec()).or_default().push(number);
    }

    fn statements(&mut self, stmts: Vec<Stmt>, path: &mut Vec<usize>) {
        for (position, mut stmt) in stmts.into_iter().enumerate() {
            path.push(position);
            for &number in self.loads.get(path).into_iter().flatten() {
                let element = &self.elements[number];
                self.builder.source = element.source;
                let value = self.builder.load(element.component, &element.indices, element.ty);
                self.builder.set(element.variable, value);
            }
            for (number, block) in stmt.blocks.iter_mut().enumerate() {
                let Block { params, stmts, yields } = std::mem::take(block);
                path.push(number);
                self.builder.open();
                self.statements(stmts, path);
                *block = self.builder.close(params, yields);
                path.pop();
            }
            match self.owners.get(path) {
                Some(&number) => self.use_variable(&stmt, self.elements[number].variable),
                None => drop(self.builder.push(stmt)),
            }
            for &number in self.stores.get(path).into_iter().flatten() {
                let element = &self.elements[number];
                self.builder.source = element.source;
                let value = self.builder.get(element.variable);
                self.builder.write(Op::Store(element.component), &element.indices, value);
            }
            path.pop();
        }
    }

    fn use_variable(&mut self, stmt: &Stmt, variable: Variable) {
        let builder = &mut self.builder;
        builder.source = stmt.source;
        if !stmt.results.is_empty() {
            builder.nest(Op::Get(variable), &[], Vec::new(), stmt.results.clone());
        }
        let combine = match stmt.op {
            Op::Store(_) => return builder.set(variable, stmt.value()),
            Op::Accumulate(_, how) => how.operation(),
            Op::FetchAdd(_) => Binary::Add,
            _ => return,
        };
        let old = builder.get(variable);
        let new = builder.binary(combine, old, stmt.value());
        builder.set(variable, new);
    }
}
