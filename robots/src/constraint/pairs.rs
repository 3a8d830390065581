//! Tables of the pairs of geoms that may touch.
//!
//! Pairs with the same shapes and the same dimension of contact form a *group*, which one loop serves. So the
//! size of a kernel does not grow with the number of pairs. A *link* is a set of bodies with no joint
//! between them; the first link is the world.

use std::collections::{BTreeMap, BTreeSet};

use costate::{Owner, prelude::*};

use super::softness::Spring;
use crate::{
    Model,
    collision::bounding_radius,
    model::{FrictionMix, Geom, Pair, PairFriction, Shape, Softness},
    table::table,
};

/// A number for each pair. One that all pairs share is a constant of the kernel.
#[derive(Clone, Copy, Debug)]
pub enum Column<V> {
    Shared(V),
    StartsAt(usize),
}

/// The columns of all groups, end to end.
#[derive(Default)]
struct Columns<V>(Vec<V>);

impl<V: Copy + PartialEq> Columns<V> {
    fn add(&mut self, values: impl Iterator<Item = V>) -> Column<V> {
        let start = self.0.len();
        self.0.extend(values);
        let first = self.0[start];
        if self.0[start..].iter().any(|&value| value != first) {
            return Column::StartsAt(start);
        }
        self.0.truncate(start);
        Column::Shared(first)
    }
}

/// The first or the second geoms of a group's pairs.
pub struct Side {
    /// The number of a mesh is in `mesh`, and not here.
    pub shape: Shape,
    pub geom: Column<i32>,
    /// That of the geom in its file.
    pub line: Column<i32>,
    /// The place in [`PairTables::geoms`].
    pub place: Column<i32>,
    pub link: Column<i32>,
    pub mesh: Column<i32>,
    pub size: [Column<f64>; 3],
    pub radius: Column<f64>,
    /// The geom whose friction counts for this side.
    pub friction_of: Column<i32>,
    /// Its five coefficients in the model.
    pub friction: [Column<f64>; 5],
}

pub struct Group {
    pub pairs: usize,
    pub sides: [Side; 2],
    /// `None` if the pairs have their own friction.
    pub mix: Option<FrictionMix>,
    pub margin: Column<f64>,
    pub spring: [Column<f64>; 7],
    /// The damping of the tangential directions of an elliptic cone.
    pub slip_damping: Column<f64>,
    pub class: usize,
    /// The number of its first pair within its class.
    pub first_pair: usize,
}

/// All pairs whose contacts have one dimension.
pub struct Class {
    pub dimension: usize,
    /// For each side, a bit for each degree of freedom that moves only that side, in words of 32.
    pub moved_by: [Vec<Column<i32>>; 2],
    /// The pairs of degrees of freedom that some contact couples, the greater first.
    pub couplings: BTreeSet<(usize, usize)>,
}

pub struct PairTables<T> {
    /// The geoms that are in some pair.
    pub geoms: Vec<usize>,
    /// The last degree of freedom of each link that has such a geom.
    pub links: Vec<Option<usize>>,
    pub groups: Vec<Group>,
    pub classes: Vec<Class>,
    integers: Field<i32>,
    reals: Field<T>,
}

impl<T: Real> PairTables<T> {
    pub fn new(owner: &mut Owner, model: &Model) -> Result<Self> {
        let geoms = BTreeSet::from_iter(model.pairs.iter().flat_map(|pair| pair.geoms));
        let links = geoms.iter().map(|&geom| model.bodies[model.geoms[geom].body].last_dof);
        let links = Vec::from_iter(BTreeSet::from_iter(links.chain([None])));
        let (geoms, integers, reals) = (Vec::from_iter(geoms), <_>::default(), <_>::default());
        let mut builder = TableBuilder { model, geoms, links, integers, reals };

        let mut sorted = BTreeMap::<_, BTreeMap<_, Vec<&Pair>>>::new();
        for pair in &model.pairs {
            let key = (pair.geoms.map(|geom| kind_of(&model.geoms[geom])), mix_of(pair));
            sorted.entry(pair.condim).or_default().entry(key).or_default().push(pair);
        }
        let (mut groups, mut classes) = (Vec::new(), Vec::new());
        for (dimension, of_class) in sorted {
            let mut all = Vec::new();
            for pairs in of_class.into_values() {
                groups.push(builder.group(&pairs, classes.len(), all.len()));
                all.extend(pairs);
            }
            classes.push(builder.class(dimension, &all));
        }

        let TableBuilder { geoms, links, integers, reals, .. } = builder;
        let integers = table(owner, "integers of the pairs", &integers.0)?;
        let reals =
            table(owner, "reals of the pairs", &Vec::from_iter(reals.0.into_iter().map(T::of)))?;
        Ok(Self { geoms, links, groups, classes, integers, reals })
    }

    pub fn integer(&self, column: Column<i32>, pair: Expr<i32>) -> Expr<i32> {
        match column {
            Column::Shared(value) => value.into(),
            Column::StartsAt(start) => self.integers.at(pair + start),
        }
    }

