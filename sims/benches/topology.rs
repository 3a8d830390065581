//! Optimises a design, and then times its compliance and gradient:
//! `cargo bench --bench topology -- 60x20 480x160 160x80x80`.
//!
//! Two numbers are the cells of the half MBB beam, and three those of a cantilever.
//! `benches/peers/topology_with_scipy.py` times SciPy on a beam's saved design.

use std::{path::PathBuf, time::Instant};

use anyhow::{Result, bail};
use clap::Parser;
use costate::optim::{MovingAsymptotes, Objective};
use costate::prelude::{Device, Runtime};
use costate_sims::common::{Parameter, Scene, Source};
use costate_sims::topology::{DesignProblem, Structure};

#[derive(Parser)]
struct Options {
    sizes: Vec<String>,
    #[arg(long, default_value = "best")]
    device: Device,
    #[arg(long, default_value_t = 60)]
    iterations: usize,
    /// The filter's radius, in cells.
    #[arg(long, default_value_t = 1.5)]
    radius: f64,
    /// A folder for the designs, as `SIZE.npy`.
    #[arg(long)]
    save: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn problem(size: &str, radius: f64) -> Result<DesignProblem> {
    let cells = size.split('x').map(str::parse).collect::<Result<Vec<usize>, _>>()?;
    let rest = match cells[..] {
        [x, y] => format!(
            "design = {{ volume = 0.5, filter_radius = {radius} }}
             supports = [{{ from = [0, 0], to = [0, {y}], axes = 'x' }}, {{ from = [{x}, 0], axes = 'y' }}]
             loads = [{{ from = [0, {y}], force = [0, -1] }}]"
        ),
        [x, y, z] => format!(
            "design = {{ volume = 0.3, filter_radius = {radius} }}
             supports = [{{ from = [0, 0, 0], to = [0, {y}, {z}] }}]
             loads = [{{ from = [{x}, 0, 0], to = [{x}, 0, {z}], force = [0, -1, 0] }}]"
        ),
        _ => bail!("a size has two or three numbers"),
    };
    let text = format!(
        "domain.cells = {cells:?}\nmaterial = {{ young_modulus = 1, poisson_ratio = 0.3 }}\n{rest}"
    );
    Ok(DesignProblem::parse(&Source::new::<DesignProblem>(size, &text, ".".as_ref()))?.0)
}

fn seconds(work: impl FnOnce() -> costate::Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

fn measure<const D: usize>(options: &Options, size: &str) -> Result<()> {
    let rt = Runtime::new(options.device)?;
    let part = Structure::<f32, D>::new(&rt, &problem(size, options.radius)?)?;
    let (design, compliance) = (part.design.field, part.compliance);
    rt.write(design, &Parameter::draw(std::slice::from_ref(&part.design), 0)[0])?;
    let objective = Objective::new(&rt, &[&design], compliance, || part.analyse(&rt))?;
    let mut optimiser = MovingAsymptotes::new(objective, part.excess);
    optimiser.bound(&design, 0.0..=1.0)?;
    let first = seconds(|| optimiser.step().map(drop))?;
    let later = (1..options.iterations).map(|_| seconds(|| optimiser.step().map(drop)));
    let later = later.collect::<Result<Vec<_>>>()?;
    let (mean, slowest) =
        (later.iter().sum::<f64>() / later.len() as f64, later.iter().fold(0.0, |a, &b| b.max(a)));
    println!(
        "{size}: a step of the design takes {mean:.3} s, at most {slowest:.3} s; the first {first:.1} s"
    );

    let (mut best, mut norm) = (f64::INFINITY, 0.0);
    for _ in 0..3 {
        best = best.min(seconds(|| {
            let gradient = rt.record(&[&design], || part.analyse(&rt))?.gradient(compliance)?;
            gradient.read(design).map(|slopes| norm = slopes.pow2().sum().sqrt())
        })?);
    }
    part.analyse(&rt)?;
    let (loss, iterations) = (rt.get(compliance, ())?, part.solver.iterations());
    println!("{size}: {best:.3} s, compliance {loss}, gradient {norm}, {iterations} iterations");
    if let Some(folder) = &options.save {
        ndarray_npy::write_npy(folder.join(format!("{size}.npy")), &rt.read(design)?)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let options = Options::parse();
    options.sizes.iter().try_for_each(|size| match size.matches('x').count() {
        1 => measure::<2>(&options, size),
        _ => measure::<3>(&options, size),
    })
}
