//! Appends statements to nested blocks; the recorder and every pass write IR through it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    Binary, Block, Bound, Component, Constant, Extent, Failure, Op, Source, Stmt, Task, Type,
    Unary, Value, Values, Variable,
};

/// Stand-ins for values. One that has none stands for itself.
#[derive(Clone, Debug, Default)]
pub struct ValueMap(FxHashMap<Value, Value>);

impl ValueMap {
    pub fn get(&self, value: Value) -> Value {
        self.0.get(&value).copied().unwrap_or(value)
    }

    pub fn all(&self, values: &[Value]) -> Values {
        values.iter().map(|&value| self.get(value)).collect()
    }

    pub fn bind(&mut self, values: &[Value], stand_ins: &[Value]) {
        self.0.extend(values.iter().copied().zip(stand_ins.iter().copied()));
    }
}

pub struct Builder {
    types: Vec<Type>,
    /// The statements of each unfinished block, outermost first.
    open: Vec<Vec<Stmt>>,
    /// The line that new statements are attributed to.
    pub source: Source,
}

impl Builder {
    /// Carries on numbering after the values whose `types` are given.
    pub fn new(types: Vec<Type>) -> Self {
        Self { types, open: vec![Vec::new()], source: Source { file: "", line: 0 } }
    }

    /// Makes the outermost block the body of `task`.
    pub fn finish(mut self, task: &mut Task, params: Values) {
        task.body = self.close(params, Values::new());
        task.types = self.types;
    }

    pub fn types(&self) -> &[Type] {
        &self.types
    }

    pub fn ty(&self, value: Value) -> Type {
        self.types[value.index()]
    }

    pub fn fresh(&mut self, ty: Type) -> Value {
        self.types.push(ty);
        Value(self.types.len() as u32 - 1)
    }

    /// A new value for each of `values`, of its type.
    pub fn fresh_like(&mut self, values: &[Value]) -> Values {
        values.iter().map(|&value| self.fresh(self.ty(value))).collect()
    }

    /// A new variable. It shares its number with a value, which gives it a type.
    pub fn variable(&mut self, ty: Type) -> Variable {
        Variable(self.fresh(ty).0)
    }

    pub fn open(&mut self) {
        self.open.push(Vec::new());
    }

    pub fn close(&mut self, params: Values, yields: Values) -> Block {
        Block { params, stmts: self.open.pop().expect("a block is open"), yields }
    }

    /// Appends a finished statement and gives its results.
    pub fn push(&mut self, stmt: Stmt) -> Values {
        let results = stmt.results.clone();
        self.open.last_mut().expect("a block is open").push(stmt);
        results
    }

    /// Appends a statement to the outermost block, ahead of all unfinished ones.
    pub fn push_outermost(&mut self, stmt: Stmt) {
        self.open[0].push(stmt);
    }

    pub fn outermost_len(&self) -> usize {
        self.open[0].len()
    }

    /// Appends a statement with the given blocks and results.
    pub fn nest(
        &mut self,
        op: Op,
        operands: &[Value],
        blocks: Vec<Block>,
        results: Values,
    ) -> Values {
        self.push(Stmt { op, operands: operands.into(), blocks, results, source: self.source })
    }

    pub fn emit(&mut self, op: Op, operands: &[Value], ty: Type) -> Value {
        let result = self.fresh(ty);
        self.nest(op, operands, Vec::new(), Values::from_slice(&[result]));
        result
    }

    pub fn effect(&mut self, op: Op, operands: &[Value]) {
        self.nest(op, operands, Vec::new(), Values::new());
    }

    pub fn constant(&mut self, constant: Constant) -> Value {
        self.emit(Op::Const(constant), &[], constant.ty)
    }

    pub fn bool(&mut self, value: bool) -> Value {
        self.constant(Constant::bool(value))
    }

    pub fn int(&mut self, value: i32) -> Value {
        self.constant(Constant::from_i64(Type::I32, value.into()))
    }

    /// A number in the type of `like`.
    pub fn number(&mut self, value: f64, like: Value) -> Value {
        self.constant(Constant::from_f64(self.ty(like), value))
    }

    pub fn unary(&mut self, op: Unary, a: Value) -> Value {
        self.emit(Op::Unary(op), &[a], self.ty(a))
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let ty = if op.is_comparison() { Type::Bool } else { self.ty(a) };
        self.emit(Op::Binary(op), &[a, b], ty)
    }

