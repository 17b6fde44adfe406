//! How the learning rate changes over a run.

use std::f64::consts::PI;
use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// What the learning rate does after any warm-up, as in transformers.
///
/// ```
/// use tensorhal_models::Schedule;
///
/// assert_eq!("cosine".parse::<Schedule>()?, Schedule::Cosine);
/// # Ok::<(), tensorhal_models::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Schedule {
    /// The rate does not change.
    Constant,
    /// It falls in a straight line, and would reach 0 on the step after the last.
    Linear,
    /// It falls along half a cosine wave, and would reach 0 on the step after the last.
    Cosine,
}

impl Schedule {
    const ALL: &[Self] = &[Self::Constant, Self::Linear, Self::Cosine];

    /// Its name in lower case, which it is parsed from.
    pub fn name(self) -> &'static str {
        match self {
            Self::Constant => "constant",
            Self::Linear => "linear",
            Self::Cosine => "cosine",
        }
    }

    /// The fraction of the full learning rate for the step after `done` steps.
    pub(super) fn multiplier(self, done: usize, warmup: usize, steps: usize) -> f64 {
        if done < warmup {
            return done as f64 / warmup as f64;
        }
        let progress = (done - warmup) as f64 / steps.saturating_sub(warmup).max(1) as f64;
        match self {
            Self::Constant => 1.0,
            Self::Linear => 1.0 - progress,
            Self::Cosine => 0.5 * (1.0 + (PI * progress).cos()),
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|schedule| schedule.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|schedule| schedule.name()).collect();
            Error::input(format!(
                "the schedule: expected one of {}, got {name:?}",
                names.join(", ")
            ))
        })
    }
}

/// Saves a schedule by its name. Deriving the traits would make serde part of the public API.
pub(super) mod by_name {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Schedule;

    pub(in crate::training) fn serialize<S: Serializer>(
        schedule: &Schedule,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(schedule.name())
    }

    pub(in crate::training) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Schedule, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}
