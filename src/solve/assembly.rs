//! Non-linear systems that are sums of terms over the cells of a mesh, with a Jacobian that is assembled.

use std::{array::from_fn, iter::zip, rc::Rc};

use ndarray::Array2;

use super::{Operator, SparseMatrix, Unknown, workspace::Workspace};
use crate::{Source, prelude::*};

/// The Jacobian of a cell with more unknowns is found in a loop over its nodes, to keep the kernel short.
const MOST_UNROLLED: usize = 12;

/// Records a part of a kernel, from the term's table of cells, the unknown, and what it adds to.
type KernelPart<'a, E, Target> = Box<dyn Fn(Field<i32>, Field<E>, &Target) + 'a>;

/// One part of an [`Assembly`], such as the strain energy of all tetrahedra, or the inertia of all nodes.
///
/// Its closures are recorded as those of [`gradient`] are: they may branch, loop and read fields, but not write.
/// Derivatives of a solve reach every field that they read.
pub struct Term<'a, E: Unknown> {
    /// The nodes of each cell.
    cells: Array2<usize>,
    /// The entries of the Jacobian beside those of the cells.
    entries: Vec<[usize; 2]>,
    add_residual: KernelPart<'a, E, Field<E>>,
    add_jacobian: KernelPart<'a, E, SparseMatrix<E>>,
    add_energy: Option<KernelPart<'a, E, Field<E::Scalar>>>,
}

impl<'a, T: Real, E: Unknown<Scalar = T>> Term<'a, E> {
    /// The energy of each cell, from its number and the unknowns at its nodes.
    pub fn energy<const K: usize>(
        cells: impl IntoIterator<Item = [usize; K]>,
        energy: impl Fn(Expr<i32>, [E::Value; K]) -> Expr<T> + 'a,
    ) -> Self {
        let energy = Rc::new(energy);
        let own = energy.clone();
        let add_energy = move |cells, x: Field<E>, energies: &Field<T>| {
            each_cell(cells, |cell, nodes| {
                energies.add(nodes[0], own(cell, nodes.map(|i| x.at(i))))
            });
        };
        let term = Self::residual(cells, move |cell, x| gradient(x, |x| energy(cell, x)));
        Self { add_energy: Some(Box::new(add_energy)), ..term }
    }

    /// The energy of each node, from its number and its unknown: inertia, a load, or contact with an obstacle.
    pub fn nodal_energy(energy: impl Fn(Expr<i32>, E::Value) -> Expr<T> + Clone + 'a) -> Self {
        let slope = {
            let energy = energy.clone();
            move |i, x| gradient(x, |x| energy(i, x))
        };
        let (own, each_node) =
            (slope.clone(), |x: Field<E>, body: &dyn Fn(Expr<i32>)| parallel(x.range(0), body));
        let add_jacobian = move |x: Field<E>, matrix: &SparseMatrix<E>| {
            each_node(x, &|i| add_rows(matrix, x, [i], 0.into(), |[x]| [own(i, x)]));
        };
        Self::from_kernels(
            [],
            move |x, to| each_node(x, &|i| to.add(i, slope(i, x.at(i)))),
            add_jacobian,
        )
        .with_energy(move |x, energies| each_node(x, &|i| energies.add(i, energy(i, x.at(i)))))
    }

    /// What each cell adds to the residual at its nodes, where that is the gradient of no energy.
    pub fn residual<const K: usize>(
        cells: impl IntoIterator<Item = [usize; K]>,
        residual: impl Fn(Expr<i32>, [E::Value; K]) -> [E::Value; K] + 'a,
    ) -> Self {
        const { assert!(K > 0, "a cell has at least one node") };
        let residual = Rc::new(residual);
        let own = residual.clone();
        let add_residual = move |cells, x: Field<E>, to: &Field<E>| {
            each_cell(cells, |cell, nodes| {
                zip(nodes, own(cell, nodes.map(|i| x.at(i)))).for_each(|(i, part)| to.add(i, part));
            });
        };
        let add_jacobian = move |cells, x, matrix: &SparseMatrix<E>| {
            each_cell(cells, |cell, nodes| {
                let add = |corner| add_rows(matrix, x, nodes, corner, |x| residual(cell, x));
                if K * E::SHAPE.iter().product::<usize>() <= MOST_UNROLLED {
                    (0..K).for_each(|corner| add(corner.into()));
                } else {
                    repeat(K, add);
                }
            });
        };
        Self {
            cells: Vec::from_iter(cells).into(),
            entries: Vec::new(),
            add_residual: Box::new(add_residual),
            add_jacobian: Box::new(add_jacobian),
            add_energy: None,
        }
    }

