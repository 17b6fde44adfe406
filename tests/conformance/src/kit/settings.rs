//! Which checks are run, on which cases, and how strictly.

use std::str::FromStr;

use tensorhal::{Fallback, Fusions};

use crate::{Error, Result};

/// The settings of a conformance check. The same settings always try the same cases.
#[derive(Clone, Debug)]
pub struct Kit {
    pub(super) seed: u64,
    pub(super) cases: u32,
    pub(super) fusions: Fusions,
    pub(super) fallback: Fallback,
    pub(super) only: Vec<String>,
    pub(super) identical_to_cpu: bool,
}

impl Default for Kit {
    fn default() -> Self {
        Self {
            seed: 0,
            cases: 32,
            fusions: Fusions::all(),
            fallback: Fallback::Host,
            only: Vec::new(),
            identical_to_cpu: false,
        }
    }
}

impl Kit {
    /// The defaults, with the seed in `TENSORHAL_SEED` and the cases in `TENSORHAL_CASES` if set.
    pub fn from_env() -> Result<Self> {
        let kit = Self::default();
        let (seed, cases) = (variable("TENSORHAL_SEED")?, variable("TENSORHAL_CASES")?);
        Ok(Self { seed: seed.unwrap_or(kit.seed), cases: cases.unwrap_or(kit.cases), ..kit })
    }

    /// Chooses the random cases. The default is 0.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Tries this many random cases for each variant of each operation. The default is 32.
    #[must_use]
    pub fn with_cases(self, cases: u32) -> Self {
        Self { cases, ..self }
    }

    /// Uses only these fusions in the fused half of each comparison.
    #[must_use]
    pub fn with_fusions(self, fusions: Fusions) -> Self {
        Self { fusions, ..self }
    }

    /// With [`Fallback::Deny`], a primitive that the device declines is a failure.
    #[must_use]
    pub fn with_fallback(self, fallback: Fallback) -> Self {
        Self { fallback, ..self }
    }

    /// Also demands the very bits that the CPU gives, as a device that only forwards to it should.
    #[must_use]
    pub fn identical_to_cpu(self) -> Self {
        Self { identical_to_cpu: true, ..self }
    }

    /// Runs only these of the [checks](Self::names).
    #[must_use]
    pub fn only(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { only: names.into_iter().map(Into::into).collect(), ..self }
    }

    pub(super) fn includes(&self, check: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|name| name == check)
    }

    /// Fails if the settings name an unknown check, or ask for no cases.
    pub fn validate(&self) -> Result<()> {
        if self.cases == 0 {
            return Err(Error::Malformed("cases: expected 1 or more, got 0".to_owned()));
        }
        let Some(unknown) = self.only.iter().find(|only| Self::names().all(|name| name != *only))
        else {
            return Ok(());
        };
        let names: Vec<_> = Self::names().collect();
        Err(Error::Malformed(format!(
            "check: expected one of {}, got {unknown:?}",
            names.join(", ")
        )))
    }
}

fn variable<T: FromStr>(name: &str) -> Result<Option<T>> {
    let Some(text) = std::env::var_os(name).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let number = text.to_str().and_then(|text| text.trim().parse().ok());
    number
        .map(Some)
        .ok_or_else(|| Error::Malformed(format!("{name}: expected a whole number, got {text:?}")))
}
