//! Finds the kernel for a call, and launches it.

use std::array;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHasher;
use tensorhal_hal::signature::MAX_INPUTS;
use tensorhal_hal::{Kernel, Launch, Offer, OpDesc, Precision, Region, Result};

use super::call::Call;
use super::host_copy::HostCopy;
use super::step::Action;
use super::{capture, collective, custom, indices};
use crate::runtime::user_code::{drop_kernels, in_vendor_context};
use crate::runtime::{CacheKey, DeviceLock, Prepared, Refusal};
use crate::tensor::Tensor;

/// Gives a kernel working memory of so many bytes.
pub(super) type Scratch<'a> = dyn FnMut(usize) -> Result<Region> + 'a;

/// How an attempt to launch a call ended, if not in an error.
pub(crate) enum Launched {
    Yes,
    Refused(Refusal),
}

#[derive(Clone, Copy)]
struct Key<'a> {
    call: Call<'a>,
    precision: Precision,
}

impl CacheKey for Key<'_> {
    fn hash(&self) -> u64 {
        let mut hasher = FxHasher::default();
        self.call.op.hash(&mut hasher);
        self.call.operands().for_each(|operand| operand.desc().hash(&mut hasher));
        hasher.finish()
    }

    fn matches(&self, desc: &OpDesc) -> bool {
        let inputs = self.call.inputs.iter().map(|input| input.map(Tensor::desc));
        (*desc.op(), desc.precision()) == (self.call.op, self.precision)
            && inputs.eq(desc.inputs().iter().map(Option::as_ref))
            && self.call.outputs.iter().map(|output| output.desc()).eq(desc.outputs())
    }

    fn describe(&self) -> OpDesc {
        self.call.describe(self.precision)
    }
}

impl DeviceLock<'_> {
    /// Launches the device's kernel for `call`, or says why there is none.
    pub(crate) fn launch(
        &mut self,
        call: Call<'_>,
        precision: Precision,
        is_blocking: bool,
    ) -> Result<Launched> {
        let prepared = self.prepared(call, precision)?;
        let kernel = match &*prepared {
            Prepared::Refused(refusal) => return Ok(Launched::Refused(refusal.clone())),
            Prepared::Native(kernel) => &**kernel,
        };
        let arena = capture::arena(self.runtime());
        let mut borrowed = Vec::new();
        let launched = self.check_and_run(kernel, call, is_blocking, &mut |bytes| {
            let idle = arena.as_ref().and_then(|arena| arena.take(bytes));
            let block = idle.map_or_else(|| self.allocate(bytes), Ok)?;
            borrowed.push(block);
            Ok(Region::new(block.memory, 0, bytes))
        });
        borrowed.iter().for_each(|&block| self.runtime().give_back(block, arena.as_deref()));
        launched?;
        capture::add_step(self.runtime(), call, || Action::Launch { prepared, scratch: borrowed });
        Ok(Launched::Yes)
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
        match &**self.kernel_cache().cached(&key)? {
            Prepared::Native(kernel) => Some(kernel.name().to_owned()),
            Prepared::Refused(_) => None,
        }
    }

    fn prepared(&mut self, call: Call<'_>, precision: Precision) -> Result<Arc<Prepared>> {
        let runtime = self.runtime();
        let key = self.key(call, precision);
        let prepare = |desc: &OpDesc| match (call.collective(), call.custom) {
            (Some(operation), _) => Ok(Offer::Kernel(collective::kernel(operation, desc))),
            (None, Some(definition)) => custom::prepare(runtime, definition, desc),
            (None, None) => runtime.prepare(desc),
        };
        self.kernel_cache().get(&key, runtime.device(), &prepare)
    }

    /// Declines `call` from now on, on behalf of a device that refused it during a launch.
    pub(crate) fn cache_refusal(
        &mut self,
        call: Call<'_>,
        precision: Precision,
        reason: Arc<str>,
    ) -> Result<()> {
        // The kernel is about to be dropped, and may have queued work on its scratch.
        self.synchronize()?;
        let key = self.key(call, precision);
        let device = self.device();
        if let Some(prepared) = self.kernel_cache().cached(&key) {
            let refusal =
                Arc::new(Prepared::Refused(Refusal { reason, operands_to_convert: None }));
            drop_kernels(device, std::mem::replace(prepared, refusal));
        }
        Ok(())
    }

    fn key<'c>(&self, call: Call<'c>, precision: Precision) -> Key<'c> {
        Key { call, precision: self.known_precision(precision) }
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
        log::trace!("{} launches {}", self.runtime().name(), kernel.name());
        let inputs: Vec<_> = call.inputs.iter().map(|input| input.map(Tensor::region)).collect();
        let outputs: Vec<_> = call.outputs.iter().map(|output| output.region()).collect();
        let copies: [_; MAX_INPUTS] = array::from_fn(|slot| HostCopy::of(call.input(slot)?));
        let host_copies = copies.each_ref().map(Option::as_deref);
        let mut launch = Launch::new(&inputs, &outputs, scratch).with_host_copies(&host_copies);
        // SAFETY: The kernel was prepared for this call's descriptor, which the operation
        // validated, and the tensors keep their regions alive. The caller vouches for the
        // indices, dispatch staged any overlap, and the lock excludes other work.
        let mut start = || unsafe { kernel.launch(&mut launch) };
        match call.custom {
            Some(own) if own.collective.is_none() => in_vendor_context(self.device(), start),
            _ => start(),
        }
    }
}
