//! Decides how each accumulate reaches memory. One whose element is the iteration's own needs no atomic,
//! and becomes a load and a store. Each of the others gets a [`Route`], which later passes carry out.
//!
//! ```text
//! parallel i:               parallel i:
//!   v[i] += a                 v[i] = v[i] + a
//!   loss += b          =>     loss += b            by total 0
//!   grid[cell[i]] += c        grid[cell[i]] += c   by runs
//!   grid[i + 1] += d          grid[i + 1] += d     by overlaps
//! ```

use rustc_hash::FxHashMap;

use super::{capabilities::Capabilities, tile::is_tiled};
use crate::{
    analysis::{Access, Accesses, Offsets, Sharing, Variances},
    ir::{AccessKind, Binary, GpuOp, Op, Reduction, Route, Stmt, Task, Type, Values, rewrite},
};

/// With more totals than this, the registers are better spent otherwise.
const MAX_TOTALS: usize = 32;

/// `sharing` has that of each access. Only a serial task has a `FetchAdd`.
pub fn route_accumulates(task: &mut Task, sharing: &[Sharing], device: &Capabilities) {
    // The few threads of a tile could not hide the wait for a load, and an atomic needs none.
    let has_atomics = |ty: Type| ty.is_float() && device.adds_atomically(ty);
    let prefers_atomics = is_tiled(task, device);
    let mut routes = routes_of(task, sharing).into_iter();
    rewrite(task, |b, stmt| {
        let route = stmt.op.access().and_then(|_| routes.next()?);
        let is_atomic = prefers_atomics
            && matches!(stmt.op, Op::Accumulate(_, Reduction::Add))
            && has_atomics(b.ty(stmt.value()));
        let route = route.or(is_atomic.then_some(Route::Direct));
        let (component, operation) = match (&stmt.op, route) {
            (&Op::Accumulate(component, how), Some(route)) => {
                return b.push(Stmt { op: GpuOp::Routed(component, how, route).into(), ..stmt });
            }
            (&Op::Accumulate(component, how), None) => (component, how.operation()),
            (&Op::FetchAdd(component), _) => (component, Binary::Add),
            _ => return b.push(stmt),
        };
        let old = b.load(component, stmt.indices(), b.ty(stmt.value()));
        let new = b.binary(operation, old, stmt.value());
        b.write(Op::Store(component), stmt.indices(), new);
        stmt.results.iter().map(|_| old).collect::<Values>()
    });
}

/// By access, in program order; `None` where no other iteration writes the element.
fn routes_of(task: &Task, sharing: &[Sharing]) -> Vec<Option<Route>> {
    let mut routes = vec![None; sharing.len()];
    let Some(lane_index) = task.body.params.last() else { return routes };
    let has_totals = sharing.iter().filter(|&&one| one == Sharing::Fixed).count() <= MAX_TOTALS;
    let (accesses, offsets, variances) =
        (Accesses::of(task), Offsets::of(task), Variances::of(task));
    let varies = |index| variances.varies_along(task.domain.len() - 1, index);
    let mut totals = FxHashMap::default();
    for group in accesses.groups() {
        let is_plain =
            |other: &&Access| matches!(other.touch, AccessKind::Load | AccessKind::Store);
        let plain: Vec<_> = group.iter().filter(is_plain).collect();
        for access in group {
            routes[access.number] = match sharing[access.number] {
                Sharing::Exclusive => None,
                Sharing::Fixed if has_totals => {
                    // The terms for one element share a total, which is then combined only once.
                    let (element, new) =
                        ((access.component, &access.indices, access.touch), totals.len() as u32);
                    Some(Route::Total(*totals.entry(element).or_insert(new)))
                }
                // A term that another lane has taken over might not have arrived by then.
                _ if plain.iter().any(|other| access.can_precede(other)) => Some(Route::Direct),
                _ if offsets.place(&access.indices).bases.contains(lane_index) => {
                    Some(Route::Overlaps)
                }
                _ if access.path.len() > 1
                    && !access.indices.iter().any(|&index| varies(index)) =>
                {
                    Some(Route::Uniform)
                }
                _ => Some(Route::Runs),
            };
        }
    }
    routes
}
