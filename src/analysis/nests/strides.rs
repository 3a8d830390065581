//! How far apart in memory the elements lie that an access reaches in successive steps along an axis.

use super::Nests;
use crate::ir::{Binary, Op, Stmt, Value};

/// The stride that is assumed for an index that comes from memory, or from a long computation.
const IRREGULAR: usize = 1 << 10;
const MAX_DEPTH: usize = 8;

impl Nests<'_> {
    /// In cells, roughly. It guides choices that affect speed alone.
    pub fn stride(&self, access: &Stmt, axis: usize) -> usize {
        let Some((component, _)) = access.op.access() else { return 0 };
        let layout = self.task.layout(component.slot);
        let along = |(k, &index)| {
            self.slope(index, axis, MAX_DEPTH).saturating_mul(layout.cells_per_step(k))
        };
        access.indices().iter().enumerate().map(along).fold(0, usize::saturating_add)
    }

    fn slope(&self, index: Value, axis: usize, depth: usize) -> usize {
        let stmt = match self.definition(index) {
            _ if self.dependence(&[index]) >> axis & 1 == 0 => return 0,
            None if self.axes[axis].index == index => return 1,
            Some(stmt) if stmt.op.is_arithmetic() && depth > 0 => stmt,
            _ => return IRREGULAR,
        };
        let slopes = stmt.operands.iter().map(|&operand| self.slope(operand, axis, depth - 1));
        let steepest = slopes.max().unwrap_or(0);
        match stmt.op {
            Op::Binary(Binary::Mul) => {
                let factor = self.accesses.ranges().get(stmt.operands[1]).single();
                steepest.saturating_mul(factor.map_or(IRREGULAR, |by| by.unsigned_abs() as usize))
            }
            Op::Cast => IRREGULAR,
            _ => steepest,
        }
    }
}