    /// `a op number`.
    pub fn binary_with(&mut self, op: Binary, a: Value, number: impl Into<f64>) -> Value {
        let b = self.number(number.into(), a);
        self.binary(op, a, b)
    }

    pub fn is_finite(&mut self, value: Value) -> Value {
        let size = self.unary(Unary::Abs, value);
        self.binary_with(Binary::Lt, size, f64::INFINITY)
    }

    /// Whether each index is among the coordinates of its axis.
    pub fn is_inside(&mut self, indices: &[Value], axes: &[Extent]) -> Value {
        let mut is_inside = self.bool(true);
        for (&index, extent) in indices.iter().zip(axes) {
            let (start, end) = (self.int(extent.start), self.int(extent.coordinates().end));
            for holds in
                [self.binary(Binary::Le, start, index), self.binary(Binary::Lt, index, end)]
            {
                is_inside = self.binary(Binary::And, is_inside, holds);
            }
        }
        is_inside
    }

    /// The coordinates, along axes of these lengths, of the point with a row-major `number`.
    pub fn coordinates(&mut self, mut number: Value, lens: &[usize]) -> Values {
        let mut all = Values::new();
        for &len in lens.iter().rev() {
            all.insert(0, self.binary_with(Binary::Rem, number, len as f64));
            number = self.binary_with(Binary::Div, number, len as f64);
        }
        all
    }

    pub fn fma(&mut self, a: Value, b: Value, c: Value) -> Value {
        self.emit(Op::Fma, &[a, b, c], self.ty(a))
    }

    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Value {
        self.emit(Op::Select, &[condition, then, otherwise], self.ty(then))
    }

    pub fn cast(&mut self, value: Value, ty: Type) -> Value {
        self.emit(Op::Cast, &[value], ty)
    }

    pub fn get(&mut self, variable: Variable) -> Value {
        self.emit(Op::Get(variable), &[], self.ty(Value(variable.0)))
    }

    pub fn set(&mut self, variable: Variable, value: Value) {
        self.effect(Op::Set(variable), &[value]);
    }

    pub fn load(&mut self, component: Component, indices: &[Value], ty: Type) -> Value {
        self.emit(Op::Load(component), indices, ty)
    }

    /// Appends a store or an accumulate.
    pub fn write(&mut self, op: Op, indices: &[Value], value: Value) {
        self.effect(op, &[indices, &[value]].concat());
    }

    pub fn bound(&mut self, bound: Bound) -> Value {
        match bound {
            Bound::Const(value) => self.int(value),
            Bound::Argument(index) => self.emit(Op::Argument(index), &[], Type::I32),
            Bound::Cell(component) => self.load(component, &[], Type::I32),
        }
    }

    pub fn assert(&mut self, condition: Value, failure: Failure, details: &[Value]) {
        self.effect(Op::Assert(Arc::new(failure)), &[&[condition], details].concat());
    }

    pub fn branch(&mut self, condition: Value, then: Block, otherwise: Block) -> Values {
        let results = self.fresh_like(&then.yields);
        self.nest(Op::If, &[condition], vec![then, otherwise], results)
    }

    /// Runs what `then` appends only if `condition` holds.
    pub fn when(&mut self, condition: Value, then: impl FnOnce(&mut Self)) {
        self.open();
        then(self);
        let then = self.close(Values::new(), Values::new());
        self.branch(condition, then, Block::default());
    }

    /// Opens the body of a loop that carries values like `initial`, and gives its parameters.
    pub fn open_loop(&mut self, initial: &[Value]) -> Values {
        self.open();
        let mut params = self.fresh_like(initial);
        params.insert(0, self.fresh(Type::I32));
        params
    }

    /// Ends a loop of exactly `limit` passes, whose body leaves `next` to the following pass.
    pub fn close_loop(
        &mut self,
        limit: Value,
        initial: &[Value],
        params: Values,
        next: &[Value],
    ) -> Values {
        let yields = [self.bool(true)].iter().chain(next).copied().collect();
        let body = self.close(params, yields);
        let results = self.fresh_like(initial);
        self.nest(Op::Loop, &[&[limit], initial].concat(), vec![body], results)
    }

