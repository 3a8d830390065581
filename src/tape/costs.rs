//! The bytes that keeping each action of a rolled plan takes, rolled like the plan.

#[derive(Default)]
pub struct Costs {
    /// Each has the position of its first action, and the costs that repeat from there to the next.
    cycles: Vec<(usize, Vec<usize>)>,
    len: usize,
}

impl Costs {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Appends the costs of one pass, so many times.
    pub fn push(&mut self, pass: Vec<usize>, passes: usize) {
        let start = self.len;
        self.len += pass.len() * passes;
        match self.cycles.last_mut() {
            _ if self.len == start => {}
            Some((first, costs)) if passes == 1 && *first + costs.len() == start => {
                costs.extend(pass)
            }
            _ => self.cycles.push((start, pass)),
        }
    }

    pub fn get(&self, position: usize) -> usize {
        let (start, costs) = &self.cycles[self.cycle_at(position)];
        costs[(position - start) % costs.len()]
    }

    fn cycle_at(&self, position: usize) -> usize {
        self.cycles.partition_point(|&(start, _)| start <= position) - 1
    }

    pub fn sum(&self, mut range: std::ops::Range<usize>) -> usize {
        let mut sum = 0;
        while !range.is_empty() {
            let number = self.cycle_at(range.start);
            let (start, costs) = &self.cycles[number];
            let end =
                self.cycles.get(number + 1).map_or(range.end, |&(next, _)| next.min(range.end));
            let passes = (end - range.start) / costs.len();
            if passes > 0 {
                sum += passes * costs.iter().sum::<usize>();
            }
            let rest = range.start + passes * costs.len()..end;
            sum += rest.map(|position| costs[(position - start) % costs.len()]).sum::<usize>();
            range.start = end;
        }
        sum
    }
}
