//! SNode trees: the nodes, and the storages that hold their cells and their structure.

use std::{cell::Cell, rc::Rc};

use super::StorageId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Dense,
    Bitmasked,
    Pointer,
    /// A pointer node whose cells are the chunks of lists along its last axis.
    Chunks,
}

/// What a storage holds for its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The fields that are placed in the node.
    Cells,
    /// For each cell: whether it is active, and whether the running task has asked that it become
    /// so, or cease to be. An active cell has only active ancestors; an inactive one holds zeros.
    Active,
    Wanted,
    Doomed,
    /// For each cell of a pointer node: the number of its block in the pool. Block zero stands for
    /// all that are missing, and holds zeros.
    Table,
    /// The entries of the table that are about to change, and their counts by groups.
    Marks,
    Tallies,
    /// For each block: the position of its cell.
    Origins,
    /// A stack of the blocks that have been given back.
    Vacant,
    /// The components are `HIGH`, `VACANT` and `MARKED`.
    Counts,
    /// The counts that an allocation starts from, but with the highest block that it will use. The host
    /// reads that after each write, and makes room.
    Demand,
    /// For each list: its length.
    Lengths,
}

/// The components of `Part::Counts`: the highest block ever used, the height of the stack of vacant
/// ones, and the number of marks.
pub const HIGH: usize = 0;
pub const VACANT: usize = 1;
pub const MARKED: usize = 2;

/// The size of the pools under one pointer node, in blocks. It only grows.
pub struct Capacity {
    pub blocks: Cell<usize>,
    /// With this many, every cell can have one.
    pub most: usize,
    /// In all the pools together.
    pub block_bytes: Cell<usize>,
}

#[derive(Clone)]
pub struct NodeData {
    /// The root, which is the first node, has none.
    pub parent: Option<usize>,
    pub kind: Kind,
    /// The cells that it has in each cell of its parent. It has all the parent's axes.
    pub shape: Vec<usize>,
    /// The axes, from the slowest in memory to the fastest.
    pub order: Vec<usize>,
    /// Each scalar of its cells has an array of its own.
    pub is_apart: bool,
    pub parts: Vec<(Part, StorageId)>,
    pub capacity: Option<Rc<Capacity>>,
}

/// A node, with its tree. Parents come before their children.
#[derive(Clone)]
pub struct Node {
    pub(super) tree: Rc<[NodeData]>,
    pub(super) number: usize,
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.tree, &other.tree) && self.number == other.number
    }
}

impl std::ops::Deref for Node {
    type Target = NodeData;

    fn deref(&self) -> &NodeData {
        &self.tree[self.number]
    }
}

impl Node {
    pub fn root(tree: impl Into<Rc<[NodeData]>>) -> Self {
        Self { tree: tree.into(), number: 0 }
    }

    fn numbered(&self, number: usize) -> Self {
        Self { tree: self.tree.clone(), number }
    }

    pub fn parent(&self) -> Option<Self> {
        self.parent.map(|number| self.numbered(number))
    }

    /// The node and its ancestors, from the node up.
    pub fn path(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    pub fn is_under(&self, ancestor: &Self) -> bool {
        self.path().any(|node| node == *ancestor)
    }

    /// The node and all below it, each after its parent.
    pub fn subtree(&self) -> Vec<Self> {
        let later = (self.number..self.tree.len()).map(|number| self.numbered(number));
        later.filter(|node| node.is_under(self)).collect()
    }

    pub fn is_sparse(&self) -> bool {
        self.kind != Kind::Dense
    }

    pub fn is_pointer(&self) -> bool {
        matches!(self.kind, Kind::Pointer | Kind::Chunks)
    }

    /// The node that says which of this one's cells are active.
    pub fn switch(&self) -> Option<Self> {
        self.path().find(Self::is_sparse)
    }

    /// The node in whose blocks this one's cells lie.
    pub fn pointer(&self) -> Option<Self> {
        self.path().find(Self::is_pointer)
    }

    /// The chunks of the lists that this node's cells make up, if they do.
    pub fn list(&self) -> Option<Self> {
        self.parent().filter(|parent| parent.kind == Kind::Chunks)
    }

    /// The outermost sparse node on the path. Its subtree shares one structure.
    pub fn branch(&self) -> Option<Self> {
        self.path().filter(Self::is_sparse).last()
    }

    pub fn find(&self, part: Part) -> Option<StorageId> {
        self.parts.iter().find(|(known, _)| *known == part).map(|&(_, storage)| storage)
    }

    pub fn part(&self, part: Part) -> StorageId {
        self.find(part).expect("a node has the parts of its kind")
    }

    /// Every storage of the subtree.
    pub fn storages(&self) -> Vec<(Part, StorageId)> {
        self.subtree().iter().flat_map(|node| node.parts.clone()).collect()
    }

    /// Along each axis, how many of its cells lie in one of `ancestor`'s.
    pub fn cells_per(&self, ancestor: &Self) -> Vec<usize> {
        let mut cells = vec![1usize; self.shape.len()];
        for node in self.path().take_while(|node| node != ancestor) {
            cells.iter_mut().zip(&node.shape).for_each(|(n, &len)| *n = n.saturating_mul(len));
        }
        cells
    }

    /// The position of the cell of `ancestor` that holds the one at `position`.
    pub fn coarsen(&self, position: &[usize], ancestor: &Self) -> Vec<usize> {
        let axes = position.iter().zip(self.cells_per(ancestor)).take(ancestor.shape.len());
        axes.map(|(at, span)| at / span).collect()
    }

    /// The number of its cells along each axis.
    pub fn extent(&self) -> Vec<usize> {
        self.cells_per(&self.numbered(0))
    }

    /// Whether its cells are a row-major array, which needs no translation.
    pub fn is_plain(&self) -> bool {
        self.parent.is_none_or(|parent| parent == 0) && !self.is_sparse() && self.order.is_sorted()
    }
}
