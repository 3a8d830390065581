//! Reads OBJ, STL, PLY and Gmsh files, and writes VTK.
//!
//! A crate reads the header and the binary data of PLY. For the other formats, no crate both reads what programs
//! really write and says where a file is wrong.

mod gmsh;
mod gmsh_cells;
mod obj;
mod ply;
mod scanner;
mod stl;
mod surface;
mod vtk;

use std::path::Path;

use crate::Mesh;
use crate::error::{MeshError, Result, ensure};

/// How much of a bad word an error shows.
const EXCERPT: usize = 40;

impl Mesh {
    /// Reads a file in any format that [`parse`](Self::parse) knows.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(|error| MeshError::io(path, error))?;
        Self::parse(&bytes).map_err(|error| error.in_file(path))
    }

    /// Reads the contents of an OBJ, STL, PLY or Gmsh file, as text or binary. The contents tell which.
    ///
    /// The first three give a [`surface`](Self::surface) of triangles. A Gmsh file, of version 2.2 or
    /// 4.1, gives its cells of the highest dimension, and its physical [`groups`](Self::groups).
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
        let starts_with = |word: &str| {
            text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
        };
        if stl::has_binary_length(bytes) {
            stl::read_binary(bytes)
        } else if starts_with("$") {
            gmsh::read(text)
        } else if starts_with("ply") {
            ply::read(text)
        } else if bytes.iter().take(stl::HEADER).any(|&byte| byte == 0) {
            let is_utf16 = bytes.starts_with(&[0xff, 0xfe]) || bytes.starts_with(&[0xfe, 0xff]);
            ensure!(!is_utf16, "it is UTF-16; save it as UTF-8");
            stl::read_binary(bytes)
        } else if starts_with("solid") {
            stl::read_text(&String::from_utf8_lossy(bytes))
        } else {
            obj::read(&String::from_utf8_lossy(bytes))
        }
    }
}

/// The lines of a text with any kind of ending, each with its number from 1.
fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r')))
}

fn parse_number(word: &str) -> Result<f64> {
    let complaint = |_| format!("expected a number such as 1.5, found `{word:.EXCERPT$}`");
    word.parse().map_err(complaint).map_err(MeshError::new)
}

/// The first three of the numbers on a line. A weight or a colour may follow them.
fn parse_position(words: &[&str]) -> Result<[f64; 3]> {
    let mut position = [0.0; 3];
    for (place, word) in words.iter().enumerate() {
        let number = parse_number(word)?;
        if let Some(coordinate) = position.get_mut(place) {
            *coordinate = number;
        }
    }
    ensure!(words.len() >= 3, "a vertex needs 3 coordinates, and this has {}", words.len());
    crate::mesh::check_position(position)
}
