//! Copies the body of a task, with edits. A pass can copy all of it and drop the effects that it does not
//! want; the removal of dead code then leaves the slice that it needs.

use super::{Block, Builder, Op, Stmt, Task, ValueMap, Values};

/// Appends what takes the place of a statement, and binds its results.
pub type Edit<'e> = &'e dyn Fn(&mut Copier, &Stmt);

/// The task with its body edited.
pub fn edited(task: &Task, edit: Edit) -> Task {
    let (mut copy, mut b) = (task.clone(), Builder::new(task.types.clone()));
    Copier::new(&mut b, ValueMap::default(), edit).statements(&task.body);
    b.finish(&mut copy, task.body.params.clone());
    copy
}

pub struct Copier<'b, 'e> {
    pub b: &'b mut Builder,
    /// From the values of the original to those of the copy.
    pub map: ValueMap,
    edit: Edit<'e>,
}

impl<'b, 'e> Copier<'b, 'e> {
    pub fn new(b: &'b mut Builder, map: ValueMap, edit: Edit<'e>) -> Self {
        Self { b, map, edit }
    }

    /// Appends the edited statements of a block whose parameters are bound, and gives what it yields.
    pub fn statements(&mut self, block: &Block) -> Values {
        for stmt in &block.stmts {
            self.b.source = stmt.source;
            (self.edit)(self, stmt);
        }
        self.map.all(&block.yields)
    }

    /// Appends the statement, with its blocks edited.
    pub fn copy(&mut self, stmt: &Stmt) {
        let results = self.b.fresh_like(&stmt.results);
        self.map.bind(&stmt.results, &results);
        let mut copy = |block: &Block| {
            let params = self.b.fresh_like(&block.params);
            self.map.bind(&block.params, &params);
            self.b.open();
            let yields = self.statements(block);
            self.b.close(params, yields)
        };
        let (blocks, operands) =
            (stmt.blocks.iter().map(&mut copy).collect(), self.map.all(&stmt.operands));
        self.b.source = stmt.source;
        self.b.nest(stmt.op.clone(), &operands, blocks, results);
    }

    /// Appends the statement, with its blocks as they are.
    pub fn copy_unedited(&mut self, stmt: &Stmt) {
        let edit = std::mem::replace(&mut self.edit, &|c, stmt| c.copy(stmt));
        self.copy(stmt);
        self.edit = edit;
    }

    /// As [`copy`](Self::copy), but drops an effect. A custom rule stays whole, since its asserts refuse derivatives.
    pub fn copy_if_pure(&mut self, stmt: &Stmt) {
        if stmt.op == Op::Custom {
            self.copy_unedited(stmt);
        } else if !stmt.op.has_effect() {
            self.copy(stmt);
        }
    }

    /// Appends one pass of a loop whose counter is bound, or both arms of a branch, whatever its condition.
    /// What the loop carries and what either gives are meaningless, and nothing that is kept may use them.
    pub fn flatten(&mut self, stmt: &Stmt) {
        let is_loop = stmt.op == Op::Loop;
        for block in &stmt.blocks {
            if is_loop {
                self.map.bind(&block.params[1..], &self.map.all(&stmt.operands[1..]));
            }
            let yields = self.statements(block);
            self.map.bind(&stmt.results, &yields[usize::from(is_loop)..]);
        }
    }
}
