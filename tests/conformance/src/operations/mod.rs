//! The operations of the case-file format, one to a file, and the list of them all.

mod attention_gradients;
mod definition;
mod norm;
mod options;
mod prelude;

mod activation;
mod arange;
mod attention;
mod binary;
mod convolution;
mod copy;
mod cross_entropy;
mod cumulative_sum;
mod dropout;
mod fill;
mod gated_activation;
mod gather;
mod gather_elements;
mod layer_norm;
mod linear;
mod linear_cross_entropy;
mod math;
mod matmul;
mod multi_head_attention;
mod pack;
mod paged_attention;
mod quantized;
mod reduce;
mod residual_add;
mod rms_norm;
mod rope;
mod rope_and_cache;
mod scatter;
mod scatter_add;
mod select;
mod softmax;
mod sort;
mod to_nz;
mod unary;
mod uniform;

pub(crate) use definition::{AnyOperation, Family, Gradients, Prepared};
pub(crate) use linear::linear as product_with_transposed;
pub(crate) use options::parse;
pub(crate) use quantized::QUANTIZED;

/// Every operation that has a check of its own, in the order in which they are checked.
pub(crate) const FAMILIES: &[Family] = &[
    Family::of::<copy::Copy>(),
    Family::of::<to_nz::ToNz>(),
    Family::of::<fill::Fill>(),
    Family::of::<arange::Arange>(),
    Family::of::<unary::Unary>(),
    Family::of::<binary::Binary>(),
    Family::of::<select::Select>(),
    Family::of::<reduce::Reduce>(),
    Family::of::<matmul::Matmul>(),
    Family::of::<gather::Gather>(),
    Family::of::<scatter::Scatter>(),
    Family::of::<uniform::Uniform>(),
    Family::of::<activation::Activation>(),
    Family::of::<gated_activation::GatedActivation>(),
    Family::of::<linear::Linear>(),
    Family::of::<softmax::Softmax>(),
    Family::of::<layer_norm::LayerNorm>(),
    Family::of::<rms_norm::RmsNorm>(),
    Family::of::<residual_add::ResidualAdd>(),
    Family::of::<rope::Rope>(),
    Family::of::<dropout::Dropout>(),
    Family::of::<attention::Attention>(),
    Family::of::<multi_head_attention::MultiHeadAttention>(),
    Family::of::<math::Math>(),
    Family::of::<convolution::Convolution>(),
    Family::of::<sort::Sort>(),
    Family::of::<cumulative_sum::CumulativeSum>(),
    Family::of::<scatter_add::ScatterAdd>(),
    Family::of::<gather_elements::GatherElements>(),
    Family::of::<paged_attention::PagedAttention>(),
    Family::of::<rope_and_cache::RopeAndCache>(),
    Family::of::<cross_entropy::CrossEntropy>(),
    Family::of::<linear_cross_entropy::LinearCrossEntropy>(),
];
