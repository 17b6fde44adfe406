//! Operators that a setting makes refuse every call, as the closed tiling of a release might.

use std::collections::BTreeMap;
use std::num::NonZeroI32;
use std::str::FromStr;

use super::table::all_operators;
use crate::failure::{Failure, Result};

/// The status with which each operator refuses, by its name without `aclnn`.
#[derive(Default)]
pub(crate) struct Refusals(BTreeMap<&'static str, NonZeroI32>);

impl Refusals {
    pub(crate) fn check(&self, operator: &str) -> Result {
        match self.0.get(operator.trim_start_matches("aclnn")) {
            Some(status) => Err(Failure::new(status.get(), "a refusal chosen by the test")),
            None => Ok(()),
        }
    }
}

impl FromStr for Refusals {
    type Err = ();

    fn from_str(text: &str) -> std::result::Result<Self, ()> {
        let entry = |entry: &str| {
            let (name, status) = entry.trim_start_matches("aclnn").split_once('=')?;
            let operator = all_operators().into_iter().find(|&known| known == name)?;
            Some((operator, status.parse().ok()?))
        };
        text.split(',').map(entry).collect::<Option<_>>().map(Self).ok_or(())
    }
}
