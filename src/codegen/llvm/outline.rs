//! Moves each segment of a long block into a function of its own. The values that pass between the functions lie in one
//! *frame*, on the stack of the function that had the segments.
//!
//! ```text
//! a = x * x           =>   frame.x = x                first(frame):  frame.a = frame.x * frame.x
//! ---- segment ----        first(frame)               second(frame): store frame.a + 1
//! store a + 1              second(frame)
//! ```
//!
//! It runs before any pass of LLVM's, when variables are still in memory and there are no phi nodes. A
//! variable that only one segment uses moves there, and so starts anew each time that the segment runs.

use inkwell::{
    AddressSpace,
    basic_block::BasicBlock,
    llvm_sys::core::{LLVMGetNumSuccessors, LLVMGetSuccessor, LLVMSetSuccessor},
    targets::TargetData,
    values::{
        AsValueRef, BasicValue, FunctionValue, InstructionOpcode, InstructionValue, Operand,
        PointerValue,
    },
};
use rustc_hash::FxHashMap;

use super::{Emitter, Val, built};
use crate::ir::Type;

/// The variables in the frame get their initial values in segments of this many stores.
const INITIAL_STORES: usize = 64;
const FRAME_ALIGNMENT: u32 = 256;
/// The names of a segment's first basic block, and of the one after its last. LLVM appends a number.
const START: &str = "segment";
const END: &str = "rest";

impl Emitter<'_, '_> {
    /// Segments do not nest.
    pub fn start_segment(&self) {
        self.fall_into(self.context.append_basic_block(self.function, START));
    }

    pub fn end_segment(&self) {
        self.fall_into(self.context.append_basic_block(self.function, END));
    }

    /// Ends a function that is complete. `stack` is the address space through which the device reaches its
    /// stack fastest.
    pub fn outline_segments(self, stack: AddressSpace) {
        let segments = segments_of(self.function);
        if !segments.is_empty() {
            Outliner::new(self, stack).outline(segments);
        }
    }
}

/// The basic blocks of each segment. An emitter appends each block as it makes it, so they are adjacent.
fn segments_of(function: FunctionValue) -> Vec<Vec<BasicBlock>> {
    let is_named =
        |block: &BasicBlock, name: &str| block.get_name().to_bytes().starts_with(name.as_bytes());
    let blocks = function.get_basic_blocks();
    let starts = (0..blocks.len()).filter(|&k| is_named(&blocks[k], START));
    starts
        .map(|k| blocks[k..].iter().copied().take_while(|block| !is_named(block, END)).collect())
        .collect()
}

struct Outliner<'a, 'ctx> {
    /// That of the function which had the segments, and then that of each segment.
    functions: Vec<Emitter<'a, 'ctx>>,
    /// The frame, as each of those sees it.
    frames: Vec<Val<'ctx>>,
    /// LLVM's default layout, by which the emitter has aligned its accesses.
    sizes: TargetData,
    stack: AddressSpace,
    /// Where a value, or the contents of a variable, lie in the frame.
    offsets: FxHashMap<Val<'ctx>, u64>,
    frame_bytes: u64,
}

impl<'a, 'ctx> Outliner<'a, 'ctx> {
    fn new(e: Emitter<'a, 'ctx>, stack: AddressSpace) -> Self {
        e.builder.position_before(&terminator_of(entry_of(e.function)));
        let no_bytes = e.int(Type::I32, 0).into_int_value();
        let frame = built(e.builder.build_array_alloca(e.context.i8_type(), no_bytes, ""));
        let (functions, frames, sizes) = (vec![e], vec![frame.into()], TargetData::create(""));
        Self { functions, frames, sizes, stack, offsets: FxHashMap::default(), frame_bytes: 0 }
    }

    fn outline(mut self, segments: Vec<Vec<BasicBlock<'ctx>>>) {
        segments.iter().for_each(|blocks| self.move_to_function(blocks));
        let shared = self.move_variables();
        for stores in shared.chunks(INITIAL_STORES) {
            self.initialise_in_segment(stores);
        }
        (0..self.functions.len()).for_each(|number| self.read_from_frame(number));
        let frame = instruction_of(self.frames[0]).expect("the frame is a variable");
        frame.set_operand(0, self.functions[0].int(Type::I64, self.frame_bytes as i64));
        frame.set_alignment(FRAME_ALIGNMENT).expect("the alignment is a power of two");
        for variable in self.offsets.keys().filter_map(|&value| as_variable(value)) {
            variable.erase_from_basic_block();
        }
    }

