//! Works out which parts of earlier jobs a part has to wait for, from the bytes that each can reach.
//!
//! A loop over the cells of fields needs only what the same part of the loops before it wrote. A
//! stencil needs its neighbours' rows too. Only a gather, or a loop that is cut in another way, needs
//! a barrier.

use std::ops::Range;

use super::{division::Cuts, rows::RowWindow, team::BARRIER};
use crate::ir::{Arrangement, Layout};

/// When this many uses are remembered, a barrier lets them be forgotten.
const MAX_USES: usize = 64;

/// What a job does to a buffer.
#[derive(Clone, PartialEq)]
pub struct BufferUse {
    addresses: Range<usize>,
    writes: bool,
    /// `None` if any part can reach any byte.
    shares: Option<ByteShares>,
}

/// A part reaches the bytes between its cuts, each moved by one of the `margins`.
#[derive(Clone, Copy, PartialEq)]
struct ByteShares {
    cuts: Cuts,
    margins: [i64; 2],
    /// The bytes are counted anew in each plane, and in each step of the axis outside the one that is
    /// cut. These are the lengths of the two, or zero where there is only one.
    periods: [usize; 2],
}

impl BufferUse {
    pub fn anywhere(start: *const u8, bytes: usize, writes: bool) -> Self {
        Self { addresses: start.addr()..start.addr() + bytes, writes, shares: None }
    }

    pub fn of_bytes(start: *const u8, bytes: usize, writes: bool, cuts: Cuts) -> Self {
        let shares = Some(ByteShares { cuts, margins: [0; 2], periods: [0; 2] });
        Self { shares, ..Self::anywhere(start, bytes, writes) }
    }

    /// Each part writes its own cells.
    pub fn of_cells(start: *const u8, layout: &Layout, cuts: Cuts) -> Self {
        let shares = ByteShares::of(layout, cuts, 1, [0; 2], 0);
        Self { shares, ..Self::anywhere(start, layout.bytes(), true) }
    }

    /// Each part reaches a window around its rows of a domain.
    pub fn of_rows(
        start: *const u8,
        layout: &Layout,
        writes: bool,
        (rows, RowWindow { axis, offsets }): (Cuts, RowWindow),
    ) -> Self {
        let (extent, row) = (layout.axes()[axis], layout.cells_per_step(axis));
        let rows = Cuts { start: rows.start - i64::from(extent.start), ..rows };
        let period = Some(row * extent.len).filter(|&cells| cells < layout.cells());
        let shares = ByteShares::of(layout, rows, row, offsets, period.unwrap_or(0));
        Self { shares, ..Self::anywhere(start, layout.bytes(), writes) }
    }

    /// No other job can overlap one with this use.
    pub const EVERYTHING: Self = Self { addresses: 0..usize::MAX, writes: true, shares: None };

    pub fn conflicts_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.addresses, &other.addresses);
        (self.writes || other.writes) && ours.start < theirs.end && theirs.start < ours.end
    }

    /// The shares of both, if they count the same bytes in the same way.
    fn comparable(&self, other: &Self) -> Option<(ByteShares, ByteShares)> {
        let is_same = self.addresses.start == other.addresses.start;
        self.shares.zip(other.shares).filter(|(a, b)| is_same && a.periods == b.periods)
    }

    /// How far apart two of `parts` parts can be, if they meet through these uses.
    fn radius(&self, other: &Self, parts: usize) -> usize {
        if !self.conflicts_with(other) {
            return 0;
        }
        self.comparable(other).map_or(BARRIER, |(a, b)| a.radius(&b, parts))
    }

    /// For the uses of row zero of two launches: how far apart two rows can be that meet.
    pub fn rows_apart(&self, other: &Self) -> Option<i64> {
        let (a, b) = self.comparable(other).filter(|(a, b)| a.cuts.step == b.cuts.step)?;
        let past = |a: ByteShares, b: ByteShares| {
            a.cuts.start + a.margins[1] - b.cuts.start - b.margins[0]
        };
        (past(a, b).max(past(b, a)) + a.cuts.step - 1).checked_div(a.cuts.step)
    }
}

