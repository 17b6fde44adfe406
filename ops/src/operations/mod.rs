//! The operations, as methods of `Context`. Each has one validation, and each fused one has one
//! decomposition, which computes in `f32` and rounds once.

pub(crate) mod activation;
pub(crate) mod attention;
mod convert;
pub(crate) mod convolution;
mod create;
pub(crate) mod cross_entropy;
mod cumulative_sum;
mod display;
mod dropout;
mod elementwise;
mod gather_elements;
mod index;
mod join;
pub(crate) mod linear;
pub(crate) mod linear_cross_entropy;
mod load;
mod logic;
mod math;
pub(crate) mod matmul;
pub(crate) mod norm;
pub(crate) mod pad;
pub(crate) mod paged_attention;
mod quantize;
pub(crate) mod random;
mod reduce;
pub(crate) mod residual_add;
pub(crate) mod rope;
pub(crate) mod rope_and_cache;
mod scatter_add;
mod softmax;
pub(crate) mod sort;
mod transfer;

/// Writes the methods that set the options of a call or builder, each named after its field.
macro_rules! setters {
    ($($(#[$doc:meta])+ $name:ident: $type:ty;)+) => {$(
        $(#[$doc])+
        pub fn $name(mut self, $name: $type) -> Self {
            self.$name = $name.into();
            self
        }
    )+};
}
pub(crate) use setters;
