//! Folds constants, merges equal values (global value numbering), and replaces a branch whose condition is
//! known by the arm that it takes. `fold` has the algebraic identities.
//!
//! ```text
//! parallel i in 0..8:                               =>   parallel i in 0..8:
//!   if i < 8 { y[i] = sin(x) * (2 + 2) + sin(x) }          s = sin(x)
//!                                                          y[i] = fma(s, 4, s)
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::Interval,
    ir::{
        Block, Builder, Component, Constant, GpuOp, Op, Stmt, Task, Type, Value, ValueMap, Values,
        eval,
    },
};

#[derive(Clone, Copy, PartialEq)]
pub enum Folding {
    All,
    /// Operations on floats are only merged with their equals. Folding them could fuse a product, and
    /// then a task and its adjoint would round differently. Loads are not merged, since in an unrolled
    /// adjoint that would keep all that the forward part has read in registers.
    Integers,
}

pub fn simplify(task: &mut Task, folding: Folding) {
    let mut pass = Simplifier {
        folding,
        builder: Builder::new(Vec::new()),
        old_types: std::mem::take(&mut task.types),
        map: ValueMap::default(),
        written: task.body.written(),
        definitions: FxHashMap::default(),
        ranges: FxHashMap::default(),
        constants: FxHashMap::default(),
        available: FxHashMap::default(),
        scope: Vec::new(),
    };
    let body = std::mem::take(&mut task.body);
    let ranges: Vec<_> = task.domain.iter().map(|&axis| Interval::of_axis(axis)).collect();
    let params = pass.declare(&body.params, &ranges);
    let yields = pass.statements(&body);
    pass.builder.finish(task, params);
    task.body.yields = yields;
}

type Expression = (Op, Values, Type);

pub(super) struct Simplifier {
    folding: Folding,
    builder: Builder,
    old_types: Vec<Type>,
    map: ValueMap,
    written: FxHashSet<Component>,
    definitions: FxHashMap<Value, (Op, Values)>,
    ranges: FxHashMap<Value, Interval>,
    constants: FxHashMap<Constant, Value>,
    available: FxHashMap<Expression, Value>,
    /// The keys of `available`, oldest first, so that a block's own can be forgotten at its end.
    scope: Vec<Expression>,
}

impl Simplifier {
    pub fn ty(&self, value: Value) -> Type {
        self.builder.ty(value)
    }

    pub fn definition(&self, value: Value) -> Option<(&Op, &[Value])> {
        self.definitions.get(&value).map(|(op, operands)| (op, operands.as_slice()))
    }

    pub fn as_constant(&self, value: Value) -> Option<Constant> {
        match self.definition(value) {
            Some((&Op::Const(constant), _)) => Some(constant),
            _ => None,
        }
    }

    pub fn range(&self, value: Value) -> Interval {
        self.ranges.get(&value).copied().unwrap_or(Interval::ANY)
    }

    /// Constants go to the top of the task, where every block can share them.
    pub fn constant(&mut self, constant: Constant) -> Value {
        if let Some(&value) = self.constants.get(&constant) {
            return value;
        }
        let (op, value) = (Op::Const(constant), self.builder.fresh(constant.ty));
        self.builder.push_outermost(Stmt {
            op: op.clone(),
            operands: Values::new(),
            blocks: Vec::new(),
            results: Values::from_slice(&[value]),
            source: self.builder.source,
        });
        if constant.ty == Type::I32 {
            self.ranges.insert(value, Interval::point(constant.to_i64()));
        }
        self.definitions.insert(value, (op, Values::new()));
        self.constants.insert(constant, value);
        value
    }

    /// The value of an operation without effects, appended only if nothing simpler gives it.
    pub fn pure(&mut self, op: Op, operands: &[Value], ty: Type) -> Value {
        if self.may_fold(&op, operands, ty) {
            let constants: Option<Vec<_>> = operands.iter().map(|&v| self.as_constant(v)).collect();
            if let Some(result) = constants.and_then(|all| eval::evaluate(&op, &all, ty)) {
                return self.constant(result);
            }
            if let Some(value) = self.fold(&op, operands, ty) {
                return value;
            }
        }
        let expression = (op.clone(), Values::from_slice(operands), ty);
        if let Some(&value) = self.available.get(&expression) {
            return value;
        }
        let value = self.builder.emit(op.clone(), operands, ty);
        if ty == Type::I32 {
            let ranges: Vec<_> = operands.iter().map(|&operand| self.range(operand)).collect();
            self.ranges.insert(value, Interval::of_result(&op, &ranges));
        }
        self.definitions.insert(value, (op, operands.into()));
        self.available.insert(expression.clone(), value);
        self.scope.push(expression);
        value
    }

    fn may_fold(&self, op: &Op, operands: &[Value], ty: Type) -> bool {
        // A Vulkan device can store 8 or 16 bits without having constants of that size.
        let is_integer = !ty.is_float()
            && ty.size() >= 4
            && operands.iter().all(|&operand| !self.ty(operand).is_float());
        self.folding == Folding::All || is_integer || matches!(op, Op::Const(_) | Op::Select)
    }

    /// New values for `old` ones; the first of them lie in `ranges`.
    fn declare(&mut self, old: &[Value], ranges: &[Interval]) -> Values {
        let new: Values =
            old.iter().map(|v| self.builder.fresh(self.old_types[v.index()])).collect();
        self.map.bind(old, &new);
        self.ranges.extend(new.iter().copied().zip(ranges.iter().copied()));
        new
    }

