//! The builder and the runtime for callers that learn their types as they run, such as a binding for
//! another language.
//!
//! A [`DynExpr`] and a [`DynField`] carry the types that an [`Expr`](crate::Expr) and a
//! [`Field`](crate::Field) have as parameters, and turn into those after a check. So this module holds only
//! what that cannot reach: lists of any length, elements of any shape, and scopes that are no closures.
//!
//! ```
//! use costate::{dynamic::*, prelude::*};
//!
//! let rt = Runtime::new(Device::interpreter())?;
//! let element = ElementType::new(ScalarType::F32, &[5])?;
//! let x = rt.dyn_field("x", &[2], element)?;
//! let count = rt.dyn_kernel("count", &[ParameterType::Field(element)], |parameters| {
//!     let Input::Field(x) = parameters[0] else { unreachable!() };
//!     let x = x.of::<f32>().unwrap();
//!     parallel(2, |i| (0..5).for_each(|k| x.component(k).set(i, k)));
//! })?;
//! count.launch([Input::Field(x)])?;
//! assert_eq!(rt.read(x.of::<f32>().unwrap())?.sum(), 20.0);
//! # Ok::<(), Error>(())
//! ```

pub use crate::{
    dsl::{
        AnyElement, DynElement,
        dynamic::{
            DynExpr, DynField, ElementType, Input, ParameterType, ScalarType, assert, branch, call,
            custom_rule, gradient, norm, parallel_axes, print,
        },
    },
    ir::intern,
    runtime::{DynKernel, OpenFrame, OpenLoan, OpenRecording},
};
