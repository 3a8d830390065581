//! Shares out a loop over a list of edges by the nodes that they add to.
//!
//! A mesh often lists its edges kind by kind, and each kind passes over all nodes. Cut in order, such
//! a list would have every thread read and add to the nodes of many others. So it is cut into blocks,
//! which are dealt out in the order of the node that each has in its middle. That order depends on
//! the list alone, so results still repeat bit for bit.

use rustc_hash::FxHashMap;

use super::division::Division;
use crate::{
    analysis::footprints,
    ir::{Component, Op, Stmt, Task, Type},
};

const BLOCKS_IN_PART: usize = 32;
/// Every thread looks at every block.
const MAX_BLOCKS: usize = 1024;
const LEAST_VECTORS_IN_BLOCK: usize = 4;

/// The component from whose row `i` iteration `i` takes the first index of one of `scatters`.
pub fn edge_list_of<'a>(
    task: &Task,
    mut scatters: impl Iterator<Item = &'a Stmt>,
) -> Option<Component> {
    if task.domain.len() != 1 {
        return None;
    }
    let (footprints, mut lists) = (footprints(task), FxHashMap::default());
    task.body.walk(&mut |stmt| {
        if let Op::Load(component) = stmt.op
            && stmt.indices().first() == task.body.params.first()
            && task.component_type(component) == Type::I32
            && task.layout(component.slot).cells() > 0
            && !footprints[component.slot].writes
        {
            lists.insert(stmt.result(), component);
        }
    });
    scatters.find_map(|stmt| lists.get(stmt.indices().first()?).copied())
}

/// The blocks of one part. They are kept for as long as the list gives the same order.
#[derive(Default)]
pub struct EdgeBlocks {
    /// The rows of the domain, the length of a vector, and the number of parts.
    dealt_for: ([i32; 2], i64, usize),
    /// By block.
    nodes: Vec<i32>,
    runs: Vec<[i32; 2]>,
}

impl EdgeBlocks {
    /// The runs of `rows` that fall to `part`, in ascending order.
    ///
    /// # Safety
    ///
    /// `buffer` has the layout of the list's slot, and nothing is writing to it.
    pub unsafe fn deal(
        &mut self,
        (task, list, buffer): (&Task, Component, *const u8),
        &Division { parts, cuts, .. }: &Division,
        rows: [i32; 2],
        part: usize,
    ) -> &[[i32; 2]] {
        let most = BLOCKS_IN_PART.min(MAX_BLOCKS / parts);
        let blocks = parts * (cuts.units / parts / LEAST_VECTORS_IN_BLOCK).min(most).max(1);
        let layout = task.layout(list.slot);
        let (extent, pitch) =
            (layout.axes()[0], layout.cells_per_step(0) * layout.stride(list.index));
        let (first, len) = (i64::from(rows[0]), i64::from(rows[1]) - i64::from(rows[0]));
        let spacing = len / blocks as i64;
        let node = |block: usize| {
            let row = first + spacing * block as i64 + spacing / 2 - i64::from(extent.start);
            let row = row.clamp(0, extent.len as i64 - 1) as usize;
            // SAFETY: the row is within the layout.
            unsafe { buffer.add(layout.offset(list.index) + row * pitch).cast::<i32>().read() }
        };
        let dealt_for = (rows, cuts.step, parts);
        if self.dealt_for == dealt_for && (0..blocks).map(node).eq(self.nodes.iter().copied()) {
            return &self.runs;
        }
        (self.dealt_for, self.nodes) = (dealt_for, (0..blocks).map(node).collect());

        let mut order = Vec::from_iter(0..blocks);
        order.sort_by_key(|&block| self.nodes[block]);
        let own = &mut order[part * blocks / parts..(part + 1) * blocks / parts];
        own.sort_unstable();
        let row = |block| cuts.at(block, blocks).min(rows[1].into()) as i32;
        let runs = own.chunk_by(|a, b| a + 1 == *b);
        self.runs = runs.map(|run| [run[0], run[0] + run.len()].map(row)).collect();
        &self.runs
    }
}
