//! Unrolls short loops of a known length. Their loads then wait for memory together, and their writes can
//! be held back and combined.
//!
//! ```text
//! s = loop k in 0..2 from 0 { s + x[i, k] }   =>   s = (0 + x[i, 0]) + x[i, 1]
//! ```

use super::capabilities::Capabilities;
use crate::{ir::Task, opt::unroll_where};

/// The most statements that a loop may become.
const MAX_UNROLLED: usize = 2048;
/// A driver that runs on the processor compiles slowly, and has no latency to hide.
const MAX_UNROLLED_IN_SOFTWARE: usize = 128;

pub fn unroll_loops(task: &mut Task, device: &Capabilities) {
    let most = if device.is_software { MAX_UNROLLED_IN_SOFTWARE } else { MAX_UNROLLED };
    unroll_where(task, |body, passes| passes.saturating_mul(1 + body.size()) <= most);
}
