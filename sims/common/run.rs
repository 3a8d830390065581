//! A training run: the loop with its progress bar, and the files that it leaves.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use ndarray::arr0;

use super::arrays::{self, Arrays};
use super::checkpoint::{Checkpoint, Iteration};
use super::folder::{ANIMATION, CHECKPOINT, Folder, HISTORY, PLOT, WEIGHTS};
use super::picture::{self, Animation, Bounds, Point, Shape};
use super::plot;
use super::report::figure;
use super::trainer::Trainer;

/// The most work that a crash or a power cut can undo, beside the iteration under way.
const SAVE_EVERY: Duration = Duration::from_secs(5);
const FRAMES: usize = 60;
/// How much of a loss may change from one machine to another.
const ROUNDING: f32 = 1e-3;

pub struct Run {
    pub trainer: Trainer,
    /// Of several ranks, only the first has one.
    pub folder: Option<Folder>,
    pub state: Checkpoint,
    /// The scene reads the trajectory in the folder, so that is data and not an old result.
    pub reads_export: bool,
}

impl Run {
    /// Trains until the history has `iterations` rows, no step lowers the loss, or `stop` is set.
    /// Whatever ends it, the iterations that were finished are saved.
    pub fn train(&mut self, iterations: usize, stop: &AtomicBool) -> Result<()> {
        let done = self.state.history.len();
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len}  {msg}  {eta} left")?;
        let bar = ProgressBar::new(iterations as u64).with_style(style).with_position(done as u64);
        if self.folder.is_none() {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        bar.reset_eta();
        bar.tick();

        let comparable = self.state.losses().skip(self.trainer.first_comparable(done));
        let mut best = comparable.fold(f32::INFINITY, f32::min);
        let mut save_at = Instant::now();
        let mut outcome = Ok(());
        for number in done + 1..=iterations {
            let best_before = best;
            match self.iterate(&mut best, stop) {
                Ok(Some(loss)) => {
                    let [loss, best] = [loss, best].map(|loss| figure(loss.into()));
                    bar.set_message(format!("loss {loss}, best {best}"));
                }
                Ok(None) => break,
                Err(error) => {
                    outcome = Err(error).with_context(|| format!("in iteration {number}"));
                    break;
                }
            }
            bar.inc(1);
            if number == done + 1 {
                self.remove_export()?;
            }
            // When a rank is killed, the launcher gives the others no time to save.
            let is_at_risk = best < best_before && self.trainer.ranks.count() > 1;
            if Instant::now() >= save_at || is_at_risk {
                self.save()?;
                save_at = Instant::now() + SAVE_EVERY;
            }
        }
        bar.finish_and_clear();
        // With no iteration, an export here is that of the run which this one replaces.
        if outcome.is_ok() && self.state.history.is_empty() {
            self.remove_export()?;
        }
        // A scene that fails at once leaves nothing in the way of the corrected one.
        if outcome.is_ok() || !self.state.history.is_empty() {
            self.save()?;
        }
        outcome
    }

    fn iterate(&mut self, best: &mut f32, stop: &AtomicBool) -> Result<Option<f32>> {
        let mut votes = arr0(f32::from(stop.load(Ordering::Relaxed)));
        self.trainer.ranks.sum(&mut votes)?;
        if votes[()] > 0.0 {
            stop.store(true, Ordering::Relaxed);
            return Ok(None);
        }
        let (start, done) = (Instant::now(), self.state.history.len());
        let Some((loss, tried)) = self.trainer.iterate(done, self.state.seed)? else {
            return Ok(None);
        };
        (self.state.next, self.state.optimiser) =
            (self.trainer.weights()?, self.trainer.stepper.memory()?);
        let replaces_best =
            self.trainer.first_comparable(done) == done || self.trainer.stepper.is_constrained();
        if loss < *best || replaces_best {
            (*best, self.state.best) = (loss, tried);
        }
        self.state.history.push(Iteration { loss, seconds: start.elapsed().as_secs_f64() });
        Ok(Some(loss))
    }

    /// Removes an export of earlier weights, unless the scene reads it.
    fn remove_export(&self) -> Result<()> {
        let folder = self.folder.as_ref().filter(|_| !self.reads_export);
        folder.map_or(Ok(()), Folder::remove_export)
    }

