//! Devices made from the CPU, by changing how its kernels are prepared or when they run.

pub(crate) mod faults;
pub(crate) mod gradients;
pub(crate) mod narrow;
pub(crate) mod paged;
pub(crate) mod quantized;
pub(crate) mod recording;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use tensorhal::hal::*;
use tensorhal::{CpuDriver, Drivers};

use recording::{Flaw, Recorded};

/// Prepares a kernel, given the real CPU to build it from.
pub(crate) type Prepare = fn(&Arc<dyn Device>, &OpDesc) -> Result<Offer>;

/// When work reaches the CPU.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Timing {
    AtOnce,
    /// Likewise, but after any work has failed, all does, as on CUDA.
    UntilAFailure,
    /// Not until something waits for it, on a device that records graphs.
    Recording(Flaw),
    /// Not until something waits for it, but uploads jump the queue, as a blocking copy does on
    /// CANN.
    DeferredWithEagerUploads,
}

#[derive(Clone, Copy)]
pub(crate) struct Altered {
    pub(crate) prepare: Prepare,
    pub(crate) timing: Timing,
}

impl Altered {
    /// The built-in drivers and this one, as `altered`.
    pub(crate) fn drivers(self) -> Drivers {
        let mut drivers = Drivers::new();
        drivers.register(self).unwrap();
        drivers
    }
}

impl Driver for Altered {
    fn name(&self) -> &str {
        "altered"
    }

    fn count(&self) -> Result<usize> {
        Ok(1)
    }

    fn open(&self, _: usize) -> Result<Box<dyn Device>> {
        let queue = WorkQueue {
            cpu: CpuDriver::new().open(0)?.into(),
            timing: self.timing,
            pending: Mutex::default(),
            failure: OnceLock::new(),
            captured: Mutex::default(),
        };
        Ok(Box::new(AlteredDevice { prepare: self.prepare, queue: Arc::new(queue) }))
    }
}

type Work = Box<dyn FnOnce() -> Result<()> + Send>;

struct WorkQueue {
    cpu: Arc<dyn Device>,
    timing: Timing,
    pending: Mutex<VecDeque<Work>>,
    failure: OnceLock<Error>,
    /// The launches so far, while they are being recorded and not run.
    captured: Mutex<Option<Vec<Node>>>,
}

/// A kernel with its operands.
#[derive(Clone)]
struct Node {
    operation: &'static str,
    kernel: Arc<dyn Kernel>,
    inputs: Vec<Option<Region>>,
    outputs: Vec<Region>,
}

impl WorkQueue {
    fn submit(&self, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        if self.timing == Timing::UntilAFailure {
            self.failure.get().cloned().map_or(Ok(()), Err)?;
            return work().inspect_err(|error| _ = self.failure.set(error.clone()));
        }
        self.pending.lock().unwrap().push_back(Box::new(work));
        if self.timing == Timing::AtOnce { self.drain() } else { Ok(()) }
    }

    fn launch(&self, node: Node) -> Result<()> {
        if let Some(captured) = &mut *self.captured.lock().unwrap() {
            captured.push(node);
            return Ok(());
        }
        let Node { kernel, inputs, outputs, .. } = node;
        let cpu = self.cpu.clone();
        self.submit(move || {
            // A CPU kernel asks for scratch only when it runs, long after `call` has gone.
            let mut blocks = Vec::new();
            let mut scratch = |bytes| {
                cpu.alloc(bytes)
                    .inspect(|&block| blocks.push(block))
                    .map(|block| Region::new(block, 0, bytes))
            };
            // SAFETY: Operands stay live while work is queued, and the scratch until it is done.
            unsafe {
                let result = kernel.launch(&mut Launch::new(&inputs, &outputs, &mut scratch));
                blocks.into_iter().for_each(|block| cpu.free(block));
                result
            }
        })
    }

    fn drain(&self) -> Result<()> {
        self.pending.lock().unwrap().drain(..).try_for_each(|work| work())
    }
}

struct AlteredDevice {
    prepare: Prepare,
    queue: Arc<WorkQueue>,
}

// SAFETY: Memory is the CPU's and the queue keeps order, but for the faults that tests ask for.
// Those stay within the device's own blocks.
unsafe impl Device for AlteredDevice {
    fn info(&self) -> &DeviceInfo {
        self.queue.cpu.info()
    }

    fn alloc(&self, bytes: usize) -> Result<Memory> {
        self.queue.cpu.alloc(bytes)
    }

    unsafe fn free(&self, memory: Memory) {
        assert!(
            self.queue.pending.lock().unwrap().is_empty(),
            "a block was freed under queued work"
        );
        // SAFETY: The caller's promise is passed on.
        unsafe { self.queue.cpu.free(memory) }
    }

    unsafe fn upload(&self, destination: Region, source: &[u8]) -> Result<()> {
        let cpu = self.queue.cpu.clone();
        let staged = source.to_vec();
        // SAFETY: The block stays live while work is queued, as `free` checks.
        let copy = move || unsafe { cpu.upload(destination, &staged) };
        if self.queue.timing == Timing::DeferredWithEagerUploads {
            copy()
        } else {
            self.queue.submit(copy)
        }
    }

    unsafe fn download(&self, source: Region, destination: &mut [u8]) -> Result<()> {
        self.queue.drain()?;
        // SAFETY: The caller's promise is passed on.
        unsafe { self.queue.cpu.download(source, destination) }
    }

    fn synchronize(&self) -> Result<()> {
        self.queue.drain()
    }

    fn prepare(&self, desc: &OpDesc) -> Result<Offer> {
        Ok(match (self.prepare)(&self.queue.cpu, desc)? {
            Offer::Kernel(kernel) => Offer::Kernel(Box::new(QueuedKernel {
                operation: desc.op().name(),
                kernel: kernel.into(),
                queue: self.queue.clone(),
            })),
            declined => declined,
        })
    }

    fn packing(&self, weight: &TensorDesc) -> Option<Packing> {
        self.queue.cpu.packing(weight)
    }

    unsafe fn record(
        &self,
        steps: usize,
        launch: &mut LaunchStep<'_>,
    ) -> Result<Option<Box<dyn Recording>>> {
        let Timing::Recording(flaw) = self.queue.timing else { return Ok(None) };
        *self.queue.captured.lock().unwrap() = Some(Vec::new());
        let launched = (0..steps).try_for_each(launch);
        let nodes = self.queue.captured.lock().unwrap().take().unwrap();
        launched?;
        Ok(Some(Box::new(Recorded::new(nodes, flaw, &self.queue)?)))
    }
}

struct QueuedKernel {
    operation: &'static str,
    kernel: Arc<dyn Kernel>,
    queue: Arc<WorkQueue>,
}

// SAFETY: The wrapped kernel runs on the same operands, in queue order.
unsafe impl Kernel for QueuedKernel {
    fn name(&self) -> &str {
        self.kernel.name()
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        let inputs = call.inputs().to_vec();
        let outputs = call.outputs().to_vec();
        let operation = self.operation;
        let kernel = self.kernel.clone();
        self.queue.launch(Node { operation, kernel, inputs, outputs })
    }
}

impl Drop for QueuedKernel {
    fn drop(&mut self) {
        let is_queued = Arc::strong_count(&self.kernel) > 1;
        assert!(!is_queued || std::thread::panicking(), "a kernel was dropped while it was queued");
    }
}
