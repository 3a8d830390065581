//! Gives every value and every scalar in memory a shadow: an `i32` that an analysis computes as the
//! task runs. Zero stands for nothing to report, and the greater of two shadows wins.
//!
//! This file carries shadows through branches, loops and memory. An [`ShadowAnalysis`] says what each
//! operation does to them. Those of memory lie where the adjoints would, since no analysis has any.
//!
//! ```text
//! y[i] = a + b   =>   y[i] = a + b
//!                     y_shadow[i] = max(a_shadow, b_shadow)
//! ```

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    ir::{
        Arrangement, Binary, Block, Builder, Component, Exchange, Layout, Op, Reduction, Stmt,
        Task, Type, Value, Values,
    },
    opt::clean_up,
};

pub(super) trait ShadowAnalysis {
    /// Appends a statement that is no branch or loop, and the code for its shadows.
    fn operation(&mut self, shadows: &mut Shadows, stmt: &Stmt);

    /// Follows a branch or a loop. `control` is the shadow of all that steered it.
    fn after_control_flow(&mut self, _shadows: &mut Shadows, _stmt: &Stmt, _control: Value) {}
}

pub(super) struct Shadows {
    pub builder: Builder,
    values: FxHashMap<Value, Value>,
    /// What is added to the number of a slot, to get that of its shadows.
    slot_offset: usize,
    /// The same for a shared array.
    array_offset: u32,
    verdict: Component,
}

/// The layout of the shadows of a storage.
pub fn shadow_layout(layout: &Arc<Layout>) -> Arc<Layout> {
    let (axes, types) = (layout.axes().to_vec(), vec![Type::I32; layout.types().len()]);
    Arc::new(Layout::new(axes, types, layout.plain().arrangement()))
}

/// The task with the analysis in it. Its last slot is the verdict, one `i32` that the analysis may
/// raise.
pub(super) fn with_shadows(task: &Task, analysis: &mut impl ShadowAnalysis) -> Task {
    let mut extended = Task { body: Block::default(), ..task.clone() };
    for slot in 0..task.slots.len() {
        let mirror = extended.add_mirror(slot, |binding| binding.adjoint = true);
        extended.slots[mirror].layout = shadow_layout(task.layout(slot));
    }
    let scalar = Layout::new(Vec::new(), vec![Type::I32], Arrangement::Interleaved);
    let verdict = Component { slot: extended.add_slot(Arc::new(scalar)), index: 0 };

    let (builder, values) = (Builder::new(task.types.clone()), FxHashMap::default());
    let mut shadows = Shadows {
        builder,
        values,
        slot_offset: task.slots.len(),
        array_offset: task.body.array_ids(),
        verdict,
    };
    shadows.statements(&task.body, analysis);
    shadows.builder.finish(&mut extended, task.body.params.clone());
    clean_up(&mut extended);
    extended
}

impl Shadows {
    pub fn of(&mut self, value: Value) -> Value {
        self.values.get(&value).copied().unwrap_or_else(|| self.builder.int(0))
    }

    pub fn of_each(&mut self, values: &[Value]) -> Values {
        values.iter().map(|&value| self.of(value)).collect()
    }

    pub fn set(&mut self, value: Value, shadow: Value) {
        self.values.insert(value, shadow);
    }

    pub fn greatest(&mut self, shadows: &[Value]) -> Value {
        let zero = self.builder.int(0);
        shadows.iter().fold(zero, |most, &shadow| self.builder.binary(Binary::Max, most, shadow))
    }

    /// The shadow, or zero if the condition holds.
    pub fn unless(&mut self, condition: Value, shadow: Value) -> Value {
        let zero = self.builder.int(0);
        self.builder.select(condition, zero, shadow)
    }

    pub fn load(&mut self, component: Component, indices: &[Value]) -> Value {
        self.builder.load(self.in_memory(component), indices, Type::I32)
    }

    /// Does to a shadow in memory what `stmt` does to the scalar: replaces it, or adds to it.
    pub fn write(&mut self, stmt: &Stmt, component: Component, shadow: Value) {
        match stmt.op {
            Op::Store(_) => {
                self.builder.write(Op::Store(self.in_memory(component)), stmt.indices(), shadow)
            }
            _ => self.raise(component, stmt.indices(), shadow),
        }
    }

    pub fn raise(&mut self, component: Component, indices: &[Value], shadow: Value) {
        self.accumulate(self.in_memory(component), indices, shadow);
    }

    /// Drops the shadow of an element if its old value loses the launch's minimum or maximum.
    pub fn rescale(&mut self, component: Component, how: Reduction, indices: &[Value]) {
        let zero = self.builder.int(0);
        self.builder.write(Op::Rescale(self.in_memory(component), how), indices, zero);
    }

    pub fn raise_verdict(&mut self, shadow: Value) {
        self.accumulate(self.verdict, &[], shadow);
    }

