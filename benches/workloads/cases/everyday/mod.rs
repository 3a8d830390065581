//! Everyday programs, written as a user first would. They measure what the compiler makes of plain
//! code, so they are never tuned. `benches/peers/everyday` has their twins in JAX, and their sizes.

mod grids;
mod learning;
mod particles;
mod pendulums;
mod primitives;
mod rays;
mod reductions;
mod solves;
mod survey;

use costate::prelude::*;

use super::workload::Workload;

/// Builds a workload of a given size.
pub enum Program {
    F32(fn(&Runtime, usize) -> Result<Workload<f32>>),
    F64(fn(&Runtime, usize) -> Result<Workload<f64>>),
}

pub fn program(name: &str) -> Option<Program> {
    Some(Program::F32(match name {
        "attention" => learning::attention,
        "band" => grids::band,
        "cnn" => learning::cnn,
        "contacts" => reductions::contacts,
        "ensemble" => pendulums::ensemble,
        "half" => grids::half,
        "heat" => grids::heat,
        "heat-hvp" => grids::heat_hvp,
        "heat-value" => grids::heat_value,
        "histogram" => reductions::histogram,
        "implicit" => solves::implicit,
        "launches" => pendulums::launches,
        "lbm" => grids::lbm,
        "mlp" => learning::mlp,
        "nbody" => particles::nbody,
        "pic" => particles::pic,
        "poisson" => solves::poisson,
        "rays" => rays::rays,
        "scan" => primitives::scan,
        "shallow" => return Some(Program::F64(grids::shallow)),
        "softmax" => reductions::softmax,
        "sort" => primitives::sort,
        "sph" => particles::sph,
        "spheres" => particles::spheres,
        "survey2d" => survey::survey2d,
        "survey3d" => survey::survey3d,
        "table" => reductions::table,
        "transfer" => primitives::transfer,
        _ => return None,
    }))
}
