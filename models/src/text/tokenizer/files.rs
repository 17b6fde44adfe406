//! Which files make up a tokenizer, when an adapter may have some of its own.

use std::fs;
use std::path::PathBuf;

use serde_json::Map;

use super::gguf;
use crate::Result;
use crate::error::InFile;
use crate::files::Settings;
use crate::source::Source;

pub(super) const TOKENIZER_JSON: &str = "tokenizer.json";
pub(super) const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub(super) const ADDED_TOKENS: &str = "added_tokens.json";
pub(super) const SETTINGS: &str = "tokenizer_config.json";
/// The templates that transformers chooses among by itself.
pub(super) const TEMPLATES: [&str; 3] = [
    "chat_template.jinja",
    "additional_chat_templates/default.jinja",
    "additional_chat_templates/tool_use.jinja",
];

/// Vocabularies of other libraries, which transformers converts.
pub(super) const OTHER_VOCABULARIES: [&str; 5] =
    ["tokenizer.model", "sentencepiece.bpe.model", "spiece.model", "tiktoken.model", "tekken.json"];

/// The release of transformers whose choice among `fast_tokenizer_files` is made.
const RELEASE: [u32; 3] = [5, 27, 1];

/// Where a checkpoint's tokenizer is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TokenizerFiles<'a> {
    pub(crate) model: &'a Source,
    pub(crate) adapter: Option<&'a Source>,
}

/// A tokenizer's files, as if they were in one folder.
pub(super) struct TokenizerFolder<'a> {
    /// Where the vocabulary is.
    pub(super) source: &'a Source,
    /// An adapter without a vocabulary, whose other files and keys override those of `source`.
    pub(super) overlay: Option<&'a Source>,
    /// Empty if there is no such file.
    pub(super) settings: Settings,
}

impl<'a> TokenizerFiles<'a> {
    pub(super) fn folder(self) -> Result<TokenizerFolder<'a>> {
        let Some(adapter) = self.adapter else { return TokenizerFolder::of(self.model) };
        let own = TokenizerFolder::of(adapter)?;
        if own.has_vocabulary_other_than(self.model)? {
            return Ok(own);
        }
        let mut folder =
            TokenizerFolder { overlay: Some(adapter), ..TokenizerFolder::of(self.model)? };
        if !own.settings.values.is_empty() {
            folder.settings.path = own.settings.path;
            folder.settings.values.extend(own.settings.values);
        }
        Ok(folder)
    }

    /// The adapter if it has a chat template, or else the model.
    pub(super) fn template_source(self) -> Result<&'a Source> {
        let Some(adapter) = self.adapter else { return Ok(self.model) };
        let mut has_template = TokenizerFolder::of(adapter)?.settings.is_set("chat_template");
        for name in TEMPLATES {
            has_template |= adapter.find(name)?.is_some();
        }
        Ok(if has_template { adapter } else { self.model })
    }
}

/// Files such as `tokenizer.4.0.json`, each for the releases of transformers from that one on.
pub(super) fn versions(settings: &Settings) -> Result<Vec<String>> {
    settings.get_or("fast_tokenizer_files", Vec::new())
}

impl<'a> TokenizerFolder<'a> {
    pub(super) fn of(source: &'a Source) -> Result<Self> {
        let path = PathBuf::from(format!("{source}/{SETTINGS}"));
        let settings = match source.gguf() {
            Some(metadata) => gguf::tokenizer_settings(metadata)?,
            None => source.settings(SETTINGS)?.unwrap_or(Settings { path, values: Map::new() }),
        };
        Ok(Self { source, overlay: None, settings })
    }

    pub(super) fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        let overlay = self.overlay.map(|overlay| overlay.find(name)).transpose()?.flatten();
        if overlay.is_some() { Ok(overlay) } else { self.source.find(name) }
    }

    /// Whether it has files that give a tokenizer, or that change a GGUF file's.
    pub(super) fn has_own_files(&self) -> Result<bool> {
        let description = self.json_name()?;
        let names = match self.source.gguf() {
            Some(metadata) if !gguf::has_tokenizer(metadata)? => Vec::new(),
            Some(_) => vec![SETTINGS, SPECIAL_TOKENS, ADDED_TOKENS],
            None => [&[&description, "vocab.txt", "vocab.json"][..], &OTHER_VOCABULARIES].concat(),
        };
        for name in names {
            if self.find(name)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A copy of the model's vocabulary with no settings is no tokenizer of its own.
    ///
    /// Older trainers saved only the SentencePiece file, which the model's `tokenizer.json` stands
    /// for unless the model has another.
    fn has_vocabulary_other_than(&self, model: &Source) -> Result<bool> {
        let source = self.source;
        let read = |path: PathBuf| fs::read(&path).in_file(&path);
        for name in [&self.json_name()?, "vocab.txt", "vocab.json"] {
            let Some(own) = source.find(name)? else { continue };
            if !self.settings.values.is_empty() {
                return Ok(true);
            }
            let differs = Some(read(own)?) != model.find(name)?.map(read).transpose()?;
            if differs {
                log::warn!(
                    "{source} has its own {name} but no {SETTINGS}; that of {model} is not used with it"
                );
            }
            return Ok(differs);
        }
        for name in OTHER_VOCABULARIES {
            let Some(own) = source.find(name)? else { continue };
            let Some(theirs) = model.find(name)? else {
                log::warn!(
                    "the {name} of {source} cannot be read, so the vocabulary of {model} is used"
                );
                return Ok(false);
            };
            return Ok(read(own)? != read(theirs)?);
        }
        Ok(false)
    }

    /// `tokenizer.json`, or the version that takes its place.
    pub(super) fn json_name(&self) -> Result<String> {
        let names = versions(&self.settings)?;
        let versions = names.iter().filter_map(|name| {
            Some((name.split_once("tokenizer.")?.1.strip_suffix(".json")?, name.as_str()))
        });
        // As in transformers, they are put in order as text and then compared as numbers.
        let mut versions: Vec<_> = versions.collect();
        versions.sort_unstable();
        let mut chosen = TOKENIZER_JSON;
        for (version, name) in versions {
            let numbers: Result<Vec<u32>, _> = version.split('.').map(str::parse).collect();
            if numbers.map_err(|_| self.settings.unsupported("fast_tokenizer_files"))?[..]
                > RELEASE[..]
            {
                break;
            }
            chosen = name;
        }
        Ok(chosen.to_owned())
    }
}
