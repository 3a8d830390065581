//! The readings of the sensors. What a model's sensors do not use is dead code, and costs nothing.

use costate::{physics::Quaternion, prelude::*};

use super::{
    contacts::ContactSums,
    external::external_forces,
    subtrees::{SubtreeMass, subtree_masses, sum_over_subtrees},
};
use crate::{
    Parameter,
    actuation::{self, Actuation},
    batch::World,
    forward::Forward,
    kinematics::{body_motions, unit_quaternion},
    model::{FrameQuantity, Object, Placement, SensorKind},
    motion::{Forces, Motion},
    spatial::{Inertia, Pose, Spatial, Vector3},
};

/// One world after its forward dynamics. Spatial vectors are about the origins of the trees.
pub struct Instant<'a, T: Real> {
    motion: Motion<'a, T>,
    pub actuation: Actuation<T>,
    contacts: &'a ContactSums<T>,
    world: World,
    time: Expr<T>,
    /// Those of the bodies, against free fall.
    accelerations: Vec<Spatial<T>>,
    external_forces: Vec<Spatial<T>>,
    /// The force that each body gets from its parent.
    from_parents: Vec<Spatial<T>>,
    subtree_masses: Vec<SubtreeMass<T>>,
    subtree_momenta: Vec<Spatial<T>>,
}

/// A frame that is fixed to a body.
struct Mount<T> {
    body: usize,
    /// From the origin of the body's tree.
    pose: Pose<T>,
    quaternion: Quaternion<T>,
    /// About its own position.
    velocity: Spatial<T>,
}

impl<'a, T: Real> Instant<'a, T> {
    pub fn new(forward: &'a Forward<T>, contacts: &'a ContactSums<T>, world: World) -> Self {
        let (equations, model) = (&forward.equations, &forward.equations.model);
        let motion =
            Motion::new(equations.parameters_of(world), equations.inputs.state(model, world));
        let actuation = actuation::add_forces(&motion, &mut Forces::zero(model));
        let external_forces = external_forces(forward, contacts, world, &motion, &actuation);

        let Motion { kinematics, velocities, .. } = &motion;
        let qacc = world.rows(forward.qacc).read(model.dofs.len());
        let mut accelerations = body_motions(model, &kinematics.axes, &qacc);
        for (acceleration, &bias) in accelerations.iter_mut().zip(&motion.bias_accelerations) {
            *acceleration += bias;
            acceleration.linear -= motion.parameters.vector(Parameter::Gravity, 0);
        }
        let (bodies, inertias) = (0..model.bodies.len(), kinematics.inertias());
        let momentum = |body: usize| inertias[body] * velocities[body];
        let unbalanced = |body: usize| {
            inertias[body] * accelerations[body] + velocities[body].cross_force(momentum(body))
                - external_forces[body]
        };
        Self {
            from_parents: sum_over_subtrees(kinematics, bodies.clone().map(unbalanced)),
            subtree_momenta: sum_over_subtrees(kinematics, bodies.map(momentum)),
            subtree_masses: subtree_masses(kinematics),
            time: equations.inputs.time.at(world.number),
            motion,
            actuation,
            contacts,
            world,
            accelerations,
            external_forces,
        }
    }

    /// A body's `cinert`, `cvel` and `cfrc_ext`.
    pub fn about_centre_of_tree(&self, body: usize) -> (Vector<T, 10>, Spatial<T>, Spatial<T>) {
        let Motion { model, parameters, kinematics, velocities, .. } = &self.motion;
        let parent = |&body: &usize| Some(model.bodies[body].parent).filter(|&parent| parent != 0);
        let root = std::iter::successors(Some(body), parent).last().unwrap_or(body);
        let centre = kinematics.rebased(self.subtree_masses[root].centre, root, body);

        let mut frame = kinematics.inertial_frame(body);
        frame.position -= centre;
        let mass = parameters.scalar(Parameter::BodyMass, body);
        let Inertia { first_moment, rotational, .. } =
            Inertia::new(mass, parameters.vector(Parameter::BodyInertia, body), frame);
        let moments = [(0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2)].map(|at| rotational[at]);
        let inertia = [&moments[..], &first_moment.entries(), &[mass]].concat();
        let force = self.external_forces[body].force_about(centre);
        (Vector::from_fn(|k| inertia[k]), velocities[body].motion_about(centre), force)
    }

    pub fn sensordata(&self) -> Vec<Expr<T>> {
        let readings = self.motion.model.sensors.iter().flat_map(|sensor| {
            let cut_off =
                |value: Expr<T>| sensor.cutoff.map_or(value, |most| value.clamp(-most, most));
            self.read(sensor.kind).into_iter().map(cut_off)
        });
        readings.collect()
    }

