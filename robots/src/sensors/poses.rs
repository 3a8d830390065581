//! The poses of bodies, geoms and sites in the world.

use costate::{Owner, prelude::*};

use crate::{
    Model,
    batch::{Batch, World},
    forward::Equations,
    kinematics::Kinematics,
    spatial::{Matrix3, Vector3},
};

#[derive(Clone, Copy)]
pub struct Poses<T: Real> {
    pub xpos: Field<Vector3<T>>,
    pub xquat: Field<Vector<T, 4>>,
    pub xipos: Field<Vector3<T>>,
    pub geom_xpos: Field<Vector3<T>>,
    pub geom_xmat: Field<Matrix3<T>>,
    pub site_xpos: Field<Vector3<T>>,
    pub site_xmat: Field<Matrix3<T>>,
}

impl<T: Real> Poses<T> {
    pub fn new(owner: &mut Owner, model: &Model, batch: Batch) -> Result<Self> {
        let rt = owner.rt.clone();
        let [bodies, geoms, sites] = [model.bodies.len(), model.geoms.len(), model.sites.len()]
            .map(|len| [batch.worlds, len]);
        Ok(Self {
            xpos: owner.adopt(rt.field("xpos", bodies)?),
            xquat: owner.adopt(rt.field("xquat", bodies)?),
            xipos: owner.adopt(rt.field("xipos", bodies)?),
            geom_xpos: owner.adopt(rt.field("geom_xpos", geoms)?),
            geom_xmat: owner.adopt(rt.field("geom_xmat", geoms)?),
            site_xpos: owner.adopt(rt.field("site_xpos", sites)?),
            site_xmat: owner.adopt(rt.field("site_xmat", sites)?),
        })
    }

    /// Inside a kernel: sets those of one world.
    pub fn set(&self, equations: &Equations<T>, world: World) {
        let model = &equations.model;
        let qpos = world.read(equations.inputs.qpos, model.qpos0.len());
        let kinematics = Kinematics::new(equations.parameters_of(world), &qpos);
        for (body, frame) in kinematics.frames.iter().enumerate() {
            let at = (world.number, body);
            self.xpos.set(at, frame.origin + frame.pose.position);
            self.xquat.set(at, frame.quaternion.to_vector());
            self.xipos.set(at, frame.origin + kinematics.inertial_frame(body).position);
        }
        for (number, geom) in model.geoms.iter().enumerate() {
            let pose = kinematics.pose(geom.body, &geom.placement);
            self.geom_xpos.set((world.number, number), pose.position);
            self.geom_xmat.set((world.number, number), pose.rotation);
        }
        for (number, site) in model.sites.iter().enumerate() {
            let pose = kinematics.pose(site.body, &site.placement);
            self.site_xpos.set((world.number, number), pose.position);
            self.site_xmat.set((world.number, number), pose.rotation);
        }
    }
}