    /// As [`close_loop`](Self::close_loop), for a constant number of passes.
    pub fn close_counted_loop(
        &mut self,
        passes: usize,
        initial: &[Value],
        params: Values,
        next: &[Value],
    ) -> Values {
        let body = self.open.pop().expect("a block is open");
        let limit = self.int(passes as i32);
        self.open.push(body);
        self.close_loop(limit, initial, params, next)
    }

    /// Appends copies of the statements of `block` that `wanted` accepts, at any depth, with new
    /// results, and gives the copies of its yields. The parameters must be in `map` already.
    pub fn inline(
        &mut self,
        block: &Block,
        map: &mut ValueMap,
        wanted: fn(&Stmt) -> bool,
    ) -> Values {
        for stmt in block.stmts.iter().filter(|stmt| wanted(stmt)) {
            self.copy(stmt, map, wanted);
        }
        map.all(&block.yields)
    }

    /// The body of another task, with its values numbered after those so far, so that it can be copied here.
    pub fn import(&mut self, task: &Task) -> Block {
        fn renumber(block: &mut Block, offset: u32) {
            block.params.iter_mut().chain(&mut block.yields).for_each(|value| value.0 += offset);
            for stmt in &mut block.stmts {
                stmt.operands
                    .iter_mut()
                    .chain(&mut stmt.results)
                    .for_each(|value| value.0 += offset);
                stmt.blocks.iter_mut().for_each(|nested| renumber(nested, offset));
            }
        }

        let mut body = task.body.clone();
        renumber(&mut body, self.types.len() as u32);
        self.types.extend(&task.types);
        body
    }

    /// Appends a copy of one statement, as [`inline`](Self::inline) does.
    pub fn copy(&mut self, stmt: &Stmt, map: &mut ValueMap, wanted: fn(&Stmt) -> bool) {
        let results = self.fresh_like(&stmt.results);
        map.bind(&stmt.results, &results);
        // A derivative rule is not run where it stands, so nothing is left out of it.
        let wanted = if stmt.op == Op::Custom { |_: &Stmt| true } else { wanted };
        let mut copy = |block: &Block| {
            let params = self.fresh_like(&block.params);
            map.bind(&block.params, &params);
            self.open();
            let yields = self.inline(block, map, wanted);
            self.close(params, yields)
        };
        let blocks = stmt.blocks.iter().map(&mut copy).collect();
        let operands = map.all(&stmt.operands);
        self.push(Stmt { op: stmt.op.clone(), operands, blocks, results, source: stmt.source });
    }
}

/// Hands each statement, after those nested in it, to `replace`, which appends what takes its
/// place and gives the values that stand for its results. Values keep their numbers.
pub fn rewrite(task: &mut Task, mut replace: impl FnMut(&mut Builder, Stmt) -> Values) {
    fn statements(
        builder: &mut Builder,
        map: &mut ValueMap,
        stmts: Vec<Stmt>,
        replace: &mut dyn FnMut(&mut Builder, Stmt) -> Values,
    ) {
        for mut stmt in stmts {
            stmt.operands = map.all(&stmt.operands);
            for block in &mut stmt.blocks {
                builder.open();
                statements(builder, map, std::mem::take(&mut block.stmts), replace);
                *block = builder.close(block.params.clone(), map.all(&block.yields));
            }
            builder.source = stmt.source;
            let results = stmt.results.clone();
            let stand_ins = replace(builder, stmt);
            if stand_ins != results {
                map.bind(&results, &stand_ins);
            }
        }
    }

    let mut builder = Builder::new(std::mem::take(&mut task.types));
    let body = std::mem::take(&mut task.body);
    let mut map = ValueMap::default();
    statements(&mut builder, &mut map, body.stmts, &mut replace);
    builder.finish(task, body.params);
    task.body.yields = map.all(&body.yields);
}

/// Adds the statements that `build` appends to the end of the task's body.
pub fn append(task: &mut Task, build: impl FnOnce(&mut Builder)) {
    let mut builder = Builder::new(std::mem::take(&mut task.types));
    let body = std::mem::take(&mut task.body);
    builder.source = body.stmts.last().map_or(builder.source, |stmt| stmt.source);
    builder.open[0] = body.stmts;
    build(&mut builder);
    builder.finish(task, body.params);
    task.body.yields = body.yields;
}

/// Adds the statements that `build` appends to the start of the task's body.
pub fn prepend(task: &mut Task, build: impl FnOnce(&mut Builder)) {
    let before = task.body.stmts.len();
    append(task, build);
    task.body.stmts.rotate_left(before);
}
