//! Random nests of loops, against the interpreter.

use costate::prelude::*;
use proptest::prelude::*;

use crate::{
    nests::{Fields, assert_near, results},
    support::*,
};

const AXES: usize = 4;
type Point = [Expr<i32>; AXES];

/// One index, made of the axes with these numbers.
#[derive(Clone, Copy, Debug)]
enum Index {
    Axis(usize),
    Sum(usize, usize),
    Strided(usize, usize),
    /// Their sum less one, which may be outside the first axis.
    Padded(usize, usize),
    Wrapped(usize, usize),
    /// It depends on the contents of `a`.
    Loaded(usize),
}

#[derive(Clone, Copy, Debug)]
enum Guard {
    Always,
    AtMost(usize, usize),
    Unequal(usize, usize),
    Positive,
}

/// Where the terms go.
#[derive(Clone, Copy, Debug)]
enum Target {
    Sum,
    Maximum,
    Field([Index; 2]),
}

#[derive(Clone, Debug)]
struct Nest {
    lens: [usize; AXES],
    /// The first axes are parallel, and start here.
    parallel_axes: usize,
    start: i32,
    operands: [[Index; 2]; 2],
    is_product: bool,
    guard: Guard,
    target: Target,
}

impl Index {
    fn any() -> impl Strategy<Value = Self> {
        let pair = (0..AXES, 0..AXES, 0..10);
        pair.prop_map(|(u, v, kind)| match kind {
            0 => Self::Sum(u, v),
            1 => Self::Strided(u, v),
            2 => Self::Padded(u, v),
            3 => Self::Wrapped(u, v),
            4 => Self::Loaded(u),
            _ => Self::Axis(u),
        })
    }

    fn len(self, lens: [usize; AXES]) -> usize {
        match self {
            Self::Axis(u) | Self::Padded(u, _) | Self::Wrapped(u, _) => lens[u],
            Self::Sum(u, v) => lens[u] + lens[v],
            Self::Strided(u, v) => 2 * lens[u] + lens[v],
            Self::Loaded(_) => 9,
        }
    }

    fn at(self, lens: [usize; AXES], point: Point, a: Field<f32>) -> Expr<i32> {
        match self {
            Self::Axis(u) => point[u],
            Self::Sum(u, v) => point[u] + point[v],
            Self::Strided(u, v) => 2 * point[u] + point[v],
            Self::Padded(u, v) => point[u] + point[v] - 1,
            Self::Wrapped(u, v) => (point[u] - point[v]).rem_euclid(lens[u] as i32),
            Self::Loaded(u) => (4.0 * a.at((point[u] % a.range(0).end, 0)) + 4.0).cast(),
        }
    }
}

impl Nest {
    fn any() -> impl Strategy<Value = Self> {
        let len = || prop::sample::select(&[1, 2, 3, 5, 8, 9, 16, 17, 32, 45, 130, 520][..]);
        let is_large =
            |lens: &[usize; AXES]| (1 << 16..1 << 17).contains(&lens.iter().product::<usize>());
        let lens = [len(), len(), len(), len()].prop_filter("a nest of the right size", is_large);
        let pair = || [Index::any(), Index::any()];
        let guard = (0..AXES, 0..AXES, 0..6).prop_map(|(u, v, kind)| match kind {
            0 => Guard::AtMost(u, v),
            1 => Guard::Unequal(u, v),
            2 => Guard::Positive,
            _ => Guard::Always,
        });
        let target = prop_oneof![4 => Just(Target::Sum), 1 => Just(Target::Maximum), 2 => pair().prop_map(Target::Field)];
        (lens, 1..AXES, -2..3, [pair(), pair()], prop::bool::weighted(0.7), guard, target).prop_map(
            |(lens, parallel_axes, start, operands, is_product, guard, target)| Self {
                lens,
                parallel_axes,
                start,
                operands,
                is_product,
                guard,
                target,
            },
        )
    }

    fn shapes(&self) -> [Vec<usize>; 3] {
        let shape = |indices: [Index; 2]| indices.map(|index| index.len(self.lens)).to_vec();
        let result = match self.target {
            Target::Field(indices) => shape(indices),
            _ => self.lens[..self.parallel_axes].to_vec(),
        };
        [shape(self.operands[0]), shape(self.operands[1]), result]
    }

    fn record(&self, fields: Fields) {
        let range = |axis: usize| {
            self.start
                ..self.start + if axis < self.parallel_axes { self.lens[axis] as i32 } else { 1 }
        };
        parallel([0, 1, 2].map(range), |indices| {
            let point = [0, 1, 2, 0].map(|axis| indices[axis] - self.start);
            let result = var::<f32>(if let Target::Maximum = self.target { -9.0 } else { 0.1 });
            self.loops(self.parallel_axes, point, fields, result);
            if !matches!(self.target, Target::Field(_)) {
                let passes: usize = self.lens[self.parallel_axes..].iter().product();
                let scaled = result.get() / if let Target::Sum = self.target { passes } else { 1 };
                fields.y.set(&point[..self.parallel_axes], scaled + 0.3 * scaled.sin());
            }
        });
    }

    fn loops(&self, axis: usize, point: Point, fields: Fields, result: Var<f32>) {
        if axis == AXES {
            return self.pass(point, fields, result);
        }
        repeat(self.lens[axis], |counter| {
            let point = std::array::from_fn(|k| if k == axis { counter } else { point[k] });
            self.loops(axis + 1, point, fields, result);
        });
    }

    fn pass(&self, point: Point, Fields { a, w, y }: Fields, result: Var<f32>) {
        let place = |indices: [Index; 2]| indices.map(|index| index.at(self.lens, point, a));
        let target = if let Target::Field(indices) = self.target { Some(indices) } else { None };
        let mut runs = match self.guard {
            Guard::Always => true.into(),
            Guard::AtMost(u, v) => point[u].le(point[v]),
            Guard::Unequal(u, v) => point[u].ne(point[v] + 1),
            Guard::Positive => w.at((point[0] % w.range(0).end, 0)).gt(-0.5),
        };
        for index in self.operands.into_iter().chain(target).flatten() {
            if let Index::Padded(u, _) = index {
                let position = index.at(self.lens, point, a);
                runs = runs & position.ge(0) & position.lt(self.lens[u]);
            }
        }
        when(runs, || {
            let (p, q) = (a.at(place(self.operands[0])), w.at(place(self.operands[1])));
            // The offset keeps a sum from cancelling, which would magnify its rounding.
            let term = if self.is_product {
                (p + 2.0) * (q + 2.0)
            } else {
                (p + 2.0) / (1.0 + (p - q).squared())
            };
            match self.target {
                Target::Sum => result.add(term),
                Target::Maximum => result.set(result.get().max(term)),
                Target::Field(indices) => y.add(place(indices), term),
            }
        });
    }
}

conformance! {
    fn random_nests_agree_with_the_interpreter(rt: &Runtime) -> Result<()> {
        let cases = if rt.device() == Device::interpreter() { 1 } else { setting("COSTATE_NESTS", 3) };
        for_all(cases, Nest::any(), |nest| {
            let shapes = nest.shapes();
            let run = |rt: &Runtime| results(rt, shapes.each_ref().map(Vec::as_slice), &|fields| nest.record(fields));
            let (found, expected) = (run(rt)?, run(&Runtime::new(Device::interpreter())?)?);
            assert_near(&found, &expected, 1e-3);
            Ok(())
        });
        Ok(())
    }
}
