//! A grid of values as a picture, with axes and a colour bar.

use anyhow::{Context, Result};
use ndarray::Array2;
use plotters::coord::ranged1d::Ranged;
use plotters::coord::types::RangedCoordf64;

use super::Colour;
use super::canvas::Canvas;

/// The pixels to the left of the plot, above it, to its right and below it.
const MARGINS: [usize; 4] = [66, 32, 92, 44];
/// The gap between the plot and the colour bar, and the bar's width.
const BAR: (f32, f32) = (10.0, 12.0);
const TICK: f32 = 4.0;
/// The colour of a value that is NaN.
const MISSING: Colour = Colour([0xa8, 0xa8, 0xa8]);

/// An axis or a colour bar.
#[derive(Clone)]
pub struct Scale {
    /// What it measures, with the unit.
    pub label: String,
    /// The values at its left and its right, or at its bottom and its top.
    pub ends: [f64; 2],
}

/// A heat map.
#[derive(Clone)]
pub struct Chart {
    /// The words above it.
    pub title: String,
    /// The pixels across and down inside the axes.
    pub plot: [usize; 2],
    /// The horizontal axis and the vertical one. They end at the outer edges of the cells.
    pub axes: [Scale; 2],
    /// The values that the palette spans.
    pub bar: Scale,
    /// The colour of a share of the bar, from 0 to 1.
    pub palette: fn(f32) -> Colour,
    /// By row from the top, and then by column.
    pub values: Array2<f32>,
    /// A colour to lay over the cells, and its share in each.
    pub overlay: Option<(Colour, Array2<f32>)>,
    /// Dots: the place on the two axes, the radius in pixels, and the colour.
    pub marks: Vec<([f64; 2], f32, Colour)>,
}

impl Scale {
    /// A scale between two values.
    pub fn new(label: &str, ends: [f64; 2]) -> Self {
        Self { label: label.into(), ends }
    }

    fn share(&self, value: f64) -> f32 {
        ((value - self.ends[0]) / (self.ends[1] - self.ends[0])) as f32
    }

    /// At most so many round values, each as its share of the scale and as text.
    fn ticks(&self, most: f32) -> Vec<(f32, String)> {
        let [from, to] = self.ends;
        let range = RangedCoordf64::from(from.min(to)..from.max(to));
        let values = range.key_points((most as usize).max(3));
        let step = values.get(1).map_or(from - to, |second| second - values[0]).abs();
        let decimals = (-(1.01 * step).log10().floor()).max(0.0) as usize;
        let text = |value: f64| match (value / step).abs() < 1e-6 {
            true => "0".into(),
            false if decimals > 4 => format!("{value:.1e}"),
            false => format!("{value:.decimals$}"),
        };
        values.into_iter().map(|value| (self.share(value), text(value))).collect()
    }
}

impl Chart {
    /// The pixels across and down of a whole chart with this plot.
    pub fn size(plot: [usize; 2]) -> [u32; 2] {
        [0, 1].map(|k| (MARGINS[k] + plot[k] + MARGINS[k + 2]) as u32)
    }

    /// Draws the chart with its top left corner at a pixel.
    pub(super) fn draw(&self, canvas: &mut Canvas, corner: [usize; 2]) {
        let [left, top] = [0, 1].map(|k| (corner[k] + MARGINS[k]) as f32);
        let [width, height] = self.plot.map(|pixels| pixels as f32);
        let (right, bottom) = (left + width, top + height);
        let pixel = |[x, y]: [f32; 2]| [left + x * width, bottom - y * height];

        canvas.image([[left, bottom], [right, top]], &self.colours());
        for &(place, radius, colour) in &self.marks {
            canvas.dot(pixel([0, 1].map(|k| self.axes[k].share(place[k]))), radius, colour);
        }
        canvas.line([left, top], [left, bottom], 1.0, Colour::INK);
        canvas.line([left, bottom], [right, bottom], 1.0, Colour::INK);
        canvas.label([right, top - 14.0], 1.0, &self.title);

        for (share, text) in self.axes[0].ticks(width / 46.0) {
            let [x, y] = pixel([share, 0.0]);
            canvas.line([x, y], [x, y + TICK], 1.0, Colour::INK);
            canvas.label([x, y + 14.0], 0.5, &text);
        }
        canvas.label([left + 0.5 * width, bottom + 32.0], 0.5, &self.axes[0].label);
        for (share, text) in self.axes[1].ticks(height / 24.0) {
            let [x, y] = pixel([0.0, share]);
            canvas.line([x - TICK, y], [x, y], 1.0, Colour::INK);
            canvas.label([x - 2.0 * TICK, y], 1.0, &text);
        }
        canvas.upright_label([left - 54.0, top + 0.5 * height], &self.axes[1].label);

        let edge = right + BAR.0 + BAR.1;
        let bar = Array2::from_shape_fn([1, 256], |(_, k)| (self.palette)(k as f32 / 255.0));
        canvas.image([[right + BAR.0, bottom], [edge, top]], &bar);
        for (share, text) in self.bar.ticks(height / 24.0) {
            let y = pixel([0.0, share])[1];
            canvas.line([edge, y], [edge + TICK, y], 1.0, Colour::INK);
            canvas.label([edge + 2.0 * TICK, y], 0.0, &text);
        }
        canvas.upright_label([right + 77.0, top + 0.5 * height], &self.bar.label);
    }

    /// By column, and then by row from the bottom.
    fn colours(&self) -> Array2<Colour> {
        let (rows, columns) = self.values.dim();
        Array2::from_shape_fn([columns, rows], |(x, y)| {
            let cell = [rows - 1 - y, x];
            let colour = match self.values[cell] {
                value if value.is_nan() => MISSING,
                value => (self.palette)(self.bar.share(value.into())),
            };
            self.overlay.as_ref().map_or(colour, |(over, shares)| colour.mix(*over, shares[cell]))
        })
    }
}

/// A PNG of rows of charts, each with a label.
pub fn png(rows: &[(&str, Vec<Chart>)]) -> Result<Vec<u8>> {
    let (mut placed, mut labels, mut width, mut top) = (Vec::new(), Vec::new(), 0, 0);
    for (label, charts) in rows {
        labels.push((top, label));
        let (mut left, mut height) = (0, 0);
        for chart in charts {
            placed.push(([left, top], chart));
            let size = Chart::size(chart.plot).map(|pixels| pixels as usize);
            (left, height) = (left + size[0], height.max(size[1]));
        }
        (width, top) = (width.max(left), top + height);
    }
    let size = [width as u32, top as u32];
    let mut canvas = Canvas::blank(size).context("a figure needs a chart")?;
    placed.into_iter().for_each(|(corner, chart)| chart.draw(&mut canvas, corner));
    labels.into_iter().for_each(|(top, label)| canvas.caption(top, label));

    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, size[0], size[1]);
    encoder.set_color(png::ColorType::Rgba);
    encoder.write_header()?.write_image_data(&canvas.into_rgba())?;
    Ok(bytes)
}
