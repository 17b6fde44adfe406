//! Capture and replay in the runtime. The kit's `replay` check is what tries a device's own graphs.

mod indices;
mod memory;
mod operations;
mod policies;
mod refusals;

use std::sync::Arc;

use tensorhal::Context;

use crate::support::spy::{Record, Spy};

/// A device without graphs of its own, so that the runtime replays a list of launches.
fn listing_spy() -> (Context, Arc<Record>) {
    Spy::accepting(|_| true).open()
}

/// A device that records graphs of its own.
fn recording_spy() -> (Context, Arc<Record>) {
    let mut spy = Spy::accepting(|_| true);
    spy.records_graphs = true;
    spy.open()
}

fn spies() -> [(Context, Arc<Record>); 2] {
    [listing_spy(), recording_spy()]
}
