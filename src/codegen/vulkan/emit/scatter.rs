//! Accumulates into cells that iterations share, with as few trips to memory as it can.

use rspirv::spirv::BuiltIn;

use super::Shader;
use crate::{
    codegen::{
        groups::Place,
        vulkan::{
            plan::Route,
            spirv::{Local, Pointer, Val},
        },
    },
    ir::{Binary, Component, Op, Reduction, Type, Value},
};

/// In place of the cell of an invocation that has nothing to add.
const NO_CELL: i64 = u32::MAX as i64;

/// What one invocation has for an element that is the same throughout the launch.
pub struct Total {
    key: (Component, Reduction, Place),
    cell: Local,
    value: Local,
}

/// The cells of the four lanes of a quad.
struct Quad {
    /// For each lane: its cell, moved on to the component that this lane looks after.
    targets: [Pointer; 4],
    /// For each lane: it has a cell, and the next lane another.
    ends_run: [Val; 4],
    /// For each lane but the last: the next has the same cell.
    continues: [Val; 3],
}

impl Shader<'_> {
    pub(super) fn accumulate(&self, how: Reduction, cell: Val, terms: &[(Component, Val)]) {
        for &(component, term) in terms {
            self.w.atomic(how, self.address(component, cell), term);
        }
    }

    pub(super) fn declare_totals(&mut self) {
        let (w, task, mut routes) = (self.w, &self.plan.task, self.plan.routes.iter());
        task.body.walk(&mut |stmt| {
            if stmt.op.access().and_then(|_| routes.next()) == Some(&Route::Total)
                && let Op::Accumulate(component, how) = stmt.op
                && let key = (component, how, self.offsets.place(stmt.indices()))
                && !self.totals.iter().any(|total| total.key == key)
            {
                let value = w.local(w.constant(how.identity(task.ty(stmt.value()))));
                self.totals.push(Total { key, cell: w.local(w.int(Type::U32, NO_CELL)), value });
            }
        });
    }

    pub(super) fn add_to_totals(
        &self,
        how: Reduction,
        indices: &[Value],
        cell: Val,
        terms: &[(Component, Val)],
    ) {
        let (w, is_on) = (self.w, self.is_on());
        for &(component, term) in terms {
            let key = (component, how, self.offsets.place(indices));
            let total = self.totals.iter().find(|total| total.key == key);
            let total = total.expect("each total has been declared");
            w.set_where(is_on, total.cell, cell);
            w.set_where(is_on, total.value, w.binary(how.operation(), w.get(total.value), term));
        }
    }

    pub(super) fn write_totals(&self) {
        let w = self.w;
        for &Total { key: (component, how, _), cell, value } in &self.totals {
            let (mut cell, mut value, mut writes) = (w.get(cell), w.get(value), w.bool(true));
            if let Some(lanes) = w.abilities.lanes
                && how == Reduction::Add
                && value.ty != Type::I64
            {
                (cell, value) = (w.least_of_lanes(cell), w.sum_of_lanes(value));
                let (subgroups, mut rank) = (self.plan.group_size / lanes, w.lane());
                // In a large launch, fewer terms in the final sum keep it accurate.
                if self.plan.most_groups.is_some() && (2..=lanes).contains(&subgroups) {
                    let [no_cell, zero] = [w.int(Type::U32, NO_CELL), w.int(value.ty, 0)];
                    cell = w.least_of_lanes(w.across_subgroups(cell, no_cell, subgroups));
                    value = w.sum_of_lanes(w.across_subgroups(value, zero, subgroups));
                    rank = w.coordinate(BuiltIn::LocalInvocationId);
                }
                writes = w.binary_with(Binary::Eq, rank, 0);
            }
            let writes = w.and(writes, w.binary_with(Binary::Ne, cell, NO_CELL));
            w.when(writes, || self.accumulate(how, cell, &[(component, value)]));
        }
    }

    fn cell_if_on(&self, cell: Val) -> Val {
        self.w.select(self.is_on(), cell, self.w.int(Type::U32, NO_CELL))
    }

    /// A segmented scan leaves the sum of each run in its last lane.
    pub(super) fn add_in_runs(&self, cell: Val, terms: &[(Component, Val)]) {
        let (w, cell, lane) = (self.w, self.cell_if_on(cell), self.w.lane());
        let last = i64::from(w.abilities.lanes.expect("runs are planned only with lanes")) - 1;
        let lane_at =
            |step| w.binary_with(Binary::And, w.binary_with(Binary::Add, lane, step), last);
        let is_edge = |step, outermost| {
            let differs = w.binary(Binary::Ne, cell, w.shuffle(cell, lane_at(step)));
            w.binary(Binary::Or, differs, w.binary_with(Binary::Eq, lane, outermost))
        };
        let before = w.binary(Binary::Sub, lane, w.last_lane_with(is_edge(-1, 0)));
        let mut sums = terms.to_vec();
        for step in (0..).map(|power| 1 << power).take_while(|&step| step <= last) {
            let is_in_run = w.binary(Binary::Le, w.word(step as u32), before);
            for (_, sum) in &mut sums {
                *sum = w.select(is_in_run, w.add(*sum, w.shuffle(*sum, lane_at(-step))), *sum);
            }
        }
        let writes = w.and(is_edge(1, last), self.is_on());
        w.when(writes, || self.accumulate(Reduction::Add, cell, &sums));
    }

    /// The memory system serves the atomics of one instruction together if they are adjacent. So
    /// each lane of a quad takes one component of all four lanes' cells, and on the way adds up
    /// those that are the same cell.
    pub(super) fn add_in_quads(&self, cell: Val, terms: &[(Component, Val)]) {
        let (w, slot) = (self.w, terms[0].0.slot);
        let (layout, quad) = (self.plan.task.layout(slot), self.gather_quad(slot, cell));
        let by_word = |&(to, term): &(Component, Val)| (layout.offset(to.index) / 4, term);
        let terms: Vec<_> = terms.iter().map(by_word).collect();
        for chunk in terms.chunk_by(|a, b| a.0 / 4 == b.0 / 4) {
            let (mut values, mut taken) = ([w.int(chunk[0].1.ty, 0); 4], 0);
            for &(word, value) in chunk {
                values[word % 4] = value;
                taken |= 1 << (word % 4);
            }
            let own_bit = w.binary(Binary::Shr, w.word(taken), self.place_in_quad());
            let has_component = w.cast(w.binary_with(Binary::And, own_bit, 1), Type::Bool);
            let bytes = (chunk[0].0 / 4 * 16) as i64;
            let mut sums = self.transpose(values);
            for lane in 0..4 {
                if lane > 0 {
                    let both = w.add(sums[lane - 1], sums[lane]);
                    sums[lane] = w.select(quad.continues[lane - 1], both, sums[lane]);
                }
                w.when(w.and(quad.ends_run[lane], has_component), || {
                    w.atomic(Reduction::Add, quad.targets[lane].plus(bytes), sums[lane]);
                });
            }
        }
    }

    fn place_in_quad(&self) -> Val {
        self.w.binary_with(Binary::And, self.w.lane(), 3)
    }

    fn gather_quad(&self, slot: usize, cell: Val) -> Quad {
        let (w, cell) = (self.w, self.cell_if_on(cell));
        let first = w.binary_with(Binary::And, w.lane(), !3);
        let cells = [0, 1, 2, 3].map(|k| w.shuffle(cell, w.binary_with(Binary::Add, first, k)));
        let continues = [0, 1, 2].map(|k| w.binary(Binary::Eq, cells[k], cells[k + 1]));
        let ends_run = [0, 1, 2, 3].map(|k| {
            let has_cell = w.binary_with(Binary::Ne, cells[k], NO_CELL);
            continues.get(k).map_or(has_cell, |&continues| w.and(has_cell, w.not(continues)))
        });
        let own = w.advance(self.slots[slot], self.place_in_quad(), 4);
        let stride = self.plan.task.layout(slot).stride(0);
        let targets = cells.map(|cell| w.advance(own, cell, stride));
        Quad { targets, ends_run, continues }
    }

    /// Value `k` of lane `q` becomes value `q` of lane `k`.
    fn transpose(&self, mut values: [Val; 4]) -> [Val; 4] {
        let w = self.w;
        for (low, high) in [(0, 1), (2, 3), (0, 2), (1, 3)] {
            let bit = (low ^ high) as u32;
            let is_high = w.cast(w.binary_with(Binary::And, w.lane(), bit.into()), Type::Bool);
            let received = w.shuffle_xor(w.select(is_high, values[low], values[high]), bit);
            values[low] = w.select(is_high, received, values[low]);
            values[high] = w.select(is_high, values[high], received);
        }
        values
    }
}
