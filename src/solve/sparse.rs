//! Matrices in compressed rows, whose values kernels assemble.

use std::sync::Arc;

use ndarray::Array1;

use super::{Operator, Unknown, pattern::Pattern, workspace::Workspace};
use crate::{IntoValue, Source, dsl::FieldPart, prelude::*};

/// A square matrix that acts on fields of `E` with one axis. Its entries are scalars, or blocks if
/// `E` is a vector.
///
/// The host says which entries exist, and kernels [`add`](Self::add) to them. The values are an
/// ordinary field, so derivatives flow through the assembly. Conjugate gradients precondition it by
/// algebraic multigrid where that pays, and else by the inverse of its diagonal.
///
/// ```
/// # use costate::{prelude::*, solve::*};
/// # let rt = Runtime::new(Device::interpreter())?;
/// // A chain of three springs, held at one end and pulled at the other.
/// let stiffness = SparseMatrix::<f64>::new(&rt, "K", 3, [[0, 1], [1, 0], [1, 2], [2, 1]])?;
/// let assemble = rt.kernel("assemble", || {
///     stiffness.add(0, 0, 2.0);
///     parallel(2, |i| {
///         for (a, b) in [(i, i + 1), (i + 1, i)] {
///             stiffness.add(a, a, 2.0);
///             stiffness.add(a, b, -2.0);
///         }
///     });
/// })?;
/// let (x, force) = (rt.field::<f64>("x", [3])?, rt.field::<f64>("force", [3])?);
/// rt.set(force, 2, 1.0)?;
/// assemble.launch(())?;
/// Solver::conjugate_gradients(&rt, x)?.solve(&stiffness, force, x)?;
/// assert!((rt.get(x, 2)? - 1.5).abs() < 1e-9);
/// # Ok::<(), costate::Error>(())
/// ```
pub struct SparseMatrix<E: Unknown> {
    workspace: Workspace,
    pub(super) pattern: Arc<Pattern>,
    longest_row: usize,
    starts: Field<i32>,
    columns: Field<i32>,
    values: Field<E::Block>,
    multiply: Kernel<(Field<E>, Field<E>)>,
    /// The product with the magnitudes of the entries, which the estimates of errors need.
    pub(super) multiply_magnitudes: Kernel<(Field<E>, Field<E>)>,
    pub(super) divide_by_diagonal: Kernel<(Field<E>, Field<E>)>,
    #[cfg(feature = "direct")]
    pub(super) factors: Arc<super::direct::SparseFactors>,
}

impl<T: Real, E: Unknown<Scalar = T>> SparseMatrix<E> {
    /// A matrix of zeros that has its diagonal and these `entries`, each a row and a column. They
    /// may come in any order, and more than once. Errors call it by `name`.
    pub fn new(
        rt: &Runtime,
        name: &str,
        rows: usize,
        entries: impl IntoIterator<Item = [usize; 2]>,
    ) -> Result<Self> {
        let pattern = Pattern::new(rows, entries)
            .map_err(|reason| Error::InvalidField { field: name.into(), reason })?;
        let row = |i: usize| pattern.row(i);
        let on_diagonal = |i: usize| pattern.starts[i] + row(i).partition_point(|&j| j < i);

        let mut workspace = Workspace::new(rt);
        let mut indices = |part: &str, list: &[usize]| -> Result<Field<i32>> {
            let field = workspace.field(&format!("{name}: {part}"), &[list.len()])?;
            rt.write(field, &Array1::from_iter(list.iter().map(|&index| index as i32)))?;
            Ok(field)
        };
        let (starts, columns) =
            (indices("rows", &pattern.starts)?, indices("columns", &pattern.columns)?);
        let diagonal = indices("diagonal", &Vec::from_iter((0..rows).map(on_diagonal)))?;
        let values = workspace.visible_field::<E::Block>(name, &[pattern.columns.len()])?;

        let width = E::SHAPE.iter().product::<usize>();
        let entry = |k: Expr<i32>, a: usize, b: usize| values.component(a * width + b).at(k);
        let product = |name, of: fn(Expr<T>) -> Expr<T>| {
            rt.kernel(name, |from: Field<E>, to: Field<E>| {
                parallel(rows, |i| {
                    let sums: Vec<_> = (0..width).map(|_| var::<T>(0.0)).collect();
                    repeat(starts.at(i)..starts.at(i + 1), |k| {
                        let j = columns.at(k);
                        for (a, sum) in sums.iter().enumerate() {
                            let terms =
                                (0..width).map(|b| of(entry(k, a, b)) * from.component(b).at(j));
                            sum.set(sum.get() + terms.sum::<Expr<T>>());
                        }
                    });
                    sums.iter().enumerate().for_each(|(a, sum)| to.component(a).set(i, sum.get()));
                });
            })
        };
        let multiply = product("sparse product", |entry| entry)?;
        let multiply_magnitudes = product("sparse magnitudes", |entry| entry.abs())?;
        let divide_by_diagonal = rt.kernel("jacobi", |from: Field<E>, to: Field<E>| {
            parallel(rows, |i| {
                for a in 0..width {
                    let pivot = entry(diagonal.at(i), a, a);
                    let pivot = select::<T>(pivot.eq(0.0), 1.0, pivot);
                    to.component(a).set(i, from.component(a).at(i) / pivot);
                }
            });
        })?;
        let longest_row = (0..rows).map(|i| row(i).len()).max().unwrap_or(1);
        let pattern = Arc::new(pattern);
        Ok(Self {
            #[cfg(feature = "direct")]
            factors: super::direct::SparseFactors::new(pattern.clone(), width).into(),
            workspace,
            pattern,
            longest_row,
            starts,
            columns,
            values,
            multiply,
            multiply_magnitudes,
            divide_by_diagonal,
        })
    }

