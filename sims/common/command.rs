//! The command line of every simulation.

use std::io::{Write, stderr, stdout};
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser, value_parser};
use costate::{Device, Runtime};

use super::arrays::{self, Arrays};
use super::checkpoint::Checkpoint;
use super::export::export;
use super::folder::{CHECKPOINT, Folder, TRAJECTORY};
use super::report::{figure, finding};
use super::run::Run;
use super::trainer::Trainer;
use super::{Observed, Scene, Source};

/// What shells report for a process that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

static STOP: AtomicBool = AtomicBool::new(false);

#[derive(Parser)]
#[command(version)]
struct Options {
    scene: Option<PathBuf>,
    /// How many iterations the run should have in all; 0 only replays the weights [default: the
    /// scene's, or 100]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=1_000_000))]
    iterations: Option<u32>,
    /// Seeds the untrained weights [default: 0]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Train one controller on N perturbed copies of the robot at once [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=65_536))]
    batch: Option<u64>,
    /// Where to run: best, cpu, cpu:THREADS, cuda, vulkan or interpreter
    #[arg(long, value_name = "D", default_value = "best")]
    device: Device,
    /// The folder for the results [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Start from the weights in this .npz file
    #[arg(long, value_name = "FILE", conflicts_with = "resume")]
    weights: Option<PathBuf>,
    /// Run the weights in this .npz file, with no training
    #[arg(long, value_name = "FILE", conflicts_with_all = ["resume", "weights", "iterations"])]
    replay: Option<PathBuf>,
    /// Also write the best weights' rollout as trajectory.npy, and in 3D for ParaView
    #[arg(long)]
    export: bool,
    /// Export a frame every N steps [default: as the scene's observations, or 1]
    #[arg(long, value_name = "N", requires = "export", value_parser = value_parser!(u32).range(1..))]
    every: Option<u32>,
    /// Carry on with the run in DIR, or else the scene's last one under runs/
    #[arg(long)]
    resume: bool,
    /// Replace an earlier run in DIR
    #[arg(long, requires = "out", conflicts_with = "resume")]
    overwrite: bool,
    /// Print the scene's TOML, to start your own from, and do nothing else
    #[arg(long)]
    print_scene: bool,
}

