//! Runs a program on the library, and takes its derivatives in every way.

use costate::{
    SNode,
    ndarray::{ArrayD, IxDyn},
    prelude::*,
};

use super::{
    program::{self, Action, Launch, MAX_DRAWS, MAX_PARALLEL_LOOPS, Probe, Program},
    translate::{self, At, Handle, Parameters},
};

/// The scalars of each of some fields.
pub type Arrays = Vec<Vec<f64>>;

pub struct Observation {
    /// Of all fields, after the first derivatives were taken.
    pub values: Arrays,
    pub draws: ArrayD<f64>,
    pub gradient: Result<Arrays>,
    pub vjp: Result<Arrays>,
    /// For the outputs; the other derivatives are for the parameters.
    pub jvp: Result<Arrays>,
    pub hvp: Result<Arrays>,
    /// From the same tape after the others, and from a tape with no budget.
    pub later_gradients: Vec<Result<Arrays>>,
    pub replayed: bool,
}

pub fn observe<T: Real>(rt: &Runtime, program: &Program) -> Result<Observation> {
    let subject = Subject::<T>::new(rt, program)?;
    let start = rt.save(&subject.everything())?;
    let record = |budget| {
        rt.restore(&start)?;
        rt.seed(program.seed);
        rt.set_memory_budget(budget);
        subject.record(|| Ok(()))
    };
    // Each read in the middle of a recording, and each kind of sweep, can name a higher minimum.
    let raise = |budget: &mut Option<usize>, error: &Error| match *error {
        Error::BudgetTooSmall { minimum, .. } if Some(minimum) > *budget => {
            *budget = program.budget.map(|factor| (minimum as f64 * factor) as usize);
            true
        }
        _ => false,
    };
    let record_within = |budget: &mut Option<usize>| loop {
        match record(*budget) {
            Err(error) if raise(budget, &error) => {}
            outcome => return outcome,
        }
    };
    let mut budget = program.budget.map(|_| 0);
    let (mut tape, mut replayed) = (record_within(&mut budget)?, false);
    let mut derive = |fields: &[usize], sweep: &dyn Fn(&Tape) -> Result<Derivative>| loop {
        match sweep(&tape) {
            Err(error) if raise(&mut budget, &error) => tape = record_within(&mut budget)?,
            outcome => {
                replayed |= tape.stats().replayed_launches > 0;
                return subject.read(outcome, fields);
            }
        }
    };

    let (parameters, outputs) = (&program.parameters, &program.outputs);
    let loss = subject.float(program.loss);
    let direction = subject.seed(Probe::Direction, parameters);
    let gradient = derive(parameters, &|tape| tape.gradient(loss));
    let vjp = derive(parameters, &|tape| tape.vjp(&subject.seed(Probe::Weights, outputs)));
    let jvp = derive(outputs, &|tape| tape.jvp(&direction, &subject.any(outputs)));
    let values = subject.values()?;
    let hvp = derive(parameters, &|tape| tape.hvp(loss, &direction));
    let mut later_gradients = vec![derive(parameters, &|tape| tape.gradient(loss))];
    if replayed {
        later_gradients.push(subject.read(record(None)?.gradient(loss), parameters));
    }
    let draws = rt.read(subject.journal)?.mapv(T::as_f64);
    Ok(Observation { values, draws, gradient, vjp, jvp, hvp, later_gradients, replayed })
}

/// The values and the gradient, if the host waits after each action. Then nothing is fused or repeated.
pub fn observe_unfused<T: Real>(
    rt: &Runtime,
    program: &Program,
) -> Result<(Arrays, Result<Arrays>)> {
    let subject = Subject::<T>::new(rt, program)?;
    rt.seed(program.seed);
    let gradient = subject.record(|| rt.synchronise())?.gradient(subject.float(program.loss));
    Ok((subject.values()?, subject.read(gradient, &program.parameters)))
}

struct Subject<'a, T> {
    rt: &'a Runtime,
    program: &'a Program,
    handles: Vec<Handle<T>>,
    journal: Field<T>,
    kernels: Vec<Kernel<Parameters<T>>>,
    /// A tape refuses an output that none of its kernels speaks of, and a parameter that is
    /// overwritten before it is read. This prevents both, and changes none of the program's fields.
    mention: Kernel,
    sine: Kernel<[Field<T>; 2]>,
    product: Kernel<[Field<T>; 3]>,
}

