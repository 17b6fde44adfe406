//! Attention's backward pass. It computes the weights again, so the forward pass keeps none.

use tensorhal_hal::slots::attention::{K, KEEP, KEY_LENGTHS, MASK, Q, SEED, V};
use tensorhal_hal::{DType, Fusion, Op, Real, Result};

use super::bands::Extent;
use super::decompose::{Band, Decomposition};
use super::{AttentionCall, Sizes};
use crate::Tensor;
use crate::execute::Call;
use crate::gradient::step::Backward;

pub(crate) fn backward(step: &Backward<'_>, op: Op) -> Result<()> {
    let Op::Attention { scale, causal, dropout: p, window, soft_cap, .. } = op else {
        unreachable!("the table gives this rule only attention")
    };
    let context = step.context;
    let scale = scale.get();
    let soft_cap = soft_cap.map(Real::get);
    let [q, k, v] = [Q, K, V].map(|slot| step.input(slot));
    let [mask, keep, key_lengths, seed] =
        [MASK, KEEP, KEY_LENGTHS, SEED].map(|it| step.optional(it));
    let call = AttentionCall {
        mask,
        keep,
        key_lengths,
        causal,
        window,
        soft_cap,
        ..context.attention(q, k, v)
    };
    let sizes = Sizes::of([q, k, v], None)?;

    let [dq, dk, dv] = [q, k, v].map(|x| context.output(DType::F32, x.shape()));
    let dq = dq?;
    let dk = dk?;
    let dv = dv?;
    let outputs = [&dq, &dk, &dv];
    let d_mask =
        step.wants(MASK).then(|| context.zeros(step.input_shape(MASK), DType::F32)).transpose()?;
    let decompose = || {
        if sizes.scores().contains(&0) {
            return outputs.iter().try_for_each(|gradient| context.fill(gradient, 0.0));
        }
        let decomposition =
            Decomposition::for_gradients(call, sizes, scale, seed.map(|seed| (p, seed)))?;
        decomposition.gradients(step.dy(), outputs, d_mask.as_ref())
    };
    if d_mask.is_some() {
        decompose()?;
    } else {
        let inputs = [Some(q), Some(k), Some(v), mask, keep, key_lengths, seed, Some(step.dy())];
        let op = Op::attention_gradient(scale, causal, p, window, soft_cap);
        context.dispatch_fused(
            Fusion::AttentionGradient,
            Call::new(op, &inputs, &outputs),
            decompose,
        )?;
    }
    let gradients = [(Q, dq), (K, dk), (V, dv)].into_iter().chain(d_mask.map(|it| (MASK, it)));
    gradients.into_iter().try_for_each(|(slot, gradient)| step.accumulate(slot, || Ok(gradient)))
}

impl Decomposition<'_> {
    /// `d_mask` holds zeros.
    fn gradients(
        &self,
        dy: &Tensor,
        [dq, dk, dv]: [&Tensor; 3],
        d_mask: Option<&Tensor>,
    ) -> Result<()> {
        let context = self.call.context;
        [dk, dv].iter().try_for_each(|sum| context.fill(sum, 0.0))?;
        let dk = dk.slice(2, self.bands.run())?;
        let dv = dv.slice(2, self.bands.run())?;
        for extent in self.bands.iter() {
            let Extent { queries, columns } = &extent;
            let of_columns = |x: &Tensor| x.slice(2, columns.clone());
            // A product over the rows of a group sums the heads that share a key head.
            let add_product = |sum: &Tensor, by_head: &Tensor, rows: &Tensor| {
                let by_key = self.grouped(by_head)?.transpose(2, 3)?;
                context.add_into(&of_columns(sum)?, &context.matmul(&by_key, rows)?)
            };
            let Band { q, capped, weights } = self.band_weights(&extent)?;
            let dy = self.grouped(&dy.slice(2, queries.clone())?)?;
            add_product(&dv, &self.dropped(&weights, &extent)?, &dy)?;

            let d_weights = self.dot(&dy, &of_columns(&self.v)?, weights.shape())?;
            let d_weights = self.dropped(&d_weights, &extent)?;
            let mut d_scores = context.softmax_gradient(&weights, &d_weights, -1)?;
            drop((weights, d_weights));
            if let Some(d_mask) = d_mask {
                let part = self.bands.part_of(d_mask, &extent)?;
                context.add_into(&part, &context.sum_to(d_scores.clone(), part.shape())?)?;
            }
            if let Some(tanh) = capped {
                let slope = context.sub(&context.constant(1.0)?, &context.mul(&tanh, &tanh)?)?;
                d_scores = context.mul(&d_scores, &slope)?;
            }
            add_product(&dk, &d_scores, &context.mul_scalar(&q, self.scale)?)?;
            let own = dq.slice(2, queries.clone())?;
            let mixed = context.matmul(&self.grouped(&d_scores)?, &of_columns(&self.k)?)?;
            context.assign(&own, &context.mul_scalar(&mixed, self.scale)?.reshape(own.shape())?)?;
        }
        Ok(())
    }
}
