//! Replays cases in a way that detects a kernel's out-of-bounds writes.
//!
//! Each operand of each launch is moved between guard bytes, and outputs start as NaN. Afterwards
//! everything that the kernel must not write is compared with what was there.

mod device;
mod guarded_copy;
mod rearranged;

use std::collections::BTreeSet;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use tensorhal::hal::{Device, Op, OpDesc};
use tensorhal::{Context, Drivers, ErrorKind, Fallback, Format};

use crate::setup::{OutputLayout, Setup};
use crate::{Case, Outcome, Result, Verdict};
use device::GuardedDevice;

/// An open device whose every launch is checked for stray writes.
///
/// It waits for the device at each launch, so times mean nothing and faults of ordering are hidden.
#[derive(Debug)]
pub struct Guard {
    context: Context,
    first_fault: FirstFault,
    launched: Launched,
    options: Arc<Mutex<LaunchOptions>>,
    has_stray_writes: bool,
}

impl Guard {
    /// Opens the device called `name`.
    pub fn open(drivers: &Drivers, name: &str, fallback: Fallback) -> Result<Self> {
        let first_fault = FirstFault::default();
        let launched = Launched::default();
        let options = Arc::<Mutex<LaunchOptions>>::default();
        let wrap = |device: Box<dyn Device>| -> Box<dyn Device> {
            let device = device.into();
            Box::new(GuardedDevice {
                device,
                first_fault: first_fault.clone(),
                launched: launched.clone(),
                options: options.clone(),
            })
        };
        let context = drivers.open_wrapped(name, wrap)?.with_fallback(fallback);
        Ok(Self { context, first_fault, launched, options, has_stray_writes: false })
    }

    /// As [`Case::replay`], but a stray write fails the case even if the outputs are right, and a
    /// panic in the device is an error.
    pub fn replay(&mut self, case: &Case, format: Format, repeat: usize) -> Result<Outcome> {
        let Setup { guard_scratch, outputs, .. } = case.setup;
        *self.options.lock().unwrap_or_else(PoisonError::into_inner) =
            LaunchOptions { guard_scratch, outputs };
        let replay = AssertUnwindSafe(|| case.replay(&self.context, format, repeat));
        // The panic hook has already printed the message.
        let panicked =
            |_| Err(tensorhal::Error::new(ErrorKind::DeviceFault, "the device panicked").into());
        let outcome = catch_unwind(replay).unwrap_or_else(panicked);
        let Some(reason) = self.first_fault.take() else { return outcome };
        self.has_stray_writes = true;
        let verdict = Verdict { error: f64::INFINITY, tolerance: 0.0, reason: Some(reason) };
        // An error that follows a stray write may be its effect, so the write is what is reported.
        Ok(Outcome { verdict: Some(verdict), ..outcome.unwrap_or_else(|_| Outcome::empty()) })
    }

    /// Whether a kernel has written where it should not, in any replay so far.
    pub(crate) fn has_stray_writes(&self) -> bool {
        self.has_stray_writes
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    pub(crate) fn is_working(&self) -> bool {
        is_working(&self.context)
    }

    /// Discards the launches and faults from outside a replay, which would count against the next.
    pub(crate) fn clear(&self) {
        self.first_fault.take();
        self.take_launched();
    }

    /// The kernels that have been launched since this was last asked.
    pub(crate) fn take_launched(&self) -> BTreeSet<KernelUse> {
        mem::take(&mut self.launched.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Whether an upload and a download succeed. Neither needs a kernel.
pub(crate) fn is_working(context: &Context) -> bool {
    let round_trip = || context.tensor(&[1], &[1i32])?.to_vec::<i32>();
    catch_unwind(AssertUnwindSafe(round_trip)).is_ok_and(|read| read.is_ok())
}

/// What the [`Setup`] of the case being replayed asks of each launch.
#[derive(Clone, Copy, Debug, Default)]
struct LaunchOptions {
    guard_scratch: bool,
    outputs: Option<OutputLayout>,
}

type Launched = Arc<Mutex<BTreeSet<KernelUse>>>;

/// A kernel, and what it was launched for. A plugin need not tell its kernels apart by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KernelUse {
    pub(crate) operation: &'static str,
    /// The function of a unary, binary, reduce or math, or the scheme of a quantised operand.
    pub(crate) function: Option<&'static str>,
    /// That of the first input, or of the output for a select or if there is no input.
    pub(crate) dtype: &'static str,
    pub(crate) kernel: String,
}

impl KernelUse {
    fn new(kernel: &str, desc: &OpDesc) -> Self {
        let function = match *desc.op() {
            Op::Unary(function) => Some(function.name()),
            Op::Binary(function) => Some(function.name()),
            Op::Math(function) => Some(function.name()),
            Op::Reduce { reduction, .. } => Some(reduction.name()),
            _ => desc.operands().find_map(|operand| Some(operand.quantization()?.name())),
        };
        // A select's first input is its condition.
        let typed = desc.input(0).filter(|_| *desc.op() != Op::Select);
        let dtype = typed.unwrap_or(&desc.outputs()[0]).dtype().name();
        Self { operation: desc.op().name(), function, dtype, kernel: kernel.to_owned() }
    }
}

/// The first thing that a kernel did wrong. Clones share it.
#[derive(Clone, Debug, Default)]
struct FirstFault(Arc<Mutex<Option<String>>>);

impl FirstFault {
    fn record(&self, fault: String) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(fault);
    }

    fn take(&self) -> Option<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}
