//! The one error type of the device layer.

use std::fmt::{self, Display};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs that handle some failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An operand has the wrong shape or rank.
    InvalidShape,
    /// An operand has the wrong element type.
    InvalidDType,
    /// An operand's format or strides do not allow the request.
    InvalidLayout,
    /// An axis is not one of the tensor's.
    InvalidAxis,
    /// An index, position or length is out of range.
    InvalidIndex,
    /// An option has an invalid value.
    InvalidOption,
    /// A tensor belongs to another open device.
    WrongDevice,
    /// The device, or the host, has too little memory.
    OutOfMemory,
    /// No permitted route can run the operation.
    Unsupported,
    /// The device, or its vendor's library, is not there.
    DeviceAbsent,
    /// The device failed while doing valid work.
    DeviceFault,
    /// A value that must be finite is NaN or infinite, as is a result on a guarded context.
    NotFinite,
    /// A rank of the group has failed, exited, timed out or made a different call. The group cannot
    /// be used again.
    GroupEnded,
}

/// A failure, with the operation and device that it concerns.
///
/// It reads like `linear on cpu: bias: expected shape [8], got [5]`.
///
/// ```
/// use tensorhal_hal::{Error, ErrorKind};
///
/// let error = Error::mismatch(ErrorKind::InvalidShape, "bias", "shape [4]", "[5]");
/// assert_eq!(error.kind(), ErrorKind::InvalidShape);
/// assert_eq!(error.in_operation("mine").to_string(), "mine: bias: expected shape [4], got [5]");
/// ```
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Details>);

/// No field is a `source`: each is part of the message, and a report would print it twice.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{cause}{}", prefix(.operation, .device), suffix(.vendor))]
struct Details {
    kind: ErrorKind,
    operation: Option<String>,
    device: Option<String>,
    cause: Cause,
    vendor: Option<VendorError>,
    is_refusal: bool,
}

#[derive(Clone, Debug, thiserror::Error)]
enum Cause {
    #[error("{0}")]
    Message(String),
    #[error("{subject}: expected {expected}, got {actual}")]
    Mismatch { subject: String, expected: String, actual: String },
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("vendor code {code}: {message}")]
struct VendorError {
    code: i64,
    message: String,
}

fn prefix(operation: &Option<String>, device: &Option<String>) -> String {
    match (operation, device) {
        (Some(operation), Some(device)) => format!("{operation} on {device}: "),
        (Some(name), None) | (None, Some(name)) => format!("{name}: "),
        (None, None) => String::new(),
    }
}

fn suffix(vendor: &Option<VendorError>) -> String {
    vendor.as_ref().map(|vendor| format!(" ({vendor})")).unwrap_or_default()
}

impl Error {
    /// An error that `message` explains.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self::from_cause(kind, Cause::Message(message.to_string()))
    }

    /// An error saying that `subject` should have been `expected` and was `actual`.
    #[cold]
    pub fn mismatch(
        kind: ErrorKind,
        subject: impl Display,
        expected: impl Display,
        actual: impl Display,
    ) -> Self {
        let cause = Cause::Mismatch {
            subject: subject.to_string(),
            expected: expected.to_string(),
            actual: actual.to_string(),
        };
        Self::from_cause(kind, cause)
    }

    fn from_cause(kind: ErrorKind, cause: Cause) -> Self {
        Self(Box::new(Details {
            kind,
            operation: None,
            device: None,
            cause,
            vendor: None,
            is_refusal: false,
        }))
    }

    /// Names the operation. The last name wins, so callers see the one that they asked for.
    #[must_use]
    pub fn in_operation(mut self, operation: &str) -> Self {
        self.0.operation = Some(operation.to_owned());
        self
    }

    /// Names the kernel whose work failed. It is public only for the runtime.
    #[doc(hidden)]
    #[must_use]
    pub fn in_kernel(mut self, kernel: &str) -> Self {
        let (Cause::Message(start) | Cause::Mismatch { subject: start, .. }) = &mut self.0.cause;
        *start = format!("kernel {kernel}: {start}");
        self
    }

    /// Names the device.
    #[must_use]
    pub fn on_device(mut self, device: &str) -> Self {
        self.0.device = Some(device.to_owned());
        self
    }

    /// Attaches the status code and message of a vendor's library.
    #[must_use]
    pub fn with_vendor(mut self, code: i64, message: impl Display) -> Self {
        self.0.vendor = Some(VendorError { code, message: message.to_string() });
        self
    }

    /// Marks the error of a [launch](crate::Kernel::launch) that has written no output, and that
    /// would fail again for the same descriptor, as when a vendor's library rejects the shapes.
    ///
    /// The runtime then goes on as if the device had declined the descriptor, now and later.
    #[must_use]
    pub fn into_refusal(mut self) -> Self {
        self.0.is_refusal = true;
        self
    }

    /// Whether it is marked as a [refusal](Self::into_refusal). It is public only for the runtime.
    #[doc(hidden)]
    pub fn is_refusal(&self) -> bool {
        self.0.is_refusal
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The operation that failed.
    pub fn operation(&self) -> Option<&str> {
        self.0.operation.as_deref()
    }

    /// The device that it failed on.
    pub fn device(&self) -> Option<&str> {
        self.0.device.as_deref()
    }

    /// What would have been accepted.
    pub fn expected(&self) -> Option<&str> {
        let Cause::Mismatch { expected, .. } = &self.0.cause else { return None };
        Some(expected)
    }

    /// What came instead.
    pub fn actual(&self) -> Option<&str> {
        let Cause::Mismatch { actual, .. } = &self.0.cause else { return None };
        Some(actual)
    }

    /// The vendor's status code.
    pub fn vendor_code(&self) -> Option<i64> {
        Some(self.0.vendor.as_ref()?.code)
    }

    /// The message of the vendor's library.
    pub fn vendor_message(&self) -> Option<&str> {
        Some(&self.0.vendor.as_ref()?.message)
    }

    /// The message without the operation, the device or the vendor's part.
    pub(crate) fn cause(&self) -> String {
        self.0.cause.to_string()
    }
}

/// The message rather than the fields, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", self.kind())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_holds_every_part() {
        let error = Error::mismatch(ErrorKind::InvalidShape, "bias", "shape [4]", "[5]")
            .in_operation("add")
            .in_operation("linear")
            .on_device("npu:0")
            .with_vendor(161_002, "bad shape");
        assert_eq!(
            error.to_string(),
            "linear on npu:0: bias: expected shape [4], got [5] (vendor code 161002: bad shape)"
        );
        assert_eq!((error.expected(), error.actual()), (Some("shape [4]"), Some("[5]")));
        assert_eq!(format!("{error:?}"), format!("{error} (InvalidShape)"));
        assert!(std::error::Error::source(&error).is_none());
    }

    #[test]
    fn a_kernel_is_named_before_the_cause() {
        let plain = Error::new(ErrorKind::DeviceFault, "it timed out").in_kernel("gemm");
        assert_eq!(plain.on_device("cuda:0").to_string(), "cuda:0: kernel gemm: it timed out");
        let mismatch = Error::mismatch(ErrorKind::DeviceFault, "rows", 1, 2).in_kernel("gemm");
        assert_eq!(mismatch.to_string(), "kernel gemm: rows: expected 1, got 2");
    }
}
