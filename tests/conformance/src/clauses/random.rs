//! The clauses of `uniform` and `dropout`.

use super::prelude::*;
use crate::reference::random::word;

/// Keys and offsets: nothing, each word of each alone, the sign bits, and everything.
pub(super) const SEEDS: [(u64, u64); 7] = [
    (0, 0),
    (7, 0),
    (7 << 32, 0),
    (0, 7),
    (0, 7 << 32),
    (1 << 63 | 1 << 31, 1 << 63 | 1 << 31),
    (u64::MAX, u64::MAX),
];

/// For a seed of 0, the probabilities whose threshold is the random word of element `index`, rounds
/// down to it, and is the next one up. Only the last drops that element.
pub(super) fn probabilities_beside(index: usize) -> [f64; 3] {
    [0.0, 0.75, 1.0].map(|above| (f64::from(word(index, 0, 0)) + above) / 2f64.powi(32))
}

pub(crate) fn uniform(list: &mut Vec<ClauseCase>) {
    let of =
        |shape: &[usize]| ClauseCase::new(json!({"shape": shape, "seed": 11, "offset": 3})).exact();
    list.extend(shapes(0).iter().map(|shape| of(shape).about("ranks and sizes")));
    for (seed, offset) in SEEDS {
        list.push(
            of(&[3, 7])
                .option("seed", seed)
                .option("offset", offset)
                .about("every word of the seed"),
        );
    }
    list.extend(of(&[2, 3, 5]).in_each_layout(&[]));
    // Four elements share a counter.
    list.push(of(&[4 * LARGE]).large());
}

pub(crate) fn dropout(list: &mut Vec<ClauseCase>) {
    // No value is near zero, so a single wrong bit of the mask is far beyond any tolerance.
    let of = |dtype, shape: &[usize], p: f64| {
        ClauseCase::new(json!({"p": p})).with("x", dtype, shape, |at| 1.5 + noise(1, at) / 2.0)
    };
    for dtype in FLOATS {
        let sizes = shapes(0).into_iter().map(|shape| of(dtype, &shape, 0.3));
        let mut all: Vec<_> = sizes.map(|case| case.about("ranks and sizes")).collect();
        for (seed, offset) in SEEDS {
            let case = of(dtype, &[5, 13], 0.5).option("seed", seed).option("offset", offset);
            all.push(case.about("every word of the seed"));
        }
        all.extend([0.0, 1e-10, 0.9, 1.0].map(|p| of(dtype, &[5, 13], p).about("p from 0 to 1")));
        for p in [0, 6].into_iter().flat_map(probabilities_beside) {
            all.push(of(dtype, &[7], p).about("a word that reaches the threshold is kept"));
        }
        for p in [0.5, 1.0] {
            let odd = of(dtype, &[5, 13], p).cycle("x", dtype, &[5, 13], &[INFINITY, NAN, -1.0]);
            all.push(odd.about("whatever is dropped becomes 0"));
        }
        all.extend(
            ODD_AND_ROUND.iter().flat_map(|shape| of(dtype, shape, 0.3).in_each_layout(&[])),
        );
        if dtype == F32 {
            all.push(
                of(F32, &[LARGE], 0.9999).large().about("1 - p is formed before it is rounded"),
            );
            // Only the decomposition asks for the mask alone, and it does so alike for every type.
            list.extend(all.iter().cloned().map(ClauseCase::unfused));
        }
        list.extend(all);
    }
}
