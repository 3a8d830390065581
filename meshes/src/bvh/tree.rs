//! The tree on the device: how its nodes are stored and fitted, and how a query walks them.

use std::array::from_fn;

use costate::{Owner, prelude::*};

use super::order::{CHILDREN, Heap, LEAF_SIZE};
use super::summary::Summary;
use super::triangle::Triangle;
use crate::Mesh;
use crate::tables::{indices, table};

/// The walk keeps a node's number together with a flag for each child that it has yet to visit.
const FLAG_BITS: i32 = CHILDREN as i32;
const ALL_CHILDREN: i32 = (1 << FLAG_BITS) - 1;

/// Node `n` has the place `n - 1` in its fields, since the root needs none.
#[derive(Clone, Copy, Debug)]
pub struct Tree<T: Real> {
    heap: Heap,
    /// The triangle in each slot of the leaves.
    pub numbers: Field<i32>,
    /// Whether a slot repeats a triangle. It then holds only a corner of it, which encloses nothing.
    is_spare: Field<bool>,
    triangles: Field<Matrix<T, 3, 3>>,
    boxes: Field<Matrix<T, 2, 3>>,
    discs: Field<Matrix<T, 2, 4>>,
    areas: Field<Vector<T, 2>>,
}

impl<T: Real> Tree<T> {
    pub fn new(owner: &mut Owner, surface: &Mesh) -> Result<Self> {
        let (rt, heap) = (owner.rt.clone(), Heap::holding(surface.cells().len()));
        let (order, nodes) = (heap.arrange(surface), CHILDREN * heap.inner);
        let first = order.iter().position(|&triangle| triangle == 0);
        let is_spare = (0..order.len()).map(|slot| order[slot] == 0 && Some(slot) != first);
        Ok(Self {
            heap,
            numbers: owner.adopt(indices(&rt, "bvh: order", &order)?),
            is_spare: owner.adopt(table(&rt, "bvh: spare", is_spare)?),
            triangles: owner.adopt(rt.field("bvh: triangles", [order.len()])?),
            boxes: owner.adopt(rt.field("bvh: boxes", [nodes])?),
            discs: owner.adopt(rt.field("bvh: discs", [nodes])?),
            areas: owner.adopt(rt.field("bvh: areas", [nodes])?),
        })
    }

    /// Only the parts of it that are used are loaded.
    pub fn summary(&self, node: Expr<i32>) -> Summary<T> {
        let (corners, disc) = (self.boxes.at(node - 1), self.discs.at(node - 1));
        let [centre, normal] = [0, 1].map(|row| Vector::from_fn(|axis| disc[(row, axis)]));
        let [area, net_area] = self.areas.at(node - 1).entries();
        let (low, high, radius, height) =
            (corners.row(0), corners.row(1), disc[(0, 3)], disc[(1, 3)]);
        Summary { low, high, centre, normal, radius, height, area, net_area }
    }

    fn set_summary(&self, node: Expr<i32>, summary: Summary<T>) {
        let Summary { low, high, centre, normal, radius, height, area, net_area } = summary;
        let row = |v: Vector<T, 3>, last| [v[0], v[1], v[2], last];
        self.boxes.set(node - 1, [low.entries(), high.entries()]);
        self.discs.set(node - 1, [row(centre, radius), row(normal, height)]);
        self.areas.set(node - 1, [area, net_area]);
    }

    /// At the top of a kernel: fits the leaves, and then each level from the bottom up.
    pub fn refit(
        &self,
        corners: Field<Vector<i32, 3>>,
        position: impl Fn(Expr<i32>) -> Vector<T, 3>,
    ) {
        parallel(self.heap.leaves(), |leaf| {
            let parts: [_; LEAF_SIZE] = from_fn(|k| {
                let slot = leaf * LEAF_SIZE + k;
                let all = corners.at(self.numbers.at(slot));
                let kept = select(self.is_spare.at(slot), Vector::splat(all[0]), all);
                let triangle = Triangle(kept.entries().map(&position));
                self.triangles.set(slot, Matrix::from_columns(triangle.0));
                Summary::of(triangle)
            });
            self.set_summary(leaf + self.heap.inner, Summary::join(&parts));
        });
        for level in self.heap.levels().into_iter().skip(1).rev() {
            parallel(level, |node| {
                let children: [_; CHILDREN] = from_fn(|k| node * CHILDREN + (k + 1));
                self.set_summary(node, Summary::join(&children.map(|child| self.summary(child))));
            });
        }
    }

    /// Walks the tree depth first. `rank` gets a node and whether the walk has yet to deal with it, and
    /// says whether to enter it, and how soon: the lowest of four siblings goes first. A node that has to
    /// wait is ranked again when its turn comes. `visit` gets each slot of a leaf that is entered.
    ///
    /// The stack is a row of variables that shift together. It stays in registers, where an array with
    /// an index for each lane would not.
    pub fn walk(
        &self,
        rank: impl Fn(Expr<i32>, Expr<bool>) -> (Expr<bool>, Expr<T>),
        visit: impl Fn(Expr<i32>, Triangle<T>),
    ) {
        let top = var::<i32>(ALL_CHILDREN);
        let stack = Vec::from_iter(self.heap.levels().iter().skip(1).map(|_| var::<i32>(0)));
        let step = || {
            let (node, waiting) = (top.get() >> FLAG_BITS, top.get() & ALL_CHILDREN);
            let first_child = node * CHILDREN + 1;
            let (mut entered, mut next) = (Expr::<i32>::zero(), Expr::<i32>::zero());
            let mut lowest = Expr::<T>::zero();
            for k in 0..CHILDREN as i32 {
                let is_waiting = (waiting & (1 << k)).ne(0);
                let (enters, key) = rank(first_child + k, is_waiting);
                let leads = enters & is_waiting & (entered.eq(0) | key.lt(lowest));
                (next, lowest) = (select::<i32>(leads, k, next), select::<T>(leads, key, lowest));
                entered = select::<i32>(enters & is_waiting, entered | (1 << k), entered);
            }
            let (child, others) = (first_child + next, entered & !(Expr::from(1) << next));
            let is_leaf = child.ge(self.heap.inner);
            when(entered.ne(0) & is_leaf, || {
                for k in 0..LEAF_SIZE {
                    let slot = (child - self.heap.inner) * LEAF_SIZE + k;
                    let corners = self.triangles.at(slot);
                    visit(slot, Triangle(from_fn(|corner| corners.column(corner))));
                }
            });

            let (descends, is_done) = (entered.ne(0) & !is_leaf, others.eq(0));
            let here = (node << FLAG_BITS) | others;
            let old = [vec![here], stack.iter().map(|entry| entry.get()).collect(), vec![0.into()]]
                .concat();
            let (pushes, pops) = (descends & !is_done, !descends & is_done);
            for (entry, near) in stack.iter().zip(old.windows(3)) {
                entry.set(select::<i32>(pushes, near[0], select::<i32>(pops, near[2], near[1])));
            }
            let resumed = select::<i32>(is_done, old[1], here);
            top.set(select::<i32>(descends, (child << FLAG_BITS) | ALL_CHILDREN, resumed));
        };
        repeat_while(|| top.get().ne(0), step);
    }
}
