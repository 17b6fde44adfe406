//! Kernels that work in 16 bits, as vendors' do.

use std::sync::Arc;

use tensorhal::hal::slots::layer_norm::{BIAS, RESIDUAL, X};
use tensorhal::hal::*;

use super::faults::{prepare_instead, wrap_launch};

pub(crate) fn rounded_sum_if_permitted(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    if desc.precision() == Precision::Reduced { rounded_sum(cpu, desc) } else { cpu.prepare(desc) }
}

/// A layer norm that first adds its residual in the operands' own type.
pub(crate) fn rounded_sum(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    let (Op::LayerNorm { .. }, Some(x), Some(residual), None) =
        (desc.op(), desc.input(X), desc.input(RESIDUAL), desc.input(BIAS))
    else {
        return cpu.prepare(desc);
    };
    let sum = TensorDesc::contiguous(x.dtype(), x.shape())?;
    let terms = vec![Some(x.clone()), Some(residual.clone())];
    let add = OpDesc::new(Op::Binary(BinaryOp::Add), terms, vec![sum.clone()]);
    let Offer::Kernel(add) = cpu.prepare(&add)? else { return cpu.prepare(desc) };
    let norm = prepare_instead(cpu, desc, *desc.op(), |slot, input| match slot {
        X => Some(sum.clone()),
        RESIDUAL => None,
        _ => Some(input.clone()),
    })?;
    Ok(wrap_launch(cpu, norm, move |_, norm, call| {
        let mut inputs = call.inputs().to_vec();
        let outputs = call.outputs();
        let sum = call.scratch(sum.span_bytes())?;
        let terms = [inputs[X].replace(sum), inputs[RESIDUAL].take()];
        let scratch = &mut |bytes| call.scratch(bytes);
        // SAFETY: Each kernel was prepared for these operands, and the scratch has the sum's span.
        unsafe {
            add.launch(&mut Launch::new(&terms, &[sum], scratch))?;
            norm.launch(&mut Launch::new(&inputs, outputs, scratch))
        }
    }))
}

/// As if a vendor's 16-bit kernel, which knows only one pairing, were used for both.
pub(crate) fn rope_not_interleaved_if_reduced(
    cpu: &Arc<dyn Device>,
    desc: &OpDesc,
) -> Result<Offer> {
    let is_narrow =
        desc.precision() == Precision::Reduced && desc.outputs()[0].dtype().bits() == 16;
    let op = if is_narrow && *desc.op() == Op::rope(true) { Op::rope(false) } else { *desc.op() };
    prepare_instead(cpu, desc, op, |_, input| Some(input.clone()))
}
