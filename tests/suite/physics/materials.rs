//! Materials: stresses against energies, the limit of small strain, and inverted elements.

use costate::{
    physics::{Lame, Material, Quaternion},
    prelude::*,
};

use super::probe::Probe;
use crate::support::{assert_close, assert_refused};

const MU: f64 = 0.7;
const LAMBDA: f64 = 1.1;

/// The last is the one that cannot be inverted.
fn materials<T: Real>() -> [Material<T>; 4] {
    let lame = Lame::new(MU, LAMBDA);
    let fluid = Material::Fluid { bulk_modulus: LAMBDA.into() };
    [fluid, Material::Corotated(lame), Material::StableNeoHookean(lame), Material::NeoHookean(lame)]
}

/// A deformation with no symmetry, which `stretch` scales along one axis.
fn deformation<T: Real, const D: usize>(stretch: Expr<T>, skew: Expr<T>) -> Matrix<T, D, D> {
    let skewed = Matrix::<T, D, D>::from_fn(|row, column| {
        f64::from(row == column) + skew * ((1 + row + 3 * column) as f64).sin()
    });
    skewed * Matrix::from_diagonal(Vector::splat(1.0).with(0, stretch))
}

fn agree_in<T: Real, const D: usize>(rt: &Runtime) -> Result<()> {
    let points = [[1.0, 0.0], [1.3, 0.2], [0.6, -0.3], [0.0, 0.1], [-0.4, 0.0], [-0.5, 0.2]];
    for material in materials::<T>() {
        let probe = Probe::new(rt, |[stretch, skew]| {
            let f = deformation::<T, D>(stretch, skew);
            let (piola, weights) = (material.piola_stress(f), deformation(0.3.into(), 0.4.into()));
            let kirchhoff = material.kirchhoff_stress(f);
            [
                material.energy(f),
                piola.dot(weights),
                kirchhoff.dot(weights),
                (piola - gradient(f, |f| material.energy(f))).dot(weights),
                (kirchhoff - piola * f.transpose()).dot(weights),
            ]
        })?;
        let inverts = !matches!(material, Material::NeoHookean(_));
        let points = &points[..if inverts { 6 } else { 3 }];
        probe.assert_values(&[(points[0], [0.0; 5])])?;
        for row in probe.values(points)?.outer_iter() {
            assert_close(row.iter().skip(3), &[0.0; 2], super::probe::rounding::<T>());
        }
        probe.assert_smooth(points)?;
        if !inverts {
            assert_refused(probe.slopes(&[[-0.5, 0.2]]), &["finite"]);
        }
    }
    Ok(())
}

fn stresses_are_the_gradients_of_energies<T: Real>(rt: &Runtime) -> Result<()> {
    agree_in::<T, 2>(rt)?;
    agree_in::<T, 3>(rt)
}

fn small_strains_follow_hooke<T: Real>(rt: &Runtime) -> Result<()> {
    for (material, mu) in materials::<T>().into_iter().zip([0.0, MU, MU, MU]) {
        let probe = Probe::new(rt, |[stretch, shear]| {
            let mut f = Matrix::<T, 3, 3>::identity();
            (f[(0, 0)], f[(0, 1)]) = (stretch, shear);
            let stress = material.kirchhoff_stress(f);
            [stress[(0, 0)], stress[(2, 2)], stress[(1, 0)]]
        })?;
        probe.assert_slopes([1.0, 0.0], [[LAMBDA + 2.0 * mu, 0.0], [LAMBDA, 0.0], [0.0, mu]])?;
    }
    Ok(())
}

in_both_precisions!(stresses_are_the_gradients_of_energies, small_strains_follow_hooke);

#[test]
fn a_rotation_costs_nothing() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let probe = Probe::<f64, 3, 4>::new(&rt, |turn| {
        let rotation = Quaternion::from_rotation_vector(vector(turn)).matrix();
        materials().map(|material| material.energy(rotation))
    })?;
    probe.assert_zero(&[[0.3, -2.0, 1.0], [0.0, 3.1, 0.0]])
}

#[test]
fn youngs_modulus_gives_the_lame_parameters() {
    let Lame { mu, lambda } = Lame::<f64>::from_young(2.6, 0.3);
    assert_close(&[mu, lambda].map(|value| value.constant().unwrap()), &[1.0, 1.5], 1e-15);
}
