//! Snapshots of the optimised IR, which is the same for every back end.

use costate::{Phase, prelude::*};
use proptest::{arbitrary::any, array::uniform3, prop_oneof, strategy::Strategy};

use crate::support::*;

fn ir_of(rt: &Runtime, kernel: &str, phase: Phase) -> Result<String> {
    let listings = rt.listings()?.into_iter();
    let own = listings.filter(|listing| listing.kernel == kernel && listing.phase == phase);
    Ok(own.map(|listing| listing.ir).collect())
}

#[test]
fn constant_offsets_fold_and_repeated_loads_merge() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let x = rt.tree(|root| root.dense([10]).offset([-1]).place::<f32>("x"))?;
    let y = rt.field::<f32>("y", [8])?;
    let shift = |i: Expr<i32>, by: i32| x.at(i + 2 + (by - 2));
    let stencil = rt.kernel("stencil", || {
        parallel(8, |i| y.set(i, shift(i, 1) * x.at(i + 1) - shift(i, -1) * shift(i, 0)));
    })?;
    stencil.launch(())?;
    assert_eq!(ir_of(&rt, "stencil", Phase::Forward)?, include_str!("listings/stencil.ir"));
    Ok(())
}

/// The IR of a kernel that stores `indices(b, k)`, for `b` in `blocks` and `k` in `0..4`.
fn folded<const N: usize>(
    blocks: std::ops::Range<i32>,
    indices: impl Fn(Expr<i32>, Expr<i32>) -> [Expr<i32>; N],
) -> Result<String> {
    let rt = Runtime::new(Device::interpreter())?;
    let out = rt.tree(|root| {
        root.dense([blocks.len(), 4]).offset([blocks.start, 0]).place::<Vector<i32, N>>("out")
    })?;
    let store = |cell: Cell| out.set(cell, indices(cell[0], cell[1]));
    rt.kernel("fold", || parallel_over(out, store))?.launch(())?;
    ir_of(&rt, "fold", Phase::Forward)
}

#[test]
fn offsets_and_needless_divisions_of_indices_go() -> Result<()> {
    let ir = folded(0..8, |b, k| {
        let (i, j) = (b * 4 + k - 32, b * 6 + k);
        let position = i + 32;
        let nested = (b * 16 + k * 4 + 3) >> 2;
        [
            b - 32 + 32,
            position / 4,
            position % 4,
            j / 6,
            j % 6,
            b / 8,
            b % 8,
            nested >> 2,
            nested & 3,
        ]
    })?;
    assert_eq!(ir, include_str!("listings/needless_divisions.ir"));
    Ok(())
}

#[test]
fn divisions_that_round_down_go_for_negative_indices_too() -> Result<()> {
    let ir = folded(-8..8, |b, k| {
        let (i, j) = ((b << 2) + k, b * 6 + k);
        [i >> 2, i & 3, i.div_euclid(4), i.rem_euclid(4), j.div_euclid(6), j.rem_euclid(6)]
    })?;
    assert_eq!(ir, include_str!("listings/floored_divisions.ir"));
    Ok(())
}

#[test]
fn powers_of_two_become_shifts_and_masks_where_the_sign_allows() -> Result<()> {
    let ir = folded(-32..32, |b, _| {
        [(b + 32) / 8, (b + 32) % 8, b.div_euclid(8), b.rem_euclid(8), b / 8, b % 8]
    })?;
    assert_eq!(ir, include_str!("listings/shifts.ir"));
    Ok(())
}

#[test]
fn folded_divisions_keep_their_values() {
    let number = || prop_oneof![-40..40, (0..31u32).prop_map(|k| 1 << k), any::<i32>()];
    let divisor = prop_oneof![1..13, (0..31u32).prop_map(|k| 1 << k), -4..0];
    let factor = || prop_oneof![-2..9, (-2..5).prop_map(|k| 12 * k), number()];
    for_all(600, (uniform3(factor()), number(), -9..9, divisor), |numbers| {
        let ([p, q, r], c, start, d): ([i32; 3], i32, i32, i32) = numbers;
        let rt = Runtime::new(Device::interpreter())?;
        let out = rt.field::<Vector<i32, 6>>("out", [5, 4])?;
        let divide = |[b, k]: [Expr<i32>; 2]| {
            let i = (b * p + k * q) * r + c - k;
            let parts = [i / d, i % d, i.div_euclid(d), i.rem_euclid(d), i >> d, i & (d - 1)];
            out.set((b - start, k), parts);
        };
        rt.kernel("divide", || parallel((start..start + 5, 4), divide))?.launch(())?;
        let parts = |(b, k): (i32, i32)| {
            let [b, k, p, q, r, c] = [b, k, p, q, r, c].map(std::num::Wrapping);
            let i = ((b * p + k * q) * r + c - k).0;
            let floored = [i.wrapping_div_euclid(d), i.wrapping_rem_euclid(d)];
            [[i.wrapping_div(d), i.wrapping_rem(d)], floored, [i >> (d & 31), i & (d - 1)]].concat()
        };
        let cells = (start..start + 5).flat_map(|b| (0..4).map(move |k| (b, k)));
        assert_eq!(contents(&rt, out)?, Vec::from_iter(cells.flat_map(parts)));
        Ok(())
    });
}

#[test]
fn updates_in_place_become_one_load_and_one_store() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let v = rt.field::<f32>("v", [8])?;
    let bounce = rt.kernel("bounce", |dt: Expr<f32>| {
        parallel(8, |i| {
            v.add(i, dt);
            when(v.at(i).lt(0.0), || v.set(i, v.at(i) * -0.5));
            v.set(i, v.at(i).sin());
        });
    })?;
    bounce.launch(0.5)?;
    assert_eq!(ir_of(&rt, "bounce", Phase::Forward)?, include_str!("listings/bounce.ir"));
    rt.record(&[&v], || bounce.launch(0.5))?;
    assert_eq!(ir_of(&rt, "bounce", Phase::Adjoint)?, include_str!("listings/bounce_adjoint.ir"));
    Ok(())
}
