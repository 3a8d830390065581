//! A GIF of several rollouts, seen by one camera: one above another, or in a row if they are narrow.

use std::collections::HashMap;

use anyhow::Result;
use color_quant::NeuQuant;
use gif::{DisposalMethod, Encoder, Frame, Repeat};

use super::camera::{Bounds, Camera};
use super::canvas::Canvas;
use super::{Point, Shape, Stage};

/// Wider panels go one above another.
const MAX_IN_A_ROW: usize = 400;
/// How long a frame stays, and the last one, in hundredths of a second.
const DELAYS: (u16, u16) = (5, 100);
/// About so many pixels are enough to learn a palette from.
const PALETTE_SAMPLES: usize = 50_000;
/// The palette's last entry: a pixel that is as in the frame before.
const UNCHANGED: u8 = 127;

pub struct Animation {
    camera: Camera,
    stage: Stage,
    bounds: Bounds,
    /// That of a camera which has not moved.
    backdrop: Canvas,
    /// The pixels of each frame, which grow by a panel for each rollout.
    frames: Vec<Vec<u8>>,
}

impl Animation {
    pub fn new(stage: Stage, bounds: Bounds) -> Self {
        let camera = Camera::fit(stage, bounds);
        let backdrop = Canvas::backdrop(&camera, stage, bounds);
        Self { camera, stage, bounds, backdrop, frames: Vec::new() }
    }

    /// Adds a panel to a frame, with the camera moved by `focus`.
    pub fn draw(&mut self, frame: usize, label: &str, shapes: Vec<Shape>, focus: Point) {
        let camera = self.camera.moved(focus);
        let mut panel = match focus == [0.0; 3] {
            true => self.backdrop.clone(),
            false => Canvas::backdrop(&camera, self.stage, self.bounds.moved(focus)),
        };
        if let Stage::Solid { ground } = self.stage {
            panel.shadows(&camera, ground, &shapes);
        }
        panel.draw(&camera, shapes);
        panel.caption(0, label);
        self.frames.resize(self.frames.len().max(frame + 1), Vec::new());
        let (pixels, panel) = (&mut self.frames[frame], panel.into_rgba());
        let [width, height] = self.camera.size.map(|length| length as usize);
        if width > MAX_IN_A_ROW || pixels.is_empty() {
            pixels.extend(panel);
        } else {
            let rows = pixels.chunks(pixels.len() / height).zip(panel.chunks(4 * width));
            *pixels = rows.flat_map(|(left, right)| [left, right]).collect::<Vec<_>>().concat();
        }
    }

    pub fn to_gif(&self) -> Result<Vec<u8>> {
        let [width, height] = self.camera.size.map(|length| length as usize);
        let area = self.frames.first().map_or(0, |frame| frame.len() / 4);
        let (width, height) =
            if width > MAX_IN_A_ROW { (width, area / width) } else { (area / height, height) };
        let (width, height) = (width.try_into()?, height.try_into()?);

        // One palette for all frames, so that nothing flickers and still pixels cost nothing.
        let samples: Vec<u8> = self.frames.iter().step_by(8).flatten().copied().collect();
        let stride = (samples.len() / 4 / PALETTE_SAMPLES).clamp(5, 30);
        let palette = NeuQuant::new(stride as i32, UNCHANGED.into(), &samples);
        let mut known = HashMap::new();
        let mut index_of =
            |pixel: &[u8; 4]| *known.entry(*pixel).or_insert_with(|| palette.index_of(pixel) as u8);

        let mut gif = Encoder::new(Vec::new(), width, height, &palette.color_map_rgb())?;
        gif.set_repeat(Repeat::Infinite)?;
        let mut before: &[[u8; 4]] = &[];
        for (number, pixels) in (1..).zip(&self.frames) {
            let now = pixels.as_chunks().0;
            let changes = now.iter().enumerate().map(|(i, pixel)| {
                if before.get(i) == Some(pixel) { UNCHANGED } else { index_of(pixel) }
            });
            let changes: Vec<u8> = changes.collect();
            let mut frame = Frame::from_indexed_pixels(width, height, changes, Some(UNCHANGED));
            frame.dispose = DisposalMethod::Keep;
            frame.delay = if number < self.frames.len() { DELAYS.0 } else { DELAYS.1 };
            gif.write_frame(&frame)?;
            before = now;
        }
        Ok(gif.into_inner()?)
    }
}
