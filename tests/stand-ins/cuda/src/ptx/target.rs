//! The architecture that a module is written for.

use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Target {
    /// As in `sm_80`.
    pub(crate) capability: u32,
    /// Whether it has the suffix `a`, for features that later architectures lack.
    specific: bool,
}

impl Target {
    pub(crate) const SM_90A: Self = Self { capability: 90, specific: true };

    pub(super) fn named(name: &str) -> Option<Self> {
        match name.strip_prefix("sm_")? {
            "90a" => Some(Self::SM_90A),
            number => Some(Self { capability: number.parse().ok()?, specific: false }),
        }
    }

    pub(crate) fn runs_on(self, capability: u32) -> bool {
        if self.specific { capability == self.capability } else { capability >= self.capability }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "sm_{}{}", self.capability, if self.specific { "a" } else { "" })
    }
}
