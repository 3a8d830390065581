//! The elements of a model. A field that has the name of an attribute of MJCF has its meaning.

#![expect(missing_docs, reason = "MJCF defines the fields that have its attributes' names")]

use std::ops::Range;

/// Where an element stands in its file, for errors.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Location {
    pub file: std::sync::Arc<str>,
    pub line: u32,
}

impl std::fmt::Display for Location {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}, line {}", self.file, self.line)
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub timestep: f64,
    pub integrator: Integrator,
    pub cone: Cone,
    pub impratio: f64,
    pub gravity: [f64; 3],
    pub wind: [f64; 3],
    pub density: f64,
    pub viscosity: f64,
    /// Whether a constraint's time constant is raised to two time steps.
    pub refsafe: bool,
    /// Whether Euler steps treat the joints' damping implicitly.
    pub eulerdamp: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Integrator {
    Euler,
    ImplicitFast,
    Rk4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cone {
    Pyramidal,
    Elliptic,
}

/// A position and an orientation in the frame of a body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement {
    pub pos: [f64; 3],
    /// A unit quaternion: `w, x, y, z`.
    pub quat: [f64; 4],
}

#[derive(Clone, Debug)]
pub struct Body {
    pub name: String,
    pub parent: usize,
    /// In the frame of the parent.
    pub placement: Placement,
    /// The centre of mass and the principal axes.
    pub inertial: Placement,
    pub mass: f64,
    /// The principal moments.
    pub inertia: [f64; 3],
    pub gravcomp: f64,
    pub joints: Range<usize>,
    /// The last degree of freedom of this body, or of the nearest ancestor that has one.
    pub last_dof: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JointKind {
    Free,
    Ball,
    Slide,
    Hinge,
}

#[derive(Clone, Debug)]
pub struct Joint {
    pub name: String,
    pub kind: JointKind,
    pub body: usize,
    pub pos: [f64; 3],
    /// A unit vector.
    pub axis: [f64; 3],
    /// Its entries of `qpos`.
    pub coordinates: Range<usize>,
    /// Its entries of `qvel`.
    pub dofs: Range<usize>,
    pub stiffness: f64,
    pub limit: Option<Limit>,
    /// The bounds on the sum of all actuators' forces on this joint.
    pub actuatorfrcrange: Option<[f64; 2]>,
}

#[derive(Clone, Debug)]
pub struct Dof {
    pub joint: usize,
    /// The one before it on the way to the root.
    pub parent: Option<usize>,
    pub armature: f64,
    pub damping: f64,
    pub frictionloss: f64,
    pub friction_softness: Softness,
}

/// How a constraint yields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Softness {
    pub solref: [f64; 2],
    pub solimp: [f64; 5],
}

#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub range: [f64; 2],
    pub margin: f64,
    pub softness: Softness,
}

/// In the order in which MuJoCo sorts the two geoms of a pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Shape {
    Plane,
    Sphere,
    Capsule,
    Ellipsoid,
    Cylinder,
    Box,
    /// The convex hull of the mesh with this number.
    Mesh(usize),
}

#[derive(Clone, Debug)]
pub struct Geom {
    pub name: String,
    pub location: Location,
    pub body: usize,
    pub placement: Placement,
    pub shape: Shape,
    pub size: [f64; 3],
    /// Sliding, torsional and rolling.
    pub friction: [f64; 3],
    pub rgba: [f32; 4],
}

/// The convex hull of a mesh, in the frame of its geoms. It is empty if the mesh only
/// affects looks, and could not be read.
#[derive(Clone, Debug)]
pub struct Mesh {
    pub vertices: Vec<[f64; 3]>,
    /// Anticlockwise, seen from outside.
    pub triangles: Vec<[usize; 3]>,
    /// The orientation of this frame in that of the mesh's file, as `w, x, y, z`.
    pub(crate) axes: [f64; 4],
}

#[derive(Clone, Debug)]
pub struct Site {
    pub name: String,
    pub body: usize,
    pub placement: Placement,
    pub shape: Shape,
    pub size: [f64; 3],
}

