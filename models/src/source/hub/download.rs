//! Downloads one file, resuming from whatever an earlier attempt or run left.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;

use super::client::Client;
use super::failure::Failure;
use super::response::{Content, RemoteFile};
use super::retry::Retries;
use super::verify::{algorithm_of, verify};
use crate::progress;

/// Each damaged copy costs a whole download, and a server that keeps sending wrong bytes is
/// unlikely to recover.
const MAX_DAMAGED_COPIES: u32 = 3;

pub(super) struct Download<'a> {
    pub(super) client: &'a Client,
    pub(super) remote: &'a RemoteFile,
    /// The name on the progress bar.
    pub(super) label: &'a str,
    /// The file that is downloaded into.
    pub(super) partial: &'a Path,
}

impl Download<'_> {
    /// On success, the partial file is complete, verified and on the disk.
    pub(super) fn run(&self, retries: Retries) -> Result<(), Failure> {
        // Resume another run's bytes only if a hash can verify the result.
        let is_resumable = algorithm_of(&self.remote.etag).is_some();
        let file =
            File::options().write(true).create(true).truncate(!is_resumable).open(self.partial)?;
        let outcome = self.complete(&file, retries);
        if outcome.is_err() && (!is_resumable || file.metadata()?.len() == 0) {
            // The failure of the download is the one to report.
            _ = fs::remove_file(self.partial);
        }
        outcome
    }

    fn complete(&self, file: &File, mut retries: Retries) -> Result<(), Failure> {
        let mut furthest = file.metadata()?.len();
        let mut damaged_copies = 0;
        while let Err(failure) = self.extend(file).and_then(|()| verify(self.partial, self.remote))
        {
            if matches!(failure, Failure::Damaged(_)) {
                file.set_len(0)?;
                damaged_copies += 1;
                if damaged_copies == MAX_DAMAGED_COPIES {
                    return Err(failure);
                }
            }
            // A server that ignores `Range` sends the same bytes again, which is no progress.
            let length = file.metadata()?.len();
            if length > furthest {
                furthest = length;
                retries.reset();
            }
            retries.wait_after(failure)?;
        }
        Ok(file.sync_all()?)
    }

    /// Makes one request for the bytes that `file` lacks.
    fn extend(&self, mut file: &File) -> Result<(), Failure> {
        let kept = file.metadata()?.len();
        if self.remote.bytes.is_some_and(|bytes| kept >= bytes) {
            return Ok(());
        }
        let Content { start, total, reader } = self.client.open(&self.remote.address, kept)?;
        if let Some((expected, total)) = self.remote.bytes.zip(total)
            && total != expected
        {
            return Err(Failure::Damaged(format!("expected {expected} bytes, got {total}")));
        }
        if start > kept {
            return Err(Failure::Damaged(format!("expected byte {kept} next, got byte {start}")));
        }
        file.set_len(start)?;
        file.seek(SeekFrom::Start(start))?;

        let total = self.remote.bytes.or(total);
        let bar = progress::bar(self.label, total.unwrap_or(0)).with_position(start);
        // One byte too many is enough to fail the check, and an endless body cannot fill the disk.
        let limit = total.map_or(u64::MAX, |total| total.saturating_sub(start).saturating_add(1));
        copy(bar.wrap_read(reader.take(limit)), file)?;

        let length = file.metadata()?.len();
        match total.filter(|&total| length < total) {
            Some(total) => Err(Failure::Interrupted(format!("received {length} of {total} bytes"))),
            None => Ok(()),
        }
    }
}

/// Unlike `io::copy`, it tells a failure of the network from one of the disk.
fn copy(mut body: impl Read, mut file: &File) -> Result<(), Failure> {
    let mut buffer = vec![0; 1 << 18];
    loop {
        match body.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => file.write_all(&buffer[..length])?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(Failure::Interrupted(error.to_string())),
        }
    }
}
