//! The cases that the kit tries: random ones for every operation, and fixed ones that are hard.

mod draft;
mod fused;
mod hard;
mod primitives;

use serde_json::Value;
use tensorhal::hal::{BinaryOp, Reduction, UnaryOp};
use tensorhal::{Activation, Causal, Fusion};

pub(crate) use draft::{Draft, FLOATS, ROLLS, noise};
pub(crate) use hard::hard_cases;

/// The random cases of one operation.
pub(crate) struct Family {
    /// The operation's name in a case file.
    pub(crate) op: &'static str,
    /// The fusions that the first variants need, in order. Empty for a primitive.
    pub(crate) fusions: &'static [Fusion],
    /// Each variant, such as one unary function, gets its own cases, so none is left to luck.
    pub(crate) variants: usize,
    /// Adds the inputs of a variant to a draft, and returns its options.
    pub(crate) generate: fn(&mut Draft<'_>, usize) -> Value,
}

const fn family(
    op: &'static str,
    fusions: &'static [Fusion],
    variants: usize,
    generate: fn(&mut Draft<'_>, usize) -> Value,
) -> Family {
    Family { op, fusions, variants, generate }
}

pub(crate) const FAMILIES: [Family; 23] = [
    family("copy", &[], 6, primitives::copy),
    family("to_nz", &[], 1, primitives::to_nz),
    family("fill", &[], 1, primitives::fill),
    family("arange", &[], 1, primitives::arange),
    family("unary", &[], UnaryOp::ALL.len(), primitives::unary),
    family("binary", &[], BinaryOp::ALL.len(), primitives::binary),
    family("select", &[], 1, primitives::select),
    family("reduce", &[], Reduction::ALL.len(), primitives::reduce),
    family("matmul", &[], 2, primitives::matmul),
    family("gather", &[], 1, primitives::gather),
    family("scatter", &[], 1, primitives::scatter),
    family("uniform", &[], 1, primitives::uniform),
    family("activation", &[Fusion::Activation], Activation::ALL.len(), fused::activation),
    family("gated_activation", &[Fusion::GatedActivation], 2, fused::gated_activation),
    family("linear", &[Fusion::LinearEpilogue], 3, fused::linear),
    family("softmax", &[Fusion::Softmax], 2, fused::softmax),
    family("layer_norm", &[Fusion::Norm, Fusion::ResidualNorm], 3, fused::layer_norm),
    family("rms_norm", &[Fusion::Norm, Fusion::ResidualNorm], 2, fused::rms_norm),
    family("residual_add", &[Fusion::ResidualAdd], 2, fused::residual_add),
    family("rope", &[Fusion::Rope], 2, fused::rope),
    family("dropout", &[Fusion::Dropout], 1, fused::dropout),
    family("attention", &[Fusion::Attention], Causal::ALL.len(), fused::attention),
    family("multi_head_attention", &[Fusion::Attention], 1, fused::multi_head_attention),
];
