//! What the names of GGUF files tell.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::files::gguf;

/// The stem of `STEM-00002-of-00003.gguf`, and how many shards there are.
fn split_shard(file: &str) -> Option<(&str, usize)> {
    let (rest, count) = file.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    let parse = |digits: &str| {
        let is_number = digits.len() == 5 && digits.bytes().all(|digit| digit.is_ascii_digit());
        digits.parse::<usize>().ok().filter(|_| is_number)
    };
    let count = parse(count)?;
    (1..=count).contains(&parse(number)?).then_some((stem, count))
}

/// The names of all the shards, in order, if `file` is named as one.
pub(in crate::source) fn shard_names(file: &str) -> Option<Vec<String>> {
    let (stem, count) = split_shard(file)?;
    Some((1..=count).map(|number| format!("{stem}-{number:05}-of-{count:05}.gguf")).collect())
}

/// One file for each model. Vision projectors, importance matrices and hidden files are left out.
pub(super) fn models(files: &BTreeSet<String>) -> Vec<String> {
    let is_model = |file: &&String| {
        let name = file.rsplit('/').next().unwrap_or(file).to_lowercase();
        let is_auxiliary =
            name.contains("mmproj") || name.starts_with("imatrix") || name.contains(".imatrix.");
        gguf::has_extension(Path::new(file)) && !name.starts_with('.') && !is_auxiliary
    };
    let mut models = BTreeMap::new();
    for file in files.iter().filter(is_model) {
        models.entry(split_shard(file).unwrap_or((file, 0))).or_insert(file);
    }
    models.into_values().cloned().collect()
}

/// Whether its name ends in `tag`, in either case, as `model-Q4_K_M.gguf` does in `q4_k_m`.
pub(super) fn has_tag(file: &str, tag: &str) -> bool {
    let whole = || file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    let stem = split_shard(file).map_or_else(whole, |(stem, _)| stem).to_lowercase();
    let before = stem.strip_suffix(&tag.to_lowercase());
    before.is_some_and(|before| !before.ends_with(char::is_alphanumeric))
}
