//! Layer and RMS normalisation, alone or after an addition.
//!
//! The vendor's kernels keep their sums in `f32`. Some of those for RMS round the normalised value
//! before a 16-bit weight multiplies it, so here all of them do.

use std::iter::zip;

use super::argument::Output;
use super::kernel;
use crate::failure::{BAD_ARGUMENT, Failure, Result, TILING_FAILED, require};
use crate::task::Task;
use crate::tensor::{DType, Tensor};

/// What all four operators compute, once they have their input.
struct Norm {
    /// The trailing dimensions, over which it normalises.
    line: Vec<usize>,
    is_centred: bool,
    epsilon: f64,
    gamma: Option<Tensor>,
    beta: Option<Tensor>,
    y: Output,
    mean: Option<Output>,
    rstd: Option<Output>,
}

impl Norm {
    fn rms(gamma: Tensor, epsilon: f64, y: Output, rstd: Output) -> Self {
        let line = gamma.dims().to_vec();
        let gamma = Some(gamma);
        let rstd = Some(rstd);
        Self { line, is_centred: false, epsilon, gamma, beta: None, y, mean: None, rstd }
    }

    fn weights(&self) -> impl Iterator<Item = &Tensor> {
        self.gamma.iter().chain(&self.beta)
    }

    fn statistics(&self) -> impl Iterator<Item = &Output> {
        self.mean.iter().chain(&self.rstd)
    }

    fn check_dtypes(&self, x: &Tensor, statistics: DType) -> Result {
        x.expect_dtype(DType::FLOATS)?;
        self.y.expect_dtype(&[x.dtype])?;
        self.weights().try_for_each(|weight| weight.expect_dtype(&[x.dtype, DType::F32]))?;
        if let (Some(gamma), Some(beta)) = (&self.gamma, &self.beta) {
            beta.expect_dtype(&[gamma.dtype])?;
        }
        self.statistics().try_for_each(|statistic| statistic.expect_dtype(&[statistics]))
    }

    fn check_shapes(&self, x: &Tensor) -> Result {
        let dims = x.dims();
        let line = &self.line;
        let is_suffix = !line.is_empty() && dims.ends_with(line);
        require!(is_suffix, BAD_ARGUMENT, "{dims:?} cannot be normalised over {line:?}");
        self.y.expect_dims(dims)?;
        self.weights().try_for_each(|weight| weight.expect_dims(line))?;
        let mut reduced = dims.to_vec();
        reduced[dims.len() - line.len()..].fill(1);
        self.statistics().try_for_each(|statistic| statistic.expect_dims(&reduced))
    }

    fn run(&self, mut values: Vec<f64>) -> Result {
        let dtype = self.y.dtype;
        let length = self.line.iter().product::<usize>();
        if length == 0 {
            // The statistics of no elements are not documented, so they stay unwritten.
            return Ok(());
        }
        let rounds_early = !self.is_centred && self.weights().all(|weight| weight.dtype == dtype);
        let step = |value| if rounds_early { dtype.intermediate(value) } else { value };
        let read = |weight: &Option<Tensor>, absent| {
            weight.as_ref().map_or_else(|| Ok(vec![absent; length]), Tensor::reals)
        };
        let gamma = read(&self.gamma, 1.0)?;
        let beta = read(&self.beta, -0.0)?;
        let mut means = Vec::new();
        let mut rstds = Vec::new();
        for line in values.chunks_mut(length) {
            let total = if self.is_centred { line.iter().sum() } else { 0.0 };
            let mean = total / length as f64;
            line.iter_mut().for_each(|x| *x -= mean);
            let variance = line.iter().map(|x| x * x).sum::<f64>() / length as f64;
            let rstd = (variance + f64::from(self.epsilon as f32)).sqrt().recip();
            for (x, (gamma, beta)) in zip(line, zip(&gamma, &beta)) {
                *x = step(*x * rstd) * gamma + beta;
            }
            means.push(mean);
            rstds.push(rstd);
        }
        for (statistic, values) in [(&self.mean, means), (&self.rstd, rstds)] {
            statistic.as_ref().map_or(Ok(()), |statistic| statistic.write_reals(values))?;
        }
        self.y.write_reals(values)
    }
}

