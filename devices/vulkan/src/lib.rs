//! GPUs with a Vulkan 1.2 driver, from any vendor. It has been checked only on Mesa's software
//! driver, and on no GPU.
//!
//! The kernels are GLSL in `shaders/`, embedded as SPIR-V, so building needs no SDK. Operands are
//! device addresses. `kernels` makes each operation a `sequence` of a few dispatches, and a launch
//! only fills in addresses and adds them to the batch that the device's `stream` is recording.

mod budget;
mod buffer;
mod card;
mod commands;
mod device;
mod dispatch;
mod driver;
mod gpu;
mod graph;
mod instance;
mod kernels;
mod layout;
mod memory;
mod parameter_page;
mod parameters;
mod pipelines;
mod recorded;
mod sequence;
mod status;
mod stream;
#[cfg(test)]
mod tests;

pub use driver::VulkanDriver;
