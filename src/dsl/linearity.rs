//! Checks that the tangents of custom rules are linear. Reverse mode transposes them, and would
//! silently disagree with forward mode about any other function.

use rustc_hash::FxHashMap;

use crate::ir::{Binary, Block, Op, Source, Stmt, Task, Unary, Value};

/// How a value depends on the change of a rule's input. The order is that of growing doubt.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Degree {
    Zero,
    Constant,
    Linear,
    /// Neither, from this line on.
    Other(u32, &'static str),
}

use Degree::*;

/// The line at which some rule of a task without variables stops being linear.
pub fn first_nonlinear_rule(task: &Task) -> Option<Source> {
    let (mut zeros, mut found) = (FxHashMap::default(), None);
    task.body.walk(&mut |stmt| {
        if matches!(stmt.op, Op::Const(constant) if constant.to_f64() == 0.0) {
            zeros.insert(stmt.result(), Zero);
        }
    });
    task.body.walk(&mut |stmt| {
        if stmt.op == Op::Custom && found.is_none() {
            let (rule, mut degrees) = (&stmt.blocks[0], Degrees { task, known: zeros.clone() });
            let results = degrees.block(rule, &vec![Linear; rule.params.len()]);
            found = results.into_iter().find_map(|degree| match degree {
                Zero | Linear => None,
                Constant => Some(stmt.source),
                Other(line, file) => Some(Source { file, line }),
            });
        }
    });
    found
}

/// Values that are not known are constant.
struct Degrees<'a> {
    task: &'a Task,
    known: FxHashMap<Value, Degree>,
}

impl Degrees<'_> {
    fn of(&self, values: &[Value]) -> Vec<Degree> {
        values.iter().map(|value| self.known.get(value).copied().unwrap_or(Constant)).collect()
    }

    fn block(&mut self, block: &Block, arguments: &[Degree]) -> Vec<Degree> {
        self.known.extend(block.params.iter().copied().zip(arguments.iter().copied()));
        for stmt in &block.stmts {
            let results = self.stmt(stmt);
            self.known.extend(stmt.results.iter().copied().zip(results));
        }
        self.of(&block.yields)
    }

    fn stmt(&mut self, stmt: &Stmt) -> Vec<Degree> {
        let (x, other) = (self.of(&stmt.operands), Other(stmt.source.line, stmt.source.file));
        let sum = |a: Degree, b: Degree| match (a.min(b), a.max(b)) {
            (Constant, Linear) => other,
            (_, most) => most,
        };
        let product = |a: Degree, b: Degree| match (a.min(b), a.max(b)) {
            (Zero, _) => Zero,
            (Linear, Linear) => other,
            (_, most) => most,
        };
        // `result`, if what steers the operation does not depend on the change.
        let steered = |by: Degree, result: Degree| match by {
            Zero | Constant => result,
            Linear => other,
            Other(..) => by,
        };
        let most = x.iter().copied().max().unwrap_or(Constant);
        let degree = match stmt.op {
            Op::Const(_) => return self.of(&stmt.results),
            Op::Unary(Unary::Neg) => x[0],
            Op::Cast if self.task.ty(stmt.result()).is_float() => x[0],
            Op::Binary(Binary::Add | Binary::Sub) => sum(x[0], x[1]),
            Op::Binary(Binary::Mul) => product(x[0], x[1]),
            Op::Binary(Binary::Div) => steered(x[1], x[0]),
            Op::Select => steered(x[0], sum(x[1], x[2])),
            Op::If => {
                let [a, b] = [0, 1].map(|arm| self.block(&stmt.blocks[arm], &[]));
                return a.into_iter().zip(b).map(|(a, b)| steered(x[0], sum(a, b))).collect();
            }
            Op::Loop => {
                // The first place stands for the limit, the counter and whether to go on.
                let mut carried = x;
                carried[0] = steered(carried[0], Constant);
                loop {
                    let yields = self.block(&stmt.blocks[0], &carried);
                    let next: Vec<_> =
                        carried.iter().zip(yields).map(|(&a, b)| sum(a, b)).collect();
                    if std::mem::replace(&mut carried, next) == carried {
                        return carried[1..].iter().map(|&own| steered(carried[0], own)).collect();
                    }
                }
            }
            // A derivative, in the energy's argument, of something linear in the change is linear.
            Op::Gradient => {
                let point = vec![Constant; x.len()];
                steered(most, self.block(&stmt.blocks[0], &point)[0])
            }
            _ => steered(most, Constant),
        };
        vec![degree; stmt.results.len()]
    }
}
