//! A card's logical device. Everything that is made on it holds it, so it is destroyed last.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ash::prelude::VkResult;
use ash::vk;
use tensorhal_hal::Result;

use crate::budget::Budget;
use crate::card::{Card, Features};
use crate::pipelines::Pipelines;
use crate::status::{Check, absent, lock};

pub(crate) struct Gpu {
    pub(crate) card: Card,
    pub(crate) device: ash::Device,
    pub(crate) queue_family: u32,
    pub(crate) pipelines: Pipelines,
    pub(crate) budget: Mutex<Budget>,
    /// Vulkan lets one thread at a time submit.
    queue: Mutex<vk::Queue>,
    is_lost: AtomicBool,
}

impl Gpu {
    /// # Safety
    ///
    /// `card` came from `instance`, which outlives the result.
    pub(crate) unsafe fn open(instance: &ash::Instance, card: &Card) -> Result<Self> {
        let queue_family = card.queue_family.clone().map_err(|lacking| {
            absent(format_args!("{} lacks {lacking}; a newer driver may have it", card.name))
        })?;
        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(queue_family)
            .queue_priorities(&[0.5])];
        let mut features = Features::needed();
        let settings = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_features(&features.since_1_0)
            .push_next(&mut features.since_1_1)
            .push_next(&mut features.since_1_2);
        // SAFETY: The caller vouches for the card, which has these features and this queue.
        let (queue, device) = unsafe {
            let device =
                instance.create_device(card.handle, &settings, None).check("vkCreateDevice")?;
            (device.get_device_queue(queue_family, 0), device)
        };
        let mut gpu = Self {
            card: card.clone(),
            device,
            queue_family,
            pipelines: Pipelines::default(),
            budget: Mutex::new(Budget::of(card)),
            queue: Mutex::new(queue),
            is_lost: AtomicBool::new(false),
        };
        gpu.pipelines.create_layouts(&gpu.device)?;
        Ok(gpu)
    }

    /// A lost device stays lost, so whoever opens the card next needs another.
    pub(crate) fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }

    /// # Safety
    ///
    /// `commands` is complete, and it and all that it uses live until `fence` has been waited for.
    /// The fence is in no other use.
    pub(crate) unsafe fn submit(
        &self,
        commands: vk::CommandBuffer,
        fence: vk::Fence,
    ) -> Result<()> {
        let commands = [commands];
        let submission = vk::SubmitInfo::default().command_buffers(&commands);
        // SAFETY: The caller vouches for both handles, and the queue is locked.
        unsafe {
            self.device.reset_fences(&[fence]).check("vkResetFences")?;
            let submitted = self.device.queue_submit(*lock(&self.queue), &[submission], fence);
            self.noting_loss(submitted).check("vkQueueSubmit")
        }
    }

    /// # Safety
    ///
    /// `fence` has been submitted on this device.
    pub(crate) unsafe fn wait_for(&self, fence: vk::Fence) -> Result<()> {
        // SAFETY: The caller vouches for the fence.
        let waited = unsafe { self.device.wait_for_fences(&[fence], true, u64::MAX) };
        self.noting_loss(waited).check("vkWaitForFences")
    }

    fn noting_loss(&self, outcome: VkResult<()>) -> VkResult<()> {
        self.is_lost.fetch_or(outcome == Err(vk::Result::ERROR_DEVICE_LOST), Relaxed);
        outcome
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: Each stream has waited for its work, and nothing that was made on the device is
        // left.
        unsafe {
            self.pipelines.destroy(&self.device);
            self.device.destroy_device(None);
        }
    }
}
