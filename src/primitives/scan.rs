//! Running sums, by a tree of blocks: their totals go up, and what precedes each comes down. On a CPU an
//! iteration goes through a block. On a GPU a subgroup does, so that its lanes move adjacent elements.

use super::{LANES, ScratchTree, nth};
use crate::prelude::*;

/// The terms that one iteration, or one lane, adds up.
const ROUNDS: usize = 16;

/// Computes the running sums of fields of one axis. Those of floats are differentiable.
///
/// ```
/// # use costate::{ndarray::array, prelude::*, primitives::Scan};
/// # let rt = Runtime::new(Device::interpreter())?;
/// let (counts, starts) = (rt.field::<i32>("counts", [4])?, rt.field::<i32>("starts", [4])?);
/// rt.write(counts, &array![3, 0, 2, 5])?;
/// Scan::new(&rt, 4)?.exclusive(counts, starts)?;
/// assert_eq!(rt.read(starts)?, array![0, 3, 3, 5].into_dyn());
/// # Ok::<(), costate::Error>(())
/// ```
#[derive(Debug)]
pub struct Scan<T: Number> {
    workspace: ScratchTree,
    kernel: Kernel<([Field<T>; 2], Expr<bool>)>,
}

/// What is known of the blocks of the level below.
#[derive(Clone, Copy)]
struct Level<T> {
    len: usize,
    totals: Field<T>,
    preceding: Field<T>,
}

impl<T: Number> Scan<T> {
    /// For fields of `len` elements. Its working fields take at most a seventh as much as one of those.
    pub fn new(rt: &Runtime, len: usize) -> Result<Self> {
        let has_subgroups = rt.session()?.engine.queue.backend.machine().has_subgroups;
        Self::in_blocks(rt, len, has_subgroups)
    }

    fn in_blocks(rt: &Runtime, len: usize, has_subgroups: bool) -> Result<Self> {
        let block = block_size(has_subgroups);
        let above = |&len: &usize| (len > block).then(|| len.div_ceil(block));
        let lens = std::iter::successors(Some(len.div_ceil(block).max(1)), above);
        let levels: Vec<Level<T>> = rt.declare_tree(|root| {
            let level = |len| {
                let [totals, preceding] = [(); 2].map(|()| root.dense([len]).place("scan"));
                Level { len, totals, preceding }
            };
            lens.map(level).collect()
        })?;
        let workspace = ScratchTree::new(rt, len, levels[0].totals);
        levels.iter().try_for_each(|level| workspace.vouch_for_stores(&[&level.totals]))?;
        let kernel = rt.kernel("scan", |[from, to]: [Field<T>; 2], is_inclusive: Expr<bool>| {
            Blocks { len, has_subgroups, from }.scan(to, is_inclusive, &levels);
        })?;
        Ok(Self { workspace, kernel })
    }

    /// Sets each element of `to` to the sum of those of `from` up to the same position. The two
    /// may be one field.
    #[track_caller]
    pub fn inclusive(&self, from: Field<T>, to: Field<T>) -> Result<()> {
        self.launch([from, to], true)
    }

    /// As [`inclusive`](Self::inclusive), but each sum stops short of its position: the first is zero.
    #[track_caller]
    pub fn exclusive(&self, from: Field<T>, to: Field<T>) -> Result<()> {
        self.launch([from, to], false)
    }

    #[track_caller]
    fn launch(&self, fields: [Field<T>; 2], is_inclusive: bool) -> Result<()> {
        self.workspace.check(&fields[0])?;
        self.workspace.check(&fields[1])?;
        self.kernel.launch((fields, is_inclusive))
    }
}

fn block_size(has_subgroups: bool) -> usize {
    if has_subgroups { ROUNDS * LANES } else { ROUNDS }
}

/// The terms of one level.
#[derive(Clone, Copy)]
struct Blocks<T> {
    len: usize,
    has_subgroups: bool,
    from: Field<T>,
}

impl<T: Number> Blocks<T> {
    fn size(self) -> usize {
        block_size(self.has_subgroups)
    }

