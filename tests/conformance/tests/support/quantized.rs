//! Mistakes that kernels for quantised weights make. Each is planted only where the tolerance is
//! widest, in products in `bf16`.

use std::sync::Arc;

use tensorhal::hal::*;

use super::faults::wrap_launch;

/// The weight of a product in `bf16` at `precision`, if it is packed from `scheme`.
fn weight_of(desc: &OpDesc, scheme: Quantization, precision: Precision) -> Option<&TensorDesc> {
    let is_chosen = matches!(desc.op(), Op::Linear { .. }) && desc.precision() == precision;
    let weight = desc.input(1).filter(|_| is_chosen)?;
    let kind = (weight.quantization(), weight.dtype(), weight.format());
    (kind == (Some(scheme), DType::BF16, Format::Packed)).then_some(weight)
}

/// At reduced precision, multiplies by a copy of the weight with each block changed by `misread`.
fn misreading(
    cpu: &Arc<dyn Device>,
    desc: &OpDesc,
    scheme: Quantization,
    misread: fn(&mut [u8]),
) -> Result<Offer> {
    let Some(packed) = weight_of(desc, scheme, Precision::Reduced) else {
        return cpu.prepare(desc);
    };
    let plain = TensorDesc::quantized(packed.dtype(), packed.shape(), scheme)?;
    let [unpack, pack] = [(packed, &plain), (&plain, packed)].map(|(from, to)| {
        match cpu.prepare(&OpDesc::new(Op::Copy, vec![Some(from.clone())], vec![to.clone()])) {
            Ok(Offer::Kernel(kernel)) => kernel,
            _ => panic!("the CPU packs and unpacks"),
        }
    });
    let plain_bytes = plain.span_bytes();
    let packed_bytes = packed.span_bytes();
    Ok(wrap_launch(cpu, cpu.prepare(desc)?, move |cpu, kernel, call| {
        let blocks = call.scratch(plain_bytes)?;
        let changed = call.scratch(packed_bytes)?;
        let mut inputs = call.inputs().to_vec();
        let outputs = call.outputs();
        let weight = inputs[1].replace(changed);
        let mut bytes = vec![0; plain_bytes];
        let mut scratch = |bytes| call.scratch(bytes);
        // SAFETY: Each region has the size and layout that its kernel was prepared for.
        unsafe {
            unpack.launch(&mut Launch::new(&[weight], &[blocks], &mut scratch))?;
            cpu.download(blocks, &mut bytes)?;
            bytes.chunks_mut(scheme.block_bytes()).for_each(misread);
            cpu.upload(blocks, &bytes)?;
            pack.launch(&mut Launch::new(&[Some(blocks)], &[changed], &mut scratch))?;
            kernel.launch(&mut Launch::new(&inputs, outputs, &mut scratch))
        }
    }))
}

pub(crate) fn one_swapped_pair_of_nibbles(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    misreading(cpu, desc, Quantization::Q4_0, |block| block[9] = block[9].rotate_left(4))
}

pub(crate) fn dropped_minimum(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    misreading(cpu, desc, Quantization::Q4K, |block| block[2..4].fill(0))
}

pub(crate) fn one_wrong_scale_index(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    misreading(cpu, desc, Quantization::Q6K, |block| block[207] = block[206])
}

pub(crate) fn one_dropped_fifth_bit(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    misreading(cpu, desc, Quantization::Q5_1, |block| block[7] &= 0x7f)
}

/// As a product that moves signs from one factor to the other does.
pub(crate) fn minus_128_negated(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    misreading(cpu, desc, Quantization::Q8_0, |block| {
        block[2..].iter_mut().filter(|q| **q == 0x80).for_each(|q| *q = 0x7f)
    })
}

pub(crate) fn subnormal_scale_flushed(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    misreading(cpu, desc, Quantization::Q5_0, |block| {
        if block[1] & 0x7c == 0 {
            block[..2].fill(0);
        }
    })
}

/// Only for one row, where no NaN or infinity gives it away.
pub(crate) fn eight_bits_at_full_precision(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    let has_one_row = desc.outputs()[0].shape().first() == Some(&1);
    match weight_of(desc, Quantization::Q8_0, Precision::Full).filter(|_| has_one_row) {
        Some(_) => cpu.prepare(&desc.clone().with_precision(Precision::Reduced)),
        None => cpu.prepare(desc),
    }
}

/// Unpacking sets the sign of a block's first scale, so a NaN there stays a NaN.
pub(crate) fn unpacking_changes_a_nan(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    let y = &desc.outputs()[0];
    if (y.format(), y.quantization()) != (Format::Quantized, Some(Quantization::Q4_0)) {
        return cpu.prepare(desc);
    }
    Ok(wrap_launch(cpu, cpu.prepare(desc)?, |cpu, kernel, call| {
        let y = call.outputs()[0];
        let mut bytes = vec![0; y.bytes()];
        // SAFETY: The launch is passed on as it came, and the bytes are as long as its output.
        unsafe { kernel.launch(call).and_then(|()| cpu.download(y, &mut bytes)) }?;
        let blocks = bytes.chunks_mut(Quantization::Q4_0.block_bytes());
        blocks
            .filter(|it| f16::from_le_bytes([it[0], it[1]]).is_nan())
            .for_each(|it| it[1] |= 0x80);
        // SAFETY: Likewise.
        unsafe { cpu.upload(y, &bytes) }
    }))
}

/// No fault: a device need not have kernels for every scheme, type and precision.
pub(crate) fn few_kernels(cpu: &Arc<dyn Device>, desc: &OpDesc) -> Result<Offer> {
    let is_taken = |weight: &TensorDesc| match (weight.quantization(), weight.dtype()) {
        (None, _) | (Some(Quantization::Q8_0), DType::F16) => true,
        (Some(Quantization::Q8_0), DType::BF16) => desc.precision() == Precision::Reduced,
        _ => false,
    };
    if !matches!(desc.op(), Op::Linear { .. }) || desc.operands().all(is_taken) {
        return cpu.prepare(desc);
    }
    Ok(Offer::Declined("no kernel for that weight".to_owned()))
}
