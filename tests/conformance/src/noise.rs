//! Repeatable pseudo-random values, from which the inputs of cases are made.

/// Values in ±1 that depend only on `salt` and their position, by SplitMix64.
pub(crate) fn noise(salt: u64, position: usize) -> f64 {
    let mut bits =
        (salt << 40 ^ position as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    (bits >> 11) as f64 / (1u64 << 52) as f64 - 1.0
}

/// From noise in ±1, a value of its sign whose size is from ¼ to 1¼.
pub(crate) fn away_from_zero(unit: f64) -> f64 {
    unit + 0.25f64.copysign(unit)
}
