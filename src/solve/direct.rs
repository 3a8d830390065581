//! Sparse factors, made by faer on the host, in `f64`: Cholesky's if the matrix is symmetric and positive
//! definite, and else LU.

use std::sync::{Arc, OnceLock};

use faer::{
    MatMut, Side,
    linalg::solvers::Solve,
    sparse::{
        FaerError, SparseColMatRef, SymbolicSparseColMat,
        linalg::{
            LuError,
            solvers::{Llt, Lu, SymbolicLlt, SymbolicLu},
        },
    },
};
use parking_lot::Mutex;

use super::{
    pattern::Pattern,
    report::{NOT_FINITE, Reporter},
    scales::ROUNDOFFS_IN_A_SUM,
    space::VectorSpace,
    workspace::Array,
};
use crate::{
    error::{Error, Result},
    fields::StorageId,
    plan::{Contents, Work},
};

const SINGULAR: &str = "the matrix is singular; fix an unknown, or declare its null space";

/// The direct method, for a matrix whose values lie in one storage.
pub struct Direct {
    pub values: Array,
    /// Zero for each fixed unknown.
    pub free: Option<StorageId>,
    pub factors: Arc<SparseFactors>,
}

/// What a matrix keeps of its factors, for all its solves.
pub struct SparseFactors {
    blocks: Arc<Pattern>,
    /// The scalars in a row of a block.
    width: usize,
    analysis: OnceLock<SymbolicAnalysis>,
    /// The last values, and their factors.
    last: Mutex<Option<(Vec<f64>, Factorisation)>>,
}

enum Factorisation {
    Cholesky(Llt<usize, f64>),
    Lu(Box<Lu<usize, f64>>),
}

/// faer takes columns and we have rows, so all of this is of the transpose.
struct SymbolicAnalysis {
    scalars: SymbolicSparseColMat<usize>,
    /// For each entry, its place among the scalars of the blocks.
    sources: Vec<usize>,
    /// Each is made when it is first needed.
    cholesky: OnceLock<SymbolicLlt<usize>>,
    lu: OnceLock<SymbolicLu<usize>>,
}

impl SparseFactors {
    pub fn new(blocks: Arc<Pattern>, width: usize) -> Self {
        let (analysis, last) = Default::default();
        Self { blocks, width, analysis, last }
    }

    /// Whether they are for a matrix of so many scalars, that acts on so many cells of this width.
    pub fn fit(&self, scalars: usize, cells: usize, width: usize) -> bool {
        let own = (
            self.blocks.columns.len() * self.width.pow(2),
            self.blocks.starts.len() - 1,
            self.width,
        );
        own == (scalars, cells, width)
    }
}

impl Direct {
    pub fn correct(
        &self,
        work: &mut Work,
        (reporter, space, null_space): (&Reporter, &VectorSpace, &[StorageId]),
        residual: Contents,
        is_transposed: bool,
    ) -> Result<Contents> {
        let explain = |error| match error {
            LuError::SymbolicSingular { .. } => reporter.failure("solve", SINGULAR),
            LuError::Generic(error) => Error::InvalidArgument(format!(
                "{}: the host cannot hold the factors of the matrix for field `{}` ({error}); use an \
                 iterative solver",
                reporter.at, reporter.name
            )),
        };
        let (analysis, vectors) =
            (self.factors.analysis.get_or_init(|| self.analyse()), &space.result);
        let blocks = self.values.read(work.engine, &work.get(self.values.storage))?;
        let mut values: Vec<f64> = analysis.sources.iter().map(|&source| blocks[source]).collect();
        if let Some(free) = self.free {
            analysis.fix(&mut values, &vectors.read(work.engine, &work.get(free))?);
        }
        if !values.iter().all(|value| value.is_finite()) {
            return Err(reporter.failure("solve", NOT_FINITE));
        }
        let null_space = null_space.iter().map(|&n| vectors.read(work.engine, &work.get(n)));
        analysis.pin(&mut values, null_space.collect::<Result<_>>()?);

        let mut last = self.factors.last.lock();
        let (_, factors) = match last.take().filter(|(known, _)| *known == values) {
            Some(known) => last.insert(known),
            None => {
                let factors = analysis.factorise(&values, space.roundoff).map_err(explain)?;
                last.insert((values, factors))
            }
        };
        let mut step = vectors.read(work.engine, &residual)?;
        let column = MatMut::from_column_major_slice_mut(&mut step, analysis.scalars.nrows(), 1);
        match factors {
            Factorisation::Cholesky(cholesky) => cholesky.solve_in_place(column),
            Factorisation::Lu(lu) if is_transposed => lu.solve_in_place(column),
            Factorisation::Lu(lu) => lu.solve_transpose_in_place(column),
        }
        if !step.iter().all(|scalar| scalar.is_finite()) {
            return Err(reporter.failure("solve", SINGULAR));
        }
        vectors.upload(work.engine, &step)
    }

