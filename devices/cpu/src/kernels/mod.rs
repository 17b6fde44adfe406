//! Chooses a kernel for each operation.
//!
//! Each family's `prepare` works out layouts and tiles once, and returns the [`KernelBody`] that a
//! launch runs.

mod attention;
mod convolution;
mod cross_entropy;
mod cumulative_sum;
mod elementwise;
mod index;
mod integer;
mod matmul;
mod norm;
mod norm_gradient;
mod quantized;
mod reduce;
mod rope;
mod rope_and_cache;
mod softmax;
mod sort;

use std::sync::Arc;

use tensorhal_hal::{DType, Format, Offer, Op, OpDesc, Packing, Revision, TensorDesc};

use crate::launch::{CpuKernel, KernelBody, Merge};
use crate::layout::Layout;
use crate::simd::Isa;
use crate::threads::ThreadPool;

pub(crate) const REVISION: Revision = Revision::GRADIENTS;

/// A kernel's body, or the reason for declining.
type BodyOrReason = Result<KernelBody, String>;

pub(crate) fn prepare<S: Isa>(simd: S, desc: &OpDesc, threads: &Arc<ThreadPool>) -> Offer {
    match stages(simd, desc, threads.threads()) {
        Ok((body, merge)) => {
            Offer::Kernel(Box::new(CpuKernel::new(S::NAME, desc, body, merge, threads.clone())))
        }
        Err(reason) => Offer::Declined(reason),
    }
}

fn stages<S: Isa>(
    simd: S,
    desc: &OpDesc,
    threads: usize,
) -> Result<(KernelBody, Option<Merge>), String> {
    if let Some(reason) = desc.too_new_for(REVISION) {
        return Err(reason);
    }
    desc.operands().try_for_each(check_operand::<S>)?;
    match desc.op() {
        Op::AttentionGradient { .. } => {
            attention::gradient::prepare(simd, desc).map(|(body, merge)| (body, Some(merge)))
        }
        _ => Ok((kernel_body(simd, desc, threads)?, None)),
    }
}

fn kernel_body<S: Isa>(simd: S, desc: &OpDesc, threads: usize) -> BodyOrReason {
    if desc.operands().any(|operand| operand.quantization().is_some()) {
        return quantized::prepare(simd, desc, threads);
    }
    let has_integers = desc.operands().any(|operand| operand.dtype().is_index());
    match *desc.op() {
        Op::Matmul { transpose_b, .. } => matmul::prepare_matmul(simd, desc, transpose_b, threads),
        Op::Linear { activation, .. } => matmul::prepare_linear(simd, desc, activation, threads),
        Op::Attention { .. } | Op::PagedAttention { .. } => attention::prepare(simd, desc, threads),
        Op::Convolution { sweeps, groups, .. } => {
            convolution::prepare(simd, desc, sweeps, groups, threads)
        }
        Op::Sort { axis, descending, .. } => sort::prepare(simd, desc, axis, descending),
        Op::CumulativeSum { axis, .. } => cumulative_sum::prepare(simd, desc, axis),
        Op::Softmax { axis, .. } => softmax::prepare(simd, desc, axis),
        Op::LayerNorm { eps, .. } => {
            norm::prepare::<S, { norm::LAYER_NORM }>(simd, desc, eps, threads)
        }
        Op::RmsNorm { eps, .. } => norm::prepare::<S, { norm::RMS_NORM }>(simd, desc, eps, threads),
        Op::LayerNormGradient { eps, .. } | Op::RmsNormGradient { eps, .. } => {
            norm_gradient::prepare(simd, desc, eps)
        }
        Op::ActivationGradient(activation) => {
            elementwise::gradient::prepare(simd, desc, activation)
        }
        Op::CrossEntropy => cross_entropy::prepare(simd, desc),
        Op::Rope { interleaved, .. } => rope::prepare(simd, desc, interleaved),
        Op::RopeAndCache { interleaved, .. } => {
            rope_and_cache::prepare(simd, desc, interleaved, threads)
        }
        Op::Reduce { reduction, axis, .. } => reduce::prepare(simd, desc, reduction, axis),
        Op::Gather { axis, .. } => index::prepare_gather(simd, desc, axis),
        Op::GatherElements { axis, .. } => index::prepare_gather_elements(simd, desc, axis),
        Op::Scatter { axis, .. } | Op::ScatterAdd { axis, .. } => {
            index::prepare_scatter(simd, desc, axis)
        }
        Op::Copy if desc.operands().all(|operand| operand.dtype() == DType::I32) => {
            elementwise::prepare(simd, desc)
        }
        Op::Copy | Op::Fill { .. } | Op::Arange | Op::Binary(_) | Op::Math(_) | Op::Select
            if has_integers =>
        {
            integer::prepare(simd, desc)
        }
        _ => elementwise::prepare(simd, desc),
    }
}

pub(crate) fn packing<S: Isa>(weight: &TensorDesc) -> Option<Packing> {
    match weight.quantization() {
        Some(_) => quantized::packing::<S>(weight),
        None => crate::layout::packing(weight, S::PANEL_WIDTH),
    }
}

fn check_operand<S: Isa>(operand: &TensorDesc) -> Result<(), String> {
    use DType::*;
    if !matches!(operand.dtype(), F32 | F16 | BF16 | I32 | I64 | Bool) {
        return Err(unknown(operand.dtype()));
    }
    match operand.format() {
        Format::Nd | Format::Nz | Format::Quantized => Ok(()),
        Format::Packed if operand.packing() == packing::<S>(operand) => Ok(()),
        format => Err(format!("this {format} layout is not the CPU's")),
    }
}

fn unknown(what: impl std::fmt::Debug) -> String {
    format!("the CPU has no kernel for {what:?}")
}

/// The input in a slot that the operation always fills.
fn required(desc: &OpDesc, slot: usize) -> &TensorDesc {
    desc.input(slot).expect("the runtime fills every required slot")
}

/// The shape of an operand whose rank the operation fixes.
fn shape_of<const RANK: usize>(operand: &TensorDesc) -> [usize; RANK] {
    operand.shape().try_into().expect("the descriptor was validated")
}

/// The layout of each input that is present and then of each output, as the tensors stand.
fn layouts(desc: &OpDesc) -> Vec<Layout> {
    desc.operands().map(Layout::of).collect()
}
