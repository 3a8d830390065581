//! Turns the blocks that the builder has marked into calls, and calls back into their code.
//!
//! Blocks with the same code come to call one function. What a block captures becomes a further argument.
//!
//! ```text
//! a = outline x, |t| t * k   =>   f(t, c): yield t * c
//! b = outline y, |t| t * m        a = call f(x, k)
//!                                 b = call f(y, m)
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Callee, clean_up};
use crate::ir::{
    Binary, Block, Builder, Failure, Function, Op, Refusal, Stmt, Task, Type, Value, ValueMap,
    Values, rewrite,
};

const READS_MEMORY: &str =
    "the function of a `call` may not read fields or shared arrays; pass it their values";

/// `prepare` runs once on the code of each distinct function.
pub fn extract_functions(
    task: &mut Task,
    prepare: fn(&mut Task) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let (mut known, mut outcome) = (FxHashMap::default(), Ok(()));
    rewrite(task, |b, stmt| {
        if stmt.op != Op::Outline {
            return b.push(stmt);
        }
        let captures = stmt.captures();
        let code = closed(b.types(), &stmt.blocks[0], &captures);
        match known.entry(code).or_insert_with_key(|code| callee_of(code.clone(), prepare)) {
            Ok(callee) => callee.call(b, &[&stmt.operands[..], &captures].concat(), &stmt.results),
            Err(refusal) => {
                outcome = outcome.clone().and(Err(refusal.clone()));
                return b.push(stmt);
            }
        }
        stmt.results
    });
    outcome
}

/// The block as a task with values of its own, which takes the captures after the parameters.
fn closed(types: &[Type], block: &Block, captures: &[Value]) -> Task {
    let (mut b, mut code) = (Builder::new(Vec::new()), Task::default());
    let mut copier = Copier { types, map: ValueMap::default(), array_offset: 0 };
    let params = copier.declare(&mut b, &[&block.params[..], captures].concat());
    let yields = copier.statements(&mut b, block);
    b.finish(&mut code, params);
    code.body.yields = yields;
    code
}

fn callee_of(
    mut code: Task,
    prepare: fn(&mut Task) -> Result<(), Refusal>,
) -> Result<Callee, Refusal> {
    let mut reader = None;
    code.body.walk(&mut |stmt| {
        let reads = stmt.op.access().is_some()
            || stmt.op.needs_workgroup()
            || matches!(stmt.op, Op::Structure(..) | Op::Argument(_));
        reader = reader.or(reads.then_some(stmt.source));
    });
    if let Some(line) = reader {
        return Err(Refusal::invalid(line, READS_MEMORY));
    }
    prepare(&mut code)?;
    check_divisors(&mut code);
    Ok(Callee::new(code))
}

/// A function runs on after a failed assert, so it then divides by one.
fn check_divisors(code: &mut Task) {
    clean_up(code);
    let mut nonzero = FxHashSet::default();
    rewrite(code, |b, mut stmt| {
        match (&stmt.op, &mut stmt.operands[..]) {
            (Op::Const(constant), _) if constant.bits != 0 => {
                nonzero.extend(stmt.results.first().copied())
            }
            (Op::Binary(Binary::Div | Binary::Rem), [_, divisor])
                if b.ty(*divisor).is_integer() && !nonzero.contains(divisor) =>
            {
                let (is_nonzero, one) =
                    (b.binary_with(Binary::Ne, *divisor, 0), b.number(1.0, *divisor));
                b.assert(is_nonzero, Failure::DivisionByZero, &[]);
                *divisor = b.select(is_nonzero, *divisor, one);
            }
            _ => {}
        }
        b.push(stmt)
    });
}

/// Replaces the calls of the `wanted` functions by their code, and then those in that code.
pub fn inline_calls(task: &mut Task, wanted: impl Fn(&Function) -> bool) {
    while task.body.any(|stmt| matches!(&stmt.op, Op::Call(callee) if wanted(callee))) {
        let mut arrays = task.body.array_ids();
        rewrite(task, |b, stmt| match &stmt.op {
            Op::Call(callee) if wanted(callee) => {
                let mut copier =
                    Copier { types: &callee.types, map: ValueMap::default(), array_offset: arrays };
                arrays += callee.body.array_ids();
                copier.map.bind(&callee.body.params, &stmt.operands);
                copier.statements(b, &callee.body)
            }
            _ => b.push(stmt),
        });
    }
}

/// Copies code from one task into the builder of another.
struct Copier<'a> {
    /// Those of the task that is copied from.
    types: &'a [Type],
    map: ValueMap,
    array_offset: u32,
}

impl Copier<'_> {
    fn declare(&mut self, b: &mut Builder, values: &[Value]) -> Values {
        let copies: Values =
            values.iter().map(|value| b.fresh(self.types[value.index()])).collect();
        self.map.bind(values, &copies);
        copies
    }

    /// Gives the copies of the block's yields.
    fn statements(&mut self, b: &mut Builder, block: &Block) -> Values {
        for stmt in &block.stmts {
            let (mut op, operands) = (stmt.op.clone(), self.map.all(&stmt.operands));
            if let Op::Stash(array) | Op::Recall(array) = &mut op {
                array.id += self.array_offset;
            }
            let results = self.declare(b, &stmt.results);
            let mut copy = |nested: &Block| {
                let params = self.declare(b, &nested.params);
                b.open();
                let yields = self.statements(b, nested);
                b.close(params, yields)
            };
            let blocks = stmt.blocks.iter().map(&mut copy).collect();
            b.push(Stmt { op, operands, blocks, results, source: stmt.source });
        }
        self.map.all(&block.yields)
    }
}
