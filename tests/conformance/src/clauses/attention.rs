//! The clauses of `attention` and `multi_head_attention`.

use tensorhal::Causal;

use super::prelude::*;
use super::random::{SEEDS, probabilities_beside};

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) batch: usize,
    pub(super) heads: usize,
    pub(super) key_heads: usize,
    pub(super) queries: usize,
    pub(super) keys: usize,
    pub(super) head_size: usize,
    pub(super) value_size: usize,
}

/// No two are equal, but for the head sizes, which many kernels want to be.
pub(super) const USUAL: Sizes =
    Sizes { batch: 2, heads: 4, key_heads: 2, queries: 3, keys: 5, head_size: 16, value_size: 16 };
pub(super) const ONE_HEAD: Sizes = Sizes { batch: 1, heads: 1, key_heads: 1, ..USUAL };

impl Sizes {
    pub(super) fn q(self) -> [usize; 4] {
        [self.batch, self.heads, self.queries, self.head_size]
    }

    fn k(self) -> [usize; 4] {
        [self.batch, self.key_heads, self.keys, self.head_size]
    }

    fn v(self) -> [usize; 4] {
        [self.batch, self.key_heads, self.keys, self.value_size]
    }

    pub(super) fn scores(self) -> [usize; 4] {
        [self.batch, self.heads, self.queries, self.keys]
    }

    pub(super) fn case(self, dtype: DType) -> ClauseCase {
        let case = ClauseCase::new(json!({})).any("q", dtype, &self.q()).any("k", dtype, &self.k());
        // Mostly positive, so that a mean over many keys does not cancel.
        case.with("v", dtype, &self.v(), |at| 0.5 + noise(3, at))
    }

    /// Bits 0 to 3 of `choice` add the mask, `keep`, the lengths and dropout.
    pub(super) fn with_slots(self, dtype: DType, choice: usize) -> ClauseCase {
        let slots: [&dyn Fn(ClauseCase) -> ClauseCase; 4] = [
            &|it| it.any("mask", dtype, &self.scores()),
            &|it| it.any("keep", Bool, &self.scores()),
            &|it| it.cycle("key_lengths", I32, &[self.batch], &[self.keys as f64 - 1.0, 2.0]),
            &|it| it.option("dropout", 0.3),
        ];
        let chosen = slots.iter().enumerate().filter(|&(slot, _)| is_chosen(choice, slot));
        chosen.fold(self.case(dtype), |case, (_, add)| add(case))
    }
}

fn in_each_causality(case: ClauseCase) -> impl Iterator<Item = ClauseCase> {
    Causal::ALL.iter().map(move |causal| case.clone().option("causal", causal.name()))
}

pub(crate) fn attention(list: &mut Vec<ClauseCase>) {
    for dtype in FLOATS {
        for add in [sizes, masks, lengths, scores, dropout, windows_and_caps] {
            add(list, dtype);
        }
        list.extend(USUAL.with_slots(dtype, 0b111).in_each_layout(&[]));
        let decoding = Sizes { queries: 1, ..USUAL }.with_slots(dtype, 0b101);
        list.extend(subset_for(decoding.in_each_layout(&[]), dtype, 0));
        list.push(USUAL.case(dtype).alias("v", "k").about("one tensor as keys and values"));
    }
    // Only the decomposition gives a transposed `b` leading axes.
    list.push(USUAL.case(F32).unfused().about("batches of transposed products"));
    let long = Sizes { queries: 1, keys: LARGE, head_size: 1, value_size: 1, ..ONE_HEAD };
    let last_keys = |at| f64::from(at + 50 >= LARGE);
    list.push(long.case(F32).with("keep", Bool, &[LARGE], last_keys).large());
}

