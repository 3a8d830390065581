//! Asks a physical device for its features and limits, and opens it with those that are used.

use std::ffi::CStr;

use ash::{ext, khr, nv, prelude::VkResult, vk};

use crate::{
    ir::Type,
    lower::gpu::{Capabilities, CellAtomics, Floats, Rounding},
};

pub struct Adapter {
    pub capabilities: Capabilities,
    /// For `f32` and for `f64`.
    pub float_modes: [FloatModes; 2],
    /// The driver is MoltenVK. It keeps operations from being fused by making each a call that is
    /// not optimised, and all our arithmetic asks for that.
    pub has_slow_arithmetic: bool,
    /// Roughly, the threads that the device holds at once. With fewer it idles, and takes as long.
    pub width: u64,
    pub(super) heap: usize,
    pub(super) handle: vk::PhysicalDevice,
    pub(super) properties: vk::PhysicalDeviceProperties,
    pub(super) max_allocation: u64,
    pub(super) queue_family: u32,
    pub(super) timestamp_bits: u32,
    extensions: Vec<&'static CStr>,
}

/// The modes that a shader may ask for.
#[derive(Clone, Copy)]
pub struct FloatModes {
    pub keeps_subnormals: bool,
    pub rounds_to_even: bool,
}

/// Core Vulkan does not tell how many threads a device holds. A card has about one for each 256 KiB
/// of its memory. Any other device shares the host's memory, and is taken for a slow built-in GPU.
fn width(kind: vk::PhysicalDeviceType, driver: vk::DriverId, memory_bytes: u64) -> u64 {
    // NVIDIA's cards for data centres may name no kind.
    let is_card = kind == vk::PhysicalDeviceType::DISCRETE_GPU
        || kind == vk::PhysicalDeviceType::OTHER && driver == vk::DriverId::NVIDIA_PROPRIETARY;
    let of_card = if is_card { memory_bytes >> 18 } else { 0 };
    1 << of_card.max(1 << 10).ilog2()
}

/// For a device that does not tell how many processors it has.
const THREADS_PER_PROCESSOR: u64 = 2048;
const LEAST_PROCESSORS: u32 = 8;

/// Each is used where the device has it; the last must be.
const EXTENSIONS: [&CStr; 5] = [
    nv::shader_sm_builtins::NAME,
    ext::memory_budget::NAME,
    ext::shader_atomic_float::NAME,
    ext::subgroup_size_control::NAME,
    khr::portability_subset::NAME,
];

#[derive(Default)]
struct Features {
    core: vk::PhysicalDeviceFeatures,
    v11: vk::PhysicalDeviceVulkan11Features<'static>,
    v12: vk::PhysicalDeviceVulkan12Features<'static>,
    atomics: vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT<'static>,
    subgroups: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
}

impl Features {
    /// Links the structures that the device knows, for a query or for opening it.
    fn chain(&mut self, extensions: &[&CStr]) -> vk::PhysicalDeviceFeatures2<'_> {
        let mut all = vk::PhysicalDeviceFeatures2::default().features(self.core);
        all = all.push_next(&mut self.v11).push_next(&mut self.v12);
        if extensions.contains(&ext::shader_atomic_float::NAME) {
            all = all.push_next(&mut self.atomics);
        }
        if extensions.contains(&ext::subgroup_size_control::NAME) {
            all = all.push_next(&mut self.subgroups);
        }
        all
    }
}

