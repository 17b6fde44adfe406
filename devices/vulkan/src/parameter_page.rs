//! A uniform buffer with the parameters of many dispatches.

use std::slice;
use std::sync::Arc;

use ash::vk;
use tensorhal_hal::Result;

use crate::buffer::{Buffer, Purpose};
use crate::gpu::Gpu;
use crate::parameters::Parameters;
use crate::status::Check;

/// Where one dispatch finds its parameters.
#[derive(Clone, Copy)]
pub(crate) struct Binding {
    pub(crate) set: vk::DescriptorSet,
    pub(crate) offset_bytes: u32,
}

pub(crate) struct ParameterPage {
    buffer: Buffer,
    pool: vk::DescriptorPool,
    set: vk::DescriptorSet,
    used_slots: usize,
    gpu: Arc<Gpu>,
}

impl ParameterPage {
    pub(crate) const SLOTS: usize = 256;

    pub(crate) fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        const KIND: vk::DescriptorType = vk::DescriptorType::UNIFORM_BUFFER_DYNAMIC;
        let device = &gpu.device;
        let buffer = Buffer::new(gpu, Purpose::Parameters, Self::SLOTS * size_of::<Parameters>())?;
        let sizes = [vk::DescriptorPoolSize { ty: KIND, descriptor_count: 1 }];
        let slot = [vk::DescriptorBufferInfo::default()
            .buffer(buffer.handle)
            .range(size_of::<Parameters>() as u64)];
        // SAFETY: The info structs are valid, and each handle comes from the call before.
        unsafe {
            let settings = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
            let pool =
                device.create_descriptor_pool(&settings, None).check("vkCreateDescriptorPool")?;
            let mut page = Self {
                buffer,
                pool,
                set: vk::DescriptorSet::null(),
                used_slots: 0,
                gpu: gpu.clone(),
            };
            let request = vk::DescriptorSetAllocateInfo::default()
                .descriptor_pool(pool)
                .set_layouts(slice::from_ref(&gpu.pipelines.set_layout));
            page.set =
                device.allocate_descriptor_sets(&request).check("vkAllocateDescriptorSets")?[0];
            let write = vk::WriteDescriptorSet::default()
                .dst_set(page.set)
                .descriptor_type(KIND)
                .buffer_info(&slot);
            device.update_descriptor_sets(&[write], &[]);
            Ok(page)
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.used_slots == Self::SLOTS
    }

    pub(crate) fn push(&mut self, parameters: &Parameters) -> Binding {
        assert!(!self.is_full());
        let offset_bytes = self.used_slots * size_of::<Parameters>();
        // SAFETY: The slot exists, and no dispatch has been given it.
        unsafe { self.buffer.write(offset_bytes, bytemuck::bytes_of(parameters)) };
        self.used_slots += 1;
        Binding { set: self.set, offset_bytes: offset_bytes as u32 }
    }

    /// # Safety
    ///
    /// The card has finished every dispatch that reads the page.
    pub(crate) unsafe fn clear(&mut self) {
        self.used_slots = 0;
    }
}

impl Drop for ParameterPage {
    fn drop(&mut self) {
        // SAFETY: Its owner has waited for the work that read it. A pool frees what came from it.
        unsafe { self.gpu.device.destroy_descriptor_pool(self.pool, None) }
    }
}
