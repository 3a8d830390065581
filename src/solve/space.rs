//! Arithmetic on whole vectors, which stay on the device.

use super::{
    reductions::{Reduction, Reductions},
    unknowns::{Unknowns, each},
    workspace::{Array, Workspace, with_arguments},
};
use crate::{
    fields::StorageId,
    plan::{Contents, Plan, Work},
    prelude::*,
};

/// The scalar arguments of every kernel of a space.
const ARGUMENTS: usize = 4;

/// The vectors with the layout of one unknown.
pub struct VectorSpace {
    /// The largest relative error of one rounding.
    pub roundoff: f64,
    /// The least positive normal number.
    pub tiny: f64,
    /// The number of scalars in a vector, or one if it has none.
    pub size: f64,
    /// Where a kernel finds its operands, and leaves its result.
    pub result: Array,
    operands: [StorageId; 2],
    pub reductions: Reductions,
    /// By [`Map`].
    maps: Vec<Plan>,
    centre: Plan,
}

/// A function that is applied to each scalar of the vectors `x` and `y`, with the numbers `a` to `d`.
#[derive(Clone, Copy, Debug)]
pub enum Map {
    /// `a`.
    Fill,
    /// `x a b`.
    Scale,
    /// `x + y a b`.
    Add,
    /// `|x| + |y| a`.
    AddMagnitudes,
    /// `x y`.
    Multiply,
    /// `a b / x`, or the largest number if that overflows.
    Reciprocal,
    /// `x` times a random number between `a` and 1.
    Noise,
    /// `a` where `x` is zero or within a factor `b` of `a`, and `x` elsewhere.
    Snap,
    /// One where `|x| < a y`, and zero elsewhere.
    IsBelow,
    /// One where `x` or `y` is not zero, and zero elsewhere.
    Either,
    /// `x`, within `±a y`.
    Clamp,
    /// `min(|x|, |x - y| + a |x|)`.
    Change,
    /// `min(a x, b y + c x)`, or `d` where `x` is zero.
    Allowance,
}

impl Map {
    const ALL: [Self; 13] = [
        Self::Fill,
        Self::Scale,
        Self::Add,
        Self::AddMagnitudes,
        Self::Multiply,
        Self::Reciprocal,
        Self::Noise,
        Self::Snap,
        Self::IsBelow,
        Self::Either,
        Self::Clamp,
        Self::Change,
        Self::Allowance,
    ];

    fn apply<T: Real>(self, [x, y]: [Expr<T>; 2], [a, b, c, d]: [Expr<T>; ARGUMENTS]) -> Expr<T> {
        match self {
            Self::Fill => a,
            Self::Scale => x * a * b,
            Self::Add => x + y * a * b,
            Self::AddMagnitudes => x.abs() + y.abs() * a,
            Self::Multiply => x * y,
            Self::Reciprocal => (a / x * b).min(T::max_value()),
            Self::Noise => x * (a + (1.0 - a) * random::<T>()),
            Self::Snap => select::<T>(x.eq(0.0) | (x.gt(a / b) & x.lt(a * b)), a, x),
            Self::IsBelow => select::<T>(x.abs().lt(a * y), 1.0, 0.0),
            Self::Either => select::<T>(x.ne(0.0) | y.ne(0.0), 1.0, 0.0),
            Self::Clamp => x.clamp(-a * y, a * y),
            Self::Change => x.abs().min((x - y).abs() + a * x.abs()),
            Self::Allowance => {
                select::<T>(x.eq(0.0), d, (a * x).min(b * y + c * x)).max(T::min_positive_value())
            }
        }
    }
}

/// Two norms of a vector. The second is a NaN if any scalar is not finite.
#[derive(Clone, Copy)]
pub struct Norm {
    pub largest: f64,
    /// The root mean square.
    pub rms: f64,
}

impl VectorSpace {
    pub fn new<T: Real>(workspace: &mut Workspace, result: Unknowns<T>) -> Result<Self> {
        let (x, y) = (workspace.vector_like("x", result)?, workspace.vector_like("y", result)?);
        let reductions = Reductions::new(workspace, [x, y])?;
        let sums = workspace.field::<Vector<T, 2>>("sums", &[result.width])?;
        let rt = &workspace.rt;
        let map = |map: Map| {
            let kernel =
                rt.kernel(&format!("solve: {map:?}"), |numbers: Vector<T, ARGUMENTS>| {
                    each(x, |at| {
                        at.set(result, map.apply([at.of(x), at.of(y)], numbers.entries()))
                    });
                })?;
            workspace.capture(|| kernel.launch([0.0; ARGUMENTS]))
        };
        let centre = workspace.plan("solve: centre", || {
            (0..result.width).for_each(|k| sums.set(k, [0.0; 2]));
            each(x, |at| sums.add(at.component(), [at.of(x) * at.of(y), at.of(y)]));
            each(x, |at| {
                let [sum, count] = sums.at(at.component()).entries();
                at.set(result, at.of(x) - at.of(y) * (sum / count.max(1.0)));
            });
        })?;
        let array = workspace.array(&result)?;
        Ok(Self {
            roundoff: T::epsilon().as_f64() / 2.0,
            tiny: T::min_positive_value().as_f64(),
            size: (array.layout.cells() * result.width).max(1) as f64,
            result: array,
            operands: [workspace.storage(&x)?, workspace.storage(&y)?],
            reductions,
            maps: Map::ALL.into_iter().map(map).collect::<Result<_>>()?,
            centre,
        })
    }

