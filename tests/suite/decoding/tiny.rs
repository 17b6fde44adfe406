//! A model of one's own, for sessions to run.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tensorhal::layers::decoding::{Decoder, DecoderShape, Rotary, Step};
use tensorhal::{Context, DType, Result, Seed, Tensor};

pub(crate) const VOCABULARY: usize = 32;

/// Two layers, of which the first is rotated and the second has a window and a soft cap.
pub(crate) struct Tiny {
    pub(crate) embedding: Tensor,
    output: Tensor,
    qkv: [Tensor; 2],
    /// The passes that were not replays.
    pub(crate) calls: AtomicUsize,
}

impl Tiny {
    pub(crate) fn new(context: &Context, dtype: DType) -> Self {
        let random = |shape: [usize; 2], seed| {
            context.uniform(&shape, dtype, -0.6..0.6, Seed::new(seed)).unwrap()
        };
        Self {
            embedding: random([VOCABULARY, 16], 0),
            output: random([VOCABULARY, 16], 1),
            qkv: [2, 3].map(|seed| random([32, 16], seed)),
            calls: AtomicUsize::new(0),
        }
    }
}

impl Decoder for Tiny {
    fn shape(&self) -> DecoderShape {
        let mut shape = DecoderShape::new(2, 1, 8, self.embedding.dtype());
        shape.rotaries.push(Rotary::new([1.0, 0.3, 0.1, 0.03]));
        shape
    }

    fn logits(&self, context: &Context, step: &Step<'_>) -> Result<Tensor> {
        self.calls.fetch_add(1, Relaxed);
        let mut x = context.gather(&self.embedding, 0, step.tokens())?;
        for (layer, weight) in self.qkv.iter().enumerate() {
            let heads = context.linear(&x, weight).run()?.reshape(&[x.shape()[0], 4, 8])?;
            let [q, k, v] = [0..2, 2..3, 3..4].map(|own| heads.slice(1, own).unwrap());
            let call = step.attention(context, layer, [&q, &k, &v]);
            let call = if layer == 0 { call.rotary(0) } else { call.window(5).soft_cap(2.0) };
            x = context.add(&x, &call.run()?)?;
        }
        context.linear(&step.last_of_each(&x)?, &self.output).run()
    }
}
