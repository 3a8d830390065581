//! A range of a Vulkan buffer.

use costate::{
    interop::{Memory, VulkanDevice, ash::vk},
    prelude::*,
};

use super::owners::{Owner, loans};
use crate::support::assert_refused;

/// The scalars on either side of the range, which must stay as they are.
const MARGIN: [f32; 4] = [77.0; 4];

pub struct Buffer {
    vulkan: VulkanDevice,
    handle: vk::Buffer,
    memory: vk::DeviceMemory,
    mapped: *mut [f32],
}

impl Buffer {
    fn range(&mut self, offset: u64) -> Memory<'_, f32> {
        let len = self.mapped.len() - 2 * MARGIN.len();
        // SAFETY: the buffer is made as required, and stays borrowed.
        unsafe { Memory::vulkan(&self.vulkan, self.handle, offset, len) }
    }
}

impl Owner for Buffer {
    fn new(rt: &Runtime, values: &[f32]) -> Self {
        use vk::MemoryPropertyFlags as Is;
        let (vulkan, values) = (rt.vulkan_device().unwrap(), [&MARGIN, values, &MARGIN].concat());
        let (device, bytes) = (vulkan.device(), size_of_val(&values[..]) as u64);
        let info = vk::BufferCreateInfo::default()
            .size(bytes)
            .usage(vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS);
        let mut flags =
            vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        // SAFETY: the memory meets the buffer's needs, and the host can map it.
        unsafe {
            let handle = device.create_buffer(&info, None).unwrap();
            let needs = device.get_buffer_memory_requirements(handle);
            let types =
                vulkan.instance().get_physical_device_memory_properties(vulkan.physical_device());
            let suits = |&number: &u32| {
                let is = types.memory_types[number as usize].property_flags;
                needs.memory_type_bits >> number & 1 == 1
                    && is.contains(Is::DEVICE_LOCAL | Is::HOST_VISIBLE | Is::HOST_COHERENT)
            };
            let info =
                vk::MemoryAllocateInfo::default().allocation_size(needs.size).push_next(&mut flags);
            let info = info.memory_type_index((0..types.memory_type_count).find(suits).unwrap());
            let memory = device.allocate_memory(&info, None).unwrap();
            device.bind_buffer_memory(handle, memory, 0).unwrap();
            let start = device.map_memory(memory, 0, bytes, Default::default()).unwrap();
            let mapped = std::ptr::slice_from_raw_parts_mut(start.cast::<f32>(), values.len());
            (*mapped).copy_from_slice(&values);
            Self { vulkan, handle, memory, mapped }
        }
    }

    fn memory(&mut self) -> Memory<'_, f32> {
        self.range(size_of_val(&MARGIN) as u64)
    }

    fn values(&self) -> Vec<f32> {
        // SAFETY: no loan is under way.
        let all = unsafe { &*self.mapped };
        all.strip_prefix(&MARGIN).and_then(|rest| rest.strip_suffix(&MARGIN)).unwrap().into()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: no loan is under way.
        unsafe {
            self.vulkan.device().destroy_buffer(self.handle, None);
            self.vulkan.device().free_memory(self.memory, None);
        }
    }
}

loans!(buffers: Buffer, Device::vulkan(0));

#[test]
fn a_range_must_be_aligned_and_on_the_device() -> Result<()> {
    let (rt, host) = (Runtime::new(Device::vulkan(0))?, Runtime::new(Device::interpreter())?);
    let (x, mut buffer) = (rt.external_field::<f32>("x", [3])?, Buffer::new(&rt, &[0.0; 3]));
    assert_refused(rt.lend(x, buffer.range(4), || Ok(())), &["16 bytes"]);
    assert_refused(rt.lend(x, &[0.0; 3][..], || Ok(())), &["the host's"]);
    let y = host.external_field::<f32>("y", [3])?;
    assert_refused(host.lend(y, buffer.memory(), || Ok(())), &["Vulkan"]);
    assert!(host.vulkan_device().is_none());
    Ok(())
}
