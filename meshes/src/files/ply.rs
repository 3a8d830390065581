//! Stanford PLY. Only the positions of the vertices and the indices of the faces matter.

use ply_rs_bw::parser::{Parser, Reader};
use ply_rs_bw::ply::{Property, PropertyAccess, PropertyAccessResult};

use crate::Mesh;
use crate::error::{MeshError, Result, ensure};

const AXES: [&str; 3] = ["x", "y", "z"];
const INDICES: [&str; 2] = ["vertex_indices", "vertex_index"];

/// What is kept of a vertex or a face.
struct PlyRow {
    position: [f64; 3],
    corners: Vec<i64>,
}

impl PropertyAccess for PlyRow {
    fn new() -> Self {
        Self { position: [0.0; 3], corners: Vec::new() }
    }

    fn set_property(&mut self, name: &str, property: Property) -> PropertyAccessResult {
        fn widen(list: Vec<impl Into<i64>>) -> Vec<i64> {
            list.into_iter().map(Into::into).collect()
        }
        if let Some(axis) = AXES.iter().position(|&axis| axis == name) {
            self.position[axis] = match property {
                Property::Char(x) => x.into(),
                Property::UChar(x) => x.into(),
                Property::Short(x) => x.into(),
                Property::UShort(x) => x.into(),
                Property::Int(x) => x.into(),
                Property::UInt(x) => x.into(),
                Property::Float(x) => x.into(),
                Property::Double(x) => x,
                _ => return PropertyAccessResult::UnsupportedType,
            };
        } else if INDICES.contains(&name) {
            self.corners = match property {
                Property::ListChar(list) => widen(list),
                Property::ListUChar(list) => widen(list),
                Property::ListShort(list) => widen(list),
                Property::ListUShort(list) => widen(list),
                Property::ListInt(list) => widen(list),
                Property::ListUInt(list) => widen(list),
                _ => return PropertyAccessResult::UnsupportedType,
            };
        } else {
            return PropertyAccessResult::Ignored;
        }
        PropertyAccessResult::Set
    }
}

pub fn read(bytes: &[u8]) -> Result<Mesh> {
    // The parser's messages take several lines.
    let invalid = |error: &dyn std::error::Error| {
        MeshError::new(Vec::from_iter(error.to_string().split_whitespace()).join(" "))
    };
    let (parser, mut reader) = (Parser::<PlyRow>::new(), Reader::new(bytes));
    let header = parser.read_header(&mut reader).map_err(|error| invalid(&error))?;
    let (mut vertices, mut faces) = (Vec::new(), Vec::new());
    for (name, element) in &header.elements {
        let count = element.count;
        ensure!(count <= bytes.len(), "it is too short for {count} elements `{name}`");
        let rows = parser.read_payload_for_element(&mut reader, element, &header);
        let rows = rows.map_err(|error| invalid(&error))?;
        if name == "vertex" {
            let has = |axis: &&str| element.properties.contains_key(*axis);
            ensure!(AXES[..2].iter().all(has), "its vertices have no properties `x` and `y`");
            vertices = rows.into_iter().map(|row| row.position).collect();
        } else if name == "face" {
            faces = rows;
        }
    }
    let unsigned = |(number, face): (usize, PlyRow)| -> Result<Vec<usize>> {
        let refuse =
            |k| MeshError::new(format!("there is no vertex {k}")).at(format!("face {number}"));
        face.corners.into_iter().map(|k| usize::try_from(k).map_err(|_| refuse(k))).collect()
    };
    let faces: Vec<_> = faces.into_iter().enumerate().map(unsigned).collect::<Result<_>>()?;
    Mesh::surface(vertices, faces)
}
