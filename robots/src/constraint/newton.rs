//! Finds the acceleration by Newton's method, with a line search. None of this is differentiated.
//!
//! The cost is quadratic while no constraint changes its zone, unless a contact slides in an elliptic cone. So
//! a full step that changes no zone ends at the minimum, and from the last step's solution one step mostly does.

use std::ops::Range;

use costate::{Owner, prelude::*};

use super::{
    contacts::WorldContacts,
    hessian::{self, Hessian, add_term},
    law::{Law, Response},
    pairs::Class,
    records::{Record, Records},
};
use crate::{
    batch::{Output, OutputBuilder, Rows, Stored, World},
    dynamics::Dynamics,
    forward::Equations,
    packed::{Packed, packed_len},
    spatial::is_zero,
    symmetric::{Factors, add_scaled, dot},
};

const MAX_ITERATIONS: i32 = 200;
/// The iterations that light trees get once the world as a whole has converged.
const EXTRA_ITERATIONS: i32 = 8;
const MAX_SEARCH_STEPS: i32 = 30;
/// The line search ends when the slope of the cost is this share of its first.
const SEARCH_TOLERANCE: f64 = 0.02;

/// The Hessian at the solution, and the zones of the rows in which it was taken.
pub struct Linearisation<V> {
    /// `None` if they are packed, in the first rows of the field.
    factors: Option<Factors<V>>,
    pub zones: Vec<V>,
}

pub struct Solver<T> {
    find_contacts: Kernel<Expr<T>>,
    minimise: Kernel<([Field<T>; 2], Expr<bool>)>,
    pub linearisation: Output<T, Linearisation<Stored<T>>>,
    /// The vector on which packed factors work.
    scratch: Field<T>,
}

impl<T: Real> Solver<T> {
    pub fn new(owner: &mut Owner, equations: &Equations<T>) -> Result<Self> {
        let (batch, contacts) = (equations.batch, &equations.contacts);
        let records = Records::new(owner, contacts, batch)?;
        let find_contacts = owner.rt.kernel("robot: find contacts", |reach: Expr<T>| {
            batch.for_each(|world| equations.contacts_of(world, reach).detect());
            batch.for_each(|world| {
                records.fill(contacts, equations.contacts_of(world, reach), world)
            });
        })?;
        let dofs = equations.model.dofs.len();
        let is_packed = !hessian::can_unroll(&equations.dynamics.layout, &contacts.tables.classes);
        let scratch = batch.field(owner, "Newton step", if is_packed { dofs } else { 0 })?;
        let output = OutputBuilder::new(if is_packed { packed_len(dofs) } else { 0 });
        let minimise = owner.rt.kernel(
            "robot: solve",
            |[qacc, stored]: [Field<T>; 2], is_exact: Expr<bool>| {
                batch.for_each(|world| {
                    let problem = Problem {
                        equations,
                        records: &records,
                        contacts: equations.contacts_of(world, Expr::zero()),
                        dynamics: equations.dynamics_of(world),
                        world,
                        trees: equations.model.trees(),
                        is_packed,
                        rows: [stored, scratch].map(|field| world.rows(field)),
                    };
                    let warmstart = equations.inputs.qacc_warmstart;
                    let solution = problem.minimise(&world.read(warmstart, dofs), |at| {
                        output.write(world.rows(stored), |writer| Linearisation {
                            factors: at.factors.as_ref().map(|all| all.map(|x| writer.store(x))),
                            zones: at.zones.iter().map(|&zone| writer.store(zone)).collect(),
                        });
                    });
                    world.rows(qacc).write(&solution);
                    when(is_exact, || world.write(warmstart, &solution));
                });
            },
        )?;
        let linearisation = output.finish(owner, batch, "factors of the Hessian")?;
        Ok(Self { find_contacts, minimise, linearisation, scratch })
    }