fn sizes(list: &mut Vec<ClauseCase>, dtype: DType) {
    for (queries, keys) in
        [(1, 1), (1, 6), (6, 1), (6, 6), (7, 4), (17, 33), (66, 65), (2, 260), (260, 3)]
    {
        let case = Sizes { queries, keys, ..ONE_HEAD }.case(dtype);
        list.extend(in_each_causality(case.about("fewer, as many and more queries than keys")));
    }
    for (heads, key_heads) in [(3, 3), (4, 1), (6, 2), (6, 3)] {
        let grouped = [1, 3].map(|queries| Sizes { heads, key_heads, queries, ..USUAL });
        list.extend(grouped.map(|sizes| sizes.case(dtype).about("grouped heads")));
    }
    for (head_size, value_size) in
        [(1, 1), (3, 7), (16, 8), (33, 33), (64, 64), (128, 128), (260, 260)]
    {
        let sizes = Sizes { head_size, value_size, heads: 2, key_heads: 1, ..ONE_HEAD };
        list.push(sizes.case(dtype).about("head sizes"));
    }
}

fn masks(list: &mut Vec<ClauseCase>, dtype: DType) {
    for choice in 0..16 {
        let case = USUAL.with_slots(dtype, choice).about("each choice of optional operands");
        list.extend(in_each_causality(case));
    }
    for (queries, keys) in [(260, 5), (2, 260)] {
        let case = Sizes { queries, keys, ..ONE_HEAD }.with_slots(dtype, 0b1111);
        list.push(case.about("masks and lengths beyond the first block"));
    }
    for shape in broadcasting_to(&USUAL.scores()) {
        let each = [("mask", dtype), ("keep", Bool)].map(|(name, its_dtype)| {
            USUAL.case(dtype).any(name, its_dtype, &shape).about("masks broadcast")
        });
        list.extend(each);
    }
    // With scores of 0, adding a mask is exact however large it is.
    let zero_scores = ONE_HEAD.case(dtype).cycle("q", dtype, &ONE_HEAD.q(), &[0.0]).assume_stable();
    let rows = [-INFINITY, -largest(dtype), -30_000.0];
    let low = zero_scores.clone().with("mask", dtype, &[3, 5], |at| rows[at / 5]);
    let low = low.about("-∞ hides a key, and a finite mask is just a number");
    list.extend(in_each_causality(low.clone()));
    list.push(low.cycle("keep", Bool, &[5], &[0.0, 1.0]));
    let fine = zero_scores.with("mask", F32, &[3, 5], |at| 4096.0 + (at % 4) as f64 / 2.0);
    list.push(fine.about("a mask in f32 is added in f32"));
}

fn lengths(list: &mut Vec<ClauseCase>, dtype: DType) {
    for (index_dtype, keys) in [(I32, 5), (I64, 5), (I64, 70)] {
        list.extend(in_each_causality(with_lengths(dtype, index_dtype, keys)));
    }
}

pub(super) fn with_lengths(dtype: DType, index_dtype: DType, keys: usize) -> ClauseCase {
    let sizes = Sizes { batch: 4, heads: 2, key_heads: 1, keys, ..USUAL };
    let lengths = [keys, 0, 1, keys - 1];
    let poisoned = |salt| {
        move |at: usize| {
            let row = at / sizes.head_size;
            let unused = [NAN, INFINITY][row % 2];
            if row % keys < lengths[row / keys] { noise(salt, at) } else { unused }
        }
    };
    sizes
        .case(dtype)
        .with("k", dtype, &sizes.k(), poisoned(1))
        .with("v", dtype, &sizes.v(), poisoned(2))
        .with("key_lengths", index_dtype, &[4], |at| lengths[at] as f64)
        .about("keys beyond a length have no effect")
}

