//! The measure of error, and how much of it is allowed.

use tensorhal::DType;

use crate::Array;

/// The error allowed in an output of `dtype`. Integers and bools must be exact.
pub fn default_tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F32 => 2e-5,
        DType::F16 => 4e-3,
        DType::BF16 => 3e-2,
        _ => 0.0,
    }
}

/// The largest `|got - want| / (|want| + rms(want))`, taking 0/0 as 0.
///
/// The RMS is that of the finite values. The error is infinite if the shapes differ, or if a NaN
/// or an infinity is on one side only.
///
/// ```
/// use tensorhal::DType;
/// use tensorhal_conformance::{Array, default_tolerance, relative_error};
///
/// let rounded_to = |dtype| Array::from_values(dtype, &[2], [0.1, 7.3]);
/// let error = relative_error(&rounded_to(DType::F16)?, &rounded_to(DType::F32)?);
/// assert!(error > 0.0 && error <= default_tolerance(DType::F16));
/// # Ok::<(), tensorhal_conformance::Error>(())
/// ```
pub fn relative_error(got: &Array, want: &Array) -> f64 {
    largest_error(got, want, Scale::Whole)
}

/// Which RMS an element's error is measured against.
#[derive(Clone, Copy)]
pub(crate) enum Scale {
    /// That of the whole output.
    Whole,
    /// That of its own row, where that is larger. A row of attention is a mean over the keys that
    /// it sees, so under a causal mask the first rows are tens of times larger than the rest, and
    /// so are their rounding errors. A row that cancels to nearly nothing keeps the whole's RMS.
    Row,
    /// As `Row`, since the rows of a gradient also differ in size. A gradient that should be all
    /// zeros may be a sum that cancels, and is measured against `of_zeros`.
    Gradient { of_zeros: f64 },
    /// That of the whole output, but at least 1. Rounding a probability gives its logarithm the
    /// same absolute error even where the logarithm is near 0.
    Logarithm,
}

fn largest_error(got: &Array, want: &Array, scale: Scale) -> f64 {
    if got.shape() != want.shape() {
        return f64::INFINITY;
    }
    if got == want {
        return 0.0;
    }
    let larger = |largest, error| if error > largest { error } else { largest };
    errors(got, want, scale).into_iter().fold(0.0, larger)
}

/// Of the finite values.
pub(crate) fn rms(values: &[f64]) -> f64 {
    let finite = values.iter().filter(|value| value.is_finite());
    let (count, squares) =
        finite.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value * value));
    f64::sqrt(squares / f64::max(count, 1.0))
}

fn errors(got: &Array, want: &Array, scale: Scale) -> Vec<f64> {
    let mut errors = got.to_vec();
    let wanted = want.to_vec();
    errors.iter_mut().zip(&wanted).for_each(|(got, &want)| *got = distance(*got, want));
    // Beyond 2⁵³, neighbouring integers are the same `f64`.
    for (index, error) in errors.iter_mut().enumerate() {
        let Some((got, want)) = got.wide_integer(index).zip(want.wide_integer(index)) else {
            break;
        };
        *error = got.abs_diff(want) as f64;
    }
    let whole_rms = rms(&wanted);
    let width = want.shape().last().map_or(1, |&width| width.max(1));
    for (errors, row) in errors.chunks_mut(width).zip(wanted.chunks(width)) {
        let rms = match scale {
            Scale::Whole => whole_rms,
            Scale::Logarithm => whole_rms.max(1.0),
            Scale::Gradient { of_zeros } if whole_rms == 0.0 => of_zeros,
            Scale::Row | Scale::Gradient { .. } => rms(row).max(whole_rms),
        };
        for (error, want) in errors.iter_mut().zip(row) {
            if *error > 0.0 && error.is_finite() {
                *error /= want.abs() + rms;
            }
        }
    }
    errors
}

fn distance(got: f64, want: f64) -> f64 {
    if got == want || (got.is_nan() && want.is_nan()) {
        0.0
    } else if got.is_finite() && want.is_finite() {
        (got - want).abs()
    } else {
        f64::INFINITY
    }
}

/// An element, in as few digits as tell it from its neighbours.
fn element_text(array: &Array, index: usize) -> String {
    match array.wide_integer(index) {
        Some(integer) => integer.to_string(),
        None if array.dtype().is_float() => format!("{:?}", array.value(index) as f32),
        None => array.value(index).to_string(),
    }
}

