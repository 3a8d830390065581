//! Declares SNode trees, which say how the elements of fields lie in memory.

use std::{cell::RefCell, sync::Arc};

use super::{Runtime, session::Session};
use crate::{
    dsl::{AnyField, Element, Field, Scalar},
    error::{Error, Result},
    fields::StorageId,
    ir::{Arrangement, Extent, Format, Layout, Source, Type},
};

/// The root of a tree that is being declared, in [`Runtime::tree`].
pub struct Root<'a> {
    runtime: &'a Runtime,
    nodes: RefCell<Vec<Node>>,
}

struct Node {
    storage: StorageId,
    shape: Vec<usize>,
    offset: Option<Vec<i32>>,
    types: Vec<Type>,
    formats: Vec<Option<Format>>,
    arrangement: Arrangement,
}

/// A dense block of cells. The fields that are placed in it share each cell.
#[derive(Clone, Copy)]
pub struct Dense<'a> {
    root: &'a Root<'a>,
    node: usize,
}

impl<'a> Root<'a> {
    /// A new block with up to eight axes, in row-major order.
    pub fn dense(&'a self, shape: impl AsRef<[usize]>) -> Dense<'a> {
        let mut nodes = self.nodes.borrow_mut();
        let tree = nodes.first().map(|first| first.storage);
        let storage = self.runtime.session().engine.registry.reserve(tree);
        let (shape, arrangement) = (shape.as_ref().to_vec(), Arrangement::Interleaved);
        nodes.push(Node {
            storage,
            shape,
            offset: None,
            types: Vec::new(),
            formats: Vec::new(),
            arrangement,
        });
        Dense { root: self, node: nodes.len() - 1 }
    }
}

impl Dense<'_> {
    /// Sets the coordinates of the first cell, which may be negative.
    pub fn offset(self, first: impl AsRef<[i32]>) -> Self {
        self.root.nodes.borrow_mut()[self.node].offset = Some(first.as_ref().to_vec());
        self
    }

    /// Gives each scalar of a cell an array of its own. That suits wide elements that kernels visit
    /// in order, as the matrices of particles; cells that are gathered or scattered should stay
    /// together.
    pub fn apart(self) -> Self {
        self.root.nodes.borrow_mut()[self.node].arrangement = Arrangement::Planar;
        self
    }

    /// A new field, of zeros, with an element in each cell. Errors call it by `name`.
    pub fn place<E: Element>(self, name: &str) -> Field<E> {
        let node = &mut self.root.nodes.borrow_mut()[self.node];
        let registry = &mut self.root.runtime.session().engine.registry;
        let field = registry.add_field(node.storage, node.types.len(), name);
        node.types.extend(std::iter::repeat_n(E::Scalar::TYPE, E::SHAPE.iter().product()));
        node.formats.resize(node.types.len(), None);
        Field::placed(field)
    }

    /// As [`place`](Self::place), with each scalar stored in a compact `format`. Kernels and the
    /// host see an `E` all the same, and derivatives keep all their bits.
    pub fn place_as<E: Element>(self, name: &str, format: Format) -> Field<E> {
        let first = self.root.nodes.borrow()[self.node].formats.len();
        let field = self.place(name);
        self.root.nodes.borrow_mut()[self.node].formats[first..].fill(Some(format));
        field
    }
}

impl Runtime {
    /// A new field of zeros, in a tree of its own. Errors call it by `name`.
    pub fn field<E: Element>(&self, name: &str, shape: impl AsRef<[usize]>) -> Result<Field<E>> {
        self.tree(|root| root.dense(shape).place(name))
    }

    /// A new field of zeros with the coordinates of `other`.
    #[track_caller]
    pub fn field_like<E: Element>(&self, name: &str, other: &dyn AnyField) -> Result<Field<E>> {
        let layout = self.session().locate(other, Source::caller())?.layout;
        let (offset, shape): (Vec<_>, Vec<_>) =
            layout.axes().iter().map(|axis| (axis.start, axis.len)).unzip();
        self.tree(|root| root.dense(shape).offset(offset).place(name))
    }

