//! Checks that the tangents of custom rules are linear. Reverse mode transposes them, and would
//! silently disagree with forward mode about any other function.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Binary, Block, Component, Op, Reduction, Source, Stmt, Task, Unary, Value};

/// How a value depends on the change of a rule's input. The order is that of growing doubt.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Degree {
    Zero,
    Constant,
    Linear,
    /// Neither, from this line on.
    Other(u32, &'static str),
}

use Degree::*;

impl Degree {
    /// The line to blame, unless this can be the tangent of the rule at `rule`.
    pub fn fault(self, rule: Source) -> Option<Source> {
        match self {
            Zero | Linear => None,
            Constant => Some(rule),
            Other(line, file) => Some(Source { file, line }),
        }
    }
}

/// The line at which some rule of a task without variables stops being linear.
pub fn first_nonlinear_rule(task: &Task) -> Option<Source> {
    let (zeros, mut found) = (zeros(task, &[]), None);
    task.body.walk(&mut |stmt| {
        if stmt.op == Op::Custom && found.is_none() {
            let (rule, mut degrees) = (&stmt.blocks[0], Degrees::new(task, &zeros, &|_| Constant));
            let results = degrees.block(rule, &vec![Linear; rule.params.len()]);
            found = results.into_iter().find_map(|degree| degree.fault(stmt.source));
        }
    });
    found
}

/// The degrees of the components that a launch writes, given those `before` it. `covers` says
/// whether a store at the top of the task replaces all the cells of a slot.
pub fn degrees_after(
    task: &Task,
    arguments: &[u64],
    before: &dyn Fn(Component) -> Degree,
    covers: fn(&Task, &Stmt, usize) -> bool,
) -> Vec<(Component, Degree)> {
    let zeros = zeros(task, arguments);
    let mut degrees = Degrees::new(task, &zeros, before);
    degrees.control = task.bound_cells().map(before).fold(Constant, Degree::max);
    let is_dense = !task.body.any(|stmt| matches!(stmt.op, Op::Structure(..)));
    for stmt in &task.body.stmts {
        if let Op::Store(component) = stmt.op
            && is_dense
            && covers(task, stmt, component.slot)
        {
            degrees.memory.insert(Storable::Field(component), Zero);
        }
        degrees.enter(stmt);
    }
    let written = degrees.memory.into_iter().filter_map(|(place, degree)| match place {
        Storable::Field(component) => Some((component, degree)),
        Storable::Scratch(_) => None,
    });
    written.collect()
}

fn zeros(task: &Task, arguments: &[u64]) -> FxHashSet<Value> {
    let mut zeros = FxHashSet::default();
    task.body.walk(&mut |stmt| {
        let is_zero = match stmt.op {
            Op::Const(constant) => constant.to_f64() == 0.0,
            Op::Argument(number) => arguments.get(number) == Some(&0),
            _ => false,
        };
        zeros.extend(is_zero.then(|| stmt.result()));
    });
    zeros
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Storable {
    Field(Component),
    Scratch(u32),
}

/// Values that are not known are constant.
struct Degrees<'a> {
    task: &'a Task,
    zeros: &'a FxHashSet<Value>,
    known: FxHashMap<Value, Degree>,
    before: &'a dyn Fn(Component) -> Degree,
    /// What has been written, over all its elements.
    memory: FxHashMap<Storable, Degree>,
    /// Of what decides whether the present statement runs.
    control: Degree,
}

impl<'a> Degrees<'a> {
    fn new(
        task: &'a Task,
        zeros: &'a FxHashSet<Value>,
        before: &'a dyn Fn(Component) -> Degree,
    ) -> Self {
        Self {
            task,
            zeros,
            known: FxHashMap::default(),
            before,
            memory: FxHashMap::default(),
            control: Constant,
        }
    }

    fn of(&self, values: &[Value]) -> Vec<Degree> {
        let plain = |value| if self.zeros.contains(value) { Zero } else { Constant };
        values.iter().map(|value| self.known.get(value).copied().unwrap_or(plain(value))).collect()
    }

    fn block(&mut self, block: &Block, arguments: &[Degree]) -> Vec<Degree> {
        self.known.extend(block.params.iter().copied().zip(arguments.iter().copied()));
        block.stmts.iter().for_each(|stmt| self.enter(stmt));
        self.of(&block.yields)
    }

    /// A block that runs, or runs again, as something of the degree `control` decides.
    fn block_under(&mut self, control: Degree, block: &Block, arguments: &[Degree]) -> Vec<Degree> {
        let outer = self.control;
        self.control = outer.max(control);
        let yields = self.block(block, arguments);
        self.control = outer;
        yields
    }

