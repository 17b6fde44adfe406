//! Runs a custom operation's kernels, and its closures on host memory, while the device is locked.

use std::sync::{Arc, Mutex};
use std::{fmt, ptr, slice};

use tensorhal_hal::signature::Slot;
use tensorhal_hal::{DType, DeviceInfo, Interop, Offer, OpDesc, Platform, Result};

use super::call::Call;
use super::capture;
use super::collective::GroupOperation;
use super::element::Element;
use super::indices::record_writes;
use super::step::Action;
use crate::runtime::user_code::{guarded, in_vendor_context};
use crate::runtime::{DeviceLock, Runtime, ValueRange, lock};
use crate::tensor::{Tensor, check};

/// A task with fewer elements costs more to hand out than to do.
const MIN_TASK_ELEMENTS: usize = 4096;

pub(crate) type Kernels = dyn Fn(&KernelRequest<'_>) -> Result<Offer> + Send + Sync;
pub(crate) type HostClosure =
    dyn for<'a> Fn(&[HostInput<'a>], Vec<HostOutput<'a>>, &Threads<'a>) -> Result<()> + Send + Sync;

/// The parts of a custom operation that run under the device lock.
#[derive(Clone)]
pub(crate) struct CustomCode {
    /// The input slots.
    pub(crate) slots: Vec<Slot>,
    pub(crate) on_host: Option<Arc<HostClosure>>,
    pub(crate) kernels: Option<Arc<Kernels>>,
    /// A collective has no other way of running.
    pub(crate) collective: Option<GroupOperation>,
}

/// What a custom operation is asked to make a kernel for.
#[derive(Debug)]
#[non_exhaustive]
pub struct KernelRequest<'a> {
    /// The name that the device was opened under, such as `cuda:0`.
    pub device: &'a str,
    /// What the device is.
    pub info: &'a DeviceInfo,
    /// The API that the kernel's addresses and stream belong to.
    pub platform: Platform,
    /// The vendor's handle on the device's queue, such as a `CUstream`, or 0 if it has none. It
    /// stays the same while the device is open.
    pub stream: u64,
    /// The operands, none of which is empty.
    pub desc: &'a OpDesc,
}

/// Asks a custom operation for a kernel, as a device is asked for one of ours.
pub(super) fn prepare(runtime: &Runtime, code: &CustomCode, desc: &OpDesc) -> Result<Offer> {
    let mut offer = Offer::Declined("it has no kernel".to_owned());
    if let Some(kernels) = &code.kernels {
        let request = KernelRequest {
            device: runtime.name(),
            info: runtime.info(),
            platform: runtime.platform(),
            stream: runtime.device().interop().map_or(0, Interop::stream),
            desc,
        };
        in_vendor_context(runtime.device(), || kernels(&request).map(|given| offer = given))?;
    }
    Ok(offer)
}

impl DeviceLock<'_> {
    /// Runs `closure` on the operands where they lie. They must be contiguous and on the host, and
    /// the outputs must share no memory with any other operand.
    pub(crate) fn run_closure(&self, call: Call<'_>, closure: &HostClosure) -> Result<()> {
        let interop = self.device().interop().filter(|it| it.platform() == Platform::Host);
        let threads = Threads {
            device: interop.expect("only host memory is lent"),
            job_lock: Mutex::default(),
        };
        assert!(call.operands().all(Tensor::is_contiguous));
        self.check_each_index(call)?;
        let inputs: Vec<_> = call.inputs.iter().flatten().map(|&input| HostInput(input)).collect();
        let outputs = call.outputs.iter().map(|&output| HostOutput(output)).collect();
        let run = || guarded(|| closure(&inputs, outputs, &threads));
        record_writes(call.outputs, |_| true, |_| ValueRange::UNKNOWN, run)?;
        capture::add_step(self.runtime(), call, || Action::RunClosure);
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
        // device is locked. Any bytes are a value of any element type but bool, which is checked.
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

    /// The values to write, in row-major order. They hold stale values, so write every one. `T`
    /// must be the element type.
    pub fn into_values<T: Element>(self) -> Result<&'a mut [T]> {
        let first = first_element::<T>("an output", self.0)?;
        let count = self.0.elements();
        // SAFETY: As for an input. No other operand shares this memory, and `self` is the only
        // handle on it. Bools are cleared, since a stale byte need not be one.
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
    job_lock: Mutex<()>,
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
        let chunks_per_task = MIN_TASK_ELEMENTS.div_ceil(size);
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
        match self.job_lock.try_lock() {
            Ok(_job) => self.device.share_tasks(tasks.len(), &run)?,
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