    /// Declares a tree of fields, and gives what `declare` does.
    ///
    /// ```
    /// # use costate::prelude::*;
    /// # let rt = Runtime::new(Device::interpreter())?;
    /// let (velocity, mass) = rt.tree(|root| {
    ///     let grid = root.dense([64, 64]).offset([-32, -32]);
    ///     (grid.place::<Vec2>("velocity"), grid.place::<f32>("mass"))
    /// })?;
    /// assert_eq!(rt.read(velocity)?.shape(), [64, 64, 2]);
    /// assert_eq!(rt.get(mass, [-32, 31])?, 0.0);
    /// # Ok::<(), costate::Error>(())
    /// ```
    pub fn tree<R>(&self, declare: impl for<'a> FnOnce(&'a Root<'a>) -> R) -> Result<R> {
        let root = Root { runtime: self, nodes: RefCell::default() };
        let fields = declare(&root);
        let (session, nodes) = (&mut *self.session(), root.nodes.take());
        let Some(first) = nodes.first().map(|node| node.storage) else { return Ok(fields) };
        if let Err(error) = nodes.into_iter().try_for_each(|node| session.allocate(node)) {
            // The caller gets no handle with which to free the blocks that did fit.
            session.free_tree(first);
            return Err(error);
        }
        Ok(fields)
    }

    /// The bytes that the cells of `field` take, with all the fields that share them.
    #[track_caller]
    pub fn bytes(&self, field: &dyn AnyField) -> Result<usize> {
        Ok(self.session().locate(field, Source::caller())?.layout.bytes())
    }

    /// Frees the whole tree of `field`. Using any of its fields is an error from then on; a tape
    /// that recorded them keeps what it needs.
    #[track_caller]
    pub fn free(&self, field: &dyn AnyField) -> Result<()> {
        let session = &mut *self.session();
        let field = session.locate(field, Source::caller())?;
        session.synchronise()?;
        session.free_tree(field.storage());
        session.engine.queue.release_idle()
    }

    /// Frees a tree for a destructor, which can neither wait for the queue nor report its errors.
    pub(crate) fn discard(&self, field: &dyn AnyField) {
        let session = &mut *self.session();
        let located = session.locate(field, Source::caller());
        session.discarded.extend(located.map(|field| field.storage()));
        session.free_discarded();
    }
}

impl Session {
    fn allocate(&mut self, node: Node) -> Result<()> {
        let Node { storage, shape, offset, types, formats, arrangement } = node;
        for (component, (format, &ty)) in formats.iter().zip(&types).enumerate() {
            if let Some(reason) = format.and_then(|format| format.objection(ty)) {
                let field = self.engine.registry.name(storage, component);
                return Err(Error::InvalidField { field, reason });
            }
        }
        let offset = offset.unwrap_or_else(|| vec![0; shape.len()]);
        if offset.len() != shape.len() {
            let reason =
                format!("its offset has {} axes, and its shape {}", offset.len(), shape.len());
            return Err(Error::InvalidField {
                field: self.engine.registry.name(storage, 0),
                reason,
            });
        }
        let axes =
            offset.into_iter().zip(shape).map(|(start, len)| Extent { start, len }).collect();
        let layout = Arc::new(Layout::new(axes, types, arrangement).with_formats(&formats));
        self.engine.registry.define(storage, layout.clone())?;
        self.state.current(&mut self.engine.queue, storage.primal(), layout.bytes()).map(drop)
    }

    fn free_tree(&mut self, member: StorageId) {
        let freed = self.engine.registry.free_tree(member);
        freed.iter().for_each(|&storage| self.state.remove(storage));
        self.builtins.retain(|builtin, _| !freed.contains(&builtin.target.storage));
        self.generation += 1;
    }

    /// Does nothing during a recording, whose waiting launches may still use the fields.
    pub(super) fn free_discarded(&mut self) {
        if self.recording.is_none() {
            std::mem::take(&mut self.discarded).into_iter().for_each(|tree| self.free_tree(tree));
        }
    }
}