impl Adapter {
    /// Fails with the reason why the device cannot be used.
    pub(super) fn examine(api: &ash::Instance, handle: vk::PhysicalDevice) -> Result<Self, String> {
        // SAFETY: the device belongs to the instance.
        let (properties, memory, families, offered) = unsafe {
            (
                api.get_physical_device_properties(handle),
                api.get_physical_device_memory_properties(handle),
                api.get_physical_device_queue_family_properties(handle),
                api.enumerate_device_extension_properties(handle).unwrap_or_default(),
            )
        };
        let name = properties.device_name_as_c_str().unwrap_or_default().to_string_lossy();
        let need = |has: bool, what| has.then_some(()).ok_or(format!("{name} lacks {what}"));
        need(properties.api_version >= vk::API_VERSION_1_2, "Vulkan 1.2")?;
        let is_offered =
            |name: &&CStr| offered.iter().any(|x| x.extension_name_as_c_str() == Ok(name));
        let extensions: Vec<_> = EXTENSIONS.into_iter().filter(is_offered).collect();

        let mut features = Features::default();
        let mut v11 = vk::PhysicalDeviceVulkan11Properties::default();
        let mut v12 = vk::PhysicalDeviceVulkan12Properties::default();
        let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
        // SAFETY: the chains hold only structures that the device knows.
        unsafe {
            let mut all = features.chain(&extensions);
            api.get_physical_device_features2(handle, &mut all);
            features.core = all.features;
            let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut v11);
            if extensions.contains(&nv::shader_sm_builtins::NAME) {
                all = all.push_next(&mut nvidia);
            }
            api.get_physical_device_properties2(handle, &mut all.push_next(&mut v12));
        }
        need(features.v12.buffer_device_address != 0, "buffer device addresses")?;
        need(features.core.shader_int64 != 0, "64-bit integers")?;
        need(v12.shader_signed_zero_inf_nan_preserve_float32 != 0, "reliable infinities and NaNs")?;
        let computes = |family: &vk::QueueFamilyProperties| {
            family.queue_flags.contains(vk::QueueFlags::COMPUTE)
        };
        let queue_family =
            families.iter().position(computes).ok_or(format!("{name} only draws"))?;
        let heaps = memory.memory_heaps_as_slice().iter().enumerate();
        let (heap, largest) = heaps
            .max_by_key(|(_, heap)| {
                (heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL), heap.size)
            })
            .ok_or(format!("{name} has no memory"))?;

        let [f32, f64] = floats(&features, &v12);
        let has_f64 = features.core.shader_float64 != 0
            && v12.shader_signed_zero_inf_nan_preserve_float64 != 0;
        let limits = &properties.limits;
        let widest =
            limits.max_compute_work_group_size[0].min(limits.max_compute_work_group_invocations);
        let (lanes, is_lavapipe) =
            (lanes(&features, &v11, &v12), v12.driver_id == vk::DriverId::MESA_LLVMPIPE);
        let has_narrow_storage = features.v11.storage_buffer16_bit_access != 0
            && features.v12.storage_buffer8_bit_access != 0;
        let width = width(properties.device_type, v12.driver_id, largest.size);
        let capabilities = Capabilities {
            name: name.into(),
            is_software: properties.device_type == vk::PhysicalDeviceType::CPU,
            f32,
            f64: has_f64.then_some(f64),
            has_64_bit_atomics: features.v12.shader_buffer_int64_atomics != 0,
            adds_i64_in_workgroup: false,
            cell_atomics: CellAtomics::Transposed,
            narrow_scalars: has_narrow_storage.into(),
            // `PackHalf2x16` may round either way, and drop subnormal numbers.
            converts_halves: false,
            lanes,
            mask: if lanes > Some(32) { Type::I64 } else { Type::U32 },
            // Vulkan does not promise that lanes stay together in a branch. Those of lavapipe are the
            // lanes of one vector, so it can run what CUDA does there.
            exchanges_in_branches: is_lavapipe,
            max_groups: Some(limits.max_compute_work_group_count[0]),
            runs_slices: true,
            private_bytes: 4 << 10,
            max_group_size: 1 << widest.ilog2(),
            workgroup_bytes: limits.max_compute_shared_memory_size as usize,
            memory_bytes: largest.size as usize,
            caps_control_flow: is_lavapipe,
            processors: match nvidia.shader_sm_count {
                0 => ((width / THREADS_PER_PROCESSOR) as u32).max(LEAST_PROCESSORS),
                count => count,
            },
            runs_sequences: features.v12.vulkan_memory_model != 0
                && features.v12.vulkan_memory_model_device_scope != 0
                && lanes.is_some(),
            sequence: None,
        };
        Ok(Self {
            capabilities,
            float_modes: float_modes(&v12),
            has_slow_arithmetic: v12.driver_id == vk::DriverId::MOLTENVK,
            width,
            heap,
            handle,
            properties,
            max_allocation: v11.max_memory_allocation_size,
            queue_family: queue_family as u32,
            timestamp_bits: families[queue_family].timestamp_valid_bits,
            extensions,
        })
    }

    /// For a list of devices.
    pub fn summary(&self) -> Vec<String> {
        let Capabilities { f32, f64, lanes, .. } = &self.capabilities;
        let named = [
            (f64.is_some(), "f64"),
            (f32.adds_atomically, "f32 atomics"),
            (f64.is_some_and(|floats| floats.adds_atomically), "f64 atomics"),
        ];
        let present = named.into_iter().filter(|(has, _)| *has).map(|(_, name)| name.into());
        present.chain(lanes.map(|lanes| format!("subgroups of {lanes}"))).collect()
    }

    pub(super) fn rank(&self) -> u8 {
        match self.properties.device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => 0,
            vk::PhysicalDeviceType::INTEGRATED_GPU => 1,
            vk::PhysicalDeviceType::CPU => 3,
            _ => 2,
        }
    }

    pub(super) fn has(&self, extension: &CStr) -> bool {
        self.extensions.contains(&extension)
    }

    /// Its memory is the processor's.
    pub(super) fn shares_memory(&self) -> bool {
        self.rank() % 2 == 1
    }

    pub(super) fn open(&self, api: &ash::Instance) -> VkResult<ash::Device> {
        let capabilities = &self.capabilities;
        let mut used = Features::default();
        used.core = used.core.shader_int64(true).shader_float64(capabilities.f64.is_some());
        used.v12.buffer_device_address = vk::TRUE;
        used.v12.vulkan_memory_model = capabilities.runs_sequences.into();
        used.v12.vulkan_memory_model_device_scope = capabilities.runs_sequences.into();
        used.v11.storage_buffer16_bit_access = (capabilities.narrow_scalars > 0).into();
        used.v12.storage_buffer8_bit_access = (capabilities.narrow_scalars > 0).into();
        used.v12.shader_buffer_int64_atomics = capabilities.has_64_bit_atomics.into();
        used.atomics.shader_buffer_float32_atomic_add = capabilities.f32.adds_atomically.into();
        used.atomics.shader_buffer_float64_atomic_add =
            capabilities.f64.is_some_and(|floats| floats.adds_atomically).into();
        used.atomics.shader_shared_float32_atomic_add = capabilities.f32.adds_in_workgroup.into();
        used.atomics.shader_shared_float64_atomic_add =
            capabilities.f64.is_some_and(|floats| floats.adds_in_workgroup).into();
        used.subgroups.compute_full_subgroups = capabilities.lanes.is_some().into();

        let queue = vk::DeviceQueueCreateInfo::default().queue_family_index(self.queue_family);
        let queues = [queue.queue_priorities(&[0.5])];
        let extensions: Vec<_> = self.extensions.iter().map(|name| name.as_ptr()).collect();
        let mut used = used.chain(&self.extensions);
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .push_next(&mut used);
        // SAFETY: the device has all that is asked for.
        unsafe { api.create_device(self.handle, &info, None) }
    }
}

