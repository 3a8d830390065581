//! Stencils in a loop over a sparse field, whose cells are found from the visited block by selected indices.

use costate::{
    ndarray::{Array2, ArrayD},
    prelude::*,
};

use crate::support::*;

const OFFSETS: [[i32; 2]; 7] = [[0, 0], [0, 1], [0, -1], [-1, 0], [1, 1], [-5, 7], [4, -6]];

/// The values that a stencil over the cells of `x` writes to `y`, and the gradient of their squares. Only the cells
/// where `mask` is not zero take part.
fn apply(rt: &Runtime, [x, y, mask]: [Field<f64>; 3]) -> Result<[ArrayD<f64>; 2]> {
    let loss = rt.field::<f64>("loss", [])?;
    let spread = rt.kernel("spread", || {
        parallel_over(x, |cell| {
            let (i, j) = (cell[0], cell[1]);
            when(mask.at(cell).ne(0.0), || {
                let terms =
                    (1..).zip(OFFSETS).map(|(k, [a, b])| f64::from(k) * x.at([i + a, j + b]));
                y.add([i - 1, j + 2], terms.sum::<Expr<f64>>() * x.at(cell));
                y.add(cell, x.at(cell));
            });
        });
        parallel_over(y, |cell| loss.add((), y.at(cell).squared()));
    })?;
    let gradient = rt.record(&[&x], || spread.launch(()))?.gradient(loss)?;
    Ok([rt.read(y)?, gradient.read(x)?])
}

/// It is not zero in some whole blocks of 4 × 6, which have holes between them and lie far enough from the rim.
fn value_at(i: usize, j: usize) -> f64 {
    let is_inside = (8..24).contains(&i) && (12..36).contains(&j);
    let is_hole = (i / 4 + j / 6).is_multiple_of(3);
    f64::from(is_inside && !is_hole) * (1 + (7 * i + 3 * j) % 5) as f64
}

conformance! {
    fn a_stencil_over_blocks_agrees_with_one_over_an_array(rt: &Runtime) -> Result<()> {
        let values = Array2::from_shape_fn((32, 48), |(i, j)| value_at(i, j));
        let dense = |name, offset| rt.tree(|root| root.dense([32, 48]).offset(offset).place::<f64>(name));
        let sparse = |name, offset, order| {
            rt.tree(|root| {
                let blocks = root.pointer([2, 2]).pointer([4, 4]);
                blocks.dense([4, 6]).order(order).offset(offset).place::<f64>(name)
            })
        };
        let (start, mask) = ([-8, -12], dense("mask", [-8, -12])?);
        rt.write(mask, &values)?;
        let (rows, columns) = ([0, 1], [1, 0]);
        for (other_start, orders) in [(start, [rows; 2]), ([-5, -13], [columns; 2]), (start, [rows, columns])] {
            let plain = [dense("x", start)?, dense("y", other_start)?, mask];
            let blocks = [sparse("x", start, orders[0])?, sparse("y", other_start, orders[1])?, mask];
            rt.write(plain[0], &values)?;
            let copy = |cell: Vector<i32, 2>| when(mask.at(cell).ne(0.0), || blocks[0].set(cell, mask.at(cell)));
            rt.kernel("copy", || parallel_over(mask, |cell| copy(cell.coordinates())))?.launch(())?;

            let ([y, slopes], [expected_y, expected_slopes]) = (apply(rt, blocks)?, apply(rt, plain)?);
            assert_eq!(y, expected_y);
            assert_eq!(slopes, expected_slopes * values.mapv(|value| f64::from(value != 0.0)));
        }
        Ok(())
    }

    fn a_selected_index_may_depend_on_a_load_at_another(rt: &Runtime) -> Result<()> {
        let wall = field_of(rt, "wall", &[false, true, false, false, true, true, false, true])?;
        let rows = field_of(rt, "rows", &[1, 0, 0, 1, 1, 1, 0, 0])?;
        let (x, y) = (rt.field::<i32>("x", [2, 9])?, rt.field::<i32>("y", [8])?);
        rt.write(x, &Array2::from_shape_fn((2, 9), |(i, j)| (10 * i + j) as i32))?;
        let pick = rt.kernel("pick", || {
            parallel(8, |i| {
                let next = select::<i32>(i.lt(7), i + 1, i - 7);
                let column = select::<i32>(wall.at(next), i, i + 1);
                y.set(i, x.at([rows.at(next), next]) + 100 * x.at((0, column)));
            });
        })?;
        pick.launch(())?;
        assert_eq!(contents(rt, y)?, [1, 202, 313, 314, 415, 606, 607, 810]);
        Ok(())
    }
}
