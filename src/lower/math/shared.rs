//! Makes calls of an elementary function that a task uses very often, so that it is expanded only once.
//!
//! ```text
//! a = sin(x); b = sin(y); ...   =>   f(t): yield sin(t)
//!                                    a = call f(x); b = call f(y); ...
//! ```

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::expand_math;
use crate::ir::{Binary, Builder, Function, Op, Stmt, Task, Type, Values, rewrite};

/// The most statements that the uses of one function are expanded to. It allows some 60 sines.
const MAX_EXPANDED: usize = 8000;
/// An expansion of up to this many statements is no slower to compile than a call.
const SHORT: usize = 16;

/// The operation, its type, and the number of its operands.
type Signature = (Op, Type, usize);

pub fn share_math(task: &mut Task) {
    let mut constants = FxHashSet::default();
    task.body
        .walk(&mut |stmt| constants.extend(matches!(stmt.op, Op::Const(_)).then(|| stmt.result())));
    let signature_of = |types: &[Type], stmt: &Stmt| match stmt.op {
        // Its expansion depends on the exponent.
        Op::Binary(Binary::Pow) if constants.contains(&stmt.operands[1]) => None,
        Op::Unary(_)
        | Op::Binary(Binary::Pow | Binary::Atan2)
        | Op::TripleProduct(_)
        | Op::Norm => Some((stmt.op.clone(), types[stmt.result().index()], stmt.operands.len())),
        _ => None,
    };
    let mut uses = FxHashMap::<Signature, (usize, &Stmt)>::default();
    task.body.walk(&mut |stmt| {
        if let Some(signature) = signature_of(&task.types, stmt) {
            uses.entry(signature).or_insert((0, stmt)).0 += 1;
        }
    });
    let shared: FxHashMap<_, _> = (uses.into_iter())
        .filter(|(_, (count, _))| *count > SHORT)
        .filter_map(|(signature, (count, first))| {
            let function = function_for(first, signature.1);
            let mut expanded = Task::clone(&function);
            expand_math(&mut expanded);
            let size = expanded.body.size();
            (size > SHORT && count * size > MAX_EXPANDED).then_some((signature, function))
        })
        .collect();
    if shared.is_empty() {
        return;
    }
    rewrite(task, |b, stmt| {
        match signature_of(b.types(), &stmt).and_then(|own| shared.get(&own)) {
            Some(function) => b.push(Stmt { op: Op::Call(function.clone()), ..stmt }),
            None => b.push(stmt),
        }
    });
}

/// The function that does what `stmt` does. Its operands and its result all have the type `ty`.
fn function_for(stmt: &Stmt, ty: Type) -> Arc<Function> {
    let (mut b, mut code) = (Builder::new(Vec::new()), Task::default());
    let params: Values = stmt.operands.iter().map(|_| b.fresh(ty)).collect();
    b.source = stmt.source;
    let result = b.emit(stmt.op.clone(), &params, ty);
    b.finish(&mut code, params);
    code.body.yields.push(result);
    Function::new(code)
}
