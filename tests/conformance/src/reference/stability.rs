//! Sets aside random cases that a correct device could fail by rounding alone.
//!
//! The measure of error is relative to the result, so a sum that happens to cancel, or a result
//! that underflows its type, exceeds any tolerance. Rather than loosening the tolerance, such a
//! case is recognised from the reference alone and never run.

use tensorhal::DType;

use super::Inputs;
use crate::{Array, Case, Result, default_tolerance, relative_error};

/// The share of the tolerance that the disturbances here may use.
const MARGIN: f64 = 0.25;
/// Inputs are shaken by this share of the tolerance of the type that the work is done in, which is
/// a few roundings' worth.
const SHAKE: f64 = 1.0 / 32.0;
/// One shake of a small result may cancel by luck, so those get more.
const SMALL_RESULT: usize = 256;
/// Below this, an `f32` product may be subnormal, which devices are free to flush.
const TINY: f64 = 1e-30;

impl Case {
    /// As [`with_reference`](Self::with_reference), or `None` if rounding alone could fail it.
    pub(crate) fn with_reference_if_stable(self) -> Result<Option<Self>> {
        let dtypes = self.output_dtypes()?;
        let case = self.with_reference_in(&dtypes)?;
        if case.tolerance == Some(0.0) || case.is_never_shaken || !dtypes[0].is_float() {
            return Ok(Some(case));
        }
        let (dtype, names) = (dtypes[0], case.operation.outputs());
        let allowed = MARGIN * default_tolerance(dtype);
        let wanted: Vec<_> = names.iter().filter_map(|name| case.expected(name)).collect();
        for want in &wanted {
            let values = want.to_vec();
            let sizes = values.iter().map(|value| value.abs()).filter(|size| size.is_finite());
            let largest = sizes.fold(0.0, f64::max);
            let rounded = Array::from_values(dtype, want.shape(), values)?;
            if (largest > 0.0 && largest < TINY) || relative_error(&rounded, want) > allowed {
                return Ok(None);
            }
        }
        let rounds_on_the_way = case.operation.judging().rounds_on_the_way;
        let shake = SHAKE * default_tolerance(if rounds_on_the_way { dtype } else { DType::F32 });
        let shakes = if wanted[0].values().len() < SMALL_RESULT { 8 } else { 1 };
        for salt in 0..shakes {
            let shaken = Inputs { case: &case, shake, salt }.compute();
            for (values, want) in shaken.into_iter().zip(&wanted) {
                let moved = case.expected_array(dtype, values)?;
                if relative_error(&moved, want) > allowed {
                    return Ok(None);
                }
            }
        }
        Ok(Some(case))
    }
}
