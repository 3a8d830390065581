//! Runs the device as if it were a poorer one, to reach the code for what others lack.

use super::*;
use crate::{
    codegen::Interpreter,
    error::Error,
    ir::{
        Arrangement, Axis, Binary, Bound, Builder, Component, Extent, Layout, Op, Reduction, Values,
    },
    lower::gpu::{CellAtomics, Rounding},
};

fn device_with(change: impl FnOnce(&mut Capabilities)) -> Vulkan {
    let gpu = Gpu::get(0).unwrap();
    let mut capabilities = Vulkan::measured_capabilities(&gpu).unwrap();
    change(&mut capabilities);
    Vulkan::with(&gpu, capabilities).unwrap()
}

/// Iteration `(i, j)` adds `j` to a cell that `j` picks, to that of its row, and to the last. With
/// enough `columns`, each workgroup has a copy of the cells.
fn scatter(ty: Type, columns: i32) -> Task {
    let axes = vec![Extent { start: 0, len: 8 }];
    let layout = Arc::new(Layout::new(axes, vec![ty; 6], Arrangement::Interleaved));
    let domain =
        [7, columns].map(|len| Axis { start: Bound::Const(0), end: Bound::Const(len) }).into();
    let (mut task, mut b) = (Task { domain, ..Task::default() }, Builder::new(Vec::new()));
    let (slot, [i, j]) = (task.add_slot(layout), [(); 2].map(|()| b.fresh(Type::I32)));
    let j_in_row = b.binary_with(Binary::Rem, j, 45);
    let (picked, last, term) =
        (b.binary_with(Binary::Div, j_in_row, 7), b.int(7), b.cast(j_in_row, ty));
    for (index, cell) in [picked, picked, picked, i, last, picked].into_iter().enumerate() {
        b.write(Op::Accumulate(Component { slot, index }, Reduction::Add), &[cell], term);
    }
    b.finish(&mut task, Values::from_slice(&[i, j]));
    task
}

/// The bytes of the task's one slot, which starts as zeros.
fn run(backend: &mut impl Backend, task: &Task) -> Result<Vec<u8>> {
    let mut data = vec![0; task.layout(0).bytes()];
    let (program, buffer) = (backend.load(task, Names::default())?, backend.allocate(data.len())?);
    let launch = Launch { program, buffers: 0..1, arguments: 0..0, is_replay: false, tag: 0 };
    let commands = vec![Command::Clear { buffer, bytes: data.len() }, Command::Launch(launch)];
    backend.submit(&Batch { commands, buffers: vec![buffer], ..Batch::default() })?;
    assert!(backend.wait()?.fault.is_none());
    backend.download(buffer, 0, &mut data).map(|()| data)
}

#[test]
fn scatters_need_neither_float_atomics_nor_shared_memory_nor_subgroups_nor_many_groups()
-> Result<()> {
    let changes: [fn(&mut Capabilities); 9] = [
        |_| (),
        |other| other.cell_atomics = CellAtomics::Vector,
        |other| other.mask = Type::I64,
        |poorer| poorer.exchanges_in_branches = false,
        |poorer| poorer.f32.adds_atomically = false,
        |poorer| poorer.f32.adds_in_workgroup = false,
        |poorer| poorer.workgroup_bytes = 0,
        |poorer| poorer.lanes = None,
        |poorer| poorer.max_groups = Some(2),
    ];
    for (change, ty) in changes.into_iter().flat_map(|f| [(f, Type::F32), (f, Type::I32)]) {
        for task in [45, 1301].map(|columns| scatter(ty, columns)) {
            assert_eq!(
                run(&mut device_with(change), &task)?,
                run(&mut Interpreter::default(), &task)?
            );
        }
    }
    Ok(())
}

#[test]
fn what_the_device_lacks_is_refused() {
    let refusal =
        |change: fn(&mut Capabilities), ty| match run(&mut device_with(change), &scatter(ty, 45)) {
            Err(Error::InvalidKernel { reason, .. }) => reason,
            other => panic!("{other:?}"),
        };
    assert!(refusal(|poorer| poorer.f64 = None, Type::F64).contains("has no `f64`"));
    let reason = refusal(|poorer| poorer.has_64_bit_atomics = false, Type::I64);
    assert!(reason.contains("has no 64-bit atomics"));
}

