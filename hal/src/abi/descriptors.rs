//! Descriptors as records, and back.

use std::ffi::CStr;
use std::{ptr, slice};

use super::*;
use crate::signature::OpKind;
use crate::*;

impl From<Region> for ThRegion {
    #[inline]
    fn from(region: Region) -> Self {
        Self {
            size: record_size::<Self>(),
            reserved: 0,
            block_address: region.memory().address(),
            block_bytes: region.memory().bytes() as u64,
            offset_bytes: region.offset_bytes() as u64,
            bytes: region.bytes() as u64,
        }
    }
}

impl From<&TensorDesc> for ThTensor {
    fn from(desc: &TensorDesc) -> Self {
        let padded = |sizes: &[usize]| {
            std::array::from_fn(|axis| sizes.get(axis).map_or(0, |&size| size as u64))
        };
        Self {
            size: record_size::<Self>(),
            dtype: desc.dtype() as u32,
            format: desc.format() as u32,
            rank: desc.shape().len() as u32,
            shape: padded(desc.shape()),
            strides: padded(desc.strides().unwrap_or_default()),
            span_bytes: desc.span_bytes() as u64,
            alignment: desc.alignment() as u32,
            packing_id: desc.packing().map_or(0, Packing::id),
            is_quantized: desc.quantization().is_some().into(),
            quantization: desc.quantization().map_or(0, |scheme| scheme as u32),
        }
    }
}

impl ThTensor {
    /// # Safety
    ///
    /// As for [`Record::read_from`].
    pub(super) unsafe fn read_desc(record: *const Self) -> Result<TensorDesc> {
        // SAFETY: The caller's promise is passed on.
        unsafe { Self::read_from(record) }?.to_desc()
    }

    fn to_desc(self) -> Result<TensorDesc> {
        let axes = |sizes: &[u64]| {
            sizes.iter().take(self.rank as usize).map(|&size| size as usize).collect::<Vec<_>>()
        };
        let dtype = decode(DType::ALL, self.dtype)?;
        let shape = axes(&self.shape);
        let in_blocks =
            || TensorDesc::quantized(dtype, &shape, decode(Quantization::ALL, self.quantization)?);
        let packing = Packing::new(self.packing_id, self.span_bytes as usize);
        let desc = match decode(FORMATS, self.format)? {
            Format::Nd => TensorDesc::strided(dtype, &shape, &axes(&self.strides)),
            Format::Nz => TensorDesc::nz(dtype, &shape),
            Format::Quantized => in_blocks(),
            Format::Packed if self.is_quantized != 0 => in_blocks()?.with_packing(packing),
            Format::Packed => TensorDesc::packed(dtype, &shape, packing),
        };
        // A record that ends before its alignment promises only that of an element.
        Ok(desc?.at_offset((self.alignment as usize).max(dtype.bytes_for(1))))
    }
}

impl ThDeviceInfo {
    /// A cleared record, for a plugin to fill in.
    pub fn cleared() -> Self {
        Self {
            size: record_size::<Self>(),
            revision: 0,
            name: ptr::null(),
            memory_bytes: 0,
            dtypes: 0,
            formats: 0,
            fusions: 0,
            max_block_bytes: 0,
            is_software: 0,
            reserved: 0,
        }
    }

    pub(super) fn of(info: &DeviceInfo, name: &CStr) -> Self {
        Self {
            size: record_size::<Self>(),
            revision: info.revision.0,
            name: name.as_ptr(),
            memory_bytes: info.memory_bytes.unwrap_or(0),
            dtypes: to_mask(DType::ALL, |dtype| info.dtypes.contains(&dtype)),
            formats: to_mask(Format::ALL, |format| info.formats.contains(&format)),
            fusions: to_mask(Fusion::ALL, |fusion| info.fusions.contains(fusion)),
            max_block_bytes: info.max_block_bytes.unwrap_or(0),
            is_software: info.is_software.into(),
            reserved: 0,
        }
    }

    /// The record's content, under a `name` that the caller has read from it.
    pub fn to_info(&self, name: String) -> DeviceInfo {
        DeviceInfo {
            name,
            revision: Revision(self.revision),
            memory_bytes: Some(self.memory_bytes).filter(|&bytes| bytes > 0),
            max_block_bytes: Some(self.max_block_bytes).filter(|&bytes| bytes > 0),
            is_software: self.is_software != 0,
            dtypes: from_mask(DType::ALL, self.dtypes).collect(),
            formats: from_mask(Format::ALL, self.formats).collect(),
            fusions: from_mask(Fusion::ALL, self.fusions).fold(Fusions::none(), Fusions::with),
        }
    }
}

