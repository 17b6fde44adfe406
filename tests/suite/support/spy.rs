//! The CPU behind a device that records what it is asked, and declines or fails on request.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tensorhal::hal::*;
use tensorhal::{Context, CpuDriver};

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) prepared: AtomicUsize,
    pub(crate) downloads: AtomicUsize,
    pub(crate) live_bytes: AtomicUsize,
    pub(crate) live_kernels: AtomicUsize,
    pub(crate) launched: Mutex<Vec<OpDesc>>,
    /// For each input of the latest launch.
    pub(crate) host_copies: Mutex<Vec<Option<Vec<u8>>>>,
    pub(crate) refusals: AtomicUsize,
    pub(crate) fail_launches: AtomicBool,
    pub(crate) fail_waits: AtomicBool,
    pub(crate) fail_next_wait: AtomicBool,
    /// Of the device's own recordings.
    pub(crate) replays: AtomicUsize,
    pub(crate) refuse_replays: AtomicBool,
    /// By two units in the last place, as Vulkan allows.
    pub(crate) underestimate_quotients: AtomicBool,
}

pub(crate) struct Spy {
    pub(crate) info: DeviceInfo,
    pub(crate) capacity: usize,
    /// Which of the accepted descriptors are refused when they are launched.
    pub(crate) refuses: fn(&OpDesc) -> bool,
    pub(crate) records_graphs: bool,
    accepts: fn(&OpDesc) -> bool,
    cpu: Box<dyn Device>,
    record: Arc<Record>,
}

impl Spy {
    pub(crate) fn accepting(accepts: fn(&OpDesc) -> bool) -> Self {
        let info = DeviceInfo::new("spy", Revision::REDUCED_PRECISION);
        let cpu = CpuDriver::new().open(0).unwrap();
        Self {
            info,
            capacity: usize::MAX,
            refuses: |_| false,
            records_graphs: false,
            accepts,
            cpu,
            record: Arc::default(),
        }
    }

    pub(crate) fn open(self) -> (Context, Arc<Record>) {
        let record = self.record.clone();
        (Context::new("spy:0", Box::new(self), CpuDriver::new().open(0).unwrap()), record)
    }
}

// SAFETY: Every call is the CPU's own, or does nothing.
unsafe impl Device for Spy {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn alloc(&self, bytes: usize) -> Result<Memory> {
        if self.record.live_bytes.load(Relaxed) + bytes > self.capacity {
            return Err(Error::new(ErrorKind::OutOfMemory, "the spy is full"));
        }
        self.record.live_bytes.fetch_add(bytes, Relaxed);
        self.cpu.alloc(bytes)
    }

    unsafe fn free(&self, memory: Memory) {
        self.record.live_bytes.fetch_sub(memory.bytes(), Relaxed);
        // SAFETY: The caller's promise is passed on.
        unsafe { self.cpu.free(memory) }
    }

    unsafe fn upload(&self, destination: Region, source: &[u8]) -> Result<()> {
        // SAFETY: The caller's promise is passed on.
        unsafe { self.cpu.upload(destination, source) }
    }

    unsafe fn download(&self, source: Region, destination: &mut [u8]) -> Result<()> {
        self.record.downloads.fetch_add(1, Relaxed);
        // SAFETY: The caller's promise is passed on.
        unsafe { self.cpu.download(source, destination) }
    }

    fn synchronize(&self) -> Result<()> {
        if self.record.fail_waits.load(Relaxed) || self.record.fail_next_wait.swap(false, Relaxed) {
            return Err(Error::new(ErrorKind::DeviceFault, "the wait failed"));
        }
        Ok(())
    }

    fn prepare(&self, desc: &OpDesc) -> Result<Offer> {
        self.record.prepared.fetch_add(1, Relaxed);
        assert!(
            desc.operands().all(|operand| operand.elements() > 0),
            "an empty operand was offered"
        );
        Ok(match self.cpu.prepare(desc)? {
            Offer::Kernel(kernel) if (self.accepts)(desc) => {
                self.record.live_kernels.fetch_add(1, Relaxed);
                Offer::Kernel(Box::new(SpyKernel {
                    kernel,
                    desc: desc.clone(),
                    is_refused: (self.refuses)(desc),
                    record: self.record.clone(),
                }))
            }
            _ => Offer::Declined("the spy declines it".to_owned()),
        })
    }

    fn packing(&self, weight: &TensorDesc) -> Option<Packing> {
        self.cpu.packing(weight)
    }

    unsafe fn record(
        &self,
        steps: usize,
        _: &mut LaunchStep<'_>,
    ) -> Result<Option<Box<dyn Recording>>> {
        let recording = SpyRecording { steps, record: self.record.clone() };
        Ok(self.records_graphs.then(|| Box::new(recording) as _))
    }
}

struct SpyRecording {
    steps: usize,
    record: Arc<Record>,
}

// SAFETY: It launches every step in order, or none.
unsafe impl Recording for SpyRecording {
    unsafe fn replay(&self, launch: &mut LaunchStep<'_>) -> Result<()> {
        if self.record.refuse_replays.load(Relaxed) {
            return Err(Error::new(ErrorKind::Unsupported, "not this time").into_refusal());
        }
        self.record.replays.fetch_add(1, Relaxed);
        (0..self.steps).try_for_each(launch)
    }
}

struct SpyKernel {
    kernel: Box<dyn Kernel>,
    desc: OpDesc,
    is_refused: bool,
    record: Arc<Record>,
}

// SAFETY: A launch is the CPU's own, or fails.
unsafe impl Kernel for SpyKernel {
    fn name(&self) -> &str {
        self.kernel.name()
    }

    unsafe fn launch(&self, call: &mut Launch<'_>) -> Result<()> {
        if self.record.fail_launches.load(Relaxed) {
            return Err(Error::new(ErrorKind::DeviceFault, "the launch failed")
                .with_vendor(507_015, "core exception"));
        }
        if self.is_refused {
            self.record.refusals.fetch_add(1, Relaxed);
            return Err(Error::new(ErrorKind::DeviceFault, "the launch is refused").into_refusal());
        }
        let copies = (0..call.inputs().len()).map(|slot| call.host_copy(slot).map(Vec::from));
        *self.record.host_copies.lock().unwrap() = copies.collect();
        self.record.launched.lock().unwrap().push(self.desc.clone());
        // SAFETY: The caller's promise is passed on.
        unsafe { self.kernel.launch(call) }?;
        if *self.desc.op() == Op::Binary(BinaryOp::Div)
            && self.record.underestimate_quotients.load(Relaxed)
        {
            let y = &self.desc.outputs()[0];
            assert!(y.dtype() == DType::F32 && y.is_contiguous());
            // SAFETY: The CPU has finished writing the output, which is in host memory.
            let quotients = unsafe {
                std::slice::from_raw_parts_mut(
                    call.outputs()[0].address() as *mut f32,
                    y.elements(),
                )
            };
            for quotient in quotients.iter_mut().filter(|quotient| quotient.is_normal()) {
                *quotient = f32::from_bits(quotient.to_bits() - 2);
            }
        }
        Ok(())
    }
}

impl Drop for SpyKernel {
    fn drop(&mut self) {
        self.record.live_kernels.fetch_sub(1, Relaxed);
    }
}
