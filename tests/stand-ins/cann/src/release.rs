//! Which release the stand-in plays, where an operator differs between them.

use std::sync::atomic::{AtomicBool, Ordering};

static IS_8_1: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_8_1() -> bool {
    IS_8_1.load(Ordering::Relaxed)
}

/// Called when the operator library of the single arrangement is loaded.
#[unsafe(export_name = "stand_in_cann_note_release_8_1")]
extern "C" fn note_release_8_1() {
    IS_8_1.store(true, Ordering::Relaxed);
}
