//! Which quantised weights a device has kernels for. No device need have any: it then gets a weight
//! decoded, and the other checks cover what follows.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tensorhal::{Context, DType, Precision, Quantization};

use crate::Guard;
use crate::block_format::BlockFormat;
use crate::generate::FLOATS;

/// A weight that any kernel should take.
const TYPICAL_SHAPE: [usize; 2] = [64, 256];

type Kind = (Quantization, DType, Precision);

#[derive(Default)]
pub(super) struct Schemes {
    declined: Vec<Kind>,
}

impl Schemes {
    pub(super) fn of(guard: &Guard) -> Self {
        let in_each_way = |scheme| {
            let at = move |dtype| Precision::ALL.iter().map(move |&it| (scheme, dtype, it));
            FLOATS.into_iter().flat_map(at)
        };
        let kinds = BlockFormat::ALL.into_iter().flat_map(|blocks| in_each_way(blocks.scheme));
        let declined = kinds.filter(|&kind| is_decoded(guard.context(), kind)).collect();
        guard.clear();
        Self { declined }
    }

    pub(super) fn keeps(&self, scheme: Quantization, dtype: DType, precision: Precision) -> bool {
        !self.declined.contains(&(scheme, dtype, precision))
    }

    /// As briefly as they can be named: `q4_k`, `q8_0 in f32`, or `q4_1 in f16 at full precision`.
    pub(super) fn declined(&self) -> Vec<String> {
        let in_type =
            |scheme, dtype| Precision::ALL.iter().all(|&it| !self.keeps(scheme, dtype, it));
        let name = |&(scheme, dtype, precision): &Kind| {
            if FLOATS.into_iter().all(|dtype| in_type(scheme, dtype)) {
                scheme.to_string()
            } else if in_type(scheme, dtype) {
                format!("{scheme} in {dtype}")
            } else {
                format!("{scheme} in {dtype} at {precision} precision")
            }
        };
        let mut names: Vec<_> = self.declined.iter().map(name).collect();
        names.dedup();
        names
    }
}

/// If packing fails, the weight counts as kept, so that a case meets the failure and reports it.
fn is_decoded(context: &Context, (scheme, dtype, precision): Kind) -> bool {
    let context = context.with_precision(precision);
    let zeros = vec![0; scheme.bytes_for(TYPICAL_SHAPE.iter().product())];
    let pack =
        || context.pack(&context.quantized_from_bytes(&TYPICAL_SHAPE, dtype, scheme, &zeros)?);
    matches!(catch_unwind(AssertUnwindSafe(pack)), Ok(Ok(packed)) if packed.quantization().is_none())
}
