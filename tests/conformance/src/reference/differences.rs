//! Gradients as central finite differences of the reference.
//!
//! In `f64` these are good to about 10⁻¹⁰, unless a step crosses a kink or a jump. That shows as a
//! second difference which is not small beside the first.

use super::Inputs;
use super::values::{Values, broadcast_index};
use crate::backward::gradient_name;
use crate::noise::noise;
use crate::tolerance::rms;

/// For values near 1, it makes the errors of truncation and of rounding about equal.
const STEP: f64 = 1.0 / (1 << 17) as f64;
/// A second difference above this fraction of the first is taken for a kink.
const MAX_CURVATURE: f64 = 1e-3;
/// The relative rounding error of the reference's own outputs.
const NOISE: f64 = 1e-14;
/// How closely a formula must agree with a finite difference, relative to the size of its terms.
const AGREEMENT: f64 = 1e-7;

/// The step of a finite difference. It adds `step` times `direction` to an input and its aliases.
#[derive(Clone, Copy)]
pub(super) struct Displacement<'a> {
    pub(super) input: &'a str,
    pub(super) direction: &'a [f64],
    pub(super) step: f64,
}

/// Finite differences with respect to one input, and what they have shown of the reference's
/// smoothness.
pub(super) struct Differences<'a> {
    inputs: Inputs<'a>,
    input: &'a str,
    step: f64,
    /// For each element of the input, which element of its gradient it adds to.
    places: Vec<usize>,
    /// Each output, with the gradient that it is given.
    outputs: Vec<(Values, Option<Values>)>,
    largest_first: f64,
    largest_second: f64,
}

impl<'a> Differences<'a> {
    pub(super) fn by(inputs: Inputs<'a>, input: &'a str) -> Self {
        let case = inputs.case;
        let values = inputs.get(input);
        let size = Some(rms(&values.data)).filter(|&size| size > 0.0).unwrap_or(1.0);
        let unrepeated = case.shape_before_broadcast(input);
        let place = |index| broadcast_index(index, &values.shape, &unrepeated);
        let seeds = case.operation.outputs().iter().map(|&it| inputs.optional(gradient_name(it)));
        Self {
            inputs,
            input: case.original_of(input),
            // Large values may still bend on a scale of 1, as the scores of a softmax do.
            step: STEP * size.min(1.0).max(size / 256.0),
            places: (0..values.data.len()).map(place).collect(),
            outputs: inputs.compute().into_iter().zip(seeds).collect(),
            largest_first: 0.0,
            largest_second: 0.0,
        }
    }

    /// The gradient, one element at a time, unless the reference has none here.
    pub(super) fn gradient(mut self) -> Option<Values> {
        let shape = self.inputs.case.shape_before_broadcast(self.input);
        let gradient = Values::from_fn(shape, |at| self.slope(&|place| f64::from(place == at)).0);
        self.is_smooth().then_some(gradient)
    }

    /// Whether `gradient` gives the slope in a random direction, unless the reference has none
    /// here.
    ///
    /// Every element counts with at least half its size, so one wrong element shows.
    pub(super) fn confirm(mut self, gradient: &Values) -> Option<bool> {
        let direction = |place| (0.5 + noise(1, place).abs()).copysign(noise(2, place));
        let (slope, terms) = self.slope(&direction);
        let claimed: f64 =
            gradient.data.iter().enumerate().map(|(at, it)| it * direction(at)).sum();
        let is_near = |other: f64| (other - slope).abs() <= AGREEMENT * terms;
        if is_near(claimed) {
            return self.is_smooth().then_some(true);
        }
        // A sharp bend that is alike on both sides has no second difference, but depends on the
        // step.
        self.step /= 2.0;
        let (finer, _) = self.slope(&direction);
        let is_settled = 16.0 * (finer - slope).abs() <= AGREEMENT * terms;
        (self.is_smooth() && is_settled).then_some(false)
    }

    /// The derivative along `direction` of the sum of each output times its gradient, and the size
    /// of the terms of that derivative.
    fn slope(&mut self, direction: &dyn Fn(usize) -> f64) -> (f64, f64) {
        let direction: Vec<_> = self.places.iter().map(|&place| direction(place)).collect();
        let [ahead, behind] = [self.step, -self.step].map(|step| {
            let displacement =
                Some(Displacement { input: self.input, direction: &direction, step });
            Inputs { displacement, ..self.inputs }.compute()
        });
        let mut sum = 0.0;
        let mut terms = 0.0;
        let mut noise_floor = 0.0;
        for (((here, seed), ahead), behind) in self.outputs.iter().zip(ahead).zip(behind) {
            for (at, &seed) in seed.iter().flat_map(|seed| &seed.data).enumerate() {
                let here = here.data[at];
                let ahead = ahead.data[at];
                let behind = behind.data[at];
                if ahead.to_bits() == here.to_bits() && behind.to_bits() == here.to_bits() {
                    continue;
                }
                let first = ahead - behind;
                let second = ahead + behind - 2.0 * here;
                self.largest_first = self.largest_first.max(first.abs());
                self.largest_second = self.largest_second.max(second.abs() - NOISE * here.abs());
                sum += seed * first;
                terms += (seed * first).abs();
                noise_floor += (seed * here).abs() * NOISE;
            }
        }
        let sum = if sum.abs() <= noise_floor { 0.0 } else { sum };
        (sum / (2.0 * self.step), (terms + noise_floor / AGREEMENT) / (2.0 * self.step))
    }

    fn is_smooth(&self) -> bool {
        self.largest_second <= MAX_CURVATURE * self.largest_first
    }
}
