//! Writes a program's kernels with the builder API, as a user would.

use std::ops::Range;

use costate::prelude::*;

use super::program::{
    self, ARRAY_LEN, Binary, FLOAT_REGISTERS, Float, How, INT_REGISTERS, Int, IntOp, MAX_DRAWS,
    Place, Program, Stmt, Test, Unary,
};

/// The scalar fields of a program, by number. The components of a vector are such fields.
#[derive(Clone, Copy)]
pub enum Handle<T> {
    Float(Field<T>),
    Int(Field<i32>),
}

impl<T: Real> Handle<T> {
    pub fn float(self) -> Field<T> {
        let Self::Float(field) = self else { panic!("an integer field is used for floats") };
        field
    }

    fn int(self) -> Field<i32> {
        let Self::Int(field) = self else { panic!("a float field is used for integers") };
        field
    }
}

/// Two fields, the scalar, and the step, the end and the number of the launch.
pub type Parameters<T> = ([Field<T>; 2], Expr<T>, Vector<i32, 3>);

/// `journal` is where the kernel notes its random draws, for the oracle.
pub fn kernel<T: Real>(
    rt: &Runtime,
    (program, number): (&Program, usize),
    handles: &[Handle<T>],
    journal: Field<T>,
) -> Result<Kernel<Parameters<T>>> {
    let program::Kernel { arguments, body } = &program.kernels[number];
    let record = |given: [Field<T>; 2], argument: Expr<T>, integers: Vector<i32, 3>| {
        let mut handles = handles.to_vec();
        for (&field, given) in arguments.iter().flatten().zip(given) {
            handles[field] = Handle::Float(given);
        }
        let frame = Frame {
            handles: &handles,
            journal,
            argument,
            integers: integers.entries(),
            floats: [argument, 0.5.into(), (-0.25).into()].map(var),
            ints: [1; INT_REGISTERS].map(var),
            array: local_array(ARRAY_LEN, 0.75),
            indices: Vec::new(),
            stream: [0.into(); 2],
            line_start: program.line.start,
            draws: var(0),
            calls_operations: program.calls_operations(),
        };
        frame.block(body);
    };
    rt.kernel(&format!("kernel{number}"), record)
}

type Registers<T> = ([Expr<T>; FLOAT_REGISTERS], [Expr<i32>; INT_REGISTERS], [Expr<T>; ARRAY_LEN]);

#[derive(Clone)]
struct Frame<'a, T> {
    handles: &'a [Handle<T>],
    journal: Field<T>,
    argument: Expr<T>,
    integers: [Expr<i32>; 3],
    floats: [Var<T>; FLOAT_REGISTERS],
    ints: [Var<i32>; INT_REGISTERS],
    array: LocalArray<T>,
    indices: Vec<Expr<i32>>,
    /// The parallel loop and the iteration.
    stream: [Expr<i32>; 2],
    line_start: i32,
    draws: Var<i32>,
    calls_operations: bool,
}

#[derive(Clone)]
pub struct At(pub Vec<Expr<i32>>);

impl costate::Indices for At {
    fn indices(self) -> Vec<Expr<i32>> {
        self.0
    }
}

fn write<N: Number>(how: How, field: Field<N>, at: At, value: Expr<N>) {
    match how {
        How::Set => field.set(at, value),
        How::Add => field.add(at, value),
        How::Min => field.atomic_min(at, value),
        How::Max => field.atomic_max(at, value),
    }
}

