//! Runs one compiled task: sets up its parts, calls the code for each, and collects what they leave.

use std::{
    cell::UnsafeCell,
    collections::hash_map::Entry::{Occupied, Vacant},
    ffi::c_void,
    ops::Range,
};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    division::Division,
    emit::{Entry, Interface, Printer, Site},
    memory::Region,
    merge::merge,
    plan::Plan,
    team::{Shared, Team},
};
use crate::{
    codegen::{Fault, Launch, Report, fill_in},
    error::Result,
    ir::{Bound, Constant, Op},
};

pub struct Compiled {
    pub plan: Plan,
    pub interface: Interface,
    pub entry: Entry,
}

/// All that one part of a launch works with. It is held inline, so that the part's thread fetches
/// it in one go.
#[repr(C, align(128))]
struct Part {
    /// First, so that the generated code can find it and hand the whole part back.
    printer: Printer,
    task: *const Compiled,
    status: u32,
    arguments: *const u64,
    /// The start and the end of the first axis, by phase.
    rows: [[i32; 2]; 2],
    bounds: SmallVec<[[i32; 2]; 4]>,
    buffers: SmallVec<[*mut u8; 16]>,
    /// By phase, then by private slot.
    touched: SmallVec<[[i64; 2]; 4]>,
    workspace: Region,
    printed: Vec<String>,
}

/// The parts, kept between launches.
#[derive(Default)]
pub struct Workers {
    parts: Vec<UnsafeCell<Part>>,
    bounds: Vec<[i32; 2]>,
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
        team: &Team,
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
        self.bounds.clear();
        self.bounds
            .extend(plan.task.domain.iter().map(|axis| [bound(axis.start), bound(axis.end)]));
        let Some(division) = Division::of(plan, &self.bounds, team.threads()) else {
            return Ok(());
        };
        self.prepare(task, &division, buffers, arguments)?;

        let parts = Shared(&self.parts[..division.parts]);
        for phase in 0..division.phases {
            // SAFETY: each part has one thread. The caller vouches for the buffers, the code checks
            // every index, and the plan keeps parts that run together off each other's elements.
            team.run(division.parts, move |number| unsafe {
                Part::run(parts.get()[number].get(), phase)
            });
        }
        let parts = &mut self.parts[..division.parts];
        for (private, &slot) in plan.private_slots.iter().enumerate().filter(|_| division.parts > 1)
        {
            let copy = |part: &mut UnsafeCell<Part>| part.get_mut().private_copy(plan, private);
            let copies: SmallVec<[_; 16]> = parts[1..].iter_mut().map(copy).collect();
            // SAFETY: no part is running, and each copy has its slot's layout.
            unsafe { merge(team, plan.task.layout(slot), buffers[slot], &copies) };
        }
        parts.iter_mut().for_each(|part| part.get_mut().hand_in(task, launch, report));
        Ok(())
    }

    fn prepare(
        &mut self,
        task: &Compiled,
        division: &Division,
        buffers: &[*mut u8],
        arguments: &[u64],
    ) -> Result<()> {
        while self.parts.len() < division.parts {
            self.parts.push(Part::new()?.into());
        }
        for (number, part) in
            self.parts[..division.parts].iter_mut().map(UnsafeCell::get_mut).enumerate()
        {
            if part.workspace.bytes < task.interface.workspace_bytes {
                part.workspace = Region::new(task.interface.workspace_bytes)?;
            }
            (part.task, part.arguments, part.status) = (task, arguments.as_ptr(), 0);
            if let Some(&rows) = self.bounds.first() {
                part.rows = [0, 1].map(|phase| division.rows(rows, number, phase));
            }
            part.bounds.clear();
            part.bounds.insert_from_slice(0, &self.bounds);
            part.buffers.clear();
            part.buffers.insert_from_slice(0, buffers);
            part.touched.clear();
            for (private, &slot) in task.plan.private_slots.iter().enumerate() {
                // The first part needs no copy: nobody else writes to the buffer itself.
                let mut start = buffers[slot];
                if number > 0 {
                    let key = [number, private, task.plan.task.layout(slot).bytes()];
                    start = match self.copies.entry(key) {
                        Occupied(copy) => copy.get().start(),
                        Vacant(place) => place.insert(Region::new(key[2])?).start(),
                    };
                }
                part.buffers.push(start);
                part.touched.extend([[i64::MAX, i64::MIN]; 2]);
            }
        }
        Ok(())
    }
}

impl Part {
    fn new() -> Result<Self> {
        let (status, rows, bounds, buffers, touched, printed) = Default::default();
        let (task, arguments, workspace) = (std::ptr::null(), std::ptr::null(), Region::new(0)?);
        Ok(Self {
            printer: print,
            task,
            status,
            arguments,
            rows,
            bounds,
            buffers,
            touched,
            workspace,
            printed,
        })
    }

    /// # Safety
    ///
    /// The part is prepared for a launch that is sound, and only this thread uses it.
    #[inline]
    unsafe fn run(part: *mut Self, phase: usize) {
        // SAFETY: as the caller promises. No reference into the part outlives its statement, since
        // the code may hand the part to `print`.
        unsafe {
            if (*part).status != 0 {
                return;
            }
            if let Some(first) = (*part).bounds.first_mut() {
                *first = (*part).rows[phase];
            }
            let touched = (*part).touched.as_mut_ptr().add(phase * (*part).touched.len() / 2);
            let (buffers, bounds, workspace) =
                ((*part).buffers.as_ptr(), (*part).bounds.as_ptr(), (*part).workspace.start());
            (*part).status = ((*(*part).task).entry)(
                buffers,
                (*part).arguments,
                bounds,
                touched,
                workspace,
                part.cast(),
            );
        }
    }

    /// The part's copy of a private slot, and the cells that it may have added to.
    fn private_copy(&self, plan: &Plan, private: usize) -> (*mut u8, Range<usize>) {
        let cells = plan.task.layout(plan.private_slots[private]).cells() as i64;
        let [early, late] = [private, private + plan.private_slots.len()].map(|k| self.touched[k]);
        let ends = [early[0].min(late[0]), early[1].max(late[1]).saturating_add(1)];
        let [start, end] = ends.map(|cell| cell.clamp(0, cells) as usize);
        (self.buffers[plan.task.slots.len() + private], start..end)
    }

    #[inline]
    fn hand_in(&mut self, task: &Compiled, launch: &Launch, report: &mut Report) {
        if !self.printed.is_empty() {
            report.printed.extend(self.printed.drain(..).filter(|_| !launch.is_replay));
        }
        if let Some(site) =
            self.status.checked_sub(1).map(|number| &task.interface.sites[number as usize])
            && let Op::Assert(failure) = &site.op
        {
            let fault = || Fault {
                tag: launch.tag,
                failure: failure.clone(),
                at: site.at,
                details: self.values(site),
            };
            report.fault.get_or_insert_with(fault);
        }
    }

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
    let part = part.cast::<Part>();
    // SAFETY: the generated code hands back the part that it was called with, whose task is running.
    unsafe {
        let site = &(&(*(*part).task).interface.sites)[site as usize];
        if let Op::Print(text) = &site.op {
            let line = fill_in(text, &(*part).values(site));
            (*part).printed.push(line);
        }
    }
}
