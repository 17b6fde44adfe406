//! The clauses of `paged_attention` and `rope_and_cache`.

use super::prelude::*;
use crate::generate::{Paged, PagedInput};

/// In the layout of a model's cache, for which a device has its fastest kernels.
fn attending(paged: Paged<'_>, dtype: DType) -> ClauseCase {
    let mut case = ClauseCase::new(json!({}));
    for PagedInput { name, dtype, shape, values } in paged.inputs(dtype) {
        case = case.with(name, dtype, &shape, |at| values[at]);
    }
    case.setup.layouts.extend(["q", "k", "v"].map(|name| (name.to_owned(), Paged::by_token())));
    // A mean of values about 0.25 is stable, and checking that would double the time.
    case.assume_stable()
}

pub(crate) fn paged_attention(list: &mut Vec<ClauseCase>) {
    const ONE_GROUP: Paged<'_> = Paged { heads: 2, key_heads: 1, ..Paged::USUAL };
    for (turn, dtype) in FLOATS.into_iter().enumerate() {
        let mut add =
            |paged: Paged<'_>, about: &str| list.push(attending(paged, dtype).about(about));
        for (page_size, queries) in [(16, 1), (16, 3), (1, 1), (1, 2), (7, 1), (7, 9), (128, 1)] {
            let lengths = &[page_size, 0, page_size + 1, 1, 2 * page_size - 1];
            let paged = Paged { lengths, page_size, queries, ..ONE_GROUP };
            add(paged, "lengths of 0 and at the edges of pages");
        }
        for queries in [1, 3] {
            let usual = Paged { queries, ..Paged::USUAL };
            add(Paged { shares_first_page: true, ..usual }, "sequences share a page");
            add(Paged { lengths: &[0, 0], ..usual }, "no sequence has a key");
            add(Paged { lengths: &[32], spare_columns: 0, ..usual }, "a full table");
            for (heads, key_heads) in [(2, 2), (8, 2), (7, 1), (17, 1)] {
                add(Paged { heads, key_heads, lengths: &[18], ..usual }, "grouped heads");
            }
            for (head_size, value_size) in [(1, 1), (33, 7), (80, 80), (128, 128), (256, 256)] {
                add(Paged { head_size, value_size, queries, ..ONE_GROUP }, "head sizes");
            }
        }
        for index_dtypes in [[I64, I64], [I32, I64], [I64, I32]] {
            add(Paged { index_dtypes, ..ONE_GROUP }, "both types of index");
        }
        let prompt = Paged { lengths: &[131], page_size: 128, queries: 66, heads: 1, ..ONE_GROUP };
        add(prompt, "a prompt that crosses a page");

        for (page_size, queries) in [(16, 1), (16, 4), (128, 1)] {
            let lengths = &[2 * page_size + 3, 2];
            let plain = attending(Paged { lengths, page_size, queries, ..ONE_GROUP }, dtype);
            let windows = vec![1, 3, 4, page_size, page_size + 4, 1 << 32];
            for window in subset_for(windows, dtype, turn) {
                list.push(plain.clone().option("window", window).about("a window over pages"));
            }
            let capped = plain.option("soft_cap", 0.5).option("scale", -0.3);
            list.push(capped.about("the cap follows the scale"));
        }
    }
    let small = Paged { page_size: 3, queries: 2, head_size: 8, value_size: 8, ..Paged::USUAL };
    for dtype in FLOATS {
        // A stride of 0 would bring NaN into use, or one row's pages to another's length.
        let layouts = attending(Paged { lengths: &[4, 2], ..small }, dtype).in_each_layout(&[
            "k",
            "v",
            "page_table",
            "key_lengths",
        ]);
        list.extend(subset_for(layouts, dtype, 0));
    }
}

pub(crate) fn rope_and_cache(list: &mut Vec<ClauseCase>) {
    const CAPACITY: usize = 7;
    let of = |dtype, [tokens, heads, key_heads, size]: [usize; 4], pairs| {
        let capacity = CAPACITY.max(tokens);
        ClauseCase::new(json!({}))
            .any("q", dtype, &[tokens, heads, size])
            .any("k", dtype, &[tokens, key_heads, size])
            .any("v", dtype, &[tokens, key_heads, size])
            .any("cos", F32, &[tokens, pairs])
            .any("sin", F32, &[tokens, pairs])
            .any("cache", dtype, &[2, capacity, key_heads, size])
            .with("slots", I32, &[tokens], |at| ((capacity - 1 + 2 * at) % capacity) as f64)
            .assume_stable()
    };
    for dtype in FLOATS {
        let mut all = Vec::new();
        for (size, pairs) in [(2, 1), (7, 3), (8, 2), (64, 32), (80, 10), (128, 64), (256, 128)] {
            all.push(of(dtype, [3, 4, 2, size], pairs).about("the first 2R are rotated"));
        }
        for shape in [[1, 1, 1, 8], [2, 33, 3, 8], [2, 1, 2, 8], [65, 2, 1, 8]] {
            all.push(of(dtype, shape, 4).about("sizes"));
        }
        let plain = of(dtype, [3, 4, 2, 8], 3);
        let own_tables = plain.clone().any("cos", dtype, &[3, 3]).any("sin", dtype, &[3, 3]);
        all.push(own_tables.about("tables in the type of q"));
        all.push(plain.clone().cycle("slots", I64, &[3], &[0.0, 6.0, 1.0]).about("slots in i64"));
        let quarter_turns = plain.clone().cycle("cos", F32, &[3, 3], &[0.0, -1.0]);
        let quarter_turns = quarter_turns.cycle("sin", F32, &[3, 3], &[1.0, 0.0]).exact();
        let special = quarter_turns.cycle("v", dtype, &[3, 2, 8], &extremes(dtype));
        all.push(special.about("values are only copied, and other slots stay"));
        let row = |at| noise(1, at % 16);
        let twice = plain.clone().with("k", dtype, &[3, 2, 8], row);
        let twice = twice.alias("v", "k").cycle("cos", F32, &[3, 3], &[0.6]);
        let twice = twice.cycle("sin", F32, &[3, 3], &[0.8]).cycle("slots", I32, &[3], &[2.0]);
        all.push(twice.about("equal tokens may have one slot"));
        for size in [64, 128] {
            all.push(of(dtype, [3, 4, 2, size], size / 2).reduced());
        }
        list.extend(all.into_iter().flat_map(|it| [it.clone(), it.option("interleaved", true)]));
        list.extend(subset_for(plain.in_each_layout(&["cache", "slots"]), dtype, 0));
    }
    let far = of(F32, [1, 1, 1, 2], 1).any("cache", F32, &[2, LARGE, 1, 2]);
    list.push(far.cycle("slots", I32, &[1], &[LARGE as f64 - 1.0]).large());
}
