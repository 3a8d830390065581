//! Functions beside the entry point, which the driver is asked not to inline.

use rspirv::spirv::{FunctionControl, Op, Word};

use super::{SpirvValue, Writer, built, ids};
use crate::ir::Type;

/// SPIR-V allows no more parameters. A function that needs more takes one struct.
const MAX_PARAMS: usize = 255;

impl Writer<'_> {
    /// Writes a function with parameters like `arguments`, in the middle of another. `body` maps its
    /// parameters to its results.
    pub fn function(
        &self,
        arguments: &[SpirvValue],
        results: &[Type],
        body: impl FnOnce(&[SpirvValue]) -> Vec<SpirvValue>,
    ) -> Word {
        let (types, returned) = (types_of(arguments), self.struct_of(results));
        let declared = match types.len() > MAX_PARAMS {
            true => vec![self.struct_of(&types)],
            false => types.iter().map(|&ty| self.scalar_type(ty)).collect(),
        };
        let signature =
            self.declare(Op::TypeFunction, None, ids(&[&[returned], &declared[..]].concat()));
        let (caller, block) = self.build(|b| (b.selected_function(), b.selected_block()));
        let outer_locals = std::mem::take(&mut self.state.borrow_mut().locals);

        built(self.build(|b| b.select_function(None)));
        let id =
            built(self.build(|b| {
                b.begin_function(returned, None, FunctionControl::DONT_INLINE, signature)
            }));
        let number = self.build(|b| b.selected_function()).expect("a function is open");
        let params = Vec::from_iter(
            declared.iter().map(|&ty| built(self.build(|b| b.function_parameter(ty)))),
        );
        self.begin(self.labels::<1>()[0]);
        let results = body(&match types.len() > MAX_PARAMS {
            true => self.unpack(params[0], &types),
            false => params.into_iter().zip(types).map(|(id, ty)| SpirvValue { id, ty }).collect(),
        });
        let packed = self.pack(&results);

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
        let mut operands = vec![function];
        match arguments.len() > MAX_PARAMS {
            true => operands.push(self.pack(arguments)),
            false => operands.extend(arguments.iter().map(|argument| argument.id)),
        }
        self.unpack(
            self.instruction(Op::FunctionCall, self.struct_of(results), ids(&operands)),
            results,
        )
    }

    fn struct_of(&self, members: &[Type]) -> Word {
        let members = Vec::from_iter(members.iter().map(|&ty| self.scalar_type(ty)));
        self.declare(Op::TypeStruct, None, ids(&members))
    }

    fn pack(&self, members: &[SpirvValue]) -> Word {
        let words = Vec::from_iter(members.iter().map(|member| member.id));
        self.instruction(Op::CompositeConstruct, self.struct_of(&types_of(members)), ids(&words))
    }

    fn unpack(&self, packed: Word, members: &[Type]) -> Vec<SpirvValue> {
        members.iter().enumerate().map(|(k, &ty)| self.extract(packed, ty, k)).collect()
    }
}

fn types_of(values: &[SpirvValue]) -> Vec<Type> {
    values.iter().map(|value| value.ty).collect()
}