impl<T: Real> Frame<'_, T> {
    /// With variables of its own, which start from the values of these.
    fn fork(&self) -> Self {
        let array = local_array(ARRAY_LEN, 0.0);
        (0..ARRAY_LEN).for_each(|k| array.set(k, self.array.at(k)));
        let (floats, ints) = (self.floats.map(|x| var(x.get())), self.ints.map(|n| var(n.get())));
        Self { floats, ints, array, draws: var(0), ..self.clone() }
    }

    fn registers(&self) -> Registers<T> {
        let array = std::array::from_fn(|k| self.array.at(k));
        (self.floats.map(Var::get), self.ints.map(Var::get), array)
    }

    fn set_registers(&self, (floats, ints, array): Registers<T>) {
        self.floats.iter().zip(floats).for_each(|(register, x)| register.set(x));
        self.ints.iter().zip(ints).for_each(|(register, n)| register.set(n));
        (0..ARRAY_LEN).for_each(|k| self.array.set(k, array[k]));
    }

    fn apply<A: costate::Aggregate>(&self, input: A, operation: impl Fn(A) -> Expr<T>) -> Expr<T> {
        if self.calls_operations { call(input, operation) } else { operation(input) }
    }

    fn pass(&self, index: Expr<i32>, body: &[Stmt]) {
        Self { indices: [&self.indices[..], &[index]].concat(), ..self.clone() }.block(body);
    }

    fn block(&self, block: &[Stmt]) {
        block.iter().for_each(|stmt| self.stmt(stmt));
    }

    fn stmt(&self, stmt: &Stmt) {
        match stmt {
            Stmt::Assign(register, value) => self.floats[*register].set(self.float(value)),
            Stmt::AssignInt(register, value) => self.ints[*register].set(self.int(value)),
            Stmt::AssignEntry(index, value) => self.array.set(self.int(index), self.float(value)),
            Stmt::Write(how, place, values) => {
                let at = self.at(place);
                let values: Vec<_> = values.iter().map(|value| self.float(value)).collect();
                for (handle, value) in self.handles[place.0..].iter().zip(values) {
                    write(*how, handle.float(), at.clone(), value);
                }
            }
            Stmt::WriteInt(how, place, value) => {
                write(*how, self.handles[place.0].int(), self.at(place), self.int(value));
            }
            Stmt::Fetch(register, place, value) => {
                let field = self.handles[place.0].float();
                self.floats[*register].set(field.fetch_add(self.at(place), self.float(value)));
            }
            Stmt::FetchInt(register, place, value) => {
                let field = self.handles[place.0].int();
                self.ints[*register].set(field.fetch_add(self.at(place), self.int(value)));
            }
            Stmt::If(test, then, otherwise) => {
                if_else(self.test(test), || self.block(then), || self.block(otherwise));
            }
            Stmt::Repeat(span, body) => repeat(self.span(span), |index| self.pass(index, body)),
            Stmt::While(test, most, body) => {
                let passes = var::<i32>(0);
                repeat_while(
                    || passes.get().lt(*most).and_then(|| self.test(test)),
                    || {
                        passes.add(1);
                        self.pass(passes.get() - 1, body);
                    },
                );
            }
            Stmt::Break => break_loop(),
            Stmt::Continue => continue_loop(),
            Stmt::Gradient(body, energy) => {
                let slopes = gradient([0, 1].map(|k| self.floats[k].get()), |point| {
                    let inner = self.fork();
                    inner.floats.iter().zip(point).for_each(|(register, x)| register.set(x));
                    inner.block(body);
                    inner.float(energy)
                });
                self.floats.iter().zip(slopes).for_each(|(register, slope)| register.set(slope));
            }
            Stmt::Call(body) => self.set_registers(call(self.registers(), |registers| {
                let inner = self.fork();
                inner.set_registers(registers);
                inner.block(body);
                inner.registers()
            })),
            Stmt::Parallel(number, domain, body) => {
                let iterate = |indices: &[Expr<i32>]| {
                    let stream = [(*number).into(), indices[0] - self.line_start];
                    Self { indices: indices.into(), stream, ..self.fork() }.block(body);
                };
                match &domain[..] {
                    [rows, columns] => {
                        parallel([rows, columns].map(|s| self.span(s)), |ij| iterate(&ij))
                    }
                    _ => parallel(self.span(&domain[0]), |i| iterate(&[i])),
                }
            }
        }
    }

    fn at(&self, place: &Place) -> At {
        At(place.1.iter().map(|index| self.int(index)).collect())
    }

    fn span(&self, span: &Range<Int>) -> Range<Expr<i32>> {
        self.int(&span.start)..self.int(&span.end)
    }

    fn float(&self, float: &Float) -> Expr<T> {
        match float {
            &Float::Const(value) => value.into(),
            &Float::Register(register) => self.floats[register].get(),
            Float::Argument => self.argument,
            Float::Load(place) => self.handles[place.0].float().at(self.at(place)),
            Float::Entry(index) => self.array.at(self.int(index)),
            Float::FromInt(int) => self.int(int).cast(),
            Float::Random => if_else(self.draws.get().lt(MAX_DRAWS), || self.draw(), || 0.5.into()),
            Float::Formula(x) => Self { calls_operations: false, ..self.clone() }.float(x),
            Float::Unary(op, x) => self.apply(self.float(x), |x| unary(*op, x)),
            Float::Binary(op, pair) => {
                self.apply(pair.each_ref().map(|x| self.float(x)), |[a, b]| binary(*op, a, b))
            }
            Float::Select(test, arms) => {
                select::<T>(self.test(test), self.float(&arms[0]), self.float(&arms[1]))
            }
            Float::Branch(test, arms) => {
                if_else(self.test(test), || self.float(&arms[0]), || self.float(&arms[1]))
            }
            Float::Custom(pair) => custom_rule(self.float(&pair[0]), Expr::tanh, |x, y, dx| {
                dx * (x.cos() + y * self.float(&pair[1]))
            }),
        }
    }

    fn draw(&self) -> Expr<T> {
        let ([number, iteration], drawn) = (self.stream, random());
        self.journal.set([self.integers[2], number, iteration, self.draws.get()], drawn);
        self.draws.add(1);
        drawn
    }

    fn int(&self, int: &Int) -> Expr<i32> {
        match int {
            &Int::Const(value) => value.into(),
            &Int::Register(register) => self.ints[register].get(),
            &Int::Index(depth) => self.indices[depth],
            Int::Step => self.integers[0],
            Int::End => self.integers[1],
            Int::Load(place) => self.handles[place.0].int().at(self.at(place)),
            Int::Floor(x) => self.float(x).floor().cast(),
            Int::Binary(op, pair) => {
                let (a, b) = (self.int(&pair[0]), self.int(&pair[1]));
                match op {
                    IntOp::Add => a + b,
                    IntOp::Sub => a - b,
                    IntOp::Mul => a * b,
                    IntOp::Div => a / b,
                    IntOp::Rem => a % b,
                    IntOp::DivEuclid => a.div_euclid(b),
                    IntOp::RemEuclid => a.rem_euclid(b),
                    IntOp::Min => a.min(b),
                    IntOp::Max => a.max(b),
                    IntOp::And => a & b,
                }
            }
        }
    }

    fn test(&self, test: &Test) -> Expr<bool> {
        match test {
            Test::Less(pair) => self.float(&pair[0]).lt(self.float(&pair[1])),
            Test::LessInt(pair) => self.int(&pair[0]).lt(self.int(&pair[1])),
            Test::EqualInt(pair) => self.int(&pair[0]).eq(self.int(&pair[1])),
            Test::Not(test) => !self.test(test),
            Test::And(pair) => self.test(&pair[0]) & self.test(&pair[1]),
            Test::OrElse(pair) => self.test(&pair[0]).or_else(|| self.test(&pair[1])),
        }
    }
}

