//! One open device, made safe to share: its lock, its memory pool and storage, and its kernel
//! cache.
//!
//! Every call on the device is made through a [`DeviceLock`]. That keeps the promises of the
//! [`Device`] contract, and is why tensors can be shared between threads.
//!
//! Locks are taken in this order: a device's lock, its host's, then any of the others, which are
//! never held across a call. Dropping a tensor never takes a device lock.

mod arena;
mod collectives;
mod device_lock;
mod fork;
mod kernel_cache;
mod pool;
mod retired;
mod storage;
pub(crate) mod user_code;
mod value_range;

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tensorhal_hal::{Device, DeviceInfo, Error, ErrorKind, Offer, OpDesc, Platform, Result};

pub(crate) use arena::Arena;
use collectives::QueuedCollectives;
pub(crate) use collectives::{Connection, Health};
pub(crate) use device_lock::DeviceLock;
pub(crate) use fork::lock_unless_orphaned;
use fork::{ForkState, try_lock};
use kernel_cache::KernelCache;
pub(crate) use kernel_cache::{CacheKey, OperandSet, Prepared, Refusal, is_single_step_copy};
pub use pool::MemoryUsage;
use pool::Pool;
pub(crate) use pool::PoolBlock;
use retired::Retired;
pub use storage::Access;
pub(crate) use storage::Storage;
pub(crate) use value_range::{ValueRange, read_integer};

pub(crate) struct Runtime {
    name: String,
    info: DeviceInfo,
    platform: Platform,
    /// The mutex of the kernel cache is also the lock on the device. See [`DeviceLock`].
    device_lock: Mutex<KernelCache>,
    pool: Mutex<Pool>,
    retired: Mutex<Vec<Retired>>,
    /// Shared only so that it can be leaked.
    device: Arc<dyn Device>,
    fork_state: ForkState,
    host: Option<Arc<Runtime>>,
    /// A fault found while a graph or a group was being dropped, for the next wait to report.
    unreported_fault: Mutex<Option<Error>>,
    collectives: Mutex<QueuedCollectives>,
    last_fault: Mutex<Option<Error>>,
    fallbacks_seen: Mutex<Vec<&'static str>>,
}

impl Runtime {
    pub(crate) fn new(name: &str, device: Box<dyn Device>, host: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            info: device.info().clone().within_its_revision(),
            platform: device.interop().map_or(Platform::Other, |interop| interop.platform()),
            device_lock: Mutex::default(),
            pool: Mutex::default(),
            retired: Mutex::default(),
            device: device.into(),
            fork_state: ForkState::new(),
            host,
            unreported_fault: Mutex::default(),
            collectives: Mutex::default(),
            last_fault: Mutex::default(),
            fallbacks_seen: Mutex::default(),
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn info(&self) -> &DeviceInfo {
        &self.info
    }

    pub(crate) fn platform(&self) -> Platform {
        self.platform
    }

    /// Only for use under the device lock.
    pub(crate) fn device(&self) -> &dyn Device {
        &*self.device
    }

    /// Asks the device for a kernel, unless `desc` is newer than the device. It must be locked.
    pub(crate) fn prepare(&self, desc: &OpDesc) -> Result<Offer> {
        match desc.too_new_for(self.info.revision) {
            Some(reason) => Ok(Offer::Declined(reason)),
            None => self.device.prepare(desc),
        }
    }

    pub(crate) fn host(&self) -> Option<&Arc<Self>> {
        self.host.as_ref()
    }

    pub(crate) fn memory(&self) -> MemoryUsage {
        if self.is_lost() { MemoryUsage::default() } else { lock(&self.pool).usage() }
    }

    /// Waits until no other thread is using the device. Fails if it was [lost in a fork](fork).
    pub(crate) fn lock_device(&self) -> Result<DeviceLock<'_>> {
        self.refuse_if_lost()?;
        Ok(DeviceLock::new(self))
    }

    pub(crate) fn operation<T>(&self, name: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let outcome = body().map_err(|error| error.in_operation(name).on_device(&self.name));
        outcome.inspect_err(|error| self.note_fault(error))
    }

    /// Remembers the last device failure, which a rank reports to its group when it leaves.
    #[cold]
    fn note_fault(&self, error: &Error) {
        if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::DeviceFault)
            && let Some(mut last) = try_lock(&self.last_fault)
        {
            *last = Some(error.clone());
        }
    }

    pub(crate) fn last_fault(&self) -> Option<String> {
        try_lock(&self.last_fault)?.as_ref().map(Error::to_string)
    }

    /// Keeps a fault that cannot be returned now, for the next wait to report.
    pub(crate) fn defer_fault(&self, fault: Error) {
        *lock(&self.unreported_fault) = Some(fault);
    }

    /// True once for each operation, so that a loop warns once.
    pub(crate) fn is_first_fallback(&self, operation: &'static str) -> bool {
        let mut seen = lock(&self.fallbacks_seen);
        let is_first = !seen.contains(&operation);
        if is_first {
            seen.push(operation);
        }
        is_first
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if self.is_lost() {
            return self.leak_resources();
        }
        // The first wait may only report an earlier kernel's fault. If the second fails too, work
        // may still be running, and leaking its memory and its kernels is the safe course.
        let mut locked = DeviceLock::new(self);
        match locked.release_idle(0).or_else(|_| locked.release_idle(0)) {
            Ok(()) => user_code::drop_kernels(&*self.device, mem::take(locked.kernel_cache())),
            Err(error) => {
                mem::forget((
                    mem::take(locked.kernel_cache()),
                    mem::take(&mut *lock(&self.retired)),
                ));
                log::warn!("{} was closed without freeing its memory: {error}", self.name);
            }
        }
    }
}

/// Ignores poisoning: what these locks guard is consistent even after a backend has panicked.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
