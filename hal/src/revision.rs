//! Revisions of the interface. A device is offered nothing that was added after it was written.
//!
//! Every operation, slot, type, format, fusion and value of an option states the revision that
//! added it, and does not compile without one.

use std::fmt;

/// A version of the operations and options that descriptors can express. A device states the one
/// that it was written for, and is offered nothing newer. It runs a newer operation decomposed.
///
/// There is no constant for "the latest": rebuilding a backend must not make it claim options
/// that its author never saw.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(pub(crate) u32);

impl Revision {
    /// Every operation of the first release, at full precision.
    pub const FIRST: Self = Self(1);
    /// Adds [`Precision::Reduced`](crate::Precision::Reduced). An older device is asked for full
    /// precision instead.
    pub const REDUCED_PRECISION: Self = Self(2);
    /// Adds the operations from [`Math`](crate::Op::Math) to
    /// [`GatherElements`](crate::Op::GatherElements) with their fusions, and attention's window and
    /// soft cap.
    pub const CONVOLUTION_AND_SORT: Self = Self(3);
    /// Adds [quantised](crate::Quantization) weights. An older device is given them decoded.
    pub const QUANTIZED_WEIGHTS: Self = Self(4);
    /// Adds [`PagedAttention`](crate::Op::PagedAttention) and
    /// [`RopeAndCache`](crate::Op::RopeAndCache) with their fusions.
    pub const PAGED_CACHE: Self = Self(5);
    /// Adds the operations from [`ActivationGradient`](crate::Op::ActivationGradient) to
    /// [`CrossEntropy`](crate::Op::CrossEntropy) with their fusions.
    pub const GRADIENTS: Self = Self(6);
    /// That of a custom operation, which no device is offered.
    pub(crate) const NEVER: Self = Self(u32::MAX);
}

/// Its number.
impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
