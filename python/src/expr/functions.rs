//! The mathematical functions of kernels, by their names in the package.

use costate::{Real, dynamic::ScalarType, stop_gradient};
use pyo3::prelude::*;

use super::{
    Expr,
    operators::{Operator, aligned},
};
use crate::errors::argument_error;

fn elementary<T: Real>(name: &str) -> Option<fn(costate::Expr<T>) -> costate::Expr<T>> {
    macro_rules! named {
        ($($same:ident)*; $($python:literal $rust:ident)*) => {
            match name {
                $(stringify!($same) => Some(costate::Expr::<T>::$same),)*
                $($python => Some(costate::Expr::<T>::$rust),)*
                _ => None,
            }
        };
    }
    named! {
        floor ceil round sign sqrt cbrt exp sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
        erf erfc sigmoid softplus;
        "log" ln "log1p" ln_1p "expm1" exp_m1
    }
}

/// Applies the function of this name to each entry.
#[pyfunction]
#[pyo3(signature = (name, *arguments))]
pub fn apply(py: Python, name: &str, arguments: Vec<Expr>) -> PyResult<Py<PyAny>> {
    let unknown = || argument_error(format!("`{name}` takes no {} arguments", arguments.len()));
    let result = match (name, &arguments[..]) {
        ("value", [x]) => x.clone(),
        ("float", [x]) => x.float()?,
        ("int", [x]) if x.ty().is_float() || x.ty() == ScalarType::Bool => match x.is_literal {
            true => x.converted(ScalarType::I64),
            false => x.cast(ScalarType::I32)?,
        },
        ("int", [x]) => x.clone(),
        ("bool", [x]) => x.with_scalars(&[], [x.truth()?.into()]),
        ("stop_gradient", [x]) => {
            x.map(|s| by_type!(s.ty(), T => stop_gradient(s.cast::<T>()).into()))
        }
        ("isnan", [x]) => Operator::Ne.of(x, x)?,
        ("isfinite", [x]) => {
            x.float()?.map(|s| by_float!(s.ty(), T => s.cast::<T>().is_finite().into()))
        }
        ("atan2", [y, x]) => Operator::Atan2.of(y, x)?,
        ("hypot", [x, y]) => Operator::Hypot.of(x, y)?,
        ("minimum", [x, y]) => Operator::Min.of(x, y)?,
        ("maximum", [x, y]) => Operator::Max.of(x, y)?,
        ("where", [condition, then, otherwise]) => Expr::select(condition, then, otherwise)?,
        ("clamp", [x, low, high]) => {
            let all = aligned(&[x.numeric()?, low.clone(), high.clone()])?;
            let entry = |k: usize| {
                let [x, low, high] = [0, 1, 2].map(|operand| all[operand].scalars[k]);
                by_number!(x.ty(), T => x.cast::<T>().clamp(low.cast::<T>(), high.cast::<T>()).into(), else x)
            };
            all[0].with_scalars(&all[0].shape, (0..all[0].scalars.len()).map(entry))
        }
        (_, [x]) => {
            let x = x.float()?;
            by_float!(x.ty(), T => {
                let function = elementary::<T>(name).ok_or_else(unknown)?;
                x.map(|scalar| function(scalar.cast()).into())
            })
        }
        _ => return Err(unknown()),
    };
    result.into_python(py)
}
