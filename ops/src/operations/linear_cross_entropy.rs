//! An output layer with its cross-entropy, a band of tokens at a time.

use std::ops::Range;

use tensorhal_hal::{DType, Format, Result};

use super::attention::check_soft_cap;
use super::setters;
use crate::gradient::step::{Backward, Reads, Rule};
use crate::operations::matmul::Transpose;
use crate::{Context, Tensor, check};

const NAME: &str = "linear_cross_entropy";
/// The most logits held at once, unless the smallest band has more.
const LOGITS_PER_BAND: usize = 16 << 20;
/// With fewer tokens, a product's time would go on reading the weight.
const MIN_BAND: usize = 128;

// The slots of its inputs on a tape.
const X: usize = 0;
const WEIGHT: usize = 1;
const LABELS: usize = 2;
const BIAS: usize = 3;
const NARROW: usize = 4;
const UP: usize = 5;

impl Context {
    /// The [cross-entropy](Self::cross_entropy) of the logits `x [T, K] · weight [V, K]ᵀ`, as
    /// `f32 [T]`. The logits are `f32`, and exist only a band at a time, in the backward pass too.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let x = cpu.tensor(&[1, 1], &[100.0f32])?;
    /// let weight = cpu.tensor(&[2, 1], &[0.0f32, 1.0])?;
    /// let losses = cpu.linear_cross_entropy(&x, &weight, &cpu.tensor(&[1], &[0])?).run()?;
    /// assert_eq!(losses.to_vec::<f32>()?, [100.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn linear_cross_entropy<'a>(
        &'a self,
        x: &'a Tensor,
        weight: &'a Tensor,
        labels: &'a Tensor,
    ) -> LinearCrossEntropyCall<'a> {
        let bias = None;
        let update = None;
        let soft_cap = None;
        LinearCrossEntropyCall { context: self, x, weight, labels, bias, update, soft_cap }
    }
}

/// A call of [`Context::linear_cross_entropy`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct LinearCrossEntropyCall<'a> {
    context: &'a Context,
    x: &'a Tensor,
    weight: &'a Tensor,
    labels: &'a Tensor,
    bias: Option<&'a Tensor>,
    update: Option<(&'a Tensor, &'a Tensor)>,
    soft_cap: Option<f64>,
}

impl<'a> LinearCrossEntropyCall<'a> {
    setters! {
        /// `[V]`, added to each row of logits.
        bias: impl Into<Option<&'a Tensor>>;
        /// Turns each logit `s` into `cap · tanh(s / cap)` last of all, as Gemma 2 does.
        soft_cap: impl Into<Option<f64>>;
    }

    /// Adds `narrow [T, R] · up [V, R]ᵀ`, both `f32`, to the logits, as a low-rank adapter does.
    /// For LoRA, `narrow` is `x · Aᵀ` times the adapter's scale, and `up` is `B`.
    pub fn low_rank_update(self, narrow: &'a Tensor, up: &'a Tensor) -> Self {
        Self { update: Some((narrow, up)), ..self }
    }

    /// Computes the losses.
    pub fn run(self) -> Result<Tensor> {
        let Self { context, weight, labels, bias, soft_cap, .. } = self;
        context.operation(NAME, || {
            self.validate()?;
            let to_nd = |tensor| context.to_format(tensor, Format::Nd);
            let x = to_nd(self.x)?;
            let (narrow, up) = self.update.unzip();
            let narrow = narrow.map(to_nd).transpose()?;
            let call = LinearCrossEntropyCall { x: &x, update: narrow.as_ref().zip(up), ..self };

            let losses = context.output(DType::F32, labels.shape())?;
            let inputs = [Some(&x), Some(weight), Some(labels), bias, narrow.as_ref(), up];
            let outputs = [&losses];
            let Some(pending) = context.begin_step(&inputs, &outputs)? else {
                call.compute(&losses)?;
                return Ok(losses.clone());
            };
            let rule = if [WEIGHT, BIAS, NARROW, UP].iter().any(|&slot| pending.wants(slot)) {
                call.compute(&losses)?;
                Rule::new(Reads::Inputs, move |step| backward(step, soft_cap))
            } else {
                // A token's `dx` is a fixed row times its `dy`, so the logits are needed only once.
                let dx = call.compute_with_dx(&losses)?;
                Rule::new(Reads::Nothing, move |step| {
                    step.accumulate(X, || step.context.mul(&dx, &step.dy().unsqueeze(1)?))
                })
            };
            pending.finish(NAME, rule)?;
            Ok(losses.clone())
        })
    }

    fn validate(self) -> Result<()> {
        let Self { x, weight, labels, .. } = self;
        check::float("x", x.dtype())?;
        let [tokens, depth] = check::sizes("x", x, "[T, K]")?;
        let [classes, _] = check::sizes("weight", weight, "[V, K]")?;
        check::parameter("weight", weight, x, &[classes, depth])?;
        check::index("labels", labels.dtype())?;
        check::shape("labels", labels, &[tokens])?;
        check::operand("bias", self.bias, x.dtype(), &[classes])?;
        if let Some((narrow, up)) = self.update {
            let [_, rank] = check::sizes("narrow", narrow, "[T, R]")?;
            check::operand("narrow", narrow, DType::F32, &[tokens, rank])?;
            check::operand("up", up, DType::F32, &[classes, rank])?;
        }
        check_soft_cap(self.soft_cap)
    }

