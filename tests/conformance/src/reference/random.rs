//! Dropout's generator, one counter at a time.

fn philox(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let left = u64::from(counter[0]) * 0xD251_1F53;
        let right = u64::from(counter[2]) * 0xCD9E_8D57;
        counter = [
            (right >> 32) as u32 ^ counter[1] ^ key[0],
            right as u32,
            (left >> 32) as u32 ^ counter[3] ^ key[1],
            left as u32,
        ];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    counter
}

/// The random word of the element with the row-major `index`.
pub(crate) fn word(index: usize, seed: u64, offset: u64) -> u32 {
    let block = index as u64 / 4;
    let counter = [block, block >> 32, offset, offset >> 32].map(|word| word as u32);
    philox(counter, [seed as u32, (seed >> 32) as u32])[index % 4]
}

pub(crate) fn dropout(value: f64, index: usize, p: f64, seed: u64, offset: u64) -> f64 {
    let is_kept = p == 0.0 || f64::from(word(index, seed, offset)) >= (p * 2f64.powi(32)).floor();
    if is_kept { value / (1.0 - p) } else { 0.0 }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_known_answer_of_random123_is_reproduced() {
        let counter = [0x243f_6a88, 0x85a3_08d3, 0x1319_8a2e, 0x0370_7344];
        let words = super::philox(counter, [0xa409_3822, 0x299f_31d0]);
        assert_eq!(words, [0xd16c_fe09, 0x94fd_cceb, 0x5001_e420, 0x2412_6ea1]);
    }
}
