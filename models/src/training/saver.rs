//! When a run saves.

use std::time::{Duration, Instant};

use super::factors::Factors;
use super::folder::RunFolder;
use super::state::{Run, Snapshot};
use crate::Result;

/// The least ratio of training time to saving time.
const WORK_PER_SAVE: u32 = 20;
/// The interval between saves is the elapsed time divided by this, so saves get rarer in a long
/// run. `MAX_INTERVAL` caps it, and `WORK_PER_SAVE` overrides both.
const MAX_LOSS_DIVISOR: u32 = 10;
const MAX_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(super) struct Saver {
    pub(super) folder: RunFolder,
    every: Option<usize>,
    start: Instant,
    next: Instant,
}

impl Saver {
    pub(super) fn new(folder: RunFolder, every: Option<usize>) -> Self {
        let start = Instant::now();
        Self { folder, every, start, next: start }
    }

    pub(super) fn is_due(&self, steps_done: usize) -> bool {
        steps_done > 0
            && self.every.map_or_else(
                || Instant::now() >= self.next,
                |every| steps_done.is_multiple_of(every),
            )
    }

    /// Saves `snapshot`, unless the folder already has that step.
    pub(super) fn save(&mut self, run: &Run, factors: &Factors, snapshot: &Snapshot) -> Result<()> {
        if self.folder.saved_step() >= Some(snapshot.steps_done) {
            return Ok(());
        }
        let before = Instant::now();
        self.folder.write(run, factors, snapshot)?;
        let at_risk = (self.start.elapsed() / MAX_LOSS_DIVISOR).min(MAX_INTERVAL);
        self.next = Instant::now() + at_risk.max(WORK_PER_SAVE * before.elapsed());
        Ok(())
    }
}
