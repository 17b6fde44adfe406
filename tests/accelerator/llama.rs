//! A tiny Llama, for counting what a token costs.

use tensorhal::layers::decoding::{
    Decoder, DecoderShape, Request, Rotary, Session, SessionOptions, Step,
};
use tensorhal::{Activation, Context, DType, Result, Tensor};

use super::random;

const WIDTH: usize = 32;

/// With four heads of 8 over two key heads. Its layers share their weights.
struct Llama {
    layers: usize,
    embedding: Tensor,
    gamma: Tensor,
    /// Serves as the fused QKV projection, and as the fused gate and up projection.
    wide: Tensor,
    square: Tensor,
}

impl Decoder for Llama {
    fn shape(&self) -> DecoderShape {
        let mut shape = DecoderShape::new(self.layers, 2, 8, self.gamma.dtype());
        shape.rotaries.push(Rotary::new([1.0, 0.1, 0.01, 0.001]));
        shape
    }

    fn logits(&self, on: &Context, step: &Step<'_>) -> Result<Tensor> {
        let mut sum = on.gather(&self.embedding, 0, step.tokens())?;
        let mut x = on.rms_norm(&sum, &self.gamma, 1e-5).run()?;
        for layer in 0..self.layers {
            let heads = on.linear(&x, &self.wide).run()?.reshape(&[x.shape()[0], 8, 8])?;
            let [q, k, v] = [0..4, 4..6, 6..8].map(|own| heads.slice(1, own));
            let mixed = step.attention(on, layer, [&q?, &k?, &v?]).rotary(0).run()?;
            let add_and_norm = |inner: &Tensor, sum: &Tensor| {
                let y = on.linear(inner, &self.square).run()?;
                on.rms_norm(&y, &self.gamma, 1e-5).residual(sum).run_with_sum()
            };
            (x, sum) = add_and_norm(&mixed, &sum)?;
            let both = on.linear(&x, &self.wide).run()?;
            let gate = both.slice(1, ..WIDTH)?;
            let up = both.slice(1, WIDTH..)?;
            (x, sum) = add_and_norm(&on.gated_activation(&gate, &up, Activation::Silu)?, &sum)?;
        }
        on.linear(&step.last_of_each(&x)?, &self.embedding).run()
    }
}

/// How a reply is decoded.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Decoding {
    pub(crate) dtype: DType,
    pub(crate) layers: usize,
    pub(crate) replays: bool,
    pub(crate) temperature: f64,
    /// The tokens of an earlier prompt, which the cache has grown to hold.
    pub(crate) earlier: usize,
}

impl Decoding {
    /// Greedy and replayed, with two layers.
    pub(crate) fn of(dtype: DType) -> Self {
        Self { dtype, layers: 2, replays: true, temperature: 0.0, earlier: 1 }
    }

    /// Gives `measure` the step that makes the fourth token.
    pub(crate) fn cost<T>(
        self,
        on: &Context,
        measure: impl FnOnce(&mut dyn FnMut() -> Result<u32>) -> T,
    ) -> T {
        let [embedding, gamma, wide, square] =
            [&[48, WIDTH][..], &[WIDTH], &[2 * WIDTH, WIDTH], &[WIDTH, WIDTH]]
                .map(|shape| random(on, self.dtype, shape));
        let model = Llama { layers: self.layers, embedding, gamma, wide, square };
        let mut options = SessionOptions::default();
        options.replays = self.replays;
        let mut session = Session::new(on, &model, &options).unwrap();
        session.add(Request::new(vec![1; self.earlier], 1)).unwrap();
        session.step().unwrap();
        let mut request = Request::new([2, 3], 9);
        request.sampling.temperature = self.temperature;
        session.add(request).unwrap();
        let mut step = || session.step()?.remove(0).token;
        (0..3).for_each(|_| _ = step().unwrap());
        measure(&mut step)
    }
}
