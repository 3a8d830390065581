//! Evaluates a program's tree in order, over dual numbers, and notes its faults. It uses nothing of
//! the library.

use std::ops::{ControlFlow, Range};

use super::{
    dice::Dice,
    dual::{Dual, Function, Jet, Number},
    faults::{Fault, Faults, Touch},
    program::*,
    ties::{Kink, Ties},
};

/// What a run does differently from the exact one.
#[derive(Clone, Copy, Default)]
pub struct Disturbance<'a> {
    /// The relative error that each rounded operation may make.
    pub noise: f64,
    /// The expressions that these faults blame give garbage.
    pub scrambled: Option<&'a Faults>,
}

/// A comparison of floats, which rounding might have decided the other way.
pub struct Decision {
    pub margin: f64,
    pub size: f64,
}

#[derive(Default)]
pub struct Evaluation {
    pub fields: Vec<Vec<Jet>>,
    pub faults: Faults,
    pub decisions: Vec<Decision>,
    pub ties: Ties,
    pub used_launch_rule: bool,
}

/// The number that was drawn, by launch, parallel loop, iteration and count.
pub type Draws<'a> = &'a dyn Fn([usize; 4]) -> f64;

pub fn evaluate(program: &Program, draws: Draws, disturbance: Disturbance) -> Evaluation {
    let constants = |field: &Field| field.values(field.contents).into_iter().map(Jet::of).collect();
    let mut fields: Vec<Vec<Jet>> = program.fields.iter().map(constants).collect();
    for &field in &program.parameters {
        let [v, u] = [Probe::Direction, Probe::Projection].map(|probe| program.probe(probe, field));
        for (cell, jet) in fields[field].iter_mut().enumerate() {
            (jet.value.value.slope, jet.value.slope.value) = (v[cell], u[cell]);
        }
    }
    let mut oracle = Oracle {
        program,
        draws,
        disturbance,
        result: Evaluation { fields, ..Evaluation::default() },
        launch: None,
        argument: Jet::of(0.0),
        is_detached: false,
        indices: Vec::new(),
    };
    program.rollout.iter().for_each(|action| oracle.action(action));
    oracle.result
}

struct Oracle<'a> {
    program: &'a Program,
    draws: Draws<'a>,
    disturbance: Disturbance<'a>,
    result: Evaluation,
    launch: Option<&'a Launch>,
    argument: Jet,
    is_detached: bool,
    indices: Vec<i32>,
}

#[derive(Clone)]
struct Frame {
    floats: [Jet; FLOAT_REGISTERS],
    ints: [i32; INT_REGISTERS],
    array: [Jet; ARRAY_LEN],
    /// The parallel loop, the iteration, and the draws so far.
    stream: [usize; 3],
}

enum Jump {
    Break,
    Continue,
}

impl<'a> Oracle<'a> {
    fn action(&mut self, action: &'a Action) {
        match action {
            Action::Launch(launch) => self.run(launch, false),
            Action::Detached(launch) => self.run(launch, true),
            &Action::Fill(field, value) => self.result.fields[field].fill(Jet::of(value)),
            &Action::Set(field, ref at, value) => {
                let cell = self.cell(field, at).expect("the host stays in bounds");
                self.result.fields[field][cell] = Jet::of(value);
            }
            &Action::Write(field, contents) => {
                let values = self.program.fields[field].values(contents);
                self.result.fields[field] = values.into_iter().map(Jet::of).collect();
            }
            &Action::Copy(from, to) => self.result.fields[to] = self.result.fields[from].clone(),
            &Action::Steer(field, ref at, threshold, ref launch) => {
                let cell = self.cell(field, at).expect("the host stays in bounds");
                if self.is_less(Jet::of(threshold), self.result.fields[field][cell]) {
                    self.run(launch, false);
                }
            }
            &Action::Rule { input, output } => {
                self.result.used_launch_rule = true;
                let by_rule = |&x: &Jet| {
                    let value = Jet::of(x.real());
                    self.rounded(value.apply(Function::Sin) + (x - value) * value)
                };
                self.result.fields[output] =
                    self.result.fields[input].iter().map(by_rule).collect();
            }
        }
    }

