//! The functions beside the entry point: those that the task calls, and the segments of its long blocks.

use std::{
    collections::BTreeSet,
    mem::{replace, take},
};

use rustc_hash::FxHashMap;

use super::{Residence, Shader};
use crate::{
    analysis::{LONG_ON_GPU, parts_of},
    codegen::vulkan::{interface::PUSHED, spirv::SpirvValue},
    ir::{Block, Function, Op, Stmt, Type, Value},
};

impl<'a> Shader<'a> {
    pub(super) fn call(
        &mut self,
        callee: &'a Function,
        arguments: &[SpirvValue],
    ) -> Vec<SpirvValue> {
        let (w, body) = (self.w, &callee.body);
        let results = Vec::from_iter(body.yields.iter().map(|&result| callee.ty(result)));
        let function = self.functions.get(callee).copied().unwrap_or_else(|| {
            let values = replace(&mut self.values, vec![None; callee.types.len()]);
            let (task, arrays) = (replace(&mut self.task, callee), take(&mut self.private_arrays));
            let function = w.function(arguments, &results, |params| {
                self.define(&body.params, params.iter().copied());
                self.block(body);
                self.all(&body.yields)
            });
            (self.task, self.values, self.private_arrays) = (task, values, arrays);
            function
        });
        self.functions.insert(callee, function);
        w.call(function, arguments, &results)
    }

    pub(super) fn long_block(&mut self, block: &'a Block) {
        let mut last_uses = FxHashMap::default();
        for (position, stmt) in block.stmts.iter().enumerate() {
            last_uses.extend(stmt.inputs().map(|value| (value, position)));
        }
        last_uses.extend(block.yields.iter().map(|&value| (value, block.stmts.len())));
        for part in parts_of(block, LONG_ON_GPU) {
            let (end, stmts) = (part.positions.end, &block.stmts[part.positions]);
            match part.is_segment {
                true => self.segment(stmts, |value| last_uses.get(&value) >= Some(&end)),
                false => stmts.iter().for_each(|stmt| self.write(stmt)),
            }
        }
    }

    /// A segment takes the values of its caller as arguments, and leaves its own in arrays. As results they
    /// would all be live in the caller, which would then be as slow to compile as the whole block.
    fn segment(&mut self, stmts: &'a [Stmt], is_used_later: impl Fn(Value) -> bool) {
        let (w, is_local) = (self.w, |value: &Value| {
            matches!(self.values[value.index()], Some(Residence::Local(_)))
        });
        let mut used = BTreeSet::from_iter(stmts.iter().flat_map(Stmt::inputs));
        // The entry point has read the arguments of the launch, wherever their statements stand.
        for stmt in stmts {
            stmt.walk(&mut |inner| {
                used.extend(matches!(inner.op, Op::Argument(_)).then(|| inner.result()))
            });
        }
        let inputs = Vec::from_iter(used.into_iter().filter(is_local));
        let outputs = self.places_for(stmts, is_used_later);
        // A function that a task calls has no memory, and cannot see the addresses of the entry point.
        let has_memory = std::ptr::eq(self.task, &self.kernel.task);
        let addresses =
            if has_memory { [&self.pushed[..], &self.slots].concat() } else { Vec::new() };
        let (given, outer) = (self.all(&inputs), (self.pushed, self.slots.clone()));
        let arguments = [&given[..], &addresses].concat();
        let function = w.function(&arguments, &[], |params| {
            self.define(&inputs, params.iter().copied());
            if let Some((&pushed, slots)) = params[inputs.len()..].split_first_chunk::<PUSHED>() {
                (self.pushed, self.slots) = (pushed, slots.into());
            }
            for stmt in stmts {
                self.write(stmt);
                for result in &stmt.results {
                    if let Some(&Residence::Passed(array, position)) = outputs.get(result) {
                        w.set(w.element(array, w.word(position)), self.all(&[*result])[0]);
                    }
                }
            }
            Vec::new()
        });
        (self.pushed, self.slots) = outer;
        self.define(&inputs, given);
        outputs.into_iter().for_each(|(value, place)| self.values[value.index()] = Some(place));
        w.call(function, &arguments, &[]);
    }

    /// Declares an array of each type for those results of the statements that are `wanted`.
    fn places_for(
        &self,
        stmts: &[Stmt],
        wanted: impl Fn(Value) -> bool,
    ) -> FxHashMap<Value, Residence> {
        let mut by_type = FxHashMap::<Type, Vec<Value>>::default();
        for stmt in stmts.iter().filter(|stmt| !matches!(stmt.op, Op::Const(_) | Op::Argument(_))) {
            for &result in stmt.results.iter().filter(|&&result| wanted(result)) {
                by_type.entry(self.task.ty(result)).or_default().push(result);
            }
        }
        let places = by_type.into_iter().flat_map(|(ty, values)| {
            let array = self.w.private_array(ty, values.len() as u32);
            values.into_iter().zip((0..).map(move |position| Residence::Passed(array, position)))
        });
        places.collect()
    }
}
