//! Finds and opens NPUs.

use tensorhal_hal::{Device, Driver, Result};

use crate::device::AscendDevice;
use crate::library::Cann;
use crate::status::absent;

/// The driver of the devices named `npu:N`. It loads CANN when it is first asked for one.
///
/// CANN is looked for in `ASCEND_HOME_PATH` or `ASCEND_TOOLKIT_HOME` if either is set, and
/// otherwise in `LD_LIBRARY_PATH`, `/usr/local/Ascend` and `~/Ascend`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct AscendDriver;

impl AscendDriver {
    /// The driver.
    pub fn new() -> Self {
        Self
    }
}

impl Driver for AscendDriver {
    fn name(&self) -> &str {
        "npu"
    }

    fn count(&self) -> Result<usize> {
        let (cann, mut count) = (Cann::get()?, 0);
        // SAFETY: The pointer is to a live variable.
        let status = unsafe { (cann.runtime.aclrtGetDeviceCount)(&mut count) };
        cann.check_presence("aclrtGetDeviceCount", status)?;
        if count == 0 {
            return Err(absent(
                "CANN found no NPU; see npu-smi info and ASCEND_RT_VISIBLE_DEVICES",
            ));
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
