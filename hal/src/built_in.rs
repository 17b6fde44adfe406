//! Limits that the built-in devices share, so that their results agree. They are not part of the
//! device contract.

/// Up to this many rows, the built-in devices compute each row of a linear layer bit for bit as
/// they would alone. A prompt then decodes to the same tokens whichever others share its batch.
#[doc(hidden)]
pub const DECODING_ROWS: usize = 64;

/// The most that the built-in attentions subtract from a row of a mask before they add it. Beside a
/// larger mask the scores are lost to rounding, as they would be in `f64`.
///
/// The CUDA and Vulkan kernels, which cannot import it, repeat it under this name.
#[doc(hidden)]
pub const MAX_MASK_SHIFT: f64 = 4_294_967_296.0;