    fn read(&self, sensor: SensorKind) -> Vec<Expr<T>> {
        let Motion { model, state, tendons, kinematics, .. } = &self.motion;
        let outputs = &self.actuation.outputs;
        let at_site = |site: usize, measure: &dyn Fn(&Mount<T>) -> Vector3<T>| {
            let mount = self.mount(Object::Site(site));
            (mount.pose.rotation.transpose() * measure(&mount)).entries().into()
        };
        let from_parent = |at: &Mount<T>| self.from_parents[at.body].force_about(at.pose.position);
        let qpos = |joint: usize| &state.qpos[model.joints[joint].coordinates.clone()];
        let dofs = |joint: usize| model.joints[joint].dofs.clone();
        match sensor {
            SensorKind::Touch(site) => vec![self.contacts.on_site(self.world, site)],
            SensorKind::Accelerometer(site) => at_site(site, &|at| self.acceleration(at).linear),
            SensorKind::Velocimeter(site) => at_site(site, &|at| at.velocity.linear),
            SensorKind::Gyro(site) => at_site(site, &|at| at.velocity.angular),
            SensorKind::Force(site) => at_site(site, &|at| from_parent(at).linear),
            SensorKind::Torque(site) => at_site(site, &|at| from_parent(at).angular),
            SensorKind::JointPos(joint) => qpos(joint).into(),
            SensorKind::BallQuat(joint) => {
                unit_quaternion(qpos(joint)).to_vector().entries().into()
            }
            SensorKind::JointVel(joint) | SensorKind::BallAngVel(joint) => {
                state.qvel[dofs(joint)].into()
            }
            SensorKind::JointActuatorFrc(joint) => self.actuation.on_dofs[dofs(joint)].into(),
            SensorKind::TendonPos(tendon) => vec![tendons[tendon].value],
            SensorKind::TendonVel(tendon) => vec![tendons[tendon].rate(&state.qvel)],
            SensorKind::ActuatorPos(actuator) => vec![outputs[actuator].length.value],
            SensorKind::ActuatorVel(actuator) => vec![outputs[actuator].length.rate(&state.qvel)],
            SensorKind::ActuatorFrc(actuator) => vec![outputs[actuator].force],
            SensorKind::SubtreeCom(body) => {
                (kinematics.frames[body].origin + self.subtree_masses[body].centre).entries().into()
            }
            SensorKind::SubtreeLinVel(body) => (self.subtree_momenta[body].linear
                * self.subtree_masses[body].inverse)
                .entries()
                .into(),
            SensorKind::SubtreeAngMom(body) => {
                let centre = self.subtree_masses[body].centre;
                self.subtree_momenta[body].force_about(centre).angular.entries().into()
            }
            SensorKind::Frame { quantity, object, reference } => {
                let reference = self.mount(reference.unwrap_or(Object::XBody(0)));
                self.relative(quantity, &self.mount(object), &reference)
            }
            SensorKind::Clock => vec![self.time],
        }
    }

    fn mount(&self, object: Object) -> Mount<T> {
        let Motion { model, kinematics, velocities, .. } = &self.motion;
        let (body, placement) = match object {
            Object::Body(body) => (body, model.bodies[body].inertial),
            Object::XBody(body) => (body, Placement { pos: [0.0; 3], quat: [1.0, 0.0, 0.0, 0.0] }),
            Object::Geom(geom) => (model.geoms[geom].body, model.geoms[geom].placement),
            Object::Site(site) => (model.sites[site].body, model.sites[site].placement),
        };
        let pose = match object {
            Object::Body(_) => kinematics.inertial_frame(body),
            _ => kinematics.relative_pose(body, &placement),
        };
        let quaternion = kinematics.frames[body].quaternion * vector(placement.quat).into();
        Mount { body, pose, quaternion, velocity: velocities[body].motion_about(pose.position) }
    }

    /// The angular acceleration of a frame, and that of its origin against free fall.
    fn acceleration(&self, of: &Mount<T>) -> Spatial<T> {
        let mut acceleration = self.accelerations[of.body].motion_about(of.pose.position);
        acceleration.linear += of.velocity.angular.cross(of.velocity.linear);
        acceleration
    }

    /// A quantity of one frame as another sees it. Accelerations are only seen from the world.
    fn relative(&self, quantity: FrameQuantity, of: &Mount<T>, from: &Mount<T>) -> Vec<Expr<T>> {
        let offset = self.motion.kinematics.rebased(of.pose.position, of.body, from.body)
            - from.pose.position;
        let velocity = of.velocity - from.velocity.motion_about(offset);
        let in_world = match quantity {
            FrameQuantity::Quat => {
                return (from.quaternion.inverse() * of.quaternion).to_vector().entries().into();
            }
            FrameQuantity::Pos => offset,
            FrameQuantity::Axis(axis) => of.pose.rotation.column(axis),
            FrameQuantity::LinVel => velocity.linear,
            FrameQuantity::AngVel => velocity.angular,
            FrameQuantity::LinAcc => self.acceleration(of).linear,
            FrameQuantity::AngAcc => self.acceleration(of).angular,
        };
        (from.pose.rotation.transpose() * in_world).entries().into()
    }
}
