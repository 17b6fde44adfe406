//! Finds and opens GPUs.

use std::sync::OnceLock;

use tensorhal_hal::fork::Process;
use tensorhal_hal::{Device, Driver, Error, ErrorKind, Result};

use crate::device::CudaDevice;
use crate::status::{absent, checked};
use crate::sys::cuda;

/// 12.0, whose assembler `scripts/compile-ptx.py` checks the PTX with.
const OLDEST_DRIVER: i32 = 12_000;
/// With its version, because a toolkit has a stub under the plain name.
const DRIVER_FILE: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// The driver of the devices named `cuda:N`. It loads NVIDIA's when it is first asked for one.
///
/// Without `libcuda.so`, a driver for CUDA 12.0 or later, or a GPU of compute capability 8.0 or
/// later, it reports [`DeviceAbsent`](ErrorKind::DeviceAbsent) with the reason. Each open device is
/// a stream of its own in the card's primary context.
///
/// ```
/// use tensorhal_cuda::CudaDriver;
/// use tensorhal_hal::Driver;
///
/// match CudaDriver::new().open(0) {
///     Ok(gpu) => println!("{}", gpu.info().name),
///     Err(reason) => println!("absent: {reason}"),
/// }
/// ```
// Not `Copy`, so that a later setting may own memory.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CudaDriver;

impl CudaDriver {
    /// The driver with its default settings. Nothing is loaded yet, so this cannot fail.
    pub fn new() -> Self {
        Self
    }
}

impl Driver for CudaDriver {
    fn name(&self) -> &str {
        "cuda"
    }

    fn count(&self) -> Result<usize> {
        if !cuda::is_loaded() {
            let hint = "it comes with NVIDIA's driver";
            cuda::Functions::load(DRIVER_FILE.as_ref())
                .map_err(|reason| absent(format_args!("no GPU was found ({reason}); {hint}")))?
                .adopt();
        }
        static STARTED_IN: OnceLock<Process> = OnceLock::new();
        STARTED_IN.get_or_init(Process::current).require_for("CUDA")?;
        let mut version = 0;
        let mut count = 0;
        // SAFETY: The driver has been loaded, and the pointers are to live variables.
        unsafe {
            // Whatever keeps the driver from starting, there is no device to use.
            checked!(cuda::cuInit(0)).map_err(absent)?;
            checked!(cuda::cuDriverGetVersion(&mut version))?;
            checked!(cuda::cuDeviceGetCount(&mut count))?;
        }
        if version < OLDEST_DRIVER {
            let actual = format!("one for CUDA {}.{}", version / 1000, version % 1000 / 10);
            let kind = ErrorKind::DeviceAbsent;
            let expected = "one for CUDA 12.0 or later";
            return Err(Error::mismatch(kind, "NVIDIA's driver", expected, actual));
        }
        Ok(count as usize)
    }

    fn open(&self, index: usize) -> Result<Box<dyn Device>> {
        if index >= self.count()? {
            return Err(absent(format_args!("there is no GPU {index}")));
        }
        // SAFETY: Counting has loaded and started the driver.
        Ok(Box::new(unsafe { CudaDevice::open(index as i32) }?))
    }
}
