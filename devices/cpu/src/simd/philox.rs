//! Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), with one counter in each lane.

use tensorhal_hal::Probability;

use super::*;

const MULTIPLIERS: [u32; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];
const ROUNDS: usize = 10;

/// The sequence of random words that a seed and an offset choose.
#[derive(Clone, Copy)]
pub(crate) struct RandomStream {
    pub(crate) seed: u64,
    pub(crate) offset: u64,
}

impl RandomStream {
    /// Fills `words` with the bits of the stream's words from number `first` on.
    #[simd]
    pub(crate) fn fill<S: Isa>(self, simd: S, first: u64, mut words: &mut [f32]) {
        let mut counter = first / 4;
        let mut skip = (first % 4) as usize;
        while !words.is_empty() {
            let count = (4 * S::LANES - skip).min(words.len());
            let (now, later) = words.split_at_mut(count);
            let mut spare = [0.0; 4 * MAX_LANES];
            let is_whole = count == 4 * S::LANES;
            let target = if is_whole { &mut *now } else { &mut spare };
            for (vector, place) in
                self.generate(simd, counter).iter().zip(target.chunks_exact_mut(S::LANES))
            {
                S::f32s::from_bits(*vector).store_slice(place);
            }
            if !is_whole {
                now.copy_from_slice(&spare[skip..][..count]);
            }
            (words, skip, counter) = (later, 0, counter + S::LANES as u64);
        }
    }

    /// The words of `LANES` counters from `counter` on, in stream order.
    #[inline(always)]
    fn generate<S: Isa>(self, simd: S, counter: u64) -> [S::u32s; 4] {
        const LANE_NUMBERS: [u32; MAX_LANES] =
            [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
        let [low, high] = halves(counter);
        let offset = halves(self.offset);
        let mut key = halves(self.seed);
        let mut a = S::u32s::from_slice(simd, &LANE_NUMBERS[..S::LANES]) + low;
        let carried = S::u32s::splat(simd, high.wrapping_add(1));
        let mut b = a.simd_lt(low).select(carried, S::u32s::splat(simd, high));
        let mut c = S::u32s::splat(simd, offset[0]);
        let mut d = S::u32s::splat(simd, offset[1]);
        for _ in 0..ROUNDS {
            let (a_low, a_high) = multiply::<S>(a, MULTIPLIERS[0]);
            let (c_low, c_high) = multiply::<S>(c, MULTIPLIERS[1]);
            (a, b, c, d) = (c_high ^ b ^ key[0], c_low, a_high ^ d ^ key[1], a_low);
            key = [key[0].wrapping_add(KEY_STEPS[0]), key[1].wrapping_add(KEY_STEPS[1])];
        }
        let ac = a.interleave(c);
        let bd = b.interleave(d);
        let first = ac.0.interleave(bd.0);
        let second = ac.1.interleave(bd.1);
        [first.0, first.1, second.0, second.1]
    }
}

fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

/// The low and the high word of each product.
#[inline(always)]
fn multiply<S: Isa>(values: S::u32s, multiplier: u32) -> (S::u32s, S::u32s) {
    let (first, second) = values.widening_mul(multiplier);
    first.bitcast::<S::u32s>().deinterleave(second.bitcast::<S::u32s>())
}

/// Dropout's rule for one probability.
#[derive(Clone, Copy)]
pub(crate) struct Dropout {
    /// `None` keeps nothing: the threshold of a probability of 1 is beyond every word.
    threshold: Option<u32>,
    keep_probability: f32,
}

impl Dropout {
    pub(crate) fn new(p: Probability) -> Self {
        Self { threshold: p.threshold().try_into().ok(), keep_probability: (1.0 - p.get()) as f32 }
    }

    /// `values` where the bits of `words` keep them, and zero elsewhere.
    #[inline(always)]
    pub(crate) fn mask<S: Isa>(self, simd: S, values: S::f32s, words: S::f32s) -> S::f32s {
        match self.threshold {
            Some(threshold) => words.to_bits().simd_ge(threshold).select(values, simd.splat(0.0)),
            None => simd.splat(0.0),
        }
    }

    #[inline(always)]
    pub(crate) fn apply<S: Isa>(self, simd: S, values: S::f32s, words: S::f32s) -> S::f32s {
        self.mask(simd, values / self.keep_probability, words)
    }

    /// In place. There is a word for each value.
    #[simd]
    pub(crate) fn apply_to<S: Isa>(self, simd: S, values: &mut [f32], words: &[f32]) {
        each_vector!(simd, 0..values.len(), |span| {
            span.store(values, self.apply(simd, span.load(values), span.load(words)))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words<S: Isa>(simd: S, stream: RandomStream, first: u64, count: usize) -> Vec<u32> {
        let mut words = vec![0.0; count];
        stream.fill(simd, first, &mut words);
        words.into_iter().map(f32::to_bits).collect()
    }

    #[test]
    fn the_known_answer_of_random123_is_reproduced() {
        fn test<S: Isa>(simd: S) {
            let stream =
                RandomStream { seed: 0x299f_31d0_a409_3822, offset: 0x0370_7344_1319_8a2e };
            let first = stream.generate(simd, 0x85a3_08d3_243f_6a88)[0];
            assert_eq!(first.as_slice()[..4], [0xd16c_fe09, 0x94fd_cceb, 0x5001_e420, 0x2412_6ea1]);
        }
        on_every_isa!(test);
    }

    #[test]
    fn a_word_does_not_depend_on_where_a_fill_starts_even_across_a_carry() {
        fn test<S: Isa>(simd: S) {
            let stream = RandomStream { seed: 7, offset: 9 };
            let first = (4 << 32) - 37;
            let singly: Vec<_> =
                (0..150).flat_map(|at| words(simd, stream, first + at, 1)).collect();
            assert_eq!(words(simd, stream, first, 150), singly);
        }
        on_every_isa!(test);
    }
}
