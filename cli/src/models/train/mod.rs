//! `tensorhal train`

mod options;
mod progress;

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::ArgGroup;
use tensorhal_models::{Dataset, Examples, Trainer};

use super::{Model, OpenedModel};
use crate::observers::LOADING;
use crate::output::{note, quoted};
use crate::{Settings, Status, interrupt};
use options::{NewAdapter, Optimizing, Resources};
use progress::Progress;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("examples").args(["dataset", "inputs"]).required(true)))]
#[command(mut_arg("adapter", |adapter| adapter.help(STARTING_ADAPTER)))]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: Model,
    /// Conversations, as JSON Lines or a JSON array; the loss is on the assistant's tokens
    #[arg(long, value_name = "FILE")]
    dataset: Option<PathBuf>,
    /// Instead of --dataset, a safetensors file with input_ids, labels and optionally
    /// attention_mask
    #[arg(long, value_name = "FILE")]
    inputs: Option<PathBuf>,
    /// The PEFT folder to write, which must be new or empty
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Continue from the last saved step in --out, with that run's options
    #[arg(long)]
    resume: bool,
    /// Replace the adapter in --out; everything in that folder is deleted
    #[arg(long, conflicts_with = "resume")]
    overwrite: bool,
    #[command(flatten)]
    new_adapter: NewAdapter,
    #[command(flatten)]
    optimizing: Optimizing,
    #[command(flatten)]
    resources: Resources,
}

const STARTING_ADAPTER: &str =
    "Start from this PEFT LoRA adapter, keeping its settings: a folder, or a name on the Hub";

impl Arguments {
    fn examples(&self, opened: &OpenedModel) -> Result<Examples> {
        let config = opened.checkpoint.config();
        if let Some(path) = &self.dataset {
            let dataset = Dataset::open(path)?;
            return Ok(Examples::from_dataset(&dataset, &opened.tokenizer()?, config)?);
        }
        Ok(Examples::open(self.inputs.as_ref().context("expected --dataset or --inputs")?, config)?)
    }
}

pub(crate) fn run(arguments: &Arguments, settings: &Settings) -> Result<Status> {
    let Arguments { out, resume, overwrite, new_adapter, optimizing, resources, .. } = arguments;
    let opened @ OpenedModel { context, checkpoint, adapter, .. } =
        &arguments.model.open(settings)?;
    let examples = arguments.examples(opened)?;
    let training = checkpoint.training(&examples, out).resume(*resume).overwrite(*overwrite);
    let training = new_adapter.apply(training.adapter(adapter.as_ref()));
    let training = resources.apply(optimizing.apply(training));
    training.check()?;
    if let Some(batch) = optimizing.batch.filter(|&batch| batch > examples.count()) {
        note(format_args!(
            "warning: --batch {batch} is more than the examples, so it is all of them"
        ));
    }
    let model = opened.loader(&context.scope(LOADING)).adapter(None).run()?;
    let mut trainer = training.start(context, &model)?;

    let done = trainer.steps_done();
    let steps = trainer.steps();
    let out = quoted(out);
    if done < steps {
        note(format_args!(
            "Training {} parameters on {} of {} examples a step, on {}: {}",
            trainer.parameters(),
            trainer.batch(),
            examples.count(),
            context.device(),
            context.info().name
        ));
    }
    if done > 0 {
        note(format_args!("{out} holds step {done} of {steps}"));
    }
    take_steps(&mut trainer, settings)?;
    match trainer.steps_done() {
        now if now == done => {}
        now if now == steps => note(format_args!("Wrote {out}")),
        now => note(format_args!("Saved step {now} of {steps} in {out}; --resume goes on")),
    }
    Ok(Status::Success)
}

/// Trains until the last step, or until a signal asks it to save and stop.
fn take_steps(trainer: &mut Trainer<'_>, settings: &Settings) -> Result<()> {
    let progress = Progress::starting(trainer, settings);
    interrupt::postpone("Stopping once this step is saved; Ctrl-C again stops at once");
    while let Some(step) = trainer.step()? {
        progress.show(&step)?;
        if interrupt::is_pending() {
            return Ok(trainer.save()?);
        }
    }
    Ok(())
}
