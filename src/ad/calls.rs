//! The derivative of a call is a call of a derived function. Each function is derived once for each pattern of
//! active arguments and of results whose derivatives are wanted.
//!
//! ```text
//! y = call f(a, b)   =>   y, dy = call f_forward(a, b, da)           where only `a` is active
//!                    or   a_adjoint += call f_reverse(a, b, y_adjoint)
//! ```
//!
//! The reverse function recomputes what it needs of the forward values.

use super::{
    Products,
    activity::{Activity, active_results, picked},
    forward::Forward,
    reverse::{Reverse, pull_back},
};
use crate::{
    ir::{Block, Builder, Function, Refusal, Stmt, Task, Value, ValueMap, Values},
    opt::Callee,
};

/// Which of the arguments, or of the results, something holds for.
type Pattern = Vec<bool>;

#[derive(PartialEq, Eq, Hash)]
struct Derivation {
    is_reverse: bool,
    arguments: Pattern,
    results: Pattern,
    products: Products,
}

impl Forward<'_> {
    /// Appends the call, with the tangents of those results for which `is_wanted` holds.
    pub(super) fn call(&mut self, call: &Stmt, function: &Function, is_wanted: Pattern) {
        const ANALYSED: &str =
            "the analysis of the caller has passed, with these arguments active or more";
        let arguments: Pattern =
            call.operands.iter().map(|x| self.tangents.contains_key(x)).collect();
        let active = active_results(function, arguments.clone()).expect(ANALYSED);
        let results: Pattern = active.into_iter().zip(is_wanted).map(|(a, b)| a && b).collect();
        let moving = picked(&call.results, &results);
        let derivation =
            Derivation { is_reverse: false, arguments, results, products: self.products };
        let callee = function.memoised(derivation, |derivation| {
            forward_function(function, derivation).expect(ANALYSED)
        });
        let tangents = call.operands.iter().filter_map(|x| self.tangents.get(x));
        let arguments: Values = call.operands.iter().chain(tangents).copied().collect();
        let results = [&call.results[..], &self.declare(&moving)].concat();
        callee.call(self.builder, &arguments, &results);
    }
}

impl Reverse<'_> {
    pub(super) fn call(
        &mut self,
        call: &Stmt,
        function: &Function,
        seeds: &[Option<Value>],
    ) -> Result<(), Refusal> {
        let (arguments, results) =
            (self.activity.pattern(&call.operands), seeds.iter().map(Option::is_some).collect());
        let derivation =
            Derivation { is_reverse: true, arguments, results, products: self.products };
        let (callee, has_adjoint) =
            function.memoised(derivation, |derivation| reverse_function(function, derivation))?;
        let inputs = picked(&call.operands, &has_adjoint);
        let (mut arguments, adjoints) =
            (self.primal.all(&call.operands), self.builder.fresh_like(&inputs));
        arguments.extend(seeds.iter().flatten().copied());
        callee.call(self.builder, &arguments, &adjoints);
        self.add_all(&inputs, &Vec::from_iter(adjoints.into_iter().map(Some)));
        Ok(())
    }
}

fn forward_function(function: &Function, derivation: &Derivation) -> Result<Callee, Refusal> {
    let (body, mut b) = (&function.body, Builder::new(function.types.clone()));
    let inputs = picked(&body.params, &derivation.arguments);
    let activity = Activity::of_function(&function.types, body, &inputs)?;
    let wanted = Block { yields: picked(&body.yields, &derivation.results), ..body.clone() };
    let tangents = b.fresh_like(&inputs);
    let mut forward = Forward::new(&mut b, &activity, &[], derivation.products, &wanted);
    forward.tangents.extend(inputs.into_iter().zip(tangents.iter().copied()));
    forward.statements(&wanted);
    let outputs: Values = wanted.yields.iter().map(|&result| forward.tangent(result)).collect();
    Ok(callee_of(b, [&body.params[..], &tangents].concat(), [&body.yields[..], &outputs].concat()))
}

/// Also says which arguments get an adjoint.
fn reverse_function(
    function: &Function,
    derivation: &Derivation,
) -> Result<(Callee, Pattern), Refusal> {
    let (body, mut b) = (&function.body, Builder::new(function.types.clone()));
    let seed = |(&like, is_seeded): (&Value, &bool)| is_seeded.then(|| b.fresh(b.ty(like)));
    let seeds: Vec<_> = body.yields.iter().zip(&derivation.results).map(seed).collect();
    let inputs = picked(&body.params, &derivation.arguments);
    let adjoints =
        pull_back(&mut b, body, (&inputs, ValueMap::default()), &seeds, derivation.products)?;
    let params = body.params.iter().chain(seeds.iter().flatten()).copied().collect();
    let callee = callee_of(b, params, adjoints.iter().flatten().copied().collect());
    Ok((callee, adjoints.iter().map(Option::is_some).collect()))
}

fn callee_of(b: Builder, params: Vec<Value>, yields: Vec<Value>) -> Callee {
    let mut code = Task::default();
    b.finish(&mut code, params.into());
    code.body.yields = yields.into();
    Callee::new(code)
}
