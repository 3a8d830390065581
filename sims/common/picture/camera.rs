//! A fixed, orthographic camera that keeps a whole rollout in view.

use super::{Point, Shape, Stage};

/// The turn about the vertical and the downward tilt of the view of a solid scene, in radians.
const TURN_AND_TILT: (f32, f32) = (0.42, 0.45);
/// Pixels left free around the scene.
const MARGIN: f32 = 26.0;

/// The smallest box around some shapes.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub low: Point,
    pub high: Point,
}

impl Bounds {
    pub const EMPTY: Self = Self { low: [f32::MAX; 3], high: [f32::MIN; 3] };

    pub fn include(&mut self, shapes: &[Shape]) {
        for shape in shapes {
            let (Shape::Dot { at: a, .. } | Shape::Line { from: a, .. }) = *shape;
            let (Shape::Dot { at: b, .. } | Shape::Line { to: b, .. }) = *shape;
            self.grow(a);
            self.grow(b);
        }
    }

    fn grow(&mut self, point: Point) {
        self.low = std::array::from_fn(|k| self.low[k].min(point[k]));
        self.high = std::array::from_fn(|k| self.high[k].max(point[k]));
    }

    fn corners(self) -> impl Iterator<Item = Point> {
        (0..8).map(move |bits| std::array::from_fn(|k| [self.low, self.high][bits >> k & 1][k]))
    }
}

pub struct Camera {
    /// The directions in the scene of the picture's right, its top, and the viewer.
    axes: [Point; 3],
    /// The pixel at the scene's origin.
    origin: [f32; 2],
    /// Pixels to a unit of the scene.
    pub scale: f32,
    /// The size of the picture.
    pub size: [u32; 2],
}

impl Camera {
    /// Shows the ground and all within `bounds`, at the full width and at most the height given.
    pub fn fit(stage: Stage, mut bounds: Bounds, [width, height]: [u32; 2]) -> Self {
        let (turn, tilt) = if stage.solid { TURN_AND_TILT } else { (0.0, 0.0) };
        let ((sin, cos), (down, level)) = (turn.sin_cos(), tilt.sin_cos());
        let axes =
            [[cos, 0.0, -sin], [-sin * down, level, -cos * down], [sin * level, down, cos * level]];

        bounds.grow([bounds.low[0], stage.ground, bounds.low[2]]);
        let mut seen = Bounds::EMPTY;
        bounds.corners().for_each(|corner| seen.grow(axes.map(|axis| dot(axis, corner))));
        let [across, up] = [0, 1].map(|k| (seen.high[k] - seen.low[k]).max(1e-6));
        let room = |pixels: u32| pixels as f32 - 3.0 * MARGIN;
        let scale = (room(width) / across).min(room(height) / up);
        // The label takes a second margin at the top.
        let origin = [
            0.5 * (width as f32 - scale * (seen.low[0] + seen.high[0])),
            2.0 * MARGIN + scale * seen.high[1],
        ];
        Self { axes, origin, scale, size: [width, (scale * up + 3.0 * MARGIN) as u32] }
    }

    pub fn pixel(&self, point: Point) -> [f32; 2] {
        let [right, up, _] = self.axes.map(|axis| self.scale * dot(axis, point));
        [self.origin[0] + right, self.origin[1] - up]
    }

    pub fn nearness(&self, point: Point) -> f32 {
        dot(self.axes[2], point)
    }
}

fn dot(a: Point, b: Point) -> f32 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}
