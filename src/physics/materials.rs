//! Hyperelastic solids and a weakly compressible fluid, in two and three dimensions.

use super::polar;
use crate::{Expr, Matrix, Real, vector};

/// How a material resists the deformation gradient `F`, whose determinant `J` is its volume.
///
/// The solids agree under small strains, where `mu` and `lambda` are the Lamé parameters. Any
/// parameter may be read from a field, and so be fitted.
///
/// ```
/// # use costate::{physics::{Lame, Material}, prelude::*};
/// let rubber = Material::NeoHookean(Lame::from_young(1e6, 0.45));
/// assert_eq!(rubber.energy(Mat3::identity()).constant(), Some(0.0));
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Material<T> {
    /// `μ/2 (|F|² - D) - μ ln J + λ/2 ln² J`. It resists being crushed without limit, and has no
    /// finite energy or stress once it is inverted.
    NeoHookean(Lame<T>),
    /// `μ/2 (|F|² - D) - μ (J - 1) + (λ + μ)/2 (J - 1)²`. A polynomial, so it is smooth for every
    /// `F`, and recovers from inversion.
    StableNeoHookean(Lame<T>),
    /// `μ |F - R|² + λ/2 (J - 1)²`, for the rotation `R` nearest to `F`. It recovers from
    /// inversion. Where two rotations are equally near, as to a mirror image, it has no derivative,
    /// and in 2D no finite value.
    Corotated(Lame<T>),
    /// `K/2 (J - 1)²`: a pressure, and no resistance to shear.
    Fluid {
        /// `K`.
        bulk_modulus: Expr<T>,
    },
}

/// The two constants of an isotropic solid.
#[derive(Clone, Copy, Debug)]
pub struct Lame<T> {
    /// The shear modulus.
    pub mu: Expr<T>,
    /// Lamé's first parameter.
    pub lambda: Expr<T>,
}

impl<T: Real> Lame<T> {
    /// From the constants themselves.
    pub fn new(mu: impl Into<Expr<T>>, lambda: impl Into<Expr<T>>) -> Self {
        Self { mu: mu.into(), lambda: lambda.into() }
    }

    /// From Young's modulus and Poisson's ratio. In two dimensions, that is plane strain.
    #[track_caller]
    pub fn from_young(modulus: impl Into<Expr<T>>, ratio: impl Into<Expr<T>>) -> Self {
        let ratio = ratio.into();
        let mu = modulus.into() / (2.0 * (1.0 + ratio));
        Self { mu, lambda: 2.0 * mu * ratio / (1.0 - 2.0 * ratio) }
    }
}

impl<T: Real> Material<T> {
    /// The energy for each unit of undeformed volume.
    #[track_caller]
    pub fn energy<const D: usize>(self, f: Matrix<T, D, D>) -> Expr<T> {
        let (j, stretch) = (f.determinant(), 0.5 * (f.norm_squared() - D));
        match self {
            Self::NeoHookean(Lame { mu, lambda }) => {
                mu * (stretch - j.ln()) + 0.5 * lambda * j.ln().squared()
            }
            Self::StableNeoHookean(Lame { mu, lambda }) => {
                mu * (stretch - (j - 1.0)) + 0.5 * (lambda + mu) * (j - 1.0).squared()
            }
            Self::Corotated(Lame { mu, lambda }) => {
                mu * (f - rotation(f)).norm_squared() + 0.5 * lambda * (j - 1.0).squared()
            }
            Self::Fluid { bulk_modulus } => 0.5 * bulk_modulus * (j - 1.0).squared(),
        }
    }

    /// The first Piola-Kirchhoff stress `P`: the gradient of the energy, as finite elements use it.
    #[track_caller]
    pub fn piola_stress<const D: usize>(self, f: Matrix<T, D, D>) -> Matrix<T, D, D> {
        let (j, cofactors) = (f.determinant(), f.cofactors());
        match self {
            Self::NeoHookean(Lame { mu, lambda }) => {
                mu * f + (lambda * j.ln() - mu) / j * cofactors
            }
            Self::StableNeoHookean(Lame { mu, lambda }) => {
                mu * f + ((lambda + mu) * (j - 1.0) - mu) * cofactors
            }
            Self::Corotated(Lame { mu, lambda }) => {
                2.0 * mu * (f - rotation(f)) + lambda * (j - 1.0) * cofactors
            }
            Self::Fluid { bulk_modulus } => bulk_modulus * (j - 1.0) * cofactors,
        }
    }

    /// The Kirchhoff stress `P Fᵀ`, as the material point method uses it. It is `J` times the
    /// Cauchy stress.
    #[track_caller]
    pub fn kirchhoff_stress<const D: usize>(self, f: Matrix<T, D, D>) -> Matrix<T, D, D> {
        let (j, identity) = (f.determinant(), Matrix::identity());
        match self {
            Self::NeoHookean(Lame { mu, lambda }) => {
                mu * (f * f.transpose() - identity) + lambda * j.ln() * identity
            }
            Self::StableNeoHookean(Lame { mu, lambda }) => {
                mu * (f * f.transpose()) + ((lambda + mu) * (j - 1.0) - mu) * j * identity
            }
            Self::Corotated(Lame { mu, lambda }) => {
                let shear = 2.0 * mu * (f - rotation(f)) * f.transpose();
                shear + lambda * (j - 1.0) * j * identity
            }
            Self::Fluid { bulk_modulus } => bulk_modulus * (j - 1.0) * j * identity,
        }
    }
}

/// The rotation nearest to `f`. In the plane it lies along the sum of `f` and its cofactors, which
/// is quicker than [`polar`], as a deformation needs no guard against overflow.
#[track_caller]
fn rotation<T: Real, const D: usize>(f: Matrix<T, D, D>) -> Matrix<T, D, D> {
    if D != 2 {
        return polar(f).rotation;
    }
    let [cos, sin] = vector([f.trace(), f[(1, 0)] - f[(0, 1)]]).normalized().entries();
    Matrix::from_fn(|row, column| [[cos, -sin], [sin, cos]][row][column])
}