    /// A term whose loops you write. Each closure is a part of a kernel, and takes the unknown and what it adds to.
    /// `entries` are those of the Jacobian.
    ///
    /// Only the residual is differentiated. A wrong Jacobian can slow a solve or make it fail, and no more.
    pub fn from_kernels(
        entries: impl IntoIterator<Item = [usize; 2]>,
        add_residual: impl Fn(Field<E>, Field<E>) + 'a,
        add_jacobian: impl Fn(Field<E>, &SparseMatrix<E>) + 'a,
    ) -> Self {
        Self {
            cells: Array2::zeros((0, 1)),
            entries: entries.into_iter().collect(),
            add_residual: Box::new(move |_, x, &to| add_residual(x, to)),
            add_jacobian: Box::new(move |_, x, matrix| add_jacobian(x, matrix)),
            add_energy: None,
        }
    }

    /// Gives such a term the energy whose gradient is its residual. The closure takes the unknown and a field of
    /// scalars by node, and adds the energy of each cell to any one of its nodes.
    pub fn with_energy(self, add_energy: impl Fn(Field<E>, Field<T>) + 'a) -> Self {
        Self { add_energy: Some(Box::new(move |_, x, &energies| add_energy(x, energies))), ..self }
    }

    fn pattern(&self) -> impl Iterator<Item = [usize; 2]> {
        let corners = self.cells.ncols();
        let pairs = move |cell: ndarray::ArrayView1<'_, usize>| {
            Vec::from_iter((0..corners * corners).map(|k| [cell[k / corners], cell[k % corners]]))
        };
        self.cells.outer_iter().flat_map(pairs).chain(self.entries.iter().copied())
    }
}

fn each_cell<const K: usize>(cells: Field<i32>, body: impl Fn(Expr<i32>, [Expr<i32>; K])) {
    parallel(cells.range(0), |cell| body(cell, from_fn(|corner| cells.at((cell, corner)))));
}

/// Adds the derivatives of a cell's `residual` at one `corner` to the matrix, by reverse mode.
fn add_rows<T: Real, E: Unknown<Scalar = T>, const K: usize>(
    matrix: &SparseMatrix<E>,
    x: Field<E>,
    nodes: [Expr<i32>; K],
    corner: Expr<i32>,
    residual: impl Fn([E::Value; K]) -> [E::Value; K],
) {
    let (values, width) = (nodes.map(|i| x.at(i)), E::SHAPE.iter().product());
    let row = |scalar: usize| {
        gradient(values, |values| {
            vector(residual(values).map(|part| E::scalar(part, scalar))).at(corner)
        })
    };
    let rows = Vec::from_iter((0..width).map(row));
    for (k, column) in nodes.into_iter().enumerate() {
        let block = E::block(|row, scalar| E::scalar(rows[row][k], scalar));
        matrix.add(vector(nodes).at(corner), column, block);
    }
}

