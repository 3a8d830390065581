//! Adds the threads' private copies of a slot to its buffer, always in the same order.

use std::ops::Range;

use crate::ir::{Arrangement, Layout, Type};

/// The bytes that make a merge worth sharing.
const GRAIN_BYTES: usize = 8 << 10;
/// The bytes of a slot that a core's own cache can be expected to hold.
const CACHED_BYTES: usize = 512 << 10;

/// Whether the merge of a slot is worth more than one thread.
pub fn is_shared(layout: &Layout) -> bool {
    layout.bytes() > GRAIN_BYTES
}

/// Does one of `shares` shares of adding the given cells of each copy to `buffer`, and clearing them.
///
/// # Safety
///
/// The buffer and the copies are distinct, have `layout`, and are in use by the other shares only.
pub unsafe fn merge(
    layout: &Layout,
    buffer: *mut u8,
    copies: &[(*mut u8, Range<usize>)],
    share: usize,
    shares: usize,
) {
    // If the slot fits their caches, each thread takes the cells that a loop over it would, and has
    // there. Else they share the touched ones evenly.
    let (mut start, mut end) = (0, layout.cells());
    if layout.bytes() / shares > CACHED_BYTES {
        let used = copies.iter().map(|(_, cells)| cells).filter(|cells| !cells.is_empty());
        end = used.clone().map(|cells| cells.end).fold(0, usize::max);
        start = used.map(|cells| cells.start).fold(end, usize::min);
    }
    let [from, to] = [share, share + 1].map(|k| start + (end - start) * k / shares);
    for (copy, touched) in copies {
        // SAFETY: the cells are within the layout, and no other share has any of them.
        unsafe { drain_into(buffer, *copy, layout, from.max(touched.start)..to.min(touched.end)) };
    }
}

/// # Safety
///
/// Both buffers have `layout`, and nothing else uses these cells of them.
unsafe fn drain_into(buffer: *mut u8, copy: *mut u8, layout: &Layout, cells: Range<usize>) {
    let types = layout.types();
    let is_one_run =
        layout.arrangement() == Arrangement::Interleaved && types.iter().all(|&ty| ty == types[0]);
    for (component, &ty) in types.iter().enumerate().take(if is_one_run { 1 } else { types.len() })
    {
        let stride = layout.stride(component) / ty.size();
        let (step, count) =
            if is_one_run { (1, cells.len() * stride) } else { (stride, cells.len()) };
        let start = layout.offset(component) + cells.start * layout.stride(component);
        let (to, from) = (buffer.wrapping_add(start), copy.wrapping_add(start));
        // SAFETY: these are the scalars of the component in `cells`.
        unsafe {
            match ty {
                Type::F32 => drain::<f32>(to, from, count, step, |a, b| a + b),
                Type::F64 => drain::<f64>(to, from, count, step, |a, b| a + b),
                Type::I64 => drain::<i64>(to, from, count, step, i64::wrapping_add),
                _ => drain::<u32>(to, from, count, step, u32::wrapping_add),
            }
        }
    }
}

/// # Safety
///
/// Both pointers lead to `count` values, `step` apart, that nothing else uses.
unsafe fn drain<T: Copy + Default>(
    to: *mut u8,
    from: *mut u8,
    count: usize,
    step: usize,
    add: impl Fn(T, T) -> T,
) {
    // SAFETY: as the caller promises.
    let one = |k: usize| unsafe {
        let (to, from) = (to.cast::<T>().add(k), from.cast::<T>().add(k));
        to.write(add(to.read(), from.replace(T::default())));
    };
    // Spelled out, so that the common case is vectorised.
    if step == 1 { (0..count).for_each(one) } else { (0..count).for_each(|k| one(k * step)) }
}
