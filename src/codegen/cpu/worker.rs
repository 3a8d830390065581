//! What one part of a launch needs beside its buffers, and what it leaves behind.

use std::{cell::UnsafeCell, ffi::c_void};

use smallvec::SmallVec;

use super::{
    compiled::{Compiled, ResolvedLaunch},
    edges::EdgeBlocks,
    emit::{Printer, Site},
    memory::HostAllocation,
    private::{CopyView, PrivateCopy},
};
use crate::{
    codegen::{Fault, fill_in},
    error::Result,
    ir::{Constant, Op},
};

/// The order of prints and faults: the number of a launch in the schedule, and the first row of a run.
type RunPlace = (usize, i32);

#[repr(C, align(128))]
pub struct Worker {
    /// First, so that the generated code can find it and hand the whole worker back.
    printer: Printer,
    /// The call that is running.
    current: (*const ResolvedLaunch, RunPlace),
    workspace: HostAllocation,
    /// By private slot.
    views: Vec<CopyView>,
    edge_blocks: EdgeBlocks,
    pub printed: Vec<(RunPlace, String)>,
    pub fault: Option<(RunPlace, Fault)>,
}

impl Worker {
    pub fn new() -> Result<Self> {
        Ok(Self {
            printer: print,
            current: (std::ptr::null(), (0, 0)),
            workspace: HostAllocation::new(0)?,
            views: Vec::new(),
            edge_blocks: EdgeBlocks::default(),
            printed: Vec::new(),
            fault: None,
        })
    }

    #[inline]
    pub fn make_room_for(&mut self, task: &Compiled) -> Result<()> {
        if self.workspace.bytes < task.interface.workspace_bytes {
            self.workspace = HostAllocation::new(task.interface.workspace_bytes)?;
        }
        if self.views.len() < task.strategy.private_slots.len() {
            let unset = CopyView::in_place(std::ptr::null_mut());
            self.views.resize(task.strategy.private_slots.len(), unset);
        }
        Ok(())
    }

    /// Runs a launch that is in one part, or some rows of one without private slots, over `bounds`.
    ///
    /// # Safety
    ///
    /// The call is sound with these buffers and bounds, the worker has room for its task, and only
    /// this thread uses the worker.
    #[inline]
    pub unsafe fn run_whole(
        worker: *mut Self,
        (call, number): (&ResolvedLaunch, usize),
        buffers: &[*mut u8],
        bounds: &[[i32; 2]],
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            for (view, &slot) in
                (*worker).views.iter_mut().zip(&(*call.task).strategy.private_slots)
            {
                *view = CopyView::in_place(buffers[slot]);
            }
            Self::call(worker, (call, number), buffers, bounds);
        }
    }

    /// Runs one phase of one of several parts.
    ///
    /// # Safety
    ///
    /// As for `run_whole`. There is a large enough copy for each private slot, which only this thread
    /// uses.
    pub unsafe fn run_part(
        worker: *mut Self,
        (call, number): (&ResolvedLaunch, usize),
        [part, phase]: [usize; 2],
        (buffers, copies): (&[*mut u8], &[UnsafeCell<PrivateCopy>]),
        bounds: &[[i32; 2]],
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            let (strategy, division) = (&(*call.task).strategy, &call.division);
            let privates = || {
                let layouts = strategy.private_slots.iter().map(|&slot| strategy.task.layout(slot));
                layouts.zip(copies.iter().map(|copy| &mut *copy.get())).zip(&mut (*worker).views)
            };
            if phase == 0 {
                for ((layout, copy), view) in privates() {
                    *view = copy.open(layout, part, division.parts);
                }
            }
            let runs = match strategy.edge_list {
                Some(list) => {
                    let list = (&strategy.task, list, buffers[list.slot].cast_const());
                    SmallVec::from_slice(
                        (*worker).edge_blocks.deal(list, division, bounds[0], part),
                    )
                }
                None => SmallVec::<[_; 8]>::from_elem(
                    division.rows(bounds[strategy.axis][1], part, phase),
                    1,
                ),
            };
            let mut bounds = SmallVec::<[_; 8]>::from_slice(bounds);
            for run in runs {
                bounds[strategy.axis] = run;
                Self::call(worker, (call, number), buffers, &bounds);
            }
            if phase + 1 == division.phases {
                privates().for_each(|((layout, copy), view)| copy.close(layout, view));
            }
        }
    }

    /// Runs the generated code over `bounds`.
    ///
    /// # Safety
    ///
    /// As for `run_whole`, and the views are set.
    #[inline]
    unsafe fn call(
        worker: *mut Self,
        (call, number): (&ResolvedLaunch, usize),
        buffers: &[*mut u8],
        bounds: &[[i32; 2]],
    ) {
        // SAFETY: as the caller promises. No reference to the worker spans the call of the code,
        // which may hand it to `print`.
        unsafe {
            let task = &*call.task;
            let place = (number, bounds.get(task.strategy.axis).map_or(0, |rows| rows[0]));
            (*worker).current = (call, place);
            let status = (task.entry)(
                buffers.as_ptr(),
                call.arguments,
                bounds.as_ptr(),
                (*worker).views.as_mut_ptr(),
                (*worker).workspace.start(),
                worker.cast(),
            );
            if let Some(site) =
                status.checked_sub(1).map(|number| &task.interface.sites[number as usize])
                && let Op::Assert(failure) = &site.op
                && (*worker).fault.as_ref().is_none_or(|&(earlier, _)| place < earlier)
            {
                let details = (*worker).values(site);
                (*worker).fault = Some((
                    place,
                    Fault { tag: call.tag, failure: failure.clone(), at: site.at, details },
                ));
            }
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

unsafe extern "C" fn print(worker: *mut c_void, site: u32) {
    // SAFETY: the generated code hands back the worker that it was called with, in mid-call.
    let (worker, call, task) = unsafe {
        let worker = &mut *worker.cast::<Worker>();
        let call = &*worker.current.0;
        (worker, call, &*call.task)
    };
    let site = &task.interface.sites[site as usize];
    if let (Op::Print(text), false) = (&site.op, call.is_replay) {
        worker.printed.push((worker.current.1, fill_in(text, &worker.values(site))));
    }
}
