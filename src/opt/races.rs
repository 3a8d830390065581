//! Checks at run time for the races that analysis could not rule out.
//!
//! The task runs in order, and each suspect access stamps the element in a ledger of its own with
//! the first iteration to come by. Stamps grow from launch to launch, so ledgers need no clearing.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Access, Accesses, clean_up, remove_variables, serialise, serialise::start_and_len};
use crate::ir::{
    Arrangement, Binary, Builder, Component, Constant, Extent, Failure, Layout, Op, Source, Stmt,
    Task, Touch, Type, Value, Variable, prepend, rewrite,
};

/// Accesses that an error message would not tell apart.
struct Site {
    component: Component,
    touch: Touch,
    source: Source,
    constant: Option<Constant>,
    ledger: Component,
    rivals: Vec<usize>,
}

/// Leaves a task alone if it is proved free of races.
pub fn guard_races(task: &mut Task) {
    let (mut sites, mut site_of) = (Vec::<Site>::new(), FxHashMap::default());
    for (a, b) in Accesses::of(task).possible_races() {
        let pair = [a, b].map(|access| {
            *site_of.entry(access.number).or_insert_with(|| site_for(access, &mut sites, task))
        });
        for (site, rival) in [(pair[0], pair[1]), (pair[1], pair[0])] {
            if !sites[site].rivals.contains(&rival) {
                sites[site].rivals.push(rival);
            }
        }
    }
    if sites.is_empty() {
        return;
    }

    let (clock, domain) = (add_ledger(task, Vec::new()), task.domain.clone());
    let [launch, me] = [(); 2].map(|()| {
        task.types.push(Type::I64);
        Variable(task.types.len() as u32 - 1)
    });
    let mut numbers = 0..;
    rewrite(task, |builder, stmt| {
        let site = stmt.op.access().and_then(|_| site_of.get(&numbers.next()?));
        let checked = site.map(|&site| (site, stmt.clone()));
        // The access comes first, so that an index out of bounds is reported for its own field.
        let results = builder.push(stmt);
        if let Some((site, stmt)) = checked {
            check(builder, &stmt, &sites[site], &sites, [launch, me]);
        }
        results
    });
    prepend(task, |builder| {
        let previous = builder.get(me);
        let next = builder.binary_with(Binary::Add, previous, 1);
        builder.set(me, next);
    });
    serialise(task);
    prepend(task, |builder| {
        let now = builder.load(clock, &[], Type::I64);
        let mut iterations = builder.number(1.0, now);
        for &axis in &domain {
            let len = start_and_len(builder, axis).1;
            let len = builder.cast(len, Type::I64);
            iterations = builder.binary(Binary::Mul, iterations, len);
        }
        let end = builder.binary(Binary::Add, now, iterations);
        builder.write(Op::Store(clock), &[], end);
        builder.set(launch, now);
        builder.set(me, now);
    });
    remove_variables(task);
    clean_up(task);
}

fn site_for(access: &Access, sites: &mut Vec<Site>, task: &mut Task) -> usize {
    let &Access { component, touch, source, constant, .. } = access;
    let key = (component, touch, source, constant);
    let known = sites.iter().position(|s| (s.component, s.touch, s.source, s.constant) == key);
    known.unwrap_or_else(|| {
        let ledger = add_ledger(task, task.layout(component.slot).axes().to_vec());
        task.slots[ledger.slot].guards = Some(component.slot);
        sites.push(Site { component, touch, source, constant, ledger, rivals: Vec::new() });
        sites.len() - 1
    })
}

fn add_ledger(task: &mut Task, axes: Vec<Extent>) -> Component {
    let slot =
        task.add_slot(Arc::new(Layout::new(axes, vec![Type::I64], Arrangement::Interleaved)));
    task.slots[slot].bookkeeping = true;
    Component { slot, index: 0 }
}

fn check(builder: &mut Builder, stmt: &Stmt, site: &Site, sites: &[Site], stamps: [Variable; 2]) {
    let [launch, me] = stamps.map(|variable| builder.get(variable));
    let first_visitor = |builder: &mut Builder, ledger| -> Value {
        let stamp = builder.load(ledger, stmt.indices(), Type::I64);
        let is_stale = builder.binary(Binary::Le, stamp, launch);
        builder.select(is_stale, me, stamp)
    };
    for rival in site.rivals.iter().map(|&rival| &sites[rival]) {
        let visitor = first_visitor(builder, rival.ledger);
        let alone = builder.binary(Binary::Eq, visitor, me);
        let failure = Failure::Race {
            component: site.component,
            this: site.touch,
            other: rival.touch,
            other_source: rival.source,
        };
        builder.assert(alone, failure, stmt.indices());
    }
    let visitor = first_visitor(builder, site.ledger);
    builder.write(Op::Store(site.ledger), stmt.indices(), visitor);
}
