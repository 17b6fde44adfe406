//! Sets aside random cases that a correct device could fail by rounding alone.
//!
//! The measure of error is relative to the result, so a sum that happens to cancel, or a result
//! that underflows its type, exceeds any tolerance. Rather than loosening the tolerance, such a
//! case is recognised from the reference alone and never run.

use tensorhal::DType;

use super::Inputs;
use super::perturbation::{Direction, Perturbation, longest_constant_axis};
use super::values::Values;
use crate::{Array, Case, Result, default_tolerance, relative_error};

/// The share of the tolerance that rounding or a perturbation may use.
pub(super) const MARGIN: f64 = 0.25;
/// Inputs are perturbed by this share of the tolerance of the type that the work is done in, which
/// is a few roundings' worth.
pub(super) const PERTURBATION: f64 = 1.0 / 32.0;
/// One perturbation of a small result may cancel by luck, so those get more.
const SMALL_RESULT: usize = 256;
/// Below this, an `f32` product may be subnormal, which devices are free to flush.
const TINY: f64 = 1e-30;
/// Below this, flushing the subnormal elements of an output could exceed the tolerance.
const NEARLY_SUBNORMAL: f64 = 1e-32;
/// A case whose widened tolerance exceeds this has sums that cancel, and could catch few faults.
const WIDEST_TOLERANCE: f64 = 0.15;

pub(super) fn is_tight_enough(tolerance: f64) -> bool {
    tolerance <= WIDEST_TOLERANCE
}

impl Case {
    /// As [`with_reference`](Self::with_reference), or `None` if rounding alone could fail it.
    pub(crate) fn with_reference_if_stable(self) -> Result<Option<Self>> {
        let dtypes = self.output_dtypes()?;
        let case = self.with_reference_in(&dtypes)?;
        let dtype = dtypes[0];
        if case.tolerance == Some(0.0) || case.is_known_stable || !dtype.is_float() {
            return Ok(Some(case));
        }
        let is_stable = case.is_tight_enough()
            && case.survives_rounding(dtype, TINY)?
            && (!case.has_constant_rows()
                || case.survives_perturbation(dtype, Direction::ByValue)?)
            && case.survives_perturbation(dtype, Direction::ByPosition)?;
        Ok(is_stable.then_some(case))
    }

    /// As [`with_reference`](Self::with_reference), or `None` if the output's type cannot hold it.
    pub(crate) fn with_reference_if_it_fits(self) -> Result<Option<Self>> {
        let dtypes = self.output_dtypes()?;
        let case = self.with_reference_in(&dtypes)?;
        let fits = !dtypes[0].is_float() || case.survives_rounding(dtypes[0], NEARLY_SUBNORMAL)?;
        Ok((fits && case.is_tight_enough()).then_some(case))
    }

    fn is_tight_enough(&self) -> bool {
        self.tolerance.is_none_or(is_tight_enough)
    }

    fn wanted(&self) -> Vec<&Array> {
        self.operation.outputs().iter().filter_map(|name| self.expected(name)).collect()
    }

