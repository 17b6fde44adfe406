//! `tensorhal export`

use std::path::PathBuf;

use anyhow::Result;

use super::{Model, Opened};
use crate::output::note;
use crate::{Settings, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: Model,
    /// The folder to write, which must be new or empty
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Replace a model's folder that is there, with all that it holds
    #[arg(long)]
    overwrite: bool,
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let Opened { context, checkpoint, dtype, adapter } = &arguments.model.open(settings)?;
    // An adapter in the model's folder is opened now, so that its files count as inputs.
    let own = if adapter.is_none() { checkpoint.adapter()? } else { None };
    checkpoint.claim_export(&arguments.out, arguments.overwrite)?;
    let model = checkpoint
        .loader(context)
        .dtype(*dtype)
        .merge_adapter(adapter.as_ref().or(own.as_ref()))
        .run()?;
    checkpoint.exporter(&model, &arguments.out).overwrite(arguments.overwrite).run()?;
    note(format_args!("Wrote {}", arguments.out.display()));
    Ok(Status::Success)
}
