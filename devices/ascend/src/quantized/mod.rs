//! Quantised weights as CANN's weight-only product reads them: a matrix of signed integers (the
//! quants), and after it a matrix with the `f16` scale of each block.
//!
//! That expresses the schemes whose value is `scale · quant`. CANN adds an offset before it scales,
//! so a minimum would have to be divided by its scale and rounded; and it has neither nested scales
//! nor groups of 16.

mod blocks;
mod repack;

use tensorhal_hal::{Packing, Quantization, TensorDesc};

pub(crate) use repack::Repack;

use crate::status::Reason;
use crate::sys::DataType;

/// The elements that share a scale.
pub(crate) const GROUP: usize = 32;
const SCALE_BYTES: usize = 2;

/// The packed layout of one weight.
#[derive(Clone, Copy)]
pub(crate) struct Planes {
    pub(crate) scheme: Quantization,
    /// `I8`, or `I4` with the first of two neighbours in the low half of their byte.
    pub(crate) quant: DataType,
    blocks: usize,
}

impl Planes {
    /// The layout that `weight` has once it is packed.
    pub(crate) fn for_weight(weight: &TensorDesc) -> Result<Self, Reason> {
        let scheme = weight.quantization().ok_or("the weight is not quantised")?;
        let quant = match scheme {
            Quantization::Q8_0 | Quantization::Q5_0 => DataType::I8,
            Quantization::Q4_0 => DataType::I4,
            _ => return Err(format!("CANN cannot express {scheme}; use q8_0, q5_0 or q4_0").into()),
        };
        Ok(Self { scheme, quant, blocks: weight.elements() / GROUP })
    }

    /// The layout that `weight` has now, if it is ours.
    pub(crate) fn of(weight: &TensorDesc) -> Result<Self, Reason> {
        let planes = Self::for_weight(weight)?;
        if weight.packing() != Some(planes.packing()) {
            return Err("CANN reads blocks only once Context::pack has rearranged them".into());
        }
        Ok(planes)
    }

    pub(crate) fn packing(self) -> Packing {
        Packing::new(0, self.blocks.saturating_mul(self.group_bytes() + SCALE_BYTES))
    }

    /// The size of one block's quants.
    pub(crate) fn group_bytes(self) -> usize {
        GROUP * self.quant.bits() / 8
    }

    pub(crate) fn scales_offset_bytes(self) -> usize {
        self.blocks * self.group_bytes()
    }
}
