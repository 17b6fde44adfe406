//! The instruction sets by name. A device is made only with one that the processor has.

use std::fmt;
use std::str::FromStr;

use fearless_simd::{Fallback, Level};
use tensorhal_hal::{Device, Error, ErrorKind, Result};

use crate::device::CpuDevice;

/// The vector instructions that kernels use. Results may differ between sets by rounding.
///
/// A set is printed and parsed as its name in lower case.
///
/// ```
/// use tensorhal_cpu::InstructionSet;
///
/// let portable: InstructionSet = "portable".parse()?;
/// assert_eq!(InstructionSet::available().last(), Some(&portable));
/// # Ok::<(), tensorhal_hal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum InstructionSet {
    /// AVX-512 as in Ice Lake, Zen 4 and later.
    Avx512,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// The vector unit of every 64-bit Arm processor.
    Neon,
    /// Plain Rust, for any processor.
    Portable,
}

impl InstructionSet {
    const FASTEST_FIRST: [Self; 4] = [Self::Avx512, Self::Avx2, Self::Neon, Self::Portable];

    /// Those that this processor has, fastest first. The last is always
    /// [`Portable`](Self::Portable).
    pub fn available() -> Vec<Self> {
        Self::FASTEST_FIRST.into_iter().filter(|set| set.open(1).is_some()).collect()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Neon => "neon",
            Self::Portable => "portable",
        }
    }

    /// `None` if the processor lacks the set.
    pub(crate) fn open(self, threads: usize) -> Option<Box<dyn Device>> {
        Some(match (self, Level::new()) {
            #[cfg(target_arch = "x86_64")]
            (Self::Avx512, _) => {
                Box::new(CpuDevice::new(crate::simd::x86::detect_avx512()?, threads))
            }
            #[cfg(target_arch = "x86_64")]
            (Self::Avx2, level) => Box::new(CpuDevice::new(level.as_avx2()?, threads)),
            #[cfg(target_arch = "aarch64")]
            (Self::Neon, level) => Box::new(CpuDevice::new(level.as_neon()?, threads)),
            (Self::Portable, _) => Box::new(CpuDevice::new(Fallback::new(), threads)),
            _ => return None,
        })
    }

    pub(crate) fn list(sets: &[Self]) -> String {
        let names: Vec<_> = sets.iter().map(|set| set.name()).collect();
        format!("one of {}", names.join(", "))
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for InstructionSet {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::FASTEST_FIRST.into_iter().find(|set| set.name() == text).ok_or_else(|| {
            let expected = Self::list(&Self::FASTEST_FIRST);
            let actual = format!("{text:?}");
            Error::mismatch(ErrorKind::InvalidOption, "instruction set", expected, actual)
        })
    }
}