/// A residual that is the sum of some [`Term`]s, on a field with one axis.
///
/// [`minimise`](super::Solver::minimise) and [`find_root`](super::Solver::find_root) assemble its Jacobian once
/// for each of Newton's steps, and iterate with that matrix. As an [`Operator`] it computes the residual, which for
/// energies is the gradient of their sum.
///
/// ```
/// # use costate::{prelude::*, solve::*};
/// # let rt = Runtime::new(Device::interpreter())?;
/// // A chain of stiffening springs, which a load stretches from its held end.
/// let (x, is_held) = (rt.field::<f64>("x", [4])?, rt.field::<f64>("is held", [4])?);
/// let springs = Term::<f64>::energy((0..3).map(|i| [i, i + 1]), |_, [a, b]| (b - a).cosh());
/// let load = Term::<f64>::nodal_energy(|i, x| select::<f64>(i.eq(3), -2.0 * x, 0.0));
/// let chain = Assembly::new(&rt, "chain", 4, [springs, load])?;
///
/// rt.set(is_held, 0, 1.0)?;
/// let mut solver = Solver::conjugate_gradients(&rt, x)?;
/// solver.set_fixed(is_held, x)?;
/// solver.minimise(&chain, x)?;
/// assert!((rt.get(x, 3)? - 3.0 * 2f64.asinh()).abs() < 1e-9);
/// # Ok::<(), costate::Error>(())
/// ```
pub struct Assembly<E: Unknown> {
    _tables: Workspace,
    residual: Kernel<(Field<E>, Field<E>)>,
    pub(super) jacobian: SparseMatrix<E>,
    add_jacobian: Kernel<Field<E>>,
    /// If every term has an energy: adds those to the first scalars of the second field.
    pub(super) energies: Option<Kernel<(Field<E>, Field<E>)>>,
}

impl<T: Real, E: Unknown<Scalar = T>> Assembly<E> {
    /// The sum of `terms`, for a field of so many `nodes`. Errors and profiles call it by `name`.
    #[track_caller]
    pub fn new<'a>(
        rt: &Runtime,
        name: &str,
        nodes: usize,
        terms: impl IntoIterator<Item = Term<'a, E>>,
    ) -> Result<Self> {
        let (terms, mut workspace) = (Vec::from_iter(terms), Workspace::new(rt));
        if let Some(node) = terms.iter().flat_map(|term| &term.cells).find(|&&node| node >= nodes) {
            return Err(Error::InvalidArgument(format!(
                "{}: a cell of `{name}` has the node {node}, and there are only {nodes} nodes",
                Source::caller()
            )));
        }
        let jacobian = SparseMatrix::new(rt, name, nodes, terms.iter().flat_map(Term::pattern))?;
        let table = |term: &Term<E>| {
            let table = workspace.field(&format!("{name}: cells"), term.cells.shape())?;
            rt.write(table, &term.cells.mapv(|node| node as i32)).map(|()| table)
        };
        let tables = terms.iter().map(table).collect::<Result<Vec<_>>>()?;
        let all = || zip(&terms, tables.iter().copied());
        let energies = || {
            rt.kernel(&format!("{name}: energy"), |x: Field<E>, to: Field<E>| {
                for (term, cells) in all() {
                    term.add_energy.iter().for_each(|add| add(cells, x, &to.component(0)));
                }
            })
        };
        Ok(Self {
            residual: rt.kernel(&format!("{name}: residual"), |x: Field<E>, to: Field<E>| {
                all().for_each(|(term, cells)| (term.add_residual)(cells, x, &to));
            })?,
            add_jacobian: rt.kernel(&format!("{name}: Jacobian"), |x: Field<E>| {
                all().for_each(|(term, cells)| (term.add_jacobian)(cells, x, &jacobian));
            })?,
            energies: terms
                .iter()
                .all(|term| term.add_energy.is_some())
                .then(energies)
                .transpose()?,
            jacobian,
            _tables: workspace,
        })
    }

    pub(super) fn assemble_jacobian(&self, x: Field<E>) -> Result<()> {
        self.jacobian.clear()?;
        self.add_jacobian.launch(x)
    }
}

impl<E: Unknown> Operator<E> for Assembly<E> {
    /// Adds the residual at `from` to `to`.
    fn apply(&self, from: Field<E>, to: Field<E>) -> Result<()> {
        self.jacobian.check_shapes([from, to])?;
        self.residual.launch((from, to))
    }

    fn assembly(&self) -> Option<&Self> {
        Some(self)
    }
}

impl<E: Unknown> std::fmt::Debug for Assembly<E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Assembly").field("jacobian", &self.jacobian).finish_non_exhaustive()
    }
}

impl<E: Unknown> std::fmt::Debug for Term<'_, E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Term").finish_non_exhaustive()
    }
}