    fn scan(self, to: Field<T>, is_inclusive: Expr<bool>, above: &[Level<T>]) {
        let level = above.first().filter(|_| self.len > self.size());
        if let Some(&Level { len, totals, preceding }) = level {
            match self.has_subgroups {
                true => self.sum_together(totals),
                false => self.sum_in_turn(totals),
            }
            Self { len, from: totals, ..self }.scan(preceding, false.into(), &above[1..]);
        }
        let start = |block| level.map_or(Expr::<T>::zero(), |level| level.preceding.at(block));
        match self.has_subgroups {
            true => self.scan_together(to, is_inclusive, start),
            false => self.scan_in_turn(to, is_inclusive, start),
        }
    }

    /// Gives each iteration a block: its number, its first position and their count.
    fn for_each(self, body: impl Fn(Expr<i32>, Expr<i32>, Expr<i32>)) {
        parallel(self.len.div_ceil(self.size()), |block| {
            let first = block * self.size() as i32;
            body(block, first, (self.len as i32 - first).min(self.size() as i32));
        });
    }

    fn sum_in_turn(self, totals: Field<T>) {
        self.for_each(|block, first, count| {
            let total = var::<T>(Expr::<T>::zero());
            repeat(count, |k| total.add(self.from.at(nth(self.from, first + k))));
            totals.set(block, total.get());
        });
    }

    fn scan_in_turn(
        self,
        to: Field<T>,
        is_inclusive: Expr<bool>,
        start: impl Fn(Expr<i32>) -> Expr<T>,
    ) {
        self.for_each(|block, first, count| {
            let sum = var::<T>(start(block));
            repeat(count, |k| {
                let before = sum.get();
                sum.add(self.from.at(nth(self.from, first + k)));
                to.set(nth(to, first + k), select::<T>(is_inclusive, sum.get(), before));
            });
        });
    }

    /// The positions of one lane, each with its term. Past the end that is zero.
    fn own_terms(self, block: Expr<i32>, group: Workgroup) -> Vec<(Expr<i32>, Expr<T>)> {
        let term = |round: usize| {
            let position = block * self.size() as i32 + group.thread() + (round * LANES) as i32;
            let load = || self.from.at(nth(self.from, position));
            (position, if_else(position.lt(self.len as i32), load, Expr::<T>::zero))
        };
        (0..self.len.div_ceil(LANES).min(ROUNDS)).map(term).collect()
    }

    fn sum_together(self, totals: Field<T>) {
        workgroups(self.len.div_ceil(self.size()), LANES, |block, group| {
            let terms = self.own_terms(block, group).into_iter();
            let total =
                group.subgroup_sum::<T>(terms.fold(Expr::<T>::zero(), |sum, (_, term)| sum + term));
            when(group.thread().eq(0), || totals.set(block, total));
        });
    }

    fn scan_together(
        self,
        to: Field<T>,
        is_inclusive: Expr<bool>,
        start: impl Fn(Expr<i32>) -> Expr<T>,
    ) {
        workgroups(self.len.div_ceil(self.size()), LANES, |block, group| {
            let (mut sum, lane) = (start(block), group.thread());
            for (position, term) in self.own_terms(block, group) {
                let up_to = group.subgroup_scan::<T>(term);
                let before = || {
                    select::<T>(lane.eq(0), Expr::<T>::zero(), group.shuffle::<T>(up_to, lane - 1))
                };
                let within = if_else(is_inclusive, || up_to, before);
                when(position.lt(self.len as i32), || to.set(nth(to, position), sum + within));
                sum += group.subgroup_sum::<T>(term);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ndarray::Array;

    /// Only a real GPU takes this way by itself.
    #[test]
    fn subgroups_give_running_sums_and_their_derivatives() -> Result<()> {
        let (rt, len) = (Runtime::new(Device::interpreter())?, 2 * ROUNDS * LANES + 70);
        let (x, scan) = (rt.field::<f32>("x", [len])?, Scan::in_blocks(&rt, len, true)?);
        let ones = Array::ones(vec![len]);
        rt.write(x, &ones)?;
        let tape = rt.record(&[&x], || scan.exclusive(x, x))?;
        assert!(rt.read(x)?.into_iter().eq((0..len).map(|k| k as f32)));
        assert!(
            tape.vjp(&Seed::new(x, &ones))?
                .read(x)?
                .into_iter()
                .eq((0..len).rev().map(|k| k as f32))
        );
        scan.inclusive(x, x)?;
        assert!(rt.read(x)?.into_iter().eq((0..len).map(|k| (k * (k + 1) / 2) as f32)));
        Ok(())
    }
}
