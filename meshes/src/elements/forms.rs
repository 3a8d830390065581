//! Terms of an assembly, from an energy density or a weak form.
//!
//! Either gives a *flux*: what multiplies the value and the gradient of the test function at a point. The
//! residual is its integral against each shape function. Only the flux is differentiated for the Jacobian,
//! as a function of at most twelve numbers, so the cost of that does not grow with the element's nodes.

use std::rc::Rc;

use costate::prelude::*;
use costate::solve::{SparseMatrix, Term};

use super::{Nodal, QuadraturePoint, Region, Sample};

impl<T: Real, const D: usize> Region<T, D> {
    /// The integral of an energy `density`, which gets a point and the unknown there.
    ///
    /// It may branch, loop and read fields, and derivatives reach all that it reads.
    pub fn energy<'a, V: Nodal<Scalar = T>>(
        &self,
        density: impl Fn(&QuadraturePoint<T, D>, Sample<V, D>) -> Expr<T> + 'a,
    ) -> Term<'a, V::Element> {
        let (region, density) = (self.clone(), Rc::new(density));
        let differentiated = density.clone();
        let term = self.term(move |at, u: Sample<V, D>| u.differentiate(|u| differentiated(at, u)));
        term.with_energy(move |u, energies| {
            region.for_each_point(|at| {
                energies.add(at.nodes[0], at.weight * density(at, at.sample(u)))
            });
            region.for_each_stray(|node| {
                (0..V::WIDTH)
                    .for_each(|k| energies.add(node, 0.5 * u.component(k).at(node).squared()));
            });
        })
    }

    /// The integral of a weak `form`, which gets a point, the unknown and the test function there. It must be
    /// linear in the test function, and need not be in the unknown. At a root it vanishes for every test function.
    pub fn weak_form<'a, V: Nodal<Scalar = T>>(
        &self,
        form: impl Fn(&QuadraturePoint<T, D>, Sample<V, D>, Sample<V, D>) -> Expr<T> + 'a,
    ) -> Term<'a, V::Element> {
        self.term(move |at, u| {
            let untested = stop_gradient(form(at, u, Sample::zero()));
            assert(!untested.abs().gt(0.0), "a weak form has a term without the test function", ());
            Sample::zero().differentiate(|test| form(at, u, test))
        })
    }

    fn term<'a, V: Nodal<Scalar = T>>(
        &self,
        flux: impl Fn(&QuadraturePoint<T, D>, Sample<V, D>) -> Sample<V, D> + 'a,
    ) -> Term<'a, V::Element> {
        let entries = self.cells.chunks(self.nodes_per_cell).flat_map(|nodes| {
            nodes.iter().flat_map(move |&row| nodes.iter().map(move |&column| [row, column]))
        });
        let flux = Rc::new(flux);
        let add_residual = {
            let (region, flux) = (self.clone(), flux.clone());
            move |u, residual| region.add_residual(&*flux, u, residual)
        };
        let region = self.clone();
        Term::from_kernels(entries, add_residual, move |u, matrix| {
            region.add_jacobian(&*flux, u, matrix)
        })
    }

    /// A node of no cell would make the system singular, so every term holds it at zero.
    fn for_each_stray(&self, body: impl Fn(Expr<i32>)) {
        if let Some(strays) = self.strays {
            parallel_over(strays, |k| body(strays.at(k)));
        }
    }

    fn add_residual<V: Nodal<Scalar = T>>(
        &self,
        flux: &impl Fn(&QuadraturePoint<T, D>, Sample<V, D>) -> Sample<V, D>,
        u: Field<V::Element>,
        residual: Field<V::Element>,
    ) {
        parallel(self.cell_count(), |cell| {
            let sums = self.zeros(V::WIDTH);
            self.points_of(cell, |_, at| {
                let flux = flux(at, at.sample(u));
                for (sums, &shape) in sums.iter().zip(&at.shapes) {
                    (0..V::WIDTH).for_each(|k| sums[k].add(at.weight * flux.apply(k, shape)));
                }
            });
            for (local, sums) in sums.iter().enumerate() {
                let node = self.node(cell, local);
                (0..V::WIDTH).for_each(|k| residual.component(k).add(node, sums[k].get()));
            }
        });
        self.for_each_stray(|node| {
            (0..V::WIDTH).for_each(|k| residual.component(k).add(node, u.component(k).at(node)))
        });
    }

    /// A large element has an iteration for each row of blocks, which keeps the kernel short.
    fn add_jacobian<V: Nodal<Scalar = T>>(
        &self,
        flux: &impl Fn(&QuadraturePoint<T, D>, Sample<V, D>) -> Sample<V, D>,
        u: Field<V::Element>,
        matrix: &SparseMatrix<V::Element>,
    ) {
        let width = V::WIDTH;
        let add_row = |cell: Expr<i32>, row: Expr<i32>| {
            let blocks = self.zeros(width * width);
            self.points_of(cell, |point, at| {
                let (value, gradient) = at.push_forward(self.shape(point, row));
                let (test, here) = ((at.weight * value, at.weight * gradient), at.sample(u));
                for i in 0..width {
                    let slope = here.differentiate(|u| flux(at, u).apply(i, test));
                    for (block, &shape) in blocks.iter().zip(&at.shapes) {
                        (0..width).for_each(|j| block[i * width + j].add(slope.apply(j, shape)));
                    }
                }
            });
            for (column, block) in blocks.iter().enumerate() {
                let block = V::block(|i, j| block[i * width + j].get());
                matrix.add(self.node(cell, row), self.node(cell, column), block);
            }
        };
        let (cells, rows) = (self.cell_count(), self.nodes_per_cell);
        match self.is_unrolled() {
            true => parallel(cells, |cell| (0..rows).for_each(|row| add_row(cell, row.into()))),
            false => parallel([rows, cells], |[row, cell]| add_row(cell, row)),
        }
        let identity = || V::block(|i, j| f64::from(i == j).into());
        self.for_each_stray(|node| matrix.add(node, node, identity()));
    }

    /// So many variables for each node of a cell.
    fn zeros(&self, each: usize) -> Vec<Vec<Var<T>>> {
        (0..self.nodes_per_cell).map(|_| (0..each).map(|_| var::<T>(0.0)).collect()).collect()
    }
}
