//! Which checks are run, on which cases, and how strictly.

use std::str::FromStr;

use tensorhal::{Fallback, Fusions};

use crate::devices::{is_among, required_names};
use crate::{Error, Result};

/// The settings of a conformance check. The [crate's introduction](crate) has an example.
///
/// The same settings try the same cases on every device and in every run, and a device that lists
/// only some types gets as many random cases again in those. A later release may add checks and
/// cases, or draw others from the same seed.
#[derive(Clone, Debug)]
pub struct Kit {
    pub(super) seed: u64,
    pub(super) cases: u32,
    pub(super) fusions: Fusions,
    pub(super) fallback: Fallback,
    /// `None` for all of them.
    checks: Option<Vec<String>>,
    pub(super) identical_to_cpu: bool,
    pub(super) has_clauses: bool,
    /// The devices that may not leave everything to the host.
    required: Vec<String>,
}

impl Default for Kit {
    fn default() -> Self {
        Self {
            seed: 0,
            cases: 32,
            fusions: Fusions::all(),
            fallback: Fallback::Host,
            checks: None,
            identical_to_cpu: false,
            has_clauses: true,
            required: Vec::new(),
        }
    }
}

impl Kit {
    /// The defaults, with the seed in `TENSORHAL_SEED` and the cases in `TENSORHAL_CASES` if set.
    ///
    /// A device that `TENSORHAL_REQUIRE` names then fails if it leaves everything to the host.
    pub fn from_env() -> Result<Self> {
        let kit = Self::default();
        let seed = variable("TENSORHAL_SEED")?;
        let cases = variable("TENSORHAL_CASES")?;
        Ok(Self {
            seed: seed.unwrap_or(kit.seed),
            cases: cases.unwrap_or(kit.cases),
            required: required_names(),
            ..kit
        })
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

    /// Uses only these fusions in the fused half of each comparison. The default is all.
    #[must_use]
    pub fn with_fusions(self, fusions: Fusions) -> Self {
        Self { fusions, ..self }
    }

    /// With [`Fallback::Deny`], a primitive that the device declines is a failure. By default, the
    /// host runs it and the case counts as unsupported.
    #[must_use]
    pub fn with_fallback(self, fallback: Fallback) -> Self {
        Self { fallback, ..self }
    }

    /// Also requires results bit-identical to the CPU's, as a device that forwards to it should
    /// give.
    #[doc(hidden)]
    #[must_use]
    pub fn identical_to_cpu(self) -> Self {
        Self { identical_to_cpu: true, ..self }
    }

    /// Leaves out each operation's fixed cases, for a device that another test runs them on.
    #[doc(hidden)]
    #[must_use]
    pub fn without_clauses(self) -> Self {
        Self { has_clauses: false, ..self }
    }

    /// Runs only these of the [checks](Self::check_names). An unknown name, or no name, makes
    /// [`check`](Self::check) an error.
    #[must_use]
    pub fn with_checks(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { checks: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Fails if the settings name an unknown check, or ask for no checks or no cases.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<()> {
        let known: Vec<_> = Self::check_names().collect();
        let mut chosen = self.checks.iter().flatten();
        let problem = if self.cases == 0 {
            "cases: expected 1 or more, got 0".to_owned()
        } else if self.checks.as_ref().is_some_and(Vec::is_empty) {
            "checks: expected 1 or more, got none".to_owned()
        } else if let Some(unknown) = chosen.find(|name| !known.contains(&name.as_str())) {
            format!("check: expected one of {}, got {unknown:?}", known.join(", "))
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem))
    }

    pub(super) fn requires(&self, device: &str) -> bool {
        is_among(&self.required, device)
    }

    pub(super) fn includes(&self, check: &str) -> bool {
        self.checks.as_ref().is_none_or(|names| names.iter().any(|name| name == check))
    }
}

/// The whole number in the environment variable `name`, unless it is unset or empty.
fn variable<T: FromStr>(name: &str) -> Result<Option<T>> {
    let Some(text) = std::env::var_os(name).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    match text.to_string_lossy().trim().parse() {
        Ok(number) => Ok(Some(number)),
        Err(_) => Err(Error::Invalid(format!("{name}: expected a whole number, got {text:?}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_choice_of_checks_is_an_error() {
        let kit = Kit::default().with_checks(Kit::check_names().filter(|_| false));
        let error = kit.check(&tensorhal::Drivers::new(), "cpu").unwrap_err();
        assert_eq!(error.to_string(), "checks: expected 1 or more, got none");
    }
}