/// Calls `use_record` with `desc` as a record, whose pointers are valid for that call.
pub fn with_op_record<T>(desc: &OpDesc, use_record: impl FnOnce(&ThOp) -> T) -> T {
    let operands = desc.inputs().iter().map(Option::as_ref).chain(desc.outputs().iter().map(Some));
    let records: Vec<_> = operands.map(|operand| operand.map(ThTensor::from)).collect();
    let pointers: Vec<_> =
        records.iter().map(|record| record.as_ref().map_or(ptr::null(), ptr::from_ref)).collect();
    let (inputs, outputs) = pointers.split_at(desc.inputs().len());
    use_record(&ThOp {
        size: record_size::<ThOp>(),
        input_count: inputs.len() as u32,
        output_count: outputs.len() as u32,
        inputs: inputs.as_ptr(),
        outputs: outputs.as_ptr(),
        precision: desc.precision() as u32,
        ..options_of(*desc.op())
    })
}

/// No pattern here ends in `..`, so a new option does not compile until it has a field.
fn options_of(op: Op) -> ThOp {
    let plain = ThOp { kind: op.kind().map_or(u32::MAX, |kind| kind as u32), ..ThOp::default() };
    match op {
        Op::Copy | Op::Arange | Op::Select | Op::RandomUniform | Op::CrossEntropy => plain,
        Op::Fill { value } => ThOp { value: value.get(), ..plain },
        Op::Unary(function) => ThOp { function: function as u32, ..plain },
        Op::Binary(function) => ThOp { function: function as u32, ..plain },
        Op::Reduce { reduction, axis } => {
            ThOp { function: reduction as u32, axis: axis as u32, ..plain }
        }
        Op::Matmul { transpose_b } => ThOp { transpose_b: transpose_b.into(), ..plain },
        Op::Gather { axis } => ThOp { axis: axis as u32, ..plain },
        Op::Scatter { axis } => ThOp { axis: axis as u32, ..plain },
        Op::RandomKeep(p) => ThOp { dropout: p.get(), ..plain },
        Op::Activation(kind) => ThOp { activation: kind as u32, ..plain },
        Op::GatedActivation(kind) => ThOp { activation: kind as u32, ..plain },
        Op::Linear { activation } => ThOp { activation: activation as u32, ..plain },
        Op::Softmax { axis } => ThOp { axis: axis as u32, ..plain },
        Op::LayerNorm { eps } => ThOp { eps: eps.get(), ..plain },
        Op::RmsNorm { eps } => ThOp { eps: eps.get(), ..plain },
        Op::ResidualAdd { ranks } => ThOp { ranks: ranks as u64, ..plain },
        Op::Rope { interleaved } => ThOp { interleaved: interleaved.into(), ..plain },
        Op::Dropout(p) => ThOp { dropout: p.get(), ..plain },
        Op::Attention { scale, causal, dropout, window, soft_cap }
        | Op::AttentionGradient { scale, causal, dropout, window, soft_cap } => ThOp {
            scale: scale.get(),
            causal: causal as u32,
            dropout: dropout.get(),
            window: window.unwrap_or(0) as u64,
            soft_cap: soft_cap.map_or(0.0, Real::get),
            ..plain
        },
        Op::Math(function) => ThOp { function: function as u32, ..plain },
        Op::Convolution { sweeps, groups } => ThOp {
            stride: sweeps.map(|sweep| sweep.stride as u64),
            padding: sweeps.map(|sweep| sweep.padding as u64),
            dilation: sweeps.map(|sweep| sweep.dilation as u64),
            groups: groups as u64,
            ..plain
        },
        Op::Sort { axis, descending } => {
            ThOp { axis: axis as u32, descending: descending.into(), ..plain }
        }
        Op::CumulativeSum { axis } => ThOp { axis: axis as u32, ..plain },
        Op::ScatterAdd { axis } => ThOp { axis: axis as u32, ..plain },
        Op::GatherElements { axis } => ThOp { axis: axis as u32, ..plain },
        Op::PagedAttention { scale, window, soft_cap } => ThOp {
            scale: scale.get(),
            window: window.unwrap_or(0) as u64,
            soft_cap: soft_cap.map_or(0.0, Real::get),
            ..plain
        },
        Op::RopeAndCache { interleaved } => ThOp { interleaved: interleaved.into(), ..plain },
        Op::ActivationGradient(kind) => ThOp { activation: kind as u32, ..plain },
        Op::LayerNormGradient { eps } => ThOp { eps: eps.get(), ..plain },
        Op::RmsNormGradient { eps } => ThOp { eps: eps.get(), ..plain },
        Op::Custom { name: _, id: _ } => plain,
    }
}

