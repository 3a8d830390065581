//! Takes one step of a model from many states, and differentiates it.
//!
//! `IN.npz` has the arrays `qpos`, `qvel`, `act`, `ctrl` and `weights`, of `f64`, with a row for each world.
//! `OUT.npz` gets the next `qpos`, `qvel` and `act`. It also gets `by_qpos`, `by_qvel` and `by_ctrl`:
//! the gradient of the sum of `weights` times the next `qvel`.

use std::{error::Error, fs::File, path::PathBuf, process::ExitCode};

use clap::Parser;
use costate::{Device, Runtime, Seed, ndarray::Array2};
use costate_robots::{Model, Sensors, Worlds};
use ndarray_npy::{NpzReader, NpzWriter};

/// Takes one step of a model from many states, and differentiates it.
#[derive(Parser)]
struct Options {
    model: PathBuf,
    input: PathBuf,
    output: PathBuf,
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// Also writes `sensordata`, as it is before the step.
    #[arg(long)]
    sensors: bool,
}

fn run(options: Options) -> Result<(), Box<dyn Error>> {
    let model = Model::load(&options.model)?;
    let mut input = NpzReader::new(File::open(&options.input)?)?;
    let weights: Array2<f64> = input.by_name("weights")?;

    let rt = Runtime::new(options.device)?;
    let worlds = Worlds::<f64>::new(&rt, &model, weights.nrows())?;
    let Worlds { qpos, qvel, act, ctrl, .. } = worlds;
    for (name, field) in [("qpos", qpos), ("qvel", qvel), ("act", act), ("ctrl", ctrl)] {
        let values: Array2<f64> = input.by_name(name)?;
        rt.write(field, &values)?;
    }
    let mut output = NpzWriter::new(File::create(&options.output)?);
    if options.sensors && !model.sensors().is_empty() {
        let sensors = Sensors::new(&worlds)?;
        sensors.update()?;
        output.add_array("sensordata", &rt.read(sensors.sensordata)?)?;
    }
    let tape = rt.record(&[&qpos, &qvel, &ctrl], || worlds.step())?;
    let gradient = tape.vjp(&Seed::new(qvel, &weights))?;

    for (name, field) in [("qpos", qpos), ("qvel", qvel), ("act", act)] {
        output.add_array(name, &rt.read(field)?)?;
    }
    for (name, field) in [("by_qpos", qpos), ("by_qvel", qvel), ("by_ctrl", ctrl)] {
        output.add_array(name, &gradient.read(field)?)?;
    }
    output.finish()?;
    Ok(())
}

fn main() -> ExitCode {
    let result = run(Options::parse()).inspect_err(|error| eprintln!("{error}"));
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
