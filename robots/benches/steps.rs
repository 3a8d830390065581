//! Times rollouts of a model in `f32` with Euler steps, forward and with their gradient, and prints a line
//! of JSON for each. The loss is the sum of the squares of the last `qvel`, and the parameters are all controls.

use std::{path::PathBuf, time::Instant};

use clap::Parser;
use costate::prelude::*;
use costate_robots::{Model, Worlds, model::Integrator};

const STEPS: usize = 64;

/// Times rollouts of a model.
#[derive(Parser)]
struct Options {
    model: PathBuf,
    #[arg(long, value_delimiter = ',', default_value = "64")]
    worlds: Vec<usize>,
    /// The steps that the model falls before the rollouts start
    #[arg(long, default_value_t = 0)]
    fall: usize,
    #[arg(long, default_value = "cpu")]
    device: Device,
    #[arg(long, default_value_t = 7)]
    runs: usize,
    /// Prints the time of each kernel too
    #[arg(long)]
    profile: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn time(options: &Options, model: &Model, count: usize) -> Result<()> {
    let began = Instant::now();
    let rt = Runtime::new(options.device)?;
    let (worlds, actuators) = (Worlds::<f32>::new(&rt, model, count)?, model.actuators().len());
    let controls = rt.field::<f32>("controls", [STEPS, count, actuators])?;
    let loss = rt.field::<f32>("loss", [])?;
    let draw = || parallel_over(controls, |cell| controls.set(cell, 0.6 * random::<f32>() - 0.3));
    rt.kernel("draw", draw)?.launch(())?;
    let control = rt.kernel("control", |step: Expr<i32>| {
        parallel([count, actuators], |[world, k]| {
            worlds.ctrl.set((world, k), controls.at((step, world, k)));
        });
    })?;
    let measure = rt.kernel("measure", || {
        loss.set((), 0.0);
        parallel_over(worlds.qvel, |cell| loss.add((), worlds.qvel.at(cell).squared()));
    })?;
    worlds.advance(options.fall)?;
    let start = rt.save(&[&worlds.qpos, &worlds.qvel, &worlds.act, &worlds.qacc_warmstart])?;

    let rollout = || {
        for step in 0..STEPS {
            control.launch(step)?;
            worlds.step()?;
        }
        measure.launch(())
    };
    let forward = || rollout().and_then(|()| rt.get(loss, ()));
    let gradient = || {
        let slopes = rt.record(&[&controls], rollout)?.gradient(loss)?;
        rt.synchronise().map(|()| slopes)
    };
    let report = |mode: &str, run: &dyn Fn() -> Result<()>| {
        let once = || {
            rt.restore(&start)?;
            let clock = Instant::now();
            run().map(|()| clock.elapsed().as_secs_f64())
        };
        once()?;
        let since_start = began.elapsed().as_secs_f64();
        let mut seconds = (0..options.runs.max(1)).map(|_| once()).collect::<Result<Vec<_>>>()?;
        seconds.sort_by(f64::total_cmp);
        let rate = (count * STEPS) as f64 / seconds[seconds.len() / 2];
        println!(
            r#"{{"worlds": {count}, "mode": "{mode}", "steps_per_second": {rate:.0}, "first_seconds": {since_start:.1}, "loss": {}}}"#,
            rt.get(loss, ())?
        );
        if options.profile {
            println!("{}", rt.profile(|| once().map(drop))?);
        }
        Ok::<(), Error>(())
    };
    // The gradient comes first, so that its first run counts all compilation.
    report("gradient", &|| gradient().map(drop))?;
    report("forward", &|| forward().map(drop))?;

    rt.restore(&start)?;
    let norm = gradient()?.read(controls)?.pow2().sum().sqrt();
    println!(r#"{{"worlds": {count}, "gradient_norm": {norm}}}"#);
    Ok(())
}

fn main() -> Result<()> {
    let options = Options::parse();
    let mut model = Model::load(&options.model)?;
    model.options.integrator = Integrator::Euler;
    options.worlds.iter().try_for_each(|&count| time(&options, &model, count))
}
