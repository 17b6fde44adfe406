//! Finds the case files that paths name, and checks where their outputs would go.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail};
use tensorhal_files::create_folder;
use walkdir::{DirEntry, WalkDir};

use crate::destination::claim_files_in;

/// Each file that `paths` name or hold, and an error for each path that gives none.
///
/// Folders are searched recursively and in order of name for `.safetensors` files.
pub(crate) fn find(paths: &[PathBuf]) -> Vec<Result<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        let before = found.len();
        if path.is_dir() {
            found.extend(search(path));
        } else {
            found.push(Ok(path.clone()));
        }
        if found.len() == before {
            let problem = "expected a folder with .safetensors files, got one with none";
            found.push(Err(anyhow!("{}: {problem}", path.display())));
        }
    }
    found
}

fn search(folder: &Path) -> impl Iterator<Item = Result<PathBuf>> {
    let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    entries.filter_map(|entry| match entry {
        Ok(entry) => is_case_file(&entry).then(|| Ok(entry.into_path())),
        Err(error) => Some(Err(anyhow!("{error}"))),
    })
}

fn is_case_file(entry: &DirEntry) -> bool {
    // macOS leaves a `._` companion beside each file that it copies to a foreign disk.
    let is_companion = entry.file_name().as_encoded_bytes().starts_with(b"._");
    let has_extension = entry
        .path()
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors"));
    entry.file_type().is_file() && has_extension && !is_companion
}

pub(crate) fn output_path(folder: &Path, case: &Path) -> PathBuf {
    folder.join(case.file_name().unwrap_or_default())
}

/// Creates `folder`, unless one output would replace another or replace an input.
pub(crate) fn prepare_outputs(folder: &Path, cases: &[&PathBuf]) -> Result<()> {
    let mut sources = BTreeMap::new();
    for case in cases {
        let output = output_path(folder, case);
        if let Some(other) = sources.insert(output.clone(), case) {
            let other = other.display();
            let case = case.display();
            let output = output.display();
            bail!("--out would write both {other} and {case} to {output}; rename one of them");
        }
    }
    claim_files_in("--out", folder, &sources.into_keys().collect::<Vec<_>>())?;
    create_folder(folder).with_context(|| format!("--out {}", folder.display()))
}
