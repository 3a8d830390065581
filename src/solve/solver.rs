//! The solver as users see it.

use std::{rc::Rc, sync::Arc};

use parking_lot::Mutex;

use super::{
    assembly::Assembly,
    fixed::Fixed,
    multigrid::MOST_WIDTH,
    operator::{Operator, Unknown},
    report::Report,
    settings::{Settings, SolveRequest},
    system::Goal,
    unknowns::{Unknowns, each},
    workings::{Algorithm, Workings},
    workspace::Workspace,
};
use crate::{
    Source,
    dsl::FieldPart,
    plan::Closure,
    prelude::*,
    runtime::{Guarded, Purpose},
};

/// Solves for fields with the coordinates of one, by one method.
///
/// A solve takes the same few entries on a tape however many iterations it needs. Its first and
/// second derivatives, with respect to the right-hand side and to all that the operator reads, come
/// from further solves with the same settings.
///
/// ```
/// # use costate::{prelude::*, solve::Solver};
/// # let rt = Runtime::new(Device::interpreter())?;
/// let (x, b) = (rt.field::<f64>("x", [16])?, rt.field::<f64>("b", [16])?);
/// // A step of implicit diffusion around a ring.
/// let diffuse = rt.kernel("diffuse", |u: Field<f64>, image: Field<f64>| {
///     parallel(16, |i| image.set(i, 3.0 * u.at(i) - u.at((i + 1) % 16) - u.at((i + 15) % 16)));
/// })?;
/// rt.set(b, 0, 1.0)?;
/// Solver::conjugate_gradients(&rt, x)?.solve(&diffuse, b, x)?;
/// assert!((rt.read(x)?.sum() - 1.0).abs() < 1e-9);
/// # Ok::<(), costate::Error>(())
/// ```
pub struct Solver<E: Unknown> {
    /// The estimated relative error at which a solve ends: at first 1e-5 in `f32` and 1e-10 in
    /// `f64`. It may be changed between solves.
    pub tolerance: f64,
    /// The most iterations of one linear solve; 10,000 at first.
    pub max_iterations: usize,
    workings: Guarded<Rc<Workings>>,
    /// That of the field which it was made for.
    name: String,
    null_space: CopiedVectors,
    near_null_space: CopiedVectors,
    fixed: Option<Fixed<E>>,
    report: Arc<Mutex<Report>>,
}

#[derive(Default)]
struct CopiedVectors {
    vectors: Vec<FieldPart>,
    owner: Option<Arc<Workspace>>,
}

impl<T: Real, E: Unknown<Scalar = T>> Solver<E> {
    /// Conjugate gradients, on the device, for operators that are symmetric and definite apart from
    /// their null space. One that is not symmetric is refused.
    #[track_caller]
    pub fn conjugate_gradients(rt: &Runtime, like: Field<E>) -> Result<Self> {
        Self::new(rt, like, Algorithm::ConjugateGradients)
    }

    /// BiCGSTAB, on the device, for operators that need not be symmetric.
    #[track_caller]
    pub fn bicgstab(rt: &Runtime, like: Field<E>) -> Result<Self> {
        Self::new(rt, like, Algorithm::Bicgstab)
    }

    /// MINRES, for operators that are symmetric and need not be definite. A preconditioner must be
    /// positive definite.
    #[track_caller]
    pub fn minres(rt: &Runtime, like: Field<E>) -> Result<Self> {
        Self::new(rt, like, Algorithm::Minres)
    }

    /// Restarted GMRES, for any operator. It keeps from 32 to 256 vectors.
    #[track_caller]
    pub fn gmres(rt: &Runtime, like: Field<E>) -> Result<Self> {
        Self::new(rt, like, Algorithm::Gmres)
    }

    /// Sparse Cholesky or LU factors, on the host, for any [`SparseMatrix`](super::SparseMatrix). They are
    /// reused while its values stay the same. It needs the Cargo feature `direct`.
    #[cfg(feature = "direct")]
    #[track_caller]
    pub fn direct(rt: &Runtime, like: Field<E>) -> Result<Self> {
        Self::new(rt, like, Algorithm::Direct)
    }

