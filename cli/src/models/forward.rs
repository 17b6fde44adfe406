//! `tensorhal forward`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tensorhal::Tensor;
use tensorhal_models::save_tensors;

use super::{Model, OpenedModel};
use crate::destination::claim_file;
use crate::output::{milliseconds, note, print, routes_json};
use crate::settings::positive;
use crate::{Settings, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: Model,
    /// A safetensors file with input_ids, and optionally attention_mask and token_type_ids
    #[arg(long, value_name = "FILE")]
    inputs: PathBuf,
    /// The safetensors file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// How many calls to time after the first; their median is reported
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = 1)]
    repeat: usize,
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let Arguments { inputs, out, .. } = arguments;
    let opened @ OpenedModel { context, .. } = &arguments.model.open(settings)?;
    let batch = super::inputs::read(inputs)?;
    settings.broadcast(|| claim_file("--out", out))?;
    let model = opened.load()?;

    let counted = context.with_new_counts();
    let outputs = model.forward(&counted, &batch)?;
    context.synchronize()?;
    let median = median_time(arguments.repeat, || {
        model.forward(context, &batch)?;
        Ok(context.synchronize()?)
    })?;

    if !settings.is_rank_zero() {
        return Ok(Status::Success);
    }
    let shows_hidden_state = !model.config().is_causal || outputs.logits.is_none();
    let named = [
        ("last_hidden_state", shows_hidden_state.then_some(&outputs.last_hidden_state)),
        ("pooler_output", outputs.pooler_output.as_ref()),
        ("logits", outputs.logits.as_ref()),
        ("seq_relationship_logits", outputs.seq_relationship_logits.as_ref()),
    ];
    let named: Vec<_> =
        named.into_iter().filter_map(|(name, tensor)| Some((name, tensor?))).collect();
    named.iter().try_for_each(|(name, tensor)| ensure_finite(name, tensor))?;
    // Text after the tensors would damage them.
    let is_piped = tensorhal_files::is_standard_output(out);
    let show = |line: String| {
        if is_piped {
            note(line);
            return Ok(());
        }
        print(line)
    };
    save_tensors(out, named.iter().copied())?;

    let median_ms = milliseconds(Some(median));
    let routes = counted.routes();
    let device = context.device();
    let name = &context.info().name;
    if settings.json {
        let routes = routes_json(routes);
        let mut line =
            json!({"device": device, "name": name, "median_ms": median_ms, "routes": routes});
        if let Some(group) = settings.group() {
            line["ranks"] = group.size().into();
            line["collectives"] = group.engine().into();
        }
        show(line.to_string())?;
    } else {
        for (name, tensor) in named {
            show(format!("{name}: {} {:?}", tensor.dtype(), tensor.shape()))?;
        }
        show(format!("{median_ms:.3} ms ({routes}) on {}", opened.describe_device()))?;
    }
    Ok(Status::Success)
}

/// `repeat` is at least 1.
fn median_time(repeat: usize, mut work: impl FnMut() -> Result<()>) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..repeat {
        let start = Instant::now();
        work()?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    Ok((times[repeat / 2] + times[(repeat - 1) / 2]) / 2)
}

fn ensure_finite(name: &str, tensor: &Tensor) -> Result<()> {
    ensure!(
        tensor.to_f32_vec()?.iter().all(|value| value.is_finite()),
        "{name} is not finite in {}, so nothing was written; --check-finite names the cause",
        tensor.dtype()
    );
    Ok(())
}