    pub fn map(
        &self,
        work: &mut Work,
        map: Map,
        operands: [&Contents; 2],
        numbers: &[f64],
    ) -> Result<Contents> {
        self.map_with_key(work, map, operands, numbers, 0)
    }

    /// `x` times random numbers between `least` and 1. They depend on `seed` alone, so that a solve
    /// is a function of its inputs.
    pub fn noise(&self, work: &mut Work, x: &Contents, least: f64, seed: u64) -> Result<Contents> {
        self.map_with_key(work, Map::Noise, [x, &None], &[least], seed)
    }

    pub fn fill(&self, work: &mut Work, value: f64) -> Result<Contents> {
        self.map(work, Map::Fill, [&None; 2], &[value])
    }

    /// `x + factor * y`. The factor may be too large or too small for the type of the vectors.
    pub fn add(
        &self,
        work: &mut Work,
        x: &Contents,
        factor: f64,
        y: &Contents,
    ) -> Result<Contents> {
        match (x, y) {
            (_, None) if factor.is_finite() => Ok(x.clone()),
            (None, _) if factor == 1.0 => Ok(y.clone()),
            (None, _) => self.map(work, Map::Scale, [y, &None], &in_two(factor)),
            _ => self.map(work, Map::Add, [x, y], &in_two(factor)),
        }
    }

    pub fn scale(&self, work: &mut Work, factor: f64, x: &Contents) -> Result<Contents> {
        self.add(work, &None, factor, x)
    }

    pub fn multiply(&self, work: &mut Work, x: &Contents, y: &Contents) -> Result<Contents> {
        self.map(work, Map::Multiply, [x, y], &[])
    }

    /// `numerator / x`.
    pub fn reciprocal(&self, work: &mut Work, numerator: f64, x: &Contents) -> Result<Contents> {
        self.map(work, Map::Reciprocal, [x, &None], &in_two(numerator))
    }

    /// Subtracts, from each component of `x`, its mean over the scalars where `mask` is one.
    pub fn centre(&self, work: &mut Work, x: &Contents, mask: &Contents) -> Result<Contents> {
        self.run(work, &self.centre, [x, mask])?;
        Ok(work.take(self.result.storage))
    }

    pub fn norm(&self, work: &mut Work, x: &Contents) -> Result<Norm> {
        self.measure(work, x, Reduction::Norm)
    }

    pub fn rms(&self, work: &mut Work, x: &Contents) -> Result<f64> {
        Ok(self.norm(work, x)?.rms)
    }

    /// The norms of `x / y`.
    pub fn ratio(&self, work: &mut Work, x: &Contents, y: &Contents) -> Result<Norm> {
        self.measure(work, x, Reduction::Ratio(y))
    }

    /// The root mean square of `x` without the mean of each component.
    pub fn variation(&self, work: &mut Work, x: &Contents) -> Result<f64> {
        Ok(self.measure(work, x, Reduction::Variation)?.rms)
    }

    pub fn dot(&self, work: &mut Work, x: &Contents, y: &Contents) -> Result<f64> {
        Ok(self.reductions.get(work, x, Reduction::Dot(y), 1.0)?[0])
    }

    /// Starts reductions whose results will be needed, so that one wait serves them all.
    pub fn request(&self, work: &mut Work, x: &Contents, all: &[Reduction]) -> Result<()> {
        all.iter().try_for_each(|&reduction| self.reductions.request(work, x, reduction))
    }

    /// That of the scalars that are not zero, or one if all are.
    pub fn geometric_mean(&self, work: &mut Work, x: &Contents) -> Result<f64> {
        let [sum, count] = self.reductions.get(work, x, Reduction::Logarithms, 1.0)?;
        Ok((sum / count.max(1.0)).exp())
    }

    fn measure(&self, work: &mut Work, x: &Contents, norm: Reduction) -> Result<Norm> {
        let ([largest, mut squares], mut factor) = (self.reductions.get(work, x, norm, 1.0)?, 1.0);
        if largest.is_infinite() {
            squares = f64::NAN;
        } else if largest > 0.0 && largest.min(largest.recip()) < self.tiny.powf(0.25) {
            // Scaled by the largest, the squares neither overflow nor vanish.
            factor = power_of_two(largest.recip().clamp(self.tiny, self.tiny.recip()));
            [_, squares] = self.reductions.get(work, x, norm, factor)?;
        }
        Ok(Norm { largest, rms: (squares / self.size).sqrt() / factor })
    }

    fn map_with_key(
        &self,
        work: &mut Work,
        map: Map,
        operands: [&Contents; 2],
        numbers: &[f64],
        key: u64,
    ) -> Result<Contents> {
        let ty = self.result.layout.types()[0];
        self.run(work, &with_arguments(&self.maps[map as usize], ty, numbers, key), operands)?;
        Ok(work.take(self.result.storage))
    }

    fn run(&self, work: &mut Work, plan: &Plan, operands: [&Contents; 2]) -> Result<()> {
        self.operands.iter().zip(operands).for_each(|(&slot, x)| work.put(slot, x.clone()));
        work.run(plan)?;
        self.operands.iter().for_each(|&slot| work.put(slot, None));
        Ok(())
    }
}

/// The power of two that is nearest to `x`. Scaling by it rounds nothing.
pub fn power_of_two(x: f64) -> f64 {
    x.log2().round().clamp(-1022.0, 1022.0).exp2()
}

/// Two numbers of half the exponent, whose product is exactly `factor`.
fn in_two(factor: f64) -> [f64; 2] {
    let first = power_of_two(factor.abs().sqrt().max(f64::MIN_POSITIVE));
    [first, factor / first]
}
