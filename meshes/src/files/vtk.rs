//! VTK's legacy format for unstructured grids, whose binary numbers are big-endian.

use std::path::Path;

use costate::{Real, ndarray::ArrayViewD};

use crate::error::{MeshError, Result, ensure};
use crate::{CellKind, Mesh};

impl Mesh {
    /// Writes a `.vtk` file for ParaView, with the contents that [`to_vtk`](Self::to_vtk) gives.
    pub fn write_vtk<T: Real>(
        &self,
        path: impl AsRef<Path>,
        by_vertex: &[(&str, ArrayViewD<T>)],
        by_cell: &[(&str, ArrayViewD<T>)],
    ) -> Result<()> {
        let (path, bytes) = (path.as_ref(), self.to_vtk(by_vertex, by_cell)?);
        std::fs::write(path, bytes).map_err(|error| MeshError::io(path, error))
    }

    /// The mesh in VTK's format, with named arrays whose first axis counts the vertices or the cells.
    /// Vectors of two components get a third of zero, so that ParaView can warp by them.
    pub fn to_vtk<T: Real>(
        &self,
        by_vertex: &[(&str, ArrayViewD<T>)],
        by_cell: &[(&str, ArrayViewD<T>)],
    ) -> Result<Vec<u8>> {
        let (points, cells, each) = (self.vertices.len(), self.cells().len(), self.kind.corners());
        let code: u32 = match self.kind {
            CellKind::Point => 1,
            CellKind::Line => 3,
            CellKind::Triangle => 5,
            CellKind::Quadrilateral => 9,
            CellKind::Tetrahedron => 10,
            CellKind::Hexahedron => 12,
        };
        let mut out =
            b"# vtk DataFile Version 3.0\ncostate\nBINARY\nDATASET UNSTRUCTURED_GRID".to_vec();
        out.extend(format!("\nPOINTS {points} double\n").bytes());
        out.extend(self.vertices.as_flattened().iter().flat_map(|x| x.to_be_bytes()));
        out.extend(format!("\nCELLS {cells} {}\n", cells * (each + 1)).bytes());
        let oriented = self.oriented();
        let shown = if self.kind.dimension() == 3 { &oriented } else { self };
        let numbers = shown.cells().flat_map(|cell| [&each].into_iter().chain(cell));
        out.extend(numbers.flat_map(|&number| (number as u32).to_be_bytes()));
        out.extend(format!("\nCELL_TYPES {cells}\n").bytes());
        out.extend(code.to_be_bytes().repeat(cells));
        write_arrays(&mut out, "POINT_DATA", (points, "vertices"), by_vertex)?;
        write_arrays(&mut out, "CELL_DATA", (cells, "cells"), by_cell)?;
        out.push(b'\n');
        Ok(out)
    }
}

fn write_arrays<T: Real>(
    out: &mut Vec<u8>,
    section: &str,
    (count, counted): (usize, &str),
    arrays: &[(&str, ArrayViewD<T>)],
) -> Result<()> {
    if !arrays.is_empty() {
        out.extend(format!("\n{section} {count}\nFIELD arrays {}", arrays.len()).bytes());
    }
    for (name, array) in arrays {
        let shape = array.shape();
        ensure!(!name.is_empty(), "an array needs a name");
        ensure!(
            shape.first() == Some(&count) && !shape[1..].contains(&0),
            "the array `{name}` has the shape {shape:?}, and the mesh has {count} {counted}"
        );
        let width = if shape[1..] == [2] { 3 } else { shape[1..].iter().product() };
        let is_single = size_of::<T>() == 4;
        let number_type = if is_single { "float" } else { "double" };
        out.extend(format!("\n{} {width} {count} {number_type}\n", escape(name)).bytes());
        for row in array.outer_iter() {
            for x in row.iter().map(|x| x.as_f64()).chain([0.0]).take(width) {
                match is_single {
                    true => out.extend((x as f32).to_be_bytes()),
                    false => out.extend(x.to_be_bytes()),
                }
            }
        }
    }
    Ok(())
}

/// A name must be one word, and VTK reads `%20` as a space.
fn escape(name: &str) -> String {
    let escaped = |byte: u8| match byte.is_ascii_graphic() && byte != b'%' {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    name.bytes().map(escaped).collect()
}
