//! The command line of every simulation.

use std::io::{Write, stdout};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use costate::Error::RankLeft;
use costate::optim::Ranks;

use super::export::export;
use super::folder::TRAJECTORY;
use super::options::Options;
use super::report::{figure, finding, note};
use super::run::Run;
use super::signals::{self, INTERRUPTED};
use super::start::{follow, lead};
use super::{Observed, Scene, Source};

/// The whole of a simulation's binary.
pub fn main<S: Scene>() -> ExitCode {
    let options = Options::of::<S>();
    // The ranks outlive the message: once one has ended, the launcher may kill the rest.
    let ranks = Ranks::join();
    let stop = Arc::default();
    let Err(error) =
        ranks.clone().map_err(Into::into).and_then(|ranks| execute::<S>(&options, &ranks, &stop))
    else {
        return ExitCode::from(if stop.load(Ordering::Relaxed) { INTERRUPTED } else { 0 });
    };
    match ranks.as_ref().map_or(0, Ranks::rank) {
        0 => note(&format!("error: {error:#}")),
        _ if matches!(error.downcast_ref(), Some(RankLeft { .. })) => {}
        rank => note(&format!("error on rank {rank}: {error:#}")),
    }
    ExitCode::FAILURE
}

fn execute<S: Scene>(options: &Options, ranks: &Ranks, stop: &Arc<AtomicBool>) -> Result<()> {
    let scene = options.scene.as_deref().unwrap_or(Path::new(S::BUNDLED[0].0));
    let mut run = match (ranks.rank(), options.print_scene) {
        (0, true) => return Ok(stdout().write_all(Source::find::<S>(scene)?.text.as_bytes())?),
        (_, true) => return Ok(()),
        (0, false) => lead::<S>(options, ranks, Source::find::<S>(scene)?)?,
        (_, false) => follow::<S>(options, ranks)?,
    };

    signals::watch(stop)?;
    let asked = if options.replay.is_some() { Some(0) } else { options.iterations };
    let wanted = asked.map_or(run.trainer.iterations, |iterations| iterations as usize);
    let done = run.state.history.len();
    if done > 0 && done >= wanted && ranks.rank() == 0 {
        note(&format!("The run has {done} iterations already; ask for more with --iterations."));
    }
    if let Some(dataset) = run.trainer.simulation.dataset() {
        note(&dataset.summary());
    }
    let trained = run.train(wanted, stop);
    // A report takes all ranks, and after a failure they are out of step.
    if trained.is_ok() || (!run.state.history.is_empty() && ranks.count() == 1) {
        let ending = match trained {
            Ok(()) if run.state.history.len() >= wanted => Ending::Other,
            Ok(()) if stop.load(Ordering::Relaxed) => Ending::Stopped { wanted },
            Ok(()) if run.trainer.stepper.is_in_chaos()? => Ending::Chaotic,
            Ok(()) => Ending::Converged,
            Err(_) => Ending::Other,
        };
        trained.and(report(&run, options, ending))
    } else {
        trained
    }
}

/// Why training ended, where the report has something to say about that.
enum Ending {
    Converged,
    Chaotic,
    Stopped { wanted: usize },
    Other,
}

/// Writes the last files, and only then prints, since the terminal may have gone.
fn report(run: &Run, options: &Options, ending: Ending) -> Result<()> {
    let Run { trainer, state, .. } = run;
    if let Some(folder) = run.folder.as_ref().filter(|_| options.export) {
        let observed = trainer.simulation.observed().map_or(1, Observed::every);
        let every = options.every.map_or(observed, |every| every as usize);
        export(trainer, &state.best, every, folder)?;
    }
    let start = run.start()?;
    let [before, after] = run.review(start.as_ref())?;
    let Some(folder) = &run.folder else { return Ok(()) };

    let mut out = stdout();
    for (label, loss) in [("Before:", f64::from(before)), ("After: ", f64::from(after))] {
        writeln!(out, "{label} loss {}, {}", figure(loss), trainer.simulation.describe(loss))?;
    }
    for line in trainer.parameters.iter().filter_map(|p| finding(p, start.as_ref(), &state.best)) {
        writeln!(out, "{line}")?;
    }
    match ending {
        Ending::Converged => writeln!(out, "No step lowers the loss any further.")?,
        Ending::Chaotic => writeln!(
            out,
            "The search has stopped because the gradient is chaotic: it does not predict the loss even \
             2% away, so these values may be far from the best. Use fewer `steps`, or damp the motion."
        )?,
        _ => {}
    }
    if options.export {
        writeln!(out, "The trajectory is in {}", folder.path.join(TRAJECTORY).display())?;
    }
    let (done, folder) = (state.history.len(), folder.path.to_string_lossy());
    writeln!(
        out,
        "Iterations: {done}. The best weights, the history and the pictures are in {folder}"
    )?;
    if let Ending::Stopped { wanted } = ending {
        let folder = shlex::try_quote(&folder)?;
        writeln!(out, "To carry on: --resume --iterations {wanted} --out {folder}")?;
    }
    Ok(())
}
