//! What a tape and its contexts share: the storage that has a gradient, and the steps so far.

use std::mem;
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, ThreadId};

use rustc_hash::{FxHashMap, FxHashSet};
use tensorhal_hal::{Format, Result};

use super::recompute::{Run, Section};
use super::refusal;
use super::step::Step;
use crate::Tensor;
use crate::runtime::lock;

#[derive(Default)]
pub(crate) struct Log(Mutex<State>);

#[derive(Default)]
pub(super) struct State {
    followed: FxHashMap<u64, Followed>,
    pub(super) entries: Vec<Entry>,
    /// The threads that are inside a call that has a rule. Its decomposition is not noted.
    pub(super) paused: Vec<ThreadId>,
    pub(super) run: Option<Run>,
}

pub(super) enum Entry {
    Step(Step),
    Section(Section),
}

struct Followed {
    origin: Origin,
    /// After the last write that the tape knows of.
    version: u64,
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Watched,
    Computed,
    /// It was computed inside a recomputed section, and is not among its results.
    Forgotten,
}

impl Log {
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    pub(super) fn pop(&self) -> Option<Entry> {
        self.lock().entries.pop()
    }

    /// Lets go of every tensor, outside the lock, since another library's deleter may run.
    pub(super) fn close(&self) {
        let state = mem::take(&mut *self.lock());
        drop(state);
    }
}

impl State {
    pub(super) fn is_paused(&self) -> bool {
        self.paused.contains(&thread::current().id())
    }

    /// Whether `tensor` has a gradient. It is an error if it should have one, and cannot.
    pub(super) fn follows(&self, tensor: &Tensor) -> Result<bool> {
        let Some(followed) = self.followed.get(&tensor.storage().id()) else { return Ok(false) };
        if followed.origin == Origin::Forgotten {
            Err(refusal("a tensor left Tape::recomputed other than as one of its results"))
        } else if followed.version != tensor.storage().version() {
            Err(refusal(
                "a tensor that has one was written in place, and not by the tape's context",
            ))
        } else if followed.format != tensor.format() {
            Err(refusal(format_args!("it is the raw storage of an {} tensor", followed.format)))
        } else {
            Ok(true)
        }
    }

    pub(super) fn watch(&mut self, tensor: &Tensor) -> Result<()> {
        if self.follows(tensor)? && !self.is_watched(tensor) {
            return Err(refusal(
                "only inputs can be watched, and the tape has computed this tensor",
            ));
        }
        self.follow(tensor, Origin::Watched);
        Ok(())
    }

    pub(super) fn is_watched(&self, tensor: &Tensor) -> bool {
        self.followed.get(&tensor.storage().id()).is_some_and(|it| it.origin == Origin::Watched)
    }

    pub(super) fn watched(&self) -> FxHashSet<u64> {
        let watched = self.followed.iter().filter(|(_, it)| it.origin == Origin::Watched);
        watched.map(|(&storage, _)| storage).collect()
    }

    pub(super) fn follow_result(&mut self, tensor: &Tensor) {
        self.follow(tensor, Origin::Computed);
    }

    pub(super) fn forget(&mut self, storage: u64) {
        self.followed.entry(storage).and_modify(|it| it.origin = Origin::Forgotten);
    }

    fn follow(&mut self, tensor: &Tensor, origin: Origin) {
        let storage = tensor.storage();
        let format = tensor.format();
        self.followed.insert(storage.id(), Followed { origin, version: storage.version(), format });
    }
}
