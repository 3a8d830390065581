//! Makes a sweep fail where an operation may have hidden a NaN.
//!
//! Most operations pass a NaN on, and it ends up in the loss. A maximum, a comparison or a cast to
//! an integer does not, and a simulation that has blown up could get a loss and a gradient of zero.
//! The check here is cheap and errs on the side of failing; `blame` then finds out what happened.
//!
//! ```text
//! y[i] = max(a, 0)   =>   y[i] = max(a, 0)
//!                         assert a == a
//! ```

use rustc_hash::FxHashSet;

use super::activity::picked;
use crate::{
    ir::{
        Binary, Block, Builder, ComponentSet, Failure, Function, Op, Reduction, Stmt, Task, Value,
        Values,
    },
    opt::{Callee, clean_up},
};

/// The floats that are computed from the watched components, whether they have a derivative or not.
pub(super) struct Watched {
    values: FxHashSet<Value>,
    infinities: FxHashSet<Value>,
}

impl Watched {
    pub fn of(task: &Task, components: &[ComponentSet]) -> Self {
        Self::given(task, components, FxHashSet::default())
    }

    /// `values` are watched from the start.
    fn given(task: &Task, components: &[ComponentSet], mut values: FxHashSet<Value>) -> Self {
        let mut infinities = FxHashSet::default();
        loop {
            let before = values.len();
            task.body.walk(&mut |stmt| {
                let is_watched = match stmt.op {
                    Op::Load(from) => {
                        let binding = task.slots[from.slot].binding;
                        !binding.adjoint
                            && !binding.dual
                            && components[from.slot].contains(from.index)
                    }
                    Op::Recall(_) => true,
                    Op::Const(constant) if constant.to_f64() == f64::INFINITY => {
                        infinities.insert(stmt.result());
                        false
                    }
                    _ => {
                        let yields = stmt.blocks.iter().flat_map(|block| &block.yields);
                        stmt.operands.iter().chain(yields).any(|value| values.contains(value))
                    }
                };
                let params = stmt.blocks.iter().flat_map(|block| &block.params);
                let defined = stmt.results.iter().chain(params);
                values.extend(defined.filter(|&&value| is_watched && task.ty(value).is_float()));
            });
            if values.len() == before {
                return Self { values, infinities };
            }
        }
    }

    pub fn contains(&self, value: Value) -> bool {
        self.values.contains(&value)
    }

    /// The watched operands of which `stmt` would hide a NaN. `is_nan` and `is_finite` hide none:
    /// the program is asking about it.
    pub fn hidden_by(&self, b: &Builder, stmt: &Stmt) -> Values {
        let hides = match (&stmt.op, &stmt.operands[..]) {
            (Op::Binary(op), [x, y]) if op.is_comparison() => {
                x != y && !(*op == Binary::Lt && self.infinities.contains(y))
            }
            (Op::Binary(op), _) => is_extremum(*op),
            (Op::Cast, _) => !b.ty(stmt.result()).is_float(),
            (Op::Quantise(format), _) => format.steps().is_some(),
            (Op::Accumulate(_, how), _) => matches!(how, Reduction::Min | Reduction::Max),
            _ => false,
        };
        stmt.operands.iter().copied().filter(|x| hides && self.values.contains(x)).collect()
    }
}

/// Whether a NaN that the task loads could fail to show in what it computes from that.
pub fn can_hide_nan(task: &Task) -> bool {
    let (watched, b) = (
        Watched::of(task, &vec![ComponentSet::ALL; task.slots.len()]),
        Builder::new(task.types.clone()),
    );
    task.body.any(|stmt| {
        let is_unknown = matches!(stmt.op, Op::Call(_))
            || stmt.op.written().is_some_and(|to| task.format(to).is_some());
        is_unknown || !watched.hidden_by(&b, stmt).is_empty()
    })
}

fn is_extremum(op: Binary) -> bool {
    matches!(op.plain(), Binary::Min | Binary::Max)
}

/// Ends each block of the task with one check of all the operands that could hide a NaN there.
pub fn watch_for_nan(task: &mut Task, active: &[ComponentSet]) {
    add_checks(task, &Watched::of(task, active));
    clean_up(task);
}

fn add_checks(task: &mut Task, watched: &Watched) {
    let (mut builder, body) = (Builder::new(task.types.clone()), std::mem::take(&mut task.body));
    check_block(&mut builder, watched, body.stmts);
    builder.finish(task, body.params);
    task.body.yields = body.yields;
}

/// The function with the checks in it, given which of its arguments are watched.
fn watched_function(function: &Function, arguments: Vec<bool>) -> Callee {
    #[derive(PartialEq, Eq, Hash)]
    struct WatchedArguments(Vec<bool>);
    function.memoised(WatchedArguments(arguments), |WatchedArguments(arguments)| {
        let (mut code, inputs) = (Task::clone(function), picked(&function.body.params, arguments));
        add_checks(&mut code, &Watched::given(function, &[], inputs.into_iter().collect()));
        Callee::new(code)
    })
}

fn check_block(b: &mut Builder, watched: &Watched, stmts: Vec<Stmt>) {
    let (mut checked, mut is_sound) = (FxHashSet::default(), None);
    for mut stmt in stmts {
        // A derivative rule is not run where it stands.
        for Block { stmts, .. } in stmt.blocks.iter_mut().filter(|_| stmt.op != Op::Custom) {
            b.open();
            check_block(b, watched, std::mem::take(stmts));
            *stmts = b.close(Values::new(), Values::new()).stmts;
        }
        b.source = stmt.source;
        for operand in watched.hidden_by(b, &stmt).into_iter().filter(|&x| checked.insert(x)) {
            let is_number = b.binary(Binary::Eq, operand, operand);
            is_sound =
                Some(is_sound.map_or(is_number, |all| b.binary(Binary::And, all, is_number)));
        }
        if matches!(stmt.op, Op::Binary(op) if is_extremum(op)) {
            checked.insert(stmt.result());
        }
        let arguments = || Vec::from_iter(stmt.operands.iter().map(|x| watched.values.contains(x)));
        match &stmt.op {
            Op::Call(callee) if arguments().contains(&true) => {
                watched_function(callee, arguments()).call(b, &stmt.operands, &stmt.results)
            }
            _ => drop(b.push(stmt)),
        }
    }
    if let Some(is_sound) = is_sound {
        b.assert(is_sound, Failure::NotFinite(Vec::new()), &[]);
    }
}
