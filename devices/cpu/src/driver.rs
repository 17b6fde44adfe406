//! Opens the CPU with a chosen number of threads and instruction set.

use tensorhal_hal::{Device, Driver, Error, ErrorKind, Result};

use crate::InstructionSet;

/// Far beyond any use, and low enough that a typing mistake cannot exhaust the system.
const MAX_THREADS: usize = 1024;

/// The driver of the one device named `cpu`.
///
/// Settings are checked when a device is opened, and a bad one is an
/// [`InvalidOption`](ErrorKind::InvalidOption). Each open device has threads of its own.
///
/// ```
/// use tensorhal_cpu::{CpuDriver, InstructionSet};
/// use tensorhal_hal::Driver;
///
/// let driver = CpuDriver::new().with_threads(2).with_instruction_set(InstructionSet::Portable);
/// let device = driver.open(0)?;
/// assert!(device.info().name.ends_with("portable, 2 threads"));
/// assert!(driver.with_threads(0).open(0).is_err());
/// # Ok::<(), tensorhal_hal::Error>(())
/// ```
// Not `Copy`, so that a later setting may own memory.
#[derive(Clone, Debug, Default)]
pub struct CpuDriver {
    threads: Option<usize>,
    instruction_set: Option<InstructionSet>,
}

impl CpuDriver {
    /// Uses the fastest instruction set, and a thread for each core that the process may use
    /// under its affinity mask and its container's quota.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses 1 to 1024 threads, the calling one included.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Uses this instruction set, and fails to open on a processor that lacks it.
    #[must_use]
    pub fn with_instruction_set(self, instruction_set: InstructionSet) -> Self {
        Self { instruction_set: Some(instruction_set), ..self }
    }
}

impl Driver for CpuDriver {
    fn name(&self) -> &str {
        "cpu"
    }

    fn count(&self) -> Result<usize> {
        Ok(1)
    }

    fn open(&self, index: usize) -> Result<Box<dyn Device>> {
        if index > 0 {
            let reason = format!("there is no CPU {index}: all cores are one device");
            return Err(Error::new(ErrorKind::DeviceAbsent, reason));
        }
        let cores = || std::thread::available_parallelism().map_or(1, |n| n.get().min(MAX_THREADS));
        let threads = self.threads.unwrap_or_else(cores);
        if !(1..=MAX_THREADS).contains(&threads) {
            let expected = format!("1 to {MAX_THREADS}");
            return Err(Error::mismatch(ErrorKind::InvalidOption, "threads", expected, threads));
        }
        let set = self.instruction_set.unwrap_or_else(|| InstructionSet::available()[0]);
        set.open(threads).ok_or_else(|| {
            let expected = InstructionSet::list(&InstructionSet::available());
            Error::mismatch(ErrorKind::InvalidOption, "instruction set", expected, set)
        })
    }
}
