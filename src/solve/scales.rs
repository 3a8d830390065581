//! What is known of the sizes of an operator's rows, of its null space and of its rounding.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use super::multigrid::Cycle;
use crate::plan::{Action, Contents};

/// A sum of less than so many roundoffs of its terms is zero but for rounding.
pub const ROUNDOFFS_IN_A_SUM: f64 = 4.0;

pub struct Scales {
    /// The sum of the magnitudes of each row's entries.
    pub rows: Contents,
    /// The same, with the typical size in place of a zero.
    pub sizes: Contents,
    pub typical: f64,
    /// About the ratio of the large rows to the small ones.
    pub spread: f64,
    /// Weights that make the rows alike.
    pub row_weights: Contents,
    /// The preconditioner of an operator that brings none. It makes the columns alike too.
    pub equilibration: Contents,
    /// A better one, where there is one.
    pub multigrid: Option<Cycle>,
    /// The typical size can stand for those of all rows.
    pub are_rows_alike: bool,
    pub floating: Floating,
    /// These two are found when they are first needed.
    pub condition: Cell<Option<f64>>,
    pub defects: RefCell<Option<Defects>>,
}

/// The unknowns that the operator fixes only up to a constant. Each has ones for its unknowns, and at most one is present.
#[derive(Default)]
pub struct Floating {
    /// The only floating component, if the declared null space does not cover it.
    pub single: Contents,
    /// All of them, if there are several.
    pub several: Contents,
}

/// How the operator errs on a vector of ones.
#[derive(Clone)]
pub struct Defects {
    /// The error of each row's sum.
    pub sums: Contents,
    /// The part of that which differs from product to product.
    pub scatter: Contents,
}

/// The scales of a solver's last linear operator, and of its transpose.
#[derive(Default)]
pub struct ScalesCache(pub [RefCell<Option<CachedScales>>; 2]);

pub struct CachedScales {
    pub actions: Vec<Action>,
    pub coefficients: Vec<Contents>,
    pub scales: Rc<Scales>,
}
