//! Finds the accesses that belong together: the components of a cell, and the cells of a stencil.

use std::collections::BTreeMap;

use crate::analysis::{Offsets, StencilPoint};
use crate::ir::{AccessKind, Block, Component, Op, Stmt, Task, Type, Value};

/// These bound the search for a write's group and cell, which would otherwise take quadratic time.
const MAX_OPEN_GROUPS: usize = 128;
const MAX_CELLS: usize = 512;

/// Writes of one kind to one cell.
pub struct CellWrite {
    pub place: StencilPoint,
    /// The value for each component that is written.
    pub values: BTreeMap<usize, Value>,
    /// The position in its block of the last of the writes. The others can wait until then.
    pub last: usize,
}

/// Writes of one kind and type, to cells whose indices have the same bases.
pub struct StencilWrite<K> {
    pub slot: usize,
    pub touch: AccessKind,
    pub ty: Type,
    pub kind: K,
    pub cells: Vec<CellWrite>,
}

impl<K> StencilWrite<K> {
    /// The position of the last write. All the others can wait until then.
    pub fn last(&self) -> usize {
        self.cells.iter().map(|cell| cell.last).max().unwrap_or_default()
    }

    /// With a `place`, it counts only the cells that may be the one there.
    fn writes(&self, component: Component, place: Option<&StencilPoint>) -> bool {
        let may_be =
            |own: &StencilPoint| place.is_none_or(|place| own.bases != place.bases || own == place);
        self.slot == component.slot
            && self
                .cells
                .iter()
                .any(|cell| cell.values.contains_key(&component.index) && may_be(&cell.place))
    }
}

/// Groups the stores and accumulates that stand directly in `block`. Those for which `kind`, given
/// their position, differs stay apart.
pub fn group_writes<K: PartialEq>(
    task: &Task,
    block: &Block,
    offsets: &Offsets,
    kind: impl Fn(usize) -> K,
) -> Vec<StencilWrite<K>> {
    let (mut groups, mut open) = (Vec::<StencilWrite<K>>::new(), Vec::<usize>::new());
    for (position, stmt) in block.stmts.iter().enumerate() {
        let own = matches!(stmt.op, Op::Store(_) | Op::Accumulate(..))
            .then(|| (offsets.place(stmt.indices()), kind(position), task.ty(stmt.value())));
        let Some(((place, kind, ty), (component, touch))) = own.zip(stmt.op.access()) else {
            close_before(stmt, offsets, &groups, &mut open, None);
            continue;
        };
        let fits = |group: &StencilWrite<K>| {
            let is_taken = |cell: &CellWrite| {
                cell.place == place && cell.values.contains_key(&component.index)
            };
            (group.slot, group.touch, group.ty) == (component.slot, touch, ty)
                && group.kind == kind
                && group.cells.len() < MAX_CELLS
                && group.cells[0].place.bases == place.bases
                && !group.cells.iter().any(is_taken)
        };
        let number =
            open.iter().copied().find(|&number| fits(&groups[number])).unwrap_or_else(|| {
                groups.push(StencilWrite {
                    slot: component.slot,
                    touch,
                    ty,
                    kind,
                    cells: Vec::new(),
                });
                open.push(groups.len() - 1);
                open.drain(..open.len().saturating_sub(MAX_OPEN_GROUPS));
                groups.len() - 1
            });
        close_before(stmt, offsets, &groups, &mut open, Some(number));
        let cells = &mut groups[number].cells;
        let cell = cells.iter().position(|cell| cell.place == place).unwrap_or_else(|| {
            cells.push(CellWrite { place, values: BTreeMap::new(), last: position });
            cells.len() - 1
        });
        cells[cell].values.insert(component.index, stmt.value());
        cells[cell].last = position;
    }
    groups
}

/// Closes the groups whose writes may not be moved past `stmt`.
fn close_before<K>(
    stmt: &Stmt,
    offsets: &Offsets,
    groups: &[StencilWrite<K>],
    open: &mut Vec<usize>,
    own: Option<usize>,
) {
    stmt.walk(&mut |inner| {
        let Some((component, touch)) = inner.op.access() else { return };
        let place = (touch == AccessKind::Load).then(|| offsets.place(inner.indices()));
        open.retain(|&number| {
            let commutes = touch == groups[number].touch && touch != AccessKind::Store;
            Some(number) == own || commutes || !groups[number].writes(component, place.as_ref())
        });
    });
}
