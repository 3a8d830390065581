//! Derivatives by parameters, second derivatives, the matrices of a step, and smoothed contacts.

use costate::{ndarray::ArrayD, optim::check_gradient, prelude::*};
use costate_robots::{Parameter::*, Settings};

use super::{ball, batch, leg, loss_of};

fn relative_gap(a: &ArrayD<f64>, b: &ArrayD<f64>) -> f64 {
    (a - b).abs().sum() / b.abs().sum()
}

/// The random robots cover the other parameters.
#[test]
fn places_springs_and_gears_have_their_derivatives() -> Result<()> {
    let model = leg("<default><joint stiffness='2' armature='0.01' frictionloss='0.05'/></default>
         <tendon><fixed stiffness='3' damping='0.2'><joint joint='knee' coef='2'/></fixed></tendon>
         <actuator><position joint='knee' kp='3' kv='0.1'/></actuator>");
    let mut varying = vec![BodyCentreOfMass, BodyPosition, JointStiffness, DofArmature, Gravity];
    varying.extend([DofFrictionLoss, TendonStiffness, TendonDamping, ActuatorGear, ActuatorBias]);
    let settings = Settings { varying: varying.clone(), ..Settings::default() };
    let (rt, worlds) = batch::<f64>(&model, 1, settings)?;
    let (loss, measure) = loss_of(&rt, &worlds)?;
    rt.fill(worlds.ctrl, 0.4)?;
    rt.fill(worlds.parameter(DofFrictionLoss)?, 0.05)?;
    worlds.advance(5)?;
    let fields: Vec<_> = varying.iter().map(|&it| worlds.parameter(it)).collect::<Result<_>>()?;
    let rollout = || worlds.advance(2).and_then(|()| measure.launch(()));
    let gradient = rt.record(&[&fields], rollout)?.gradient(loss)?;
    for (parameter, &field) in varying.iter().zip(&fields) {
        assert!(gradient.read(field)?.abs().sum() > 1e-6, "{parameter:?} has no effect");
    }
    let check = check_gradient(&rt, &[&fields], loss, rollout)?;
    assert!(check.error() < 1e-5, "{check}");
    Ok(())
}

#[test]
fn a_hessian_product_is_right_or_refused() -> Result<()> {
    for second_derivatives in [true, false] {
        let settings = Settings { second_derivatives, ..Settings::default() };
        let (rt, worlds) = batch::<f64>(&leg("<option cone='elliptic'/>"), 1, settings)?;
        let (loss, measure) = loss_of(&rt, &worlds)?;
        let direction = ArrayD::from_shape_fn(vec![1, 7], |at| (at[1] as f64 + 1.0).sin());
        let tape_at = |distance: f64| {
            worlds.reset(None)?;
            rt.write(
                worlds.qvel,
                &(&direction * distance + direction.mapv(|x| 0.3 * x.cos() - 0.4)),
            )?;
            rt.record(&[&worlds.qvel], || worlds.advance(3).and_then(|()| measure.launch(())))
        };
        let gradient_at = |distance| tape_at(distance)?.gradient(loss)?.read(worlds.qvel);
        let differences = (gradient_at(1e-6)? - gradient_at(-1e-6)?) / 2e-6;
        match tape_at(0.0)?.hvp(loss, &Seed::new(worlds.qvel, &direction)) {
            Ok(product) => {
                let gap = relative_gap(&product.read(worlds.qvel)?, &differences);
                assert!(second_derivatives && gap < 1e-6, "{gap}");
            }
            Err(error) => {
                assert!(
                    !second_derivatives && error.to_string().contains("second_derivatives"),
                    "{error}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn the_matrices_of_a_step_predict_a_small_change() -> Result<()> {
    let (model, size) = (leg(""), 1e-7);
    let (rt, worlds) = batch::<f64>(&model, 2, Settings::default())?;
    rt.fill(worlds.ctrl, 0.4)?;
    worlds.advance(5)?;
    let state = || Ok::<_, Error>([rt.read(worlds.qpos)?, rt.read(worlds.qvel)?]);
    let before = state()?;
    let transition = worlds.linearise(2)?;
    assert_eq!(state()?, before);

    let change = costate::ndarray::Array1::from_shape_fn(14, |k| (k as f64).cos());
    let response = rt.field::<f64>("response", [14])?;
    let qpos = |world: i32| Vec::from_iter((0..8).map(|k| worlds.qpos.at((world, k))));
    let perturb = rt.kernel("perturb", || {
        let by = Vec::from_iter(change.iter().map(|&entry| Expr::from(size * entry)));
        let moved = model.displaced(&qpos(1), &by[..7]);
        (0..8).for_each(|k| worlds.qpos.set((1, k), moved[k]));
        (0..7).for_each(|k| worlds.qvel.add((1, k), by[7 + k]));
        worlds.ctrl.add((1, 0), size);
    })?;
    let compare = rt.kernel("compare", || {
        for (k, displacement) in model.difference(&qpos(0), &qpos(1)).into_iter().enumerate() {
            response.set(k, displacement / size);
            response.set(7 + k, (worlds.qvel.at((1, k)) - worlds.qvel.at((0, k))) / size);
        }
    })?;
    perturb.launch(())?;
    worlds.advance(2)?;
    compare.launch(())?;
    let (a, b) = (transition.a.outer_iter().next(), transition.b.outer_iter().next());
    let predicted = a.zip(b).map(|(a, b)| a.dot(&change) + b.column(0)).unwrap().into_dyn();
    let gap = relative_gap(&predicted, &rt.read(response)?);
    assert!(gap < 1e-5, "{gap}");
    Ok(())
}

#[test]
fn smoothing_changes_the_slope_before_a_contact_but_not_the_motion() -> Result<()> {
    let [exact, smoothed] = [None, Some(0.05)].map(|smoothing| {
        let settings = Settings { smoothing, ..Settings::default() };
        let (rt, worlds) = batch::<f64>(&ball(0.12, ""), 1, settings)?;
        let tape = rt.record(&[&worlds.qpos], || worlds.advance(3))?;
        let upwards =
            Seed::new(worlds.qvel, &costate::ndarray::array![[0.0, 0.0, 1.0, 0.0, 0.0, 0.0]]);
        Ok::<_, Error>((rt.read(worlds.qvel)?, tape.vjp(&upwards)?.read(worlds.qpos)?[[0, 2]]))
    });
    let (exact, smoothed) = (exact?, smoothed?);
    assert_eq!((exact.0, exact.1), (smoothed.0, 0.0));
    assert!(smoothed.1 < -0.1, "a lower ball is slowed more: {}", smoothed.1);
    Ok(())
}
