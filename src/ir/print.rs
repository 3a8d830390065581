//! The text form of a task, for listings, dumps and the tests of passes. `parse` reads it back.

use std::{
    fmt::{self, Display, Formatter},
    sync::Arc,
};

use super::{
    AccessKind, Arrangement, Block, Bound, Component, ComponentSet, Failure, Function, Op, Scratch,
    Stmt, Task, Value,
    gpu::{Address, GpuOp, Space, WorkgroupArray},
};

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl Display for Component {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "s{}.{}", self.slot, self.index)
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.memory {
            Space::Slot(slot) => write!(f, "s{slot}"),
            Space::Workgroup(WorkgroupArray { id, len, ty }) => write!(f, "w{id}/{len}/{ty}"),
            other => write!(f, "{}", name_of(&other)),
        }?;
        write!(f, "@{}", self.displacement)
    }
}

impl Display for Bound {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Const(value) => write!(f, "{value}"),
            Self::Argument(index) => write!(f, "argument {index}"),
            Self::Cell(component) => write!(f, "{component}"),
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let access = |kind: &AccessKind| match kind {
            AccessKind::Accumulate(how) => format!("accumulate {}", name_of(how)),
            AccessKind::FetchAdd => "fetch_add".into(),
            other => name_of(other),
        };
        match self {
            Self::Message(text) => write!(f, "{text:?}"),
            Self::SharedRace { this, other, other_source } => {
                let [this, other] = [access(this), access(other)];
                write!(f, "shared_race {this} against {other} on line {}", other_source.line)
            }
            Self::Singular(reason) => write!(f, "singular {reason:?}"),
            Self::OutOfBounds { component, axis } => {
                write!(f, "out_of_bounds {component} axis {axis}")
            }
            Self::Outside { field, axis, extent } => {
                write!(f, "outside {field:?} axis {axis} {:?}", extent.coordinates())
            }
            Self::DivisionByZero => write!(f, "division_by_zero"),
            Self::Race { component, this, other, other_source } => {
                let (this, other, line) = (access(this), access(other), other_source.line);
                write!(f, "race {component} {this} against {other} on line {line}")
            }
            Self::NotFinite(sources) => {
                write!(f, "not_finite [{}]", list(sources.iter().map(|at| at.line)))
            }
        }
    }
}

impl Display for Task {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let callees = self.body.callees();
        for (number, callee) in callees.iter().enumerate() {
            write!(f, "function f{number}")?;
            callee.print_block(f, &callee.body, &callees, 0)?;
            writeln!(f)?;
        }
        for (index, slot) in self.slots.iter().enumerate() {
            let (layout, binding) = (&slot.layout, slot.binding);
            let axes = list(layout.axes().iter().map(|axis| format!("{:?}", axis.coordinates())));
            let types = (layout.types().iter().enumerate()).map(|(k, ty)| {
                layout.format(k).map_or(ty.to_string(), |to| format!("{ty} as {to}"))
            });
            write!(f, "slot s{index}: [{axes}] of ({})", list(types))?;
            match layout.arrangement() {
                Arrangement::Interleaved => {}
                Arrangement::Planar => write!(f, " apart")?,
                Arrangement::Tiled => write!(f, " apart in rows")?,
            }
            if binding.origin != index {
                let dual = if binding.dual { " dual" } else { "" };
                let adjoint = if binding.adjoint { " adjoint" } else { "" };
                write!(f, ",{dual}{adjoint} of s{}", binding.origin)?;
            }
            for (flag, text) in [
                (slot.bookkeeping, "bookkeeping"),
                (slot.is_log, "log"),
                (slot.is_race_free, "race-free"),
            ] {
                flag.then(|| write!(f, ", {text}")).transpose()?;
            }
            if slot.sole_stores != ComponentSet::EMPTY {
                let components =
                    (0..layout.types().len()).filter(|&k| slot.sole_stores.contains(k));
                write!(f, ", sole stores [{}]", list(components))?;
            }
            slot.guards.map(|guarded| write!(f, ", guards s{guarded}")).transpose()?;
            writeln!(f)?;
        }
        match self.domain.as_slice() {
            [] => write!(f, "serial")?,
            axes => {
                let axes = axes.iter().map(|axis| format!("{}..{}", axis.start, axis.end));
                write!(f, "parallel [{}]", list(axes))?;
            }
        }
        self.print_block(f, &self.body, &callees, 0)?;
        writeln!(f)
    }
}