fn scores(list: &mut Vec<ClauseCase>, dtype: DType) {
    for scale in [0.0, 1.0, -0.3] {
        list.push(
            USUAL.with_slots(dtype, 1).option("scale", scale).about("the scale precedes the mask"),
        );
    }
    // Whole scores are exact, so they may be far beyond what `exp` takes.
    let sizes = Sizes { keys: 70, ..ONE_HEAD };
    let scored = |score: &dyn Fn(usize) -> f64| {
        let case = sizes.case(dtype).with("q", dtype, &sizes.q(), |at| f64::from(at % 16 == 0));
        case.with("k", dtype, &sizes.k(), |at| score(at / 16)).option("scale", 1.0).assume_stable()
    };
    let slopes: [&dyn Fn(usize) -> f64; 3] =
        [&|key| 2.0 * key as f64, &|key| -2.0 * key as f64, &|key| (key % 3) as f64 - 120.0];
    list.extend(slopes.map(|score| scored(score).about("scores far from 0, rising and falling")));
    list.push(scored(slopes[0]).option("scale", -1.0).about("a negative scale turns the peak"));
    let dominant = scored(&|key| if key == 69 { 30_000.0 } else { (key % 3) as f64 });
    let dominant = dominant.about("a hidden key has no weight, whatever its score");
    list.extend(in_each_causality(dominant.clone()));
    list.push(dominant.clone().with("keep", Bool, &[70], |key| f64::from(key < 69)));
    list.push(dominant.with("mask", dtype, &[70], |key| if key < 69 { 0.0 } else { -INFINITY }));
}

fn dropout(list: &mut Vec<ClauseCase>, dtype: DType) {
    for (seed, offset) in SEEDS {
        let case = USUAL.case(dtype).option("dropout", 0.5).option("seed", seed);
        list.push(case.option("offset", offset).about("every word of the seed"));
    }
    for p in probabilities_beside(0).into_iter().chain([1.0]) {
        let case = ONE_HEAD.case(dtype).option("dropout", p);
        list.push(case.about("a word that reaches the threshold is kept"));
    }
}

fn windows_and_caps(list: &mut Vec<ClauseCase>, dtype: DType) {
    for (queries, keys, window) in
        [(6, 6, 1), (3, 9, 2), (9, 3, 2), (1, 9, 4), (4, 5, 1u64 << 32), (70, 70, 33)]
    {
        let case = Sizes { queries, keys, ..ONE_HEAD }.case(dtype).option("window", window);
        list.extend(in_each_causality(case.about("a window reaches both ways from the query")));
    }
    let limited = USUAL.with_slots(dtype, 0b1101).option("window", 2);
    list.extend(in_each_causality(limited.about("a window aligns as the causal mask does")));
    for cap in [0.25, 50.0] {
        let hiding = |at| if at % 4 == 3 { -INFINITY } else { 2.0 * noise(4, at) };
        let capped = USUAL.case(dtype).with("mask", dtype, &[3, 5], hiding).option("soft_cap", cap);
        list.extend(in_each_causality(
            capped.about("the cap follows the scale and precedes the mask"),
        ));
    }
    let far = ONE_HEAD.case(dtype).option("scale", 1e4).option("soft_cap", 2.0);
    list.push(far.about("scores far beyond the cap"));
}

pub(crate) fn multi_head_attention(list: &mut Vec<ClauseCase>) {
    list.extend(FLOATS.into_iter().flat_map(layers).flat_map(in_each_causality));
}

/// With no biases, attending to its own input, and with a mask and dropout.
pub(super) fn layers(dtype: DType) -> [ClauseCase; 3] {
    let mut plain = ClauseCase::new(json!({"batch": 2, "heads": 2}));
    for (name, rows) in [("query", 2 * 3), ("key", 2 * 5), ("value", 2 * 5)] {
        plain = plain.any(name, dtype, &[rows, 32]);
    }
    for (salt, name) in (1..).zip(["q_weight", "k_weight", "v_weight", "out_weight"]) {
        plain = plain.with(name, dtype, &[32, 32], |at| noise(salt, at) / 4.0);
    }
    let names = ["q_bias", "k_bias", "v_bias", "out_bias"];
    let biased = names.iter().fold(plain.clone(), |case, name| case.any(name, dtype, &[32]));
    let own = biased.clone().alias("key", "query").alias("value", "query");
    let masked = biased.any("mask", dtype, &[3, 5]).option("dropout", 0.3);
    [plain, own, masked].map(|case| case.about("heads are split and merged by strides"))
}
