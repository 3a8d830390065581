//! Draws the ground, shapes and text into pixels.

use ndarray::Array2;
use noto_sans_mono_bitmap::{FontWeight, RasterHeight, RasterizedChar, get_raster};
use tiny_skia::{
    Color, FillRule, LineCap, LineJoin, Paint, PathBuilder, Pixmap, Stroke, Transform,
};

use super::camera::{Bounds, Camera};
use super::{Colour, Point, Shape, Stage};

const SKY: Colour = Colour([0xfb, 0xfa, 0xf7]);
const EARTH: Colour = Colour([0xe6, 0xe2, 0xd8]);
const RULE: Colour = Colour([0xbd, 0xb7, 0xa8]);
const SHADOW: Colour = Colour([0xd2, 0xce, 0xc3]);
/// Half the height of a line of text, in pixels.
const HALF_LINE: f32 = 8.0;

#[derive(Clone)]
pub struct Canvas(Pixmap);

impl Canvas {
    /// An empty sheet, unless it would have no pixels.
    pub fn blank([width, height]: [u32; 2]) -> Option<Self> {
        let mut pixels = Pixmap::new(width, height)?;
        pixels.fill(colour_of(SKY));
        Some(Self(pixels))
    }

    /// The empty stage, ruled at round distances so that the eye can measure progress.
    pub fn backdrop(camera: &Camera, stage: Stage, bounds: Bounds) -> Self {
        let [width, height] = camera.size;
        let mut canvas = Self::blank(camera.size).expect("the margins are never empty");
        let is_solid = matches!(stage, Stage::Solid { .. });
        if is_solid {
            canvas.0.fill(colour_of(EARTH.mix(SKY, 0.5)));
        }
        let (Stage::Side { ground } | Stage::Solid { ground }) = stage else { return canvas };

        let (width, height) = (width as f32, height as f32);
        let spacing = 10f32.powf((250.0 / camera.scale).log10().floor());
        let reach = (width / camera.scale / spacing).ceil();
        let [x, z] = [0, 2].map(|k| (0.5 * (bounds.low[k] + bounds.high[k]) / spacing).round());
        let on_ground =
            |i: f32, k: f32| camera.pixel([(x + i) * spacing, ground, (z + k) * spacing]);
        let rules = (-reach as i32..=reach as i32).map(|i| i as f32);
        if is_solid {
            for i in rules {
                canvas.line(on_ground(i, -reach), on_ground(i, reach), 1.0, RULE.mix(SKY, 0.3));
                canvas.line(on_ground(-reach, i), on_ground(reach, i), 1.0, RULE.mix(SKY, 0.3));
            }
        } else {
            let top = on_ground(0.0, 0.0)[1];
            let below = top + height;
            canvas.line([0.0, below], [width, below], 2.0 * height, EARTH);
            canvas.line([0.0, top], [width, top], 1.5, RULE);
            for [across, _] in rules.map(|i| on_ground(i, 0.0)) {
                canvas.line([across, top], [across, top + 8.0], 1.5, RULE);
            }
        }
        canvas.line([0.0, height], [width, height], 4.0, Colour([0xff; 3]));
        canvas
    }

    pub fn draw(&mut self, camera: &Camera, mut shapes: Vec<Shape>) {
        shapes.sort_by(|a, b| camera.nearness(a).total_cmp(&camera.nearness(b)));
        for shape in shapes {
            match shape {
                Shape::Dot { at, radius, colour } => {
                    self.dot(camera.pixel(at), radius * camera.scale, colour);
                }
                Shape::Line { from, to, width, colour } => {
                    self.line(camera.pixel(from), camera.pixel(to), width * camera.scale, colour);
                }
                Shape::Capsule { ends, radius, colour } => {
                    self.capsule(ends.map(|end| camera.pixel(end)), radius * camera.scale, colour);
                }
                Shape::Triangle { corners, colour } => {
                    self.polygon(camera, &corners, colour.lit(camera.light(corners)));
                }
                Shape::Polygon { corners, colour } => self.polygon(camera, &corners, colour),
                Shape::Image { low, high, pixels } => {
                    self.image([low, high].map(|[x, y]| camera.pixel([x, y, 0.0])), &pixels);
                }
                Shape::Chart(chart) => chart.draw(self, [0, 0]),
            }
        }
    }

    /// The shadows of the capsules, as cast straight down on the ground.
    pub fn shadows(&mut self, camera: &Camera, ground: f32, shapes: &[Shape]) {
        let cast = |[x, _, z]: Point| [x, ground, z];
        for shape in shapes {
            if let Shape::Capsule { ends, radius, .. } = *shape {
                let [from, to] = ends.map(|end| camera.pixel(cast(end)));
                self.line(from, to, radius * camera.scale, SHADOW);
            }
        }
    }

    /// Ever thinner and lighter strokes, which move towards the light, make it look round.
    fn capsule(&mut self, ends: [[f32; 2]; 2], radius: f32, colour: Colour) {
        for (share, colour) in [(1.0, colour.lit(0.6)), (0.75, colour), (0.3, colour.mix(SKY, 0.3))]
        {
            let shift = 0.4 * (1.0 - share) * radius;
            let [from, to] = ends.map(|end| end.map(|pixel| pixel - shift));
            self.line(from, to, 2.0 * share * radius, colour);
        }
    }

