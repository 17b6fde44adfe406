//! What a tape and its contexts share: the storage that has a gradient, and the steps so far.

use std::mem;
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, ThreadId};

use rustc_hash::{FxHashMap, FxHashSet};
use tensorhal_hal::{Format, Result};

use super::no_gradient;
use super::recompute::{ActiveSection, Section};
use super::step::TapeStep;
use crate::Tensor;
use crate::runtime::lock;

#[derive(Default)]
pub(crate) struct TapeLog(Mutex<State>);

#[derive(Default)]
pub(super) struct State {
    tracked: FxHashMap<u64, Tracked>,
    pub(super) entries: Vec<Entry>,
    /// The threads that are inside a call that has a rule. Its decomposition is not recorded.
    pub(super) paused: Vec<ThreadId>,
    pub(super) run: Option<ActiveSection>,
}

pub(super) enum Entry {
    Step(TapeStep),
    Section(Section),
}

struct Tracked {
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

impl TapeLog {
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
    pub(super) fn is_tracked(&self, tensor: &Tensor) -> Result<bool> {
        let Some(tracked) = self.tracked.get(&tensor.storage().id()) else { return Ok(false) };
        if tracked.origin == Origin::Forgotten {
            Err(no_gradient("a tensor left Tape::recomputed other than as one of its results"))
        } else if tracked.version != tensor.storage().version() {
            Err(no_gradient(
                "a tensor on the tape was written in place, and not by the tape's context; start a \
                 new tape after changing it",
            ))
        } else if tracked.format != tensor.format() {
            Err(no_gradient(format_args!("it is the raw storage of an {} tensor", tracked.format)))
        } else {
            Ok(true)
        }
    }

    pub(super) fn watch(&mut self, tensor: &Tensor) -> Result<()> {
        if self.is_tracked(tensor)? && !self.is_watched(tensor) {
            return Err(no_gradient(
                "only inputs can be watched, and the tape has computed this tensor",
            ));
        }
        self.track(tensor, Origin::Watched);
        Ok(())
    }

    pub(super) fn is_watched(&self, tensor: &Tensor) -> bool {
        self.tracked.get(&tensor.storage().id()).is_some_and(|it| it.origin == Origin::Watched)
    }

    pub(super) fn watched(&self) -> FxHashSet<u64> {
        let watched = self.tracked.iter().filter(|(_, it)| it.origin == Origin::Watched);
        watched.map(|(&storage, _)| storage).collect()
    }

    pub(super) fn track_result(&mut self, tensor: &Tensor) {
        self.track(tensor, Origin::Computed);
    }

    pub(super) fn forget(&mut self, storage: u64) {
        self.tracked.entry(storage).and_modify(|it| it.origin = Origin::Forgotten);
    }

    fn track(&mut self, tensor: &Tensor, origin: Origin) {
        let storage = tensor.storage();
        let format = tensor.format();
        self.tracked.insert(storage.id(), Tracked { origin, version: storage.version(), format });
    }
}
