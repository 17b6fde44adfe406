//! Whisper's encoder, from the weights of a transformers checkpoint.

use safetensors::{Dtype, SafeTensors};
use tensorhal::layers::{LayerNorm, Linear, MultiheadAttention};
use tensorhal::{Activation, Context, DType, Tensor};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const EPS: f64 = 1e-5;

pub(crate) struct Encoder {
    /// The weight and bias of each. The second halves the number of frames.
    convolutions: [(Tensor, Tensor); 2],
    positions: Tensor,
    layers: Vec<Layer>,
    final_norm: LayerNorm,
}

struct Layer {
    attention_norm: LayerNorm,
    attention: MultiheadAttention,
    mlp_norm: LayerNorm,
    up: Linear,
    down: Linear,
}

impl Encoder {
    /// `config` is the checkpoint's `config.json`.
    pub(crate) fn load(
        context: &Context,
        config: &serde_json::Value,
        file: &SafeTensors,
    ) -> Result<Self> {
        let setting = |name: &str| config[name].as_u64().ok_or(format!("config.json lacks {name}"));
        let layers = setting("encoder_layers")?;
        let heads = setting("encoder_attention_heads")?;
        let load = |name: &str| upload(context, file, &format!("model.encoder.{name}"));
        let parameters = |name: &str| -> Result<_> {
            Ok((load(&format!("{name}.weight"))?, load(&format!("{name}.bias"))?))
        };
        let norm = |name: &str| -> Result<_> {
            let (gamma, beta) = parameters(name)?;
            Ok(LayerNorm::from_tensors(context, &gamma, Some(&beta), EPS)?)
        };
        let layer = |number| -> Result<_> {
            let linear = |name: &str| -> Result<_> {
                let (weight, bias) = parameters(&format!("layers.{number}.{name}"))?;
                Ok(Linear::from_tensors(context, &weight, Some(&bias))?)
            };
            // Keys have no bias, since softmax would cancel it.
            let keys = load(&format!("layers.{number}.self_attn.k_proj.weight"))?;
            let projections = [
                linear("self_attn.q_proj")?,
                Linear::from_tensors(context, &keys, None)?,
                linear("self_attn.v_proj")?,
                linear("self_attn.out_proj")?,
            ];
            let attention = MultiheadAttention::builder(keys.shape()[1], heads as usize);
            Ok(Layer {
                attention_norm: norm(&format!("layers.{number}.self_attn_layer_norm"))?,
                attention: attention.build_from(context, projections)?,
                mlp_norm: norm(&format!("layers.{number}.final_layer_norm"))?,
                up: linear("fc1")?,
                down: linear("fc2")?,
            })
        };
        Ok(Self {
            convolutions: [parameters("conv1")?, parameters("conv2")?],
            positions: load("embed_positions.weight")?,
            layers: (0..layers).map(layer).collect::<Result<_>>()?,
            final_norm: norm("layer_norm")?,
        })
    }

    /// From log-mel `features [batch, bins, frames]` to `[batch, frames / 2, width]`.
    pub(crate) fn forward(&self, context: &Context, features: &Tensor) -> Result<Tensor> {
        let mut x = context.cast(features, self.positions.dtype())?;
        for (stride, (weight, bias)) in (1..).zip(&self.convolutions) {
            let context = context.scope(format_args!("conv{stride}"));
            let sums = context.conv1d(&x, weight).bias(bias).stride([stride]).padding([1]).run()?;
            x = context.activation(&sums, Activation::Gelu)?;
        }
        x = context.add(&x.transpose(1, 2)?, &self.positions)?;
        for (number, layer) in self.layers.iter().enumerate() {
            x = layer.forward(&context.scope(format_args!("layers.{number}")), &x)?;
        }
        Ok(self.final_norm.forward(context, &x)?)
    }
}

impl Layer {
    fn forward(&self, context: &Context, x: &Tensor) -> tensorhal::Result<Tensor> {
        let normed = self.attention_norm.forward(context, x)?;
        let attended =
            self.attention.forward(&context.scope("attention"), &normed, &normed, &normed)?;
        let (normed, x) = self.mlp_norm.call(context, &attended).residual(x).run_with_sum()?;
        let mlp = &context.scope("mlp");
        let hidden = self.up.call(mlp, &normed).activation(Activation::Gelu).run()?;
        context.add(&x, &self.down.forward(mlp, &hidden)?)
    }
}

pub(crate) fn upload(context: &Context, file: &SafeTensors, name: &str) -> Result<Tensor> {
    let stored = file.tensor(name)?;
    let dtype = [(Dtype::F32, DType::F32), (Dtype::F16, DType::F16), (Dtype::BF16, DType::BF16)]
        .into_iter()
        .find_map(|(theirs, ours)| (theirs == stored.dtype()).then_some(ours))
        .ok_or_else(|| format!("{name}: expected a float type, got {}", stored.dtype()))?;
    Ok(context.tensor_from_bytes(stored.shape(), dtype, stored.data())?)
}
