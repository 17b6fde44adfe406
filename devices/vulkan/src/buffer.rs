//! A buffer with an allocation of its own.

use std::ptr::null_mut;
use std::sync::Arc;

use ash::prelude::VkResult;
use ash::vk::{self, BufferUsageFlags as Usage, MemoryPropertyFlags as Properties};
use tensorhal_hal::Result;

use crate::budget::Reservation;
use crate::gpu::Gpu;
use crate::status::{Check, lock};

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
    fn memory_kinds(self, card: vk::PhysicalDeviceType) -> Vec<Properties> {
        let mapped = Properties::HOST_VISIBLE | Properties::HOST_COHERENT;
        match self {
            // An integrated GPU's device-local heap may be a small part of the host's memory, and
            // is no faster than the rest.
            Self::Tensors if card == vk::PhysicalDeviceType::INTEGRATED_GPU => {
                vec![Properties::DEVICE_LOCAL, Properties::empty()]
            }
            Self::Tensors => vec![Properties::DEVICE_LOCAL],
            // A discrete card lets the host see little of its memory, which may be used up.
            Self::Parameters => vec![mapped | Properties::DEVICE_LOCAL, mapped],
            Self::Staging => vec![mapped | Properties::HOST_CACHED, mapped],
        }
    }
}

pub(crate) struct Buffer {
    pub(crate) handle: vk::Buffer,
    /// Absent only while the buffer is being made.
    allocation: Option<(vk::DeviceMemory, Reservation)>,
    /// Its device address, if it is for tensors.
    pub(crate) address: u64,
    /// Its host mapping, or null if it is for tensors.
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
        // SAFETY: Each handle comes from the calls before, and the memory is made to fit the
        // buffer.
        unsafe {
            let handle = device.create_buffer(&settings, None).check("vkCreateBuffer")?;
            let mut buffer =
                Self { handle, allocation: None, address: 0, mapped: null_mut(), gpu: gpu.clone() };
            let needs = device.get_buffer_memory_requirements(handle);
            let (memory, _) = *buffer.allocation.insert(allocate(gpu, purpose, needs)?);
            device.bind_buffer_memory(handle, memory, 0).check("vkBindBufferMemory")?;
            if purpose == Purpose::Tensors {
                let which = vk::BufferDeviceAddressInfo::default().buffer(handle);
                buffer.address = device.get_buffer_device_address(&which);
            } else {
                let mapped = device.map_memory(memory, 0, vk::WHOLE_SIZE, Default::default());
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

/// From the first type of memory that suits and has room.
fn allocate(
    gpu: &Gpu,
    purpose: Purpose,
    needs: vk::MemoryRequirements,
) -> Result<(vk::DeviceMemory, Reservation)> {
    // Any other property needs a feature, or is for images.
    let ordinary = Properties::DEVICE_LOCAL
        | Properties::HOST_VISIBLE
        | Properties::HOST_COHERENT
        | Properties::HOST_CACHED;
    let mut status = vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
    for kind in purpose.memory_kinds(gpu.card.kind) {
        // Vulkan lists the plainest and fastest types first.
        for (number, memory_type) in (0..).zip(gpu.card.memory.memory_types_as_slice()) {
            let properties = memory_type.property_flags;
            if needs.memory_type_bits >> number & 1 == 0
                || !properties.contains(kind)
                || !ordinary.contains(properties)
            {
                continue;
            }
            let reservation =
                Reservation { heap: memory_type.heap_index as usize, bytes: needs.size };
            match allocate_from(gpu, number, reservation) {
                Ok(memory) => return Ok((memory, reservation)),
                Err(refusal) => status = refusal,
            }
        }
    }
    Err(status).check(format_args!("allocating {} bytes", needs.size))
}

fn allocate_from(
    gpu: &Gpu,
    memory_type: u32,
    reservation: Reservation,
) -> VkResult<vk::DeviceMemory> {
    lock(&gpu.budget).reserve(reservation)?;
    let mut addressable =
        vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
    let request = vk::MemoryAllocateInfo::default()
        .allocation_size(reservation.bytes)
        .memory_type_index(memory_type)
        .push_next(&mut addressable);
    // SAFETY: The type is the card's, and the request is within its limits.
    unsafe { gpu.device.allocate_memory(&request, None) }
        .inspect_err(|_| lock(&gpu.budget).release(reservation))
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: Its owner has waited for the work that used it. Freeing also unmaps.
        unsafe {
            self.gpu.device.destroy_buffer(self.handle, None);
            if let Some((memory, reservation)) = self.allocation {
                self.gpu.device.free_memory(memory, None);
                lock(&self.gpu.budget).release(reservation);
            }
        }
    }
}
