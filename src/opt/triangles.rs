//! Gives a triangular loop, whose length is linear in the indices of the domain, a constant length and a branch.
//! It can then be split and interchanged like any other nest, and half of its passes do nothing.
//!
//! ```text
//! parallel i in 0..n:                    parallel i in 0..n:
//!   loop k in 0..n - 1 - i:         =>     loop j in 0..n - 1:
//!     s += f(x[i], x[i + 1 + k])             if i <= j { s += f(x[i], x[j + 1]) }
//! ```

use super::clean_up;
use crate::{
    analysis::{Form, Forms, Interval, Nests},
    ir::{
        Binary, Block, Builder, Constant, Copier, Op, Stmt, Task, Type, Value, ValueMap, Values,
        edited,
    },
};

pub fn pad_triangular_loops(task: &mut Task) {
    let count_nests =
        |task: &Task| Nests::of(task).map_or(0, |nests| nests.reduction_nests().count());
    if task.known_iterations().is_none() || task.body.stmts.iter().all(|stmt| stmt.op != Op::Loop) {
        return;
    }
    let forms = Forms::of(task);
    let loops = task.body.stmts.iter().filter(|stmt| is_triangular(task, &forms, stmt));
    let loops = Vec::from_iter(loops.map(std::ptr::from_ref));
    if loops.is_empty() {
        return;
    }
    let edit = |c: &mut Copier, stmt: &Stmt| match loops.contains(&std::ptr::from_ref(stmt)) {
        true => pad(c, &forms, stmt),
        false => c.copy(stmt),
    };
    let mut padded = edited(task, &edit);
    clean_up(&mut padded);
    if count_nests(&padded) == count_nests(task) + loops.len() {
        *task = padded;
    }
}

fn is_triangular(task: &Task, forms: &Forms, stmt: &Stmt) -> bool {
    let is_linear = |Form { terms, .. }: Form| {
        !terms.is_empty() && terms.iter().all(|(atom, _)| task.body.params.contains(atom))
    };
    let never_breaks = |own: &Stmt| {
        own.op == Op::Const(Constant::bool(true)) && own.result() == stmt.blocks[0].yields[0]
    };
    stmt.op == Op::Loop
        && is_linear(forms.form(stmt.operands[0]))
        && forms.ranges.get(stmt.operands[0]).low >= 0
        && task.body.any(never_breaks)
        && !stmt.any(|inner| inner.op.needs_workgroup())
}

fn pad(c: &mut Copier, forms: &Forms, stmt: &Stmt) {
    let (body, limit) = (&stmt.blocks[0], forms.form(stmt.operands[0]));
    let Interval { high: passes, .. } = forms.ranges.get(stmt.operands[0]);
    // Where the loops of later iterations start later, they all end together. Their counters then agree.
    let ends_together = limit.terms.iter().any(|&(_, coefficient)| coefficient < 0);
    let skipped = Form::constant(passes).plus(-1, &limit).filter(|_| ends_together);

    let initial = c.map.all(&stmt.operands[1..]);
    let params = c.b.open_loop(&initial);
    c.map.bind(&body.params, &params);
    let is_real = match &skipped {
        Some(skipped) => {
            let first = emit(c.b, &c.map, skipped);
            c.b.binary(Binary::Le, first, params[0])
        }
        None => c.b.binary(Binary::Lt, params[0], c.map.get(stmt.operands[0])),
    };
    c.b.open();
    let (counter, skipped) = (body.params[0], skipped.unwrap_or_default());
    let behind = emit(c.b, &c.map, &skipped);
    c.map.bind(&[counter], &[c.b.binary(Binary::Sub, params[0], behind)]);
    let edit = |c: &mut Copier, stmt: &Stmt| {
        let is_index = stmt.op.is_arithmetic() && c.b.ty(stmt.result()) == Type::I32;
        let form = is_index.then(|| forms.form(stmt.result()));
        let shifted = form.filter(|form| form.coefficient(counter) != 0).and_then(|form| {
            let coefficient = form.coefficient(counter);
            form.plus(-coefficient, &skipped)
        });
        let Some(shifted) = shifted else { return c.copy(stmt) };
        let mut map = ValueMap::default();
        for &(atom, _) in &shifted.terms {
            map.bind(&[atom], &[if atom == counter { params[0] } else { c.map.get(atom) }]);
        }
        c.map.bind(&stmt.results, &[emit(c.b, &map, &shifted)]);
    };
    let next = Copier::new(c.b, c.map.clone(), &edit).statements(body);
    let then = c.b.close(Values::new(), next[1..].into());
    let next = c.b.branch(is_real, then, Block { yields: params[1..].into(), ..Block::default() });
    let results = c.b.close_counted_loop(passes as usize, &initial, params, &next);
    c.map.bind(&stmt.results, &results);
}

fn emit(b: &mut Builder, map: &ValueMap, form: &Form) -> Value {
    let zero = b.int(0);
    let sum = form.terms.iter().fold(zero, |sum, &(atom, coefficient)| {
        let term = b.binary_with(Binary::Mul, map.get(atom), coefficient as i32);
        b.binary(Binary::Add, sum, term)
    });
    b.binary_with(Binary::Add, sum, form.constant as i32)
}