impl<'a, T: Real> Subject<'a, T> {
    fn new(rt: &'a Runtime, program: &'a Program) -> Result<Self> {
        let mut handles = Vec::new();
        rt.tree(|root| {
            for block in &program.blocks {
                let first = &program.fields[handles.len()];
                let offset: Vec<_> = first.axes.iter().map(|axis| axis.start).collect();
                let node = root.dense(first.shape()).offset(offset);
                let node = if block.is_apart { node.apart() } else { node };
                for &width in &block.widths {
                    let name = format!("field{}", handles.len());
                    handles.extend(place(node, &name, &program.fields[handles.len()], width));
                }
            }
        })?;
        for (field, &handle) in program.fields.iter().zip(&handles) {
            let values = field.values(field.contents);
            match handle {
                Handle::Float(handle) => rt.write(handle, &array(field, values).mapv(T::of))?,
                Handle::Int(handle) => {
                    rt.write(handle, &array(field, values).mapv(|x| x as i32))?
                }
            }
        }
        let launches =
            program.rollout.iter().filter_map(Action::launch).map(|l| l.number + 1).max();
        let shape = [launches.unwrap_or(1), MAX_PARALLEL_LOOPS + 1, program.line.len(), MAX_DRAWS];
        let journal = rt.field("journal", if program.draws { shape } else { [1; 4] })?;
        let kernels = (0..program.kernels.len())
            .map(|number| translate::kernel(rt, (program, number), &handles, journal))
            .collect::<Result<_>>()?;
        let sink = rt.field::<T>("sink", [])?;
        let mention = rt.kernel("mention", || {
            for field in program.parameters.iter().map(|&parameter| handles[parameter].float()) {
                parallel_over(field, |cell| sink.add((), field.at(cell)));
            }
            for &output in program.outputs.iter().chain([&program.loss]) {
                let field = handles[output].float();
                parallel_over(field, |cell| when(false.into(), || field.set(cell, 0.0)));
            }
        })?;
        let sine = rt.kernel("sine", |[x, y]: [Field<T>; 2]| {
            parallel_over(x, |cell| y.set(cell, x.at(cell).sin()));
        })?;
        let product = rt.kernel("product", |[x, dx, dy]: [Field<T>; 3]| {
            parallel_over(x, |cell| dy.set(cell, x.at(cell) * dx.at(cell)));
        })?;
        Ok(Self { rt, program, handles, journal, kernels, mention, sine, product })
    }

    fn float(&self, field: usize) -> Field<T> {
        self.handles[field].float()
    }

    fn any(&self, fields: &[usize]) -> Vec<&dyn AnyField> {
        let erase = |&field: &usize| -> &dyn AnyField {
            match &self.handles[field] {
                Handle::Float(field) => field,
                Handle::Int(field) => field,
            }
        };
        fields.iter().map(erase).collect()
    }

    fn everything(&self) -> Vec<&dyn AnyField> {
        self.any(&Vec::from_iter(0..self.handles.len()))
    }

    fn record(&self, between: impl Fn() -> Result<()>) -> Result<Tape> {
        self.rt.record(&self.any(&self.program.parameters), || {
            self.mention.launch(())?;
            self.program
                .rollout
                .iter()
                .try_for_each(|action| self.perform(action).and_then(|()| between()))
        })
    }

    fn perform(&self, action: &Action) -> Result<()> {
        let (rt, at) = (self.rt, |at: &[i32]| At(at.iter().map(|&index| index.into()).collect()));
        match *action {
            Action::Launch(ref launch) => self.launch(launch),
            Action::Detached(ref launch) => rt.detached(|| self.launch(launch)),
            Action::Fill(field, value) => rt.fill(self.float(field), value),
            Action::Set(field, ref cell, value) => rt.set(self.float(field), at(cell), value),
            Action::Write(number, contents) => {
                let field = &self.program.fields[number];
                rt.write(self.float(number), &array(field, field.values(contents)).mapv(T::of))
            }
            Action::Copy(from, to) => rt.copy(self.float(from), self.float(to)),
            Action::Steer(field, ref cell, threshold, ref launch) => {
                let value = rt.detached(|| rt.get(self.float(field), at(cell)))?;
                if value.as_f64() > threshold { self.launch(launch) } else { Ok(()) }
            }
            Action::Rule { input, output } => {
                let (x, y) = (self.float(input), self.float(output));
                rt.custom_rule(
                    &[&x],
                    &[&y],
                    || self.sine.launch([x, y]),
                    |changes| self.product.launch([x, changes.of_input(x)?, changes.of_output(y)?]),
                )
            }
        }
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        let (kernel, fields) = (&self.kernels[launch.kernel], launch.fields.map(|k| self.float(k)));
        let integers = [launch.step, launch.end, launch.number as i32];
        match launch.scalar {
            program::Scalar::Number(value) => kernel.launch((fields, value, integers)),
            program::Scalar::Field(field) => kernel.launch((fields, self.float(field), integers)),
        }
    }

    fn seed(&self, probe: Probe, fields: &[usize]) -> Seed {
        fields.iter().fold(Seed::default(), |seed, &field| {
            let values = array(&self.program.fields[field], self.program.probe(probe, field));
            seed.and(self.float(field), &values.mapv(T::of))
        })
    }

    fn read(&self, derivative: Result<Derivative>, fields: &[usize]) -> Result<Arrays> {
        let derivative = derivative?;
        fields.iter().map(|&field| derivative.read(self.float(field)).map(floats)).collect()
    }

    fn values(&self) -> Result<Arrays> {
        let read = |handle: &Handle<T>| match *handle {
            Handle::Float(field) => self.rt.read(field).map(floats),
            Handle::Int(field) => Ok(self.rt.read(field)?.into_iter().map(f64::from).collect()),
        };
        self.handles.iter().map(read).collect()
    }
}

fn place<T: Real>(node: SNode, name: &str, first: &program::Field, width: usize) -> Vec<Handle<T>> {
    fn components<T: Real, const N: usize>(node: SNode, name: &str) -> Vec<Handle<T>> {
        let field = node.place::<Vector<T, N>>(name);
        (0..N).map(|k| Handle::Float(field.component(k))).collect()
    }
    match width {
        2 => components::<T, 2>(node, name),
        3 => components::<T, 3>(node, name),
        _ if first.is_float() => vec![Handle::Float(node.place(name))],
        _ => vec![Handle::Int(node.place(name))],
    }
}

fn array(field: &program::Field, values: Vec<f64>) -> ArrayD<f64> {
    ArrayD::from_shape_vec(IxDyn(&field.shape()), values).expect("there is a value for each cell")
}

fn floats<T: Real>(array: ArrayD<T>) -> Vec<f64> {
    array.into_iter().map(T::as_f64).collect()
}
