//! cudarc's slices.

use costate::{
    interop::{
        Memory,
        cudarc::driver::{CudaContext, CudaSlice},
    },
    prelude::*,
};

use super::owners::{Owner, loans};
use crate::support::{assert_refused, contents};

impl Owner for CudaSlice<f32> {
    fn new(_: &Runtime, values: &[f32]) -> Self {
        CudaContext::new(0).unwrap().new_stream().unwrap().clone_htod(values).unwrap()
    }

    fn memory(&mut self) -> Memory<'_, f32> {
        self.into()
    }

    fn values(&self) -> Vec<f32> {
        let values = self.stream().clone_dtoh(self).unwrap();
        self.stream().synchronize().unwrap();
        values
    }
}

loans!(slices: CudaSlice<f32>, Device::cuda(0), #[ignore = "needs an NVIDIA GPU: make test-cuda"]);

#[test]
#[ignore = "needs an NVIDIA GPU: make test-cuda"]
fn a_view_must_be_aligned_and_on_the_device() -> Result<()> {
    let (rt, host) = (Runtime::new(Device::cuda(0))?, Runtime::new(Device::interpreter())?);
    let (x, mut slice) = (rt.external_field::<Vec3>("x", [1])?, CudaSlice::new(&rt, &[7.0; 8]));
    rt.lend(x, slice.slice_mut(4..7), || rt.fill(x, [1.0, 2.0, 3.0]))?;
    let seen = rt.lend(x, slice.slice(4..7), || {
        contents(&rt, x).and_then(|seen| rt.fill(x, [0.0; 3]).map(|()| seen))
    })?;
    assert_eq!(seen, [1.0, 2.0, 3.0]);
    assert_eq!(slice.values(), [7.0, 7.0, 7.0, 7.0, 1.0, 2.0, 3.0, 7.0]);

    assert_refused(rt.lend(x, slice.slice(1..4), || Ok(())), &["16 bytes"]);
    assert_refused(rt.lend(x, &[0.0; 3][..], || Ok(())), &["the host's"]);
    assert_refused(host.lend(host.external_field::<f32>("y", [8])?, &slice, || Ok(())), &["CUDA"]);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU: make test-cuda"]
fn another_thread_may_wait_for_the_card_while_graphs_are_built() -> Result<()> {
    let (rt, context) = (Runtime::new(Device::cuda(0))?, CudaContext::new(0).unwrap());
    let x = rt.field::<i32>("x", [1000])?;
    let raise = rt.kernel("raise", || parallel(1000, |i| x.add(i, i % 3)))?;
    let mut lengths = (1..200).flat_map(|length| [length; 2]);
    let work = move || {
        lengths
            .try_for_each(|n| (0..n).try_for_each(|_| raise.launch(())).and(rt.synchronise()))?;
        rt.get(x, 1)
    };
    let worker = std::thread::spawn(work);
    while !worker.is_finished() {
        context.synchronize().unwrap();
    }
    assert_eq!(worker.join().unwrap()?, 199 * 200);
    Ok(())
}
