//! Branches and loops: real ones where all lanes agree, masks where they may not.

use inkwell::{IntPredicate, values::InstructionOpcode::*};

use super::VectorEmitter;
use crate::{
    codegen::{
        cpu::strategy::Class,
        llvm::{Local, Val},
    },
    ir::{Block, Stmt, Type, Unary, Value},
};

impl<'ctx> VectorEmitter<'_, 'ctx> {
    pub(super) fn branch(&mut self, stmt: &Stmt) {
        if let Some(&holds) = self.decided.and_then(|decided| decided.get(&stmt.operands[0])) {
            return self.take_arm(stmt, usize::from(!holds));
        }
        let condition = self.raw(stmt.operands[0]);
        let diverges = self.strategy.class(stmt.operands[0]) == Class::Varying;
        let results: Vec<_> = stmt.results.iter().map(|&result| self.zeroed(result)).collect();
        let conditions = [condition, self.e.unary(Unary::Not, Type::Bool, condition)];
        let mut arms = &stmt.blocks[..];
        if arms[1].stmts.is_empty() {
            // All lanes start with what that arm yields, which spares a test and a blend.
            self.hand_on(&arms[1].yields, &stmt.results, &results, None);
            arms = &arms[..1];
        }
        for (arm, condition) in arms.iter().zip(conditions) {
            let mask = if diverges { Some(self.masked(condition)) } else { self.mask };
            let after =
                self.e.begin_if(mask.filter(|_| diverges).map_or(condition, |mask| self.any(mask)));
            self.nested(arm, mask);
            self.hand_on(&arm.yields, &stmt.results, &results, diverges.then_some(condition));
            self.e.fall_into(after);
        }
        self.define_from(&stmt.results, &results);
    }

    fn take_arm(&mut self, stmt: &Stmt, taken: usize) {
        for (number, arm) in stmt.blocks.iter().enumerate() {
            if number == taken {
                self.block(arm);
            } else {
                arm.walk(&mut |stmt| self.accesses_seen += usize::from(stmt.op.access().is_some()));
            }
        }
        for (&value, &result) in stmt.blocks[taken].yields.iter().zip(&stmt.results) {
            self.define(result, self.like(value, result));
        }
    }

    pub(super) fn repeat(&mut self, stmt: &Stmt) {
        let (body, limit) = (&stmt.blocks[0], stmt.operands[0]);
        let diverges = [limit, body.yields[0]]
            .iter()
            .any(|&value| self.strategy.class(value) != Class::Uniform);
        let widen =
            |this: &Self, value| if diverges { this.vector(value) } else { this.raw(value) };
        let initial = stmt.operands[1..].iter().zip(&stmt.results);
        let carried: Vec<_> =
            initial.map(|(&value, &result)| self.e.local_from(self.like(value, result))).collect();
        let counter = self.e.local_from(self.e.int(Type::I32, 0));
        let again =
            self.e.local_from(if diverges { self.full_mask() } else { self.e.int(Type::Bool, 1) });

        let head = self.e.fall_into(self.e.block());
        let pass = self.e.get(counter);
        let passes = if diverges { self.splat(pass) } else { pass };
        let running = self.e.op(
            And,
            self.e.get(again),
            self.e.compare(IntPredicate::SLT, passes, widen(self, limit)),
        );
        let after = self.e.begin_if(if diverges { self.any(running) } else { running });
        self.define(body.params[0], pass);
        self.define_from(&body.params[1..], &carried);
        self.nested(body, if diverges { Some(running) } else { self.mask });
        self.hand_on(&body.yields[1..], &stmt.results, &carried, diverges.then_some(running));
        self.e.set(again, self.e.op(And, running, widen(self, body.yields[0])));
        self.e.set(counter, self.e.op(Add, pass, self.e.int(Type::I32, 1)));
        self.e.leave(head, after);
        self.define_from(&stmt.results, &carried);
    }

    fn nested(&mut self, block: &Block, mask: Option<Val<'ctx>>) {
        block.walk(&mut |stmt| {
            stmt.op.written().into_iter().for_each(|c| self.loaded.forget(c.slot))
        });
        let (outer_mask, outer_loads) =
            (std::mem::replace(&mut self.mask, mask), self.loaded.clone());
        if mask != outer_mask {
            self.loaded.forget_addresses();
        }
        self.block(block);
        (self.mask, self.loaded) = (outer_mask, outer_loads);
    }

    fn zeroed(&self, value: Value) -> Local<'ctx> {
        let zero = self.e.scalar_type(self.strategy.task.ty(value)).const_zero();
        self.e.local_from(if self.strategy.class(value) == Class::Varying {
            self.splat(zero)
        } else {
            zero
        })
    }

    /// Puts the yields in the locals of `results`, in the lanes of `mask` if there is one.
    fn hand_on(
        &self,
        yields: &[Value],
        results: &[Value],
        locals: &[Local<'ctx>],
        mask: Option<Val<'ctx>>,
    ) {
        for ((&value, &result), &local) in yields.iter().zip(results).zip(locals) {
            let new = self.like(value, result);
            self.e.set(local, mask.map_or(new, |mask| self.e.select(mask, new, self.e.get(local))));
        }
    }

    fn define_from(&mut self, values: &[Value], locals: &[Local<'ctx>]) {
        for (&value, &local) in values.iter().zip(locals) {
            self.define(value, self.e.get(local));
        }
    }
}