    /// In a kernel: adds to an entry, which must exist. Any number of iterations may do so.
    #[track_caller]
    pub fn add(
        &self,
        row: impl Into<Expr<i32>>,
        column: impl Into<Expr<i32>>,
        amount: impl IntoValue<E::Block>,
    ) {
        self.values.add(self.find(row.into(), column.into()), amount);
    }

    /// Sets all entries to zero, for another assembly.
    #[track_caller]
    pub fn clear(&self) -> Result<()> {
        self.workspace.rt.deactivate_all(&self.values)
    }

    /// The entries, by row and within a row by column. They can be a parameter of a recording.
    pub fn values(&self) -> Field<E::Block> {
        self.values
    }

    /// The index of an entry in [`values`](Self::values), if the matrix has it. A kernel that adds to the same
    /// entries again and again can keep a table of these, and spare the search that [`add`](Self::add) makes.
    pub fn position(&self, row: usize, column: usize) -> Option<usize> {
        self.pattern.position(row, column)
    }

    /// The values, the starts of the rows, and the columns.
    pub(super) fn fields(&self, at: Source) -> Result<[FieldPart; 3]> {
        let part = |field: &dyn AnyField| FieldPart::of(field, at);
        Ok([part(&self.values)?, part(&self.starts)?, part(&self.columns)?])
    }

    pub(super) fn check_shapes(&self, fields: [Field<E>; 2]) -> Result<()> {
        let expected = [&[self.pattern.rows()], E::SHAPE].concat();
        for field in fields {
            let found = self.workspace.rt.shape(&field)?;
            if found != expected {
                let field = field.untyped(Source::caller())?.name.to_string();
                let reason = format!("its shape is {found:?}, and the matrix acts on {expected:?}");
                return Err(Error::InvalidField { field, reason });
            }
        }
        Ok(())
    }

    /// A binary search, unrolled so that its adjoint has no loop to repeat.
    #[track_caller]
    fn find(&self, row: Expr<i32>, column: Expr<i32>) -> Expr<i32> {
        let (mut found, last) = (self.starts.at(row), self.starts.at(row + 1) - 1);
        for bit in (0..self.longest_row.next_power_of_two().ilog2()).rev() {
            let next = (found + (1 << bit)).min(last);
            found = select::<i32>(self.columns.at(next).le(column), next, found);
        }
        let message =
            "the sparse matrix has no entry in row {} and column {}; list it when making it";
        assert(self.columns.at(found).eq(column), message, (row, column));
        found
    }
}

impl<E: Unknown> Operator<E> for SparseMatrix<E> {
    /// The product of the matrix and `from`, which must not be the same field as `to`.
    fn apply(&self, from: Field<E>, to: Field<E>) -> Result<()> {
        self.check_shapes([from, to])?;
        self.multiply.launch((from, to))
    }

    fn preconditioner(&self) -> Option<&dyn Operator<E>> {
        Some(&self.divide_by_diagonal)
    }

    fn matrix(&self) -> Option<&Self> {
        Some(self)
    }
}

impl<E: Unknown> std::fmt::Debug for SparseMatrix<E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SparseMatrix").field("rows", &self.pattern.rows()).finish_non_exhaustive()
    }
}
