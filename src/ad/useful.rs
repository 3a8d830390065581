//! Finds the values whose tangents can reach memory or the result of a function.
//!
//! Forward mode leaves out the others, as reverse mode does by itself. Else it would be refused at
//! a singular point of something that only decides a branch.

use rustc_hash::FxHashSet;

use super::rules::is_flat;
use crate::ir::{Block, Op, Stmt, Type, Value};

pub fn useful_values(types: &[Type], block: &Block) -> FxHashSet<Value> {
    // Each edge leads from a value to one whose tangent its own is made of.
    let (mut edges, mut wanted) = (Vec::new(), block.yields.to_vec());
    let mut link =
        |to: &[Value], from: &[Value]| edges.extend(to.iter().copied().zip(from.iter().copied()));
    block.walk(&mut |stmt: &Stmt| match &stmt.op {
        Op::If => stmt.blocks.iter().for_each(|arm| link(&stmt.results, &arm.yields)),
        Op::Loop => {
            let body = &stmt.blocks[0];
            link(&stmt.results, &body.params[1..]);
            link(&body.params, &stmt.operands);
            link(&body.params, &body.yields);
        }
        op if op.written().is_some() || op.written_array().is_some() => wanted.push(stmt.value()),
        op if is_flat(op) => {}
        _ => {
            for &result in &stmt.results {
                stmt.operands.iter().for_each(|&operand| link(&[result], &[operand]));
            }
        }
    });
    edges.sort_unstable();

    let mut useful = FxHashSet::default();
    while let Some(value) = wanted.pop() {
        if types[value.index()].is_float() && useful.insert(value) {
            let from = &edges[edges.partition_point(|edge| edge.0 < value)..];
            wanted.extend(from.iter().take_while(|edge| edge.0 == value).map(|edge| edge.1));
        }
    }
    useful
}
