//! Blocking in time. A *band* is a run of launches whose rows can be taken in any order, and depend only
//! on nearby rows of the launches before. Each launch has a *skew*: it keeps that many rows behind the first.
//!
//! ```text
//! launch 2   a a a a . . . . b b b b      Each thread first runs its trapezoid, a or b, as a wavefront:
//! launch 1   a a a a a . . b b b b b      a few rows of every launch, while they are in its cache.
//! launch 0   a a a a a a b b b b b b      The wedges between the trapezoids come after.
//! ```
//!
//! No sum depends on how such a launch is cut, so neither does any result depend on where a band starts.

use smallvec::SmallVec;

use super::{
    dependences::BufferUse,
    division::{Cuts, Division},
    strategy::CpuStrategy,
};

/// What a thread reaches in one launch, above which the next finds little of it in the core's own cache.
const CACHED_BYTES: usize = 1 << 20;
/// The rows of a wavefront may pass half of that for the sake of this many launches.
const LEAST_LAUNCHES: usize = 8;
/// But not this, which a thread can expect of the shared cache.
const MAX_FRONT_BYTES: usize = 8 << 20;
const MAX_LAUNCHES: usize = 32;
/// What one call of a launch's code should reach, for its set-up not to count.
const TILE_BYTES: usize = 64 << 10;

struct Member {
    cuts: Cuts,
    end: i32,
    skew: i64,
}

pub struct Band {
    /// In the schedule, where the others follow it.
    pub first_call: usize,
    pub parts: usize,
    members: SmallVec<[Member; 8]>,
    /// The most that a row of a launch reaches.
    row_bytes: usize,
}

/// A band that can still grow.
pub struct OpenBand {
    pub band: Band,
    /// What one row does, with the number of its member.
    uses: Vec<(BufferUse, usize)>,
}

/// Whether a launch could be in a band, and reaches so much that its rows would else leave the cache
/// before the next needs them.
pub fn outgrows_cache(strategy: &CpuStrategy, division: &Division) -> bool {
    let rows = division.cuts.step as usize * division.cuts.units;
    strategy.is_unordered && strategy.row_bytes.saturating_mul(rows) > CACHED_BYTES * division.parts
}

impl OpenBand {
    pub fn new(first_call: usize, parts: usize) -> Self {
        let band = Band { first_call, parts, members: SmallVec::new(), row_bytes: 1 };
        Self { band, uses: Vec::new() }
    }

    /// Adds a launch over the rows that `cuts` has up to `end`, if it fits. `uses` are those of row zero.
    pub fn admit(
        &mut self,
        row_bytes: usize,
        (cuts, end): (Cuts, i32),
        uses: &[BufferUse],
    ) -> bool {
        let (band, mut skew) = (&mut self.band, 0);
        for (new, (old, member)) in
            uses.iter().flat_map(|new| self.uses.iter().map(move |old| (new, old)))
        {
            if new.conflicts_with(old) {
                let Some(distance) = new.rows_apart(old) else { return false };
                // Rounding to whole vectors can move either launch's cuts.
                let member = &band.members[*member];
                skew = skew.max(member.skew + distance + cuts.step.max(member.cuts.step) - 1);
            }
        }
        let row_bytes = row_bytes.max(band.row_bytes);
        if let Some(first) = band.members.first() {
            let slab = first.cuts.step * (first.cuts.units / band.parts) as i64;
            let front = row_bytes.saturating_mul(skew as usize + 1);
            let room = if band.members.len() < LEAST_LAUNCHES {
                MAX_FRONT_BYTES
            } else {
                CACHED_BYTES / 2
            };
            // Wedges must not touch. There is one fewer than parts, so they stay thin where parts are few.
            let widest = if band.parts == 2 { slab / 8 } else { slab / 2 };
            let sticks_out = (first.cuts.start - cuts.start)
                .abs()
                .max((i64::from(end) - i64::from(first.end)).abs());
            let fits = band.members.len() < MAX_LAUNCHES
                && skew + cuts.step <= widest
                && front <= room
                && sticks_out <= slab / 4;
            if !fits {
                return false;
            }
        }
        self.uses.extend(uses.iter().map(|new| (new.clone(), band.members.len())));
        band.members.push(Member { cuts, end, skew });
        band.row_bytes = row_bytes;
        true
    }
}

impl Band {
    pub fn launches(&self) -> usize {
        self.members.len()
    }

    /// Calls `run` with the number of a launch in the band and some of its rows, in a valid order.
    pub fn trapezoid(&self, part: usize, mut run: impl FnMut(usize, [i32; 2])) {
        let edge = |member: &Member, k: usize, side: i64| match k {
            0 => member.cuts.start,
            _ if k == self.parts => member.end.into(),
            _ => member.row_at(self.border(k) + side * member.skew),
        };
        let mut left: SmallVec<[_; MAX_LAUNCHES]> =
            self.members.iter().map(|m| edge(m, part, 1)..edge(m, part + 1, -1)).collect();
        let height = TILE_BYTES.div_ceil(self.row_bytes) as i64;
        let mut front = self.border(part);
        while left.iter().any(|rows| !rows.is_empty()) {
            front += height;
            for (number, (member, rows)) in self.members.iter().zip(&mut left).enumerate() {
                let end = member.row_at(front - member.skew).min(rows.end);
                if rows.start < end {
                    run(number, [std::mem::replace(&mut rows.start, end) as i32, end as i32]);
                }
            }
        }
    }

    /// The same for the wedge between the trapezoid of `part` and the one before, once both have ended.
    pub fn wedge(&self, part: usize, mut run: impl FnMut(usize, [i32; 2])) {
        for (number, member) in self.members.iter().enumerate().filter(|_| part > 0) {
            let rows = [-1, 1].map(|side| member.row_at(self.border(part) + side * member.skew));
            if rows[0] < rows[1] {
                run(number, rows.map(|row| row as i32));
            }
        }
    }

    fn border(&self, part: usize) -> i64 {
        self.members[0].cuts.at(part, self.parts)
    }
}

impl Member {
    /// The last place up to `row` at which the launch can be cut, or else its start.
    fn row_at(&self, row: i64) -> i64 {
        let Cuts { start, step, .. } = self.cuts;
        if row >= self.end.into() {
            self.end.into()
        } else {
            start + (row - start).max(0) / step * step
        }
    }
}