#[test]
fn a_slice_fills_the_device_whatever_its_cost() {
    let vulkan = device_with(|_| ());
    let task = scatter(Type::F32, 100);
    let mut kernel = crate::compile::compile_for_gpu(task, &vulkan.programs.capabilities).unwrap();
    kernel.geometry.cost = u64::MAX;
    assert_eq!(Vec::from_iter(slices(&kernel, &[], 512)), [[0, 512], [512, 700]]);
    assert_eq!(Vec::from_iter(slices(&kernel, &[], 1024)), [[0, 700]]);
}

#[test]
fn approximate_quotients_and_roots_are_corrected() -> Result<()> {
    let rough = Rounding { fma: false, division: false, root: false };
    let found =
        measure_rounding(&mut device_with(|poorer| poorer.f32.rounding = rough), Type::F32)?;
    assert_eq!(found, Rounding { fma: false, ..Rounding::CORRECT });
    Ok(())
}

/// Launches a task of two slots 160 times, on two buffers that change places. Gives the number of commands that
/// this is fused into, once it has checked the results against the interpreter's.
fn commands_after_fusion(text: &str) -> Result<usize> {
    fn prepare(backend: &mut impl Backend, task: &Task) -> Result<Batch> {
        let (program, bytes) = (backend.load(task, Names::default())?, task.layout(0).bytes());
        let [a, b] = [backend.allocate(bytes)?, backend.allocate(bytes)?];
        let data = std::rc::Rc::new(Vec::from_iter((0..bytes).map(|k| (k * k % 251) as u8)));
        let uploads = [a, b].map(|buffer| Command::Upload { buffer, data: data.clone() });
        let launch = |k: usize| {
            let buffers = k % 2..k % 2 + 2;
            Command::Launch(Launch { program, buffers, arguments: 0..0, is_replay: false, tag: 0 })
        };
        let commands = uploads.into_iter().chain((0..160).map(launch)).collect();
        Ok(Batch { commands, buffers: vec![a, b, a], ..Batch::default() })
    }

    fn results(backend: &mut impl Backend, batch: &Batch, bytes: usize) -> Result<Vec<u8>> {
        let mut data = vec![0; 2 * bytes];
        backend.submit(batch)?;
        assert!(backend.wait()?.fault.is_none());
        let mut halves = batch.buffers.iter().zip(data.chunks_mut(bytes));
        halves.try_for_each(|(&buffer, half)| backend.download(buffer, 0, half))?;
        Ok(data)
    }

    let task: Task = text.parse().unwrap();
    let (mut vulkan, mut interpreter) = (device_with(|_| ()), Interpreter::default());
    let (batch, plain) = (prepare(&mut vulkan, &task)?, prepare(&mut interpreter, &task)?);
    let bytes = task.layout(0).bytes();
    assert!(results(&mut vulkan, &batch, bytes)? == results(&mut interpreter, &plain, bytes)?);
    Ok(vulkan.fused(&batch).unwrap_or(batch).commands.len() - 2)
}

#[test]
fn launches_are_fused_only_where_no_workgroup_would_wait_for_another() -> Result<()> {
    let task = |rows: usize, index: &str, from: &str| {
        format!(
            "slot s0: [0..{rows}, 0..40] of (i32)
            slot s1: [0..{rows}, 0..40] of (i32)
            parallel [1..{rows}, 1..40] |v0: i32, v1: i32| {{
              v2: i32 = -1
              v3: i32 = 7
              v4: i32 = {index}
              v5: i32 = load s0.0[{from}]
              accumulate add s1.0[v0, v1], v5
            }}"
        )
    };
    let small = commands_after_fusion(&task(10, "rem v0, v3", "v4, v1"))?;
    let members = commands_after_fusion(&task(50, "rem v1, v3", "v0, v4"))?;
    let stencil = commands_after_fusion(&task(50, "add v0, v2", "v4, v1"))?;
    assert!(small <= 2 && members <= 2 && stencil <= 40, "{small}, {members}, {stencil}");
    assert_eq!(commands_after_fusion(&task(50, "rem v0, v3", "v4, v1"))?, 160);
    Ok(())
}
