//! Whole models.

use tensorhal::{Context, DType, Precision, Tensor};
use tensorhal_models::{Batch, Cache, Checkpoint, TensorFile, Transformer};

use crate::protocol::{Result, Work, Workload};
use crate::stateless;

pub(crate) fn prepare(context: Context, workload: &Workload) -> Result<Box<dyn Work>> {
    let (context, model) = load(context, workload)?;
    let ids =
        TensorFile::open(workload.folder.join("inputs.safetensors"))?.load(&context, "ids")?;
    let width = ids.shape()[1];
    let ids: Vec<_> = ids.to_vec::<i64>()?.into_iter().map(|id| id as u32).collect();
    let rows = ids.chunks(width).zip(&workload.lengths).map(|(row, &length)| &row[..length]);
    let batch = Batch::new(&rows.collect::<Vec<_>>());
    if workload.kind == "encode" {
        return Ok(stateless(move || Ok(model.forward(&context, &batch)?.last_hidden_state)));
    }

    let mut cache = model.new_cache(1, width)?;
    if workload.kind == "prefill" {
        return Ok(stateless(move || {
            cache.clear();
            Ok(model.decode(&context, &batch, &mut cache)?)
        }));
    }
    let tokens = ids[workload.lengths[0]..].to_vec();
    Ok(Box::new(Decoding { context, model, cache, prompt: batch, tokens }))
}

/// A GGUF file runs as the command line would run it: in its own type, at reduced precision.
fn load(context: Context, workload: &Workload) -> Result<(Context, Transformer)> {
    if workload.model.ends_with(".gguf") {
        let context = context.with_precision(Precision::Reduced);
        let model = Checkpoint::open(&workload.model)?.load(&context)?;
        return Ok((context, model));
    }
    let checkpoint = Checkpoint::open(workload.folder.join("model"))?;
    let model = checkpoint.loader(&context).dtype(workload.dtype.parse::<DType>()?).run()?;
    Ok((context, model))
}

/// Feeds given tokens one at a time, so that rounding cannot send contenders different ways.
struct Decoding {
    context: Context,
    model: Transformer,
    cache: Cache,
    prompt: Batch,
    tokens: Vec<u32>,
}

impl Decoding {
    fn logits(&mut self) -> impl Iterator<Item = tensorhal_models::Result<Tensor>> {
        let steps = self.tokens.iter().map(|&token| Batch::new(&[[token]]));
        steps.map(|step| self.model.decode(&self.context, &step, &mut self.cache))
    }
}

impl Work for Decoding {
    fn rewind(&mut self) -> Result<()> {
        self.cache.clear();
        self.model.decode(&self.context, &self.prompt, &mut self.cache)?;
        Ok(())
    }

    fn call(&mut self) -> Result<()> {
        Ok(self.logits().try_for_each(|logits| logits.map(drop))?)
    }

    fn output(&mut self) -> Result<Vec<f32>> {
        let steps = self.logits().map(|logits| Ok(logits?.to_f32_vec()?));
        Ok(steps.collect::<Result<Vec<_>>>()?.concat())
    }
}
