//! A part of least compliance, for given supports, loads and volume.

mod element;
mod optimiser;
mod physics;
mod pictures;
mod scene;

use std::rc::Rc;

use costate::prelude::*;
use costate_meshes::{CellKind, Mesh};
use ndarray::{Array1, ArrayD, Axis};

use crate::common::picture::{Chart, Shape, Stage};
use crate::common::{
    Algorithm, DESIGN_MESH, DESIGN_PICTURE, Parameter, Scene, Simulation, Source, Training,
};
use optimiser::Designer;
pub use physics::Structure;
pub use scene::DesignProblem;

/// A cell with at least this density belongs to the part.
const SOLID: f64 = 0.5;

impl Scene for DesignProblem {
    const NAME: &str = "topology";
    const ABOUT: &str = "Designs the stiffest part that a volume of material allows";
    const BUNDLED: &[(&str, &str)] = &[
        ("mbb", include_str!("scenes/mbb.toml")),
        ("bridge", include_str!("scenes/bridge.toml")),
        ("cantilever", include_str!("scenes/cantilever.toml")),
    ];

    fn parse(source: &Source) -> anyhow::Result<(Self, Training)> {
        scene::parse(source)
    }

    fn build<T: Real>(&self, rt: &Runtime, _: usize) -> Result<Box<dyn Simulation<T>>> {
        Ok(match self.cells.len() {
            2 => Box::new(Part::<T, 2>::new(rt, self)?),
            _ => Box::new(Part::<T, 3>::new(rt, self)?),
        })
    }
}

struct Part<T: Real, const D: usize> {
    rt: Runtime,
    problem: DesignProblem,
    structure: Structure<T, D>,
}

impl<T: Real, const D: usize> Part<T, D> {
    fn new(rt: &Runtime, problem: &DesignProblem) -> Result<Self> {
        Ok(Self {
            rt: rt.clone(),
            problem: problem.clone(),
            structure: Structure::new(rt, problem)?,
        })
    }

    /// The solid cells with their densities, and their nodes with their displacements.
    fn to_vtk(&self) -> anyhow::Result<Vec<u8>> {
        let (DesignProblem { cells, cell_size, .. }, rt) = (&self.problem, &self.rt);
        let kind = if D == 2 { CellKind::Quadrilateral } else { CellKind::Hexahedron };
        let size = Vec::from_iter(cells.iter().map(|&len| len as f64 * cell_size));
        let density = rt.read(self.structure.density)?.into_flat();
        let solid = Mesh::grid(kind, cells, &size)?.filter(|cell| density[cell] >= SOLID);
        let displacement =
            rt.read(self.structure.displacement)?.select(Axis(0), &solid.used_vertices());
        let density = Array1::from_iter(density.into_iter().filter(|&own| own >= SOLID)).into_dyn();
        Ok(solid
            .compacted()
            .to_vtk(&[("displacement", displacement.view())], &[("density", density.view())])?)
    }
}

impl<T: Real, const D: usize> Simulation<T> for Part<T, D> {
    /// The problem is static, so its start and its end are the same state.
    fn rollout(&self, watch: &mut dyn FnMut(usize) -> Result<()>) -> Result<()> {
        self.structure.analyse(&self.rt)?;
        watch(0)
    }

    fn parameters(&self) -> Vec<Parameter<T>> {
        vec![self.structure.design.clone()]
    }

    fn loss(&self) -> Field<T> {
        self.structure.compliance
    }

    fn steps(&self) -> usize {
        0
    }

    fn time_steps(&self) -> (f64, f64) {
        (0.0, f64::INFINITY)
    }

    fn remedy(&self) -> String {
        "Check the units of the forces and of the modulus".into()
    }

    fn describe(&self, _: f64) -> String {
        format!("the compliance with {:.1}% of the volume", 100.0 * self.problem.volume)
    }

    fn algorithm(self: Rc<Self>, _: Training) -> Result<Option<Box<dyn Algorithm<T>>>> {
        let (Structure { design, excess, .. }, part) = (&self.structure, self.clone());
        let analyse = move || part.structure.analyse(&part.rt);
        let fields = [design.field, self.loss(), *excess];
        Ok(Some(Box::new(Designer::new(&self.rt, fields, self.problem.move_limit, analyse)?)))
    }

    /// The density of each cell.
    fn state(&self, rt: &Runtime) -> Result<ArrayD<T>> {
        Ok(rt.read(self.structure.density)?.mapv(T::of))
    }

    fn stage(&self) -> Stage {
        if D == 2 { Stage::Plan } else { Stage::Solid { ground: 0.0 } }
    }

    fn shapes(&self, rt: &Runtime) -> Result<Vec<Shape>> {
        let (density, size) = (rt.read(self.structure.density)?, self.problem.cell_size);
        Ok(if D == 2 {
            vec![pictures::sheet(&density, size)]
        } else {
            pictures::surface(&density, size, SOLID)
        })
    }

    fn figures(&self, rt: &Runtime) -> Result<Vec<(&'static str, Vec<Chart>)>> {
        Ok(vec![(
            DESIGN_PICTURE,
            pictures::views(&rt.read(self.structure.density)?, self.problem.cell_size),
        )])
    }

    fn files(&self) -> anyhow::Result<Vec<(&'static str, Vec<u8>)>> {
        Ok(vec![(DESIGN_MESH, self.to_vtk()?)])
    }
}