/// For `f32` and for `f64`.
fn float_modes(v12: &vk::PhysicalDeviceVulkan12Properties) -> [FloatModes; 2] {
    // A mode is asked for only where that does not tie it to the other widths.
    let modes = |independence, [narrow, wide]: [vk::Bool32; 2]| {
        [
            narrow != 0 && independence != vk::ShaderFloatControlsIndependence::NONE,
            wide != 0 && independence == vk::ShaderFloatControlsIndependence::ALL,
        ]
    };
    let subnormals = modes(
        v12.denorm_behavior_independence,
        [v12.shader_denorm_preserve_float32, v12.shader_denorm_preserve_float64],
    );
    let to_even = modes(
        v12.rounding_mode_independence,
        [v12.shader_rounding_mode_rte_float32, v12.shader_rounding_mode_rte_float64],
    );
    [0, 1].map(|k| FloatModes { keeps_subnormals: subnormals[k], rounds_to_even: to_even[k] })
}

/// For `f32` and for `f64`. Vulkan promises no rounding, so that is measured later.
fn floats(features: &Features, v12: &vk::PhysicalDeviceVulkan12Properties) -> [Floats; 2] {
    let atomics = &features.atomics;
    let adds = [atomics.shader_buffer_float32_atomic_add, atomics.shader_buffer_float64_atomic_add];
    let shared =
        [atomics.shader_shared_float32_atomic_add, atomics.shader_shared_float64_atomic_add];
    // MoltenVK reports these, but before version 4.1 Metal adds floats in device memory only.
    let trusts_shared = v12.driver_id != vk::DriverId::MOLTENVK;
    [0, 1].map(|width| Floats {
        adds_atomically: adds[width] != 0,
        adds_in_workgroup: shared[width] != 0 && trusts_shared,
        rounding: Rounding::CORRECT,
    })
}

fn lanes(
    features: &Features,
    v11: &vk::PhysicalDeviceVulkan11Properties,
    v12: &vk::PhysicalDeviceVulkan12Properties,
) -> Option<u32> {
    use vk::SubgroupFeatureFlags as Can;
    let trades = v11.subgroup_supported_operations.contains(Can::VOTE | Can::BALLOT | Can::SHUFFLE);
    // MoltenVK promises full subgroups, but on some GPUs runs narrower ones than it reports.
    let are_full =
        features.subgroups.compute_full_subgroups != 0 && v12.driver_id != vk::DriverId::MOLTENVK;
    (trades && are_full && (4..=64).contains(&v11.subgroup_size)).then_some(v11.subgroup_size)
}
