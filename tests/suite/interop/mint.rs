//! The vectors and matrices of glam and nalgebra.

use costate::{interop::Mint, ndarray::array, prelude::*};

use crate::support::assert_refused;

#[test]
fn glam_agrees_on_a_product() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let points = [glam::vec3(1.0, 2.0, 3.0), glam::vec3(-4.0, 0.0, 5.0)];
    let map = glam::Mat3::from_cols_array(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 10.0]);
    let x = rt.field::<Vec3>("x", [2])?;
    let apply = rt.kernel("apply", |map: Mat3, shift: Vec3| {
        parallel(2, |i| x.set(i, map * x.at(i) + shift))
    })?;
    rt.write(x, &Vec3::to_array(points))?;
    apply.launch((Mat3::from_mint(map), Vec3::from_mint(glam::Vec3::Y)))?;
    let found: Vec<glam::Vec3> = Vec3::from_array(&rt.read(x)?)?;
    assert_eq!(found, points.map(|point| map * point + glam::Vec3::Y));
    Ok(())
}

#[test]
fn nalgebra_agrees_on_rows_and_columns() -> Result<()> {
    type Wide = Matrix<f64, 2, 3>;
    let rt = Runtime::new(Device::interpreter())?;
    let wide = nalgebra::Matrix2x3::new(1.0, 2.0, 3.0, 4.0, 5.0, 6.0);
    let (m, rows) =
        (rt.field::<Wide>("m", [1])?, array![[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]].into_dyn());
    rt.fill(m, Wide::from_mint(wide))?;
    assert_eq!([rt.read(m)?, Wide::to_array([wide])], [rows.clone(), rows.clone()]);
    assert_eq!(Wide::from_array::<nalgebra::Matrix2x3<f64>>(&rows)?, [wide]);

    let lines: Vec<nalgebra::Vector3<f64>> = Vector::<f64, 3>::from_array(&rows)?;
    assert_eq!(lines, [0, 1].map(|row| wide.row(row).transpose()));
    assert_refused(
        Vector::<f64, 2>::from_array::<nalgebra::Vector2<f64>>(&rows),
        &["[1, 2, 3]", "[2]"],
    );
    Ok(())
}
