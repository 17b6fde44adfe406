//! Recorded sequences of launches, such as CUDA graphs.

use crate::Result;

/// Launches one step of a recording again, by its number. The step's kernel gets the same operands
/// each time, and the same scratch unless it asks for more. Its host copies hold the current
/// values.
pub type LaunchStep<'a> = dyn FnMut(usize) -> Result<()> + 'a;

/// A device's own form of a sequence of launches, such as a CUDA graph, from
/// [`Device::record`](crate::Device::record).
///
/// The runtime keeps its kernels and its memory for as long as it lives, and drops it as it would a
/// kernel: never while its work is queued, nor after its device.
///
/// # Safety
///
/// A replay must have the effect of launching every step in order.
pub unsafe trait Recording: Send + Sync {
    /// Queues the work.
    ///
    /// A step whose kernel read a [host copy](crate::Launch::host_copy) has those values frozen in
    /// it. `launch` is for bringing such steps up to date.
    ///
    /// # Errors
    ///
    /// After a [refusal](crate::Error::into_refusal), which says that nothing has been queued, the
    /// runtime launches the steps one by one. Refuse when a host copy is no longer available, since
    /// reading the region back would miss what earlier steps write.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::launch`](crate::Kernel::launch), of every step.
    unsafe fn replay(&self, launch: &mut LaunchStep<'_>) -> Result<()>;
}