/// Two geoms that may touch, with the parameters of their contacts already mixed.
#[derive(Clone, Debug)]
pub(crate) struct Pair {
    /// Sorted as MuJoCo sorts them. Normals point from the first to the second.
    pub geoms: [usize; 2],
    pub condim: usize,
    pub friction: PairFriction,
    /// The distance below which there is a force.
    pub margin: f64,
    pub softness: Softness,
    /// For the tangential directions of elliptic cones. It is `solref` unless the file gives one.
    pub solreffriction: [f64; 2],
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum PairFriction {
    Explicit([f64; 5]),
    /// That of two geoms, mixed. If one of the pair has priority, it stands here twice.
    Mixed([usize; 2], FrictionMix),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FrictionMix {
    Max,
    Geometric,
    Min,
}

#[derive(Clone, Debug)]
pub struct Tendon {
    pub name: String,
    pub location: Location,
    pub path: TendonPath,
    pub stiffness: f64,
    /// The lengths between which the spring is slack. Without them, it rests at the length that
    /// the tendon has when the joints' springs do.
    pub springlength: Option<[f64; 2]>,
    pub damping: f64,
    pub frictionloss: f64,
    pub friction_softness: Softness,
    pub limit: Option<Limit>,
}

#[derive(Clone, Debug)]
pub enum TendonPath {
    /// Hinges or slides, each with its coefficient.
    Fixed(Vec<(usize, f64)>),
    Spatial(Vec<Waypoint>),
}

#[derive(Clone, Copy, Debug)]
pub enum Waypoint {
    Site(usize),
    /// A sphere or a cylinder, between two sites.
    Geom {
        geom: usize,
        sidesite: Option<usize>,
    },
    Pulley {
        divisor: f64,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Equality {
    pub kind: EqualityKind,
    pub softness: Softness,
}

#[derive(Clone, Debug)]
pub(crate) enum EqualityKind {
    /// A point of each body, in its own frame.
    Connect {
        bodies: [usize; 2],
        anchors: [[f64; 3]; 2],
    },
    /// A frame on each body. The two are to coincide.
    Weld {
        bodies: [usize; 2],
        frames: [Placement; 2],
        torquescale: f64,
    },
    Joint {
        joints: (usize, Option<usize>),
        polycoef: [f64; 5],
    },
    Tendon {
        tendons: (usize, Option<usize>),
        polycoef: [f64; 5],
    },
}

#[derive(Clone, Debug)]
pub struct Actuator {
    pub name: String,
    pub location: Location,
    pub transmission: Transmission,
    pub gear: [f64; 6],
    pub ctrlrange: Option<[f64; 2]>,
    pub forcerange: Option<[f64; 2]>,
    pub activation: Option<Activation>,
    pub gaintype: Gain,
    pub gainprm: [f64; 10],
    pub biastype: Bias,
    pub biasprm: [f64; 10],
    /// Without one, a muscle's is found by simulation.
    pub lengthrange: Option<[f64; 2]>,
}

#[derive(Clone, Copy, Debug)]
pub enum Transmission {
    Joint(usize),
    JointInParent(usize),
    Tendon(usize),
    Site(usize),
}

#[derive(Clone, Debug)]
pub struct Activation {
    /// Its entry of `act`.
    pub index: usize,
    pub dyntype: Dynamics,
    pub dynprm: [f64; 3],
    pub actrange: Option<[f64; 2]>,
    pub actearly: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dynamics {
    Integrator,
    Filter,
    FilterExact,
    Muscle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gain {
    Fixed,
    Affine,
    Muscle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bias {
    None,
    Affine,
    Muscle,
}

#[derive(Clone, Debug)]
pub struct Sensor {
    pub name: String,
    pub location: Location,
    pub kind: SensorKind,
    /// Its entries of `sensordata`.
    pub entries: Range<usize>,
    pub cutoff: Option<f64>,
}

/// What a frame is fixed to.
#[derive(Clone, Copy, Debug)]
pub enum Object {
    /// The inertial frame of a body.
    Body(usize),
    /// A body's own frame.
    XBody(usize),
    Geom(usize),
    Site(usize),
}

/// Each holds the number of its site, joint, tendon, actuator or body.
#[derive(Clone, Copy, Debug)]
pub enum SensorKind {
    Touch(usize),
    Accelerometer(usize),
    Velocimeter(usize),
    Gyro(usize),
    Force(usize),
    Torque(usize),
    JointPos(usize),
    JointVel(usize),
    BallQuat(usize),
    BallAngVel(usize),
    JointActuatorFrc(usize),
    TendonPos(usize),
    TendonVel(usize),
    ActuatorPos(usize),
    ActuatorVel(usize),
    ActuatorFrc(usize),
    SubtreeCom(usize),
    SubtreeLinVel(usize),
    SubtreeAngMom(usize),
    Frame { quantity: FrameQuantity, object: Object, reference: Option<Object> },
    Clock,
}

#[derive(Clone, Copy, Debug)]
pub enum FrameQuantity {
    Pos,
    Quat,
    Axis(usize),
    LinVel,
    AngVel,
    LinAcc,
    AngAcc,
}

#[derive(Clone, Debug)]
pub struct Keyframe {
    pub name: String,
    pub time: f64,
    pub qpos: Vec<f64>,
    pub qvel: Vec<f64>,
    pub act: Vec<f64>,
    pub ctrl: Vec<f64>,
}
