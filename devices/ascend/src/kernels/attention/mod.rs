//! Attention on the vendor's flash operator. Over a cache, its `inference` operator does better.

mod cache;
pub(super) mod inference;
mod masks;
mod visibility;

use tensorhal_hal::slots::attention::{KEEP, KEY_LENGTHS, MASK, SEED};
use tensorhal_hal::{Causal, DType, Probability};

use super::Operands;
use super::copy::widened;
use crate::fast_paths::FastPath;
use crate::operators::FlashAttentionScoreV2;
use crate::sequence::{DropMask, Planner};
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::{AscendView, elements_in};
use masks::{AdditiveMask, MaskInputs, Masks};
use visibility::{ScoreShape, Visibility};

const MAX_BATCH: usize = 2 << 20;
const MAX_HEADS: usize = 256;
const MAX_LENGTH: usize = 1 << 20;
const MAX_HEAD_SIZE: usize = 512;
/// The operator divides weights of up to 1 by the keep probability, and they must still fit `f16`.
const MIN_KEPT_SHARE: f64 = 1.0 / 32_768.0;

/// The values of `pseType`. The second, the default, would scale a bias along with the scores.
const BIAS_AFTER_SCALE: i64 = 0;
const NO_BIAS: i64 = 1;
/// The operator keeps each row's maximum and sum this many times over.
const STATISTIC_WIDTH: usize = 8;

pub(super) fn attention(
    planner: &mut Planner,
    operands: Operands<'_>,
    scale: f64,
    causal: Causal,
    dropout: Probability,
    window: Option<usize>,
) -> Result<(), Reason> {
    let q = operands.input(0)?;
    let k = operands.input(1)?;
    let v = operands.input(2)?;
    let output = operands.output(0)?;
    check_limits([q, v], scale, dropout)?;
    let [batch, heads, queries, _] = q.sizes();
    let keys = k.shape[2];
    let lengths = operands.optional(KEY_LENGTHS)?.map(|lengths| {
        let lengths = planner.cast(lengths, DataType::I64);
        planner.reshape(lengths, &[batch, 1, 1, 1])
    });
    let scores = ScoreShape { batch, heads, queries, keys };
    let mask = additive(planner, operands)?;
    let keep = operands.optional(KEEP)?;
    let visibility = Visibility::new(scores, causal, window)?;
    let masks = Masks::new(planner, scores, visibility, MaskInputs { mask, keep, lengths })?;
    let drop_mask = drop_mask(planner, operands, scores, dropout)?;

    // Heads that lie side by side in a projection are read and written where they are.
    let is_sequence_major = !output.is_contiguous();
    let arranged = |x: AscendView| if is_sequence_major { x.transposed(1, 2) } else { x };
    // The operator wants its bias in the type of the queries, and 16 bits would round it.
    let dtype = masks.bias.map_or(q.dtype, |bias| bias.dtype);
    let [mut q, mut k, mut v] = [q, k, v].map(|x| planner.cast(arranged(x), dtype));
    if let Some(saturated_rows) = masks.saturated_rows {
        q = planner.replace(q, arranged(saturated_rows), 0.0);
    }
    if let Some(lengths) = lengths {
        // A weight of 0 would not cancel a NaN in an unused slot.
        let slots = planner.arange(DataType::I64, keys).unsqueezed(1);
        let is_unused = planner.less_equal(lengths, slots);
        [k, v] = [k, v].map(|x| planner.replace(x, arranged(is_unused), 0.0));
    }

    let mut y = planner.temporary(dtype, &q.shape);
    let mut statistic =
        || planner.temporary(DataType::F32, &[batch, heads, queries, STATISTIC_WIDTH]);
    let [sparse_mode, pre_tokens, next_tokens] = masks.mode.arguments();
    let flash = FlashAttentionScoreV2 {
        query: q,
        key: k,
        value: v,
        real_shift: masks.bias,
        drop_mask,
        padding_mask: None,
        atten_mask: masks.hidden,
        prefix: None,
        q_start_idx: None,
        kv_start_idx: None,
        scale_value: scale,
        keep_prob: 1.0 - dropout.get(),
        pre_tokens,
        next_tokens,
        head_num: heads as i64,
        input_layout: if is_sequence_major { c"BSND" } else { c"BNSD" },
        inner_precise: 0,
        sparse_mode,
        pse_type: if masks.bias.is_some() { BIAS_AFTER_SCALE } else { NO_BIAS },
        softmax_max_out: statistic(),
        softmax_sum_out: statistic(),
        softmax_out_out: None,
        attention_out_out: y,
    };
    planner.push(flash);
    if let Some(fully_masked_rows) = masks.fully_masked_rows {
        y = planner.replace(y, arranged(fully_masked_rows), 0.0);
    }
    planner.write_output(y, arranged(output));
    Ok(())
}

fn additive(planner: &mut Planner, operands: Operands<'_>) -> Result<Option<AdditiveMask>, Reason> {
    let Some(desc) = operands.0.input(MASK) else { return Ok(None) };
    let values = widened(planner, operands, MASK)?;
    Ok(Some(AdditiveMask { values, is_bounded: desc.dtype() == DType::F16 }))
}

fn drop_mask(
    planner: &mut Planner,
    operands: Operands<'_>,
    ScoreShape { batch, heads, queries, keys }: ScoreShape,
    p: Probability,
) -> Result<Option<AscendView>, Reason> {
    let Some(seed) = operands.optional(SEED)? else { return Ok(None) };
    let dtype = if operands.has_input(MASK) { DType::F32 } else { operands.input_desc(0)?.dtype() };
    if !planner.try_fast_path(FastPath::DropoutBits(dtype)) {
        return Err("this CANN's flash attention failed a trial of dropout masks".into());
    }
    let scores = elements_in(&[batch, heads, queries, keys]);
    Ok(Some(planner.drop_mask(DropMask { scores, p, seed_stride: seed.strides[0] })))
}

fn check_limits([q, v]: [AscendView; 2], scale: f64, dropout: Probability) -> Result<(), Reason> {
    let [batch, heads, queries, head_size] = q.sizes();
    let [_, _, keys, value_size] = v.sizes();
    let reason = if 1.0 - dropout.get() < MIN_KEPT_SHARE {
        "CANN's flash attention cannot drop all of its weights, or nearly all"
    } else if value_size != head_size || head_size > MAX_HEAD_SIZE {
        "CANN's flash attention needs one head size, of 512 at most, for keys and values"
    } else if batch > MAX_BATCH || heads > MAX_HEADS || queries.max(keys) > MAX_LENGTH {
        "CANN's flash attention takes at most 2²¹ batches, 256 heads and 2²⁰ positions"
    } else if scale <= 0.0 {
        "CANN does not say that masks survive a scale that is not positive"
    } else {
        return Ok(());
    };
    Err(reason.into())
}
