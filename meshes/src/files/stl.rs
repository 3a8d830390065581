//! STL, which lists the corners of each triangle apart. Equal positions become one vertex.

use rustc_hash::FxHashMap;

use super::{EXCERPT, numbered_lines, parse_position};
use crate::Mesh;
use crate::error::{MeshError, Result, ensure};
use crate::mesh::check_position;

/// A binary file starts with a comment of 80 bytes and the count of its triangles.
pub const HEADER: usize = 84;
/// A normal and three corners, and two bytes for a colour.
const RECORD: usize = 50;

fn declared_count(bytes: &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(HEADER - 4..)?.first_chunk()?) as usize)
}

/// The comment of a binary file may start with `solid` as a text does, so only its length tells.
pub fn has_binary_length(bytes: &[u8]) -> bool {
    declared_count(bytes).is_some_and(|count| bytes.len() == HEADER + RECORD * count)
}

pub fn read_binary(bytes: &[u8]) -> Result<Mesh> {
    let (count, len) = (declared_count(bytes).unwrap_or(0), bytes.len());
    // Some programs pad the file.
    ensure!(
        count > 0 && len >= HEADER + RECORD * count,
        "it is no OBJ, PLY or Gmsh file (meshio writes those with `file_format=\"gmsh\"`), and as a binary STL its {len} bytes do not hold the {count} \
         triangles that it declares"
    );
    let rest = &bytes[HEADER + RECORD * count..];
    let are_triangles =
        rest.len().is_multiple_of(RECORD) && rest.iter().any(|&byte| byte != rest[0]);
    ensure!(
        !are_triangles,
        "it holds {} more triangles than the {count} that it declares",
        rest.len() / RECORD
    );
    let mut corners = Vec::with_capacity(3 * count);
    for (number, record) in bytes[HEADER..].chunks(RECORD).take(count).enumerate() {
        for corner in record.as_chunks::<4>().0[3..].as_chunks::<3>().0 {
            let position = check_position(corner.map(|bytes| f32::from_le_bytes(bytes).into()));
            corners.push(position.map_err(|error| error.at(format!("triangle {number}")))?);
        }
    }
    weld(&corners)
}

/// A text may hold several solids.
pub fn read_text(text: &str) -> Result<Mesh> {
    let (mut corners, mut loop_start, mut is_closed) = (Vec::new(), 0, false);
    let mut read_line = |words: &[&str]| -> Result<()> {
        let Some((keyword, rest)) = words.split_first() else { return Ok(()) };
        let keyword = keyword.to_ascii_lowercase();
        match &*keyword {
            "vertex" => corners.push(parse_position(rest)?),
            "endloop" | "endfacet" | "endsolid" | "end" => {
                let count = corners.len() - loop_start;
                ensure!(count == 0 || count == 3, "a facet needs 3 corners, and this has {count}");
                loop_start = corners.len();
            }
            "solid" | "facet" | "outer" | "color" => {}
            _ => {
                let reason = format!("expected a keyword of STL, found `{keyword:.EXCERPT$}`");
                return Err(MeshError::new(reason));
            }
        }
        is_closed = keyword == "endsolid" || keyword == "end";
        Ok(())
    };
    for (number, line) in numbered_lines(text) {
        let words = Vec::from_iter(line.split_whitespace());
        read_line(&words).map_err(|error| error.at(format!("line {number}")))?;
    }
    ensure!(is_closed || corners.is_empty(), "it is cut short: there is no `endsolid`");
    weld(&corners)
}

fn weld(corners: &[[f64; 3]]) -> Result<Mesh> {
    let (mut vertices, mut numbers) = (Vec::new(), FxHashMap::default());
    let mut number = |position: [f64; 3]| {
        // Adding zero turns -0 into 0.
        *numbers.entry(position.map(|x| (x + 0.0).to_bits())).or_insert_with(|| {
            vertices.push(position);
            vertices.len() - 1
        })
    };
    let faces = Vec::from_iter(corners.as_chunks::<3>().0.iter().map(|face| face.map(&mut number)));
    Mesh::surface(vertices, faces)
}
