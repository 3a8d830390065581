//! Arrays and slices in the host's memory.

use costate::{
    interop::Memory,
    ndarray::{Array1, Array2, ShapeBuilder, array, s},
    prelude::*,
};

use super::owners::{Owner, loans};
use crate::support::{assert_refused, assert_usable, contents};

impl Owner for Vec<f32> {
    fn new(_: &Runtime, values: &[f32]) -> Self {
        values.into()
    }

    fn memory(&mut self) -> Memory<'_, f32> {
        self.as_mut_slice().into()
    }

    fn values(&self) -> Vec<f32> {
        self.clone()
    }
}

loans!(interpreter: Vec<f32>, Device::interpreter());

/// Memory with a page next to it that faults, as does any write to what is lent as read-only.
#[cfg(all(feature = "cpu", target_os = "linux"))]
mod fenced {
    use super::*;
    use crate::interop::owners::numbers;

    /// A multiple of every size of page.
    const PAGE: usize = 1 << 16;
    const UNREADABLE: i32 = 0;
    const READ_ONLY: i32 = 1;

    unsafe extern "C" {
        fn mprotect(start: *mut u8, bytes: usize, access: i32) -> i32;
    }

    pub struct Fenced<const AT_END: bool> {
        pages: memmap2::MmapRaw,
        len: usize,
    }

    impl<const AT_END: bool> Fenced<AT_END> {
        fn protect(&self, page: usize, access: i32) {
            // SAFETY: the page is in the mapping.
            let status =
                unsafe { mprotect(self.pages.as_mut_ptr().add(page * PAGE), PAGE, access) };
            assert_eq!(status, 0);
        }

        fn scalars(&self) -> *mut [f32] {
            let offset = if AT_END { 2 * PAGE - 4 * self.len } else { PAGE };
            std::ptr::slice_from_raw_parts_mut(
                self.pages.as_mut_ptr().wrapping_add(offset).cast(),
                self.len,
            )
        }
    }

    impl<const AT_END: bool> Owner for Fenced<AT_END> {
        fn new(_: &Runtime, values: &[f32]) -> Self {
            let pages = memmap2::MmapMut::map_anon(3 * PAGE).unwrap().into();
            let fenced = Self { pages, len: values.len() };
            [0, 2].into_iter().for_each(|page| fenced.protect(page, UNREADABLE));
            // SAFETY: the scalars are in the middle page, here and below.
            unsafe { &mut *fenced.scalars() }.copy_from_slice(values);
            fenced
        }

        fn memory(&mut self) -> Memory<'_, f32> {
            // SAFETY: as above.
            unsafe { &mut *self.scalars() }.into()
        }

        fn values(&self) -> Vec<f32> {
            // SAFETY: as above.
            unsafe { &*self.scalars() }.into()
        }
    }

    loans!(cpu_at_end: Fenced<true>, Device::cpu());
    loans!(cpu_at_start: Fenced<false>, Device::cpu());
    loans!(cpu_narrow: Fenced<true>, Device::cpu_with(Some(3), Some(256)));

    #[test]
    fn kernels_work_in_the_memory_itself_unless_it_is_read_only() -> Result<()> {
        let rt = Runtime::new(Device::cpu())?;
        let (x, mut owner) =
            (rt.external_field::<f32>("x", [900])?, Fenced::<true>::new(&rt, &numbers(900)));
        let raise = rt.kernel("raise", |i: Expr<i32>| x.add(i, 1.0))?;
        let first = owner.scalars().cast::<f32>();
        rt.lend(x, owner.memory(), || {
            raise.launch(0).and(rt.synchronise())?;
            // SAFETY: nothing is running.
            assert_eq!(unsafe { first.read_volatile() }, -2.0);
            Ok(())
        })?;

        owner.protect(1, READ_ONLY);
        // SAFETY: the scalars are in the middle page.
        rt.lend(x, unsafe { &*owner.scalars() }, || {
            let tape = rt.record(&[&x], || raise.launch(0))?;
            assert_eq!(rt.get(x, 0)?, -1.0);
            tape.rewind()?;
            drop(tape);
            raise.launch(0).and(raise.launch(0))?;
            assert_eq!(rt.get(x, 0)?, 0.0);
            Ok(())
        })?;
        assert_eq!(owner.values()[0], -2.0);
        Ok(())
    }
}

#[test]
fn loans_nest_and_take_views() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let [from, to] =
        ["from", "to"].map(|name| rt.external_field::<Vector<i32, 3>>(name, [1]).unwrap());
    let mut rows = array![[1, 2, 3], [4, 5, 6], [7, 8, 9]];
    let (first, mut second, third) = rows.multi_slice_mut((s![..1, ..], s![1..2, ..], s![2.., ..]));
    rt.lend(from, &first, || {
        rt.lend(to, &mut second, || {
            rt.lend(to, third, || rt.fill(to, [0, 1, 0]))?;
            assert_eq!(contents(&rt, to)?, [4, 5, 6]);
            rt.copy(from, to)
        })
    })?;
    assert_eq!(rows, array![[1, 2, 3], [1, 2, 3], [0, 1, 0]]);
    Ok(())
}

#[test]
fn an_optimiser_steps_in_the_array() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let (x, loss) = (rt.external_field::<Vec3>("x", [1])?, rt.field::<f32>("loss", [])?);
    let measure = rt.kernel("measure", || loss.set((), x.at(0).norm_squared()))?;
    let (mut descent, mut point) =
        (costate::optim::GradientDescent::new(&rt, &[&x], 0.25)?, array![[4.0, 8.0, -4.0]]);
    for _ in 0..2 {
        rt.lend(x, &mut point, || {
            descent.step(&rt.record(&[&x], || measure.launch(()))?.gradient(loss)?)
        })?;
    }
    assert_eq!(point, array![[1.0, 2.0, -1.0]]);
    Ok(())
}

#[test]
fn what_cannot_be_lent_is_refused() -> Result<()> {
    let rt = Runtime::new(Device::interpreter())?;
    let (x, own) = (rt.external_field::<Vec3>("x", [2])?, rt.field::<Vec3>("own", [2])?);
    let (array, nothing) = (Array2::zeros((2, 3)), || Ok(()));
    assert_refused(rt.lend(own, &array, nothing), &["`own`", "external_field"]);
    assert_refused(rt.lend(x.component(1), &Array1::zeros(2), nothing), &["whole"]);
    assert_refused(rt.lend(x, &Array2::zeros((2, 3).f()), nothing), &["`x`", "row-major"]);
    assert_refused(rt.lend(x, Array2::zeros((2, 4)).slice(s![.., ..3]), nothing), &["gaps"]);
    assert_refused(rt.lend(x, array.slice(s![..;-1, ..]), nothing), &["row-major"]);
    assert_refused(rt.lend(x, &Array2::zeros((3, 2)), nothing), &["[2, 3]", "[3, 2]"]);
    assert_refused(rt.lend(x, &[0.0; 5][..], nothing), &["6 scalars", "memory 5"]);
    assert_refused(rt.record(&[], || rt.lend(x, &array, nothing)), &["inside a recording"]);
    assert_refused(rt.graph(|_| rt.lend(x, &array, nothing)), &["a loan", "graph"]);
    let operator = |_, _| rt.lend(x, &array, nothing);
    let solver = costate::solve::Solver::conjugate_gradients(&rt, own)?;
    assert_refused(solver.solve(&operator, own, own), &["a loan", "operator"]);
    let empty = rt.external_field::<f32>("empty", [0])?;
    assert!(rt.lend(empty, &Array1::zeros(0), || contents(&rt, empty))?.is_empty());
    assert_usable(&rt)
}
