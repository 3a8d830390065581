//! Takes many passes of a loop forwards or backwards at once, where the engine can [repeat](LoopBody) them.

use std::{ops::Range, rc::Rc};

use super::{
    kept::{Held, KeptLaunch},
    run::ForwardRun,
};
use crate::{
    compile::Mode,
    engine::{Compensation, Engine, LoopBody, Program, Series, State, Statement},
    error::Result,
    plan::{Action, Loop, Passes, SweepPrograms},
};

/// The programs of a loop's launches.
#[derive(Clone)]
pub struct LoopPrograms(Vec<Rc<SweepPrograms>>);

/// What the adjoints of some passes read.
pub struct KeptPasses {
    programs: LoopPrograms,
    series: Vec<Series>,
    /// By launch: the number of the series for each primal operand of its backward program.
    numbers: Vec<Range<usize>>,
}

impl LoopPrograms {
    /// `None` if the host has a part in the loop.
    pub fn load(of: &Loop, engine: &mut Engine, mode: Mode) -> Result<Option<Self>> {
        let mut all = Vec::new();
        for action in &of.body {
            let Action::Launch(step, _) = action else { return Ok(None) };
            let programs = step.load_sweep(engine, mode)?;
            if programs.growing_log.is_some() || programs.recomputed.is_some() {
                return Ok(None);
            }
            all.push(programs);
        }
        Ok(Some(Self(all)))
    }

    pub fn forward(&self) -> impl Iterator<Item = &Program> + Clone {
        self.0.iter().map(|programs| &programs.forward)
    }

    /// With `keeps`, a pass keeps the primal operands of its backward programs: first those that are no logs.
    pub fn forward_body(&self, of: &Loop, keeps: bool) -> Option<LoopBody<'_>> {
        let mut statements = Vec::new();
        for (number, programs) in self.0.iter().enumerate() {
            let wanted =
                programs.backward.iter().filter(|_| keeps).flat_map(Program::primal_operands);
            let (logs, fields): (Vec<_>, Vec<_>) =
                wanted.partition(|operand| programs.is_log(operand.key.storage));
            statements.extend(fields.into_iter().map(Statement::Keep));
            let (program, arguments) = (&programs.forward, of.columns_of(number));
            statements.push(Statement::Launch { program, arguments, kept: None });
            statements.extend(logs.into_iter().map(Statement::Keep));
        }
        LoopBody::plan(&statements)
    }

    /// Runs a [`forward_body`](Self::forward_body), and gives what it has kept.
    pub fn run(
        &self,
        body: &LoopBody,
        run: &mut ForwardRun,
        passes: &Passes,
    ) -> Result<KeptPasses> {
        let (count, arguments) =
            (passes.numbers.len(), passes.of.arguments(passes.numbers.clone()));
        let is_replay = passes.positions().start < run.replayed_below;
        let mut found =
            body.run(run.engine, run.state, (count, &arguments), &[], is_replay)?.into_iter();
        self.0.iter().flat_map(|programs| &programs.logs).for_each(|&log| run.state.remove(log));
        let (mut series, mut numbers) = (Vec::new(), Vec::new());
        for programs in &self.0 {
            let (first, wanted) =
                (series.len(), programs.backward.iter().flat_map(Program::primal_operands));
            let is_log = wanted.map(|operand| programs.is_log(operand.key.storage));
            series.extend(found.by_ref().take(is_log.clone().filter(|&is_log| !is_log).count()));
            for (position, _) in is_log.enumerate().filter(|&(_, is_log)| is_log) {
                found.next().into_iter().for_each(|log| series.insert(first + position, log));
            }
            numbers.push(first..series.len());
        }
        Ok(KeptPasses { programs: self.clone(), series, numbers })
    }
}

impl KeptPasses {
    /// What one launch has kept in the pass that has this number among these.
    pub fn launch(&self, pass: usize, number: usize) -> KeptLaunch {
        let series = &self.series[self.numbers[number].clone()];
        let held = series.iter().map(|series| Held::Version(series.backwards_from(pass).first()));
        KeptLaunch { programs: self.programs.0[number].clone(), held: held.collect() }
    }

    /// Takes `adjoints` back through as many of the `remaining` passes as are like the one that has just been
    /// taken. That one has made no adjoint nonzero that was not before.
    pub fn repeat_backward(
        &self,
        remaining: &mut Passes,
        engine: &mut Engine,
        adjoints: &mut State,
        compensation: &mut Compensation,
    ) -> Result<()> {
        let launches = self.programs.0.iter().enumerate().rev().filter_map(|(number, programs)| {
            Some((number, programs.backward.as_ref().filter(|program| program.has_seed(adjoints))?))
        });
        let launches = Vec::from_iter(launches);
        let statements = Vec::from_iter(launches.iter().map(|&(number, program)| {
            let (arguments, kept) = (remaining.of.columns_of(number), self.numbers[number].clone());
            Statement::Launch { program, arguments, kept: Some(kept) }
        }));
        let Some(body) = LoopBody::plan(&statements) else { return Ok(()) };
        let programs = launches.iter().map(|&(_, program)| program);
        let left = remaining.numbers.len();
        let Some(count) = compensation.skip(programs, body.passes(left, engine)) else {
            return Ok(());
        };
        let given =
            Vec::from_iter(self.series.iter().map(|series| series.backwards_from(left - 1)));
        let arguments = remaining.of.arguments(remaining.take_last(count).numbers.rev());
        body.run(engine, adjoints, (count, &arguments), &given, false).map(drop)
    }
}