    fn run(&mut self, launch: &'a Launch, is_detached: bool) {
        (self.launch, self.is_detached) = (Some(launch), is_detached);
        self.result.ties.start_launch();
        self.argument = match launch.scalar {
            Scalar::Number(value) => Jet::of(value),
            Scalar::Field(field) => self.loaded(self.result.fields[field][0]),
        };
        let mut frame = Frame {
            floats: [self.argument, Jet::of(0.5), Jet::of(-0.25)],
            ints: [1; INT_REGISTERS],
            array: [Jet::of(0.75); ARRAY_LEN],
            stream: [0; 3],
        };
        let _ = self.block(&self.program.kernels[launch.kernel].body, &mut frame);
    }

    fn launch(&self) -> &'a Launch {
        self.launch.expect("a kernel is running")
    }

    fn block(&mut self, block: &[Stmt], frame: &mut Frame) -> ControlFlow<Jump> {
        block.iter().try_for_each(|stmt| self.stmt(stmt, frame))
    }

    fn stmt(&mut self, stmt: &Stmt, frame: &mut Frame) -> ControlFlow<Jump> {
        match stmt {
            Stmt::Assign(register, value) => frame.floats[*register] = self.float(value, frame),
            Stmt::AssignInt(register, value) => frame.ints[*register] = self.int(value, frame),
            Stmt::AssignEntry(index, value) => {
                let entry = self.entry(index, frame);
                frame.array[entry] = self.float(value, frame);
            }
            Stmt::Write(how, Place(first, indices), values) => {
                let at = self.ints(indices, frame);
                let values: Vec<_> = values.iter().map(|value| self.float(value, frame)).collect();
                for (field, value) in (*first..).zip(values) {
                    self.write(*how, field, &at, value);
                }
            }
            Stmt::WriteInt(how, Place(field, indices), value) => {
                let (at, value) = (self.ints(indices, frame), self.int(value, frame));
                self.write(*how, *field, &at, Jet::of(value.into()));
            }
            Stmt::Fetch(register, Place(field, indices), value) => {
                let (at, value) = (self.ints(indices, frame), self.float(value, frame));
                frame.floats[*register] = self.write(How::Add, *field, &at, value);
            }
            Stmt::FetchInt(register, Place(field, indices), value) => {
                let (at, value) = (self.ints(indices, frame), self.int(value, frame));
                let old = self.write(How::Add, *field, &at, Jet::of(value.into()));
                frame.ints[*register] = old.real() as i32;
            }
            Stmt::If(test, then, otherwise) => {
                let arm = if self.test(test, frame) { then } else { otherwise };
                return self.block(arm, frame);
            }
            Stmt::Repeat(span, body) => {
                let span = self.span(span, frame);
                self.repeat(span, None, body, frame);
            }
            Stmt::While(test, most, body) => self.repeat(0..*most, Some(test), body, frame),
            Stmt::Break => return ControlFlow::Break(Jump::Break),
            Stmt::Continue => return ControlFlow::Break(Jump::Continue),
            Stmt::Gradient(body, energy) => {
                let slopes = [0, 1].map(|register| {
                    let mut inner = frame.clone();
                    inner.floats[register].slope = Number::of(1.0);
                    let _ = self.block(body, &mut inner);
                    Dual { value: self.float(energy, &mut inner).slope, slope: Number::of(0.0) }
                });
                frame.floats[..2].copy_from_slice(&slopes);
            }
            Stmt::Call(body) => return self.block(body, frame),
            Stmt::Parallel(number, domain, body) => {
                let domain: Vec<_> = domain.iter().map(|span| self.span(span, frame)).collect();
                self.iterate(&domain, *number, body, frame);
                self.result.faults.end_parallel_loop();
            }
        }
        ControlFlow::Continue(())
    }

    fn repeat(&mut self, span: Range<i32>, test: Option<&Test>, body: &[Stmt], frame: &mut Frame) {
        for index in span {
            if test.is_some_and(|test| !self.test(test, frame)) {
                break;
            }
            self.indices.push(index);
            let flow = self.block(body, frame);
            self.indices.pop();
            if matches!(flow, ControlFlow::Break(Jump::Break)) {
                break;
            }
        }
    }

    fn iterate(&mut self, domain: &[Range<i32>], number: usize, body: &[Stmt], outer: &Frame) {
        let Some((axis, rest)) = domain.split_first() else {
            let iteration = (self.indices[0] - self.program.line.start) as usize;
            self.result.faults.start_iteration();
            let _ =
                self.block(body, &mut Frame { stream: [number, iteration, 0], ..outer.clone() });
            return;
        };
        for index in axis.clone() {
            self.indices.push(index);
            self.iterate(rest, number, body, outer);
            self.indices.pop();
        }
    }

    fn cell(&self, field: usize, at: &[i32]) -> Option<usize> {
        self.program.fields[field].axes.iter().zip(at).try_fold(0, |cell, (axis, index)| {
            axis.contains(index).then(|| cell * axis.len() + (index - axis.start) as usize)
        })
    }

    /// The field and the cell that an access goes to, unless it is out of bounds.
    fn touch(&mut self, field: usize, at: &[i32], touch: Touch) -> Option<(usize, usize)> {
        let mut arguments = self.program.kernels[self.launch().kernel].arguments.iter().flatten();
        let given = arguments.position(|&argument| argument == field);
        let field = given.map_or(field, |k| self.launch().fields[k]);
        let element = self.cell(field, at).map(|cell| (field, cell));
        self.result.faults.note(element, touch);
        element
    }

    fn load(&mut self, place: &Place, frame: &mut Frame) -> Jet {
        let (at, site) = (self.ints(&place.1, frame), std::ptr::from_ref(place).addr());
        let element = self.touch(place.0, &at, Touch::Load(site));
        let value = element.map_or(Jet::of(0.0), |(field, cell)| self.result.fields[field][cell]);
        if self.is_scrambled(site) { value + Jet::of(1.0) } else { self.loaded(value) }
    }

    fn is_scrambled(&self, site: usize) -> bool {
        self.disturbance.scrambled.is_some_and(|faults| faults.blames(site))
    }

    fn loaded(&self, value: Jet) -> Jet {
        if self.is_detached { Jet::of(value.real()) } else { value }
    }

    /// Gives what the element held before.
    fn write(&mut self, how: How, field: usize, at: &[i32], value: Jet) -> Jet {
        let touch = Touch::Write(how, if how == How::Set { value.real().to_bits() } else { 0 });
        let Some((field, cell)) = self.touch(field, at, touch) else { return Jet::of(0.0) };
        let old = self.result.fields[field][cell];
        if matches!(how, How::Min | How::Max) {
            self.result.ties.note_reduction((field, cell), old - value);
        }
        self.result.fields[field][cell] = match how {
            How::Set => value,
            How::Add if !self.program.fields[field].is_float() => old + value,
            How::Add => self.binary(Binary::Add, old, value),
            How::Min => self.binary(Binary::Min, old, value),
            How::Max => self.binary(Binary::Max, old, value),
        };
        self.loaded(old)
    }

    fn entry(&mut self, index: &Int, frame: &mut Frame) -> usize {
        let index = usize::try_from(self.int(index, frame)).ok().filter(|&k| k < ARRAY_LEN);
        if index.is_none() {
            self.result.faults.certain(Fault::LocalOutOfBounds);
        }
        index.unwrap_or(0)
    }

    /// Equal values get equal errors, and zeros none, so that the ties that are no accident stay.
    fn rounded(&self, value: Jet) -> Jet {
        match self.disturbance.noise {
            0.0 => value,
            noise => value.map_parts(&mut |part| {
                let error = Dice::new(part.to_bits()).float();
                part * (1.0 + noise * (error + error.signum()) / 2.0)
            }),
        }
    }

    fn is_less(&mut self, a: Jet, b: Jet) -> bool {
        let (a, b) = (a.real(), b.real());
        self.result.decisions.push(Decision { margin: a - b, size: a.abs().max(b.abs()) });
        a < b
    }

    fn floor(&mut self, x: Jet) -> f64 {
        let nearest = x.real().round();
        nearest - f64::from(self.is_less(x, Jet::of(nearest)))
    }

    fn float(&mut self, float: &Float, frame: &mut Frame) -> Jet {
        match float {
            &Float::Const(value) => Jet::of(value),
            &Float::Register(register) => frame.floats[register],
            Float::Argument => self.argument,
            Float::Load(place) => self.load(place, frame),
            Float::Entry(index) => {
                let entry = self.entry(index, frame);
                frame.array[entry]
            }
            Float::FromInt(int) => Jet::of(self.int(int, frame).into()),
            Float::Random if frame.stream[2] == MAX_DRAWS => Jet::of(0.5),
            Float::Random => {
                let [number, iteration, count] = frame.stream;
                frame.stream[2] += 1;
                Jet::of((self.draws)([self.launch().number, number, iteration, count]))
            }
            Float::Formula(x) => self.float(x, frame),
            Float::Unary(op, x) => {
                let x = self.float(x, frame);
                self.unary(*op, x)
            }
            Float::Binary(op, operands) => {
                let [a, b] = self.floats(operands, frame);
                self.binary(*op, a, b)
            }
            Float::Select(test, arms) => {
                let arm = usize::from(!self.test(test, frame));
                self.floats(arms, frame)[arm]
            }
            Float::Branch(test, arms) => {
                let arm = usize::from(!self.test(test, frame));
                self.float(&arms[arm], frame)
            }
            Float::Custom(operands) => {
                let [x, captured] = self.floats(operands, frame);
                self.rounded(x.custom(captured))
            }
        }
    }

    fn floats(&mut self, pair: &[Float; 2], frame: &mut Frame) -> [Jet; 2] {
        pair.each_ref().map(|float| self.float(float, frame))
    }

    fn unary(&mut self, op: Unary, x: Jet) -> Jet {
        let ([zero, one, two], root) =
            ([0.0, 1.0, 2.0].map(Jet::of), |x: Jet| x.apply(Function::Sqrt));
        let arcsine = || (x / root(one - x * x)).apply(Function::Atan);
        let exact = match op {
            Unary::Neg => return zero - x,
            Unary::Abs => {
                self.result.ties.note_kink(x, Kink::OneSided);
                return if self.is_less(x, zero) { zero - x } else { x };
            }
            Unary::Floor => return Jet::of(self.floor(x)),
            Unary::StopGradient => return Jet::of(x.real()),
            Unary::Square => x * x,
            Unary::Sqrt => x.apply(Function::Sqrt),
            Unary::Exp => x.apply(Function::Exp),
            Unary::Ln => x.apply(Function::Ln),
            Unary::Sin | Unary::WideSin => x.apply(Function::Sin),
            Unary::Cos => x.apply(Function::Cos),
            Unary::Tan => x.apply(Function::Sin) / x.apply(Function::Cos),
            Unary::Asin => arcsine(),
            Unary::Acos => Jet::of(std::f64::consts::FRAC_PI_2) - arcsine(),
            Unary::Tanh => x.apply(Function::Tanh),
            Unary::Ln1p => x.apply(Function::Ln1p),
            Unary::ExpM1 => x.apply(Function::ExpM1),
            Unary::Sinh => (x.apply(Function::ExpM1) - (zero - x).apply(Function::ExpM1)) / two,
            Unary::Cosh => (x.apply(Function::Exp) + (zero - x).apply(Function::Exp)) / two,
            Unary::Asinh => (x + x * x / (one + root(x * x + one))).apply(Function::Ln1p),
            Unary::Acosh => (x + root(x * x - one)).apply(Function::Ln),
            Unary::Atanh => (x.apply(Function::Ln1p) - (zero - x).apply(Function::Ln1p)) / two,
            Unary::Erf => x.apply(Function::Erf),
            Unary::Erfc => x.apply(Function::Erfc),
            Unary::Cbrt => (x.apply(Function::Ln) / Jet::of(3.0)).apply(Function::Exp),
            Unary::Sigmoid => one / (one + (zero - x).apply(Function::Exp)),
            Unary::Softplus => x.apply(Function::Exp).apply(Function::Ln1p),
        };
        self.rounded(exact)
    }

    fn binary(&mut self, op: Binary, a: Jet, b: Jet) -> Jet {
        let exact = match op {
            Binary::Min | Binary::Max if a.real() == b.real() => {
                self.is_less(a, b);
                self.result.ties.note_kink(a - b, Kink::Even);
                return (a + b) * Jet::of(0.5);
            }
            Binary::Min => return if self.is_less(b, a) { b } else { a },
            Binary::Max => return if self.is_less(a, b) { b } else { a },
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a * b,
            Binary::Div => a / b,
            // The base is positive, and so is the abscissa.
            Binary::Pow => (b * a.apply(Function::Ln)).apply(Function::Exp),
            Binary::Atan2 => (a / b).apply(Function::Atan),
            Binary::Hypot => (a * a + b * b).apply(Function::Sqrt),
        };
        self.rounded(exact)
    }

    fn int(&mut self, int: &Int, frame: &mut Frame) -> i32 {
        match int {
            &Int::Const(value) => value,
            &Int::Register(register) => frame.ints[register],
            &Int::Index(depth) => self.indices[depth],
            Int::Step => self.launch().step,
            Int::End => self.launch().end,
            Int::Load(place) => self.load(place, frame).real() as i32,
            Int::Floor(x) => {
                let x = self.float(x, frame);
                self.floor(x) as i32
            }
            Int::Binary(op, operands) => {
                let [a, b] = operands.each_ref().map(|operand| self.int(operand, frame));
                match op {
                    IntOp::Div if b == 0 => {
                        let site = std::ptr::from_ref(int).addr();
                        self.result.faults.blame(Fault::DivisionByZero, site);
                        self.is_scrambled(site).into()
                    }
                    IntOp::Add => a.wrapping_add(b),
                    IntOp::Sub => a.wrapping_sub(b),
                    IntOp::Mul => a.wrapping_mul(b),
                    IntOp::Div => a.wrapping_div(b),
                    IntOp::Rem => a.wrapping_rem(b),
                    IntOp::DivEuclid => a.wrapping_div_euclid(b),
                    IntOp::RemEuclid => a.wrapping_rem_euclid(b),
                    IntOp::Min => a.min(b),
                    IntOp::Max => a.max(b),
                    IntOp::And => a & b,
                }
            }
        }
    }

    fn ints(&mut self, ints: &[Int], frame: &mut Frame) -> Vec<i32> {
        ints.iter().map(|int| self.int(int, frame)).collect()
    }

    fn span(&mut self, span: &Range<Int>, frame: &mut Frame) -> Range<i32> {
        self.int(&span.start, frame)..self.int(&span.end, frame)
    }

    fn test(&mut self, test: &Test, frame: &mut Frame) -> bool {
        match test {
            Test::Less(pair) => {
                let [a, b] = self.floats(pair, frame);
                self.is_less(a, b)
            }
            Test::LessInt(pair) => self.int(&pair[0], frame) < self.int(&pair[1], frame),
            Test::EqualInt(pair) => self.int(&pair[0], frame) == self.int(&pair[1], frame),
            Test::Not(test) => !self.test(test, frame),
            Test::And(pair) => self.test(&pair[0], frame) & self.test(&pair[1], frame),
            Test::OrElse(pair) => self.test(&pair[0], frame) || self.test(&pair[1], frame),
        }
    }
}