    #[track_caller]
    fn new(rt: &Runtime, like: Field<E>, algorithm: Algorithm) -> Result<Self> {
        let (at, _hold) = (Source::caller(), rt.hold()?);
        let workings = Workings::new(rt, algorithm, FieldPart::of(&like, at)?, at)?;
        Ok(Self {
            tolerance: if T::epsilon().as_f64() > 1e-10 { 1e-5 } else { 1e-10 },
            max_iterations: 10_000,
            report: workings.report.clone(),
            workings: rt.guard(workings.into()),
            name: like.untyped(at)?.name.to_string(),
            null_space: CopiedVectors::default(),
            near_null_space: CopiedVectors::default(),
            fixed: None,
        })
    }

    /// Declares vectors that the operator and its transpose take to zero, as a closed box's pressure
    /// has the constants. Later solves take that part out of the right-hand side and of the solution.
    ///
    /// The vectors are copied now, and derivatives flow through the copy. They must be independent,
    /// but need not be orthogonal.
    #[track_caller]
    pub fn set_null_space(&mut self, vectors: &[Field<E>]) -> Result<()> {
        let (at, workings) = (Source::caller(), self.workings.hold()?);
        let (rt, like) = (&workings.workspace.rt, Unknowns::<T>::placed(workings.result));
        let (mut basis, mut owner) = (Vec::new(), Workspace::new(rt));
        let squares = owner.field::<Vector<T, 2>>("squares", &[])?;
        let normalise = rt.kernel("solve: normalise", |given: Field<T>, unit: Field<T>| {
            let [given, unit] = [given, unit].map(|first| Unknowns { first, ..like });
            squares.set((), [0.0; 2]);
            each(unit, |at| squares.add((), [at.of(given).squared(), at.of(unit).squared()]));
            let is_new = squares.at(()).y().gt(squares.at(()).x() * T::epsilon().sqrt());
            assert(
                is_new,
                "a vector of the null space is zero, or a combination of the others",
                (),
            );
            each(unit, |at| at.set(unit, at.of(unit) / squares.at(()).y().sqrt()));
        })?;
        for &given in vectors {
            let unit = owner.vector_like("null space", like)?;
            rt.copy_untyped(&given, &unit, at)?;
            // The second pass takes out the rounding of the first.
            let mut earlier = basis.iter().chain(&basis);
            earlier.try_for_each(|&other| (workings.remove_part)(unit.part()?, other))?;
            normalise.launch((given.component(0), unit.first))?;
            basis.push(unit.part()?);
        }
        self.null_space = CopiedVectors { vectors: basis, owner: Some(owner.into()) };
        Ok(())
    }

    /// Declares up to eight vectors that a matrix takes nearly to zero away from the boundary, for multigrid
    /// to reproduce on its coarser levels. Without any, those are the constants of each component.
    ///
    /// They change only how many iterations a solve takes. They are copied now, as constants.
    #[track_caller]
    pub fn set_near_null_space(&mut self, vectors: &[Field<E>]) -> Result<()> {
        let (at, rt) = (Source::caller(), self.workings.hold()?.workspace.rt.clone());
        if vectors.len() > MOST_WIDTH {
            let reason = format!("{at}: a near-null space has at most {MOST_WIDTH} vectors");
            return Err(Error::InvalidArgument(reason));
        }
        self.set_modes(vectors.len(), |number, copy| rt.copy_untyped(&vectors[number], &copy, at))
    }

    /// `fill` computes each vector of the near-null space.
    fn set_modes(
        &mut self,
        count: usize,
        fill: impl Fn(usize, Field<E>) -> Result<()>,
    ) -> Result<()> {
        let workings = self.workings.hold()?;
        let (rt, like) = (&workings.workspace.rt, Unknowns::<T>::placed(workings.result));
        let mut owner = Workspace::new(rt);
        let copy = |number| {
            let mode = owner.vector_like("near-null space", like)?.part()?;
            rt.run_detached(|| fill(number, Field::placed(mode.field))).map(|()| mode)
        };
        let vectors = (0..count).map(copy).collect::<Result<_>>()?;
        self.near_null_space = CopiedVectors { vectors, owner: Some(owner.into()) };
        Ok(())
    }