/// The whole of a simulation's binary.
pub fn main<S: Scene>() -> ExitCode {
    let names: Vec<_> = S::BUNDLED.iter().map(|&(name, _)| name).collect();
    let help = format!("A TOML file, or one of {} [default: {}]", names.join(", "), names[0]);
    let command = Options::command().name(S::NAME).about(S::ABOUT);
    let command = command.mut_arg("batch", |batch| batch.hide(!S::BATCHES));
    let matches = command.mut_arg("scene", |scene| scene.help(help)).get_matches();
    let options = Options::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match execute::<S>(&options) {
        Ok(()) if STOP.load(Ordering::Relaxed) => ExitCode::from(INTERRUPTED),
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            note(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Unlike `eprintln!`, it does not panic when the terminal has gone: the run must still be saved.
fn note(message: &str) {
    writeln!(stderr(), "{message}").ok();
}

fn execute<S: Scene>(options: &Options) -> Result<()> {
    let default = Path::new(S::BUNDLED[0].0);
    let source = Source::find::<S>(options.scene.as_deref().unwrap_or(default))?;
    if options.print_scene {
        return Ok(stdout().write_all(source.text.as_bytes())?);
    }
    let mut run =
        if options.resume { resume::<S>(options, source)? } else { begin::<S>(options, source)? };

    ctrlc::set_handler(|| {
        if STOP.swap(true, Ordering::Relaxed) {
            std::process::exit(INTERRUPTED.into());
        }
        note("\nStopping after this iteration. Press Ctrl-C again to leave at once.");
    })?;
    let asked = if options.replay.is_some() { Some(0) } else { options.iterations };
    let wanted = asked.map_or(run.trainer.iterations, |iterations| iterations as usize);
    let done = run.state.history.len();
    if done > 0 && done >= wanted {
        note(&format!("The run has {done} iterations already; ask for more with --iterations."));
    }
    let trained = run.train(wanted, &STOP);
    if trained.is_ok() || !run.state.history.is_empty() {
        let ran_its_course = trained.is_ok() && !STOP.load(Ordering::Relaxed);
        trained.and(report(&run, options, wanted, ran_its_course))
    } else {
        trained
    }
}

fn report(run: &Run, options: &Options, wanted: usize, ran_its_course: bool) -> Result<()> {
    let Run { trainer, state, .. } = run;
    let (mut out, done) = (stdout(), state.history.len());
    for (label, loss) in ["Before:", "After: "].into_iter().zip(run.film()?.map(f64::from)) {
        writeln!(out, "{label} loss {}, {}", figure(loss), trainer.simulation.describe(loss))?;
    }
    let untrained = trainer.untrained(state.seed);
    for line in trainer.parameters.iter().filter_map(|p| finding(p, &untrained, &state.best)) {
        writeln!(out, "{line}")?;
    }
    if done < wanted && ran_its_course {
        writeln!(out, "No step lowers the loss any further.")?;
    }
    if options.export {
        let observed = trainer.simulation.observed().map_or(1, Observed::every);
        let every = options.every.map_or(observed, |every| every as usize);
        export(trainer, &state.best, every, &run.folder)?;
        writeln!(out, "The trajectory is in {}", run.folder.path.join(TRAJECTORY).display())?;
    }
    let folder = run.folder.path.display();
    writeln!(
        out,
        "Iterations: {done}. The best weights, the history and the pictures are in {folder}"
    )?;
    if done < wanted && STOP.load(Ordering::Relaxed) {
        writeln!(out, "To carry on: --resume --iterations {wanted} --out {folder}")?;
    }
    Ok(())
}

fn trainer<S: Scene>(options: &Options, source: &Source, batch: u64) -> Result<Trainer> {
    ensure!(batch == 1 || S::BATCHES, "{} trains one copy at a time: leave out --batch", S::NAME);
    let (scene, training) = S::parse(source)?;
    let rt = Runtime::new(options.device)?;
    let simulation = scene.build(&rt, batch as usize)?;
    Trainer::new(rt, simulation, training)
}

fn begin<S: Scene>(options: &Options, source: Source) -> Result<Run> {
    let (seed, batch) = (options.seed.unwrap_or(0), options.batch.unwrap_or(1));
    let trainer = trainer::<S>(options, &source, batch)?;
    match options.weights.as_ref().or(options.replay.as_ref()) {
        Some(path) => (arrays::open(path).and_then(|mut file| arrays::read(&mut file, "")))
            .and_then(|weights| trainer.set_weights(&weights))
            .with_context(|| format!("cannot use the weights in {}", path.display()))?,
        None => trainer.set_weights(&trainer.untrained(seed))?,
    }
    let folder = match &options.out {
        Some(path) if options.overwrite => Folder::claim(path)?,
        Some(path) => Folder::claim_unused(path)?,
        None => Folder::claim_next(&source.stem())?,
    };
    let (best, next) = (trainer.weights()?, trainer.weights()?);
    let (history, optimiser) = (Vec::new(), Arrays::new());
    let state = Checkpoint {
        folder: path::absolute(source.folder.join("."))?,
        checksums: source.checksums.into_inner(),
        scene: source.text,
        seed,
        batch,
        history,
        best,
        next,
        optimiser,
    };
    Ok(Run { trainer, folder, state })
}

fn resume<S: Scene>(options: &Options, given: Source) -> Result<Run> {
    let path = options.out.clone().unwrap_or_else(|| Folder::last(&given.stem()));
    let file = path.join(CHECKPOINT);
    ensure!(file.exists(), "there is no run to resume: {} does not exist", file.display());
    let folder = Folder::claim(&path)?;
    let mut state = Checkpoint::load(&file)?;

    // A scene that has moved takes its files along.
    if options.scene.is_some() {
        state.folder = path::absolute(given.folder.join("."))?;
    }
    let name = format!("the scene in {}", file.display());
    let saved = Source::new::<S>(&name, &state.scene, &state.folder);
    let source = if options.scene.is_some() { given } else { saved.clone() };
    ensure!(
        S::parse(&source)?.0 == S::parse(&saved)?.0,
        "{} differs from {} in more than [training], so their losses cannot be compared. \
         Start a new run from the old one's weights with --weights",
        source.name,
        saved.name
    );
    ensure!(
        *source.checksums.borrow() == state.checksums,
        "a file that the scene names has changed since the run in {} began, so their losses cannot \
         be compared. Start a new run from the old one's weights with --weights",
        path.display()
    );
    for (name, given, saved) in
        [("seed", options.seed, state.seed), ("batch", options.batch, state.batch)]
    {
        ensure!(
            given.unwrap_or(saved) == saved,
            "the run in {} has {name} {saved}",
            path.display()
        );
    }

    let mut trainer = trainer::<S>(options, &source, state.batch)?;
    (trainer.set_weights(&state.next).and_then(|()| trainer.stepper.set_memory(&state.optimiser)))
        .with_context(|| format!("cannot resume from {}", file.display()))?;
    state.scene = source.text;
    Ok(Run { trainer, folder, state })
}
