//! What a GPU can do, as far as the generated code depends on it.

use super::shape::{SequenceShape, Spread};
use crate::ir::Type;

/// The most words of records that a workgroup of a sequence copies to its own memory.
const MAX_TABLE_WORDS: usize = 2048;

#[derive(Clone, Debug)]
pub struct Capabilities {
    pub name: String,
    /// The driver runs on the processor.
    pub is_software: bool,
    pub f32: Floats,
    pub f64: Option<Floats>,
    pub has_64_bit_atomics: bool,
    pub adds_i64_in_workgroup: bool,
    pub cell_atomics: CellAtomics,
    /// The most scalars of 8 or 16 bits that one access moves; zero if it cannot store those.
    pub narrow_scalars: usize,
    /// It converts 16-bit floats exactly as the host does.
    pub converts_halves: bool,
    /// The size of a subgroup, if all are full and their lanes can shuffle and vote. It is at most 64.
    pub lanes: Option<u32>,
    /// The type of a mask with a bit for each lane.
    pub mask: Type,
    /// Lanes can exchange values in a branch that not all of them take.
    pub exchanges_in_branches: bool,
    /// `None` if the back end picks the number of workgroups at each launch.
    pub max_groups: Option<u32>,
    /// A power of two.
    pub max_group_size: u32,
    /// A long launch is cut into slices, which a desktop's watchdog allows.
    pub runs_slices: bool,
    pub workgroup_bytes: usize,
    /// The private memory that the driver sets aside for each thread in any case.
    pub private_bytes: usize,
    /// Of the heap that fields are kept in.
    pub memory_bytes: usize,
    /// The driver is lavapipe, which silently cuts loops short and drops deep branches.
    pub caps_control_flow: bool,
    /// Roughly, the units that each run whole workgroups.
    pub processors: u32,
    /// It has subgroups, and a barrier can show the threads of a workgroup what the others wrote to buffers.
    pub runs_sequences: bool,
    /// Present while a task is lowered for a sequence, whose workgroups it must make do with.
    pub sequence: Option<SequenceShape>,
}

/// The quickest way to add to several adjacent `f32`s.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(dead_code, reason = "each back end has its own ways")]
pub enum CellAtomics {
    Scalar,
    Vector,
    /// Adjacent lanes take one scalar each, and the memory system serves them together.
    Transposed,
}

#[derive(Clone, Copy, Debug)]
pub struct Floats {
    pub adds_atomically: bool,
    /// The same in the memory of a workgroup.
    pub adds_in_workgroup: bool,
    pub rounding: Rounding,
}

/// Which operations round correctly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rounding {
    pub fma: bool,
    pub division: bool,
    pub root: bool,
}

impl Rounding {
    pub const CORRECT: Self = Self { fma: true, division: true, root: true };
}

impl Capabilities {
    pub fn floats(&self, ty: Type) -> &Floats {
        match ty {
            Type::F64 => self.f64.as_ref().expect("`check_support` refuses what the device lacks"),
            _ => &self.f32,
        }
    }

    pub(super) fn adds_atomically(&self, float: Type) -> bool {
        if float == Type::F64 { self.f64 } else { Some(self.f32) }
            .is_some_and(|floats| floats.adds_atomically)
    }

    pub(super) fn adds_in_workgroup(&self, ty: Type) -> bool {
        match ty {
            Type::F32 => self.f32.adds_in_workgroup,
            Type::F64 => self.f64.is_some_and(|f64| f64.adds_in_workgroup),
            _ => ty.size() == 4 || self.adds_i64_in_workgroup,
        }
    }

    /// Whether iterations can add to the same `f64`.
    pub fn adds_f64(&self) -> bool {
        self.f64.is_some_and(|f64| f64.adds_atomically || self.has_64_bit_atomics)
    }

    /// Spreads the members of a batch over the processors.
    pub fn spread_of_members(&self, count: usize) -> Spread {
        let per_group = count.div_ceil(self.processors as usize).next_power_of_two();
        Spread::Members { count, per_group }
    }

    pub fn shape_of_sequence(&self, spread: Spread) -> SequenceShape {
        let (groups, wanted) = match spread {
            // As many threads as can each have all the registers that a thread may.
            Spread::OneGroup => (1, 256),
            Spread::Members { count, per_group } => (count.div_ceil(per_group) as u32, 512),
        };
        let wanted = if self.is_software { 64 } else { wanted };
        let group_size = wanted.min(self.max_group_size).max(self.lanes.unwrap_or(1));
        let table_words = MAX_TABLE_WORDS.min(self.workgroup_bytes / 3 / 8);
        SequenceShape { spread, groups, group_size, table_words }
    }

    /// The instructions that a thread may run in one launch of a sequence. That keeps clear of a desktop's
    /// watchdog, and of lavapipe's limit on the passes of loops.
    pub fn most_cost_of_sequence(&self) -> u64 {
        if self.caps_control_flow { 1 << 16 } else { 1 << 20 }
    }

    /// Those that a task has as part of a sequence.
    pub fn within(&self, shape: SequenceShape) -> Self {
        let workgroup_bytes = self.workgroup_bytes - 8 * shape.table_words;
        Self { sequence: Some(shape), runs_slices: false, workgroup_bytes, ..self.clone() }
    }

    /// The sizes of the accesses that can move scalars of `ty`, largest first.
    pub(super) fn access_bytes(&self, ty: Type) -> impl Iterator<Item = usize> + use<> {
        let most = if ty.size() < 4 { self.narrow_scalars * ty.size() } else { 16 };
        [16, 8, 4, 2, 1].into_iter().filter(move |bytes| (ty.size()..=most).contains(bytes))
    }
}

#[cfg(any(feature = "cuda", test))]
impl Capabilities {
    /// Those of NVIDIA's cards under CUDA.
    pub fn of_cuda(cell_atomics: CellAtomics) -> Self {
        let floats =
            Floats { adds_atomically: true, adds_in_workgroup: true, rounding: Rounding::CORRECT };
        Self {
            name: "CUDA".into(),
            is_software: false,
            f32: floats,
            f64: Some(floats),
            has_64_bit_atomics: true,
            adds_i64_in_workgroup: true,
            cell_atomics,
            narrow_scalars: 16,
            converts_halves: true,
            lanes: Some(32),
            mask: Type::U32,
            exchanges_in_branches: true,
            max_groups: None,
            max_group_size: 1024,
            runs_slices: false,
            workgroup_bytes: 48 << 10,
            private_bytes: 1 << 10,
            // It only limits the number of workgroups, which this back end picks itself.
            memory_bytes: 0,
            caps_control_flow: false,
            processors: 128,
            runs_sequences: true,
            sequence: None,
        }
    }
}
