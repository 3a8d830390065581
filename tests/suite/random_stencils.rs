//! Random explicit schemes with borders. Their tapes save values, and their adjoints gather. The reference has
//! neither: it runs on the interpreter, with a new kernel for each step.

use costate::{ndarray::ArrayD, prelude::*};
use proptest::prelude::*;

use crate::support::*;

const STEPS: usize = 6;
/// The longest offset.
const REACH: i32 = 2;

type Cell = [Expr<i32>; 3];

/// Where a term counts.
#[derive(Clone, Copy, Debug)]
enum Zone {
    Everywhere,
    Border { axis: usize, width: i32 },
    Frame { width: i32 },
    Stripes { axis: usize },
    WherePositive,
}

#[derive(Clone, Copy, Debug)]
enum Response {
    Linear,
    Sine,
    Quotient,
    Clipped,
    /// It goes through a field that is updated in place.
    Delayed,
    /// Its factor comes from a table, by the distance from the rim.
    Graded,
}

#[derive(Clone, Debug)]
struct Term {
    zone: Zone,
    offsets: Vec<[i32; 2]>,
    response: Response,
}

#[derive(Clone, Debug)]
struct Scheme {
    shape: [usize; 3],
    terms: Vec<Term>,
    /// The new level is made from the one before the last, in its place.
    is_leapfrog: bool,
    /// The loop covers the whole field, and a branch leaves out the rim.
    branches_at_rim: bool,
    /// Which of the speeds, the table and the first level are parameters.
    parameters: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Grids<T> {
    speed: Field<T>,
    table: Field<T>,
    memory: Field<T>,
    loss: Field<T>,
}

impl Term {
    fn any() -> impl Strategy<Value = Self> {
        use {Response::*, Zone::*};
        let zone = (1..3usize, 3..7, 0..7).prop_map(|(axis, width, kind)| match kind {
            0 => Frame { width },
            1 => Stripes { axis },
            2 => WherePositive,
            3 | 4 => Border { axis, width },
            _ => Everywhere,
        });
        let offsets = prop::collection::vec([-REACH..=REACH, -REACH..=REACH], 1..4);
        let responses = &[Linear, Linear, Sine, Quotient, Clipped, Delayed, Delayed, Graded][..];
        (zone, offsets, prop::sample::select(responses))
            .prop_map(|(zone, offsets, response)| Self { zone, offsets, response })
    }

    fn at<T: Real>(&self, grids: Grids<T>, u: Field<T>, cell @ [shot, i, j]: Cell) -> Expr<T> {
        let from_rim = |axis: usize| cell[axis].min(u.range(axis).end - 1 - cell[axis]);
        let counts = match self.zone {
            Zone::Everywhere => true.into(),
            Zone::Border { axis, width } => from_rim(axis).lt(width),
            Zone::Frame { width } => from_rim(1).lt(width) | from_rim(2).lt(width),
            Zone::Stripes { axis } => (cell[axis] % 3).eq(0),
            Zone::WherePositive => grids.speed.at([i, j]).gt(0.0),
        };
        let term = || {
            let beside = self.offsets.iter().map(|[di, dj]| u.at([shot, i + *di, j + *dj]));
            let sum = beside.fold(Expr::zero(), |sum, value| 0.5 * sum + value) / 3.0;
            match self.response {
                Response::Linear => sum,
                Response::Sine => sum.sin(),
                Response::Quotient => 1.0 / (2.0 + sum.squared()),
                Response::Clipped => sum.max(-0.25),
                Response::Graded => sum * grids.table.at(from_rim(2).min(7)),
                Response::Delayed => {
                    grids.memory.set(cell, grids.table.at(0) * grids.memory.at(cell) + sum);
                    grids.memory.at(cell)
                }
            }
        };
        if_else(counts, term, Expr::zero)
    }
}

impl Scheme {
    fn any() -> impl Strategy<Value = Self> {
        let len = || prop::sample::select(&[9, 37, 40, 67][..]);
        let parameters = prop::sample::subsequence(vec![0, 1, 2], 1..3);
        let terms = prop::collection::vec(Term::any(), 1..4);
        ((1..3usize, len(), len()), terms, any::<[bool; 2]>(), parameters).prop_map(
            |(shape, terms, [is_leapfrog, branches_at_rim], parameters)| Self {
                shape: shape.into(),
                terms,
                is_leapfrog,
                branches_at_rim,
                parameters,
            },
        )
    }

