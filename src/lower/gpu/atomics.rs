//! Makes a group of writes around one base, with as few trips to memory as it can.

use rustc_hash::FxHashMap;

use super::{
    capabilities::{Capabilities, CellAtomics},
    geometry::Geometry,
    location::Base,
    runs::{Runs, Scalars},
    subgroup::Subgroup,
    transpose::{Row, take_rows},
};
use crate::{
    ir::{GpuOp, Layout, Reduction, Route, Space, Type, WorkgroupArray},
    lower::formula::{Formulas, Num},
};

/// Writes of one kind and type.
pub struct WriteGroup<'b> {
    pub base: Base,
    /// `None` for stores.
    pub accumulate: Option<(Reduction, Route)>,
    pub ty: Type,
    pub values: Scalars<'b>,
}

pub struct GroupWriter<'a, 'b> {
    pub f: &'b Formulas<'b>,
    pub device: &'a Capabilities,
    pub geometry: &'a mut Geometry,
    /// The arrays through which rows are transposed, by their lengths.
    pub lists: FxHashMap<usize, Option<WorkgroupArray>>,
}

impl<'b> GroupWriter<'_, 'b> {
    /// `offset` is that of the base. `is_converged` says that all lanes of the subgroup are here.
    pub fn write(
        &mut self,
        mut group: WriteGroup<'b>,
        (layout, offset): (&Layout, Num<'b>),
        is_converged: bool,
    ) {
        let (f, device) = (self.f, self.device);
        let is_live = f.emit(GpuOp::IsLive, &[], Type::Bool);
        let mut batches = vec![(std::mem::take(&mut group.values), is_live)];
        if let Some((how, route @ (Route::Runs | Route::Uniform | Route::Overlaps))) =
            group.accumulate
            && device.lanes.is_some()
            && !self.prefers_direct(how, group.ty)
            && (is_converged || device.exchanges_in_branches)
        {
            let step = group.base.stride as i64;
            let lanes = if route == Route::Uniform && is_converged {
                // The barrier keeps all lanes here, and an exchange among all is the quickest.
                f.effect(GpuOp::SubgroupBarrier, &[]);
                Subgroup::whole(f, device)
            } else {
                Subgroup::of_active_lanes(f, device)
            };
            // A key need only be as distinct as the offsets into the slot are.
            let is_narrow = u32::try_from(layout.bytes()).is_ok();
            let key = if is_narrow { offset.cast(Type::U32) } else { offset };
            let (mut runs, (terms, is_due)) =
                (Runs::new(lanes, how, key, is_live), &mut batches[0]);
            match route {
                Route::Runs => runs.gather(terms),
                Route::Uniform => runs.gather_one_run(terms),
                _ => {}
            }
            *is_due = runs.is_first;
            if matches!(group.base.indices.last(), Some(Some(_)))
                && terms.keys().any(|at| terms.contains_key(&(at - step)))
            {
                let common = runs.hand_on(terms, step);
                batches.push(common);
            }
            if is_converged && self.adds_cells(&group, CellAtomics::Transposed) {
                for row in take_rows(&mut batches, layout, step, |row| self.list_for(row)) {
                    row.add(lanes, group.base.slot, offset);
                }
            }
        }
        for (values, is_due) in batches.iter().filter(|(values, _)| !values.is_empty()) {
            f.when(*is_due, || self.write_vectors(&group, (layout, offset), values));
        }
    }

    /// A small launch waits for each exchange between its lanes, but not for an atomic that the device has.
    fn prefers_direct(&self, how: Reduction, ty: Type) -> bool {
        let is_native =
            !ty.is_float() || how == Reduction::Add && self.device.floats(ty).adds_atomically;
        self.geometry.is_small() && is_native && !self.device.is_software
    }

    /// Whether the group adds to `f32`s in the device's memory, and the device does that in this `way`.
    fn adds_cells(&self, group: &WriteGroup, way: CellAtomics) -> bool {
        self.device.cell_atomics == way
            && matches!((group.accumulate, group.ty), (Some((Reduction::Add, _)), Type::F32))
            && self.geometry.copies.iter().all(|&(slot, _)| slot != group.base.slot)
    }

    fn list_for(&mut self, row: &Row) -> Option<WorkgroupArray> {
        let len = self.geometry.group_size as usize * row.words_per_lane();
        *self.lists.entry(len).or_insert_with(|| self.geometry.allocate(Type::U32, len))
    }

    /// Covers the values with aligned vectors. The padding of a cell fills up a vector with zeros.
    fn write_vectors(
        &self,
        group: &WriteGroup,
        (layout, offset): (&Layout, Num<'b>),
        values: &Scalars<'b>,
    ) {
        let (WriteGroup { base, accumulate, ty, .. }, f) = (group, self.f);
        let has_vectors = accumulate.is_none() || self.adds_cells(group, CellAtomics::Vector);
        let scalar = |at: i64| {
            values.get(&at).copied().or_else(|| base.is_padding(layout, at).then(|| f.int(*ty, 0)))
        };
        let mut next = i64::MIN;
        for &at in values.keys() {
            if at < next {
                continue;
            }
            let fits = |&bytes: &usize| {
                bytes == ty.size() || has_vectors && base.alignment(layout, at) >= bytes
            };
            let vector = |bytes: usize| {
                let scalars = (0..bytes as i64).step_by(ty.size()).map(|k| scalar(at + k));
                scalars.collect::<Option<Vec<_>>>()
            };
            let scalars = self.device.access_bytes(*ty).filter(fits).find_map(vector);
            let scalars = scalars.expect("one scalar is a vector");
            let to = Space::Slot(base.slot).at(at);
            let op = accumulate.map_or(GpuOp::Write(to), |(how, _)| GpuOp::Atomic(to, how));
            f.effect(op, &[&[offset], &scalars[..]].concat());
            next = at + (scalars.len() * ty.size()) as i64;
        }
    }
}
