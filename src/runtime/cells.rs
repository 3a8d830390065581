//! Finds, on the host, where the cells of a field lie in its buffer.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{located::Located, session::Session};
use crate::{
    codegen::host,
    engine::{State, Version},
    error::Result,
    fields::{HIGH, Node, Part, Placement, StorageId},
    ir::{Constant, Extent, Layout},
};

/// The contents of a storage on the host.
pub struct Image {
    pub layout: Arc<Layout>,
    pub bytes: Vec<u8>,
}

impl Image {
    pub fn scalar(&self, component: usize, cell: usize) -> Constant {
        self.layout.spot(component, cell).read(&self.bytes)
    }
}

impl Session {
    /// The bytes of a storage whose cells are like those of `logical`.
    pub(super) fn image(
        &mut self,
        state: &State,
        storage: StorageId,
        logical: &Arc<Layout>,
    ) -> Result<Image> {
        let mut image = self.blank(storage, logical)?;
        if let Some(version) = state.get(storage.primal()) {
            self.engine.download(version, 0, &mut image.bytes)?;
        }
        Ok(image)
    }

    fn part(&mut self, state: &State, node: &Node, part: Part) -> Result<Image> {
        let storage = node.part(part);
        self.image(state, storage, &self.engine.registry.logical_layout(storage))
    }

    /// Zeros for a storage whose cells are like those of `logical`.
    pub(super) fn blank(&mut self, storage: StorageId, logical: &Arc<Layout>) -> Result<Image> {
        let layout = self.engine.registry.lay_out(storage, logical);
        Ok(Image { bytes: self.engine.queue.on_host(|| host::zeros(layout.bytes()))?, layout })
    }

    /// Gives `each`, for every scalar of the active cells: its number in the field's array, its
    /// component, and the number of its cell in the buffer.
    pub(super) fn for_each_scalar(
        &mut self,
        state: &State,
        field: &Located,
        mut each: impl FnMut(usize, usize, usize),
    ) -> Result<()> {
        let components = field.components();
        let mut each_cell = |number: usize, cell| {
            let numbers = (0..).map(|k| number.wrapping_mul(components.len()).wrapping_add(k));
            components.clone().zip(numbers).for_each(|(component, k)| each(k, component, cell));
        };
        let Some(node) = self.engine.registry.node(field.storage()) else {
            (0..field.layout.cells()).for_each(|cell| each_cell(cell, cell));
            return Ok(());
        };
        self.for_each_active(state, &node, field, &mut |position, cell| {
            // The numbers wrap only in a field that has no array.
            let step =
                |n: usize, (axis, &at): (&Extent, _)| n.wrapping_mul(axis.len).wrapping_add(at);
            each_cell(field.layout.axes().iter().zip(position).fold(0, step), cell);
        })
    }

    /// Gives `each` the position of every active cell of the field, and its number in the buffer.
    pub(super) fn for_each_active(
        &mut self,
        state: &State,
        node: &Node,
        field: &Located,
        each: &mut dyn FnMut(&[usize], usize),
    ) -> Result<()> {
        let Some(list) = node.list() else { return self.walk(state, node, each) };
        let (image, mut lengths) = (self.part(state, &list, Part::Lengths)?, FxHashMap::default());
        let most = field.layout.axes().last().map_or(0, |axis| axis.len);
        self.walk(state, &list.parent().expect("a list has a parent"), &mut |position, cell| {
            lengths.insert(position.to_vec(), most.min(image.scalar(0, cell).to_i64() as usize));
        })?;
        self.walk(state, node, &mut |position, cell| {
            if position.split_last().is_some_and(|(at, list)| Some(at) < lengths.get(list)) {
                each(position, cell);
            }
        })
    }

    /// Goes through the cells of `node` whose flag is set.
    fn walk(
        &mut self,
        state: &State,
        node: &Node,
        each: &mut dyn FnMut(&[usize], usize),
    ) -> Result<()> {
        let (placement, mut blocks, mut origins, mut flags) =
            (Placement::cells_of(node), 0..=0, None, None);
        if let Some(pointer) = &placement.pool {
            blocks = 1..=self.part(state, pointer, Part::Counts)?.scalar(HIGH, 0).to_i64() as usize;
            origins =
                Some((pointer, node.cells_per(pointer), self.part(state, pointer, Part::Origins)?));
        }
        if let Some(switch) = node.switch() {
            let image = self.part(state, &switch, Part::Active)?;
            flags = Some((Placement::cells_of(&switch), node.cells_per(&switch), image));
        }
        let [mut first, mut position, mut coarse] = [(); 3].map(|()| vec![0; node.shape.len()]);
        for block in blocks {
            if let Some((pointer, spans, origins)) = &origins {
                for axis in 0..pointer.shape.len() {
                    first[axis] = origins.scalar(axis, block).to_i64() as usize * spans[axis];
                }
            }
            for number in 0..placement.cells() {
                position.copy_from_slice(&first);
                placement.advance(&mut position, number);
                let is_active = flags.as_ref().is_none_or(|(flags, spans, image)| {
                    (0..spans.len()).for_each(|axis| coarse[axis] = position[axis] / spans[axis]);
                    image.scalar(0, flags.number(block, &coarse)).is_true()
                });
                if is_active {
                    each(&position, block * placement.cells() + number);
                }
            }
        }
        Ok(())
    }

    /// One scalar of the cell at `position`, which is inside, as the fields are now.
    pub(super) fn scalar_at(
        &mut self,
        storage: StorageId,
        component: usize,
        position: &[usize],
    ) -> Result<Constant> {
        let layout = self.engine.registry.buffer_layout(storage);
        let cell = match self.engine.registry.placement(storage) {
            None => {
                layout.axes().iter().zip(position).fold(0, |cell, (axis, at)| cell * axis.len + at)
            }
            Some(placement) => {
                let mut block = 0;
                if let Some(pointer) = &placement.pool {
                    let origin = placement.node.coarsen(position, pointer);
                    block =
                        self.scalar_at(pointer.part(Part::Table), 0, &origin)?.to_i64() as usize;
                }
                placement.number(block, position)
            }
        };
        match self.state.get(storage.primal()) {
            Some(version) => self.engine.read_scalar(version, &layout, component, cell),
            None => Ok(Constant::from_i64(layout.types()[component], 0)),
        }
    }

    /// What `state` has for the field's storage, and for all that share a structure with it.
    pub fn excerpt(&self, state: &State, field: &Located) -> State {
        state.only(self.companions(field))
    }

    /// What `state` says of the active cells of all sparse fields.
    pub(super) fn structure(&self, state: &State) -> State {
        state.only(self.engine.registry.structure())
    }

    /// Whether the field is known to have the very blocks and flags that it has in `earlier`.
    pub(super) fn has_structure_of(&self, earlier: &State, field: &Located) -> bool {
        let is_same = |(part, storage): (Part, StorageId)| {
            part == Part::Cells
                || Version::are_same(
                    earlier.get(storage.primal()),
                    self.state.get(storage.primal()),
                )
        };
        let branch = self.engine.registry.branch(field.storage());
        // While launches wait, the state lags behind them.
        !self.frames.is_differentiable() && branch.iter().flat_map(Node::storages).all(is_same)
    }

    /// The storages that are saved and restored with the field's, which comes last.
    pub(super) fn companions(&self, field: &Located) -> Vec<StorageId> {
        let branch = self.engine.registry.branch(field.storage());
        let shared = branch.iter().flat_map(Node::storages).map(|(_, storage)| storage);
        shared.filter(|&storage| storage != field.storage()).chain([field.storage()]).collect()
    }
}
