//! Drops the parts of a branch's condition that the branches around it have decided, where both are about the
//! indices of the domain.
//!
//! ```text
//! if 4 <= i && i < 60 {                  if 4 <= i && i < 60 {
//!   if max(2 - i, i - 61) > 0 { a }  =>    if p { b }
//!   if i > 0 && p { b }                  }
//! }
//! ```

use rustc_hash::FxHashMap;

use super::clean_up;
use crate::{
    analysis::{Region, Regions},
    ir::{Binary, Block, Builder, Op, Stmt, Task, Value},
};

/// Conditions can share their parts, so without a limit a walk of them could take very long.
const MAX_DEPTH: usize = 8;

pub fn fold_conditions(task: &mut Task) {
    let mut connectives = FxHashMap::default();
    task.body.walk(&mut |stmt| {
        if matches!(stmt.op, Op::Binary(Binary::And | Binary::Or)) {
            connectives.insert(stmt.result(), stmt);
        }
    });
    let (regions, mut b) = (Regions::of(task), Builder::new(task.types.clone()));
    let folder = ConditionFolder { regions, connectives };
    folder.statements(&mut b, &task.body, folder.regions.domain());
    let params = task.body.params.clone();
    b.finish(task, params);
    clean_up(task);
}

struct ConditionFolder<'a> {
    regions: Regions<'a>,
    connectives: FxHashMap<Value, &'a Stmt>,
}

impl ConditionFolder<'_> {
    fn statements(&self, b: &mut Builder, block: &Block, region: &Region) {
        for stmt in &block.stmts {
            b.source = stmt.source;
            if stmt.op != Op::If {
                b.push(stmt.clone());
                continue;
            }
            let condition = self.undecided_part(b, stmt.operands[0], region, 0);
            let arm = |(number, arm): (usize, &Block)| {
                b.open();
                self.statements(b, arm, &self.regions.of_nested(stmt, number, region));
                b.close(arm.params.clone(), arm.yields.clone())
            };
            let arms = stmt.blocks.iter().enumerate().map(arm).collect();
            b.source = stmt.source;
            b.nest(Op::If, &[condition], arms, stmt.results.clone());
        }
    }

    fn undecided_part(
        &self,
        b: &mut Builder,
        whole: Value,
        region: &Region,
        depth: usize,
    ) -> Value {
        match (self.regions.decide(whole, region), self.connectives.get(&whole)) {
            (Some(holds), _) => b.bool(holds),
            (None, Some(stmt)) if depth < MAX_DEPTH => {
                let parts =
                    [0, 1].map(|k| self.undecided_part(b, stmt.operands[k], region, depth + 1));
                b.emit(stmt.op.clone(), &parts, b.ty(whole))
            }
            _ => whole,
        }
    }
}
