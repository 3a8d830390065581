//! The classes of `costate.solve`, for unknowns of one to four scalars.

/// Evaluates `$body` with `$E` as the type of an unknown.
macro_rules! by_unknown {
    ($element:expr, $E:ident => $body:expr) => {{
        let element: costate::dynamic::ElementType = $element;
        let refusal = || exception("DTypeError", format!("an unknown is a float or a vector of up to four, and not {element}"));
        if !element.scalar().is_float() {
            return Err(refusal());
        }
        by_float!(element.scalar(), T => match *element.shape() {
            [] => {
                type $E = T;
                $body
            }
            [width] => by_size!([2, 3, 4], width, N => {
                type $E = costate::Vector<T, N>;
                $body
            }, else return Err(refusal())),
            _ => return Err(refusal()),
        })
    }};
}

mod assembly;
mod matrix;
mod solver;
mod term;

pub use assembly::{Assembly, RecordedAssembly};
pub use matrix::SparseMatrix;
pub use solver::Solver;
pub use term::{Argument, Callback, Domain, NodeValue, Term};
