//! Mistakes in the kernels of a backward pass, none of which shows in the forward pass.

use std::sync::Arc;

use tensorhal::hal::*;

use super::faults::{prepare_instead, wrap_launch};

/// The CPU's kernel for what `change` makes of the operation.
fn changing(cpu: &Arc<dyn Device>, desc: &OpDesc, change: fn(Op) -> Op) -> Result<Offer> {
    prepare_instead(cpu, desc, change(*desc.op()), |_, input| Some(input.clone()))
}

/// If `is_faulty`, the last `f32` of the last output is 0.1% too large.
fn one_element_off(cpu: &Arc<dyn Device>, desc: &OpDesc, is_faulty: bool) -> Result<Offer> {
    if !is_faulty {
        return cpu.prepare(desc);
    }
    Ok(wrap_launch(cpu, cpu.prepare(desc)?, |cpu, kernel, call| {
        let y = call.outputs()[call.outputs().len() - 1];
        let mut value = [0; 4];
        let last = Region::new(y.memory(), y.offset_bytes() + y.bytes() - 4, 4);
        // SAFETY: The element is part of the output.
        unsafe {
            kernel.launch(call)?;
            cpu.download(last, &mut value)?;
            cpu.upload(last, &(f32::from_le_bytes(value) * 1.001).to_le_bytes())
        }
    }))
}

pub(crate) fn tanh_gelu_gradient_for_erf(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    changing(cpu, desc, |op| match op {
        Op::ActivationGradient(Activation::Gelu) => Op::ActivationGradient(Activation::GeluTanh),
        op => op,
    })
}

pub(crate) fn mean_forgotten(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    changing(cpu, desc, |op| match op {
        Op::LayerNormGradient { eps, .. } => Op::rms_norm_gradient(eps.get()),
        op => op,
    })
}

pub(crate) fn soft_cap_ignored(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    changing(cpu, desc, |op| match op {
        Op::AttentionGradient { scale, causal, dropout, window, .. } => {
            Op::attention_gradient(scale.get(), causal, dropout, window, None)
        }
        op => op,
    })
}

pub(crate) fn one_element_of_dv(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    one_element_off(cpu, desc, matches!(desc.op(), Op::AttentionGradient { .. }))
}

pub(crate) fn one_element_of_dlogits(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    one_element_off(cpu, desc, *desc.op() == Op::CrossEntropy && desc.outputs().len() == 2)
}

pub(crate) fn one_element_of_quantized_matmul(
    cpu: &Arc<dyn Device>,
    desc: &OpDesc,
) -> Result<Offer> {
    let has_blocks = desc.operands().any(|operand| operand.quantization().is_some());
    one_element_off(cpu, desc, *desc.op() == Op::matmul(false) && has_blocks)
}

pub(crate) fn dy_used_as_scratch(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    if !matches!(desc.op(), Op::ActivationGradient(_)) {
        return cpu.prepare(desc);
    }
    Ok(wrap_launch(cpu, cpu.prepare(desc)?, |cpu, kernel, call| {
        let dy = call.inputs()[slots::activation_gradient::DY].unwrap();
        let first = Region::new(dy.memory(), dy.offset_bytes(), 4);
        // SAFETY: The element is part of a float input, for which any value is harmless.
        unsafe { kernel.launch(call).and_then(|()| cpu.upload(first, &[0; 4])) }
    }))
}

pub(crate) fn claimed_but_declined(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    match desc.op() {
        Op::AttentionGradient { .. } => Ok(Offer::Declined("no fused kernel".to_owned())),
        _ => cpu.prepare(desc),
    }
}
