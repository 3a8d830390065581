//! Pictures of the densities of a design.

use ndarray::{Array2, ArrayD, Axis, indices};

use crate::common::picture::{Chart, Colour, Scale, Shape};

/// The pixels along the longest side of a chart, and at least along the other.
const PIXELS: [f64; 2] = [600.0, 60.0];

fn shade(density: f32) -> Colour {
    Colour([0xf6, 0xf3, 0xec]).mix(Colour::INK, density.clamp(0.0, 1.0))
}

/// A design in two dimensions.
pub fn sheet(density: &ArrayD<f64>, cell_size: f64) -> Shape {
    let cells = [0, 1].map(|axis| density.shape()[axis]);
    let size = cells.map(|len| (len as f64 * cell_size) as f32);
    Shape::grid([[0.0; 2], size], cells, |(i, j)| shade(density[[i, j]] as f32))
}

/// The faces between the cells that have at least the density `solid` and the others. If none has, as at the
/// start, it shows the densest.
pub fn surface(density: &ArrayD<f64>, cell_size: f64, solid: f64) -> Vec<Shape> {
    let least = solid.min(0.99 * density.fold(0.0, |most, own| own.max(most)));
    let is_solid = |cell: [usize; 3]| density.get(cell).is_some_and(|&own| own >= least);
    let cells =
        indices([0, 1, 2].map(|axis| density.shape()[axis])).into_iter().map(<[usize; 3]>::from);
    let mut faces = Vec::new();
    for cell in cells.filter(|&cell| is_solid(cell)) {
        for (axis, side) in (0..3).flat_map(|axis| [(axis, 0), (axis, 1)]) {
            let mut next = cell;
            next[axis] = (cell[axis] + 2 * side).wrapping_sub(1);
            let corner = |[a, b]: [usize; 2]| {
                let offsets = [side, a, b];
                [0, 1, 2]
                    .map(|k| ((cell[k] + offsets[(k + 3 - axis) % 3]) as f64 * cell_size) as f32)
            };
            if !is_solid(next) {
                let halves = [[[0, 0], [1, 0], [1, 1]], [[0, 0], [1, 1], [0, 1]]];
                let colour = Colour([0xf2, 0xb1, 0x4a]);
                faces.extend(
                    halves.map(|half| Shape::Triangle { corners: half.map(corner), colour }),
                );
            }
        }
    }
    faces
}

/// The design itself; or in three dimensions, its mean density along z, y and x.
pub fn views(density: &ArrayD<f64>, cell_size: f64) -> Vec<Chart> {
    let longest = density.shape().iter().fold(1, |longest, &len| len.max(longest));
    let chart = |title: &str, plane: &ArrayD<f64>, names: [&str; 2]| {
        let [across, up] = [0, 1].map(|axis| plane.shape()[axis]);
        Chart {
            title: title.into(),
            plot: [across, up]
                .map(|len| (PIXELS[0] * len as f64 / longest as f64).max(PIXELS[1]) as usize),
            axes: [0, 1].map(|k| Scale::new(names[k], [0.0, plane.shape()[k] as f64 * cell_size])),
            bar: Scale::new("density", [0.0, 1.0]),
            palette: shade,
            values: Array2::from_shape_fn((up, across), |(row, i)| plane[[i, up - 1 - row]] as f32),
            overlay: None,
            marks: Vec::new(),
        }
    };
    if density.ndim() == 2 {
        return vec![chart("", density, ["x", "y"])];
    }
    let views = [
        (2, "mean along z", ["x", "y"]),
        (1, "mean along y", ["x", "z"]),
        (0, "mean along x", ["y", "z"]),
    ];
    let view = |(axis, title, names)| Some(chart(title, &density.mean_axis(Axis(axis))?, names));
    views.into_iter().filter_map(view).collect()
}
