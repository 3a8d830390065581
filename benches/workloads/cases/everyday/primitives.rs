//! Sorting, scanning and copying, with no derivative. One element of the result stands for a loss.

use costate::{
    prelude::*,
    primitives::{Scan, Sort},
};

use super::super::{
    inputs::{randomise, uniform},
    workload::Workload,
};

/// The order of n keys.
pub fn sort(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    let (keys, order) = (rt.field::<f32>("keys", [n])?, rt.field::<i32>("order", [n])?);
    let (sort, first) = (Sort::new(rt, n)?, rt.field::<f32>("first", [])?);
    randomise(rt, keys, 1, 0.0..1.0)?;
    let measure = rt.kernel("measure", || first.set((), order.at(0).cast::<f32>()))?;
    Workload::value(rt, first, move || sort.order(keys, order).and_then(|()| measure.launch(())))
}

/// The running sums of n numbers.
pub fn scan(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    let (terms, sums) = (rt.field::<f32>("terms", [n])?, rt.field::<f32>("sums", [n])?);
    let (scan, last) = (Scan::new(rt, n)?, rt.field::<f32>("last", [])?);
    randomise(rt, terms, 1, 0.0..1.0)?;
    let measure = rt.kernel("measure", || last.set((), sums.at(n as i32 - 1)))?;
    Workload::value(rt, last, move || scan.inclusive(terms, sums).and_then(|()| measure.launch(())))
}

/// n numbers from the host to the device and back.
pub fn transfer(rt: &Runtime, n: usize) -> Result<Workload<f32>> {
    let (x, last) = (rt.field::<f32>("x", [n])?, rt.field::<f32>("last", [])?);
    let (values, runtime) = (uniform(&[n], 1, 0.0..1.0), rt.clone());
    Workload::value(rt, last, move || {
        runtime.write(x, &values)?;
        runtime.set(last, (), runtime.read(x)?[n - 1])
    })
}