    /// Names the panel that begins at this row of pixels.
    pub fn caption(&mut self, top: usize, text: &str) {
        self.text(text, |x, y| [12.0 + x, (top + 10) as f32 + y]);
    }

    /// Text that is centred on the height of a point, with this share of its length to the left of it.
    pub fn label(&mut self, [left, middle]: [f32; 2], share: f32, text: &str) {
        let left = left - share * length_of(text);
        self.text(text, |x, y| [left + x, middle - HALF_LINE + y]);
    }

    /// Text that reads upwards, centred on a point.
    pub fn upright_label(&mut self, [centre, middle]: [f32; 2], text: &str) {
        let bottom = middle + 0.5 * length_of(text);
        self.text(text, |x, y| [centre - HALF_LINE + y, bottom - x]);
    }

    /// `place` gives the pixel for a distance along the text and a distance below its top.
    fn text(&mut self, text: &str, place: impl Fn(f32, f32) -> [f32; 2]) {
        let mut left = 0;
        for glyph in glyphs(text) {
            for (y, row) in glyph.rows().enumerate() {
                for (x, &cover) in row.iter().enumerate() {
                    let [x, y] = place((left + x) as f32, y as f32).map(|pixel| pixel as usize);
                    self.blend(x, y, Colour::INK, f32::from(cover) / 255.0);
                }
            }
            left += glyph.width();
        }
    }

    /// Four bytes a pixel, row by row.
    pub fn into_rgba(self) -> Vec<u8> {
        self.0.take()
    }

    pub fn line(&mut self, from: [f32; 2], to: [f32; 2], width: f32, colour: Colour) {
        let (mut path, mut paint) = (PathBuilder::new(), Paint::default());
        path.move_to(from[0], from[1]);
        path.line_to(to[0], to[1]);
        paint.set_color(colour_of(colour));
        let stroke = Stroke { width, line_cap: LineCap::Round, ..Stroke::default() };
        if let Some(path) = path.finish() {
            self.0.stroke_path(&path, &paint, &stroke, Transform::identity(), None);
        }
    }

    fn polygon(&mut self, camera: &Camera, corners: &[Point], colour: Colour) {
        let (mut path, mut paint) = (PathBuilder::new(), Paint::default());
        for [x, y] in corners.iter().map(|&corner| camera.pixel(corner)) {
            if path.is_empty() { path.move_to(x, y) } else { path.line_to(x, y) }
        }
        path.close();
        paint.set_color(colour_of(colour));
        // The stroke closes the seams that smooth edges would leave between neighbours.
        let stroke = Stroke { width: 0.8, line_join: LineJoin::Round, ..Stroke::default() };
        if let Some(path) = path.finish() {
            self.0.fill_path(&path, &paint, FillRule::Winding, Transform::identity(), None);
            self.0.stroke_path(&path, &paint, &stroke, Transform::identity(), None);
        }
    }

    pub fn image(
        &mut self,
        [[left, bottom], [right, top]]: [[f32; 2]; 2],
        pixels: &Array2<Colour>,
    ) {
        let span = |from: f32, to: f32, end: u32| {
            from.round() as usize..to.round().min(end as f32) as usize
        };
        let cell = |pixel: usize, from: f32, to: f32, cells: usize| {
            ((pixel as f32 + 0.5 - from) / (to - from) * cells as f32) as usize
        };
        let (width, columns) = (self.0.width() as usize, span(left, right, self.0.width()));
        let xs =
            Vec::from_iter(columns.clone().map(|column| cell(column, left, right, pixels.nrows())));
        for row in span(top, bottom, self.0.height()) {
            let y = cell(row, bottom, top, pixels.ncols());
            let line =
                self.0.data_mut().as_chunks_mut().0.iter_mut().skip(row * width + columns.start);
            for (pixel, &x) in line.zip(&xs) {
                if let Some(&Colour([r, g, b])) = pixels.get((x, y)) {
                    *pixel = [r, g, b, 255];
                }
            }
        }
    }

    /// An animation has millions of particles, too many to fill a path for each.
    pub fn dot(&mut self, [x, y]: [f32; 2], radius: f32, colour: Colour) {
        let span = |centre: f32, end: u32| {
            (centre - radius) as usize..(centre + radius + 1.0).min(end as f32) as usize
        };
        for row in span(y, self.0.height()) {
            for column in span(x, self.0.width()) {
                let (dx, dy) = (column as f32 + 0.5 - x, row as f32 + 0.5 - y);
                let cover = (radius + 0.5 - (dx * dx + dy * dy).sqrt()).clamp(0.0, 1.0);
                self.blend(column, row, colour, cover);
            }
        }
    }

    fn blend(&mut self, x: usize, y: usize, colour: Colour, cover: f32) {
        let width = self.0.width() as usize;
        if let Some([r, g, b, _]) = self.0.data_mut().as_chunks_mut().0.get_mut(y * width + x)
            && x < width
        {
            [*r, *g, *b] = Colour([*r, *g, *b]).mix(colour, cover).0;
        }
    }
}

fn glyphs(text: &str) -> impl Iterator<Item = RasterizedChar> {
    text.chars().filter_map(|c| get_raster(c, FontWeight::Regular, RasterHeight::Size16))
}

fn length_of(text: &str) -> f32 {
    glyphs(text).map(|glyph| glyph.width() as f32).sum()
}

fn colour_of(Colour([r, g, b]): Colour) -> Color {
    Color::from_rgba8(r, g, b, 255)
}
