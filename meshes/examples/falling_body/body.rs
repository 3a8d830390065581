//! A neo-Hookean body under implicit Euler. Each step minimises the sum of its strain energy, its inertia
//! and a penalty for entering the ground (Martin et al., 2011). The units are SI.

use costate::physics::{Lame, Material, SignedDistance};
use costate::prelude::*;
use costate::solve::{Assembly, Solver, Term};
use costate_meshes::{FunctionSpace, Mesh, Sample};

const DT: f64 = 0.01;
const DENSITY: f64 = 1000.0;
const POISSON: f64 = 0.4;
const GRAVITY: [f64; 3] = [0.0, -9.8, 0.0];
/// The ground's push on a unit of mass, over the square of its depth.
const PENALTY: f64 = 1e8;

pub struct Body {
    pub space: FunctionSpace<f32, 3>,
    /// The logarithm of Young's modulus.
    pub log_stiffness: Field<f32>,
    pub displacement: Field<Vec3>,
    /// Returns to the start, with the given velocity.
    pub reset: Kernel<Vec3>,
    predict: Kernel,
    energy: Assembly<Vec3>,
    solver: Solver<Vec3>,
}

impl Body {
    pub fn new(
        rt: &Runtime,
        mesh: &Mesh,
        ground: impl Fn(Vec3) -> SignedDistance<f32, 3>,
    ) -> Result<Self> {
        let space = FunctionSpace::<f32, 3>::new(rt, mesh, 1)?;
        let (cells, rest) = (space.region_with_quadrature(mesh, 0)?, space.positions());
        let (u, previous) =
            (space.field::<Vec3>("displacement")?, space.field::<Vec3>("previous")?);
        let (free_flight, normal) =
            (space.field::<Vec3>("free flight")?, space.field::<Vec3>("normal")?);
        let (mass, height) = (space.field::<f32>("mass")?, space.field::<f32>("height")?);
        let log_stiffness = rt.field::<f32>("log stiffness", [])?;

        let weigh = rt.kernel("weigh", || {
            cells.for_each_point(|at| {
                at.shape_functions()
                    .for_each(|(node, shape)| mass.add(node, DENSITY * at.weight * shape.value));
            });
        })?;
        weigh.launch(())?;
        let reset = rt.kernel("reset", |velocity: Vec3| {
            parallel_over(u, |node| {
                u.set(node, Vec3::zero());
                previous.set(node, -DT * velocity);
            });
        })?;
        // For one step, the ground under a node is the plane that touches it at the closest point.
        let predict = rt.kernel("predict", || {
            parallel_over(u, |node| {
                let (now, below) = (u.at(node), ground(rest.at(node) + u.at(node)));
                normal.set(node, below.normal);
                height.set(node, below.distance - below.normal.dot(now));
                free_flight
                    .set(node, 2.0 * now - previous.at(node) + DT * DT * vector::<f32, 3>(GRAVITY));
                previous.set(node, now);
            });
        })?;

        let strain = cells.energy(|_, u: Sample<Vec3, 3>| {
            let lame = Lame::from_young(log_stiffness.at(()).exp(), POISSON);
            Material::NeoHookean(lame).energy(Mat3::identity() + u.gradient)
        });
        let inertia_and_contact = Term::nodal_energy(|node, u: Vec3| {
            let depth = (-height.at(node) - normal.at(node).dot(u)).clamp(0.0, f32::INFINITY);
            let lag = (u - free_flight.at(node)) / DT;
            mass.at(node) * (0.5 * lag.norm_squared() + PENALTY / 3.0 * depth.powi(3))
        });
        let energy = Assembly::new(rt, "body", space.nodes().len(), [strain, inertia_and_contact])?;
        let mut solver = Solver::conjugate_gradients(rt, u)?;
        solver.set_rigid_modes(rest)?;
        solver.tolerance = 1e-4;
        Ok(Self { space, log_stiffness, displacement: u, reset, predict, energy, solver })
    }

    pub fn advance(&self) -> Result<()> {
        self.predict.launch(())?;
        self.solver.minimise(&self.energy, self.displacement)
    }
}
