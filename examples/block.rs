//! A pre-norm transformer block with weights from PyTorch, on any device, shared between threads.
//!
//! ```sh
//! python -c "import torch, safetensors.torch as st; st.save_model(torch.nn.TransformerEncoderLayer(
//!     64, 4, activation='gelu', batch_first=True, norm_first=True), 'block.safetensors')"
//! cargo run --release -p tensorhal --features cuda,npu --example block -- block.safetensors 4 cpu
//! ```

use std::error::Error;

use safetensors::{Dtype, SafeTensors};
use tensorhal::layers::{LayerNorm, Linear, MultiheadAttention};
use tensorhal::{Activation, Causal, Context, DType, Seed, Tensor};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

struct Block {
    attention_norm: LayerNorm,
    attention: MultiheadAttention,
    mlp_norm: LayerNorm,
    up: Linear,
    down: Linear,
}

impl Block {
    fn load(context: &Context, file: &SafeTensors, heads: usize) -> Result<Self> {
        let parameters = |prefix: &str| -> Result<(Tensor, Tensor)> {
            let load = |suffix| upload(context, file, &format!("{prefix}{suffix}"));
            Ok((load("weight")?, load("bias")?))
        };
        let linear = |prefix| -> Result<Linear> {
            let (weight, bias) = parameters(prefix)?;
            Ok(Linear::from_tensors(context, &weight, Some(&bias))?)
        };
        let norm = |prefix| -> Result<LayerNorm> {
            let (gamma, beta) = parameters(prefix)?;
            Ok(LayerNorm::from_tensors(context, &gamma, Some(&beta), 1e-5)?)
        };
        let in_proj = linear("self_attn.in_proj_")?;
        let out_proj = linear("self_attn.out_proj.")?;
        let attention = MultiheadAttention::builder(in_proj.weight().shape()[1], heads);
        Ok(Self {
            attention_norm: norm("norm1.")?,
            attention: attention.build_from_in_proj(context, in_proj, out_proj)?,
            mlp_norm: norm("norm2.")?,
            up: linear("linear1.")?,
            down: linear("linear2.")?,
        })
    }

    fn forward(&self, context: &Context, x: &Tensor) -> tensorhal::Result<Tensor> {
        let normed = self.attention_norm.forward(context, x)?;
        let call = self.attention.call(context, &normed, &normed, &normed);
        let attended = call.causal(Causal::BottomRight).run()?;
        let (normed, x) = self.mlp_norm.call(context, &attended).residual(x).run_with_sum()?;
        let hidden = self.up.call(context, &normed).activation(Activation::Gelu).run()?;
        context.add(&x, &self.down.forward(context, &hidden)?)
    }
}

fn upload(context: &Context, file: &SafeTensors, name: &str) -> Result<Tensor> {
    let stored = file.tensor(name)?;
    let dtype = match stored.dtype() {
        Dtype::F32 => DType::F32,
        Dtype::F16 => DType::F16,
        Dtype::BF16 => DType::BF16,
        other => return Err(format!("{name}: expected a float type, got {other}").into()),
    };
    Ok(context.tensor_from_bytes(stored.shape(), dtype, stored.data())?)
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [path, heads, device] = &arguments[..] else {
        return Err("usage: block WEIGHTS HEADS DEVICE".into());
    };
    let context = &tensorhal::open(device)?;
    let file = std::fs::read(path)?;
    let block = &Block::load(context, &SafeTensors::deserialize(&file)?, heads.parse()?)?;

    let gamma = block.mlp_norm.gamma();
    let request = |number| -> Result<()> {
        let shape = [1, 3, gamma.elements()];
        let x = context.uniform(&shape, gamma.dtype(), -1.0..1.0, Seed::new(number))?;
        println!("request {number}: {}", block.forward(context, &x)?.slice(-1, ..4)?);
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = [0, 1].map(|number| scope.spawn(move || request(number)));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a request panicked"))
    })
}