    /// Fixes the scalars of the unknown where `is_fixed` is not zero, as a boundary condition does. Later solves
    /// give them the `values`, and ignore their equations.
    ///
    /// `is_fixed` is copied now. `values` is read at each solve, and derivatives flow to it. It may be the
    /// unknown itself, whose fixed scalars then stay as they are.
    #[track_caller]
    pub fn set_fixed(&mut self, is_fixed: Field<E>, values: Field<E>) -> Result<()> {
        let workings = self.workings.hold()?;
        let like = (Unknowns::placed(workings.result), &*self.name);
        self.fixed = Some(Fixed::new(&workings.workspace.rt, like, is_fixed, values)?);
        Ok(())
    }

    /// Makes `x` the field that a linear `operator` takes to `b`. What `x` holds is the first guess.
    ///
    /// If the solve fails, `x` stays as it is. Inside a recording it runs with the launches around
    /// it, and its error is then that of the recording.
    #[track_caller]
    pub fn solve(&self, operator: &impl Operator<E>, b: Field<E>, x: Field<E>) -> Result<()> {
        self.solve_equation(Goal::Solution, operator, Some(b), x)
    }

    /// Makes `x` a field that `residual`, which need not be linear, takes to zero. This is Newton's
    /// method, from what `x` holds; the solver's own method finds each step.
    #[track_caller]
    pub fn find_root(&self, residual: &impl Operator<E>, x: Field<E>) -> Result<()> {
        self.solve_equation(Goal::Root, residual, None, x)
    }

    /// Lowers the sum of the energies, from what `x` holds, until its gradient is zero. This is Newton's method
    /// with a line search. Where the Hessian is not positive definite, its diagonal is raised.
    ///
    /// The solver must be by conjugate gradients. Derivatives use the true Hessian at the minimum.
    #[track_caller]
    pub fn minimise(&self, energy: &Assembly<E>, x: Field<E>) -> Result<()> {
        if energy.energies.is_none() {
            return Err(Error::InvalidArgument(format!(
                "{}: a term of the assembly has no energy; give it one, or use `find_root`",
                Source::caller()
            )));
        }
        self.solve_equation(Goal::Minimum, energy, None, x)
    }

    /// The residual and the estimated error of the last solve that has run, for a value or for a
    /// derivative.
    pub fn report(&self) -> Report {
        *self.report.lock()
    }

    /// The linear iterations of that solve.
    pub fn iterations(&self) -> usize {
        self.report().iterations
    }

    #[track_caller]
    fn solve_equation(
        &self,
        goal: Goal,
        operator: &dyn Operator<E>,
        right_side: Option<Field<E>>,
        x: Field<E>,
    ) -> Result<()> {
        let (at, _hold) = (Source::caller(), self.workings.hold()?);
        let call = |right_side, x| self.call(goal, operator, right_side, x, at);
        match &self.fixed {
            Some(fixed) => fixed.solve(operator, right_side, x, call),
            None => call(right_side, x),
        }
    }

