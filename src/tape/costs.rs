//! The bytes that keeping each action of a rolled plan takes, rolled like the plan.

use std::ops::Range;

#[derive(Default)]
pub struct Costs {
    cycles: Vec<Cycle>,
    len: usize,
}

/// Costs that repeat from a position up to the start of the next cycle.
struct Cycle {
    start: usize,
    /// The sum of all earlier costs.
    before: usize,
    /// The running sums of one pass, from zero on.
    sums: Vec<usize>,
}

impl Costs {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Appends the costs of one pass, so many times.
    pub fn push(&mut self, pass: &[usize], passes: usize) {
        let (start, before) = (self.len, self.sum_below(self.len));
        let is_unrepeated = |last: &Cycle| last.start + last.sums.len() - 1 == start;
        if passes != 1 || !self.cycles.last().is_some_and(is_unrepeated) {
            self.cycles.push(Cycle { start, before, sums: vec![0] });
        }
        let sums = &mut self.cycles.last_mut().expect("there is one by now").sums;
        pass.iter().for_each(|cost| sums.push(sums[sums.len() - 1] + cost));
        self.len += pass.len() * passes;
    }

    pub fn get(&self, position: usize) -> usize {
        self.sum(position..position + 1)
    }

    pub fn sum(&self, range: Range<usize>) -> usize {
        self.sum_below(range.end) - self.sum_below(range.start)
    }

    fn sum_below(&self, position: usize) -> usize {
        let earlier = &self.cycles[..self.cycles.partition_point(|cycle| cycle.start < position)];
        earlier.last().map_or(0, |Cycle { start, before, sums }| {
            let (distance, period) = (position - start, sums.len() - 1);
            before + distance / period * sums[period] + sums[distance % period]
        })
    }
}
