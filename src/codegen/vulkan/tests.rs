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
