//! Hashes in the form that the Hub and saved training runs hold them.

use ring::digest::Context;

/// The digest in lower-case hexadecimal.
pub(crate) fn finish_as_hex(hasher: Context) -> String {
    hasher.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
