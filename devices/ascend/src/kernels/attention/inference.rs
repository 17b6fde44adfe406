//! Attention on the vendor's inference operator, which reads a cache where it lies and only as far
//! as each batch's length. It has no `f32`.

use tensorhal_hal::slots::attention::{K, KEEP, KEY_LENGTHS, MASK, Q, SEED, V};
use tensorhal_hal::{Causal, slots};

use super::cache::Cache;
use super::masks::TRIANGLE_SIDE;
use super::visibility::SparseMode;
use super::{MAX_HEAD_SIZE, MAX_HEADS, MAX_LENGTH};
use crate::fast_paths::{FastPath, InferenceVariant};
use crate::kernels::Operands;
use crate::sequence::{LengthSource, PageWindow, Planner, Precondition};
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::AscendView;

const MAX_BATCH: usize = 1 << 16;
const MAX_HEADS_PER_KEY_HEAD: usize = 64;
/// The most values in all the heads of one position.
const MAX_WIDTH: usize = 65_534;
/// What a head size must be a multiple of, for several queries.
const HEAD_SIZE_STEP: usize = 16;

#[derive(Clone, Copy)]
struct Options {
    scale: f64,
    /// The last query is at the last key, and no query sees a later one.
    is_causal: bool,
    window: Option<usize>,
    lengths_slot: usize,
    pages: Pages,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::kernels) enum Pages {
    InPlace,
    /// CANN needs the cache to have as many pages as the sequences use in all. Sequences that share
    /// pages may use more, so each entry of the table gets its own copy of its page.
    Gathered,
}

pub(in crate::kernels) fn paged(
    planner: &mut Planner,
    operands: Operands<'_>,
    scale: f64,
    window: Option<usize>,
    pages: Pages,
) -> Result<Precondition, Reason> {
    use slots::paged_attention::{K, KEY_LENGTHS, PAGE_TABLE, V};
    let cache =
        Cache::paged([operands.input(K)?, operands.input(V)?], operands.input(PAGE_TABLE)?)?;
    let options = Options { scale, is_causal: true, window, lengths_slot: KEY_LENGTHS, pages };
    attend(planner, operands, cache, options)
}

/// Plain attention that hides keys only by their lengths and positions. Lengths that only the
/// device knows have to be read back, so for those this sequence runs only if the flash operator
/// has declined.
pub(in crate::kernels) fn with_lengths(
    planner: &mut Planner,
    operands: Operands<'_>,
    scale: f64,
    causal: Causal,
    window: Option<usize>,
) -> Result<Precondition, Reason> {
    let is_causal = causal == Causal::BottomRight;
    let has_mask = [MASK, KEEP, SEED].iter().any(|&slot| operands.has_input(slot));
    if has_mask || !(is_causal || (causal == Causal::None && window.is_none())) {
        return Err("CANN's inference attention is used only without a mask".into());
    }
    let cache = Cache::unpaged([operands.input(K)?, operands.input(V)?])?;
    let options =
        Options { scale, is_causal, window, lengths_slot: KEY_LENGTHS, pages: Pages::InPlace };
    attend(planner, operands, cache, options)
}

