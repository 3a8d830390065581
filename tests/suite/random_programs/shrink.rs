//! The strategy that gives proptest its programs, and cuts a failing one down.

use proptest::{
    prelude::*,
    strategy::{NewTree, ValueTree},
    test_runner::TestRunner,
};

use super::{
    generate::{Limits, generate},
    program::*,
};

#[derive(Debug)]
pub struct Programs(pub Limits);

impl Strategy for Programs {
    type Tree = Shrinker;
    type Value = Program;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        let failing = generate(any::<u64>().new_tree(runner)?.current(), self.0);
        Ok(Shrinker { candidate: failing.clone(), failing, cut: 0, has_shrunk: false })
    }
}

/// Tries each cut in turn, round after round, and keeps those that leave the failure.
pub struct Shrinker {
    failing: Program,
    candidate: Program,
    cut: usize,
    has_shrunk: bool,
}

impl Shrinker {
    fn try_cut(&mut self) -> bool {
        self.candidate = self.failing.clone();
        if Cutter(self.cut).program(&mut self.candidate) {
            return true;
        }
        self.cut = 0;
        std::mem::take(&mut self.has_shrunk) && self.try_cut()
    }
}

impl ValueTree for Shrinker {
    type Value = Program;

    fn current(&self) -> Program {
        self.candidate.clone()
    }

    fn simplify(&mut self) -> bool {
        (self.failing, self.has_shrunk) = (self.candidate.clone(), true);
        self.try_cut()
    }

    fn complicate(&mut self) -> bool {
        self.cut += 1;
        self.try_cut()
    }
}

/// Makes the cut that comes after this many others. Each method says whether it has.
struct Cutter(usize);

impl Cutter {
    fn is_due(&mut self) -> bool {
        self.0 = self.0.wrapping_sub(1);
        self.0 == usize::MAX
    }

    fn remove<T>(&mut self, items: &mut Vec<T>) -> bool {
        (0..items.len()).find(|_| self.is_due()).map(|k| items.remove(k)).is_some()
    }

    fn program(&mut self, program: &mut Program) -> bool {
        self.remove(&mut program.rollout)
            || program.kernels.iter_mut().any(|kernel| self.block(&mut kernel.body))
            || program.budget.take_if(|_| self.is_due()).is_some()
            || self.remove(&mut program.outputs)
            || self.remove(&mut program.parameters)
    }

    fn block(&mut self, block: &mut Vec<Stmt>) -> bool {
        self.remove(block)
            || self.take_an_arm(block)
            || block.iter_mut().any(|stmt| self.stmt(stmt))
    }

    fn take_an_arm(&mut self, block: &mut Vec<Stmt>) -> bool {
        let arms = block.iter().enumerate().flat_map(|(k, stmt)| match stmt {
            Stmt::If(_, then, otherwise) => vec![(k, then.clone()), (k, otherwise.clone())],
            _ => Vec::new(),
        });
        let arm = arms.into_iter().find(|_| self.is_due());
        arm.map(|(k, arm)| drop(block.splice(k..=k, arm))).is_some()
    }

    fn stmt(&mut self, stmt: &mut Stmt) -> bool {
        match stmt {
            Stmt::Assign(_, x) | Stmt::AssignEntry(_, x) | Stmt::Fetch(_, _, x) => self.float(x),
            Stmt::Write(_, _, values) => values.iter_mut().any(|x| self.float(x)),
            Stmt::If(_, then, otherwise) => self.block(then) || self.block(otherwise),
            Stmt::Repeat(_, body) | Stmt::While(_, _, body) | Stmt::Parallel(_, _, body) => {
                self.block(body)
            }
            Stmt::Call(body) => self.block(body),
            Stmt::Gradient(body, energy) => self.block(body) || self.float(energy),
            _ => false,
        }
    }

    fn float(&mut self, float: &mut Float) -> bool {
        let children: &mut [Float] = match float {
            Float::Const(_) => return false,
            // Their operands are made to lie in their domains.
            Float::Unary(Unary::Sqrt | Unary::Ln | Unary::Asin | Unary::Acos, _)
            | Float::Binary(Binary::Pow | Binary::Atan2 | Binary::Div, _) => &mut [],
            Float::Unary(_, x) => std::slice::from_mut(x),
            Float::Binary(_, pair)
            | Float::Select(_, pair)
            | Float::Branch(_, pair)
            | Float::Custom(pair) => &mut pair[..],
            _ => &mut [],
        };
        let simpler = [&Float::Const(0.625)].into_iter().chain(&*children).find(|_| self.is_due());
        match simpler.cloned() {
            Some(simpler) => *float = simpler,
            None => return children.iter_mut().any(|child| self.float(child)),
        }
        true
    }
}
