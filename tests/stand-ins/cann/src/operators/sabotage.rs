//! One launch that a setting makes give a wrong result, and say nothing of it.

use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::table::all_operators;

pub(crate) struct Sabotage {
    /// Without `aclnn`.
    operator: &'static str,
    /// Which of its launches, counting from 1.
    launch: u64,
    launches_so_far: AtomicU64,
}

impl Sabotage {
    /// Counts a launch, and says whether it is the one.
    pub(crate) fn strikes(&self, operator: &str) -> bool {
        operator.trim_start_matches("aclnn") == self.operator
            && self.launches_so_far.fetch_add(1, Relaxed) + 1 == self.launch
    }
}

impl FromStr for Sabotage {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (name, launch) = text.split_once('=').ok_or(())?;
        Ok(Self {
            operator: all_operators().into_iter().find(|&known| known == name).ok_or(())?,
            launch: launch.parse().map_err(drop)?,
            launches_so_far: AtomicU64::new(0),
        })
    }
}
