//! Whole models.

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::{bert, llama};
use serde_json::Value;

use crate::gpt2::Gpt2;
use crate::protocol::{Result, Work, Workload};
use crate::{download, stateless};

/// Takes tokens and the position of the first, and gives the logits of the last.
type Decoder = Box<dyn FnMut(&Tensor, usize) -> candle_core::Result<Tensor>>;

pub(crate) fn prepare(workload: &Workload, dtype: DType) -> Result<Box<dyn Work>> {
    let load =
        |name: &str| candle_core::safetensors::load(workload.folder.join(name), &Device::Cpu);
    let ids = load("inputs.safetensors")?["ids"].to_dtype(DType::U32)?;
    let mut tensors = load("model/model.safetensors")?;
    for tensor in tensors.values_mut() {
        // Every form has the same weights: those of the workload's type.
        *tensor = tensor.to_dtype(workload.dtype.parse()?)?;
    }
    let weights = VarBuilder::from_tensors(tensors, dtype, &Device::Cpu);
    let config: Value =
        serde_json::from_slice(&std::fs::read(workload.folder.join("model/config.json"))?)?;
    let width = ids.dim(1)?;

    if workload.kind == "encode" {
        let model = bert::BertModel::load(weights, &serde_json::from_value(config)?)?;
        let is_real = |&length: &usize| (0..width).map(move |column| u8::from(column < length));
        let mask = Tensor::from_iter(workload.lengths.iter().flat_map(is_real), &Device::Cpu)?;
        let mask = mask.reshape(ids.shape())?;
        let types = ids.zeros_like()?;
        return Ok(stateless(move || model.forward(&ids, &types, Some(&mask))));
    }
    let mut decoder = decoder(weights, config, width)?;
    if workload.kind == "prefill" {
        return Ok(stateless(move || decoder(&ids, 0)));
    }
    Ok(Box::new(Decoding { decoder, ids, prompt_length: workload.lengths[0] }))
}

fn decoder(weights: VarBuilder, config: Value, capacity: usize) -> Result<Decoder> {
    if config["model_type"] == "gpt2" {
        let mut model = Gpt2::load(&weights, &serde_json::from_value(config)?, capacity)?;
        return Ok(Box::new(move |ids, start| model.forward(ids, start)));
    }
    let config = serde_json::from_value::<llama::LlamaConfig>(config)?.into_config(false);
    let empty = llama::Cache::new(true, weights.dtype(), &config, &Device::Cpu)?;
    let model = llama::Llama::load(weights, &config)?;
    let mut cache = empty.clone();
    Ok(Box::new(move |ids, start| {
        if start == 0 {
            cache = empty.clone();
        }
        model.forward(ids, start, &mut cache)
    }))
}

struct Decoding {
    decoder: Decoder,
    ids: Tensor,
    prompt_length: usize,
}

impl Decoding {
    fn logits(&mut self) -> impl Iterator<Item = candle_core::Result<Tensor>> {
        let positions = self.prompt_length..self.ids.elem_count();
        positions.map(|position| (self.decoder)(&self.ids.narrow(1, position, 1)?, position))
    }
}

impl Work for Decoding {
    fn rewind(&mut self) -> Result<()> {
        (self.decoder)(&self.ids.narrow(1, 0, self.prompt_length)?, 0)?;
        Ok(())
    }

    fn call(&mut self) -> Result<()> {
        Ok(self.logits().try_for_each(|logits| logits.map(drop))?)
    }

    fn output(&mut self) -> Result<Vec<f32>> {
        let steps = self.logits().map(|logits| download(&logits?));
        Ok(steps.collect::<Result<Vec<_>>>()?.concat())
    }
}