/// Some of these operators check shapes only when they plan their tiles.
fn in_tiling(failure: Failure) -> Failure {
    failure.with_code(TILING_FAILED)
}

/// Adds `term`, rounding to its type: the norm that follows sees no more than the stored sum.
fn add(values: Vec<f64>, term: &Tensor) -> Result<Vec<f64>> {
    Ok(zip(values, term.reals()?).map(|(a, b)| term.dtype.round(a + b)).collect())
}

pub(super) fn layer_norm(
    x: Tensor,
    shape: &[i64],
    [gamma, beta]: [Option<Tensor>; 2],
    epsilon: f64,
    y: Output,
    [mean, rstd]: [Option<Output>; 2],
) -> Result<Task> {
    let line = shape.iter().map(|&dim| dim as usize).collect();
    let norm = Norm { line, is_centred: true, epsilon, gamma, beta, y, mean, rstd };
    norm.check_dtypes(&x, x.dtype)?;
    norm.check_shapes(&x)?;
    kernel(move || norm.run(x.reals()?))
}

pub(super) fn rms_norm(
    x: Tensor,
    gamma: Tensor,
    epsilon: f64,
    y: Output,
    rstd: Output,
) -> Result<Task> {
    let norm = Norm::rms(gamma, epsilon, y, rstd);
    norm.check_dtypes(&x, DType::F32)?;
    norm.check_shapes(&x).map_err(in_tiling)?;
    kernel(move || norm.run(x.reals()?))
}

pub(super) fn add_rms_norm(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    epsilon: f64,
    y: Output,
    rstd: Output,
    sum: Output,
) -> Result<Task> {
    x1.expect_elements()?;
    x2.expect_like(&x1)?;
    sum.expect_like(&x1)?;
    gamma.expect_dtype(&[x1.dtype])?;
    let norm = Norm::rms(gamma, epsilon, y, rstd);
    norm.check_dtypes(&x1, DType::F32)?;
    norm.check_shapes(&x1)?;
    kernel(move || {
        let values = add(x1.reals()?, &x2)?;
        sum.write_reals(values.iter().copied())?;
        norm.run(values)
    })
}

pub(super) struct AddLayerNorm {
    pub(super) x1: Tensor,
    pub(super) x2: Tensor,
    pub(super) gamma: Tensor,
    pub(super) beta: Tensor,
    pub(super) bias: Option<Tensor>,
    pub(super) epsilon: f64,
    pub(super) writes_sum: bool,
    pub(super) y: Output,
    pub(super) mean: Output,
    pub(super) rstd: Output,
    pub(super) sum: Output,
}

impl AddLayerNorm {
    pub(super) fn plan(self) -> Result<Task> {
        let Self { x1, x2, gamma, beta, bias, epsilon, writes_sum, y, mean, rstd, sum } = self;
        // The kernel's attribute is an `f32`.
        require!(epsilon as f32 == 1e-5, BAD_ARGUMENT, "epsilon is {epsilon}, not 1e-5");
        let norm = Norm {
            line: gamma.dims().to_vec(),
            is_centred: true,
            epsilon,
            gamma: Some(gamma),
            beta: Some(beta),
            y,
            mean: Some(mean),
            rstd: Some(rstd),
        };
        x2.expect_unconverted(x1.dtype)?;
        norm.check_dtypes(&x1, DType::F32)?;
        bias.iter().chain([&*sum]).try_for_each(|term| term.expect_dtype(&[x1.dtype]))?;
        let shaped_like_x = bias.iter().filter(|bias| bias.dims() != norm.line).chain([&x2, &*sum]);
        for term in shaped_like_x {
            term.expect_dims(x1.dims()).map_err(in_tiling)?;
        }
        x1.expect_elements().and(norm.check_shapes(&x1)).map_err(in_tiling)?;
        let bias = bias.map(|bias| bias.broadcast(x1.dims())).transpose()?;
        kernel(move || {
            let values = [&x2].into_iter().chain(&bias).try_fold(x1.reals()?, add)?;
            if writes_sum {
                sum.write_reals(values.iter().copied())?;
            }
            norm.run(values)
        })
    }
}
