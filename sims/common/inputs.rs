//! The arrays and pictures that a scene names.

use std::io::Cursor;

use anyhow::{Context, Result, ensure};
use ndarray::{Array2, ArrayD, Axis};
use toml::Spanned;

use super::mask::{self, Pixel};
use super::{Npy, Source};

const MAX_PIXELS: u64 = 1 << 25;

impl Source {
    /// The finite numbers in a `.npy` file of `float32` or `float64`, of any order and byte order.
    /// It must have the shape given, in which `None` stands for any length.
    pub fn array(&self, file: &Spanned<String>, shape: &[Option<usize>]) -> Result<ArrayD<f64>> {
        self.decode(file, |bytes| {
            let npy = Npy::new(bytes)?;
            npy.require_shape(shape)?;
            npy.require_floats()?;
            npy.finite()
        })
    }

    /// How much of each pixel of a PNG belongs to the shape in it, from 0 to 1. The shape is drawn on
    /// white paper, or cut out of a clear background. The index is `[x, y]`, with y upwards. A blank
    /// picture is refused.
    pub fn mask(&self, file: &Spanned<String>) -> Result<Array2<f64>> {
        self.decode(file, |bytes| mask::cover(&pixels(bytes)?))
    }
}

/// A grid stretched to another size. Each new cell is the mean of the area that it covers.
pub fn resample(grid: &Array2<f64>, size: [usize; 2]) -> Array2<f64> {
    let stretch = |grid: &Array2<f64>, length: usize| {
        let scale = grid.nrows() as f64 / length as f64;
        let mut stretched = Array2::zeros((length, grid.ncols()));
        for (number, mut row) in stretched.axis_iter_mut(Axis(0)).enumerate() {
            let (from, to) = (number as f64 * scale, (number + 1) as f64 * scale);
            for old in from as usize..(to.ceil() as usize).min(grid.nrows()) {
                let overlap = to.min(old as f64 + 1.0) - from.max(old as f64);
                row.scaled_add(overlap / scale, &grid.row(old));
            }
        }
        stretched.reversed_axes()
    };
    stretch(&stretch(grid, size[0]), size[1]).as_standard_layout().into_owned()
}

fn pixels(bytes: &[u8]) -> Result<Array2<Pixel>> {
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    let mut reader = decoder.read_info().context("it is not a PNG")?;
    let (width, height) = reader.info().size();
    ensure!(
        u64::from(width) * u64::from(height) <= MAX_PIXELS,
        "it is {width} by {height}, and a picture may have {MAX_PIXELS} pixels"
    );
    let mut buffer = vec![0; reader.output_buffer_size().context("it is too large")?];
    let frame = reader.next_frame(&mut buffer)?;
    let (size, samples) =
        ([frame.width, frame.height].map(|n| n as usize), frame.color_type.samples());
    Ok(Array2::from_shape_fn(size, |(x, y)| {
        match buffer[(size[1] - 1 - y) * frame.line_size + x * samples..][..samples] {
            [grey] => [grey, grey, grey, 255],
            [grey, alpha] => [grey, grey, grey, alpha],
            [red, green, blue] => [red, green, blue, 255],
            ref all => [all[0], all[1], all[2], all[3]],
        }
    }))
}