fn unary<T: Real>(op: Unary, x: Expr<T>) -> Expr<T> {
    match op {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Floor => x.floor(),
        Unary::Square => x.squared(),
        Unary::Sqrt => x.sqrt(),
        Unary::Exp => x.exp(),
        Unary::Ln => x.ln(),
        Unary::Sin => x.sin(),
        Unary::WideSin => x.cast::<f64>().sin().cast(),
        Unary::Cos => x.cos(),
        Unary::Tan => x.tan(),
        Unary::Asin => x.asin(),
        Unary::Acos => x.acos(),
        Unary::Tanh => x.tanh(),
        Unary::Ln1p => x.ln_1p(),
        Unary::ExpM1 => x.exp_m1(),
        Unary::Sinh => x.sinh(),
        Unary::Cosh => x.cosh(),
        Unary::Asinh => x.asinh(),
        Unary::Acosh => x.acosh(),
        Unary::Atanh => x.atanh(),
        Unary::Erf => x.erf(),
        Unary::Erfc => x.erfc(),
        Unary::Cbrt => x.cbrt(),
        Unary::Sigmoid => x.sigmoid(),
        Unary::Softplus => x.softplus(),
        Unary::StopGradient => stop_gradient(x),
    }
}

fn binary<T: Real>(op: Binary, a: Expr<T>, b: Expr<T>) -> Expr<T> {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::Pow => a.powf(b),
        Binary::Atan2 => a.atan2(b),
        Binary::Hypot => a.hypot(b),
    }
}
