//! Sequences that depend on behaviour of CANN that its documents do not promise. A device takes
//! such a path only after the path has passed its [trial](crate::trials), a small self-test.

use std::fmt;

use tensorhal_hal::{DType, Quantization};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum FastPath {
    /// Flash attention in this type reads a dropout mask in the order in which the host packs it.
    DropoutBits(DType),
    /// A product of this 16-bit type reaches an `f32` result without being rounded on the way.
    UnroundedProduct(DType),
    /// CANN reads a weight of this scheme as the host packs it, whether or not its axes are
    /// aligned.
    PackedBlocks(Quantization),
    /// The inference attention reads nothing beyond a batch's length, from which it also measures a
    /// causal mask or a band.
    InferenceAttention(InferenceVariant),
    /// Along the rows of such a matrix, CANN's arg-max takes the first of equal values.
    ArgMax(DType, [usize; 2]),
}

/// What chooses among the kernels of the inference attention.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct InferenceVariant {
    pub(crate) dtype: DType,
    pub(crate) cache: CacheKind,
    pub(crate) has_several_queries: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum CacheKind {
    Whole,
    /// A list with a tensor for each head of each batch.
    ByHead,
    Paged,
}

impl fmt::Display for FastPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DropoutBits(dtype) => write!(f, "dropout inside flash attention in {dtype}"),
            Self::UnroundedProduct(dtype) => write!(f, "the product of {dtype} into f32"),
            Self::PackedBlocks(scheme) => write!(f, "its operators for {scheme} weights"),
            Self::InferenceAttention(path) => write!(f, "inference attention in {}", path.dtype),
            Self::ArgMax(dtype, _) => write!(f, "its own arg-max of {dtype}"),
        }
    }
}

/// Which fast paths a planner may take.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AllowedPaths {
    All,
    AllBut(FastPath),
    None,
}
