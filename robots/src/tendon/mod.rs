//! The lengths of tendons.

use costate::prelude::*;

use crate::{kinematics::Kinematics, motion::Length};

pub fn lengths<T: Real>(_kinematics: &Kinematics<T>, _qpos: &[Expr<T>]) -> Vec<Length<T>> {
    Vec::new()
}