    /// Leaves a call in the place of the blocks. It gives the number of the way by which they were left.
    fn move_to_function(&mut self, blocks: &[BasicBlock<'ctx>]) {
        let caller = &self.functions[0];
        let callee = caller.subroutine(&self.frames[..1], &[caller.scalar_type(Type::I32)]);
        let call = caller.block();
        blocks[0].replace_all_uses_with(&call);
        let mut last = callee.function.get_last_basic_block().expect("a function has a start");
        for &block in blocks {
            block.move_after(std::mem::replace(&mut last, block)).expect("both are in functions");
        }
        callee.jump(blocks[0]);

        // Each block outside that is jumped to, with the one that returns its number.
        let mut exits = Vec::<(BasicBlock, BasicBlock)>::new();
        for &block in blocks {
            redirect(terminator_of(block), |target| {
                if target.get_parent() == Some(callee.function) {
                    return target;
                }
                let number = exits.iter().position(|exit| exit.0 == target).unwrap_or_else(|| {
                    let (exit, number) =
                        (callee.block(), callee.int(Type::I32, exits.len() as i64));
                    callee.enter(exit);
                    callee.return_values(&[number]);
                    exits.push((target, exit));
                    exits.len() - 1
                });
                exits[number].1
            });
        }
        caller.enter(call);
        let way = caller.call_subroutine(callee.function, &self.frames[..1])[0].into_int_value();
        let number = |k: usize| caller.int(Type::I32, k as i64).into_int_value();
        let others = Vec::from_iter((1..exits.len()).map(|k| (number(k), exits[k].0)));
        built(caller.builder.build_switch(way, exits[0].0, &others));
        self.frames.push(callee.function.get_params()[0]);
        self.functions.push(callee);
    }

    /// Moves each variable to the one function that uses it, or else to the frame. Gives the stores of the
    /// initial values of those in the frame.
    fn move_variables(&mut self) -> Vec<InstructionValue<'ctx>> {
        let entry = entry_of(self.functions[0].function);
        // `None` for a variable that several functions use.
        let mut homes = FxHashMap::<Val, Option<usize>>::default();
        for (number, e) in self.functions.iter().enumerate() {
            let blocks = e.function.get_basic_block_iter().filter(|&block| block != entry);
            let operands = blocks.flat_map(BasicBlock::get_instructions).flat_map(operands_of);
            for (_, variable) in operands.filter(|&(_, value)| as_variable(value).is_some()) {
                let home = homes.entry(variable).or_insert(Some(number));
                *home = home.filter(|&home| home == number);
            }
        }
        let mut initial_stores = Vec::new();
        for instruction in Vec::from_iter(entry.get_instructions()) {
            let variable = match instruction.get_opcode() {
                InstructionOpcode::Alloca => value_of(instruction),
                InstructionOpcode::Store => instruction.get_operand(1).and_then(Operand::value),
                _ => None,
            };
            let Some(variable) = variable else { continue };
            match (homes.get(&variable), instruction.get_allocated_type()) {
                (None | Some(Some(0)), _) => {}
                (Some(&Some(home)), _) => {
                    let e = &self.functions[home];
                    e.builder.position_before(&terminator_of(entry_of(e.function)));
                    move_instruction(e, instruction);
                }
                (Some(None), Ok(ty)) => _ = self.allocate(variable, self.sizes.get_abi_size(&ty)),
                (Some(None), Err(_)) => initial_stores.push(instruction),
            }
        }
        initial_stores
    }

    fn initialise_in_segment(&mut self, stores: &[InstructionValue<'ctx>]) {
        let e = &self.functions[0];
        let block = e.block();
        e.enter(block);
        stores.iter().for_each(|&store| move_instruction(e, store));
        redirect(terminator_of(entry_of(e.function)), |start| {
            e.jump(start);
            block
        });
        self.move_to_function(&[block]);
    }

    /// Makes a function take from the frame all that it uses of another's.
    fn read_from_frame(&mut self, number: usize) {
        let (function, first) = (self.functions[number].function, self.functions[0].function);
        let mut on_entry = FxHashMap::default();
        for block in function.get_basic_blocks() {
            let mut in_block = FxHashMap::default();
            for instruction in Vec::from_iter(block.get_instructions()) {
                for (position, value) in operands_of(instruction) {
                    let is_variable = as_variable(value).is_some();
                    let owner = match instruction_of(value) {
                        Some(definition) => {
                            definition.get_parent().and_then(BasicBlock::get_parent)
                        }
                        None => first.get_param_iter().any(|param| param == value).then_some(first),
                    };
                    let is_foreign = owner.is_some_and(|owner| owner != function);
                    if !(is_foreign || is_variable && self.offsets.contains_key(&value)) {
                        continue;
                    }
                    // What stands outside all segments is little, and much used: addresses and indices.
                    let (known, place) = match owner == Some(first) && !is_variable {
                        true => (&mut on_entry, terminator_of(entry_of(function))),
                        false => (&mut in_block, instruction),
                    };
                    let stand_in =
                        known.entry(value).or_insert_with(|| self.fetch(number, place, value));
                    instruction.set_operand(position, *stand_in);
                }
            }
        }
    }

    /// Emits, before `place`, the load of a value or the address of a variable.
    fn fetch(
        &mut self,
        number: usize,
        place: InstructionValue<'ctx>,
        value: Val<'ctx>,
    ) -> Val<'ctx> {
        let offset =
            self.offsets.get(&value).copied().unwrap_or_else(|| self.write_to_frame(value));
        let e = &self.functions[number];
        e.builder.position_before(&place);
        if as_variable(value).is_some() {
            return e.offset_by(self.frames[number], offset as i64);
        }
        e.load(value.get_type(), self.address(number, offset), self.alignment_of(value))
    }

