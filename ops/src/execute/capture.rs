//! Records what a thread does on a device while it runs as usual.
//!
//! A capture belongs to the thread and not to a context. So it sees work that goes through any
//! other handle on the device, and can refuse a read, which takes no context at all.

use std::cell::RefCell;
use std::ptr;
use std::sync::Arc;

use tensorhal_hal::{Error, ErrorKind, Result};

use super::call::Call;
use super::replay::Captured;
use super::step::{Action, CapturedStep, OwnedCall};
use crate::runtime::{Arena, Runtime};
use crate::tensor::Tensor;

thread_local! {
    static IN_PROGRESS: RefCell<Option<Captured>> = const { RefCell::new(None) };
}

/// Makes its contents the thread's capture again when it is dropped, even by a panic.
struct Restore(Option<Captured>);

impl Drop for Restore {
    fn drop(&mut self) {
        drop(IN_PROGRESS.replace(self.0.take()));
    }
}

pub(crate) fn capture<T>(
    runtime: &Arc<Runtime>,
    work: impl FnOnce() -> Result<T>,
) -> Result<(Captured, T)> {
    if IN_PROGRESS.with_borrow(Option::is_some) {
        return Err(Error::new(ErrorKind::Unsupported, "this thread is in a capture already"));
    }
    let _restore = Restore(IN_PROGRESS.replace(Some(Captured::new(runtime))));
    let result = work()?;
    Ok((IN_PROGRESS.take().expect("only this function ends a capture"), result))
}

/// Runs `work` as if the thread were not capturing.
pub(crate) fn unrecorded<T>(work: impl FnOnce() -> T) -> T {
    let _restore = IN_PROGRESS.try_with(RefCell::take).ok().map(Restore);
    work()
}

/// Does nothing unless this thread is capturing on `runtime`.
fn in_capture<T>(runtime: &Runtime, work: impl FnOnce(&mut Captured) -> T) -> Option<T> {
    // A tensor may be used by the destructor of another of the thread's variables.
    let result = IN_PROGRESS.try_with(|capture| {
        let mut capture = capture.borrow_mut();
        capture.as_mut().filter(|it| ptr::eq(&**it.arena.runtime(), runtime)).map(work)
    });
    result.ok().flatten()
}

pub(crate) fn is_capturing(runtime: &Runtime) -> bool {
    in_capture(runtime, |_| ()).is_some()
}

/// Work on any device but that of this thread's capture would be missing from its replays.
#[inline]
pub(crate) fn refuse_other_device(runtime: &Runtime) -> Result<()> {
    let is_other = |captured: &Captured| !ptr::eq(&**captured.runtime(), runtime);
    if IN_PROGRESS.try_with(|it| it.borrow().as_ref().is_some_and(is_other)) == Ok(true) {
        let message = "it cannot be captured: it runs on another open device than the capture";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(())
}

pub(super) fn arena(runtime: &Runtime) -> Option<Arc<Arena>> {
    in_capture(runtime, |captured| captured.arena.clone())
}

pub(super) fn add_step(runtime: &Runtime, call: Call<'_>, action: impl FnOnce() -> Action) {
    in_capture(runtime, |captured| {
        captured.written.extend(call.outputs.iter().map(|output| output.weak_storage()));
        captured.groups.note(call);
        // SAFETY: The step is kept beside the arena, and dropped first.
        let call = unsafe { OwnedCall::new(call, &captured.arena) };
        captured.steps.push(CapturedStep { call, action: action() });
    });
}

pub(crate) fn add_seed(seed: &Tensor) {
    in_capture(seed.runtime(), |captured| captured.seeds.push(seed.clone()));
}

#[derive(Clone, Copy)]
pub(crate) enum Uncapturable {
    Upload,
    Download,
    Replay,
    Session,
    Training,
}

pub(crate) fn refuse(runtime: &Runtime, what: Uncapturable) -> Result<()> {
    if !is_capturing(runtime) {
        return Ok(());
    }
    let reason = match what {
        Uncapturable::Upload => {
            "it takes values from the host, which a replay would not take again. Make the tensor \
             before the capture, and change it with Context::write"
        }
        Uncapturable::Download => {
            "it gives values to the host or to another library, which a replay would not give \
             again. Return the tensor from the capture, and read it afterwards"
        }
        Uncapturable::Replay => {
            "one graph cannot hold another. Call its operations directly instead"
        }
        Uncapturable::Session => {
            "a session chooses tokens on the host, and replays its own steps. Call it outside the \
             capture"
        }
        Uncapturable::Training => {
            "a trainer uploads each batch and reads each loss. Call it outside the capture"
        }
    };
    Err(Error::new(ErrorKind::Unsupported, format_args!("it cannot be captured: {reason}")))
}
