//! One call of a solver, without the types of its fields. It becomes an equation for the tape.

use std::{rc::Rc, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    multigrid::{MatrixStorages, Multigrid},
    pattern::Pattern,
    report::Reporter,
    system::{AssembledJacobian, Corrector, Goal, System},
    workings::{Algorithm, Workings},
    workspace::Workspace,
};
use crate::{
    dsl::FieldPart,
    error::{Error, Result},
    fields::StorageId,
    ir::{ComponentSet, Extent, Source},
    plan::{Action, Callee, Closure, Components, Equation, Plan},
    runtime::Purpose,
    tape::Function,
};

/// The operator, its preconditioner, and for a matrix its magnitudes. Then, for an `Assembly`: the product with its
/// Jacobian, what assembles that, and its energies.
pub type Functions = [Option<Closure>; 6];

/// What a call asks for. Saved graphs hold these names.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SolveRequest {
    pub goal: Goal,
    pub tolerance: f64,
    pub max_iterations: usize,
    /// The numbers of vectors in the null space, and in the near-null space.
    pub nullity: usize,
    pub modes: usize,
    pub has_fixed: bool,
    /// The user has given a preconditioner, which no multigrid replaces.
    pub is_preconditioned: bool,
}

/// All that a solve depends on, beside its fields and its operator.
pub struct Settings {
    pub workings: Rc<Workings>,
    pub request: SolveRequest,
    /// Keeps the solver's copies of fields alive, for a graph that outlives it.
    pub _owners: Vec<Arc<Workspace>>,
    /// These are of the matrix, if there is one.
    pub pattern: Option<Arc<Pattern>>,
    #[cfg(feature = "direct")]
    pub factors: Option<Arc<super::direct::SparseFactors>>,
}

/// The fields of a solve. A call lists them in this order.
pub struct SolveFields<'a> {
    pub x: FieldPart,
    pub right_side: Option<FieldPart>,
    /// Orthonormal.
    pub null_space: &'a [FieldPart],
    pub modes: &'a [FieldPart],
    /// Zero for each fixed unknown.
    pub free: Option<FieldPart>,
    /// If there is a matrix: its values, the starts of its rows, and its columns.
    pub matrix: &'a [FieldPart],
}

impl Settings {
    pub fn parameters(&self) -> [[FieldPart; 2]; 6] {
        self.workings.parameters()
    }

