//! Tensors of any format as strides, and the space of rows and columns that a shader sees them in.

mod space;
mod view;

pub(crate) use space::Space;
pub(crate) use view::{Element, Slot, VulkanView};

/// Why the device will not run an operation.
pub(crate) struct Declined(pub(crate) &'static str);
