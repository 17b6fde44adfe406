//! One repository's place in the cache, laid out and locked as `huggingface_hub` does it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::{io, process};

use super::failure::Failure;
use super::is_safe_segment;
use super::response::RemoteFile;
use super::verify::verify;
use crate::files::{Settings, gguf};
use crate::source::gguf::shard_names;

#[derive(Debug)]
pub(super) struct Cache {
    pub(super) folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub(super) fn new(root: &Path, repository: &str) -> Self {
        let name = format!("models--{}", repository.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub(super) fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// Whether the snapshot has weights with all their shards. If so it has been used, and is
    /// probably complete.
    pub(super) fn has_weights(&self, commit: &str) -> bool {
        let snapshot = self.snapshot(commit);
        let entries = snapshot.read_dir().into_iter().flatten().flatten();
        let files = entries.map(|entry| entry.path()).filter(|path| path.exists());
        let (indexes, others): (Vec<_>, Vec<_>) =
            files.partition(|path| path.to_string_lossy().ends_with(".index.json"));
        let is_whole_gguf = |path: &PathBuf| {
            let shards = path.file_name().and_then(|name| shard_names(name.to_str()?));
            gguf::has_extension(path)
                && shards.iter().flatten().all(|shard| snapshot.join(shard).exists())
        };
        if others.iter().any(is_whole_gguf) {
            return true;
        }
        if indexes.is_empty() {
            let mut endings = others.iter().filter_map(|path| path.extension());
            return endings.any(|ending| ending == "safetensors" || ending == "bin");
        }
        let shards_of = |index: &PathBuf| {
            Settings::read_untracked(index)?.get::<BTreeMap<String, String>>("weight_map").ok()
        };
        indexes
            .iter()
            .filter_map(shards_of)
            .any(|shards| shards.values().all(|shard| snapshot.join(shard).exists()))
    }

    fn reference(&self, revision: &str) -> PathBuf {
        self.folder.join("refs").join(revision)
    }

    /// The commit that `revision` was last seen at, if any of it is here.
    pub(super) fn commit_of(&self, revision: &str) -> Option<String> {
        let recorded = fs::read_to_string(self.reference(revision)).ok();
        let commit = recorded.as_deref().map_or(revision, str::trim);
        (is_safe_segment(commit) && self.snapshot(commit).is_dir()).then(|| commit.to_owned())
    }

    /// Points `revision` at `commit`, unless only the old commit has weights. So a failed update
    /// still leaves a model to use offline.
    pub(super) fn record_commit(&self, revision: &str, commit: &str) -> io::Result<()> {
        let is_kept = self.commit_of(revision).is_some_and(|former| {
            former == commit || self.has_weights(&former) && !self.has_weights(commit)
        });
        if revision == commit || is_kept {
            return Ok(());
        }
        write(&self.reference(revision), commit.as_bytes())
    }

    fn absence(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }

    pub(super) fn records_absence(&self, commit: &str, file: &str) -> bool {
        self.absence(commit, file).is_file()
    }

    /// Errors are ignored: the record only saves a request, and the cache may be read-only.
    pub(super) fn record_absence(&self, commit: &str, file: &str) {
        _ = write(&self.absence(commit, file), b"");
        // A mirror may list more than it has.
        if let Some(mut names) = self.listing(commit)
            && names.remove(file)
        {
            self.record_listing(commit, &names);
        }
    }

    /// Kept apart from `huggingface_hub`'s `trees` folder, where Python expects details that the
    /// Hub's short listing lacks.
    fn listing_file(&self, commit: &str) -> PathBuf {
        self.folder.join(".listings").join(format!("{commit}.json"))
    }

    pub(super) fn listing(&self, commit: &str) -> Option<BTreeSet<String>> {
        serde_json::from_slice(&fs::read(self.listing_file(commit)).ok()?).ok()
    }

    /// As [`record_absence`](Self::record_absence), it may fail without harm.
    pub(super) fn record_listing(&self, commit: &str, names: &BTreeSet<String>) {
        _ = write(&self.listing_file(commit), serde_json::json!(names).to_string().as_bytes());
    }

    /// Puts `remote` in a snapshot as `file`. Unless its content is here already, `download` must
    /// complete and verify the partial file that it is given.
    pub(super) fn store(
        &self,
        commit: &str,
        file: &str,
        remote: &RemoteFile,
        download: impl FnOnce(&Path) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let etag = &remote.etag;
        let path = self.snapshot(commit).join(file);
        let blobs = self.folder.join("blobs");
        let blob = blobs.join(etag);
        fs::create_dir_all(&blobs)?;

        let lock = self.lock(etag, file);
        if path.exists() {
            return Ok(());
        }
        if verify(&blob, remote).is_err() {
            // Some file systems have no locks. Nothing is shared there, so nothing is resumed.
            let owner = if lock.is_ok() { String::new() } else { format!(".{}", process::id()) };
            let partial = blobs.join(format!("{etag}{owner}.incomplete"));
            download(&partial)?;
            fs::rename(partial, &blob)?;
        }

        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        // A link to a blob that has since been removed would be in the way.
        _ = fs::remove_file(&path);
        // Otherwise Python would still take the file to be absent.
        _ = fs::remove_file(self.absence(commit, file));
        #[cfg(unix)]
        let linked = {
            let top = "../".repeat(Path::new(file).components().count() + 1);
            std::os::unix::fs::symlink(format!("{top}blobs/{etag}"), &path)
        };
        #[cfg(not(unix))]
        let linked = fs::hard_link(&blob, &path);
        if path.exists() { Ok(()) } else { Ok(linked?) }
    }

    /// Waits for the `flock` that Python takes on a blob. Closing the file releases it.
    fn lock(&self, etag: &str, file: &str) -> io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        let path = self.locks.join(format!("{etag}.lock"));
        loop {
            let lock = File::options().append(true).create(true).open(&path)?;
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    log::warn!("waiting for another download of {file}: {}", path.display());
                    lock.lock()?;
                }
                outcome => outcome?,
            }
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, PermissionsExt};

                // Some releases of Python's `filelock` delete the file as they unlock it.
                // Some network file systems count no links for any file, hence the second test.
                let held = lock.metadata()?;
                let is_still_there = || path.metadata().is_ok_and(|now| now.ino() == held.ino());
                if held.nlink() == 0 && !is_still_there() {
                    continue;
                }
                // Other users in the group must be able to open it, and only its owner can set
                // that.
                _ = lock.set_permissions(fs::Permissions::from_mode(0o664));
            }
            return Ok(lock);
        }
    }
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    tensorhal_files::write_whole(path, bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_moves_only_to_a_commit_that_has_every_shard() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::new(root.path(), "owner/model");
        let branch_after_storing = |commit: &str, file: &str, content: &str| {
            write(&cache.snapshot(commit).join(file), content.as_bytes()).unwrap();
            cache.record_commit("main", commit).unwrap();
            cache.commit_of("main").unwrap()
        };
        let index = r#"{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}"#;
        assert_eq!(branch_after_storing("old", "model.safetensors", ""), "old");
        assert_eq!(branch_after_storing("new", "model.safetensors.index.json", index), "old");
        assert_eq!(branch_after_storing("new", "1.safetensors", ""), "old");
        assert_eq!(branch_after_storing("new", "2.safetensors", ""), "new");
    }
}
