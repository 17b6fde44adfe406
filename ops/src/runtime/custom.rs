//! Runs a program's own code while the device is held: its kernels, and its closures on host memory.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::{fmt, ptr, slice};

use tensorhal_hal::{DType, Device, Error, ErrorKind, Interop, Offer, OpDesc, Platform, Result};

use super::indices::{ValueRange, record_writes};
use super::queue::Queue;
use super::step::Action;
use super::{Runtime, capture, lock};
use crate::call::Call;
use crate::custom::{Definition, HostClosure, KernelRequest};
use crate::{Element, Tensor, check};

/// A task with fewer elements costs more to hand out than to do.
const LEAST_TASK_ELEMENTS: usize = 4096;

thread_local! {
    static IS_IN_CUSTOM_CODE: Cell<bool> = const { Cell::new(false) };
}

/// Custom code runs under a queue's lock, so taking one there would never return. The panic ends in
/// [`guarded`], as an error.
#[inline]
pub(super) fn refuse_reentry() {
    assert!(
        !IS_IN_CUSTOM_CODE.get(),
        "only the decomposition of a custom operation may use a Context or read a Tensor"
    );
}

fn guarded<T>(code: impl FnOnce() -> Result<T>) -> Result<T> {
    let was_inside = IS_IN_CUSTOM_CODE.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(code));
    IS_IN_CUSTOM_CODE.set(was_inside);
    outcome.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("with no message");
        Err(Error::new(ErrorKind::DeviceFault, format_args!("its own code panicked: {text}")))
    })
}

pub(super) fn in_vendor_context(
    device: &dyn Device,
    mut code: impl FnMut() -> Result<()>,
) -> Result<()> {
    match device.interop() {
        Some(interop) => interop.with_context(&mut || guarded(&mut code)),
        None => guarded(code),
    }
}

/// Drops kernels with the vendor's context current, which a custom one may need to unload itself.
pub(super) fn drop_kernels<T>(device: &dyn Device, kernels: T) {
    let (Some(interop), mut kernels) = (device.interop(), Some(kernels)) else { return };
    // Nobody could act on a failure, and the kernels are dropped either way.
    _ = interop.with_context(&mut || {
        kernels = None;
        Ok(())
    });
}

/// Asks a custom operation for a kernel, as a device is asked for one of ours.
pub(super) fn prepare(runtime: &Runtime, definition: &Definition, desc: &OpDesc) -> Result<Offer> {
    let mut offer = Offer::Declined("it has no kernel".to_owned());
    if let Some(kernels) = &definition.kernels {
        let request = KernelRequest {
            device: runtime.name(),
            info: runtime.info(),
            platform: runtime.platform(),
            stream: runtime.device.interop().map_or(0, Interop::stream),
            desc,
        };
        in_vendor_context(&*runtime.device, || kernels(&request).map(|given| offer = given))?;
    }
    Ok(offer)
}

impl Queue<'_> {
    /// Runs `closure` on the operands where they lie. They must be contiguous and on the host, and
    /// the outputs must share no memory with any other operand.
    pub(crate) fn lend(&self, call: Call<'_>, closure: &HostClosure) -> Result<()> {
        let interop = self.device().interop().filter(|it| it.platform() == Platform::Host);
        let threads =
            Threads { device: interop.expect("only host memory is lent"), turn: Mutex::default() };
        assert!(call.operands().all(Tensor::is_contiguous));
        self.check_each_index(call)?;
        let inputs: Vec<_> = call.inputs.iter().flatten().map(|&input| HostInput(input)).collect();
        let outputs = call.outputs.iter().map(|&output| HostOutput(output)).collect();
        let run = || guarded(|| closure(&inputs, outputs, &threads));
        record_writes(call.outputs, |_| true, |_| ValueRange::UNKNOWN, run)?;
        capture::note(self.runtime(), call, || Action::RunClosure);
        Ok(())
    }
}

