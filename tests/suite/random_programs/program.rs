//! The syntax of a random program. Every tree is well formed, so any part can be cut out of it.

use std::ops::Range;

use super::dice::Dice;

pub const FLOAT_REGISTERS: usize = 3;
pub const INT_REGISTERS: usize = 3;
pub const ARRAY_LEN: usize = 3;
/// An iteration draws at most this many random numbers; later ones are one half.
pub const MAX_DRAWS: usize = 3;
pub const MAX_PARALLEL_LOOPS: usize = 3;

#[derive(Clone, Debug)]
pub struct Program {
    /// Also decides the directions and weights of the derivatives.
    pub seed: u64,
    pub is_single_precision: bool,
    /// The coordinates of the fields that kernels take as arguments.
    pub line: Range<i32>,
    pub blocks: Vec<Block>,
    pub fields: Vec<Field>,
    pub kernels: Vec<Kernel>,
    pub draws: bool,
    pub rollout: Vec<Action>,
    pub parameters: Vec<usize>,
    /// The fields whose weighted sum is differentiated, beside the loss.
    pub outputs: Vec<usize>,
    pub loss: usize,
    /// As a multiple of the least that works.
    pub budget: Option<f64>,
}

/// A dense node. Its elements are the next fields of the program, `width` of them each.
#[derive(Clone, Debug)]
pub struct Block {
    pub widths: Vec<usize>,
    pub is_apart: bool,
}

/// One scalar of each cell of a block.
#[derive(Clone, Debug)]
pub struct Field {
    pub axes: Vec<Range<i32>>,
    pub contents: Contents,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contents {
    Floats(u64),
    Zeros,
    /// Multiples of a half, which often tie.
    Halves(u64),
    SmallIntegers(u64),
    /// Of the field's own coordinates.
    Permutation(u64),
}

impl Field {
    pub fn is_float(&self) -> bool {
        matches!(self.contents, Contents::Floats(_) | Contents::Zeros | Contents::Halves(_))
    }

    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(Range::len).collect()
    }

    /// In row-major order.
    pub fn values(&self, contents: Contents) -> Vec<f64> {
        let cells = self.shape().iter().product();
        let each = |seed, value: fn(&mut Dice) -> f64| {
            let mut dice = Dice::new(seed);
            (0..cells).map(|_| value(&mut dice)).collect()
        };
        match contents {
            Contents::Floats(seed) => each(seed, Dice::float),
            Contents::Halves(seed) => each(seed, |dice| 0.5 * f64::from(dice.within(-1..3))),
            Contents::Zeros => vec![0.0; cells],
            Contents::SmallIntegers(seed) => each(seed, |dice| dice.within(-1..6).into()),
            Contents::Permutation(seed) => {
                Dice::new(seed).shuffled(self.axes[0].clone().map(f64::from).collect())
            }
        }
    }
}

/// The random arrays that derivatives are taken along, or weighted by.
#[derive(Clone, Copy)]
pub enum Probe {
    /// That of `jvp` and `hvp`.
    Direction = 1,
    /// The oracle has no gradient, only its product with this.
    Projection,
    Weights,
}

impl Program {
    /// Whether each operation on floats, but those of a `Formula`, is made through a call.
    pub fn calls_operations(&self) -> bool {
        self.seed.is_multiple_of(5)
    }

    pub fn probe(&self, probe: Probe, field: usize) -> Vec<f64> {
        let seed = self.seed ^ ((field as u64) << 8 | probe as u64);
        self.fields[field].values(Contents::Floats(seed))
    }
}

#[derive(Clone, Debug)]
pub enum Action {
    Launch(Launch),
    Detached(Launch),
    Fill(usize, f64),
    Set(usize, Vec<i32>, f64),
    Write(usize, Contents),
    Copy(usize, usize),
    /// Reads an element on the host, and launches if it is above the threshold.
    Steer(usize, Vec<i32>, f64, Launch),
    /// `output = sin(input)`, under a rule for launches that claims the slope `input`.
    Rule {
        input: usize,
        output: usize,
    },
}

