//! The folder of one communicator, and who is in it.
//!
//! A rank holds a lock on its `seat` file, which the system drops if its process dies. The last to
//! leave removes the folder. One whose ranks all died goes when the next id is made.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::{env, iter, process};

use crate::Trouble;

const PREFIX: &str = "stand-in-ranks-";

/// The bytes of an id: its token over and over, so that one cut short on its way is recognised.
fn id_bytes(token: u64) -> impl Iterator<Item = u8> {
    let word = token.to_le_bytes();
    word.into_iter().chain(iter::repeat(word.map(|byte| !byte)).flatten())
}

/// Fills `id` with one that no other communicator has.
pub fn write_new_id(id: &mut [u8]) {
    for entry in fs::read_dir(env::temp_dir()).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
            Folder(entry.path()).remove_if_deserted();
        }
    }
    let token = RandomState::new().hash_one(process::id());
    id.iter_mut().zip(id_bytes(token)).for_each(|(to, byte)| *to = byte);
}

/// What has become of a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It has not joined yet.
    Expected,
    /// It has joined.
    Present,
    /// It has destroyed or aborted its communicator.
    Left,
    /// Its process ended without doing so.
    Died,
}

pub(crate) struct Folder(PathBuf);

impl Folder {
    pub(crate) fn named_by(id: &[u8]) -> Result<Self, Trouble> {
        let token = id.first_chunk().map_or(0, |&word| u64::from_le_bytes(word));
        if !id.iter().copied().eq(id_bytes(token).take(id.len())) {
            return Err(Trouble::Misuse("the id is not one that the library made".into()));
        }
        Ok(Self(env::temp_dir().join(format!("{PREFIX}{token:016x}"))))
    }

    pub(crate) fn file(&self, name: impl std::fmt::Display, rank: usize) -> PathBuf {
        self.0.join(format!("{name}-{rank}"))
    }

    /// Keeps others from joining or removing the folder while the result lives.
    fn hold(&self) -> io::Result<File> {
        let folder = File::open(&self.0)?;
        folder.lock().map(|()| folder)
    }

    /// Takes a rank's seat, and leaves `note` in it for the others.
    pub(crate) fn sit(&self, rank: usize, note: &str) -> Result<File, Trouble> {
        loop {
            fs::create_dir_all(&self.0)?;
            match self.try_to_sit(rank, note) {
                // The last rank to leave has just taken the folder with it.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    return Err(Trouble::Misuse(format!("rank {rank} joined twice with one id")));
                }
                outcome => return Ok(outcome?),
            }
        }
    }

    fn try_to_sit(&self, rank: usize, note: &str) -> io::Result<File> {
        let _held = self.hold()?;
        let draft = self.file("joining", rank);
        let place = self.file("seat", rank);
        if place.exists() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let mut seat = File::create(&draft)?;
        seat.write_all(note.as_bytes())?;
        seat.lock()?;
        fs::rename(draft, place).map(|()| seat)
    }

    pub(crate) fn presence(&self, rank: usize) -> Presence {
        match File::open(self.file("seat", rank)) {
            Err(_) => Presence::Expected,
            Ok(seat) if seat.try_lock_shared().is_err() => Presence::Present,
            Ok(_) if self.file("left", rank).exists() => Presence::Left,
            Ok(_) => Presence::Died,
        }
    }

    pub(crate) fn leave(&self, rank: usize, seat: &File) {
        // Failing this, the rank looks dead to the others, which is near enough.
        _ = File::create(self.file("left", rank));
        _ = seat.unlock();
        self.remove_if_deserted();
    }

    fn remove_if_deserted(&self) {
        let (Ok(_held), Ok(entries)) = (self.hold(), fs::read_dir(&self.0)) else { return };
        let seat = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.strip_prefix("seat-")?.parse::<usize>().ok()
        };
        if entries.flatten().filter_map(seat).all(|rank| self.presence(rank) != Presence::Present) {
            _ = fs::remove_dir_all(&self.0);
        }
    }
}
