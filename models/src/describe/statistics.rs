//! The statistics of one tensor, in linear time.

use std::fmt;

use tensorhal::{DType, Quantization, Tensor};

use crate::Result;

const DEFAULT_DECIMALS: usize = 6;
/// Values are summed this many at a time, so that rounding stays small however many there are.
const SUM_CHUNK: usize = 4096;

/// What a tensor's values look like.
///
/// NaNs and infinities are counted, and every other figure covers only the finite values, so that
/// one bad value does not hide the rest. A figure is NaN if there are too few values for it.
///
/// It prints as a `key: value` line each, to six decimals unless a precision is given. The
/// alternate form, `{:#}`, adds the norms.
///
/// ```
/// let tensor = tensorhal::open("cpu")?.tensor(&[4], &[1.0f32, 2.0, 3.0, 4.0])?;
/// let statistics = tensorhal_models::Statistics::of(&tensor)?;
/// assert_eq!(statistics.quartiles, [1.75, 2.5, 3.25]);
/// assert!(format!("{statistics:.2}").contains("std: 1.29\n"));
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Statistics {
    /// The tensor's shape.
    pub shape: Vec<usize>,
    /// Its quantisation scheme, if it has one. The figures are then of the dequantised values.
    pub quantization: Option<Quantization>,
    /// The mean.
    pub mean: f64,
    /// The sample standard deviation, which divides by one less than the count.
    pub std: f64,
    /// The least value.
    pub min: f64,
    /// The greatest value.
    pub max: f64,
    /// The 25th, 50th and 75th percentiles, interpolated linearly between neighbours.
    pub quartiles: [f64; 3],
    /// The sum of the magnitudes.
    pub l1_norm: f64,
    /// The root of the sum of the squares.
    pub l2_norm: f64,
    /// The greatest magnitude.
    pub infinity_norm: f64,
    /// How many values are NaN.
    pub nan_count: usize,
    /// How many values are infinite.
    pub infinity_count: usize,
}

impl Statistics {
    /// The statistics of a tensor of any type, device and format. It is downloaded, and summed in
    /// `f64`.
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let shape = tensor.shape();
        let figures = match tensor.dtype() {
            DType::I32 => Self::of_values(shape, tensor.to_vec::<i32>()?),
            DType::I64 => {
                let values = tensor.to_vec::<i64>()?.into_iter().map(|value| value as f64);
                Self::of_values(shape, values.collect())
            }
            _ => Self::of_values(shape, tensor.to_f32_vec()?),
        };
        Ok(Self { quantization: tensor.quantization(), ..figures })
    }

    /// The tensor's size in bytes, if it is quantised.
    pub fn quantized_bytes(&self) -> Option<usize> {
        Some(self.quantization?.bytes_for(self.shape.iter().product()))
    }

    pub(super) fn of_values<T: Copy + Into<f64>>(shape: &[usize], mut values: Vec<T>) -> Self {
        let all = values.len();
        let nan_count = values.iter().filter(|&&value| value.into().is_nan()).count();
        values.retain(|&value| value.into().is_finite());
        let (min, max) = values.iter().fold((f64::NAN, f64::NAN), |(min, max), &value| {
            (min.min(value.into()), max.max(value.into()))
        });
        let infinity_norm = min.abs().max(max.abs()).max(0.0);

        // Scaling by a power of two is exact, and keeps the squares of large `f64` values finite.
        let unit = infinity_norm.max(f64::MIN_POSITIVE).log2().floor().min(1023.0).exp2();
        let sum = |term: &dyn Fn(f64) -> f64| -> f64 {
            let of_run =
                |run: &[T]| run.iter().fold(0.0, |sum, &value| sum + term(value.into() / unit));
            values.chunks(SUM_CHUNK).map(of_run).fold(0.0, |sum, run| sum + run)
        };
        let count = values.len() as f64;
        let mean = sum(&|value| value) / count;
        let variance = sum(&|value| (value - mean).powi(2)) / (count - 1.0).max(0.0);
        Self {
            shape: shape.to_vec(),
            quantization: None,
            mean: mean * unit,
            std: variance.sqrt() * unit,
            min,
            max,
            l1_norm: sum(&f64::abs) * unit,
            l2_norm: sum(&|value| value * value).sqrt() * unit,
            infinity_norm,
            nan_count,
            infinity_count: all - nan_count - values.len(),
            quartiles: [0.25, 0.5, 0.75].map(|share| quantile(&mut values, share)),
        }
    }

    /// The figures that are always printed, under their printed names.
    pub fn named_figures(&self) -> impl Iterator<Item = (&'static str, f64)> + use<> {
        let [lower, median, upper] = self.quartiles;
        let figures = [
            ("mean", self.mean),
            ("std", self.std),
            ("min", self.min),
            ("max", self.max),
            ("percentile_25", lower),
            ("percentile_50", median),
            ("percentile_75", upper),
        ];
        figures.into_iter()
    }

    /// The norms, under their printed names.
    pub fn named_norms(&self) -> impl Iterator<Item = (&'static str, f64)> + use<> {
        let Self { l1_norm, l2_norm, infinity_norm, .. } = *self;
        [("L1_norm", l1_norm), ("L2_norm", l2_norm), ("infinity_norm", infinity_norm)].into_iter()
    }
}

/// Uses selection rather than sorting, and so takes linear time. It reorders `values`.
fn quantile<T: Copy + Into<f64>>(values: &mut [T], share: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return f64::NAN };
    let place = share * last as f64;
    let (_, &mut below, rest) =
        values.select_nth_unstable_by(place as usize, |&a, &b| a.into().total_cmp(&b.into()));
    let above = rest.iter().map(|&value| value.into()).reduce(f64::min).unwrap_or(below.into());
    below.into() * (1.0 - place.fract()) + above * place.fract()
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = f.precision().unwrap_or(DEFAULT_DECIMALS);
        let has_norms = f.alternate();
        write!(f, "shape: {:?}", self.shape)?;
        if let Some((scheme, bytes)) = self.quantization.zip(self.quantized_bytes()) {
            write!(f, "\nquantization: {scheme}\nbytes: {bytes}")?;
        }
        let norms = self.named_norms().filter(|_| has_norms);
        for (name, value) in self.named_figures().chain(norms) {
            write!(f, "\n{name}: {value:.decimals$}")?;
        }
        let counts = [("nan_count", self.nan_count), ("infinity_count", self.infinity_count)];
        let mut counts = counts.into_iter().filter(|&(_, count)| count > 0);
        counts.try_for_each(|(name, count)| write!(f, "\n{name}: {count}"))
    }
}