fn attend(
    planner: &mut Planner,
    operands: Operands<'_>,
    mut cache: Cache,
    Options { scale, is_causal, window, lengths_slot, pages }: Options,
) -> Result<Precondition, Reason> {
    let q = operands.input(Q)?;
    let given_lengths = operands.input(lengths_slot)?;
    let output = operands.output(0)?;
    let [batch, heads, queries, head_size] = q.sizes();
    check_limits(q, output, &cache, scale)?;
    let dtype = operands.input_desc(Q)?.dtype();
    let has_several_queries = queries > 1;
    let path = InferenceVariant { dtype, cache: cache.kind, has_several_queries };
    if !planner.try_fast_path(FastPath::InferenceAttention(path)) {
        return Err("this CANN's inference attention failed a trial of its key lengths".into());
    }

    let window = window.filter(|&window| window < cache.capacity());
    let mut source = LengthSource {
        slot: lengths_slot,
        dtype: given_lengths.dtype,
        batch,
        stride: given_lengths.strides[0],
        repeats: cache.repeats,
        // Several queries are refused if no batch has a key.
        min_length: has_several_queries.into(),
        window: None,
    };
    let lengths = (has_several_queries || window.is_some())
        .then(|| planner.cast(given_lengths, DataType::I32).unsqueezed(1));
    let mut atten_mask = window.zip(lengths).and_then(|(window, lengths)| {
        apply_window(planner, &mut cache, &mut source, lengths, window, queries)
    });
    let mut mode = SparseMode::AsGiven;
    if has_several_queries && is_causal {
        atten_mask = Some(planner.triangle(TRIANGLE_SIDE));
        let band = |window| SparseMode::Band { before: window as i64 - 1, after: 0 };
        mode = window.map_or(SparseMode::BottomRightTriangle, band);
    }

    let precondition = cache.precondition(source);
    if pages == Pages::Gathered {
        cache.gather_pages(planner);
    }

    let is_sequence_major = cache.is_sequence_major;
    let arranged = |x: AscendView| if is_sequence_major { x.transposed(1, 2) } else { x };
    let batches = batch * cache.repeats;
    let query_heads = heads / cache.repeats;
    let shape = match is_sequence_major {
        true => [batches, queries, query_heads, head_size],
        false => [batches, query_heads, queries, head_size],
    };
    // The operator would copy a strided query itself, in an extra task, which a graph's task group
    // could not update.
    let query = planner.reshape(arranged(q), &shape);
    cache.table = cache.table.map(|table| {
        let table = planner.cast(table, DataType::I32);
        planner.contiguous(table)
    });
    let out = planner.temporary(q.dtype, &shape);
    planner.push_with_lengths(source, cache.operator(query, scale, atten_mask, mode, out));

    // Once only: Rust 1.95 can miscompile two calls of a closure on the same view.
    let output = arranged(output);
    let mut y = planner.reshape(out, &output.shape);
    if let Some(lengths) = lengths.filter(|_| has_several_queries) {
        let is_fully_masked = fully_masked_rows(planner, lengths, queries, is_causal);
        y = planner.replace(y, arranged(is_fully_masked.unsqueezed(1).unsqueezed(3)), 0.0);
    }
    planner.write_output(y, output);
    Ok(precondition)
}

/// Makes the page table and the lengths start at the window's first page. For one query, gives the
/// mask that hides the keys before the window.
fn apply_window(
    planner: &mut Planner,
    cache: &mut Cache,
    source: &mut LengthSource,
    lengths: AscendView,
    window: usize,
    queries: usize,
) -> Option<AscendView> {
    let has_several_queries = queries > 1;
    let keys = window + queries - 1;
    let seen = planner.constant(DataType::I32, keys as f64);
    let mut first_key = planner.sub(lengths, seen);
    if let Some(page_size) = cache.page_size() {
        let window = PageWindow { keys, page_size };
        let skipped_pages = cache.skip_hidden_pages(planner, first_key, window);
        source.window = Some(window);
        if let Some(pages) = skipped_pages.filter(|_| !has_several_queries) {
            let size = planner.constant(DataType::I32, page_size as f64);
            let skipped = planner.mul(pages, size);
            first_key = planner.sub(first_key, skipped);
        }
    }
    // For one query the operator has no band.
    (!has_several_queries).then(|| cache.keys_before(planner, first_key))
}

/// The queries whose every key is masked, as `[B, Sq or 1]`, given `lengths [B, 1]`.
fn fully_masked_rows(
    planner: &mut Planner,
    lengths: AscendView,
    queries: usize,
    is_causal: bool,
) -> AscendView {
    if !is_causal {
        return planner.equal_scalar(lengths, 0.0);
    }
    let numbers = planner.arange(DataType::I32, queries);
    let sum = planner.add(lengths, numbers);
    let count = planner.constant(DataType::I32, queries as f64);
    planner.less(sum, count)
}

fn check_limits(
    q: AscendView,
    output: AscendView,
    cache: &Cache,
    scale: f64,
) -> Result<(), Reason> {
    let [batch, heads, queries, head_size] = q.sizes();
    let step = if queries > 1 { HEAD_SIZE_STEP } else { 1 };
    let reason = if q.dtype == DataType::F32 {
        "CANN's inference attention takes only 16-bit floats"
    } else if output.shape != q.shape || head_size > MAX_HEAD_SIZE {
        "CANN's inference attention needs one head size, of 512 at most, for keys and values"
    } else if !head_size.is_multiple_of(step) {
        "for several queries, CANN's inference attention needs a head size that 16 divides"
    } else if heads > MAX_HEADS.min(MAX_HEADS_PER_KEY_HEAD * cache.heads())
        || heads * head_size > MAX_WIDTH
    {
        "CANN's inference attention takes 256 heads of 65,534 values in all, and 64 for a key head"
    } else if batch > MAX_BATCH || queries.max(cache.capacity()) > MAX_LENGTH {
        "CANN's inference attention takes at most 2¹⁶ batches and 2²⁰ positions"
    } else if scale <= 0.0 {
        "CANN does not say that masks survive a scale that is not positive"
    } else {
        return cache.check_page_size(queries);
    };
    Err(reason.into())
}
