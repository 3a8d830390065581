//! What a sweep keeps of a range of actions, and the walks over that range in both directions.

use std::ops::Range;

use super::{
    kept::Kept,
    loops::{KeptPasses, LoopPrograms},
    recipe::Recipes,
    run::{ForwardRun, Stop, run_backward},
};
use crate::{
    compile::Mode,
    engine::{Compensation, Engine, State},
    error::Result,
    plan::{Action, Passes, Piece, RolledPlan},
};

#[derive(Default)]
pub struct Store {
    /// The actions that it has kept.
    pub positions: Range<usize>,
    entries: Vec<Entry>,
    /// For the state after the kept actions.
    recipes: Recipes,
}

enum Entry {
    Action(Option<Kept>),
    /// With the number of its actions.
    Passes(Box<KeptPasses>, usize),
}

impl Store {
    pub fn empty_at(position: usize) -> Self {
        Self { positions: position..position, ..Self::default() }
    }

    /// Runs the actions from its end up to `end`. Unless it `keeps` them, it must be empty, and stays so.
    pub fn run_to(
        &mut self,
        run: &mut ForwardRun,
        end: usize,
        mode: Mode,
        keeps: bool,
    ) -> Result<(), Stop> {
        // No run of passes may be a replay only in part.
        let first_new = run.replayed_below.clamp(self.positions.end, end);
        let ranges = [self.positions.end..first_new, first_new..end];
        for piece in ranges.into_iter().flat_map(|range| run.plan.pieces(range)) {
            let single = match piece {
                Piece::Action(position) => position..position + 1,
                Piece::Passes(mut passes) => {
                    self.repeat(run, &mut passes, mode, keeps)?;
                    passes.positions()
                }
            };
            for position in single {
                let kept = run.advance(position, mode, keeps.then_some(&mut self.recipes))?;
                self.push(keeps.then_some(Entry::Action(kept)), position + 1);
            }
        }
        Ok(())
    }

    /// Runs as many of the `remaining` passes as the engine can repeat.
    fn repeat(
        &mut self,
        run: &mut ForwardRun,
        remaining: &mut Passes,
        mode: Mode,
        keeps: bool,
    ) -> Result<()> {
        let Some(programs) = LoopPrograms::load(remaining.of, run.engine, mode)? else {
            return Ok(());
        };
        let Some(body) = programs.forward_body(remaining.of, keeps) else { return Ok(()) };
        while let Some(count) = body.passes(remaining.numbers.len(), run.engine).next_back() {
            let passes = remaining.take_first(count);
            let (kept, positions) = (programs.run(&body, run, &passes)?, passes.positions());
            self.push(keeps.then(|| Entry::Passes(kept.into(), positions.len())), positions.end);
            let operands = programs.forward().flat_map(|program| &program.operands);
            operands
                .filter(|own| own.footprint.writes)
                .for_each(|own| self.recipes.forget(own.key));
        }
        Ok(())
    }

    fn push(&mut self, entry: Option<Entry>, end: usize) {
        self.positions.end = end;
        match entry {
            Some(entry) => self.entries.push(entry),
            None => self.positions.start = end,
        }
    }

    /// Takes `adjoints` from after its actions to before them. With a `width`, they are those of so many seeds.
    pub fn reverse(
        &self,
        (plan, width): (&RolledPlan, Option<usize>),
        engine: &mut Engine,
        adjoints: &mut State,
        compensation: &mut Compensation,
    ) -> Result<()> {
        let mut end = self.positions.end;
        for entry in self.entries.iter().rev() {
            let (kept, len) = match entry {
                Entry::Action(kept) => {
                    end -= 1;
                    run_backward(
                        &plan.get(end),
                        width,
                        engine,
                        kept.as_ref(),
                        adjoints,
                        compensation,
                    )?;
                    continue;
                }
                Entry::Passes(kept, len) => (kept, len),
            };
            let Some(Piece::Passes(mut remaining)) = plan.pieces(end - len..end).next() else {
                unreachable!("they were kept as passes")
            };
            while let Some(pass) = remaining.numbers.next_back() {
                let (known, among_kept) = (adjoints.count(), remaining.numbers.len());
                for number in (0..remaining.of.body.len()).rev() {
                    let action = remaining.of.action(pass, number);
                    let own = Kept::Launch(kept.launch(among_kept, number));
                    run_backward(&action, width, engine, Some(&own), adjoints, compensation)?;
                }
                if width.is_none() && adjoints.count() == known {
                    kept.repeat_backward(&mut remaining, engine, adjoints, compensation)?;
                }
            }
            end -= len;
        }
        Ok(())
    }
}

/// Runs all actions in forward mode, which keeps nothing.
pub fn run_tangents(run: &mut ForwardRun, mode: Mode) -> Result<(), Stop> {
    let (mut compensation, plan) = (Compensation::default(), run.plan);
    let advance = |run: &mut ForwardRun, compensation: &mut Compensation, position| {
        let action = plan.get(position);
        if let Action::Launch(step, _) = &*action {
            let programs = step.load_sweep(run.engine, mode)?;
            compensation.prepare(run.engine, run.state, &programs.forward)?;
        } else if let Some(storage) = action.handled_by_host() {
            compensation.finish_storage(run.engine, run.state, storage)?;
        }
        run.advance(position, mode, None).map(drop)
    };
    for piece in plan.pieces(0..plan.len()) {
        let mut remaining = match piece {
            Piece::Action(position) => {
                advance(run, &mut compensation, position)?;
                continue;
            }
            Piece::Passes(passes) => passes,
        };
        let programs = LoopPrograms::load(remaining.of, run.engine, mode)?;
        let body =
            programs.as_ref().and_then(|programs| programs.forward_body(remaining.of, false));
        while !remaining.numbers.is_empty() {
            for position in remaining.take_first(1).positions() {
                advance(run, &mut compensation, position)?;
            }
            if let Some((programs, body)) = programs.as_ref().zip(body.as_ref())
                && let Some(count) = compensation
                    .skip(programs.forward(), body.passes(remaining.numbers.len(), run.engine))
            {
                programs.run(body, run, &remaining.take_first(count))?;
            }
        }
    }
    Ok(compensation.finish(run.engine, run.state)?)
}
