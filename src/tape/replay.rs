//! Runs a tape's actions again with an analysis in each launch, to find out why a sweep failed or
//! whether it would mean anything. Nothing is kept, and no field changes.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    ad::Question,
    codegen::host,
    compile::Analysis,
    engine::{Engine, Invocation, State, Version},
    error::{Error, Result},
    fields::{StorageId, StorageKey},
    ir::{Constant, Layout, Type},
    plan::{Action, AnalysisProgram, Arguments, Executor, RolledPlan, Step},
};

pub struct Replay<'a> {
    plan: &'a RolledPlan,
    analysis: Analysis,
    pub state: State,
    verdict: Option<Version>,
    /// Of all that the launches so far have used, since a field may have been freed by now.
    layouts: FxHashMap<StorageKey, Arc<Layout>>,
}

impl<'a> Replay<'a> {
    pub fn new(plan: &'a RolledPlan, analysis: Analysis, initial: State) -> Self {
        Self { plan, analysis, state: initial, verdict: None, layouts: FxHashMap::default() }
    }

    /// Runs the action at `position`. Only `Analysis::Blame` heeds the question.
    pub fn advance(
        &mut self,
        engine: &mut Engine,
        position: usize,
        question: Question,
    ) -> Result<()> {
        let (action, analysis) = (&*self.plan.get(position), self.analysis);
        let mut launch = |engine: &mut Engine, state: &mut State, step: &Step, call: Invocation| {
            let AnalysisProgram { program, question: number, verdict, .. } =
                &*step.load_analysis(engine, analysis)?;
            let mut arguments = Arguments::from_slice(&call.arguments[..*number]);
            arguments.push(question.argument());
            state.set(*verdict, self.verdict.take());
            engine.run(state, program, Invocation { arguments: &arguments, ..call })?;
            self.verdict = state.take(*verdict);
            let layouts = program.operands.iter().map(|o| (o.key, o.present_layout().into_owned()));
            self.layouts.extend(layouts);
            Ok::<_, Error>(())
        };
        Executor { engine, state: &mut self.state, is_replay: true }
            .perform(action, &mut launch)?;
        if let (Action::Invert(equation), Analysis::Dependence { .. } | Analysis::Blame { .. }) =
            (action, analysis)
        {
            for dual in [false, true] {
                self.spread(engine, equation.residual.shadows(dual))?;
            }
        }
        Ok(())
    }

    /// The greatest shadow that the launches so far have raised the verdict to.
    pub fn verdict(&self, engine: &mut Engine) -> Result<i32> {
        let mut bytes = [0; size_of::<i32>()];
        self.verdict.iter().try_for_each(|verdict| engine.download(verdict, 0, &mut bytes))?;
        Ok(i32::from_ne_bytes(bytes))
    }

    /// That of a storage's buffer, if a launch has used it.
    pub fn layout(&self, storage: StorageId) -> Option<&Arc<Layout>> {
        self.layouts.get(&storage.primal())
    }

    /// Every unknown of an equation depends on every scalar of its residual.
    fn spread(&mut self, engine: &mut Engine, key: StorageKey) -> Result<()> {
        let Some((version, layout)) = self.state.get(key).zip(self.layouts.get(&key)) else {
            return Ok(());
        };
        let mut bytes = host::filled(0, layout.bytes())?;
        engine.download(version, 0, &mut bytes)?;
        let spots = (0..layout.cells())
            .flat_map(|cell| (0..layout.types().len()).map(move |k| layout.spot(k, cell)));
        let greatest = spots.clone().map(|spot| spot.read(&bytes).to_i64()).max().unwrap_or(0);
        spots.for_each(|spot| spot.write(&mut bytes, Constant::from_i64(Type::I32, greatest)));
        self.state.set(key, Some(Version::new(engine.queue.upload(bytes)?)));
        Ok(())
    }
}
