//! Exclusive use of a device: allocation, transfers and launches.

use std::array;
use std::cell::RefCell;
use std::sync::{Arc, MutexGuard};

use tensorhal_hal::signature::MAX_INPUTS;
use tensorhal_hal::{
    Device, ErrorKind, Format, Kernel, Launch, Offer, OpDesc, Packing, Precision, Region, Result,
    Revision, TensorDesc,
};

use super::capture::{self, Uncapturable};
use super::host_copy::HostCopy;
use super::indices::{self, ValueRange};
use super::plans::{self, Key, Plan, Plans, Refusal};
use super::pool::{Block, block_size};
use super::retired::Keeper;
use super::step::Action;
use super::{Runtime, collective, custom, lock};
use crate::Tensor;
use crate::call::Call;

/// Gives a kernel working memory of so many bytes.
pub(super) type Scratch<'a> = dyn FnMut(usize) -> Result<Region> + 'a;

/// The held lock on a device. Tensors passed to it must belong to that device.
pub(crate) struct Queue<'a> {
    runtime: &'a Runtime,
    plans: MutexGuard<'a, Plans>,
    /// Declared after the lock, so that other libraries' deleters run once it has been released.
    pub(super) finished: RefCell<Vec<Keeper>>,
}

impl<'a> Queue<'a> {
    pub(super) fn new(runtime: &'a Runtime) -> Self {
        custom::refuse_reentry();
        Self { runtime, plans: lock(&runtime.plans), finished: RefCell::default() }
    }

