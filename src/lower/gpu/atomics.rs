//! Makes groups of writes, each around one base, with as few trips to memory as it can.

use std::iter::zip;

use rustc_hash::FxHashMap;

use super::{
    capabilities::{Capabilities, CellAtomics},
    geometry::Geometry,
    location::Base,
    runs::{Runs, Scalars, gather},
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

pub struct PlacedGroup<'a, 'b> {
    pub group: WriteGroup<'b>,
    pub layout: &'a Layout,
    /// That of the base.
    pub offset: Num<'b>,
}

pub struct GroupWriter<'a, 'b> {
    pub f: &'b Formulas<'b>,
    pub device: &'a Capabilities,
    pub geometry: &'a mut Geometry,
    /// The arrays through which rows are transposed, by their lengths.
    pub lists: FxHashMap<usize, Option<WorkgroupArray>>,
}

impl<'b> GroupWriter<'_, 'b> {
    /// `is_converged` says that all lanes of the subgroup are here.
    pub fn write(&mut self, mut groups: Vec<PlacedGroup<'_, 'b>>, is_converged: bool) {
        let is_live = self.f.emit(GpuOp::IsLive, &[], Type::Bool);
        let mut all_runs =
            Vec::from_iter(groups.iter().map(|own| self.runs_of(own, is_live, is_converged)));
        let mut together = Vec::new();
        for (runs, PlacedGroup { group, .. }) in zip(&mut all_runs, &mut groups) {
            match (runs, group.accumulate) {
                (Some(runs), Some((_, Route::Runs))) => together.push((runs, &mut group.values)),
                (Some(runs), Some((_, Route::Uniform))) => runs.gather_one_run(&mut group.values),
                _ => {}
            }
        }
        gather(&mut together);

        // Vulkan does not promise that lanes meet again after the branch around a write, so exchanges come first.
        let all_batches = zip(&all_runs, &mut groups).map(|(runs, PlacedGroup { group, .. })| {
            let (mut terms, step) = (std::mem::take(&mut group.values), group.base.stride as i64);
            let overlaps = matches!(group.base.indices.last(), Some(Some(_)))
                && terms.keys().any(|at| terms.contains_key(&(at - step)));
            let common =
                runs.as_ref().filter(|_| overlaps).map(|runs| runs.hand_on(&mut terms, step));
            let is_due = runs.as_ref().map_or(is_live, |runs| runs.is_first);
            Vec::from_iter([(terms, is_due)].into_iter().chain(common))
        });
        for (mut batches, (runs, placed)) in zip(Vec::from_iter(all_batches), zip(all_runs, groups))
        {
            let PlacedGroup { ref group, layout, offset } = placed;
            if let Some(Runs { lanes, .. }) = runs
                && is_converged
                && self.adds_cells(group, CellAtomics::Transposed)
            {
                let step = group.base.stride as i64;
                for row in take_rows(&mut batches, layout, step, |row| self.list_for(row)) {
                    row.add(lanes, group.base.slot, offset);
                }
            }
            for (values, is_due) in batches.iter().filter(|(values, _)| !values.is_empty()) {
                self.f.when(*is_due, || self.write_vectors(&placed, values));
            }
        }
    }

    /// A run for each lane, if the lanes are to combine the group's terms.
    fn runs_of(
        &self,
        PlacedGroup { group, layout, offset }: &PlacedGroup<'_, 'b>,
        is_live: Num<'b>,
        is_converged: bool,
    ) -> Option<Runs<'b>> {
        let (f, device, (how, route)) = (self.f, self.device, group.accumulate?);
        let combines = matches!(route, Route::Runs | Route::Uniform | Route::Overlaps)
            && device.lanes.is_some()
            && !self.prefers_direct(how, group.ty)
            && (is_converged || device.exchanges_in_branches);
        combines.then(|| {
            let lanes = if route == Route::Uniform && is_converged {
                // The barrier keeps all lanes here, and an exchange among all is the quickest.
                f.effect(GpuOp::SubgroupBarrier, &[]);
                Subgroup::whole(f, device)
            } else {
                Subgroup::of_active_lanes(f, device)
            };
            // A key need only be as distinct as the offsets into the slot are.
            let is_narrow = u32::try_from(layout.bytes()).is_ok();
            Runs::new(lanes, how, if is_narrow { offset.cast(Type::U32) } else { *offset }, is_live)
        })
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
    fn write_vectors(&self, placed: &PlacedGroup<'_, 'b>, values: &Scalars<'b>) {
        let &PlacedGroup { ref group, layout, offset } = placed;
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
            let fits =
                |&bytes: &usize| bytes == ty.size() || has_vectors && base.alignment(at) >= bytes;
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
