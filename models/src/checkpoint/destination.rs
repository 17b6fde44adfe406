//! Where an export or an adapter is written, and what may be replaced there.

use std::path::{Path, PathBuf};

use tensorhal_files::{FolderDraft, Inputs};

use crate::error::InFile;
use crate::files::{Settings, gguf};
use crate::{Error, Result, adapter};

const EXISTS: &str = "it exists already; choose another path, or ask to overwrite it";

#[derive(Clone, Debug)]
pub(crate) struct Destination {
    pub(crate) folder: PathBuf,
    pub(crate) overwrites: bool,
    pub(crate) contents: Contents,
}

/// What is written. A folder is overwritten only by the same kind of contents.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Contents {
    Model,
    Adapter,
}

impl Destination {
    /// A draft of the folder, unless committing it would lose what must be kept.
    pub(crate) fn draft(&self, sources: &[PathBuf]) -> Result<FolderDraft> {
        let draft = FolderDraft::create(&self.folder).in_file(&self.folder)?;
        self.check_replaceable(&draft, sources)?;
        Ok(draft)
    }

    /// Checks again, as the folder may have been filled while the draft was written.
    pub(crate) fn commit(&self, draft: FolderDraft, sources: &[PathBuf]) -> Result<()> {
        self.check_replaceable(&draft, sources)?;
        draft.commit().in_file(&self.folder)
    }

    fn check_replaceable(&self, draft: &FolderDraft, sources: &[PathBuf]) -> Result<()> {
        let Self { folder, overwrites, contents } = self;
        if draft.is_empty().in_file(folder)? {
            return draft.check_removable().in_file(folder);
        }
        let inputs = existing_inputs(sources);
        inputs.check_not_input(folder).in_file(folder)?;
        if !overwrites {
            return Err(Error::in_file(folder, EXISTS));
        }
        let (is_same_kind, owner) = match contents {
            Contents::Model => (holds_model(draft.target()), "a model"),
            Contents::Adapter => (holds_only_adapter(draft.target()), "an adapter"),
        };
        if !is_same_kind {
            let problem = format!(
                "it exists and is not {owner}'s folder, so it is not overwritten; choose another path"
            );
            return Err(Error::in_file(folder, problem));
        }
        // These come last because they walk the folder, and an unrelated folder may be huge.
        inputs.check_holds_no_input(draft.target()).in_file(folder)?;
        draft.check_removable().in_file(folder)
    }
}

/// Fails if a GGUF export to `path` would replace a file that must be kept.
pub(super) fn check_gguf_destination(
    path: &Path,
    overwrites: bool,
    sources: &[PathBuf],
) -> Result<()> {
    existing_inputs(sources).check_not_input(path).in_file(path)?;
    if !path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0) {
        Ok(())
    } else if !overwrites {
        Err(EXISTS).in_file(path)
    } else if !gguf::is_gguf_file(path) {
        Err("it exists and is not a GGUF file, so it is not overwritten").in_file(path)
    } else {
        Ok(())
    }
}

fn existing_inputs(sources: &[PathBuf]) -> Inputs {
    let mut inputs = Inputs::default();
    sources.iter().filter(|source| source.exists()).for_each(|source| inputs.add(source));
    inputs
}

/// Many programs have a `config.json`, so that name alone does not make a model's folder.
fn holds_model(folder: &Path) -> bool {
    Settings::read_untracked(&folder.join("config.json"))
        .is_some_and(|found| found.is_set("model_type"))
}

/// An adapter may share a folder with a model, which overwriting would delete too.
fn holds_only_adapter(folder: &Path) -> bool {
    let settings = Settings::read_untracked(&folder.join(adapter::CONFIG));
    settings.is_some_and(|found| found.is_set("peft_type")) && !holds_model(folder)
}
