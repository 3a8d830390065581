//! An equation that the host solves, and that a tape differentiates implicitly.
//!
//! Let `F(u, θ) = 0` have the root `u`, and the Jacobian `J` in `u`. A recording holds
//!
//! ```text
//! Solve    u = the root, as a constant
//! launches r = F(u, θ)
//! Invert   r = J⁻¹ r, with J constant
//! launch   u = u - r
//! ```
//!
//! The last three are a step of the chord method. It changes no value, since `r` is zero, and each
//! such step makes one more order of derivatives right. So `Invert` is the only new derivative, the
//! launches of `F` bring in all that it depends on, and a second derivative takes the step twice.

use super::step::Components;
use crate::{
    engine::{Engine, State, Version},
    error::Result,
    fields::{StorageId, StorageKey},
    ir::Source,
};

/// The contents of a storage; `None` stands for zeros.
pub type Contents = Option<Version>;

/// A solver's own state, of which nothing reaches the fields but its result.
pub struct Work<'a> {
    pub engine: &'a mut Engine,
    pub state: State,
    /// The solve has been made before, or serves a derivative.
    pub is_replay: bool,
}

impl Work<'_> {
    pub fn put(&mut self, storage: StorageId, contents: Contents) {
        self.state.set(storage.primal(), contents);
    }

    pub fn put_all(&mut self, all: &[(StorageId, Contents)]) {
        all.iter().for_each(|(storage, contents)| self.put(*storage, contents.clone()));
    }

    pub fn get(&self, storage: StorageId) -> Contents {
        self.state.get(storage.primal()).cloned()
    }

    pub fn take(&mut self, storage: StorageId) -> Contents {
        let contents = self.get(storage);
        self.put(storage, None);
        contents
    }
}

/// How an equation is solved. It may launch, wait and read, as often as it needs.
pub trait Method {
    /// The root, given a guess. The state of `work` has the equation's inputs.
    fn solve(&self, work: &mut Work, guess: Contents) -> Result<Contents>;

    /// The line of the solve, if rounding may spoil the adjoints of its coefficients.
    fn doubts_adjoints(&self) -> Option<Source>;

    /// The inverse of the Jacobian at `root`, or of its transpose, times `vector`. The state of
    /// `work` has the equation's coefficients.
    fn invert(
        &self,
        work: &mut Work,
        root: Contents,
        vector: Contents,
        is_transposed: bool,
    ) -> Result<Contents>;
}

pub struct Equation {
    pub unknown: StorageId,
    /// It has the layout of the unknown.
    pub residual: StorageId,
    /// All that the root depends on.
    pub inputs: Components,
    /// Those of the inputs that the Jacobian depends on.
    pub coefficients: Vec<StorageId>,
    pub method: Box<dyn Method>,
}

impl Equation {
    /// The storages that a tape keeps for [`Self::invert`].
    pub fn kept(&self) -> impl Iterator<Item = StorageId> {
        self.coefficients.iter().copied().chain([self.unknown])
    }

    /// Multiplies the tangent of the residual by the inverse of the Jacobian, or else its adjoints
    /// by the transpose of that.
    pub fn invert(
        &self,
        engine: &mut Engine,
        kept: &State,
        derivatives: &mut State,
        adjoint: bool,
    ) -> Result<()> {
        for dual in [false, true].into_iter().filter(|&dual| dual || adjoint) {
            let key = StorageKey { storage: self.residual, adjoint, dual };
            if let Some(vector) = derivatives.get(key).cloned() {
                let mut work = Work { engine, state: kept.clone(), is_replay: true };
                let root = work.take(self.unknown);
                derivatives.set(key, self.method.invert(&mut work, root, Some(vector), adjoint)?);
            }
        }
        Ok(())
    }
}
