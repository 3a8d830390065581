//! Threads of a CPU run ahead of each other, and through launches in another order than the user's.
//! Integers wrap around, so any order of sums gives the same result, and a wrong one never fades.

use costate::prelude::*;
use proptest::{collection::vec, prelude::*};

use crate::support::*;

type Grid = Field<i32>;

/// Launches of each kind of dependence, from one of three grids to another.
struct Launches {
    rt: Runtime,
    grids: [Grid; 3],
    reset: Kernel<()>,
    kernels: Vec<Kernel<(Grid, Grid)>>,
}

impl Launches {
    fn on(threads: usize, shape @ [layers, rows, columns]: [usize; 3]) -> Result<Self> {
        let rt = Runtime::new(Device::cpu_with(Some(threads), None))?;
        let grids = ["a", "b", "c"].map(|name| rt.field::<i32>(name, shape).unwrap());
        // Three kinds of edges, each of which passes over all rows.
        let (ends, edges) = (rt.field::<i32>("ends", [rows * columns])?, rows * columns);
        let reset = rt.kernel("reset", || {
            parallel(edges, |edge| ends.set(edge, edge * 3 / columns % rows));
            for (salt, grid) in grids.into_iter().enumerate() {
                parallel(shape, |[k, i, j]| grid.set((k, i, j), i * j + k + salt));
            }
        })?;
        let over = |rows| [0..layers, rows, 1..columns];
        let bodies: [&dyn Fn(Grid, Grid); 9] = [
            &|from, to| parallel(shape, |at| to.set(at, 3 * to.at(at) + from.at(at))),
            &|from, to| {
                parallel(over(1..rows - 1), |[k, i, j]| {
                    to.add((k, i, j), from.at((k, i - 1, j - 1)) + 5 * from.at((0, i + 1, j)))
                })
            },
            &|from, to| {
                parallel(over(0..rows - 4), |[k, i, j]| {
                    to.add((k, i + 2, j), from.at((k, i + 4, j)))
                })
            },
            &|from, to| {
                parallel(over(90..rows), |[k, i, j]| to.add((k, i, j), from.at((k, i - 90, j))))
            },
            &|from, to| {
                parallel(over(2..rows - 1), |[k, i, j]| {
                    [i - 2, i + 1]
                        .into_iter()
                        .for_each(|row| to.add((k, row, j), from.at((k, i, j))))
                })
            },
            &|from, to| {
                parallel(shape, |[k, i, j]| to.add((k, i, j), from.at((k, i * 7 % rows, j))))
            },
            &|from, to| {
                parallel(edges, |edge| {
                    let row = ends.at(edge);
                    to.add((0, row, edge % columns), from.at((0, row, edge % 17)))
                })
            },
            &|from, to| parallel(shape, |at| to.add((0, 200, 3), from.at(at))),
            &|from, to| to.add((0, 300, 5), from.at((0, 100, 7))),
        ];
        let kernel = |body| rt.kernel("step", body);
        let kernels = bodies.into_iter().map(kernel).collect::<Result<_>>()?;
        Ok(Self { rt, grids, reset, kernels })
    }

    fn run(&self, launches: &[(usize, usize)], one_by_one: bool) -> Result<Vec<Vec<i32>>> {
        self.reset.launch(())?;
        for &(kernel, from) in launches {
            self.kernels[kernel].launch((self.grids[from], self.grids[(from + 1) % 3]))?;
            if one_by_one {
                self.rt.synchronise()?;
            }
        }
        self.grids.iter().map(|&grid| contents(&self.rt, grid)).collect()
    }
}

fn check(cases: u32, shape: [usize; 3], threads: [usize; 2]) -> Result<()> {
    let alone = Launches::on(1, shape)?;
    let teams = [Launches::on(threads[0], shape)?, Launches::on(threads[1], shape)?];
    // Stencils come most often, so that there are long runs of them.
    let launches = vec((prop_oneof![5 => 0..3usize, 1 => 3..9usize], 0..3usize), 60);
    for_all(cases, launches, |launches| {
        let expected = alone.run(&launches, true)?;
        for team in &teams {
            assert!(team.run(&launches, false)? == expected);
        }
        Ok(())
    });
    Ok(())
}

#[test]
fn short_launches_see_all_that_came_before_them() -> Result<()> {
    check(12, [1, 410, 150], [2, 11])
}

#[test]
fn launches_that_are_blocked_in_time_see_all_that_came_before_them() -> Result<()> {
    check(3, [2, 610, 400], [1, 3])
}

#[test]
fn a_long_line_is_blocked_in_time_at_whole_vectors() -> Result<()> {
    const LEN: usize = 400_003;
    let smooth = |threads, one_by_one: bool| {
        let rt = Runtime::new(Device::cpu_with(Some(threads), None))?;
        let lines = [rt.field::<i32>("a", [LEN])?, rt.field::<i32>("b", [LEN])?];
        let kernels = [(1, 0), (19, 1)].map(|(reach, from): (usize, usize)| {
            let (from, to) = (lines[from], lines[1 - from]);
            let add = |i: Expr<i32>| to.add(i, i + from.at(i - reach) + 3 * from.at(i + reach));
            rt.kernel("smooth", || parallel(reach..LEN - reach, add)).unwrap()
        });
        for kernel in kernels.iter().cycle().take(40) {
            kernel.launch(())?;
            if one_by_one {
                rt.synchronise()?;
            }
        }
        contents(&rt, lines[0])
    };
    assert!(smooth(2, false)? == smooth(1, true)?);
    Ok(())
}

#[test]
fn the_first_failure_is_that_of_the_first_launch_and_iteration() -> Result<()> {
    const CELLS: usize = 60_000;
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
