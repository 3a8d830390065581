//! What a simulation looks like: shapes in space, which this module turns into an animation.

mod animation;
mod camera;
mod canvas;
mod chart;

use ndarray::Array2;

pub(crate) use animation::Animation;
pub(crate) use camera::Bounds;
pub(crate) use chart::png;
pub use chart::{Chart, Scale};

/// A place in a scene, with y upwards. In two dimensions z is zero.
pub type Point = [f32; 3];

/// Something to draw. Sizes are in the scene's units. Nearer shapes hide farther ones, and of two
/// that are equally near the later is on top.
#[derive(Clone)]
#[expect(missing_docs)]
pub enum Shape {
    /// A disc, or in three dimensions a ball.
    Dot { at: Point, radius: f32, colour: Colour },
    /// A stroke with round ends.
    Line { from: Point, to: Point, width: f32, colour: Colour },
    /// A solid rod with round ends, or a ball if they coincide.
    Capsule { ends: [Point; 2], radius: f32, colour: Colour },
    /// A piece of a surface, shaded by the way that it faces.
    Triangle { corners: [Point; 3], colour: Colour },
    /// A flat, filled outline.
    Polygon { corners: Vec<Point>, colour: Colour },
    /// A grid of colours, indexed `[x, y]`, that fills a rectangle at z = 0.
    Image { low: [f32; 2], high: [f32; 2], pixels: Array2<Colour> },
    /// A chart, which fills a [`Stage::Paper`].
    Chart(Box<Chart>),
}

impl Shape {
    /// A heat map that fills a rectangle. `colour` is asked for each cell `(x, y)`, and may use
    /// [`Colour::heat`] or [`Colour::signed`].
    pub fn grid(
        [low, high]: [[f32; 2]; 2],
        cells: [usize; 2],
        colour: impl FnMut((usize, usize)) -> Colour,
    ) -> Self {
        Self::Image { low, high, pixels: Array2::from_shape_fn(cells, colour) }
    }

    /// Shows `visit` the points that the shape is drawn around.
    fn outline(&self, mut visit: impl FnMut(Point)) {
        match self {
            Self::Dot { at, .. } => visit(*at),
            Self::Line { from, to, .. } => [*from, *to].into_iter().for_each(visit),
            Self::Capsule { ends, .. } => ends.iter().copied().for_each(visit),
            Self::Triangle { corners, .. } => corners.iter().copied().for_each(visit),
            Self::Polygon { corners, .. } => corners.iter().copied().for_each(visit),
            Self::Image { low, high, .. } => {
                [low, high].iter().for_each(|p| visit([p[0], p[1], 0.0]))
            }
            Self::Chart(_) => {}
        }
    }
}

/// What a scene stands on, and how it is seen.
#[derive(Clone, Copy)]
#[expect(missing_docs)]
pub enum Stage {
    /// Straight along z, over a ground at this height.
    Side { ground: f32 },
    /// From above and aside, at the faces towards +x, +y and +z, over a ground at this height.
    Solid { ground: f32 },
    /// Straight along z with no ground, as a map or a table is seen.
    Plan,
    /// A sheet of so many pixels across and down, for a chart.
    Paper { size: [u32; 2] },
}

/// Red, green and blue.
#[derive(Clone, Copy)]
pub struct Colour(pub [u8; 3]);

impl Colour {
    /// Text and joints.
    pub const INK: Self = Self([0x22, 0x30, 0x3f]);
    /// Parts that no controller drives.
    pub const PASSIVE: Self = Self([0x6f, 0x85, 0x9c]);
    /// The point that a loss is about.
    pub const MARKER: Self = Self([0x1b, 0xa3, 0x7a]);

    /// A muscle driven from -1 (blue) through rest to 1 (red).
    pub fn muscle(activation: f32) -> Self {
        let extreme = if activation < 0.0 { [0x2b, 0x7b, 0xd9] } else { [0xe4, 0x4a, 0x2a] };
        Self([0xe9, 0xd3, 0xb4]).mix(Self(extreme), activation.abs().min(1.0))
    }

    /// A value from 0 (pale) through amber to 1 (dark).
    pub fn heat(value: f32) -> Self {
        Self::ramp(
            &[[0xfb, 0xf6, 0xe8], [0xf2, 0xb1, 0x4a], [0xc9, 0x42, 0x3c], [0x3a, 0x1c, 0x4e]],
            value,
        )
    }

    /// A value from 0 (violet) through green to 1 (yellow), which gets lighter all the way.
    pub fn sequential(value: f32) -> Self {
        let stops = [
            [0x44, 0x10, 0x5c],
            [0x3b, 0x52, 0x8b],
            [0x21, 0x91, 0x8c],
            [0x5e, 0xc9, 0x62],
            [0xfd, 0xe7, 0x25],
        ];
        Self::ramp(&stops, value)
    }

    /// A value from -1 (blue) through 0 (pale) to 1 (red).
    pub fn signed(value: f32) -> Self {
        Self::ramp(
            &[[0x1f, 0x5f, 0xb8], [0xf6, 0xf3, 0xec], [0xd0, 0x3c, 0x22]],
            0.5 * (value + 1.0),
        )
    }

    /// The colours of [`signed`](Self::signed), for a value from 0 to 1.
    pub fn diverging(value: f32) -> Self {
        Self::signed(2.0 * value - 1.0)
    }

    /// The colour under less light, from 0 (none) to 1.
    pub fn lit(self, light: f32) -> Self {
        Self([0; 3]).mix(self, light)
    }

    fn ramp(stops: &[[u8; 3]], share: f32) -> Self {
        let place = share.clamp(0.0, 1.0) * (stops.len() - 1) as f32;
        let below = (place as usize).min(stops.len() - 2);
        Self(stops[below]).mix(Self(stops[below + 1]), place - below as f32)
    }

    /// The colour with a share of another, from 0 to 1.
    pub fn mix(self, other: Self, share: f32) -> Self {
        let mix = |from: u8, to: u8| f32::from(from) * (1.0 - share) + f32::from(to) * share;
        Self(std::array::from_fn(|i| (mix(self.0[i], other.0[i]) + 0.5) as u8))
    }
}
