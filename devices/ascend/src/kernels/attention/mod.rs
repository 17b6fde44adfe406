//! Attention on the vendor's flash operator.

mod masks;

use tensorhal_hal::Causal;

use super::Operands;
use crate::plan::{Planner, Reason, View};
use crate::sys::DataType;
use crate::sys::operators::FlashAttentionScoreV2;
use masks::{Masks, Scores};

const MAX_BATCH: usize = 2 << 20;
const MAX_HEADS: usize = 256;
const MAX_LENGTH: usize = 1 << 20;
const MAX_HEAD_SIZE: usize = 512;

/// The values of `pseType`. The second, the default, would scale a bias along with the scores.
const BIAS_AFTER_SCALE: i64 = 0;
const NO_BIAS: i64 = 1;
/// A band of tokens that hides nothing.
const UNLIMITED: i64 = i32::MAX as i64;
/// The operator keeps each row's peak and sum this many times over.
const STATISTIC_WIDTH: usize = 8;

pub(super) fn attention(
    planner: &mut Planner,
    operands: Operands<'_>,
    scale: f64,
    causal: Causal,
) -> Result<(), Reason> {
    let (q, k, v) = (operands.input(0)?, operands.input(1)?, operands.input(2)?);
    let output = operands.output(0)?;
    check_limits(operands, [q, v], scale)?;
    let ([batch, heads, queries, _], keys) = (q.sizes(), k.shape[2]);
    let lengths = operands.optional(5)?.map(|lengths| {
        let lengths = planner.cast(lengths, DataType::I64);
        planner.reshape(lengths, &[batch, 1, 1, 1])
    });
    let scores = Scores { batch, heads, queries, keys };
    let (mask, keep) = (operands.optional(3)?, operands.optional(4)?);
    let masks = Masks::new(planner, scores, causal, [mask, keep, lengths])?;

    // The operator wants its bias in the type of the queries.
    let dtype = masks.bias.map_or(q.dtype, |bias| bias.dtype);
    let [mut q, mut k, mut v] = [q, k, v].map(|x| planner.cast(x, dtype));
    if let Some(swallowed) = masks.swallowed {
        q = planner.replace(q, swallowed, 0.0);
    }
    if let Some(lengths) = lengths {
        // A weight of 0 would not cancel a NaN in an unused slot.
        let slots = planner.arange(DataType::I64, keys).unsqueezed(1);
        let is_unused = planner.less_equal(lengths, slots);
        [k, v] = [k, v].map(|x| planner.replace(x, is_unused, 0.0));
    }

    // Heads that lie side by side in a projection are read and written where they are.
    let is_by_position = !output.is_contiguous();
    let arranged = |x: View| if is_by_position { x.transposed(1, 2) } else { x };
    let mut y = planner.temporary(dtype, &arranged(q).shape);
    let mut statistic =
        || planner.temporary(DataType::F32, &[batch, heads, queries, STATISTIC_WIDTH]);
    let flash = FlashAttentionScoreV2 {
        query: arranged(q),
        key: arranged(k),
        value: arranged(v),
        real_shift: masks.bias,
        drop_mask: None,
        padding_mask: None,
        atten_mask: masks.hidden,
        prefix: None,
        q_start_idx: None,
        kv_start_idx: None,
        scale_value: scale,
        keep_prob: 1.0,
        pre_tokens: UNLIMITED,
        next_tokens: UNLIMITED,
        head_num: heads as i64,
        input_layout: if is_by_position { c"BSND" } else { c"BNSD" },
        inner_precise: 0,
        sparse_mode: masks.mode as i64,
        pse_type: if masks.bias.is_some() { BIAS_AFTER_SCALE } else { NO_BIAS },
        softmax_max_out: statistic(),
        softmax_sum_out: statistic(),
        softmax_out_out: None,
        attention_out_out: y,
    };
    planner.push(flash);
    if let Some(blind) = masks.blind {
        y = planner.replace(y, arranged(blind), 0.0);
    }
    planner.deliver(y, arranged(output));
    Ok(())
}

fn check_limits(operands: Operands<'_>, [q, v]: [View; 2], scale: f64) -> Result<(), Reason> {
    let ([batch, heads, queries, head_size], [_, _, keys, value_size]) = (q.sizes(), v.sizes());
    let reason = if operands.0.input(6).is_some() {
        "CANN's dropout masks are not those of the other devices"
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
