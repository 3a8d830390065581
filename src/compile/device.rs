//! The last stage, whose result an emitter translates or the interpreter runs.

use super::pipeline::{Stage, run_passes};
use crate::ir::{self, Task};
#[cfg(any(feature = "cuda", feature = "vulkan"))]
use crate::lower::gpu::{Capabilities, Geometry, ReportSite};
#[cfg(feature = "cpu")]
use crate::{analysis::Sharing, lower::Lanes};

pub fn compile_for_interpreter(mut task: Task) -> Result<Task, ir::Refusal> {
    run_passes(&mut task, Stage::Phases).map(|()| task)
}

#[cfg(feature = "cpu")]
pub struct CpuKernel {
    /// It is serial unless its iterations can run in any order.
    pub task: Task,
    /// By access, in program order.
    pub sharing: Vec<Sharing>,
    pub lanes: Lanes,
}

#[cfg(feature = "cpu")]
pub fn compile_for_cpu(
    mut task: Task,
    vector_bits: usize,
    converts_halves: bool,
) -> Result<CpuKernel, ir::Refusal> {
    let (mut sharing, mut lanes) = Default::default();
    run_passes(&mut task, Stage::Phases)?;
    run_passes(&mut task, Stage::Vectors)?;
    run_passes(&mut task, Stage::Plain { sharing: &mut sharing })?;
    run_passes(&mut task, Stage::Cpu { vector_bits, converts_halves, lanes: &mut lanes })?;
    Ok(CpuKernel { task, sharing, lanes })
}

#[cfg(any(feature = "cuda", feature = "vulkan"))]
pub struct GpuKernel {
    /// What each thread runs.
    pub task: Task,
    pub geometry: Geometry,
    pub sites: Vec<ReportSite>,
    /// By slot.
    pub is_written: Vec<bool>,
}

#[cfg(any(feature = "cuda", feature = "vulkan"))]
pub fn compile_for_gpu(mut task: Task, device: &Capabilities) -> Result<GpuKernel, ir::Refusal> {
    let (mut sharing, mut geometry, mut sites) = Default::default();
    if crate::lower::can_regroup_iterations(&task) {
        let mut streaming = task.clone();
        run_passes(&mut streaming, Stage::Streams)?;
        // Those passes count on iterations that run in any order, and gain nothing unless the new ones do too.
        let is_parallel = |own: &Task| crate::analysis::sharing_of(own).is_some();
        if streaming != task && is_parallel(&task) && is_parallel(&streaming) {
            task = streaming;
        }
    }
    run_passes(&mut task, Stage::Workgroups { device })?;
    run_passes(&mut task, Stage::Phases)?;
    run_passes(&mut task, Stage::Plain { sharing: &mut sharing })?;
    let is_written = Vec::from_iter(crate::analysis::footprints(&task).iter().map(|f| f.writes));
    let stage =
        Stage::Gpu { device, sharing: &sharing, geometry: &mut geometry, sites: &mut sites };
    run_passes(&mut task, stage)?;
    Ok(GpuKernel { task, geometry, sites, is_written })
}
