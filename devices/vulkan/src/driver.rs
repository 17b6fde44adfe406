//! Finds and opens GPUs.

use tensorhal_hal::{Device, Driver, Result};

use crate::device::VulkanDevice;
use crate::instance::Instance;
use crate::status::absent;

/// The driver of the devices named `vulkan:N`. It opens Vulkan's loader when it is first asked for
/// one.
///
/// Discrete GPUs come first, then other GPUs, then
/// [software](tensorhal_hal::DeviceInfo::is_software) drivers. Cards that lack a needed feature
/// come last, and opening one reports [`DeviceAbsent`](tensorhal_hal::ErrorKind::DeviceAbsent) with
/// the feature's name.
///
/// ```
/// use tensorhal_hal::Driver;
/// use tensorhal_vulkan::VulkanDriver;
///
/// match VulkanDriver::new().open(0) {
///     Ok(gpu) => println!("{}", gpu.info().name),
///     Err(reason) => println!("absent: {reason}"),
/// }
/// ```
// Not `Copy`, so that a later setting may own memory.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct VulkanDriver;

impl VulkanDriver {
    /// The driver with its default settings. Nothing is loaded yet, so this cannot fail.
    pub fn new() -> Self {
        Self
    }
}

impl Driver for VulkanDriver {
    fn name(&self) -> &str {
        "vulkan"
    }

    fn count(&self) -> Result<usize> {
        match Instance::shared()?.card_count() {
            0 => Err(absent("no Vulkan driver found a GPU; see vulkaninfo")),
            count => Ok(count),
        }
    }

    fn open(&self, index: usize) -> Result<Box<dyn Device>> {
        Ok(Box::new(VulkanDevice::open(Instance::shared()?.gpu(index)?)?))
    }
}
