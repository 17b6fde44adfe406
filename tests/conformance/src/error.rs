//! The crate's one error. A result that is merely wrong is a `Verdict` or a `Failure` instead.

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a case could not be read, written or run, or a check could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// A file, a case or a setting is not valid.
    #[error("{0}")]
    Invalid(String),
    /// The operation refused its inputs, or the device failed.
    #[error(transparent)]
    Device(#[from] tensorhal::Error),
}

impl Error {
    /// Names the operation that the caller asked for, in place of one within it.
    pub(crate) fn in_operation(self, operation: &str) -> Self {
        match self {
            Self::Device(error) => Self::Device(error.in_operation(operation)),
            other => other,
        }
    }
}
