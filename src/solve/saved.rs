//! The settings of a solve as the file of a graph has them.

use std::{rc::Rc, sync::Arc};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    pattern::Pattern,
    settings::{Settings, SolveRequest},
    workings::{Algorithm, Workings},
};
use crate::{
    dsl::FieldPart,
    error::{Error, Result},
    ir::Source,
    runtime::Runtime,
};

#[derive(Serialize, Deserialize)]
pub struct SavedSettings {
    /// Solves with the same number share their working fields.
    solver: usize,
    algorithm: Algorithm,
    request: SolveRequest,
}

/// What the solves of one file have made so far.
#[derive(Default)]
pub struct SharedBySolves {
    solvers: FxHashMap<usize, Rc<Workings>>,
    /// These are by the fields of the matrix.
    patterns: FxHashMap<Vec<FieldPart>, Arc<Pattern>>,
    #[cfg(feature = "direct")]
    factors: FxHashMap<Vec<FieldPart>, Arc<super::direct::SparseFactors>>,
}

impl SavedSettings {
    /// `number` gives each address a number of its own.
    pub fn of(settings: &Settings, number: impl FnOnce(*const ()) -> usize) -> Self {
        let &Settings { ref workings, request, .. } = settings;
        let (solver, algorithm) = (number(Rc::as_ptr(workings).cast()), workings.algorithm);
        Self { solver, algorithm, request }
    }

    /// The settings for a call with these fields, which are checked to fit them.
    pub fn restore(
        &self,
        rt: &Runtime,
        fields: &[FieldPart],
        shared: &mut SharedBySolves,
        at: Source,
    ) -> Result<Settings> {
        let &Self { solver, algorithm, request } = self;
        let &x = fields.first().filter(|x| x.ty.is_float()).ok_or_else(misfit)?;
        let workings = match shared.solvers.get(&solver) {
            Some(known) => known.clone(),
            None => Rc::new(Workings::new(rt, algorithm, x, at)?),
        };
        shared.solvers.insert(solver, workings.clone());
        let settings = Settings {
            workings,
            request,
            _owners: Vec::new(),
            pattern: None,
            #[cfg(feature = "direct")]
            factors: None,
        };
        let (named, own) =
            (settings.name_fields(fields).ok_or_else(misfit)?, settings.workings.result);
        let mut vectors = fields[..fields.len() - named.matrix.len()].iter();
        if !vectors.all(|vector| (vector.ty, vector.count) == (own.ty, own.count)) {
            return Err(misfit());
        }
        let &[_, starts, columns] = named.matrix else { return Ok(settings) };
        let pattern = match shared.patterns.get(named.matrix) {
            Some(known) => known.clone(),
            None => read_pattern(rt, [starts, columns])?.into(),
        };
        shared.patterns.insert(named.matrix.into(), pattern.clone());
        #[cfg(feature = "direct")]
        let settings = {
            let new = || super::direct::SparseFactors::new(pattern.clone(), x.count).into();
            let factors = shared.factors.entry(named.matrix.into()).or_insert_with(new);
            Settings { factors: Some(factors.clone()), ..settings }
        };
        Ok(Settings { pattern: Some(pattern), ..settings })
    }
}

fn read_pattern(rt: &Runtime, tables: [FieldPart; 2]) -> Result<Pattern> {
    let [starts, columns] = tables.map(|table| match table.ty {
        crate::ir::Type::I32 => rt.read(crate::Field::<i32>::placed(table.field)),
        _ => Err(misfit()),
    });
    let [starts, columns] =
        [starts?, columns?].map(|table| table.iter().map(|&k| k as usize).collect());
    Pattern::checked(starts, columns).ok_or_else(misfit)
}

fn misfit() -> Error {
    Error::InvalidArgument("a solve does not fit its fields".into())
}
