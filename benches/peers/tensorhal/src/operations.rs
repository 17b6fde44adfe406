//! Single operations and layers.

use tensorhal::layers::{Linear, MultiheadAttention};
use tensorhal::{Causal, Context, Format};
use tensorhal_models::TensorFile;

use crate::protocol::{Result, Work, Workload};
use crate::stateless;

pub(crate) fn prepare(context: Context, workload: &Workload) -> Result<Box<dyn Work>> {
    let file = TensorFile::open(workload.folder.join("inputs.safetensors"))?;
    let load = |name: &str| file.load(&context, name);
    let Workload { batch, heads, eps, .. } = *workload;
    Ok(match workload.kind.as_str() {
        "linear" => {
            let x = load("x")?;
            let layer = Linear::from_tensors(&context, &load("w.weight")?, None)?;
            stateless(move || Ok(layer.forward(&context, &x)?))
        }
        "attention" => {
            let q = load("q")?;
            let k = load("k")?;
            let v = load("v")?;
            let causal = if workload.is_causal { Causal::TopLeft } else { Causal::None };
            stateless(move || Ok(context.attention(&q, &k, &v).causal(causal).run()?))
        }
        "multi_head_attention" => {
            let projection = |name: &str| -> Result<_> {
                let bias = load(&format!("{name}.bias"))?;
                Ok(Linear::from_tensors(&context, &load(&format!("{name}.weight"))?, Some(&bias))?)
            };
            let projections =
                [projection("q")?, projection("k")?, projection("v")?, projection("out")?];
            let embed = projections[0].weight().shape()[0];
            let layer =
                MultiheadAttention::builder(embed, heads).build_from(&context, projections)?;
            let in_nz = |name: &str| -> Result<_> {
                let x = load(name)?;
                Ok(context.to_format(&x.reshape(&[batch * x.shape()[1], embed])?, Format::Nz)?)
            };
            let query = in_nz("query")?;
            let key = in_nz("key")?;
            let value = in_nz("value")?;
            let mask = load("mask")?;
            stateless(move || {
                Ok(layer.call(&context, &query, &key, &value).batch(batch).mask(&mask).run()?)
            })
        }
        "layer_norm" => {
            let (x, residual, bias) = (load("x")?, load("residual")?, load("x.bias")?);
            let gamma = load("norm.weight")?;
            let beta = load("norm.bias")?;
            stateless(move || {
                let norm = context.layer_norm(&x, &gamma, eps).beta(&beta);
                Ok(norm.input_bias(&bias).residual(&residual).run()?)
            })
        }
        "rms_norm" => {
            let x = load("x")?;
            let residual = load("residual")?;
            let gamma = load("norm.weight")?;
            stateless(move || Ok(context.rms_norm(&x, &gamma, eps).residual(&residual).run()?))
        }
        _ => return crate::primitives::prepare(context, workload),
    })
}
