//! What an export needs in order to stay a sentence embedder.

use serde_json::Value;

use super::modules::{MODEL_SETTINGS, MODULES, Module, transformer_settings};
use crate::Result;
use crate::files::read_json;
use crate::source::Source;
use crate::text::SideFiles;

impl SideFiles {
    /// `source` is the Transformer's. An export has that at its root, wherever it was.
    pub(crate) fn of_embedder(source: &Source) -> Result<Self> {
        let root = source.root();
        let mut files = Self::default();
        files.copy(&root, MODEL_SETTINGS)?;
        let Some(list) = root.find_to_copy(MODULES)? else { return Ok(files) };
        if let Some((name, settings)) = transformer_settings(source)? {
            files.copied.insert(name.to_owned(), settings.path);
        }
        for module in Module::list(&root)?.unwrap_or_default() {
            if let Err(error) = module.class(&root) {
                log::warn!("{error}, so some of its files may be left out");
            }
            if !["", source.subfolder()].contains(&&*module.folder()) {
                module.files().try_for_each(|name| files.copy(&root, &name))?;
            }
        }
        if source.subfolder().is_empty() {
            files.copied.insert(MODULES.to_owned(), list);
        } else {
            let mut modules: Value = read_json(&list)?;
            modules.pointer_mut("/0/path").into_iter().for_each(|path| *path = "".into());
            files.rewritten.insert(MODULES, modules);
        }
        Ok(files)
    }
}
