//! Finds and opens NPUs.

use tensorhal_hal::{Device, Driver, Result};

use crate::device::AscendDevice;
use crate::library::Cann;
use crate::status::absent;

/// The driver of the devices named `npu:N`. It loads CANN when it is first asked for one.
///
/// CANN is looked for in `ASCEND_HOME_PATH` or `ASCEND_TOOLKIT_HOME` if either is set, and
/// otherwise in `LD_LIBRARY_PATH`, `/usr/local/Ascend` and `~/Ascend`. Without it, or without a
/// 910B or 910C, the driver reports [`DeviceAbsent`](tensorhal_hal::ErrorKind::DeviceAbsent) with
/// the reason. Each open device has a context and a stream of its own.
///
/// ```
/// use tensorhal_ascend::AscendDriver;
/// use tensorhal_hal::Driver;
///
/// match AscendDriver::new().open(0) {
///     Ok(npu) => println!("{}", npu.info().name),
///     Err(reason) => println!("absent: {reason}"),
/// }
/// ```
// Not `Copy`, so that a later setting may own memory.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AscendDriver;

impl AscendDriver {
    /// The driver with its default settings. Nothing is loaded yet, so this cannot fail.
    pub fn new() -> Self {
        Self
    }
}

impl Driver for AscendDriver {
    fn name(&self) -> &str {
        "npu"
    }

    fn count(&self) -> Result<usize> {
        let cann = Cann::get()?;
        let mut count = 0;
        // SAFETY: The pointer is to a live variable.
        let status = unsafe { (cann.runtime.aclrtGetDeviceCount)(&mut count) };
        cann.check_presence("aclrtGetDeviceCount", status)?;
        if count == 0 {
            let reason = "CANN found no NPU; see npu-smi info and ASCEND_RT_VISIBLE_DEVICES";
            return Err(absent(reason));
        }
        Ok(count as usize)
    }

    fn open(&self, index: usize) -> Result<Box<dyn Device>> {
        if index >= self.count()? {
            return Err(absent(format_args!("there is no NPU {index}")));
        }
        Ok(Box::new(AscendDevice::open(Cann::get()?, index as i32)?))
    }
}