    pub fn real(&self, column: Column<f64>, pair: Expr<i32>) -> Expr<T> {
        match column {
            Column::Shared(value) => value.into(),
            Column::StartsAt(start) => self.reals.at(pair + start),
        }
    }
}

fn kind_of(geom: &Geom) -> Shape {
    if matches!(geom.shape, Shape::Mesh(_)) { Shape::Mesh(0) } else { geom.shape }
}

fn mix_of(pair: &Pair) -> Option<FrictionMix> {
    match pair.friction {
        PairFriction::Explicit(_) => None,
        PairFriction::Mixed(_, mix) => Some(mix),
    }
}

/// For each of a contact's five coefficients of friction, that of a geom's three which it takes.
pub const FRICTION_OF_GEOM: [usize; 5] = [0, 0, 1, 2, 2];

struct TableBuilder<'a> {
    model: &'a Model,
    geoms: Vec<usize>,
    links: Vec<Option<usize>>,
    integers: Columns<i32>,
    reals: Columns<f64>,
}

impl TableBuilder<'_> {
    fn group(&mut self, pairs: &[&Pair], class: usize, first_pair: usize) -> Group {
        let (options, sides) = (&self.model.options, [0, 1].map(|side| self.side(pairs, side)));
        let mut column =
            |value: &dyn Fn(&Pair) -> f64| self.reals.add(pairs.iter().map(|p| value(p)));
        let slip_damping = column(&|pair| {
            Spring::new(&Softness { solref: pair.solreffriction, ..pair.softness }, options).damping
        });
        let spring = |pair: &Pair| Spring::new(&pair.softness, options).to_array();
        Group {
            pairs: pairs.len(),
            sides,
            mix: mix_of(pairs[0]),
            margin: column(&|pair| pair.margin),
            spring: std::array::from_fn(|k| column(&|pair| spring(pair)[k])),
            slip_damping,
            class,
            first_pair,
        }
    }

    fn side(&mut self, pairs: &[&Pair], side: usize) -> Side {
        let Self { model, geoms, links, integers, reals } = self;
        let geom = |pair: &Pair| &model.geoms[pair.geoms[side]];
        let mut integer =
            |value: &dyn Fn(&Pair) -> usize| integers.add(pairs.iter().map(|p| value(p) as i32));
        let mut real = |value: &dyn Fn(&Pair) -> f64| reals.add(pairs.iter().map(|p| value(p)));
        let radius = |geom: &Geom| match geom.shape {
            Shape::Plane => None,
            shape => bounding_radius::<f64>(model, shape, vector(geom.size)).constant(),
        };
        let friction = |pair: &Pair, k: usize| match pair.friction {
            PairFriction::Explicit(friction) => friction[k],
            PairFriction::Mixed(geoms, _) => model.geoms[geoms[side]].friction[FRICTION_OF_GEOM[k]],
        };
        let last_dof = |pair: &Pair| model.bodies[geom(pair).body].last_dof;
        Side {
            shape: kind_of(geom(pairs[0])),
            geom: integer(&|pair| pair.geoms[side]),
            line: integer(&|pair| geom(pair).location.line as usize),
            place: integer(&|pair| geoms.partition_point(|&geom| geom < pair.geoms[side])),
            link: integer(&|pair| links.partition_point(|&link| link < last_dof(pair))),
            mesh: integer(&|pair| if let Shape::Mesh(mesh) = geom(pair).shape { mesh } else { 0 }),
            friction_of: integer(&|pair| match pair.friction {
                PairFriction::Explicit(_) => 0,
                PairFriction::Mixed(geoms, _) => geoms[side],
            }),
            size: std::array::from_fn(|k| real(&|pair| geom(pair).size[k])),
            radius: real(&|pair| radius(geom(pair)).unwrap_or(0.0)),
            friction: std::array::from_fn(|k| real(&|pair| friction(pair, k))),
        }
    }

    fn class(&mut self, dimension: usize, pairs: &[&Pair]) -> Class {
        let model = self.model;
        // A degree of freedom that moves both geoms does not move one against the other.
        let own_dofs = |pair: &&Pair| {
            let above = |geom: usize| BTreeSet::from_iter(model.dofs_above(model.geoms[geom].body));
            let [first, second] = pair.geoms.map(above);
            [&first - &second, &second - &first]
        };
        let dofs = Vec::from_iter(pairs.iter().map(own_dofs));
        let moved_by = [0, 1].map(|side| {
            let word = |word: usize| {
                let bits = |dofs: &[BTreeSet<usize>; 2]| {
                    dofs[side]
                        .range(32 * word..32 * (word + 1))
                        .fold(0, |bits, k| bits | 1 << (k % 32))
                };
                self.integers.add(dofs.iter().map(bits))
            };
            (0..model.dofs.len().div_ceil(32)).map(word).collect()
        });
        let mut couplings = BTreeSet::new();
        for both in BTreeSet::from_iter(dofs.iter().map(|[first, second]| first | second)) {
            couplings.extend(both.iter().flat_map(|&a| both.range(..=a).map(move |&b| (a, b))));
        }
        Class { dimension, moved_by, couplings }
    }
}
