//! Finds the contacts of each world, and gives their constraints.
//!
//! Detection visits all pairs, and lists those that touch. It is never differentiated. Everything else visits only
//! that list, and works out the geometry of each pair again. Each list has room for all of its group's pairs.

use std::cell::Cell;

use costate::{Owner, prelude::*};

use super::{
    law::{Kind, Law, SLACK},
    pairs::{Column, FRICTION_OF_GEOM, Group, PairTables, Side},
    softness::{Spring, weight},
};
use crate::{
    Model,
    batch::{Batch, Rows, World},
    collision::{Hulls, Solid, Touch, are_apart, bounding_radius, touches, used_axes},
    inertia::InverseWeights,
    model::{Cone, FrictionMix, Shape},
    motion::Motion,
    parameters::{Parameter, Parameters},
    spatial::{Matrix3, Pose, Spatial, Vector3},
};

/// The rows of a geom: its position, the columns of its rotation, and its body's inverse weight.
const GEOM_ROWS: usize = 13;
/// The rows of a link: the origin of its tree, and its velocity about that.
const LINK_ROWS: usize = 9;
/// MuJoCo raises coefficients of friction to this.
const LEAST_FRICTION: f64 = 1e-5;
/// A smoothed contact acts as if it were deeper by this share of its reach, so that it presses on a body at rest.
const SMOOTHED_DEPTH: f64 = 0.01;

pub struct Contacts<T: Real> {
    pub(super) tables: PairTables<T>,
    hulls: Hulls<T>,
    /// For each group: where its list starts, and how many contacts a pair can have.
    lists: Vec<(usize, usize)>,
    /// For each group, the number of pairs that touch; then for each of those, its number and its contacts' zones.
    pub(super) touching: Field<i32>,
}

/// The contacts of one world, at the state whose geoms and links are in `rows`.
#[derive(Clone, Copy)]
pub struct WorldContacts<'a, T: Real> {
    contacts: &'a Contacts<T>,
    parameters: Parameters<'a, T>,
    world: World,
    rows: Rows<T>,
    /// How far beyond their margin smoothed contacts act.
    reach: Option<Expr<T>>,
}

/// A contact's place, and its constraint in the frame of the contact: along the three axes, then about them.
pub struct Contact<T> {
    pub point: Vector3<T>,
    /// The normal and two tangents, as rows.
    pub frame: Matrix3<T>,
    pub law: Law<Expr<T>>,
    pub reference: Vec<Expr<T>>,
}

/// A pair that touches.
pub struct TouchingPair<'a, T: Real> {
    world: WorldContacts<'a, T>,
    pub(super) group: &'a Group,
    pub(super) number: Expr<i32>,
    /// Where in `touching` the zones of its contacts start.
    pub(super) first_zone: Expr<i32>,
    pub(super) touches: Vec<Touch<T>>,
}

impl<T: Real> Contacts<T> {
    pub fn new(owner: &mut Owner, model: &Model, batch: Batch) -> Result<Self> {
        let (tables, hulls) = (PairTables::new(owner, model)?, Hulls::new(owner, model)?);
        let (mut lists, mut rows) = (Vec::new(), 0);
        for group in &tables.groups {
            let most = most_contacts(&owner.rt, group, &hulls)?;
            lists.push((rows, most));
            rows += if most == 0 { 0 } else { 1 + group.pairs * (1 + most) };
        }
        let touching = batch.field(owner, "pairs that touch", rows)?;
        Ok(Self { tables, hulls, lists, touching })
    }

    /// The most contacts that a world can have in a class.
    pub(super) fn capacity(&self, class: usize) -> usize {
        let groups = self.tables.groups.iter().zip(&self.lists);
        groups.filter(|(group, _)| group.class == class).map(|(g, list)| g.pairs * list.1).sum()
    }

    /// How many rows [`store`](Self::store) fills.
    pub fn rows(&self) -> usize {
        self.tables.links.len() * LINK_ROWS + self.tables.geoms.len() * GEOM_ROWS
    }

    /// Stores the links and the geoms where loops over pairs can look them up.
    pub fn store(&self, motion: &Motion<T>, weights: &InverseWeights<Expr<T>>, mut rows: Rows<T>) {
        let Motion { model, kinematics, .. } = motion;
        for body in self.link_bodies(model) {
            rows.write(&kinematics.frames[body].origin.entries());
            rows.skip(3).write(&motion.velocities[body].entries());
            rows = rows.skip(LINK_ROWS);
        }
        for geom in self.tables.geoms.iter().map(|&geom| &model.geoms[geom]) {
            let pose = kinematics.pose(geom.body, &geom.placement);
            rows.write(&pose.position.entries());
            // A tape need not copy a field that is written throughout, so unused axes get zeros.
            for axis in 0..3 {
                let is_used = used_axes(geom.shape).contains(&axis);
                let column = if is_used { pose.rotation.column(axis) } else { Vector::zero() };
                rows.skip(3 + 3 * axis).write(&column.entries());
            }
            rows.set(GEOM_ROWS - 1, weights.bodies[geom.body][0]);
            rows = rows.skip(GEOM_ROWS);
        }
    }

