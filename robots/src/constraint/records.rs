//! The contacts of each world as a dense list for each dimension, which the solver goes through many times.
//!
//! A record holds no Jacobian, which would take memory for every contact that a world could have. The solver
//! forms it again from the contact's frame and the axes of the degrees of freedom.

use costate::{Owner, prelude::*};

use super::{
    contacts::{Contact, Contacts, WorldContacts},
    law::{Law, SLACK},
    pairs::Class,
};
use crate::{
    Model,
    batch::{Batch, Rows, World},
    spatial::Spatial,
};

/// A record's integers: the number of its pair in its class, and the row of its zone.
const INTEGERS: usize = 2;

pub struct Records<T> {
    reals: Field<T>,
    /// The length of each list, and then the records.
    integers: Field<i32>,
    /// For each class, its first row in each of the two fields.
    starts: Vec<(usize, usize)>,
}

/// A contact in the list, with room for the solver's state.
pub struct Record<T> {
    pub contact: Contact<T>,
    pair: Expr<i32>,
    pub zone_row: Expr<i32>,
    /// The error at the present iterate.
    pub error: Rows<T>,
    /// Its change along the direction of search.
    pub change: Rows<T>,
}

/// The point, the axes of the frame that are used, the weight, the friction and the reference.
fn contact_rows(dimension: usize) -> usize {
    3 + 3 * dimension.min(3) + 2 * dimension
}

fn record_rows(dimension: usize) -> usize {
    contact_rows(dimension) + 2 * dimension
}

impl<T: Real> Records<T> {
    pub fn new(owner: &mut Owner, contacts: &Contacts<T>, batch: Batch) -> Result<Self> {
        let classes = &contacts.tables.classes;
        let (mut starts, mut reals, mut integers) = (Vec::new(), 0, classes.len());
        for (number, class) in classes.iter().enumerate() {
            starts.push((reals, integers));
            reals += contacts.capacity(number) * record_rows(class.dimension);
            integers += contacts.capacity(number) * INTEGERS;
        }
        let reals = batch.field(owner, "contacts", reals)?;
        Ok(Self { reals, integers: batch.field(owner, "pairs of the contacts", integers)?, starts })
    }

    fn rows(&self, world: World, class: usize, len: usize, k: Expr<i32>) -> (Rows<T>, Rows<i32>) {
        let (reals, integers) = self.starts[class];
        let integers = world.rows(self.integers).skip(k * INTEGERS + integers);
        (world.rows(self.reals).skip(k * len + reals), integers)
    }

    /// Lists the contacts of the pairs that touch.
    pub fn fill(&self, contacts: &Contacts<T>, of_world: WorldContacts<T>, world: World) {
        let counts = Vec::from_iter(self.starts.iter().map(|_| var::<i32>(0)));
        of_world.for_each_pair(|pair| {
            let (class, count) = (pair.group.class, counts[pair.group.class]);
            let dimension = contacts.tables.classes[class].dimension;
            for (k, touch) in pair.touches.iter().enumerate() {
                world.rows(contacts.touching).set(pair.first_zone + k, SLACK);
                when(pair.is_near(touch), || {
                    let Contact { point, frame, law, reference } = pair.contact(touch);
                    let mut values = point.entries().to_vec();
                    values.extend((0..dimension.min(3)).flat_map(|axis| frame.row(axis).entries()));
                    values.extend([law.weight].iter().chain(&law.coefficients).chain(&reference));
                    let (reals, integers) =
                        self.rows(world, class, record_rows(dimension), count.get());
                    reals.write(&values);
                    integers.write(&[pair.number + pair.group.first_pair, pair.first_zone + k]);
                    count.add(1);
                });
            }
        });
        world.rows(self.integers).write(&Vec::from_iter(counts.iter().map(|count| count.get())));
    }

    /// Runs `body` for each contact of a class.
    pub fn for_each(
        &self,
        (number, class): (usize, &Class),
        of_world: WorldContacts<T>,
        world: World,
        body: impl Fn(&Record<T>),
    ) {
        let dimension = class.dimension;
        repeat(world.rows(self.integers).at(number), |k| {
            let (reals, integers) = self.rows(world, number, record_rows(dimension), k);
            let axes = dimension.min(3);
            let frame = Matrix::from_fn(|axis, k| match axis < axes {
                true => reals.at(3 + 3 * axis + k),
                false => Expr::zero(),
            });
            let rest = reals.skip(3 + 3 * axes);
            let coefficients = rest.skip(1).read(dimension - 1);
            let law = Law { kind: of_world.kind(dimension), weight: rest.at(0), coefficients };
            let (point, reference) =
                (Vector::from_fn(|k| reals.at(k)), rest.skip(dimension).read(dimension));
            let error = reals.skip(contact_rows(dimension));
            body(&Record {
                contact: Contact { point, frame, law, reference },
                pair: integers.at(0),
                zone_row: integers.at(1),
                error,
                change: error.skip(dimension),
            });
        });
    }
}

impl<T: Real> Record<T> {
    /// A row over the degrees of freedom for each direction of the constraint.
    pub fn jacobian(
        &self,
        (model, contacts, class): (&Model, &Contacts<T>, &Class),
        of_world: WorldContacts<T>,
        axes: &[Spatial<T>],
    ) -> Vec<Vec<Expr<T>>> {
        let mut rows = vec![vec![Expr::zero(); axes.len()]; class.dimension];
        let words = class.moved_by.each_ref().map(|words| {
            Vec::from_iter(words.iter().map(|&word| contacts.tables.integer(word, self.pair)))
        });
        for dof in (0..axes.len()).filter(|&dof| class.couplings.contains(&(dof, dof))) {
            let moves = |side: usize| (words[side][dof / 32] & (1 << (dof % 32))).ne(0);
            let sign = select::<T>(moves(1), 1.0, select::<T>(moves(0), -1.0, 0.0));
            let origin = of_world.origin(link_in_tree_of(model, contacts, dof));
            for (row, direction) in rows.iter_mut().zip(self.contact.directions(origin)) {
                row[dof] = sign * direction.dot(axes[dof]);
            }
        }
        rows
    }
}

/// The first link in the tree of a degree of freedom. The dofs of a tree are numbered from its root on.
fn link_in_tree_of<T: Real>(model: &Model, contacts: &Contacts<T>, dof: usize) -> usize {
    let root = model.dofs_from(Some(dof)).last();
    contacts.tables.links.partition_point(|&link| link < root)
}
