//! Perturbs a case's inputs, to imitate a device's rounding errors.

use super::values::Values;
use crate::noise::noise;

/// How far a plain `f32` sum of equal terms drifts for each term: a quarter of a rounding.
const DRIFT_PER_TERM: f64 = f32::EPSILON as f64 / 8.0;

#[derive(Clone, Copy)]
pub(super) struct Perturbation {
    /// The relative amount by which each value moves up or down.
    pub(super) share: f64,
    pub(super) direction: Direction,
    pub(super) salt: u64,
}

/// What decides whether a value moves up or down.
#[derive(Clone, Copy)]
pub(super) enum Direction {
    /// The errors of a sum's terms then mostly cancel, as those of unrelated values do.
    ByPosition,
    /// Equal values round alike, and so does each addition of the same term. Along a constant row
    /// the errors then add up, and the more so the longer it is.
    ByValue,
}

impl Perturbation {
    pub(super) fn apply(self, name: &str, input: &mut Values) {
        let salt =
            name.bytes().fold(self.salt, |salt, byte| (salt * 31 + u64::from(byte)) % 1_000_003);
        let drift = match self.direction {
            Direction::ByPosition => 0.0,
            Direction::ByValue => DRIFT_PER_TERM * longest_constant_axis(input).unwrap_or(0) as f64,
        };
        for (position, value) in input.data.iter_mut().enumerate() {
            let key = match self.direction {
                Direction::ByPosition => position,
                Direction::ByValue => (*value as f32).to_bits() as usize,
            };
            *value *= 1.0 + (self.share + drift).copysign(noise(salt, key));
        }
    }
}

/// The size of the longest axis along which several values never change, if there is one.
pub(super) fn longest_constant_axis(input: &Values) -> Option<usize> {
    let size_if_constant = |axis: usize| {
        let (_, size, inner) = input.split_at_axis(axis as isize);
        let repeats_one_slice = |block: &[f64]| block[inner..] == block[..block.len() - inner];
        let is_constant =
            size > 1 && inner > 0 && input.data.chunks(size * inner).all(repeats_one_slice);
        is_constant.then_some(size)
    };
    (0..input.shape.len()).filter_map(size_if_constant).max()
}
