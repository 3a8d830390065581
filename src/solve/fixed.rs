//! Unknowns whose values are given, as on a clamped boundary.
//!
//! The solver sees an operator whose fixed rows and columns are empty, and never changes those unknowns. With the
//! mask `M` of the free unknowns, and the fixed values `g` (zero elsewhere), it solves
//!
//! ```text
//! M A M y = M (b - A g)        or        M F(M y + g) = 0
//! ```
//!
//! and the result is `M y + g`. Ordinary launches do all of this, so a tape differentiates it and a graph saves it.

use std::sync::Arc;

use super::{
    operator::{Operator, Unknown},
    unknowns::{Coordinate, Unknowns, each},
    workspace::Workspace,
};
use crate::{dsl::FieldPart, prelude::*};

type Transform<E> = Kernel<(Field<E>, Field<E>)>;

pub struct Fixed<E: Unknown> {
    pub workspace: Arc<Workspace>,
    /// Zero for each fixed unknown, and one for the others.
    pub free: FieldPart,
    /// The user's field of values, and our copy of it.
    values: [Field<E>; 2],
    /// The operator takes the first to the second.
    argument: Field<E>,
    image: Field<E>,
    load: Field<E>,
    unknown: Field<E>,
    /// These copy the free unknowns. In place of the others, the first writes zeros and the second their values.
    mask: Transform<E>,
    impose: Transform<E>,
    /// Takes the image out of the load, and masks that.
    subtract: Kernel,
}

impl<T: Real, E: Unknown<Scalar = T>> Fixed<E> {
    /// `like` has the coordinates of the unknown, and errors call that by `name`.
    #[track_caller]
    pub fn new(
        rt: &Runtime,
        (like, name): (Unknowns<T>, &str),
        is_fixed: Field<E>,
        values: Field<E>,
    ) -> Result<Self> {
        let mut workspace = Workspace::new(rt);
        let mut vector = || workspace.vector_like(name, like);
        let [free, held, argument] = [vector()?, vector()?, vector()?];
        let [image, load, unknown] = [vector()?, vector()?, vector()?];
        let typed = |vector: Unknowns<T>| vector.part().map(|part| Field::<E>::placed(part.field));
        let negate = rt.kernel("solve: free unknowns", || {
            each(free, |at| at.set(free, at.of(free).eq(0.0).cast::<T>()));
        })?;
        rt.run_detached(|| rt.copy(is_fixed, typed(free)?).and_then(|()| negate.launch(())))?;

        let pick =
            |at: Coordinate, if_free, if_fixed| select::<T>(at.of(free).ne(0.0), if_free, if_fixed);
        let transform = |name, if_fixed: &dyn Fn(Coordinate) -> Expr<T>| {
            rt.kernel(name, |from: Field<E>, to: Field<E>| {
                let [from, to] =
                    [from, to].map(|field| Unknowns { first: field.component(0), ..like });
                each(free, |at| at.set(to, pick(at, at.of(from), if_fixed(at))));
            })
        };
        Ok(Self {
            mask: transform("solve: mask", &|_| Expr::zero())?,
            impose: transform("solve: fix", &|at| at.of(held))?,
            subtract: rt.kernel("solve: fix", || {
                each(free, |at| at.set(load, pick(at, at.of(load) - at.of(image), Expr::zero())));
            })?,
            free: free.part()?,
            values: [values, typed(held)?],
            argument: typed(argument)?,
            image: typed(image)?,
            load: typed(load)?,
            unknown: typed(unknown)?,
            workspace: workspace.into(),
        })
    }

    /// Has `solve` find the free unknowns, for the right-hand side and in the field that it is given.
    #[track_caller]
    pub fn solve(
        &self,
        operator: &dyn Operator<E>,
        right_side: Option<Field<E>>,
        x: Field<E>,
        solve: impl FnOnce(Option<Field<E>>, Field<E>) -> Result<()>,
    ) -> Result<()> {
        let (rt, &Self { values: [given, held], argument, image, load, unknown, .. }) =
            (&self.workspace.rt, self);
        rt.copy(given, held)?;
        if let Some(right_side) = right_side {
            rt.copy(right_side, load)?;
            rt.deactivate_all(&image)?;
            self.impose.launch((image, argument))?;
            rt.exclusively(|| operator.apply(argument, image))?;
            self.subtract.launch(())?;
        }
        rt.copy(x, unknown)?;
        self.impose.launch((unknown, unknown))?;
        solve(right_side.and(Some(load)), unknown)?;
        self.impose.launch((unknown, unknown))?;
        rt.copy(unknown, x)
    }

    /// Applies a linear map without its fixed rows and columns.
    pub fn apply_linear(&self, map: &dyn Operator<E>, from: Field<E>, to: Field<E>) -> Result<()> {
        self.mask.launch((from, self.argument))?;
        self.masked_image(map, to)
    }

    /// Applies a residual at the fixed values, without its fixed rows.
    pub fn apply_residual(
        &self,
        residual: &dyn Operator<E>,
        from: Field<E>,
        to: Field<E>,
    ) -> Result<()> {
        self.impose.launch((from, self.argument))?;
        self.masked_image(residual, to)
    }

    /// Applies any function at the fixed values.
    pub fn apply_whole(
        &self,
        function: &dyn Operator<E>,
        from: Field<E>,
        to: Field<E>,
    ) -> Result<()> {
        self.impose.launch((from, self.argument))?;
        function.apply(self.argument, to)
    }

    fn masked_image(&self, function: &dyn Operator<E>, to: Field<E>) -> Result<()> {
        self.workspace.rt.deactivate_all(&self.image)?;
        function.apply(self.argument, self.image)?;
        self.mask.launch((self.image, to))
    }
}
