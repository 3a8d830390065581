//! Threads of a CPU run ahead of each other, and through launches in another order than the user's.
//! Integers wrap around, so any order of sums gives the same result, and a wrong one never fades.

use costate::{ndarray::Array, prelude::*};
use proptest::{collection::vec, prelude::*};

use crate::support::*;

const SHAPE: [usize; 2] = [410, 150];
const CELLS: usize = SHAPE[0] * SHAPE[1];

type Grid = Field<i32>;

/// Launches of each kind of dependence, from one of three grids to another.
struct Launches {
    rt: Runtime,
    grids: [Grid; 3],
    kernels: Vec<Kernel<(Grid, Grid)>>,
}

impl Launches {
    fn on(device: Device) -> Result<Self> {
        let rt = Runtime::new(device)?;
        let [rows, columns] = SHAPE;
        let grids = ["a", "b", "c"].map(|name| rt.field::<i32>(name, SHAPE).unwrap());
        // Three kinds of edges, each of which passes over all rows.
        let ends = Vec::from_iter((0..CELLS).map(|edge| (edge * 3 / columns % rows) as i32));
        let ends = field_of(&rt, "ends", &ends)?;
        let bodies: [&dyn Fn(Grid, Grid); 9] = [
            &|from, to| parallel(SHAPE, |at| to.set(at, 3 * to.at(at) + from.at(at))),
            &|from, to| {
                parallel([1..rows - 1, 1..columns], |[i, j]| {
                    to.add((i, j), from.at((i - 1, j - 1)) + 5 * from.at((i + 1, j)))
                })
            },
            &|from, to| {
                parallel([rows - 7, columns], |[i, j]| to.add((i + 2, j), from.at((i + 7, j))))
            },
            &|from, to| {
                parallel([90..rows, 0..columns], |[i, j]| to.add((i, j), from.at((i - 90, j))))
            },
            &|from, to| {
                parallel([2..rows - 1, 0..columns], |[i, j]| {
                    [i - 2, i + 1].into_iter().for_each(|row| to.add((row, j), from.at((i, j))))
                })
            },
            &|from, to| parallel(SHAPE, |[i, j]| to.add((i, j), from.at((i * 7 % rows, j)))),
            &|from, to| {
                parallel(CELLS, |edge| {
                    let row = ends.at(edge);
                    to.add((row, edge % columns), from.at((row, edge % 17)))
                })
            },
            &|from, to| parallel(SHAPE, |at| to.add((200, 3), from.at(at))),
            &|from, to| to.add((300, 5), from.at((100, 7))),
        ];
        let kernel = |body| rt.kernel("step", body);
        let kernels = bodies.into_iter().map(kernel).collect::<Result<_>>()?;
        Ok(Self { rt, grids, kernels })
    }

    fn run(&self, launches: &[(usize, usize)]) -> Result<Vec<Vec<i32>>> {
        for (salt, &grid) in self.grids.iter().enumerate() {
            self.rt.write(grid, &Array::from_shape_fn(SHAPE, |(i, j)| (i * j + salt) as i32))?;
        }
        for &(kernel, from) in launches {
            self.kernels[kernel].launch((self.grids[from], self.grids[(from + 1) % 3]))?;
        }
        self.grids.iter().map(|&grid| contents(&self.rt, grid)).collect()
    }
}

#[test]
fn launches_see_all_that_came_before_them() -> Result<()> {
    let on = |threads| Launches::on(Device::cpu_with(Some(threads), None));
    let (alone, teams) = (on(1)?, [on(2)?, on(11)?]);
    // Stencils come most often, so that there are long runs of them.
    let launches = vec((prop_oneof![3 => 0..3usize, 1 => 3..9usize], 0..3usize), 60);
    for_all(12, launches, |launches| {
        let expected = alone.run(&launches)?;
        for team in &teams {
            assert!(team.run(&launches)? == expected);
        }
        Ok(())
    });
    Ok(())
}

#[test]
fn the_first_failure_is_that_of_the_first_launch_and_iteration() -> Result<()> {
    let rt = Runtime::new(Device::cpu_with(Some(4), None))?;
    let mut ends = Vec::from_iter((0..CELLS as i32).map(|edge| edge * 2 % CELLS as i32));
    // The first of these goes to the last thread, and the second to the first.
    (ends[CELLS / 2 - 9], ends[CELLS / 2 + 9]) = (-5, -6);
    let (ends, sums) = (field_of(&rt, "ends", &ends)?, rt.field::<f32>("sums", [CELLS])?);
    let scatter = rt.kernel("scatter", || parallel(CELLS, |edge| sums.add(ends.at(edge), 1.0)))?;
    let other = rt.field::<f32>("other", [CELLS])?;
    let shift = rt.kernel("shift", || parallel(CELLS, |i| other.set(i - 1, 1.0)))?;
    let launch_both = || scatter.launch(()).and_then(|()| shift.launch(()));
    assert_refused(launch_both().and_then(|()| contents(&rt, sums)), &["scatter", "index -5"]);
    Ok(())
}
