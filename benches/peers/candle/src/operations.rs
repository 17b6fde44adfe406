//! Single operations and layers.

use candle_core::{DType, Device, Module, Tensor};
use candle_nn::attention::{AttnMask, flash_attn};
use candle_nn::{Linear, ops};

use crate::protocol::{Result, Work, Workload};
use crate::stateless;

pub(crate) fn prepare(workload: &Workload, dtype: DType, variant: &str) -> Result<Box<dyn Work>> {
    let path = workload.folder.join("inputs.safetensors");
    let file = candle_core::safetensors::load(path, &Device::Cpu)?;
    let load = |name: &str| file[name].to_dtype(dtype);
    let Workload { batch, heads, is_causal, .. } = *workload;
    let eps = workload.eps as f32;
    Ok(match workload.kind.as_str() {
        "linear" => {
            let x = load("x")?;
            let mut weight = load("w.weight")?.t()?;
            if variant == "transposed" {
                weight = weight.contiguous()?;
            }
            stateless(move || x.matmul(&weight))
        }
        "attention" if variant == "flash" => {
            let by_token = |name: &str| load(name)?.transpose(1, 2)?.contiguous();
            let q = by_token("q")?;
            let k = by_token("k")?;
            let v = by_token("v")?;
            let scale = (q.dim(3)? as f32).powf(-0.5);
            let mask = if is_causal { AttnMask::causal() } else { AttnMask::None };
            let attend =
                if dtype == DType::F16 { flash_attn::<half::f16> } else { flash_attn::<f32> };
            stateless(move || attend(&q, &k, &v, scale, mask.clone(), None, None))
        }
        "attention" => {
            let q = load("q")?;
            let k = load("k")?;
            let v = load("v")?;
            let mask = is_causal.then(|| causal_mask(q.dim(2)?, dtype)).transpose()?;
            stateless(move || attend(&q, &k, &v, mask.as_ref()))
        }
        "multi_head_attention" => {
            let projection = |name: &str| -> candle_core::Result<_> {
                let bias = load(&format!("{name}.bias"))?;
                Ok(Linear::new(load(&format!("{name}.weight"))?, Some(bias)))
            };
            let q = projection("q")?;
            let k = projection("k")?;
            let v = projection("v")?;
            let query = load("query")?;
            let key = load("key")?;
            let value = load("value")?;
            let out = projection("out")?;
            let mask = load("mask")?;
            stateless(move || {
                let project = |layer: &Linear, x: &Tensor| {
                    let split = layer.forward(x)?.reshape((batch, x.dim(1)?, heads, ()))?;
                    split.transpose(1, 2)?.contiguous()
                };
                let q = project(&q, &query)?;
                let k = project(&k, &key)?;
                let v = project(&v, &value)?;
                out.forward(&attend(&q, &k, &v, Some(&mask))?.transpose(1, 2)?.flatten_from(2)?)
            })
        }
        "layer_norm" => {
            let (x, residual, bias) = (load("x")?, load("residual")?, load("x.bias")?);
            let gamma = load("norm.weight")?;
            let beta = load("norm.bias")?;
            stateless(move || {
                ops::layer_norm(&(x.broadcast_add(&bias)? + &residual)?, &gamma, &beta, eps)
            })
        }
        "rms_norm" => {
            let x = load("x")?;
            let residual = load("residual")?;
            let gamma = load("norm.weight")?;
            stateless(move || ops::rms_norm(&(&x + &residual)?, &gamma, eps))
        }
        kind => return Err(format!("unknown kind of work: {kind}").into()),
    })
}

pub(crate) fn causal_mask(length: usize, dtype: DType) -> candle_core::Result<Tensor> {
    Tensor::tril2(length, DType::F32, &Device::Cpu)?.log()?.to_dtype(dtype)
}

/// Attention on `[batch, heads, length, size]`, by matrix products.
pub(crate) fn attend(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    mask: Option<&Tensor>,
) -> candle_core::Result<Tensor> {
    let (batch, heads, queries, size) = q.dims4()?;
    // The heads that share keys become the rows of one product, which saves repeating the keys.
    let grouped = (q * (size as f64).powf(-0.5))?.reshape((batch, k.dim(1)?, (), size))?;
    let products = grouped.matmul(&k.t()?)?;
    let mut scores = products.reshape((batch, heads, queries, ()))?;
    if let Some(mask) = mask {
        scores = scores.broadcast_add(mask)?;
    }
    ops::softmax_last_dim(&scores)?.reshape(products.shape())?.matmul(v)?.reshape(q.shape())
}