impl ByteShares {
    /// For cuts and margins in rows of `row` cells, which repeat every `period` cells.
    fn of(
        layout: &Layout,
        rows: Cuts,
        row: usize,
        margins: [i32; 2],
        period: usize,
    ) -> Option<Self> {
        let (types, stride) = (layout.types(), layout.stride(0));
        let plane = match layout.arrangement() {
            Arrangement::Planar if types.iter().any(|ty| ty.size() != stride) => return None,
            Arrangement::Planar if types.len() > 1 => layout.offset(1),
            _ => 0,
        };
        // A domain that lies far outside the slot fails its checks, and must not overflow here.
        let bytes = |rows: i64| {
            rows.checked_mul((row * stride) as i64).filter(|bytes| bytes.unsigned_abs() < 1 << 60)
        };
        bytes(rows.step * rows.units as i64)?;
        Some(Self {
            cuts: Cuts { start: bytes(rows.start)?, step: bytes(rows.step)?, ..rows },
            margins: [bytes(margins[0].into())?, bytes(margins[1].into())?],
            periods: [plane, period * stride],
        })
    }

    fn radius(&self, other: &Self, parts: usize) -> usize {
        let (a, b) = (self.cuts, other.cuts);
        let mut overlap =
            (self.margins[1] - other.margins[0]).max(other.margins[1] - self.margins[0]);
        if a != b {
            // But for their rounding to units, two sets of cuts differ most at one of the ends.
            let apart = |end| (a.at(end, 1) - b.at(end, 1)).abs();
            overlap += apart(0).max(apart(1)) + a.step.max(b.step);
        }
        let shortest = |cuts: Cuts| cuts.step as usize * (cuts.units / parts);
        match shortest(a).min(shortest(b)) {
            _ if overlap <= 0 => 0,
            0 => BARRIER,
            shortest => (overlap as usize).div_ceil(shortest),
        }
    }
}

/// The uses of buffers since the last barrier. All those jobs have the same number of parts.
#[derive(Default)]
pub struct Dependences(Vec<BufferUse>);

impl Dependences {
    /// Notes the uses of the next job. Gives the distance within which its parts must wait for those
    /// of all earlier jobs, or `BARRIER`, as it does if one `is_due` anyway.
    pub fn add(&mut self, uses: &[BufferUse], parts: usize, is_due: bool) -> usize {
        let radii = uses.iter().flat_map(|new| self.0.iter().map(|old| new.radius(old, parts)));
        let mut radius =
            if is_due || self.0.len() >= MAX_USES { BARRIER } else { radii.fold(0, usize::max) };
        if radius >= parts - 1 {
            radius = BARRIER;
            self.0.clear();
        }
        for new in uses {
            if !self.0.contains(new) {
                self.0.push(new.clone());
            }
        }
        radius
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_that_meet_lie_within_the_radius() {
        let shares = |seed: i64| ByteShares {
            cuts: Cuts { start: seed % 7 - 3, step: 1 + seed % 5, units: 8 + seed as usize % 43 },
            margins: [-(seed % 3), seed % 4 - seed % 3],
            periods: [0; 2],
        };
        let reached = |shares: ByteShares, part| {
            [0, 1].map(|side| shares.cuts.at(part + side, 8) + shares.margins[side])
        };
        for (a, b) in (0..200).flat_map(|a| (0..200).map(move |b| (shares(a), shares(b)))) {
            let radius = a.radius(&b, 8);
            for (p, q) in (0..64).map(|pair| (pair / 8, pair % 8)) {
                let (ours, theirs) = (reached(a, p), reached(b, q));
                assert!(p.abs_diff(q) <= radius || ours[1] <= theirs[0] || theirs[1] <= ours[0]);
            }
        }
        let rows = ByteShares { margins: [0; 2], ..shares(30) };
        let stencil = ByteShares { margins: [-1, 1], ..rows };
        assert_eq!([rows.radius(&rows, 8), rows.radius(&stencil, 8)], [0, 1]);
    }
}
