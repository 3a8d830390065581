//! Times the same kernels on different trees, with their gradients, and prints a table.

use std::time::Instant;

use clap::Parser;
use costate::{SNode, prelude::*};

/// Times the same kernels on different trees.
#[derive(Parser)]
struct Options {
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

type Declare = for<'a> fn(SNode<'a>) -> SNode<'a>;
/// Each with its source.
type Trees = &'static [(&'static str, Declare)];
/// Makes fields on the tree, and gives a rollout and what it is differentiated for.
type Case = fn(&Runtime, Declare) -> Result<Rollout>;

struct Rollout {
    parameter: Field<f32>,
    loss: Field<f32>,
    step: Kernel,
}

macro_rules! trees {
    ($($($node:ident $arguments:tt).+),*) => {
        &[$((concat!($(".", stringify!($node $arguments)),+), |root| root$(.$node $arguments)+)),*]
    };
}

const STEPS: usize = 8;
const RUNS: usize = 9;
const PARTICLES: usize = 1 << 18;
const SIDE: usize = 2048;

const CASES: [(&str, Case, Trees); 3] = [
    (
        "matrices",
        matrices,
        trees![
            dense([PARTICLES]),
            dense([PARTICLES]).apart(),
            dense([PARTICLES / 16]).dense([16]).apart()
        ],
    ),
    (
        "columns",
        columns,
        trees![
            dense([SIDE, SIDE]),
            dense([SIDE, SIDE]).order([1, 0]),
            dense([SIDE / 16; 2]).dense([16; 2])
        ],
    ),
    (
        "ring",
        ring,
        trees![
            dense([SIDE, SIDE]),
            bitmasked([SIDE / 16; 2]).dense([16; 2]),
            pointer([SIDE / 16; 2]).dense([16; 2])
        ],
    ),
];

/// Each particle multiplies its matrix by itself.
fn matrices(rt: &Runtime, declare: Declare) -> Result<Rollout> {
    let f = rt.tree(|root| declare(root).place::<Mat3>("f"))?;
    let (parameter, loss) = (rt.field::<f32>("rate", [])?, rt.field::<f32>("loss", [])?);
    rt.fill(f, Mat3::identity())?;
    let step = rt.kernel("square", || {
        parallel_over(f, |p| {
            f.add(p, parameter.at(()) * f.at(p) * f.at(p));
            loss.add((), f.at(p).trace());
        });
    })?;
    Ok(Rollout { parameter, loss, step })
}

/// The last index of the loop runs along the first axis of the field.
fn columns(rt: &Runtime, declare: Declare) -> Result<Rollout> {
    let (parameter, loss) =
        (rt.tree(|root| declare(root).place::<f32>("x"))?, rt.field::<f32>("loss", [])?);
    let step = rt.kernel("columns", || {
        parallel([SIDE, SIDE], |[j, i]| loss.add((), (parameter.at((i, j)) + 1.0).squared()));
    })?;
    Ok(Rollout { parameter, loss, step })
}

/// A circle of points is drawn, and then every active cell decays.
fn ring(rt: &Runtime, declare: Declare) -> Result<Rollout> {
    let ink = rt.tree(|root| declare(root).place::<f32>("ink"))?;
    let (parameter, loss) = (rt.field::<f32>("amount", [])?, rt.field::<f32>("loss", [])?);
    let step = rt.kernel("ring", || {
        parallel(4096, |k| {
            let angle = k.cast::<f32>() * (std::f64::consts::TAU / 4096.0);
            let place = vector([angle.cos(), angle.sin()]).map(|x| (0.5 + 0.4 * x) * SIDE);
            ink.add(place.cast::<i32>(), parameter.at(()));
        });
        parallel_over(ink, |cell| {
            ink.set(cell, ink.at(cell).sin());
            loss.add((), ink.at(cell));
        });
    })?;
    Ok(Rollout { parameter, loss, step })
}

/// The median seconds of a rollout and its gradient, and the bytes of its tape.
fn measure(device: Device, case: Case, declare: Declare) -> Result<(f64, usize)> {
    let rt = Runtime::new(device)?;
    let Rollout { parameter, loss, step } = case(&rt, declare)?;
    let (mut seconds, mut bytes) = (Vec::new(), 0);
    for _ in 0..RUNS {
        let start = Instant::now();
        let tape = rt.record(&[&parameter], || (0..STEPS).try_for_each(|_| step.launch(())))?;
        tape.gradient(loss)?;
        seconds.push(start.elapsed().as_secs_f64());
        bytes = tape.stats().stored_bytes;
    }
    seconds.sort_by(f64::total_cmp);
    Ok((seconds[RUNS / 2], bytes))
}

fn main() -> Result<()> {
    let options = Options::parse();
    // `cargo test --all-targets` runs this without `--bench`, only to see that it starts.
    for (name, case, trees) in CASES.into_iter().filter(|_| options.bench) {
        let mut first = None;
        for &(tree, declare) in trees {
            let (seconds, bytes) = measure(options.device, case, declare)?;
            let (ms, ratio) = (1e3 * seconds, seconds / *first.get_or_insert(seconds));
            println!("{name:9} {ms:7.2} ms {ratio:5.2} {:6.1} MB  root{tree}", bytes as f64 / 1e6);
        }
    }
    Ok(())
}
