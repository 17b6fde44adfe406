//! An open GPU.

use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use tensorhal_hal::{
    Collectives, DType, Device, DeviceInfo, Error, ErrorKind, Format, Fusion, Fusions, Interop,
    LaunchStep, Memory, Offer, OpDesc, Packing, Recording, Region, Result, Revision, TensorDesc,
};

use crate::graph::Graph;
use crate::kernels;
use crate::layout::row_major_packing;
use crate::modules::Modules;
use crate::nccl::NcclCollectives;
use crate::overlap;
use crate::sequence::Limits;
use crate::status::{checked, text};
use crate::stream::CudaStream;
use crate::sys::cuda;

/// Ampere, the first with `cp.async` and `bf16`.
const OLDEST_ARCHITECTURE: i32 = 8;

pub(crate) struct CudaDevice {
    info: DeviceInfo,
    limits: Limits,
    stream: Arc<CudaStream>,
    nccl: NcclCollectives,
}

impl CudaDevice {
    /// # Safety
    ///
    /// The driver has been loaded and started.
    pub(crate) unsafe fn open(number: i32) -> Result<Self> {
        let mut device = 0;
        let mut name = [0; 256];
        let mut memory_bytes = 0;
        // SAFETY: The caller vouches for the driver. The pointers are to live variables, and the
        // name's last byte stays zero.
        let card = unsafe {
            checked!(cuda::cuDeviceGet(&mut device, number))?;
            checked!(cuda::cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, device))?;
            checked!(cuda::cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
            text(name.as_ptr())
        };
        let attribute = |attribute: CUdevice_attribute| {
            let mut value = 0;
            // SAFETY: As above.
            unsafe { checked!(cuda::cuDeviceGetAttribute(&mut value, attribute, device)) }
                .map(|()| value)
        };
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let card = format!("{card}, sm_{major}{minor}");
        if major < OLDEST_ARCHITECTURE {
            return Err(Error::mismatch(ErrorKind::DeviceAbsent, "GPU", "sm_80 or later", card));
        }
        let shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        let limits = Limits {
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            shared_bytes: shared_bytes as usize,
            is_hopper: (major, minor) == (9, 0),
            // SAFETY: As above.
            overlaps_kernels: unsafe { overlap::is_on(major) }?,
            // What NVIDIA recommends for cuBLASLt, from Hopper on and before it.
            workspace_bytes: if major >= 9 { 32 << 20 } else { 4 << 20 },
        };

        // SAFETY: As above, and the device came from the driver.
        let stream = Arc::new(unsafe {
            CudaStream::open(device, number as usize, Modules::new(limits.overlaps_kernels))
        }?);
        let name = match &stream.blas {
            Some(blas) => format!("{card}, cuBLASLt {}", blas.version()),
            None => format!("{card}, without cuBLASLt"),
        };
        let mut info = DeviceInfo::new(name, Revision::GRADIENTS);
        info.memory_bytes = Some(memory_bytes as u64);
        info.dtypes =
            vec![DType::F32, DType::F16, DType::BF16, DType::I32, DType::I64, DType::Bool];
        info.formats = vec![Format::Nd, Format::Nz, Format::Packed];
        info.fusions = Fusions::all().without(Fusion::AttentionGradient);
        Ok(Self { info, limits, nccl: NcclCollectives(stream.clone()), stream })
    }
}

// SAFETY: CUDA's blocks are disjoint and aligned to 256 bytes. Launches and transfers share one
// stream.
unsafe impl Device for CudaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn alloc(&self, bytes: usize) -> Result<Memory> {
        self.stream.bind()?.alloc(bytes)
    }

    unsafe fn free(&self, memory: Memory) {
        if let Some(bound) = self.stream.bind_for_release() {
            // SAFETY: The caller's promise is passed on.
            _ = unsafe { bound.free(memory) };
        }
    }

    unsafe fn upload(&self, destination: Region, source: &[u8]) -> Result<()> {
        // SAFETY: The caller's promise is passed on.
        unsafe { self.stream.bind()?.upload(destination, source) }
    }

    unsafe fn download(&self, source: Region, destination: &mut [u8]) -> Result<()> {
        // SAFETY: The caller's promise is passed on.
        unsafe { self.stream.bind()?.download(source, destination) }
    }

    fn synchronize(&self) -> Result<()> {
        self.stream.bind()?.wait()
    }

    fn prepare(&self, op: &OpDesc) -> Result<Offer> {
        op.validate()?;
        kernels::prepare(op, &self.stream, self.limits)
    }

    /// cuBLASLt wants plain rows, so an NZ or strided weight is converted once rather than on
    /// every call. Quantised blocks go into strips.
    fn packing(&self, weight: &TensorDesc) -> Option<Packing> {
        match weight.quantization() {
            Some(_) => kernels::strip_packing(weight),
            None => (!weight.is_contiguous()).then(|| row_major_packing(weight)),
        }
    }

    fn interop(&self) -> Option<&dyn Interop> {
        Some(&*self.stream)
    }

    fn collectives(&self) -> Option<&dyn Collectives> {
        Some(&self.nccl)
    }

    unsafe fn record(
        &self,
        steps: usize,
        launch: &mut LaunchStep<'_>,
    ) -> Result<Option<Box<dyn Recording>>> {
        // SAFETY: The caller's promise is passed on.
        Ok(Some(Box::new(unsafe { Graph::record(&self.stream, steps, launch) }?)))
    }
}
