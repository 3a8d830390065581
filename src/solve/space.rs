//! Sums and norms of whole vectors, which stay on the device.

use super::{
    Unknown,
    workspace::{Array, Workspace, each},
};
use crate::{
    fields::StorageId,
    prelude::*,
    tape::{Contents, Procedure, Work},
};

/// The vectors with the layout of one unknown.
pub struct Space {
    pub epsilon: f64,
    /// Vectors of this length or of its inverse are still far from the ends of the floats.
    pub least_safe_length: f64,
    /// Where a procedure finds its operands, and leaves its result.
    pub result: Array,
    operands: [StorageId; 2],
    /// A factor as the product of two, or the two parts of a norm.
    pair: Array,
    add: Procedure,
    measure: Procedure,
    draw: Procedure,
}

#[derive(Clone, Copy)]
pub struct Norm {
    pub largest: f64,
    pub length: f64,
}

impl Space {
    pub fn new<T: Real, E: Unknown<Scalar = T>>(
        workspace: &mut Workspace,
        result: Field<E>,
    ) -> Result<Self> {
        let (x, y) = (workspace.field_like("x", result)?, workspace.field_like("y", result)?);
        let pair = workspace.field::<Vector<T, 2>>("pair", &[])?;
        let largest = workspace.field::<T>("largest", &[])?;
        let squares = workspace.field::<T>("squares", &[])?;
        let add = workspace.procedure("solve: add", || {
            let [first, second] = pair.at(()).entries();
            each(x, |at| at.set(result, at.of(x) + at.of(y) * first * second));
        })?;
        // Divided by the largest, the squares neither overflow nor vanish.
        let measure = workspace.procedure("solve: norm", || {
            largest.set((), T::min_positive_value());
            squares.set((), 0.0);
            each(x, |at| largest.atomic_max((), at.of(x).abs()));
            each(x, |at| squares.add((), (at.of(x) / largest.at(())).squared()));
            pair.set((), [largest.at(()), squares.at(())]);
        })?;
        let draw = workspace.procedure("solve: noise", || {
            each(result, |at| at.set(result, 2.0 * random::<T>() - 1.0));
        })?;
        Ok(Self {
            epsilon: T::epsilon().as_f64(),
            least_safe_length: T::min_positive_value().as_f64().sqrt(),
            result: workspace.array(result)?,
            operands: [workspace.storage(x)?, workspace.storage(y)?],
            pair: workspace.array(pair)?,
            add,
            measure,
            draw,
        })
    }

    /// `x + factor * y`. The factor may be too large or too small for the type of the vectors.
    pub fn add(
        &self,
        work: &mut Work,
        x: &Contents,
        factor: f64,
        y: &Contents,
    ) -> Result<Contents> {
        if y.is_none() && factor.is_finite() {
            return Ok(x.clone());
        }
        let root = factor.abs().sqrt();
        let pair = self.pair.upload(work.engine, &[root, root.copysign(factor)])?;
        work.put(self.pair.storage, pair);
        self.run(work, &self.add, [x, y])?;
        Ok(work.take(self.result.storage))
    }

    pub fn scale(&self, work: &mut Work, factor: f64, x: &Contents) -> Result<Contents> {
        if factor == 1.0 { Ok(x.clone()) } else { self.add(work, &None, factor, x) }
    }

    /// Its length is a NaN if any scalar is not finite.
    pub fn norm(&self, work: &mut Work, x: &Contents) -> Result<Norm> {
        if x.is_none() {
            return Ok(Norm { largest: 0.0, length: 0.0 });
        }
        self.run(work, &self.measure, [x, &None])?;
        let pair = work.take(self.pair.storage);
        let pair = self.pair.read(work.engine, &pair)?;
        Ok(Norm { largest: pair[0], length: pair[0] * pair[1].sqrt() })
    }

    pub fn length(&self, work: &mut Work, x: &Contents) -> Result<f64> {
        Ok(self.norm(work, x)?.length)
    }

    /// Irregular numbers between -1 and 1, the same each time.
    pub fn noise(&self, work: &mut Work) -> Result<Contents> {
        work.run(&self.draw)?;
        Ok(work.take(self.result.storage))
    }

    fn run(&self, work: &mut Work, procedure: &Procedure, operands: [&Contents; 2]) -> Result<()> {
        self.operands.iter().zip(operands).for_each(|(&slot, x)| work.put(slot, x.clone()));
        work.run(procedure)?;
        self.operands.iter().for_each(|&slot| work.put(slot, None));
        Ok(())
    }
}
