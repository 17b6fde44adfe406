//! Events, through which one stream waits for another.

use std::sync::Mutex;

use super::{Mark, lock};

/// Until it is first recorded, it stands for no work.
#[derive(Default)]
pub(crate) struct Event(Mutex<Option<Mark>>);

impl Event {
    pub(crate) fn record(&self, mark: Mark) {
        *lock(&self.0) = Some(mark);
    }

    /// Recording the event again, or destroying it, does not change what this gave.
    pub(crate) fn captured(&self) -> Option<Mark> {
        lock(&self.0).clone()
    }
}
