//! Norms and inner products of vectors, with few waits for the device.
//!
//! A reduction can be requested before its result is needed. The first result that is needed then
//! brings all the others with it, in one wait. Results are remembered for as long as their vectors
//! live, since a version never changes while it is shared.

use std::cell::RefCell;

use super::{
    unknowns::{Coordinate, Unknowns, each},
    workspace::{Array, Workspace, with_arguments},
};
use crate::{
    engine::Version,
    fields::StorageId,
    plan::{Contents, Plan, Work},
    prelude::*,
};

/// So many results can be on the device at once.
const PLACES: usize = 16;

/// Two sums over the scalars of a vector `x`.
#[derive(Clone, Copy)]
pub enum Reduction<'a> {
    /// The largest magnitude, and the sum of the squares.
    Norm,
    /// Those of `x` over this vector.
    Ratio(&'a Contents),
    /// Those of what is left of `x` without the mean of each component.
    Variation,
    /// The sum of the products with this vector, and zero.
    Dot(&'a Contents),
    /// The sum of the logarithms of the scalars that are not zero, and their number.
    Logarithms,
}

pub struct Reductions {
    operands: [StorageId; 2],
    results: Array,
    /// By [`Query::kernel`].
    kernels: [Plan; 5],
    memo: RefCell<Memo>,
}

#[derive(Default)]
struct Memo {
    by_vector: Vec<(Version, Vec<(Query, Answer)>)>,
    /// The results that the host has yet to read, and their number.
    unread: Contents,
    count: usize,
}

struct Query {
    kernel: usize,
    y: Contents,
    /// Each scalar is multiplied by it before it is squared.
    factor: f64,
}

#[derive(Clone, Copy)]
enum Answer {
    /// At this place among the unread results.
    OnDevice(usize),
    Read([f64; 2]),
}

impl Query {
    fn new(reduction: Reduction, factor: f64) -> Self {
        let (kernel, y) = match reduction {
            Reduction::Norm => (0, None),
            Reduction::Ratio(y) => (1, y.clone()),
            Reduction::Variation => (2, None),
            Reduction::Dot(y) => (3, y.clone()),
            Reduction::Logarithms => (4, None),
        };
        Self { kernel, y, factor }
    }

    fn is(&self, other: &Self) -> bool {
        (self.kernel, self.factor) == (other.kernel, other.factor)
            && Version::are_same(self.y.as_ref(), other.y.as_ref())
    }
}

impl Reductions {
    /// The kernels find their operands in `x` and `y`.
    pub fn new<T: Real>(workspace: &mut Workspace, [x, y]: [Unknowns<T>; 2]) -> Result<Self> {
        let results = workspace.field::<Vector<T, 2>>("results", &[PLACES])?;
        let sums = workspace.field::<T>("sums", &[x.width])?;
        let cells = workspace.array(&x)?.layout.cells() as f64;
        let plan = |name, body: &dyn Fn(Expr<i32>, Expr<T>)| {
            let kernel = workspace
                .rt
                .kernel(name, |place: Expr<T>, factor: Expr<T>| body(place.cast(), factor))?;
            workspace.capture(|| kernel.launch((0.0, 1.0)))
        };
        let norm = |place, factor: Expr<T>, scalar: &dyn Fn(Coordinate) -> Expr<T>| {
            each(x, |at| {
                results.component(0).atomic_max(place, scalar(at).abs());
                results.component(1).add(place, (scalar(at) * factor).squared());
            });
        };
        let ratio = |at: Coordinate| {
            let (ratio, most) = ((at.of(x) / at.of(y)).abs(), T::min_positive_value().recip());
            select::<T>(ratio.gt(most) & at.of(x).is_finite(), most, ratio)
        };
        let kernels = [
            plan("solve: norm", &|place, factor| norm(place, factor, &|at| at.of(x)))?,
            plan("solve: norm", &|place, factor| norm(place, factor, &ratio))?,
            plan("solve: variation", &|place, factor| {
                (0..x.width).for_each(|k| sums.set(k, 0.0));
                each(x, |at| sums.add(at.component(), at.of(x)));
                norm(place, factor, &|at| at.of(x) - sums.at(at.component()) / cells);
            })?,
            plan("solve: dot", &|place, _| {
                each(x, |at| results.component(0).add(place, at.of(x) * at.of(y)));
            })?,
            plan("solve: logarithms", &|place, _| {
                each(x, |at| {
                    let terms = [at.of(x).ln(), Expr::zero() + 1.0];
                    when(at.of(x).ne(0.0), || results.add(place, terms));
                });
            })?,
        ];
        Ok(Self {
            operands: [workspace.storage(&x)?, workspace.storage(&y)?],
            results: workspace.array(&results)?,
            kernels,
            memo: RefCell::default(),
        })
    }

    /// Starts a reduction whose result will be needed, and does not wait for it.
    pub fn request(&self, work: &mut Work, x: &Contents, reduction: Reduction) -> Result<()> {
        let Some(x) = x else { return Ok(()) };
        self.answer(work, x, Query::new(reduction, 1.0)).map(drop)
    }

    /// The two sums. The scalars that are squared are first multiplied by `factor`.
    pub fn get(
        &self,
        work: &mut Work,
        x: &Contents,
        reduction: Reduction,
        factor: f64,
    ) -> Result<[f64; 2]> {
        let Some(x) = x else { return Ok([0.0; 2]) };
        loop {
            match self.answer(work, x, Query::new(reduction, factor))? {
                Answer::Read(sums) => return Ok(sums),
                Answer::OnDevice(_) => self.read(work, &mut self.memo.borrow_mut())?,
            }
        }
    }

    /// Lets go of all vectors.
    pub fn forget(&self) {
        self.memo.take();
    }

    fn answer(&self, work: &mut Work, x: &Version, query: Query) -> Result<Answer> {
        let memo = &mut *self.memo.borrow_mut();
        memo.by_vector.retain(|(vector, _)| vector.is_shared());
        let known = memo.by_vector.iter().position(|(vector, _)| vector.is(x));
        let number = known.unwrap_or(memo.by_vector.len());
        memo.by_vector.extend(known.is_none().then(|| (x.clone(), Vec::new())));
        if let Some(&(_, answer)) = memo.by_vector[number].1.iter().find(|(q, _)| q.is(&query)) {
            return Ok(answer);
        }
        if memo.count == PLACES {
            self.read(work, memo)?;
        }
        let (ty, place) = (self.results.layout.types()[0], memo.count);
        work.put(self.operands[0], Some(x.clone()));
        work.put(self.operands[1], query.y.clone());
        work.put(self.results.storage, memo.unread.take());
        work.run(&with_arguments(
            &self.kernels[query.kernel],
            ty,
            &[place as f64, query.factor],
            0,
        ))?;
        self.operands.iter().for_each(|&operand| work.put(operand, None));
        (memo.unread, memo.count) = (work.take(self.results.storage), place + 1);
        memo.by_vector[number].1.push((query, Answer::OnDevice(place)));
        Ok(Answer::OnDevice(place))
    }

    fn read(&self, work: &mut Work, memo: &mut Memo) -> Result<()> {
        let scalars = self.results.read(work.engine, &memo.unread)?;
        for (_, answer) in memo.by_vector.iter_mut().flat_map(|(_, answers)| answers) {
            if let Answer::OnDevice(place) = *answer {
                *answer = Answer::Read([scalars[2 * place], scalars[2 * place + 1]]);
            }
        }
        (memo.unread, memo.count) = (None, 0);
        Ok(())
    }
}
