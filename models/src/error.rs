//! The crate's error type.

use std::fmt::Display;
use std::path::Path;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs that handle some failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An operation on tensors failed. [`Error::operation_error`] has the details.
    Operation,
    /// A file is missing or damaged, cannot be written, or asks for what is not supported.
    File,
    /// The Hugging Face Hub could not supply a file.
    Hub,
    /// An argument does not suit the model.
    Input,
}

/// A failure, with a message that names its cause.
///
/// ```
/// use tensorhal_models::{Checkpoint, ErrorKind};
///
/// let error = Checkpoint::open("./absent").unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::File);
/// assert_eq!(error.to_string(), "./absent: there is no such folder");
/// ```
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Cause);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Operation(tensorhal::Error),
    #[error("{1}")]
    Described(ErrorKind, String),
}

impl Error {
    /// An error with this `message`, for example to return from your own
    /// [`ModelSetter`](crate::ModelSetter).
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self(Cause::Described(kind, message.to_string()))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        match self.0 {
            Cause::Operation(_) => ErrorKind::Operation,
            Cause::Described(kind, _) => kind,
        }
    }

    /// The error of the tensor operation that failed, if that was the cause. Its kind distinguishes
    /// running out of memory from a device fault.
    pub fn operation_error(&self) -> Option<&tensorhal::Error> {
        if let Cause::Operation(error) = &self.0 { Some(error) } else { None }
    }

    /// Converts a session's error. One that names no operation is about the request, and becomes an
    /// input error. Out-of-memory errors and device faults stay operation errors, where callers
    /// look for them.
    pub(crate) fn of_session(error: tensorhal::Error) -> Self {
        use tensorhal::ErrorKind::{InvalidOption, InvalidShape, NotFinite};
        match (error.operation(), error.kind()) {
            (None, InvalidShape | InvalidOption | NotFinite) => Self::input(error),
            _ => error.into(),
        }
    }

    /// The reverse of [`of_session`](Self::of_session).
    pub(crate) fn for_session(self) -> tensorhal::Error {
        match self.0 {
            Cause::Operation(error) => error,
            Cause::Described(_, message) => {
                tensorhal::Error::new(tensorhal::ErrorKind::InvalidOption, message)
            }
        }
    }

    pub(crate) fn input(problem: impl Display) -> Self {
        Self::new(ErrorKind::Input, problem)
    }

    pub(crate) fn file(problem: impl Display) -> Self {
        Self::new(ErrorKind::File, problem)
    }

    pub(crate) fn hub(problem: impl Display) -> Self {
        Self::new(ErrorKind::Hub, problem)
    }

    pub(crate) fn in_file(path: &Path, problem: impl Display) -> Self {
        Self::file(format_args!("{}: {problem}", path.display()))
    }
}

impl From<tensorhal::Error> for Error {
    fn from(error: tensorhal::Error) -> Self {
        Self(Cause::Operation(error))
    }
}

pub(crate) trait InFile<T> {
    /// Prefixes the error with `path`.
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, Problem: Display> InFile<T> for Result<T, Problem> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|problem| Error::in_file(path, problem))
    }
}

/// Returns an [`ErrorKind::Input`] error unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::input(format!($($message)+)));
        }
    };
}
pub(crate) use require;
