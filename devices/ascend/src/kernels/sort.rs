//! Sorting. A top-k is the start of a whole sort, since `aclnnTopk` promises no order among ties.
//!
//! CANN does not say where NaN goes, or that -0 equals 0. So floats are sorted by keys that hold
//! neither, and their values are then fetched by index.

use tensorhal_hal::slots::sort::{INDICES, VALUES};

use super::Operands;
use crate::operators::Sort;
use crate::sequence::Planner;
use crate::status::Reason;
use crate::sys::DataType;
use crate::view::AscendView;

/// The lines along one axis, and what is wanted of them.
#[derive(Clone, Copy)]
struct Lines {
    axis: usize,
    descending: bool,
    kept: usize,
}

impl Lines {
    fn start_of(self, sorted: AscendView) -> AscendView {
        sorted.sliced(self.axis, 0..self.kept)
    }
}

pub(super) fn sort(
    planner: &mut Planner,
    operands: Operands<'_>,
    axis: usize,
    descending: bool,
) -> Result<(), Reason> {
    let x = operands.input(0)?;
    let outputs = [operands.output(VALUES)?, operands.output(INDICES)?];
    check_limits(x, axis)?;
    let lines = Lines { axis, descending, kept: outputs[0].shape[axis] };
    let results = if x.dtype.is_float() {
        let order = match x.dtype {
            DataType::F32 => planner.order_of_f32(x, lines),
            _ => planner.order_of_16_bits(x, lines),
        };
        [planner.gather_elements(x, axis, order), order]
    } else {
        planner.stable_sort(x, axis, descending).map(|sorted| lines.start_of(sorted))
    };
    for (result, output) in results.into_iter().zip(outputs) {
        planner.write_output(result, output);
    }
    Ok(())
}

fn check_limits(x: AscendView, axis: usize) -> Result<(), Reason> {
    let may_time_out = matches!(
        (x.dtype, x.elements()),
        (DataType::I64, 150_000_001..) | (DataType::I32, 725_000_001..)
    );
    let reason = if may_time_out {
        "CANN may time out sorting over 150 million i64 or 725 million i32; sort fewer at once"
    } else if i32::try_from(x.shape[axis]).is_err() {
        "CANN sorts only lines shorter than 2³¹"
    } else {
        return Ok(());
    };
    Err(reason.into())
}

impl Planner {
    /// Sorts by `f32` keys in which `∞` becomes `f32::MAX`, which is above every finite 16-bit
    /// value. That frees `∞` to be the key of NaN.
    fn order_of_16_bits(&mut self, x: AscendView, lines: Lines) -> AscendView {
        let x = self.widen(x);
        let is_number = self.equal(x, x);
        let is_infinite = self.equal_scalar(x, f64::INFINITY);
        let capped = self.replace(x, is_infinite, f32::MAX.into());
        lines.start_of(self.order_with_nan_as_infinity(capped, is_number, lines))
    }

    /// No value is free to stand for NaN, so a second sort separates the NaNs from the numbers.
    fn order_of_f32(&mut self, x: AscendView, lines: Lines) -> AscendView {
        let is_number = self.equal(x, x);
        let order = self.order_with_nan_as_infinity(x, is_number, lines);
        let marks = self.widen(is_number);
        let marks = self.gather_elements(marks, lines.axis, order);
        let [_, separated] = self.stable_sort(marks, lines.axis, !lines.descending);
        self.gather_elements(order, lines.axis, lines.start_of(separated))
    }

    fn order_with_nan_as_infinity(
        &mut self,
        x: AscendView,
        is_number: AscendView,
        lines: Lines,
    ) -> AscendView {
        let [infinity, zero] = [f64::INFINITY, 0.0].map(|value| self.constant(x.dtype, value));
        let numbers = self.select(is_number, x, infinity);
        // -0 + 0 is 0.
        let keys = self.add(numbers, zero);
        self.stable_sort(keys, lines.axis, lines.descending)[1]
    }

    /// The values and their indices.
    fn stable_sort(&mut self, this: AscendView, axis: usize, descending: bool) -> [AscendView; 2] {
        let results @ [values_out, indices_out] =
            [this.dtype, DataType::I64].map(|dtype| self.temporary(dtype, &this.shape));
        let dim = axis as i64;
        self.push(Sort { this, stable: true, dim, descending, values_out, indices_out });
        results
    }
}