/// The `count` pointers at `start`, each null or to a record.
///
/// # Safety
///
/// Unless `count` is 0, that many pointers must be readable for `'a`.
#[inline]
pub(super) unsafe fn pointers<'a, T>(start: *const *const T, count: u32) -> &'a [*const T] {
    // SAFETY: The caller vouches for the pointers.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(start, count as usize) } }
}

impl ThOp {
    /// # Safety
    ///
    /// As for [`Record::read_from`], of this record and of those that it points to.
    pub(super) unsafe fn read_desc(record: *const Self) -> Result<OpDesc> {
        // SAFETY: The caller vouches for the records and for both arrays.
        unsafe {
            let record = Self::read_from(record)?;
            let operand = |&tensor: &*const ThTensor| {
                (!tensor.is_null()).then(|| ThTensor::read_desc(tensor))
            };
            let inputs = pointers(record.inputs, record.input_count).iter().map(operand);
            let inputs = inputs.map(Option::transpose).collect::<Result<_>>()?;
            let outputs = pointers(record.outputs, record.output_count).iter().filter_map(operand);
            let desc = OpDesc::new(record.to_op()?, inputs, outputs.collect::<Result<_>>()?);
            Ok(desc.with_precision(decode(Precision::ALL, record.precision)?))
        }
    }

    fn to_op(self) -> Result<Op> {
        let axis = self.axis as usize;
        let dropout = Probability::new(self.dropout)?;
        let activation = decode(Activation::ALL, self.activation)?;
        let window = (self.window != 0).then_some(self.window as usize);
        let soft_cap = (self.soft_cap != 0.0).then_some(self.soft_cap);
        Ok(match decode(OpKind::ALL, self.kind)? {
            OpKind::Copy => Op::Copy,
            OpKind::Fill => Op::fill(self.value),
            OpKind::Arange => Op::Arange,
            OpKind::Unary => Op::Unary(decode(UnaryOp::ALL, self.function)?),
            OpKind::Binary => Op::Binary(decode(BinaryOp::ALL, self.function)?),
            OpKind::Select => Op::Select,
            OpKind::Reduce => Op::reduce(decode(Reduction::ALL, self.function)?, axis),
            OpKind::Matmul => Op::matmul(self.transpose_b != 0),
            OpKind::Gather => Op::gather(axis),
            OpKind::Scatter => Op::scatter(axis),
            OpKind::RandomUniform => Op::RandomUniform,
            OpKind::RandomKeep => Op::RandomKeep(dropout),
            OpKind::Activation => Op::Activation(activation),
            OpKind::GatedActivation => Op::GatedActivation(activation),
            OpKind::Linear => Op::linear(activation),
            OpKind::Softmax => Op::softmax(axis),
            OpKind::LayerNorm => Op::layer_norm(self.eps),
            OpKind::RmsNorm => Op::rms_norm(self.eps),
            OpKind::ResidualAdd => Op::residual_add(self.ranks as usize),
            OpKind::Rope => Op::rope(self.interleaved != 0),
            OpKind::Dropout => Op::Dropout(dropout),
            OpKind::Attention => Op::attention_with_window_and_cap(
                self.scale,
                decode(Causal::ALL, self.causal)?,
                dropout,
                window,
                soft_cap,
            ),
            OpKind::Math => Op::Math(decode(MathOp::ALL, self.function)?),
            OpKind::Convolution => {
                let sweep = |axis: usize| Sweep {
                    stride: self.stride[axis] as usize,
                    padding: self.padding[axis] as usize,
                    dilation: self.dilation[axis] as usize,
                };
                Op::convolution([sweep(0), sweep(1)], self.groups as usize)
            }
            OpKind::Sort => Op::sort(axis, self.descending != 0),
            OpKind::CumulativeSum => Op::cumulative_sum(axis),
            OpKind::ScatterAdd => Op::scatter_add(axis),
            OpKind::GatherElements => Op::gather_elements(axis),
            OpKind::PagedAttention => Op::paged_attention(self.scale, window, soft_cap),
            OpKind::RopeAndCache => Op::rope_and_cache(self.interleaved != 0),
            OpKind::ActivationGradient => Op::ActivationGradient(activation),
            OpKind::LayerNormGradient => Op::layer_norm_gradient(self.eps),
            OpKind::RmsNormGradient => Op::rms_norm_gradient(self.eps),
            OpKind::AttentionGradient => {
                let causal = decode(Causal::ALL, self.causal)?;
                Op::attention_gradient(self.scale, causal, dropout, window, soft_cap)
            }
            OpKind::CrossEntropy => Op::CrossEntropy,
        })
    }
}