    /// The first body of each link.
    pub fn link_bodies(&self, model: &Model) -> Vec<usize> {
        let body = |dof: usize| model.joints[model.dofs[dof].joint].body;
        self.tables.links.iter().map(|link| link.map_or(0, body)).collect()
    }

    pub fn of_world<'a>(
        &'a self,
        parameters: Parameters<'a, T>,
        world: World,
        stored: Field<T>,
        reach: Option<Expr<T>>,
    ) -> WorldContacts<'a, T> {
        WorldContacts { contacts: self, parameters, world, rows: world.rows(stored), reach }
    }
}

/// Records a group's collider in a kernel that never runs, to count its results.
fn most_contacts<T: Real>(rt: &Runtime, group: &Group, hulls: &Hulls<T>) -> Result<usize> {
    let count = Cell::new(0);
    rt.kernel("count contacts", |any: Expr<T>| {
        let (size, rotation) = (Vector::splat(any), Matrix::from_fn(|_, _| any));
        let pose = Pose { position: size, rotation };
        let solid =
            |side: &Side| Solid { shape: side.shape, pose, size, mesh: Expr::zero(), hulls };
        let [a, b] = group.sides.each_ref().map(solid);
        count.set(touches(&a, &b).map_or(0, |touches| touches.len()));
    })?;
    Ok(count.get())
}

impl<'a, T: Real> WorldContacts<'a, T> {
    /// Fills the lists of the pairs that touch.
    pub fn detect(self) {
        for (group, &(start, most)) in self.contacts.tables.groups.iter().zip(&self.contacts.lists)
        {
            let (list, count) =
                (self.world.rows(self.contacts.touching).skip(start), var::<i32>(0));
            repeat(group.pairs, |pair| {
                let range = self.range(group, pair);
                when(self.bounds_meet(group, pair, range), || {
                    let [a, b] = group.sides.each_ref().map(|side| self.solid(side, pair));
                    let Some(touches) = touches(&a, &b) else {
                        return self.require_apart(group, pair, [&a, &b]);
                    };
                    let is_near = |touch: &Touch<T>| touch.exists & touch.distance.lt(range);
                    when(touches.iter().map(is_near).fold(false.into(), |a, b| a | b), || {
                        list.set(1 + count.get() * (1 + most), pair);
                        count.add(1);
                    });
                });
            });
            if most > 0 {
                list.set(0, count.get());
            }
        }
    }

    fn require_apart(self, group: &Group, pair: Expr<i32>, [a, b]: [&Solid<T>; 2]) {
        let tables = &self.contacts.tables;
        let [first, second] = group.sides.each_ref().map(|side| tables.integer(side.line, pair));
        let [kind, other_kind] = [a, b].map(|solid| match solid.shape {
            Shape::Mesh(_) => "mesh".into(),
            shape => format!("{shape:?}").to_lowercase(),
        });
        let message = format!(
            "in world {{}}, the {kind} of line {{}} and the {other_kind} of line {{}} may touch, but \
             contact between such geoms is not supported; exclude the pair, or change a shape"
        );
        let are_apart = are_apart(a, b, tables.real(group.margin, pair));
        assert(are_apart, &message, (self.world.number, first, second));
    }

