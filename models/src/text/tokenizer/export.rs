//! The files that give an export its tokenizer and chat templates.

use std::fs;

use super::files::{
    ADDED_TOKENS, OTHER_VOCABULARIES, SETTINGS, SPECIAL_TOKENS, TEMPLATES, TOKENIZER_JSON,
    TokenizerFiles, TokenizerFolder, versions,
};
use super::gguf;
use crate::Result;
use crate::error::InFile;
use crate::files::Settings;
use crate::source::Source;
use crate::text::SideFiles;

const TEMPLATE_FOLDER: &str = "additional_chat_templates";

impl TokenizerFiles<'_> {
    /// Adds the files that give an export this tokenizer and its chat template.
    pub(crate) fn add_to(self, files: &mut SideFiles) -> Result<()> {
        if self.adapter.is_none() && self.model.gguf().is_none() {
            return files.copy_text_files(self.model);
        }
        let folder = self.folder()?;
        for source in [folder.source].into_iter().chain(folder.overlay) {
            copy_tokenizer(source, files)?;
        }
        let templates = self.template_source()?;
        copy_templates(templates, files)?;

        let mut settings = folder.settings.values;
        match TokenizerFolder::of(templates)?.settings.values.get("chat_template") {
            Some(template) => settings.insert("chat_template".to_owned(), template.clone()),
            None => settings.shift_remove("chat_template"),
        };
        if let Some(metadata) = self.model.gguf() {
            let generation = gguf::generation_settings(metadata)?.values;
            files.rewritten.insert("generation_config.json", generation.into());
        }
        if let Some(description) = folder.source.gguf().and_then(|own| self.to_tokenizer_json(own))
        {
            files.rewritten.insert(TOKENIZER_JSON, description);
            settings.insert("tokenizer_class".to_owned(), "TokenizersBackend".into());
        }
        let copied = files.copied.get(SETTINGS).map(|path| Settings::read(path)).transpose()?;
        if settings != copied.map(|copied| copied.values).unwrap_or_default() {
            files.copied.remove(SETTINGS);
            files.rewritten.insert(SETTINGS, settings.into());
        }
        Ok(())
    }
}

impl SideFiles {
    /// Takes whatever `source` has of a tokenizer and of chat templates.
    pub(crate) fn copy_text_files(&mut self, source: &Source) -> Result<()> {
        copy_tokenizer(source, self)?;
        copy_templates(source, self)
    }
}

fn copy_tokenizer(source: &Source, files: &mut SideFiles) -> Result<()> {
    let usual = [SETTINGS, TOKENIZER_JSON, SPECIAL_TOKENS, ADDED_TOKENS];
    for name in
        usual.into_iter().chain(["vocab.txt", "vocab.json", "merges.txt"]).chain(OTHER_VOCABULARIES)
    {
        files.copy(source, name)?;
    }
    let Some(settings) = files.copied.get(SETTINGS) else { return Ok(()) };
    // Settings that cannot be read are still passed on, as the weights do not depend on them.
    match Settings::read(settings).and_then(|settings| versions(&settings)) {
        Ok(names) => names.iter().try_for_each(|name| files.copy(source, name))?,
        Err(error) => log::warn!("{error}; it is copied as it is"),
    }
    Ok(())
}

fn copy_templates(source: &Source, files: &mut SideFiles) -> Result<()> {
    for name in TEMPLATES.into_iter().chain(["chat_template.json"]) {
        files.copy(source, name)?;
    }
    // Only a folder can be searched for templates with other names.
    let others = source.folder().map(|folder| folder.join(TEMPLATE_FOLDER));
    let Some(others) = others.filter(|others| others.is_dir()) else { return Ok(()) };
    for entry in fs::read_dir(&others).in_file(&others)? {
        let name = format!("{TEMPLATE_FOLDER}/{}", entry.in_file(&others)?.file_name().display());
        if name.ends_with(".jinja") {
            files.copy(source, &name)?;
        }
    }
    Ok(())
}