    /// Sets `qacc` to the solution for contacts that act from `reach` beyond their margin. If that is zero, the
    /// next solve starts from it.
    pub fn solve(&self, rt: &Runtime, qacc: Field<T>, reach: f64) -> Result<()> {
        rt.detached(|| {
            self.find_contacts.launch(reach)?;
            self.minimise.launch(([qacc, self.linearisation.field], reach == 0.0))
        })
    }

    /// In a kernel: `H⁻¹ right`, for the Hessian at the last solution.
    pub fn divide(&self, world: World, right: &[Expr<T>]) -> Vec<Expr<T>> {
        let Output { field, layout, .. } = &self.linearisation;
        let rows = [*field, self.scratch].map(|field| world.rows(field));
        hessian::solve(layout.factors.as_ref().map(|all| all.map(|x| rows[0].load(x))), rows, right)
    }
}

struct Problem<'a, T: Real> {
    equations: &'a Equations<T>,
    records: &'a Records<T>,
    contacts: WorldContacts<'a, T>,
    dynamics: Dynamics<Expr<T>>,
    world: World,
    trees: Vec<Range<usize>>,
    is_packed: bool,
    /// Those of the linearisation, and of the scratch vector.
    rows: [Rows<T>; 2],
}

/// The cost near an iterate, to first order.
struct Slope<T> {
    gradient: Vec<Expr<T>>,
    /// For each tree, the size of the cost's terms that act on it, against which its gain is small or not.
    scales: Vec<Expr<T>>,
}

impl<T: Real> Slope<T> {
    fn add(
        &mut self,
        trees: &[Range<usize>],
        force: &[Expr<T>],
        error: &[Expr<T>],
        jacobian: &[Vec<Expr<T>>],
    ) {
        for (scale, dofs) in self.scales.iter_mut().zip(trees) {
            let entries = jacobian.iter().flat_map(|row| &row[dofs.clone()]);
            let acts = entries.fold(Expr::from(trees.len() == 1), |any, entry| any | entry.ne(0.0));
            *scale -= select::<T>(acts, dot(force, error), 0.0);
        }
        force
            .iter()
            .zip(jacobian)
            .for_each(|(&part, row)| add_scaled(&mut self.gradient, -part, row));
    }
}

/// The cost's slope and curvature at a point of the line search.
#[derive(Clone, Copy)]
struct Probe<T: Real> {
    slope: Var<T>,
    curvature: Var<T>,
    /// Whether the cost is one quadratic from the iterate to this point.
    is_quadratic: Var<bool>,
}

impl<T: Real> Probe<T> {
    fn add(self, law: &Law<Expr<T>>, error: &[Expr<T>], change: &[Expr<T>], step: Expr<T>) {
        let mut moved = error.to_vec();
        add_scaled(&mut moved, step, change);
        let zone = law.zone(&moved);
        let Response { force, stiffness } = law.respond(zone, &moved);
        self.slope.add(-dot(&force, change));
        self.curvature.add(dot(&stiffness.times(change), change));
        let is_quadratic = zone.eq(law.zone(error)) & !law.is_curved(zone);
        self.is_quadratic.set(self.is_quadratic.get() & is_quadratic);
    }
}