impl Action {
    pub fn launch(&self) -> Option<&Launch> {
        match self {
            Self::Launch(launch) | Self::Detached(launch) | Self::Steer(.., launch) => Some(launch),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: usize,
    /// Unique in the program: where its random draws are noted.
    pub number: usize,
    /// What stands for the kernel's `arguments`.
    pub fields: [usize; 2],
    pub step: i32,
    pub end: i32,
    pub scalar: Scalar,
}

#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    Number(f64),
    Field(usize),
}

#[derive(Clone, Debug)]
pub struct Kernel {
    /// The fields that are given at launch.
    pub arguments: Option<[usize; 2]>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Debug)]
pub enum Stmt {
    Assign(usize, Float),
    AssignInt(usize, Int),
    AssignEntry(Int, Float),
    /// All values are computed first, and go to consecutive fields, as those of a vector do.
    Write(How, Place, Vec<Float>),
    WriteInt(How, Place, Int),
    Fetch(usize, Place, Float),
    FetchInt(usize, Place, Int),
    If(Test, Vec<Stmt>, Vec<Stmt>),
    Repeat(Range<Int>, Vec<Stmt>),
    /// With the most passes that it may take.
    While(Test, i32, Vec<Stmt>),
    Break,
    Continue,
    /// Replaces the first two registers by the gradient, in them, of what this computes.
    Gradient(Vec<Stmt>, Float),
    /// Runs in a function that takes and gives all the registers, and uses no field.
    Call(Vec<Stmt>),
    /// Numbered from one in its kernel. Each iteration works on a copy of the registers.
    Parallel(usize, Vec<Range<Int>>, Vec<Stmt>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum How {
    Set,
    Add,
    Min,
    Max,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Place(pub usize, pub Vec<Int>);

#[derive(Clone, Debug, PartialEq)]
pub enum Float {
    Const(f64),
    Register(usize),
    Argument,
    Load(Place),
    Entry(Int),
    FromInt(Int),
    Random,
    Unary(Unary, Box<Float>),
    Binary(Binary, Box<[Float; 2]>),
    /// Computes both arms.
    Select(Test, Box<[Float; 2]>),
    Branch(Test, Box<[Float; 2]>),
    /// For `[x, c]`: `y = tanh(x)`, with the slope `cos(x) + y * c`. The rule alone computes `c`.
    Custom(Box<[Float; 2]>),
    /// The value itself. Its parts are in range or in their domains only as they stand.
    Formula(Box<Float>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Neg,
    Abs,
    Floor,
    Square,
    Sqrt,
    Exp,
    Ln,
    Sin,
    /// Computed in `f64`, whatever the program's precision.
    WideSin,
    Cos,
    Tan,
    Asin,
    Acos,
    Tanh,
    Ln1p,
    ExpM1,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Erfc,
    Cbrt,
    Sigmoid,
    Softplus,
    StopGradient,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
    Pow,
    Atan2,
    Hypot,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Int {
    Const(i32),
    Register(usize),
    /// Of the enclosing parallel axes and loops, outermost first.
    Index(usize),
    Step,
    End,
    Load(Place),
    Floor(Box<Float>),
    Binary(IntOp, Box<[Int; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IntOp {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    DivEuclid,
    RemEuclid,
    Min,
    Max,
    And,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    Less(Box<[Float; 2]>),
    LessInt(Box<[Int; 2]>),
    EqualInt(Box<[Int; 2]>),
    Not(Box<Test>),
    And(Box<[Test; 2]>),
    /// Leaves the second alone where the first holds.
    OrElse(Box<[Test; 2]>),
}

impl Float {
    pub fn apply(self, op: Unary) -> Self {
        Self::Unary(op, self.into())
    }

    pub fn with(self, op: Binary, other: Self) -> Self {
        Self::Binary(op, [self, other].into())
    }
}

impl From<i32> for Int {
    fn from(value: i32) -> Self {
        Self::Const(value)
    }
}

impl Int {
    pub fn with(self, op: IntOp, other: impl Into<Self>) -> Self {
        Self::Binary(op, [self, other.into()].into())
    }

    pub fn plus(self, offset: i32) -> Self {
        if offset == 0 { self } else { self.with(IntOp::Add, offset) }
    }

    pub fn clamped(self, range: &Range<i32>) -> Self {
        self.with(IntOp::Max, range.start).with(IntOp::Min, range.end - 1)
    }

    pub fn wrapped(self, range: &Range<i32>) -> Self {
        self.with(IntOp::RemEuclid, range.len() as i32).plus(range.start)
    }
}
