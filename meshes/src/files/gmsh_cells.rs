//! Makes a mesh of the nodes and elements of a Gmsh file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::cell::{CellKey, CellKind};
use crate::error::{MeshError, Result, ensure};
use crate::mesh::{Mesh, PhysicalGroup};

const DIMENSIONS: [&str; 4] = ["point", "curve", "surface", "volume"];

#[derive(Clone, Copy)]
pub struct ElementType {
    kind: CellKind,
    /// They are the first so many of [`CellKind::nodes`].
    pub nodes: usize,
}

impl ElementType {
    pub fn from_code(code: i64) -> Result<Self> {
        use CellKind::*;
        let (kind, nodes) = match code {
            15 => (Point, 1),
            1 => (Line, 2),
            8 => (Line, 3),
            2 => (Triangle, 3),
            9 => (Triangle, 6),
            3 => (Quadrilateral, 4),
            16 => (Quadrilateral, 8),
            10 => (Quadrilateral, 9),
            4 => (Tetrahedron, 4),
            11 => (Tetrahedron, 10),
            5 => (Hexahedron, 8),
            17 => (Hexahedron, 20),
            12 => (Hexahedron, 27),
            6 | 7 | 13 | 14 | 18 | 19 => {
                let reason = "prisms and pyramids are not read; mesh with tetrahedra or hexahedra";
                return Err(MeshError::new(reason));
            }
            _ => {
                let reason = format!("elements of type {code} are not read; use order 1 or 2");
                return Err(MeshError::new(reason));
            }
        };
        Ok(Self { kind, nodes })
    }
}

/// Nodes and elements are numbered in the order of the file.
#[derive(Default)]
pub struct MshContents {
    /// Groups are known by their dimension and their tag.
    pub names: FxHashMap<(i64, i64), String>,
    groups: BTreeMap<(usize, i64), BTreeSet<usize>>,
    positions: Vec<[f64; 3]>,
    node_numbers: FxHashMap<i64, usize>,
    elements: Vec<FileElement>,
    element_numbers: FxHashMap<(CellKind, CellKey), usize>,
}

struct FileElement {
    tag: i64,
    kind: CellKind,
    nodes: Vec<usize>,
}

impl FileElement {
    fn corners(&self) -> &[usize] {
        &self.nodes[..self.kind.corners()]
    }

    fn middles(&self) -> &[usize] {
        &self.nodes[self.kind.corners()..]
    }
}

impl MshContents {
    pub fn add_node(&mut self, tag: i64, position: [f64; 3]) -> Result<()> {
        let earlier = self.node_numbers.insert(tag, self.positions.len());
        ensure!(earlier.is_none(), "there are two nodes {tag}");
        self.positions.push(position);
        Ok(())
    }

    /// An element that the file has listed before only joins the groups.
    pub fn add_element(
        &mut self,
        tag: i64,
        ElementType { kind, .. }: ElementType,
        nodes: &[i64],
        groups: &[i64],
    ) -> Result<()> {
        let number = |node: &i64| {
            let missing = || format!("element {tag} has node {node}, which the file lacks");
            self.node_numbers.get(node).copied().ok_or_else(|| MeshError::new(missing()))
        };
        let element =
            FileElement { tag, kind, nodes: nodes.iter().map(number).collect::<Result<_>>()? };
        let key = (kind, CellKey::new(element.corners().iter().copied()));
        let number = *self.element_numbers.entry(key).or_insert_with(|| {
            self.elements.push(element);
            self.elements.len() - 1
        });
        // A negative tag only reverses the orientation.
        for group in groups {
            self.groups
                .entry((kind.dimension(), group.saturating_abs()))
                .or_default()
                .insert(number);
        }
        Ok(())
    }

    pub fn into_mesh(mut self) -> Result<Mesh> {
        let dimension = self.elements.iter().map(|element| element.kind.dimension()).max();
        let dimension = dimension.ok_or_else(|| MeshError::new("it has no elements"))?;
        let nodes = self.take_vertices();
        let highest = self.elements.iter().filter(|element| element.kind.dimension() == dimension);
        let (mut mesh, tags) = join(&nodes, highest.collect())?;
        mesh.check_cells(|cell| format!("element {}", tags[cell]))?;

        for (&(dimension, tag), members) in &self.groups {
            let (part, _) = join(&nodes, members.iter().map(|&k| &self.elements[k]).collect())?;
            // If the mesh's quadrilaterals were cut, so are those of its groups.
            let is_cut = dimension == 2 && mesh.kind == CellKind::Triangle;
            let Mesh { kind, corners, .. } = if is_cut { part.triangles() } else { part };
            let name = self.names.remove(&(dimension as i64, tag)).filter(|name| !name.is_empty());
            let names =
                name.into_iter().chain([format!("{} {tag}", DIMENSIONS[dimension])]).collect();
            mesh.groups.push(PhysicalGroup { names, kind, corners });
        }
        Ok(mesh)
    }

    /// A mesh without cells, whose vertices are the nodes but for those of the second order. The
    /// elements are left with their corners, by those numbers.
    fn take_vertices(&mut self) -> Mesh {
        let mut is_vertex = vec![true; self.positions.len()];
        self.elements.iter().flat_map(FileElement::middles).for_each(|&k| is_vertex[k] = false);
        self.elements.iter().flat_map(FileElement::corners).for_each(|&k| is_vertex[k] = true);
        let (mut vertices, mut numbers) = (Vec::new(), Vec::new());
        for (&position, is_vertex) in self.positions.iter().zip(is_vertex) {
            numbers.push(vertices.len());
            vertices.extend(is_vertex.then_some(position));
        }

        let mut middles = FxHashMap::default();
        for FileElement { kind, nodes, .. } in &mut self.elements {
            let of_second_order = nodes.split_off(kind.corners());
            nodes.iter_mut().for_each(|node| *node = numbers[*node]);
            if !of_second_order.is_empty() {
                for (part, node) in kind.nodes(2)[kind.corners()..].iter().zip(of_second_order) {
                    middles.insert(CellKey::of_part(nodes, part), self.positions[node]);
                }
            }
        }
        Mesh {
            middles: Arc::new(middles),
            ..Mesh::unchecked(CellKind::Point, vertices, Vec::new())
        }
    }
}

/// One or more elements of one dimension as a mesh on the vertices of `nodes`, and the tag of each of its
/// cells. Quadrilaterals among triangles are cut in two.
fn join(nodes: &Mesh, elements: Vec<&FileElement>) -> Result<(Mesh, Vec<i64>)> {
    let kind = elements.iter().map(|element| element.kind).fold(CellKind::Hexahedron, Ord::min);
    let (mut corners, mut tags) = (Vec::new(), Vec::new());
    for element in elements {
        if element.kind == kind {
            corners.extend(element.corners());
        } else {
            ensure!(kind == CellKind::Triangle, "it mixes tetrahedra and hexahedra; use one kind");
            corners.extend(nodes.halves(element.corners()));
        }
        tags.resize(corners.len() / kind.corners(), element.tag);
    }
    Ok((nodes.with_cells(kind, corners), tags))
}