    fn step<T: Real>(&self, grids: Grids<T>, u: Field<T>, next: Field<T>) {
        let [shots, rows, columns] = self.shape.map(|len| len as i32);
        let rim = if self.branches_at_rim { 0 } else { REACH };
        parallel([0..shots, rim..rows - rim, rim..columns - rim], |cell @ [_, i, j]| {
            when(i.ge(REACH) & i.lt(rows - REACH) & j.ge(REACH) & j.lt(columns - REACH), || {
                let terms = self.terms.iter().map(|term| term.at(grids, u, cell));
                let change = terms.fold(Expr::zero(), |sum, term| sum + term);
                let before = if self.is_leapfrog { 0.5 * next.at(cell) } else { Expr::zero() };
                next.set(cell, 0.5 * u.at(cell) - before + grids.speed.at([i, j]) * change);
            });
        });
        parallel(rows, |i| grids.loss.add((), u.at([0.into(), i, (REACH + 1).into()]).squared()));
    }

    /// For each parameter: a gradient, two of a batch, and a Hessian product.
    fn derivatives<T: Real>(&self, rt: &Runtime, reuses_kernel: bool) -> Result<Vec<ArrayD<f64>>> {
        let [a, b, memory] =
            ["a", "b", "memory"].map(|name| rt.field::<T>(name, self.shape).unwrap());
        let (speed, table) = (rt.field("speed", &self.shape[1..])?, rt.field("table", [8])?);
        let grids = Grids { speed, table, memory, loss: rt.field("loss", [])? };
        let fields = [speed, table, a, b, memory];
        let values = fields.iter().zip(1..).map(|(&field, salt)| scramble(rt, field, salt));
        let values = values.collect::<Result<Vec<_>>>()?;
        let kernel = || rt.kernel("step", |u: Field<T>, next: Field<T>| self.step(grids, u, next));
        let (shared, parameters) =
            (kernel()?, Vec::from_iter(self.parameters.iter().map(|&k| fields[k])));
        let tape = rt.record(&[&parameters], || {
            (0..STEPS).try_for_each(|t| {
                let levels = if t % 2 == 0 { (a, b) } else { (b, a) };
                if reuses_kernel { shared.launch(levels) } else { kernel()?.launch(levels) }
            })?;
            // The loss then depends on each parameter, whatever the terms are.
            let tie = rt.kernel("tie", || grids.loss.add((), table.at(0) * a.at((0, 4, 4))))?;
            tie.launch(())
        })?;
        let mut all = tape.vjp_many(&[Seed::new(a, &values[3]), Seed::new(a, &values[4])])?;
        all.push(tape.gradient(grids.loss)?);
        all.push(tape.hvp(grids.loss, &Seed::new(parameters[0], &values[self.parameters[0]]))?);
        let pairs =
            all.iter().flat_map(|found| parameters.iter().map(move |&field| (found, field)));
        pairs.map(|(found, field)| Ok(found.read(field)?.mapv(T::as_f64))).collect()
    }
}

conformance! {
    fn random_stencils_agree_with_plain_adjoints(rt: &Runtime) -> Result<()> {
        for_all(setting("COSTATE_STENCILS", 3), Scheme::any(), |scheme| {
            let expected = scheme.derivatives::<f32>(&Runtime::new(Device::interpreter())?, false)?;
            for (found, expected) in scheme.derivatives::<f32>(rt, true)?.iter().zip(&expected) {
                let largest = expected.fold(0.0, |largest, value| value.abs().max(largest));
                let error = (found - expected).fold(0.0, |largest, value| value.abs().max(largest));
                assert!(error <= 1e-4 * largest && found.sum().is_finite(), "off by {error} of {largest}");
            }
            Ok(())
        });
        Ok(())
    }
}
