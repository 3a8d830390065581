//! The text form of a task, for dumps and snapshot tests.

use std::fmt::{self, Display, Formatter};

use super::{Arrangement, Block, Bound, Component, Op, Stmt, Task, Value};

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

impl Display for Bound {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Const(value) => write!(f, "{value}"),
            Self::Argument(index) => write!(f, "argument {index}"),
            Self::Cell(component) => write!(f, "{component}"),
        }
    }
}

impl Display for Task {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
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
            writeln!(f)?;
        }
        match self.domain.as_slice() {
            [] => write!(f, "serial")?,
            axes => {
                let axes = axes.iter().map(|axis| format!("{}..{}", axis.start, axis.end));
                write!(f, "parallel [{}]", list(axes))?;
            }
        }
        self.print_block(f, &self.body, 0)?;
        writeln!(f)
    }
}

impl Task {
    fn print_block(&self, f: &mut Formatter<'_>, block: &Block, depth: usize) -> fmt::Result {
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
            write!(f, "{}", operation(stmt).trim_end())?;
            for nested in &stmt.blocks {
                self.print_block(f, nested, depth + 1)?;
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

fn operation(stmt: &Stmt) -> String {
    let operands = list(&stmt.operands);
    let name = |op: &dyn fmt::Debug| format!("{op:?}").to_lowercase();
    let place = |component| format!("{component}[{}]", list(stmt.indices()));
    match &stmt.op {
        Op::Const(constant) => constant.to_string(),
        Op::Argument(index) => format!("argument {index}"),
        Op::Unary(op) => format!("{} {operands}", name(op)),
        Op::Binary(op) => format!("{} {operands}", name(op)),
        Op::Quantise(format) => format!("quantise {operands} to {format}"),
        Op::Load(component) => format!("load {}", place(component)),
        Op::Logged(component) => format!("logged {}, {}", place(component), stmt.value()),
        Op::Store(component) => format!("store {}, {}", place(component), stmt.value()),
        Op::FetchAdd(component) => format!("fetch_add {}, {}", place(component), stmt.value()),
        Op::Accumulate(component, how) => {
            format!("accumulate {} {}, {}", name(how), place(component), stmt.value())
        }
        Op::Stash(array) => format!("stash a{} {operands}", array.id),
        Op::Recall(array) => format!("recall a{} {operands}", array.id),
        Op::Assert(failure) => format!("assert {operands} else {failure:?}"),
        Op::Print(text) => format!("print {text:?} {operands}"),
        other => format!("{} {operands}", name(other)),
    }
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
