//! Starts or resumes a run, from its options and any saved state.

use std::collections::BTreeSet;

use tensorhal::Context;

use super::examples::check_trainable;
use super::factors::Factors;
use super::folder::RunFolder;
use super::objective::Objective;
use super::saver::Saver;
use super::settings::difference;
use super::state::{Record, Run, Snapshot};
use super::{Trainer, Training};
use crate::adapter::NewAdapter;
use crate::error::require;
use crate::text::SideFiles;
use crate::{Adapter, Error, ModelSetter, Result, Transformer};

struct PreparedRun {
    run: Run,
    folder: RunFolder,
    /// The checkpoint's own, if the run starts from that.
    own_adapter: Option<Adapter>,
}

impl<'a> Training<'a> {
    /// Makes every check of [`start`](Self::start) that does not need the model, so that a bad run
    /// fails before the model is loaded. It writes nothing.
    pub fn check(&self) -> Result<()> {
        self.prepare().map(drop)
    }

    /// Starts the run. `model` must have been loaded from the checkpoint, and is not modified. An
    /// adapter that is applied to it is ignored. A model with a
    /// [merged](Transformer::merge_adapter) adapter is refused, since its weights are no longer the
    /// checkpoint's.
    pub fn start(self, context: &Context, model: &'a Transformer) -> Result<Trainer<'a>> {
        model.refuse_if_split("training")?;
        let PreparedRun { mut run, folder, own_adapter } = self.prepare()?;
        let config = model.config();
        let source = &self.checkpoint.source;
        self.checkpoint.check_is_source_of(model, "train")?;
        require!(
            model.merged_paths().is_empty(),
            "the model to train has an adapter merged into it, so the result would not fit \
             {source}; load it without merging, or export it and train the export"
        );
        let factors = Factors::new(context, &run.adapter, config, self.checkpoint.padding_row())?;
        let loaded_as = loaded_as(model);
        let (weights, moments) = if folder.saved_step().is_some() {
            refuse_differences(
                &folder,
                Vec::from_iter(difference("the model's type", &run.loaded_as, &loaded_as)),
            )?;
            if run.examples != self.examples.fingerprint() {
                log::warn!(
                    "the chat template gives other prompts than when the run began, perhaps for \
                     the date, so the run will differ from an unbroken one"
                );
            }
            let Snapshot { weights, moments, .. } = folder.read(context, &factors)?;
            (weights, Some(moments))
        } else {
            if self.resumes {
                log::warn!(
                    "{} has no save to resume, so the run starts afresh",
                    folder.path().display()
                );
            }
            let values = match self.adapter.or(own_adapter.as_ref()) {
                Some(adapter) => model.fit(adapter).and_then(|_| factors.values_of(adapter))?,
                None => factors.initial_values(run.settings.seed)?,
            };
            if run.first_adapter.is_none() && self.checkpoint.has_adapter()? {
                log::warn!("{source} has an adapter of its own, which the new one replaces");
            }
            (context.tensor(&[values.len()], &values)?, None)
        };
        run.loaded_as = loaded_as;
        let objective =
            Objective::new(context, model, self.examples, factors, &run.settings, self.recomputes);
        Trainer::new(objective, run, Saver::new(folder, self.save_every), weights, moments)
    }

    fn prepare(&self) -> Result<PreparedRun> {
        let Self { checkpoint, examples, .. } = *self;
        check_trainable(checkpoint.config())?;
        require!(self.save_every != Some(0), "the steps between saves: expected 1 or more, got 0");
        let is_new = self.new != NewAdapter::default();
        require!(
            !is_new || self.adapter.is_none(),
            "an adapter to start from keeps its own rank, alpha, targets and dropout, so none can be given"
        );
        let own_adapter =
            if is_new || self.adapter.is_some() { None } else { checkpoint.adapter()? };
        let first = self.adapter.or(own_adapter.as_ref());
        let adapter = match first {
            Some(first) => {
                // Whether its copies of weights are the model's is seen once that is loaded.
                first.fit(checkpoint.config(), |_| Ok(true))?;
                first.spec()?
            }
            None => self.new.spec(checkpoint.config(), &checkpoint.source.to_string())?,
        };
        let mut side_files = SideFiles::default();
        self.adapter.map(|given| side_files.copy_text_files(&given.source)).transpose()?;
        let sources = [checkpoint.paths(), first.map(|it| it.source.paths()).unwrap_or_default()];
        let mut folder = RunFolder::new(self.destination.clone(), sources.concat(), side_files);
        let saved = folder.open(self.resumes)?;
        let mut run = Run {
            settings: self
                .overrides
                .resolve(examples, saved.as_ref().map(|it| &it.run.settings))?,
            adapter,
            first_adapter: first.map(Adapter::fingerprint).transpose()?,
            examples: examples.fingerprint(),
            conversations: examples.source.clone(),
            model: checkpoint.fingerprint()?,
            loaded_as: String::new(),
        };
        if let Some(saved) = saved {
            refuse_differences(&folder, self.differences(&run, &saved)?)?;
            run = Run { settings: run.settings, ..saved.run };
        }
        Ok(PreparedRun { run, folder, own_adapter })
    }

    fn differences(
        &self,
        run: &Run,
        Record { run: saved, steps_done, .. }: &Record,
    ) -> Result<Vec<String>> {
        let is_other_adapter = self.adapter.is_some()
            && (&run.first_adapter, &run.adapter) != (&saved.first_adapter, &saved.adapter);
        // Some templates put the day's date in each prompt, and a run may be resumed on another.
        let has_same_source =
            run.conversations.is_some() && run.conversations == saved.conversations;
        let inputs = [
            (run.model != saved.model, "the base model is different"),
            (
                run.examples != saved.examples && !has_same_source,
                "the examples or their tokens are different",
            ),
            (is_other_adapter, "it did not start from this adapter"),
        ];
        let inputs = inputs.into_iter().filter(|&(differs, _)| differs);
        let mut all: Vec<_> = inputs.map(|(_, difference)| difference.to_owned()).collect();
        all.extend(self.new.difference_from(&saved.adapter, self.checkpoint.config())?);
        all.extend(run.settings.differences_from(&saved.settings));
        let steps = run.settings.steps;
        all.extend(
            (steps < *steps_done)
                .then(|| format!("it has taken {steps_done} steps, which is over {steps}")),
        );
        Ok(all)
    }
}

fn refuse_differences(folder: &RunFolder, differences: Vec<String>) -> Result<()> {
    if differences.is_empty() {
        return Ok(());
    }
    let folder = folder.path().display();
    let differences = differences.join("; ");
    Err(Error::input(format!("the run in {folder} cannot be resumed: {differences}")))
}

fn loaded_as(model: &Transformer) -> String {
    let schemes: BTreeSet<_> = model.quantizations().map(|scheme| scheme.to_string()).collect();
    Vec::from_iter([model.dtype().to_string()].into_iter().chain(schemes)).join(" + ")
}