    /// `None` if there are too few.
    pub fn name_fields<'a>(&self, all: &'a [FieldPart]) -> Option<SolveFields<'a>> {
        let SolveRequest { goal, nullity, modes, has_fixed, .. } = self.request;
        let (&x, rest) = all.split_first()?;
        let (right_side, rest) = rest.split_at_checked((goal == Goal::Solution).into())?;
        let (null_space, rest) = rest.split_at_checked(nullity)?;
        let (modes, rest) = rest.split_at_checked(modes)?;
        let (free, matrix) = rest.split_at_checked(has_fixed.into())?;
        let [right_side, free] = [right_side, free].map(|list| list.first().copied());
        Some(SolveFields { x, right_side, null_space, modes, free, matrix })
    }

    /// Makes the call. `functions` work on the [`parameters`](Workings::parameters), and the first is present.
    pub fn solve(
        self: &Rc<Self>,
        fields: Vec<FieldPart>,
        functions: Functions,
        at: Source,
    ) -> Result<()> {
        let rt = &self.workings.workspace.rt;
        let named = self.name_fields(&fields).expect("the fields fit the settings");
        if !rt.session()?.frames.expects_call() {
            return self.perform(&named, &functions, at);
        }
        let body = rt.capture(Purpose::Call, || self.perform(&named, &functions, at))?;
        let callee = Callee::Solve { settings: self.clone(), functions: functions.into() };
        rt.session()?.add_call(at, (callee, fields), body)
    }

    fn perform(&self, fields: &SolveFields, functions: &Functions, at: Source) -> Result<()> {
        let Workings { workspace, subtract, right_side, ends: [root, residual, ..], .. } =
            &*self.workings;
        let rt = &workspace.rt;
        fields.right_side.iter().try_for_each(|b| rt.copy_untyped(b, right_side, at))?;
        let mut system = self.system(fields, functions, at)?;
        let (unknown, mut steps) = (system.operator.input, system.operator.plan.clone());
        let rest = workspace.capture(|| {
            fields.right_side.iter().try_for_each(|_| subtract(*residual, *right_side))?;
            self.project(*residual, fields)
        })?;
        steps.0.extend(rest.0);

        let mut inputs = Components::default();
        for function in system.functions() {
            for (storage, reads) in function.plan.inputs() {
                if storage != function.input {
                    let all = inputs.entry(storage).or_default();
                    *all = all.union(reads);
                }
            }
        }
        if let Some(Multigrid::Algebraic(_, matrix)) = &system.multigrid {
            inputs.extend(matrix.modes.iter().map(|&mode| (mode, system.operator.components)));
        }
        let coefficients: Vec<_> = inputs.keys().copied().collect();
        system.coefficients.clone_from(&coefficients);
        inputs.extend(system.right_side.map(|b| (b, system.operator.components)));
        let update = workspace.capture(|| subtract(*root, *residual))?;
        let (residual, method) = (system.operator.output, Box::new(system));

        rt.copy_untyped(&fields.x, root, at)?;
        rt.solve_equation(
            Equation { unknown, residual, inputs, coefficients, method },
            steps,
            update,
            at,
        )?;
        self.project(*root, fields)?;
        rt.copy_untyped(root, &fields.x, at)
    }

    fn system(&self, fields: &SolveFields, functions: &Functions, at: Source) -> Result<System> {
        let Workings { workspace, space, result, .. } = &*self.workings;
        let invalid = |rule: &str| Error::InvalidArgument(format!("{at}: {rule}"));
        let SolveRequest { goal, tolerance, max_iterations, .. } = self.request;
        if !(tolerance > 0.0 && tolerance < 1.0) || max_iterations == 0 {
            return Err(invalid(
                "a solver's tolerance must be between 0 and 1, and its `max_iterations` positive",
            ));
        }
        let function = |plan: Plan, [from, to]: [FieldPart; 2]| {
            let components = from.components().collect::<ComponentSet>();
            Function { plan, input: from.field.storage, output: to.field.storage, components }
        };
        let checked = |closure: &Closure| {
            let mut function = function(closure.plan.flattened(), closure.parameters);
            let Function { plan, input, output, .. } = &mut function;
            if plan.writes(*input) {
                return Err(invalid(
                    "an operator must not write to the field that it is applied to",
                ));
            }
            if !plan.writes(*output) || plan.inputs().contains_key(output) {
                plan.0.insert(0, Action::Assign(*output, None));
            }
            Ok(function)
        };
        let [operator, preconditioner, magnitudes, product, assemble, energies] =
            functions.each_ref().map(|closure| closure.as_ref().map(checked).transpose());
        let assembled = product?
            .zip(assemble?)
            .map(|(product, assemble)| AssembledJacobian { product, assemble });
        // Otherwise the Jacobian of the operator is no matrix.
        let matrix =
            fields.matrix.first().filter(|_| goal == Goal::Solution || assembled.is_some());
        let corrector = match (&self.workings.krylov, self.workings.algorithm) {
            (Some(krylov), _) => Corrector::Krylov(krylov.clone()),
            (None, Algorithm::Minres) => Corrector::Minres,
            (None, Algorithm::Gmres) => Corrector::Gmres,
            _ => self.direct(matrix, fields, at)?.ok_or_else(|| {
                invalid("a direct solver takes an `Assembly`, or a right-hand side and a `SparseMatrix` whose values are a field of their own")
            })?,
        };
        if goal == Goal::Minimum && self.workings.algorithm != Algorithm::ConjugateGradients {
            return Err(invalid("`minimise` needs a solver by conjugate gradients"));
        }
        let multigrid = self.multigrid(matrix, fields, at)?;
        let is_in_operator = workspace.rt.session()?.frames.captures(Purpose::Operator);
        Ok(System {
            goal,
            tolerance,
            max_iterations,
            space: space.clone(),
            corrector,
            multigrid,
            operator: operator?.ok_or_else(|| invalid("a solve needs an operator"))?,
            preconditioner: preconditioner?,
            magnitudes: magnitudes?,
            assembled,
            energies: energies?,
            coefficients: Vec::new(),
            right_side: fields.right_side.map(|_| self.workings.right_side.field.storage),
            null_space: self.storages(fields.null_space, at)?,
            projection: function(
                workspace.capture(|| self.project(*result, fields))?,
                [*result; 2],
            ),
            reporter: Reporter {
                name: fields.x.field.name.to_string().into(),
                at,
                last: self.workings.report.clone(),
            },
            cache: self.workings.cache.clone(),
            slopes_may_cancel: false.into(),
            conditions: (!is_in_operator).then(Default::default),
        })
    }

    /// Those of vectors that the solver has copied.
    fn storages(&self, vectors: &[FieldPart], at: Source) -> Result<Vec<StorageId>> {
        let Workings { workspace, space, .. } = &*self.workings;
        let storage = |vector: &FieldPart| match workspace.array(vector)? {
            array if array.layout == space.result.layout => Ok(array.storage),
            _ => Err(Error::InvalidArgument(format!(
                "{at}: a vector that the solver has copied is not laid out as its own are"
            ))),
        };
        vectors.iter().map(storage).collect()
    }

    /// `values` are those of the matrix.
    fn multigrid(
        &self,
        values: Option<&FieldPart>,
        fields: &SolveFields,
        at: Source,
    ) -> Result<Option<Multigrid>> {
        let Workings { workspace, space, algorithm, result, .. } = &*self.workings;
        if *algorithm != Algorithm::ConjugateGradients || self.request.is_preconditioned {
            return Ok(None);
        }
        let Some((values, pattern)) = values.zip(self.pattern.as_ref()) else {
            let grids =
                if self.request.goal == Goal::Solution { self.workings.grids()? } else { None };
            return Ok(grids.map(Multigrid::Grid));
        };
        if space.result.layout.axes() != [Extent { start: 0, len: pattern.rows() }] {
            return Ok(None);
        }
        let modes = if fields.modes.is_empty() { result.count } else { fields.modes.len() };
        let values = workspace.array(values)?;
        let matrix = MatrixStorages {
            values: values.storage,
            modes: self.storages(fields.modes, at)?,
            free: self.storages(fields.free.as_slice(), at)?.pop(),
        };
        let hierarchy = self.workings.hierarchy(pattern, modes)?;
        let fitting = hierarchy.filter(|hierarchy| hierarchy.values.layout == values.layout);
        Ok(fitting.map(|hierarchy| Multigrid::Algebraic(hierarchy, matrix)))
    }

    #[cfg(feature = "direct")]
    fn direct(
        &self,
        values: Option<&FieldPart>,
        fields: &SolveFields,
        at: Source,
    ) -> Result<Option<Corrector>> {
        let Some((values, factors)) = values.zip(self.factors.clone()) else { return Ok(None) };
        let Workings { workspace, space, result, .. } = &*self.workings;
        let free = self.storages(fields.free.as_slice(), at)?.pop();
        let (array, session) = (workspace.array(values)?, workspace.rt.session()?);
        let is_whole = array.layout.types().len() == values.count
            && session.engine.registry.branch(session.locate(values, at)?.storage()).is_none();
        let fits = factors.fit(
            array.layout.cells() * values.count,
            space.result.layout.cells(),
            result.count,
        );
        Ok((is_whole && fits)
            .then(|| Corrector::Direct(super::direct::Direct { values: array, free, factors })))
    }

    #[cfg(not(feature = "direct"))]
    fn direct(
        &self,
        _: Option<&FieldPart>,
        _: &SolveFields,
        at: Source,
    ) -> Result<Option<Corrector>> {
        Err(Error::InvalidArgument(format!(
            "{at}: a direct solve needs the Cargo feature `direct`"
        )))
    }

    fn project(&self, x: FieldPart, fields: &SolveFields) -> Result<()> {
        fields.null_space.iter().try_for_each(|&unit| (self.workings.remove_part)(x, unit))
    }
}
