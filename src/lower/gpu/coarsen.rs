//! [Coarsens](crate::lower::coarsen_threads) the threads of a task, and keeps the iterations that are left over
//! in the same launch.
//!
//! ```text
//! parallel i in 0..9, j: f(i, j)   =>   parallel h in 0..3, j:
//!                                         if h < 2 { f(4 h, j); ..; f(4 h + 3, j) } else { f(h + 6, j) }
//! ```

use crate::{
    ir::{Axis, Binary, Block, Bound, Builder, Extent, Task, ValueMap, Values},
    lower::coarsen_threads,
};

pub fn coarsen_in_one_launch(task: &mut Task) {
    if let Some(rest) = coarsen_threads(task) {
        append_iterations(task, &rest);
    }
}

/// The two domains differ along one axis, which starts at zero in `task`.
fn append_iterations(task: &mut Task, rest: &Task) {
    let axis = task.domain.iter().zip(&rest.domain).position(|(own, other)| own != other);
    let axis = axis.expect("the iterations that are left over come after the others");
    let (Some(count), Some(more), Bound::Const(start)) =
        (task.domain[axis].known_len(), rest.domain[axis].known_len(), rest.domain[axis].start)
    else {
        unreachable!("a coarsened task has constant bounds")
    };
    let (mut b, coarse) = (Builder::new(task.types.clone()), std::mem::take(&mut task.body));
    let (body, indices) = (b.import(rest), coarse.params.clone());
    let is_coarse = b.binary_with(Binary::Lt, indices[axis], count as f64);
    b.open();
    let (mut map, mut moved) = (ValueMap::default(), indices.clone());
    moved[axis] = b.binary_with(Binary::Add, indices[axis], start - count as i32);
    map.bind(&body.params, &moved);
    b.inline(&body, &mut map, |_| true);
    let left_over = b.close(Values::new(), Values::new());
    b.branch(is_coarse, Block { params: Values::new(), ..coarse }, left_over);
    b.finish(task, indices);
    task.domain[axis] = Axis::over(Extent { start: 0, len: count + more });
}