impl<T: Real> Problem<'_, T> {
    fn minimise(&self, guess: &[Expr<T>], keep: impl Fn(&Linearisation<Expr<T>>)) -> Vec<Expr<T>> {
        // A world that has blown up and been reset must not start from its old solution.
        let guess = guess.iter().copied();
        let iterate = Vec::from_iter(guess.map(|x| var::<T>(select::<T>(x.abs().lt(1e8), x, 0.0))));
        let (was_close, has_converged) = (var::<bool>(false), var::<bool>(false));
        let extra_iterations = var::<i32>(0);
        repeat(MAX_ITERATIONS, |_| {
            let qacc = Vec::from_iter(iterate.iter().map(|entry| entry.get()));
            let (slope, hessian, zones) = self.expand(&qacc);
            let here = Linearisation { factors: hessian.factor(), zones };
            let uphill = hessian::solve(here.factors.clone(), self.rows, &slope.gradient);
            let direction = Vec::from_iter(uphill.iter().map(|&x| -x));
            keep(&here);

            let gain = -dot(&slope.gradient, &direction);
            let (step, is_exact) = self.search(&qacc, &direction, gain);
            iterate.iter().zip(&direction).for_each(|(entry, &change)| entry.add(step * change));
            // Convergence is quadratic, so one more step after a gain this small ends at the rounding error.
            // A gain that is not a number counts as small: the state is lost, and the result shows it.
            let is_small = |gain: Expr<T>, scale: Expr<T>| !gain.gt(scale * T::epsilon());
            let is_close = self.trees.iter().zip(&slope.scales).map(|(dofs, &scale)| {
                is_small(-dot(&slope.gradient[dofs.clone()], &direction[dofs.clone()]), scale)
            });
            let is_close = is_close.fold(Expr::from(true), |all, is_close| all & is_close);
            // The rounding of a heavy tree can keep the line search from ever settling a light one.
            extra_iterations.add(is_small(gain, slope.scales.iter().copied().sum()).cast::<i32>());
            let is_settled =
                (is_close & was_close.get()) | extra_iterations.get().gt(EXTRA_ITERATIONS);
            has_converged.set(is_exact | is_settled);
            was_close.set(is_close);
            when(has_converged.get(), break_loop);
        });
        let message =
            "the constraints of world {} did not converge; make them softer, or use `f64`";
        assert(has_converged.get(), message, self.world.number);
        iterate.iter().map(|entry| entry.get()).collect()
    }

    fn classes(&self) -> impl Iterator<Item = (usize, &Class)> {
        let contacts = &self.equations.contacts;
        contacts.tables.classes.iter().enumerate().filter(|&(k, _)| contacts.capacity(k) > 0)
    }

    fn jacobian(&self, class: &Class, record: &Record<T>) -> Vec<Vec<Expr<T>>> {
        let Equations { model, contacts, .. } = self.equations;
        record.jacobian((model, contacts, class), self.contacts, &self.dynamics.spatial_axes())
    }

    /// Also gives the zone of each row, and stores the error and the zone of each contact.
    fn expand(&self, qacc: &[Expr<T>]) -> (Slope<T>, Hessian<T>, Vec<Expr<T>>) {
        let Dynamics { inertia, force, rows, .. } = &self.dynamics;
        let size = |k: usize| {
            let inertia = inertia.at(k, k);
            force[k].squared() / inertia + inertia * qacc[k].squared()
        };
        let gradient = self.dynamics.unbalanced_force(qacc);
        let scales = self.trees.iter().map(|dofs| dofs.clone().map(size).sum()).collect();
        let (mut slope, mut matrix, mut zones) =
            (Slope { gradient, scales }, inertia.clone(), vec![]);
        for row in rows {
            let (error, jacobian) = ([row.error(qacc)], std::slice::from_ref(&row.jacobian));
            let zone = row.law.zone(&error);
            let Response { force, stiffness } = row.law.respond(zone, &error);
            slope.add(&self.trees, &force, &error, jacobian);
            add_term(&mut matrix, &stiffness, jacobian);
            zones.push(zone.cast());
        }
        let packed = self.is_packed.then_some(Packed { entries: self.rows[0], size: qacc.len() });
        let mut hessian = Hessian::new(matrix, packed);
        for class in self.classes() {
            slope = self.add_contacts(class, qacc, slope, &mut hessian);
        }
        (slope, hessian, zones)
    }

    fn add_contacts(
        &self,
        (number, class): (usize, &Class),
        qacc: &[Expr<T>],
        before: Slope<T>,
        hessian: &mut Hessian<T>,
    ) -> Slope<T> {
        let carry = |values: &[Expr<T>]| Vec::from_iter(values.iter().map(|&x| var::<T>(x)));
        let get = |vars: &[Var<T>]| vars.iter().map(|entry| entry.get()).collect();
        let (gradient, scales) = (carry(&before.gradient), carry(&before.scales));
        let sum = || Slope { gradient: get(&gradient), scales: get(&scales) };
        hessian.add_contacts(class, |add_term| {
            self.records.for_each((number, class), self.contacts, self.world, |record| {
                let (contact, jacobian) = (&record.contact, self.jacobian(class, record));
                let errors = jacobian.iter().zip(&contact.reference);
                let error =
                    Vec::from_iter(errors.map(|(row, &reference)| dot(row, qacc) - reference));
                let zone = contact.law.zone(&error);
                record.error.write(&error);
                self.world.rows(self.equations.contacts.touching).set(record.zone_row, zone);

                let (Response { force, stiffness }, mut sum) =
                    (contact.law.respond(zone, &error), sum());
                sum.add(&self.trees, &force, &error, &jacobian);
                add_term(&stiffness, &jacobian);
                gradient.iter().zip(sum.gradient).for_each(|(entry, value)| entry.set(value));
                scales.iter().zip(sum.scales).for_each(|(entry, value)| entry.set(value));
            });
        });
        sum()
    }

    /// The step that minimises the cost along `direction`, and whether it ends at the solution.
    fn search(
        &self,
        qacc: &[Expr<T>],
        direction: &[Expr<T>],
        gain: Expr<T>,
    ) -> (Expr<T>, Expr<bool>) {
        for class in self.classes() {
            self.records.for_each(class, self.contacts, self.world, |record| {
                let jacobian = self.jacobian(class.1, record);
                record
                    .change
                    .write(&Vec::from_iter(jacobian.iter().map(|row| dot(row, direction))));
            });
        }
        let Dynamics { inertia, rows, .. } = &self.dynamics;
        let smooth_slope = dot(&self.dynamics.unbalanced_force(qacc), direction);
        let smooth_curvature = dot(&inertia.times(direction), direction);
        let rows =
            rows.iter().map(|row| (&row.law, row.error(qacc), dot(&row.jacobian, direction)));
        let rows = Vec::from_iter(rows.filter(|&(_, _, change)| !is_zero(change)));

        // The slope grows with the step. It is negative at `low`, and positive at `high` unless that is zero.
        let (step, low, high) = (var::<T>(1.0), var::<T>(0.0), var::<T>(0.0));
        let is_exact = var::<bool>(false);
        repeat(MAX_SEARCH_STEPS, |trial| {
            let here = step.get();
            let probe = Probe {
                slope: var(smooth_slope + here * smooth_curvature),
                curvature: var(smooth_curvature),
                is_quadratic: var(trial.eq(0)),
            };
            for &(law, error, change) in &rows {
                probe.add(law, &[error], &[change], here);
            }
            for class in self.classes() {
                self.records.for_each(class, self.contacts, self.world, |record| {
                    let [error, change] =
                        [record.error, record.change].map(|r| r.read(class.1.dimension));
                    probe.add(&record.contact.law, &error, &change, here);
                });
            }
            let slope = probe.slope.get();
            is_exact.set(probe.is_quadratic.get());
            when(is_exact.get() | !slope.abs().gt(SEARCH_TOLERANCE * gain), break_loop);

            low.set(select::<T>(slope.lt(0.0), here, low.get()));
            high.set(select::<T>(slope.lt(0.0), high.get(), here));
            let (low, high, newton) = (low.get(), high.get(), here - slope / probe.curvature.get());
            let is_inside = newton.gt(low) & (newton.lt(high) | high.eq(0.0));
            step.set(select::<T>(is_inside, newton, 0.5 * (low + high.max(low))));
        });
        (step.get(), is_exact.get())
    }
}
