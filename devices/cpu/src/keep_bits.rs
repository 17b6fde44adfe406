//! Dropout's mask as packed bits, for a device whose vendor's library cannot reproduce our Philox
//! stream.

use fearless_simd::Fallback;
use tensorhal_hal::Probability;

use crate::simd::Isa;
use crate::simd::philox::RandomStream;

/// The random words that are generated at a time, which stay in the L1 cache.
const BATCH_WORDS: usize = 2048;

/// Sets bit `i % 8` of byte `i / 8` exactly if dropout keeps the element with row-major index `i`.
///
/// It is public only for tensorhal's own devices, and may change in any release.
#[doc(hidden)]
pub fn fill_keep_bits(bits: &mut [u8], key: u64, offset: u64, p: Probability) {
    let stream = RandomStream { seed: key, offset };
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = fearless_simd::Level::new().as_avx2() {
        return pack(simd, stream, p, bits);
    }
    #[cfg(target_arch = "aarch64")]
    if let Some(simd) = fearless_simd::Level::new().as_neon() {
        return pack(simd, stream, p, bits);
    }
    pack(Fallback::new(), stream, p, bits);
}

fn pack<S: Isa>(simd: S, stream: RandomStream, p: Probability, bits: &mut [u8]) {
    let threshold = p.threshold();
    let mut words = [0.0; BATCH_WORDS];
    for (batch, bytes) in bits.chunks_mut(BATCH_WORDS / 8).enumerate() {
        let words = &mut words[..8 * bytes.len()];
        stream.fill(simd, (batch * BATCH_WORDS) as u64, words);
        for (byte, eight) in bytes.iter_mut().zip(words.chunks_exact(8)) {
            let is_kept = |bit: usize| u64::from(eight[bit].to_bits()) >= threshold;
            *byte = (0..8).map(|bit| u8::from(is_kept(bit)) << bit).sum();
        }
    }
}
