//! Makes a function of a piece of code, by turning its asserts into results that each caller checks.
//!
//! A call then has no effect. Passes that drop or repeat asserts find them in the caller, like any others.
//!
//! ```text
//! f(x): assert x > 0 else "{}", x   =>   f(x): yield sqrt(x), if x > 0 { 0 } else { 1 }, x
//!       yield sqrt(x)                    y, failure, detail = call f(a)
//!                                        assert failure != 1 else "{}", detail
//! ```

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{clean_up, remove_variables};
use crate::ir::{
    Binary, Block, Builder, Constant, Failure, Function, Op, Source, Task, Type, Unary, Value,
    Values, Variable, prepend,
};

/// A function, with all that a call of it needs.
#[derive(Clone)]
pub struct Callee {
    function: Arc<Function>,
    /// For each argument. Passing one that is not used would keep alive the code that computes it.
    is_used: Vec<bool>,
    asserts: Vec<LiftedAssert>,
}

/// It fails if its flag holds its number, which counts from one. Both fields give positions among the
/// results that were added.
#[derive(Clone)]
struct LiftedAssert {
    failure: Arc<Failure>,
    source: Source,
    flag: usize,
    details: Vec<usize>,
}

impl Callee {
    /// The body of `code` takes the arguments and yields the results. Its only effects are asserts.
    pub fn new(mut code: Task) -> Self {
        clean_up(&mut code);
        let asserts = lift_asserts(&mut code);
        let mut used = FxHashSet::from_iter(code.body.yields.iter().copied());
        code.body.stmts.iter().for_each(|stmt| used.extend(stmt.inputs()));
        let is_used = code.body.params.iter().map(|param| used.contains(param)).collect();
        code.body.params.retain(|param| used.contains(param));
        Self { function: Function::new(code), is_used, asserts }
    }

    /// Appends a call that defines `results`, and the asserts that follow it.
    pub fn call(&self, b: &mut Builder, arguments: &[Value], results: &[Value]) {
        let (function, line) = (&self.function, b.source);
        let added = function.body.yields[results.len()..].iter();
        let added: Values = added.map(|&value| b.fresh(function.ty(value))).collect();
        let used = arguments.iter().zip(&self.is_used).filter(|(_, is_used)| **is_used);
        let arguments: Values = used.map(|(&argument, _)| argument).collect();
        b.nest(
            Op::Call(function.clone()),
            &arguments,
            Vec::new(),
            [results, &added].concat().into(),
        );
        for (number, assert) in (1..).zip(&self.asserts) {
            b.source = assert.source;
            let holds = b.binary_with(Binary::Ne, added[assert.flag], number);
            let operands = [holds].into_iter().chain(assert.details.iter().map(|&k| added[k]));
            b.effect(Op::Assert(assert.failure.clone()), &Values::from_iter(operands));
        }
        b.source = line;
    }
}

/// Removes the asserts, and yields the flags and the details of those that fail first.
fn lift_asserts(code: &mut Task) -> Vec<LiftedAssert> {
    if !code.body.any(|stmt| matches!(stmt.op, Op::Assert(_))) {
        return Vec::new();
    }
    let truths = code.body.stmts.iter().filter(|stmt| stmt.op == Op::Const(Constant::bool(true)));
    let mut lifter = AssertLifter {
        truth: truths.map(|stmt| stmt.result()).next(),
        builder: Builder::new(std::mem::take(&mut code.types)),
        variables: Vec::new(),
        roles: FxHashMap::default(),
        numbers: FxHashMap::default(),
        asserts: Vec::new(),
    };
    let mut body = std::mem::take(&mut code.body);
    lifter.statements(&mut body);
    let AssertLifter { mut builder, variables, asserts, .. } = lifter;
    body.yields.extend(variables.iter().map(|&variable| builder.get(variable)));
    builder.finish(code, body.params);
    code.body.yields = body.yields;
    prepend(code, |b| {
        for &variable in &variables {
            let zero = b.constant(Constant { ty: b.ty(Value(variable.0)), bits: 0 });
            b.set(variable, zero);
        }
    });
    remove_variables(code);
    clean_up(code);
    asserts
}

