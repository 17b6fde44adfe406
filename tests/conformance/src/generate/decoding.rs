//! Fixed cases at the sizes of decoding, where accelerators split the work in ways of their own.
//!
//! Each has the layouts that a model gives it, and runs only in those.

use serde_json::{Value, json};
use tensorhal::DType::{self, *};

use super::{CaseBuilder, Paged};
use crate::noise::noise;
use crate::setup::Placement;
use crate::{Case, Result};

pub(super) fn cases() -> Result<Vec<(String, Case)>> {
    let long = Paged { page_size: 128, heads: 2, key_heads: 1, ..Paged::USUAL };
    let wide = Paged { head_size: 128, value_size: 128, heads: 4, ..long };
    let mixed = Paged { lengths: &[2049, 1, 0, 600], ..long };
    let attentions = [
        ("mixed-lengths", F32, mixed, json!({})),
        ("mixed-lengths", F16, mixed, json!({})),
        ("mixed-lengths-head-128", BF16, Paged { lengths: &[130, 2047], ..wide }, json!({})),
        ("small-pages", BF16, Paged { lengths: &[1100, 33], page_size: 16, ..long }, json!({})),
        ("few-queries", F16, Paged { lengths: &[1025, 2], queries: 3, ..long }, json!({})),
        ("window", F16, Paged { lengths: &[2100, 300], ..long }, json!({"window": 700})),
        ("wide-table", BF16, Paged { lengths: &[140], spare_columns: 62, ..long }, json!({})),
    ];
    let mut cases = Vec::new();
    for (name, dtype, paged, attrs) in attentions {
        cases.push((format!("long-paged-{name}-{dtype}"), attention(paged, dtype, &attrs)?));
    }
    for (turn, rows) in [2, 3, 4, 7, 8, 9, 16, 17, 32, 33, 48, 63, 64].into_iter().enumerate() {
        for dtype in [F16, [BF16, F32][turn % 2]] {
            cases.push((format!("linear-of-{rows}-rows-{dtype}"), linear(rows, dtype)?));
        }
    }
    Ok(cases)
}

fn attention(paged: Paged<'_>, dtype: DType, attrs: &Value) -> Result<Case> {
    let mut builder = CaseBuilder::default();
    paged.add_to(&mut builder, dtype);
    builder.setup.guard_scratch = true;
    builder.finish("paged_attention", attrs)
}

/// An even number of rows has sizes that fit any tile, and an odd number has a bias and remainders.
fn linear(rows: usize, dtype: DType) -> Result<Case> {
    let (depth, width) = if rows.is_multiple_of(2) { (512, 32) } else { (328, 19) };
    let mut builder = CaseBuilder::default();
    builder.fixed("x", dtype, &[rows, depth], |at| 0.25 + noise(1, at));
    builder.fixed("weight", dtype, &[width, depth], |at| 0.25 + noise(2, at));
    if !rows.is_multiple_of(2) {
        builder.fixed("bias", dtype, &[width], |at| 10.0 * noise(3, at));
    }
    builder.setup.layouts.insert("weight".to_owned(), Placement::Packed);
    builder.finish("linear", &json!({}))
}
