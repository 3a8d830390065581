//! Makes a program from a seed: its fields and its rollout here, its kernels in the submodules.
//!
//! Programs are free of races and bad indices by construction, but for the few that are careless.

mod expressions;
mod extremes;
mod statements;

use std::ops::Range;

use self::statements::Scope;
use super::{dice::Dice, program::*};

/// What a back end is quick enough for, and what it promises.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Loops are long enough to fill vectors, and now and then threads.
    pub is_wide: bool,
    /// Iterations fetch from a counter in row-major order.
    pub fetches_in_order: bool,
    /// Expressions have ties, special functions and inputs scaled by powers of ten.
    pub has_extremes: bool,
    /// The rollout repeats one pattern of launches, often enough for those to be fused.
    pub is_periodic: bool,
}

struct Generator {
    dice: Dice,
    limits: Limits,
    program: Program,
    /// The rows of the fields with a time axis.
    times: Range<i32>,
    permutation: usize,
    counter: usize,
    is_large: bool,
    is_careless: bool,
    launches: usize,
    /// The open kernel's arguments, if they may be one field.
    twins: Option<[usize; 2]>,
    scope: Scope,
}

pub fn generate(seed: u64, limits: Limits) -> Program {
    let mut dice = Dice::new(seed);
    let is_large = !limits.is_periodic && limits.is_wide && dice.percent(3);
    let len = match (is_large, limits.is_wide) {
        (true, _) => dice.within(5_000..20_000),
        (_, true) if dice.percent(85) => dice.within(17..70),
        _ => dice.within(1..7),
    };
    let start = dice.pick(&[0, 0, -3, 2]);
    let program = Program {
        seed,
        is_single_precision: !is_large && dice.percent(if limits.has_extremes { 75 } else { 30 }),
        line: start..start + len,
        blocks: Vec::new(),
        fields: Vec::new(),
        kernels: Vec::new(),
        draws: !is_large && dice.percent(12),
        rollout: Vec::new(),
        parameters: Vec::new(),
        outputs: Vec::new(),
        loss: 0,
        budget: dice.pick(&[None, Some(1.0), Some(1.0), Some(1.2), Some(2.0)]),
    };
    let mut generator = Generator {
        times: 0..dice.within(2..5),
        is_careless: !program.draws && dice.percent(12),
        dice,
        limits,
        program,
        permutation: 0,
        counter: 0,
        is_large,
        launches: 0,
        twins: None,
        scope: Scope::default(),
    };
    generator.fields();
    generator.rollout();
    generator.program
}

impl Generator {
    fn fields(&mut self) {
        let line = self.program.line.clone();
        let mut shapes = vec![vec![line.clone()], vec![line.clone()], vec![]];
        let (rows, table) = (self.dice.within(-2..1), self.dice.within(-1..1));
        let rows = rows..rows + self.dice.within(1..4);
        let optional = [
            vec![self.times.clone(), line.clone()],
            vec![rows.clone(), line.clone()],
            vec![line.clone(), rows],
            std::iter::once(table..table + self.dice.within(2..8)).collect(),
        ];
        shapes.extend(optional.into_iter().filter(|_| self.dice.percent(40)));
        for axes in shapes {
            let widths =
                self.dice.pick::<&[_]>(&[&[1], &[1], &[1], &[1, 1], &[2], &[2, 1], &[3, 1]]);
            let is_apart = self.dice.percent(30);
            self.program.blocks.push(Block { widths: widths.into(), is_apart });
            for _ in 0..widths.iter().sum() {
                let contents = self.float_contents();
                self.program.fields.push(Field { axes: axes.clone(), contents });
            }
            if self.dice.percent(25) {
                let contents = Contents::SmallIntegers(self.dice.bits());
                self.program.blocks.last_mut().into_iter().for_each(|block| block.widths.push(1));
                self.program.fields.push(Field { axes, contents });
            }
        }
        let floats = self.fields_where(Field::is_float);
        let mut subset = |chance| {
            let first = self.dice.pick(&floats);
            floats.iter().copied().filter(|&k| k == first || self.dice.percent(chance)).collect()
        };
        (self.program.parameters, self.program.outputs) = (subset(60), subset(70));
        self.lone_field(vec![line.clone()], Contents::SmallIntegers(self.program.seed));
        self.permutation = self.lone_field(vec![line], Contents::Permutation(self.program.seed));
        self.counter = self.lone_field(Vec::new(), Contents::SmallIntegers(self.program.seed));
        self.program.loss = self.lone_field(Vec::new(), Contents::Zeros);
    }

    fn float_contents(&mut self) -> Contents {
        if self.limits.has_extremes && self.dice.percent(20) {
            return Contents::Halves(self.dice.bits());
        }
        if self.dice.percent(10) { Contents::Zeros } else { Contents::Floats(self.dice.bits()) }
    }

    fn lone_field(&mut self, axes: Vec<Range<i32>>, contents: Contents) -> usize {
        self.program.blocks.push(Block { widths: vec![1], is_apart: false });
        self.program.fields.push(Field { axes, contents });
        self.program.fields.len() - 1
    }

