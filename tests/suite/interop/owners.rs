//! What holds of a loan on every device. The numbers are small integers, so all sums are exact.

use std::panic::{AssertUnwindSafe, catch_unwind};

use costate::{
    interop::Memory,
    ndarray::{Array, ArrayD},
    prelude::*,
};

use crate::support::{assert_refused, assert_usable, contents};

/// Has memory that a runtime's device can use.
pub trait Owner {
    fn new(rt: &Runtime, values: &[f32]) -> Self;
    fn memory(&mut self) -> Memory<'_, f32>;
    fn values(&self) -> Vec<f32>;
}

pub fn numbers(len: usize) -> Vec<f32> {
    (0..len).map(|k| (k * k % 7) as f32 - 3.0).collect()
}

/// A module with a test for each of the functions below.
macro_rules! loans {
    ($module:ident: $owner:ty, $device:expr $(, #[$attribute:meta])?) => {
        loans! {
            $module: $owner, $device, [$(#[$attribute])?],
            elements_of_every_width_act_as_in_a_field_of_its_own
            a_tape_and_a_snapshot_outlive_the_memory
            the_memory_ends_with_the_last_contents
            a_panic_or_an_error_ends_the_loan
        }
    };
    ($module:ident: $owner:ty, $device:expr, $attributes:tt, $($test:ident)*) => {
        mod $module {
            use super::*;
            $(loans!(@test $test, $owner, $device, $attributes);)*
        }
    };
    (@test $test:ident, $owner:ty, $device:expr, [$(#[$attribute:meta])?]) => {
        #[test]
        $(#[$attribute])?
        fn $test() -> Result<()> {
            crate::interop::owners::$test::<$owner>(&Runtime::new($device)?)
        }
    };
}
pub(super) use loans;

/// Loads and adds in order, under a mask, as a stencil and at scattered cells, up to both ends.
fn stir<const N: usize>(x: Field<Vector<f32, N>>, y: Field<Vector<f32, N>>, n: usize) {
    parallel(n, |i| x.add(i, x.at(i)));
    parallel(n, |i| y.set(i, x.at((i * 5 + 1) % n)));
    parallel(n, |i| when(i.gt(0), || y.add(i, x.at(i - 1))));
    parallel(n, |i| when(i.lt(n - 1), || x.add(i + 1, y.at(i))));
    parallel(n - 2, |i| (0..3).for_each(|k| x.add(i + k, y.at(i))));
    parallel(n, |i| (0..2).for_each(|k| y.add(i, x.at(i * 3 % (n - 1) + k))));
    parallel(n, |i| x.add(i * 3 % n, y.at(i)));
}

fn compare<O: Owner, const N: usize>(rt: &Runtime) -> Result<()> {
    let (n, start) = (37, numbers(37 * N));
    let array = ArrayD::from_shape_vec(vec![n, N], start.clone()).unwrap();
    let (own, y) = (rt.field("own", [n])?, rt.field("y", [n])?);
    let kernel = rt.kernel("stir", |x: Field<Vector<f32, N>>| stir(x, y, n))?;
    let gradient = |x| rt.record(&[&x], || kernel.launch(x))?.vjp(&Seed::new(x, &array))?.read(x);
    rt.write(own, &array)?;
    let (slopes, end) = (gradient(own)?, contents(rt, own)?);

    let (x, [mut plain, mut recorded]) =
        (rt.external_field("x", [n])?, [0; 2].map(|_| O::new(rt, &start)));
    rt.lend(x, plain.memory(), || kernel.launch(x))?;
    assert_eq!(rt.lend(x, recorded.memory(), || gradient(x))?, slopes, "{N} wide");
    assert_eq!([plain.values(), recorded.values()], [end.clone(), end], "{N} wide");
    Ok(())
}

pub fn elements_of_every_width_act_as_in_a_field_of_its_own<O: Owner>(rt: &Runtime) -> Result<()> {
    compare::<O, 1>(rt).and(compare::<O, 3>(rt)).and(compare::<O, 6>(rt))
}

pub fn a_tape_and_a_snapshot_outlive_the_memory<O: Owner>(rt: &Runtime) -> Result<()> {
    let (x, loss) = (rt.external_field::<f32>("x", [300])?, rt.field::<f32>("loss", [])?);
    let measure = rt.kernel("measure", || parallel(300, |i| loss.add((), x.at(i).squared())))?;
    let (start, mut owner) = (numbers(300), O::new(rt, &numbers(300)));
    rt.fill(x, 9.0)?;
    let (tape, saved) = rt.lend(x, owner.memory(), || {
        Ok((rt.record(&[&x], || measure.launch(()))?, rt.save(&[&x])?))
    })?;
    assert_eq!(contents(rt, x)?, [9.0; 300]);

    rt.lend(x, owner.memory(), || rt.fill(x, 5.0))?;
    assert_eq!(owner.values(), [5.0; 300]);
    drop(owner);
    assert!(tape.gradient(loss)?.read(x)?.into_iter().eq(start.iter().map(|x| 2.0 * x)));
    rt.restore(&saved)?;
    assert_eq!(contents(rt, x)?, start);
    Ok(())
}

/// Versions trade buffers: the memory may end up with a patch's target, a checkpoint or nobody.
pub fn the_memory_ends_with_the_last_contents<O: Owner>(rt: &Runtime) -> Result<()> {
    let (own, x) = (rt.field::<f32>("own", [12, 50])?, rt.external_field::<f32>("x", [12, 50])?);
    let step = rt.kernel("step", |x: Field<f32>, t: Expr<i32>| {
        parallel(50, |i| {
            x.set((t + 1, i), x.at((t, i)) * x.at((0, i)).sign() + x.at((t + 1, i)).abs())
        });
    })?;
    let start = Array::from_shape_vec((12, 50), numbers(600)).unwrap();
    let weights = |x| Seed::new(x, &start);
    let rollout = |x| rt.record(&[&x], || (0..11).try_for_each(|t| step.launch((x, t))));
    type Ending<'a> = &'a dyn Fn(Field<f32>, &Tape) -> Result<()>;
    let endings: [Ending; 5] = [
        &|_, _| Ok(()),
        &|x, tape| tape.vjp(&weights(x)).map(drop),
        &|x, tape| tape.jvp(&weights(x), &[&x]).map(drop),
        &|x, tape| tape.rewind().and(step.launch((x, 3))),
        &|x, _| rt.write(x, &(2.0 * &start)),
    ];
    for ending in endings {
        let run = |x| rollout(x).and_then(|tape| ending(x, &tape).map(|()| tape));
        rt.write(own, &start)?;
        let (tape, end) = (run(own)?, contents(rt, own)?);
        let slopes = tape.vjp(&weights(own))?.read(own)?;

        let mut owner = O::new(rt, &numbers(600));
        let tape = rt.lend(x, owner.memory(), || run(x))?;
        assert_eq!(owner.values(), end);
        assert_eq!(tape.vjp(&weights(x))?.read(x)?, slopes);
        assert_eq!(owner.values(), end);
    }
    Ok(())
}

pub fn a_panic_or_an_error_ends_the_loan<O: Owner>(rt: &Runtime) -> Result<()> {
    let (x, mut owner) = (rt.external_field::<f32>("x", [5])?, O::new(rt, &[0.0; 5]));
    let raise = rt.kernel("raise", |n: Expr<i32>| parallel(n, |i| x.add(i, 1.0)))?;
    let panics = || -> Result<()> {
        raise.launch(5)?;
        std::panic::resume_unwind(Box::new(()))
    };
    assert!(catch_unwind(AssertUnwindSafe(|| rt.lend(x, owner.memory(), panics))).is_err());
    assert_eq!(owner.values(), [1.0; 5]);

    let failed = rt.lend(x, owner.memory(), || rt.record(&[&x], || raise.launch(6)));
    assert!(matches!(failed, Err(Error::OutOfBounds { index: 5, .. })));
    assert_eq!(owner.values(), [1.0; 5]);
    assert!(matches!(
        rt.lend(x, owner.memory(), || raise.launch(6)),
        Err(Error::OutOfBounds { .. })
    ));

    // Neither a kernel that is launched later nor a forgotten loan reaches the memory.
    let before = owner.values();
    std::mem::forget(owner.memory());
    raise.launch(5)?;
    assert_eq!((contents(rt, x)?, owner.values()), (vec![1.0; 5], before));
    assert_refused(rt.lend(x, owner.memory(), || rt.free(&x)), &["`x`", "freed"]);
    assert_usable(rt)
}
