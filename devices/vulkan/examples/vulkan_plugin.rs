//! The Vulkan device as a plugin, for a program that was built without it.

tensorhal_hal::export_driver!(tensorhal_vulkan::VulkanDriver::new());
