//! Errors and panics on their way across the boundary.

use std::ffi::c_char;
use std::mem::offset_of;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::*;
use crate::{Error, ErrorKind, Result};

const STATUSES: [(ThStatus, ErrorKind); 4] = [
    (TH_OUT_OF_MEMORY, ErrorKind::OutOfMemory),
    (TH_ABSENT, ErrorKind::DeviceAbsent),
    (TH_INVALID_OPTION, ErrorKind::InvalidOption),
    (TH_UNSUPPORTED, ErrorKind::Unsupported),
];

impl Default for ThError {
    fn default() -> Self {
        let empty = [0; TH_MESSAGE_BYTES];
        Self {
            size: record_size::<Self>(),
            has_vendor_code: 0,
            vendor_code: 0,
            message: empty,
            vendor_message: empty,
            is_refusal: 0,
            reserved: 0,
        }
    }
}

impl ThError {
    /// Makes a call that takes an error record, and turns its failure into an [`Error`].
    ///
    /// `slot` names the call if the callee gives no message.
    #[inline]
    pub fn check(slot: &str, call: impl FnOnce(*mut Self) -> ThStatus) -> Result<()> {
        let mut record = Self::default();
        match call(&raw mut record) {
            TH_OK => Ok(()),
            status => Err(record.to_error(slot, status)),
        }
    }

    /// The message, which is cut off at the end of its buffer if it has no NUL.
    pub fn message(&self) -> String {
        read_text(&self.message)
    }

    /// The [`Error`] for a call of `slot` that returned `status`.
    #[cold]
    pub fn to_error(&self, slot: &str, status: ThStatus) -> Error {
        let known = STATUSES.iter().find(|(known, _)| *known == status);
        let kind = known.map_or(ErrorKind::DeviceFault, |&(_, kind)| kind);
        let mut message = self.message();
        if message.is_empty() {
            message = format!("`{slot}` failed with status {status} and no message");
        }
        let error = Error::new(kind, message);
        let error = match self.has_vendor_code {
            0 => error,
            _ => error.with_vendor(self.vendor_code, read_text(&self.vendor_message)),
        };
        if self.is_refusal == 1 { error.into_refusal() } else { error }
    }

    /// Runs `body` for a C caller. Its error or panic becomes a status, and a message in `record`.
    ///
    /// # Safety
    ///
    /// `record` is null or points to a writable record.
    #[inline]
    pub unsafe fn answer(record: *mut Self, body: impl FnOnce() -> Result<ThStatus>) -> ThStatus {
        let error = match catch_panics(body) {
            Ok(Ok(status)) => return status,
            Ok(Err(error)) | Err(error) => error,
        };
        // SAFETY: The caller vouches for the record.
        unsafe { Self::write_error(record, &error) };
        STATUSES
            .iter()
            .find(|(_, kind)| *kind == error.kind())
            .map_or(TH_FAULT, |&(status, _)| status)
    }

    /// Gives a C caller as much of a reason as its record has room for.
    ///
    /// # Safety
    ///
    /// As for [`answer`](Self::answer).
    pub(super) unsafe fn write_error(record: *mut Self, error: &Error) {
        if record.is_null() {
            return;
        }
        // SAFETY: The caller vouches for the record.
        let bytes = unsafe { Self::common_bytes(record) };
        let room_from = |offset: usize| ..bytes.saturating_sub(offset).min(TH_MESSAGE_BYTES);
        let mut whole = Self { is_refusal: error.is_refusal().into(), ..Self::default() };
        write_text(&mut whole.message[room_from(offset_of!(Self, message))], &error.cause());
        if let Some((code, message)) = error.vendor_code().zip(error.vendor_message()) {
            whole.has_vendor_code = 1;
            whole.vendor_code = code;
            let room = room_from(offset_of!(Self, vendor_message));
            write_text(&mut whole.vendor_message[room], message);
        }
        // SAFETY: As above.
        unsafe { whole.write_to(record) };
    }
}

#[inline]
pub(super) fn catch_panics<T>(body: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|payload| {
        let text = payload
            .downcast_ref::<&str>()
            .copied()
            .or(payload.downcast_ref::<String>().map(String::as_str));
        Error::new(
            ErrorKind::DeviceFault,
            format_args!("the plugin panicked: {}", text.unwrap_or("no message")),
        )
    })
}

fn read_text(buffer: &[c_char]) -> String {
    let bytes: Vec<u8> =
        buffer.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Cuts `text` between characters if it is too long.
fn write_text(buffer: &mut [c_char], text: &str) {
    let fits = |&end: &usize| text.is_char_boundary(end);
    let end = (0..buffer.len()).rev().find(fits).unwrap_or(0);
    for (place, byte) in buffer.iter_mut().zip(text[..end].bytes().chain([0])) {
        *place = c_char::from_ne_bytes([byte]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crossing(error: Error) -> Error {
        // SAFETY: `check` passes a live record.
        ThError::check("test", |record| unsafe { ThError::answer(record, || Err(error)) })
            .unwrap_err()
    }

    #[test]
    fn an_error_keeps_its_kind_words_and_vendor_code() {
        let sent =
            Error::mismatch(ErrorKind::OutOfMemory, "block", "1 byte", 2).with_vendor(-7, "full");
        let received = crossing(sent.clone());
        assert_eq!((received.kind(), received.to_string()), (sent.kind(), sent.to_string()));
    }

    #[test]
    fn an_error_is_a_refusal_only_if_it_was_sent_as_one() {
        let fault = Error::new(ErrorKind::Unsupported, "no such shape");
        assert!(!crossing(fault.clone()).is_refusal());
        assert!(crossing(fault.into_refusal()).is_refusal());
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let received = crossing(Error::new(ErrorKind::DeviceFault, "é".repeat(2000)));
        assert_eq!(received.to_string(), "é".repeat(511));
    }
}
