//! `tensorhal compare`

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use serde_json::json;
use tensorhal_conformance::{Comparison, Divergence};

use super::Model;
use crate::destination::{FAILURES, claim_failures};
use crate::output::{print, quoted};
use crate::{Settings, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: Model,
    /// A safetensors file with input_ids, and optionally attention_mask and token_type_ids
    #[arg(long, value_name = "FILE")]
    inputs: PathBuf,
    /// The device to compare with, which runs fused and at full precision
    #[arg(long, value_name = "DEVICE", default_value = "cpu")]
    against: String,
    /// Where the first operation that differs is saved as a case file
    #[arg(long, value_name = "DIR", default_value = FAILURES)]
    out: PathBuf,
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let other = settings.drivers().open(&arguments.against)?;
    let against = other.device().to_owned();
    let comparison = Arc::new(Comparison::against(other));
    let mut opened = arguments.model.open(settings)?;
    let batch = super::inputs::read(&arguments.inputs)?;
    claim_failures(&arguments.out, opened.context.device())?;
    // Loading is watched too, as a copy or a cast of a weight can be wrong.
    opened.context = opened.context.with_observer(comparison.clone());
    let ran = opened.load().and_then(|model| Ok(model.forward(&opened.context, &batch)?));

    let device = opened.context.device();
    let agreed = comparison.agreed();
    let found = comparison.divergence();
    if found.is_none() {
        ran?;
    }
    let saved = found.as_ref().map(|found| save(found, device, &arguments.out));
    let case = saved.as_ref().and_then(|saved| saved.as_ref().ok()?.as_deref());
    if settings.json {
        print(json!({
            "device": device,
            "against": against,
            "agreed": agreed,
            "operation": found.as_ref().map(|found| found.operation),
            "scope": found.as_ref().map(|found| &found.scope),
            "error": found.as_ref().map(|found| found.error),
            "reason": found.as_ref().map(|found| &found.reason),
            "case": case.map(Path::to_string_lossy),
        }))?;
    } else {
        let then = found.as_ref().map_or(String::new(), |found| format!(", then {}", found.reason));
        print(format_args!("{agreed} operations agree on {device} and {against}{then}"))?;
        if let Some(path) = case {
            let flags = settings.flags_for(device, opened.context.precision());
            // Both devices may give the same NaN, which a case file would then expect.
            let is_finite = found.as_ref().is_none_or(|found| found.error.is_finite());
            let guard = if is_finite { "" } else { " --check-finite" };
            print(format_args!("replay it with: tensorhal run {} {flags}{guard}", quoted(path)))?;
        }
    }
    // A case that could not be saved is reported only now, so that the finding is not lost.
    saved.transpose()?;
    Ok(if found.is_some() { Status::CheckFailed } else { Status::Success })
}

fn save(found: &Divergence, device: &str, folder: &Path) -> Result<Option<PathBuf>> {
    let Some(case) = &found.case else { return Ok(None) };
    let words = [device, &found.scope, found.operation].map(|word| word.replace([':', '/'], "-"));
    let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
    let path = folder.join(format!("{}.safetensors", words.join("-")));
    let saving = || format!("saving {}", path.display());
    tensorhal_files::create_folder(folder).with_context(saving)?;
    case.save(&path).with_context(saving)?;
    Ok(Some(path))
}