    /// The checkpoint goes first: the other files can be made again from it.
    fn save(&self) -> Result<()> {
        let Self { folder: Some(folder), state, .. } = self else { return Ok(()) };
        folder.replace(CHECKPOINT, state.to_npz()?)?;
        folder.replace(WEIGHTS, arrays::npz(|file| arrays::write(file, "", &state.best))?)?;
        folder.replace(HISTORY, state.history_csv()?)?;
        let comparable = self.trainer.first_comparable(state.history.len().saturating_sub(1));
        folder.replace(PLOT, plot::losses(state.losses(), comparable)?)
    }

    /// The weights that the run started from, if they are known and are not still the best.
    pub fn start(&self) -> Result<Option<Arrays>> {
        let start = match (&self.state.start, self.state.history.first()) {
            (None, Some(first)) => {
                // A checkpoint without them started from the seed's weights, if those give its loss.
                let drawn = self.trainer.untrained(self.state.seed);
                let mut loss = arr0(self.trainer.play(&drawn, |_| Ok(())).unwrap_or(f32::NAN));
                self.trainer.ranks.sum(&mut loss)?;
                ((loss[()] - first.loss).abs() <= ROUNDING * first.loss.abs()).then_some(drawn)
            }
            (start, _) => start.clone(),
        };
        Ok(start.filter(|start| *start != self.state.best))
    }

    /// Makes the pictures, and gives the losses of the starting weights and of the best.
    pub fn review(&self, start: Option<&Arrays>) -> Result<[f32; 2]> {
        let Self { trainer, state, .. } = self;
        let Some(dataset) = trainer.simulation.dataset() else {
            let after = self.film(start)?;
            // An algorithm of the simulation's own has changed the weights by its first loss.
            let before = match start {
                Some(start) if trainer.stepper.is_own() => trainer.measure(start)?,
                None if trainer.stepper.is_own() => after,
                _ => state.losses().next().unwrap_or(after),
            };
            return Ok([before, after]);
        };
        // The losses in the history may be of other phases and samples, so both are measured on one.
        let last = state.history.len().checked_sub(1);
        dataset.select(trainer.phase_of(last.unwrap_or(usize::MAX)), 0, state.seed);
        self.film(start)?;
        let after = trainer.measure(&state.best)?;
        Ok([start.map_or(Ok(after), |start| trainer.measure(start))?, after])
    }

    /// Films the starting weights, the best and any true ones, and gives the loss of the best.
    fn film(&self, start: Option<&Arrays>) -> Result<f32> {
        let (best, truth) = (&self.state.best, self.trainer.truth());
        let takes = [("before", start), ("after", Some(best)), ("truth", truth.as_ref())];
        let takes = takes.into_iter().filter_map(|(label, weights)| Some((label, weights?)));

        // The camera must know where the robots go, and a second rollout is cheaper than keeping
        // every particle of every frame.
        let (mut bounds, mut best_loss) = (Bounds::EMPTY, arr0(0.0));
        for (_, weights) in takes.clone() {
            let loss = self.frames(weights, |_, shapes, focus| bounds.include(&shapes, focus))?;
            if weights == best {
                best_loss[()] = loss;
            }
        }
        self.trainer.ranks.sum(&mut best_loss)?;
        if let Some(folder) = &self.folder {
            let mut animation = Animation::new(self.trainer.simulation.stage(), bounds);
            let mut figures = BTreeMap::<_, Vec<_>>::new();
            for (label, weights) in takes {
                self.frames(weights, |frame, shapes, focus| {
                    animation.draw(frame, label, shapes, focus)
                })?;
                for (file, row) in self.trainer.simulation.figures(&self.trainer.rt)? {
                    figures.entry(file).or_default().push((label, row));
                }
                if weights == best {
                    let files = self.trainer.simulation.files()?;
                    files
                        .into_iter()
                        .try_for_each(|(name, contents)| folder.replace(name, contents))?;
                }
            }
            for (file, rows) in figures {
                folder.replace(file, picture::png(&rows)?)?;
            }
            folder.replace(ANIMATION, animation.to_gif()?)?;
        }
        Ok(best_loss[()])
    }

    fn frames(
        &self,
        weights: &Arrays,
        mut show: impl FnMut(usize, Vec<Shape>, Point),
    ) -> Result<f32> {
        let Trainer { rt, simulation, .. } = &self.trainer;
        let last = simulation.filmed_steps();
        let stride = last.div_ceil(FRAMES).max(1);
        self.trainer.play(weights, |step| {
            if (step < last && step % stride == 0) || step == last {
                show(step.div_ceil(stride), simulation.shapes(rt)?, simulation.focus(rt)?);
            }
            Ok(())
        })
    }
}
