//! Declares SNode trees, which say how the elements of fields lie in memory.

use std::cell::{RefCell, RefMut};

use super::{Runtime, lock::Borrowed, session::Session};
use crate::{
    dsl::{
        AnyField, Element, Field, Number,
        dynamic::{DynField, ElementType},
    },
    error::Result,
    fields::{Declaration, FieldRef, Kind, Part, StorageId},
    ir::{Format, Source, Type},
};

struct TreeInProgress<'a> {
    runtime: &'a Runtime,
    nodes: RefCell<Vec<Declaration>>,
}

/// A node of a tree that is being declared, in [`Runtime::tree`]. The root has one cell.
///
/// Each cell of a node holds an element of every field that is placed in it, and all the cells of
/// each child. A field's shape is thus the product of the shapes on its path, axis by axis. A shape
/// with fewer axes than another counts as having a length of one on the rest.
#[derive(Clone, Copy)]
pub struct SNode<'a> {
    tree: &'a TreeInProgress<'a>,
    number: usize,
}

impl<'a> SNode<'a> {
    /// A child whose cells lie side by side, and are all there.
    pub fn dense(self, shape: impl AsRef<[usize]>) -> Self {
        self.child(Kind::Dense, shape.as_ref())
    }

    /// A child whose cells lie side by side, each with a flag that says whether it is active.
    pub fn bitmasked(self, shape: impl AsRef<[usize]>) -> Self {
        self.child(Kind::Bitmasked, shape.as_ref())
    }

    /// A child in which only the active cells have memory for all that they hold.
    pub fn pointer(self, shape: impl AsRef<[usize]>) -> Self {
        self.child(Kind::Pointer, shape.as_ref())
    }

    /// A list in each cell, along a new last axis. It holds up to `most` elements, and takes memory
    /// for `chunk` of them at a time.
    pub fn dynamic(self, most: usize, chunk: usize) -> Self {
        let rank = self.declaration().shape.len();
        let along_list = |len| [vec![1; rank], vec![len]].concat();
        let chunks = self.child(Kind::Chunks, &along_list(most.div_ceil(chunk.max(1))));
        let list = chunks.dense(along_list(chunk));
        list.declaration().list_len = Some(most);
        list
    }

    /// Sets the coordinates of the node's first cell, which may be negative. Its children start at
    /// the same place, in their own finer coordinates, unless they have offsets too.
    pub fn offset(self, first: impl AsRef<[i32]>) -> Self {
        self.declaration().offset = Some(first.as_ref().to_vec());
        self
    }

    /// Lists the axes from the slowest in memory to the fastest: `[1, 0]` is column-major.
    pub fn order(self, axes: impl AsRef<[usize]>) -> Self {
        self.declaration().order = Some(axes.as_ref().to_vec());
        self
    }

    /// Gives each scalar of a cell an array of its own, in each cell of the parent. That suits wide
    /// elements that kernels visit in order, as the matrices of particles; cells that are gathered or
    /// scattered should stay together.
    pub fn apart(self) -> Self {
        self.declaration().is_apart = true;
        self
    }

    /// A new field, of zeros, with an element in each cell. Errors call it by `name`.
    pub fn place<E: Element>(self, name: &str) -> Field<E> {
        self.dyn_place(name, ElementType::of::<E>(), None).assume_type()
    }

    /// As [`place`](Self::place), with each scalar stored in a compact `format`. Kernels and the
    /// host see an `E` all the same, and derivatives keep all their bits.
    pub fn place_as<E: Element>(self, name: &str, format: Format) -> Field<E> {
        self.dyn_place(name, ElementType::of::<E>(), Some(format)).assume_type()
    }

    /// As [`place`](Self::place) and [`place_as`](Self::place_as), for a type that is a value.
    pub fn dyn_place(self, name: &str, element: ElementType, format: Option<Format>) -> DynField {
        let scalars = (element.scalar().ir(), element.count());
        DynField::placed(self.place_scalars(name, scalars, format), element)
    }

    pub(crate) fn place_scalars(
        self,
        name: &str,
        (ty, count): (Type, usize),
        format: Option<Format>,
    ) -> FieldRef {
        let node = &mut *self.declaration();
        let registry = &mut self.tree.session().engine.registry;
        let field = registry.add_field(node.storage, node.types.len(), name);
        node.types.extend(std::iter::repeat_n(ty, count));
        node.formats.resize(node.types.len(), format);
        field
    }

    pub(crate) fn storage(self) -> StorageId {
        self.declaration().storage
    }

    fn declaration(self) -> RefMut<'a, Declaration> {
        RefMut::map(self.tree.nodes.borrow_mut(), |nodes| &mut nodes[self.number])
    }

    fn child(self, kind: Kind, shape: &[usize]) -> Self {
        let (mut nodes, mut shape) = (self.tree.nodes.borrow_mut(), shape.to_vec());
        shape.resize(shape.len().max(nodes[self.number].shape.len()), 1);
        let storage = self.tree.session().engine.registry.reserve(Some(nodes[0].storage));
        nodes.push(Declaration::new(Some(self.number), kind, shape, storage));
        Self { number: nodes.len() - 1, ..self }
    }
}

impl TreeInProgress<'_> {
    fn session(&self) -> Borrowed<'_, Session> {
        self.runtime
            .session()
            .expect("`Runtime::tree` holds the lock, and has borrowed the session once")
    }
}

impl Runtime {
    /// A new field of zeros, in a tree of its own. Errors call it by `name`.
    pub fn field<E: Element>(&self, name: &str, shape: impl AsRef<[usize]>) -> Result<Field<E>> {
        self.declare_tree(|root| root.dense(shape).place(name))
    }