    /// Whether the outputs can be held in their type, `dtype`, and are 0 or reach `least`.
    fn survives_rounding(&self, dtype: DType, least: f64) -> Result<bool> {
        for want in self.wanted() {
            let values = want.to_vec();
            let sizes = values.iter().map(|value| value.abs()).filter(|size| size.is_finite());
            let largest = sizes.fold(0.0, f64::max);
            let error = relative_error(&Array::from_values(dtype, want.shape(), values)?, want);
            if (largest > 0.0 && largest < least) || error > MARGIN * default_tolerance(dtype) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn survives_perturbation(&self, dtype: DType, direction: Direction) -> Result<bool> {
        let rounds_intermediates = self.operation.judging().rounds_intermediates;
        let share =
            PERTURBATION * default_tolerance(if rounds_intermediates { dtype } else { DType::F32 });
        let wanted = self.wanted();
        let trials = match direction {
            Direction::ByPosition => 1,
            // Constant rows leave few distinct values, however large the result.
            Direction::ByValue => 3,
        };
        let trials = if wanted[0].values().len() < SMALL_RESULT { 8 } else { trials };
        for salt in 0..trials {
            let perturbed = Inputs {
                perturbation: Some(Perturbation { share, direction, salt }),
                ..Inputs::of(self)
            };
            for (values, want) in perturbed.compute().into_iter().zip(&wanted) {
                let moved = Array::from_values(want.dtype(), &values.shape, values.data)?;
                if relative_error(&moved, want) > MARGIN * default_tolerance(dtype) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn has_constant_rows(&self) -> bool {
        let mut floats = self.inputs().filter(|(_, array)| array.dtype().is_float());
        floats.any(|(_, array)| longest_constant_axis(&Values::of(array)).is_some())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::generate::CaseBuilder;
    use crate::noise::noise;

    /// An input's name, shape, salt and scale, and the position that each element repeats.
    type Input<'a> = (&'static str, &'a [usize], u64, f64, fn(usize) -> usize);

    fn case(op: &str, attrs: &Value, inputs: &[Input<'_>]) -> Case {
        let mut builder = CaseBuilder::default();
        for &(name, shape, salt, scale, source) in inputs {
            builder.fixed(name, DType::F32, shape, |at| scale * noise(salt, source(at)));
        }
        if op == "attention" {
            builder.fixed("key_lengths", DType::I64, &[1], |_| 11.0);
        }
        builder.finish(op, attrs).unwrap()
    }

    #[track_caller]
    fn assert_set_aside_only_for_correlated_rounding(case: Case) {
        let referenced = case.clone().with_reference().unwrap();
        assert!(referenced.survives_rounding(DType::F32, TINY).unwrap());
        assert!(referenced.survives_perturbation(DType::F32, Direction::ByPosition).unwrap());
        assert!(case.with_reference_if_stable().unwrap().is_none());
    }

    /// The CPU misses this very case by rounding alone.
    #[test]
    fn attention_between_constant_rows_is_set_aside() {
        let inputs: [Input<'_>; 4] = [
            ("q", &[1, 2, 12, 80], 9984, 3.0, |at| at - at % 80),
            ("k", &[1, 1, 12, 80], 7169, 1.0, |at| at - at % 80),
            ("v", &[1, 1, 12, 32], 2, 1.0, |at| at),
            ("mask", &[12, 12], 5636, 2.0, |at| at),
        ];
        let attrs = json!({"causal": "top_left"});
        assert_set_aside_only_for_correlated_rounding(case("attention", &attrs, &inputs));
    }

    /// The CPU misses this one too.
    #[test]
    fn a_layer_that_projects_constant_rows_by_constant_rows_is_set_aside() {
        let [wide, narrow] = [192.0, 33.0].map(|width| 2.0 / f64::sqrt(width));
        let inputs: [Input<'_>; 12] = [
            ("query", &[24, 192], 12288, 1.0, |at| at),
            ("key", &[72, 192], 55553, 1.0, |at| at - at % 192),
            ("value", &[72, 33], 8962, 1.0, |at| at),
            ("q_weight", &[192, 192], 18179, wide, |at| at),
            ("q_bias", &[192], 23812, 0.3, |at| at),
            ("k_weight", &[192, 192], 32261, wide, |at| at - at % 192),
            ("k_bias", &[192], 6, 0.3, |at| at),
            ("v_weight", &[192, 33], 263, narrow, |at| at % 33),
            ("v_bias", &[192], 7176, 0.3, |at| at),
            ("out_weight", &[192, 192], 521, wide, |at| at),
            ("out_bias", &[192], 10, 0.3, |at| at),
            ("mask", &[], 11, 2.0, |at| at),
        ];
        let attrs = json!({"dropout": 0.1, "batch": 3, "heads": 3, "causal": "top_left"});
        assert_set_aside_only_for_correlated_rounding(case(
            "multi_head_attention",
            &attrs,
            &inputs,
        ));
    }

    #[test]
    fn a_sum_of_equal_terms_is_set_aside_only_if_it_is_long() {
        let sum = |shape| case("reduce", &json!({"kind": "sum"}), &[("x", shape, 1, 1.0, |_| 0)]);
        assert!(sum(&[65]).with_reference_if_stable().unwrap().is_some());
        assert_set_aside_only_for_correlated_rounding(sum(&[2049]));
    }
}
