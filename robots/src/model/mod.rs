//! A robot and its surroundings, as read from a file: all defaults applied, in SI units and radians.

mod elements;
mod motors;

use std::path::PathBuf;

pub use elements::*;

/// A robot and its surroundings. Its elements are numbered as MuJoCo numbers them.
///
/// What the file switches off is already left out: a model with contacts disabled has no pairs.
#[derive(Clone, Debug)]
pub struct Model {
    /// The time step, the integrator and the medium, which you may change.
    pub options: Options,
    pub(crate) bodies: Vec<Body>,
    pub(crate) joints: Vec<Joint>,
    pub(crate) dofs: Vec<Dof>,
    pub(crate) geoms: Vec<Geom>,
    pub(crate) meshes: Vec<Mesh>,
    pub(crate) sites: Vec<Site>,
    pub(crate) pairs: Vec<Pair>,
    pub(crate) tendons: Vec<Tendon>,
    pub(crate) equalities: Vec<Equality>,
    pub(crate) actuators: Vec<Actuator>,
    pub(crate) sensors: Vec<Sensor>,
    pub(crate) keyframes: Vec<Keyframe>,
    pub(crate) qpos0: Vec<f64>,
    /// The positions at which the joints' springs are at rest.
    pub(crate) qpos_spring: Vec<f64>,
    pub(crate) files: Vec<PathBuf>,
}

macro_rules! accessors {
    ($($(#[$doc:meta])* $name:ident: $element:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> &[$element] {
            &self.$name
        }
    )*};
}

impl Model {
    accessors! {
        /// The bodies, each after its parent. The first is the world.
        bodies: Body;
        /// The joints, in the order of their bodies.
        joints: Joint;
        /// The degrees of freedom: one for each entry of `qvel`.
        dofs: Dof;
        /// The geoms, those that never collide included.
        geoms: Geom;
        /// The meshes of the geoms.
        meshes: Mesh;
        /// The sites.
        sites: Site;
        /// The tendons.
        tendons: Tendon;
        /// The actuators: one for each entry of `ctrl`.
        actuators: Actuator;
        /// The sensors.
        sensors: Sensor;
        /// The keyframes.
        keyframes: Keyframe;
        /// The positions in which the file places the bodies.
        qpos0: f64;
        /// The included files and the meshes that were read with the main file.
        files: PathBuf;
    }

    /// The length of `act`: the number of actuators that have an activation.
    pub fn activations(&self) -> usize {
        self.actuators.iter().filter(|actuator| actuator.activation.is_some()).count()
    }

    /// The degrees of freedom of each tree of joints.
    pub(crate) fn trees(&self) -> Vec<std::ops::Range<usize>> {
        let roots = (0..self.dofs.len()).filter(|&dof| self.dofs[dof].parent.is_none());
        let bounds = Vec::from_iter(roots.chain([self.dofs.len()]));
        bounds.windows(2).map(|ends| ends[0]..ends[1]).collect()
    }

    /// A degree of freedom, and those on its way to the root.
    pub(crate) fn dofs_from(&self, dof: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(dof, |&dof| self.dofs[dof].parent)
    }

    /// The degrees of freedom that move a body, from its own last one to the root's first.
    pub(crate) fn dofs_above(&self, body: usize) -> impl Iterator<Item = usize> {
        self.dofs_from(self.bodies[body].last_dof)
    }
}
