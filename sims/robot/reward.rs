//! The reward of a control step, as a sum of the terms that a scene lists.

use costate::prelude::*;
use serde::Deserialize;
use toml::Spanned;

use super::quantity::{DataArray, Derived, Quantity};
use super::robots::{Robots, Row, set_row};
use super::setup::Setup;
use crate::common::Source;
use crate::common::numbers::{Number, Positive};

/// One `[[reward]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct TermTable {
    of: Spanned<String>,
    weight: Number,
    #[serde(default)]
    measure: Measure,
    target: Option<Spanned<Target>>,
    clip: Option<Positive>,
    #[serde(default)]
    rate: bool,
    #[serde(rename = "final")]
    pub is_final: Option<Spanned<bool>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number, or a list with one for each entry")]
enum Target {
    Same(Number),
    Each(Vec<Number>),
}

/// How a term makes one number of its residuals.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Measure {
    #[default]
    Sum,
    Squares,
    Norm,
}

/// `weight` times a measure of some residuals, which are a quantity less its target.
#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    pub quantity: Quantity,
    /// The quantity's change over the step, per second, takes its place.
    rate: bool,
    target: Vec<f64>,
    pub measure: Measure,
    pub weight: f64,
    /// It counts in the last step only.
    pub is_final: bool,
}

impl Term {
    pub fn load_all(
        source: &Source,
        setup: &Setup,
        tables: &Spanned<Vec<TermTable>>,
    ) -> anyhow::Result<Vec<Self>> {
        if tables.as_ref().is_empty() {
            return Err(source.error(tables, "a reward needs at least one term"));
        }
        tables.as_ref().iter().map(|table| Self::load(source, setup, table)).collect()
    }

    fn load(source: &Source, setup: &Setup, table: &TermTable) -> anyhow::Result<Self> {
        let quantity = Quantity::load(source, &setup.model, &table.of, table.clip)?;
        let size = quantity.entries.len();
        let target = match table.target.as_ref().map(|target| (target, target.as_ref())) {
            None => vec![0.0; size],
            Some((_, Target::Same(number))) => vec![number.0; size],
            Some((_, Target::Each(list))) if list.len() == size => {
                list.iter().map(|n| n.0).collect()
            }
            Some((target, Target::Each(list))) => {
                let message = format!("expected {size} numbers, found {}", list.len());
                return Err(source.error(target, message));
            }
        };
        let is_final = table.is_final.as_ref().is_some_and(|flag| *flag.as_ref());
        let &TermTable { rate, measure, weight: Number(weight), .. } = table;
        Ok(Self { quantity, rate, target, measure, weight, is_final })
    }

    /// Whether it depends on the controls of the step before.
    pub fn needs_earlier_controls(&self) -> bool {
        let quantity = &self.quantity;
        self.rate && (quantity.array == DataArray::Ctrl || quantity.needs() == Derived::Sensors)
    }

    fn value<T: Real>(&self, residuals: Row<T>) -> Expr<T> {
        let squares: Expr<T> = residuals.iter().map(|residual| residual.squared()).sum();
        self.weight
            * match self.measure {
                Measure::Sum => residuals.into_iter().sum(),
                Measure::Squares => squares,
                Measure::Norm => squares.sqrt(),
            }
    }
}

/// The terms of a reward, for the worlds of one batch.
pub struct Reward<T> {
    terms: Vec<Term>,
    /// The quantities of the terms with a `rate`, as they were before the step.
    before: Field<T>,
    /// What must be derived before a step.
    pub needs_before: Derived,
    /// What must be derived after it.
    pub needs_after: Derived,
}

impl<T: Real> Reward<T> {
    pub fn new(robots: &Robots<T>, terms: &[Term]) -> Result<Self> {
        let rated = terms.iter().filter(|term| term.rate).map(|term| &term.quantity);
        let size: usize = rated.clone().map(|quantity| quantity.entries.len()).sum();
        Ok(Self {
            terms: terms.to_vec(),
            before: robots.rt.field("quantities before the step", [robots.count, size.max(1)])?,
            needs_before: rated.map(Quantity::needs).max().unwrap_or_default(),
            needs_after: terms.iter().map(|term| term.quantity.needs()).max().unwrap_or_default(),
        })
    }

    /// In a kernel before a step, and before its controls are set: notes what rates start from.
    pub fn begin_step(&self, robots: &Robots<T>, world: Expr<i32>) {
        let rated = self.terms.iter().filter(|term| term.rate);
        set_row(self.before, world, rated.flat_map(|term| robots.read(&term.quantity, world)));
    }

    /// In a kernel after a step: the residuals of each term.
    pub fn residuals(&self, robots: &Robots<T>, world: Expr<i32>) -> Vec<Row<T>> {
        let mut before = (0usize..).map(|k| self.before.at((world, k)));
        let residuals = |term: &Term| {
            let mut values = robots.read(&term.quantity, world);
            if term.rate {
                for (value, before) in values.iter_mut().zip(&mut before) {
                    *value = (*value - before) / robots.setup.interval();
                }
            }
            values.into_iter().zip(&term.target).map(|(value, &target)| value - target).collect()
        };
        self.terms.iter().map(residuals).collect()
    }

    /// In a kernel after a step: its reward.
    pub fn total(&self, robots: &Robots<T>, world: Expr<i32>, is_last: Expr<bool>) -> Expr<T> {
        let values =
            self.terms.iter().zip(self.residuals(robots, world)).map(|(term, residuals)| {
                let value = term.value(residuals);
                if term.is_final { select::<T>(is_last, value, 0.0) } else { value }
            });
        values.sum()
    }
}
