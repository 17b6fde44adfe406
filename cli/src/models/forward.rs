//! `tensorhal forward`

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::json;
use tensorhal::DType;
use tensorhal_conformance::median;
use tensorhal_models::{Batch, TensorFile, save_tensors};

use super::{Model, Opened};
use crate::output::{milliseconds, print, routes_json};
use crate::settings::positive;
use crate::{Settings, Status};

const IDS: &str = "input_ids";
const MASK: &str = "attention_mask";
const INPUTS: [&str; 3] = [IDS, MASK, "token_type_ids"];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: Model,
    /// A safetensors file with input_ids, and perhaps attention_mask and token_type_ids
    #[arg(long, value_name = "FILE")]
    inputs: PathBuf,
    /// The safetensors file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The warm calls whose median time is reported
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = 1)]
    repeat: usize,
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let Arguments { inputs, out, .. } = arguments;
    let opened @ Opened { context, .. } = &arguments.model.open(settings)?;
    let batch =
        read_batch(&TensorFile::open(inputs)?).with_context(|| inputs.display().to_string())?;
    ensure!(!is_same_file(inputs, out), "--out would overwrite the inputs, {}", out.display());
    let model = opened.load()?;

    let counted = context.with_new_counts();
    let (outputs, mut times) = (model.forward(&counted, &batch)?, Vec::new());
    context.synchronize()?;
    for _ in 0..arguments.repeat {
        let start = Instant::now();
        model.forward(context, &batch)?;
        context.synchronize()?;
        times.push(start.elapsed());
    }

    let is_encoder = !model.config().is_causal;
    let named = [
        ("last_hidden_state", is_encoder.then_some(&outputs.last_hidden_state)),
        ("pooler_output", outputs.pooler_output.as_ref()),
        ("logits", outputs.logits.as_ref()),
        ("seq_relationship_logits", outputs.seq_relationship_logits.as_ref()),
    ];
    let named: Vec<_> =
        named.into_iter().filter_map(|(name, tensor)| Some((name, tensor?))).collect();
    save_tensors(out, named.iter().copied())?;

    let (median_ms, routes) = (milliseconds(median(times)), counted.routes());
    let (device, name) = (context.device(), &context.info().name);
    if settings.json {
        let routes = routes_json(routes);
        print(json!({"device": device, "name": name, "median_ms": median_ms, "routes": routes}))?;
    } else {
        for (name, tensor) in named {
            print(format_args!("{name}: {} {:?}", tensor.dtype(), tensor.shape()))?;
        }
        print(format_args!("{median_ms:.3} ms ({routes}) on {device}: {name}"))?;
    }
    Ok(Status::Success)
}

fn is_same_file(first: &Path, second: &Path) -> bool {
    matches!((first.canonicalize(), second.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

fn read_batch(file: &TensorFile) -> Result<Batch> {
    if let Some(name) = file.names().find(|name| !INPUTS.contains(name)) {
        bail!("expected only {}, got {name}", INPUTS.join(", "));
    }
    let cpu = tensorhal::open("cpu")?;
    let ids = file.load(&cpu, IDS)?;
    let &[rows, width] = ids.shape() else {
        bail!("input_ids: expected shape [rows, tokens], got {:?}", ids.shape())
    };
    let read = |name: &str| {
        let tensor = file.load(&cpu, name)?;
        let (expected, actual) = (ids.shape(), tensor.shape());
        ensure!(actual == expected, "{name}: expected shape {expected:?}, got {actual:?}");
        // A mask often comes as floats.
        let is_whole = !tensor.dtype().is_float()
            || (name == MASK && tensor.to_f32_vec()?.iter().all(|value| value.fract() == 0.0));
        ensure!(is_whole, "{name}: expected integers, got {}", tensor.dtype());
        Ok(cpu.cast(&tensor, DType::I64)?.to_vec::<i64>()?)
    };
    let mut batch = Batch::padded([rows, width], &read(IDS)?)?;
    for name in file.names() {
        batch = match name {
            IDS => batch,
            MASK => batch.with_attention_mask(&read(name)?)?,
            _ => batch.with_token_type_ids(&read(name)?)?,
        };
    }
    Ok(batch)
}
