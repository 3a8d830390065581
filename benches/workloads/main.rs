//! Times one evaluation of a loss and its gradient, and prints a line of JSON.

mod cases;

use std::{path::PathBuf, process::ExitCode, time::Instant};

use bytesize::ByteSize;
use cases::{
    everyday::{self, Program},
    simulation,
    workload::Workload,
};
use clap::{Parser, ValueEnum};
use costate::prelude::*;

#[derive(Clone, Copy, ValueEnum)]
enum Precision {
    F32,
    F64,
}

/// Times one evaluation of a loss and its gradient.
#[derive(Parser)]
struct Options {
    /// NAME or NAME:SIZE. The simulations are mpm2d, mpm3d, mpm3d-sparse, cloth, robot and wave; with
    /// -tiny, or all but mpm2d with -large. The programs in cases/everyday need a size
    #[arg(default_values = ["mpm2d", "mpm3d", "cloth", "robot", "wave"])]
    cases: Vec<String>,
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// Of a simulation
    #[arg(long, value_enum, default_value = "f32")]
    precision: Precision,
    /// The most timed runs, after the first
    #[arg(long, default_value_t = 15)]
    runs: usize,
    /// No timed run starts after the others have taken this long
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// In place of a simulation's own
    #[arg(long)]
    steps: Option<usize>,
    /// For the tape, as in 64MiB
    #[arg(long)]
    memory_budget: Option<ByteSize>,
    /// Use the disk cache of compiled kernels, so that the first run is not a cold start
    #[arg(long)]
    cached: bool,
    /// Print the time of each kernel in one more run, and what the tape stored
    #[arg(long)]
    profile: bool,
    /// Print how far the gradient is from forward mode, along one direction
    #[arg(long)]
    check: bool,
    /// Write the IR and the generated code of every task to this file
    #[arg(long)]
    dump: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if !options.cached {
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var("COSTATE_CACHE", "") };
    }
    // `cargo test --all-targets` runs this without `--bench`, only to see that it starts.
    let mut cases = options.cases.iter().filter(|_| options.bench || std::env::args().len() > 1);
    let outcome = cases.try_for_each(|case| run_case(case, &options));
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn run_case(case: &str, options: &Options) -> Outcome {
    let (name, size) = case.split_once(':').map_or((case, None), |(name, size)| (name, Some(size)));
    let size = match size.map(str::parse::<usize>) {
        None => None,
        Some(Ok(size @ 1..)) => Some(size),
        Some(_) => return Err(format!("the size in `{case}` must be a positive number").into()),
    };
    let steps = options.steps;
    match (everyday::program(name), size, options.precision) {
        (Some(_), None, _) => Err(format!("`{name}` needs a size, as in `{name}:64`").into()),
        (Some(Program::F32(build)), Some(size), _) => run(case, options, |rt| build(rt, size)),
        (Some(Program::F64(build)), Some(size), _) => run(case, options, |rt| build(rt, size)),
        (None, _, Precision::F32) => {
            run::<f32>(case, options, |rt| simulation(rt, name, size, steps))
        }
        (None, _, Precision::F64) => {
            run::<f64>(case, options, |rt| simulation(rt, name, size, steps))
        }
    }
}

fn run<T: Real>(
    case: &str,
    options: &Options,
    build: impl FnOnce(&Runtime) -> Result<Workload<T>>,
) -> Outcome {
    let start = Instant::now();
    let rt = Runtime::new(options.device)?;
    rt.set_memory_budget(options.memory_budget.map(|budget| budget.as_u64() as usize));
    let workload = build(&rt)?;
    let mut derivative = workload.evaluate()?;
    let first_seconds = start.elapsed().as_secs_f64();
    let mut seconds = Vec::new();
    while seconds.len() < options.runs && seconds.iter().sum::<f64>() <= options.seconds {
        let start = Instant::now();
        derivative = workload.evaluate()?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    seconds.sort_by(f64::total_cmp);
    let median = (!seconds.is_empty())
        .then(|| (seconds[(seconds.len() - 1) / 2] + seconds[seconds.len() / 2]) / 2.0);
    let summary = workload.summarise(derivative.as_ref())?;
    let line = serde_json::json!({
        "case": case, "device": options.device.to_string(),
        "seconds": median, "first_seconds": first_seconds, "peak_host_mb": peak_megabytes(),
        "loss": summary.loss, "grad_norm": summary.grad_norm, "grad_probe": summary.grad_probe,
    });
    println!("{line}");

    if options.profile {
        eprintln!("{}", rt.profile(|| workload.evaluate().map(drop))?);
        if derivative.is_some() {
            let tape = workload.record()?;
            tape.gradient(workload.loss)?;
            eprintln!("{:?}", tape.stats());
        }
    }
    if options.check && workload.is_gradient() {
        let slope = workload.slope_along_probe()?;
        eprintln!("forward mode: {slope}, off by {:.1e}", (slope / summary.grad_probe - 1.0).abs());
    }
    if let Some(path) = &options.dump {
        let text = |task: &costate::Listing| {
            format!("==== {} {:?}\n{}\n{}\n", task.kernel, task.phase, task.ir, task.code)
        };
        std::fs::write(path, rt.listings()?.iter().map(text).collect::<String>())?;
    }
    Ok(())
}

/// The peak resident memory, where the system tells it.
fn peak_megabytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(kilobytes.parse::<u64>().ok()? / 1024)
}
