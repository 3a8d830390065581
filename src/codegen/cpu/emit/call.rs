//! Calls. A function gets a subroutine for each pattern of arguments that vary across the lanes.

use std::sync::Arc;

use inkwell::values::FunctionValue;
use rustc_hash::FxHashMap;

use super::VectorEmitter;
use crate::{
    codegen::{
        cpu::strategy::{Class, CpuStrategy},
        llvm::Val,
    },
    ir::{Function, Stmt},
};

/// By the function and its varying arguments: the subroutine, and the bytes of workspace that it needs.
pub type Subroutines<'ctx> = FxHashMap<(Arc<Function>, Vec<bool>), (FunctionValue<'ctx>, usize)>;

impl<'ctx> VectorEmitter<'_, 'ctx> {
    /// A subroutine takes a workspace, the arguments, and the mask unless all lanes agree.
    pub(super) fn call(&mut self, stmt: &Stmt, function: &Arc<Function>) {
        let varies =
            Vec::from_iter(stmt.operands.iter().map(|&x| self.strategy.class(x) != Class::Uniform));
        let mut arguments = vec![self.workspace];
        arguments.extend(
            stmt.operands
                .iter()
                .zip(&varies)
                .map(|(&x, &varies)| if varies { self.vector(x) } else { self.raw(x) }),
        );
        arguments.extend(varies.contains(&true).then(|| self.full_mask()));
        let key = (function.clone(), varies);
        let (callee, bytes) = self
            .subroutines
            .get(&key)
            .copied()
            .unwrap_or_else(|| self.emit_function(function, &key.1, &arguments));
        self.subroutines.insert(key, (callee, bytes));

        let total = &mut self.interface.workspace_bytes;
        let start = *self
            .lent_workspaces
            .entry(callee)
            .or_insert_with(|| std::mem::replace(total, *total + bytes));
        arguments[0] = self.e.offset_by(self.workspace, start as i64);
        for (&result, value) in stmt.results.iter().zip(self.e.call_subroutine(callee, &arguments))
        {
            self.define(result, value);
        }
    }

    fn emit_function(
        &mut self,
        function: &Function,
        varies: &[bool],
        arguments: &[Val<'ctx>],
    ) -> (FunctionValue<'ctx>, usize) {
        let (body, is_vector) = (&function.body, varies.contains(&true));
        let strategy = CpuStrategy::of_function(
            function,
            varies,
            if is_vector { self.strategy.lanes } else { 1 },
        );
        let types = body.yields.iter().map(|&result| self.e.scalar_type(function.ty(result)));
        let types =
            types.map(|ty| if is_vector { self.e.vector_type(ty, strategy.lanes) } else { ty });
        let e = self.e.subroutine(arguments, &Vec::from_iter(types));
        let (callee, params) = (e.function, e.function.get_params());

        // A function has no slots and no arguments of the launch, so it never looks at those tables.
        let mut inner = VectorEmitter::new(e, &strategy, self.target, [params[0]; 3]);
        inner.subroutines = std::mem::take(&mut self.subroutines);
        inner.mask = params.get(1 + varies.len()).copied();
        body.params
            .iter()
            .zip(&params[1..])
            .for_each(|(&param, &value)| inner.define(param, value));
        inner.block(body);
        inner.e.fall_into(inner.exit);
        let result = |&value| if is_vector { inner.vector(value) } else { inner.raw(value) };
        inner.e.return_values(&Vec::from_iter(body.yields.iter().map(result)));
        inner.e.outline_segments(Default::default());
        self.subroutines = inner.subroutines;
        (callee, inner.interface.workspace_bytes)
    }
}
