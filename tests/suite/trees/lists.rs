//! Dynamic nodes.

use costate::{ndarray::array, prelude::*};

use crate::support::*;

conformance! {
    fn particles_are_listed_by_cell_with_gradients(rt: &Runtime) -> Result<()> {
        let (id, mass) = rt.tree(|root| {
            let lists = root.pointer([8]).dense([2]).dynamic(50, 4).offset([-8, 1]);
            (lists.place::<i32>("id"), lists.place::<f32>("mass"))
        })?;
        let p = field_of(rt, "p", &Vec::from_iter((0..30).map(|k| k as f32 / 8.0)))?;
        let (loss, lengths) = (rt.field::<f32>("loss", [])?, rt.field::<i32>("lengths", [16])?);
        let rollout = rt.kernel("rollout", || {
            parallel(30, |k| {
                let cell = k % 3 * 5 - 7;
                mass.set((cell, id.append(cell, k)), 3.0 * p.at(k));
            });
            parallel_over(id, |at| loss.add((), mass.at(at) * id.at(at).cast::<f32>()));
            parallel(16, |cell| lengths.set(cell, id.length(cell - 8)));
        })?;
        let tape = rt.record(&[&p], || rollout.launch(()))?;
        assert_eq!(contents(rt, lengths)?, [0, 10, 0, 0, 0, 0, 10, 0, 0, 0, 0, 10, 0, 0, 0, 0]);
        assert_eq!([10, 11].map(|at| rt.is_active(&id, [-2, at])), [Ok(true), Ok(false)]);
        assert_slopes(&tape, loss, p, &Vec::from_iter((0..30).map(|k| 3.0 * f64::from(k))))
    }

    fn lists_that_have_no_block_do_not_race(rt: &Runtime) -> Result<()> {
        let lists = rt.tree(|root| root.pointer([8]).dynamic(8, 2).place::<f32>("lists"))?;
        let (chosen, lengths) = (field_of(rt, "chosen", &[1, 2, 3])?, rt.field::<i32>("lengths", [3])?);
        let take = rt.kernel("take", || {
            parallel(3, |i| {
                lengths.set(i, lists.length(chosen.at(i)));
                lists.deactivate(chosen.at(i));
            });
        })?;
        rt.append(lists, 2, 1.0)?;
        take.launch(())?;
        assert_eq!((contents(rt, lengths)?, rt.length(&lists, 2)?), (vec![0, 1, 0], 0));
        rt.set(chosen, 0, 2)?;
        take.launch(())?;
        assert_refused(rt.synchronise(), &["race", "`lists.length`"]);
        Ok(())
    }

    fn a_full_list_is_an_error_and_keeps_what_it_had(rt: &Runtime) -> Result<()> {
        let list = rt.tree(|root| root.dynamic(3, 2).place::<Vec2>("list"))?;
        (0..3).try_for_each(|k| rt.append(list, (), [k as f32, 1.0]))?;
        rt.synchronise()?;
        rt.append(list, (), [9.0, 9.0])?;
        assert_refused(rt.synchronise(), &["index 3 is outside 0..3", "`list`"]);
        assert_eq!(rt.length(&list, ())?, 3);
        assert_eq!(rt.read(list)?, array![[0.0, 1.0], [1.0, 1.0], [2.0, 1.0]].into_dyn());
        rt.deactivate(&list, ())?;
        rt.append(list, (), [5.0, 6.0])?;
        assert_eq!(rt.read_active(list)?.1, array![[5.0, 6.0]].into_dyn());
        Ok(())
    }
}

#[test]
fn the_index_of_an_append_lengthens_any_list_that_is_shorter() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let lists = rt.tree(|root| root.dense([3]).dynamic(8, 2).place::<f32>("lists"))?;
    let write = rt.kernel("write", |other: Expr<i32>| {
        lists.set((other, lists.append(0, 1.0)), 2.0);
        let index = lists.append(2, 3.0);
        lists.deactivate(2);
        lists.set((2, index), 4.0);
    })?;
    write.launch(1)?;
    assert_eq!(rt.read_active(lists)?.1, array![1.0, 2.0, 4.0].into_dyn());
    Ok(())
}

#[test]
fn misuse_of_a_list_is_named() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let lists = rt.tree(|root| root.dense([4]).dynamic(8, 2).place::<i32>("lists"))?;
    let plain = rt.field::<i32>("plain", [4])?;
    assert_refused(rt.kernel("k", || _ = plain.append((), 1)), &["`plain` is no list"]);
    assert_refused(rt.length(&plain, ()), &["`plain`", "no list"]);
    assert_refused(rt.append(plain, (), 1), &["`plain`", "no list"]);
    assert_refused(rt.kernel("k", || lists.deactivate((0, 1))), &["named by 1 indices, not 2"]);
    let peeks = rt.kernel("peeks", || parallel(4, |i| _ = lists.append(0, lists.length(0) + i)))?;
    peeks.launch(())?;
    assert_refused(rt.synchronise(), &["race", "`lists.length`"]);
    Ok(())
}