    fn statements(&mut self, block: &Block) -> Values {
        for stmt in &block.stmts {
            self.builder.source = stmt.source;
            let results = self.statement(stmt, &self.map.all(&stmt.operands));
            self.map.bind(&stmt.results, &results);
        }
        self.map.all(&block.yields)
    }

    fn nested(&mut self, block: &Block, params: Values) -> Block {
        let (depth, source) = (self.scope.len(), self.builder.source);
        self.builder.open();
        let yields = self.statements(block);
        for expression in self.scope.drain(depth..) {
            self.available.remove(&expression);
        }
        self.builder.source = source;
        self.builder.close(params, yields)
    }

    fn statement(&mut self, stmt: &Stmt, operands: &[Value]) -> Values {
        let reads_constant_memory = self.folding == Folding::All
            && matches!(stmt.op, Op::Load(c) if !self.written.contains(&c));
        if stmt.op.is_arithmetic() || reads_constant_memory {
            let ty = self.old_types[stmt.result().index()];
            return Values::from_slice(&[self.pure(stmt.op.clone(), operands, ty)]);
        }
        let first = operands.first().and_then(|&value| self.as_constant(value));
        match stmt.op {
            Op::If => match first {
                Some(condition) => self.statements(&stmt.blocks[usize::from(!condition.is_true())]),
                None => self.branch(stmt, operands[0]),
            },
            Op::Loop if self.range(operands[0]).high <= 0 => operands[1..].into(),
            Op::Loop => self.repeat(stmt, operands),
            Op::Call(_) if !stmt.results.is_empty() => self.call(stmt, operands),
            Op::Assert(_) if first.is_some_and(Constant::is_true) => Values::new(),
            Op::Gpu(GpuOp::Ballot)
                if self.as_constant(operands[1]).is_some_and(Constant::is_true) =>
            {
                operands[..1].into()
            }
            Op::Custom if operands.iter().all(|&value| self.as_constant(value).is_some()) => {
                operands[..stmt.results.len()].into()
            }
            _ => {
                let results = self.declare(&stmt.results, &[]);
                let ranges: Vec<_> = match stmt.op {
                    Op::Parallel => (operands.chunks(2))
                        .map(|ends| Interval::counting(self.range(ends[0]), self.range(ends[1])))
                        .collect(),
                    _ => Vec::new(),
                };
                let mut copy = |block: &Block| {
                    let params = self.declare(&block.params, &ranges);
                    self.nested(block, params)
                };
                let blocks = stmt.blocks.iter().map(&mut copy).collect();
                self.builder.nest(stmt.op.clone(), operands, blocks, results)
            }
        }
    }

    /// The results of a call have consecutive numbers, so the first stands for all.
    fn call(&mut self, stmt: &Stmt, operands: &[Value]) -> Values {
        let expression = (stmt.op.clone(), operands.into(), self.old_types[stmt.result().index()]);
        if let Some(first) = self.available.get(&expression) {
            return (first.0..).map(Value).take(stmt.results.len()).collect();
        }
        let results = self.declare(&stmt.results, &[]);
        self.available.insert(expression.clone(), results[0]);
        self.scope.push(expression);
        self.builder.nest(stmt.op.clone(), operands, Vec::new(), results)
    }

    /// A result that neither arm computes becomes a select.
    fn branch(&mut self, stmt: &Stmt, condition: Value) -> Values {
        let mut arms = [0, 1].map(|arm| self.nested(&stmt.blocks[arm], Values::new()));
        let inner: FxHashSet<_> =
            arms.iter().flat_map(|arm| &arm.stmts).flat_map(|stmt| stmt.results.clone()).collect();
        let [then, otherwise] = arms.each_mut().map(|arm| std::mem::take(&mut arm.yields));
        let (mut stand_ins, mut results) = (Values::new(), Values::new());
        for (then, otherwise) in then.into_iter().zip(otherwise) {
            let ty = self.ty(then);
            if inner.contains(&then) || inner.contains(&otherwise) {
                arms[0].yields.push(then);
                arms[1].yields.push(otherwise);
                results.push(self.builder.fresh(ty));
                stand_ins.extend(results.last().copied());
            } else {
                stand_ins.push(self.pure(Op::Select, &[condition, then, otherwise], ty));
            }
        }
        self.builder.nest(Op::If, &[condition], arms.into(), results);
        stand_ins
    }

    /// A value that the body hands on unchanged is its initial one; its place then goes dead.
    fn repeat(&mut self, stmt: &Stmt, operands: &[Value]) -> Values {
        let old = &stmt.blocks[0];
        let counter = Interval::counting(Interval::point(0), self.range(operands[0]));
        let params = self.declare(&old.params, &[counter]);
        let results = self.builder.fresh_like(&operands[1..]);
        let mut stand_ins = results.clone();
        for k in 1..operands.len() {
            if [old.params[k], stmt.operands[k]].contains(&old.yields[k]) {
                self.map.bind(&[old.params[k]], &[operands[k]]);
                stand_ins[k - 1] = operands[k];
            }
        }
        let body = self.nested(old, params);
        self.builder.nest(Op::Loop, operands, vec![body], results);
        stand_ins
    }
}
