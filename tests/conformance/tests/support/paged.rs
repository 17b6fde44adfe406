//! Mistakes that kernels make with a paged cache.

use std::sync::Arc;

use tensorhal::hal::slots::paged_attention::{KEY_LENGTHS, PAGE_TABLE};
use tensorhal::hal::*;

use super::faults::{prepare_instead, wrap_launch};

pub(crate) fn first_row_of_the_table_for_all(
    cpu: &Arc<dyn Device>,
    desc: &OpDesc,
) -> Result<Offer> {
    prepare_instead(cpu, desc, *desc.op(), |slot, input| match (desc.op(), input.strides()) {
        (Op::PagedAttention { .. }, Some(&[_, step])) if slot == PAGE_TABLE => {
            TensorDesc::strided(input.dtype(), input.shape(), &[0, step]).ok()
        }
        _ => Some(input.clone()),
    })
}

pub(crate) fn window_one_too_wide(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    let op = match *desc.op() {
        Op::PagedAttention { scale, window: Some(window), soft_cap, .. } => {
            Op::paged_attention(scale.get(), Some(window + 1), soft_cap.map(Real::get))
        }
        op => op,
    };
    prepare_instead(cpu, desc, op, |_, input| Some(input.clone()))
}

/// As when the keys are split among blocks, and a last split of one key is lost.
pub(crate) fn long_sequence_cut_short(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    let is_i32 = |lengths: &TensorDesc| lengths.dtype() == DType::I32;
    if !matches!(desc.op(), Op::PagedAttention { .. })
        || !desc.input(KEY_LENGTHS).is_some_and(is_i32)
    {
        return cpu.prepare(desc);
    }
    Ok(wrap_launch(cpu, cpu.prepare(desc)?, |cpu, kernel, call| {
        let mut inputs = call.inputs().to_vec();
        let outputs = call.outputs();
        let given = inputs[KEY_LENGTHS].unwrap();
        let mut bytes = vec![0; given.bytes()];
        let shorter = call.scratch(given.bytes())?;
        inputs[KEY_LENGTHS] = Some(shorter);
        // SAFETY: Both regions are as long as the bytes, and a shorter length is valid too.
        unsafe {
            cpu.download(given, &mut bytes)?;
            for length in bytes.as_chunks_mut().0 {
                *length = i32::from_le_bytes(*length).min(2048).to_le_bytes();
            }
            cpu.upload(shorter, &bytes)?;
            kernel.launch(&mut Launch::new(&inputs, outputs, &mut |bytes| call.scratch(bytes)))
        }
    }))
}

pub(crate) fn cache_cleared_first(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    if !matches!(desc.op(), Op::RopeAndCache { .. }) || !desc.outputs()[1].is_contiguous() {
        return cpu.prepare(desc);
    }
    Ok(wrap_launch(cpu, cpu.prepare(desc)?, |cpu, kernel, call| {
        let cache = call.outputs()[slots::rope_and_cache::CACHE];
        // SAFETY: The cache is an output, and as long as the bytes.
        unsafe { cpu.upload(cache, &vec![0; cache.bytes()]).and_then(|()| kernel.launch(call)) }
    }))
}
