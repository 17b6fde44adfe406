//! Checks a file against its size, and against its ETag, which on the Hub is a hash.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use ring::digest::{Algorithm, Context, SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256};

use super::failure::Failure;
use super::response::RemoteFile;
use crate::digest::finish_as_hex;

/// The hash function that `etag` could come from.
pub(super) fn algorithm_of(etag: &str) -> Option<&'static Algorithm> {
    let is_hexadecimal = etag.bytes().all(|byte| byte.is_ascii_hexdigit());
    [&SHA1, &SHA256].into_iter().find(|hash| is_hexadecimal && etag.len() == 2 * hash.output_len())
}

pub(super) fn verify(path: &Path, remote: &RemoteFile) -> Result<(), Failure> {
    let bytes = path.metadata()?.len();
    if let Some(expected) = remote.bytes.filter(|&expected| expected != bytes) {
        return Err(Failure::Damaged(format!("expected {expected} bytes, got {bytes}")));
    }
    let Some(algorithm) = algorithm_of(&remote.etag) else { return Ok(()) };
    // LFS hashes the content alone, and Git puts a header first. Either may use either function,
    // as Git has repositories in SHA-256 and some mirrors give the SHA-1 of the content.
    for header in [String::new(), format!("blob {bytes}\0")] {
        if hash(algorithm, &header, path)?.eq_ignore_ascii_case(&remote.etag) {
            return Ok(());
        }
    }
    Err(Failure::Damaged(format!("its hash is not {}", remote.etag)))
}

fn hash(algorithm: &'static Algorithm, header: &str, path: &Path) -> io::Result<String> {
    let mut state = Context::new(algorithm);
    state.update(header.as_bytes());
    let mut reader = BufReader::with_capacity(1 << 18, File::open(path)?);
    while let chunk @ [_, ..] = reader.fill_buf()? {
        state.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    Ok(finish_as_hex(state))
}
