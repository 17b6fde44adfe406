//! One `vkCmdDispatch`, and the limit on how long the card is kept busy at a time.

use ash::vk;

use crate::parameters::Parameters;

/// The most work in one dispatch, and about the most in one submission, in multiply-adds. It takes
/// an integrated GPU about a tenth of a second, and the shortest watchdog waits two seconds.
pub(crate) const MAX_WORK: u64 = 1 << 34;
/// What moving one element costs, in the same unit.
pub(crate) const ELEMENT_WORK: u64 = 32;
/// The most workgroups in one dispatch: the smallest `maxComputeWorkGroupCount` that Vulkan allows.
pub(crate) const MAX_GROUPS: usize = 65_535;

pub(crate) struct Dispatch<'a> {
    pub(crate) pipeline: vk::Pipeline,
    pub(crate) parameters: &'a Parameters,
    pub(crate) first_group: u32,
    pub(crate) groups: u32,
    pub(crate) work: u64,
}
