//! Friction, soft contact and times of impact.

use costate::{
    physics::{Impact, SignedDistance, SoftContact, collide},
    prelude::*,
};

use super::probe::Probe;

fn impulses_obey_coulomb<T: Real>(rt: &Runtime) -> Result<()> {
    let probe = Probe::<T, 4, 3>::new(rt, |[x, y, z, friction]| {
        collide(vector([x, y, z]), Vector::unit(1), friction, 0.25).entries()
    })?;
    let cases = [
        ([3.0, -2.0, 4.0, 0.4], [2.4, 0.5, 3.2]),
        ([0.3, -2.0, 0.4, 0.4], [0.0, 0.5, 0.0]),
        ([0.0, -2.0, 0.0, 0.4], [0.0, 0.5, 0.0]),
        ([3.0, 2.0, 4.0, 0.4], [3.0, 2.0, 4.0]),
        ([0.0, 2.0, 0.0, 0.4], [0.0, 2.0, 0.0]),
    ];
    probe.assert_values(&cases)?;
    probe.assert_smooth(&cases.map(|(point, _)| point))?;
    let free = [[1.0, 0.0, 0.0, 0.0], [0.0, -0.25, 0.0, 0.0], [0.0, 0.0, 1.0, 0.0]];
    probe.assert_slopes([0.0, -2.0, 0.0, 0.0], free)
}

fn soft_contact_pushes_and_drags<T: Real>(rt: &Runtime) -> Result<()> {
    let probe = Probe::<T, 3, 2>::new(rt, |[height, along, up]| {
        let [stiffness, damping, friction, slip_speed] = [10.0, 0.5, 0.2, 3.0].map(Expr::from);
        let ground = SignedDistance::half_space(vector([Expr::zero(), height]), Vector::unit(1));
        let contact = SoftContact { stiffness, damping, friction, slip_speed };
        contact.force(ground, vector([along, up])).entries()
    })?;
    let cases = [
        ([-0.1, 0.0, 0.0], [0.0, 1.0]),
        ([-0.1, 4.0, -2.0], [-0.32, 2.0]),
        ([-0.1, 4.0, 3.0], [0.0; 2]),
        ([0.1, 4.0, -2.0], [0.0; 2]),
    ];
    probe.assert_values(&cases)?;
    probe.assert_smooth(&cases.map(|(point, _)| point))
}

fn impacts_are_timed<T: Real>(rt: &Runtime) -> Result<()> {
    let outcome = |Impact { happens, time }: Impact<T>| [happens.cast(), time];
    let plane = Probe::new(rt, |[gap, parting]| outcome(Impact::with_plane(gap, parting, 1.0)))?;
    let cases = [
        ([1.0, -4.0], [1.0, 0.25]),
        ([-1.0, -4.0], [1.0, 0.0]),
        ([5.0, -4.0], [0.0, 1.0]),
        ([-1.0, 0.5], [0.0, 1.0]),
        ([1.0, 0.0], [0.0, 1.0]),
    ];
    plane.assert_values(&cases)?;
    plane.assert_smooth(&cases.map(|(point, _)| point))?;

    let sphere = Probe::new(rt, |[x, y, speed]| {
        outcome(Impact::with_sphere(vector([x, y]), speed * Vector::unit(0), 5.0, 1.0))
    })?;
    // A hit, a pass right through, an overlap, a miss, one too slow, one at rest, one leaving.
    let cases = [
        ([-6.0, 3.0, 4.0], [1.0, 0.5]),
        ([-6.0, 3.0, 20.0], [1.0, 0.1]),
        ([-1.0, 3.0, 4.0], [1.0, 0.0]),
        ([-6.0, 5.5, 20.0], [0.0, 1.0]),
        ([-6.0, 3.0, 1.0], [0.0, 1.0]),
        ([-6.0, 3.0, 0.0], [0.0, 1.0]),
        ([1.0, 3.0, 4.0], [0.0, 1.0]),
    ];
    sphere.assert_values(&cases)?;
    sphere.assert_smooth(&cases.map(|(point, _)| point))
}

/// A ball that starts higher bounces later, and so ends lower. Without the time of impact the
/// slope has the wrong sign.
fn a_bounce_has_the_true_gradient<T: Real>(rt: &Runtime) -> Result<()> {
    let probe = Probe::<T, 2, 1>::new(rt, |[height, speed]| {
        let (y, v) = (var::<T>(height), var::<T>(speed));
        repeat(8, |_| {
            let Impact { happens, time } = Impact::with_plane(y.get(), v.get(), 0.125);
            let bounced = collide(vector([v.get()]), Vector::<T, 1>::unit(0), 0.0, 0.5).x();
            let after = select::<T>(happens, bounced, v.get());
            y.add(time * v.get() + (0.125 - time) * after);
            v.set(after);
        });
        [y.get()]
    })?;
    probe.assert_values(&[([0.6, -2.0], [0.7])])?;
    probe.assert_slopes([0.6, -2.0], [[-0.5, -0.5]])
}

in_both_precisions!(
    impulses_obey_coulomb,
    soft_contact_pushes_and_drags,
    impacts_are_timed,
    a_bounce_has_the_true_gradient
);
