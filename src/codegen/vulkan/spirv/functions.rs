//! Functions beside the entry point, which the driver is asked not to inline.

use rspirv::spirv::{FunctionControl, Op, Word};

use super::{SpirvValue, Writer, built, ids};
use crate::ir::Type;

impl Writer<'_> {
    /// Writes a function, in the middle of another. `body` maps its parameters to its results.
    pub fn function(
        &self,
        [params, results]: [&[Type]; 2],
        body: impl FnOnce(&[SpirvValue]) -> Vec<SpirvValue>,
    ) -> Word {
        let returned = self.struct_of(results);
        let types = Vec::from_iter(params.iter().map(|&ty| self.scalar_type(ty)));
        let signature =
            self.declare(Op::TypeFunction, None, ids(&[&[returned], &types[..]].concat()));
        let (caller, block) = self.build(|b| (b.selected_function(), b.selected_block()));
        let outer_locals = std::mem::take(&mut self.state.borrow_mut().locals);

        built(self.build(|b| b.select_function(None)));
        let id =
            built(self.build(|b| {
                b.begin_function(returned, None, FunctionControl::DONT_INLINE, signature)
            }));
        let number = self.build(|b| b.selected_function()).expect("a function is open");
        let param = |(&ty, &declared)| SpirvValue {
            id: built(self.build(|b| b.function_parameter(declared))),
            ty,
        };
        let params = Vec::from_iter(params.iter().zip(&types).map(param));
        self.begin(self.labels::<1>()[0]);
        let results = Vec::from_iter(body(&params).iter().map(|result| result.id));
        let packed = self.instruction(Op::CompositeConstruct, returned, ids(&results));

        let state = &mut *self.state.borrow_mut();
        built(state.builder.ret_value(packed));
        built(state.builder.end_function());
        let locals = std::mem::replace(&mut state.locals, outer_locals);
        state.builder.module_mut().functions[number].blocks[0].instructions.splice(..0, locals);
        built(state.builder.select_function(caller));
        built(state.builder.select_block(block));
        state.line = None;
        id
    }

    pub fn call(
        &self,
        function: Word,
        arguments: &[SpirvValue],
        results: &[Type],
    ) -> Vec<SpirvValue> {
        let operands = Vec::from_iter([function].into_iter().chain(arguments.iter().map(|x| x.id)));
        let packed = self.instruction(Op::FunctionCall, self.struct_of(results), ids(&operands));
        results.iter().enumerate().map(|(k, &ty)| self.extract(packed, ty, k)).collect()
    }

    fn struct_of(&self, members: &[Type]) -> Word {
        let members = Vec::from_iter(members.iter().map(|&ty| self.scalar_type(ty)));
        self.declare(Op::TypeStruct, None, ids(&members))
    }
}