/// How an output compared with what was expected.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Verdict {
    /// The [`relative_error`]. For attention and gradients, a row whose own RMS is larger than the
    /// whole output's is measured against its own. For a loss, the RMS counts as at least 1.
    pub error: f64,
    /// The error allowed.
    pub tolerance: f64,
    /// Why it failed, or `None` if it passed.
    pub reason: Option<String>,
}

impl Verdict {
    pub(crate) fn new(
        name: &str,
        got: &Array,
        want: &Array,
        scale: Scale,
        tolerance: Option<f64>,
    ) -> Self {
        let error = largest_error(got, want, scale);
        let tolerance = tolerance.unwrap_or(default_tolerance(got.dtype()));
        let reason = (error > tolerance).then(|| {
            if got.shape() != want.shape() {
                return format!("{name}: expected shape {:?}, got {:?}", want.shape(), got.shape());
            }
            let at = errors(got, want, scale).iter().position(|&each| each == error).unwrap_or(0);
            let want = element_text(want, at);
            let got = element_text(got, at);
            format!("{name}: element {at}: expected {want}, got {got}")
        });
        Self { error, tolerance, reason }
    }

    /// Whether the output was as expected.
    pub fn passed(&self) -> bool {
        self.reason.is_none()
    }

    /// A failure comes before any pass, since each output may have its own tolerance.
    pub(crate) fn worst(verdicts: impl IntoIterator<Item = Self>) -> Option<Self> {
        let by_error = |a: &Self, b: &Self| a.error.total_cmp(&b.error);
        verdicts.into_iter().max_by(|a, b| b.passed().cmp(&a.passed()).then(by_error(a, b)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(got: &[f64], want: &[f64]) -> f64 {
        let array = |values: &[f64]| {
            Array::from_values(DType::F32, &[values.len()], values.to_vec()).unwrap()
        };
        relative_error(&array(got), &array(want))
    }

    #[test]
    fn the_error_is_relative_to_the_element_plus_the_rms() {
        assert_eq!(error(&[2.0, -1.0], &[2.0, -2.0]), 0.25);
        assert_eq!(error(&[0.0], &[0.0]), 0.0);
        assert_eq!(error(&[], &[]), 0.0);
    }

    #[test]
    fn by_row_a_large_row_has_its_own_rms_and_a_small_one_the_whole_s() {
        let column = |values: [f64; 4]| Array::from_values(DType::F32, &[4, 1], values).unwrap();
        let want = column([4.0, 0.0, 0.0, 0.0]);
        let errors = |got| [Scale::Whole, Scale::Row].map(|by| largest_error(&got, &want, by));
        assert_eq!(errors(column([7.0, 0.0, 0.0, 0.0])), [0.5, 0.375]);
        assert_eq!(errors(column([4.0, 1.0, 0.0, 0.0])), [0.5, 0.5]);
    }

    #[test]
    fn a_matching_nan_or_infinity_hides_no_other_error() {
        assert_eq!(error(&[f64::NAN, f64::INFINITY, 3.0], &[f64::NAN, f64::INFINITY, 2.0]), 0.25);
    }

    #[test]
    fn integers_that_round_to_one_float_still_differ() {
        let cpu = tensorhal::open("cpu").unwrap();
        let array = |value: i64| Array::download(&cpu.tensor(&[1], &[value]).unwrap()).unwrap();
        let got = array(1 << 60);
        let want = array((1 << 60) + 1);
        assert!(Verdict::new("y", &want, &want, Scale::Whole, None).passed());
        let reason = Verdict::new("y", &got, &want, Scale::Whole, None).reason.unwrap();
        assert_eq!(reason, "y: element 0: expected 1152921504606846977, got 1152921504606846976");
    }

    #[test]
    fn a_wrong_shape_or_a_one_sided_special_value_is_infinitely_wrong() {
        let nan = f64::NAN;
        let infinity = f64::INFINITY;
        for (got, want) in
            [(nan, 1.0), (1.0, nan), (infinity, 1.0), (-infinity, infinity), (1.0, 0.0)]
        {
            assert_eq!(error(&[got], &[want]), infinity, "{got} for {want}");
        }
        assert_eq!(error(&[1.0], &[1.0, 1.0]), infinity);
    }
}
