//! One pass of a model, as the model sees it.

use tensorhal_hal::{Causal, Result};

use super::cache::{PagedCache, halves};
use super::inputs::{Inputs, PassShape};
use super::rotary::Angles;
use crate::operations::setters;
use crate::{Context, Tensor, check};

/// The `T` new tokens of a pass, with the cache of their sequences.
///
/// They are either a run of one prompt's tokens, or one token from each of several sequences. A
/// model treats both alike.
#[derive(Debug)]
pub struct Step<'a> {
    pub(super) inputs: &'a Inputs,
    pub(super) cache: &'a PagedCache,
    pub(super) angles: Vec<Angles>,
}

impl Step<'_> {
    /// The tokens, as `i32` `[T]`.
    pub fn tokens(&self) -> &Tensor {
        &self.inputs.tokens.tensor
    }

    /// The position of each token in its sequence, as `i32` `[T]`.
    pub fn positions(&self) -> &Tensor {
        &self.inputs.positions.tensor
    }

    /// A view of the rows of `x [T, …]` that end a sequence. Only those need logits.
    pub fn last_of_each(&self, x: &Tensor) -> Result<Tensor> {
        x.slice(0, self.inputs.shape.queries - 1..)
    }

    /// Puts `k` and `v [T, G, D]` in the cache of `layer`, and attends causally from `q [T, H, D]`,
    /// each token within its own sequence.
    pub fn attention<'a>(
        &'a self,
        context: &'a Context,
        layer: usize,
        qkv: [&'a Tensor; 3],
    ) -> StepAttentionCall<'a> {
        let rotary = None;
        let scale = None;
        let window = None;
        let soft_cap = None;
        StepAttentionCall { step: self, context, layer, qkv, rotary, scale, window, soft_cap }
    }
}

/// A call of [`Step::attention`].
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `run`"]
pub struct StepAttentionCall<'a> {
    step: &'a Step<'a>,
    context: &'a Context,
    layer: usize,
    qkv: [&'a Tensor; 3],
    rotary: Option<usize>,
    scale: Option<f64>,
    window: Option<usize>,
    soft_cap: Option<f64>,
}

impl StepAttentionCall<'_> {
    setters! {
        /// First rotates `q` and `k` by the embedding with this index in the model's
        /// [`rotaries`](super::DecoderShape::rotaries).
        rotary: impl Into<Option<usize>>;
        /// Multiplies the scores. The default is `1/√D`.
        scale: impl Into<Option<f64>>;
        /// Shows a query only this many keys, of which its own is the last.
        window: impl Into<Option<usize>>;
        /// Turns each scaled score `s` into `cap · tanh(s / cap)`.
        soft_cap: impl Into<Option<f64>>;
    }

    /// Computes `y [T, H · D]`, as an output projection reads it.
    pub fn run(self) -> Result<Tensor> {
        let Self { step, context, qkv: [q, k, v], scale, window, soft_cap, .. } = self;
        context.operation("Step::attention", || {
            let PassShape { sequences, queries, .. } = step.inputs.shape;
            let [_, heads, head_size] = check::sizes("q", q, "[T, H, D]")?;
            check::shape("q", q, &[sequences * queries, heads, head_size])?;
            let cache = numbered("layer", &step.cache.layers, self.layer)?;
            let q = self.store(cache)?;
            let [keys, values] = halves(cache)?;
            // From `[count · length, heads, D]` to `[count, heads, length, D]`.
            let in_runs = |x: &Tensor, length: usize| {
                x.reshape(&[x.shape()[0] / length, length, x.shape()[1], x.shape()[2]])?
                    .transpose(1, 2)
            };
            let q = in_runs(&q, queries)?;
            let y = if let Some([table, lengths]) = &step.inputs.page_inputs {
                let [k, v] = [keys, values].map(|all| in_runs(&all, step.cache.page_size));
                let k = k?;
                let v = v?;
                let call = context.paged_attention([&q, &k, &v], &table.tensor, &lengths.tensor);
                call.scale(scale).window(window).soft_cap(soft_cap).run()?.transpose(1, 2)?
            } else {
                // Only the cache has the rotated keys.
                let rotated = self.rotary.map(|_| context.gather(&keys, 0, self.slots()));
                let k = in_runs(rotated.transpose()?.as_ref().unwrap_or(k), queries)?;
                let v = in_runs(v, queries)?;
                // A window that hides nothing would only rule out a device's fastest kernel.
                let window = window.filter(|&window| window < queries);
                let call = context.attention(&q, &k, &v).causal(Causal::BottomRight);
                call.scale(scale).window(window).soft_cap(soft_cap).run_merging_heads()?
            };
            y.reshape(&[sequences * queries, heads * head_size])
        })
    }

    fn slots(&self) -> &Tensor {
        &self.step.inputs.slots.tensor
    }

    /// Writes the keys and values, and gives the queries to match.
    fn store(&self, cache: &Tensor) -> Result<Tensor> {
        let Self { step, context, qkv: qkv @ [q, k, v], .. } = *self;
        let Some(rotary) = self.rotary else {
            for (all, new) in halves(cache)?.iter().zip([k, v]) {
                context.scatter(all, 0, self.slots(), new)?;
            }
            return Ok(q.clone());
        };
        let Angles { cos, sin, is_interleaved } = numbered("rotary", &step.angles, rotary)?;
        let call = context.rope_and_cache(qkv, cos, sin, cache, self.slots());
        call.interleaved(*is_interleaved).run()
    }
}

fn numbered<'a, T>(name: &str, all: &'a [T], number: usize) -> Result<&'a T> {
    let expected = || format!("one of the {} in the model's shape", all.len());
    all.get(number).ok_or_else(|| check::wrong_option(name, expected(), number))
}