    /// Runs `body` for each pair that [`detect`](Self::detect) has listed.
    pub fn for_each_pair(self, body: impl Fn(&TouchingPair<'a, T>)) {
        let groups = self.contacts.tables.groups.iter().zip(&self.contacts.lists);
        for (group, &(start, most)) in groups.filter(|(_, list)| list.1 > 0) {
            let touching = self.world.rows(self.contacts.touching);
            // The bound tells the compiler that the sums in this loop are short.
            repeat(touching.at(start).min(group.pairs), |k| {
                let entry = k * (1 + most) + (start + 1);
                let number = touching.at(entry);
                let [a, b] = group.sides.each_ref().map(|side| self.solid(side, number));
                let touches = touches(&a, &b).unwrap_or_default();
                body(&TouchingPair { world: self, group, number, first_zone: entry + 1, touches });
            });
        }
    }

    /// The distance below which a pair has a contact.
    fn range(self, group: &Group, pair: Expr<i32>) -> Expr<T> {
        self.contacts.tables.real(group.margin, pair) + self.reach.unwrap_or(Expr::zero())
    }

    fn bounds_meet(self, group: &Group, pair: Expr<i32>, range: Expr<T>) -> Expr<bool> {
        let [a, b] = group.sides.each_ref().map(|side| self.solid(side, pair));
        let radius = |side: &Side, solid: &Solid<T>| match side.shape {
            Shape::Plane | Shape::Mesh(_) => self.contacts.tables.real(side.radius, pair),
            _ if self.parameters.varying(Parameter::GeomSize, 0, 0).is_none() => {
                self.contacts.tables.real(side.radius, pair)
            }
            shape => bounding_radius(self.parameters.model, shape, solid.size),
        };
        let most = radius(&group.sides[0], &a) + radius(&group.sides[1], &b) + range;
        let offset = b.pose.position - a.pose.position;
        match a.shape {
            Shape::Plane => offset.dot(a.pose.rotation.column(2)).le(most),
            _ => offset.norm_squared().le(most.squared()),
        }
    }

    fn geom_rows(self, side: &Side, pair: Expr<i32>) -> Rows<T> {
        let tables = &self.contacts.tables;
        self.rows
            .skip(tables.integer(side.place, pair) * GEOM_ROWS + tables.links.len() * LINK_ROWS)
    }

    fn solid(self, side: &Side, pair: Expr<i32>) -> Solid<'a, T> {
        let (Contacts { tables, hulls, .. }, rows) = (self.contacts, self.geom_rows(side, pair));
        let rotation = Matrix::from_fn(|row, axis| match used_axes(side.shape).contains(&axis) {
            true => rows.at(3 + 3 * axis + row),
            false => Expr::zero(),
        });
        let size = Vector::from_fn(|k| {
            let geom = tables.integer(side.geom, pair);
            let varying = self.parameters.varying(Parameter::GeomSize, geom, k);
            varying.unwrap_or_else(|| tables.real(side.size[k], pair))
        });
        let pose = Pose { position: Vector::from_fn(|k| rows.at(k)), rotation };
        Solid { shape: side.shape, pose, size, mesh: tables.integer(side.mesh, pair), hulls }
    }

    /// The origin of a link's tree.
    pub(super) fn origin(self, link: impl Into<Expr<i32>>) -> Vector3<T> {
        let rows = self.rows.skip(link.into() * LINK_ROWS);
        Vector::from_fn(|k| rows.at(k))
    }

    pub(super) fn kind(self, dimension: usize) -> Kind {
        let options = &self.parameters.model.options;
        match (dimension, options.cone) {
            (1, _) => Kind::Unilateral,
            (_, Cone::Pyramidal) => Kind::Pyramid,
            (_, Cone::Elliptic) => Kind::Ellipse { impratio: options.impratio },
        }
    }
}

