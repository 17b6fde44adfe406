//! Environment variables, read as Hugging Face's libraries read them.

use std::env;
use std::path::PathBuf;

/// The first of `names` that is set and not empty.
pub(crate) fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| env::var(name).ok().filter(|text| !text.is_empty()))
}

/// As [`variable`], with a leading `~` expanded.
pub(crate) fn path_variable(names: &[&str]) -> Option<PathBuf> {
    let text = variable(names)?;
    Some(match (text.strip_prefix("~/"), env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => text.into(),
    })
}

pub(crate) fn is_switched_on(name: &str) -> bool {
    variable(&[name])
        .is_some_and(|text| ["1", "on", "yes", "true"].contains(&&*text.to_lowercase()))
}
