//! Which kind of checkpoint a name stands for.

use std::path::{Path, PathBuf};

use super::megatron;
use crate::Result;
use crate::source::{GgufModel, Source};

pub(crate) enum Location {
    HuggingFace(Source),
    Megatron(PathBuf),
    Gguf(GgufModel),
}

impl Location {
    pub(crate) fn of(name: &Path) -> Result<Self> {
        if let Some(model) = GgufModel::named(name)? {
            return Ok(Self::Gguf(model));
        }
        let source = Source::open(name)?;
        if let Some(folder) = source.folder().filter(|folder| megatron::matches_format(folder)) {
            return Ok(Self::Megatron(folder.to_owned()));
        }
        Ok(GgufModel::only_model_in(&source)?.map_or(Self::HuggingFace(source), Self::Gguf))
    }
}
