//! Flash attention: which kernel runs, and how its keys are split.

use tensorhal_hal::{Causal, Probability};

use super::UNKNOWN;
use super::random::dropping;
use crate::layout::Planned;
use crate::modules::Module;
use crate::parameters::{AttentionCall, AttentionSizes, CHUNK, Causality, Element, PARTIAL_TAIL};
use crate::plan::{Addresses, Grid, Planner, Planning, Stop};

const THREADS: usize = 128;
/// The rows of a block, except in the kernel for long sequences, which has twice as many.
const ROWS: usize = 64;
/// A split with fewer keys than this would not pay for the merge.
const KEYS_PER_SPLIT: usize = 256;
/// The merge takes them one after another.
const MAX_SPLITS: usize = 64;
/// Positions and heads are 32-bit in the kernels, with room to round up.
const MAX_LENGTH: usize = 1 << 30;

/// One of the kernels in `attention.cu`, with the sizes of its tiles.
struct Variant {
    module: Module,
    name: &'static str,
    head: usize,
    rows: usize,
    keys: usize,
    /// Of a row in shared memory, with its padding.
    row_bytes: usize,
}

impl Variant {
    /// `element` is `F32` for the kernel that takes any type.
    fn new(element: Element, size: usize, is_long: bool) -> Planning<Self> {
        let class = [64, 128, 256].iter().position(|&head| size <= head);
        let class = class.ok_or(Stop::Declined("its heads are larger than 256"))?;
        let head = 64 << class;
        let modules = match element {
            Element::F16 => {
                [Module::ATTENTION_F16_64, Module::ATTENTION_F16_128, Module::ATTENTION_F16_256]
            }
            Element::Bf16 => {
                [Module::ATTENTION_BF16_64, Module::ATTENTION_BF16_128, Module::ATTENTION_BF16_256]
            }
            _ => [
                Module::ATTENTION_PLAIN_64,
                Module::ATTENTION_PLAIN_128,
                Module::ATTENTION_PLAIN_256,
            ],
        };
        let (name, rows, keys) = match (element, head) {
            (Element::F32, _) | (_, 256) => ("attention", ROWS, 32),
            (_, 64) if is_long => ("attention_long", 2 * ROWS, 64),
            _ if is_long => ("attention_long", 2 * ROWS, 32),
            _ => ("attention", ROWS, 64),
        };
        Ok(Self {
            module: modules[class],
            name,
            head,
            rows,
            keys,
            row_bytes: head * element.bytes() + 16,
        })
    }

    /// The size of `Flash::Shared`, or of its first part.
    fn shared_bytes(&self, is_staged: bool) -> usize {
        let masks = ROWS * ((self.keys + CHUNK) * size_of::<f32>() + self.keys / CHUNK);
        (self.rows + 2 * self.keys) * self.row_bytes + if is_staged { masks } else { 0 }
    }
}

pub(super) fn attention(
    planner: &mut Planner<'_>,
    scale: f64,
    causal: Causal,
    dropout: Probability,
) -> Planning {
    let causality = match causal {
        Causal::None => Causality::None,
        Causal::TopLeft => Causality::TopLeft,
        Causal::BottomRight => Causality::BottomRight,
        _ => return Err(UNKNOWN),
    };
    let views = [planner.input(0)?, planner.input(1)?, planner.input(2)?, planner.output(0)?];
    let ([batch, heads, queries, head_size], [_, key_heads, keys, value_size]) =
        (views[0].sizes(), views[2].sizes());
    let (group, [q, k, v, y]) =
        (heads / key_heads, views.each_ref().map(|view| Planned::unmerged(Some(view), 4)));
    if keys.max(group * queries).max(heads) > MAX_LENGTH {
        return Err(Stop::Declined("it has over 2³⁰ positions or heads"));
    }
    let is_chunked = head_size.is_multiple_of(CHUNK) && value_size.is_multiple_of(CHUNK);
    let element = if is_chunked { views[0].element } else { Element::F32 };
    if element != Element::F32 && ![q, k, v, y].iter().all(Planned::is_plain_vector) {
        return Err(Stop::Declined(
            "tensor cores need each head's values side by side and aligned",
        ));
    }

    let masks = [planner.optional(3)?, planner.optional(4)?];
    // Unstaged scores are scaled only inside the exponential, which needs an ordinary rate.
    let is_staged = masks.iter().any(Option::is_some)
        || dropout != Probability::ZERO
        || !(1e-30..1e30).contains(&scale);
    let blocks_of = |rows: usize| batch * key_heads * (group * queries).div_ceil(rows);
    let multiprocessors = planner.limits.multiprocessors;
    // Decoding has too few rows to occupy the card, so its keys are shared out as well.
    let splits =
        (2 * multiprocessors / blocks_of(ROWS)).min(keys / KEYS_PER_SPLIT).clamp(1, MAX_SPLITS);
    let is_long = !is_staged
        && splits == 1
        && group * queries > ROWS
        && blocks_of(2 * ROWS) >= multiprocessors;
    let variant = Variant::new(element, head_size.max(value_size), is_long)?;
    let shared_bytes = variant.shared_bytes(is_staged);
    if shared_bytes > planner.limits.shared_bytes {
        return Err(Stop::Declined(
            "this card has too little shared memory for heads of this size",
        ));
    }
    let grid = Grid {
        shared_bytes: shared_bytes as u32,
        ..Grid::exact(blocks_of(variant.rows) * splits, THREADS)?
    };

    let (rows, partial_width) = (batch * heads * queries, variant.head + PARTIAL_TAIL);
    let partials =
        (splits > 1).then(|| planner.scratch(rows * splits * partial_width * size_of::<f32>()));
    let [mask, keep] = masks.map(|view| Planned::unmerged(view.as_ref(), 4));
    let key_lengths = Planned::unmerged(planner.optional(5)?.as_ref(), 1);
    let dropping = dropping(planner, 6, dropout)?;
    let sizes = [batch, key_heads, group, queries, keys, head_size, value_size, splits];
    let [batch, key_heads, group, queries, keys, head_size, value_size, splits] =
        sizes.map(|size| size as i32);
    let make_call = move |at: &Addresses<'_>| {
        let [q, k, v, mask, keep, key_lengths, y] =
            [q, k, v, mask, keep, key_lengths, y].map(|operand| operand.at(at));
        AttentionCall {
            q,
            k,
            v,
            mask,
            keep,
            key_lengths,
            y,
            dropping: dropping(at),
            partials: partials.map_or(0, |slot| at.of(slot)),
            partial_width: partial_width as i32,
            sizes: AttentionSizes {
                batch,
                key_heads,
                group,
                queries,
                keys,
                head_size,
                value_size,
                splits,
            },
            scale: scale as f32,
            causality,
            is_staged,
        }
    };
    planner.launch((variant.module, variant.name), grid, make_call)?;
    if partials.is_some() {
        let grid = Grid::exact(rows, THREADS)?;
        planner.launch((Module::ATTENTION_MERGE, "attention_merge"), grid, make_call)?;
    }
    Ok(())
}