    /// As [`field`](Self::field), for a type that is a value.
    pub fn dyn_field(&self, name: &str, shape: &[usize], element: ElementType) -> Result<DynField> {
        self.declare_tree(|root| root.dense(shape).dyn_place(name, element, None))
    }

    /// A field that you can [`lend`](Self::lend) memory to. Its scalars lie as in its
    /// ndarray, with no padding. Between loans it is a field of zeros that takes no memory until used.
    pub fn external_field<E: Element<Scalar: Number>>(
        &self,
        name: &str,
        shape: impl AsRef<[usize]>,
    ) -> Result<Field<E>> {
        Ok(self.dyn_external_field(name, shape.as_ref(), ElementType::of::<E>())?.assume_type())
    }

    /// As [`external_field`](Self::external_field), for a type that is a value.
    pub fn dyn_external_field(
        &self,
        name: &str,
        shape: &[usize],
        element: ElementType,
    ) -> Result<DynField> {
        self.declare_tree(|root| {
            let node = root.dense(shape);
            node.declaration().is_external = true;
            node.dyn_place(name, element, None)
        })
    }

    /// A new field of zeros with the coordinates of `other`, in a tree of its own with the same
    /// nodes. If those are sparse, it starts with no cell active.
    #[track_caller]
    pub fn field_like<E: Element>(&self, name: &str, other: &dyn AnyField) -> Result<Field<E>> {
        Ok(self.dyn_field_like(name, other, ElementType::of::<E>())?.assume_type())
    }

    /// As [`field_like`](Self::field_like), for a type that is a value.
    #[track_caller]
    pub fn dyn_field_like(
        &self,
        name: &str,
        other: &dyn AnyField,
        element: ElementType,
    ) -> Result<DynField> {
        let _hold = self.hold()?;
        let other = self.session()?.locate(other, Source::caller())?;
        let (offset, shape): (Vec<_>, Vec<_>) =
            other.layout.axes().iter().map(|axis| (axis.start, axis.len)).unzip();
        let Some(node) = self.session()?.engine.registry.node(other.storage()) else {
            return self.declare_tree(|root| {
                root.dense(shape).offset(offset).dyn_place(name, element, None)
            });
        };
        self.declare_tree(|root| {
            let levels: Vec<_> = node.path().collect();
            let levels = levels.iter().rev().skip(1);
            let leaf = levels.fold(root, |up, at| up.child(at.kind, &at.shape).order(&at.order));
            leaf.declaration().list_len = node.list().and(shape.last().copied());
            leaf.offset(offset).dyn_place(name, element, None)
        })
    }

    /// That of the field's first scalar, if it is compact.
    #[track_caller]
    pub(crate) fn format(&self, field: &dyn AnyField) -> Result<Option<Format>> {
        let field = self.session()?.locate(field, Source::caller())?;
        Ok(field.layout.format(field.field.first))
    }

    /// Declares a tree of fields, and gives what `declare` does.
    ///
    /// ```
    /// # use costate::prelude::*;
    /// # let rt = Runtime::new(Device::interpreter())?;
    /// let (velocity, mass) = rt.tree(|root| {
    ///     let grid = root.pointer([16, 16]).dense([4, 4]).offset([-32, -32]);
    ///     (grid.place::<Vec2>("velocity"), grid.place::<f32>("mass"))
    /// })?;
    /// assert_eq!(rt.read(velocity)?.shape(), [64, 64, 2]);
    /// assert_eq!(rt.get(mass, [-32, 31])?, 0.0);
    /// # Ok::<(), costate::Error>(())
    /// ```
    pub fn tree<R>(&self, declare: impl FnOnce(SNode) -> R) -> Result<R> {
        self.declare_tree(|root| self.lock.closures.run(|| declare(root)))
    }

    /// As [`tree`](Self::tree), for a closure of our own, which other threads can wait for.
    pub(crate) fn declare_tree<R>(&self, declare: impl FnOnce(SNode) -> R) -> Result<R> {
        let _hold = self.hold()?;
        let first = self.session()?.engine.registry.reserve(None);
        let root = Declaration::new(None, Kind::Dense, Vec::new(), first);
        let tree = TreeInProgress { runtime: self, nodes: RefCell::new(vec![root]) };
        let fields = declare(SNode { tree: &tree, number: 0 });
        let session = &mut *self.session()?;
        if let Err(error) = session.allocate(&tree.nodes.take()) {
            // The caller gets no handle with which to free the nodes that did fit.
            session.free_tree(first);
            return Err(error);
        }
        Ok(fields)
    }

    /// The bytes that the cells of `field` take, with all the fields that share them. For a sparse
    /// field, that is all under its outermost sparse node: the pools as large as they are now, and
    /// the tables.
    #[track_caller]
    pub fn bytes(&self, field: &dyn AnyField) -> Result<usize> {
        let session = self.session()?;
        let storages = session.companions(&session.locate(field, Source::caller())?).into_iter();
        Ok(storages.map(|storage| session.engine.registry.buffer_layout(storage).bytes()).sum())
    }
}

impl Session {
    /// Takes the memory now, so that a lack of it is reported here.
    fn allocate(&mut self, declared: &[Declaration]) -> Result<()> {
        let is_external = declared.iter().any(|node| node.is_external);
        for (part, storage) in self.engine.registry.define_tree(declared)?.storages() {
            if matches!(part, Part::Cells | Part::Table) && !is_external {
                let bytes = self.engine.registry.buffer_layout(storage).bytes();
                self.state.current(&mut self.engine.queue, storage.primal(), bytes)?;
            }
        }
        Ok(())
    }
}
