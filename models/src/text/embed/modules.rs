//! `modules.json`, which lists an embedder's modules in order, and the folder of each.

use std::collections::HashSet;

use serde::Deserialize;

use super::weights::Weights;
use crate::files::{Settings, read_json};
use crate::source::Source;
use crate::{Error, Result};

pub(super) const MODULES: &str = "modules.json";
pub(super) const MODEL_SETTINGS: &str = "config_sentence_transformers.json";
/// The Transformer module's settings are in the first of these that has any.
pub(super) const TRANSFORMER_SETTINGS: [&str; 7] = [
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

    /// The steps from the checkpoint's folder to its own.
    fn folders(&self) -> impl Iterator<Item = &str> {
        self.path.split('/').filter(|folder| !matches!(*folder, "" | "."))
    }

    pub(super) fn is_at_root(&self) -> bool {
        self.folders().next().is_none()
    }

    fn file(&self, name: &str) -> String {
        self.folders().chain([name]).collect::<Vec<_>>().join("/")
    }

    pub(super) fn optional_settings(&self, source: &Source) -> Result<Option<Settings>> {
        source.settings(&self.file(MODULE_SETTINGS))
    }

    pub(super) fn settings(&self, source: &Source) -> Result<Settings> {
        Settings::read(&source.require(&self.file(MODULE_SETTINGS))?)
    }

    pub(super) fn weights(&self, source: &Source) -> Result<Weights> {
        let names = MODULE_WEIGHTS.map(|name| self.file(name));
        let path = names.iter().find_map(|name| source.find(name).transpose()).transpose()?;
        Weights::open(path.ok_or_else(|| source.lacks(&names.join(" or ")))?)
    }
}

/// The names of the files that may make a model a sentence embedder.
pub(crate) fn sentence_files(source: &Source) -> Result<Vec<String>> {
    let Some(modules) = Module::list(source)? else { return Ok(Vec::new()) };
    let at_root = [MODULES, MODEL_SETTINGS].into_iter().chain(TRANSFORMER_SETTINGS);
    let mut files: Vec<_> = at_root.map(str::to_owned).collect();
    for module in &modules {
        if let Err(error) = module.class(source) {
            log::warn!("{error}, so some of its files may be left out");
        }
        if !module.is_at_root() {
            files.push(module.file(MODULE_SETTINGS));
            files.extend(MODULE_WEIGHTS.map(|name| module.file(name)));
        }
    }
    files.sort();
    files.dedup();
    Ok(files)
}
