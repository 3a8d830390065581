//! The grid on which particles meet each other and the walls.

use costate::{SNode, physics::collide, prelude::*};

use super::scene::World;

/// The thickness of the walls, in cells.
pub const WALL: usize = 3;

pub struct Grid<T, const D: usize> {
    pub momentum: Field<Vector<T, D>>,
    pub mass: Field<T>,
    pub velocity: Field<Vector<T, D>>,
    rt: Runtime,
    /// Only a dense grid needs it.
    zero: Option<Kernel>,
    /// Finds the nodes' velocities from their momenta.
    pub update: Kernel,
}

impl<T: Real, const D: usize> Grid<T, D> {
    pub fn new(rt: &Runtime, world: &World) -> Result<Self> {
        let fall = world.time_step.0 * world.gravity.0;
        let (momentum, mass) = rt.tree(|root| {
            let nodes = nodes::<D>(root, world);
            (nodes.place::<Vector<T, D>>("momentum"), nodes.place::<T>("mass"))
        })?;
        let velocity = rt.field_like::<Vector<T, D>>("node velocity", &mass)?;

        let zero = || {
            parallel_over(mass, |node| {
                momentum.set(node, Vector::zero());
                mass.set(node, 0.0);
            });
        };
        let zero = (!world.sparse).then(|| rt.kernel("clear", zero)).transpose()?;
        let update = rt.kernel("update grid", || {
            parallel_over(mass, |node| {
                let free = momentum.at(node) / (mass.at(node) + 1e-10) - fall * Vector::unit(1);
                velocity.set(node, within_walls(world, node.coordinates(), free));
            });
        })?;
        Ok(Self { momentum, mass, velocity, rt: rt.clone(), zero, update })
    }

    /// Empties the grid.
    pub fn clear(&self) -> Result<()> {
        let Some(zero) = &self.zero else {
            self.rt.deactivate_all(&self.mass)?;
            return self.rt.deactivate_all(&self.velocity);
        };
        zero.launch(())
    }
}

/// A sparse grid has blocks of 64 nodes under two levels of pointers, which keep the tables small.
/// It may reach a little past the walls.
fn nodes<'a, const D: usize>(root: SNode<'a>, world: &World) -> SNode<'a> {
    if !world.sparse {
        return root.dense([world.cells(); D]);
    }
    let side = if D == 2 { 8 } else { 4 };
    let blocks = world.cells().div_ceil(side);
    let inner = blocks.isqrt().next_power_of_two();
    root.pointer([blocks.div_ceil(inner); D]).pointer([inner; D]).dense([side; D])
}

/// What the walls leave of a node's velocity.
fn within_walls<T: Real, const D: usize>(
    world: &World,
    node: Vector<i32, D>,
    free: Vector<T, D>,
) -> Vector<T, D> {
    let (low, high) = (node.map(|at| at.lt(WALL)), node.map(|at| at.ge(world.cells() - WALL)));
    let Some(friction) = world.friction else {
        let blocked = Vector::from_fn(|k| low[k] & free[k].lt(0.0) | high[k] & free[k].gt(0.0));
        return select(Vector::<bool, D>::any(blocked), Vector::zero(), free);
    };
    (0..D).fold(free, |velocity, k| {
        let normal = select::<T>(low[k], 1.0, -1.0) * Vector::unit(k);
        select(low[k] | high[k], collide(velocity, normal, friction.0, 0.0), velocity)
    })
}
