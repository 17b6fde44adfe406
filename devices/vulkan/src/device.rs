//! An open GPU.

use std::sync::{Arc, Mutex};

use tensorhal_hal::{
    DType, Device, DeviceInfo, Format, LaunchStep, Memory, Offer, OpDesc, Recording, Region,
    Result, Revision,
};

use crate::gpu::Gpu;
use crate::graph::Graph;
use crate::kernels;
use crate::memory::Heap;
use crate::status::lock;
use crate::stream::VulkanStream;

pub(crate) struct VulkanDevice {
    info: DeviceInfo,
    stream: Arc<Mutex<VulkanStream>>,
    heap: Mutex<Heap>,
    gpu: Arc<Gpu>,
}

impl VulkanDevice {
    pub(crate) fn open(gpu: Arc<Gpu>) -> Result<Self> {
        let heap = Heap::new(gpu.clone());
        let label = if gpu.card.is_software() { " (a software driver, not a GPU)" } else { "" };
        let mut info = DeviceInfo::new(format!("{}{label}", gpu.card.name), Revision::GRADIENTS);
        info.is_software = gpu.card.is_software();
        info.memory_bytes = gpu.card.memory_bytes();
        info.max_block_bytes = Some(heap.max_block_bytes() as u64);
        info.dtypes =
            vec![DType::F32, DType::F16, DType::BF16, DType::I32, DType::I64, DType::Bool];
        info.formats = vec![Format::Nd, Format::Nz];
        info.fusions = kernels::fusions();
        let stream = Arc::new(Mutex::new(VulkanStream::new(gpu.clone())?));
        Ok(Self { info, stream, heap: Mutex::new(heap), gpu })
    }
}

// SAFETY: The heap's blocks are disjoint and aligned. Launches and transfers share one stream, with
// a barrier between any two.
unsafe impl Device for VulkanDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn alloc(&self, bytes: usize) -> Result<Memory> {
        lock(&self.heap).alloc(bytes)
    }

    unsafe fn free(&self, memory: Memory) {
        lock(&self.stream).drain_after_failure();
        // SAFETY: The caller's promise is passed on.
        unsafe { lock(&self.heap).free(memory) }
    }

    unsafe fn upload(&self, destination: Region, source: &[u8]) -> Result<()> {
        let (buffer, offset_bytes) = lock(&self.heap).locate(destination);
        // SAFETY: The caller vouches for the region, which is as long as the source.
        unsafe { lock(&self.stream).upload(buffer, offset_bytes, source) }
    }

    unsafe fn download(&self, source: Region, destination: &mut [u8]) -> Result<()> {
        let (buffer, offset_bytes) = lock(&self.heap).locate(source);
        // SAFETY: The caller vouches for the region, which is as long as the destination.
        unsafe { lock(&self.stream).download(buffer, offset_bytes, destination) }
    }

    fn synchronize(&self) -> Result<()> {
        lock(&self.stream).synchronize()
    }

    fn prepare(&self, op: &OpDesc) -> Result<Offer> {
        op.validate()?;
        kernels::prepare(op, &self.gpu, &self.stream)
    }

    unsafe fn record(
        &self,
        steps: usize,
        launch: &mut LaunchStep<'_>,
    ) -> Result<Option<Box<dyn Recording>>> {
        Ok(Some(Box::new(Graph::record(&self.stream, steps, launch)?)))
    }
}

impl Drop for VulkanDevice {
    /// Blocks that were never freed go with the heap, so no work may be left that uses them.
    fn drop(&mut self) {
        let mut stream = lock(&self.stream);
        _ = stream.synchronize();
        stream.drain_after_failure();
    }
}
