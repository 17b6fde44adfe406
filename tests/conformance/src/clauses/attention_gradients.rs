//! The clauses of the gradients of `attention` and `multi_head_attention`.

use tensorhal::Causal;

use super::attention::{ONE_HEAD, Sizes, USUAL, layers, with_lengths};
use super::gradients::{cycling_floats, in_some_layouts};
use super::prelude::*;

pub(crate) fn attention(list: &mut Vec<ClauseCase>) {
    // A device's kernel runs only if the mask is not watched.
    let mut all = [sizes(), masks(), limits()].concat();
    all.extend(in_some_layouts(USUAL.with_slots(F32, 0b111), 13));
    list.extend(all.into_iter().map(|case| case.watching(&["q", "k", "v"])));
    for (shape, dtype) in cycling_floats([&USUAL.scores()[..], &[3, 5], &[2, 1, 1, 5]]) {
        let case = USUAL.with_slots(dtype, 0b1000).any("mask", dtype, shape);
        list.push(case.option("soft_cap", 0.5).about("a mask's gradient is not capped"));
    }
}

/// Each with the next kind of causality.
fn cycling_causality(cases: impl IntoIterator<Item = ClauseCase>) -> Vec<ClauseCase> {
    let turns = cases.into_iter().zip(Causal::ALL.iter().rev().cycle());
    turns.map(|(case, causal)| case.option("causal", causal.name())).collect()
}

fn sizes() -> Vec<ClauseCase> {
    let lengths = [(66, 67), (130, 3), (2, 130), (7, 4)].map(|(queries, keys)| {
        let case = Sizes { queries, keys, head_size: 8, ..ONE_HEAD }.case(F32);
        case.about("fewer, as many and more queries than keys")
    });
    let heads =
        cycling_floats([(3, 7), (64, 64), (130, 33)]).map(|((head_size, value_size), dtype)| {
            let case = Sizes { heads: 3, head_size, value_size, ..ONE_HEAD }.case(dtype);
            case.about("the heads of a group add to one key head")
        });
    cycling_causality(lengths.into_iter().chain(heads))
}

fn masks() -> Vec<ClauseCase> {
    let with = |choice| USUAL.with_slots(F32, choice).about("optional operands");
    let mut list =
        cycling_causality([with(0b0001), with_lengths(F32, I64, 5), with(0b1000), with(0b1111)]);
    list.push(with(0b0010));
    let long = Sizes { queries: 2, keys: 130, ..ONE_HEAD }.with_slots(F32, 0b1111);
    list.push(long.option("offset", 1u64 << 35).about("masks and lengths beyond the first block"));
    // With scores of 0, adding a mask is exact however large it is.
    let zero_scores = ONE_HEAD.case(F32).cycle("q", F32, &ONE_HEAD.q(), &[0.0]).assume_stable();
    let low = zero_scores.with("mask", F32, &[3, 5], |at| [-INFINITY, -30_000.0, 30_000.0][at / 5]);
    list.push(low.about("-∞ hides a key, and a finite mask is just a number"));
    list
}

fn limits() -> Vec<ClauseCase> {
    let windows = [(3, 9, 2), (40, 40, 17), (9, 3, 2)].map(|(queries, keys, window)| {
        let case = Sizes { queries, keys, ..ONE_HEAD }.case(F32).option("window", window);
        case.about("a window reaches both ways from the query")
    });
    let capped = USUAL.with_slots(F32, 1).option("soft_cap", 0.5).option("scale", -0.4);
    let capped = capped.about("the cap follows the scale and precedes the mask");
    cycling_causality(windows.into_iter().chain([capped]))
}

pub(crate) fn multi_head_attention(list: &mut Vec<ClauseCase>) {
    let [_, own, _] = layers(F32);
    let [.., masked] = layers(F16);
    list.extend([own.option("causal", "top_left"), masked]);
}