    pub(super) fn runtime(&self) -> &'a Runtime {
        self.runtime
    }

    pub(super) fn device(&self) -> &'a dyn Device {
        &*self.runtime.device
    }

    /// Every kernel, for closing the device.
    pub(super) fn take_plans(&mut self) -> Plans {
        std::mem::take(&mut *self.plans)
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        self.after_wait(self.runtime.device.synchronize())
    }

    fn after_wait(&self, waited: Result<()>) -> Result<()> {
        self.runtime.check_collectives().and(waited)?;
        self.release_retired()?;
        lock(&self.runtime.unreported_fault).take().map_or(Ok(()), Err)
    }

    pub(crate) fn packing(&self, weight: &TensorDesc) -> Option<Packing> {
        let needed = weight.revision().max(Format::Packed.since());
        (needed <= self.runtime.info.revision).then(|| self.runtime.device.packing(weight))?
    }

    pub(crate) fn rows_packed_together(&self) -> Option<usize> {
        self.runtime.device.rows_packed_together().filter(|rows| rows.is_power_of_two())
    }

    /// Whether the device has a kernel for `desc` as it stands, or else its reason for having none.
    pub(crate) fn would_run(
        &self,
        desc: OpDesc,
        precision: Precision,
    ) -> Result<Result<(), String>> {
        let desc = desc.with_precision(self.known_precision(precision));
        let offered = plans::ask(&desc, &|desc| prepare(self.runtime, desc))?;
        Ok(offered.map(|unused| custom::drop_kernels(self.device(), unused)))
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<Block> {
        let Runtime { pool, device, .. } = self.runtime;
        let size = block_size(bytes, self.runtime.info.max_block_bytes);
        let (idle_bytes, idle_limit) = {
            let mut pool = lock(pool);
            if let Some(memory) = pool.take(size) {
                return Ok(Block { memory, size });
            }
            (pool.usage().idle_bytes, pool.idle_limit())
        };
        if idle_bytes > idle_limit {
            self.release_idle(idle_limit)?;
        }
        let memory = match device.alloc(size) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.release_idle(0)?;
                device.alloc(size)?
            }
            result => result?,
        };
        lock(pool).count_new_block(size);
        Ok(Block { memory, size })
    }

    /// Returns idle blocks to the device until `keep_bytes` at most remain.
    pub(crate) fn release_idle(&self, keep_bytes: usize) -> Result<()> {
        self.synchronize()?;
        let evicted = lock(&self.runtime.pool).evict(keep_bytes);
        for memory in evicted {
            // SAFETY: The pool held the only handle on the block. Earlier work has finished, and
            // none can be queued while this lock is held.
            unsafe { self.runtime.device.free(memory) };
        }
        Ok(())
    }

    /// Fails unless the device could supply `bytes` now.
    pub(super) fn probe(&self, bytes: usize) -> Result<()> {
        let memory = self.runtime.device.alloc(bytes)?;
        // SAFETY: The block is new, so no work uses it.
        unsafe { self.runtime.device.free(memory) };
        Ok(())
    }

    /// Overwrites the span of `tensor`, gaps and padding included.
    pub(crate) fn upload(&self, tensor: &Tensor, bytes: &[u8]) -> Result<()> {
        let region = tensor.region();
        assert_eq!(region.bytes(), bytes.len());
        if bytes.is_empty() {
            return Ok(());
        }
        capture::refuse(self.runtime, Uncapturable::Upload)?;
        indices::record_writes(
            &[tensor],
            |_| true,
            |_| ValueRange::of_bytes(tensor.dtype(), bytes),
            || {
                // SAFETY: The tensor keeps its block alive, and the lengths were just compared.
                unsafe { self.runtime.device.upload(region, bytes) }
            },
        )?;
        HostCopy::keep(tensor, bytes);
        Ok(())
    }

    /// Reads the span of `tensor`, gaps and padding included.
    pub(crate) fn download(&self, tensor: &Tensor, bytes: &mut [u8]) -> Result<()> {
        let region = tensor.region();
        assert_eq!(region.bytes(), bytes.len());
        if bytes.is_empty() {
            return Ok(());
        }
        capture::refuse(self.runtime, Uncapturable::Download)?;
        // SAFETY: The tensor keeps its block alive, and the lengths were just compared.
        self.after_wait(unsafe { self.runtime.device.download(region, bytes) })?;
        self.runtime.refuse_if_spoilt()
    }

    /// Launches the device's kernel for `call`, or says why there is none.
    pub(crate) fn launch(
        &mut self,
        call: Call<'_>,
        precision: Precision,
        is_blocking: bool,
    ) -> Result<Option<Refusal>> {
        let plan = self.plan(call, precision)?;
        let kernel = match &*plan {
            Plan::Refused(refusal) => return Ok(Some(refusal.clone())),
            Plan::Native(kernel) => &**kernel,
        };
        let arena = capture::arena(self.runtime);
        let mut borrowed = Vec::new();
        let launched = self.check_and_run(kernel, call, is_blocking, &mut |bytes| {
            let idle = arena.as_ref().and_then(|arena| arena.take(bytes));
            let block = idle.map_or_else(|| self.allocate(bytes), Ok)?;
            borrowed.push(block);
            Ok(Region::new(block.memory, 0, bytes))
        });
        borrowed.iter().for_each(|&block| self.runtime.give_back(block, arena.as_deref()));
        launched?;
        capture::note(self.runtime, call, || Action::Launch { plan, scratch: borrowed });
        Ok(None)
    }

    pub(super) fn check_and_run(
        &self,
        kernel: &dyn Kernel,
        call: Call<'_>,
        is_blocking: bool,
        scratch: &mut Scratch<'_>,
    ) -> Result<()> {
        self.check_each_index(call)?;
        // SAFETY: The indices were just checked, under this lock.
        indices::record_results(call, || unsafe { self.run(kernel, call, scratch) })?;
        if is_blocking {
            self.synchronize().map_err(|error| error.in_kernel(kernel.name()))?;
        }
        Ok(())
    }

    /// The name of the kernel that runs `call` as it stands, if there is one.
    pub(crate) fn kernel_name(&mut self, call: Call<'_>, precision: Precision) -> Option<String> {
        let key = self.key(call, precision);
        match &**self.plans.remembered(&key)? {
            Plan::Native(kernel) => Some(kernel.name().to_owned()),
            Plan::Refused(_) => None,
        }
    }

    fn plan(&mut self, call: Call<'_>, precision: Precision) -> Result<Arc<Plan>> {
        let runtime = self.runtime;
        let key = self.key(call, precision);
        let prepare = |desc: &OpDesc| match (call.collective(), call.custom) {
            (Some(operation), _) => Ok(Offer::Kernel(collective::kernel(operation, desc))),
            (None, Some(definition)) => custom::prepare(runtime, definition, desc),
            (None, None) => prepare(runtime, desc),
        };
        self.plans.get(&key, &*runtime.device, &prepare)
    }

    /// Declines `call` from now on, on behalf of a device that refused it during a launch.
    pub(crate) fn remember_refusal(
        &mut self,
        call: Call<'_>,
        precision: Precision,
        reason: Arc<str>,
    ) -> Result<()> {
        // The kernel is about to be dropped, and may have queued work on its scratch.
        self.synchronize()?;
        let key = self.key(call, precision);
        let device = self.device();
        if let Some(plan) = self.plans.remembered(&key) {
            let refusal = Arc::new(Plan::Refused(Refusal { reason, cure: None }));
            custom::drop_kernels(device, std::mem::replace(plan, refusal));
        }
        Ok(())
    }

    fn key<'c>(&self, call: Call<'c>, precision: Precision) -> Key<'c> {
        Key { call, precision: self.known_precision(precision) }
    }

    fn known_precision(&self, precision: Precision) -> Precision {
        // Reduced precision is only a permission, so a device that predates it loses nothing.
        let knows_precision = self.runtime.info.revision >= Revision::REDUCED_PRECISION;
        if knows_precision { precision } else { Precision::Full }
    }

    /// # Safety
    ///
    /// The indices of `call` are in range whenever the queued work runs.
    pub(super) unsafe fn run(
        &self,
        kernel: &dyn Kernel,
        call: Call<'_>,
        scratch: &mut Scratch<'_>,
    ) -> Result<()> {
        log::trace!("{} launches {}", self.runtime.name, kernel.name());
        let inputs: Vec<_> = call.inputs.iter().map(|input| input.map(Tensor::region)).collect();
        let outputs: Vec<_> = call.outputs.iter().map(|output| output.region()).collect();
        let known: [_; MAX_INPUTS] = array::from_fn(|slot| HostCopy::of(call.input(slot)?));
        let host_copies = known.each_ref().map(Option::as_deref);
        let mut launch = Launch::new(&inputs, &outputs, scratch).with_host_copies(&host_copies);
        // SAFETY: The kernel was prepared for this call's descriptor, which the operation
        // validated, and the tensors keep their regions alive. The caller vouches for the
        // indices, dispatch staged any overlap, and the lock excludes other work.
        let mut start = || unsafe { kernel.launch(&mut launch) };
        match call.custom {
            Some(own) if own.collective.is_none() => {
                custom::in_vendor_context(self.device(), start)
            }
            _ => start(),
        }
    }
}

fn prepare(runtime: &Runtime, desc: &OpDesc) -> Result<Offer> {
    match desc.too_new_for(runtime.info.revision) {
        Some(reason) => Ok(Offer::Declined(reason)),
        None => runtime.device.prepare(desc),
    }
}
