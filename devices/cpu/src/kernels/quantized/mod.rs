//! Kernels for weights in quantised blocks.
//!
//! They all work on *strips*: as many of a weight's rows as a vector has lanes, interleaved so that
//! each row has a lane to itself. A few strips make a panel. A packed weight is stored in panels,
//! and one in GGUF's layout is rearranged a panel at a time. `schemes` is the only decoder.

mod activations;
mod backward;
mod byte_method;
mod byte_product;
mod copies;
mod encode;
mod floats;
mod fold;
mod panels;
mod product;
mod requantize;
mod schemes;
mod squares;

use tensorhal_hal::{Activation, DType, Format, Op, OpDesc, TensorDesc, slots};

use super::{BodyOrReason, required};
use crate::simd::{Isa, math};
use panels::Weight;
pub(crate) use panels::packing;

/// For a call with a quantised operand.
pub(super) fn prepare<S: Isa>(simd: S, desc: &OpDesc, threads: usize) -> BodyOrReason {
    let first = required(desc, 0);
    let output = &desc.outputs()[0];
    let is_quantized = |operand: &TensorDesc| operand.quantization().is_some();
    let is_only_weight = |slot| {
        desc.operands().filter(|operand| is_quantized(operand)).count() == 1
            && is_quantized(required(desc, slot))
    };
    match *desc.op() {
        Op::Linear { activation, .. }
            if is_only_weight(slots::linear::WEIGHT) && math::ACTIVATIONS.contains(&activation) =>
        {
            Ok(product::kernel_body(simd, desc, activation, threads))
        }
        Op::Matmul { transpose_b: true, .. } if is_only_weight(slots::matmul::B) => {
            Ok(product::kernel_body(simd, desc, Activation::None, threads))
        }
        Op::Matmul { transpose_b: false, .. } if is_only_weight(slots::matmul::B) => {
            Ok(backward::kernel_body(simd, desc, threads))
        }
        Op::Gather { axis: 0, .. } => Ok(copies::gather(simd, desc)),
        Op::Copy if is_quantized(first) && is_quantized(output) => Ok(copies::rearrange::<S>(desc)),
        // The values are rounded to the weight's type before any other.
        Op::Copy if is_quantized(first) && first.dtype() == output.dtype() => {
            Ok(copies::decode(simd, desc))
        }
        Op::Copy
            if output.format() == Format::Quantized
                && first.is_contiguous()
                && first.dtype() == DType::F32 =>
        {
            Ok(copies::encode(desc))
        }
        _ => Err("the CPU takes quantised blocks only as a product's weight or a table".into()),
    }
}