    /// Bands of one height, as nearly as can be.
    fn bands(self) -> impl Iterator<Item = Range<usize>> {
        let tokens = self.x.shape()[0];
        let classes = self.weight.shape()[0];
        let most = (LOGITS_PER_BAND / classes.max(1)).max(MIN_BAND);
        let height = tokens.div_ceil(tokens.div_ceil(most).max(1)).max(1);
        (0..tokens).step_by(height).map(move |start| start..tokens.min(start + height))
    }

    fn logits(self, band: &Range<usize>) -> Result<Tensor> {
        let context = self.context;
        let product = context.output(DType::F32, &[band.len(), self.weight.shape()[0]])?;
        context.matmul_into(
            &product,
            &self.x.slice(0, band.clone())?,
            self.weight,
            Transpose::Yes,
        )?;
        let change = self
            .update
            .map(|(narrow, up)| context.linear(&narrow.slice(0, band.clone())?, up).run());
        let logits = context.add_wide(&product, &[self.bias, change.transpose()?.as_ref()])?;
        let Some(cap) = self.soft_cap else { return Ok(logits) };
        context.mul_scalar(&context.tanh(&context.mul_scalar(&logits, cap.recip())?)?, cap)
    }

    fn compute(self, losses: &Tensor) -> Result<()> {
        self.bands().try_for_each(|band| {
            let losses = losses.slice(0, band.clone())?;
            let labels = self.labels.slice(0, band.clone())?;
            self.context.cross_entropy_into(&[&losses], &self.logits(&band)?, &labels)
        })
    }

    fn compute_with_dx(self, losses: &Tensor) -> Result<Tensor> {
        let context = self.context;
        let dx = self.context.output(DType::F32, self.x.shape())?;
        for band in self.bands() {
            let own = context.gradient_matmul(
                &self.d_logits(&band, losses)?,
                self.weight,
                Transpose::No,
            )?;
            context.assign(&dx.slice(0, band)?, &own)?;
        }
        Ok(dx)
    }

    /// Writes a band of the `losses`, and gives their gradients by the logits before any cap.
    fn d_logits(self, band: &Range<usize>, losses: &Tensor) -> Result<Tensor> {
        let context = self.context;
        let logits = self.logits(band)?;
        let losses = losses.slice(0, band.clone())?;
        let labels = self.labels.slice(0, band.clone())?;
        let gradient = context.cross_entropy_gradient(&losses, &logits, &labels)?;
        let Some(cap) = self.soft_cap else { return Ok(gradient) };
        let lost = context.mul_scalar(&context.mul(&logits, &logits)?, -cap.powi(-2))?;
        context.mul(&gradient, &context.add_scalar(&lost, 1.0)?)
    }
}

fn backward(step: &Backward<'_>, soft_cap: Option<f64>) -> Result<()> {
    let context = step.context;
    let [x, weight, labels] = [X, WEIGHT, LABELS].map(|it| step.input(it));
    let bias = step.optional(BIAS);
    let update = step.optional(NARROW).zip(step.optional(UP));
    let call = LinearCrossEntropyCall { context, x, weight, labels, bias, update, soft_cap };
    let unused = context.output_like(step.dy())?;
    let room_for =
        |slot| step.wants(slot).then(|| context.output(DType::F32, step.input_shape(slot)));
    let dx = room_for(X).transpose()?;
    let d_narrow = room_for(NARROW).transpose()?;
    for band in call.bands() {
        let dy = step.dy().slice(0, band.clone())?.unsqueeze(1)?;
        let gradient = context.mul(&call.d_logits(&band, &unused)?, &dy)?;
        let through_product = |rows, d_rows: Option<&Tensor>, matrix| {
            step.accumulate(matrix, || {
                let rows = step.input(rows).slice(0, band.clone())?;
                context.gradient_matmul(&gradient.transpose(0, 1)?, &rows, Transpose::No)
            })?;
            let Some(d_rows) = d_rows else { return Ok(()) };
            let own = context.gradient_matmul(&gradient, step.input(matrix), Transpose::No)?;
            context.assign(&d_rows.slice(0, band.clone())?, &own)
        };
        through_product(X, dx.as_ref(), WEIGHT)?;
        through_product(NARROW, d_narrow.as_ref(), UP)?;
        step.accumulate(BIAS, || Ok(gradient))?;
    }
    dx.map_or(Ok(()), |dx| step.accumulate(X, || Ok(dx)))?;
    d_narrow.map_or(Ok(()), |d_narrow| step.accumulate(NARROW, || Ok(d_narrow)))
}
