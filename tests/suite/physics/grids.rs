//! B-spline stencils, and sampling between the elements of a field.

use costate::{
    ndarray::{Array2, Array3, arr1},
    physics::{Edge, Spline, sample},
    prelude::*,
};

use super::probe::{Probe, rounding};
use crate::support::{assert_close, assert_refused, line};

fn stencils_have_the_moments_of_their_splines<T: Real>(rt: &Runtime) -> Result<()> {
    let spacing = 0.5;
    for (spline, variance) in
        [(Spline::Linear, None), (Spline::Quadratic, Some(0.25)), (Spline::Cubic, Some(1.0 / 3.0))]
    {
        let probe = Probe::<T, 2, 6>::new(rt, |point| {
            let point = vector::<T, 2>(point);
            let (mut total, mut mean, mut spread) = (Expr::zero(), Vector::zero(), Expr::zero());
            let (mut arms, mut slopes) = (Expr::zero(), Vector::zero());
            for node in spline.stencil(point, spacing) {
                let place = spacing * node.node.cast::<T>();
                total += node.weight;
                mean += node.weight * place;
                spread += node.weight * node.arm.y().squared();
                arms += (place - point - node.arm).norm_squared();
                slopes += node.weight_gradient() * place.x() * place.y();
            }
            let spread = variance.map_or(Expr::zero(), |part| spread - part * spacing * spacing);
            let (mean, slopes) = (mean - point, slopes - vector([point.y(), point.x()]));
            [total - 1.0, mean.x() + 2.0 * mean.y(), spread, arms, slopes.x(), slopes.y()]
        })?;
        // On a node, midway between two, and anywhere.
        let points = [[0.0, 1.0], [0.25, -0.75], [-1.13, 0.61]];
        probe.assert_zero(&points)?;
        assert_close(&probe.slopes(&points)?, &[0.0; 36], rounding::<T>());
    }
    Ok(())
}

fn sampling_is_exact_for_multilinear_fields<T: Real>(rt: &Runtime) -> Result<()> {
    let field = rt.tree(|root| root.dense([4, 3, 5]).offset([-2, 1, -7]).place::<T>("field"))?;
    let known = |[x, y, z]: [f64; 3]| 0.1 * x * y * z + x - 2.0 * y;
    let at = |(i, j, k)| T::of(known([i as f64 - 2.0, j as f64 + 1.0, k as f64 - 7.0]));
    rt.write(field, &Array3::from_shape_fn((4, 3, 5), at))?;
    let probe = Probe::new(rt, |at| [sample(field, vector::<T, 3>(at), Edge::Refuse)])?;
    for point @ [x, y, z] in [[-0.3, 1.6, -4.2], [-2.0, 1.0, -7.0], [1.0, 3.0, -3.0]] {
        probe.assert_values(&[(point, [known(point)])])?;
        probe.assert_slopes(point, [[0.1 * y * z + 1.0, 0.1 * x * z - 2.0, 0.1 * x * y]])?;
    }
    assert_refused(probe.values(&[[0.0, 3.5, -4.0]]), &["3.5", "1 to 3", &line("[sample(")]);
    Ok(())
}

fn edges_continue_the_field<T: Real>(rt: &Runtime) -> Result<()> {
    let field = rt.tree(|root| root.dense([3]).offset([-1]).place::<T>("field"))?;
    rt.write(field, &arr1(&[2.0, 4.0, 10.0]).mapv(T::of))?;
    let probe = Probe::new(rt, |at| {
        let edges = [Edge::Clamp, Edge::Wrap, Edge::Mirror, Edge::Zero];
        edges.map(|edge| sample(field, vector::<T, 1>(at), edge))
    })?;
    probe.assert_values(&[
        ([0.5], [7.0; 4]),
        ([1.25], [10.0, 8.0, 10.0, 7.5]),
        ([2.5], [10.0, 3.0, 7.0, 0.0]),
        ([-1.5], [2.0, 6.0, 2.0, 1.0]),
        ([-2.5], [2.0, 7.0, 3.0, 0.0]),
        ([-600.5], [2.0, 3.0, 3.0, 0.0]),
    ])?;
    probe.assert_smooth(&[[0.5], [1.25], [2.5], [-1.5], [-2.5]])?;
    probe.assert_slopes([1.0], [[6.0], [-8.0], [0.0], [-10.0]])?;
    assert_refused(probe.values(&[[1e10]]), &["past 2^30"]);
    Ok(())
}

in_both_precisions!(
    stencils_have_the_moments_of_their_splines,
    sampling_is_exact_for_multilinear_fields,
    edges_continue_the_field
);

conformance! {
    fn a_sample_passes_its_gradient_to_the_elements(rt: &Runtime) -> Result<()> {
        let (field, found) = (rt.field::<Vec2>("field", [1, 3])?, rt.field::<Vec2>("found", [])?);
        let look = rt.kernel("look", |texture: Field<Vec2>, at: Vec2| {
            found.set((), sample(texture, at, [Edge::Clamp, Edge::Wrap]));
        })?;
        let tape = rt.record(&[&field], || look.launch((field, [1e20, 2.25])))?;
        let slopes = tape.gradient(found.component(1))?.read(field)?;
        assert_close(&slopes, &[0.0, 0.25, 0.0, 0.0, 0.0, 0.75], 0.0);

        // A position that is no number does not pass for one at the edge.
        rt.write(field.component(0), &Array2::ones((1, 3)))?;
        look.launch((field, [f32::NAN, 0.0]))?;
        assert!(rt.get(found.component(0), ())?.is_nan());
        Ok(())
    }
}
