//! The Hessian of the solver's cost, and its factors: unrolled for most robots, and [packed](crate::packed) where many
//! degrees of freedom may push on each other.

use costate::prelude::*;

use super::pairs::Class;
use crate::{
    batch::{Rows, Stored},
    dynamics::Dynamics,
    packed::Packed,
    spatial::is_zero,
    symmetric::{Factors, Symmetric, add_scaled},
};

/// The most products in factors that are unrolled. A dense matrix of 39 rows has about so many.
const MOST_UNROLLED: usize = 10_000;

/// Whether the factors are short enough to unroll, with all the entries that elimination fills in.
pub fn can_unroll<T: Real>(dynamics: &Dynamics<Stored<T>>, classes: &[Class]) -> bool {
    let exists = |entry| !matches!(entry, Stored::Constant(value) if is_zero(value));
    let mut pattern = dynamics.inertia.map(exists);
    let couple = |pattern: &mut Symmetric<bool>, dofs: &[usize]| {
        dofs.iter().for_each(|&a| dofs.iter().for_each(|&b| *pattern.at_mut(a, b) = true));
    };
    for row in &dynamics.rows {
        let dofs = (0..pattern.size()).filter(|&dof| exists(row.jacobian[dof]));
        couple(&mut pattern, &Vec::from_iter(dofs));
    }
    for &(row, column) in classes.iter().flat_map(|class| &class.couplings) {
        *pattern.at_mut(row, column) = true;
    }
    let products = (0..pattern.size()).rev().map(|last| {
        let used = Vec::from_iter((0..last).filter(|&k| pattern.at(last, k)));
        couple(&mut pattern, &used);
        used.len() * (used.len() + 1) / 2
    });
    products.sum::<usize>() <= MOST_UNROLLED
}

/// Adds `Jᵀ K J`, for a stiffness `K` and the rows of a Jacobian `J`.
pub type AddTerm<'a, T> = &'a dyn Fn(&Symmetric<Expr<T>>, &[Vec<Expr<T>>]);

/// The rows of `K J`.
fn weighted<T: Real>(
    stiffness: &Symmetric<Expr<T>>,
    jacobian: &[Vec<Expr<T>>],
) -> Vec<Vec<Expr<T>>> {
    let row = |k: usize| {
        let mut sum = vec![Expr::zero(); jacobian[k].len()];
        jacobian
            .iter()
            .enumerate()
            .for_each(|(l, row)| add_scaled(&mut sum, stiffness.at(k, l), row));
        sum
    };
    (0..jacobian.len()).map(row).collect()
}

pub fn add_term<T: Real>(
    sum: &mut Symmetric<Expr<T>>,
    stiffness: &Symmetric<Expr<T>>,
    jacobian: &[Vec<Expr<T>>],
) {
    for (weighted, row) in weighted(stiffness, jacobian).iter().zip(jacobian) {
        sum.add_product(weighted, row);
    }
}

pub enum Hessian<T> {
    Unrolled(Symmetric<Expr<T>>),
    Packed(Packed<T>),
}

impl<T: Real> Hessian<T> {
    pub fn new(matrix: Symmetric<Expr<T>>, packed: Option<Packed<T>>) -> Self {
        let packed = packed.inspect(|packed| packed.set(&matrix));
        packed.map_or(Self::Unrolled(matrix), Self::Packed)
    }

    /// Adds the terms of the contacts of a class, which `for_each` gives in a loop of the kernel.
    pub fn add_contacts(&mut self, class: &Class, for_each: impl FnOnce(AddTerm<T>)) {
        match self {
            Self::Packed(packed) => for_each(&|stiffness, jacobian| {
                packed.add_product(&weighted(stiffness, jacobian), jacobian);
            }),
            Self::Unrolled(matrix) => {
                let carried = |&(row, column): &_| (row, column, var::<T>(matrix.at(row, column)));
                let entries = Vec::from_iter(class.couplings.iter().map(carried));
                let load = |matrix: &mut Symmetric<Expr<T>>| {
                    entries
                        .iter()
                        .for_each(|&(row, k, entry)| *matrix.at_mut(row, k) = entry.get());
                };
                for_each(&|stiffness, jacobian| {
                    let mut sum = matrix.clone();
                    load(&mut sum);
                    add_term(&mut sum, stiffness, jacobian);
                    entries.iter().for_each(|&(row, k, entry)| entry.set(sum.at(row, k)));
                });
                load(matrix);
            }
        }
    }

    /// `None` if the factors have taken the place of the packed matrix.
    pub fn factor(self) -> Option<Factors<Expr<T>>> {
        match self {
            Self::Unrolled(matrix) => Some(matrix.factor()),
            Self::Packed(packed) => {
                packed.factor();
                None
            }
        }
    }
}

/// Solves with unrolled `factors`, or else with those at the start of the rows `stored`.
pub fn solve<T: Real>(
    factors: Option<Factors<Expr<T>>>,
    [stored, scratch]: [Rows<T>; 2],
    right: &[Expr<T>],
) -> Vec<Expr<T>> {
    match factors {
        Some(factors) => factors.solve(right),
        None => Packed { entries: stored, size: right.len() }.solve(right, scratch),
    }
}