    fn fields_where(&self, test: impl Fn(&Field) -> bool) -> Vec<usize> {
        (0..self.program.fields.len()).filter(|&k| test(&self.program.fields[k])).collect()
    }

    /// Two different float fields with these coordinates, if there are two.
    fn pair_with(&mut self, axes: &[Range<i32>]) -> Option<[usize; 2]> {
        let alike = self.fields_where(|field| field.is_float() && field.axes == axes);
        self.dice.shuffled(alike).first_chunk().copied()
    }

    fn rollout(&mut self) {
        let mut may_alias = Vec::new();
        for _ in 0..self.dice.pick(&[1, 1, 2, 2, 3]) {
            let line = [self.program.line.clone()];
            let arguments = self.pair_with(&line).filter(|_| self.dice.percent(30));
            self.twins = arguments.filter(|_| self.dice.percent(60));
            may_alias.push(self.twins.is_some() || self.is_careless);
            let body = self.kernel_body();
            self.program.kernels.push(Kernel { arguments, body });
        }
        let scalars = self.fields_where(|field| field.is_float() && field.axes.is_empty());
        let scalar_field = self.dice.try_pick(scalars).filter(|_| self.dice.percent(30));
        let steps = match self.limits.is_periodic {
            true => self.dice.within(9..14),
            false if self.is_large => 2,
            false => self.dice.pick(&[1, 2, 2, 3, 4, 9]),
        };
        let mut first_pass = Vec::new();
        for step in 0..steps {
            for (kernel, &may_alias) in may_alias.iter().enumerate() {
                let launch = self.launch(kernel, step, may_alias, scalar_field);
                if self.limits.is_periodic {
                    first_pass.push(launch.fields);
                    self.program
                        .rollout
                        .push(Action::Launch(Launch { fields: first_pass[kernel], ..launch }));
                    continue;
                }
                let action = match self.dice.below(100) {
                    0..3 => Action::Detached(launch),
                    3..10 => {
                        let (field, coordinates) = self.element();
                        Action::Steer(field, coordinates, self.dice.float() - 0.5, launch)
                    }
                    _ => Action::Launch(launch),
                };
                self.program.rollout.push(action);
                if self.dice.percent(15) {
                    let transfer = self.transfer();
                    self.program.rollout.extend(transfer);
                }
            }
        }
        let body = self.loss_body();
        self.program.kernels.push(Kernel { arguments: None, body });
        let measure = self.launch(may_alias.len(), 0, false, None);
        self.program.rollout.push(Action::Launch(measure));
    }

    fn launch(
        &mut self,
        kernel: usize,
        step: i32,
        may_alias: bool,
        scalar: Option<usize>,
    ) -> Launch {
        let [a, b] = self.program.kernels[kernel].arguments.unwrap_or([0, 0]);
        let other = if may_alias { [a, a] } else { [b, a] };
        let line = self.program.line.clone();
        self.launches += 1;
        Launch {
            kernel,
            number: self.launches - 1,
            fields: self.dice.pick(&[[a, b], other]),
            step: step % (self.times.end - 1),
            end: self.dice.within(line.start - 1..line.end + 1),
            scalar: scalar.map_or(Scalar::Number(self.dice.float()), Scalar::Field),
        }
    }

    fn element(&mut self) -> (usize, Vec<i32>) {
        let field = self.dice.pick(&self.fields_where(Field::is_float));
        let axes = &self.program.fields[field].axes;
        (field, axes.iter().map(|axis| self.dice.within(axis.clone())).collect())
    }

    fn transfer(&mut self) -> Option<Action> {
        let (field, coordinates) = self.element();
        let axes = self.program.fields[field].axes.clone();
        match self.dice.below(30) {
            0..5 => Some(Action::Fill(field, self.constant())),
            5..12 => Some(Action::Set(field, coordinates, self.constant())),
            12..18 => Some(Action::Write(field, self.float_contents())),
            18..29 => self.pair_with(&axes).map(|[from, to]| Action::Copy(from, to)),
            _ => self.pair_with(&axes).map(|[input, output]| Action::Rule { input, output }),
        }
    }

    /// Sums a curved function of the outputs of one shape: those of the last to be written.
    fn loss_body(&mut self) -> Vec<Stmt> {
        let fields = &self.program.fields;
        let written = self.scope.last_written.filter(|&field| field != self.program.loss);
        let axes = &fields[written.unwrap_or(0)].axes;
        let indices: Vec<_> = (0..axes.len()).map(Int::Index).collect();
        let mut sum = Float::Const(self.dice.float());
        for field in
            (0..self.program.loss).filter(|&k| fields[k].is_float() && fields[k].axes == *axes)
        {
            let load = Float::Load(Place(field, indices.clone()));
            sum = sum.with(Binary::Add, load.with(Binary::Mul, Float::Const(self.dice.float())));
        }
        let place = Place(self.program.loss, Vec::new());
        let add = vec![Stmt::Write(How::Add, place, vec![sum.apply(Unary::Sin)])];
        let domain: Vec<_> = axes.iter().map(|axis| axis.start.into()..axis.end.into()).collect();
        if domain.is_empty() { add } else { vec![Stmt::Parallel(1, domain, add)] }
    }
}
