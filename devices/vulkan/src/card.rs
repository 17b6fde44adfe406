//! What a physical device is, and whether it has all that the shaders need.

use std::ffi::{CStr, FromBytesUntilNulError};

use ash::vk;

#[derive(Clone)]
pub(crate) struct Card {
    pub(crate) handle: vk::PhysicalDevice,
    pub(crate) name: String,
    pub(crate) kind: vk::PhysicalDeviceType,
    pub(crate) memory: vk::PhysicalDeviceMemoryProperties,
    pub(crate) max_allocation_bytes: u64,
    pub(crate) max_allocations: u32,
    /// The queue family to use, or what the card lacks.
    pub(crate) queue_family: Result<u32, String>,
}

impl Card {
    /// # Safety
    ///
    /// `handle` came from `instance`.
    pub(crate) unsafe fn examine(instance: &ash::Instance, handle: vk::PhysicalDevice) -> Self {
        // SAFETY: The caller vouches for the handle.
        let (properties, memory) = unsafe {
            let memory = instance.get_physical_device_memory_properties(handle);
            (instance.get_physical_device_properties(handle), memory)
        };
        let mut card = Self {
            handle,
            name: text(properties.device_name_as_c_str()),
            kind: properties.device_type,
            memory,
            max_allocation_bytes: 0,
            max_allocations: properties.limits.max_memory_allocation_count,
            queue_family: Err("Vulkan 1.2".to_owned()),
        };
        if properties.api_version < vk::API_VERSION_1_2 {
            return card;
        }

        let mut since_1_1 = vk::PhysicalDeviceVulkan11Properties::default();
        let mut since_1_2 = vk::PhysicalDeviceVulkan12Properties::default();
        let mut all = vk::PhysicalDeviceProperties2::default()
            .push_next(&mut since_1_1)
            .push_next(&mut since_1_2);
        // SAFETY: As above, and the card knows Vulkan 1.2.
        let (mut lacking, families) = unsafe {
            instance.get_physical_device_properties2(handle, &mut all);
            let families = instance.get_physical_device_queue_family_properties(handle);
            (Features::lacking(instance, handle), families)
        };
        if since_1_2.shader_signed_zero_inf_nan_preserve_float32 == vk::FALSE {
            lacking.push("shaderSignedZeroInfNanPreserveFloat32");
        }
        // A queue without graphics does not hold up the desktop.
        let computing =
            (0..).zip(&families).filter(|(_, it)| it.queue_flags.contains(vk::QueueFlags::COMPUTE));
        let family =
            computing.min_by_key(|(_, it)| it.queue_flags.contains(vk::QueueFlags::GRAPHICS));
        lacking.extend(family.is_none().then_some("a compute queue"));

        card.name = format!("{}, {}", card.name, text(since_1_2.driver_info_as_c_str()));
        card.max_allocation_bytes = since_1_1.max_memory_allocation_size;
        let family = family.map(|(number, _)| number).filter(|_| lacking.is_empty());
        card.queue_family = family.ok_or_else(|| lacking.join(", "));
        card
    }

    pub(crate) fn is_software(&self) -> bool {
        self.kind == vk::PhysicalDeviceType::CPU
    }

    /// Lower is better: usable cards come first, and among them discrete GPUs, and software last.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        let is_discrete = self.kind == vk::PhysicalDeviceType::DISCRETE_GPU;
        (self.queue_family.is_err(), self.is_software(), !is_discrete)
    }

    /// The size of the largest heap that can hold tensors.
    pub(crate) fn memory_bytes(&self) -> Option<u64> {
        let heaps = self.memory.memory_heaps_as_slice().iter();
        let is_integrated = self.kind == vk::PhysicalDeviceType::INTEGRATED_GPU;
        let usable = heaps
            .filter(|heap| is_integrated || heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        usable.map(|heap| heap.size).max()
    }
}

fn text(text: Result<&CStr, FromBytesUntilNulError>) -> String {
    text.unwrap_or(c"unnamed").to_string_lossy().into_owned()
}

/// The three structs in which Vulkan keeps the features that matter here.
#[derive(Default)]
pub(crate) struct Features {
    pub(crate) since_1_0: vk::PhysicalDeviceFeatures,
    pub(crate) since_1_1: vk::PhysicalDeviceVulkan11Features<'static>,
    pub(crate) since_1_2: vk::PhysicalDeviceVulkan12Features<'static>,
}

impl Features {
    fn needed_fields(&mut self) -> [(&'static str, &mut vk::Bool32); 5] {
        [
            ("shaderInt64", &mut self.since_1_0.shader_int64),
            ("storageBuffer16BitAccess", &mut self.since_1_1.storage_buffer16_bit_access),
            ("storageBuffer8BitAccess", &mut self.since_1_2.storage_buffer8_bit_access),
            ("bufferDeviceAddress", &mut self.since_1_2.buffer_device_address),
            ("uniformBufferStandardLayout", &mut self.since_1_2.uniform_buffer_standard_layout),
        ]
    }

    pub(crate) fn needed() -> Self {
        let mut features = Self::default();
        for (_, is_on) in features.needed_fields() {
            *is_on = vk::TRUE;
        }
        features
    }

    /// # Safety
    ///
    /// `handle` came from `instance`, and knows Vulkan 1.2.
    unsafe fn lacking(instance: &ash::Instance, handle: vk::PhysicalDevice) -> Vec<&'static str> {
        let mut offered = Self::default();
        let mut all = vk::PhysicalDeviceFeatures2::default()
            .push_next(&mut offered.since_1_1)
            .push_next(&mut offered.since_1_2);
        // SAFETY: The caller vouches for the handle.
        unsafe { instance.get_physical_device_features2(handle, &mut all) };
        offered.since_1_0 = all.features;
        let lacking = offered.needed_fields().into_iter().filter(|(_, is_on)| **is_on == vk::FALSE);
        lacking.map(|(name, _)| name).collect()
    }
}
