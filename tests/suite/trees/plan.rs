//! Random trees, and random programs that activate, use and deactivate their cells.

use proptest::{collection::vec, prelude::*, sample::select};

/// The points at which the steps scatter and gather. Each has a parameter.
pub const POINTS: usize = 19;
/// Fields 0 and 1 share a tree, and field 2 has another with the same coordinates.
pub const FIELDS: usize = 3;
pub const LISTS: usize = 3;
pub const LIST_LEN: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Dense,
    Bitmasked,
    Pointer,
}

#[derive(Clone, Debug)]
pub struct Level {
    pub kind: Kind,
    pub shape: Vec<usize>,
    pub order: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub trees: [Vec<Level>; 2],
    pub offset: Vec<i32>,
    pub is_apart: bool,
    /// Field 1 has a node beside that of field 0, if that is dense.
    pub has_sibling: bool,
    /// A large field under each pointer makes its pools start small, and grow.
    pub has_ballast: bool,
    /// What the lists lie in, and their chunk.
    pub lists: (Kind, usize),
    /// Positions, to be taken modulo the extent.
    pub points: Vec<Vec<usize>>,
    /// The cells of field 0 at this many of the points start active, and are parameters too.
    pub initial: usize,
    pub steps: Vec<Step>,
    pub is_tight: bool,
}

/// The first number is the field that is changed, or else the one that is read.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Adds to a cube of this width at each point whose parameter is above a threshold.
    Scatter(usize, usize),
    Gather(usize, usize),
    /// Sets the cell of each point that is the first there.
    Place(usize),
    /// Updates the active cells, from a second field.
    Map(usize, usize),
    /// Adds to the neighbours, this far along the last axis, of a second field's active cells.
    Spread(usize, usize, usize),
    /// Sets the cells that are active in a second field.
    Mirror(usize, usize),
    /// Goes through all coordinates, and updates a few cells.
    Stripe(usize),
    Prune(usize),
    Test(usize),
    /// Sets the inactive cells among the points to one.
    Seed(usize),
    /// These three are the host's, at a point.
    Set(usize, usize),
    Activate(usize, usize),
    Deactivate(usize, usize),
    Clear(usize),
    Copy(usize, usize),
    Append,
    MapLists,
    EmptyList(usize),
    /// Sets an element of a list, which may lengthen it.
    Poke(usize, usize),
}

impl Plan {
    pub fn extent(&self) -> Vec<usize> {
        let along = |axis| self.trees[0].iter().map(|level: &Level| level.shape[axis]).product();
        (0..self.offset.len()).map(along).collect()
    }

    /// The first cell of a cube at a point, and the cube's shape, cut to fit the field.
    pub fn cube(&self, point: usize, width: usize) -> (Vec<usize>, Vec<usize>) {
        let axes = self.points[point].iter().zip(self.extent());
        axes.map(|(at, len)| (at % (len + 1 - width.min(len)), width.min(len))).unzip()
    }

    pub fn point(&self, point: usize) -> Vec<usize> {
        self.cube(point, 1).0
    }

    pub fn is_first_at_its_cell(&self, point: usize) -> bool {
        (0..point).all(|earlier| self.point(earlier) != self.point(point))
    }
}

/// All positions within `shape`, in row-major order.
pub fn positions(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![Vec::new()], |starts, &len| {
        starts.iter().flat_map(|start| (0..len).map(|at| [start, &[at][..]].concat())).collect()
    })
}

fn kinds() -> impl Strategy<Value = Kind> {
    select(&[Kind::Dense, Kind::Bitmasked, Kind::Pointer, Kind::Pointer][..])
}

fn steps() -> impl Strategy<Value = Step> {
    (0..22, 0..FIELDS, 1..FIELDS, 0..POINTS, 1..4usize).prop_map(|(kind, x, skip, point, width)| {
        let y = (x + skip) % FIELDS;
        match kind {
            0..3 => Step::Scatter(x, width),
            3 => Step::Gather(x, width),
            4 => Step::Place(x),
            5 => Step::Map(x, y),
            6 => Step::Spread(x, y, width),
            7 => Step::Mirror(x, y),
            8 => Step::Stripe(x),
            9 | 10 => Step::Prune(x),
            11 => Step::Test(x),
            12 => Step::Seed(x),
            13 => Step::Set(x, point),
            14 => Step::Activate(x, point),
            15 => Step::Deactivate(x, point),
            16 => Step::Clear(x),
            17 => Step::Copy(x, y),
            18 => Step::Append,
            19 => Step::MapLists,
            20 => Step::EmptyList(x),
            _ => Step::Poke(x, point),
        }
    })
}

pub fn plans() -> impl Strategy<Value = Plan> {
    (1..=3usize).prop_flat_map(|rank| {
        let order = move || Just(Vec::from_iter(0..rank)).prop_shuffle();
        let shape = vec(1..[0usize, 9, 5, 3][rank], rank);
        let levels = vec((shape, [kinds(), kinds()], [order(), order()]), 1..=3);
        let flags = any::<[bool; 4]>();
        let (points, offset) = (vec(vec(0..1000usize, rank), POINTS), vec(-40..9i32, rank));
        (levels, offset, flags, (kinds(), 1..9usize), points, 0..6usize, vec(steps(), 1..8))
            .prop_map(|(levels, offset, flags, lists, points, initial, steps)| {
                let tree =
                    |k: usize| -> Vec<_> {
                        let level = |(shape, kinds, orders): &(Vec<_>, [_; 2], [Vec<_>; 2])| {
                            Level { kind: kinds[k], shape: shape.clone(), order: orders[k].clone() }
                        };
                        levels.iter().map(level).collect()
                    };
                let trees = [tree(0), tree(1).into_iter().rev().collect()];
                let [is_apart, has_sibling, has_ballast, is_tight] = flags;
                Plan {
                    trees,
                    offset,
                    is_apart,
                    has_sibling,
                    has_ballast,
                    lists,
                    points,
                    initial,
                    steps,
                    is_tight,
                }
            })
    })
}
