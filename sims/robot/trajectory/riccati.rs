//! The backward pass of iLQR, with limits on the controls (Tassa, Mansard and Todorov, ICRA 2014).

use nalgebra::{DMatrix, DVector};

/// The sweeps of projected Gauss-Seidel that find which controls end at a limit.
const SWEEPS: usize = 100;

/// A step near a trajectory. Its variables are the change of the state, and then of the controls.
pub struct LocalModel {
    /// The change of the next state by the variables: the matrices A and B, side by side.
    pub transition: DMatrix<f64>,
    /// Of the step's cost.
    pub gradient: DVector<f64>,
    pub hessian: DMatrix<f64>,
    /// How far each control may fall, and rise.
    pub room: Vec<[f64; 2]>,
}

/// For each step, a row for each control: its gains on the change of state, and then its own change.
///
/// `damping` is added to the curvature by the controls, in units of its mean. There are no gains if
/// that curvature is not positive.
pub fn gains(steps: &[LocalModel], damping: f64) -> Option<Vec<DMatrix<f64>>> {
    let states = steps.first()?.transition.nrows();
    let (mut value_gradient, mut value_hessian) =
        (DVector::zeros(states), DMatrix::zeros(states, states));
    let mut all = Vec::new();
    for LocalModel { transition, gradient, hessian, room } in steps.iter().rev() {
        let controls = room.len();
        let gradient = gradient + transition.tr_mul(&value_gradient);
        let hessian = hessian + transition.tr_mul(&(&value_hessian * transition));

        let mut curvature = hessian.view((states, states), (controls, controls)).into_owned();
        let slope = gradient.rows(states, controls).into_owned();
        // The slope gives a scale to a cost that has no curvature.
        let scale = (curvature.trace() / controls as f64).max(slope.amax()).max(f64::MIN_POSITIVE);
        curvature += DMatrix::identity(controls, controls) * (damping * scale);
        let change = box_minimum(&curvature, &slope, room);

        // A control at its limit gets no feedback.
        let mut coupling = hessian.view((states, 0), (controls, states)).into_owned();
        for k in (0..controls).filter(|&k| room[k].contains(&change[k])) {
            curvature.row_mut(k).fill(0.0);
            curvature.column_mut(k).fill(0.0);
            curvature[(k, k)] = 1.0;
            coupling.row_mut(k).fill(0.0);
        }
        let feedback = -curvature.cholesky()?.solve(&coupling);

        // Under this law the variables are `closed` times the change of state, plus `offset`.
        let mut closed = DMatrix::identity(states + controls, states);
        closed.rows_mut(states, controls).copy_from(&feedback);
        let offset = change.clone().insert_rows(0, states, 0.0);
        value_gradient = closed.tr_mul(&(gradient + &hessian * offset));
        value_hessian = closed.tr_mul(&(hessian * &closed)).symmetric_part();

        let mut law = feedback.insert_column(states, 0.0);
        law.set_column(states, &change);
        all.push(law);
    }
    all.reverse();
    Some(all)
}

/// The lowest point within `room` of the quadratic that has this curvature, and this slope at zero.
fn box_minimum(curvature: &DMatrix<f64>, slope: &DVector<f64>, room: &[[f64; 2]]) -> DVector<f64> {
    let within = |k: usize, value: f64| value.max(room[k][0]).min(room[k][1]);
    let unlimited = curvature.clone().cholesky().map(|factors| -factors.solve(slope));
    let mut point = DVector::from_fn(room.len(), |k, _| {
        within(k, unlimited.as_ref().map_or(0.0, |point| point[k]))
    });
    for k in (0..SWEEPS).flat_map(|_| 0..room.len()) {
        let rise = slope[k] + curvature.column(k).dot(&point);
        point[k] = within(k, point[k] - rise / curvature[(k, k)]);
    }
    point
}
