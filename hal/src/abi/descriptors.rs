//! Descriptors as records, and back.

use std::ffi::CStr;
use std::{ptr, slice};

use super::*;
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

impl From<&ThRegion> for Region {
    #[inline]
    fn from(record: &ThRegion) -> Self {
        let memory = Memory::new(record.block_address, record.block_bytes as usize);
        Self::new(memory, record.offset_bytes as usize, record.bytes as usize)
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
        }
    }
}

impl ThTensor {
    pub(super) fn to_desc(self) -> Result<TensorDesc> {
        let axes = |sizes: &[u64]| {
            sizes.iter().take(self.rank as usize).map(|&size| size as usize).collect::<Vec<_>>()
        };
        let (dtype, shape) = (decode(DType::ALL, self.dtype)?, axes(&self.shape));
        let desc = match decode(Format::ALL, self.format)? {
            Format::Nd => TensorDesc::strided(dtype, &shape, &axes(&self.strides)),
            Format::Nz => TensorDesc::nz(dtype, &shape),
            Format::Packed => TensorDesc::packed(
                dtype,
                &shape,
                Packing::new(self.packing_id, self.span_bytes as usize),
            ),
        };
        Ok(desc?.at_offset(self.alignment as usize))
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
        }
    }

    pub(super) fn fill(&mut self, info: &DeviceInfo, name: &CStr) {
        (self.revision, self.name) = (info.revision.0, name.as_ptr());
        self.memory_bytes = info.memory_bytes.unwrap_or(0);
        self.dtypes = to_mask(DType::ALL, |dtype| info.dtypes.contains(&dtype));
        self.formats = to_mask(Format::ALL, |format| info.formats.contains(&format));
        self.fusions = to_mask(Fusion::ALL, |fusion| info.fusions.contains(fusion));
    }

    /// The record's content, under a `name` that the caller has read from it.
    pub fn to_info(&self, name: String) -> DeviceInfo {
        DeviceInfo {
            name,
            revision: Revision(self.revision),
            memory_bytes: Some(self.memory_bytes).filter(|&bytes| bytes > 0),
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
    let of = |kind: OpKind| ThOp { kind: kind as u32, ..ThOp::default() };
    match op {
        Op::Copy => of(OpKind::Copy),
        Op::Fill { value } => ThOp { value: value.get(), ..of(OpKind::Fill) },
        Op::Arange => of(OpKind::Arange),
        Op::Unary(function) => ThOp { function: function as u32, ..of(OpKind::Unary) },
        Op::Binary(function) => ThOp { function: function as u32, ..of(OpKind::Binary) },
        Op::Select => of(OpKind::Select),
        Op::Reduce { reduction, axis } => {
            ThOp { function: reduction as u32, axis: axis as u32, ..of(OpKind::Reduce) }
        }
        Op::Matmul { transpose_b } => {
            ThOp { transpose_b: transpose_b.into(), ..of(OpKind::Matmul) }
        }
        Op::Gather { axis } => ThOp { axis: axis as u32, ..of(OpKind::Gather) },
        Op::Scatter { axis } => ThOp { axis: axis as u32, ..of(OpKind::Scatter) },
        Op::RandomUniform => of(OpKind::RandomUniform),
        Op::RandomKeep(p) => ThOp { dropout: p.get(), ..of(OpKind::RandomKeep) },
        Op::Activation(kind) => ThOp { activation: kind as u32, ..of(OpKind::Activation) },
        Op::GatedActivation(kind) => {
            ThOp { activation: kind as u32, ..of(OpKind::GatedActivation) }
        }
        Op::Linear { activation } => ThOp { activation: activation as u32, ..of(OpKind::Linear) },
        Op::Softmax { axis } => ThOp { axis: axis as u32, ..of(OpKind::Softmax) },
        Op::LayerNorm { eps } => ThOp { eps: eps.get(), ..of(OpKind::LayerNorm) },
        Op::RmsNorm { eps } => ThOp { eps: eps.get(), ..of(OpKind::RmsNorm) },
        Op::ResidualAdd { ranks } => ThOp { ranks: ranks as u64, ..of(OpKind::ResidualAdd) },
        Op::Rope { interleaved } => ThOp { interleaved: interleaved.into(), ..of(OpKind::Rope) },
        Op::Dropout(p) => ThOp { dropout: p.get(), ..of(OpKind::Dropout) },
        Op::Attention { scale, causal, dropout } => ThOp {
            scale: scale.get(),
            causal: causal as u32,
            dropout: dropout.get(),
            ..of(OpKind::Attention)
        },
    }
}

/// The records that `count` pointers at `start` lead to.
///
/// # Safety
///
/// Unless `count` is 0, that many pointers must be readable, and each null or valid for `'a`.
#[inline]
pub(super) unsafe fn slots<'a, T>(start: *const *const T, count: u32) -> &'a [Option<&'a T>] {
    // SAFETY: The caller vouches for the pointers, and `Option<&T>` is laid out as one.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(start.cast(), count as usize) } }
}

impl ThOp {
    /// # Safety
    ///
    /// The record's pointers must be valid.
    pub(super) unsafe fn to_desc(self) -> Result<OpDesc> {
        // SAFETY: The caller vouches for both arrays.
        let (inputs, outputs) = unsafe {
            (slots(self.inputs, self.input_count), slots(self.outputs, self.output_count))
        };
        let inputs = inputs.iter().map(|input| input.map(|input| input.to_desc()).transpose());
        let outputs = outputs.iter().flatten().map(|output| output.to_desc());
        let desc = OpDesc::new(
            self.to_op()?,
            inputs.collect::<Result<_>>()?,
            outputs.collect::<Result<_>>()?,
        );
        Ok(desc.with_precision(decode(Precision::ALL, self.precision)?))
    }

    fn to_op(self) -> Result<Op> {
        let (axis, dropout) = (self.axis as usize, Probability::new(self.dropout)?);
        let activation = decode(Activation::ALL, self.activation)?;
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
            OpKind::Attention => {
                Op::attention(self.scale, decode(Causal::ALL, self.causal)?, dropout)
            }
        })
    }
}
