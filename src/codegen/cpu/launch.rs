//! Runs one compiled task: divides its domain into parts, and adds their private copies up.
//!
//! The division depends on the task, its domain and the number of threads alone, and copies are
//! added in the order of the parts, so results repeat bit for bit.

use std::{cell::UnsafeCell, ffi::c_void, ops::Range};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    emit::{Entry, Interface, Printer, Site},
    memory::Region,
    plan::Plan,
    team::Team,
};
use crate::{
    codegen::{Fault, Launch, Report, fill_in},
    error::Result,
    ir::{Arrangement, Bound, Constant, Layout, Op, Type},
};

/// The instructions that make a part worth handing to another thread.
const GRAIN: usize = 24_000;
/// The bytes that make a copy or a merge worth it.
pub const GRAIN_BYTES: usize = 64 << 10;

pub struct Compiled {
    pub plan: Plan,
    pub interface: Interface,
    pub entry: Entry,
}

/// Lets a job carry pointers to other threads. Each use says why that is sound.
pub struct Shared<T>(pub T);

// SAFETY: left to the code that dereferences what this holds.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub fn get(&self) -> &T {
        &self.0
    }
}

/// What one part of a launch works with.
#[repr(C, align(128))]
struct Part {
    /// First, so that the generated code can find it and hand the whole part back.
    printer: Printer,
    sites: *const [Site],
    workspace: Region,
    buffers: Vec<*mut u8>,
    touched: Vec<[i64; 2]>,
    status: u32,
    printed: Vec<String>,
}

/// The parts, kept between launches.
#[derive(Default)]
pub struct Workers {
    parts: Vec<UnsafeCell<Part>>,
    /// By part, number of the private slot, and size. They hold zeros between launches.
    copies: FxHashMap<[usize; 3], Region>,
}

impl Workers {
    pub fn release_copies(&mut self) {
        self.copies.clear();
    }

    /// # Safety
    ///
    /// `buffers` are distinct, guarded regions that fit the task's slots, `arguments` has each that
    /// the task reads, and the code of `task` is still linked.
    pub unsafe fn launch(
        &mut self,
        (team, threads): (&Team, usize),
        (task, launch): (&Compiled, &Launch),
        buffers: &[*mut u8],
        arguments: &[u64],
        report: &mut Report,
    ) -> Result<()> {
        let plan = &task.plan;
        let bound = |bound| match bound {
            Bound::Const(value) => value,
            Bound::Argument(number) => arguments[number] as i32,
            Bound::Cell(cell) => {
                let offset = plan.task.layout(cell.slot).offset(cell.index);
                // SAFETY: the slot's one cell has an `i32` there.
                unsafe { buffers[cell.slot].add(offset).cast::<i32>().read() }
            }
        };
        let bounds: SmallVec<[_; 4]> =
            plan.task.domain.iter().map(|axis| [bound(axis.start), bound(axis.end)]).collect();
        let Some(division) = Division::of(plan, &bounds, threads) else { return Ok(()) };
        self.prepare(task, division.parts, buffers)?;

        let shared = Shared((&self.parts, task));
        for phase in 0..division.phases {
            team.run(division.parts, |number| {
                let (parts, task) = shared.get();
                let mut bounds = bounds.clone();
                bounds
                    .iter_mut()
                    .take(1)
                    .for_each(|rows| *rows = division.rows(*rows, number, phase));
                let (part, mut touched) = (
                    parts[number].get(),
                    SmallVec::<[_; 4]>::from_elem([0; 2], task.plan.private_slots.len()),
                );
                // SAFETY: each part has one thread. The caller vouches for the buffers, the code
                // checks every index, and the plan keeps parts that run together off each other's
                // elements.
                unsafe {
                    let (buffers, workspace) =
                        ((*part).buffers.as_ptr(), (*part).workspace.start());
                    if (*part).status == 0 {
                        (*part).status = (task.entry)(
                            buffers,
                            arguments.as_ptr(),
                            bounds.as_ptr(),
                            touched.as_mut_ptr(),
                            workspace,
                            part.cast(),
                        );
                        for (all, new) in (*part).touched.iter_mut().zip(touched) {
                            *all = [all[0].min(new[0]), all[1].max(new[1])];
                        }
                    }
                }
            });
        }
        if division.parts > 1 {
            // SAFETY: no part is running, and each copy has its slot's layout.
            (0..plan.private_slots.len())
                .for_each(|number| unsafe { self.merge(team, plan, number, division.parts) });
        }
        for part in self.parts[..division.parts].iter_mut().map(UnsafeCell::get_mut) {
            if !part.printed.is_empty() {
                report.printed.extend(part.printed.drain(..).filter(|_| !launch.is_replay));
            }
            if let Some(site) =
                part.status.checked_sub(1).map(|number| &task.interface.sites[number as usize])
                && let Op::Assert(failure) = &site.op
            {
                let fault = || Fault {
                    tag: launch.tag,
                    failure: failure.clone(),
                    at: site.at,
                    details: part.values(site),
                };
                report.fault.get_or_insert_with(fault);
            }
        }
        Ok(())
    }

