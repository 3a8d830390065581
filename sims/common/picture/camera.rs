//! An orthographic camera that keeps a whole rollout in view. It stands still, or follows a point.

use super::{Point, Shape, Stage};

/// The turn about the vertical and the downward tilt of the view of a solid scene, in radians.
const TURN_AND_TILT: (f32, f32) = (0.42, 0.45);
/// Pixels left free around the scene.
const MARGIN: f32 = 26.0;
/// The most pixels across and down for a scene on the ground, and for a plan.
const PANELS: ([f32; 2], [f32; 2]) = ([480.0, 230.0], [480.0, 290.0]);
/// Towards the light, in the picture's axes.
const LIGHT: Point = [-0.36, 0.48, 0.8];

/// The smallest box around some shapes.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub low: Point,
    pub high: Point,
}

impl Bounds {
    pub const EMPTY: Self = Self { low: [f32::MAX; 3], high: [f32::MIN; 3] };

    /// Grows to hold the shapes, whose places are taken from `focus`.
    pub fn include(&mut self, shapes: &[Shape], focus: Point) {
        for shape in shapes {
            let radius = match *shape {
                Shape::Dot { radius, .. } | Shape::Capsule { radius, .. } => radius,
                _ => 0.0,
            };
            shape.outline(|point| {
                let [x, y, z] = std::array::from_fn(|k| point[k] - focus[k]);
                self.grow([x - radius, y, z]);
                self.grow([x + radius, y + radius, z]);
            });
        }
    }

    pub fn moved(self, by: Point) -> Self {
        let [low, high] = [self.low, self.high].map(|end| std::array::from_fn(|k| end[k] + by[k]));
        Self { low, high }
    }

    fn grow(&mut self, point: Point) {
        self.low = std::array::from_fn(|k| self.low[k].min(point[k]));
        self.high = std::array::from_fn(|k| self.high[k].max(point[k]));
    }

    fn corners(self) -> impl Iterator<Item = Point> {
        (0..8).map(move |bits| std::array::from_fn(|k| [self.low, self.high][bits >> k & 1][k]))
    }
}

#[derive(Clone, Copy)]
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
    /// Shows the ground and all within `bounds`.
    pub fn fit(stage: Stage, mut bounds: Bounds) -> Self {
        let (turn, tilt) = if let Stage::Solid { .. } = stage { TURN_AND_TILT } else { (0.0, 0.0) };
        let ((sin, cos), (down, level)) = (turn.sin_cos(), tilt.sin_cos());
        let axes =
            [[cos, 0.0, -sin], [-sin * down, level, -cos * down], [sin * level, down, cos * level]];

        if let Stage::Paper { size } = stage {
            return Self { axes, origin: [0.0; 2], scale: 1.0, size };
        }
        if let Stage::Side { ground } | Stage::Solid { ground } = stage {
            bounds.grow([bounds.low[0], ground, bounds.low[2]]);
        }
        let mut seen = Bounds::EMPTY;
        bounds.corners().for_each(|corner| seen.grow(axes.map(|axis| dot(axis, corner))));
        let [across, up] = [0, 1].map(|k| (seen.high[k] - seen.low[k]).max(1e-6));
        let is_plan = matches!(stage, Stage::Plan);
        let ([width, height], margin) = if is_plan { (PANELS.1, 8.0) } else { (PANELS.0, MARGIN) };
        // The label takes another margin at the top.
        let top = MARGIN + margin;
        let scale = ((width - 3.0 * margin) / across).min((height - top - margin) / up);
        let width = if is_plan { (scale * across + 2.0 * margin).max(80.0) } else { width };
        let origin =
            [0.5 * (width - scale * (seen.low[0] + seen.high[0])), top + scale * seen.high[1]];
        Self { axes, origin, scale, size: [width as u32, (scale * up + top + margin) as u32] }
    }

    pub fn moved(self, by: Point) -> Self {
        Self { origin: self.pixel(by.map(|distance| -distance)), ..self }
    }

    pub fn pixel(&self, point: Point) -> [f32; 2] {
        let [right, up, _] = self.axes.map(|axis| self.scale * dot(axis, point));
        [self.origin[0] + right, self.origin[1] - up]
    }

    /// How near to the viewer the middle of a shape is.
    pub fn nearness(&self, shape: &Shape) -> f32 {
        let (mut total, mut count) = (0.0, 0.0);
        shape.outline(|point| {
            total += f64::from(dot(self.axes[2], point));
            count += 1.0;
        });
        (total / count) as f32
    }

    /// The light on either side of a triangle, up to 1.
    pub fn light(&self, [a, b, c]: [Point; 3]) -> f32 {
        let edge = |to: Point| self.axes.map(|axis| dot(axis, to) - dot(axis, a));
        let (u, v) = (edge(b), edge(c));
        let normal = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| u[i] * v[j] - u[j] * v[i]);
        0.5 + 0.5 * (dot(normal, LIGHT).abs() / dot(normal, normal).sqrt()).min(1.0)
    }
}

fn dot(a: Point, b: Point) -> f32 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}