    /// Stores a value as soon as it is computed, and gives its offset.
    fn write_to_frame(&mut self, value: Val<'ctx>) -> u64 {
        let offset = self.allocate(value, self.sizes.get_abi_size(&value.get_type()));
        let next = instruction_of(value).and_then(InstructionValue::get_next_instruction);
        let next = next.unwrap_or_else(|| terminator_of(entry_of(self.functions[0].function)));
        let owner = next.get_parent().and_then(BasicBlock::get_parent);
        let number = self.functions.iter().position(|e| Some(e.function) == owner);
        let number = number.expect("each block is in one of the functions");
        self.functions[number].builder.position_before(&next);
        self.functions[number].store(self.address(number, offset), value, self.alignment_of(value));
        offset
    }

    fn allocate(&mut self, value: Val<'ctx>, bytes: u64) -> u64 {
        let offset = self.frame_bytes.next_multiple_of(alignment_for(bytes));
        self.frame_bytes = offset + bytes;
        self.offsets.insert(value, offset);
        offset
    }

    fn alignment_of(&self, value: Val) -> usize {
        alignment_for(self.sizes.get_abi_size(&value.get_type())) as usize
    }

    fn address(&self, number: usize, offset: u64) -> Val<'ctx> {
        let e = &self.functions[number];
        let stack = e.context.ptr_type(self.stack).into();
        e.offset_by(
            e.convert(InstructionOpcode::AddrSpaceCast, self.frames[number], stack),
            offset as i64,
        )
    }
}

fn alignment_for(bytes: u64) -> u64 {
    bytes.next_power_of_two().min(FRAME_ALIGNMENT.into())
}

fn entry_of(function: FunctionValue) -> BasicBlock {
    function.get_first_basic_block().expect("the function has a body")
}

fn terminator_of(block: BasicBlock) -> InstructionValue {
    block.get_terminator().expect("the block is finished")
}

/// Each with its position.
fn operands_of(instruction: InstructionValue) -> impl Iterator<Item = (u32, Val)> {
    let operand = move |position| Some((position, instruction.get_operand(position)?.value()?));
    (0..instruction.get_num_operands()).filter_map(operand)
}

fn instruction_of(value: Val) -> Option<InstructionValue> {
    value.as_instruction_value()
}

fn value_of(instruction: InstructionValue) -> Option<Val> {
    PointerValue::try_from(instruction).ok().map(Val::from)
}

fn as_variable(value: Val) -> Option<InstructionValue> {
    instruction_of(value).filter(|found| found.get_opcode() == InstructionOpcode::Alloca)
}

/// Moves an instruction to where `e` stands.
fn move_instruction<'ctx>(e: &Emitter<'_, 'ctx>, instruction: InstructionValue<'ctx>) {
    instruction.remove_from_basic_block();
    e.builder.insert_instruction(&instruction, None);
}

/// Replaces each block that a terminator may jump to.
fn redirect<'ctx>(
    terminator: InstructionValue<'ctx>,
    mut replace: impl FnMut(BasicBlock<'ctx>) -> BasicBlock<'ctx>,
) {
    let terminator = terminator.as_value_ref();
    // SAFETY: it is a terminator, each number is that of a successor, and all blocks share a context.
    unsafe {
        for number in 0..LLVMGetNumSuccessors(terminator) {
            let target = BasicBlock::new(LLVMGetSuccessor(terminator, number));
            let target = replace(target.expect("a successor is a block"));
            LLVMSetSuccessor(terminator, number, target.as_mut_ptr());
        }
    }
}
