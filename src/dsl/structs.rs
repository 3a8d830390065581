//! Fields whose elements are structs of the user's.

use super::{Element, Expr, Matrix, Scalar, Vector};

/// A member of a struct in a kernel, and the element that holds it in a field.
#[doc(hidden)]
pub trait Member {
    type Element: Element;
}

impl<T: Scalar> Member for Expr<T> {
    type Element = T;
}

impl<T: Scalar, const N: usize> Member for Vector<T, N> {
    type Element = Self;
}

impl<T: Scalar, const R: usize, const C: usize> Member for Matrix<T, R, C> {
    type Element = Self;
}

/// Declares a struct of expressions, vectors and matrices for kernels, and a field of it.
///
/// The first name is that of the value, which can also stand in a branch's result or be printed.
/// The second is that of the field: a struct of ordinary [`Field`](crate::Field)s that share their
/// cells, with `place`, `at` and `set`. It can be a kernel's parameter, and each member can be read,
/// written or differentiated by itself.
///
/// ```
/// use costate::prelude::*;
///
/// structure! {
///     /// A point with a mass.
///     pub struct Particle in Particles {
///         pub x: Vec2,
///         pub mass: Expr<f32>,
///         pub kind: Expr<i32>,
///     }
/// }
///
/// # let rt = Runtime::new(Device::interpreter())?;
/// let particles = rt.tree(|root| Particles::place(root.dense([100]), "particles"))?;
/// let grow = rt.kernel("grow", |all: Particles| {
///     parallel_over(all.mass, |i| {
///         let particle = all.at(i);
///         all.set(i, Particle { mass: particle.mass + 1.0, ..particle });
///     });
/// })?;
/// grow.launch(particles)?;
/// assert_eq!(rt.get(particles.mass, 7)?, 1.0);
/// # Ok::<(), costate::Error>(())
/// ```
#[macro_export]
macro_rules! structure {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $value:ident in $field:ident {
            $($(#[$member_attribute:meta])* $member_visibility:vis $member:ident: $type:ty),+ $(,)?
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy)]
        $visibility struct $value {
            $($(#[$member_attribute])* $member_visibility $member: $type,)+
        }

        #[doc = concat!("A field of [`", stringify!($value), "`].")]
        #[derive(Clone, Copy, Debug)]
        $visibility struct $field {
            $($(#[$member_attribute])* $member_visibility $member: $crate::Field<<$type as $crate::for_macros::Member>::Element>,)+
        }

        #[allow(dead_code, reason = "a user may need only some of these")]
        impl $field {
            /// Places every member in `node`. Errors call one `name.member`.
            $visibility fn place(node: $crate::SNode, name: &str) -> Self {
                Self { $($member: node.place(&format!("{name}.{}", stringify!($member))),)+ }
            }

            /// The element at `indices`.
            #[track_caller]
            $visibility fn at(self, indices: impl $crate::Indices) -> $value {
                let indices = indices.indices();
                $value { $($member: self.$member.at(&indices[..]),)+ }
            }

            /// Replaces the element at `indices`.
            #[track_caller]
            $visibility fn set(self, indices: impl $crate::Indices, value: $value) {
                let indices = indices.indices();
                $(self.$member.set(&indices[..], value.$member);)+
            }
        }

        const _: () = {
            use $crate::{Aggregate, Argument, Field, for_macros::{Member, Parameter, Supplied, Term, Type}};

            impl Aggregate for $value {
                fn visit(self, visit: &mut dyn FnMut(Term)) {
                    $(self.$member.visit(visit);)+
                }

                fn assemble(next: &mut dyn FnMut(Type) -> Term) -> Self {
                    Self { $($member: Aggregate::assemble(next),)+ }
                }

                fn patterns() -> Vec<String> {
                    let members = [$(format!(
                        "{}: {}",
                        stringify!($member),
                        <$type>::patterns().concat()
                    )),+];
                    vec![format!("{}({})", stringify!($value), members.join(", "))]
                }
            }

            impl Parameter for $field {
                fn declare() -> Self {
                    Self { $($member: Parameter::declare(),)+ }
                }
            }

            impl Argument<$field> for $field {
                fn supply(self, supplied: &mut Supplied) -> $crate::Result<()> {
                    $(Argument::<Field<<$type as Member>::Element>>::supply(self.$member, supplied)?;)+
                    Ok(())
                }
            }
        };
    };
}
