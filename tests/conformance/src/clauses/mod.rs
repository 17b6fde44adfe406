//! Fixed cases for each clause of each operation's contract, in each type that it takes.
//!
//! Random cases find what nobody thought of. These see to it that what the contract spells out is
//! tried whatever the seed, in operands so plain that a device with few kernels runs them itself.

mod attention;
mod conversions;
mod convolution;
mod elementwise;
mod indexing;
mod integers;
mod layouts;
mod lines;
mod math;
mod products;
mod random;
mod reductions;
mod rows;
mod shapes;
mod sketch;

pub(crate) use sketch::Sketch;

/// Adds the cases of one operation, the plainest first.
type Clauses = fn(&mut Vec<Sketch>);

const CLAUSES: &[(&str, Clauses)] = &[
    ("copy", conversions::copy),
    ("copy", integers::copy),
    ("to_nz", conversions::to_nz),
    ("fill", conversions::fill),
    ("arange", indexing::arange),
    ("unary", elementwise::unary),
    ("binary", elementwise::binary),
    ("binary", integers::binary),
    ("select", indexing::select),
    ("reduce", reductions::reduce),
    ("reduce", integers::reduce),
    ("matmul", products::matmul),
    ("gather", indexing::gather),
    ("scatter", indexing::scatter),
    ("uniform", random::uniform),
    ("activation", elementwise::activation),
    ("gated_activation", elementwise::gated_activation),
    ("linear", products::linear),
    ("softmax", reductions::softmax),
    ("layer_norm", rows::layer_norm),
    ("rms_norm", rows::rms_norm),
    ("residual_add", rows::residual_add),
    ("rope", rows::rope),
    ("dropout", random::dropout),
    ("attention", attention::attention),
    ("multi_head_attention", attention::multi_head_attention),
    ("math", math::math),
    ("math", integers::math),
    ("convolution", convolution::convolution),
    ("sort", lines::sort),
    ("sort", integers::sort),
    ("cumulative_sum", lines::cumulative_sum),
    ("cumulative_sum", integers::cumulative_sum),
    ("scatter_add", indexing::scatter_add),
    ("scatter_add", integers::scatter_add),
];

/// The cases of the operation called `op`.
pub(crate) fn sketches_of(op: &str) -> Vec<Sketch> {
    let mut list = Vec::new();
    CLAUSES.iter().filter(|(name, _)| *name == op).for_each(|(_, add)| add(&mut list));
    list
}

/// The names that the files of clauses have in common.
mod prelude {
    pub(super) use serde_json::{Value, json};
    pub(super) use tensorhal::DType::{self, BF16, Bool, F16, F32, I32, I64};

    pub(super) use super::Sketch;
    pub(super) use super::shapes::*;
    pub(super) use crate::generate::{DTYPES, FLOATS, NUMBERS, noise};

    pub(super) const INDICES: [DType; 2] = [I32, I64];
    pub(super) const INFINITY: f64 = f64::INFINITY;
    pub(super) const NAN: f64 = f64::NAN;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operations::FAMILIES;

    /// A clause that is set aside in some type is not covered there, and nothing else would say so.
    #[test]
    fn every_operation_has_clauses_and_none_is_set_aside_unawares() {
        let mut lost = Vec::new();
        for family in FAMILIES {
            let sketches = sketches_of(family.op);
            assert!(!sketches.is_empty(), "{} has no clauses", family.op);
            for sketch in sketches.into_iter().filter(|sketch| !sketch.may_be_set_aside) {
                if sketch.finish(family.op).unwrap().is_none() {
                    lost.push(format!("{} {}", family.op, sketch.describe()));
                }
            }
        }
        assert!(lost.is_empty(), "{lost:#?}");
    }
}
