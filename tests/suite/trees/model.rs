//! What a plan computes, by maps and sets over dual numbers. It knows of a tree only how many cells
//! are activated together.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::{FIELDS, Kind, LISTS, POINTS, Plan, Step, positions};

type Position = Vec<usize>;

/// A value, and its slope for each parameter; none stand for zeros.
#[derive(Clone, Debug, Default)]
pub struct Dual(pub f64, pub BTreeMap<usize, f64>);

impl Dual {
    fn constant(value: f64) -> Self {
        Self(value, BTreeMap::new())
    }

    fn apply(&self, value: f64, slope: f64) -> Self {
        Self(value, self.1.iter().map(|(&k, inner)| (k, slope * inner)).collect())
    }

    fn times(&self, factor: f64) -> Self {
        self.apply(self.0 * factor, factor)
    }

    fn sin(&self) -> Self {
        self.apply(self.0.sin(), self.0.cos())
    }

    fn cos(&self) -> Self {
        self.apply(self.0.cos(), -self.0.sin())
    }

    fn plus(mut self, other: &Self) -> Self {
        self.0 += other.0;
        other.1.iter().for_each(|(&k, slope)| *self.1.entry(k).or_default() += slope);
        self
    }
}

pub fn parameter(point: usize) -> f64 {
    (1.0 + (point * point) as f64).sin()
}

/// A number that differs from cell to cell.
pub fn weight(position: &[usize]) -> f64 {
    position.iter().fold(1.0, |weight, &at| 0.7 * weight + 0.11 * at as f64)
}

pub struct Model<'a> {
    plan: &'a Plan,
    pub parameters: Vec<Dual>,
    values: [BTreeMap<Position, Dual>; FIELDS],
    /// By tree: the cells that are switched together, if any are, and the groups that are on.
    spans: [Option<Position>; 2],
    active: [BTreeSet<Position>; 2],
    pub lists: [Vec<Dual>; LISTS],
}

impl<'a> Model<'a> {
    /// The slopes are those for the points, and then for the cells of field 0 in row-major order.
    pub fn new(plan: &'a Plan) -> Self {
        let spans = plan.trees.each_ref().map(|levels| {
            let below = &levels[levels.iter().rposition(|level| level.kind != Kind::Dense)? + 1..];
            let span = |axis| below.iter().map(|level| level.shape[axis]).product();
            Some((0..plan.offset.len()).map(span).collect())
        });
        let parameters = (0..POINTS).map(|k| Dual(parameter(k), [(k, 1.0)].into())).collect();
        let (values, active, lists) = Default::default();
        let mut model = Self { plan, parameters, values, spans, active, lists };
        (0..plan.initial).for_each(|k| model.set(0, plan.point(k), Dual::constant(parameter(k))));
        for (k, cell) in positions(&plan.extent()).into_iter().enumerate() {
            if model.is_active(0, &cell) {
                model.values[0].entry(cell).or_default().1.insert(POINTS + k, 1.0);
            }
        }
        model
    }

    fn group(&self, x: usize, cell: &[usize]) -> Option<Position> {
        Some(cell.iter().zip(self.spans[x / 2].as_ref()?).map(|(at, span)| at / span).collect())
    }

    fn is_active(&self, x: usize, cell: &[usize]) -> bool {
        self.group(x, cell).is_none_or(|group| self.active[x / 2].contains(&group))
    }

    pub fn cells(&self, x: usize) -> Vec<Position> {
        positions(&self.plan.extent()).into_iter().filter(|at| self.is_active(x, at)).collect()
    }

    pub fn at(&self, x: usize, cell: &[usize]) -> Dual {
        self.values[x].get(cell).cloned().unwrap_or_default()
    }

    fn set(&mut self, x: usize, cell: Position, value: Dual) {
        let group = self.group(x, &cell);
        self.active[x / 2].extend(group);
        self.values[x].insert(cell, value);
    }

    fn add(&mut self, x: usize, cell: Position, term: &Dual) {
        self.set(x, cell.clone(), self.at(x, &cell).plus(term));
    }

    fn deactivate(&mut self, x: usize, cell: &[usize]) {
        let Some(group) = self.group(x, cell) else { return drop(self.values[x].remove(cell)) };
        self.active[x / 2].remove(&group);
        for field in (0..FIELDS).filter(|field| field / 2 == x / 2) {
            let mut values = std::mem::take(&mut self.values[field]);
            values.retain(|cell, _| self.is_active(field, cell));
            self.values[field] = values;
        }
    }

