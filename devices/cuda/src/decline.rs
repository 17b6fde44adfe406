//! How planning ends when it gives no launch sequence.

use tensorhal_hal::{Error, Result};

pub(crate) enum Stop {
    /// The runtime is to take another route, for this reason.
    Declined(&'static str),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) type Planning<T = ()> = Result<T, Stop>;
