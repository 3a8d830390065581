//! What follows from the state of each world: poses, the model's sensors, and the usual observations.

mod contacts;
mod external;
mod poses;
mod readings;
mod subtrees;

use std::sync::Arc;

use costate::{Owner, prelude::*};

use self::{contacts::ContactSums, poses::Poses, readings::Instant};
use crate::{Worlds, forward::Forward};

/// Poses, sensors and observations of a batch of worlds, at the state of the last update.
///
/// The fields have MuJoCo's names and meanings, and hold what `mj_forward` and then
/// `mj_rnePostConstraint` would give. They have derivatives like any others, and are freed on drop.
pub struct Sensors<T: Real> {
    /// The position of each body's frame: `[worlds, bodies]`.
    pub xpos: Field<Vector<T, 3>>,
    /// Its orientation, as `w, x, y, z`: `[worlds, bodies]`.
    pub xquat: Field<Vector<T, 4>>,
    /// The centre of mass of each body: `[worlds, bodies]`.
    pub xipos: Field<Vector<T, 3>>,
    /// The position of each geom: `[worlds, geoms]`.
    pub geom_xpos: Field<Vector<T, 3>>,
    /// Its rotation: `[worlds, geoms]`.
    pub geom_xmat: Field<Matrix<T, 3, 3>>,
    /// The position of each site: `[worlds, sites]`.
    pub site_xpos: Field<Vector<T, 3>>,
    /// Its rotation: `[worlds, sites]`.
    pub site_xmat: Field<Matrix<T, 3, 3>>,
    /// The readings of the model's sensors, each at its `entries`: `[worlds, entries]`.
    pub sensordata: Field<T>,
    /// The inertia of each body, about the centre of mass of its tree and along the world's axes: the
    /// moments `xx, yy, zz, xy, xz, yz`, the mass times the body's own centre, and the mass: `[worlds, bodies]`.
    pub cinert: Field<Vector<T, 10>>,
    /// The angular and then the linear velocity of each body, about that point: `[worlds, bodies]`.
    pub cvel: Field<Vector<T, 6>>,
    /// The torque and then the force on each body, about that point, of contacts, connects, welds,
    /// spatial tendons and `xfrc_applied`: `[worlds, bodies]`.
    pub cfrc_ext: Field<Vector<T, 6>>,
    /// The force of all actuators on each degree of freedom: `[worlds, dofs]`.
    pub qfrc_actuator: Field<T>,
    forward: Arc<Forward<T>>,
    place: Kernel<()>,
    measure: Kernel<()>,
    owner: Owner,
}

impl<T: Real> Sensors<T> {
    /// The fields hold zeros until the first update. An update fails once `worlds` has been dropped.
    pub fn new(worlds: &Worlds<T>) -> Result<Self> {
        let (forward, rt) = (Arc::clone(&worlds.forward), &worlds.owner.rt);
        let (equations, mut owner) = (&forward.equations, Owner::new(rt));
        let (model, batch) = (&equations.model, equations.batch);
        let poses = Poses::new(&mut owner, model, batch)?;
        let place =
            rt.kernel("robot: poses", || batch.for_each(|world| poses.set(equations, world)))?;

        let entries = model.sensors.last().map_or(0, |sensor| sensor.entries.end);
        let per_body = [batch.worlds, model.bodies.len()];
        let sensordata = owner.adopt(rt.field("sensordata", [batch.worlds, entries])?);
        let cinert = owner.adopt(rt.field::<Vector<T, 10>>("cinert", per_body)?);
        let cvel = owner.adopt(rt.field::<Vector<T, 6>>("cvel", per_body)?);
        let cfrc_ext = owner.adopt(rt.field::<Vector<T, 6>>("cfrc_ext", per_body)?);
        let qfrc_actuator =
            owner.adopt(rt.field("qfrc_actuator", [batch.worlds, model.dofs.len()])?);
        let contacts = ContactSums::new(&mut owner, model, batch, poses)?;
        let measure = rt.kernel("robot: sensors", || {
            contacts.sum(&forward);
            batch.for_each(|world| {
                let instant = Instant::new(&forward, &contacts, world);
                world.write(sensordata, &instant.sensordata());
                world.write(qfrc_actuator, &instant.actuation.on_dofs);
                for body in 0..model.bodies.len() {
                    let (inertia, velocity, force) = instant.about_centre_of_tree(body);
                    cinert.set((world.number, body), inertia);
                    cvel.set((world.number, body), velocity.entries());
                    cfrc_ext.set((world.number, body), force.entries());
                }
            });
        })?;

        let Poses { xpos, xquat, xipos, geom_xpos, geom_xmat, site_xpos, site_xmat } = poses;
        Ok(Self {
            xpos,
            xquat,
            xipos,
            geom_xpos,
            geom_xmat,
            site_xpos,
            site_xmat,
            sensordata,
            cinert,
            cvel,
            cfrc_ext,
            qfrc_actuator,
            forward,
            place,
            measure,
            owner,
        })
    }

    /// Queues an update of the positions and orientations alone, which is far cheaper than a step.
    pub fn update_poses(&self) -> Result<()> {
        self.place.launch(())
    }

    /// Queues an update of all fields. It solves for the constraints' forces, so it costs about a step.
    pub fn update(&self) -> Result<()> {
        let Self { forward, owner, .. } = self;
        self.update_poses()?;
        forward.equations.update_weights()?;
        forward.run(&owner.rt, None)?;
        forward.derivative.update_accelerations(forward.qacc)?;
        self.measure.launch(())
    }
}
