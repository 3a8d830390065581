//! The command line of every simulation.

use std::io::{Write, stderr, stdout};
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use costate::Error::RankLeft;
use costate::optim::Ranks;

use super::export::export;
use super::folder::TRAJECTORY;
use super::options::Options;
use super::report::{figure, finding};
use super::run::Run;
use super::start::{follow, lead};
use super::{Observed, Scene, Source};

/// What shells report for a process that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

static STOP: AtomicBool = AtomicBool::new(false);

/// The whole of a simulation's binary.
pub fn main<S: Scene>() -> ExitCode {
    let options = Options::of::<S>();
    // The ranks outlive the message: once one has ended, the launcher may kill the rest.
    let ranks = Ranks::join();
    let Err(error) =
        ranks.clone().map_err(Into::into).and_then(|ranks| execute::<S>(&options, &ranks))
    else {
        return ExitCode::from(if STOP.load(Ordering::Relaxed) { INTERRUPTED } else { 0 });
    };
    match ranks.as_ref().map_or(0, Ranks::rank) {
        0 => note(&format!("error: {error:#}")),
        _ if matches!(error.downcast_ref(), Some(RankLeft { .. })) => {}
        rank => note(&format!("error on rank {rank}: {error:#}")),
    }
    ExitCode::FAILURE
}

/// Unlike `eprintln!`, it does not panic when the terminal has gone: the run must still be saved.
fn note(message: &str) {
    writeln!(stderr(), "{message}").ok();
}

fn execute<S: Scene>(options: &Options, ranks: &Ranks) -> Result<()> {
    let scene = options.scene.as_deref().unwrap_or(Path::new(S::BUNDLED[0].0));
    let mut run = match (ranks.rank(), options.print_scene) {
        (0, true) => return Ok(stdout().write_all(Source::find::<S>(scene)?.text.as_bytes())?),
        (_, true) => return Ok(()),
        (0, false) => lead::<S>(options, ranks, Source::find::<S>(scene)?)?,
        (_, false) => follow::<S>(options, ranks)?,
    };

    ctrlc::set_handler(|| {
        if STOP.swap(true, Ordering::Relaxed) {
            std::process::exit(INTERRUPTED.into());
        }
        note("\nStopping after this iteration. Press Ctrl-C again to leave at once.");
    })?;
    let asked = if options.replay.is_some() { Some(0) } else { options.iterations };
    let wanted = asked.map_or(run.trainer.iterations, |iterations| iterations as usize);
    let done = run.state.history.len();
    if done > 0 && done >= wanted && ranks.rank() == 0 {
        note(&format!("The run has {done} iterations already; ask for more with --iterations."));
    }
    let trained = run.train(wanted, &STOP);
    // A report takes all ranks, and after a failure they are out of step.
    if trained.is_ok() || (!run.state.history.is_empty() && ranks.count() == 1) {
        let ran_its_course = trained.is_ok() && !STOP.load(Ordering::Relaxed);
        trained.and(report(&run, options, wanted, ran_its_course))
    } else {
        trained
    }
}

fn report(run: &Run, options: &Options, wanted: usize, ran_its_course: bool) -> Result<()> {
    let Run { trainer, state, .. } = run;
    let (mut out, done) = (stdout(), state.history.len());
    let losses = run.film()?.map(f64::from);
    let Some(folder) = &run.folder else { return Ok(()) };
    for (label, loss) in ["Before:", "After: "].into_iter().zip(losses) {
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
        export(trainer, &state.best, every, folder)?;
        writeln!(out, "The trajectory is in {}", folder.path.join(TRAJECTORY).display())?;
    }
    let folder = folder.path.display();
    writeln!(
        out,
        "Iterations: {done}. The best weights, the history and the pictures are in {folder}"
    )?;
    if done < wanted && STOP.load(Ordering::Relaxed) {
        writeln!(out, "To carry on: --resume --iterations {wanted} --out {folder}")?;
    }
    Ok(())
}