    fn analyse(&self) -> SymbolicAnalysis {
        let &SparseFactors { ref blocks, width, .. } = &*self.factors;
        let (mut starts, mut columns, mut sources) = (vec![0], Vec::new(), Vec::new());
        for (ends, row) in
            blocks.starts.windows(2).flat_map(|ends| (0..width).map(move |k| (ends, k)))
        {
            for block in ends[0]..ends[1] {
                columns.extend((0..width).map(|k| blocks.columns[block] * width + k));
                sources.extend((0..width).map(|k| (block * width + row) * width + k));
            }
            starts.push(columns.len());
        }
        let size = starts.len() - 1;
        let scalars = SymbolicSparseColMat::new_checked(size, size, starts, None, columns);
        SymbolicAnalysis { scalars, sources, cholesky: OnceLock::new(), lu: OnceLock::new() }
    }
}

fn cached<S: Clone>(
    known: &OnceLock<S>,
    new: impl FnOnce() -> Result<S, FaerError>,
) -> Result<S, FaerError> {
    let symbolic = known.get().cloned().map_or_else(new, Ok)?;
    Ok(known.get_or_init(|| symbolic).clone())
}

impl SymbolicAnalysis {
    fn factorise(&self, values: &[f64], roundoff: f64) -> Result<Factorisation, LuError> {
        let scalars = self.scalars.as_ref();
        let matrix = SparseColMatRef::new(scalars, values);
        if self.may_be_definite(values, roundoff) {
            let symbolic = cached(&self.cholesky, || SymbolicLlt::try_new(scalars, Side::Lower))?;
            if let Ok(cholesky) = Llt::try_new_with_symbolic(symbolic, matrix, Side::Lower) {
                return Ok(Factorisation::Cholesky(cholesky));
            }
        }
        let symbolic = cached(&self.lu, || SymbolicLu::try_new(scalars))?;
        Ok(Factorisation::Lu(Lu::try_new_with_symbolic(symbolic, matrix)?.into()))
    }

    /// The number, the row and the column of each entry.
    fn entries(&self) -> impl Iterator<Item = (usize, [usize; 2])> {
        (0..self.scalars.ncols()).flat_map(move |row| {
            self.scalars
                .col_range(row)
                .map(move |entry| (entry, [row, self.scalars.row_idx()[entry]]))
        })
    }

    /// Whether the diagonal is positive, and the matrix symmetric but for the rounding of its assembly.
    fn may_be_definite(&self, values: &[f64], roundoff: f64) -> bool {
        let at = |row: usize, column: usize| {
            let entries = self.scalars.col_range(row);
            let place = self.scalars.row_idx()[entries.clone()].binary_search(&column);
            place.map_or(0.0, |place| values[entries.start + place])
        };
        let roots = Vec::from_iter((0..self.scalars.ncols()).map(|row| at(row, row).sqrt()));
        roots.iter().all(|&root| root > 0.0)
            && self.entries().all(|(entry, [row, column])| {
                let rounding = ROUNDOFFS_IN_A_SUM * roundoff * roots[row] * roots[column];
                (values[entry] - at(column, row)).abs() <= rounding
            })
    }

    /// Gives the unknowns that are not `free` the rows and the columns of the identity.
    fn fix(&self, values: &mut [f64], free: &[f64]) {
        for (entry, [row, column]) in self.entries() {
            if free[row] == 0.0 || free[column] == 0.0 {
                values[entry] = f64::from(row == column);
            }
        }
    }

    /// Makes a singular matrix regular, by tying one unknown to zero for each vector of its null
    /// space. A system that has solutions keeps one of them.
    fn pin(&self, values: &mut [f64], mut null_space: Vec<Vec<f64>>) {
        let largest = |vector: &[f64]| {
            (0..vector.len())
                .max_by(|&a, &b| vector[a].abs().total_cmp(&vector[b].abs()))
                .unwrap_or(0)
        };
        while let Some(vector) = null_space.pop() {
            let pivot = largest(&vector);
            for other in &mut null_space {
                let factor = other[pivot] / vector[pivot];
                other.iter_mut().zip(&vector).for_each(|(x, y)| *x -= factor * y);
            }
            let size = values[largest(values)].abs().max(f64::MIN_POSITIVE);
            let entries = self.scalars.col_range(pivot);
            for entry in entries.filter(|&entry| self.scalars.row_idx()[entry] == pivot) {
                values[entry] += size.copysign(values[entry]);
            }
        }
    }
}
