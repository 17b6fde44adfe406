//! `modules.json`, which lists an embedder's modules in order, and the folder of each.

use std::collections::HashSet;

use serde::Deserialize;

use super::weights::ModuleWeights;
use crate::files::{Settings, read_json};
use crate::source::Source;
use crate::{Error, Result};

pub(super) const MODULES: &str = "modules.json";
pub(super) const MODEL_SETTINGS: &str = "config_sentence_transformers.json";
const TRANSFORMER_SETTINGS: [&str; 7] = [
    "sentence_bert_config.json",
    "sentence_roberta_config.json",
    "sentence_distilbert_config.json",
    "sentence_camembert_config.json",
    "sentence_albert_config.json",
    "sentence_xlm-roberta_config.json",
    "sentence_xlnet_config.json",
];
const MODULE_SETTINGS: &str = "config.json";
const MODULE_WEIGHTS: [&str; 2] = ["model.safetensors", "pytorch_model.bin"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Transformer,
    Pooling,
    Dense,
    LayerNorm,
    Normalize,
    Dropout,
}

#[derive(Deserialize)]
pub(super) struct Module {
    name: Option<String>,
    path: String,
    #[serde(rename = "type")]
    class: String,
}

impl Module {
    /// The modules of `source`, if it has a list of them.
    pub(super) fn list(source: &Source) -> Result<Option<Vec<Self>>> {
        let Some(path) = source.find(MODULES)? else { return Ok(None) };
        let modules: Vec<Self> = read_json(&path)?;
        // In sentence-transformers, the later of two with one name takes the earlier one's place.
        let mut seen = HashSet::new();
        let mut names = modules.iter().filter_map(|module| module.name.as_deref());
        if let Some(name) = names.find(|&name| !seen.insert(name)) {
            return Err(Error::in_file(&path, format_args!("two modules have the name {name:?}")));
        }
        Ok(Some(modules))
    }

    /// Classes have moved within the package between releases. One from another package has its own
    /// code, whatever it is called.
    pub(super) fn class(&self, source: &Source) -> Result<Class> {
        let within_package = self.class.strip_prefix("sentence_transformers.");
        Ok(match within_package.and_then(|class| class.rsplit('.').next()) {
            Some("Transformer") => Class::Transformer,
            Some("Pooling") => Class::Pooling,
            Some("Dense") => Class::Dense,
            Some("LayerNorm") => Class::LayerNorm,
            Some("Normalize") => Class::Normalize,
            Some("Dropout") => Class::Dropout,
            _ => return Err(self.error(source, "is not supported")),
        })
    }

    pub(super) fn error(&self, source: &Source, problem: &str) -> Error {
        source.error(format_args!("the module {} in {MODULES} {problem}", self.class))
    }

    /// Its folder, relative to the root. The result is empty or ends in a slash.
    pub(super) fn folder(&self) -> String {
        let steps = self.path.split('/').filter(|step| !matches!(*step, "" | "."));
        steps.flat_map(|step| [step, "/"]).collect()
    }

    fn file(&self, name: &str) -> String {
        self.folder() + name
    }

    /// The names of the files that it may have.
    pub(super) fn files(&self) -> impl Iterator<Item = String> {
        [MODULE_SETTINGS].into_iter().chain(MODULE_WEIGHTS).map(|name| self.file(name))
    }

    pub(super) fn optional_settings(&self, source: &Source) -> Result<Option<Settings>> {
        source.settings(&self.file(MODULE_SETTINGS))
    }

    pub(super) fn settings(&self, source: &Source) -> Result<Settings> {
        Settings::read(&source.require(&self.file(MODULE_SETTINGS))?)
    }

    pub(super) fn weights(&self, source: &Source) -> Result<ModuleWeights> {
        let names = MODULE_WEIGHTS.map(|name| self.file(name));
        let path = names.iter().find_map(|name| source.find(name).transpose()).transpose()?;
        ModuleWeights::open(path.ok_or_else(|| source.missing(&names.join(" or ")))?)
    }
}

pub(crate) fn lists_modules(source: &Source) -> Result<bool> {
    Ok(source.find(MODULES)?.is_some())
}

/// Where the Transformer of an embedder is, if it has a folder of its own, as older ones do.
pub(crate) fn transformer_source(source: &Source) -> Result<Option<Source>> {
    let modules = Module::list(source)?.unwrap_or_default();
    let Some(first) = modules.first() else { return Ok(None) };
    let is_transformer = first.class(source)? == Class::Transformer;
    Ok((is_transformer && !first.folder().is_empty()).then(|| source.within(first.folder())))
}

/// The name and the contents of the first file that has any settings for the Transformer.
pub(super) fn transformer_settings(source: &Source) -> Result<Option<(&'static str, Settings)>> {
    for name in TRANSFORMER_SETTINGS {
        if let Some(settings) = source.settings(name)?.filter(|found| !found.values.is_empty()) {
            return Ok(Some((name, settings)));
        }
    }
    Ok(None)
}
