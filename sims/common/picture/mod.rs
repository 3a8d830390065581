//! What a simulation looks like: shapes in space, which this module turns into an animation.

mod animation;
mod camera;
mod canvas;

pub(crate) use animation::Animation;
pub(crate) use camera::Bounds;

/// A place in a scene, with y upwards. In two dimensions z is zero.
pub type Point = [f32; 3];

/// Something to draw. Sizes are in the scene's units, and nearer shapes hide farther ones.
#[derive(Clone, Copy)]
#[expect(missing_docs)]
pub enum Shape {
    Dot { at: Point, radius: f32, colour: Colour },
    Line { from: Point, to: Point, width: f32, colour: Colour },
}

/// The ground that a scene stands on, and how it is seen.
#[derive(Clone, Copy)]
pub struct Stage {
    /// The height of the ground.
    pub ground: f32,
    /// Whether to look from above and aside, at the faces towards +x, +y and +z, rather than
    /// straight along z.
    pub solid: bool,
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

    /// The colour under less light, from 0 (none) to 1.
    pub fn lit(self, light: f32) -> Self {
        Self([0; 3]).mix(self, light)
    }

    fn mix(self, other: Self, share: f32) -> Self {
        let mix = |from: u8, to: u8| f32::from(from) * (1.0 - share) + f32::from(to) * share;
        Self(std::array::from_fn(|i| (mix(self.0[i], other.0[i]) + 0.5) as u8))
    }
}
