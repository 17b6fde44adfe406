//! Exclusive use of a device: waiting for it, and allocating its memory.

use std::cell::RefCell;
use std::sync::MutexGuard;

use tensorhal_hal::{
    Collectives, Device, ErrorKind, Format, OpDesc, Packing, Precision, Result, Revision,
    TensorDesc,
};

use super::kernel_cache::{self, KernelCache};
use super::pool::{PoolBlock, block_size};
use super::retired::ForeignOwner;
use super::{Runtime, lock, user_code};

/// Exclusive use of a device, for as long as this lives. Tensors passed to it must belong to that
/// device.
pub(crate) struct DeviceLock<'a> {
    runtime: &'a Runtime,
    /// Holding the kernel cache is what it means to hold the device. Every launch needs both, so a
    /// warm call locks one mutex and not two.
    kernel_cache: MutexGuard<'a, KernelCache>,
    /// Declared after the guard, so that other libraries' deleters run once it has been released.
    pub(super) owners_to_drop: RefCell<Vec<ForeignOwner>>,
}

impl<'a> DeviceLock<'a> {
    pub(super) fn new(runtime: &'a Runtime) -> Self {
        user_code::refuse_reentry();
        let kernel_cache = lock(&runtime.device_lock);
        Self { runtime, kernel_cache, owners_to_drop: RefCell::default() }
    }

    pub(crate) fn runtime(&self) -> &'a Runtime {
        self.runtime
    }

    pub(crate) fn device(&self) -> &'a dyn Device {
        &*self.runtime.device
    }

    pub(crate) fn kernel_cache(&mut self) -> &mut KernelCache {
        &mut self.kernel_cache
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        self.after_wait(self.runtime.device.synchronize())
    }

    pub(crate) fn after_wait(&self, waited: Result<()>) -> Result<()> {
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
        let offered = kernel_cache::ask(&desc, &|desc| self.runtime.prepare(desc))?;
        Ok(offered.map(|unused| user_code::drop_kernels(self.device(), unused)))
    }

    pub(crate) fn allocate(&self, bytes: usize) -> Result<PoolBlock> {
        let Runtime { pool, device, .. } = self.runtime;
        let size = block_size(bytes, self.runtime.info.max_block_bytes);
        let (idle_bytes, idle_limit) = {
            let mut pool = lock(pool);
            if let Some(memory) = pool.take(size) {
                return Ok(PoolBlock { memory, size });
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
        Ok(PoolBlock { memory, size })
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
    pub(crate) fn probe(&self, bytes: usize) -> Result<()> {
        let memory = self.runtime.device.alloc(bytes)?;
        // SAFETY: The block is new, so no work uses it.
        unsafe { self.runtime.device.free(memory) };
        Ok(())
    }

    pub(crate) fn known_precision(&self, precision: Precision) -> Precision {
        // Reduced precision is only a permission, so a device that predates it loses nothing.
        let knows_precision = self.runtime.info.revision >= Revision::REDUCED_PRECISION;
        if knows_precision { precision } else { Precision::Full }
    }

    pub(crate) fn collectives(&self) -> Option<&dyn Collectives> {
        self.device().collectives()
    }

    /// For an implicit wait, whose caller cannot return a fault: the next wait reports it again.
    pub(crate) fn synchronize_keeping_fault(&self) -> Result<()> {
        self.synchronize().inspect_err(|fault| self.runtime.defer_fault(fault.clone()))
    }
}
