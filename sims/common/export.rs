//! A rollout for other programs: its states for NumPy, and its shapes for ParaView.

use std::collections::HashMap;
use std::io::Write;

use anyhow::{Context, Result};
use ndarray_npy::WritableElement;

use super::Npy;
use super::arrays::Arrays;
use super::folder::{Folder, PARAVIEW, TRAJECTORY};
use super::picture::{Colour, Point, Shape, Stage};
use super::trainer::Trainer;

/// Writes the state at the start and after `every` so many steps, a frame at a time.
pub fn export(trainer: &Trainer, weights: &Arrays, every: usize, folder: &Folder) -> Result<()> {
    let Trainer { rt, simulation, .. } = trainer;
    if let Some(dataset) = simulation.dataset() {
        trainer.set_weights(weights)?;
        return folder.stream(TRAJECTORY, |file| dataset.export(every, file));
    }
    let is_solid = matches!(simulation.stage(), Stage::Solid { .. });
    if is_solid {
        folder.remove_frames()?;
        std::fs::create_dir_all(folder.path.join(PARAVIEW))?;
    }
    folder.stream(TRAJECTORY, |file| {
        let write = |step: usize| {
            if !step.is_multiple_of(every) {
                return Ok(());
            }
            let state = simulation.state(rt)?;
            if step == 0 {
                let shape = [&[simulation.steps() / every + 1], state.shape()].concat();
                Npy::write_header(file, shape)?;
            }
            state.iter().try_for_each(|value| value.write(&mut *file))?;
            if is_solid {
                let path =
                    folder.path.join(PARAVIEW).join(format!("frame_{:06}.vtk", step / every));
                (std::fs::write(&path, Mesh::of(&simulation.shapes(rt)?).to_vtk()?))
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
            Ok(())
        };
        trainer.play(weights, write).map(drop)
    })
}

/// Shapes whose corners are joined where they meet, so that a surface is in one piece.
#[derive(Default)]
struct Mesh {
    points: Vec<(Point, f32, Colour)>,
    numbers: HashMap<[u32; 3], u32>,
    /// VTK's number for the kind of each cell.
    kinds: Vec<u32>,
    /// For each cell, the count of its corners and then their numbers.
    cells: Vec<u32>,
}

impl Mesh {
    fn of(shapes: &[Shape]) -> Self {
        let mut mesh = Self::default();
        for shape in shapes {
            match *shape {
                Shape::Dot { at, radius, colour } => mesh.add(1, &[at], radius, colour),
                Shape::Line { from, to, width, colour } => {
                    mesh.add(3, &[from, to], 0.5 * width, colour)
                }
                Shape::Capsule { ends: [from, to], radius, colour } if from == to => {
                    mesh.add(1, &[from], radius, colour)
                }
                Shape::Capsule { ends, radius, colour } => mesh.add(3, &ends, radius, colour),
                Shape::Triangle { corners, colour } => mesh.add(5, &corners, 0.0, colour),
                Shape::Polygon { ref corners, colour } => mesh.add(7, corners, 0.0, colour),
                Shape::Image { .. } | Shape::Chart(_) => {}
            }
        }
        mesh
    }

    fn add(&mut self, kind: u32, corners: &[Point], radius: f32, colour: Colour) {
        self.kinds.push(kind);
        self.cells.push(corners.len() as u32);
        for &corner in corners {
            let next = self.points.len() as u32;
            let number = match corners.len() {
                1 => next,
                _ => *self.numbers.entry(corner.map(f32::to_bits)).or_insert(next),
            };
            if number == next {
                self.points.push((corner, radius, colour));
            }
            self.cells.push(number);
        }
    }

    /// VTK's legacy format, whose binary numbers are big-endian.
    fn to_vtk(&self) -> Result<Vec<u8>> {
        let (mut out, points, cells) = (Vec::new(), self.points.len(), self.kinds.len());
        writeln!(out, "# vtk DataFile Version 3.0\ncostate\nBINARY\nDATASET UNSTRUCTURED_GRID")?;
        writeln!(out, "POINTS {points} float")?;
        out.extend(self.points.iter().flat_map(|&(at, ..)| at).flat_map(f32::to_be_bytes));
        writeln!(out, "\nCELLS {cells} {}", self.cells.len())?;
        out.extend(self.cells.iter().flat_map(|number| number.to_be_bytes()));
        writeln!(out, "\nCELL_TYPES {cells}")?;
        out.extend(self.kinds.iter().flat_map(|kind| kind.to_be_bytes()));
        writeln!(out, "\nPOINT_DATA {points}\nCOLOR_SCALARS colour 3")?;
        out.extend(self.points.iter().flat_map(|(.., colour)| colour.0));
        writeln!(out, "\nFIELD sizes 1\nradius 1 {points} float")?;
        out.extend(self.points.iter().flat_map(|(_, radius, _)| radius.to_be_bytes()));
        writeln!(out)?;
        Ok(out)
    }
}
