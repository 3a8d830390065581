//! Kernels as a file has them. Only what the builder can record has a spelling here, and a kernel
//! that is read is held to the builder's rules.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::numbered::Numbered;
use crate::{
    dsl::{Draft, SlotSource},
    ir::{
        Binary, Block, Component, Constant, Exchange, Failure, Op, Reduction, Scratch, Source,
        Stmt, StructureOp, Task, Type, Unary, Value, Values, verify_draft,
    },
    plan::Recorded,
};

/// Passes over the IR recurse.
const MAX_DEPTH: usize = 512;

#[derive(Serialize, Deserialize)]
pub struct SavedKernel {
    pub name: String,
    /// Of each field's scalars, with the line that first uses it.
    pub slots: Vec<(Type, usize)>,
    /// Of each value.
    types: Vec<Type>,
    /// Each comes after those that are nested in it, so the last is the body.
    blocks: Vec<SavedBlock>,
}

/// Parameters, statements and yields.
#[derive(Serialize, Deserialize)]
struct SavedBlock(Vec<u32>, Vec<SavedStmt>, Vec<u32>);

/// The operation, operands, results, the number of blocks, and the number of the source.
#[derive(Serialize, Deserialize)]
struct SavedStmt(SavedOp, Vec<u32>, Vec<u32>, usize, usize);

/// A pair of numbers is a slot and a component.
#[derive(Serialize, Deserialize)]
enum SavedOp {
    Const(Type, u64),
    Argument(usize),
    Unary(Unary),
    Binary(Binary),
    Fma,
    Norm,
    Select,
    Cast,
    Bitcast,
    Load(usize, usize),
    Store(usize, usize),
    Accumulate(usize, usize, Reduction),
    FetchAdd(usize, usize),
    Structure(usize, usize, StructureOp),
    If,
    Loop,
    Parallel,
    Custom,
    Gradient,
    Outline,
    Assert(String),
    Singular(String),
    Print(String),
    /// The slot, the axis, and whether it is the upper one.
    Edge(usize, usize, bool),
    /// These three have the number and the length of a shared array.
    SharedLoad(u32, u32),
    SharedStore(u32, u32),
    SharedAdd(u32, u32),
    Barrier,
    Exchange(Exchange),
}

impl SavedOp {
    fn of(op: &Op) -> Self {
        match *op {
            Op::Const(Constant { ty, bits }) => Self::Const(ty, bits),
            Op::Argument(number) => Self::Argument(number),
            Op::Unary(op) => Self::Unary(op),
            Op::Binary(op) => Self::Binary(op),
            Op::Fma => Self::Fma,
            Op::Norm => Self::Norm,
            Op::Select => Self::Select,
            Op::Cast => Self::Cast,
            Op::Bitcast => Self::Bitcast,
            Op::Load(c) => Self::Load(c.slot, c.index),
            Op::Store(c) => Self::Store(c.slot, c.index),
            Op::Accumulate(c, how) => Self::Accumulate(c.slot, c.index, how),
            Op::FetchAdd(c) => Self::FetchAdd(c.slot, c.index),
            Op::Structure(c, verb) => Self::Structure(c.slot, c.index, verb),
            Op::If => Self::If,
            Op::Loop => Self::Loop,
            Op::Parallel => Self::Parallel,
            Op::Custom => Self::Custom,
            Op::Gradient => Self::Gradient,
            Op::Outline => Self::Outline,
            Op::Assert(ref failure) => match &**failure {
                Failure::Message(text) => Self::Assert(text.clone()),
                Failure::Singular(reason) => Self::Singular((*reason).into()),
                other => unreachable!("the builder records no {other:?}"),
            },
            Op::Print(ref text) => Self::Print(text.to_string()),
            Op::Edge { slot, axis, upper } => Self::Edge(slot, axis, upper),
            Op::Recall(array) => Self::SharedLoad(array.id, array.len),
            Op::Stash(array) => Self::SharedStore(array.id, array.len),
            Op::Combine(array, Reduction::Add) => Self::SharedAdd(array.id, array.len),
            Op::Barrier => Self::Barrier,
            Op::Exchange(how) => Self::Exchange(how),
            ref other => unreachable!("the builder leaves no {other:?}"),
        }
    }