    /// Whether an operand without a shadow makes some others irrelevant, as a zero does in a
    /// product, and how many of the first operands that concerns.
    pub fn absorption(&mut self, stmt: &Stmt) -> (Value, usize) {
        let is_bool = self.builder.ty(stmt.result()) == Type::Bool;
        let (absorbing, concerned, element) = match stmt.op {
            Op::Binary(Binary::Mul | Binary::MulOrZero) | Op::Fma => (2, 2, 0),
            Op::TripleProduct(_) => (3, 3, 0),
            Op::Binary(Binary::Div) => (1, 2, 0),
            Op::Binary(Binary::And) if is_bool => (2, 2, 0),
            Op::Binary(Binary::Or) if is_bool => (2, 2, 1),
            _ => (0, 0, 0),
        };
        let mut is_absorbed = self.builder.bool(false);
        for &operand in &stmt.operands[..absorbing] {
            let (shadow, b) = (self.of(operand), &mut self.builder);
            let (is_clean, absorbs) =
                (b.binary_with(Binary::Eq, shadow, 0), b.binary_with(Binary::Eq, operand, element));
            let absorbs = b.binary(Binary::And, is_clean, absorbs);
            is_absorbed = b.binary(Binary::Or, is_absorbed, absorbs);
        }
        (is_absorbed, concerned)
    }

    fn in_memory(&self, component: Component) -> Component {
        Component { slot: component.slot + self.slot_offset, ..component }
    }

    fn accumulate(&mut self, to: Component, indices: &[Value], shadow: Value) {
        let is_news = self.builder.binary_with(Binary::Ne, shadow, 0);
        self.builder
            .when(is_news, |b| b.write(Op::Accumulate(to, Reduction::Max), indices, shadow));
    }

    fn statements(&mut self, block: &Block, analysis: &mut impl ShadowAnalysis) {
        for stmt in &block.stmts {
            self.builder.source = stmt.source;
            let control = match stmt.op {
                Op::If => self.branch(stmt, analysis),
                Op::Loop => self.repeat(stmt, analysis),
                _ if stmt.op.needs_workgroup() => {
                    self.workgroup(stmt);
                    continue;
                }
                _ => {
                    analysis.operation(self, stmt);
                    continue;
                }
            };
            analysis.after_control_flow(self, stmt, control);
        }
    }

    /// A shared array has shadows as a field does. A sum over lanes takes the greatest of all theirs.
    fn workgroup(&mut self, stmt: &Stmt) {
        self.builder.push(stmt.clone());
        let (mut op, shadows) = (stmt.op.clone(), self.of_each(&stmt.operands));
        let shadow = self.greatest(&shadows);
        op.array_mut().into_iter().for_each(|array| array.id += self.array_offset);
        let b = &mut self.builder;
        let passed = match op {
            Op::Recall(_) => b.emit(op, &stmt.operands, Type::I32),
            Op::Exchange(Exchange::Shuffle) => {
                b.emit(op, &[shadows[0], stmt.operands[1]], Type::I32)
            }
            Op::Exchange(_) => b.emit(Op::Exchange(Exchange::Greatest), &[shadow], Type::I32),
            Op::Stash(_) => return b.effect(op, &[stmt.operands[0], shadow]),
            Op::Combine(array, _) => {
                return b.effect(Op::Combine(array, Reduction::Max), &[stmt.operands[0], shadow]);
            }
            _ => return,
        };
        let of_index = shadows[shadows.len() - 1];
        let shadow = self.greatest(&[passed, of_index]);
        self.set(stmt.result(), shadow);
    }

    fn branch(&mut self, stmt: &Stmt, analysis: &mut impl ShadowAnalysis) -> Value {
        let mut arms = Vec::new();
        for arm in &stmt.blocks {
            self.builder.open();
            self.statements(arm, analysis);
            let yields = [&arm.yields[..], &self.of_each(&arm.yields)].concat();
            arms.push(self.builder.close(Values::new(), yields.into()));
        }
        let results = [&stmt.results[..], &self.declare(&stmt.results)].concat();
        self.builder.source = stmt.source;
        self.builder.nest(Op::If, &stmt.operands, arms, results.into());
        self.of(stmt.operands[0])
    }

    /// The loop also carries the shadow of its limit and its conditions, then those of its values.
    fn repeat(&mut self, stmt: &Stmt, analysis: &mut impl ShadowAnalysis) -> Value {
        let body = &stmt.blocks[0];
        let operands = [&stmt.operands[..], &self.of_each(&stmt.operands)].concat();
        let [so_far, control] = [(); 2].map(|()| self.builder.fresh(Type::I32));
        let params = [&body.params[..], &[so_far], &self.declare(&body.params[1..])].concat();

        self.builder.open();
        self.statements(body, analysis);
        let mut next = self.of_each(&body.yields);
        next[0] = self.greatest(&[so_far, next[0]]);
        let body = self.builder.close(params.into(), [&body.yields[..], &next].concat().into());
        let results = [&stmt.results[..], &[control], &self.declare(&stmt.results)].concat();
        self.builder.source = stmt.source;
        self.builder.nest(Op::Loop, &operands, vec![body], results.into());
        control
    }

    fn declare(&mut self, values: &[Value]) -> Values {
        let shadows: Values = values.iter().map(|_| self.builder.fresh(Type::I32)).collect();
        self.values.extend(values.iter().copied().zip(shadows.iter().copied()));
        shadows
    }
}