    fn prepare(&mut self, task: &Compiled, parts: usize, buffers: &[*mut u8]) -> Result<()> {
        while self.parts.len() < parts {
            let (buffers, touched, printed) = Default::default();
            let (sites, workspace) = (&[] as &[Site], Region::new(0)?);
            self.parts.push(
                Part { printer: print, sites, workspace, buffers, touched, status: 0, printed }
                    .into(),
            );
        }
        for (number, part) in self.parts[..parts].iter_mut().map(UnsafeCell::get_mut).enumerate() {
            if part.workspace.bytes < task.interface.workspace_bytes {
                part.workspace = Region::new(task.interface.workspace_bytes)?;
            }
            (part.sites, part.status) = (task.interface.sites.as_slice(), 0);
            part.buffers.clear();
            part.buffers.extend_from_slice(buffers);
            part.touched.clear();
            for (private, &slot) in task.plan.private_slots.iter().enumerate() {
                // The first part needs no copy: nobody else writes to the buffer itself.
                let mut start = buffers[slot];
                if number > 0 {
                    let key = [number, private, task.plan.task.layout(slot).bytes()];
                    if !self.copies.contains_key(&key) {
                        self.copies.insert(key, Region::new(key[2])?);
                    }
                    start = self.copies[&key].start();
                }
                part.buffers.push(start);
                part.touched.push([i64::MAX, i64::MIN]);
            }
        }
        Ok(())
    }

    /// Adds the touched cells of each part's copy of a private slot to its buffer, and clears them.
    unsafe fn merge(&mut self, team: &Team, plan: &Plan, private: usize, parts: usize) {
        let (layout, place) =
            (plan.task.layout(plan.private_slots[private]), plan.task.slots.len() + private);
        let describe = |part: &mut UnsafeCell<Part>| {
            let (part, cells) = (part.get_mut(), layout.cells() as i64);
            let [first, last] = part.touched[private];
            (
                part.buffers[place],
                first.clamp(0, cells) as usize..last.saturating_add(1).clamp(0, cells) as usize,
            )
        };
        let all: SmallVec<[_; 16]> = self.parts[..parts].iter_mut().map(describe).collect();
        let used = || all[1..].iter().filter(|(_, cells)| !cells.is_empty());
        let (Some(start), Some(end)) =
            (used().map(|c| c.1.start).min(), used().map(|c| c.1.end).max())
        else {
            return;
        };
        let bytes =
            used().map(|(_, cells)| cells.len() * (layout.bytes() / layout.cells())).sum::<usize>();
        let (shares, shared) = ((bytes / GRAIN_BYTES).clamp(1, parts), Shared(&all));
        team.run(shares, |share| {
            let [from, to] = [share, share + 1].map(|k| start + (end - start) * k / shares);
            for (copy, cells) in &shared.get()[1..] {
                // SAFETY: the cells are within the layout, and no other share has any of them.
                unsafe {
                    drain_into(
                        shared.get()[0].0,
                        *copy,
                        layout,
                        from.max(cells.start)..to.min(cells.end),
                    )
                };
            }
        });
    }
}

/// How the first axis is cut: into runs of whole vectors, `phases` for each part.
struct Division {
    parts: usize,
    /// With two, neighbouring runs never run together, so stencils can add to each other's rows.
    phases: usize,
    units: usize,
    rows_per_unit: usize,
}

impl Division {
    /// `None` if the domain is empty.
    #[inline]
    fn of(plan: &Plan, bounds: &[[i32; 2]], threads: usize) -> Option<Self> {
        let (mut work, mut units, mut rows_per_unit) = (plan.cost, 1, 1);
        for (axis, &[start, end]) in bounds.iter().enumerate().rev() {
            let len =
                usize::try_from(i64::from(end) - i64::from(start)).ok().filter(|&len| len > 0)?;
            rows_per_unit = if axis + 1 == bounds.len() { plan.lanes } else { 1 };
            units = (len + rows_per_unit - 1) >> rows_per_unit.trailing_zeros();
            work = work.saturating_mul(units);
        }
        if work < 2 * GRAIN {
            return Some(Self { parts: 1, phases: 1, units, rows_per_unit });
        }
        let most =
            if plan.reach == 0 { units } else { units / (2 * plan.reach.div_ceil(rows_per_unit)) };
        let parts = (work / GRAIN).min(threads).min(most).max(1);
        Some(Self {
            parts,
            phases: if plan.reach > 0 && parts > 1 { 2 } else { 1 },
            units,
            rows_per_unit,
        })
    }

    #[inline]
    fn rows(&self, [start, end]: [i32; 2], part: usize, phase: usize) -> [i32; 2] {
        if self.parts == 1 {
            return [start, end];
        }
        let (run, runs) = (part * self.phases + phase, self.parts * self.phases);
        [run, run + 1].map(|k| {
            (i64::from(start) + (self.units * k / runs * self.rows_per_unit) as i64).min(end.into())
                as i32
        })
    }
}

impl Part {
    fn values(&self, site: &Site) -> Vec<Constant> {
        // SAFETY: the workspace is initialised, has room for the values of any site, and is not
        // being written while the generated code waits or has ended.
        let bytes =
            unsafe { std::slice::from_raw_parts(self.workspace.start(), 8 * site.types.len()) };
        site.types
            .iter()
            .zip(bytes.chunks(8))
            .map(|(&ty, bytes)| Constant::read(ty, bytes))
            .collect()
    }
}

unsafe extern "C" fn print(part: *mut c_void, site: u32) {
    // SAFETY: the generated code hands back the part that it was called with, whose sites are its own.
    let (part, site) =
        unsafe { (&mut *part.cast::<Part>(), &(&*(*part.cast::<Part>()).sites)[site as usize]) };
    if let Op::Print(text) = &site.op {
        part.printed.push(fill_in(text, &part.values(site)));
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