impl Task {
    fn print_block(
        &self,
        f: &mut Formatter<'_>,
        block: &Block,
        callees: &[&Arc<Function>],
        depth: usize,
    ) -> fmt::Result {
        let indent = "  ".repeat(depth);
        if !block.params.is_empty() {
            write!(f, " |{}|", self.typed(&block.params))?;
        }
        writeln!(f, " {{")?;
        for stmt in &block.stmts {
            write!(f, "{indent}  ")?;
            if !stmt.results.is_empty() {
                write!(f, "{} = ", self.typed(&stmt.results))?;
            }
            write!(f, "{}", operation(stmt, callees).trim_end())?;
            for nested in &stmt.blocks {
                self.print_block(f, nested, callees, depth + 1)?;
            }
            writeln!(f)?;
        }
        if !block.yields.is_empty() {
            writeln!(f, "{indent}  yield {}", list(&block.yields))?;
        }
        write!(f, "{indent}}}")
    }

    fn typed(&self, values: &[Value]) -> String {
        list(values.iter().map(|&value| format!("{value}: {}", self.ty(value))))
    }
}

impl Display for Scratch {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}/{}", if self.is_shared { "g" } else { "a" }, self.id, self.len)
    }
}

fn operation(stmt: &Stmt, callees: &[&Arc<Function>]) -> String {
    let operands = list(&stmt.operands);
    let place = |component| format!("{component}[{}]", list(stmt.indices()));
    match &stmt.op {
        Op::Const(constant) => constant.to_string(),
        Op::Argument(index) => format!("argument {index}"),
        Op::Unary(op) => format!("{} {operands}", name_of(op)),
        Op::Binary(op) => format!("{} {operands}", name_of(op)),
        Op::Quantise(format) => format!("quantise {operands} to {format}"),
        Op::Load(component) => format!("load {}", place(component)),
        Op::Logged(component) => format!("logged {}, {}", place(component), stmt.value()),
        Op::Store(component) => format!("store {}, {}", place(component), stmt.value()),
        Op::FetchAdd(component) => format!("fetch_add {}, {}", place(component), stmt.value()),
        Op::Accumulate(component, how) => {
            format!("accumulate {} {}, {}", name_of(how), place(component), stmt.value())
        }
        Op::Share(component, how) => {
            format!("share {} {}, {}", name_of(how), place(component), stmt.value())
        }
        Op::Rescale(component, how) => {
            format!("rescale {} {}, {}", name_of(how), place(component), stmt.value())
        }
        Op::Stash(array) => format!("stash {array} {operands}"),
        Op::Recall(array) => format!("recall {array} {operands}"),
        Op::Combine(array, how) => format!("combine {} {array} {operands}", name_of(how)),
        Op::Exchange(how) => format!("exchange {} {operands}", name_of(how)),
        Op::Call(callee) => {
            let number = callees.iter().take_while(|&&other| other != callee).count();
            format!("call f{number} {operands}")
        }
        Op::Assert(failure) => format!("assert {operands} else {failure}"),
        Op::Print(text) => format!("print {text:?} {operands}"),
        Op::TripleProduct(multiply) => format!("triple {} {operands}", name_of(multiply)),
        Op::Get(variable) => format!("get x{}", variable.0),
        Op::Set(variable) => format!("set x{} {operands}", variable.0),
        Op::Structure(component, what) => {
            format!("structure {} {}", name_of(what), place(component))
        }
        Op::Edge { slot, axis, upper } => {
            format!("edge s{slot} {axis} {}", if *upper { "end" } else { "start" })
        }
        Op::Gpu(GpuOp::Routed(component, how, route)) => {
            let (route, how) = (name_of(route), name_of(how));
            format!("routed {route} {how} {}, {}", place(component), stmt.value())
        }
        Op::Gpu(GpuOp::Input(input)) => format!("input {}", name_of(input)),
        Op::Gpu(GpuOp::Read(address)) => format!("read {address} {operands}"),
        Op::Gpu(GpuOp::Write(address)) => format!("write {address} {operands}"),
        Op::Gpu(GpuOp::Atomic(address, how)) => {
            format!("atomic {} {address} {operands}", name_of(how))
        }
        Op::Gpu(GpuOp::Total(address, how, number)) => {
            format!("total({number}) {} {address} {operands}", name_of(how))
        }
        Op::Gpu(other) => format!("{} {operands}", name_of(other)),
        other => format!("{} {operands}", name_of(other)),
    }
}

pub(super) fn name_of(variant: &impl fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