    fn into_op(self) -> Op {
        let at = |slot, index| Component { slot, index };
        let shared = |id, len| Scratch { id, len, is_shared: true };
        match self {
            Self::Const(ty, bits) => Op::Const(Constant { ty, bits }),
            Self::Argument(number) => Op::Argument(number),
            Self::Unary(op) => Op::Unary(op),
            Self::Binary(op) => Op::Binary(op),
            Self::Fma => Op::Fma,
            Self::Norm => Op::Norm,
            Self::Select => Op::Select,
            Self::Cast => Op::Cast,
            Self::Bitcast => Op::Bitcast,
            Self::Load(slot, index) => Op::Load(at(slot, index)),
            Self::Store(slot, index) => Op::Store(at(slot, index)),
            Self::Accumulate(slot, index, how) => Op::Accumulate(at(slot, index), how),
            Self::FetchAdd(slot, index) => Op::FetchAdd(at(slot, index)),
            Self::Structure(slot, index, verb) => Op::Structure(at(slot, index), verb),
            Self::If => Op::If,
            Self::Loop => Op::Loop,
            Self::Parallel => Op::Parallel,
            Self::Custom => Op::Custom,
            Self::Gradient => Op::Gradient,
            Self::Outline => Op::Outline,
            Self::Assert(text) => Op::Assert(Arc::new(Failure::Message(text))),
            Self::Singular(reason) => {
                Op::Assert(Arc::new(Failure::Singular(crate::ir::intern(&reason))))
            }
            Self::Print(text) => Op::Print(text.into()),
            Self::Edge(slot, axis, upper) => Op::Edge { slot, axis, upper },
            Self::SharedLoad(id, len) => Op::Recall(shared(id, len)),
            Self::SharedStore(id, len) => Op::Stash(shared(id, len)),
            Self::SharedAdd(id, len) => Op::Combine(shared(id, len), Reduction::Add),
            Self::Barrier => Op::Barrier,
            Self::Exchange(how) => Op::Exchange(how),
        }
    }
}

impl SavedKernel {
    pub fn of(kernel: &Recorded, types: Vec<Type>, sources: &mut Numbered<Source>) -> Self {
        let Draft { task, slots } = &kernel.draft;
        let slots =
            types.into_iter().zip(slots).map(|(ty, &(_, at))| (ty, sources.number(at))).collect();
        let mut saved = Self {
            name: kernel.name.to_string(),
            slots,
            types: task.types.clone(),
            blocks: Vec::new(),
        };
        saved.add(&task.body, sources);
        saved
    }

    fn add(&mut self, block: &Block, sources: &mut Numbered<Source>) {
        let numbers = |values: &[Value]| values.iter().map(|value| value.0).collect();
        let stmts = block.stmts.iter().map(|Stmt { op, operands, blocks, results, source }| {
            blocks.iter().for_each(|nested| self.add(nested, sources));
            SavedStmt(
                SavedOp::of(op),
                numbers(operands),
                numbers(results),
                blocks.len(),
                sources.number(*source),
            )
        });
        let stmts = stmts.collect();
        self.blocks.push(SavedBlock(numbers(&block.params), stmts, numbers(&block.yields)));
    }

    pub fn into_draft(self, sources: &[Source]) -> Result<Draft, String> {
        let source = |number: usize| sources.get(number).copied().ok_or("a line is missing");
        let values = |numbers: Vec<u32>| -> Values { numbers.into_iter().map(Value).collect() };
        // Each with its depth.
        let mut finished = Vec::<(Block, usize)>::new();
        for SavedBlock(params, stmts, yields) in self.blocks {
            let count = stmts.iter().fold(0usize, |count, stmt| count.saturating_add(stmt.3));
            let first = finished.len().checked_sub(count).ok_or("a block is missing")?;
            let depth = 1 + finished[first..].iter().map(|&(_, depth)| depth).max().unwrap_or(0);
            if depth > MAX_DEPTH {
                return Err(format!("its blocks nest more than {MAX_DEPTH} deep"));
            }
            let mut nested = finished.split_off(first).into_iter().map(|(block, _)| block);
            let stmts = stmts.into_iter().map(|SavedStmt(op, operands, results, blocks, at)| {
                let (operands, results) = (values(operands), values(results));
                let blocks = nested.by_ref().take(blocks).collect();
                Ok(Stmt { op: op.into_op(), operands, blocks, results, source: source(at)? })
            });
            let stmts = stmts.collect::<Result<_, String>>()?;
            finished.push((Block { params: values(params), stmts, yields: values(yields) }, depth));
        }
        let Ok([(body, _)]) = <[_; 1]>::try_from(finished) else {
            return Err("it does not have one body".into());
        };
        let task = Task { types: self.types, body, ..Task::default() };
        verify_draft(&task, &Vec::from_iter(self.slots.iter().map(|&(ty, _)| ty)))?;
        let slots =
            (0..).zip(&self.slots).map(|(k, &(_, at))| Ok((SlotSource::Argument(k), source(at)?)));
        Ok(Draft { task, slots: slots.collect::<Result<_, String>>()? })
    }
}