impl<T: Real> TouchingPair<'_, T> {
    fn real(&self, column: Column<f64>) -> Expr<T> {
        self.world.contacts.tables.real(column, self.number)
    }

    /// The numbers of the two geoms in the model.
    pub fn geoms(&self) -> [Expr<i32>; 2] {
        let tables = &self.world.contacts.tables;
        self.group.sides.each_ref().map(|side| tables.integer(side.geom, self.number))
    }

    /// The links of the two geoms, but for one that is the world in all of the group's pairs.
    pub fn moving_links(&self) -> impl Iterator<Item = (Expr<i32>, f64)> {
        let tables = &self.world.contacts.tables;
        let signed = self.group.sides.iter().zip([-1.0, 1.0]);
        signed
            .filter(|(side, _)| !matches!(side.link, Column::Shared(0)))
            .map(|(side, sign)| (tables.integer(side.link, self.number), sign))
    }

    pub(super) fn is_near(&self, touch: &Touch<T>) -> Expr<bool> {
        touch.exists & touch.distance.lt(self.world.range(self.group, self.number))
    }

    /// The motion of the second geom against the first, in the frame of a contact.
    fn relative(&self, touch: &Touch<T>, motion: impl Fn(Expr<i32>) -> Spatial<T>) -> [Expr<T>; 6] {
        let relative = self.moving_links().fold(Spatial::zero(), |sum, (link, sign)| {
            sum + motion(link).motion_about(touch.point - self.world.origin(link)) * sign.into()
        });
        let (linear, angular) = (touch.frame * relative.linear, touch.frame * relative.angular);
        std::array::from_fn(|k| if k < 3 { linear[k] } else { angular[k - 3] })
    }

    fn friction(&self, k: usize) -> Expr<T> {
        let WorldContacts { contacts, parameters, .. } = self.world;
        let [a, b] = self.group.sides.each_ref().map(|side| {
            let geom = contacts.tables.integer(side.friction_of, self.number);
            let varying = parameters.varying(Parameter::GeomFriction, geom, FRICTION_OF_GEOM[k]);
            varying
                .filter(|_| self.group.mix.is_some())
                .unwrap_or_else(|| self.real(side.friction[k]))
        });
        let least = |value: Expr<T>, least: f64| value.clamp(least, f64::INFINITY);
        match self.group.mix {
            None => least(a, LEAST_FRICTION),
            Some(FrictionMix::Max) => least(a.max(b), LEAST_FRICTION),
            Some(FrictionMix::Min) => least(a.min(b), LEAST_FRICTION),
            Some(FrictionMix::Geometric) => least(a * b, LEAST_FRICTION.powi(2)).sqrt(),
        }
    }

    pub(super) fn contact(&self, touch: &Touch<T>) -> Contact<T> {
        let (world, group) = (self.world, self.group);
        let dimension = world.contacts.tables.classes[group.class].dimension;
        let spring = Spring::from_array(group.spring.map(|column| self.real(column)));
        let mut position = touch.distance - self.real(group.margin);
        let mut fade = Expr::from(1.0);
        if let Some(reach) = world.reach {
            let gap = position.clamp(0.0, f64::INFINITY);
            fade -= gap / reach.clamp(T::min_positive_value(), f64::INFINITY);
            position -= gap + SMOOTHED_DEPTH * reach * fade;
        }
        let impedance = spring.impedance(-position) * fade.squared();

        let coefficients = Vec::from_iter((1..dimension).map(|k| self.friction(k - 1)));
        let weights = group.sides.iter().map(|side| world.geom_rows(side, self.number));
        let mut inverse_weight: Expr<T> = weights.map(|rows| rows.at(GEOM_ROWS - 1)).sum();
        let (kind, mut slip_damping) = (world.kind(dimension), self.real(group.slip_damping));
        if kind == Kind::Pyramid {
            let (square, options) = (coefficients[0].squared(), &world.parameters.model.options);
            inverse_weight *= square * (1.0 + square) * (2.0 / options.impratio);
            slip_damping = spring.damping;
        }

        let speeds = self.relative(touch, |link| {
            Spatial::from_fn(|k| world.rows.at(link * LINK_ROWS + (3 + k)))
        });
        let mut reference = vec![spring.reference(impedance, position, speeds[0])];
        reference.extend(speeds[1..dimension].iter().map(|&speed| -slip_damping * speed));
        let law = Law { kind, weight: weight(impedance, inverse_weight), coefficients };
        Contact { point: touch.point, frame: touch.frame, law, reference }
    }

    /// Runs `body` for each contact that the solver has left with a force. It gets the contact, and the
    /// force and the torque on the second geom, about the contact's point.
    ///
    /// `acceleration` gives what `qacc` adds to the acceleration of a link.
    pub fn for_each_force(
        &self,
        acceleration: impl Fn(Expr<i32>) -> Spatial<T>,
        body: impl Fn(&Contact<T>, Spatial<T>),
    ) {
        let zones = self.world.world.rows(self.world.contacts.touching).skip(self.first_zone);
        for (k, touch) in self.touches.iter().enumerate() {
            let zone = zones.at(k);
            when(zone.ne(SLACK), || {
                let (contact, rates) = (self.contact(touch), self.relative(touch, &acceleration));
                let error =
                    Vec::from_iter(contact.reference.iter().zip(rates).map(|(&r, a)| a - r));
                let mut force = contact.law.respond(zone, &error).force;
                force.resize(6, Expr::zero());
                let [linear, angular] = [0, 3]
                    .map(|first| touch.frame.transpose() * Vector::from_fn(|k| force[first + k]));
                body(&contact, Spatial { angular, linear });
            });
        }
    }
}

impl<T: Real> Contact<T> {
    /// The spatial force of a unit in each direction of the constraint, about `origin`.
    pub(super) fn directions(&self, origin: Vector3<T>) -> Vec<Spatial<T>> {
        let direction = |k: usize| match k {
            0..3 => Spatial::force_at(self.frame.row(k), self.point - origin),
            _ => Spatial { angular: self.frame.row(k - 3), linear: Vector::zero() },
        };
        (0..self.reference.len()).map(direction).collect()
    }
}
