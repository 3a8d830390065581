//! Describes the nodes of a tree, which `Runtime.tree` then declares all at once.

use std::sync::Arc;

use costate::{
    Format, SNode,
    dynamic::{DynField, ElementType},
};
use pyo3::prelude::*;

use crate::{
    dtype::{DType, Lengths, format_of},
    errors::argument_error,
};

/// The library refuses far fewer; this bounds the recursion.
const MOST_LEVELS: usize = 64;

#[derive(Debug)]
enum Kind {
    Root,
    Dense(Vec<usize>),
    Bitmasked(Vec<usize>),
    Pointer(Vec<usize>),
    Dynamic { most: usize, chunk: usize },
    Field { name: String, element: ElementType, format: Option<Format> },
}

#[derive(Default)]
struct Options {
    offset: Option<Vec<i32>>,
    order: Option<Vec<usize>>,
    apart: bool,
}

struct Description {
    parent: Option<Arc<Description>>,
    kind: Kind,
    options: Options,
}

/// A node of a layout, reached from `costate.root`. Each cell of a node holds an element of every field that is
/// placed in it, and all the cells of each child.
///
/// `offset` gives the coordinates of a node's first cell, `order` lists its axes from the slowest in memory to the
/// fastest, and `apart` gives each scalar an array of its own.
#[pyclass(frozen, from_py_object, module = "costate")]
#[derive(Clone)]
pub struct Node(Arc<Description>);

impl Node {
    fn child(&self, kind: Kind, options: Options) -> PyResult<Self> {
        let levels = std::iter::successors(Some(&self.0), |node| node.parent.as_ref()).count();
        if matches!(self.0.kind, Kind::Field { .. }) || levels > MOST_LEVELS {
            return Err(argument_error(
                "a field has no children, and a tree no more than 64 levels",
            ));
        }
        Ok(Self(Arc::new(Description { parent: Some(self.0.clone()), kind, options })))
    }

    pub fn field_name(&self) -> PyResult<&str> {
        match &self.0.kind {
            Kind::Field { name, .. } => Ok(name),
            _ => Err(argument_error("a tree is made of what `place` gives")),
        }
    }

    /// Declares the fields among `leaves`, and each node above them once.
    pub fn declare_all(root: SNode, leaves: &[Self]) -> Vec<DynField> {
        let mut declared = Vec::new();
        let place = |Self(leaf): &Self| match (&leaf.kind, &leaf.parent) {
            (Kind::Field { name, element, format }, Some(parent)) => {
                Some(declare(parent, root, &mut declared).dyn_place(name, *element, *format))
            }
            _ => None,
        };
        leaves.iter().filter_map(place).collect()
    }
}

fn declare<'a>(
    node: &Arc<Description>,
    root: SNode<'a>,
    declared: &mut Vec<(Arc<Description>, SNode<'a>)>,
) -> SNode<'a> {
    if let Some((_, known)) = declared.iter().find(|(known, _)| Arc::ptr_eq(known, node)) {
        return *known;
    }
    let Some(parent) = &node.parent else { return root };
    let parent = declare(parent, root, declared);
    let mut child = match &node.kind {
        Kind::Dense(shape) => parent.dense(shape),
        Kind::Bitmasked(shape) => parent.bitmasked(shape),
        Kind::Pointer(shape) => parent.pointer(shape),
        &Kind::Dynamic { most, chunk } => parent.dynamic(most, chunk),
        Kind::Root | Kind::Field { .. } => parent,
    };
    let Options { offset, order, apart } = &node.options;
    child = offset.iter().fold(child, SNode::offset);
    child = order.iter().fold(child, SNode::order);
    child = if *apart { child.apart() } else { child };
    declared.push((node.clone(), child));
    child
}

#[pymethods]
impl Node {
    #[new]
    fn root() -> Self {
        Self(Arc::new(Description { parent: None, kind: Kind::Root, options: Options::default() }))
    }

    /// A child whose cells lie side by side, and are all there.
    #[pyo3(signature = (shape, *, offset = None, order = None, apart = false))]
    fn dense(
        &self,
        shape: Lengths,
        offset: Option<Vec<i32>>,
        order: Option<Vec<usize>>,
        apart: bool,
    ) -> PyResult<Self> {
        self.child(Kind::Dense(shape.0), Options { offset, order, apart })
    }

    /// A child whose cells lie side by side, each with a flag that says whether it is active.
    #[pyo3(signature = (shape, *, offset = None, order = None, apart = false))]
    fn bitmasked(
        &self,
        shape: Lengths,
        offset: Option<Vec<i32>>,
        order: Option<Vec<usize>>,
        apart: bool,
    ) -> PyResult<Self> {
        self.child(Kind::Bitmasked(shape.0), Options { offset, order, apart })
    }

    /// A child in which only the active cells have memory for all that they hold.
    #[pyo3(signature = (shape, *, offset = None, order = None, apart = false))]
    fn pointer(
        &self,
        shape: Lengths,
        offset: Option<Vec<i32>>,
        order: Option<Vec<usize>>,
        apart: bool,
    ) -> PyResult<Self> {
        self.child(Kind::Pointer(shape.0), Options { offset, order, apart })
    }

    /// A list in each cell, along a new last axis. It holds up to `most` elements, `chunk` at a time.
    fn dynamic(&self, most: usize, chunk: usize) -> PyResult<Self> {
        self.child(Kind::Dynamic { most, chunk }, Options::default())
    }

    /// A field for `Runtime.tree` to make. `format` stores it in fewer bits: "f16", "bf16", "i8", "u5" and the
    /// like, ("fixed", bits, range) or ("ufixed", bits, range).
    #[pyo3(signature = (name, dtype = None, *, format = None))]
    fn place(
        &self,
        name: String,
        dtype: Option<&Bound<PyAny>>,
        format: Option<&Bound<PyAny>>,
    ) -> PyResult<Self> {
        let (element, format) = (DType::or_default(dtype)?, format.map(format_of).transpose()?);
        self.child(Kind::Field { name, element, format }, Options::default())
    }

    fn __repr__(&self) -> String {
        let path = std::iter::successors(Some(&self.0), |node| node.parent.as_ref());
        let mut steps = Vec::from_iter(path.map(|node| match &node.kind {
            Kind::Field { name, element, .. } => format!("place({name:?}, {element})"),
            Kind::Dynamic { most, chunk } => format!("dynamic({most}, {chunk})"),
            kind => format!("{kind:?}").to_lowercase(),
        }));
        steps.reverse();
        steps.join(".")
    }
}