    fn call(
        &self,
        goal: Goal,
        operator: &dyn Operator<E>,
        right_side: Option<Field<E>>,
        x: Field<E>,
        at: Source,
    ) -> Result<()> {
        let workings = self.workings.hold()?;
        let rt = &workings.workspace.rt;
        let (assembly, matrix, given) = rt.exclusively(|| {
            Ok((operator.assembly(), operator.matrix(), operator.preconditioner()))
        })?;
        let matrix = assembly.map(|assembly| &assembly.jacobian).or(matrix);
        let jacobi = matrix.map(|matrix| &matrix.divide_by_diagonal as &dyn Operator<E>);
        let given = given.filter(|&given| !jacobi.is_some_and(|own| std::ptr::addr_eq(given, own)));
        // The diagonal of an indefinite matrix has zeros, or both signs.
        let jacobi =
            jacobi.filter(|_| !matches!(workings.algorithm, Algorithm::Minres | Algorithm::Gmres));
        let assemble = assembly.map(|assembly| move |x, _| assembly.assemble_jacobian(x));
        let energies = assembly.and_then(|assembly| assembly.energies.as_ref());

        // Each function comes with the way in which it meets the fixed unknowns.
        let (linear, whole): (Masking<E>, Masking<E>) = (Fixed::apply_linear, Fixed::apply_whole);
        let functions: [MaskedFunction<E>; _] = [
            (Some(operator), if goal == Goal::Solution { linear } else { Fixed::apply_residual }),
            (given.or(jacobi), linear),
            (matrix.map(|matrix| &matrix.multiply_magnitudes as _), linear),
            (assembly.map(|assembly| &assembly.jacobian as _), linear),
            (assemble.as_ref().map(|assemble| assemble as _), whole),
            (energies.filter(|_| goal == Goal::Minimum).map(|energies| energies as _), whole),
        ];
        let mut captured = [const { None }; _];
        for ((captured, (function, masking)), parameters) in
            captured.iter_mut().zip(functions).zip(workings.parameters())
        {
            let Some(function) = function else { continue };
            let [from, to] = parameters.map(|part| Field::placed(part.field));
            let apply = || match &self.fixed {
                Some(fixed) => masking(fixed, function, from, to),
                None => function.apply(from, to),
            };
            let plan = rt.capture(Purpose::Operator, || rt.exclusively(apply))?;
            *captured = Some(Closure { parameters, plan });
        }

        let copies = [&self.null_space, &self.near_null_space];
        let mut fields = vec![FieldPart::of(&x, at)?];
        fields.extend(right_side.map(|b| FieldPart::of(&b, at)).transpose()?);
        fields.extend(copies.iter().flat_map(|copy| &copy.vectors));
        fields.extend(self.fixed.as_ref().map(|fixed| fixed.free));
        fields.extend(matrix.map(|matrix| matrix.fields(at)).transpose()?.into_iter().flatten());
        let owners = copies.into_iter().flat_map(|copy| &copy.owner);
        let settings = Settings {
            workings: workings.clone(),
            request: SolveRequest {
                goal,
                tolerance: self.tolerance,
                max_iterations: self.max_iterations,
                nullity: self.null_space.vectors.len(),
                modes: self.near_null_space.vectors.len(),
                has_fixed: self.fixed.is_some(),
                is_preconditioned: given.is_some(),
            },
            _owners: owners
                .chain(self.fixed.iter().map(|fixed| &fixed.workspace))
                .cloned()
                .collect(),
            pattern: matrix.map(|matrix| matrix.pattern.clone()),
            #[cfg(feature = "direct")]
            factors: matrix.map(|matrix| matrix.factors.clone()),
        };
        Rc::new(settings).solve(fields, captured, at)
    }
}

type MaskedFunction<'a, E> = (Option<&'a dyn Operator<E>>, Masking<E>);
type Masking<E> = fn(&Fixed<E>, &dyn Operator<E>, Field<E>, Field<E>) -> Result<()>;

impl<T: Real, const N: usize> Solver<Vector<T, N>> {
    /// Makes the translations and the rotations of a solid the [near-null space](Self::set_near_null_space).
    /// `positions` are those of its nodes, in two or three dimensions.
    #[track_caller]
    pub fn set_rigid_modes(&mut self, positions: Field<Vector<T, N>>) -> Result<()> {
        const { assert!(N <= 3, "a solid has at most three dimensions") };
        let rt = self.workings.hold()?.workspace.rt.clone();
        let planes = Vec::from_iter((0..N).flat_map(|a| (0..a).map(move |b| [a, b])));
        let displace =
            rt.kernel("solve: rigid mode", |mode: Field<Vector<T, N>>, number: Expr<i32>| {
                parallel_over(mode, |cell| {
                    let (p, unit) = (mode.at(cell), Vector::<T, N>::unit);
                    let rotations = planes.iter().map(|&[a, b]| p[a] * unit(b) - p[b] * unit(a));
                    for (k, motion) in (0..).zip((0..N).map(unit).chain(rotations)) {
                        when(number.eq(k), || mode.set(cell, motion));
                    }
                });
            })?;
        let at = Source::caller();
        self.set_modes(N + planes.len(), |number, mode| {
            rt.copy_untyped(&positions, &mode, at)?;
            displace.launch((mode, number as i32))
        })
    }
}

impl<E: Unknown> std::fmt::Debug for Solver<E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Solver").field("tolerance", &self.tolerance).finish_non_exhaustive()
    }
}
