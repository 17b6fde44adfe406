//! What ranks send each other: a payload, a text, the text's length and a kind.
//!
//! The payload comes first so that a device can download straight into it.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

/// A longer text is cut, and ends with a digest of the whole, since ranks compare their texts.
const MAX_TEXT_BYTES: usize = 4096;
const TRAILER_BYTES: usize = size_of::<u16>() + 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A rank's part in an exchange. Its text says what the rank called.
    Part,
    Heartbeat,
    /// Its text is the last error of the rank's device, if it had any.
    Leaving,
    /// Its text is the cause.
    Failure,
}

#[derive(Clone)]
pub(crate) struct Message {
    pub(super) kind: Kind,
    pub(super) bytes: Arc<Vec<u8>>,
    payload_bytes: usize,
}

impl Message {
    /// Zeros for a payload, with room to become a message without moving.
    pub(super) fn blank_payload(bytes: usize, text: &str) -> Vec<u8> {
        let mut payload = vec![0; bytes + text.len() + TRAILER_BYTES];
        payload.truncate(bytes);
        payload
    }

    pub(crate) fn new(kind: Kind, text: &str, mut payload: Vec<u8>) -> Self {
        let payload_bytes = payload.len();
        let text = shortened(text);
        payload.extend(text.as_bytes());
        payload.extend((text.len() as u16).to_le_bytes());
        payload.push(kind as u8);
        Self { kind, bytes: Arc::new(payload), payload_bytes }
    }

    pub(super) fn parse(bytes: Arc<Vec<u8>>) -> Option<Self> {
        let (rest, &[low, high, code]) = bytes.split_last_chunk::<TRAILER_BYTES>()?;
        let kinds = [Kind::Part, Kind::Heartbeat, Kind::Leaving, Kind::Failure];
        let kind = kinds.into_iter().find(|&kind| kind as u8 == code)?;
        let payload_bytes = rest.len().checked_sub(u16::from_le_bytes([low, high]).into())?;
        Some(Self { kind, bytes, payload_bytes })
    }

    pub(crate) fn payload(&self) -> &[u8] {
        &self.bytes[..self.payload_bytes]
    }

    pub(super) fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes[self.payload_bytes..self.bytes.len() - TRAILER_BYTES])
    }
}

fn shortened(text: &str) -> Cow<'_, str> {
    if text.len() <= MAX_TEXT_BYTES {
        return text.into();
    }
    let start = String::from_utf8_lossy(&text.as_bytes()[..MAX_TEXT_BYTES]);
    format!("{start}… (digest {:x})", FxBuildHasher.hash_one(text)).into()
}