/// The first element of a tensor in host memory, or a pointer that suits an empty slice.
fn first_element<T: Element>(role: &str, tensor: &Tensor) -> Result<*mut T> {
    check::dtype(role, tensor, T::DTYPE)?;
    Ok(match tensor.is_empty() {
        true => ptr::dangling_mut(),
        false => ptr::with_exposed_provenance_mut(tensor.region().address() as usize),
    })
}

/// An input of a custom operation, in host memory.
#[derive(Clone, Copy)]
pub struct HostInput<'a>(&'a Tensor);

impl<'a> HostInput<'a> {
    /// The element type.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// The size of each axis.
    pub fn shape(&self) -> &'a [usize] {
        self.0.shape()
    }

    /// The values in row-major order. `T` must be the element type.
    pub fn values<T: Element>(&self) -> Result<&'a [T]> {
        let first = first_element::<T>("an input", self.0)?;
        let count = self.0.elements();
        // SAFETY: The tensor is contiguous, initialised host memory, which nothing writes while the
        // queue is held. Any bytes are a value of any element type but bool, which is checked.
        unsafe {
            if T::DTYPE == DType::Bool {
                check::bools(slice::from_raw_parts(first.cast(), count))?;
            }
            Ok(slice::from_raw_parts(first, count))
        }
    }
}

/// An output of a custom operation, in host memory.
pub struct HostOutput<'a>(&'a Tensor);

impl<'a> HostOutput<'a> {
    /// The element type.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// The size of each axis.
    pub fn shape(&self) -> &'a [usize] {
        self.0.shape()
    }

    /// The places of the values, in row-major order. They hold leftovers, so write every one. `T`
    /// must be the element type.
    pub fn into_values<T: Element>(self) -> Result<&'a mut [T]> {
        let first = first_element::<T>("an output", self.0)?;
        let count = self.0.elements();
        // SAFETY: As for an input. No other operand shares this memory, and `self` is the only
        // handle on it. Bools are cleared, since a leftover need not be one.
        unsafe {
            if T::DTYPE == DType::Bool {
                first.write_bytes(0, count);
            }
            Ok(slice::from_raw_parts_mut(first, count))
        }
    }
}

/// The CPU's threads, lent to a custom operation.
pub struct Threads<'a> {
    device: &'a dyn Interop,
    turn: Mutex<()>,
}

impl Threads<'_> {
    /// Cuts `values` into chunks of `size`, of which the last may be shorter, and shares them
    /// between the threads. `work` is given each chunk with its number.
    pub fn for_each_chunk<T: Send>(
        &self,
        values: &mut [T],
        size: usize,
        work: impl Fn(usize, &mut [T]) + Sync,
    ) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        check::positive("the size of a chunk", size)?;
        let chunks_per_task = LEAST_TASK_ELEMENTS.div_ceil(size);
        let tasks: Vec<_> = values.chunks_mut(chunks_per_task * size).map(Mutex::new).collect();
        let failure = Mutex::new(Ok(()));
        let run = |task: usize| {
            let outcome = guarded(|| {
                let mut own = lock(&tasks[task]);
                let chunks = (task * chunks_per_task..).zip(own.chunks_mut(size));
                chunks.for_each(|(number, chunk)| work(number, chunk));
                Ok(())
            });
            if outcome.is_err() {
                *lock(&failure) = outcome;
            }
        };
        // The device's threads take one job at a time, so a job within a job stays on its thread.
        match self.turn.try_lock() {
            Ok(_turn) => self.device.share_tasks(tasks.len(), &run)?,
            Err(_) => (0..tasks.len()).for_each(run),
        }
        lock(&failure).clone()
    }
}

macro_rules! debug_as_name {
    ($($name:ident),+) => {$(
        impl fmt::Debug for $name<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )+};
}
debug_as_name!(HostInput, HostOutput, Threads);
