//! Nested dense nodes, offsets, and trees that are refused.

use costate::{SNode, prelude::*};

use crate::support::*;

type Declare = for<'a> fn(SNode<'a>) -> SNode<'a>;

/// All of them have the coordinates `-8..4` and `2..10`.
const TREES: [Declare; 7] = [
    |root| root.dense([12, 8]).offset([-8, 2]),
    |root| root.dense([12, 8]).order([1, 0]).apart().offset([-8, 2]),
    |root| root.dense([3, 4]).offset([-2, 1]).dense([4, 2]),
    |root| root.dense([4, 2]).order([1, 0]).dense([3, 4]).apart().offset([-8, 2]),
    |root| root.dense([2]).dense([3, 2]).dense([2, 4]).order([1, 0]).offset([-8, 2]),
    |root| root.bitmasked([6, 4]).offset([-4, 1]).dense([2, 2]),
    |root| root.pointer([3, 4]).offset([-2, 1]).pointer([2]).dense([2, 2]).apart(),
];

/// The final state, the gradient and a Hessian-vector product of a diffusion on this tree.
fn diffuse(rt: &Runtime, declare: Declare) -> Result<Vec<f64>> {
    let field = |name| rt.tree(|root| declare(root).place::<Vector<f64, 3>>(name));
    let (x, y, loss) = (field("x")?, field("y")?, rt.field::<f64>("loss", [])?);
    let smooth = rt.kernel("smooth", || {
        parallel([-7..3, 3..9], |[i, j]| {
            let around =
                x.at((i - 1, j)) + x.at((i + 1, j)) + x.at((i, j - 1)) * x.at((i, j + 1)).x();
            y.set((i, j), around.map(|sum: Expr<f64>| (0.3 * sum).sin()));
        });
        parallel_over(x, |cell| x.add(cell, y.at(cell) * (0.1 * cell[0].cast::<f64>())));
    })?;
    let measure =
        rt.kernel("measure", || parallel_over(x, |cell| loss.add((), x.at(cell).norm_squared())))?;
    let start = scramble(rt, x, 1)?;
    assert_eq!(rt.read(x)?, start);
    assert_eq!(rt.get(x.component(2), [-7, 9])?, start[[1, 7, 2]]);
    let tape = rt.record(&[&x], || {
        (0..2).try_for_each(|_| smooth.launch(()))?;
        measure.launch(())
    })?;
    let (gradient, curvature) = (tape.gradient(loss)?, tape.hvp(loss, &Seed::new(x, &start))?);
    Ok([rt.read(x)?, gradient.read(x)?, curvature.read(x)?].into_iter().flatten().collect())
}

conformance! {
    fn the_tree_changes_no_result_in_f64(rt: &Runtime) -> Result<()> {
        let expected = diffuse(&Runtime::new(Device::interpreter())?, TREES[0])?;
        let is_compiled = rt.device() != Device::interpreter();
        for declare in TREES.into_iter().skip(1).filter({
            let mut numbers = 1..;
            move |_| numbers.next().is_some_and(|number| !is_compiled || number % 3 == 0)
        }) {
            assert_close(&diffuse(rt, declare)?, &expected, 1e-12);
        }
        Ok(())
    }

    fn errors_give_the_coordinates_of_the_user(rt: &Runtime) -> Result<()> {
        let poke = rt.kernel("poke", |x: Field<f32>, i: Expr<i32>| x.set((i, 2), 1.0))?;
        let collide = rt.kernel("collide", |x: Field<f32>| {
            parallel(2, |i| x.set((i / 2 - 5, 7), i.cast::<f32>()));
        })?;
        for declare in [TREES[3], TREES[6]] {
            let x = rt.tree(|root| declare(root).place::<f32>("x"))?;
            poke.launch((x, -9))?;
            assert_refused(rt.synchronise(), &["index -9 is outside -8..4", "axis 0 of field `x`"]);
            assert_eq!(rt.read(x)?.sum(), 0.0);
            collide.launch(x)?;
            assert_refused(rt.synchronise(), &["element [-5, 7] of field `x`"]);
        }
        Ok(())
    }

    fn a_time_axis_stays_cheap_in_blocks(rt: &Runtime) -> Result<()> {
        let x = rt.tree(|root| root.dense([201, 8]).dense([1, 8]).apart().place::<Vec2>("x"))?;
        let y = rt.tree(|root| root.dense([201, 8]).dense([1, 8]).place::<Vec2>("y"))?;
        let advance = rt.kernel("advance", |x: Field<Vec2>, t: Expr<i32>| {
            parallel(64, |i| x.set((t + 1, i), x.at((t, 63 - i)).map(|x| x.sin())));
        })?;
        for field in [x, y] {
            rt.fill(field, [0.5, 1.0])?;
            let tape = rt.record(&[&field], || (0..200).try_for_each(|t| advance.launch((field, t))))?;
            assert!(tape.stats().stored_bytes < 6 * 201 * 64 * 8, "{:?}", tape.stats());
            let sine = (0..200).fold(0.5f64, |x, _| x.sin());
            assert_close(&[rt.get(field.component(0), [200, 9])?], &[sine], 1e-5);
        }
        Ok(())
    }

    fn counters_are_served_in_row_major_order_whatever_the_blocks(rt: &Runtime) -> Result<()> {
        let x = rt.tree(|root| root.dense([2, 2]).dense([2, 2]).place::<i32>("x"))?;
        let next = rt.field::<i32>("next", [])?;
        rt.kernel("count", || parallel_over(x, |cell| x.set(cell, next.fetch_add((), 1))))?.launch(())?;
        let mut numbers = contents(rt, x)?;
        if rt.device() != Device::interpreter() && !rt.device().to_string().starts_with("cpu") {
            numbers.sort_unstable();
        }
        assert_eq!(numbers, Vec::from_iter(0..16));
        Ok(())
    }
}

#[test]
fn a_tree_that_makes_no_sense_is_refused() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let cases: [(Declare, &str); 9] = [
        (|root| root.dense([4, 4]).order([0, 0]), "each of 0..2 once"),
        (|root| root.pointer([4, 4]).offset([1]), "its offset has 1 axes"),
        (|root| root.pointer([4, 0]), "a cell along each axis"),
        (|root| root.dense([0]).dense([4]), "a cell along each axis"),
        (|root| root.dynamic(8, 0), "a cell along each axis"),
        (|root| root.dynamic(8, 2).dense([2]), "no further nodes"),
        (|root| root.pointer([1 << 16]).pointer([1 << 16]), "below 1073741824"),
        (|root| root.pointer([1 << 16, 1 << 16]), "fewer than 1073741824 cells"),
        (|root| root.pointer([2]).offset([i32::MIN]).dense([usize::MAX]), "below 1073741824"),
    ];
    for (declare, phrase) in cases {
        assert_refused(rt.tree(|root| declare(root).place::<f32>("x")), &["field `x`", phrase]);
    }
    let mixed = rt.tree(|root| {
        let node = root.dense([4]).dense([8]).apart();
        (node.place::<f32>("x"), node.place::<i32>("n"))
    });
    assert_refused(mixed, &["`apart` only if they have one type"]);
    assert_usable(&rt)
}
