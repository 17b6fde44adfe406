//! `tensorhal export`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::{Model, OpenedModel};
use crate::output::note;
use crate::{Settings, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: Model,
    /// The folder to write, which must be new or empty, or a file whose name ends in .gguf
    #[arg(long, value_name = "DIR|F.gguf")]
    out: PathBuf,
    /// Replace an existing GGUF file or model folder; everything in that folder is deleted
    #[arg(long)]
    overwrite: bool,
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let Arguments { model, out, overwrite } = arguments;
    let is_gguf = out.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gguf"));
    let opened @ OpenedModel { context, checkpoint, dtype, quantize, adapter, .. } =
        &model.open(settings)?;
    if is_gguf {
        let exporter = checkpoint.gguf_exporter(context, out).dtype(*dtype).quantize(*quantize);
        exporter.merge_adapter(adapter.as_ref()).overwrite(*overwrite).run()?;
    } else {
        write_folder(opened, arguments)?;
    }
    note(format_args!("Wrote {}", out.display()));
    Ok(Status::Success)
}

fn write_folder(opened: &OpenedModel, arguments: &Arguments) -> Result<()> {
    let OpenedModel { context, checkpoint, quantize, adapter, .. } = opened;
    ensure!(
        quantize.is_none(),
        "a folder cannot hold quantised weights; with --quantize, --out must end in .gguf"
    );
    // An adapter in the model's folder is opened now, so that its files count as inputs.
    let own = if adapter.is_none() { checkpoint.adapter()? } else { None };
    checkpoint.claim_export(&arguments.out, arguments.overwrite)?;
    let model = opened.loader(context).merge_adapter(adapter.as_ref().or(own.as_ref())).run()?;
    Ok(checkpoint.exporter(&model, &arguments.out).overwrite(arguments.overwrite).run()?)
}