    fn cube(&self, point: usize, width: usize) -> impl Iterator<Item = (Position, f64)> + use<> {
        let (first, shape) = self.plan.cube(point, width);
        let moved = move |step: &[usize]| first.iter().zip(step).map(|(a, b)| a + b).collect();
        positions(&shape).into_iter().map(move |step| (moved(&step), weight(&step)))
    }

    pub fn run(&mut self, step: Step) {
        let (plan, p) = (self.plan, self.parameters.clone());
        let chosen = (0..POINTS).filter(|&k| p[k].0 > -0.3);
        match step {
            Step::Scatter(x, width) => {
                for k in chosen {
                    self.cube(k, width).for_each(|(cell, w)| self.add(x, cell, &p[k].times(w)));
                }
            }
            Step::Gather(x, width) => {
                for (k, own) in p.into_iter().enumerate() {
                    let terms = self.cube(k, width).map(|(cell, w)| self.at(x, &cell).times(w));
                    let sum = terms.fold(Dual::default(), |sum, term| sum.plus(&term));
                    self.parameters[k] = own.plus(&sum.sin().times(0.3));
                }
            }
            Step::Place(x) => {
                for k in (0..POINTS).filter(|&k| plan.is_first_at_its_cell(k)) {
                    self.set(x, plan.point(k), p[k].sin());
                }
            }
            Step::Map(x, y) => {
                for cell in self.cells(x) {
                    let value =
                        self.at(x, &cell).cos().plus(&self.at(y, &cell).times(weight(&cell)));
                    self.set(x, cell, value);
                }
            }
            Step::Spread(x, y, shift) => {
                for mut cell in self.cells(y) {
                    let (term, last) = (self.at(y, &cell).sin(), cell.len() - 1);
                    cell[last] = (cell[last] + shift).min(plan.extent()[last] - 1);
                    self.add(x, cell, &term);
                }
            }
            Step::Mirror(x, y) => {
                self.cells(y)
                    .into_iter()
                    .for_each(|at| self.set(x, at.clone(), self.at(y, &at).cos()));
            }
            Step::Stripe(x) => {
                let all = positions(&plan.extent()).into_iter();
                for cell in all.filter(|cell| cell.iter().sum::<usize>() % 7 == 3) {
                    self.set(x, cell.clone(), self.at(x, &cell).plus(&p[0]).sin());
                }
            }
            Step::Prune(x) => {
                let mut cells = self.cells(x);
                cells.retain(|cell| self.at(x, cell).0 > 0.45);
                cells.iter().for_each(|cell| self.deactivate(x, cell));
            }
            Step::Test(x) => {
                for (k, own) in p.iter().enumerate() {
                    self.parameters[k] =
                        own.times(if self.is_active(x, &plan.point(k)) { 1.1 } else { 0.9 });
                }
            }
            Step::Seed(x) => {
                let cells = (0..POINTS).map(|k| plan.point(k));
                let cells: Vec<_> = cells.filter(|cell| !self.is_active(x, cell)).collect();
                cells.into_iter().for_each(|cell| self.set(x, cell, Dual::constant(1.0)));
            }
            Step::Set(x, k) => self.set(x, plan.point(k), Dual::constant(0.25)),
            Step::Activate(x, k) => self.add(x, plan.point(k), &Dual::default()),
            Step::Deactivate(x, k) => self.deactivate(x, &plan.point(k)),
            Step::Clear(x) => self.cells(x).iter().for_each(|cell| self.deactivate(x, cell)),
            Step::Copy(x, y) => {
                self.values[x].clear();
                self.cells(y)
                    .into_iter()
                    .for_each(|cell| self.set(x, cell.clone(), self.at(y, &cell)));
            }
            Step::Append => chosen.for_each(|k| self.lists[k % LISTS].push(p[k].sin())),
            Step::MapLists => {
                self.lists.iter_mut().flatten().for_each(|x| *x = x.cos().plus(&p[1]))
            }
            Step::EmptyList(list) => self.lists[list].clear(),
            Step::Poke(list, at) => {
                let list = &mut self.lists[list];
                list.resize(list.len().max(at + 1), Dual::default());
                list[at] = p[2].clone();
            }
        }
    }

    pub fn loss(&self) -> Dual {
        let of_field =
            |x| self.cells(x).into_iter().map(move |at| self.at(x, &at).cos().times(weight(&at)));
        let listed = self.lists.iter().flatten().map(Dual::cos);
        let terms = (0..FIELDS)
            .flat_map(of_field)
            .chain(listed)
            .chain(self.parameters.iter().map(Dual::sin));
        terms.fold(Dual::default(), |sum, term| sum.plus(&term))
    }
}
