//! The cross-entropy of logits.

use tensorhal_hal::slots::cross_entropy::{LABELS, LOGITS};
use tensorhal_hal::{DType, Fusion, Op, Reduction, Result};

use crate::execute::Call;
use crate::gradient::step::Backward;
use crate::{Context, Tensor, check};

impl Context {
    /// `-log(softmax(logits)[label])` for each row of `logits [T, V]`, as `f32 [T]`.
    ///
    /// The integer `labels [T]` lie in `0..V`; [gather](Self::gather) the rows that count first.
    /// After an output layer, [`linear_cross_entropy`](Self::linear_cross_entropy) takes far less
    /// memory.
    ///
    /// ```
    /// # let cpu = tensorhal::open("cpu")?;
    /// let logits = cpu.tensor(&[1, 2], &[5.0f32, f32::NEG_INFINITY])?;
    /// assert_eq!(cpu.cross_entropy(&logits, &cpu.tensor(&[1], &[0])?)?.to_vec::<f32>()?, [0.0]);
    /// # Ok::<(), tensorhal::Error>(())
    /// ```
    pub fn cross_entropy(&self, logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
        self.operation("cross_entropy", || {
            check::float("logits", logits.dtype())?;
            let [tokens, _] = check::sizes("logits", logits, "[T, V]")?;
            check::index("labels", labels.dtype())?;
            check::shape("labels", labels, &[tokens])?;
            let losses = self.output(DType::F32, &[tokens])?;
            self.cross_entropy_into(&[&losses], &self.widen(logits)?, labels)?;
            Ok(losses)
        })
    }

    /// Writes the `losses`, and gives the gradient of each by its own row of `logits`.
    pub(super) fn cross_entropy_gradient(
        &self,
        losses: &Tensor,
        logits: &Tensor,
        labels: &Tensor,
    ) -> Result<Tensor> {
        let gradient = self.output_like(logits)?;
        self.cross_entropy_into(&[losses, &gradient], logits, labels)?;
        Ok(gradient)
    }

    pub(super) fn cross_entropy_into(
        &self,
        outputs: &[&Tensor],
        logits: &Tensor,
        labels: &Tensor,
    ) -> Result<()> {
        let inputs = [Some(logits), Some(labels)];
        self.dispatch_fused(
            Fusion::CrossEntropy,
            Call::new(Op::CrossEntropy, &inputs, outputs),
            || {
                let labels = labels.unsqueeze(1)?;
                let mut values = self.sub(logits, &self.reduce(Reduction::Max, logits, 1)?)?;
                let chosen = self.gather_elements(&values, 1, &labels)?;
                values = self.exp(&values)?;
                let sum = self.reduce(Reduction::Sum, &values, 1)?;
                self.assign(outputs[0], &self.sub(&self.log(&sum)?, &chosen)?.squeeze(1)?)?;
                let Some(gradient) = outputs.get(1) else { return Ok(()) };
                self.assign(gradient, &self.div(&values, &sum)?)?;
                let (span, offsets) = self.locate_elements(gradient, 1, &labels)?;
                let offsets = offsets.squeeze(1)?;
                self.scatter(
                    &span,
                    0,
                    &offsets,
                    &self.add_scalar(&self.gather(&span, 0, &offsets)?, -1.0)?,
                )
            },
        )
    }
}

pub(crate) fn backward(step: &Backward<'_>) -> Result<()> {
    let context = step.context;
    let dy = step.dy();
    let unused = context.output_like(dy)?;
    let gradient =
        context.cross_entropy_gradient(&unused, step.input(LOGITS), step.input(LABELS))?;
    step.accumulate(LOGITS, || context.mul(&gradient, &dy.unsqueeze(1)?))
}
