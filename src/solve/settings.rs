//! One call of a solver, without the types of its fields. It becomes an equation for the tape.

use std::{rc::Rc, sync::Arc};

use super::{
    report::Reporter,
    system::{Corrector, System},
    workings::Workings,
    workspace::Workspace,
};
use crate::{
    dsl::FieldPart,
    error::{Error, Result},
    ir::{ComponentSet, Source},
    plan::{Action, Callee, Closure, Components, Equation, Plan},
    runtime::Purpose,
    tape::Function,
};

/// All that a solve depends on, beside its fields and its operator.
pub struct Settings {
    pub workings: Rc<Workings>,
    pub tolerance: f64,
    pub max_iterations: usize,
    /// Otherwise a root is sought, and there is no right-hand side.
    pub is_linear: bool,
    /// The number of vectors in the null space.
    pub nullity: usize,
    /// Keeps those vectors alive for a graph that outlives the solver.
    pub _null_space: Option<Arc<Workspace>>,
    #[cfg(feature = "direct")]
    pub factors: Option<Arc<super::direct::LuFactors>>,
}

/// The fields of a solve. A call lists them in this order.
pub struct SolveFields<'a> {
    pub x: FieldPart,
    pub right_side: Option<FieldPart>,
    /// Orthonormal.
    pub null_space: &'a [FieldPart],
    /// For the direct method: the values of the matrix, the starts of its rows, and its columns.
    #[cfg_attr(not(feature = "direct"), expect(dead_code, reason = "no other method needs them"))]
    pub matrix: &'a [FieldPart],
}

impl Settings {
    pub fn parameters(&self) -> [[FieldPart; 2]; 3] {
        self.workings.parameters()
    }

    /// `None` if there are too few.
    pub fn name_fields<'a>(&self, all: &'a [FieldPart]) -> Option<SolveFields<'a>> {
        let (&x, rest) = all.split_first()?;
        let (right_side, rest) = rest.split_at_checked(self.is_linear.into())?;
        let (null_space, matrix) = rest.split_at_checked(self.nullity)?;
        Some(SolveFields { x, right_side: right_side.first().copied(), null_space, matrix })
    }

    /// Makes the call. `functions` work on the [`parameters`](Workings::parameters), and the first is present.
    pub fn solve(
        self: &Rc<Self>,
        fields: Vec<FieldPart>,
        functions: [Option<Closure>; 3],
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

    fn perform(
        &self,
        fields: &SolveFields,
        functions: &[Option<Closure>; 3],
        at: Source,
    ) -> Result<()> {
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

    fn system(
        &self,
        fields: &SolveFields,
        functions: &[Option<Closure>; 3],
        at: Source,
    ) -> Result<System> {
        let Workings { workspace, space, result, .. } = &*self.workings;
        let invalid = |rule: &str| Error::InvalidArgument(format!("{at}: {rule}"));
        if !(self.tolerance > 0.0 && self.tolerance < 1.0) || self.max_iterations == 0 {
            return Err(invalid(
                "a solver's tolerance must be between 0 and 1, and its `max_iterations` positive",
            ));
        }
        let corrector = match &self.workings.krylov {
            Some(krylov) => Corrector::Krylov(krylov.clone()),
            None => self.direct(fields, at)?.ok_or_else(|| {
                invalid("a direct solver takes a `SparseMatrix`, with values in a field of their own, and a right-hand side")
            })?,
        };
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
        let [operator, preconditioner, magnitudes] =
            functions.each_ref().map(|closure| closure.as_ref().map(checked).transpose());
        let storage_of_vector = |unit: &FieldPart| match workspace.array(unit)? {
            array if array.layout == space.result.layout => Ok(array.storage),
            _ => Err(invalid("a vector of the null space is not laid out as the solver's own are")),
        };
        let is_in_operator = workspace.rt.session()?.frames.captures(Purpose::Operator);
        Ok(System {
            tolerance: self.tolerance,
            max_iterations: self.max_iterations,
            space: space.clone(),
            corrector,
            multigrid: self.workings.multigrid.clone(),
            operator: operator?.ok_or_else(|| invalid("a solve needs an operator"))?,
            preconditioner: preconditioner?,
            magnitudes: magnitudes?,
            coefficients: Vec::new(),
            right_side: fields.right_side.map(|_| self.workings.right_side.field.storage),
            null_space: fields.null_space.iter().map(storage_of_vector).collect::<Result<_>>()?,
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

    #[cfg(feature = "direct")]
    fn direct(&self, fields: &SolveFields, at: Source) -> Result<Option<Corrector>> {
        let (Some(factors), [values, ..], true) =
            (self.factors.clone(), fields.matrix, self.is_linear)
        else {
            return Ok(None);
        };
        let Workings { workspace, space, result, .. } = &*self.workings;
        let (array, session) = (workspace.array(values)?, workspace.rt.session()?);
        let is_whole = array.layout.types().len() == values.count
            && session.engine.registry.branch(session.locate(values, at)?.storage()).is_none();
        let fits = factors.fit(
            array.layout.cells() * values.count,
            space.result.layout.cells(),
            result.count,
        );
        Ok((is_whole && fits)
            .then(|| Corrector::Direct(super::direct::Direct { values: array, factors })))
    }

    #[cfg(not(feature = "direct"))]
    fn direct(&self, _: &SolveFields, at: Source) -> Result<Option<Corrector>> {
        Err(Error::InvalidArgument(format!(
            "{at}: a direct solve needs the Cargo feature `direct`"
        )))
    }

    fn project(&self, x: FieldPart, fields: &SolveFields) -> Result<()> {
        fields.null_space.iter().try_for_each(|&unit| (self.workings.remove_part)(x, unit))
    }
}
