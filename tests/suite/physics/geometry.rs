//! Quaternions and signed distances.

use std::f64::consts::{FRAC_PI_2, PI};

use costate::{
    physics::{Quaternion, SignedDistance},
    prelude::*,
};

use super::probe::Probe;

/// The identity, both sides of the change to a series, and turns near a half.
const TURNS: [[f64; 3]; 8] = [
    [0.0; 3],
    [1e-20, 0.0, 0.0],
    [0.11, -0.11, 0.11],
    [0.12, -0.12, 0.12],
    [0.3, 1.0, -0.8],
    [3.0, 0.1, 0.2],
    [0.1, -3.0, 0.2],
    [0.2, 0.1, 3.0],
];

fn quaternions_rotate<T: Real>(rt: &Runtime) -> Result<()> {
    let probe = Probe::<T, 3, 3>::new(rt, |turn| {
        let first = Quaternion::from_rotation_vector(vector([FRAC_PI_2, 0.0, 0.0]));
        let both = Quaternion::from_rotation_vector(vector(turn)) * first;
        both.rotate(vector([1.0, 3.0, -2.0])).entries()
    })?;
    let (third, (sin, cos)) = (2.0 * PI / 27f64.sqrt(), 0.19f64.sin_cos());
    probe.assert_values(&[
        ([0.0; 3], [1.0, 2.0, 3.0]),
        ([0.0, 0.0, 0.19], [cos - 2.0 * sin, sin + 2.0 * cos, 3.0]),
        ([0.0, 0.0, FRAC_PI_2], [-2.0, 1.0, 3.0]),
        ([third; 3], [3.0, 1.0, 2.0]),
    ])?;
    probe.assert_slopes([0.0; 3], [[0.0, 3.0, -2.0], [-3.0, 0.0, 1.0], [2.0, -1.0, 0.0]])?;
    probe.assert_smooth(&TURNS)
}

fn conversions_undo_each_other<T: Real>(rt: &Runtime) -> Result<()> {
    let probe = Probe::<T, 3, 3>::new(rt, |turn| {
        let matrix = Quaternion::from_rotation_vector(vector(turn)).matrix();
        let quarter = Quaternion::identity().slerp(Quaternion::from_matrix(matrix), 0.25);
        (4.0 * quarter.rotation_vector() - vector(turn)).entries()
    })?;
    probe.assert_zero(&TURNS)?;
    TURNS.into_iter().try_for_each(|turn| probe.assert_slopes(turn, [[0.0; 3]; 3]))
}

fn distances_are_known<T: Real>(rt: &Runtime) -> Result<()> {
    type Shape<T> = fn(Vector<T, 2>) -> SignedDistance<T, 2>;
    let probe = |shape: Shape<T>| {
        Probe::new(rt, move |point| {
            let SignedDistance { distance, normal } = shape(vector(point));
            [distance, normal.x(), normal.y()]
        })
    };

    let disc = probe(|x| SignedDistance::sphere(x, 1.5).grown(0.5))?;
    disc.assert_values(&[([3.0, -4.0], [3.0, 0.6, -0.8]), ([0.0; 2], [-2.0, 1.0, 0.0])])?;
    disc.assert_smooth(&[[3.0, -4.0], [0.3, 0.5]])?;
    disc.assert_slopes([0.0; 2], [[0.0; 2]; 3])?;

    let rod = probe(|x| SignedDistance::capsule(x, [Vector::zero(), vector([2.0, 0.0])], 0.5))?;
    rod.assert_values(&[
        ([1.0, -2.0], [1.5, 0.0, -1.0]),
        ([5.0, 4.0], [4.5, 0.6, 0.8]),
        ([1.0, 0.0], [-0.5, 0.0, 1.0]),
    ])?;
    rod.assert_smooth(&[[1.0, -2.0], [5.0, 4.0], [-1.0, 0.2]])?;
    rod.assert_slopes([1.0, 0.0], [[0.0; 2]; 3])?;
    let dot = probe(|x| SignedDistance::capsule(vector([3.0, 4.0]), [x, x], 1.0))?;
    dot.assert_values(&[([0.0; 2], [4.0, 0.6, 0.8])])?;
    dot.assert_smooth(&[[0.0; 2]])?;

    let room = probe(|x| SignedDistance::cuboid(x, vector([2.0, 1.0])).complement())?;
    room.assert_values(&[
        ([-5.0, 5.0], [-5.0, 0.6, -0.8]),
        ([0.5, -3.0], [-2.0, 0.0, 1.0]),
        ([-1.75, 0.5], [0.25, 1.0, 0.0]),
        ([0.0; 2], [1.0, 0.0, -1.0]),
    ])?;
    // The last lies on a wall.
    room.assert_smooth(&[[-5.0, 5.0], [0.5, -3.0], [-1.75, 0.5], [2.0, 0.3]])?;
    room.assert_slopes([0.0; 2], [[0.0, -1.0], [0.0; 2], [0.0; 2]])?;

    let dome = probe(|x| {
        let ground = SignedDistance::half_space(x, Vector::unit(1));
        ground.union(SignedDistance::of(x, |x| (x.norm_squared() - 4.0) / 4.0))
    })?;
    dome.assert_values(&[
        ([5.0, 1.0], [1.0, 0.0, 1.0]),
        ([1.2, 1.6], [0.0, 0.6, 0.8]),
        ([0.0; 2], [-1.0, 1.0, 0.0]),
    ])?;
    dome.assert_smooth(&[[5.0, 1.0], [1.2, 1.6]])
}

in_both_precisions!(quaternions_rotate, conversions_undo_each_other, distances_are_known);

conformance! {
    /// A unit vector that is turned a little falls short of itself by half the angle squared.
    fn the_identity_has_second_derivatives(rt: &Runtime) -> Result<()> {
        let (turn, loss) = (rt.field::<Vec3>("turn", [])?, rt.field::<f32>("loss", [])?);
        let project = rt.kernel("project", || {
            let rotation = Quaternion::from_rotation_vector(turn.at(()));
            let again = Quaternion::from_rotation_vector(rotation.rotation_vector());
            loss.set((), again.rotate(Vector::unit(0)).x());
        })?;
        let along = Seed::new(turn, &costate::ndarray::arr1(&[1.0, 2.0, 3.0]));
        let found = rt.record(&[&turn], || project.launch(()))?.hvp(loss, &along)?.read(turn)?;
        crate::support::assert_close(&found, &[0.0, -2.0, -3.0], 1e-6);
        Ok(())
    }
}