    fn enter(&mut self, stmt: &Stmt) {
        let results = self.stmt(stmt);
        self.known.extend(stmt.results.iter().copied().zip(results));
    }

    fn held_in(&self, place: Storable) -> Degree {
        self.memory.get(&place).copied().unwrap_or_else(|| match place {
            Storable::Field(component) => (self.before)(component),
            Storable::Scratch(_) => Zero,
        })
    }

    fn stmt(&mut self, stmt: &Stmt) -> Vec<Degree> {
        let (x, other) = (self.of(&stmt.operands), Other(stmt.source.line, stmt.source.file));
        let sum = |a: Degree, b: Degree| match (a.min(b), a.max(b)) {
            (Constant, Linear) => other,
            (_, most) => most,
        };
        let product = |a: Degree, b: Degree| match (a.min(b), a.max(b)) {
            (Zero, _) => Zero,
            (Linear, Linear) => other,
            (_, most) => most,
        };
        // `result`, if what steers the operation does not depend on the change.
        let steered = |by: Degree, result: Degree| match by {
            Zero | Constant => result,
            Linear => other,
            Other(..) => by,
        };
        let most = x.iter().copied().max().unwrap_or(Constant);
        // The other elements of the place keep what they hold, so a store is as an addition.
        let write = |degrees: &mut Self, place: Storable, is_linear: bool| {
            let (old, (indices, value)) = (degrees.held_in(place), x.split_at(x.len() - 1));
            let by = indices.iter().copied().fold(degrees.control, Degree::max);
            let new = steered(by, sum(old, value[0]));
            degrees.memory.insert(place, if is_linear { new } else { steered(new, Constant) });
            new
        };
        let degree = match stmt.op {
            Op::Load(component) => steered(most, self.held_in(Storable::Field(component))),
            Op::Recall(array) => steered(most, self.held_in(Storable::Scratch(array.id))),
            Op::Store(component)
            | Op::FetchAdd(component)
            | Op::Accumulate(component, Reduction::Add) => {
                write(self, Storable::Field(component), true)
            }
            Op::Accumulate(component, _) => write(self, Storable::Field(component), false),
            Op::Structure(component, _) => {
                let (place, by) = (Storable::Field(component), most.max(self.control));
                self.memory.insert(place, steered(by, self.held_in(place)));
                steered(by, Constant)
            }
            Op::Stash(array) | Op::Combine(array, _) => {
                write(self, Storable::Scratch(array.id), true)
            }
            Op::Const(_) | Op::Argument(_) => return self.of(&stmt.results),
            Op::Exchange(how) if how.transposed().is_some() => {
                steered(x.get(1).copied().unwrap_or(Constant), x[0])
            }
            Op::Unary(Unary::Neg) => x[0],
            Op::Cast if self.task.ty(stmt.result()).is_float() => x[0],
            Op::Binary(Binary::Add | Binary::Sub) => sum(x[0], x[1]),
            Op::Binary(Binary::Mul | Binary::MulOrZero) => product(x[0], x[1]),
            Op::TripleProduct(_) => product(product(x[0], x[1]), x[2]),
            Op::Fma => sum(product(x[0], x[1]), x[2]),
            Op::Binary(Binary::Div) => steered(x[1], x[0]),
            Op::Select => steered(x[0], sum(x[1], x[2])),
            Op::If => {
                let [a, b] = [0, 1].map(|arm| self.block_under(x[0], &stmt.blocks[arm], &[]));
                return a.into_iter().zip(b).map(|(a, b)| steered(x[0], sum(a, b))).collect();
            }
            Op::Loop => {
                // The first place stands for the limit, the counter and whether to go on.
                let mut carried = x.clone();
                carried[0] = steered(carried[0], Constant);
                loop {
                    let memory = self.memory.clone();
                    let yields = self.block_under(carried[0], &stmt.blocks[0], &carried);
                    let next: Vec<_> =
                        carried.iter().zip(yields).map(|(&a, b)| sum(a, b)).collect();
                    if std::mem::replace(&mut carried, next) == carried && memory == self.memory {
                        return carried[1..].iter().map(|&own| steered(carried[0], own)).collect();
                    }
                }
            }
            Op::Outline => return self.block(&stmt.blocks[0], &x),
            Op::Call(ref callee) => {
                return Degrees::new(callee, &zeros(callee, &[]), self.before)
                    .block(&callee.body, &x);
            }
            // A derivative, in the energy's argument, of something linear in the change is linear.
            Op::Gradient => {
                let point = vec![Constant; x.len()];
                steered(most, self.block(&stmt.blocks[0], &point)[0])
            }
            _ => steered(most, Constant),
        };
        vec![degree; stmt.results.len()]
    }
}
