//! A buffer with an allocation of its own.

use std::ptr::null_mut;
use std::sync::Arc;

use ash::vk::{self, BufferUsageFlags as Usage, MemoryPropertyFlags as Properties};
use tensorhal_hal::Result;

use crate::gpu::Gpu;
use crate::status::Check;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// Shaders reach it by address. The host never maps it.
    Tensors,
    /// The host writes it, and shaders read it as uniforms.
    Parameters,
    /// Uploads and downloads pass through it.
    Staging,
}

impl Purpose {
    fn usage(self) -> Usage {
        let copies = Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        match self {
            Self::Tensors => copies | Usage::STORAGE_BUFFER | Usage::SHADER_DEVICE_ADDRESS,
            Self::Parameters => Usage::UNIFORM_BUFFER,
            Self::Staging => copies,
        }
    }

    /// The kinds of memory to try, best first. Vulkan promises that the last exists.
    fn memory_kinds(self) -> Vec<Properties> {
        let mapped = Properties::HOST_VISIBLE | Properties::HOST_COHERENT;
        match self {
            Self::Tensors => vec![Properties::DEVICE_LOCAL],
            // A discrete card lets the host see little of its memory, which may be used up.
            Self::Parameters => vec![mapped | Properties::DEVICE_LOCAL, mapped],
            Self::Staging => vec![mapped | Properties::HOST_CACHED, mapped],
        }
    }
}

pub(crate) struct Buffer {
    pub(crate) handle: vk::Buffer,
    memory: vk::DeviceMemory,
    /// Where shaders find it, if it is for tensors.
    pub(crate) address: u64,
    /// Where the host finds it otherwise.
    mapped: *mut u8,
    gpu: Arc<Gpu>,
}

// SAFETY: Any thread may use the handles and the mapping.
unsafe impl Send for Buffer {}
// SAFETY: A shared reference gives no access to the mapping.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub(crate) fn new(gpu: &Arc<Gpu>, purpose: Purpose, bytes: usize) -> Result<Self> {
        let device = &gpu.device;
        let settings = vk::BufferCreateInfo::default().size(bytes as u64).usage(purpose.usage());
        // SAFETY: Each handle comes from the calls before, and the memory is made to fit the buffer.
        unsafe {
            let handle = device.create_buffer(&settings, None).check("vkCreateBuffer")?;
            let memory = vk::DeviceMemory::null();
            let mut buffer =
                Self { handle, memory, address: 0, mapped: null_mut(), gpu: gpu.clone() };
            buffer.memory = allocate(gpu, purpose, device.get_buffer_memory_requirements(handle))?;
            device.bind_buffer_memory(handle, buffer.memory, 0).check("vkBindBufferMemory")?;
            if purpose == Purpose::Tensors {
                let which = vk::BufferDeviceAddressInfo::default().buffer(handle);
                buffer.address = device.get_buffer_device_address(&which);
            } else {
                let mapped =
                    device.map_memory(buffer.memory, 0, vk::WHOLE_SIZE, Default::default());
                buffer.mapped = mapped.check("vkMapMemory")?.cast();
            }
            Ok(buffer)
        }
    }

    /// # Safety
    ///
    /// The buffer is not for tensors, and has these bytes. No submitted work uses them.
    pub(crate) unsafe fn write(&mut self, offset_bytes: usize, source: &[u8]) {
        // SAFETY: The caller vouches for the range.
        unsafe {
            self.mapped.add(offset_bytes).copy_from_nonoverlapping(source.as_ptr(), source.len())
        }
    }

    /// # Safety
    ///
    /// As for [`write`](Self::write).
    pub(crate) unsafe fn read(&mut self, offset_bytes: usize, destination: &mut [u8]) {
        let bytes = destination.len();
        // SAFETY: The caller vouches for the range.
        unsafe {
            self.mapped.add(offset_bytes).copy_to_nonoverlapping(destination.as_mut_ptr(), bytes)
        }
    }
}

fn allocate(
    gpu: &Gpu,
    purpose: Purpose,
    needs: vk::MemoryRequirements,
) -> Result<vk::DeviceMemory> {
    let memory = &gpu.card.memory;
    let mut outcome = Err(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY);
    for kind in purpose.memory_kinds() {
        // Vulkan lists the plainest and fastest types first.
        let suitable = (0..).zip(memory.memory_types_as_slice()).find(|&(number, it)| {
            let fits = needs.size <= memory.memory_heaps[it.heap_index as usize].size;
            fits && needs.memory_type_bits >> number & 1 == 1 && it.property_flags.contains(kind)
        });
        let Some((number, _)) = suitable else { continue };
        let mut addressable =
            vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let request = vk::MemoryAllocateInfo::default()
            .allocation_size(needs.size)
            .memory_type_index(number)
            .push_next(&mut addressable);
        // SAFETY: The type is the card's, and its heap is large enough.
        outcome = unsafe { gpu.device.allocate_memory(&request, None) };
        if outcome.is_ok() {
            break;
        }
    }
    outcome.check(format_args!("vkAllocateMemory of {} bytes", needs.size))
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: Its owner has waited for the work that used it. Freeing also unmaps.
        unsafe {
            self.gpu.device.destroy_buffer(self.handle, None);
            self.gpu.device.free_memory(self.memory, None);
        }
    }
}