/// What a variable holds. A caller may ignore the refusals of derivatives, so those must hide no other
/// failure, and have variables of their own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct VariableRole {
    is_refusal: bool,
    /// The position of a detail, or `None` for the flag.
    detail: Option<usize>,
    ty: Type,
}

struct AssertLifter {
    builder: Builder,
    /// The constant `true`.
    truth: Option<Value>,
    variables: Vec<Variable>,
    /// The position of each variable.
    roles: FxHashMap<VariableRole, usize>,
    /// Asserts that an error would not tell apart share a number.
    numbers: FxHashMap<(Arc<Failure>, Source, Vec<usize>), i32>,
    asserts: Vec<LiftedAssert>,
}

impl AssertLifter {
    const FLAG: VariableRole = VariableRole { is_refusal: false, detail: None, ty: Type::I32 };

    fn statements(&mut self, block: &mut Block) {
        for mut stmt in std::mem::take(&mut block.stmts) {
            self.builder.source = stmt.source;
            if let Op::Assert(failure) = &stmt.op {
                self.assert(failure, stmt.op.refuses_derivative(), &stmt.operands);
                continue;
            }
            let can_fail =
                stmt.any(|inner| inner.op.has_effect() && !inner.op.refuses_derivative());
            // A derivative rule is not run where it stands.
            for nested in stmt.blocks.iter_mut().filter(|_| stmt.op != Op::Custom) {
                self.builder.open();
                self.statements(nested);
                if stmt.op == Op::Loop && can_fail && Some(nested.yields[0]) != self.truth {
                    // After a failure, the condition for leaving might never come true.
                    let is_sound = self.is_sound(Self::FLAG);
                    nested.yields[0] = self.builder.binary(Binary::And, nested.yields[0], is_sound);
                }
                nested.stmts = self.builder.close(Values::new(), Values::new()).stmts;
            }
            self.builder.push(stmt);
        }
    }

    fn assert(&mut self, failure: &Arc<Failure>, is_refusal: bool, operands: &[Value]) {
        let role = VariableRole { is_refusal, ..Self::FLAG };
        let details = Vec::from_iter(operands[1..].iter().enumerate().map(|(k, &detail)| {
            self.position_of(VariableRole { detail: Some(k), ty: self.builder.ty(detail), ..role })
        }));
        let (flag, source) = (self.position_of(role), self.builder.source);
        let number =
            *self.numbers.entry((failure.clone(), source, details.clone())).or_insert_with(|| {
                let (failure, details) = (failure.clone(), details.clone());
                self.asserts.push(LiftedAssert { failure, source, flag, details });
                self.asserts.len() as i32
            });
        let (is_sound, b) = (self.is_sound(role), &mut self.builder);
        let (fails, number) = (b.unary(Unary::Not, operands[0]), b.int(number));
        let is_first = b.binary(Binary::And, is_sound, fails);
        for (&position, &new) in
            [&flag].into_iter().chain(&details).zip([&number].into_iter().chain(&operands[1..]))
        {
            let old = b.get(self.variables[position]);
            let kept = b.select(is_first, new, old);
            b.set(self.variables[position], kept);
        }
    }

    fn is_sound(&mut self, flag: VariableRole) -> Value {
        let position = self.position_of(flag);
        let flag = self.builder.get(self.variables[position]);
        self.builder.binary_with(Binary::Eq, flag, 0)
    }

    fn position_of(&mut self, role: VariableRole) -> usize {
        *self.roles.entry(role).or_insert_with(|| {
            self.variables.push(self.builder.variable(role.ty));
            self.variables.len() - 1
        })
    }
}
