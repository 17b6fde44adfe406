//! `tensorhal describe`

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use tensorhal_models::{Statistics, Weights};

use crate::output::{note, print, report};
use crate::{Settings, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A file of tensors, or the folder or Hub name of a model or an adapter
    path: PathBuf,
    /// Only the tensors whose names contain lora_A or lora_B
    #[arg(long)]
    lora: bool,
    /// Add the L1, L2 and infinity norms
    #[arg(long)]
    norms: bool,
    /// Decimal places to print, without --json
    #[arg(long, value_name = "N", default_value_t = 6)]
    decimals: u8,
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    // Files are described on the host, but a device that is named has to exist, as everywhere.
    settings.open()?;
    let mut weights = Weights::open(&arguments.path)?;
    if arguments.lora {
        weights = weights.only_lora();
    }
    if weights.names().next().is_none() {
        let kind = if arguments.lora { "LoRA tensors" } else { "tensors" };
        note(format_args!("warning: {} has no {kind}", arguments.path.display()));
    }
    let mut status = Status::Success;
    for name in weights.names() {
        match weights.statistics(name).with_context(|| name.to_owned()) {
            Err(error) => status = report(&error),
            Ok(statistics) if settings.json => print(to_json(name, &statistics, arguments.norms))?,
            Ok(statistics) => print_text(name, &statistics, arguments)?,
        }
    }
    Ok(status)
}

fn print_text(name: &str, statistics: &Statistics, arguments: &Arguments) -> Result<()> {
    let decimals = arguments.decimals.into();
    let figures = if arguments.norms {
        format!("{statistics:#.decimals$}")
    } else {
        format!("{statistics:.decimals$}")
    };
    print(format_args!("name: {name}"))?;
    figures.lines().chain([""]).try_for_each(print)
}

fn to_json(name: &str, statistics: &Statistics, with_norms: bool) -> Value {
    let mut line = json!({"name": name, "shape": statistics.shape});
    if let Some(scheme) = statistics.quantization {
        line["quantization"] = scheme.name().into();
        line["bytes"] = statistics.quantized_bytes().into();
    }
    let norms = statistics.named_norms().filter(|_| with_norms);
    for (key, value) in statistics.named_figures().chain(norms) {
        line[key] = value.into();
    }
    line["nan_count"] = statistics.nan_count.into();
    line["infinity_count"] = statistics.infinity_count.into();
    line
}
