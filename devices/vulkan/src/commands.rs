//! A command buffer.
//!
//! A barrier comes before every command, so each sees all that was recorded or submitted earlier.

use std::sync::Arc;

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use tensorhal_hal::Result;

use crate::dispatch::{Dispatch, MAX_WORK};
use crate::gpu::Gpu;
use crate::parameter_page::{Binding, ParameterPage};
use crate::status::Check;

/// Enough to make a submission's own cost small, and few enough that the card starts early.
const MAX_COMMANDS: usize = ParameterPage::SLOTS;

pub(crate) struct Commands {
    pub(crate) handle: vk::CommandBuffer,
    level: vk::CommandBufferLevel,
    pool: vk::CommandPool,
    count: usize,
    work: u64,
    gpu: Arc<Gpu>,
}

impl Commands {
    /// A primary buffer is submitted once, and a secondary one is executed repeatedly from primary
    /// ones.
    pub(crate) fn new(gpu: &Arc<Gpu>, level: vk::CommandBufferLevel) -> Result<Self> {
        let mut commands = Self {
            handle: vk::CommandBuffer::null(),
            level,
            pool: vk::CommandPool::null(),
            count: 0,
            work: 0,
            gpu: gpu.clone(),
        };
        // SAFETY: The info structs are valid, and nothing else has the pool.
        unsafe {
            let settings =
                vk::CommandPoolCreateInfo::default().queue_family_index(gpu.queue_family);
            commands.pool =
                gpu.device.create_command_pool(&settings, None).check("vkCreateCommandPool")?;
            let request = vk::CommandBufferAllocateInfo::default()
                .command_pool(commands.pool)
                .level(level)
                .command_buffer_count(1);
            commands.handle =
                gpu.device.allocate_command_buffers(&request).check("vkAllocateCommandBuffers")?[0];
            commands.begin()?;
        }
        Ok(commands)
    }

    /// Forgets what was recorded, and starts again.
    ///
    /// # Safety
    ///
    /// The card is not running it.
    pub(crate) unsafe fn begin(&mut self) -> Result<()> {
        let usage = match self.level {
            vk::CommandBufferLevel::PRIMARY => vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT,
            _ => vk::CommandBufferUsageFlags::SIMULTANEOUS_USE,
        };
        let nothing_inherited = vk::CommandBufferInheritanceInfo::default();
        let settings =
            vk::CommandBufferBeginInfo::default().flags(usage).inheritance_info(&nothing_inherited);
        self.count = 0;
        self.work = 0;
        // SAFETY: The caller vouches for the pool's only buffer.
        unsafe {
            self.gpu
                .device
                .reset_command_pool(self.pool, Default::default())
                .check("vkResetCommandPool")?;
            self.gpu
                .device
                .begin_command_buffer(self.handle, &settings)
                .check("vkBeginCommandBuffer")
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(crate) fn work(&self) -> u64 {
        self.work
    }

    /// Whether one more command may be added, if it costs `work` multiply-adds.
    pub(crate) fn has_room_for(&self, work: u64) -> bool {
        self.is_empty() || (self.count < MAX_COMMANDS && self.work + work <= MAX_WORK)
    }
}

/// # Safety
///
/// Each of these needs a buffer that has begun and not ended, and has room. What a command uses
/// must live until the card has run it.
#[allow(clippy::missing_safety_doc, reason = "the block states the one contract")]
impl Commands {
    pub(crate) unsafe fn dispatch(&mut self, dispatch: &Dispatch<'_>, parameters: Binding) {
        const COMPUTE: vk::PipelineBindPoint = vk::PipelineBindPoint::COMPUTE;
        // SAFETY: The block's contract.
        unsafe {
            self.start_command(dispatch.work);
            let Self { handle, ref gpu, .. } = *self;
            let layout = gpu.pipelines.layout;
            gpu.device.cmd_bind_pipeline(handle, COMPUTE, dispatch.pipeline);
            gpu.device.cmd_bind_descriptor_sets(
                handle,
                COMPUTE,
                layout,
                0,
                &[parameters.set],
                &[parameters.offset_bytes],
            );
            let first_group = dispatch.first_group.to_ne_bytes();
            gpu.device.cmd_push_constants(
                handle,
                layout,
                vk::ShaderStageFlags::COMPUTE,
                0,
                &first_group,
            );
            gpu.device.cmd_dispatch(handle, dispatch.groups, 1, 1);
        }
    }

    pub(crate) unsafe fn copy(
        &mut self,
        source: vk::Buffer,
        destination: vk::Buffer,
        range: vk::BufferCopy,
    ) {
        // SAFETY: The block's contract. Staging is small, so a copy's work need not be counted.
        unsafe {
            self.start_command(0);
            self.gpu.device.cmd_copy_buffer(self.handle, source, destination, &[range]);
        }
    }

    /// `recorded` is a secondary buffer that has ended.
    pub(crate) unsafe fn run(&mut self, recorded: &Self) {
        // SAFETY: The block's contract.
        unsafe {
            self.start_command(recorded.work);
            self.gpu.device.cmd_execute_commands(self.handle, &[recorded.handle]);
        }
    }

    /// Once the card has run it, the host can read what it copied.
    pub(crate) unsafe fn end(&mut self) -> Result<()> {
        // SAFETY: The block's contract.
        unsafe {
            self.barrier(Stage::HOST, Access::HOST_READ);
            self.gpu.device.end_command_buffer(self.handle).check("vkEndCommandBuffer")
        }
    }

    unsafe fn start_command(&mut self, work: u64) {
        self.count += 1;
        self.work += work;
        let reads = Access::SHADER_READ | Access::TRANSFER_READ;
        let writes = Access::SHADER_WRITE | Access::TRANSFER_WRITE;
        // SAFETY: The block's contract.
        unsafe { self.barrier(Stage::COMPUTE_SHADER | Stage::TRANSFER, reads | writes) }
    }

    /// Makes these later accesses wait for all earlier commands, and see what they wrote.
    unsafe fn barrier(&mut self, later_stages: Stage, later_accesses: Access) {
        let earlier_stages = Stage::COMPUTE_SHADER | Stage::TRANSFER;
        let memory = [vk::MemoryBarrier::default()
            .src_access_mask(Access::SHADER_WRITE | Access::TRANSFER_WRITE)
            .dst_access_mask(later_accesses)];
        let flags = vk::DependencyFlags::empty();
        // SAFETY: The block's contract.
        unsafe {
            self.gpu.device.cmd_pipeline_barrier(
                self.handle,
                earlier_stages,
                later_stages,
                flags,
                &memory,
                &[],
                &[],
            )
        }
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        // SAFETY: Its owner has waited for it. A pool frees what came from it.
        unsafe {
            self.gpu.device.destroy_command_pool(self.pool, None);
        }
    }
}
