//! Times one evaluation of a loss and its gradient, and prints a line of JSON.

mod cases;

use std::{path::PathBuf, process::ExitCode, time::Instant};

use bytesize::ByteSize;
use cases::Workload;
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
    /// mpm2d, mpm3d, mpm3d-sparse, cloth, robot or wave; with -tiny, or all but mpm2d with -large
    #[arg(default_values = ["mpm2d", "mpm3d", "cloth", "robot", "wave"])]
    cases: Vec<String>,
    #[arg(long, default_value = "cpu")]
    device: Device,
    #[arg(long, value_enum, default_value = "f32")]
    precision: Precision,
    /// The timed runs, after the first
    #[arg(long, default_value_t = 5)]
    runs: usize,
    /// In place of the case's own
    #[arg(long)]
    steps: Option<usize>,
    /// The side of the lattice, or the batch, in place of the case's own
    #[arg(long, value_parser = clap::value_parser!(u16).range(3..))]
    size: Option<u16>,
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
    let outcome = cases.try_for_each(|case| match options.precision {
        Precision::F32 => run::<f32>(case, &options),
        Precision::F64 => run::<f64>(case, &options),
    });
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run<T: Real>(case: &str, options: &Options) -> Result<(), Box<dyn std::error::Error>> {
    let start = Instant::now();
    let rt = Runtime::new(options.device)?;
    rt.set_memory_budget(options.memory_budget.map(|budget| budget.as_u64() as usize));
    let workload = Workload::<T>::new(&rt, case, options.size.map(usize::from), options.steps)?;
    let mut gradient = workload.evaluate()?;
    let first_seconds = start.elapsed().as_secs_f64();
    let mut seconds = Vec::new();
    for _ in 0..options.runs {
        let start = Instant::now();
        gradient = workload.evaluate()?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    seconds.sort_by(f64::total_cmp);
    let median = (!seconds.is_empty())
        .then(|| (seconds[(seconds.len() - 1) / 2] + seconds[seconds.len() / 2]) / 2.0);
    let summary = workload.summarise(&gradient)?;
    let line = serde_json::json!({
        "case": case, "device": options.device.to_string(),
        "seconds": median, "first_seconds": first_seconds, "peak_host_mb": peak_megabytes(),
        "loss": summary.loss, "grad_norm": summary.grad_norm, "grad_probe": summary.grad_probe,
    });
    println!("{line}");

    if options.profile {
        eprintln!("{}", rt.profile(|| workload.evaluate().map(drop))?);
        let tape = workload.record()?;
        tape.gradient(workload.loss)?;
        eprintln!("{:?}", tape.stats());
    }
    if options.check {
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
